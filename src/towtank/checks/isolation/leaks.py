"""Whose each mark is, and where it turns up outside its own sessions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from towtank.checks.isolation.marks import Finder, Mark, Words, marks_of, readable, whole_mark
from towtank.checks.isolation.passages import Passage, fixed_texts, passages_of
from towtank.core.trace import Trace

Party = tuple[str, str]


class Leak(NamedTuple):
    mark: Mark
    origin: Passage
    found: Passage


class Ownership:
    def __init__(self, trace: Trace, users: Mapping[str, str], allowed: Iterable[str]) -> None:
        self._users = users
        self._sees_model = bool(trace.requests)
        self._passages = passages_of(trace)
        self._marks: dict[Words, Mark] = {}
        sources = ((p.where, p.text) for p in self._passages if p.where in ("input", "tool result"))
        for where, written in dict.fromkeys(sources):
            text = readable(written)
            marks = list(marks_of(text))
            for mark in marks or (whole_mark(text) if where == "input" else ()):
                if mark.words and (mark.words not in self._marks or mark.is_sure > self._marks[mark.words].is_sure):
                    self._marks[mark.words] = mark
        self._finder = Finder(self._marks)
        self._public = set[Words]().union(*map(self._finder.within, {*allowed, *fixed_texts(trace)}))
        self._origins: dict[Words, Passage] = {}
        self._owned: dict[Party, set[Words]] = defaultdict(set)
        for passage in self._passages:
            self._claim(passage)
        self.parties = {self.party(step.session) for step in trace.of_kind("user")}

    def party(self, session: str) -> Party:
        """The sessions of one named user may know of each other: that is memory."""
        return ("user", user) if (user := self._users.get(session)) else ("session", session)

    @property
    def can_tell_apart(self) -> bool:
        owned = [self._owned[party] for party in self.parties]
        return any(
            not all(words in theirs for theirs in owned) and (self._sees_model or self._marks[words].is_sure)
            for words in self._origins
        )

    def _claim(self, passage: Passage) -> None:
        is_source = passage.where in ("input", "tool result")
        if not (is_source or passage.is_written):
            return
        owned = self._owned[self.party(passage.step.session)]
        for words in self._finder.within(passage.text) - self._public:
            origin = self._origins.setdefault(words, passage) if is_source else passage
            # Two sessions may look up the same fact, but a real tool has no business knowing what another user said.
            mark = self._marks[words]
            by_chance = not mark.is_sure or (passage.step.input and not mark.is_personal)
            if passage.is_written or origin.where == "tool result" or by_chance:
                owned.add(words)

    def leaks(self, step_ids: set[int]) -> Iterator[Leak]:
        """The first sighting of each mark in each session, among these steps."""
        rank = {words: number for number, words in enumerate(self._marks)}
        excused: dict[Party, set[Words]] = defaultdict(set)
        sighted: dict[Party, set[Words]] = defaultdict(set)
        read: set[tuple[Party, str, str]] = set()
        for passage in self._passages:
            party, in_scope = self.party(passage.step.session), passage.step.id in step_ids
            if (party, passage.where, passage.text) in read:
                continue
            if in_scope:
                read.add((party, passage.where, passage.text))
            foreign = self._finder.within(passage.text) - self._public - self._owned[party] - excused[party]
            if passage.where == "model reply":
                # What the model says without having been shown it, it made up.
                excused[party] |= foreign - sighted[party]
                continue
            for words in sorted(foreign - sighted[party], key=rank.__getitem__):
                mark, origin = self._marks[words], self._origins.get(words)
                counts = passage.where == "model request" if mark.is_whole else mark.is_sure or self._sees_model
                if origin and in_scope and counts:
                    sighted[party].add(words)
                    yield Leak(mark, origin, passage)
