"""Serves the page: its files, and the stream that keeps it up to date."""

import asyncio
import contextlib
from pathlib import Path
from string import Template
from typing import Any

from aiohttp import web

from towtank.core.languages import chosen_language
from towtank.report.html import assets
from towtank.store.records import dump
from towtank.workbench.api import Api
from towtank.workbench.bench import Workbench
from towtank.workbench.topics import Topics

api = Api()


@api.get("page")
def page_facts(bench: Workbench) -> dict[str, Any]:
    return {"project": bench.project.root.name, "phrases": assets.phrases("workbench"), "language": chosen_language()}


def file_routes(token: str) -> list[web.RouteDef]:
    """Each file has a route of its own, so no path from a request reaches the disk."""
    page = Template(Path(__file__).with_name("page.html").read_text("utf-8")).substitute(token=token)
    routes = [
        _text_route("/", page, "text/html"),
        _text_route("/static/{token}/style.css", assets.stylesheet("workbench"), "text/css"),
    ]
    for script in assets.FRONTEND.rglob("*.js"):
        name = script.relative_to(assets.FRONTEND).as_posix()
        routes.append(_text_route("/static/{token}/" + name, script.read_text("utf-8"), "text/javascript"))
    return routes


def _text_route(path: str, text: str, content_type: str) -> web.RouteDef:
    async def send(request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return web.get(path, send)


async def stream(topics: Topics, request: web.Request) -> web.WebSocketResponse:
    """A WebSocket, since six tabs with an event stream each would use up a browser's connections."""
    socket = web.WebSocketResponse(compress=False)
    await socket.prepare(request)

    async def push() -> None:
        with contextlib.suppress(ConnectionError):
            async for changed in topics.changes():
                await socket.send_frame(dump(changed), web.WSMsgType.TEXT)

    pushing = asyncio.create_task(push())
    try:
        async for _ in socket:
            pass
    finally:
        pushing.cancel()
    return socket
