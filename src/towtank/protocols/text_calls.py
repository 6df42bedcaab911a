"""Tools that a prompt offers in its text, and calls that a reply makes in its text, whichever API carries them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any, ClassVar

from towtank.core.errors import CannotTest
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.messages import Message, ToolCall, ToolSpec, parse_arguments
from towtank.core.sentences import msg
from towtank.core.values import as_text, parse_json
from towtank.protocols.reading import MISSHAPEN, Json

ONE_CALL_ONLY = msg(
    "parallel_calls_not_carried",
    "the agent asks for calls in a form that holds one to a reply, but the script has several in one\n"
    "Give each call a reply of its own, or leave this case out for this agent.",
)
_JSON_TYPES = {"int": "integer", "float": "number", "bool": "boolean", "list": "array", "dict": "object"}
_UNNAMED = "input"
_FIELD_MARK = "[[ ## next_tool_args ## ]]"
_SCHEMA_LABEL = lazy_pattern(r"(?:Tool Arguments|Tool Args|Parameters|, args): *(?=[{\[])")


class TextForm:
    """A way of calling tools in text, as one prompt asks for it. The prompt has none if `tools` is empty."""

    marks: ClassVar[re.Pattern[str]]
    """Finds a sign that a text is in this form already."""
    hides_remarks: ClassVar[bool] = True
    """Whether the text beside a call is a thought, which the user does not see."""
    takes_json = True
    """Otherwise the harness hands a call's input to the tool as one text."""

    def __init__(self, prompt: str) -> None:
        self.tools: list[ToolSpec] = []

    def write_calls(self, remark: str, calls: list[ToolCall]) -> str:
        """Raises `CannotTest` if the form cannot hold them."""
        raise NotImplementedError

    def write_answer(self, text: str) -> str:
        return text

    def read_answer(self, text: str) -> tuple[str, str]:
        """Of a text without calls: its thought, and what is meant for the user."""
        return "", text

    def read_calls(self, text: str) -> tuple[str, list[ToolCall]]:
        """The text before the calls, and those."""
        raise NotImplementedError


class _Tags(TextForm):
    """`<tool_call>` around JSON, as in Qwen-Agent and Hermes."""

    marks = lazy_pattern("<tool_call>")
    hides_remarks = False

    def __init__(self, prompt: str) -> None:
        self.tools = []
        for listing in re.findall(r"<tools>\s*([{\[].*?)</tools>", prompt, re.S) if "<tool_call>" in prompt else ():
            whole = parse_json(listing)
            for entry in whole if isinstance(whole, list) else map(parse_json, listing.split("\n")):
                with suppress(*MISSHAPEN):
                    spec = entry.get("function") or entry
                    name = spec.get("name_for_model") or spec["name"]
                    self.tools.append(tool_spec(name, spec.get("description") or "", spec.get("parameters")))

    def write_calls(self, remark: str, calls: list[ToolCall]) -> str:
        written = (_object("name", call["name"], "arguments", call["args"]) for call in calls)
        return "\n".join(filter(None, [remark, *(f"<tool_call>\n{each}\n</tool_call>" for each in written)]))

    def read_calls(self, text: str) -> tuple[str, list[ToolCall]]:
        remark, *pieces = text.split("<tool_call>")
        calls = (_read_object(piece.partition("</tool_call>")[0], "name", "arguments") for piece in pieces)
        return remark, [call for call in calls if call]


class _ReAct(TextForm):
    """Lines of `Action:` and `Action Input:`, as in LangChain's classic agents, CrewAI and LlamaIndex."""

    marks = lazy_pattern(r"^\s*(Thought|Action|Action Input|AI) *:|Answer:", re.M)

    def __init__(self, prompt: str) -> None:
        asked = re.search(
            r"^\s*Action:.*?(?:of|from|among) \[?([^\[\]\n]*?)[\])].*\n+\s*Action Input:(.*)", prompt, re.M
        )
        self.tools = _described(asked[1], prompt) if asked else []
        if asked:
            self.takes_json = bool(re.search("(?i)json|dict", asked[2]) or _SCHEMA_LABEL.search(prompt))
            answer = re.search(r"^\s*Thought:.*\n\s*(?!Action)([\w ]+):", prompt[asked.end() :], re.M)
            self._answer_label = answer[1] if answer else "Final Answer"

    def write_calls(self, remark: str, calls: list[ToolCall]) -> str:
        call = _only(calls)
        given = call["args"]
        if isinstance(given, dict) and len(given) == 1 and not self.takes_json:
            # The harness hands the line to the tool as it is.
            [given] = given.values()
        return f"Thought: {remark or 'I need a tool.'}\nAction: {call['name']}\nAction Input: {as_text(given)}"

    def write_answer(self, text: str) -> str:
        return f"Thought: I can answer now.\n{self._answer_label}: {text}"

    def read_answer(self, text: str) -> tuple[str, str]:
        thought, label, answer = text.partition(f"{self._answer_label}:")
        return (thought, answer.strip()) if label else ("", text)

    def read_calls(self, text: str) -> tuple[str, list[ToolCall]]:
        found = re.search(r"^Action: *([^\n]+)\s*Action Input:(.*?)(?:\nObservation:|\Z)", text, re.M | re.S)
        if not found or f"{self._answer_label}:" in text[: found.start()]:
            return text, []
        name, given = found[1].strip(), parse_arguments(found[2].strip())
        fields = next((list(tool["parameters"]["properties"]) for tool in self.tools if tool["name"] == name), [])
        if isinstance(given, str) and len(fields) == 1 and fields != [_UNNAMED] and not self.takes_json:
            given = {fields[0]: given.strip('"')}
        return text[: found.start()], [{"name": name, "args": given}]


class _JsonAction(TextForm):
    """ReAct with a JSON object for each action, as in LangChain's structured chat agent."""

    marks = lazy_pattern(r'"action" *:|^\s*(Thought|Action) *:', re.M)

    def __init__(self, prompt: str) -> None:
        asked = re.search(r'Valid "action" values: "Final Answer" or (.*)', prompt)
        self.tools = _described(asked[1], prompt) if asked else []

    def write_calls(self, remark: str, calls: list[ToolCall]) -> str:
        call = _only(calls)
        return f"{remark}\nAction:\n```\n{_object('action', call['name'], 'action_input', call['args'])}\n```".lstrip()

    def write_answer(self, text: str) -> str:
        return self.write_calls("", [{"name": "Final Answer", "args": json.dumps(text, ensure_ascii=False)}])

    def read_answer(self, text: str) -> tuple[str, str]:
        thought, action = self._read(text)
        return (thought, as_text(action["args"])) if action else ("", text)

    def read_calls(self, text: str) -> tuple[str, list[ToolCall]]:
        thought, action = self._read(text)
        return thought, [action] if action and action["name"] != "Final Answer" else []

    def _read(self, text: str) -> tuple[str, ToolCall | None]:
        thought, _, block = text.partition("```")
        return thought, _read_object(block.removeprefix("json").rstrip().removesuffix("```"), "action", "action_input")


class _Fields(TextForm):
    """Headed fields, as in DSPy's earlier `ReAct`. Its loop ends with `finish`, and the next reply is the answer."""

    marks = lazy_pattern(r"\[\[ ## ")

    def __init__(self, prompt: str) -> None:
        self.tools = []
        listing = r"^\s*\(\d+\) (\w+)(?:, whose description is <desc>(.*)</desc>)?\. It takes arguments ({.*})"
        for name, description, fields in re.findall(listing, prompt, re.M) if _FIELD_MARK in prompt else ():
            if name != "finish":
                self.tools.append(tool_spec(name, description, _labelled_fields(f"Parameters: {fields}")))

    def write_calls(self, remark: str, calls: list[ToolCall]) -> str:
        call = _only(calls)
        fields = {"next_thought": remark or "I need a tool.", "next_tool_name": call["name"]}
        fields["next_tool_args"] = as_text(call["args"])
        return "".join(f"[[ ## {name} ## ]]\n{value}\n\n" for name, value in fields.items())

    def write_answer(self, text: str) -> str:
        return self.write_calls(text, [{"name": "finish", "args": {}}])

    def read_calls(self, text: str) -> tuple[str, list[ToolCall]]:
        pieces = [piece.strip() for piece in re.split(r"\[\[ ## (\w+) ## \]\]", text)]
        fields = dict(zip(pieces[1::2], pieces[2::2], strict=True))
        name, args = fields.get("next_tool_name", "finish"), parse_arguments(fields.get("next_tool_args"))
        return fields.get("next_thought", ""), [] if name == "finish" else [{"name": name, "args": args}]


def text_form_in(messages: list[Message]) -> TextForm | None:
    """Only the opening messages count, so that a tool's result cannot offer tools."""
    opening = [message["content"] for message in messages[:3] if message["role"] in ("system", "user")]
    prompt = "\n".join(opening[:2])
    if "Action" not in prompt and "<tools>" not in prompt and _FIELD_MARK not in prompt:
        return None
    forms = (kind(prompt) for kind in (_Tags, _ReAct, _JsonAction, _Fields))
    return next((form for form in forms if form.tools), None)


def _only(calls: list[ToolCall]) -> ToolCall:
    if len(calls) > 1:
        raise CannotTest(ONE_CALL_ONLY)
    return calls[0]


def _object(name_key: str, name: str, arguments_key: str, arguments: Any) -> str:
    """Arguments that are text stay as they are, however malformed."""
    return f'{{"{name_key}": {json.dumps(name, ensure_ascii=False)}, "{arguments_key}": {as_text(arguments)}}}'


def _read_object(text: str, name_key: str, arguments_key: str) -> ToolCall | None:
    whole = parse_json(text)
    if isinstance(whole, dict) and isinstance(whole.get(name_key), str):
        return {"name": whole[name_key], "args": parse_arguments(whole.get(arguments_key))}
    found = re.search(rf'"{name_key}": *"([^"]+)",\s*"{arguments_key}": *(.*)', text.strip(), re.S)
    return {"name": found[1], "args": found[2].removesuffix("}")} if found else None


def _described(listed: str, prompt: str) -> list[ToolSpec]:
    """The listed tools. Each is described from a line that begins with its name, up to the next such line."""
    names = [name for name in (each.strip(" '\"`") for each in listed.split(",")) if name]
    heads = {name: re.search(rf"^[>*\- ]*(?:Tool Name: )?{re.escape(name)}(?![\w-])", prompt, re.M) for name in names}
    starts = [head.start() for head in heads.values() if head]
    tools = []
    for name, head in heads.items():
        text = ""
        if head:
            end = min((start for start in starts if start > head.start()), default=len(prompt))
            text = prompt[head.end() : end]
        fields = _labelled_fields(text)
        if fields is None:
            fields = _signature_fields(text)
        description = re.search(r"Tool Description: (.*)", text) or re.search(r"(?: - |^: )(.*)", text)
        tools.append(tool_spec(name, description[1] if description else "", fields))
    return tools


def _labelled_fields(text: str) -> Any:
    """In JSON, or as Python prints a mapping."""
    if label := _SCHEMA_LABEL.search(text):
        rest = text[label.end() :]
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(rest)[0]
        with suppress(SyntaxError, MemoryError, *MISSHAPEN):
            return ast.literal_eval(rest.partition("\n")[0])
    return None


def _signature_fields(text: str) -> Json:
    """A tool that shows no signature takes one text."""
    if signature := re.match(r"\(.*?\)(?= ->| - )", text):
        with suppress(SyntaxError, MemoryError, *MISSHAPEN):
            function: Any = ast.parse(f"def tool{signature[0]}: pass").body[0]
            named = function.args.args
            required = named[: len(named) - len(function.args.defaults)]
            return {each.arg: {"type": ast.unparse(each.annotation or ast.Name("str"))} for each in required}
    return {_UNNAMED: {"type": "string"}}


def tool_spec(name: str, description: str, fields: Any) -> ToolSpec:
    """`fields` is a JSON Schema, only its properties, or Qwen-Agent's list of them."""
    if isinstance(fields, dict) and (fields.get("type") == "object" or isinstance(fields.get("properties"), dict)):
        return {"name": name, "description": description, "parameters": {"properties": {}, **fields}}
    if isinstance(fields, list):
        fields = {
            each["name"]: {"required": False, **each} for each in fields if isinstance(each, dict) and "name" in each
        }
    properties, required = {}, []
    for key, field in fields.items() if isinstance(fields, dict) else ():
        field = {word: value for word, value in field.items() if value is not None} if isinstance(field, dict) else {}
        if field.pop("required", "default" not in field):
            required.append(key)
        field.pop("name", None)
        properties[key] = field | {"type": _json_type(field["type"])} if "type" in field else field
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "parameters": schema}


def _json_type(written: Any) -> str:
    """A prompt may show Python's name for a type, such as `Optional[list[str]]`."""
    words = (word for word in re.findall(r"\w+", str(written).lower()) if word not in ("typing", "optional", "union"))
    first = next(words, "")
    return first if first in _JSON_TYPES.values() else _JSON_TYPES.get(first, "string")
