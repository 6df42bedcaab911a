"""JSONPaths that say where the reply, and what else an agent reports, are in its JSON.

What no path finds is unread in three cases: an event holds a text that is not in the reply; the reply is empty and
another field holds a text; or a call stands outside `tool_calls`. Ids, kinds, pings, thoughts and tools' results do not
count.
"""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

from towtank.core.agent import Answer
from towtank.core.errors import CannotTest
from towtank.core.matching.regexes import compile_path, find_all
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.shape import BadKey
from towtank.core.values import UNSET, as_text, clip
from towtank.core.words import OR
from towtank.drivers.answers import answer_of, answer_reading, read_calls, reported_error, take_unreported
from towtank.protocols.reading import Reading, calls_in, texts_in

_SELECTS_MANY = re.compile(r"\[\s*[*?]|\.\*")
_FILTERS_ROOT = re.compile(r"\s*\$\[\s*\?")
_TYPE_NAMES = {str: "text", bool: "boolean", int: "number", float: "number", type(None): "null"}
_UNSEEN = re.compile(
    r"think|thought|reasoning|^ping$|heartbeat|keep.?alive|tool.?(call.?)?(result|output|response|end)", re.I
)
"""Kinds of event, and keys, for what a chat does not show as the agent's words."""
_KIND_KEYS = ("event", "type", "kind")
_MARKS = {"done", "[done]", "end", "ok", "ping", "start", "stop", "success"}


@dataclass
class CallPaths:
    """The JSONPaths of tool calls. `path` finds the calls, and the others start from one call."""

    shorthand: ClassVar[str] = "path"

    path: str
    name: str | None = None
    args: str | None = None
    result: str | None = None
    error: str | None = None

    def __post_init__(self) -> None:
        for key, path in vars(self).items():
            require_valid(key, path)

    def read(self, values: list[Any]) -> list[dict[str, Any]] | None:
        """None when the calls' place is missing: a mistyped path must not pass for "no tool ran"."""
        found = _found(self.path, values)
        if not found and not any(_selects_from_list(self.path, value) for value in values):
            return None
        calls = [call for item in found for call in (item if isinstance(item, list) else [item])]
        return read_calls([self._renamed(call) for call in calls])

    def _renamed(self, call: Any) -> Any:
        if isinstance(call, str):
            return {"name": call}
        paths = {key: path for key, path in vars(self).items() if path and key != "path"}
        if not paths or not isinstance(call, dict):
            return call
        usual = call | call["function"] if isinstance(call.get("function"), dict) else call
        # A path that finds nothing leaves its key out, since a null would say that there were no arguments.
        replaced = {"function", *paths, *(("arguments",) if self.args else ())}
        kept = {key: value for key, value in usual.items() if key not in replaced}
        return kept | {key: first for key, path in paths.items() for first in find(path, call)[:1]}


@dataclass(kw_only=True)
class ReplyPaths:
    """JSONPaths into an answer, as keys that a form inherits. With none, it is text or a mapping with `reply`."""

    reply: str | None = None
    """The reply. Several matches are joined, and `$` is the whole answer."""
    tool_calls: CallPaths | None = None
    """The calls, or `path` with `name`, `args`, `result` and `error` within each."""
    route: str | None = None
    """The route that was taken."""
    state: str | None = None
    """The agent's state."""
    conversation_id: str | None = None
    """The service's own id for the conversation."""
    error: str | None = None
    """Fails the turn unless it finds nothing, false or 0. A leading `$[?...]` tests the mapping itself."""
    ignore: str | None = None
    """Events or fields that the user does not see, and that are no tool calls."""

    def __post_init__(self) -> None:
        for key in ("reply", "route", "state", "conversation_id", "error", "ignore"):
            require_valid(key, getattr(self, key))

    def require_conversation_id(self, used: set[str]) -> None:
        """`used` names the request's placeholders."""
        if "conversation_id" in used and not self.conversation_id:
            problem = msg("conversation_id_unset", "{{{{conversation_id}}}} is used.")
            raise ValueError(problem + msg("set_id_path", ' Set "conversation_id" to its JSONPath in the answer.'))

    def read_conversation_id(self, values: list[Any], known: Any) -> Any:
        """The last one that these values give, or else the one that is known."""
        return next((id for id in reversed(_found(self.conversation_id, values)) if id != ""), known)

    def raise_reported_error(self, value: Any) -> None:
        if self.error:
            errors = find(self.error, value)
        else:
            errors = [value.get("error")] if isinstance(value, dict) and not any(self._replies(value)) else []
        for error in errors:
            if error and error != "0":
                raise reported_error(error)

    def read(self, values: list[Any], *, is_stream: bool) -> Answer:
        """Reads one value, or a stream's: its pieces are joined, its calls gathered, and the last state counts.

        Raises `AgentFailure` if a value reports an error, and `CannotTest` if none holds a reply.
        """
        for value in values:
            self.raise_reported_error(value)
        pieces = [piece for value in values for piece in self._replies(value)]
        if not pieces:
            raise CannotTest(self._no_reply(values, is_stream))
        # In a service's own shape, a key such as "state" may mean anything.
        usual = [v for v in values if isinstance(v, dict) and (not self.reply or "reply" in v)]
        if self.tool_calls:
            calls = self.tool_calls.read(values)
        else:
            lists = [read_calls(value["tool_calls"]) for value in usual if value.get("tool_calls") is not None]
            calls = [call for listed in lists for call in listed] if lists else None
        route = _last(self.route, values) if self.route else _last_of("route", usual)
        state = _last(self.state, values) if self.state else _last_of("state", usual)
        reply = pieces[0] if len(pieces) == 1 else "".join(as_text(piece) for piece in pieces if piece is not None)
        reading = answer_reading()
        calls_path = self.tool_calls.path if self.tool_calls else None
        paths = (self.route, self.state, self.conversation_id, self.error, self.ignore, calls_path)
        understood = [pieces, calls, *(_found(path, values) for path in paths)]
        understood += [value.get(key) for value in usual for key in ("tool_calls", "route", "state")]
        take_unreported(reading, values if is_stream else values[0], reply, calls, understood)
        if is_stream and reply not in (None, ""):
            self._take_other_events(reading, values, as_text(reply), set(texts_in(understood)))
        return answer_of(reading, reply, calls, None if route is UNSET else route, state)

    def _no_reply(self, values: list[Any], is_stream: bool) -> Sentence:
        place = msg("answer_of_shape", "the agent's answer, which has the shape {shape}", shape=shape_of(values))
        if is_stream:
            place = msg("events_of_shape", "the agent's events, which have the shape {shape}", shape=shape_of(values))
        problem = msg("reply_key_missing", 'there is no "reply" in {place}', place=place)
        if self.reply:
            problem = msg("reply_path_empty", "the path {path} finds no reply in {place}", path=self.reply, place=place)
        return lines(problem, msg("set_reply_path", 'Set "reply" to the JSONPath of the reply, or to $ for all of it.'))

    def _take_other_events(self, reading: Reading, values: list[Any], reply: str, understood: set[str]) -> None:
        """An event with a text that no path finds may have been shown to the user. One of each shape is kept."""
        # What also stands around the reply's pieces is the envelope of every event.
        understood = understood.union(texts_in([value for value in values if any(self._replies(value))]))
        unread: dict[str, Any] = {}
        for value in values:
            texts = [text for text in texts_in(_shown(value)) if text not in understood and text not in reply]
            if any(text.strip().lower() not in _MARKS for text in texts) and not any(calls_in(value)):
                unread.setdefault(shape_of([value]), value)
        for value in unread.values():
            reading.leave(msg("event_unmatched", 'an event that neither "reply" nor "ignore" finds'), value)

    def _replies(self, value: Any) -> list[Any]:
        if self.reply:
            return find(self.reply, value)
        if isinstance(value, dict):
            return [value["reply"]] if "reply" in value else []
        return [] if isinstance(value, list) or value is None else [value]


def _shown(value: Any) -> Any:
    """The value without its thoughts, pings and tools' results."""
    if isinstance(value, list):
        return list(map(_shown, value))
    if not isinstance(value, dict):
        return value
    if any(_UNSEEN.search(value[key]) for key in _KIND_KEYS if isinstance(value.get(key), str)):
        return None
    return {key: _shown(item) for key, item in value.items() if not _UNSEEN.search(key) and key != "obfuscation"}


def _found(path: str | None, values: list[Any]) -> list[Any]:
    return [found for value in values if path for found in find(path, value) if found is not None]


def _last(path: str, values: list[Any]) -> Any:
    for value in reversed(values):
        if found := _found(path, [value]):
            return found[0] if len(found) == 1 else found
    return UNSET


def _last_of(key: str, mappings: list[dict[str, Any]]) -> Any:
    return next((mapping[key] for mapping in reversed(mappings) if mapping.get(key) is not None), UNSET)


def require_valid(key: str, path: str | None) -> None:
    if path is None:
        return
    from jsonpath import JSONPathError

    try:
        compile_path(path)
    except JSONPathError as error:
        cause = error.args[0] if error.args else msg("path_unreadable", "it cannot be read")
        facts = {"key": key, "path": path, "cause": cause}
        problem = msg(
            "bad_path", '"{key}" must be a JSONPath such as $.data.answer, but is "{path}": {cause}.', **facts
        )
        raise BadKey(key, problem) from None


def find(path: str, value: Any) -> list[Any]:
    """`$[?...]` tests a mapping itself and not its members, which is how one kind of event is picked."""
    return find_all(path, [value] if isinstance(value, dict) and _FILTERS_ROOT.match(path) else value)


def _selects_from_list(path: str, value: Any) -> bool:
    """Whether the list is there that a path such as `$.steps[*]` picks from, even if nothing is picked."""
    many = _SELECTS_MANY.search(path)
    start = path[: many.start()] if many else ""
    if not many or not start or start.endswith(".") or start.count("[") != start.count("]"):
        return False
    lists = [found for found in find(start, value) if isinstance(found, list)]
    # A wildcard over items that all lack the rest of the path is more likely a slip than an absence.
    return any(not found or "?" in many[0] for found in lists)


def misshapen(problem: Sentence, value: Any) -> CannotTest:
    return CannotTest(problem + msg("has_shape", " It has the shape {shape}", shape=shape_of([value])))


def shape_of(values: list[Any]) -> str:
    """Keys and types, without the values, which may be private."""
    shapes = dict.fromkeys(_shape(value, 4) for value in values[:200])
    return clip(str(OR).join(shapes), 400) or str(msg("shape_of_nothing", "nothing"))


def _shape(value: Any, depth: int) -> str:
    if isinstance(value, dict):
        members = (f"{key}: {_shape(item, depth - 1)}" for key, item in value.items())
        return "{" + (", ".join(members) if depth else "…") + "}"
    if isinstance(value, list):
        if not value:
            return "[]"
        return f"[{_shape(value[0], depth - 1)}]" if depth else "[…]"
    return _TYPE_NAMES.get(type(value), "value")
