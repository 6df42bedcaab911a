"""Works out where a request, a look-up or a socket's data is going, and asks the guard.

It also keeps `init` from a model on this machine whose API towtank cannot read, which would answer in the script's
place and call real tools. No list tells it from any other local service, so whatever could carry a prompt is refused,
and any other contact is noted in the trace's `observed` as `LOCAL_CONTACT`.
"""

import re
import socket
import sys
from types import ModuleType
from typing import Any
from urllib.parse import unquote_plus

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.matching.http import covers, host_in, ip_address, is_this_machine, plain_host
from towtank.core.sentences import Text, msg
from towtank.core.values import as_text, parse_json
from towtank.intercept.context import TrialContext, context_of
from towtank.intercept.models.metering import meter_unreadable
from towtank.intercept.network import guard
from towtank.intercept.tools.silent_acts import SEND
from towtank.patching.patches import Patches
from towtank.patching.sockets import INTERNET, SocketHooks, watch_native_clients
from towtank.protocols import destinations
from towtank.protocols.apis import is_model_route
from towtank.protocols.compression import decompressed
from towtank.protocols.destinations import Destination
from towtank.protocols.http import HttpRequest
from towtank.runtime.recorder import call_site, own_work

_DNS_PORT = 53
_DATABASE_CLIENTS = {
    "confluent_kafka.cimpl": "patch_kafka",
    "cx_Oracle": "patch_oracle",
    "mariadb": "patch_driver",
    "mysql.connector.connection_cext": "patch_mysql_connector",
    "MySQLdb.connections": "patch_mysqlclient",
    "oracledb": "patch_oracle",
    "psycopg": "patch_psycopg",
    "psycopg2": "patch_psycopg2",
    "pymssql": "patch_driver",
    "pyodbc": "patch_driver",
    "zmq.sugar.socket": "patch_zmq",
}
"""For each module, its function in `database_clients`, which is imported only for an agent that has such a client."""
_names: dict[str, set[str]] = {}
"""By address, the names that were resolved to it."""
_leads_to: dict[int, tuple[Any, str]] = {}
"""By file descriptor, a connection's peer and the host that was asked for through it."""
LOCAL_CONTACT = "local_service"
_PROMPT_KEYS = {"messages", "prompt", "contents", "tools", "model"}
_RETRIEVAL = lazy_pattern(r"/(embed(dings?)?|rerank|tokenize)/?$")
_MODEL_METHOD = lazy_pattern(r"GenerateContent|GenerateText|Completion|Predict$|Embed|ModelInfer|ModelStreamInfer")
_MODEL_SOCKET = lazy_pattern(r"(/realtime|/responses|/inference|GenerateContent\w*)/?$")
"""The gRPC methods and WebSocket paths by which a model is asked. A service's own must leave a total as it is."""


def is_watched(url: str) -> bool:
    if is_this_machine(host_in(url)):
        return bool(wary_trials())
    return guard.limit() is not None


def admit_request(request: HttpRequest, step: int | None = None) -> None:
    """Call before a request of an agent in this process is sent for real."""
    host = host_in(request.url)
    guard.admit(host, step=step)
    if is_this_machine(host):
        _admit_local_request(request)


def admit_request_of_trial(request: HttpRequest, step: int | None = None) -> None:
    """One that came in through the gateway's server goes to a service that the suite has named."""
    if call_site.get():
        admit_request(request, step)


def install(patches: Patches) -> None:
    patches.on_undo.update((_names.clear, _leads_to.clear))
    hooks = _admit_name, _note_addresses, _admit, _note_connection, _note_client, _admit_data, _admit_plaintext
    SocketHooks(*hooks).install(patches)
    watch_native_clients(patches, _admit_native)
    for name in _DATABASE_CLIENTS:
        patches.on_import(name, _watch_database_client)


def _watch_database_client(patches: Patches, module: ModuleType) -> None:
    from towtank.patching import database_clients

    getattr(database_clients, _DATABASE_CLIENTS[module.__name__])(_admit, patches, module)


def _admit_native(host: str, client: str, method: str) -> None:
    guard.admit(host)
    # Nothing can be read of such a call.
    if is_this_machine(host) and (contexts := _contacted()):
        _refuse(contexts, msg("native_request", "a {client} request to {host}", client=client, host=host))
    if _MODEL_METHOD.search(method):
        _meter(client, host + method)


def _meter_websocket(data: Any) -> None:
    head = bytes(data[: destinations.LONGEST_HEAD]) if data[:4] == b"GET " else b""
    asked = destinations.read_destination(head) if b"\r\nupgrade: websocket" in head.lower() else None
    if asked and _MODEL_SOCKET.search(asked.path):
        _meter("WebSocket", asked.host + asked.path)


def _meter(protocol: str, address: str) -> None:
    at = None if own_work.get() else call_site.get()
    if at and (meter := context_of(at.recorder).meter) and meter.counts_cost:
        meter_unreadable(meter, at, protocol, address)


def _admit(written: Any) -> None:
    if isinstance(written, str | bytes | bytearray):
        host = plain_host(written)
        guard.admit(*sorted(_names.get(host, ())), host)


def _admit_name(written: Any) -> None:
    """Looking up an address asks nobody."""
    if isinstance(written, str | bytes | bytearray) and not ip_address(plain_host(written)):
        _admit(written)


def _note_addresses(written: Any, addresses: list[Any]) -> None:
    name = plain_host(written)
    for address in addresses:
        if isinstance(address, str) and not (ip_address(name) or is_this_machine(address)):
            _names.setdefault(address, set()).add(name)


def _note_connection(sock: socket.socket, host: Any) -> None:
    _leads_to.pop(sock.fileno(), None)
    peer = _peer(sock)
    if peer and host is not None and not ip_address(plain_host(host)):
        _leads_to[sock.fileno()] = peer, plain_host(host)


def _note_client(sock: socket.socket, peer: Any) -> None:
    """A server, such as the gateway, may answer whoever came to it."""
    _leads_to[sock.fileno()] = peer, "localhost"


def _peer(sock: socket.socket) -> Any:
    try:
        return sock.getpeername()
    except OSError:
        return None


def _admit_data(sock: socket.socket, data: Any, address: Any) -> None:
    """Every send is looked at, since a pooled connection may have been opened by code that was free."""
    try:
        head = memoryview(data).cast("B")[: destinations.LONGEST_HEAD].tobytes()
    except TypeError:
        return  # The socket has its own words for this.
    asked = destinations.read_destination(head)
    wanted = _wanted_host(sock, address or _peer(sock), head, asked)
    if own_work.get() or destinations.is_tls_alert(head):
        return
    _admit(wanted)
    at = call_site.get()
    if is_this_machine(wanted):
        _admit_local_data(wanted, asked, head)
    elif asked and at and is_model_route(asked.method, asked.path):
        guard.admit_model_request(at.recorder, wanted, asked.path)
    if asked and asked.method and at and not at.parent and (blocker := context_of(at.recorder).blocker):
        blocker.admit_at_socket(asked.method, wanted, asked.path)
    _admit_plaintext(data if isinstance(data, bytes) else head)
    if at and sock.family in INTERNET:
        sys.audit(SEND)


def _admit_plaintext(data: Any) -> None:
    """For what the data says, wherever it is going."""
    _meter_websocket(data)
    at = None if own_work.get() else call_site.get()
    if at and (context := context_of(at.recorder)) and context.tools.requested:
        from towtank.intercept.tools import jobs

        jobs.admit_data(bytes(data), at)


def _wanted_host(sock: socket.socket, peer: Any, head: bytes, asked: destinations.Destination | None) -> str:
    """Where the data is going in the end. What a request says of that is remembered for its connection."""
    is_internet = sock.family in INTERNET and isinstance(peer, tuple) and len(peer) > 1
    host = plain_host(peer[0]) if is_internet else "localhost"
    if is_internet and peer[1] == _DNS_PORT and sock.type == socket.SOCK_DGRAM:
        return destinations.read_dns_question(head) or host
    # On a Unix socket, such as Docker's, the Host header holds any word.
    if asked and asked.host and (asked.is_for_proxy or is_internet):
        is_elsewhere = is_this_machine(asked.host) and not is_this_machine(host)
        _leads_to[sock.fileno()] = peer, host if is_elsewhere else asked.host
    known_peer, wanted = _leads_to.get(sock.fileno(), (None, ""))
    if wanted and known_peer == peer:
        return wanted
    if is_this_machine(host):
        return host
    return plain_host(getattr(sock, "server_hostname", None)) or host


def wary_trials() -> list[TrialContext]:
    """Those that refuse local models, among the trials that the running code may work for."""
    limit = guard.limit()
    if limit is None or covers(limit.allowed, "localhost"):
        return []
    contexts = [context for context in limit.contexts if context.refuses_local_models]
    # A library's own thread may be sending traces to a local collector.
    return contexts if contexts and (limit.is_agents_work or guard.caller().line) else []


def _admit_local_request(request: HttpRequest) -> None:
    """For a request that is in hand as a whole."""
    contexts = _contacted()
    if not contexts:
        return
    body = parse_json(decompressed(request.body, request.headers).decode(errors="replace"))
    keys = set(body) if isinstance(body, dict) else set()
    if "jsonrpc" in keys and str(body.get("method", "")).startswith(("tools/", "resources/", "prompts/")):
        return
    sent = _letters(unquote_plus(request.url) + unquote_plus(as_text(body)) + as_text(body))
    steps = (step for context in contexts for step in context.recorder.steps)
    said = (_letters(as_text(step.input)) for step in steps if step.kind == "user")
    if not _RETRIEVAL.search(request.path) and (keys & _PROMPT_KEYS or any(text and text in sent for text in said)):
        _refuse(contexts, f"{request.method} {request.host}{request.path}")


def _admit_local_data(host: str, asked: Destination | None, head: bytes) -> None:
    """For a client that has no HTTP hook. Its body may come later, so only a plain read gets through."""
    contexts = _contacted()
    if not (contexts and asked and asked.method) or _RETRIEVAL.search(asked.path):
        return
    has_query = b"?" in head.partition(b"\r\n")[0]
    if asked.method not in ("GET", "HEAD") or has_query or b"\r\nupgrade:" in head.lower():
        _refuse(contexts, f"{asked.method} {host}{asked.path}")


def _refuse(contexts: list[TrialContext], what: Text) -> None:
    reason = msg(
        "local_model_refused",
        "the agent sent {request}{where}, which may ask a model in a way that towtank cannot script, so it was refused"
        "\nIf it does, point the agent at that server's OpenAI-compatible API. "
        "If not, allow localhost.",
        request=what,
        where=guard.where(guard.caller()),
    )
    endings = [context.recorder.stop("error", "network", reason) for context in contexts]
    raise endings[0]


def _contacted() -> list[TrialContext]:
    contexts = wary_trials()
    for context in contexts:
        context.recorder.observed.add(LOCAL_CONTACT)
    return contexts


def _letters(text: str) -> str:
    """So that quoting and escaping make no difference."""
    return re.sub(r"\\[nrt]|[\W_]", "", text).casefold()
