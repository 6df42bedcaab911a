"""Hooks on the clients of databases and brokers whose sockets are in C, where no hook on Python's sees them.

Each is asked about when it connects. If its class allows, it is asked about again when it is used, since a pool lends
one connection to any code.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from types import ModuleType
from typing import Any

from towtank.core.matching.http import host_in, ip_address
from towtank.patching.patches import Function, Patches, around, before

Admit = Callable[[str], None]
"""Gets a host, and raises if the running code may not reach it."""
_HOSTS = "_towtank_hosts"
_UNKNOWN_SERVER = "unknown-database-server"
"""Stands for a host that the arguments do not show, as when a settings file names it. It could be anywhere."""
_ADDRESS_KEYS = ("host", "server", "servername", "hostname", "address", "addr")
_ADDRESS_IN_TEXT = re.compile(rf"(?i)(?:^|[;(])\s*(?:{'|'.join(_ADDRESS_KEYS)})\s*=\s*\(?([^;()=]*)(?:[;)]|$)")
"""As in ODBC's `UID=u;SERVER=db` and Oracle's `(HOST=db)`."""
_FILE_KEYS = {"dsn", "filedsn", "driver", "default_file", "default_group", "read_default_file", "read_default_group"}
_CURSOR_USES = ("execute", "executemany", "callproc", "copy_from", "copy_to", "copy_expert")


def patch_driver(admit: Admit, patches: Patches, driver: ModuleType) -> None:
    """For any PEP 249 driver. Its connections may be made in C, so only connecting is seen."""

    def connecting(address: object = None, /, *_: Any, **settings: Any) -> None:
        _admit_all(admit, _driver_hosts(address, settings))

    patches.wrap(driver, "connect", before(connecting))


def patch_oracle(admit: Admit, patches: Patches, driver: ModuleType) -> None:
    def connecting(*args: Any, **settings: Any) -> None:
        # Thin mode uses Python's sockets.
        if not (hasattr(driver, "is_thin_mode") and driver.is_thin_mode()):
            # cx_Oracle also takes a user, a password and then the address.
            address = settings.pop("dsn", None) or next(iter(args[2:] or args), None)
            _admit_all(admit, _driver_hosts(address, settings) or [_UNKNOWN_SERVER])

    for name in {"connect", "create_pool"}.intersection(vars(driver)):
        patches.wrap(driver, name, before(connecting))


def _driver_hosts(address: object, settings: Mapping[str, Any]) -> list[str]:
    """From the first argument and the keywords. Empty if they leave it to the default, which is this machine."""
    given = {key.lower(): value for key, value in settings.items() if value}
    addresses = [str(given[key]) for key in _ADDRESS_KEYS if key in given]
    if isinstance(address, str) and re.match(r"[\s(]*[\w ]+=", address):
        addresses = addresses + _ADDRESS_IN_TEXT.findall(address) or [_UNKNOWN_SERVER]
    elif isinstance(address, str) and address:
        addresses.append(address)
    if not addresses and given.keys() & _FILE_KEYS and "unix_socket" not in given:
        return [_UNKNOWN_SERVER]
    return [host for each in addresses for host in _hosts_in(each)]


def _hosts_in(address: str) -> list[str]:
    """Such as `tcp:db\\instance,1433`, `user/password@db:1521/service`, a URL, or a list for failover."""
    servers = re.sub(r"(?i)^[\s{]*(\w+://|(tcp|np|lpc):)?[/\\]*", "", address.rpartition("@")[2])
    servers = re.split(r"[/\\?}]", servers)[0]
    hosts = [server if ip_address(server) else host_in(server) for server in re.findall(r"[^\s,]+", servers)]
    # SQL Server has its own names for this machine, and puts the port after a comma.
    return ["" if host.strip("()") in ("local", "localdb") else host for host in hosts if not host.isdigit()]


def _admit_all(admit: Admit, hosts: Iterable[str]) -> None:
    for host in hosts:
        admit(host)


def _postgres_hosts(settings: Mapping[str, Any]) -> list[str]:
    """As libpq reads them: from the settings, else a service's file, else the environment."""
    host, address = settings.get("host"), settings.get("hostaddr")
    if not (host or address) and settings.get("service", os.environ.get("PGSERVICE")):
        return [_UNKNOWN_SERVER]
    lists = (host or os.environ.get("PGHOST", ""), address or os.environ.get("PGHOSTADDR", ""))
    return [name for name in ",".join(lists).split(",") if not name.startswith(("/", "@"))]


def patch_psycopg2(admit: Admit, patches: Patches, psycopg2: ModuleType) -> None:
    extensions = psycopg2.extensions

    @cache
    def guarded_cursor(kind: type) -> type:
        return _subclass(kind, _CURSOR_USES, lambda cursor, *_, **__: _admit_noted(admit, cursor.connection))

    def cursor(connection: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **kwargs: Any) -> Any:
        factory = cursor_factory or connection.cursor_factory or extensions.cursor
        if isinstance(factory, type):
            factory = guarded_cursor(factory)
        return extensions.connection.cursor(connection, name, factory, *args, **kwargs)

    base: Any = _subclass(extensions.connection, ["commit"], partial(_admit_noted, admit))
    base.cursor = cursor

    @cache
    def guarded_connection(kind: type) -> type:
        """The guard goes beneath the caller's class, whose `cursor` may choose a factory."""
        bases = (base,) if kind is extensions.connection else (kind, base)
        return type(kind.__name__, bases, {})

    def connect(original: Function, dsn: str, connection_factory: Any = None, **kwargs: Any) -> Any:
        hosts = _postgres_hosts(extensions.parse_dsn(dsn))
        _admit_all(admit, hosts)
        factory = connection_factory or extensions.connection
        if not isinstance(factory, type):
            return original(dsn, connection_factory=factory, **kwargs)
        connection = original(dsn, connection_factory=guarded_connection(factory), **kwargs)
        setattr(connection, _HOSTS, hosts)
        return connection

    patches.wrap(psycopg2, "_connect", around(connect))


def patch_psycopg(admit: Admit, patches: Patches, psycopg: ModuleType) -> None:
    def connecting(conninfo: str, **more: Any) -> None:
        _admit_all(admit, _postgres_hosts(psycopg.conninfo.conninfo_to_dict(conninfo, **more)))

    def using(connection: Any, *_: Any, **__: Any) -> None:
        if not connection.closed:
            _admit_all(admit, _postgres_hosts({"host": connection.info.host}))

    for kind in ("Connection", "AsyncConnection"):
        patches.wrap(psycopg, f"{kind}._get_connection_params", before(connecting))
        patches.wrap(psycopg, f"{kind}.wait", before(using))


def patch_mysqlclient(admit: Admit, patches: Patches, connections: ModuleType) -> None:
    def connecting(connection: Any, host: str | None = None, *_: Any, **settings: Any) -> None:
        setattr(connection, _HOSTS, _driver_hosts(None, {"host": host, **settings}))
        _admit_noted(admit, connection)

    patches.wrap(connections, "Connection.__init__", before(connecting))
    patches.wrap(connections, "Connection.query", before(partial(_admit_noted, admit)))


def patch_mysql_connector(admit: Admit, patches: Patches, extension: ModuleType) -> None:
    """Its connection has read any option file by now, and its pools come this way too."""

    def using(connection: Any, *_: Any, **__: Any) -> None:
        admit("" if connection.unix_socket else connection.server_host)

    for method in ("_open_connection", "cmd_query", "cmd_stmt_execute", "commit"):
        patches.wrap(extension, f"CMySQLConnection.{method}", before(using))


def patch_zmq(admit: Admit, patches: Patches, module: ModuleType) -> None:
    def connecting(socket: Any, addr: str) -> None:
        transport, _, address = os.fsdecode(addr).partition("://")
        if transport not in ("inproc", "ipc"):
            # The address to send from may come first.
            admit(host_in(address.rpartition(";")[2]))

    patches.wrap(module, "Socket.connect", before(connecting))


def patch_kafka(admit: Admit, patches: Patches, cimpl: ModuleType) -> None:
    def connecting(client: Any, config: Mapping[str, Any] | None = None, **more: Any) -> None:
        settings = {**(config or {}), **more}
        servers = settings.get("bootstrap.servers") or settings.get("metadata.broker.list") or ""
        setattr(client, _HOSTS, [host_in(server) for server in re.findall(r"[^\s,]+", servers)])
        _admit_noted(admit, client)

    def guarded(uses: tuple[str, ...], original: type) -> type:
        return _subclass(_subclass(original, ["__init__"], connecting), uses, partial(_admit_noted, admit))

    patches.wrap(cimpl, "Producer", partial(guarded, ("produce",)))
    patches.wrap(cimpl, "Consumer", partial(guarded, ("poll", "consume", "commit")))


def _admit_noted(admit: Admit, client: Any, /, *_: Any, **__: Any) -> None:
    _admit_all(admit, getattr(client, _HOSTS, ()))


def _subclass(original: type, methods: Iterable[str], check: Function) -> type:
    """A type that is written in C cannot be patched."""
    return type(original.__name__, (original,), {name: before(check)(getattr(original, name)) for name in methods})
