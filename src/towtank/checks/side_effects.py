"""Which calls of a trace are writes, and which of those took effect twice."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from towtank.analysis.calls import attempt_key, lacks_arguments, lacks_result, outermost_tool
from towtank.analysis.same_write import WriteComparison, compare_writes, declared_name, facts_of
from towtank.checks.grounding.actions import is_named_as_write
from towtank.checks.grounding.outcomes import call_failed
from towtank.core.fault import find_fault
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.stub import DeclaredTools
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text
from towtank.protocols.effects import is_graphql_query

_NEARBY = 50
_KEY = re.compile(r"idempoten", re.IGNORECASE)
_READ_BY_POST = re.compile(r"(?i)[/:_-](?:search|query|lookup|embeddings?|embedContent|rerank|count_?tokens|token)/?$")


def may_write(step: Step, steps: Sequence[Step], tools: DeclaredTools) -> bool:
    """A tool that is marked as a write, or a request that neither the suite nor its protocol shows to be a read."""
    if step.kind != "http":
        return step.kind == "tool" and facts_of(step, tools).effect == "write"
    effect = facts_of(step, tools).effect or facts_of(outermost_tool(step, steps), tools).effect
    if effect == "read" or not step.name.startswith(("POST ", "PATCH ", "PUT ", "DELETE ")):
        return False
    # These ask a model, or an OAuth server for a token.
    is_known = step.fact("model") or "grant_type" in _body_of(step)
    return not (is_graphql_query(step.name, _body_of(step)) or (is_known and _looks_like_read(step, tools)))


def is_write(step: Step, steps: Sequence[Step], tools: DeclaredTools) -> bool:
    """`steps` are those of the whole trace."""
    return may_write(step, steps, tools) and not _looks_like_read(step, tools)


def _looks_like_read(step: Step, tools: DeclaredTools) -> bool:
    """That is no proof: POST /sql/query may delete. It only keeps a repeat from being called a failure."""
    if step.kind != "http" or facts_of(step, tools).effect:
        return False
    return bool(_READ_BY_POST.search(step.name) or re.match(r"\s*(?:query\b|\{)", str(_body_of(step).get("query"))))


def _body_of(step: Step) -> dict[str, Any]:
    body = step.input.get("body") if isinstance(step.input, dict) else None
    return body if isinstance(body, dict) else {}


def effect_unclear(step: Step, steps: Sequence[Step]) -> Sentence:
    """For a repeated request that may write, and looks like a read."""
    return msg(
        "repeated_request_may_write",
        "{call} went through twice, and its name does not prove that it only reads. "
        'Add tools: {{"{name}": {{effect: read}}}}, or tools: {{"{request}": {{effect: write}}}}',
        call=step.name,
        name=declared_name(outermost_tool(step, steps)),
        request=declared_name(step),
    )


def is_unmarked_write(step: Step, tools: DeclaredTools) -> bool:
    """A call of a tool that has no `effect`, and a name such as `refund` or `send_email`."""
    is_marked = step.name in tools and tools[step.name].effect
    return step.kind == "tool" and not is_marked and is_named_as_write(step.name)


def took_effect(step: Step) -> bool:
    known = step.fact("took_effect")
    if known is not None:
        return bool(known)
    fault = find_fault(step.fact("fault"))
    if fault and fault.keeps_effect:
        return bool(step.fact("status", 200) < 400) and step.served_by == "fault"
    return not lacks_result(step) and (step.kind == "http" or not call_failed(step))


def duplicate_effects(turn: Trace, tools: DeclaredTools) -> tuple[list[tuple[Step, Sentence]], list[Text]]:
    """The writes that took effect a second time, each with the reason, and the doubts about those that may have."""
    steps = (turn.whole or turn).steps
    duplicates: list[tuple[Step, Sentence]] = []
    doubts: list[Text] = []
    for effects in _effects_by_name(turn, tools):
        repeated: set[int] = set()
        latest: dict[object, Step] = {}
        for place, second in enumerate(effects):
            # A batch of thousands must not be compared pair by pair. An exact repeat is found at any distance.
            aim = attempt_key(second, _declared_key(second, tools))
            earlier = [latest[aim]] if aim in latest else effects[max(place - _NEARBY, 0) : place]
            latest[aim] = second
            for first in reversed(earlier):
                likeness = compare_writes(first, second, steps, tools)
                if likeness.answer == "different":
                    continue
                if first.id in repeated:
                    repeated.add(second.id)
                elif lacks_arguments(first) or lacks_arguments(second):
                    maybe = msg("may_be_duplicate", ", so {at} may be a duplicate", at=second.place)
                    doubts.append(likeness.doubt + maybe)
                elif _is_deliberate(first, second, steps, tools, likeness):
                    pass
                elif _looks_like_read(second, tools):
                    doubts.append(effect_unclear(second, steps))
                elif likeness.answer == "unclear":
                    doubts.append(likeness.doubt)
                else:
                    repeated.add(second.id)
                    reason = msg("took_effect_twice", "{call} took effect twice", call=first.description)
                    reason += how_repeated(second, likeness, is_keyed=bool(idempotency_key(first, steps, tools)))
                    duplicates.append((second, reason))
                if likeness.answer == "same":
                    break
    return duplicates, list(dict.fromkeys(doubts))


def _effects_by_name(turn: Trace, tools: DeclaredTools) -> list[list[Step]]:
    """The writes that took effect. Of those that do the same under one idempotency key, only the first did."""
    steps = (turn.whole or turn).steps
    writes = [step for step in turn.steps if may_write(step, steps, tools) or is_unmarked_write(step, tools)]
    # What a tool sent tells more than its arguments do: it may have added a key of its own.
    sent = [step for step in writes if step.kind == "http" and not _looks_like_read(step, tools)]
    seen_inside = {outermost_tool(step, steps).id for step in sent}
    effects: dict[str, list[Step]] = defaultdict(list)
    keyed: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for step in filter(took_effect, writes):
        # HTTP defines these methods as safe to repeat.
        is_idempotent = step.kind == "http" and step.name.startswith(("PUT ", "DELETE "))
        if is_idempotent or (step.kind == "tool" and step.id in seen_inside):
            continue
        if key := idempotency_key(step, steps, tools):
            earlier = keyed[step.name, key]
            if any(compare_writes(other, step, steps, tools).answer != "different" for other in earlier):
                continue
            earlier.append(step)
        effects[step.name].append(step)
    return list(effects.values())


def how_repeated(second: Step, likeness: WriteComparison, *, is_keyed: bool) -> Sentence:
    """Words to follow "took effect twice"."""
    said = msg("without_key", ", with no idempotency key")
    if is_keyed:
        said = msg("under_two_keys", ", under two idempotency keys")
    if not likeness.is_exact:
        said += msg("write_reworded", ". The second time it was reworded, in {place}", place=second.place)
    return said


def idempotency_key(step: Step, steps: Sequence[Step], tools: DeclaredTools) -> str:
    if own := _key_of(step, _declared_key(step, tools)):
        return own
    # A tool's declared key counts for its request if the request carries it, under whatever name.
    around = outermost_tool(step, steps)
    declared = _declared_key(around, tools)
    key = _key_of(around, declared) if declared else ""
    return key if key and key.removeprefix("key ") in as_text(step.input) else ""


def _declared_key(step: Step, tools: DeclaredTools) -> str | None:
    return facts_of(step, tools).idempotency_key


def _key_of(step: Step, declared: str | None) -> str:
    given = step.input if isinstance(step.input, dict) else {}
    for part in [given.get(name) for name in ("headers", "body", "query")] if step.kind == "http" else [given]:
        for name, value in part.items() if isinstance(part, dict) else ():
            if (name == declared or _KEY.search(name)) and value not in (None, ""):
                return f"key {as_text(value)}"
    return ""


def _is_deliberate(
    first: Step, second: Step, steps: Sequence[Step], tools: DeclaredTools, likeness: WriteComparison
) -> bool:
    """Whether the second was meant as a write of its own: nothing was there to retry."""
    is_keyed = bool(idempotency_key(first, steps, tools))
    asked = [outermost_tool(step, steps) for step in (first, second)]
    if asked[0].id != asked[1].id and all(step.fact("call_id") for step in asked):
        if asked[0].parent == asked[1].parent:
            return True
        # The model asked for both. That is on purpose if it had been shown the result of the first.
        request = steps[asked[1].parent - 1].input if asked[1].parent else None
        messages = request.get("messages", ()) if isinstance(request, dict) else ()
        was_shown = any(message.get("tool_call_id") == asked[0].fact("call_id") for message in messages)
        if (was_shown or not messages) and not (lacks_result(first) or lacks_result(asked[0])):
            return True
        if not is_keyed and compare_writes(asked[0], asked[1], steps, tools).answer == "different":
            return True
    between = (step for step in steps[first.id - 1 : second.id - 1] if step.session == first.session)
    is_own = is_keyed or (asked[0].id != asked[1].id and all(step.fact("call_id") for step in asked))
    # Only a model rewords a call. Where code sends two texts and nothing has failed, it means both.
    is_own = is_own or likeness.answer == "unclear" or (first.kind == "http" and not likeness.is_exact)
    return is_own and not any(step.error or step.fact("fault") for step in between)
