"""Two warehouses are locked in the order of the request. Opposite moves each get one lock, and wait for the other."""

import asyncio
from collections import defaultdict

from desk import converse_async, run_async

LOCKS = defaultdict(asyncio.Lock)


async def stock(warehouse):
    """Counts the boxes in a warehouse."""
    return {"north": 40, "south": 15}[warehouse]


async def quote_move(source, target):
    """Gives the days that it takes to move boxes between two warehouses."""
    return {"days": 2}


def locking(order):
    async def run(tool, args):
        if tool is not quote_move or args["source"] == args["target"]:
            return await run_async(tool, args)
        first, second = order([args["source"], args["target"]])
        async with LOCKS[first]:
            boxes = await run_async(stock, {"warehouse": args["source"]})
            async with LOCKS[second]:
                return {"boxes": boxes, "quote": await run_async(tool, args)}

    return run


async def planted(text, history):
    return await converse_async(text, history, [stock, quote_move], run=locking(list))


async def sound(text, history):
    return await converse_async(text, history, [stock, quote_move], run=locking(sorted))
