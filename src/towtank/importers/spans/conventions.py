"""What a span stands for in the GenAI, OpenInference and related conventions, and what in it is not understood."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from towtank.core.messages import Message
from towtank.core.sentences import msg
from towtank.core.trace import Kind, Step, Unread
from towtank.core.values import as_text, is_number, parse_json
from towtank.importers.columns import first, without
from towtank.importers.messages import LoggedMessage, logged_arguments, logged_result
from towtank.importers.spans.fields import is_amount, mapping
from towtank.importers.spans.messages import answered_messages, as_sent, numbered, sent_messages
from towtank.importers.unknown_fields import AlreadyRead, decoded, has_unknown_call, unread_fields
from towtank.protocols.otlp import Span
from towtank.protocols.usage import read_usage

_ROUTE = "towtank.route"
_KIND_KEYS = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind", "gen_ai.span.kind")
_MODEL_WORDS = ("llm", "chat", "text_completion", "generate_content", "call_llm", "generation", "completion")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(_MODEL_WORDS, "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
}
_ARGUMENTS = ("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gcp.vertex.agent.tool_call_args", "tool_arguments")
_RESULTS = ("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "tool_response", "gen_ai.output")
_TOKENS = {
    "prompt_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "completion_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "total_tokens": ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total"),
    "reasoning_tokens": (
        *("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"),
        "llm.token_count.completion_details.reasoning",
    ),
    "cached_tokens": (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("gen_ai.usage.details.cache_read_tokens", "llm.token_count.prompt_details.cache_read"),
    ),
    "cache_write_tokens": (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.details.cache_write_tokens"),
        "llm.token_count.prompt_details.cache_write",
    ),
    "ephemeral_1h_input_tokens": ("towtank.usage.cache_write_1h_tokens",),
}
_NAME_PREFIX = re.compile(r"^(execute_tool|invoke_agent|agent_run|running tool:|tools/call) +")

# Kinds of span that are neither a model's answer, a tool nor an agent.
_OTHER_KINDS = re.compile(
    r"chain|span|event|unknown|retriev(er|al)|embeddings?|rerank(er)?|guardrail(_check)?|evaluator|prompt|parser|task"
    r"|step|entry|(invoke_)?workflow|create_agent|agent_handoff|transcription|speech|execute_event_loop_cycle"
    r"|invoke_(graph|swarm)"
)
# What the conventions define. The messages and calls among these have their own readers.
_CONVENTIONAL = re.compile(
    r"(gen_ai|llm|input|output|ai|tool|tool_call|traceloop|openinference|gcp\.vertex|mcp|towtank|retrieval|embedding"
    r"|reranker|http|url|db|rpc|code|exception|otel|logfire|pydantic_ai)\."
)
_OF_REQUEST = re.compile("input|prompt|request|definitions|parameters|schema")
_CONVENTIONAL_EVENTS = re.compile(r"gen_ai\.|exception$")


@dataclass(eq=False)
class Activity:
    """A step in the making. `input` and `output` are None where the span does not hold them."""

    kind: Kind
    span: Span
    start: int
    end: int
    name: str = ""
    input: Any = None
    output: Any = None
    error: str | None = None
    usage: dict[str, Any] | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    agent: str = ""
    within: "Activity | None" = None
    """The nearest activity among the span's ancestors."""
    asked_by: "Activity | None" = None
    inferred: bool = False
    sent: list[LoggedMessage] = field(default_factory=list)
    answered: list[LoggedMessage] = field(default_factory=list)
    """Of a model, all that was made of its request and its answer."""

    @property
    def messages(self) -> list[Message]:
        """Those of a model's request."""
        return self.input["messages"] if self.input else []

    @property
    def parent(self) -> "Activity | None":
        """The model step that asked for a tool, or else the tool that the activity ran inside."""
        return self.asked_by or self.enclosing("tool")

    def enclosing(self, kind: Kind) -> "Activity | None":
        around = self.within
        while around and around.kind != kind:
            around = around.within
        return around


def read_span(span: Span) -> Activity | None:
    facts = span.attributes
    kind = _kind(span)
    if handoff := _handoff(span, kind):
        return handoff
    if kind is None:
        return None
    activity = Activity(kind, span, span.start, span.end, error=error_of(span))
    activity.agent = as_text(first(facts, "gen_ai.agent.name", "agent.name", "agent_name") or "")
    if kind == "model":
        _read_model(activity, facts)
    elif kind == "tool":
        _read_tool(activity, facts)
    else:
        activity.name = activity.agent or as_text(first(facts, "graph.node.id", "traceloop.entity.name") or "")
        activity.name = activity.name or _NAME_PREFIX.sub("", span.name).strip("[]")
    return activity


def read_route(span: Span) -> Activity | None:
    if (written := span.attributes.get(_ROUTE)) in (None, "", []):
        return None
    parsed = parse_json(written)
    route = parsed if isinstance(parsed, list | dict) and parsed else written
    confidences = parse_json(span.attributes.get(f"{_ROUTE}.confidence"))
    if isinstance(route, list | dict) or confidences is not None:
        ranked = route if isinstance(route, list) else [route]
        route = [dict(entry) if isinstance(entry, dict) else {"name": entry} for entry in ranked]
        for entry, score in zip(route, confidences if isinstance(confidences, list) else [confidences], strict=False):
            if is_number(score) and abs(score) < math.inf:
                entry["confidence"] = score
    name = route[0].get("name", "") if isinstance(route, list) else route
    return Activity("route", span, span.start, span.end, as_text(name), output=route)


def error_of(span: Span) -> str | None:
    """An exception event alone is no failure, since it may have been handled."""
    if span.error is None and not span.attributes.get("error.type"):
        return None
    raised = {event.name: event.attributes for event in span.events}.get("exception", {})
    described = ": ".join(as_text(raised[key]) for key in ("exception.type", "exception.message") if raised.get(key))
    return span.error or described or as_text(span.attributes.get("error.type") or "error")


def _kind(span: Span) -> Kind | None:
    facts = span.attributes
    if method := facts.get("mcp.method.name"):
        return "tool" if method == "tools/call" else None
    if facts.get("gen_ai.tool.name") in ("(merged)", "(merged tools)"):
        return None  # ADK sums up parallel calls in one more span.
    words = [as_text(facts[key]).lower() for key in (*_KIND_KEYS, "llm.request.type") if facts.get(key)]
    words = words or [as_text(facts.get("langfuse.observation.type", "")).lower()]
    if kind := next((_KINDS[word] for word in words if word in _KINDS), None):
        return kind
    if words not in ([""], ["span"]):
        return None
    if first(facts, "gen_ai.tool.name", "ai.toolCall.name"):
        return "tool"
    if first(facts, "gen_ai.request.model", "llm.model_name") and "embed" not in span.name.lower():
        return "model"
    return "agent" if facts.get("agent_name") else None


def _handoff(span: Span, kind: Kind | None) -> Activity | None:
    facts = span.attributes
    target = facts.get("gen_ai.handoff.to_agent")
    if kind == "tool" and span.name.startswith("handoff to "):
        target = span.name.removeprefix("handoff to ")
    elif kind == "tool" and first(facts, "gen_ai.tool.name", "tool.name") == "transfer_to_agent":
        arguments = _arguments(first(facts, *_ARGUMENTS, "input.value"))
        target = arguments.get("agent_name") if isinstance(arguments, dict) and span.error is None else None
    if not target:
        return None
    name, source = as_text(target), {"from": facts.get("gen_ai.handoff.from_agent")}
    return Activity("agent", span, span.start, span.end, name, source, meta={"handoff": True}, agent=name)


def _read_model(model: Activity, facts: Mapping[str, Any]) -> None:
    model.name = as_text(first(facts, "gen_ai.request.model", "llm.model_name", "gen_ai.response.model") or "")
    model.sent, model.answered = sent_messages(model.span), answered_messages(model.span)
    if messages := as_sent(model.sent):
        model.input = {"messages": messages, "tools": _offered(facts), "params": _params(facts)}
        # This tells checks that a log may leave out tools and parameters that were sent.
        model.meta["messages_sent"] = len(messages)
    answers = [message for message in model.answered if message.role == "assistant"]
    text, calls = "".join(message.text for message in answers), [call for each in answers for call in each.calls]
    if calls or text not in ("", "__REDACTED__"):
        model.output = {"text": text, "tool_calls": calls}
    usage = read_usage({name: parse_json(first(facts, *keys)) for name, keys in _TOKENS.items()}) or {}
    # A logger that knows no price writes 0.
    cost = parse_json(first(facts, "gen_ai.usage.cost", "llm.cost.total"))
    if is_amount(cost) and cost:
        usage["cost"] = cost
    model.usage = usage or None


def _offered(facts: Mapping[str, Any]) -> list[dict[str, Any]]:
    listed = parse_json(facts.get("gen_ai.tool.definitions"))
    if not isinstance(listed, list):
        listed = [parse_json(entry.get("tool.json_schema")) for entry in numbered(facts, "llm.tools")]
    tools = [t.get("function", t) for t in listed or numbered(facts, "llm.request.functions") if isinstance(t, dict)]
    return [
        {"name": t["name"], "description": t.get("description") or "", "parameters": parse_json(t.get("parameters"))}
        for t in tools
        if isinstance(t, dict) and "name" in t
    ]


def _params(facts: Mapping[str, Any]) -> dict[str, Any]:
    params = without(mapping(facts.get("llm.invocation_parameters")), "tools")
    return params | {k.removeprefix("gen_ai.request."): v for k, v in facts.items() if k.startswith("gen_ai.request.")}


def _read_tool(tool: Activity, facts: Mapping[str, Any]) -> None:
    name = first(facts, "gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
    tool.name = as_text(name or _NAME_PREFIX.sub("", tool.span.name))
    events = {event.name: event.attributes for event in tool.span.events}
    arguments = first(facts, *_ARGUMENTS, "ai.toolCall.args", "input.value", "traceloop.entity.input")
    tool.input = _arguments(events.get("gen_ai.tool.message", {}).get("content") if arguments is None else arguments)
    result = first(facts, *_RESULTS, "ai.toolCall.result", "output.value", "traceloop.entity.output")
    result = events.get("gen_ai.choice", {}).get("message") if result is None else result
    tool.output = None if result == "__REDACTED__" else logged_result(result)
    call_id = first(facts, "gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
    message = parse_json(result)
    if isinstance(message, dict) and message.get("type") == "tool":
        message = message.get("data", message)
    if isinstance(message, dict) and {"content", "tool_call_id"} <= message.keys():  # LangChain's ToolMessage
        tool.output, call_id = message["content"], call_id or message["tool_call_id"]
        tool.error = tool.error or (as_text(tool.output) if message.get("status") == "error" else None)
    if result == "{}" and facts.get("gcp.vertex.agent.tool_call_args") == "{}":
        tool.input = tool.output = None  # ADK writes these when content capture is off.
    if call_id:
        tool.meta["call_id"] = as_text(call_id)


def _arguments(written: Any) -> Any:
    if written is None or written == "__REDACTED__":
        return None
    arguments = logged_arguments(written)
    if isinstance(arguments, dict) and isinstance(arguments.get("kwargs"), dict) and "args" in arguments:
        # A decorator's view of the call. Arguments passed by position have lost their names.
        return None if arguments["args"] else arguments["kwargs"]
    return arguments


def unread_in_spans(spans: Iterable[Span], read: Sequence[Activity], kept: Sequence[Activity]) -> list[Activity]:
    """`read` has an activity for each span that was recognised, and `kept` those that become steps."""
    messages = [message for model in read for message in as_sent(model.sent + model.answered)]
    steps = [Step(0, each.kind, each.name, each.input, each.output) for each in (*read, *kept) if each.kind != "model"]
    known = AlreadyRead(messages, steps)
    has_calls = any(each.kind == "tool" for each in kept)
    activities = {id(each.span): each for each in read if each.kind != "route"}
    found: list[Activity] = []
    for span in spans:
        activity = activities.get(id(span))
        unread = list(_in_attributes(span, activity, known))
        if activity and activity.kind == "model":
            unread += _in_messages(activity, known, has_calls)
        for each in unread:
            # Requests repeat the conversation, and spans each other.
            if each.value is None or all(each.value != other.output for other in found):
                found.append(Activity("unread", span, span.end, span.end, inferred=True, **each.step_fields()))
    return found


def _in_messages(model: Activity, known: AlreadyRead, has_calls: bool) -> Iterator[Unread]:
    for message in model.sent:
        yield from (each._replace(could_be=["model"]) for each in message.unread)
    for message in model.answered:
        is_own = message.role in ("assistant", "") and not message.is_envelope
        # A role alone is what remains when content capture is off.
        yield from (each for each in message.unread if message.other_fields or each.value != {"role": "assistant"})
        is_lost = model.output is None and not model.error
        yield from unread_fields(message.other_fields, message.source, known, any_wording=is_lost, in_message=is_own)
        if message.role not in ("", "assistant", "tool", "user", "system") and message.text:
            yield Unread(
                msg("message_unknown_role", "a message of an unknown role in {source}", source=message.source),
                message.text,
                ["reply", "tool"],
            )
        # A harness that parses such text and traces its tools has a span for the call.
        if message.writes_a_call and not has_calls:
            yield Unread(
                msg("call_written_in_text", "a call written in the text of {source}", source=message.source),
                message.text,
                ["tool"],
            )


def _in_attributes(span: Span, activity: Activity | None, known: AlreadyRead) -> Iterator[Unread]:
    facts, source = span.attributes, msg("noun_the_span", 'the span "{name}"', name=span.name)
    kinds = [as_text(facts[key]).lower() for key in (*_KIND_KEYS, "langfuse.observation.type") if facts.get(key)]
    # `read_span` passes over MCP's other methods and ADK's summary of parallel calls on purpose.
    is_passed_over = "mcp.method.name" in facts or as_text(facts.get("gen_ai.tool.name")).startswith("(merged")
    if activity is None and kinds and not (is_passed_over or _OTHER_KINDS.fullmatch(kinds[0])):
        yield Unread(msg("span_of_kind", '{source}, of the kind "{kinds}"', source=source, kinds=kinds[0]))
        return
    fields: dict[str, Any] = {key: value for key, value in facts.items() if not _CONVENTIONAL.match(key)}
    fields |= {
        f"event {each.name}": dict(each.attributes) for each in span.events if not _CONVENTIONAL_EVENTS.match(each.name)
    }
    # Langfuse copies the root's attributes into the trace's metadata.
    fields["metadata"] = mapping(facts.get("metadata")) | {"attributes": None}
    if activity is None:
        fields |= {key: facts[key] for key in ("tool.name", "tool_call.function.name") if key in facts}
    yield from unread_fields(fields, source, known)
    if activity and activity.kind == "model":
        # The conventions grow, and instrumentations put attributes of their own under the same prefixes.
        for key, value in facts.items():
            if key not in fields and not _OF_REQUEST.search(key) and has_unknown_call(value, known):
                yield Unread(
                    msg("call_in_attribute", 'a call in the attribute "{key}" of {source}', key=key, source=source),
                    value,
                    ["tool"],
                )
    if activity is None or activity.kind == "agent":
        returned = decoded(facts.get("output.value"))
        # What a part of the program returns is no text for the user, but it may tell of a call.
        if has_unknown_call(returned, known):
            yield Unread(msg("call_in_output", "a call in the output of {source}", source=source), returned, ["tool"])
        if isinstance(returned, dict) and not span.parent_id:
            texts = {key: value for key, value in returned.items() if isinstance(value, str)}
            yield from unread_fields(texts, msg("noun_the_output", "the output of {source}", source=source), known)
