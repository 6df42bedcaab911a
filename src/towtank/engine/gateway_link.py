"""One trial's link to its suite's gateway and environment: its turns there, its spans, and what went wrong."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from towtank.core.errors import TrialOver
from towtank.core.sentences import Sentence, joined, lines, msg, sentence_of
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, clip
from towtank.engine import loop
from towtank.engine.preparation import PreparedCase
from towtank.intercept.context import context_of
from towtank.intercept.loopback.routing import SessionRoute
from towtank.protocols.apis import named_apis
from towtank.runtime.recorder import CallSite, call_site
from towtank.runtime.threads import in_thread

if TYPE_CHECKING:
    from towtank.protocols.otlp import Span

_ORIGIN = "origin"

# A process that dies closes its sockets a moment before its end can be seen.
_TIME_TO_DIE = 0.05
_RECONNECTION_PAUSE = 0.05


class GatewayLink:
    """One trial's routes at its suite's gateway. An agent in this process that has no gateway needs no link."""

    def __init__(self, prepared: PreparedCase, at: CallSite) -> None:
        self.route = SessionRoute(at, [as_text(message.get("content") or "") for message in prepared.case.history])
        """That of the first conversation."""
        self._routes = {id(at.turn): self.route}
        self.headers: Mapping[str, str] = _Headers(self._routes)
        self._services, self._has_environment = prepared.loaded.services, prepared.suite.environment is not None
        self._is_in_cluster = bool(prepared.suite.environment and prepared.suite.environment.kubernetes)
        self._recorder, self._context = at.recorder, context_of(at.recorder)
        self._traced_turns: dict[SessionRoute, set[int]] = {}
        """Those for which spans are expected."""
        self._collected: list[Collected] = []
        self._turns_in_flight = 0
        self._began: float | None = None
        """When the first turn could be sent."""

    def add_route(self, at: CallSite, beside: CallSite | None) -> None:
        """For a further conversation, which may be `beside` another in the same session."""
        self._routes[id(at.turn)] = SessionRoute(at, list(self._routes[id(beside.turn)].said) if beside else [])

    async def begin_turn(self, at: CallSite, text: str) -> None:
        """Ends the trial if the turn cannot be tested. The time spent waiting here is not the agent's."""
        services, recorder, context = self._services, self._recorder, self._context
        began, steps_before = time.perf_counter(), len(recorder.steps)
        self._turns_in_flight += 1
        if not services.is_open:
            await in_thread(services.open)
        if services.failure:
            recorder.stop("error", "environment" if self._has_environment else "agent", sentence_of(services.failure))
            return
        # A port-forward that dropped is being started again, and a turn sent meanwhile would fail for nothing.
        while services.is_reconnecting:
            await asyncio.sleep(_RECONNECTION_PAUSE)
        self._began = self._began or time.perf_counter()
        server, route = services.server, self._routes[id(at.turn)]
        if proxy := server and server.mcp:
            context.note_listed(list(proxy.tool_names))
            context.tools.unreached = lambda: proxy.unreached_tools
        if context.is_remote:
            self._require_ways_in()
        if recorder.over:
            return
        if server:
            context.table.has_http |= context.is_remote and bool(services.settings.http)
            await server.router.begin_turn(route, text)
            if server.receiver:
                server.receiver.expect(route.id)
                self._traced_turns.setdefault(route, set())
        # The clock cannot be put back under another turn's steps.
        if self._turns_in_flight == 1 and len(recorder.steps) == steps_before:
            recorder.skip(began - time.perf_counter())

    def end_turn(self, at: CallSite) -> None:
        route = self._routes[id(at.turn)]
        self._turns_in_flight -= 1
        if route in self._traced_turns:
            self._traced_turns[route].add(at.turn.number)
        if server := self._services.server:
            server.router.end_turn(route)

    async def finish(self) -> None:
        """After the last turn, once the sessions are closed."""
        recorder, server = self._recorder, self._services.server
        if self._began is None:
            return
        if self._has_environment and (recorder.last_crash() or recorder.problems):
            await asyncio.sleep(_TIME_TO_DIE)
            if problem := await in_thread(partial(self._services.problem, self._began)):
                recorder.report("error", "environment", problem)
        if server is None or any(problem.status == "error" for problem in recorder.problems):
            return
        if self._context.is_remote and not any(step.kind == "model" for step in recorder.steps):
            self._report_unreached(server.url, by_any_trial=server.router.was_reached)
        if server.receiver and self._traced_turns:
            wait, turns = self._services.settings.span_wait, self._traced_turns
            collecting = [server.receiver.collect(route.id, route.span_id, wait, len(turns[route])) for route in turns]
            found = await asyncio.gather(*(asyncio.wrap_future(loop.submit(each)) for each in collecting))
            self._collected = [Collected(numbers, *each) for numbers, each in zip(turns.values(), found, strict=True)]
            if server.receiver.refusal and not all(part.is_complete for part in self._collected):
                recorder.warn(
                    msg(
                        "span_export_refused",
                        "an export of spans was refused: {refusal}",
                        refusal=server.receiver.refusal,
                    )
                )

    def with_spans(self, trace: Trace) -> Trace:
        return with_collected(trace, self._collected) if self._collected else trace

    def _require_ways_in(self) -> None:
        """Before the agent hears anything, since its model need not pass the gateway."""
        proxied = self._services.settings.http.values()
        for stub in self._context.table.stubs:
            pattern = None if stub.forward else stub.http
            if pattern and not any(not pattern.host or pattern.covers_host(url) for url in proxied):
                reason = msg(
                    "http_stub_out_of_reach",
                    "{target} is stubbed, but the agent is in another process and would reach it\n"
                    "Add gateway: {{http: {{NAME: BASE_URL}}}}, and point the agent at ${{TOWTANK_HTTP_NAME}}.",
                    target=stub.target,
                )
                self._recorder.stop("error", "stub", reason, source=stub.source)
        with suppress(TrialOver):
            self._context.require_way_in(self._context.table.tool_names())

    def _report_unreached(self, url: str, *, by_any_trial: bool) -> None:
        script, passthrough = self._context.script, self._context.passthrough
        recorded = getattr(passthrough, "recorded", None)
        expected = script.left_over() if script else [entry for entry in recorded or () if entry.kind == "model"]
        # An agent may answer without its model, but a replay without a recording must not pass for that.
        is_suspect = bool(expected) or (passthrough.is_offline and recorded is None)
        if not (is_suspect or (passthrough.takes_http and not self._context.is_offline)):
            return
        reason = msg("gateway_unreached", "no model request of the agent reached the gateway")
        if crash := self._recorder.last_crash():
            reason += msg("turn_ended_with", ", and its turn ended with: {error}", error=clip(crash, 200))
        if self._is_in_cluster:
            remedy = msg(
                "let_pods_reach_gateway",
                "Check that pods can reach {host}, and that the agent takes its base URL from the variables.",
                host=self._services.settings.host,
            )
        elif self._services.settings.port:
            remedy = msg("start_agent_with", "Start the agent with {variables}.", variables=_base_urls(url))
        else:
            remedy = msg(
                "let_environment_start_agent",
                'Let "environment" start the agent, or set gateway: {{port: 8900}} and start it with {variables}.',
                variables=_base_urls("http://127.0.0.1:8900"),
            )
        if is_suspect and not (by_any_trial and script):
            self._recorder.report("error", "gateway", lines(reason, remedy))
        else:
            self._recorder.warn(lines(reason, remedy))


class _Headers(Mapping[str, str]):
    """The headers of the turn that asks, since turns that overlap in one session each have a route."""

    def __init__(self, routes: dict[int, SessionRoute]) -> None:
        self._routes = routes

    def _now(self) -> dict[str, str]:
        at, first = call_site.get(), next(iter(self._routes.values()))
        return self._routes.get(id(at and at.turn), first).headers

    def __getitem__(self, name: str) -> str:
        return self._now()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._now())

    def __len__(self) -> int:
        return len(self._now())


def _base_urls(url: str) -> Sentence:
    default, *others = named_apis().values()
    first = f"{default.base_url_variables[0]}={url}{default.base_path}"
    rest = [msg("or_variable", "or {name}", name=api.base_url_variables[0]) for api in others if not api.base_path]
    return msg("base_urls", "{first} ({others}={url})", first=first, others=joined(" ", rest), url=url)


class Collected(NamedTuple):
    """The spans that a service sent for one route. A route is a trace id, so they belong to its own turns."""

    turns: set[int]
    spans: list["Span"]
    is_complete: bool


def with_collected(trace: Trace, parts: list[Collected]) -> Trace:
    from towtank.importers.spans.merge import merge_spans

    if len(parts) == 1:
        return merge_spans(trace, parts[0].spans, parts[0].is_complete)
    merged = replace(trace, steps=[replace(s, meta={**(s.meta or {}), _ORIGIN: (s.id, s.turn)}) for s in trace.steps])
    observed = []
    for part in parts:
        steps = [_as_seen_from(part.turns, step) for step in merged.steps]
        merged = merge_spans(replace(merged, steps=steps, observed=trace.observed), part.spans, part.is_complete)
        observed.append(merged.observed)
    return replace(merged, steps=[_restored(step) for step in merged.steps], observed=frozenset.intersection(*observed))


def _as_seen_from(turns: set[int], step: Step) -> Step:
    """Other turns pass for preset history, which takes no spans."""
    if step.kind != "user":
        return step
    _, turn = step.fact(_ORIGIN)
    return replace(step, turn=turn if turn in turns else 0)


def _restored(step: Step) -> Step:
    id, turn = step.fact(_ORIGIN, (step.id, step.turn))
    meta = {key: fact for key, fact in (step.meta or {}).items() if key not in (_ORIGIN, "recorded_as")}
    return replace(step, turn=turn, meta=(meta if id == step.id else meta | {"recorded_as": id}) or None)
