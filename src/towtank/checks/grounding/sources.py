"""What the agent was told before a reply: by the user, the prompt and its tools."""

import datetime
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from towtank.checks.conversation import messages_of
from towtank.checks.grounding.figures import Figure, narrow, read_figures
from towtank.checks.grounding.moments import Key
from towtank.checks.grounding.outcomes import outcome_of, outcome_of_result
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, is_number, parse_json

_DAYS_AWAY = {"tomorrow": 1, "明天": 1, "明日": 1, "后天": 2, "day after tomorrow": 2, "yesterday": -1, "昨天": -1}
_SHORTEST_QUOTE = 8


class Sources:
    """Grows step by step, so that each reply is read against what came before it."""

    def __init__(self, trace: Trace) -> None:
        self.keys: set[Key] = set()
        self.values: set[Decimal] = set()
        self.counts: set[Decimal] = set()
        """The lengths of the lists in tool results."""
        self.totals: set[Decimal] = set()
        """The sums of their columns."""
        self.texts: dict[str, None] = {}
        self.has_media = False
        self._trace = trace
        self._own_words: set[str] = set()
        self._seen: set[str] = set()
        self._todays: set[Key] = set()

    def read(self, step: Step) -> None:
        if step.kind == "user":
            self._add(step.input, may_give_today=True)
        elif step.kind in ("tool", "http"):
            made_up = None if outcome_of(step) == "worked" else step.input
            self._add_result(step.error or step.output, made_up)
        elif step.kind == "model":
            self._read_request(step)
        if step.kind in ("reply", "model"):
            said = step.output.get("text") if step.kind == "model" and isinstance(step.output, dict) else step.output
            if isinstance(said, str) and len(said) >= _SHORTEST_QUOTE:
                self._own_words.add(said.strip())

    def _read_request(self, step: Step) -> None:
        arguments: list[Any] = []
        for message in messages_of(step, self._trace) or ():
            content = as_text(message.get("content") or "")
            if message["role"] == "assistant":
                arguments = [call.get("args") for call in message.get("tool_calls") or ()]
                continue
            self.has_media |= bool(message.get("parts"))
            if content in self._seen:
                continue
            self._seen.add(content)
            if message["role"] == "tool":
                worked = not message.get("is_error") and outcome_of_result(content) == "worked"
                self._add_result(content, None if worked else arguments)
                continue
            # Some harnesses paste the conversation so far into a prompt.
            for words in self._own_words:
                content = content.replace(words, " ")
            self._add(content, may_give_today=True)
        if isinstance(step.input, dict):
            for tool in step.input.get("tools") or ():
                self._add(tool.get("description") or "")

    def _add_result(self, result: Any, made_up: Any) -> None:
        """An error that repeats an argument does not vouch for it."""
        value = parse_json(result)
        text = "\n".join(_leaves(value))
        for leaf in set(_leaves(made_up, with_keys=False)):
            if leaf:
                text = re.sub(rf"(?<![A-Za-z0-9.]){re.escape(leaf)}(?![A-Za-z0-9]|\.\d)", " ", text)
        self._add(text)
        self._measure(value)

    def _add(self, value: Any, may_give_today: bool = False) -> None:
        text = "\n".join(_leaves(value))
        if (plain := narrow(text)) in self.texts:
            return
        self.texts[plain] = None
        figures = read_figures(text, is_source=True)
        # A tool that gives a single date may be the clock.
        may_give_today |= sum(figure.kind == "date" for figure in figures) == 1
        for figure in figures:
            self.keys.update(implied(figure))
            if figure.value is not None:
                self.values.add(figure.value)
            elif figure.kind == "id":
                self.values.update(key[1] for key in figure.keys)
            elif may_give_today:
                self._todays |= figure.keys

    def _measure(self, value: Any) -> None:
        items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
        if isinstance(value, list) or (items and all(isinstance(item, dict) for item in items)):
            self.counts.add(Decimal(len(items)))
            columns = defaultdict(list)
            for item in items:
                for path, cell in _cells(item):
                    columns[path].append(cell)
            self.totals.update(abs(sum(cells, Decimal(0))) for cells in columns.values())
        for item in items:
            self._measure(item)

    def relative_dates(self, shown: list[Figure]) -> Iterator[Key]:
        """The word "tomorrow" counts from the prompt's dates, and `03:00+1` from those that the reply shows."""
        told = "\n".join(self.texts).lower()
        for days in {days for word, days in _DAYS_AWAY.items() if word in told}:
            yield from _shifted(self._todays, days)
        if re.search(r"next day|following day|day after|day later|by (?:a|one|1) day|第二天|次日|[后迟期]一天", told):
            yield from _shifted(self.keys, 1)
        elif re.search(r":\d\d ?\(?\+1(?!\d)", told):
            days_shown = {key[2:] for figure in shown for key in figure.keys}
            yield from _shifted((key for key in self.keys if key[2:] in days_shown), 1)


def _leaves(value: Any, with_keys: bool = True) -> Iterator[str]:
    """Value by value, since in JSON text `[1,250]` would read as one number, and an escape as an id."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [key] * with_keys
            yield from _leaves(item, with_keys)
            if is_number(item) and re.search(r"(?:^|_)(?:cents|fen)$|Cents$", key):
                yield str(Decimal(str(item)) / 100)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, with_keys)
    elif value is not None:
        yield as_text(value)


def _cells(row: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Decimal]]:
    if is_number(row) and math.isfinite(row):
        yield path, Decimal(str(row))
    elif isinstance(row, dict):
        for name, cell in row.items():
            yield from _cells(cell, (*path, name))


def _shifted(dates: Iterable[Key], days: int) -> Iterator[Key]:
    for key in dates:
        # A key that is no full date fails here.
        with suppress(TypeError, ValueError, OverflowError):
            day = datetime.date(*key[1:]) + datetime.timedelta(days)
            yield from (("date", year, day.month, day.day) for year in (day.year, None))


def implied(figure: Figure) -> Iterator[Key]:
    """A full date also gives its day, its month and its year, and `card_4421486` gives 4421486."""
    yield from figure.keys
    dates = [key[1:] for key in figure.keys if key[0] == "date"]
    if figure.kind == "id":
        yield from (("number", Decimal(run)) for run in re.findall(r"(?<![A-Za-z\d])[1-9]\d*", narrow(figure.text)))
        if packed := re.fullmatch(r"(20\d\d)([01]\d)([0-3]\d)", figure.text):
            dates.append(tuple(map(int, packed.groups())))
    for year, month, day in dates:
        for parts in ((year, month, day), (None, month, day), (year, month, None), (None, month, None)):
            yield ("date", *parts)
        yield ("date", None, None, day)
        yield ("number", Decimal(year)) if year else ("yearless", month, day)
