"""Refuses every connection and name look-up that is not loopback, and writes each attempt in a ledger.

The ledger is a file, so that an attempt is seen even if it was made by a subprocess or its error was swallowed.
"""

import ipaddress
import os
import socket
import sys

LEDGER_VARIABLE = "TOWTANK_TEST_NETWORK_LEDGER"

ledger = os.environ.get(LEDGER_VARIABLE)
_installed = False


class NetworkBlocked(OSError):
    pass


def is_local(host):
    if isinstance(host, bytes | bytearray):
        host = host.decode(errors="replace")
    if not host or host.lower() == "localhost":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def refuse(action, host):
    attempt = f"{action} {host!r}"
    if ledger:
        with open(ledger, "a", encoding="utf-8") as file:
            file.write(attempt + "\n")
    raise NetworkBlocked(f"tests may use loopback only: {attempt}")


def check_address(action, sock, address):
    is_internet = sock.family in (socket.AF_INET, socket.AF_INET6)
    if is_internet and isinstance(address, tuple) and address and not is_local(address[0]):
        refuse(action, address[0])


def audit(event, args):
    if not event.startswith("socket."):
        return
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        check_address(event, *args)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        if not is_local(args[0]):
            refuse(event, args[0])
    elif event in ("socket.gethostbyaddr", "socket.getnameinfo"):
        host = args[0][0] if isinstance(args[0], tuple) else args[0]
        # The hosts file names only these. For 127.0.0.2 the resolver would ask a name server.
        if host not in ("127.0.0.1", "::1", "localhost"):
            refuse(event, host)


def guarded(name, method):
    """A socket's methods resolve a host name before they raise their audit event, which is too late to stop it."""

    def call(sock, *args):
        if args:
            check_address(f"socket.{name}", sock, args[-1] if name != "sendmsg" or len(args) == 4 else None)
        return method(sock, *args)

    return call


def install():
    global _installed
    if _installed:
        return
    _installed = True
    sys.addaudithook(audit)
    for name in ("bind", "connect", "connect_ex", "sendto", "sendmsg"):
        if hasattr(socket.socket, name):
            setattr(socket.socket, name, guarded(name, getattr(socket.socket, name)))


def take_attempts():
    """Empties the ledger and gives what it held."""
    with open(ledger, "r+", encoding="utf-8") as file:
        attempts = file.read().splitlines()
        file.truncate(0)
    return attempts
