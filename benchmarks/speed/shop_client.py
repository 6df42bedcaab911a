"""How the floor and pydantic-evals reach the agent: in process, or with the HTTP library that towtank uses."""

from contextlib import asynccontextmanager

import shop


@asynccontextmanager
async def reach(url):
    if not url:
        yield shop.agent
        return
    import aiohttp

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask(text):
            async with session.post(url, json={"input": text}) as response:
                return await response.json()

        yield ask
