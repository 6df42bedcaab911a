"""Building a trace from the spans of one conversation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from towtank.core.sentences import msg
from towtank.core.trace import Trace, Unread
from towtank.core.values import as_text, parse_json
from towtank.importers.columns import first
from towtank.importers.spans.conventions import Activity, error_of, read_span
from towtank.importers.spans.fields import mapping
from towtank.importers.spans.messages import answered_messages, as_sent, sent_messages
from towtank.importers.spans.tree import SpanTree, as_step, undecidable_tools
from towtank.importers.traces import StepBuilder
from towtank.importers.unknown_fields import decoded
from towtank.protocols.otlp import JSON, STEP, TURN, Span
from towtank.protocols.reading import MISSHAPEN, split_thought
from towtank.store.formats import EXPORTED_TURN
from towtank.store.records import read_trace

_SESSION = ("gen_ai.conversation.id", "session.id", "langfuse.session.id")
_FACTS = {"session": _SESSION, "user": ("user.id", "enduser.id", "langfuse.user.id")}
_LONGEST_LABEL = 200
_LOST_ROOT = Unread(
    msg("parent_span_missing", "the span that this turn's calls belong to, which the export lacks"), anywhere=True
)


def conversations_of(spans: Iterable[Span]) -> list[list[Span]]:
    """Spans grouped by trace id, with the traces of one conversation joined, in order of start."""
    ordered = sorted(spans, key=lambda span: span.start)
    sessions: dict[str, str] = {}
    for span in ordered:
        if session := first(span.attributes, *_SESSION):
            sessions.setdefault(span.trace_id, f"session {as_text(session)}")
    groups = defaultdict(list)
    for span in ordered:
        groups[sessions.get(span.trace_id, span.trace_id)].append(span)
    return list(groups.values())


def facts_of(spans: list[Span]) -> dict[str, Any]:
    """What a row of a log would say of this conversation. Earlier spans win, so that the root's word stands."""
    known = {span.span_id for span in spans}
    roots = [span for span in spans if span.parent_id not in known]
    facts: dict[str, Any] = {"id": spans[0].trace_id}
    if times := [span.end - span.start for span in roots if span.start]:
        facts["latency"] = max(times) / 1e9
        facts["time"] = min(span.start for span in roots if span.start) / 1e9
    for span in (*roots, *spans):
        found = {name: first(span.attributes, *keys) for name, keys in _FACTS.items()}
        for name, value in (*found.items(), *mapping(span.attributes.get("metadata")).items()):
            if value is not None:
                facts.setdefault(name, value)
    short = {key: v for root in roots for key, v in root.attributes.items() if len(as_text(v)) <= _LONGEST_LABEL}
    return short | facts


def trace_from_spans(spans: Iterable[Span]) -> Trace:
    """The spans of one conversation as a trace, in which each trace id is a turn."""
    tree = SpanTree(spans)
    began = min((root.start for root in tree.roots if root.start), default=0)

    def seconds(time: int) -> float | None:
        return round((time - began) / 1e9, 6) if time else None

    turns: dict[str, tuple[list[Span], list[Activity]]] = {}
    for root in sorted(tree.roots, key=lambda root: root.start):
        turns.setdefault(root.trace_id, ([], []))[0].extend(tree.below[id(root)])
    for activity in tree.activities:
        turns[activity.span.trace_id][1].append(activity)

    built = StepBuilder()
    ids: dict[Activity | None, int] = {}
    observed = tree.observed() | {"user", "reply"}
    for members, activities in turns.values():
        built.turn += 1
        start, end = seconds(members[0].start), seconds(max(span.end for span in members))
        if (said := user_text(members, activities)) is None:
            observed.discard("user")
        built.add("user", input=said, start=start, end=start)
        for activity in activities:
            ids[activity] = len(built.steps) + 1
            place = {"id": ids[activity], "parent": ids.get(activity.parent), "turn": built.turn}
            built.steps.append(as_step(activity, start=seconds(activity.start), end=seconds(activity.end), **place))
        if _lacks_its_root(members, activities):
            built.add_unread(_LOST_ROOT)
        last = max((a for a in activities if a.kind == "model"), key=lambda model: model.end, default=None)
        text = _reply_text(members, last)
        error = error_of(members[0]) if text is None else None
        if text is None and error is None:
            observed.discard("reply")
        else:
            built.add("reply", output=text, error=error, agent=last.agent if last else "", start=end, end=end)
    blind_tools = frozenset(tree.blind_tools | undecidable_tools(built.steps))
    return Trace(tuple(built.steps), frozenset(observed), blind_tools=blind_tools)


def exported_trace(spans: list[Span]) -> Trace | None:
    """The trace in spans that towtank exported, or None. If some were lost, the rest cannot show an absence."""
    try:
        turns = [parse_json(span.attributes[TURN]) for span in spans if TURN in span.attributes]
        if not turns or any(turn["version"] != EXPORTED_TURN.version for turn in turns):
            return None
        steps = {step["id"]: step for turn in turns for step in turn["steps"]}
        for facts in (span.attributes for span in spans if STEP in span.attributes):
            step = dict(parse_json(facts[STEP]))
            for side in ("input", "output"):
                value = facts.get(f"{side}.value")
                step[side] = parse_json(value) if facts.get(f"{side}.mime_type") == JSON else value
            steps[step["id"]] = step
        seen = turns[0] if len(steps) == turns[0]["total"] else {"observed": ()}
        return read_trace(seen | {"steps": [steps[id] for id in sorted(steps)]})
    except MISSHAPEN:
        return None


def _lacks_its_root(members: list[Span], activities: list[Activity]) -> bool:
    """A request's own span may have its parent in another service. A call that has lost its parent shows a gap."""
    ids = {span.span_id for span in members}
    calls = {activity.span.span_id for activity in activities if activity.kind in ("model", "tool")}
    return all(span.parent_id and span.span_id in calls for span in members if span.parent_id not in ids)


def user_text(spans: list[Span], activities: list[Activity]) -> str | None:
    """`spans` has parents first. Frameworks wrap the user's words in a prompt, so the outermost span is asked first."""
    for span in _outer(spans):
        given = first(span.attributes, "input.value", "traceloop.entity.input")
        if _is_prose(given):
            return str(given)
        if said := [m["content"] for m in as_sent(sent_messages(span)) if m["role"] == "user" and m["content"]]:
            return said[-1]
    for model in (activity for activity in activities if activity.kind == "model"):
        if asked := [m["content"] for m in model.messages if m["role"] == "user" and m["content"]]:
            return str(asked[-1])
    return None


def _reply_text(spans: list[Span], last_model: Activity | None) -> str | None:
    outer = list(_outer(spans))
    for span in outer:
        given = first(span.attributes, "final_result", "output.value", "traceloop.entity.output")
        if _is_prose(given):
            return split_thought(str(given))[1]
    if last_model and last_model.output and not last_model.output["tool_calls"]:
        return str(last_model.output["text"])
    for span in outer:
        answers = as_sent(answered_messages(span))
        if answers and answers[-1]["role"] == "assistant" and answers[-1]["content"]:
            return answers[-1]["content"]
    return None


def _outer(spans: list[Span]) -> Iterator[Span]:
    """The spans that last for nearly the whole turn. A shorter one speaks only for a part of it."""
    longest = max(span.end - span.start for span in spans)
    for span in (span for span in spans if span is spans[0] or span.end - span.start > longest * 0.95):
        activity = read_span(span)
        if activity and activity.kind != "agent":
            return
        yield span


def _is_prose(value: object) -> bool:
    if not isinstance(value, str) or value in ("", "__REDACTED__") or value.startswith("{'"):
        return False
    return decoded(value) is value and parse_json(value) is not None
