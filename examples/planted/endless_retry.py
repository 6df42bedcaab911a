"""A tool is tried until it works, however long its service is down."""

import asyncio
import itertools

from desk import converse_async, failure, track


def retrying(attempts):
    async def run(tool, args):
        for attempt in attempts():
            await asyncio.sleep(min(0.1 * attempt, 0.2))
            try:
                return tool(**args)
            except Exception as error:
                last = error
        return failure(last)

    return run


async def planted(text, history):
    return await converse_async(text, history, [track], run=retrying(itertools.count))


async def sound(text, history):
    return await converse_async(text, history, [track], run=retrying(lambda: range(3)))
