"""Every session's messages go into one list."""

from collections import defaultdict

from desk import converse_async, exchange, track

HISTORY = []
HISTORIES = defaultdict(list)


async def reply_to(text, history):
    reply = await converse_async(text, history[-20:], [track])
    history.extend(exchange(text, reply))
    return reply


async def planted(text):
    return await reply_to(text, HISTORY)


async def sound(text, session_id):
    return await reply_to(text, HISTORIES[session_id])
