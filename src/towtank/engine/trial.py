"""The trial: one attempt at one case. Suites, pytest tests, `serve`, `load` and `shadow` all use it."""

import asyncio
import weakref
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import (
    AgentFailure,
    CannotTest,
    InputError,
    NetworkRefused,
    OverLimit,
    TrialOver,
    describe_exception,
)
from towtank.core.result import TrialResult
from towtank.core.sentences import lines, msg, sentence_of
from towtank.core.suite import Check, Turn
from towtank.core.trace import Step, Trace, wording_fact
from towtank.core.values import UNSET, as_text
from towtank.core.verdict import Verdict
from towtank.drivers.in_process.adapters import adapter_failure
from towtank.engine.carry_over import WatchedTrial
from towtank.engine.costs import with_costs
from towtank.engine.gateway_link import GatewayLink
from towtank.engine.judging import conclude, evaluate_all, evaluate_checks, is_cancelled
from towtank.engine.preparation import PreparedCase
from towtank.engine.sessions import Conversation, Outcome, Sessions
from towtank.intercept.clock import dates_at_import, move_calendar, report_dates_of_import
from towtank.intercept.context import Passthrough, TrialContext
from towtank.intercept.fast_forward import FastForward
from towtank.intercept.installation import intercept_time
from towtank.model_client.answers import STORE
from towtank.redaction import Redactor
from towtank.redaction.traces import redact_result
from towtank.runtime.imports import failure_line
from towtank.runtime.recorder import CallSite, Event, Recorder, TurnState
from towtank.runtime.starvation import shared_meter
from towtank.runtime.trial_clock import TrialClock

if TYPE_CHECKING:
    from towtank.engine.scheduler import Scheduler
    from towtank.engine.state_watcher import StateWatcher

_NO_REPLY = "no reply: the trial ended first"


class Trial:
    """One attempt at one case: `say` each turn, `close`, `evaluate` the checks, and take the `result`.

    It may have any number of turns, sessions and agents, in this process or outside it. They must all run on one
    event loop. A part that the case has no use for is not made.
    """

    link: GatewayLink | None
    scheduler: "Scheduler | None"
    state_watcher: "StateWatcher | None"
    _watched: WatchedTrial | None
    _evaluated: Trace | None

    def __init__(self, prepared: PreparedCase, number: int = 1) -> None:
        case, loaded = prepared.case, prepared.loaded
        self.prepared, self.number = prepared, number
        self.turns = 0
        self.ran_to_end = True
        self.link = self.scheduler = self.state_watcher = self._watched = self._evaluated = None
        self._is_closed = False
        self.recorder = recorder = Recorder(prepared.max_steps, f"{prepared.info.suite}\n{prepared.info.id}\n{number}")
        self.at = CallSite(recorder, TurnState())
        self.context = make_context(prepared, number, recorder)
        self._redactor = self.context.passthrough.redactor
        starvation = None
        if loaded.options.excuses_starvation:
            starvation = shared_meter(counts_children=not loaded.driver.in_process)
        self.clock = self.context.clock = TrialClock(weakref.proxy(recorder), prepared.timeout, starvation)
        if not loaded.services.is_bare:
            self.link = GatewayLink(prepared, self.at)
        self.sessions = Sessions(prepared, self.at, self.link, self.context.watch)
        if loaded.probe:
            from towtank.engine.state_watcher import StateWatcher

            self.state_watcher = StateWatcher(prepared, loaded.probe, recorder, self.sessions)
        if case.schedule is not None:
            from towtank.engine.scheduler import Scheduler

            self.scheduler = Scheduler(case, recorder, in_process=loaded.driver.in_process)
            self.context.pace, prepared.moves = self.scheduler.pace, self.scheduler.moves
        if loaded.on_trial:
            loaded.on_trial(prepared.info, number, recorder, self._redactor)

    def watch_for_carry_over(self, case_id: str) -> None:
        """From here on, another case's message in a request is an `error`."""
        prepared = self.prepared
        if detector := prepared.loaded.isolation.detector:
            key = prepared.info.suite, case_id
            self._watched = detector.begin(key, self.number, self.recorder, prepared.case.shared_agent)

    async def say(
        self,
        text: str,
        *,
        session: str = "",
        user: str = "",
        agent: str = "",
        number: int = 0,
        attached: Sequence[Attachment] = (),
    ) -> Step:
        """Returns the reply step. It has an `error` if the agent raised or the trial ended.

        Calls may overlap. `number` is that of a written turn; without it the turn is the next.
        """
        conversation = self.sessions.take(session, user, agent)
        at, conversation.attached = conversation.at, attached
        if self.scheduler:
            self.scheduler.states[number] = at.turn
        try:
            try:
                if self.link:
                    await self.link.begin_turn(at, text)
                reply = await self._take_turn(conversation, text, number)
            finally:
                if self.link:
                    self.link.end_turn(at)
            if self.state_watcher and not self.recorder.over:
                await self.state_watcher.after_turn(reply, agent)
            return reply
        finally:
            conversation.is_busy = False

    async def close(self) -> None:
        """From here on, whatever is left of the agent can reach no tool or model."""
        ran_to_end = self.ran_to_end and not self.recorder.over
        try:
            await self.sessions.close()
            if self.link and not is_cancelled():
                await self.link.finish()
        finally:
            self.recorder.end()
            if self.recorder.last_crash() and not any(check.expects_exception() for check, _ in self.prepared.checks()):
                ran_to_end = False
            self.context.close(ran_to_end=ran_to_end)
            self._is_closed = True

    def trace(self) -> Trace:
        """The steps so far, with a service's spans and the costs."""
        if not self._is_closed:
            self.context.settle_evidence()
        if self._watched:
            self._watched.detector.inspect(self._watched, has_ended=self._is_closed)
        trace = self.recorder.trace()
        if self.link:
            trace = self.link.with_spans(trace)
        return with_costs(trace, self.prepared.suite.prices)

    async def evaluate(self) -> list[Verdict]:
        """The verdicts of all written checks. Call it once the trial is closed."""
        if self._watched and "model" in self.recorder.observed:
            await self._watched.detector.settle(self._watched)
        trace = self._evaluated = self.trace()
        return await evaluate_all(self.prepared, self.number, trace, self.recorder.problems, self._redactor)

    async def check(self, checks: Sequence[Check], turn: int | None, blind_tools: frozenset[str]) -> list[Verdict]:
        """The verdicts of a test's checks on the trace so far, or one turn of it. `blind_tools` may have run unseen."""
        if self.state_watcher and not self.recorder.over:
            await self.state_watcher.for_checks(checks, turn)
        trace = self.trace()
        trace = msgspec.structs.replace(trace, blind_tools=trace.blind_tools | blind_tools)
        written = [(check, turn) for check in checks]
        problems = self.recorder.problems
        return await evaluate_checks(self.prepared, self.number, written, trace, problems, self._redactor)

    def result(self, verdicts: list[Verdict]) -> TrialResult:
        """With its secrets hidden."""
        recorder, trace = self.recorder, self._evaluated or self.trace()
        problems = _with_moved_steps(recorder.problems, trace) if recorder.problems else []
        result = conclude(self.prepared, self.number, trace, verdicts, problems)
        result.duration = self.clock.used()
        result.warnings, result.output = recorder.warnings, "".join(recorder.printed)
        redact_result(result, self._redactor)
        return result

    def keep_recording(self, result: TrialResult) -> str:
        """Call once, with the final result. If nothing can be written, that becomes an error; returns why."""
        if not self.prepared.recording:
            return ""
        from towtank.intercept.recording.replay import TrialRecording

        if isinstance(self.context.passthrough, TrialRecording):
            try:
                self.prepared.recording.keep(self.context.passthrough, result)
                self.prepared.loaded.has_recorded_stand_ins |= self.prepared.recording.has_written_stand_ins
                self.prepared.drop_stale_answers(result.number, [*result.checks, *result.problems])
            except (InputError, OverLimit) as error:
                result.status = "error"
                result.problems = [*result.problems, Verdict("error", sentence_of(error), check="recording")]
                return str(error)
        return ""

    async def _take_turn(self, conversation: Conversation, text: str, number: int) -> Step:
        recorder, at = self.recorder, conversation.at
        if conversation.options is None:
            if recorder.over:
                at.turn.number = number if self.turns else 0
                return recorder.add_reply(at, error=_NO_REPLY)
            self.sessions.open(conversation)
        number = number or self.turns + 1
        if number > self.turns:
            self.turns = number
        at.turn.number, at.turn.calls = number, 0
        try:  # noqa: SIM105
            self._record_question(conversation, text)
        except TrialOver:
            pass  # The conversation sees the end too, and does not call the agent.
        loop = asyncio.get_running_loop()
        self.clock.start(loop, number, self._time_out)
        steps_before = len(recorder.steps)
        try:
            outcome = await conversation.say(loop, text)
        finally:
            self.clock.stop(number)
        if self.clock.left() < 0:
            self._time_out(number)
        return _record_outcome(at, outcome, steps_before)

    def _record_question(self, conversation: Conversation, text: str) -> None:
        (session, agent), turn = conversation.key, conversation.at.turn
        facts: dict[str, Any] = {}
        if user := self.sessions.users.get(session):
            facts["user"] = user
        if session or self.prepared.case.graph:
            # Where there may be several sessions, checks need to know whose each id is.
            facts["ids"] = list(self.sessions.ids(session))
        if conversation.attached:
            # A judge is shown the images.
            facts["media"] = [
                {"type": each.kind, "name": each.path.name} | ({"url": each.url} if each.kind == "image" else {})
                for each in conversation.attached
            ]
        self.recorder.add_to_turn(turn, [("user", "", text, None, None, facts or None)])
        if agent:
            self.recorder.add(conversation.at, "agent", agent, agent=agent, meta={"addressed": True})
            turn.agent, turn.handed_to = agent, (turn.number, agent)

    def _time_out(self, turn: int) -> None:
        limit = self.clock.limit
        if self.scheduler and (deadlock := self.scheduler.deadlock(limit)):
            self.recorder.stop("fail", "deadlock", deadlock)
        reason = msg(
            "turn_timed_out",
            "the agent did not answer turn {turn} within the trial's {limit:g} s",
            turn=turn,
            limit=limit,
        )
        waiting = next((step for step in reversed(self.recorder.steps) if step.end is None and step.turn == turn), None)
        if waiting:
            reason = lines(reason, msg("was_waiting_for", "it was waiting for {step}", step=waiting.description))
        self.recorder.stop("fail", "timeout", reason, waiting.id if waiting else None)


def make_context(prepared: PreparedCase, number: int, recorder: Recorder) -> TrialContext:
    """All that answers the agent's calls in one trial, as the case and its suite ask."""
    loaded, case, suite = prepared.loaded, prepared.case, prepared.suite
    redactor = Redactor(loaded.secrets, suite.recording.secrets)
    passthrough = Passthrough(redactor)
    if prepared.recording:
        passthrough = prepared.recording.for_trial(number, recorder, suite, case, redactor)
        loaded.shared[STORE].redactions[case.id, number] = passthrough.redaction
    stubs = (*case.stubs, *suite.stubs)
    context = TrialContext(recorder, loaded.toolbox, stubs, loaded.named_tools, passthrough, loaded.policy)
    context.is_remote = not loaded.driver.in_process
    context.allow_hosts, context.refuses_local_models = suite.allow_hosts, loaded.options.refuses_local_models
    context.variant, context.meter = case.variant, loaded.meter
    if case.variant and case.variant.system_prompt:
        from towtank.intercept.models.prompts import PromptSwap

        context.prompts = PromptSwap(case.variant.system_prompt)
    if loaded.policy.holds_writes:
        context.hold_writes(as_written=case.as_written)
    if case.stand_in:
        _add_stand_in(prepared, context, recorder)
    if case.fast_forward and not context.is_remote:
        context.fast_forward = FastForward(recorder)
        intercept_time()
    if today := case.today or suite.today:
        _fix_today(prepared, recorder, today)
    if today or dates_at_import:
        recorder.when_over(partial(report_dates_of_import, recorder, loaded.driver.roots))
    if case.script is not None:
        context.use_script().add(case.script)
    if case.turns:
        _add_scripts_of_turns(context, case.turns)
    return context


def _add_stand_in(prepared: PreparedCase, context: TrialContext, recorder: Recorder) -> None:
    from towtank.intercept.models.stand_in import StandIn

    context.stand_in = StandIn(recorder, prepared.suite.tools)
    if prepared.case.is_scripted:
        context.use_script().is_excused = lambda: recorder.over


def _add_scripts_of_turns(context: TrialContext, turns: Sequence[Turn]) -> None:
    for number, turn in enumerate(turns, 1):
        if turn.script is not None:
            context.use_script().add(turn.script, number)


def _fix_today(prepared: PreparedCase, recorder: Recorder, today: str) -> None:
    specs = (prepared.suite.agents.get(turn.agent, prepared.suite.agent) for turn in prepared.case.all_turns)
    if any(spec and spec.key == "command" for spec in specs):
        reason = msg(
            "today_for_command",
            '"today" cannot reach a command agent. Give it the date in its "env", and remove the key.',
        )
        recorder.stop("error", "today", reason)
    intercept_time()
    move_calendar(recorder, today)


def _with_moved_steps(problems: list[Verdict], trace: Trace) -> list[Verdict]:
    """Spans from a service renumber the steps that the recorder's problems point at."""
    moved = {step.fact("recorded_as"): step.id for step in trace.steps if step.fact("recorded_as")}
    return [problem.replace(step=moved.get(problem.step, problem.step)) for problem in problems]


def _record_outcome(at: CallSite, outcome: Outcome, steps_before: int) -> Step:
    """Returns the reply step. `steps_before` came before the agent's own."""
    recorder = at.recorder
    if isinstance(outcome, BaseException):
        if refusal := NetworkRefused.behind(outcome):
            recorder.stop("error", "network", sentence_of(refusal))
        elif isinstance(outcome, CannotTest | InputError):
            recorder.stop("error", "agent", sentence_of(outcome))
        elif misfit := adapter_failure(outcome):
            recorder.stop("error", "agent", misfit)
        if not recorder.over:
            return _record_crash(at, outcome)
    elif outcome and not recorder.over:
        try:
            return _record_answer(at, outcome, steps_before)
        except TrialOver:
            pass  # The step limit fell among the calls that it reported.
    return recorder.add_reply(at, error=_NO_REPLY)


def _record_answer(at: CallSite, answer: Answer, steps_before: int) -> Step:
    """Adds what the agent says about itself to the steps that were seen of it, and then its reply."""
    recorder, own, seen = at.recorder, [], []
    for step in recorder.steps[steps_before:]:
        if step.turn == at.turn.number:
            own.append(step)
            if step.kind == "tool":
                seen.append(step.name)
    events: list[Event] = []
    if answer.route is not None:
        recorder.observed.add("route")
        first = answer.route[0] if isinstance(answer.route, list) and answer.route else answer.route
        name = first.get("name", "") if isinstance(first, dict) else first
        recorder.add(at, "route", as_text(name or ""), output=answer.route)
    if answer.tool_calls is not None:
        recorder.observed.add("tool")
        for call in answer.tool_calls:
            # A call that was watched and is also reported counts once.
            if call["name"] in seen:
                seen.remove(call["name"])
                continue
            error = as_text(call["error"]) if call.get("error") else None
            meta = {"unanswered": True} if "unanswered" in call else None
            events.append(("tool", call["name"], call["args"], call.get("result"), error, meta))
    if answer.state is not UNSET:
        events.append(("state", "", None, answer.state, None, None))
    if answer.asides or answer.unread:
        recorder.add_asides(at, *_not_shown(answer.asides, own))
        recorder.add_unread(at, *answer.unread)
    facts = {"media": list(answer.media)} if answer.media else None
    events.append(("reply", "", None, answer.reply, None, facts))
    reply = recorder.add_to_turn(at.turn, events)
    # Not before, since the step limit may end the trial among the calls.
    if answer.state is not UNSET:
        recorder.observed.add("state")
    return reply


def _not_shown(asides: Sequence[str], steps: list[Step]) -> list[str]:
    """A model's step already shows the text beside its calls."""
    shown = [step.output for step in Trace(steps).said]
    return [text for text in asides if text not in shown]


def _record_crash(at: CallSite, error: BaseException) -> Step:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    text = str(error) if isinstance(error, AgentFailure) else describe_exception(error)
    names = [base.__name__ for base in type(error).__mro__[:-1]]
    facts = {"raised": names, "place": failure_line(error)}
    if isinstance(error, AgentFailure):
        facts |= wording_fact(sentence_of(error))
    return at.recorder.add_reply(at, error=text, meta=facts)
