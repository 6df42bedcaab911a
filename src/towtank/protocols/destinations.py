"""Reads from the bytes that a client sends which host it is asking a proxy, or a name server, for."""

import re
import socket
from typing import NamedTuple

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.matching.http import host_in, plain_host

LONGEST_HEAD = 8192
_HTTP = lazy_pattern(rb"([A-Z]{3,10}) (\S+) HTTP/1\.[01]\r\n")
_HOST_HEADER = lazy_pattern(rb"\r\nhost:[ \t]*(\S+)", re.I)
_SOCKS5 = lazy_pattern(rb"\x05\x01\x00(?:\x01(.{4})|\x04(.{16})|\x03.([!-~]+))..", re.S)
_SOCKS4 = lazy_pattern(rb"\x04\x01(?!\0\0)..(?:\0\0\0[^\0][^\0]*\0([!-~]+)|(.{4})[^\0]*)\0", re.S)
_DNS_HEADER_SIZE = 12


class Destination(NamedTuple):
    """The host that a request is for, with the method and path where those can be read."""

    host: str
    method: str = ""
    path: str = ""
    is_for_proxy: bool = True
    """False where only a Host header names the host."""


def read_destination(head: bytes) -> Destination | None:
    """None unless these bytes begin an HTTP or SOCKS request."""
    if request := _HTTP.match(head):
        method, target = request[1].decode(), request[2].decode(errors="replace").partition("?")[0]
        if method == "CONNECT":
            return Destination(host_in(target))
        if not target.startswith(("/", "*")):
            return Destination(host_in(target), method, re.sub(r"^\w+://[^/]*", "", target))
        header = _HOST_HEADER.search(head.partition(b"\r\n\r\n")[0])
        host = host_in(header[1].decode(errors="replace")) if header else ""
        return Destination(host, method, target, is_for_proxy=False)
    if socks := _SOCKS5.fullmatch(head):
        if socks[3]:
            return Destination(plain_host(socks[3]))
        return Destination(socket.inet_ntop(socket.AF_INET if socks[1] else socket.AF_INET6, socks[1] or socks[2]))
    if socks := _SOCKS4.fullmatch(head):
        return Destination(plain_host(socks[1]) if socks[1] else socket.inet_ntoa(socks[2]))
    return None


def read_dns_question(packet: bytes) -> str:
    labels, rest = [], packet[_DNS_HEADER_SIZE:]
    while rest and rest[0]:
        labels.append(rest[1 : 1 + rest[0]])
        rest = rest[1 + rest[0] :]
    return plain_host(b".".join(labels))


def is_tls_alert(head: bytes) -> bool:
    """As is sent to close a connection. TLS 1.3 dresses it as data, of a size that leaves two bytes of content."""
    return head.startswith(b"\x15\x03") or (len(head) == 24 and head.startswith(b"\x17\x03\x03\x00\x13"))
