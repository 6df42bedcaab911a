"""Sends requests from logs or a mirror to the candidate, and to the baseline if that is an agent."""

import asyncio
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from towtank.commands.arms.tally import ArmsTally
from towtank.commands.logs.cases import history_of
from towtank.commands.logs.redaction import LogRedactor, load_salt, read_entries
from towtank.commands.selection import load_one_suite
from towtank.commands.shadow.intake import Inbox, is_sampled
from towtank.commands.shadow.tally import ShadowTally
from towtank.core.errors import InputError, Source
from towtank.core.options import Options
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.sentences import Text, msg, sentence_of
from towtank.core.shape import BadKey
from towtank.core.suite import Case, Suite, Turn
from towtank.core.trace import Step, Trace
from towtank.core.verdict import Verdict
from towtank.drivers.in_process.python import Python
from towtank.drivers.remote import paths
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.engine.runner import play, run_trial
from towtank.engine.trial import Trial
from towtank.importers.entry import LogEntry
from towtank.importers.log import BrokenLines
from towtank.intercept.real_calls import PROBLEM, RealCallPolicy
from towtank.intercept.tools.finder import uses_mcp
from towtank.runtime.imports import short_path
from towtank.suite.loader import load_without_cases
from towtank.suite.selection import SUITE_ENDINGS

if TYPE_CHECKING:
    from towtank.commands.shadow.mirror import Mirror

T = TypeVar("T")
R = TypeVar("R")
Request = tuple[str, LogEntry]
"""A request of a log or of the mirror, after where it came from."""
TICK = 0.05
_SERVICE_BASELINE = msg(
    "baseline_service_needs_suite",
    "for a service as the baseline, write a suite that reaches it, and give --baseline that file.",
)
_NO_BASELINE = msg(
    "shadow_baseline_missing", "there is no such file. --baseline takes module:attribute, a suite or a log."
)


@dataclass(frozen=True)
class ShadowPlan:
    """What to compare the candidate with, which requests to take, and what to keep of them."""

    baseline: str | None = None
    """module:attribute, or the name of a suite or a log."""
    text: str | None = None
    sample: float | None = None
    duration: float | None = None
    sandboxed: bool = False
    segments: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    """Further regular expressions to redact."""
    emit: str | None = None

    def __post_init__(self) -> None:
        share = self.sample
        if share is not None and not 0 < share <= 1:
            problem = msg(
                "bad_sample_share",
                "--sample is a share above 0 and at most 1, such as 0.05, but is {share:g}.",
                share=share,
            )
            raise InputError(problem)
        try:
            paths.require_valid("--text", self.json_path)
        except BadKey as error:
            raise InputError(sentence_of(error)) from None

    @property
    def json_path(self) -> str | None:
        """`text`, if it is a JSONPath into the mirrored bodies and not a column."""
        return self.text if self.text and self.text.startswith("$") else None


def _baseline_named(name: str, candidate: Suite) -> Suite | str:
    """An agent's suite, or the path of a log."""
    if name.lower().endswith(SUITE_ENDINGS):
        return load_one_suite(name, load_without_cases)
    if os.path.exists(name):
        return os.path.abspath(name)
    if "://" in name:
        raise InputError(_SERVICE_BASELINE)
    if ":" not in name:
        raise InputError(_NO_BASELINE, Source(name))
    return replace(candidate, agent=Python(name), gateway=None, environment=None)


class Shadow:
    """Sends each request to the candidate and the baseline, and counts the answers in a tally."""

    def __init__(self, suite: Suite, plan: ShadowPlan, options: Options) -> None:
        self._against = None if plan.baseline is None else _baseline_named(plan.baseline, suite)
        # Only stand-ins that are written into a suite must be the same next time.
        redactor = LogRedactor(load_salt() if plan.emit else os.urandom(32), plan.patterns)
        arms = ArmsTally(paired=not isinstance(self._against, str), by=plan.segments, patterns=plan.patterns)
        self.tally = ShadowTally(suite, redactor.value, arms)
        self._engine, self._plan = Engine(options), plan
        self._stop, self._broken = StopCondition(), BrokenLines()

    def replay(self, logs: Sequence[str], on_note: Callable[[Text], None]) -> None:
        """Raises `InputError` for an agent that cannot be shadowed, as `mirror` does."""
        # An agent may change directory as it is imported.
        logs = [os.path.abspath(log) for log in logs]
        with self._agents_loaded(on_note), self._stop.on_signals():
            self._read_baseline()
            self._send(self._replayed(logs), against_own_log=self._plan.baseline is None)
        self.tally.interrupted = self._stop.signals > 0

    def mirror(
        self, mirror: "Mirror", queue: int, on_ready: Callable[[str], None], on_note: Callable[[Text], None]
    ) -> None:
        tally, early_notes = self.tally, list[Text]()
        inbox = Inbox(tally.requests, queue, self._plan.sample or 1, self._plan.text)

        def arriving() -> Iterator[Request | None]:
            while True:
                entry = inbox.take(TICK)
                yield (str(msg("shadow_request", "request {line}", line=entry.line)), entry) if entry else None

        with self._agents_loaded(early_notes.append), self._stop.on_signals():
            if lacking := tally.keep_metrics():
                on_note(lacking)
            self._read_baseline()
            with mirror.serving(inbox.accept, tally.requests.count, tally.exposition) as url:
                # The address comes first, since scripts read it from the first line.
                on_ready(url)
                for note in early_notes:
                    on_note(note)
                self._send(arriving(), against_own_log=False)
        tally.requests.count("unfinished", number=len(inbox))

    @contextmanager
    def _agents_loaded(self, on_note: Callable[[Text], None]) -> Iterator[None]:
        engine, suite, plan = self._engine, self.tally.suite, self._plan
        engine.announce = on_note
        with engine:
            self._candidate = ShadowedAgent(engine, suite, sandboxed=plan.sandboxed)
            self._baseline: ShadowedAgent | None = None
            if isinstance(self._against, Suite):
                judged_alike = replace(self._against, expect=suite.expect, judge=suite.judge)
                self._baseline = ShadowedAgent(engine, judged_alike, sandboxed=plan.sandboxed)
            self._limit = min(agent.loaded.concurrency for agent in (self._candidate, self._baseline) if agent)
            yield
        self.tally.notes += [*self._broken.notices(), *engine.notices]

    def _replayed(self, logs: Sequence[str]) -> Iterator[Request | None]:
        counts = self.tally.requests

        def on_broken(error: InputError) -> None:
            self._broken(error)
            counts.count("unreadable")

        for position, log in enumerate(logs):
            try:
                entries = read_entries(log, self.tally.redact, text=self._plan.text, on_broken=on_broken)
                yield from self._sampled(short_path(log), entries)
            except InputError as error:
                if position == 0:
                    raise
                # What the earlier logs have shown is kept.
                on_broken(error)

    def _sampled(self, name: str, entries: Iterable[LogEntry]) -> Iterator[Request | None]:
        counts = self.tally.requests
        for entry in entries:
            if not entry.turns:
                counts.count("unreadable", f"{name}:{entry.line} does not show what the user said")
            elif is_sampled(entry, self._plan.sample or 1):
                yield f"{name}:{entry.line}", entry
            else:
                counts.count("not_sampled")
                if self._stop:
                    yield None

    def _read_baseline(self) -> None:
        if not isinstance(self._against, str):
            return
        tally, column = self.tally, None if self._plan.json_path else self._plan.text
        self._keep_in_flight(
            read_entries(self._against, tally.redact, text=column, on_broken=self._broken),
            lambda entry: self._candidate.check(entry.trace),
            lambda entry, checked: tally.add_baseline(tally.logged(entry, checked), entry.trace),
        )

    def _send(self, requests: Iterable[Request | None], *, against_own_log: bool) -> None:
        tally = self.tally

        async def both(request: Request) -> tuple[TrialResult, TrialResult | None]:
            place, entry = request
            case = Case(place, history=tuple(history_of(entry)), turns=tuple(map(Turn, entry.turns)))
            calls = entry.trace.tool_calls
            answering = self._candidate.answer(case, calls)
            if self._baseline is None:
                return await answering, await self._candidate.check(entry.trace) if against_own_log else None
            return await asyncio.gather(answering, self._baseline.answer(case, calls))

        def finish(request: Request, results: tuple[TrialResult, TrialResult | None]) -> None:
            (place, entry), (trial, other) = request, results
            if against_own_log:
                tally.add(place, entry, trial, tally.logged(entry, other), entry.trace)
            elif other:
                tally.add(place, entry, trial, tally.answered(other), other.trace)
            else:
                tally.add(place, entry, trial, None, None)

        self._stop.deadline = time.monotonic() + (self._plan.duration or math.inf)
        given_up = self._keep_in_flight(requests, both, finish)
        tally.requests.count("unfinished", number=given_up)

    def _keep_in_flight(
        self, items: Iterable[T | None], run: Callable[[T], Coroutine[Any, Any, R]], finish: Callable[[T, R], None]
    ) -> int:
        """An item of None means that nothing has come yet. Returns how many were given up, after a second signal."""
        running: dict[Future[R], T] = {}

        def collect(seconds: float) -> None:
            done = wait(running, seconds, FIRST_COMPLETED).done
            for future in [each for each in running if each in done]:
                finish(running.pop(future), future.result())

        for item in items:
            if item is not None:
                running[self._engine.start(run(item))] = item
            collect(0)
            while len(running) >= self._limit and not self._stop:
                collect(TICK)
            if self._stop:
                break
        while running and self._stop.signals < 2:
            collect(TICK)
        return len(running)


class ShadowedAgent:
    """An agent made ready for requests that are not known beforehand, with its writes held back."""

    def __init__(self, engine: Engine, suite: Suite, *, sandboxed: bool) -> None:
        """Raises `InputError` for an agent whose writes could not be held back."""
        if suite.agent is None:
            problem = msg("nothing_to_shadow", 'the suite has no "agent" to send the requests to. Add one.')
            raise InputError(problem, suite.source)
        # Each request is tried once, and only by the suite's own agent.
        self.suite = replace(suite, agents={}, cases=(), variants=(), repeat=None, retries=None, pass_on=None)
        policy = RealCallPolicy(suite.tools, holds_writes=True, is_shadow=True, sandboxed=sandboxed)
        [prepared] = engine.prepare(self.suite, [Case("request", input="")], policy)
        self.loaded = prepared.loaded
        # A tool of an MCP server is known only once it is listed, and is checked when it is offered.
        self._checks_made_tools = self.suite.has_factory and not uses_mcp(self.loaded.driver.roots)
        self.loaded.services.open()
        if failure := self.loaded.services.failure:
            raise failure if isinstance(failure, InputError) else InputError(sentence_of(failure), suite.source)

    async def answer(self, case: Case, logged: Sequence[Step] = ()) -> TrialResult:
        """`logged` are the tool calls whose results stand in for those of write tools."""
        trial = Trial(PreparedCase(self.loaded, case, CaseInfo(case.id, self.suite.name)))
        assert trial.context.blocker
        trial.context.blocker.answer_from(logged)
        if self._checks_made_tools:
            self._require_made_tools(trial)
        await play(trial)
        # One request need not meet every stub and fault that the suite has for its own cases.
        problems = trial.recorder.problems
        problems[:] = [problem for problem in problems if problem.code != "fault_never_fired"]
        verdicts = await trial.evaluate()
        if not verdicts and any(not step.error for step in trial.trace().of_kind("reply")):
            # Without checks, to answer is all that is asked. A crash or a problem still outweighs this.
            verdicts = [Verdict("pass", msg("agent_answered", "the agent answered"))]
        return trial.result(verdicts)

    async def check(self, logged: Trace) -> TrialResult | None:
        """Applies the suite's checks, if it has any, to what production did."""
        prepared = PreparedCase(self.loaded, Case("logged"), CaseInfo("logged", self.suite.name), (logged,))
        return await run_trial(prepared, 1) if self.suite.expect else None

    def _require_made_tools(self, trial: Trial) -> None:
        """A factory's tools exist only once it has been called."""

        def on_hooked(hooked: frozenset[str]) -> None:
            try:
                self.loaded.policy.require_in_reach(hooked, ())
            except InputError as error:
                raise trial.recorder.stop("error", PROBLEM, error.sentence) from None

        trial.context.on_hooked = on_hooked


@dataclass
class StopCondition:
    """True once the time is up, or a signal has come."""

    signals: int = 0
    deadline: float = math.inf

    def __bool__(self) -> bool:
        return self.signals > 0 or time.monotonic() >= self.deadline

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """A KeyboardInterrupt could land in the middle of counting a request."""

        def note(*_: object) -> None:
            self.signals += 1

        with ExitStack() as restoring:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    restoring.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
            yield
