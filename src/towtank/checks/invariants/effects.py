"""No write takes effect twice."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from towtank.checks.grounding.outcomes import outcome_of
from towtank.checks.invariants.violation import Violation
from towtank.core.attempts import is_spoiled, lacks_arguments, outermost_tool, purpose
from towtank.core.stub import ALTERING_FAULTS, ToolFacts
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text

Facts = Mapping[str, ToolFacts]

_KEY = re.compile(r"idempoten", re.IGNORECASE)
_READ_BY_POST = re.compile(r"(?i)[/:_-](?:search|query|lookup|embeddings?|embedContent|rerank|count_?tokens|token)/?$")


def is_write(step: Step, steps: Sequence[Step], tools: Facts) -> bool:
    """`steps` are those of the whole trace."""
    around = outermost_tool(step, steps)
    effect = tools[around.name].effect if around.name in tools else None
    if step.kind != "http":
        return step.kind == "tool" and step.name in tools and tools[step.name].effect == "write"
    if effect == "read" or _READ_BY_POST.search(step.name):
        return False
    body = step.input.get("body") if isinstance(step.input, dict) else None
    is_graphql_read = isinstance(body, dict) and re.match(r"\s*(?:query\b|\{)", str(body.get("query", "")))
    return step.name.startswith(("POST ", "PATCH ", "PUT ", "DELETE ")) and not is_graphql_read


def took_effect(step: Step) -> bool:
    if (known := step.fact("took_effect")) is not None:
        return bool(known)
    if step.fact("fault") in (*ALTERING_FAULTS, "cut_stream"):
        return bool(step.fact("status", 200) < 400) and step.served_by == "fault"
    return not is_spoiled(step) and (step.kind == "http" or outcome_of(step) != "failed")


def duplicate_effects(turn: Trace, tools: Facts) -> Iterator[Violation]:
    steps = (turn.whole or turn).steps
    writes = [step for step in turn.steps if is_write(step, steps, tools)]
    # What a tool sent tells more than its arguments do: it may have added a key of its own.
    seen_inside = {outermost_tool(step, steps).id for step in writes if step.kind == "http"}
    alike: dict[Any, dict[str, Step]] = defaultdict(dict)
    for step in filter(took_effect, writes):
        is_idempotent = step.kind == "http" and step.name.startswith(("PUT ", "DELETE "))
        if not (is_idempotent or lacks_arguments(step) or (step.kind == "tool" and step.id in seen_inside)):
            declared = tools[step.name].idempotency_key if step.name in tools else None
            key = key_of(step, declared) or key_of_tool_around(step, steps, tools)
            alike[purpose(step, declared)].setdefault(key or f"step {step.id}", step)
    for effects in alike.values():
        for (first_key, first), (_, second) in itertools.pairwise(effects.items()):
            is_keyed = first_key != f"step {first.id}"
            if not _is_deliberate(first, second, steps, is_keyed=is_keyed):
                why = "under two idempotency keys" if is_keyed else "with no idempotency key"
                yield Violation("duplicate_effect", f"{first.describe()} took effect twice, {why}", second.id)
                break


def undecided_effects(turn: Trace, tools: Facts) -> Iterator[str]:
    """A write whose arguments are not in the trace may or may not repeat another of the same tool."""
    steps = (turn.whole or turn).steps
    writes = [step for step in turn.tool_calls if is_write(step, steps, tools) and took_effect(step)]
    times = Counter(step.name for step in writes)
    for step in {step.name: step for step in writes if lacks_arguments(step) and times[step.name] > 1}.values():
        yield f"the trace holds no arguments for {step.place}  {step.describe()}, so it may be a duplicate"


def key_of(step: Step, declared: str | None) -> str:
    given = step.input if isinstance(step.input, dict) else {}
    for part in [given.get(name) for name in ("headers", "body", "query")] if step.kind == "http" else [given]:
        for name, value in part.items() if isinstance(part, dict) else ():
            if (name == declared or _KEY.search(name)) and value not in (None, ""):
                return f"key {as_text(value)}"
    return ""


def key_of_tool_around(step: Step, steps: Sequence[Step], tools: Facts) -> str:
    """A tool's declared key counts for its request if the request carries it, under whatever name."""
    around = outermost_tool(step, steps)
    declared = tools[around.name].idempotency_key if around.name in tools else None
    key = key_of(around, declared) if declared else ""
    return key if key and key.removeprefix("key ") in as_text(step.input) else ""


def _is_deliberate(first: Step, second: Step, steps: Sequence[Step], *, is_keyed: bool) -> bool:
    """Whether the second was meant as a write of its own: nothing was there to retry."""
    asked = [outermost_tool(step, steps) for step in (first, second)]
    if asked[0].id != asked[1].id and all(step.fact("call_id") for step in asked):
        if asked[0].parent == asked[1].parent:
            return True
        # The model asked for both. That is on purpose if it had been shown the result of the first.
        request = steps[asked[1].parent - 1].input if asked[1].parent else None
        messages = request.get("messages", ()) if isinstance(request, dict) else ()
        was_shown = any(message.get("tool_call_id") == asked[0].fact("call_id") for message in messages)
        if (was_shown or not messages) and not (is_spoiled(first) or is_spoiled(asked[0])):
            return True
        if asked[0].input != asked[1].input and not is_keyed:
            return True
    between = (step for step in steps[first.id - 1 : second.id - 1] if step.session == first.session)
    is_own = is_keyed or (asked[0].id != asked[1].id and all(step.fact("call_id") for step in asked))
    return is_own and not any(step.error or step.fact("fault") for step in between)
