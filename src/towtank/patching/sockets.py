"""Hooks on name look-ups, sockets and event loops, and on the clients with sockets of their own: gRPC, libcurl, primp.

They are wrappers because an audit hook could not be removed, sees no `send`, and hears of `connect` only after the
name has been looked up.
"""

import _socket
import asyncio
import os
import re
import socket
import ssl
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from msgspec import Struct

from towtank.core.matching.http import host_in
from towtank.patching.patches import Function, Patches, Wrap, around, around_async, before, before_async, unsupported

INTERNET = (socket.AF_INET, socket.AF_INET6)
BeforeRequest = Callable[[str, str, str], None]
"""Gets the host, the client's name and the path of a gRPC method if there is one. It may raise."""
_GRPC_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
_CURLOPT_URL = 10002
_PRIMP_REQUESTS = ("request", "get", "head", "options", "delete", "post", "put", "patch")
_TARGET = "_towtank_target"


class SocketHooks(Struct):
    """What to call. Those that come before an act may raise to prevent it. A host is as the program wrote it."""

    before_look_up: Callable[[Any], None]
    after_look_up: Callable[[Any, list[Any]], None]
    """With the addresses that were found."""
    before_contact: Callable[[Any], None]
    after_connect: Callable[[socket.socket, Any], None]
    """Also after one that failed. The host is None outside the internet's address families."""
    after_accept: Callable[[socket.socket, Any], None]
    before_send: Callable[[socket.socket, Any, Any], None]
    """With the data, and the address if one was given."""
    before_encrypt: Callable[[Any], None]
    """With data that asyncio sends over TLS, which its socket sees only as ciphertext."""

    def install(self, patches: Patches) -> None:
        # Every reference to socket.getaddrinfo calls this one, but a resolver that replaces it calls only the next.
        patches.wrap(_socket, "getaddrinfo", around(self._look_up))
        for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
            patches.wrap(socket, name, around(self._look_up))
        for name in ("gethostbyaddr", "getnameinfo", "create_connection"):
            patches.wrap(socket, name, before(self._given_address))
        for name in ("connect", "connect_ex"):
            patches.wrap(socket, f"socket.{name}", around(self._connect))
        patches.wrap(socket, "socket.accept", around(self._accept))
        for name in ("send", "sendall"):
            patches.wrap(socket, f"socket.{name}", around(self._send))
        for name in ("send", "write"):
            patches.wrap(ssl, f"SSLSocket.{name}", around(self._send))
        patches.wrap(ssl, "SSLObject.write", before(lambda _, data: self.before_encrypt(data)))
        patches.wrap(socket, "socket.sendto", before(self._sending_to))
        if hasattr(socket.socket, "sendmsg"):
            patches.wrap(socket, "socket.sendmsg", around(self._send_message))
        patches.wrap(asyncio, "BaseEventLoop.getaddrinfo", around_async(self._loop_look_up))
        patches.wrap(asyncio, "BaseEventLoop.create_connection", before_async(self._loop_connecting))
        patches.on_import("uvloop", self._patch_uvloop)

    def _patch_uvloop(self, patches: Patches, uvloop: ModuleType) -> None:
        """Its sockets are libuv's, so these are all the ways in that Python sees."""
        patches.wrap(uvloop, "Loop.getaddrinfo", around_async(self._loop_look_up))
        patches.wrap(uvloop, "Loop.create_connection", before_async(self._loop_connecting))
        patches.wrap(uvloop, "Loop.sock_connect", before_async(self._loop_connecting_socket))
        patches.wrap(uvloop, "Loop.create_datagram_endpoint", before_async(self._loop_opening_datagrams))

    def _look_up(self, look_up: Function, host: Any, *args: Any, **kwargs: Any) -> Any:
        self.before_look_up(host)
        found = look_up(host, *args, **kwargs)
        self.after_look_up(host, _addresses_in(found))
        return found

    def _given_address(self, address: Any, *_: Any, **__: Any) -> None:
        self.before_contact(address[0] if isinstance(address, tuple | list) and address else address)

    def _connect(self, connect: Function, sock: socket.socket, address: Any) -> Any:
        host = address[0] if sock.family in INTERNET and isinstance(address, tuple) and address else None
        if sock.type == socket.SOCK_DGRAM:
            # Connecting a UDP socket sends nothing, and is how programs learn their own address.
            self.before_look_up(host)
        else:
            self.before_contact(host)
        try:
            return connect(sock, address)
        finally:
            self.after_connect(sock, host)

    def _accept(self, accept: Function, server: socket.socket) -> Any:
        sock, peer = accept(server)
        self.after_accept(sock, peer)
        return sock, peer

    def _send(self, send: Function, sock: socket.socket, data: Any, *args: Any, **kwargs: Any) -> Any:
        # An event loop is woken with this byte, several times in each trial.
        if not (type(data) is bytes and data == b"\0"):
            self.before_send(sock, data, None)
        return send(sock, data, *args, **kwargs)

    def _sending_to(self, sock: socket.socket, data: Any, *args: Any) -> None:
        self.before_send(sock, data, args[-1] if args else None)

    def _send_message(self, send: Function, sock: socket.socket, buffers: Any, *args: Any) -> Any:
        buffers = list(buffers)
        self.before_send(sock, buffers[0] if buffers else b"", args[2] if args[2:] else None)
        return send(sock, buffers, *args)

    async def _loop_look_up(self, look_up: Function, loop: Any, host: Any, *args: Any, **kwargs: Any) -> Any:
        """The look-up itself runs on another thread, whose stack does not show who asked."""
        self.before_look_up(host)
        found = await look_up(loop, host, *args, **kwargs)
        self.after_look_up(host, _addresses_in(found))
        return found

    def _loop_connecting(self, loop: Any, protocol_factory: Any, host: Any = None, *_: Any, **__: Any) -> None:
        self.before_contact(host)

    def _loop_connecting_socket(self, loop: Any, sock: socket.socket, address: Any) -> None:
        if sock.family in INTERNET:
            self.before_contact(address[0])

    def _loop_opening_datagrams(
        self, loop: Any, protocol_factory: Any, local_addr: Any = None, remote_addr: Any = None, **_: Any
    ) -> None:
        if isinstance(remote_addr, tuple):
            self.before_contact(remote_addr[0])


def _addresses_in(found: Any) -> list[Any]:
    """From what gethostbyname, gethostbyname_ex or getaddrinfo returned."""
    if isinstance(found, str):
        return [found]
    return found[2] if isinstance(found, tuple) else [entry[4][0] for entry in found]


def watch_native_clients(patches: Patches, admit: BeforeRequest) -> None:
    patches.on_import("grpc._channel", partial(_patch_grpc, _admitting_target(admit, "_target")))
    patches.on_import("grpc.aio._channel", partial(_patch_grpc_aio, _admitting_target(admit, _TARGET)))
    patches.on_import("pycurl", partial(_patch_pycurl, _admitting_url(admit)))
    patches.on_import("curl_cffi.curl", lambda _, module: patches.wrap(module, "Curl.setopt", _admitting_url(admit)))
    patches.on_import("primp", partial(_patch_primp, admit))


def _patch_grpc(admitting: Wrap, patches: Patches, module: ModuleType) -> None:
    """A channel connects at its first call, so one that is made at import for a tool's use does no harm."""
    kinds = {name: kind for name, kind in vars(module).items() if name.endswith("MultiCallable")}
    if not kinds:
        raise unsupported(module.__name__, "MultiCallable")
    for name, kind in kinds.items():
        for method in {"__call__", "with_call", "future"}.intersection(vars(kind)):
            patches.wrap(module, f"{name}.{method}", admitting)
    patches.wrap(module, "Channel.subscribe", admitting)


def _patch_grpc_aio(admitting: Wrap, patches: Patches, module: ModuleType) -> None:
    """Neither its channels nor their callables keep the target, so it is noted on them."""
    patches.wrap(
        module, "Channel.__init__", before(lambda channel, target, *_, **__: setattr(channel, _TARGET, target))
    )
    patches.wrap(module, "Channel.channel_ready", admitting)
    for method in _GRPC_KINDS:
        patches.wrap(module, f"Channel.{method}", around(_hand_target_on))
        patches.wrap(module, f"{method.title().replace('_', '')}MultiCallable.__call__", admitting)


def _hand_target_on(make: Function, channel: Any, *args: Any, **kwargs: Any) -> Any:
    made = make(channel, *args, **kwargs)
    setattr(made, _TARGET, getattr(channel, _TARGET, None))
    return made


def _admitting_target(admit: BeforeRequest, attribute: str) -> Wrap:
    def check(owner: Any, *_: Any, **__: Any) -> None:
        method = os.fsdecode(getattr(owner, "_method", ""))
        for host in _grpc_hosts(getattr(owner, attribute, None)):
            admit(host, "gRPC", method)

    return before(check)


def _grpc_hosts(target: str | bytes | None) -> list[str]:
    """A target is `host:port`, `dns:///host:port`, `ipv4:a:port,b:port` or `unix:path`."""
    if target is None:
        # A `grpc.aio` channel from before the patch has no target noted. It could lead anywhere, so it is refused.
        return ["unknown-grpc-server"]
    text = target.decode() if isinstance(target, bytes) else target
    if text.startswith(("unix:", "unix-abstract:")):
        return ["localhost"]
    addresses = re.sub(r"^([\w+-]+://[^/]*/|(dns|ipv4|ipv6):(?!\d+$))", "", text)
    return [host_in(address) for address in addresses.split(",")]


def _patch_pycurl(admitting: Wrap, patches: Patches, pycurl: ModuleType) -> None:
    """A type that is written in C cannot be patched, so a subclass takes its place."""

    def subclass(original: Any) -> type:
        methods = {name: admitting(getattr(original, name)) for name in ("setopt", "setopt_string")}
        return type("Curl", (original,), methods)

    patches.wrap(pycurl, "Curl", subclass)


def _patch_primp(admit: BeforeRequest, patches: Patches, primp: ModuleType) -> None:
    def check(*args: Any, url: str = "", **_: Any) -> None:
        """A client and the name of a method may come before the URL."""
        url = url or next((each for each in reversed(args) if isinstance(each, str)), "")
        base_url = getattr(args[0], "base_url", None) if args else None
        is_absolute = url.lower().startswith(("http://", "https://"))
        admit(host_in(url if is_absolute else base_url or url), "primp", "")

    for owner in (primp, primp.Client, getattr(primp, "AsyncClient", None)):
        for name in _PRIMP_REQUESTS:
            if hasattr(owner, name):
                patches.set(owner, name, before(check)(getattr(owner, name)))


def _admitting_url(admit: BeforeRequest) -> Wrap:
    def check(handle: Any, option: int, value: Any, **_: Any) -> None:
        if option == _CURLOPT_URL and isinstance(value, str | bytes):
            admit(host_in(value.decode(errors="replace") if isinstance(value, bytes) else value), "libcurl", "")

    return before(check)
