"""Why a verdict is `unknown`: the trace lacks something, or holds something that was not understood.

By default anything unread unsettles a pass and a fail alike. A check that can be less cautious says so in a class
attribute beside its `key`, such as `rests_on = Evidence(["reply"], scope="last turn")`.
"""

from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

from towtank.checks.layout import and_more
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.core.suite import Check
from towtank.core.trace import ANY_KIND, Step, Trace
from towtank.core.verdict import Verdict

_MOST_NAMED = 3
MODEL_CALLS_UNSEEN = msg("model_calls_unseen", "model calls are not visible here")
REPORT_CALLS = msg("report_calls_or_give_at", ' Have the agent return "tool_calls", or give the tool an "at".')


class Undecided(Exception):
    """The trace lacks what is needed to tell. The text says what."""


class Evidence(NamedTuple):
    """What a check's verdict rests on, and so which unread steps could change it."""

    kinds: Collection[str] = ANY_KIND
    """Of step."""
    stands: Callable[[Any, Verdict, Step], bool] | None = None
    """Takes the check, its verdict and an unread step. True if the verdict holds whatever that step was."""
    scope: Literal["trial", "steps", "last turn"] = "trial"
    """The check reads the whole trial, the steps that it is given, or the last turn of those."""
    asks_for_tools: bool = False
    """The check asks `Trace.sees_tool`, and so decides for itself what an unseen call could change."""
    unsettled_data: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """Revises the `data` of a pass or a fail that becomes `unknown`."""

    def steps_in_doubt(self, check: Check, verdict: Verdict, trace: Trace) -> list[Step]:
        unread = (trace.whole or trace).unread if self.scope == "trial" else trace.unread
        if self.scope == "last turn" and trace.last_reply:
            unread = [step for step in unread if step.turn >= trace.last_reply.turn or step.fact("anywhere")]
        return [step for step in unread if self._could_change(check, verdict, step)]

    def _could_change(self, check: Check, verdict: Verdict, unread: Step) -> bool:
        if verdict.status == "unknown" and self.asks_for_tools and "tool" in unread.could_be:
            return True
        return not unread.could_be.isdisjoint(self.kinds) and not (self.stands and self.stands(check, verdict, unread))


THE_ANSWER = Evidence(["reply"], scope="last turn")
INNER_CHECKS = Evidence([])
"""For a combination, which puts each of its checks through `evaluate_inner`."""


def failure_stands(check: Check, verdict: Verdict, unread: Step) -> bool:
    return verdict.status == "fail"


def allow_for_unread(check: Check, verdict: Verdict, trace: Trace) -> Verdict:
    """The verdict, or `unknown` with the names of the unread things that could change it."""
    if verdict.status == "error" or not (trace.whole or trace).unread:
        return verdict
    # A subclass with a key of its own may read anything, so it does not inherit the declaration.
    declared = next((vars(kind) for kind in type(check).__mro__ if "key" in vars(kind)), vars(Check))
    evidence: Evidence = declared.get("rests_on", Evidence())
    doubts = evidence.steps_in_doubt(check, verdict, trace)
    already_named = [part.values for part in verdict.sentence.parts() if part.code == "step_not_read"]
    names = [name for name in map(_name, doubts[:_MOST_NAMED]) if name.values not in already_named]
    if not doubts or (verdict.status == "unknown" and not names):
        return verdict
    reason, data = verdict.sentence, verdict.data
    if verdict.status != "unknown":
        reason = msg("unsettled_by_unread", "{expected:first}", expected=reason or check.key)
        data = data and evidence.unsettled_data(data)
    reason = lines(reason, *names, and_more(len(doubts) - _MOST_NAMED))
    return verdict.replace(status="unknown", reason=reason, step=doubts[0].id, data=data)


def why_unread(trace: Trace, kind: str) -> Text:
    """Names the first unread thing that could be a step of this kind, if there is one."""
    return next((_name(step) for step in trace.unread if kind in step.could_be), "")


def calls_unseen(tools: str) -> Sentence:
    return msg("calls_of_tool_unseen", "calls of {tools} are not visible here", tools=tools)


def probe_failed(reading: Step) -> Sentence:
    return msg("state_probe_failed", "the state probe failed: {error}", error=reading.shown_error)


def _name(unread: Step) -> Sentence:
    return msg("step_not_read", "{place}  {step}", place=unread.place, step=unread.description)
