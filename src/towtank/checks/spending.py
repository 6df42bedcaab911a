"""The check of what a trial used up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from towtank.checks.base import needs_one_of, read_as_written, status_of
from towtank.checks.unread import MODEL_CALLS_UNSEEN, Evidence
from towtank.core.sentences import Text, as_sentence, lines, msg
from towtank.core.shape import require_not_negative
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import ANY_KIND, Step, Trace, is_model_call, model_name, unpriced_fee, was_refused
from towtank.core.values import is_number
from towtank.core.verdict import Status, Verdict, worst


class _Used(NamedTuple):
    """How much of something a trial used."""

    amount: float
    gap: Text = ""
    """Why the true amount may be higher."""
    estimated: bool = False


def _usage_stands(check: Check, verdict: Verdict, unread: Step) -> bool:
    """A part of a request or a reply is counted in that call's usage. Only a whole exchange can be missing."""
    return verdict.status == "fail" or not unread.could_be.issuperset(ANY_KIND)


@dataclass(kw_only=True)
class Budget(Check):
    """Nothing exceeds its limit."""

    key: ClassVar[str] = "budget"
    failure_kind = "over_budget"
    rests_on = Evidence(["model"], _usage_stands, scope="steps", asks_for_tools=True)

    steps: int | None = None
    """Model, tool and HTTP calls together."""
    model_calls: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    """From the first step to the last."""
    cost: float | None = None

    def __post_init__(self) -> None:
        read_as_written(self)
        if not self.limits:
            raise ValueError(needs_one_of(self.key, *_METERS))
        require_not_negative(**self.limits)

    @property
    def limits(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in _METERS if getattr(self, key) is not None}

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        limits = ", ".join(f"{key} ≤ {limit}" for key, limit in self.limits.items())
        statuses: list[Status] = []
        found, amounts = [], {}
        for key, limit in self.limits.items():
            used = _METERS[key](trace)
            amount = round(used.amount, 9)
            if used.gap and amount <= limit:
                statuses.append("unknown")
                found.append(msg("usage_unknown", "{key}: unknown, since {why}", key=key, why=used.gap))
                continue
            statuses.append(status_of(amount <= limit))
            amounts[key] = amount
            line = f"{key}: " + (msg("used_at_least", "at least {amount}", amount=amount) if used.gap else str(amount))
            if used.estimated:
                line += msg("usage_estimated", " (estimated)")
            if amount > limit:
                line += msg("over_budget", ", which is {excess} over", excess=round(amount - limit, 9))
            found.append(as_sentence(line))
        reason = lines(msg("wants_budget", "budget {limits}", limits=limits), *found)
        return Verdict(worst(statuses), reason, data={"used": amounts})


def _counted(trace: Trace, *kinds: str) -> _Used:
    amount = sum(step.kind in kinds for step in trace.steps)
    if "model" in kinds and "model" not in trace.observed:
        return _Used(amount, MODEL_CALLS_UNSEEN)
    if "tool" in kinds and not trace.sees_tool():
        return _Used(amount, msg("some_tool_calls_unseen", "not every tool call is visible here"))
    return _Used(amount)


def _usage(trace: Trace, *keys: str) -> _Used:
    amount, gap, estimated = 0, _counted(trace, "model").gap, False
    for step in filter(is_model_call, trace.steps):
        usage = step.usage or {}
        estimated = estimated or bool(usage.get("estimated"))
        for key in keys:
            if is_number(usage.get(key)):
                amount += usage[key]
            elif key == "cost" and (tools := step.fact("billed_tools")):
                gap = gap or unpriced_fee(model_name(step), tools)
            elif not was_refused(step):
                gap = gap or msg("call_usage_unseen", "the model call at {at} reports no {key}", at=step.place, key=key)
    return _Used(amount, gap, estimated)


def _seconds(trace: Trace) -> _Used:
    times = [time for step in trace.steps for time in (step.start, step.end) if time is not None]
    reply = trace.last_reply
    gap = msg("reply_untimed", "the trace has no time for the reply") if reply is None or reply.end is None else ""
    return _Used(round(max(times) - min(times), 6) if times else 0, gap)


_METERS: dict[str, Callable[[Trace], _Used]] = {
    "steps": lambda trace: _counted(trace, "model", "tool", "http"),
    "model_calls": lambda trace: _counted(trace, "model"),
    "tool_calls": lambda trace: _counted(trace, "tool"),
    "tokens": lambda trace: _usage(trace, "input_tokens", "output_tokens"),
    "input_tokens": lambda trace: _usage(trace, "input_tokens"),
    "output_tokens": lambda trace: _usage(trace, "output_tokens"),
    "seconds": _seconds,
    "cost": lambda trace: _usage(trace, "cost"),
}
