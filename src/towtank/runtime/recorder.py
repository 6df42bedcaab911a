"""A trial while it runs: its steps so far, and how code inside the agent finds it."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from towtank.core.errors import OverLimit, Source, TrialOver
from towtank.core.matching.regexes import report_limits_with
from towtank.core.sentences import Text, msg
from towtank.core.trace import Kind, ServedBy, Step, Trace, Unread
from towtank.core.values import UNSET, Frozen, Unset
from towtank.core.verdict import Status, Verdict

UNFINISHED = "did not finish before the trial ended"
TRIAL_ENDED = msg("trial_has_ended", "this trial has ended")
_LIMITED_KINDS = ("model", "tool", "http")
_RLock = type(threading.RLock())
"""The class itself. `threading.RLock` is a function that looks it up on each call."""
Event = tuple[Kind, str, Any, Any, str | None, dict[str, Any] | None]
"""A step's kind, name, input, output, error and meta."""
own_work: ContextVar[bool] = ContextVar("towtank_own_work", default=False)
for_agent: ContextVar[bool] = ContextVar("towtank_for_agent", default=False)
"""Marks the agent's work that several trials share, such as its connection to an MCP server."""


class TurnState(Struct):
    """The turn that a session is in, shared by every task and thread that works on it.

    Turns that overlap in a session have one each.
    """

    session: str = ""
    number: int = 0
    agent: str = ""
    """The sub-agent that acted last, where that can be told."""
    calls: int = 0
    """In this turn, for the step limit."""
    handed_to: tuple[int, str] | None = None
    """The turn and the agent of a handoff that has been recorded and not yet taken up."""
    is_held: bool = False
    """A schedule keeps it waiting at a call."""


class Actor:
    """The sub-agent that acts in one run of a framework. Parallel branches have one each."""

    def __init__(self, name: str = "") -> None:
        self.name = name

    def name_for(self, at: "CallSite", kind: Kind) -> str:
        """Asked just before a step of this kind is added."""
        return self.name


class CallSite(Frozen, frozen=True):
    """Where in which trial the running code is."""

    recorder: "Recorder"
    turn: TurnState
    parent: Step | None = None
    """The tool step that the code runs inside."""
    actor: Actor | None = None


call_site: ContextVar[CallSite | None] = ContextVar("towtank_call_site", default=None)


class at_call_site:
    """A block that runs at this call site. A generator would fail on an agent's exception that is frozen."""

    def __init__(self, at: CallSite | None) -> None:
        self._at = at

    def __enter__(self) -> None:
        self._token = call_site.set(self._at)

    def __exit__(self, *_: object) -> None:
        # An abandoned coroutine is closed by the garbage collector, in another context.
        with suppress(ValueError):
            call_site.reset(self._token)


@contextmanager
def unwatched() -> Iterator[None]:
    """Marks requests as towtank's own, such as a judge's, so that they are not taken for the agent's."""
    token = own_work.set(True)
    try:
        yield
    finally:
        own_work.reset(token)


class InterceptionContext(Protocol):
    """What a driver, which may not import `intercept`, needs of a trial's context."""

    def note_credentials(self, request: Any) -> None:
        """A server may echo those of this `HttpRequest`, and then they must be known to be kept out of files."""


class Recorder(Struct, eq=False, weakref=True):
    """The collector of one trial's steps, from any thread. Values passed in must already be copies."""

    max_steps: int
    seed: str = ""
    """The same in every run of this trial, for whatever is left to chance."""
    steps: list[Step] = field(default_factory=list)
    observed: set[str] = field(default_factory={"user", "reply"}.copy)
    watched_tools: frozenset[str] = frozenset()
    blind_tools: frozenset[str] = frozenset()
    control_tools: set[str] = field(default_factory=set)
    """Handoff tools that go by names of the user's choosing."""
    problems: list[Verdict] = field(default_factory=list)
    warnings: list[Text] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    context: InterceptionContext | None = None
    """The trial's `TrialContext`. `intercept.context.context_of` gives it with its whole type."""
    over: bool = False
    lock: "threading.RLock" = field(default_factory=_RLock)
    _when_over: list[Callable[[], object]] = field(default_factory=list)
    _began: float = field(default_factory=time.perf_counter)
    _skipped: float = 0.0
    _paused_at: float = 0.0
    _pauses: int = 0

    def now(self) -> float:
        """Seconds on the trial's clock, which also counts waiting that was only simulated."""
        # Whole microseconds. `round(x, 6)` gives the same, by way of decimal text.
        return (((self._paused_at or time.perf_counter()) - self._began + self._skipped) * 1e6 + 0.5) // 1 / 1e6

    def elapsed(self) -> float:
        """Real seconds, without the pauses."""
        return (self._paused_at or time.perf_counter()) - self._began

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    def last_crash(self) -> str | None:
        """The error of the latest turn that has no answer."""
        crash = None
        for step in self.steps:
            if step.error and step.kind == "reply":
                crash = step.error
        return crash

    def pause(self) -> None:
        """Stops the clock, for waiting that towtank imposes. Pauses may overlap."""
        with self.lock:
            self._pauses += 1
            self._paused_at = self._paused_at or time.perf_counter()

    def resume(self) -> None:
        with self.lock:
            self._pauses -= 1
            if not self._pauses:
                self._began, self._paused_at = self._began + time.perf_counter() - self._paused_at, 0.0

    def skip(self, seconds: float) -> None:
        self._skipped += seconds

    def begin(
        self,
        at: CallSite,
        kind: Kind,
        name: str = "",
        input: Any = None,
        output: Any = None,
        error: str | None = None,
        *,
        parent: int | Unset | None = UNSET,
        agent: str | None = None,
        served_by: ServedBy = "live",
        inferred: bool = False,
        meta: dict[str, Any] | None = None,
        sent: dict[str, Any] | None = None,
        when: float | None = None,
    ) -> Step:
        """Raises `TrialOver` when the trial has ended, or ends here at its step limit.

        With `when`, the step takes no time.
        """
        with self.lock:
            turn = at.turn
            if kind in _LIMITED_KINDS and not inferred:
                self._count_call(turn)
            if self.over:
                raise TrialOver(TRIAL_ENDED)
            acting = agent or self.acting(at, kind, None if parent is UNSET else parent)
            if at.parent is None and kind != "agent":
                turn.agent = acting
            if parent is UNSET:
                parent = at.parent.id if at.parent else None
            id = len(self.steps) + 1
            start = self.now() if when is None else when
            place = parent, turn.session, turn.number, acting if agent is None else agent
            step = Step(
                id, kind, name, input, output, error, *place, start, when, None, served_by, inferred, meta, sent
            )
            self.steps.append(step)
            return step

    def _count_call(self, turn: TurnState) -> None:
        turn.calls += 1
        if turn.calls > self.max_steps:
            reason = msg(
                "step_limit_reached",
                "the agent made more than {limit} calls in turn {turn} and was stopped\n"
                "If it needs that many, raise max_steps.",
                limit=self.max_steps,
                turn=turn.number,
            )
            self.stop("fail", "step_limit", reason)

    def add_to_turn(self, turn: TurnState, events: Iterable[Event]) -> Step:
        """For what the engine records outside any call. Returns the last step. A reply is always taken."""
        with self.lock:
            steps, now, session, number, agent = self.steps, self.now(), turn.session, turn.number, turn.agent
            for kind, name, input, output, error, meta in events:
                if kind == "tool":
                    self._count_call(turn)
                if self.over and kind != "reply":
                    raise TrialOver(TRIAL_ENDED)
                id = len(steps) + 1
                step = Step(id, kind, name, input, output, error, None, session, number, agent, now, now, meta=meta)
                steps.append(step)
            return step

    def acting(self, at: CallSite, kind: Kind, parent: int | None = None) -> str:
        """The agent whose step of this kind is about to be added."""
        asking = self.steps[parent - 1] if parent else None
        if asking and asking.kind == "model" and asking.agent:
            return asking.agent
        return (at.actor and at.actor.name_for(at, kind)) or (at.parent or at.turn).agent

    def finish(self, step: Step, **fields: Any) -> Step:
        with self.lock:
            if not self.over:
                step = self.steps[step.id - 1] = replace(self.steps[step.id - 1], end=self.now(), **fields)
            return step

    def note(self, step: Step, **facts: Any) -> None:
        """Adds to a step's meta at once, so that the facts survive a call that never finishes."""
        with self.lock:
            if not self.over:
                now = self.steps[step.id - 1]
                self.steps[step.id - 1] = replace(now, meta={**(now.meta or {}), **facts})

    def add(
        self,
        at: CallSite,
        kind: Kind,
        name: str = "",
        input: Any = None,
        output: Any = None,
        error: str | None = None,
        **fields: Any,
    ) -> Step:
        """A step that takes no time."""
        return self.begin(at, kind, name, input, output, error, when=self.now(), **fields)

    def add_reply(
        self, at: CallSite, output: Any = None, error: str | None = None, meta: dict[str, Any] | None = None
    ) -> Step:
        """Every turn ends in a reply step, also when the trial ended during it."""
        return self.add_to_turn(at.turn, [("reply", "", None, output, error, meta)])

    def add_unread(self, at: CallSite, *unread: Unread) -> None:
        """Makes `unknown` of every verdict that these could change. Add them before the turn's reply."""
        with self.lock:
            for each in () if self.over else unread:
                self.add(at, "unread", **each.step_fields())

    def add_asides(self, at: CallSite, *texts: str) -> None:
        """Texts that the user saw before the turn's answer. Those beside a model step's tool calls need no adding."""
        with self.lock:
            for text in () if self.over else texts:
                self.add(at, "aside", output=text)

    def report(
        self,
        status: Status,
        what: str,
        reason: Text,
        step: int | None = None,
        source: Source | None = None,
        **data: Any,
    ) -> None:
        """Notes a problem that counts even if the agent swallows the exception that goes with it."""
        problem = Verdict(status, reason, step, data or None, check=what, source=str(source or ""))
        with self.lock:
            if problem not in self.problems:
                self.problems.append(problem)

    def warn(self, warning: Text) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def stop(
        self,
        status: Status,
        what: str,
        reason: Text,
        step: int | None = None,
        source: Source | None = None,
        **data: Any,
    ) -> TrialOver:
        """Ends the trial with a problem. Returns the exception to raise inside the agent."""
        with self.lock:
            if not self.over:
                self.report(status, what, reason, step, source, **data)
                self.end()
        return TrialOver(reason)

    def when_over(self, callback: Callable[[], object]) -> None:
        self._when_over.append(callback)
        # Looked at only now, so that an end on another thread cannot slip in between.
        if self.over:
            self.end()

    def end(self) -> None:
        with self.lock:
            for step in self.steps:
                if step.end is None:
                    self.finish(step, error=UNFINISHED)
            self.over = True
            while self._when_over:
                self._when_over.pop()()

    def trace(self) -> Trace:
        with self.lock:
            return Trace(tuple(self.steps), frozenset(self.observed), self.watched_tools, self.blind_tools)


def over_limit(message: Text) -> OverLimit:
    """Raised inside an agent, the exception may be swallowed, so the trial is told as well."""
    if at := call_site.get():
        at.recorder.stop("error", "limit", message)
    return OverLimit(message)


report_limits_with(over_limit)
