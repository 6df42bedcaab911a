"""Skipped cases and known failures, as every view names them."""

from typing import NamedTuple

from towtank.core.result import CaseInfo, CaseResult
from towtank.core.sentences import Sentence, joined, msg
from towtank.core.values import clip
from towtank.report.text import one_line
from towtank.store.run import Run

SKIPPED = msg("mark_skipped", "skipped")
KNOWN_FAILURE = msg("mark_known_failure", "known failure")
NOW_PASSES = msg("mark_now_passes", "known failure that now passes")
_MOST_SHOWN = 10


class Mark(NamedTuple):
    """What became of a case that is skipped or expected to fail, and the reason that its author gave."""

    case: CaseInfo
    outcome: Sentence
    reason: str

    @property
    def sentence(self) -> Sentence:
        return joined(": ", [self.outcome, self.reason])


def mark_of(case: CaseResult) -> Mark | None:
    if case.info.skip is not None:
        return Mark(case.info, SKIPPED, case.info.skip)
    if case.is_known_failure or case.now_passes:
        return Mark(case.info, NOW_PASSES if case.now_passes else KNOWN_FAILURE, case.info.known_failure or "")
    return None


def with_skipped(run: Run) -> list[CaseResult]:
    """For a view that lists every case. The skipped ones come last, and have no trial."""
    return [*run.cases, *map(CaseResult, run.skipped.values())]


def marks_of(run: Run) -> list[Mark]:
    """Those that now pass come first, since they ask for an edit."""
    marked = [case for case in with_skipped(run) if case.info.skip is not None or case.info.known_failure is not None]
    marks = filter(None, map(mark_of, marked))
    return sorted(marks, key=lambda mark: mark.outcome is not NOW_PASSES)


def count_skipped(number: int) -> Sentence:
    return msg("n_skipped", "{count} skipped", count=number)


def mark_lines(run: Run, *, verbose: bool = False) -> list[str]:
    marks = marks_of(run)
    shown = marks if verbose else marks[:_MOST_SHOWN]
    lines = [str(mark.outcome + ": " + f"{mark.case.id}  {clip(mark.reason, 200)}").rstrip() for mark in shown]
    if more := len(marks) - len(shown):
        lines.append(str(msg("more_marks", "{count} more are skipped or known failures; -v lists them", count=more)))
    return list(map(one_line, lines))
