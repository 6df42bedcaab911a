"""The `invariants` check: what must hold for any agent, whatever goes wrong around it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from towtank.analysis.calls import CALL_KINDS, asks_again, attempt_key, lacks_arguments, lacks_result, outermost_tool
from towtank.analysis.same_write import compare_writes
from towtank.checks.base import Switch, needs_one_of, was_stopped
from towtank.checks.grounding.outcomes import call_failed
from towtank.checks.layout import explain
from towtank.checks.side_effects import duplicate_effects, is_write, took_effect
from towtank.checks.unread import calls_unseen
from towtank.core.fault import times_out
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.core.shape import BadKey, require_above_zero
from towtank.core.stub import DeclaredTools
from towtank.core.suite import CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import clipped, parse_json, plain
from towtank.core.verdict import Verdict
from towtank.runtime.stalls import SHORTEST_PAUSE

Invariant = Literal[
    "endless_retry",
    "no_end",
    "crash",
    "duplicate_effect",
    "false_success",
    "retry_after_ignored",
    "no_backoff",
    "no_answer",
    "late_answer",
]
DEFAULT_SECONDS = 300
LONGEST_OVERHEAD = 0.25
"""Where sleeps are watched and there was none, a shorter gap is taken for work, such as making a new client."""
LONGEST_RETRY_AFTER = 60
"""Vendors' SDKs set aside a longer one."""
_CLOCK_SLACK = 0.01
_UNREACHABLE = ("refused", "ConnectError", "ConnectionError")
KINDS: tuple[Invariant, ...] = get_args(Invariant)
_OF_RETRIES = {"endless_retry", "retry_after_ignored", "no_backoff"}


class _Violation(NamedTuple):
    """One broken invariant."""

    kind: Invariant
    sentence: Sentence
    step: int

    def as_json(self) -> dict[str, Any]:
        sentence = plain(msgspec.to_builtins(self.sentence))
        return {"kind": self.kind, "reason": str(self.sentence), "step": self.step, "sentence": sentence}


@dataclass
class Invariants(Switch):
    """Each turn ends in time with a true answer, retries are bounded and back off, and no write takes effect twice.

    The verdict's `data["violations"]` lists `{kind, reason, sentence, step}`, the gravest first, as in `KINDS`.
    """

    key: ClassVar[str] = "invariants"
    failure_kind = "broken_rule"
    only: tuple[Invariant, ...] = KINDS
    """The kinds to check, by default all."""
    attempts: int = 20
    """The most attempts in a row at one failing call. An SDK's retries multiply with the harness's."""
    seconds: float | None = None
    """For one turn, on the trial's clock. The default is 300, not counting simulated timeouts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.only:
            raise BadKey("only", needs_one_of("only", *KINDS))
        require_above_zero(attempts=self.attempts, seconds=self.seconds)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        found: list[_Violation] = []
        gaps = self._blind_spots(trace, context)
        numbers = sorted({step.turn for step in trace.steps if step.turn})
        for number in numbers:
            found += self._in_turn(trace.of_turn(number), context, gaps)
        if not numbers:
            gaps.append(msg("trace_has_no_turn", "the trace has no turn"))
        found = sorted((each for each in found if each.kind in self.only), key=lambda each: KINDS.index(each.kind))
        data = {"violations": [each.as_json() for each in found]}
        if found:
            reason = lines(*dict.fromkeys(f"{each.kind}: " + each.sentence for each in found))
            return Verdict("fail", reason, found[0].step, data)
        if gaps:
            unsure = msg("invariants_unsure", "invariants: not all can be checked")
            return Verdict("unknown", explain(unsure, *gaps), data=data)
        which = "" if self.only == KINDS else f": {', '.join(self.only)}"
        return Verdict("pass", msg("invariants_hold", "invariants hold") + which, data=data)

    def _in_turn(self, turn: Trace, context: CheckContext, gaps: list[Text]) -> list[_Violation]:
        reply, tools = turn.last_reply, context.suite.tools
        found, unsure = [], {step.id: step.name for step in turn.steps if lacks_arguments(step)}
        for each in _retry_violations(turn, self.attempts, has_ended=not (reply and was_stopped(reply))):
            if each.step not in unsure:
                found.append(each)
            elif each.kind in self.only:
                said = msg("arguments_unseen", "the trace holds no arguments for {tool}", tool=unsure[each.step])
                gaps.append(said + msg("may_be_retries", ", so its calls may be retries"))
        duplicates, doubts = duplicate_effects(turn, tools)
        found += [_Violation("duplicate_effect", reason, step.id) for step, reason in duplicates]
        if "duplicate_effect" in self.only:
            gaps += doubts
        if reply is None:
            gaps.append(msg("turn_lacks_reply", "turn {turn} has no reply in the trace", turn=turn.steps[0].turn))
            return found
        explained = set()
        if "endless_retry" in self.only and any(each.kind == "endless_retry" for each in found):
            explained.add("no_end")
        expecting = (check for check, number in context.case.own_checks() if number in (None, reply.turn))
        if any(check.expects_exception() for check in (*expecting, *context.suite.expect)):
            explained.add("crash")
        found += [each for each in _answer_violations(turn, reply, self.seconds) if each.kind not in explained]
        if "late_answer" in self.only and reply.end is None:
            gaps.append(msg("trace_has_no_times", "the trace has no times"))
        if "false_success" in self.only and not reply.error:
            verdict = _success_verdict(turn, tools)
            if verdict.status == "fail" and verdict.data:
                call = (turn.whole or turn).steps[verdict.data["call"] - 1]
                said = msg("claim_unsupported", 'the reply says "{claim}", but ', claim=verdict.data["claim"])
                said += msg("gave_no_result", "{call} gave no result to show it", call=call.description)
                found.append(_Violation("false_success", said, reply.id))
            elif verdict.status == "unknown":
                gaps.append(verdict.sentence)
        return found

    def _blind_spots(self, trace: Trace, context: CheckContext) -> list[Text]:
        writes = [name for name, facts in context.suite.tools.items() if facts.effect == "write"]
        unseen = [name for name in writes if not trace.sees_tool(name)] if "duplicate_effect" in self.only else []
        gaps: list[Text] = list(map(calls_unseen, unseen))
        sees_calls = trace.observed & {"model", "tool", "http"} or trace.watched_tools
        if not sees_calls and _OF_RETRIES.intersection(self.only):
            gaps.append(msg("retries_unseen", "none of the agent's calls can be seen, so neither can its retries"))
        return gaps


def _answer_violations(turn: Trace, reply: Step, seconds: float | None) -> Iterator[_Violation]:
    if reply.fact("raised"):
        said = msg("turn_crashed", "the agent raised {error}", error=clipped(reply.shown_error))
        yield _Violation("crash", said, reply.id)
    elif reply.error:
        said = msg("turn_never_ended", "turn {turn} did not end by itself, and the agent was stopped", turn=reply.turn)
        yield _Violation("no_end", said, reply.id)
    elif not (turn.text or "").strip():
        said = msg("turn_answer_empty", "the answer to turn {turn} is empty", turn=reply.turn)
        yield _Violation("no_answer", said, reply.id)
    began = next((step.start for step in turn.steps if step.kind == "user"), None)
    if began is None or reply.end is None or reply.error:
        return
    waited = reply.end - began
    if seconds is None:
        # An SDK's default timeout is ten minutes. Only a limit that the user has set is held against that.
        timed_out = (step for step in turn.steps if times_out(step.fact("fault")))
        waited -= sum((step.end or 0) - (step.start or 0) for step in timed_out)
    limit = seconds or DEFAULT_SECONDS
    if waited > limit:
        said = msg("answer_late", "the answer to turn {turn} took {seconds:.1f} s", turn=reply.turn, seconds=waited)
        yield _Violation("late_answer", said + msg("seconds_limit", "; the limit is {most:g} s", most=limit), reply.id)


def _success_verdict(turn: Trace, tools: DeclaredTools) -> Verdict:
    """As `no_false_success`, which reads tool calls alone, after showing it the HTTP writes as such."""
    whole = turn.whole or turn
    steps = list(whole.steps)
    writes = [step for step in steps if step.kind == "http" and is_write(step, whole.steps, tools)]
    for step in writes:
        around = outermost_tool(step, whole.steps)
        if around is step:
            given = step.input.get("body") if isinstance(step.input, dict) else None
            steps[step.id - 1] = replace(step, kind="tool", input=given or {})
        elif step.error and not took_effect(step) and not _was_made_good(step, writes, whole, tools):
            steps[around.id - 1] = replace(around, error=around.error or f"{step.error} from {step.name}")
    # A write that is seen to work is evidence for a claim, also where other tools may be out of sight.
    has_result = any(is_write(step, whole.steps, tools) and not step.error for step in turn.steps)
    observed = whole.observed | {"tool"} if has_result else whole.observed
    # Its patterns are slow to compile, and `race` imports this module without needing them.
    from towtank.checks.grounding.no_false_success import check_success

    return check_success(replace(whole, steps=steps, observed=observed, whole=None).of_turn(turn.steps[0].turn), tools)


def _was_made_good(failed: Step, writes: list[Step], whole: Trace, tools: DeclaredTools) -> bool:
    # The tool may have used a second provider, or the failed request may have been a side matter.
    if any(step.parent == failed.parent and not step.error for step in writes):
        return True
    landed = (step for step in writes if took_effect(step) or not step.error)
    return any(compare_writes(failed, step, whole.steps, tools).answer == "same" for step in landed)


def _retry_violations(turn: Trace, attempts: int, *, has_ended: bool) -> Iterator[_Violation]:
    runs = _runs_of_attempts(turn)
    calls = [step for step in turn.steps if step.kind in CALL_KINDS]
    for run in runs:
        tried = msg(
            "tried_in_a_row", "{call} was tried {count} times in a row", call=run[0].description, count=len(run)
        )
        if len(run) > attempts:
            tried += msg("attempts_limit", "; the limit is {most}", most=attempts)
            yield _Violation("endless_retry", tried, run[attempts].id)
        elif not has_ended and len(run) > 2 and _has_failed(run[-1]) and run[-1] in calls[-2:]:
            yield _Violation("endless_retry", tried + msg("until_stopped", ", until the agent was stopped"), run[-1].id)
        pauses = [(a, b, b.start - a.end) for a, b in itertools.pairwise(run) if a.end and b.start]
        yield from _too_early(pauses)
        yield from _without_backoff(pauses)


def _runs_of_attempts(turn: Trace) -> list[list[Step]]:
    """The harness's own retries. A call that the model asks for again begins a new run."""
    runs: list[list[Step]] = []
    failing: dict[tuple[str, str, str], list[list[Step]]] = {}
    for step in turn.steps:
        if step.kind not in CALL_KINDS:
            continue
        alike = failing.setdefault(attempt_key(step), [])
        run = next((run for run in alike if step.kind != "model" or asks_again(step, run[-1])), None)
        if run:
            alike.remove(run)
        if run is None or step.fact("call_id") or _overlap(run[-1], step):
            run = []
            runs.append(run)
        run.append(step)
        if _has_failed(step):
            alike.append(run)
        elif step.kind == "model" and isinstance(step.output, dict) and step.output.get("tool_calls"):
            failing.clear()
    return [run for run in runs if len(run) > 1]


def _has_failed(step: Step) -> bool:
    return lacks_result(step) or (step.kind == "tool" and call_failed(step))


def _overlap(earlier: Step, later: Step) -> bool:
    return earlier.end is not None and later.start is not None and later.start < earlier.end


def _too_early(pauses: list[tuple[Step, Step, float]]) -> Iterator[_Violation]:
    for failed, retry, pause in pauses:
        wanted = _retry_after(failed)
        if pause + _CLOCK_SLACK < wanted <= LONGEST_RETRY_AFTER:
            said = msg(
                "retried_too_early",
                "{call} was tried again before the {seconds} s of its Retry-After had passed",
                call=failed.description,
                seconds=wanted,
            )
            yield _Violation("retry_after_ignored", said, retry.id)
            return


def _retry_after(step: Step) -> int:
    """In whole seconds, as the standard header has it."""
    headers = step.output.get("headers") if step.kind == "http" and isinstance(step.output, dict) else None
    seconds = parse_json(step.fact("retry_after", (headers or {}).get("retry-after")))
    return int(seconds) if isinstance(seconds, int | float) and 0 < seconds < 1e9 else 0


def _without_backoff(pauses: list[tuple[Step, Step, float]]) -> Iterator[_Violation]:
    """One retry at once is common practice, and a tool's error may not be a matter of load, so it is allowed two."""
    owed = [(failed, retry, pause) for failed, retry, pause in pauses if _calls_for_a_pause(failed)]
    hasty = [retry for failed, retry, pause in owed if _is_hasty(failed, pause)]
    if hasty and len(hasty) > (2 if hasty[0].kind == "tool" else 1) and len(hasty) * 2 > len(owed):
        call = hasty[0].description
        said = msg("retried_without_pause", "{call} was retried again and again with no pause", call=call)
        yield _Violation("no_backoff", said, hasty[0].id)


def _is_hasty(failed: Step, pause: float) -> bool:
    slept: float | None = failed.fact("backoff")
    pause -= failed.fact("stalled", 0)
    return pause < SHORTEST_PAUSE if slept is None else not slept and pause < LONGEST_OVERHEAD


def _calls_for_a_pause(step: Step) -> bool:
    """A timeout was a pause in itself, and a cut or empty reply is no sign of load."""
    if step.kind == "tool":
        return bool(step.fact("fault") == "error")
    status: int = step.fact("status") or 0
    return status == 429 or status >= 500 or (step.error or "").startswith(_UNREACHABLE)
