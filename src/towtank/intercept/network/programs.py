"""Programs that a limited agent starts. No hook reaches into them, so they get a proxy that refuses everything."""

import base64
import functools
import itertools
import json
import os
import re
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.matching.http import plain_host
from towtank.core.sentences import msg
from towtank.intercept.children import SITE
from towtank.intercept.network import guard, traffic
from towtank.patching.patches import Patches
from towtank.patching.processes import add_variables
from towtank.protocols import destinations

# These start an agent or an MCP server, whose real tools cannot be told from the rest of the process.
_FREE_STARTERS = ("towtank", "mcp")
_CREDENTIALS = lazy_pattern(rb"\r\nproxy-authorization:[ \t]*basic +(\S+)", re.I)
_READ_SECONDS = 2.0
_NODE_GUARD = json.dumps(os.path.join(SITE, "offline.cjs"), ensure_ascii=False)
"""Quoted as NODE_OPTIONS wants it."""
_PASSING_ON = ("towtank.intercept.", "towtank.patching.", "towtank.runtime.", "towtank.core.")
proxy_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()
"""So that they are not taken for servers of the agent's."""


class RefusingProxy:
    """An HTTP proxy that refuses every request. It tells children apart by the user name that each was given."""

    def __init__(self) -> None:
        self._server: socket.socket | None = None
        self._children: dict[bytes, tuple[guard.Limit, guard.Caller]] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def url_for(self, limit: guard.Limit, by: guard.Caller) -> str:
        with self._lock:
            if self._server is None:
                self._server = socket.create_server(("127.0.0.1", 0))
                proxy_sockets.add(self._server)
                threading.Thread(target=self._serve, args=(self._server,), name="towtank-proxy", daemon=True).start()
            user = f"towtank{next(self._numbers)}:refused"
            self._children[base64.b64encode(user.encode())] = limit, by
            return f"http://{user}@127.0.0.1:{self._server.getsockname()[1]}"

    def close(self) -> None:
        if self._server:
            # Closing alone does not wake a thread that waits in accept.
            with suppress(OSError):
                self._server.shutdown(socket.SHUT_RDWR)
            self._server.close()

    def _serve(self, server: socket.socket) -> None:
        while True:
            try:
                connection, _ = server.accept()
            except OSError:
                return
            with connection, suppress(OSError):
                connection.settimeout(_READ_SECONDS)
                self._refuse(connection)

    def _refuse(self, connection: socket.socket) -> None:
        head = b""
        while b"\r\n\r\n" not in head and len(head) < destinations.LONGEST_HEAD:
            more = connection.recv(destinations.LONGEST_HEAD)
            if not more:
                return
            head += more
        asked, credentials = destinations.read_destination(head), _CREDENTIALS.search(head)
        child = self._children.get(credentials[1]) if credentials else None
        if child is None:
            # Some clients give their user name only when they are asked for it.
            status = b'407 Proxy Authentication Required\r\nproxy-authenticate: Basic realm="towtank"'
        else:
            status = b"403 Refused by towtank"
            limit, by = child
            running = [context for context in limit.contexts if not context.recorder.over]
            host = asked.host if asked else msg("noun_unknown_host", "an unknown host")
            guard.refusal(limit._replace(contexts=running), host, by)
        connection.sendall(b"HTTP/1.1 %b\r\ncontent-length: 0\r\nconnection: close\r\n\r\n" % status)


def install(patches: Patches) -> None:
    proxy = RefusingProxy()
    patches.on_undo.add(proxy.close)
    add_variables(patches, functools.partial(_variables, proxy))


def _variables(proxy: RefusingProxy, inherited: Mapping[Any, Any]) -> dict[str, str]:
    limit = guard.limit()
    if limit is None or "*" in limit.allowed or _starter() in _FREE_STARTERS:
        return {}
    url = proxy.url_for(limit, guard.caller()._replace(library=msg("noun_child_process", "a child process")))
    allowed = [plain_host(host) for host in limit.allowed]
    if not traffic.wary_trials():
        allowed += ["localhost", "*.localhost", "127.0.0.1", "0.0.0.0", "::1"]
    direct = ",".join(host.removeprefix("*") for host in allowed)
    proxies = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": direct}
    return {
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        "NODE_USE_ENV_PROXY": "1",
        # A Python or Node.js program is also stopped at its sockets, by the files in that folder.
        "PYTHONPATH": os.pathsep.join(filter(None, [SITE, inherited.get("PYTHONPATH")])),
        "NODE_OPTIONS": f"--require {_NODE_GUARD} {inherited.get('NODE_OPTIONS', '')}",
        "TOWTANK_OFFLINE": json.dumps({"proxy": url, "allowed": allowed}),
    }


def _starter() -> str:
    """The package that asked for the child, past the hooks and libraries that only pass the request on."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = guard.package_of(frame)
        is_hook = str(frame.f_globals.get("__name__")).startswith(_PASSING_ON)
        if not (is_hook or package == "anyio" or package in sys.stdlib_module_names):
            return package
    return ""
