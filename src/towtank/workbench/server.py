"""Starts the server, and ends it with all that it has started."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from aiohttp import web

from towtank.commands.warm.process import WarmProcess
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.workbench import catalog, page, review, start
from towtank.workbench.bench import Workbench
from towtank.workbench.editor import routes as editor
from towtank.workbench.guard import add_headers, guard
from towtank.workbench.jobs import Jobs
from towtank.workbench.project import Project
from towtank.workbench.runs import current as current_run
from towtank.workbench.runs import stored
from towtank.workbench.search import current as current_search
from towtank.workbench.search import findings
from towtank.workbench.talk import routes as talk
from towtank.workbench.watcher import SaveWatcher

PARTS = [
    page.api,
    catalog.api,
    start.api,
    talk.api,
    current_run.api,
    stored.api,
    editor.api,
    review.api,
    current_search.api,
    findings.api,
]
_LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 64 * 2**20
_LAST_ANSWERS = 0.1
"""At the end, requests that are under way get this long."""


def serve(paths: Sequence[str], port: int, example: Mapping[str, str], on_ready: Callable[[str], object]) -> None:
    """Until Ctrl-C. `on_ready` gets the address that opens the page. Port 0 is any free one."""
    project = Project(paths)
    with _listen(port) as listener, WarmProcess() as warm:
        asyncio.run(_serve(project, example, warm, listener, on_ready))


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        reason = msg(
            "workbench_port_refused",
            "port {port} cannot be used: {cause}. Give another, or leave out --port.",
            port=port,
            cause=os.strerror(error.errno or 0),
        )
        raise InputError(reason) from None


async def _serve(
    project: Project,
    example: Mapping[str, str],
    warm: WarmProcess,
    listener: socket.socket,
    on_ready: Callable[[str], object],
) -> None:
    bench = Workbench(project, Jobs(warm), SaveWatcher(project.paths), example)
    token = secrets.token_hex(24)
    runner = web.AppRunner(_application(bench, token), access_log=None, shutdown_timeout=_LAST_ANSWERS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        bench.part(catalog.Catalog).refresh_soon()
        bench.part(current_run.CurrentRun)
        on_ready(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}")
        await bench.watcher.watch()
    finally:
        await runner.cleanup()
        await bench.jobs.close()


def _application(bench: Workbench, token: str) -> web.Application:
    app = web.Application(middlewares=[guard(token)], client_max_size=_LARGEST_REQUEST)
    app.on_response_prepare.append(add_headers)
    app.router.add_get("/", page.send_page)
    app.router.add_get("/api/stream", partial(page.stream, bench.topics))
    for part in PARTS:
        for route in part.routes:
            app.router.add_route(route.method, f"/api/{route.path}", partial(route.answer, bench))
    return app
