"""Finds each case of one run in another."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from pathlib import PurePath

from msgspec import Struct

from towtank.analysis.statistics import grouped
from towtank.core.result import CaseResult


class Pair(Struct, frozen=True):
    """One case in both runs."""

    id: str
    a: CaseResult
    b: CaseResult

    @property
    def kind(self) -> str:
        if (self.a.status == "pass") == (self.b.status == "pass"):
            return "shifted"
        return "regressed" if self.a.status == "pass" else "fixed"

    @property
    def change(self) -> Fraction:
        """In the share of trials that passed. Both sides must have a trial."""
        return pass_share(self.b) - pass_share(self.a)


def pass_share(case: CaseResult) -> Fraction:
    trials = case.fair_trials
    return Fraction(sum(trial.status == "pass" for trial in trials), len(trials))


def is_unfinished(case: CaseResult) -> bool:
    """Its verdict is open only because trials are missing."""
    is_open = case.status == "unknown" and case.trials_not_run > 0
    return not case.trials or (is_open and all(trial.status != "unknown" for trial in case.trials))


def pair_cases(
    a: Sequence[CaseResult], b: Sequence[CaseResult]
) -> tuple[list[Pair], list[CaseResult], list[CaseResult]]:
    """The pairs in B's order, the cases only in A, and those only in B.

    Only the id has to agree. Suites matter where several hold one id: the likeliest two are paired first.
    """
    in_a = grouped((case.info.id, at) for at, case in enumerate(a))
    options = [(i, j) for j, case in enumerate(b) for i in in_a.get(case.info.id, ())]
    shared = Counter((a[i].info.suite, b[j].info.suite) for i, j in options)
    likeness = {suites: _likeness(*suites, ids) for suites, ids in shared.items()}
    options.sort(key=lambda option: likeness[a[option[0]].info.suite, b[option[1]].info.suite], reverse=True)
    partner: dict[int, int] = {}
    taken: set[int] = set()
    for i, j in options:
        if j not in partner and i not in taken:
            partner[j] = i
            taken.add(i)
    return (
        [Pair(b[j].info.id, a[i], b[j]) for j, i in sorted(partner.items())],
        [case for i, case in enumerate(a) if i not in taken],
        [case for j, case in enumerate(b) if j not in partner],
    )


def _likeness(one: str, other: str, shared_ids: int) -> tuple[bool, int, int, float]:
    """The same path; else the same end of the path, as after a move; else the most ids, as after a renaming."""
    from difflib import SequenceMatcher

    ends = zip(*(reversed(PurePath(name.replace("\\", "/")).parts) for name in (one, other)), strict=False)
    same = [left == right for left, right in ends]
    return one == other, [*same, False].index(False), shared_ids, SequenceMatcher(None, one, other).ratio()
