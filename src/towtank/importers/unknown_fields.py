"""Tells a log's ordinary metadata from a field that may hold a tool call, or a text that the user saw.

Readers hand over whatever they did not use. Beside a message's content any wording counts, unless its name shows it to
be metadata. Around the messages, where logs keep all kinds of things, a value counts by its shape or its name.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from towtank.core.messages import Message
from towtank.core.sentences import Text, msg
from towtank.core.trace import Step, Unread
from towtank.core.values import as_text, parse_json, show
from towtank.importers.columns import first
from towtank.protocols.reading import calls_in


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NOT_EVENTS = _words(
    "expected expect gold golden truth reference reward task ideal rejected example examples available offered allowed "
    "definition definitions declarations schema choice logprobs history prompt system instructions 期望 预期 标准 参考"
)
"""What should or could have happened, or what the model was told."""
_LABELS = _words(
    "id ids uuid type kind role status state model object version signature fingerprint index at time timestamp date "
    "created updated reason finish level url path agent author sender provider locale language lang hash count tokens "
    "format mime encoding latency duration label category intent topic title tag tags 时间 编号 状态 类型"
)
_METADATA = _words(
    "metadata meta usage cost feedback rating score scores comment comments note notes annotation annotations "
    "citations sources documents context headers config settings options params parameters safety filter metrics "
    "user client device session error exception reasoning thinking thought thoughts evaluation 备注 反馈 评价 评论 思考"
)
_TOOLS = _words("tool toolcall toolcalls 工具")
_ACTS = _TOOLS | _words("function functions call calls action actions invocation invocations observations steps 调用")
_USED = _words("used called invoked executed run")
_SPEECH = _words(
    "reply replies answer answers response responses output outputs completion assistant bot said say spoken "
    "回复 回答 答复"
)
_SPEAKERS = _words("assistant bot")
"""Under these a single word is a name."""
_TEXTS = _words("text content message body value")
_TELLING = _TOOLS | _USED | _SPEECH
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CHINESE_WORDS = [word for word in _NOT_EVENTS | _LABELS | _METADATA | _ACTS | _SPEECH if not word.isascii()]
_WORDING = re.compile(r"[^\W\d_]{2}\S*\s+\S*[^\W_]|[^\W\d_a-zA-Z]{4}")
_IDENTIFIER = re.compile(r"[^\W\d][\w.-]{1,63}")
_DEEPEST = 40


class AlreadyRead:
    """The calls and texts that were read. A field that only repeats them hides nothing."""

    def __init__(self, messages: Iterable[Message] = (), steps: Iterable[Step] = ()) -> None:
        self._messages, self._steps = messages, steps

    @functools.cached_property
    def calls(self) -> list[tuple[str, Any]]:
        calls = [call for message in self._messages for call in message.get("tool_calls", ())]
        ran = [(step.name, step.input) for step in self._steps if step.kind == "tool"]
        return ran + [(call["name"], call["args"]) for call in calls]

    @functools.cached_property
    def text(self) -> str:
        waiting: list[Any] = [(m["content"], m.get("reasoning"), m.get("tool_calls")) for m in self._messages]
        waiting += [(step.name, step.input, step.output) for step in self._steps if step.kind != "unread"]
        texts = []
        while waiting:
            item = waiting.pop()
            if isinstance(item, str):
                texts.append(item)
                item = decoded(item)
            if isinstance(item, dict | list | tuple):
                waiting += item.values() if isinstance(item, dict) else item
        return "\n".join(texts)

    def has_call(self, name: str, written: dict[str, Any]) -> bool:
        values = [decoded(value) for value in written.values()]
        return any(name == known and (not args or args in values) for known, args in self.calls)


def decoded(value: Any) -> Any:
    """The object or array that a text stands for, however often it was encoded. Anything else comes back unchanged."""
    inner, outer = value, None
    while isinstance(inner, str) and inner is not outer and inner.lstrip()[:1] in ('"', "{", "["):
        outer, inner = inner, parse_json(inner)
    return inner if isinstance(inner, dict | list) else value


def unread_fields(
    fields: dict[str, Any], source: Text, known: AlreadyRead, *, any_wording: bool = False, in_message: bool = False
) -> list[Unread]:
    """`any_wording` is for where no answer was found, and `in_message` for the fields of the agent's own message."""
    unread = []
    for key, value in fields.items():
        is_plain = isinstance(value, str) and not (any_wording or in_message) and value[:1] not in '"[{'
        if is_plain and _words_of(as_text(key))[0].isdisjoint(_TELLING):
            continue  # Most of a log's cells end here.
        if value and isinstance(value, str | dict | list):
            place = _Place(any_wording or in_message, in_message and not isinstance(decoded(value), str))
            kinds = set(_could_be(as_text(key), value, place, known))
            # No name makes metadata of a call in the agent's own message.
            if in_message and has_unknown_call(value, known):
                kinds.add("tool")
            if kinds:
                unread.append(
                    Unread(
                        msg(
                            "field_of_source",
                            "the field {key} of {source}",
                            key=show(key, 60),
                            source=source,
                        ),
                        value,
                        sorted(kinds),
                    )
                )
    # A row's own `name`, `input` and `parameters` are not those of a call.
    name = "" if unread or fields.keys().isdisjoint(("args", "arguments")) else _call_name(fields, is_exact=True)
    if name and not known.has_call(name, fields):
        unread.append(
            Unread(
                msg(
                    "call_among_fields",
                    "a call of {name} among the fields of {source}",
                    name=show(name, 60),
                    source=source,
                ),
                None,
                ["tool"],
            )
        )
    return unread


def has_unknown_call(value: Any, known: AlreadyRead) -> bool:
    """Goes by the usual keys of a call alone, for data in which names and wording say nothing."""
    waiting = [value]
    while waiting:
        item = decoded(waiting.pop())
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict) and not _is_definition(item):
            name = _call_name(item, is_exact=True)
            if name and not known.has_call(name, item):
                return True
            waiting += [] if name else item.values()
    return False


class _Place(NamedTuple):
    """What the keys above a value say of it."""

    is_speech: bool
    is_act: bool
    is_metadata: bool = False
    depth: int = 0


def _could_be(key: str, value: Any, place: _Place, known: AlreadyRead) -> Iterator[str]:
    words, last = _words_of(key)
    value = decoded(value)
    if not isinstance(value, str | dict | list) or words & _NOT_EVENTS:
        return
    if place.depth > _DEEPEST:
        yield from ("reply", "tool")
        return
    is_text = isinstance(value, str)
    if last in _METADATA or last in _LABELS:
        if is_text:
            return
        place = _Place(False, False, True, place.depth)
    elif words & (_TOOLS if is_text else _ACTS) or ("tools" in words and words & _USED):
        place = place._replace(is_act=True)
    elif last in _SPEECH or (words & _SPEECH and last.removesuffix("s") in _TEXTS):
        place = place._replace(is_speech=not place.is_metadata)

    if isinstance(value, str):
        is_said = place.is_speech and ((last in _SPEECH | _TEXTS and last not in _SPEAKERS) or _WORDING.search(value))
        if (is_said or place.is_act) and value.strip() not in known.text:
            if place.is_speech:
                yield "reply"
            if place.is_act:
                yield "tool"
        return
    place = place._replace(depth=place.depth + 1)
    if isinstance(value, list):
        for item in value:
            yield from _could_be(key, item, place, known)
    elif not _is_definition(value):
        if name := _call_name(value, is_exact=place.is_metadata):
            if not known.has_call(name, value):
                yield "tool"
            return
        if value.get("role") in ("assistant", "ai", "model"):
            place = place._replace(is_speech=True)
        for inner_key, inner in value.items():
            yield from _could_be(as_text(inner_key), inner, place, known)


@functools.lru_cache(maxsize=4096)
def _words_of(key: str) -> tuple[frozenset[str], str]:
    """The words of a key, and the last, which says what kind of thing the value is."""
    words = [word.lower() for word in _WORD.findall(key)]
    words += sorted((word for word in _CHINESE_WORDS if word in key), key=key.rindex)
    is_last_known = bool(words) and (words[-1].isascii() or key.endswith(words[-1]))
    return frozenset(words), words[-1] if is_last_known else ""


def _is_definition(value: dict[str, Any]) -> bool:
    schema = decoded(first(value, "parameters", "input_schema", "inputSchema", "parameters_json_schema"))
    if not isinstance(schema, dict):
        return False
    return "description" in value or "properties" in schema or schema.get("type") == "object"


def _call_name(value: dict[str, Any], is_exact: bool) -> str:
    """By the usual keys, or else by the form that any call has: a name, and a mapping of plain arguments."""
    own = {key: inner if isinstance(inner, str) else None for key, inner in value.items() if key != "description"}
    if isinstance(decoded(value.get("input")), str):
        del own["input"]  # A named step with the user's text.
    if name := next(calls_in(own), ""):
        return name
    if is_exact or len(value) > 4:
        return ""
    others = [decoded(inner) for key, inner in value.items() if _words_of(as_text(key))[1] not in _LABELS | _METADATA]
    names = [inner for inner in others if isinstance(inner, str) and _IDENTIFIER.fullmatch(inner)]
    mappings = [inner for inner in others if isinstance(inner, dict)]
    is_call = len(others) == 2 and names and mappings and not any(isinstance(v, dict) for v in mappings[0].values())
    return names[0] if is_call else ""
