"""The slow agent of W2 and the model of W3, on loopback. It prints its URL."""

import asyncio
import socket

import shop
from aiohttp import web
from completion import completion

in_flight = most_in_flight = 0


async def agent(request):
    global in_flight, most_in_flight
    in_flight += 1
    most_in_flight = max(most_in_flight, in_flight)
    try:
        await asyncio.sleep(float(request.query.get("delay", shop.DELAY)))
        return web.json_response(await shop.agent((await request.json())["input"]))
    finally:
        in_flight -= 1


async def peak(request):
    """The most requests that were open at once since this was last asked."""
    global most_in_flight
    most, most_in_flight = most_in_flight, 0
    return web.json_response(most)


async def model(request):
    return web.json_response(completion(await request.json()))


app = web.Application()
app.add_routes([web.post("/agent", agent), web.get("/peak", peak), web.post("/v1/chat/completions", model)])
listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)
