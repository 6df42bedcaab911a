"""What towtank says, kept as a code with values until it is shown.

    msg("unknown_tool", 'the agent has no tool "{tool}"', tool=name)

Logic and tests read the code and the values. `str()` makes the sentence, through gettext: the code is the
context and the English template is the message id. A field may carry a format of Python's, or one of these:

    {detail:hang}    further lines start in the column of the first
    {detail:first}   only the first line
    {detail:line}    all on one line
    {detail:list}    all on one line, with semicolons for the line breaks
"""

import functools
import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import msgspec

from towtank.core.languages import catalog, language, speaking
from towtank.core.lazy_pattern import lazy_pattern

Value: TypeAlias = "Sentence | str | int | float | bool | None"
# Templates also come from stored runs, so none may reach into an object or ask for a huge width.
_FIELD = re.compile(r"\w+:(hang|first|line|list|.?[<>^]?[+ ]?\d{0,2},?(\.\d{1,2})?[defgs%]?)")
_LAYOUTS = frozenset({"hang", "first", "line", "list"})
_FULL_WIDTH = {", ": "，", "; ": "；", ": ": "：", ":": "：", ". ": "。", ".": "。"}
_ENDS_IN_CHINESE = lazy_pattern(r"[\u4e00-\u9fff]( [\d.]+%?)?\Z")
_CLOSING_MARKS = tuple("。？）”")


class Sentence(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A reason, finding or error. `+` appends another sentence or plain text, and the code stays the first one's."""

    code: str = ""
    """Empty for text that is not towtank's own, and in runs that were stored with sentences alone."""
    template: str = ""
    values: dict[str, Value] = {}
    plural: str = ""
    """The template for a `count` other than 1."""
    rest: "tuple[Sentence | str, ...]" = ()

    def __str__(self) -> str:
        text, values, spoken = "", self.values, language()
        count = values.get("count") if self.plural else None
        if type(count) is float:
            count = None  # The cache would take 1.0 for 1, which has another form.
        for words, name, spec in _pieces(spoken, self.code, self.template, self.plural, count):
            text += words
            if spec in _LAYOUTS:
                text += _laid_out(str(values[name]), spec, after=text)
            elif name:
                text += f"{values[name]:{spec}}"
        for part in self.rest:
            text += _in_chinese(str(part), after=text) if spoken == "zh" else str(part)
        return text

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __bool__(self) -> bool:
        return bool(self.template) or any(self.rest)

    def __hash__(self) -> int:
        return hash((self.code, *self.values.values(), self.rest))

    def __add__(self, other: "Text") -> "Sentence":
        if not (self or self.code):
            return as_sentence(other)
        return msgspec.structs.replace(self, rest=(*self.rest, other)) if other else self

    def __radd__(self, text: str) -> "Sentence":
        return Sentence(self.code, rest=(text, self)) if text else self

    def parts(self) -> Iterator["Sentence"]:
        """This sentence and all that it holds, at any depth."""
        yield self
        for part in (*self.values.values(), *self.rest):
            if isinstance(part, Sentence):
                yield from part.parts()

    def find(self, *codes: str) -> "Sentence | None":
        return next((part for part in self.parts() if part.template and part.code in codes), None)

    def texts(self) -> list[Value]:
        """The templates and values that it is made of, at any depth."""
        found: list[Value] = [self.template]
        parts = self.values.values()
        for part in (*parts, *self.rest) if self.rest else parts:
            if type(part) is Sentence:
                found += part.texts()
            else:
                found.append(part)
        return found

    def with_texts(self, change: Callable[[str], str]) -> "Sentence":
        """A copy in which every text but the templates has gone through `change`."""

        def changed(value: Any) -> Any:
            if isinstance(value, Sentence):
                return value.with_texts(change)
            return change(value) if isinstance(value, str) else value

        values = {name: changed(value) for name, value in self.values.items()}
        return msgspec.structs.replace(self, values=values, rest=tuple(map(changed, self.rest)))


_VALUE_TYPES = frozenset({Sentence, str, int, float, bool, type(None)})
Text: TypeAlias = Sentence | str
"""A sentence of towtank's, or plain text from a user, an agent or a library."""


def msg(code: str, template: str, /, **values: Any) -> Sentence:
    """The code and template must be literals, so that they can be extracted for translation."""
    for name in values:
        value = values[name]
        if type(value) not in _VALUE_TYPES:
            values[name] = sentence_of(value) if isinstance(value, BaseException) else format(value)
    return Sentence(code, template, values)


def msg_count(code: str, singular: str, plural: str, /, *, count: int, **values: object) -> Sentence:
    """As `msg`, for a sentence whose form depends on `count`."""
    return msgspec.structs.replace(msg(code, singular, count=count, **values), plural=plural)


def as_sentence(text: Text) -> Sentence:
    if isinstance(text, Sentence):
        return text
    return Sentence(rest=() if text == "" else (text,))


def joined(separator: str, parts: Iterable[Text]) -> Sentence:
    """As `str.join`, with the code of the first part. Empty parts are left out."""
    first, *others = [part for part in parts if part] or [""]
    head = as_sentence(first)
    return msgspec.structs.replace(head, rest=(*head.rest, *(text for part in others for text in (separator, part))))


def lines(*parts: Text) -> Sentence:
    return joined("\n", parts)


def in_english(text: Text) -> str:
    """For all that an agent is sent or a trace holds, which the reader's language must not change."""
    with speaking("en"):
        return str(text)


def sentence_of(error: BaseException) -> Sentence:
    """What an exception says, with its code if it was raised with a sentence."""
    said = getattr(error, "located", None) or next(iter(error.args), None)
    return said if isinstance(said, Sentence) else as_sentence(str(error))


def read_sentence(record: Any) -> Sentence:
    """From its JSON form. Raises `ValueError` if that is damaged."""
    try:
        sentence = msgspec.convert(record, Sentence)
        str(sentence)
    except (msgspec.ValidationError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"a damaged sentence: {error}") from None
    return sentence


def width(text: Text) -> int:
    """In the cells of a terminal."""
    visible = [character for character in str(text) if unicodedata.category(character) not in ("Mn", "Me", "Cf")]
    return len(visible) + sum(unicodedata.east_asian_width(character) in "WF" for character in visible)


@functools.lru_cache(4096)
def _pieces(spoken: str, code: str, template: str, plural: str, count: Value) -> list[tuple[str, str, str]]:
    """The translated template, cut after each field: the words before it, its name and its format."""
    if plural and isinstance(count, int):
        template = catalog(spoken).npgettext(code, template, plural, count)
    elif template:
        template = catalog(spoken).pgettext(code, template)
    pieces = []
    for words, name, spec, _ in string.Formatter().parse(template):
        if name and not _FIELD.fullmatch(f"{name}:{spec}"):
            raise ValueError(f"{{{name}:{spec}}} is not a field of a sentence")
        pieces.append((words, name, spec or "") if name else (words, "", ""))
    return pieces


def _in_chinese(part: str, after: str) -> str:
    """A bare separator between sentences is in no catalogue. After Chinese it is full-width, with no space."""
    if after.endswith(_CLOSING_MARKS):
        return "" if part == " " else _FULL_WIDTH.get(part, part)
    return _FULL_WIDTH.get(part, part) if _ENDS_IN_CHINESE.search(after[-20:]) else part


def _laid_out(text: str, layout: str, after: str) -> str:
    if layout == "list":
        return str(joined("; ", re.split(r"\s*\n\s*", text)))
    if layout == "line":
        return " ".join(text.splitlines())
    if layout == "first":
        return text.partition("\n")[0]
    return text.replace("\n", "\n" + " " * width(after.rpartition("\n")[2]))
