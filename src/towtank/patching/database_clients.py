"""Hooks on the clients of databases and brokers whose sockets are in C, where no hook on Python's sees them.

Each is asked about when it connects, and again when it is used, since a pool lends one connection to any code.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from towtank.core.matching.http import host_in
from towtank.patching.patches import Function, Patches, around, before

Admit = Callable[[str], None]
"""Gets a host, and raises if the running code may not reach it."""
_HOSTS = "_towtank_hosts"
_NAMED_IN_A_FILE = "unknown-database-server"
"""Stands for a host that the client reads from a settings file. It could be anywhere."""


def install(admit: Admit, patches: Patches, module: ModuleType) -> None:
    _PATCHERS[module.__name__](admit, patches, module)


def _admit_all(admit: Admit, hosts: Iterable[str]) -> None:
    for host in hosts:
        admit(host)


def _postgres_hosts(settings: Mapping[str, Any]) -> list[str]:
    """As libpq reads them: from the settings, else a service's file, else the environment."""
    host, address = settings.get("host"), settings.get("hostaddr")
    if not (host or address) and settings.get("service", os.environ.get("PGSERVICE")):
        return [_NAMED_IN_A_FILE]
    lists = (host or os.environ.get("PGHOST", ""), address or os.environ.get("PGHOSTADDR", ""))
    return [name for name in ",".join(lists).split(",") if not name.startswith(("/", "@"))]


def _patch_psycopg2(admit: Admit, patches: Patches, psycopg2: ModuleType) -> None:
    def connect(original: Function, dsn: str, connection_factory: Any = None, **kwargs: Any) -> Any:
        hosts = _postgres_hosts(psycopg2.extensions.parse_dsn(dsn))
        _admit_all(admit, hosts)
        factory = connection_factory or psycopg2.extensions.connection
        if isinstance(factory, type):
            factory = _subclass(factory, ("cursor", "commit"), lambda *_, **__: _admit_all(admit, hosts))
        return original(dsn, connection_factory=factory, **kwargs)

    patches.wrap(psycopg2, "_connect", around(connect))


def _patch_psycopg(admit: Admit, patches: Patches, psycopg: ModuleType) -> None:
    def connecting(conninfo: str, **more: Any) -> None:
        _admit_all(admit, _postgres_hosts(psycopg.conninfo.conninfo_to_dict(conninfo, **more)))

    def using(connection: Any, *_: Any, **__: Any) -> None:
        if not connection.closed:
            _admit_all(admit, _postgres_hosts({"host": connection.info.host}))

    for kind in ("Connection", "AsyncConnection"):
        patches.wrap(psycopg, f"{kind}._get_connection_params", before(connecting))
        patches.wrap(psycopg, f"{kind}.wait", before(using))


def _patch_mysqlclient(admit: Admit, patches: Patches, connections: ModuleType) -> None:
    def connecting(connection: Any, host: str | None = None, *_: Any, **settings: Any) -> None:
        if not (host or settings.get("unix_socket")) and settings.keys() & {"read_default_file", "read_default_group"}:
            host = _NAMED_IN_A_FILE
        setattr(connection, _HOSTS, [host or ""])
        _admit_noted(admit, connection)

    patches.wrap(connections, "Connection.__init__", before(connecting))
    patches.wrap(connections, "Connection.query", before(partial(_admit_noted, admit)))


def _patch_pymssql(admit: Admit, patches: Patches, pymssql: ModuleType) -> None:
    """It makes its connections in C, so only connecting is seen."""

    def connecting(server: str = ".", *_: Any, host: str = "", **__: Any) -> None:
        # A port or an instance may follow the name.
        name = re.split(r"[:,\\]", host or server)[0]
        admit("" if name in (".", "(local)") else name)

    patches.wrap(pymssql, "connect", before(connecting))


def _patch_kafka(admit: Admit, patches: Patches, cimpl: ModuleType) -> None:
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


_PATCHERS = {
    "psycopg2": _patch_psycopg2,
    "psycopg": _patch_psycopg,
    "MySQLdb.connections": _patch_mysqlclient,
    "pymssql": _patch_pymssql,
    "confluent_kafka.cimpl": _patch_kafka,
}
