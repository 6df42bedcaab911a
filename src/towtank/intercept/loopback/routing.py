"""Which trial a request belongs to. Trials whose requests could be confused take turns, so nothing is guessed.

The first of these that applies decides:

- a header that was passed on, the path prefix, or `traceparent` in an MCP call's `_meta`;
- for a model, a call id from the gateway, the text of a turn in progress, or `previous_response_id`;
- for HTTP, an argument value of a tool call in progress, and for MCP its name and arguments;
- that only one trial is waiting for the agent's answer.

Trials could be confused if they are repeats, or if one's text is within the other's conversation or under four
characters long.
"""

import asyncio
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any
from urllib.parse import unquote_plus, urlsplit

from msgspec import Struct, field

from towtank.core.errors import CannotTest
from towtank.core.messages import Message, ToolCall
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.core.values import as_text, parse_json
from towtank.intercept.context import context_of
from towtank.protocols.codec import ModelReply, ModelRequest
from towtank.protocols.compression import decompressed
from towtank.protocols.http import HttpRequest
from towtank.runtime.ids import random_bits
from towtank.runtime.recorder import CallSite

TRIAL_HEADER = "x-towtank-trial"
_BAGGAGE_KEY = "towtank.trial"
# Any prompt may hold a text this short by chance.
_SHORTEST_DISTINCT = 4
_HOW_TO_ROUTE = msg(
    "pass_trial_header",
    "Have the agent pass on the x-towtank-trial or traceparent header, or run with --concurrency 1.",
)
_ENDED_KEPT = 1024


class SessionRoute(Struct, eq=False):
    """What tells one session's requests from another's: its id, what it has said, and what it was given."""

    at: CallSite
    said: list[str] = field(default_factory=list)
    """The history and the turns so far."""
    is_in_turn: bool = False
    issued: set[str] = field(default_factory=set)
    """The ids of the replies and tool calls that it was given."""
    calls: list[ToolCall] = field(default_factory=list)
    """Those that the agent is carrying out."""
    was_reached: bool = False
    id: str = field(default_factory=lambda: f"{random_bits(128):032x}")
    span_id: str = field(default_factory=lambda: f"{random_bits(64):016x}")

    @property
    def headers(self) -> dict[str, str]:
        trace = f"00-{self.id}-{self.span_id}-01"
        return {TRIAL_HEADER: self.id, "traceparent": trace, "baggage": f"{_BAGGAGE_KEY}={self.id}"}

    def owns(self, message: Message) -> bool:
        if message["role"] == "user":
            return bool(self.said) and mentions(message["content"], self.said[-1])
        ids = [message.get("tool_call_id"), *(call.get("id") for call in message.get("tool_calls", ()))]
        return not self.issued.isdisjoint(ids)

    def is_mistakable(self, text: str, other: "SessionRoute") -> bool:
        """Whether a request for this trial's next turn could be taken for the other's, or the reverse."""
        theirs = other.said[-1]
        return (
            min(len(text.strip()), len(theirs.strip())) < _SHORTEST_DISTINCT
            or any(mentions(earlier, text) for earlier in other.said)
            or any(mentions(own, theirs) for own in (*self.said, text))
        )


class RequestRouter:
    """Finds the session of each request to the gateway, which may be that of a trial that has ended.

    It is safe to use from any thread and event loop.
    """

    def __init__(self, *, staggers_turns: bool = True, staggers_calls: bool = False) -> None:
        self.notices: list[Text] = []
        self.was_reached = False
        self._staggers_turns, self._staggers_calls = staggers_turns, staggers_calls
        self._routes: dict[str, SessionRoute] = {}
        self._ended: deque[SessionRoute] = deque(maxlen=_ENDED_KEPT)
        self._passes_header: dict[str, bool] = {}
        """For "model" and "service": whether every request so far has named its trial."""
        self._lock = threading.RLock()
        self._change: Future[None] = _uncancellable()

    def active(self) -> list[CallSite]:
        return [route.at for route in self._in_flight()]

    async def begin_turn(self, route: SessionRoute, text: str) -> None:
        """Waits while a trial with an overlapping input is in a turn."""

        def begin() -> bool:
            staggers = self._staggers_turns and not self._passes_header.get("model")
            if staggers and any(route.is_mistakable(text, o) for o in _not_held(self._in_turn()) if o is not route):
                return False
            route.said.append(text)
            route.is_in_turn = True
            # A trial's latest session comes last.
            self._routes[route.id] = self._routes.pop(route.id, route)
            return True

        is_new = route.id not in self._routes
        await self._when(route, begin)
        if is_new:
            route.at.recorder.when_over(lambda: self._remove(route))

    def end_turn(self, route: SessionRoute) -> None:
        # A trial that ended within its turn stays marked, since its agent may go on sending.
        route.is_in_turn, route.calls = route.is_in_turn and route.at.recorder.over, []
        self._wake()

    async def note_reply(self, route: SessionRoute, reply: ModelReply) -> None:
        """Call before the agent has all of a reply. Waits while another trial carries out calls like these."""
        route.issued.update(filter(None, [reply.id, *(call.get("id") for call in reply.tool_calls)]))
        if not reply.tool_calls:
            return
        route.calls = []
        self._wake()

        def begin() -> bool:
            staggers = self._staggers_calls and not self._passes_header.get("service")
            if staggers and any(_are_mistakable(reply.tool_calls, other.calls) for other in _not_held(self._in_turn())):
                return False
            route.calls = reply.tool_calls
            return True

        await self._when(route, begin)

    def by_headers(self, headers: Mapping[str, str], trial_id: str | None) -> CallSite | None:
        route = self._reached(self._named(headers, trial_id))
        return route.at if route else None

    def by_tool_call(self, name: str, args: Any) -> CallSite | None:
        routes = self._in_flight()
        if len(routes) > 1:
            routes = [route for route in routes if any(c["name"] == name and c["args"] == args for c in route.calls)]
        route = self._reached(_only(routes))
        return route.at if route else None

    def for_model(self, sent: HttpRequest, trial_id: str | None, request: ModelRequest | None) -> SessionRoute | None:
        route = self._named(sent.headers, trial_id, "model")
        if route is None and not (trial_id or named_trial(sent.headers)[0]):
            route = self._by_conversation(request) if request else self._by_values(sent)
        if route and request and request.messages and request.messages[-1]["role"] == "tool":
            route.calls = []
            self._wake()
        return self._reached(route)

    def for_service(self, sent: HttpRequest, trial_id: str | None) -> SessionRoute | None:
        route = self._named(sent.headers, trial_id, "service")
        if route is None and not (trial_id or named_trial(sent.headers)[0]):
            route = self._by_values(sent)
        return self._reached(route)

    def refuse(self, call: Text) -> CannotTest:
        """Returns the exception for a call whose trial was not found."""
        reason = msg("request_unrouted", "{call} cannot be tied to one trial, so the gateway refused it", call=call)
        self.report_unrouted(reason)
        return CannotTest(reason)

    def report_unrouted(self, reason: Sentence) -> None:
        """Any trial in flight may have sent it, so none of them can be trusted."""
        self.was_reached = True
        routes, notice = self._in_flight(), msg("outside_any_trial", "outside any trial, {reason}", reason=reason)
        if not routes and notice not in self.notices:
            self.notices.append(notice)
        for route in routes:
            route.at.recorder.stop("error", "gateway", lines(reason, _HOW_TO_ROUTE))

    def _named(self, headers: Mapping[str, str], trial_id: str | None, kind: str = "") -> SessionRoute | None:
        named, trace_id = named_trial(headers)
        wanted = trial_id or named or trace_id or ""
        with self._lock:
            route = self._routes.get(wanted) or next((route for route in self._ended if route.id == wanted), None)
            if kind and self._in_turn():
                before = self._passes_header.get(kind)
                self._passes_header[kind] = route is not None and before is not False
                if route and before is None:
                    self._wake()
        return route

    def _by_conversation(self, request: ModelRequest) -> SessionRoute | None:
        """The latest message that is known decides, and earlier ones settle a draw."""
        with self._lock:
            left = in_flight = self._in_flight()
            abandoned = [route for route in reversed(self._ended) if route.is_in_turn]
            others = [route for route in self._routes.values() if route not in left] + abandoned
        previous = request.body.get("previous_response_id")
        if isinstance(previous, str):
            left = [route for route in left if previous in route.issued] or left
        for message in reversed(request.messages):
            owners = [route for route in left if route.owns(message)]
            if len(owners) == 1:
                return owners[0]
            if not owners and left is in_flight:
                late = [route for route in others if route.owns(message)]
                if len(late) == 1 or (late and all(route.at.recorder.over for route in late)):
                    return late[0]
            left = owners or left
        return _only(left)

    def _by_values(self, sent: HttpRequest) -> SessionRoute | None:
        routes = self._in_flight()
        if len(routes) > 1:
            url, body = urlsplit(sent.url), decompressed(sent.body, sent.headers).decode("utf-8", "replace")
            text = "\n".join([unquote_plus(f"{url.path}\n{url.query}\n{body}"), *_values_in(parse_json(body))])
            asked = {route: [list(_values_in(call["args"])) for call in route.calls] for route in routes}
            scheduled = [route for route in routes if context_of(route.at.recorder).pace]
            routes = [
                route
                for route, calls in asked.items()
                if any(not values or any(mentions(text, value) for value in values) for values in calls)
            ]
            if scheduled:
                # A request that names a held turn's values may be the very leak that is looked for.
                moving = _not_held(scheduled)
                quoted = [route for route in moving if mentions(text, route.said[-1])]
                routes = _not_held(routes) or quoted or moving or routes
        return _only(routes)

    def _reached(self, route: SessionRoute | None) -> SessionRoute | None:
        if route:
            self.was_reached = route.was_reached = True
        return route

    def _in_turn(self) -> list[SessionRoute]:
        with self._lock:
            return [route for route in self._routes.values() if route.is_in_turn]

    def _in_flight(self) -> list[SessionRoute]:
        with self._lock:
            return self._in_turn() or list({route.at.recorder: route for route in self._routes.values()}.values())

    def _remove(self, route: SessionRoute) -> None:
        with self._lock:
            self._routes.pop(route.id, None)
            self._ended.append(route)
        self._wake()

    async def _when(self, route: SessionRoute, attempt: Callable[[], bool]) -> None:
        while True:
            with self._lock:
                if route.at.recorder.over or attempt():
                    return
                change = self._change
            await asyncio.wrap_future(change)

    def _wake(self) -> None:
        with self._lock:
            change, self._change = self._change, _uncancellable()
        change.set_result(None)


def _not_held(routes: list[SessionRoute]) -> list[SessionRoute]:
    """A turn that a schedule holds sends nothing, so it cannot be mistaken for another."""
    return [route for route in routes if not route.at.turn.is_held]


def _only(routes: list[SessionRoute]) -> SessionRoute | None:
    routes = _not_held(routes) or routes
    return routes[0] if len(routes) == 1 else None


def _uncancellable() -> Future[None]:
    """Many wait on it, and one that gives up must not cancel it for the rest."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future


def named_trial(headers: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The trial that the headers name, and their trace id, which may be the agent's own."""
    lowered = {name.lower(): value for name, value in headers.items()}
    baggage = re.search(rf"{re.escape(_BAGGAGE_KEY)}=(\w+)", lowered.get("baggage", ""))
    trace = re.match(r"\w\w-(\w{32})-", lowered.get("traceparent", ""))
    return lowered.get(TRIAL_HEADER) or (baggage[1] if baggage else None), trace[1] if trace else None


def mentions(text: str, part: str) -> bool:
    """As whole words, so that "order 12" does not mention "order 1"."""
    part = part.strip()
    if not part or part not in text:
        return False
    before = r"(?<![A-Za-z0-9])" if part[0].isascii() and part[0].isalnum() else ""
    after = r"(?![A-Za-z0-9])" if part[-1].isascii() and part[-1].isalnum() else ""
    return bool(re.search(before + re.escape(part) + after, text))


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values_in(item)
    elif value not in (None, "") and not isinstance(value, bool):
        yield as_text(value)


def _are_mistakable(ours: list[ToolCall], theirs: list[ToolCall]) -> bool:
    """A service's request shows only the values of a call's arguments, so calls must differ in those."""
    values = [[list(_values_in(call["args"])) for call in calls] for calls in (ours, theirs)]
    return any(
        not (one and other) or any(mentions(a, b) or mentions(b, a) for a in one for b in other)
        for one in values[0]
        for other in values[1]
    )
