"""How a suite describes a tool call, and why a trace may not settle whether one was made."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, fields
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from towtank.checks.base import wrong_form
from towtank.checks.layout import at_step, shared_start
from towtank.checks.unread import REPORT_CALLS, why_unread
from towtank.core.matching.match import Match
from towtank.core.matching.patterns import Difference, describe, differences, is_matcher, validate
from towtank.core.sentences import Sentence, Text, joined, msg, msg_count, sentence_of
from towtank.core.shape import BadKey, build_fields, require_not_negative
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, data_class, parse_json, show
from towtank.language.words import letters_and_digits

ARGUMENTS, RESULT = msg("noun_arguments", "arguments"), msg("noun_result", "result")
MIN_ZERO = msg("min_zero_calls", '"min: 0" with no "max" passes whatever is called. Add "max", or raise "min".')
_SHORTEST = 5
"""Shorter names are often one letter apart."""


@data_class(slots=True)
class CallPattern:
    """A tool call, as a check describes it."""

    shorthand: ClassVar[str] = "tool"

    tool: Any = UNSET
    """A name or a matcher. Left out, it is any tool."""
    args: Any = UNSET
    """Some of the arguments, each compared as a whole JSON value. `1` equals `1.0`, but not `"1"` or `true`."""
    _: KW_ONLY
    exact: bool = False
    """The call has no arguments besides `args`."""
    result: Any = UNSET
    """What it returned. JSON text also matches as its value."""
    failed: bool | None = None
    """Whether it raised, or its result reports a failure or fits the tool's `failed_when`."""
    agent: Any = UNSET
    """The sub-agent that called."""

    def __post_init__(self) -> None:
        is_named = isinstance(self.tool, str) and self.tool != ""
        if not (is_named or self.tool is UNSET or is_matcher(self.tool)):
            said = msg("call_needs_tool", "a call needs a tool's name, but is given {tool}.", tool=show(self.tool, 60))
            if isinstance(self.tool, list):
                said += msg("write_any_of_tools", " For one of several, write {{tool: {{$any_of: [a, b]}}}}.")
            raise BadKey("tool", said)
        if self.args is not UNSET and not isinstance(self.args, dict):
            raise BadKey("args", wrong_form("args", '{order_id: "1"}', self.args))
        if not is_named:
            _require_valid("tool", self.tool)
        if self.args is not UNSET:
            _require_valid("args", self.args)
        if self.result is not UNSET:
            _require_valid("result", self.result)
        if self.agent is not UNSET:
            _require_valid("agent", self.agent)

    @property
    def match(self) -> Match:
        return Match("tool", self.tool, self.args, self.result, self.exact, self.failed, self.agent)

    def accepts(self, step: Step) -> bool:
        if isinstance(self.tool, str):
            if step.name != self.tool or step.kind != "tool":
                return False
            # Most patterns are settled by the name and the arguments.
            if self.result is self.agent is UNSET and self.failed is None and not self.exact:
                if self.args is UNSET:
                    return True
                if step.input is not None:
                    return not differences(self.args, step.input, subset=True)
        return not self._lacking(step) and self._fits_what_is_known(step)

    def matching(self, trace: Trace) -> list[Step]:
        hits = []
        for step in trace.steps:
            if step.kind == "tool" and self.accepts(step):
                hits.append(step)
        return hits

    def cannot_tell(self, step: Step) -> Text:
        """What the match turns on that the trace does not hold, if anything: the arguments or the result."""
        lacking = self._lacking(step)
        return lacking if lacking and self._fits_what_is_known(step) else ""

    def _lacking(self, step: Step) -> Text:
        if (self.exact or self.args not in (UNSET, {})) and self._lacks_arguments(step):
            return ARGUMENTS
        return RESULT if (self.result is not UNSET or self.failed is not None) and step.fact("unanswered") else ""

    def _lacks_arguments(self, step: Step) -> bool:
        if isinstance(step.input, str):
            # JSON that a log cut short could have held anything, unless the call failed for it.
            return step.input.startswith("{") and not step.error
        if not isinstance(self.args, dict) or not isinstance(step.input, dict):
            return step.input is None
        # An argument that is asked about may stand only inside a JSON text that the tool was given.
        missing = self.args.keys() - step.input.keys()
        inner = [parse_json(value) for value in step.input.values() if isinstance(value, str)] if missing else []
        return any(isinstance(value, dict) and missing & value.keys() for value in inner)

    def _fits_what_is_known(self, step: Step) -> bool:
        match = self.match
        if self._lacks_arguments(step):
            match = match._replace(input=UNSET, exact=False)
        if step.fact("unanswered"):
            match = match._replace(output=UNSET, failed=None)
        return match.matches(self._with_outcome(step))

    def differences(self, step: Step) -> list[Difference]:
        return self.match.differences(self._with_outcome(step))

    def _with_outcome(self, step: Step) -> Step:
        """Many tools report a failure in their result, and a log shows one in no other way."""
        if self.failed is None or step.has_failed or not self.match.is_about(step):
            return step
        # Its patterns are slow to compile, and most checks do not ask.
        from towtank.checks.grounding.outcomes import call_failed

        return replace(step, meta={**(step.meta or {}), "failed": True}) if call_failed(step) else step

    @property
    def names(self) -> tuple[str, ...]:
        """The tools that can match, or none if they cannot be listed."""
        if isinstance(self.tool, str):
            return (self.tool,)
        options = self.tool.get("$any_of", ()) if isinstance(self.tool, dict) else [self.tool]
        return tuple(options) if all(isinstance(option, str) for option in options) else ()

    def is_visible_in(self, trace: Trace) -> bool:
        if self.names:
            return all(map(trace.sees_tool, self.names))
        return "tool" in trace.observed and not why_unread(trace, "tool") and not self.blind_in(trace)

    def blind_in(self, trace: Trace) -> list[str]:
        return sorted(name for name in trace.blind_tools if self.match.is_about(Step(0, "tool", name)))

    def describe(self) -> Text:
        text: Text = self.tool
        if not isinstance(self.tool, str):
            text = "<" + (msg("any_tool", "any tool") if self.tool is UNSET else describe(self.tool)) + ">"
        if self.args is not UNSET:
            text += "(" + _describe_arguments(self.args) + ")"
        elif self.exact:
            text += "()"
        if self.exact:
            text += msg("call_exact", " with no other arguments")
        if self.result is not UNSET or self.failed is not None:
            text += describe_outcome(self.result, self.failed)
        if self.agent is not UNSET:
            text += msg("call_by_agent", " by {agent}", agent=describe(self.agent))
        return text

    @classmethod
    def from_written(cls, value: Any, file: str, line: int) -> Self:
        if type(value) is cls:
            return value
        if isinstance(value, CountedCall):  # In Python, `called(...)` may stand for an entry.
            return cls(**{f.name: getattr(value, f.name) for f in fields(cls) if hasattr(value, f.name)})
        return build_fields(cls, value, file, line, "call")


@data_class(kw_only=True)
class CountedCall(CallPattern):
    """A call pattern, and how many calls must match it."""

    times: int | None = None
    """How many calls match."""
    min: int | None = None
    """The fewest that match (1, also beside `max`)."""
    max: int | None = None
    """The most that match."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.times is self.min is self.max is None:
            return
        require_not_negative(times=self.times, min=self.min, max=self.max)
        if self.times is not None and (self.min is not None or self.max is not None):
            said = msg("times_with_bounds", '"times" is an exact count. Write it, or "min" and "max", not both.')
            raise BadKey("times", said)
        if self.min is not None and self.max is not None and self.min > self.max:
            said = msg("min_above_max", '"min" is {min}, above "max" at {max}', min=self.min, max=self.max)
            raise BadKey("min", said + msg("swap_bounds", ", so nothing can pass. Swap them."))

    @property
    def bounds(self) -> tuple[int, int | None]:
        """`max` alone still asks for one call: a check named `called` should not pass with none."""
        if self.times is not None:
            return self.times, self.times
        return (int(self.max != 0) if self.min is None else self.min), self.max

    def describe_count(self) -> Text:
        least, most = self.bounds
        if most is None:
            return msg("at_least_times", " at least {count} times", count=least) if least > 1 else ""
        if least == most:
            return msg_count("exactly_times", " {count} time", " {count} times", count=most)
        return msg("between_times", " {least} to {most} times", least=least, most=most)


def _require_valid(key: str, pattern: Any) -> None:
    try:
        validate(pattern)
    except ValueError as error:
        raise BadKey(key, sentence_of(error)) from None


def _describe_arguments(args: dict[str, Any]) -> Text:
    if is_matcher(args):
        return describe(args)
    parts: list[Any] = []
    is_plain = True
    for key, value in args.items():
        if is_matcher(value):
            parts.append(f"{key}=" + describe(value))
            is_plain = False
        else:
            parts.append(f"{key}={show(value, 80)}")
    return ", ".join(parts) if is_plain else joined(", ", parts)


def describe_outcome(result: Any, failed: bool | None) -> Text:
    text = "" if result is UNSET else msg("call_returning", " returning {result}", result=describe(result))
    if failed is None:
        return text
    return text + (msg("call_that_failed", " that failed") if failed else msg("call_that_succeeded", " that succeeded"))


def not_in_trace(what: Text, call: Step) -> Sentence:
    return msg("call_lacks_part", "the trace holds no {what} for {step}", what=what, step=at_step(call))


def why_unseen(patterns: Iterable[CallPattern], trace: Trace) -> Text:
    """Why the trace may lack calls that match, or nothing if it has them all."""
    pattern = next((pattern for pattern in patterns if not pattern.is_visible_in(trace)), None)
    if pattern is None:
        return ""
    if blind := ", ".join(pattern.blind_in(trace)):
        said = msg(
            "tool_may_have_run", "{tool} may have been called, but nothing shows if it ran, or with what.", tool=blind
        )
        said += msg("give_at_or_proxy", ' Give it an "at" in "tools", or point a service at the gateway\'s MCP proxy.')
    else:
        said = msg("tool_calls_unseen", "tool calls are not visible here.") + REPORT_CALLS
    return why_unread(trace, "tool") or said


def why_undecided(patterns: Iterable[CallPattern], steps: list[Step]) -> Text:
    for pattern in patterns:
        for step in steps:
            if lacking := pattern.cannot_tell(step):
                return not_in_trace(lacking, step)
    return ""


def why_mistyped(patterns: Sequence[CallPattern], trace: Trace, declared: Collection[str]) -> Text:
    """The likely typo in a pattern that matched no call, which would let a check of absence always pass.

    A name that a log or a service does not show is no typo by itself, since a tool may rightly never be offered.
    Where the agent's functions are watched, it should have been found, unless the suite has `declared` it.
    """
    others = [call.name for call in trace.tool_calls if not any(each.match.is_about(call) for each in patterns)]
    trace = trace.whole or trace
    written = [name for pattern in patterns for name in pattern.names]
    # A function of this name was found, so the name is right.
    if unproven := [name for name in written if name not in trace.watched_tools]:
        offered = {tool.get("name") for tool in _offered(trace)}
        known = {*offered, *trace.watched_tools, *(call.name for call in trace.tool_calls)}
        for name in (name for name in unproven if name not in known):
            if meant := meant_name(name, known - set(written), is_complete=bool(offered)):
                said = msg(
                    "tool_mistyped", 'no tool is called "{name}". Did you mean "{meant}"?', name=name, meant=meant
                )
                return said + msg("write_as_regex", " If it is meant, write it as a $regex.")
            if others and offered & trace.watched_tools and name not in declared:
                return msg(
                    "no_tool_of_agent",
                    'the agent has no tool "{name}", and it called {called}. '
                    'Correct the name, or if it is meant, list it under "tools".',
                    name=name,
                    called=", ".join(dict.fromkeys(others)),
                )
    return next((typo for pattern in patterns for typo in _argument_typos(pattern, trace)), "")


def meant_name(name: str, known: Collection[Any], *, is_complete: bool) -> str | None:
    """`is_complete` says that no others exist. A log shows only what was used, and a plural may be a name too."""
    listed = re.split(r"\s*[,，、;；|/\s(（]\s*", name)
    for other in sorted(each for each in known if isinstance(each, str)):
        a, b = letters_and_digits(name), letters_and_digits(other)
        if a == b or other in listed or (name.endswith("*") and other.startswith(name[:-1])):
            return other
        # A server or framework may have put its own name in front.
        if name in re.split(r"__|[.:/,，、;；|\s]+", other) or _differ_by_one_key(a, b, is_complete=is_complete):
            return other
    return None


def _argument_typos(pattern: CallPattern, trace: Trace) -> Iterator[Sentence]:
    if not isinstance(pattern.args, dict):
        return
    given = [call.input for call in trace.tool_calls if call.name in pattern.names and isinstance(call.input, dict)]
    declared = {key for tool in _offered(trace) if tool.get("name") in pattern.names for key in _parameters(tool)}
    known = declared.union(*given)
    for key, wanted in pattern.args.items():
        meant = meant_name(key, known - pattern.args.keys(), is_complete=bool(declared))
        if meant and key not in known and not key.startswith("$"):
            yield msg(
                "argument_mistyped", 'no argument is called "{name}". Did you mean "{meant}"?', name=key, meant=meant
            )
        values = [args[key] for args in given if key in args]
        for value in values:
            if {type(wanted), type(value)} == {int, str} and str(wanted) == str(value) and wanted not in values:
                yield msg(
                    "argument_of_other_type",
                    '"{name}" is {actual} in the call, which {wanted} does not match. '
                    "Write it as the call has it, or if it is meant, as {{$literal: {wanted}}}.",
                    name=key,
                    actual=show(value),
                    wanted=show(wanted),
                )


def _offered(trace: Trace) -> Iterator[dict[str, Any]]:
    for request in trace.requests:
        yield from (tool for tool in request.get("tools") or () if isinstance(tool, dict))


def _parameters(tool: dict[str, Any]) -> Collection[str]:
    schema = tool.get("parameters")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else ()


def _differ_by_one_key(a: str, b: str, *, is_complete: bool) -> bool:
    """One letter is added, lost, changed or swapped with the next. `get` and `set`, or `v1` and `v2`, are no typos."""
    start = shared_start(a, b)
    if not start or min(len(a), len(b)) < _SHORTEST:
        return False
    a, b = a[start:], b[start:]
    end = shared_start(a[::-1], b[::-1])
    a, b = a[: len(a) - end], b[: len(b) - end]
    if not re.fullmatch("[a-z]*", a + b) or (a + b == "s" and not is_complete):
        return False
    if len(a) == len(b) == 1:
        # Such as user_get and user_set, of which a log may show only one.
        return is_complete
    return len(a + b) == 1 or (len(a) == 2 and a == b[::-1])
