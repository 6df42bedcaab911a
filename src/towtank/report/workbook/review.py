"""The columns in which a reviewer labels a reply, and the hidden key that ties each row to its trial."""

import hashlib
import zlib
from typing import NamedTuple

from towtank.analysis.review import ReviewItem, labels_file_of, reply_item, review_items, trial_items
from towtank.core.languages import LANGUAGES, speaking
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.trace import Trace
from towtank.store.labels import Label, read_labels
from towtank.store.run import Run

LABEL = msg("sheet_review", "Review")
NOTE = msg("sheet_review_note", "Review note")
KEY = "towtank"
"""The heading of the hidden column. It is the same in every language, and marks a workbook as one of results."""
ACCEPTED = msg("sheet_accepted", "pass")
REJECTED = msg("sheet_rejected", "fail")


class RowKey(NamedTuple):
    """Which reply a row shows. It stands in the row, so that sorting and filtering do no harm."""

    run: str
    case: str
    """From `case_token`."""
    trial: int
    turn: int
    """0 for a row that is the whole case."""
    is_last: int
    """1 for the row that also shows the checks of the whole case."""
    shown: int
    """From `review_digest`. A label that is as it was written was not typed."""

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "RowKey":
        """Raises ValueError for a text that is no key."""
        run, case, trial, turn, is_last, shown = text.split()
        return cls(run, case, int(trial), int(turn), int(is_last), int(shown))

    def shows(self, turn: int | None) -> bool:
        """Whether the row has the verdicts of that turn. None stands for the whole case."""
        return self.turn in (0, turn) or (not turn and bool(self.is_last))


def in_any_language(*texts: Text) -> set[str]:
    found = set()
    for language in LANGUAGES:
        with speaking(language):
            found |= set(map(str, texts))
    return found


def case_token(info: CaseInfo) -> str:
    return hashlib.sha256(ascii(info.key).encode()).hexdigest()[:16]


def review_digest(is_accepted: bool | None, note: str) -> int:
    return zlib.crc32(ascii((is_accepted, note.split())).encode())


class Reviews:
    """What a row's label is about, and what people have said of that so far."""

    def __init__(self, run: Run) -> None:
        self._items = {(item.trial.case.suite, item.key): item for item in review_items(run)}
        self._files = {suite: labels_file_of(run, suite) for suite in {case.info.suite for case in run.cases}}
        self._labels = {suite: read_labels(file) if file else {} for suite, file in self._files.items()}

    def items(self, key: RowKey, trial: TrialResult, trace: Trace) -> list[ReviewItem]:
        """The row's manual and judged verdicts. Without any, the label is about the reply itself."""
        suite = trial.case.suite
        own = [item for item in trial_items(trial, lambda: trace) if key.shows(item.verdict.turn)]
        for item in own:
            known = self._items[suite, item.key]
            item.file, item.label = known.file, known.label
        reply = reply_item(trial, trace, key.turn or None)
        reply.file, reply.label = self._files[suite], self._labels[suite].get(reply.key)
        # A label that was given while the judged checks were not reached still counts, so it can still be changed.
        return [*own, reply] if reply.label or not own else own


def said_of(items: list[ReviewItem]) -> tuple[bool | None, str]:
    """Whether a reviewer accepted the row, and their note. None if nobody has answered for all of it."""
    answers = [item.label.human != _is_negated(item) for item in items if item.label]
    note = next((item.label.note for item in items if item.label and item.label.note), "")
    if all(answers) and len(answers) < len(items):
        return None, note
    return all(answers), note


def labelled(item: ReviewItem, trace: Trace, is_accepted: bool, note: str) -> Label:
    return item.labelled(trace, is_accepted != _is_negated(item), note)


def _is_negated(item: ReviewItem) -> bool:
    """A stored label answers the judge's question, while a row's says whether the reply is right."""
    return item.verdict.check == "not"
