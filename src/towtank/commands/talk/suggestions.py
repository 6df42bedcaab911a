"""The forms in which a person answers a call, filled in with likely values."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from towtank.commands.calls import has_read_verb
from towtank.commands.survey.examples import TEXT, Schema, example, fields, realistic_arguments, type_of
from towtank.core.fault import faults_for
from towtank.core.messages import forced_tool, wanted_schema
from towtank.core.script import ScriptedCall
from towtank.core.suite import Suite
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, as_text, parse_json, plain
from towtank.intercept.real_calls import PLACEHOLDER

Form = dict[str, Any]
"""A `value`, and the `fields` that a page shows of it."""
_MOST_RESULTS = 4
_ID = re.compile(r"(?<![A-Za-z0-9_.-])[A-Za-z#_-]*[0-9][A-Za-z0-9_-]*(?![.,][0-9])")
_NAMES_AN_ID = re.compile(r"(?i)(?:id|number|no|code|号)$")
_NAMES_FREE_TEXT = re.compile(r"(?i)query|question|text|message|input|request|task|reason|content|prompt|topic")
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}


def suggestions_for(step: Step, trace: Trace, suite: Suite, original: Step | None) -> dict[str, Any]:
    """For a call that waits. `original` is the same call in the trace that was forked."""
    faults = [{"name": fault.name, "needs_answer": fault.needs_result} for fault in faults_for(step.kind)]
    if step.kind == "model":
        return {"faults": faults, **_for_model(step, trace, suite, original)}
    results = _results(step, trace, suite, original)
    is_unknown = step.kind == "tool" and not (step.name in suite.tools and suite.tools[step.name].effect)
    return {
        "faults": faults,
        "results": [form_of(result) for result in results],
        "may_only_read": is_unknown and has_read_verb(step.name),
    }


def form_of(value: Any, schema: Schema | None = None) -> Form:
    """A list is one field. So is an object whose members the schema does not name."""
    schema = schema or _schema_of(value)
    shown = []
    # What the value lacks is optional, and gets an empty field.
    whole = example(schema) | value if isinstance(value, dict) and type_of(schema) == "object" else value
    for field in fields(schema, whole):
        has_members = isinstance(field.value, dict) and field.value and field.schema.get("properties")
        if has_members or any(isinstance(key, int) for key in field.path):
            continue
        described: dict[str, Any] = {key: field.schema[key] for key in ("description", "enum") if key in field.schema}
        shown.append(described | {"path": field.path, "type": type_of(field.schema), "required": field.required})
    return {"value": value, "fields": shown}


def scripted_calls(suite: Suite) -> list[ScriptedCall]:
    replies = [reply for case in suite.cases for reply in case.scripted_replies()]
    return [call for reply in replies for call in (reply.forever or reply).call]


def _schema_of(value: Any) -> Schema:
    if isinstance(value, dict):
        members = {name: _schema_of(member) for name, member in value.items()}
        return {"type": "object", "properties": members, "required": list(members)}
    return {"type": _TYPES.get(type(value))}


def _for_model(step: Step, trace: Trace, suite: Suite, original: Step | None) -> dict[str, Any]:
    request = step.input if isinstance(step.input, dict) else {}
    said = [as_text(each.input) for each in reversed(trace.of_kind("user"))]
    prompt = "\n".join(as_text(message.get("content") or "") for message in reversed(request.get("messages", ())))
    known = _known_values(trace, suite)
    schemas, tools = {}, []
    for tool in request.get("tools", ()):
        schema = schemas[tool["name"]] = {"type": "object", **(tool.get("parameters") or {})}
        description = tool.get("description") or ""
        args = realistic_arguments(schema, prompt, known | _told(schema, said, known), description)
        tools.append({"name": tool["name"], "description": description, "form": form_of(_worded(args, said), schema)})
    before = original.output if original and isinstance(original.output, dict) else {}
    calls = [
        {"name": call["name"], "form": form_of(call["args"], schemas.get(call["name"]))}
        for call in before.get("tool_calls") or ()
    ]
    structured = None
    if wanted := wanted_schema(request.get("params")):
        given = parse_json(before.get("text"))
        structured = form_of(given if isinstance(given, dict) else _worded(example(wanted), said), wanted)
    text = before.get("text") or ""
    return {"tools": tools, "forced": forced_tool(request), "structured": structured, "text": text, "calls": calls}


def _known_values(trace: Trace, suite: Suite) -> dict[str, Any]:
    """By name: the arguments in the suite's scripts, and over them what this talk's calls had and gave."""
    values = [call.args for call in reversed(scripted_calls(suite))]
    for call in trace.tool_calls:
        values += [call.input, parse_json(call.output)]
    members = (member for value in values if isinstance(value, dict) for member in value.items())
    return {name: member for name, member in members if isinstance(member, str | int)}


def _told(schema: Schema, said: Sequence[str], known: dict[str, Any]) -> dict[str, str]:
    """The ids that the user has given, latest first.

    One is for `order_id` if it follows the word "order", if it looks like the known one, or if there is no other.
    """
    names = [name for name in schema.get("properties") or () if _NAMES_AN_ID.search(name)]
    ids = [id for text in said for id in _ID.findall(text) if len(id) > 1]
    told = {}
    for name in names:
        noun = re.escape(_NAMES_AN_ID.sub("", name).strip("_") or name)
        fitting = [id for text in said for id in re.findall(rf"(?i:{noun})\D{{0,12}}?({_ID.pattern})", text)]
        if name in known:
            fitting += [id for id in ids if _shape(id) == _shape(str(known[name]))]
        elif len(names) == 1:
            fitting += ids
        if fitting:
            told[name] = fitting[0]
    return told


def _shape(id: str) -> str:
    return re.sub(r"\d+", "0", id).lower()


def _worded(args: Any, said: Sequence[str]) -> Any:
    """A question or a reason for which nothing better was found is what the user said."""
    if not (said and isinstance(args, dict)):
        return args
    return {name: said[0] if value == TEXT and _NAMES_FREE_TEXT.search(name) else value for name, value in args.items()}


def _results(step: Step, trace: Trace, suite: Suite, original: Step | None) -> list[Any]:
    distinct = {as_text(result): result for result in _likely_results(step, trace, suite, original)}
    return list(distinct.values())[:_MOST_RESULTS] or [PLACEHOLDER if step.kind == "tool" else {}]


def _likely_results(step: Step, trace: Trace, suite: Suite, original: Step | None) -> Iterator[Any]:
    earlier = [each for each in reversed(trace.steps) if (each.kind, each.name) == (step.kind, step.name)]
    for each in filter(None, (original, *earlier)):
        if each.output is not None and not each.error:
            yield each.output.get("body") if each.kind == "http" else each.output
    for stub in (*suite.stubs, *(stub for case in suite.cases for stub in case.stubs)):
        if stub.returns is not UNSET and not stub.typed and stub.tool != "*" and stub.match.is_about(step):
            yield plain(stub.returns)
    facts = suite.tools.get(step.name)
    if facts and isinstance(facts.result, dict):
        yield example(facts.result)
