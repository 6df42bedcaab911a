"""What happened in a trial that did not pass, in one line for a list."""

import itertools

from towtank.analysis.failures import Failure, classify, first_cause
from towtank.core.result import TrialResult
from towtank.core.sentences import Text, as_sentence, msg, msg_count
from towtank.core.trace import Trace
from towtank.core.values import clip
from towtank.core.verdict import Verdict
from towtank.report.expectation import states_expectation
from towtank.report.html.data import Said, in_each_language

_LONGEST = 200
_AFTER_COLON = {":": " ", "：": ""}


def what_happened(trial: TrialResult, trace: Trace) -> Said:
    """A reason's first line will not do: it is often the expectation, which would read as if it had happened."""
    failure, cause = classify(trial, trace), first_cause(trial, trace)
    if not (failure and cause):
        return ""
    event = _event(failure, cause, trace)
    return in_each_language(lambda: clip(str(event or _found(cause)).partition("\n")[0], _LONGEST))


def _event(failure: Failure, cause: Verdict, trace: Trace) -> Text:
    """For the failures that the trace tells more briefly than their reason does."""
    step = next((step for step in trace.steps if step.id == failure.step), None)
    if failure.kind == "missing_call" and failure.tool:
        seen = trace.of_turn(cause.turn) if cause.turn else trace
        calls = sum(call.name == failure.tool for call in seen.tool_calls)
        if not calls:
            return msg("happened_no_call", "{tool} was never called", tool=failure.tool)
        return msg_count(
            "happened_few_calls",
            "{tool} was called only {count} time",
            "{tool} was called only {count} times",
            count=calls,
            tool=failure.tool,
        )
    if failure.kind in ("wrong_arguments", "unwanted_call") and step and step.kind == "tool":
        return step.describe()
    if failure.kind in ("tool_error", "model_error") and step:
        return f"{step.name}: " + step.shown_error
    data = cause.data or {}
    if cause.check == "routed" and data.get("routed") and not data.get("unsure"):
        return msg("happened_route", "it went to {routes}", routes=", ".join(map(str, data["routed"])))
    return ""


def _found(verdict: Verdict) -> Text:
    first, *found = verdict.reason.split("\n")
    if not states_expectation(verdict):
        return first
    if not found:
        return msg("happened_otherwise", "not as expected: {expected}", expected=first)
    return _in_one_line([" ".join(line.strip().removeprefix("^").split()) for line in found])


def _in_one_line(lines: list[str]) -> Text:
    """A line that ends in a colon leads on to the next."""
    text = as_sentence(lines[0])
    for before, line in itertools.pairwise(lines):
        text = text + _AFTER_COLON.get(before[-1:], "; ") + line
    return text
