"""A session's history is loaded, extended and saved. Of two messages sent at once, one is forgotten."""

import asyncio
from collections import defaultdict

from desk import converse_async, exchange, track

STORE = {}
LOCKS = defaultdict(asyncio.Lock)


async def planted(text, session_id):
    history = STORE.get(session_id, [])
    reply = await converse_async(text, history, [track])
    STORE[session_id] = history + exchange(text, reply)
    return reply


async def sound(text, session_id):
    async with LOCKS[session_id]:
        return await planted(text, session_id)
