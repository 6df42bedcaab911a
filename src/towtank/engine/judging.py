"""From a trace to a trial's verdicts and status. Every check is evaluated here."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from msgspec.structs import replace

from towtank.analysis.calls import with_declared_failures
from towtank.checks.unread import allow_for_unread
from towtank.core.check_lists import is_judged
from towtank.core.errors import CannotTest, InputError, TrialOver, describe_exception
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, Text, lines, msg, sentence_of
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace, usage_of_steps
from towtank.core.values import show
from towtank.core.verdict import STATUSES, Status, Verdict, worst
from towtank.engine.loop import check_watch
from towtank.engine.preparation import PreparedCase
from towtank.model_client.pacing import time_limit
from towtank.redaction import Redactor
from towtank.redaction.marks import marked_steps
from towtank.runtime.imports import failure_place
from towtank.runtime.recorder import unwatched
from towtank.runtime.sub_agents import with_whole_states
from towtank.store.fingerprints import check_digest

_NOT_CHECKED = msg("not_checked", "not checked: the test could not be carried out")
Evaluate = Callable[[Check, int | None, Trace, CheckContext, float, bool], Awaitable[Verdict]]
"""`evaluate_check`, or a recheck's function that stands in front of it."""


def evaluate_all(
    prepared: PreparedCase,
    number: int,
    trace: Trace,
    problems: list[Verdict],
    redactor: Redactor | None = None,
    evaluate: Evaluate | None = None,
) -> Coroutine[Any, Any, list[Verdict]]:
    """One verdict for each written check, the case's own first."""
    if problems and any(problem.status == "error" for problem in problems):
        return _left_unchecked(prepared.checks())
    return evaluate_checks(prepared, number, prepared.checks(), trace, problems, redactor, evaluate)


async def _left_unchecked(checks: Sequence[tuple[Check, int | None]]) -> list[Verdict]:
    return [_labelled(Verdict("error", _NOT_CHECKED), check, turn) for check, turn in checks]


async def evaluate_checks(
    prepared: PreparedCase,
    number: int,
    checks: Sequence[tuple[Check, int | None]],
    trace: Trace,
    problems: Sequence[Verdict],
    redactor: Redactor | None = None,
    evaluate: Evaluate | None = None,
) -> list[Verdict]:
    """Deterministic checks run first, and judged ones only if the trial can still pass. Verdicts keep written order."""
    trace, evaluate = with_whole_states(trace), evaluate or evaluate_check
    if prepared.suite.tools:
        trace = with_declared_failures(trace, prepared.suite.tools)
    verdicts: list[Verdict] = []
    judged: list[tuple[int, Check, int | None]] = []
    context, seconds, has_unread = prepared.check_context(number), prepared.timeout, bool(trace.unread)
    context.redactor = redactor
    for check, turn in checks:
        # Whether an exception is a crash is only known once the checks that may expect it have run.
        if not check.instant and is_judged(check) and not check.expects_exception():
            judged.append((len(verdicts) + len(judged), check, turn))
        else:
            verdicts.append(await evaluate(check, turn, trace, context, seconds, has_unread))
    skipped = _skipped_for_failure(verdicts, trace, problems) if judged else None
    for place, check, turn in judged:
        if skipped:
            verdicts.insert(place, _labelled(Verdict("unknown", skipped, data={"skipped": True}), check, turn))
        else:
            verdicts.insert(place, await evaluate(check, turn, trace, context, seconds, has_unread))
    return verdicts


def conclude(
    prepared: PreparedCase,
    number: int,
    trace: Trace,
    verdicts: list[Verdict],
    problems: list[Verdict],
) -> TrialResult:
    """The trial's result, with its status."""
    status: Status
    if broken := problems and [problem for problem in problems if problem.status == "error"]:
        # Whatever else went wrong may follow from the fault of the test.
        status, problems = "error", broken
    else:
        if crashed := _crashed_replies(trace, verdicts):
            problems = [_crash(reply, trace) for reply in crashed] + problems
        status = _status(verdicts, problems)
    usage = usage_of_steps(trace.steps)
    return TrialResult(prepared.info, number, status, verdicts, problems, usage=usage, trace=trace)


def _status(verdicts: list[Verdict], problems: list[Verdict]) -> Status:
    """A trial without checks has shown nothing, so it cannot pass."""
    objections = []
    for verdict in problems + verdicts:
        if verdict.status != "pass" and not verdict.soft:
            objections.append(verdict.status)
    return "pass" if verdicts and not objections else worst(objections)


def note_definitions(prepared: PreparedCase, result: TrialResult) -> None:
    """Lets a recheck keep the verdicts of unchanged checks, where the stored trace has lost a secret."""
    trace = result.trace
    if trace and prepared.info.inputs and (marked_steps(trace) or any(step.fact("digests") for step in trace.steps)):
        result.definitions = tuple(check_digest(check, turn, prepared.suite) for check, turn in prepared.checks())


def is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def evaluate_check(
    check: Check, turn: int | None, trace: Trace, context: CheckContext, seconds: float, has_unread: bool
) -> Verdict:
    if turn is not None:
        trace, context = trace.of_turn(turn), replace(context, turn=turn)
        if not trace.steps:
            reason = msg("turn_not_reached", "not checked: turn {turn} was not reached", turn=turn)
            return _labelled(Verdict("unknown", reason), check, turn)
    try:
        if check.instant:
            verdict = await check.evaluate(trace, context)
        else:
            with unwatched():
                async with time_limit(seconds):
                    verdict = await check.evaluate(trace, context)
            _require_sound(verdict)
            # A user's check may give the same object every time.
            verdict = verdict.replace()
            if context.answers:
                verdict.data = (verdict.data or {}) | {"answers": dict(context.answers)}
                context.answers.clear()
        if has_unread:
            verdict = allow_for_unread(check, verdict, trace)
    except BaseException as error:
        verdict = Verdict("error", _why_broken(error, seconds))
    return _labelled(verdict, check, turn)


def _labelled(verdict: Verdict, check: Check, turn: int | None) -> Verdict:
    """Fills in which check the verdict is of."""
    verdict.check = check.key
    verdict.soft = check.soft
    verdict.turn = turn
    verdict.source = check.source.as_text() if check.source else ""
    if not check.instant and is_judged(check):
        verdict.data = {"judged": True, **(verdict.data or {})}
    return verdict


def _require_sound(verdict: object) -> None:
    """Refuses what a user's check may give that would be miscounted, or break a report."""
    if not isinstance(verdict, Verdict):
        kind = type(verdict).__name__
        raise CannotTest(msg("not_a_verdict", "the check returned {kind} in place of a Verdict", kind=kind))
    if verdict.status not in STATUSES:
        problem = msg("bad_status", "the check returned the status {status}. ", status=show(verdict.status, 40))
        raise CannotTest(problem + msg("choose_from", "Choose from: {names}.", names=", ".join(STATUSES)))
    if verdict.sentence.rest and not isinstance(reason := verdict.sentence.rest[0], Text):
        raise _bad_field("reason", reason, msg("give_text", "Give a text."))
    if verdict.step is not None and not isinstance(verdict.step, int):
        raise _bad_field("step", verdict.step, msg("give_step_id", "Give a step's id."))
    if verdict.data is not None and not isinstance(verdict.data, dict):
        raise _bad_field("data", verdict.data, msg("give_mapping", "Give a mapping."))


def _bad_field(field: str, value: object, remedy: Sentence) -> CannotTest:
    problem = msg(
        "bad_verdict_field",
        "the check returned a Verdict whose {field} is {value}. ",
        field=field,
        value=show(value, 40),
    )
    return CannotTest(problem + remedy)


def _why_broken(error: BaseException, seconds: float) -> Sentence:
    """Raises the error again if it is not the check's doing."""
    if isinstance(error, CannotTest | InputError):
        return sentence_of(error)
    if isinstance(error, TimeoutError):
        return msg("check_timed_out", "the check did not finish within {seconds:g} s", seconds=seconds)
    # Ctrl-C reaches only the main thread, so a KeyboardInterrupt here is the check's own.
    if isinstance(error, GeneratorExit) or (is_cancelled() and isinstance(error, asyncio.CancelledError)):
        raise error
    watch = check_watch.get()
    if isinstance(error, TrialOver) and watch and watch.blocked_at:
        reason = msg(
            "check_blocked_loop", "the check blocked the event loop until the limit of {limit:g} s", limit=seconds
        )
        return lines(reason, watch.blocked_at)
    raised = msg("check_raised", "the check itself raised {error}", error=describe_exception(error))
    return raised + failure_place(error)


def _skipped_for_failure(verdicts: list[Verdict], trace: Trace, problems: Sequence[Verdict]) -> Sentence | None:
    """Why no judge is asked, if the trial has failed already."""
    if _crashed_replies(trace, verdicts):
        return msg("not_judged_after_crash", "not judged: the agent crashed")
    if failed := _first_failure(problems):
        return msg("not_judged_after_problem", "not judged: the trial has already failed ({kind})", kind=failed.check)
    if failed := _first_failure(verdicts):
        return msg("not_judged_after_check", 'not judged: the check "{key}" has already failed', key=failed.check)
    return None


def _first_failure(verdicts: Sequence[Verdict]) -> Verdict | None:
    return next((verdict for verdict in verdicts if verdict.status == "fail" and not verdict.soft), None)


def _crashed_replies(trace: Trace, verdicts: list[Verdict]) -> list[Step]:
    """Those at which the agent raised, and no check expected it."""
    crashed = []
    for step in trace.steps:
        if step.meta and step.kind == "reply" and step.fact("raised") and not _is_excused(step, verdicts):
            crashed.append(step)
    return crashed


def _is_excused(reply: Step, verdicts: list[Verdict]) -> bool:
    return any(verdict.excuses == reply.id and verdict.status == "pass" for verdict in verdicts)


def _crash(reply: Step, trace: Trace) -> Verdict:
    if "AgentFailure" in reply.fact("raised"):
        reason = msg("agent_failed", "the agent failed: {error}", error=reply.shown_error)
    else:
        reason = msg("agent_raised", "the agent raised {error}", error=reply.error)
    if place := reply.fact("place"):
        reason = lines(reason, msg("at_place", "at {place}", place=place))
    if tool := _tool_with_bypassed_handler(reply, trace):
        bypassed = msg(
            "fault_bypassed_handler",
            "The fault took the place of {tool}, so the `except` inside it never ran.\n"
            "Catch the error where the tool is called. Or, if the tool can no longer raise it, delete this case.",
            tool=tool,
        )
        reason = lines(reason, bypassed)
    return Verdict("fail", reason, reply.id, check="crash")


def _tool_with_bypassed_handler(crash: Step, trace: Trace) -> str | None:
    """Whoever mends a crash inside the tool would otherwise see the case fail as before, and not know why."""
    from towtank.intercept.tools.source import has_error_handler

    for call in trace.tool_calls:
        is_cause = call.fact("fault") and call.error and call.error in (crash.error or "")
        if is_cause and has_error_handler(call.name):
            return call.name
    return None
