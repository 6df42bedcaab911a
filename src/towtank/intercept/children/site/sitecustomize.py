"""Makes a Python program that an agent has started ask towtank about its tools, take the trial's day, and stay offline.

Python loads this at start-up from PYTHONPATH. It may be any Python, so this needs only the standard library until
a file of hooked tools is about to run, or the case has a `today`.
"""

import base64
import contextlib
import fnmatch
import importlib.machinery
import importlib.util
import json
import os
import socket
import sys
import urllib.parse
from types import CodeType
from typing import Any

_HERE = os.path.dirname(__file__)
_CONFIG = json.loads(os.environ.get("TOWTANK_PARENT", "{}"))
_FILES = {location[0] for location, _ in _CONFIG.get("tools", ())}
_OFFLINE = json.loads(os.environ.get("TOWTANK_OFFLINE", "{}"))
_HOST_ARGUMENT = {"socket.getaddrinfo": 0, "socket.gethostbyname": 0, "http.client.connect": 1}
_get_code = importlib.machinery.SourceFileLoader.get_code
_script_has_begun = False
_allowed_addresses: "set[object]" = set()


def _with_hooks(code: CodeType) -> CodeType:
    file = os.path.realpath(code.co_filename)
    if file not in _FILES:
        return code
    try:
        from towtank.intercept.children import propagation
    except Exception as error:
        _require_consent(file, repr(error))
        return code
    propagation.join_as_program(_CONFIG)
    return propagation.with_hooks(code)


def _require_consent(file: str, cause: str) -> None:
    from multiprocessing.connection import Client

    with Client(_CONFIG["address"], authkey=bytes.fromhex(_CONFIG["key"])) as parent:
        parent.send(("unhooked", _CONFIG["handle"], file, cause))
        if not parent.recv():
            sys.exit("towtank stopped this process, in which a stubbed tool could run for real")


def _get_hooked_code(loader: importlib.machinery.SourceFileLoader, fullname: str) -> "CodeType | None":
    code = _get_code(loader, fullname)
    return code and _with_hooks(code)


def _run_script_with_hooks(event: str, arguments: "tuple[CodeType, ...]") -> None:
    """The main script has no loader, so its hooked code is run here in its place."""
    global _script_has_begun
    if event != "exec" or _script_has_begun or sys._getframe().f_back is not None:
        return
    _script_has_begun = True
    code = _with_hooks(arguments[0])
    if code is not arguments[0]:
        exec(code, vars(sys.modules["__main__"]))
        sys.exit()


def _keep_offline(event: str, arguments: "tuple[Any, ...]") -> None:
    if event in _HOST_ARGUMENT:
        host = arguments[_HOST_ARGUMENT[event]]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    name = os.fsdecode(host).lower().rstrip(".") if isinstance(host, (str, bytes)) else ""
    if not _may_reach(name):
        _tell_proxy(name)
        raise OSError(f"towtank refused a connection to {name}, since the agent is under a script or replay")


def _may_reach(host: str) -> bool:
    is_loopback = host.startswith("127.") and host.replace(".", "").isdigit()
    if is_loopback or host in ("", "::", socket.gethostname().lower(), *_allowed_addresses):
        return True
    return any(fnmatch.fnmatchcase(host, pattern) for pattern in _OFFLINE["allowed"])


def _tell_proxy(host: str) -> None:
    """It makes the refusal an error of the trial, before it answers."""
    proxy = urllib.parse.urlsplit(_OFFLINE["proxy"])
    user = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    target = f"[{host}]" if ":" in host else host
    with contextlib.suppress(OSError), socket.create_connection((proxy.hostname, proxy.port), 5) as sock:
        sock.sendall(f"CONNECT {target}:0 HTTP/1.1\r\nproxy-authorization: Basic {user}\r\n\r\n".encode())
        sock.recv(1)


def _note_allowed_addresses() -> None:
    """`connect` is given the address that an allowed name was resolved to."""
    look_up = socket.getaddrinfo

    def noting(*args: Any, **kwargs: Any) -> Any:
        found = look_up(*args, **kwargs)
        _allowed_addresses.update(entry[4][0] for entry in found)
        return found

    socket.getaddrinfo = noting


def _take_day() -> None:
    # Another Python may lack towtank, and then keeps the real date.
    with contextlib.suppress(Exception):
        from towtank.intercept.children import propagation

        propagation.join_as_program(_CONFIG)


def _load_shadowed() -> None:
    """Python loads only the first sitecustomize on its path."""
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    importlib.machinery.SourceFileLoader.get_code = _get_hooked_code  # type: ignore[method-assign, assignment]
    sys.addaudithook(_run_script_with_hooks)
    if _OFFLINE:
        sys.addaudithook(_keep_offline)
        _note_allowed_addresses()
    _load_shadowed()
    if _CONFIG.get("day_shift"):
        _take_day()
