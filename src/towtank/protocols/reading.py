"""Sorts the parts of a live exchange into understood, irrelevant and unread.

A reader is a table from a kind of part, or a field's name, to a function. Whatever a table lacks, or its function
cannot read, is kept as unread, so a table can be incomplete without a check passing for it.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct, field

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.messages import ToolCall, parse_arguments
from towtank.core.sentences import Text, msg
from towtank.core.trace import Unread
from towtank.core.values import as_text, show

MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What walking through JSON of the wrong shape raises."""
STRAY_EVENTS = "towtank.stray_events"
"""The key under which a joined stream keeps the events that have no place in the whole reply."""
Json = dict[str, Any]
_LABEL = lazy_pattern(
    r"(?:^|_)(?:ids?|type|kind|event|role|status|model|object|version|signature|fingerprint|index|at|time|timestamp)$"
    r"|[a-z](?:Id|Type|At|Time|Version|Signature)$|^(?:finish|stop)_?[rR]eason$"
)
_THOUGHT = lazy_pattern(r"\A\s*<(think|thinking)>(.*?)(?:</\1>|\Z)\s*|\A(?!.*<think>)(.*?)</think>\s*", re.DOTALL)
_NAME_KEYS = ("name", "tool", "tool_name", "toolName", "function", "function_name", "action")
_ARGUMENT_KEYS = ("arguments", "args", "input", "tool_input", "toolInput", "params", "parameters")

Readers = Mapping[str, Callable[["Reading", Any], object]]


class Reading(Struct):
    """What has been made of one reply or request so far."""

    source: Text
    """For the name of an unread thing, such as "the model's reply"."""
    could_be: tuple[str, ...] = ("reply", "tool")
    """The kinds of step that an unread thing here could have been."""
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    """Those that the client is asked to run."""
    hosted: list[Json] = field(default_factory=list)
    """Calls that the vendor ran: `name`, `args` and `id`, and `result` or `error` if the reply tells."""
    billed_tools: list[str] = field(default_factory=list)
    """The name of each of those calls that may have a fee."""
    built_in: list[str] = field(default_factory=list)
    """The vendor's own tools, such as a shell, that the client is asked to run. No function goes by their names."""
    media: list[Json] = field(default_factory=list)
    """As in `Step.media`."""
    unread: list[Unread] = field(default_factory=list)
    asides: list[str] = field(default_factory=list)
    """Texts that the user saw besides the answer."""

    @property
    def text(self) -> str:
        return "".join(self.texts)

    def take(self, noun: Text, kind: Any, value: Any, readers: Readers) -> None:
        """One part, item or event, by its kind."""
        if not (isinstance(kind, str) and self._read(readers, kind, value)):
            self.leave(
                msg("part_without_type", "{noun} of no type", noun=noun)
                if kind is None
                else msg("part_of_type", "{noun} of type {kind}", noun=noun, kind=show(kind, 60)),
                value,
            )

    def take_fields(self, holder: Json, readers: Readers) -> None:
        """Each field of a message, by its name."""
        for key, value in holder.items():
            if value and not self._read(readers, key, value) and _says_something(key, value):
                self.leave(msg("noun_the_field", "the field {key}", key=show(key, 60)), value)

    def take_content(self, content: Any, readers: Readers | None = None) -> None:
        """A text, or a list of texts and typed parts."""
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, str):
                self.texts.append(part)
            elif isinstance(part, dict):
                kind = part.get("type") or ("text" if "text" in part else None)
                self.take(msg("noun_a_part", "a part"), kind, part, readers or PARTS)
            elif part is not None:
                self.leave(msg("noun_a_part", "a part"), part)

    def take_call(self, call: Json, name: Any, arguments: Any, id: Any) -> None:
        if is_blank_call(name, arguments) and not any(_says_something(*item) for item in call.items()):
            return
        self.calls.append(read_call(name or None, arguments, id))
        if not arguments:
            self.take_fields(call, _BESIDE_ARGUMENTS)

    def take_envelope(self, body: Json, known: Collection[str]) -> None:
        """The fields around a message, once that is read. Every vendor adds facts of its own there.

        So one counts only if it holds a call, or holds text where no answer was found.
        """
        has_answer = bool(self.text or self.calls)
        for key, value in body.items():
            if key == STRAY_EVENTS:
                for event in value:
                    self.leave(msg("noun_an_event", "an event"), event)
            elif key not in known and (any(calls_in(value)) or (not has_answer and any(texts_in({key: value})))):
                self.leave(msg("noun_the_field", "the field {key}", key=show(key, 60)), value)

    def add_hosted(self, name: Any, args: Any, *, has_fee: bool = True, **facts: Any) -> None:
        """`has_fee` is false for a tool whose calls are known to cost only their tokens."""
        if has_fee:
            self.billed_tools.append(as_string(name))
        self.hosted.append({"name": as_string(name), "args": args, **facts})

    def add_media(self, kind: str, url: Any = None) -> None:
        self.media.append({"type": kind, "url": url} if url and isinstance(url, str) else {"type": kind})

    def add_file(self, mime: Any, url: Any = None, base64: Any = None) -> None:
        kind = as_text(mime).partition("/")[0]
        if isinstance(base64, str):
            url = f"data:{mime};base64,{base64}"
        self.add_media(kind if kind in ("image", "audio", "video") else "file", url)

    def leave(self, what: Text, value: Any = None) -> None:
        self.unread.append(
            Unread(msg("part_in_source", "{what} in {source}", what=what, source=self.source), value, self.could_be)
        )

    def _read(self, readers: Readers, key: str, value: Any) -> bool:
        reader = readers.get(key)
        if reader is None:
            return False
        try:
            reader(self, value)
        except MISSHAPEN:
            return False
        return True


def _irrelevant(reading: Reading, value: Any) -> None:
    """The reader of what no check could turn on."""


def ignoring(names: str) -> Readers:
    """A table for these kinds or fields, which are separated by spaces."""
    return dict.fromkeys(names.split(), _irrelevant)


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def as_string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("expected a text")
    return value


def read_call(name: Any, arguments: Any, id: Any) -> ToolCall:
    if not isinstance(name, str):
        raise ValueError(msg("call_without_name", "a tool call has no name"))
    call: ToolCall = {"name": name, "args": parse_arguments(arguments)}
    if id:
        call["id"] = as_text(id)
    return call


def is_blank_call(name: Any, arguments: Any) -> bool:
    """Some servers send a call without a name or arguments with every reply."""
    return not name and (not arguments or arguments == "{}")


def split_thought(text: str) -> tuple[str, str]:
    """The thought that opens a text, and the rest. A chat template may have written the opening tag itself."""
    found = _THOUGHT.match(text) if "think" in text else None
    return ((found[2] or found[3] or "").strip(), text[found.end() :]) if found else ("", text)


def texts_in(value: Any) -> Iterator[str]:
    """The texts in a value of unknown shape, without those whose keys make them ids, kinds or times."""
    items = _walk(value, lambda holder: [inner for key, inner in holder.items() if not _is_label(key, inner)])
    return (item for item in items if isinstance(item, str) and item.strip())


def calls_in(value: Any) -> Iterator[str]:
    """The names of what looks like a call in a value of unknown shape. A tool's description is no call."""
    for item in _walk(value, lambda holder: () if "description" in holder or _called(holder) else holder.values()):
        if isinstance(item, dict) and "description" not in item and _called(item):
            yield _called(item)


def _called(holder: Json) -> str:
    names = [holder[key] for key in _NAME_KEYS if holder.get(key) and isinstance(holder[key], str)]
    return names[0] if names and not holder.keys().isdisjoint(_ARGUMENT_KEYS) else ""


def _walk(value: Any, inside: Callable[[Json], Iterable[Any]]) -> Iterator[Any]:
    """Without recursion, since the value may be nested to any depth."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        yield item
        if isinstance(item, dict | list):
            waiting += inside(item) if isinstance(item, dict) else item


def has_substance(event: Any) -> bool:
    """Whether an event of an unknown kind holds a text or a call. One that only marks a moment changes no check."""
    return any(texts_in(event)) or any(calls_in(event))


def _is_label(key: str, value: Any) -> bool:
    return isinstance(value, str) and _names_a_label(key)


@functools.lru_cache(1024)
def _names_a_label(key: str) -> bool:
    return bool(_LABEL.search(key))


def _says_something(key: str, value: Any) -> bool:
    """A count, a flag, an id or a structure of empty values does not."""
    if isinstance(value, dict | list):
        return any(item for item in _walk(value, dict.values) if not isinstance(item, dict | list))
    return isinstance(value, str) and value.strip() not in ("", "{}") and not _is_label(key, value)


def _text(reading: Reading, part: Json) -> None:
    if part.get("text") in (None, ""):
        reading.take_fields(part, _BESIDE_TEXT)
    else:
        (reading.thoughts if part.get("thought") else reading.texts).append(as_string(part["text"]))


def _thought(reading: Reading, part: Json) -> None:
    """Mistral's holds parts of its own."""
    for key in ("thinking", "reasoning", "text"):
        pieces = part.get(key) or []
        if isinstance(pieces, str):
            reading.thoughts.append(pieces)
        else:
            reading.thoughts += [as_string(piece["text"]) for piece in pieces]


def _image(reading: Reading, part: Json) -> None:
    source = part.get("image_url") or part.get("source") or part
    if isinstance(source, str):
        reading.add_media("image", source)
    else:
        mime = source.get("media_type") or source.get("mime_type") or "image/png"
        reading.add_file(mime, source.get("url"), source.get("data") or source.get("base64"))


_BESIDE_TEXT = ignoring("annotations citations logprobs phase cache_control extras")
_BESIDE_ARGUMENTS = ignoring("name arguments args input caller namespace toolset_name extra_content")
PARTS: Readers = {
    **dict.fromkeys(("text", "input_text", "output_text"), _text),
    "refusal": lambda reading, part: reading.texts.append(as_string(part["refusal"])),
    **dict.fromkeys(("thinking", "reasoning", "reasoning_text", "summary_text"), _thought),
    **dict.fromkeys(("image", "image_url", "input_image", "output_image"), _image),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), lambda r, _: r.add_media("audio")),
    **dict.fromkeys(("video", "video_url", "input_video"), lambda r, _: r.add_media("video")),
    **dict.fromkeys(("file", "input_file", "document", "document_url"), lambda r, _: r.add_media("file")),
    **ignoring("redacted_thinking reference"),
}
"""The parts of content that several APIs and frameworks share."""


def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


@functools.cache
def _snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda found: "_" + found[0].lower(), name)


def member(holder: dict[str, Any], name: str) -> Any:
    """`name` is in camel case. Protobuf's JSON, which Gemini and OTLP use, may also spell it in snake case."""
    return holder[name] if name in holder else holder.get(_snake(name))
