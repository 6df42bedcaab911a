"""Runs one trial of a prepared case to its result.

`run_guarded` keeps user code's mischief inside the trial, and retries it where the case says so. Each attempt is a
`run_trial`, which waits until the trial may have the agent, plays its turns and evaluates its checks.
"""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

from towtank.core.agent import Attachment
from towtank.core.errors import InputError, TrialOver, describe_exception
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.suite import Check, Turn
from towtank.core.trace import Step, Trace, sum_usage
from towtank.core.turn_graph import REFERENCE, TurnGraph
from towtank.core.values import as_text, parse_json, show
from towtank.core.verdict import Verdict
from towtank.drivers.attachments import read_attachments
from towtank.engine.costs import with_costs
from towtank.engine.isolation import let_unwind
from towtank.engine.judging import conclude, evaluate_all, note_definitions
from towtank.engine.loop import CheckWatch, TaskLost, check_watch
from towtank.engine.preparation import PreparedCase
from towtank.engine.trial import Trial
from towtank.redaction import Redactor
from towtank.redaction.traces import redact_result
from towtank.runtime.imports import failure_place


async def play(trial: Trial) -> Trial:
    """Plays the written turns and then the simulated user, and closes the trial."""
    case = trial.prepared.case
    try:
        if case.graph:
            can_go_on = await _GraphPlayer(trial, case.graph).run()
        elif case.input is None:
            can_go_on = await _play_in_sequence(trial, case.turns)
        else:
            can_go_on = _went_well(trial, await trial.say(as_text(case.input)))
        if can_go_on and case.simulated_user:
            from towtank.engine.simulated_user import play_user

            await play_user(trial, case.simulated_user)
        if trial.state_watcher and not trial.recorder.over:
            await trial.state_watcher.after_all_turns()
    finally:
        await trial.close()
    return trial


async def _play_in_sequence(trial: Trial, turns: Sequence[Turn]) -> bool:
    for turn in turns:
        reply = await trial.say(as_text(turn.say), attached=_attached(trial, turn))
        if not _went_well(trial, reply, turn.expect):
            trial.ran_to_end = trial.turns == len(turns)
            return False
    return True


def _attached(trial: Trial, turn: Turn) -> Sequence[Attachment]:
    return read_attachments(turn.attach, trial.prepared.suite.folder, turn.source) if turn.attach else ()


def _went_well(trial: Trial, reply: Step, turn_checks: Sequence[Check] = ()) -> bool:
    return not trial.recorder.over and (not reply.error or any(check.expects_exception() for check in turn_checks))


class _NoSuchField(Exception):
    """A turn refers to what an earlier reply lacks. The arguments are the reason and that reply's step."""


class _GraphPlayer:
    """Plays each turn as soon as those that it needs have answered, with their replies filled into its text."""

    def __init__(self, trial: Trial, graph: TurnGraph) -> None:
        self._trial, self._graph = trial, graph
        self._replies: dict[int, Step] = {}
        self._tasks: dict[int, asyncio.Task[bool]] = {}

    async def run(self) -> bool:
        async with asyncio.TaskGroup() as group:
            for number in self._graph.needs:
                self._tasks[number] = group.create_task(self._play_in_order(number))
            if self._trial.scheduler:
                group.create_task(self._trial.scheduler.run())
        self._trial.ran_to_end = len(self._replies) == len(self._tasks)
        return all(task.result() for task in self._tasks.values())

    async def _play_in_order(self, number: int) -> bool:
        try:
            return await self._play(number)
        finally:
            if self._trial.scheduler:
                self._trial.scheduler.finish(number)

    async def _play(self, number: int) -> bool:
        trial, turn = self._trial, self._trial.prepared.case.turns[number - 1]
        if not all([await self._tasks[need] for need in self._graph.needs[number]]):
            return False
        try:
            text = self._filled(as_text(turn.say))
        except _NoSuchField as error:
            trial.recorder.report("fail", "needs", error.args[0], error.args[1], turn.source)
            return False
        if trial.scheduler:
            with suppress(TrialOver):
                await trial.scheduler.wait_to_start(number)
        reply = await trial.say(
            text, session=turn.session, user=turn.user, agent=turn.agent, number=number, attached=_attached(trial, turn)
        )
        self._replies[number] = reply
        return _went_well(trial, reply, turn.expect)

    def _filled(self, text: str) -> str:
        """JSON is filled as a structure, or a quote in a reply would break it."""
        if not any(found["id"] in self._graph.numbers for found in REFERENCE.finditer(text)):
            return text
        structure = parse_json(text)
        return as_text(self._fill(structure if isinstance(structure, dict | list) else text))

    def _fill(self, template: Any) -> Any:
        if isinstance(template, dict):
            return {key: self._fill(item) for key, item in template.items()}
        if isinstance(template, list):
            return [self._fill(item) for item in template]
        if not isinstance(template, str):
            return template
        if whole := REFERENCE.fullmatch(template):
            return self._output(*whole.group(0, "id", "path"))
        return REFERENCE.sub(lambda found: as_text(self._output(*found.group(0, "id", "path"))), template)

    def _output(self, written: str, id: str, path: str) -> Any:
        if id not in self._graph.numbers:
            return written
        reply = self._replies[self._graph.numbers[id]]
        value = reply.error or ("" if reply.output is None else reply.output)
        for key in path.split(".")[1:]:
            value = parse_json(value)
            if isinstance(value, dict) and key in value:
                value = value[key]
            elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            else:
                reason = msg("reference_not_in_reply", '{field} is not in the reply of "{id}": ', field=written, id=id)
                raise _NoSuchField(reason + show(reply.output, 120), reply.id)
        return value


def run_guarded(prepared: PreparedCase, number: int) -> Coroutine[Any, Any, TrialResult]:
    """The agent has a task of its own anyway, so a trial with no other code of the user's needs no guard."""
    case = prepared.case
    if prepared.loaded.probe or prepared.recording or case.shared_agent or case.simulated_user or case.turns:
        return _run_on_own_task(prepared, number)
    for check in (*case.expect, *prepared.suite.expect):
        if not check.instant:
            return _run_on_own_task(prepared, number)
    return _run_attempts(prepared, number)


async def run_trial(prepared: PreparedCase, number: int) -> TrialResult:
    if prepared.traces:
        return await _check_log(prepared, number)
    isolation = prepared.loaded.isolation
    if prepared.runs_alone:
        async with isolation.alone(prepared.case) as before:
            trial = Trial(prepared, number)
            trial.clock.break_locks = before.break_locks
            try:
                await _play_watched(trial)
                return _conclude(trial, await trial.evaluate())
            finally:
                await let_unwind(trial.recorder.problems, before)
    await isolation.enter(prepared.case)
    try:
        if prepared.case.shared_agent:
            async with prepared.loaded.sharing:
                trial = await _play_watched(Trial(prepared, number))
        else:
            trial = await _play_watched(Trial(prepared, number))
        return _conclude(trial, await trial.evaluate())
    finally:
        isolation.lock.leave()


def retry_remark(result: TrialResult) -> Sentence:
    return msg("passed_on_retry", "passed only on retry, at attempt {attempt}", attempt=result.attempt)


def _play_watched(trial: Trial) -> Coroutine[Any, Any, Trial]:
    if trial.scheduler is None:
        trial.watch_for_carry_over(trial.prepared.info.id)
    return play(trial)


def _conclude(trial: Trial, verdicts: list[Verdict]) -> TrialResult:
    result = trial.result(verdicts)
    if result.raw_trace:
        note_definitions(trial.prepared, result)
    trial.keep_recording(result)
    return result


async def _check_log(prepared: PreparedCase, number: int) -> TrialResult:
    """A logged trace has no turns to play, only checks."""
    began, trace = time.perf_counter(), with_costs(prepared.traces[number - 1], prepared.suite.prices)
    verdicts = await evaluate_all(prepared, number, trace, [])
    # Stale answers that cannot be removed do no harm.
    with suppress(InputError):
        prepared.drop_stale_answers(number, verdicts)
    result = conclude(prepared, number, trace, verdicts, [])
    result.duration = time.perf_counter() - began
    redact_result(result, Redactor(prepared.loaded.secrets, prepared.suite.recording.secrets))
    if result.raw_trace:
        note_definitions(prepared, result)
    return result


def _run_attempts(prepared: PreparedCase, number: int) -> Coroutine[Any, Any, TrialResult]:
    retries = prepared.suite.retries if prepared.case.retries is None else prepared.case.retries
    if not retries or prepared.traces or prepared.loaded.options.mode != "live":
        return run_trial(prepared, number)
    return _run_with_retries(prepared, number, retries)


async def _run_with_retries(prepared: PreparedCase, number: int, retries: int) -> TrialResult:
    """The last attempt, holding the earlier ones. All share the trial's seed, so none escapes a seeded fault."""
    earlier: list[TrialResult] = []
    while True:
        result = await run_trial(prepared, number)
        result.attempt = len(earlier) + 1
        if len(earlier) == retries or not _deserves_retry(prepared, result):
            break
        earlier.append(result)
    if earlier:
        result.earlier_attempts = earlier
        result.usage = sum_usage(attempt.usage for attempt in (*earlier, result))
        if result.passed_on_retry:
            result.warnings = [*result.warnings, retry_remark(result)]
    return result


def _deserves_retry(prepared: PreparedCase, result: TrialResult) -> bool:
    """Whether only probabilistic checks failed."""
    if result.status != "fail" or result.problems:
        return False
    return all(
        verdict.status == "pass" or verdict.soft or (check.probabilistic and _failed_or_skipped(verdict))
        for (check, _), verdict in zip(prepared.checks(), result.checks, strict=True)
    )


def _failed_or_skipped(verdict: Verdict) -> bool:
    """A judge is not asked once another check has failed. Had it objected, that would have been retried too."""
    return verdict.status == "fail" or bool(verdict.data and verdict.data.get("skipped"))


async def _run_on_own_task(prepared: PreparedCase, number: int) -> TrialResult:
    """A check that blocks the loop for good takes its task with it."""
    caller, watch = asyncio.current_task(), CheckWatch(prepared.timeout)
    assert caller

    async def attempt() -> TrialResult:
        check_watch.set(watch)
        try:
            return await _run_attempts(prepared, number)
        except (Exception, GeneratorExit):
            raise
        except BaseException as error:
            # Ctrl-C reaches only the main thread, so a KeyboardInterrupt here is user code's own.
            if caller.cancelling():
                raise
            return _broken(prepared, number, watch, error)

    try:
        return await asyncio.create_task(attempt())
    except TaskLost as error:
        if not prepared.traces:
            prepared.loaded.isolation.lock.reclaim(was_alone=prepared.runs_alone)
        return _broken(prepared, number, watch, error)


def _broken(prepared: PreparedCase, number: int, watch: CheckWatch, error: BaseException) -> TrialResult:
    if watch.blocked_at:
        limit = watch.limit
        reason = msg(
            "a_check_blocked_loop", "a check blocked the event loop until the limit of {limit:g} s", limit=limit
        )
        reason = lines(reason, watch.blocked_at)
    else:
        reason = msg("a_check_raised", "a check raised {error}", error=describe_exception(error)) + failure_place(error)
    problem = Verdict("error", Redactor(prepared.loaded.secrets).sentence(reason), check="check")
    return TrialResult(prepared.info, number, "error", problems=[problem], trace=Trace((), frozenset()))
