"""The floor: `with_asyncio.py CASES CONCURRENCY [URL]` prints how many cases passed."""

import asyncio
import sys

import shop
from shop_client import reach


async def main(cases, concurrency, url=None):
    orders = map(str, range(int(cases)))

    async def work(agent):
        passed = 0
        for order in orders:
            answer = await agent(shop.question(order))
            passed += all(check(answer, order) for check in shop.CHECKS)
        return passed

    async with reach(url) as agent:
        print(sum(await asyncio.gather(*(work(agent) for _ in range(int(concurrency))))))


asyncio.run(main(*sys.argv[1:]))
