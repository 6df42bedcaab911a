"""Serves the page, and the stream that keeps it up to date."""

import asyncio
import contextlib
import functools
import json
import secrets
from pathlib import Path
from string import Template
from typing import Any

from aiohttp import web

from towtank.core.languages import chosen_language
from towtank.report.html import assets
from towtank.store.records import dump
from towtank.workbench.api import Api
from towtank.workbench.bench import Workbench
from towtank.workbench.guard import content_policy
from towtank.workbench.topics import Topics

api = Api()


@api.get("page")
def page_facts(bench: Workbench) -> dict[str, Any]:
    return {"project": bench.project.root.name, "phrases": assets.phrases("workbench"), "language": chosen_language()}


@functools.cache
def _front_end() -> dict[str, str]:
    imports = json.dumps({"imports": assets.import_map("workbench")})
    return {"style": assets.stylesheet("workbench"), "imports": imports}


async def send_page(request: web.Request) -> web.Response:
    """In one piece, as the report is: a request for each module would take half of the time until it shows."""
    nonce = secrets.token_urlsafe()
    template = Template(Path(__file__).with_name("page.html").read_text("utf-8"))
    page = template.substitute(_front_end(), nonce=nonce)
    headers = {"Content-Security-Policy": content_policy(f"'nonce-{nonce}'")}
    return web.Response(text=page, content_type="text/html", headers=headers)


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
