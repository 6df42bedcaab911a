"""One request or conversation of a log, and whether its user was satisfied."""

import re
from dataclasses import dataclass, field
from typing import Any

from towtank.core.errors import Source, notify
from towtank.core.sentences import Sentence, msg
from towtank.core.trace import Trace
from towtank.core.values import as_text, is_number
from towtank.importers.columns import day_in, is_blank, look_up, normalized_cell, number_in, seconds_in, without
from towtank.importers.traces import trace_from_row

_NO = frozenset({"false", "no", "n", "否", "-"})
_YES = frozenset({"true", "yes", "y", "是", "+"})
_OUT_OF = re.compile(r"(\d+(?:[.,]\d+)?) ?(?:/|out of) ?(\d+)")
_STARS = re.compile(r"(\d+(?:[.,]\d+)?|[一二两三四五]) ?(?:stars?|颗?星|分)")
_NEUTRAL = re.compile(r"neutral|average|okay|ok|一般|中评|中立|还行")
_DENIED_FAULT = re.compile(
    r"\b(not (bad|wrong)|no (complaints?|problems?))\b|不错|没错|不差|没有?(问题|错误|投诉)|差不多"
)
_BAD = re.compile(
    r"\b(down|thumbs?down|downvoted?|dislike[ds]?|negative|bad|poor|wrong|incorrect|inaccurate|useless|unhelpful"
    r"|unhappy|unsatisfied|dissatisfied|terrible|awful|horrible|worst|irrelevant|angry|disappoint\w+|complain\w*"
    r"|unresolved|(not|never|\w+n['’]?t) (\w+ ){0,2}(good|help\w*|useful|right|correct|satisf\w+|happy|\w*solved?"
    r"|work\w*|answer\w*)|no (good|help|use))\b"
    r"|👎|踩|差|错|投诉|垃圾|糟糕|失望|太慢|负面|负向|答非所问|胡说|乱说|无用|无效"
    r"|[不没未](有|太|是很|能|怎么)?(满|好|对|行|准|正确|喜欢|用|解决|帮助|相关)"
)
_GOOD = re.compile(
    r"\b(up|thumbs?up|upvoted?|liked?|positive|good|great|helpful|useful|correct|satisfied|\w*solved|thanks?|perfect"
    r"|excellent)\b|👍|赞|好|满意|有用|有帮助|解决|谢|正面|正向|喜欢"
)
_LONGEST_QUOTED = 10
"""A longer cell may hold personal data."""


@dataclass(slots=True, eq=False)
class LogEntry:
    """One request or conversation: what the user said, the logged fields, and its trace."""

    line: int
    """Where it starts, from 1. In a file that is one JSON or YAML document, its position instead."""
    turns: tuple[str, ...]
    """What the user said, in order. Empty if an export does not show it."""
    fields: dict[str, Any] = field(repr=False)
    """The row as written, or what an export says of the conversation."""
    _trace: Trace | None = field(default=None, repr=False)
    file: str = ""
    noted_columns: set[str] | None = None
    """Those that have had their notice. The entries of one log share the set."""

    @property
    def text(self) -> str:
        """The user's text; of a conversation, the turn that opens it."""
        return self.turns[0] if self.turns else ""

    @property
    def trace(self) -> Trace:
        """Built on first use. It never raises: the reader has checked the row."""
        if self._trace is None:
            self._trace = trace_from_row(self.text, self.fields, self.latency)
        return self._trace

    def get(self, name: str) -> Any:
        """A column, a known fact by any of its names, or a dotted path; also from within `metadata`."""
        value, metadata = look_up(self.fields, name), self.fields.get("metadata")
        return look_up(metadata, name) if value is None and isinstance(metadata, dict) else value

    def label(self, name: str) -> str | None:
        """As `get`, but as text, for `arm`, `category`, `user`, `session` and the like."""
        value = self.get(name)
        return None if value is None else as_text(value)

    @property
    def latency(self) -> float | None:
        """In seconds. A unit in a cell's text wins over the one in the column's name."""
        for name, unit in (("latency_ms", "ms"), ("latency", "s")):
            if (value := self.get(name)) is None:
                continue
            if (seconds := seconds_in(value, unit)) is not None:
                return seconds
            self.note_unread("latency", value, msg("example_latency", "1.25, 1,25 or 1250 ms"))
        return None

    @property
    def day(self) -> str | None:
        """When it happened, in ISO form."""
        if (value := self.get("time")) is None:
            return None
        if (day := day_in(value)) is None:
            self.note_unread("time", value, msg("example_time", "2025-03-04 10:15, with the year first"))
        return day

    def note_unread(self, column: str, value: Any, example: Sentence) -> None:
        """Gives a notice, if this is the column's first cell that is not understood."""
        if self.noted_columns is None or column in self.noted_columns or is_blank(value):
            return
        self.noted_columns.add(column)
        quoted = f' "{value}"' if len(str(value)) <= _LONGEST_QUOTED else ""
        notice = msg(
            "cell_not_understood",
            "the {column}{quoted} is not understood, so it and any like it count as empty. Write it as {example}.",
            column=column,
            quoted=quoted,
            example=example,
        )
        notify(notice, Source(self.file, self.line))


def is_negative(entry: LogEntry) -> bool:
    return satisfied(entry) is False


def satisfied(entry: LogEntry) -> bool | None:
    """None where the user said nothing, or nothing clear. Any sign of discontent outweighs the others."""
    signs = [
        _verdict_in(entry, "rating"),
        _verdict_in(entry, "feedback"),
        _read_rating(entry.get("comment"), stars=False),
        False if _is_set(entry.get("complaint")) else None,
    ]
    # With a column for each thumb, a user who pressed neither has said nothing.
    praise = _read_rating(entry.get("praise"), stars=False)
    if praise or entry.get("complaint") is None:
        signs.append(praise)
    return _overall(signs)


def _overall(signs: list[bool | None]) -> bool | None:
    return min((sign for sign in signs if sign is not None), default=None)


def _verdict_in(entry: LogEntry, column: str) -> bool | None:
    value = entry.get(column)
    opinion = _read_rating(value, stars=column == "rating")
    if opinion is None and isinstance(value, str):
        text = normalized_cell(value)
        is_middling = any(form.fullmatch(text) for form in (_OUT_OF, _STARS, _NEUTRAL)) or _filled_stars(text)
        if not is_middling and number_in(text) is None:
            entry.note_unread(column, value, msg("example_rating", "4, 4/5, up or down"))
    return opinion


def _is_set(flag: Any) -> bool:
    return bool(flag) and not is_blank(flag) and normalized_cell(flag) not in _NO and number_in(flag) != 0


def _filled_stars(text: str) -> int:
    return text.count("★") + text.count("⭐")


def _read_rating(value: Any, stars: bool) -> bool | None:
    """`stars` settles what 1 means: the worst of five stars, or a thumb up."""
    if value is None or isinstance(value, bool):
        return value
    if is_number(value):
        if value < 1 or (value == 1 and not stars):
            return bool(value >= 0.5)
        return _on_scale(value, next((best for best in (5, 10) if value <= best), 100))
    if isinstance(value, dict):
        given = next((value[key] for key in ("score", "value", "type") if key in value), None)
        return satisfied(LogEntry(0, (), {"rating" if stars else "feedback": given} | without(value, "score")))
    if isinstance(value, list):
        return _overall([_read_rating(item, stars) for item in value])
    return _worded(normalized_cell(value), stars)


def _on_scale(value: float, best: float) -> bool | None:
    if value <= best / 2:
        return False
    return True if value >= best * 0.7 else None


def _worded(text: str, stars: bool) -> bool | None:
    if stars and is_blank(text):
        return None
    if (number := number_in(text.removesuffix("%"))) is not None:
        if text.endswith("%"):
            return _on_scale(number, 100)
        return _read_rating(number, stars and not text.startswith("+"))
    if text in _NO or text in _YES:
        return text in _YES
    if found := _OUT_OF.fullmatch(text):
        return _on_scale(float(found[1].replace(",", ".")), float(found[2]))
    if found := _STARS.fullmatch(text):
        written = found[1].replace("两", "二").replace(",", ".")
        return _read_rating("一二三四五".find(written) + 1 or float(written), stars=True)
    if filled := _filled_stars(text):
        return _on_scale(filled, 5)
    text, denied = _DENIED_FAULT.subn(" ", text.replace("_", " "))
    if _BAD.search(text):
        return False
    return True if denied or _GOOD.search(text) else None
