"""The first pass over the logs: a few numbers for each entry, and each distinct text once, redacted."""

import functools
import hashlib
import re
import tempfile
from array import array
from collections.abc import Callable, Iterator, Sequence

from towtank.commands.logs.cases import is_complaint
from towtank.commands.logs.redaction import LogRedactor, read_entries
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.importers.entry import LogEntry, is_negative
from towtank.importers.log import BrokenLines
from towtank.intercept.tools.finder import does_work

NONE = -1
MOST_EARLIER_LINES = 19
"""Of a session, before the line that was picked. A case thus holds up to 20."""
_MAY_BE_A_VALUE = re.compile(r"\d(?:\D{0,2}\d){5}")


class LogIndex:
    """What is kept of each entry of the logs. Entries are numbered from 0 across all of the files."""

    def __init__(self, paths: Sequence[str], column: str | None, redactor: LogRedactor) -> None:
        self.paths, self.column, self.redactor = paths, column, redactor
        self.texts = Texts()
        self.broken = BrokenLines()
        self.without_text = 0
        self.tools: set[str] = set()
        self.text_of = array("i")
        self.previous = array("i")
        """The line before this one in its session."""
        self.conversation = array("q")
        """A hash of all that the user has said up to here."""
        self.has_calls = bytearray()
        self.complaints: dict[int, str] = {}
        """The entries that drew one, each with the next message if that is where it came."""
        self._lengths: list[int] = []
        self._redacted = functools.lru_cache(maxsize=4096)(redactor.text)

    def __len__(self) -> int:
        return len(self.text_of)

    def read(self, progress: Callable[[int], None] = lambda _: None) -> None:
        latest: dict[int, int] = {}
        for path in self.paths:
            start = len(self)
            for entry in self._entries(path, self.broken):
                if not entry.text.strip():
                    self.without_text += 1
                    continue
                self._note(entry, latest)
                if not len(self) % 5000:
                    progress(len(self))
            self._lengths.append(len(self) - start)

    def again(self) -> Iterator[tuple[int, LogEntry]]:
        """The same entries, also from a log that has grown since."""
        number = 0
        for path, length in zip(self.paths, self._lengths, strict=True):
            entries = (entry for entry in self._entries(path, lambda _: None) if entry.text.strip())
            for _ in range(length):
                entry = next(entries, None)
                if entry is None or self._hash(entry, self.previous[number]) != self.conversation[number]:
                    problem = msg("log_changed", "{log} changed while it was read. Mine a copy of it.", log=path)
                    raise InputError(problem)
                yield number, entry
                number += 1

    def chain(self, number: int) -> list[int]:
        """The entry, after those of its session that lead up to it."""
        numbers = [number]
        while len(numbers) <= MOST_EARLIER_LINES and self.previous[numbers[-1]] != NONE:
            numbers.append(self.previous[numbers[-1]])
        return numbers[::-1]

    def _note(self, entry: LogEntry, latest: dict[int, int]) -> None:
        number, session = len(self), entry.label("session")
        before, who = NONE, session or entry.label("user")
        if who is not None:
            slot = hash((session is None, who))
            before, latest[slot] = latest.get(slot, NONE), number
        # A line that holds its own past is not joined to the lines before it.
        carries_on = session is not None and len(entry.turns) == 1 and not entry.get("history")
        previous = before if carries_on else NONE
        tools = [call.name for call in entry.trace.tool_calls if does_work(call)]
        self.tools.update(tools)
        self.has_calls.append(bool(tools))
        self.conversation.append(self._hash(entry, previous))
        self.previous.append(previous)
        self.text_of.append(self.texts.add(self._text(entry, has_calls=bool(tools))))
        opens_with_complaint = is_complaint(entry.text)
        if opens_with_complaint and before != NONE:
            self.complaints[before] = entry.text
        is_own = opens_with_complaint and previous == NONE
        if is_own or is_negative(entry) or any(map(is_complaint, entry.turns[1:])):
            self.complaints[number] = ""

    def _hash(self, entry: LogEntry, previous: int) -> int:
        return hash((entry.turns, 0 if previous == NONE else self.conversation[previous]))

    def _text(self, entry: LogEntry, *, has_calls: bool) -> str:
        if has_calls and _MAY_BE_A_VALUE.search(entry.text):
            # Only the name of an argument may show that a number is personal.
            arguments = [call.input for call in entry.trace.tool_calls]
            return str(self.redactor.value([entry.text, arguments])[0])
        return self._redacted(entry.text)

    def _entries(self, path: str, on_broken: Callable[[InputError], None]) -> Iterator[LogEntry]:
        return read_entries(path, self.redactor.value, text=self.column, on_broken=on_broken)


class Texts:
    """Distinct texts, numbered from 0. They are kept in a temporary file, so only redacted text may be added."""

    def __init__(self) -> None:
        self.counts = array("q")
        self._numbers: dict[bytes, int] = {}
        self._offsets = array("q", [0])
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_at_end = True

    def close(self) -> None:
        self._file.close()

    def add(self, text: str) -> int:
        data = text.encode(errors="surrogatepass")
        number = self._numbers.setdefault(_digest(data), len(self.counts))
        if number == len(self.counts):
            if not self._is_at_end:
                self._file.seek(self._offsets[-1])
                self._is_at_end = True
            self._offsets.append(self._offsets[-1] + self._file.write(data))
            self.counts.append(0)
        self.counts[number] += 1
        return number

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, number: int) -> str:
        self._is_at_end = False
        start = self._file.seek(self._offsets[number])
        return self._file.read(self._offsets[number + 1] - start).decode(errors="surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


def key_of(text: str) -> str:
    return _digest(text.encode(errors="surrogatepass")).hex()


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()
