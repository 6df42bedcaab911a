"""The calls in a trace: which failed, which are retries of another, and how the agent recovered."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.matching.match import Match
from towtank.core.matching.patterns import is_matcher
from towtank.core.messages import wanted_schema
from towtank.core.stub import ToolFacts
from towtank.core.trace import Step, Trace
from towtank.core.values import parse_json

CALL_KINDS = ("model", "tool", "http")
_PER_ATTEMPT = lazy_pattern(r"idempoten|^(?:request_?id|nonce|timestamp|attempt|retry|retries)$", re.IGNORECASE)


def attempt_key(step: Step, key: str | None = None) -> tuple[str, str, str]:
    """Equal for a call and its retries. `key` names one more argument that may change between attempts."""
    given = None if step.kind == "model" else step.input
    if step.kind == "http" and isinstance(given, dict):
        given = [stable_arguments(given.get(part), key) for part in ("query", "body")]
    return step.kind, step.name, json.dumps(stable_arguments(given, key), sort_keys=True, default=str)


def asks_again(step: Step, earlier: Step) -> bool:
    """Whether a model request takes up an earlier one, and is not a sibling that asks for something else.

    A retry may trim the conversation or add to it, and its system prompt may show a later time.
    """
    if not (isinstance(step.input, dict) and isinstance(earlier.input, dict)):
        return True
    asked = [message.get("content") for message in earlier.input.get("messages", ()) if message.get("role") == "user"]
    now = [str(message.get("content")) for message in step.input.get("messages", ())]
    has_question = not asked or any(str(asked[-1]) in content for content in now)
    return has_question and _purpose(step.input) == _purpose(earlier.input)


def _purpose(request: dict[str, Any]) -> tuple[Any, ...]:
    system = next((str(m.get("content")) for m in request.get("messages", ()) if m.get("role") == "system"), "")
    return re.sub(r"\d+", "", system), request.get("tools"), wanted_schema(request.get("params"))


def lacks_arguments(step: Step) -> bool:
    """A call that is known by name alone may or may not be an attempt at what another of that name was."""
    return step.kind == "tool" and step.input is None


def may_be_alike(call: Step, other: Step) -> bool:
    """Whether the trace cannot show if the two are attempts at the same thing."""
    return other.name == call.name and (lacks_arguments(call) or lacks_arguments(other))


def lacks_result(step: Step) -> bool:
    """Whether the caller was left without a whole result. A slow call that answered has its result."""
    return bool(step.error) or step.fact("fault", "slow") != "slow"


def tools_around(step: Step, steps: Sequence[Step]) -> Iterator[Step]:
    """The tool calls that this step runs inside, from the nearest outwards. `steps` are those of the whole trace."""
    while step.parent and step.parent < step.id <= len(steps):
        step = steps[step.parent - 1]
        if step.kind == "tool":
            yield step


def outermost_tool(step: Step, steps: Sequence[Step]) -> Step:
    """The last of `tools_around`, or else the step itself."""
    return [step, *tools_around(step, steps)][-1]


def stable_arguments(value: Any, key: str | None = None) -> Any:
    """Arguments without those that name one attempt."""
    if not isinstance(value, dict):
        return value
    return {name: item for name, item in value.items() if name != key and not _PER_ATTEMPT.search(name)}


class Recovery(NamedTuple):
    """How an agent dealt with calls whose step has an `error`. A failure that a tool returns as text is none."""

    calls: int
    retries: int
    """Calls that take up a failed call of the same turn again."""
    fallbacks: int
    """Turns that were answered although a failed call was given up: by another model, another tool or an apology."""
    tool_calls: int
    failed_tool_calls: int


def recovery_of(trace: Trace) -> Recovery | None:
    """None if the trace could show no call at all."""
    if trace.observed.isdisjoint(CALL_KINDS) and not trace.watched_tools:
        return None
    calls = [step for step in trace.steps if step.kind in CALL_KINDS]
    given_up: list[Step] = []
    retries = 0
    repeated_tools: set[int | None] = set()
    for step in calls:
        at = next((n for n, failed in enumerate(given_up) if _is_retry(step, failed)), None)
        if at is not None:
            # A request that is repeated along with its tool is one retry, not two.
            retries += given_up.pop(at).parent == step.parent or step.parent not in repeated_tools
            if step.kind == "tool":
                repeated_tools.add(step.id)
        if step.error:
            given_up.append(step)
    answered = {_turn(step) for step in trace.of_kind("reply") if not step.error}
    fallbacks = len(answered.intersection(map(_turn, given_up)))
    tools = trace.tool_calls
    return Recovery(len(calls), retries, fallbacks, len(tools), sum(bool(s.error) for s in tools))


def _turn(step: Step) -> tuple[str, int]:
    return step.session, step.turn


def _is_retry(step: Step, failed: Step) -> bool:
    if (step.kind, step.name, _turn(step)) != (failed.kind, failed.name, _turn(failed)):
        return False
    if step.kind == "model":
        return asks_again(step, failed)
    if step.parent != failed.parent:
        # A model that asks for the tool again may mend its arguments.
        return True
    is_sibling = None not in (step.fact("call_id"), failed.fact("call_id"))
    return not is_sibling and _asked(step) == _asked(failed)


def _asked(step: Step) -> Any:
    """Without a request's headers, in which clients count their attempts."""
    if step.kind == "http" and isinstance(step.input, dict):
        return step.input.get("query"), step.input.get("body")
    return step.input


def with_declared_failures(trace: Trace, tools: Mapping[str, ToolFacts]) -> Trace:
    """Applies `failed_when`, so that every check sees the same calls as failed. One that matches gets `failed`.

    One that has the pattern's fields and does not match gets their names as `cleared_fields`.
    """
    patterns = {name: facts.failed_when for name, facts in tools.items() if facts.failed_when is not None}
    if not patterns:
        return trace
    steps = [_marked(s, patterns[s.name]) if s.kind == "tool" and s.name in patterns else s for s in trace.steps]
    return replace(trace, steps=steps)


def _marked(call: Step, pattern: Any) -> Step:
    if call.error or call.fact("unanswered"):
        return call
    fields: list[str] = []
    if isinstance(pattern, dict) and not is_matcher(pattern):
        fields = list(pattern)
        pattern = {"$subset": pattern}
    if Match("tool", output=pattern).matches(call):
        return replace(call, meta={**(call.meta or {}), "failed": True})
    result = parse_json(call.output)
    if all(isinstance(result, dict) and field in result for field in fields):
        return replace(call, meta={**(call.meta or {}), "cleared_fields": fields})
    return call
