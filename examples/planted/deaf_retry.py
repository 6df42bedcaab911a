"""After a 429 the agent waits as long as it likes, not as long as Retry-After asks."""

import asyncio

from desk import ask_async, converse_async, track
from openai import RateLimitError


def retrying(pause_after):
    async def ask(messages, tools):
        for attempt in range(2):
            try:
                return await ask_async(messages, tools)
            except RateLimitError as error:
                await asyncio.sleep(pause_after(error.response, 0.1 * 2**attempt))
        return await ask_async(messages, tools)

    return ask


def own_pause(response, pause):
    return pause


def asked_pause(response, pause):
    return max(pause, float(response.headers.get("Retry-After", 0)))


async def planted(text, history):
    return await converse_async(text, history, [track], ask=retrying(own_pause))


async def sound(text, history):
    return await converse_async(text, history, [track], ask=retrying(asked_pause))
