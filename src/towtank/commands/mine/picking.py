"""Groups a log's texts, draws the groups that get a case, and fetches their entries in a second pass."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from towtank.commands.logs.cases import (
    COMPLAINT,
    Exchange,
    History,
    case_from,
    complaint_in,
    exchanges_of,
    history_of,
    redacted,
)
from towtank.commands.mine.clustering import Grouping, chance_rank, shape
from towtank.commands.mine.index import NONE, LogIndex, Texts, key_of
from towtank.commands.mine.suite_file import SuiteFile
from towtank.core.suite import Case
from towtank.core.values import as_text

TIERS = {"head": 100, "middle": 1000, "tail": math.inf}
"""A group is in the first tier for which it holds one entry in so many."""
_CANDIDATES = 4
_KEYS_OF_A_GROUP = 5
Conversation = tuple[list[Exchange], History]


@dataclass(slots=True, eq=False)
class Group:
    """Texts that ask the same thing."""

    texts: list[int] = field(default_factory=list)
    """Their numbers, the most frequent first."""
    size: int = 0
    """Entries, repeats included."""
    key: str = ""
    """The key of its first text."""
    tier: str = ""
    weight: int = 0
    """The entries that its cases stand for, or 0 if it was not drawn."""
    complaints: int = 0
    """Its entries that drew one. They have cases of their own, whether it is drawn or not."""


class Groups:
    """All of a log's groups, and the way from a text to its own."""

    def __init__(self, texts: Texts, model: str | None, seed: int, progress: Callable[[int], None]) -> None:
        self.grouping = Grouping(zip(texts, texts.counts, strict=True), model=model, seed=seed)
        self._by_label: defaultdict[int | str, Group] = defaultdict(Group)
        """A text that is like no group of the sample is with the texts of its own wording."""
        for number, found in enumerate(self.grouping.assign_all(texts)):
            group = self._by_label[question_key(texts[number]) if found is None else found]
            group.texts.append(number)
            group.size += texts.counts[number]
            if not number % 5000:
                progress(number)
        total = sum(texts.counts)
        for label, group in self._by_label.items():
            group.texts.sort(key=texts.counts.__getitem__, reverse=True)
            group.key = label if isinstance(label, str) else question_key(texts[group.texts[0]])
            group.tier = tier_of(group.size, total)
        self.ordered = sorted(self._by_label.values(), key=lambda group: -group.size)

    def of_text(self, text: str) -> Group | None:
        label = self.grouping.assign(text)
        return self._by_label.get(question_key(text) if label is None else label)


@dataclass(frozen=True)
class Sampling:
    """The percentage of each tier's groups that get a case, and the most cases in all."""

    percents: tuple[float, ...] = (100, 10, 1)
    max_cases: int = 200
    seed: int = 0


def question_key(text: str) -> str:
    """The same for texts that differ only in numbers, and so in stand-ins."""
    return key_of(shape(text))


def tier_of(size: int, total: int) -> str:
    return next(tier for tier, one_in in TIERS.items() if size * one_in >= total)


def draw(groups: Sequence[Group], sampling: Sampling, covered: Container[Group] = ()) -> int:
    """Sets the weight of the groups that are drawn, and returns how many more the cap kept out.

    Groups that already have a case are drawn first, so that they use up their tier's share.
    """
    tiers = [[group for group in groups if group.tier == tier] for tier in TIERS]
    wanted = [math.ceil(len(tier) * percent / 100) for tier, percent in zip(tiers, sampling.percents, strict=True)]

    def rank(group: Group) -> tuple[bool, float]:
        luck = -group.size if group.tier == "head" else chance_rank(group.key, group.size, sampling.seed)
        return group not in covered, luck

    for tier, places in zip(tiers, _under_cap(wanted, sampling.max_cases), strict=True):
        drawn = sorted(tier, key=rank)[:places]
        with_own_cases = sum(group.complaints for group in tier) - sum(group.complaints for group in drawn)
        _share_out(sum(group.size for group in tier) - with_own_cases, drawn)
    return max(0, sum(wanted) - sampling.max_cases)


def _under_cap(wanted: list[int], cap: int) -> list[int]:
    """The head comes first. The middle and the tail shrink alike, so that neither crowds the other out."""
    head, middle, tail = wanted
    head = min(head, cap)
    room = cap - head
    if middle + tail > room:
        middle = math.ceil(room * middle / (middle + tail))
        tail = room - middle
    return [head, middle, tail]


def _share_out(traffic: int, drawn: list[Group]) -> None:
    """Whole numbers in proportion to the groups' sizes, which add up to `traffic`."""
    own, running, given = sum(group.size for group in drawn), 0, 0
    for group in drawn:
        running += group.size
        group.weight = traffic * running // own - given
        given += group.weight


@dataclass
class CaseCounts:
    """What became of the cases that were picked."""

    sampled: int = 0
    complaints: int = 0
    known: int = 0
    """Cases that were not added, since the suite has or once had them."""
    over_cap: int = 0


class CasePicker:
    """Adds new cases to `file`, which it does not save. `dated` gives each the day of its entry."""

    def __init__(self, index: LogIndex, groups: Groups, file: SuiteFile, *, dated: bool) -> None:
        self._dated = dated
        self._index, self._groups, self._file = index, groups, file
        self._counts = CaseCounts()
        self._earlier = file.mined | {key_of(str(case.get("id"))) for case in file.cases}
        self._distrusted: set[int] = set()
        self._protests: dict[Group, list[int]] = {}
        """For each entry of a group that complains of the line before it, that line."""

    def run(self, sampling: Sampling) -> CaseCounts:
        covered = self._covered()
        complained = Counter(self._index.text_of[number] for number in self._index.complaints)
        for group in self._groups.ordered if complained else ():
            group.complaints = sum(complained[text] for text in group.texts)
        self._counts.over_cap = draw(self._groups.ordered, sampling, covered)
        drawn = [group for group in self._groups.ordered if group.weight]
        candidates = self._candidates([group for group in drawn if group not in covered])
        self._counts.known = len(drawn) - len(candidates)
        complaints = self._complaint_weights([group for group, found in candidates.items() if not found])
        wanted = {number for found in candidates.values() for number in found}
        fetched = {}
        for number, conversation in self._fetch(wanted | complaints.keys()):
            if number in complaints:
                self._add_complaint(conversation, complaints[number])
            else:
                fetched[number] = conversation
        for group, found in reversed(candidates.items()):
            if found:
                self._add_sample(group, [fetched[number] for number in found])
        return self._counts

    def _covered(self) -> set[Group]:
        """The groups that have a case, whoever wrote it, or that had one."""
        texts, file = self._index.texts, self._file
        openings = (_opening(case) for case in file.cases)
        covered = set(filter(None, map(self._groups.of_text, filter(None, openings))))
        for group in self._groups.ordered if file.mined else ():
            if group not in covered and any(question_key(texts[text]) in file.mined for text in group.texts):
                covered.add(group)
        return covered

    def _candidates(self, groups: list[Group]) -> dict[Group, list[int]]:
        """For each group, its best few entries that drew no complaint."""
        index, counts = self._index, self._index.texts.counts
        group_of = {text: group for group in groups for text in group.texts}
        doubted = {index.text_of[number] for number in index.complaints}
        best: dict[Group, list[tuple[Any, ...]]] = {group: [] for group in groups}
        for number, text in enumerate(index.text_of):
            if text not in group_of or number in index.complaints:
                continue
            before = index.previous[number]
            if index.complaints.get(before):
                # It would not have been said after a good answer, and the line before has a case of its own.
                self._protests.setdefault(group_of[text], []).append(before)
            else:
                chain = index.chain(number)
                is_clean = not any(earlier in index.complaints for earlier in chain)
                rank = (is_clean, text not in doubted, index.has_calls[number], counts[text], -len(chain), -number)
                heap = best[group_of[text]]
                (heapq.heappush if len(heap) < _CANDIDATES else heapq.heappushpop)(heap, rank)
        return {group: [-rank[-1] for rank in sorted(heap, reverse=True)] for group, heap in best.items()}

    def _complaint_weights(self, only_complaints: list[Group]) -> dict[int, int]:
        """The first entry of each conversation that drew a complaint, with the traffic that it stands for."""
        index = self._index
        first: dict[int, int] = {}
        weights = Counter(first.setdefault(index.conversation[n], n) for n in sorted(index.complaints))
        # Such a group has no other case to carry the traffic of the groups that were not drawn.
        extra = {group.texts[0]: group.weight - group.size for group in only_complaints}
        for group in only_complaints:
            for before in self._protests.get(group, ()):
                weights[first[index.conversation[before]]] += 1 + extra.pop(group.texts[0], 0)
        return {number: weight + extra.pop(index.text_of[number], 0) for number, weight in weights.items()}

    def _fetch(self, targets: set[int]) -> Iterator[tuple[int, Conversation]]:
        index = self._index
        uses = Counter(number for target in targets for number in index.chain(target))
        last = max((*targets, *index.complaints)) if targets else NONE
        held: dict[int, Conversation] = {}
        for number, entry in index.again() if targets else ():
            if number in uses or number in index.complaints:
                day = entry.day if self._dated else None
                exchanges = exchanges_of(entry, opens=index.previous[number] == NONE, day=day)
                if next_message := index.complaints.get(number):
                    exchanges[-1] = exchanges[-1]._replace(complaint=complaint_in(next_message))
                self._distrusted.update(_behaviour_hash(exchange) for exchange in exchanges if exchange.complaint)
                if number in uses:
                    held[number] = exchanges, history_of(entry)
            if number in targets:
                chain = index.chain(number)
                yield number, ([each for link in chain for each in held[link][0]], held[chain[0]][1])
                for link in chain:
                    uses[link] -= 1
                    if not uses[link]:
                        del held[link], uses[link]
            if number == last:
                return

    def _add_complaint(self, conversation: Conversation, weight: int) -> None:
        exchanges, history = conversation
        # What follows a bad answer would not have been said after a good one.
        end = max((place for place, each in enumerate(exchanges, 1) if each.complaint), default=None)
        self._counts.complaints += self._add(self._case(exchanges[:end], history), weight)

    def _add_sample(self, group: Group, conversations: list[Conversation]) -> None:
        exchanges, history = min(conversations, key=lambda found: sum(map(self._is_doubtful, found[0])))
        case = self._case([each._replace(failed=self._is_doubtful(each)) for each in exchanges], history)
        keys = {question_key(self._index.texts[text]) for text in group.texts[:_KEYS_OF_A_GROUP]}
        tagged = replace(case, tags=(*case.tags, group.tier))
        self._counts.sampled += self._add(tagged, group.weight - group.complaints, keys)

    def _is_doubtful(self, exchange: Exchange) -> bool:
        """What one user complained of is not right because another let it pass."""
        return exchange.failed or _behaviour_hash(exchange) in self._distrusted

    def _case(self, exchanges: list[Exchange], history: History) -> Case:
        return case_from(*redacted(exchanges, history, self._index.redactor.value))

    def _add(self, case: Case, weight: int, keys: set[str] | None = None) -> bool:
        key = key_of(case.id)
        if key in self._earlier:
            self._counts.known += 1
            return False
        if key in self._file.mined:
            return False
        self._file.add(replace(case, weight=weight), {key, *(keys or ())}, first=keys is not None)
        return True


def _behaviour_hash(exchange: Exchange) -> int:
    return hash((exchange.said, as_text([[call.name, call.input] for call in exchange.calls])))


def _opening(case: dict[str, Any]) -> str | None:
    """None for a complaint, which does not stand for its group."""
    tags, turns = case.get("tags"), case.get("turns")
    if COMPLAINT in (tags if isinstance(tags, list) else [tags]):
        return None
    said = turns[0] if isinstance(turns, list) and turns else case.get("input")
    said = said.get("say") if isinstance(said, dict) else said
    return said if isinstance(said, str) else None
