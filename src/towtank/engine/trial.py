"""One attempt at one case. A suite's trial runs to its end; a test drives its own, turn by turn."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from towtank.core.agent import Answer, Opening
from towtank.core.check import Check
from towtank.core.errors import AgentFailure, CannotTest, InputError, TrialOver, describe_exception
from towtank.core.imports import failure_place
from towtank.core.recorder import Position, Recorder, TurnState
from towtank.core.result import TrialResult
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text
from towtank.core.verdict import Verdict
from towtank.engine.conversation import Conversation, new_session_id
from towtank.engine.costs import with_costs
from towtank.engine.jobs import Job
from towtank.engine.judging import conclude, evaluate, evaluate_all
from towtank.engine.link import Link
from towtank.engine.recordings import hide_secrets, keep_recording, make_stand
from towtank.engine.reported import record_reported

CLOSING_TIME = 5.0


async def run_trial(job: Job, number: int) -> TrialResult:
    if job.traces:
        began, trace = time.perf_counter(), with_costs(job.traces[number - 1], job.suite.prices)
        verdicts = await evaluate_all(job, number, trace, [])
        return conclude(job, number, trace, verdicts, [], time.perf_counter() - began)
    trial = Trial(job, number)
    try:
        for turn in job.case.all_turns:
            reply = await trial.say(as_text(turn.say))
            if trial.recorder.over or (reply.error and not any(check.expects_exception() for check in turn.expect)):
                trial.ran_to_end = trial.turns == len(job.case.all_turns)
                break
    finally:
        await trial.close()
    result = trial.result(await evaluate_all(job, number, trial.trace(), trial.recorder.problems))
    trial.keep_recording(result)
    return result


class Trial:
    """Its async methods must all run on one event loop."""

    def __init__(self, job: Job, number: int = 1) -> None:
        case = job.case
        self.job = job
        self.number = number
        self.turns = 0
        self.ran_to_end = True
        self.recorder = Recorder(job.max_steps)
        self.recorder.seed = f"{job.info.suite}\n{job.info.id}\n{number}"
        self.stand = make_stand(job, number, self.recorder)
        self.stand.variant = case.variant
        self.at = Position(self.recorder, TurnState())
        self.link = Link(job, self.at)
        self._conversation: Conversation | None = None
        self._time_used = 0.0
        if case.script is not None:
            self.stand.use_script().add(case.script)
        for turn_number, turn in enumerate(case.turns, 1):
            if turn.script is not None:
                self.stand.use_script().add(turn.script, turn_number)

    async def say(self, text: str) -> Step:
        """Returns the reply step. It has an `error` if the agent raised or the trial ended."""
        try:
            await self.link.begin_turn(text)
            if self.recorder.over and self._conversation is None:
                return self.recorder.add_reply(self.at, error="no reply: the trial ended first")
            return await self._say(text)
        finally:
            self.link.end_turn()

    async def _say(self, text: str) -> Step:
        conversation = self._conversation = self._conversation or self._open()
        at, recorder = conversation.at, self.recorder
        self.turns += 1
        at.turn.number, at.turn.calls = self.turns, 0
        outcome: Answer | BaseException | None = None
        with suppress(TrialOver):
            asked = recorder.add(at, "user", input=text)
            began = time.perf_counter()
            outcome = await conversation.say(text, self.job.timeout - self._time_used, self._time_out)
            self._time_used += time.perf_counter() - began
            if self._time_used > self.job.timeout:
                self._time_out()
            if isinstance(outcome, CannotTest | InputError):
                recorder.stop("error", "agent", str(outcome))
            if isinstance(outcome, Answer) and not recorder.over:
                record_reported(at, outcome, asked.id)
                return recorder.add_reply(at, output=outcome.reply)
        if recorder.over or not isinstance(outcome, BaseException):
            return recorder.add_reply(at, error="no reply: the trial ended first")
        return recorder.add_reply(at, **_raised(outcome))

    async def check(self, checks: Iterable[Check], turn: int | None = None) -> list[Verdict]:
        """Judges the trace so far, or one turn of it."""
        context = self.job.context(self.number, turn)
        trace = self.trace() if turn is None else self.trace().of_turn(turn)
        return [await evaluate(check, trace, context, self.job.timeout) for check in checks]

    def trace(self) -> Trace:
        self.stand.settle_evidence()
        return with_costs(self.link.with_spans(self.recorder.trace()), self.job.suite.prices)

    async def close(self) -> None:
        """Ends the session. From here on, whatever is left of the agent can reach no tool or model."""
        recorder = self.recorder
        ran_to_end = self.ran_to_end and not recorder.over
        try:
            if self._conversation:
                await self._conversation.close(CLOSING_TIME)
            if not _is_cancelled():
                await self.link.finish()
        finally:
            recorder.end()
            crashed = bool(recorder.steps) and bool(recorder.steps[-1].error) and not self._expects_exception()
            self.stand.close(ran_to_end=ran_to_end and not crashed)

    def result(self, verdicts: list[Verdict]) -> TrialResult:
        recorder = self.recorder
        trace = self.trace()
        # Spans from a service renumber the steps that the recorder's problems point at.
        moved = {step.fact("recorded_as"): step.id for step in trace.steps if step.fact("recorded_as")}
        problems = [problem._replace(step=moved.get(problem.step, problem.step)) for problem in recorder.problems]
        result = conclude(self.job, self.number, trace, verdicts, problems, self._time_used)
        result.warnings, result.output = recorder.warnings, "".join(recorder.printed)
        hide_secrets(result, self.stand.tape.secrets)
        return result

    def keep_recording(self, result: TrialResult) -> str:
        """Call once, with the final result. If nothing can be written, that becomes an error; returns why."""
        return keep_recording(self.job, self.stand.tape, result)

    def _open(self) -> Conversation:
        case, suite = self.job.case, self.job.suite
        limit = case.max_context_tokens or suite.max_context_tokens
        opening = Opening(new_session_id(), case.history, suite.stream, limit, self.stand.watch)
        opening.arguments = case.variant.args if case.variant else {}
        opening.headers, at = self.link.tie.headers, self.at
        for message in case.history:
            content = as_text(message.get("content") or "")
            if message["role"] == "user":
                self.recorder.add(at, "user", input=content)
            elif message["role"] == "assistant":
                self.recorder.add_reply(at, output=content)
        return Conversation(self.job.rig.driver, opening, at)

    def _expects_exception(self) -> bool:
        own = (check for check, _ in self.job.case.own_checks())
        return any(check.expects_exception() for check in (*own, *self.job.suite.expect))

    def _time_out(self) -> None:
        waiting = next((step for step in reversed(self.recorder.steps) if step.end is None), None)
        reason = f"the agent did not answer turn {self.turns} within the trial's {self.job.timeout:g} s"
        reason += f"\nit was waiting for {waiting.describe()}" if waiting else ""
        self.recorder.stop("fail", "timeout", reason, waiting.id if waiting else None)


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _raised(error: BaseException) -> dict[str, Any]:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    text = str(error) if isinstance(error, AgentFailure) else describe_exception(error)
    names = [base.__name__ for base in type(error).__mro__[:-1]]
    return {"error": text, "meta": {"raised": names, "place": failure_place(error).removeprefix(" at ")}}
