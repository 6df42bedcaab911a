"""A talk: one trial whose turns, and whose model's replies and writes' results, come from a person."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

from msgspec import structs

from towtank.commands.calls import can_stub
from towtank.commands.talk.answering import CallAnswerer
from towtank.commands.talk.replay import Departure, Fork, Replay, addressee_of, history_of
from towtank.commands.talk.suggestions import scripted_calls
from towtank.core.check_lists import every_check
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text
from towtank.drivers.attachments import read_attachments
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.engine.sessions import CLOSING_TIME
from towtank.engine.trial import Trial
from towtank.intercept.real_calls import RealCallPolicy
from towtank.patching.loop_time import LoopTime
from towtank.patching.patches import Patches
from towtank.redaction.traces import learn_trace, redacted_trace

Model = Literal["played", "live"]
State = Literal["starting", "ready", "working", "waiting", "ended"]
_SETTING = ("context", "today", "variant", "shared_agent", "timeout", "max_steps", "max_context_tokens")


class Talk:
    """A trial that stays open. Its methods are for any thread but the loop's, and do not wait for the agent."""

    def __init__(
        self, engine: Engine, prepared: PreparedCase, loop_time: LoopTime, fork: Fork | None, written: Case | None
    ) -> None:
        self._engine, self._written = engine, written
        self.trial = Trial(prepared)
        context = self.trial.context
        self.redactor = context.passthrough.redactor
        self._replay = Replay(fork, context.tools.is_hooked) if fork else None
        self.answerer = CallAnswerer(context, loop_time, self._replay)
        context.answer_call = self.answerer.handle
        if fork and context.blocker:
            context.blocker.watches_http = bool(fork.trace.of_kind("http"))
        self._turn: Future[Any] | None = None
        if self._replay:
            self._turn = engine.start(self._say_again(self._replay))

    @property
    def state(self) -> State:
        if self._turn and not self._turn.done():
            return "waiting" if self.answerer.questions else "working"
        if self._turn:
            self._turn.result()
        return "ended" if self.trial.recorder.over else "ready"

    @property
    def departures(self) -> Sequence[Departure]:
        return self._replay.departures if self._replay else ()

    def say(self, text: str, *, agent: str = "") -> None:
        """It goes on in the session of the latest message."""
        require_ready(self.state)
        said = [step for step in self.trial.recorder.steps if step.kind == "user"]
        place = _speaker(said[-1]) if said else {}
        self._turn = self._engine.start(self._say(text, agent=agent, **place))

    def trace(self) -> Trace:
        """The steps so far, redacted."""
        with self.trial.recorder.lock:
            trace = self.trial.trace()
        if not trace.of_kind("model"):
            # A case that is made of it gets no script, and then cannot tell that no model was asked.
            trace = structs.replace(trace, observed=trace.observed - {"model"})
        learn_trace(trace, self.redactor)
        return redacted_trace(trace, self.redactor)

    def close(self) -> None:
        """Waits until the agent's session is closed. A call that still waits is never answered."""
        self.trial.ran_to_end = False
        if self._turn and not self._turn.done():
            self.trial.recorder.end()
            wait([self._turn], CLOSING_TIME)
        wait([self._engine.start(self.trial.close())], 2 * CLOSING_TIME)

    async def _say(self, text: str, **place: Any) -> Step:
        # A talk has no set length, so each turn gets the whole limit.
        self.trial.clock.reset()
        return await self.trial.say(text, **place)

    async def _say_again(self, replay: Replay) -> None:
        suite, turns = self.trial.prepared.suite, self._written.turns if self._written else ()
        for message in replay.messages:
            paths = turns[message.turn - 1].attach if message.turn <= len(turns) else ()
            attached = read_attachments(paths, suite.folder, None) if paths else ()
            place = {"number": message.turn, "agent": addressee_of(message, replay.trace), **_speaker(message)}
            reply = await self._say(as_text(message.input), attached=attached, **place)
            if self.trial.recorder.over:
                break
            with self.trial.recorder.lock:
                replay.end_turn(self.trace().steps[reply.id - 1])
            if replay.is_over:
                break
        replay.is_over = True


@contextmanager
def open_talk(
    engine: Engine,
    prepared: PreparedCase,
    fork: Fork | None = None,
    written: Case | None = None,
) -> Iterator[Talk]:
    """Starts the suite's services, and the replay of a fork. Run nothing else in the process: its timers stop."""
    services, patches = prepared.loaded.services, Patches()
    services.open()
    if isinstance(services.failure, InputError):
        raise services.failure
    try:
        talk = Talk(engine, prepared, LoopTime(patches), fork, written)
        try:
            yield talk
        finally:
            talk.close()
    finally:
        patches.undo()


def prepare_talk(
    engine: Engine,
    suite: Suite,
    model: Model,
    fork: Fork | None = None,
    written: Case | None = None,
    *,
    is_unheld: bool = False,
) -> PreparedCase:
    """Imports the agent. `written` is the case whose trial is forked, and lends its setting and its stubs' results.

    With `is_unheld`, the person lets the tools run that towtank cannot get in front of.
    """
    history = tuple(history_of(fork.trace)) if fork else ()
    case = Case(id="talk", script=() if model == "played" else None, history=history)
    if written:
        # The faults that struck before the fork are in the trace, and later ones are the person's to choose.
        stubs = tuple(stub for stub in written.stubs if not (stub.fault or stub.session))
        setting: dict[str, Any] = {name: getattr(written, name) for name in _SETTING}
        case = replace(case, stubs=stubs, history=written.history or case.history, **setting)
    policy = RealCallPolicy(suite.tools, holds_writes=True, sandboxed=is_unheld)
    # Checks are for the case that it may become, and must not ask for a judge's key here.
    [prepared] = engine.prepare(replace(suite, expect=()), [case], policy)
    # A plain function is known for a tool only once it is named or offered, and may be called before that.
    prepared.loaded.named_tools |= _tools_named(suite) | {call.name for call in (fork.trace.tool_calls if fork else ())}
    prepared.loaded.toolbox.hook(prepared.loaded.named_tools)
    if not (is_unheld or _is_intercepted(prepared)):
        reason = msg(
            "talk_agent_out_of_sight",
            "this agent runs elsewhere and the suite has no gateway, so its model and its tools are the real ones.",
        )
        raise InputError(reason, suite.source)
    if fork and not (is_unheld or prepared.loaded.driver.in_process or _was_intercepted(fork.trace)):
        reason = msg(
            "fork_could_repeat_writes",
            "this agent runs in another process, so playing its steps again could repeat what its tools did.",
        )
        raise InputError(reason, suite.source)
    return prepared


def require_ready(state: State) -> None:
    if state == "ended":
        raise InputError(msg("talk_has_ended", "this talk has ended. Fork it to go on."))
    if state != "ready":
        raise InputError(msg("talk_is_busy", "the agent has not yet answered the last message."))


def _tools_named(suite: Suite) -> set[str]:
    stubbed = {stub.tool for case in suite.cases for stub in case.stubs if stub.tool}
    checked = {name for check in every_check(suite.expect, suite.cases) for name in check.tool_names()}
    return stubbed | checked | {call.tool for call in scripted_calls(suite)}


def _is_intercepted(prepared: PreparedCase) -> bool:
    """Only a service that towtank starts, or that the suite points at the gateway, sends its calls there."""
    suite = prepared.suite
    specs = ({"": suite.agent} if suite.agent else {}) | suite.agents
    outside = [spec for name, spec in specs.items() if not prepared.loaded.driver_of(name).in_process]
    return bool(suite.gateway or suite.environment) or all(spec.key == "command" for spec in outside)


def _was_intercepted(trace: Trace) -> bool:
    """Whether the agent's model passed through towtank, and so did every tool that it is known to have called."""
    return bool(trace.of_kind("model")) and all(can_stub(call, trace) for call in trace.tool_calls)


def _speaker(message: Step) -> dict[str, Any]:
    return {"session": message.session, "user": message.fact("user", "")}
