"""One attempt at one case. A suite's trial runs to its end; a test drives its own, turn by turn."""

import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from towtank.core.agent import Answer
from towtank.core.check import Check
from towtank.core.errors import AgentFailure, CannotTest, InputError, TrialOver, describe_exception
from towtank.core.imports import failure_place
from towtank.core.recorder import Position, Recorder, TurnState
from towtank.core.result import TrialResult
from towtank.core.secrets import Secrets
from towtank.core.trace import Step, Trace
from towtank.core.verdict import Verdict
from towtank.engine.clock import TrialClock
from towtank.engine.costs import with_costs
from towtank.engine.jobs import Job
from towtank.engine.judging import conclude, evaluate_all, evaluate_in_order, is_cancelled
from towtank.engine.link import Link
from towtank.engine.recordings import hide_secrets, keep_recording, make_stand
from towtank.engine.reported import record_reported
from towtank.engine.sessions import Lane, Sessions
from towtank.engine.solitude import Solitude
from towtank.engine.today import fix_today
from towtank.engine.turns import play_turns

CLOSING_TIME = 5.0


async def run_trial(job: Job, number: int) -> TrialResult:
    if job.traces:
        began, trace = time.perf_counter(), with_costs(job.traces[number - 1], job.suite.prices)
        verdicts = await evaluate_all(job, number, trace, [])
        result = conclude(job, number, trace, verdicts, [], time.perf_counter() - began)
        hide_secrets(result, Secrets(job.rig.secrets))
        return result
    if job.case.schedule is not None:
        return await _run_alone(job, number)
    await job.rig.floor.enter()
    try:
        if job.case.shared_agent:
            async with job.rig.sharing:
                trial = await play(Trial(job, number))
        else:
            trial = await play(Trial(job, number))
        return await _judge(trial)
    finally:
        job.rig.floor.leave()


async def _run_alone(job: Job, number: int) -> TrialResult:
    async with job.rig.floor.alone():
        solitude = Solitude(job.rig.driver.roots)
        trial = Trial(job, number)
        try:
            trial.clock.break_locks = solitude.break_locks
            return await _judge(await play(trial))
        finally:
            await solitude.end(trial.recorder.problems)


async def _judge(trial: "Trial") -> TrialResult:
    trace = trial.trace()
    result = trial.result(await evaluate_all(trial.job, trial.number, trace, trial.recorder.problems), trace)
    trial.keep_recording(result)
    return result


async def play(trial: "Trial") -> "Trial":
    job = trial.job
    try:
        if await play_turns(trial) and job.case.simulated_user:
            from towtank.engine.simulated_user import play_user

            await play_user(trial)
        if trial.memory and not trial.recorder.over:
            if trial.scheduler:
                await trial.memory.after_all_turns()
            await trial.memory.for_checks((*job.case.expect, *job.suite.expect), None)
    finally:
        await trial.close()
    return trial


class Trial:
    """Its async methods must all run on one event loop."""

    def __init__(self, job: Job, number: int = 1) -> None:
        case = job.case
        self.job = job
        self.number = number
        self.turns = 0
        self.ran_to_end, self._is_closed = True, False
        self.recorder = Recorder(job.max_steps)
        self.recorder.seed = f"{job.info.suite}\n{job.info.id}\n{number}"
        self.stand = make_stand(job, number, self.recorder)
        self.stand.variant = case.variant
        fix_today(job, self.recorder)
        self.at = Position(self.recorder, TurnState())
        self.link = Link(job, self.at)
        self.sessions = Sessions(job, self.link)
        self.memory = None
        if job.rig.probe:
            from towtank.engine.memory import Memory

            self.memory = Memory(job, job.rig.probe, self.recorder, self.sessions)
        self.clock = self.stand.clock = TrialClock(self.recorder, job.timeout)
        self.stand.meter = job.rig.meter
        self.scheduler = None
        if case.schedule is not None:
            from towtank.engine.scheduler import Scheduler

            self.scheduler = Scheduler(case, self.recorder, in_process=job.rig.driver.in_process)
            self.recorder.stand.pace, job.moves = self.scheduler.pace, self.scheduler.moves
        if case.script is not None:
            self.stand.use_script().add(case.script)
        for turn_number, turn in enumerate(case.turns, 1):
            if turn.script is not None:
                self.stand.use_script().add(turn.script, turn_number)

    async def say(
        self, text: str, *, session: str = "", user: str = "", agent: str = "", number: int = 0, is_last: bool = False
    ) -> Step:
        """Returns the reply step. It has an `error` if the agent raised or the trial ended.

        Calls may overlap. `number` is that of a written turn; without it the turn is the next.
        """
        lane = self.sessions.take_lane(session, user, agent)
        if self.scheduler:
            self.scheduler.states[number] = lane.tie.at.turn
        try:
            try:
                await self.link.begin_turn(lane.tie, text)
                if self.recorder.over and lane.conversation is None:
                    lane.tie.at.turn.number = number if self.turns else 0
                    return self.recorder.add_reply(lane.tie.at, error="no reply: the trial ended first")
                reply = await self._say(lane, text, number or self.turns + 1, is_last and not self.memory)
            finally:
                self.link.end_turn(lane.tie)
            if self.memory and not self.recorder.over:
                checks = [check for check, turn in self.job.case.own_checks() if turn == reply.turn]
                await self.memory.after_turn(reply, checks, agent)
            return reply
        finally:
            lane.is_busy = False

    async def _say(self, lane: Lane, text: str, number: int, is_last: bool) -> Step:
        conversation = lane.conversation or self.sessions.open(lane)
        at, recorder = conversation.at, self.recorder
        self.turns = max(self.turns, number)
        at.turn.number, at.turn.calls = number, 0
        outcome: Answer | BaseException | None = None
        try:
            user = self.sessions.users.get(at.turn.session)
            asked = recorder.begin(at, "user", "", text, meta={"user": user} if user else None, when=recorder.now())
            if lane.agent:
                recorder.add(at, "agent", lane.agent, agent=lane.agent, meta={"addressed": True})
                at.turn.agent, at.turn.handed_to = lane.agent, (number, lane.agent)
            self.clock.start(number)
            try:
                when_due = partial(self.clock.when_due, number, self._time_out)
                outcome = await conversation.say(text, self.clock.left, when_due, is_last=is_last)
            finally:
                self.clock.stop(number)
            if self.clock.left < 0:
                self._time_out(number)
            if isinstance(outcome, (CannotTest, InputError)):
                recorder.stop("error", "agent", str(outcome))
            if isinstance(outcome, Answer) and not recorder.over:
                record_reported(at, outcome, asked.id)
                return recorder.add_reply(at, output=outcome.reply)
        except TrialOver:
            pass
        if recorder.over or not isinstance(outcome, BaseException):
            return recorder.add_reply(at, error="no reply: the trial ended first")
        return recorder.add_reply(at, **_raised(outcome))

    async def check(self, checks: Iterable[Check], turn: int | None = None) -> list[Verdict]:
        """Judges the trace so far, or one turn of it."""
        checks = list(checks)
        if self.memory and not self.recorder.over:
            await self.memory.for_checks(checks, turn)
        written = [(check, turn) for check in checks]
        return await evaluate_in_order(self.job, self.number, written, self.trace(), self.recorder.problems)

    def trace(self) -> Trace:
        if not self._is_closed:
            self.stand.settle_evidence()
        return with_costs(self.link.with_spans(self.recorder.trace()), self.job.suite.prices)

    async def close(self) -> None:
        """Ends the sessions. From here on, whatever is left of the agent can reach no tool or model."""
        recorder = self.recorder
        ran_to_end = self.ran_to_end and not recorder.over
        try:
            await self.sessions.close(CLOSING_TIME)
            if self.link.has_outside and not is_cancelled():
                await self.link.finish()
        finally:
            recorder.end()
            crashed = bool(recorder.last_crash()) and not self._expects_exception()
            self.stand.close(ran_to_end=ran_to_end and not crashed)
            self._is_closed = True

    def result(self, verdicts: list[Verdict], trace: Trace | None = None) -> TrialResult:
        recorder, trace = self.recorder, trace or self.trace()
        if problems := list(recorder.problems):
            # Spans from a service renumber the steps that the recorder's problems point at.
            moved = {step.fact("recorded_as"): step.id for step in trace.steps if step.fact("recorded_as")}
            problems = [problem._replace(step=moved.get(problem.step, problem.step)) for problem in problems]
        result = conclude(self.job, self.number, trace, verdicts, problems, self.clock.used)
        result.warnings, result.output = recorder.warnings, "".join(recorder.printed)
        hide_secrets(result, self.stand.tape.secrets)
        return result

    def keep_recording(self, result: TrialResult) -> str:
        """Call once, with the final result. If nothing can be written, that becomes an error; returns why."""
        return keep_recording(self.job, self.stand.tape, result)

    def _expects_exception(self) -> bool:
        own = (check for check, _ in self.job.case.own_checks())
        return any(check.expects_exception() for check in (*own, *self.job.suite.expect))

    def _time_out(self, number: int) -> None:
        if self.scheduler and (deadlock := self.scheduler.deadlock(self.job.timeout)):
            self.recorder.stop("fail", "deadlock", deadlock)
        waiting = next((s for s in reversed(self.recorder.steps) if s.end is None and s.turn == number), None)
        reason = f"the agent did not answer turn {number} within the trial's {self.job.timeout:g} s"
        reason += f"\nit was waiting for {waiting.describe()}" if waiting else ""
        self.recorder.stop("fail", "timeout", reason, waiting.id if waiting else None)


def _raised(error: BaseException) -> dict[str, Any]:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    text = str(error) if isinstance(error, AgentFailure) else describe_exception(error)
    names = [base.__name__ for base in type(error).__mro__[:-1]]
    return {"error": text, "meta": {"raised": names, "place": failure_place(error).removeprefix(" at ")}}
