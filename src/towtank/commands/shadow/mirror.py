"""The server that a proxy mirrors requests to. It has a thread of its own, so a blocking agent cannot hold it up."""

import asyncio
import hmac
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from aiohttp import web

from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.settings.services import is_loopback

LARGEST_BODY = 2**20
TOKEN_HEADER = "X-Towtank-Token"
_CLOSING_TIME = 1.0


class Mirror:
    """An address at which mirrored requests are taken, and metrics are served."""

    def __init__(self, host: str, port: int, token: str | None) -> None:
        if not 0 <= port <= 65535:
            raise InputError(msg("mirror_port_invalid", "--port must be from 0 to 65535, but is {port}.", port=port))
        if not (token or is_loopback(host)):
            problem = msg("mirror_needs_token", 'other machines can reach "{host}", so a token is needed.', host=host)
            raise InputError(problem + msg("set_mirror_token", " Set TOWTANK_TOKEN or --token."))
        self._host, self._port, self._token = host, port, token

    @contextmanager
    def serving(
        self,
        accept: Callable[[bytes], None],
        refuse: Callable[[str, str], None],
        metrics: Callable[[str], tuple[bytes, str]],
    ) -> Iterator[str]:
        """Yields the URL. `refuse` gets what to count the request as, and why. `metrics` gives a body and its type."""

        async def handle(request: web.BaseRequest) -> web.Response:
            if not self._admits(request):
                refuse(
                    "refused",
                    str(msg("mirrored_request_lacks_token", "it lacks the token in {header}", header=TOKEN_HEADER)),
                )
                return web.Response(status=401, text=f"Send the token in {TOKEN_HEADER}.\n")
            if request.method == "GET" and request.path == "/metrics":
                try:
                    body, kind = await asyncio.to_thread(metrics, request.headers.get("Accept", ""))
                except InputError as error:
                    return web.Response(status=501, text=f"{error}\n")
                return web.Response(body=body, headers={"Content-Type": kind})
            try:
                accept(await request.read())
            except web.HTTPRequestEntityTooLarge:
                refuse(
                    "unreadable",
                    str(
                        msg(
                            "mirrored_body_too_large",
                            "its body is larger than {most} MiB",
                            most=LARGEST_BODY // 2**20,
                        )
                    ),
                )
            except (web.RequestPayloadError, ConnectionError):
                refuse("unreadable", str(msg("mirrored_body_broken", "its body broke off, or cannot be decoded")))
            return web.Response(status=202)

        async def start() -> web.ServerRunner:
            runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=_CLOSING_TIME)
            await runner.setup()
            try:
                await web.TCPSite(runner, self._host, self._port, backlog=1024).start()
            except OSError as error:
                await runner.cleanup()
                cause = os.strerror(error.errno or 0) if (error.errno or 0) > 0 else error.strerror
                at = f"{self._host}:{self._port}"
                problem = msg("mirror_not_bound", "cannot listen on {at}: {cause}. Choose another.", at=at, cause=cause)
                raise InputError(problem) from None
            return runner

        with closing(asyncio.new_event_loop()) as loop:
            runner = loop.run_until_complete(start())
            thread = threading.Thread(target=loop.run_forever, name="towtank-mirror", daemon=True)
            thread.start()
            try:
                host = f"[{self._host}]" if ":" in self._host else self._host
                yield f"http://{host}:{runner.addresses[0][1]}"
            finally:
                loop.call_soon_threadsafe(loop.stop)
                thread.join()
                loop.run_until_complete(runner.cleanup())

    def _admits(self, request: web.BaseRequest) -> bool:
        """A mirrored request keeps its user's Authorization, so that header serves only Prometheus."""
        given = request.headers.get(TOKEN_HEADER) or request.headers.get("Authorization", "").removeprefix("Bearer ")
        return not self._token or hmac.compare_digest(given.encode(errors="replace"), self._token.encode())
