"""Human review: the verdicts that a person should look at, and how far a judge agrees with people."""

import functools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from towtank.core.errors import InputError, Source
from towtank.core.result import TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.trace import Trace
from towtank.core.values import as_text, is_number, show
from towtank.core.verdict import Verdict
from towtank.files.json import json_lines
from towtank.files.reading import read_text
from towtank.files.tables import TABLE_SUFFIXES, header_key, read_table
from towtank.store.labels import Label, label_key, labels_file, read_labels
from towtank.store.run import Run

OVERRULED = "overruled"
"""The key, in the data of a verdict that a label overruled, of what the judge had said."""
REVIEW = "review"
"""The check of a label that is about a reply as a whole, and of the problem that its rejection is."""
COLUMNS = ("human", "judge")
LABEL_WORDS = {
    **dict.fromkeys(["true", "1", "1.0", "yes", "y", "pass", "passed", "ok", "是", "通过", "正确", "√"], True),
    **dict.fromkeys(["false", "0", "0.0", "no", "n", "fail", "failed", "否", "不通过", "未通过", "失败", "×"], False),
}
_NO_VERDICT = ("", "error", "unknown")


@dataclass(slots=True)
class ReviewItem:
    """One reply under one check. Trials that gave the same reply share an item."""

    key: str
    trial: TrialResult
    verdict: Verdict
    file: Path | None = None
    """Where its label belongs; None if the suite cannot be found from here."""
    label: Label | None = None

    def fact(self, name: str) -> Any:
        return (self.verdict.data or {}).get(name)

    @property
    def is_manual(self) -> bool:
        return bool(self.fact("label") == self.key)

    @property
    def score(self) -> float | None:
        score = self.fact("score")
        return score if isinstance(score, int | float) else None

    @property
    def judge(self) -> bool | None:
        """Whether the judge accepted the reply; None if it gave no verdict."""
        if overruled := self.fact(OVERRULED):
            return None if overruled["judge"] is None else bool(overruled["judge"])
        if self.is_manual or self.verdict.status not in ("pass", "fail"):
            return None
        threshold = self.fact("threshold")
        # The status of a combination may be the opposite of what the judge said.
        if self.verdict.check in ("not", "any_of") and self.score is not None and is_number(threshold):
            return bool(self.score >= threshold)
        return self.verdict.status == "pass"

    @property
    def why(self) -> str:
        """Why it needs a person; empty for a verdict that is neither low nor in doubt."""
        if self.is_manual:
            return "manual"
        if self.judge is False:
            return "low score"
        return "doubtful" if self.fact("doubtful") else ""

    @property
    def question(self) -> str:
        """For a judge, its rubric or the names of its dimensions."""
        return as_text(self.fact("question" if self.is_manual else "criteria") or "")

    def labelled(self, trace: Trace, human: bool, note: str = "") -> Label:
        seen = _seen(trace, self.verdict)
        asked = "\n".join(as_text(step.input) for step in seen.of_kind("user"))
        check, case = "manual" if self.is_manual else self.verdict.check, self.trial.case.id
        reply = seen.text or ""
        return Label(self.key, case, check, self.question, asked, reply, human, self.judge, self.score, note, self.why)


def review_items(run: Run) -> list[ReviewItem]:
    """Every manual and judged verdict, in written order, each with its label if it has one."""
    items: dict[tuple[str, str], ReviewItem] = {}
    files = {suite: labels_file_of(run, suite) for suite in {case.info.suite for case in run.cases}}
    labels_in = functools.cache(read_labels)
    for trial in (trial for case in run.cases for trial in case.trials):
        suite = trial.case.suite
        for item in trial_items(trial, functools.cache(functools.partial(run.trace_of, trial))):
            if file := files[suite]:
                # A pytest helper that opens the agent names the file after itself, not after the test.
                item.file = file.with_name(Path(item.fact("file") or file).name)
                item.label = labels_in(item.file).get(item.key)
            # A judge may score one reply differently in two trials. The worse verdict is the one to look at.
            items[suite, item.key] = max(items.get((suite, item.key), item), item, key=_urgency)
    return list(items.values())


def trial_items(trial: TrialResult, read_trace: Callable[[], Trace]) -> Iterator[ReviewItem]:
    """The trial's manual and judged verdicts, without their labels."""
    alike: Counter[str] = Counter()
    for verdict in trial.checks:
        data = verdict.data or {}
        if isinstance(data.get("label"), str) and "question" in data:
            yield ReviewItem(data["label"], trial, verdict)
        # A check that was skipped is marked as judged too, but has no threshold.
        elif data.get("judged") and "threshold" in data:
            # Not the check's line, which moves whenever the suite is edited above it.
            check = as_text([verdict.check, verdict.turn, data.get("criteria", "")])
            alike[check] += 1
            seen = _seen(read_trace(), verdict)
            if seen.text is not None:
                yield ReviewItem(label_key(trial.case.id, [check, alike[check]], seen), trial, verdict)


def reply_item(trial: TrialResult, trace: Trace, turn: int | None) -> ReviewItem:
    """A reply that no check put to a person or a judge. A reviewer may reject it all the same."""
    verdict = Verdict("unknown", check=REVIEW, turn=turn)
    return ReviewItem(label_key(trial.case.id, [REVIEW, turn], _seen(trace, verdict)), trial, verdict)


def labels_of_run(run: Run) -> list[tuple[str, Label]]:
    """All labels of the run's suites. A reply in this run gets this run's verdict, to measure a new judge."""
    current = {(item.trial.case.suite, item.key): item for item in review_items(run)}
    rows = []
    for suite in dict.fromkeys(case.info.suite for case in run.cases):
        labels = read_labels(require_file(labels_file_of(run, suite), suite))
        labels |= {key: item.label for (name, key), item in current.items() if name == suite and item.label}
        for label in labels.values():
            item = current.get((suite, label.key))
            rows.append((suite, replace(label, judge=item.judge, score=item.score) if item else label))
    return rows


def require_file(file: Path | None, suite: str) -> Path:
    if file is None:
        problem = msg("review_suite_absent", "labels are kept beside this suite, which is not here. ")
        problem += msg("review_from_run_folder", "Review from the folder where the run began.")
        raise InputError(problem, Source(suite))
    return file


def _urgency(item: ReviewItem) -> tuple[bool, bool]:
    return item.judge is False, bool(item.why)


def _seen(trace: Trace, verdict: Verdict) -> Trace:
    return trace if verdict.turn is None else trace.of_turn(verdict.turn)


def labels_file_of(run: Run, suite: str) -> Path | None:
    found = run.locate(suite)
    return labels_file(found.parent, suite) if found else None


def calibration(pairs: Iterable[tuple[bool, bool]]) -> dict[str, Any]:
    """Takes at least one (human, judge) pair. A positive is a pass, and the human is taken to be right.

    Kappa is None where both always give one and the same answer, since chance alone then predicts full agreement.
    """
    cells = Counter(pairs)
    tp, fp, fn, tn = cells[True, True], cells[False, True], cells[True, False], cells[False, False]
    n = tp + fp + fn + tn
    agreement = Fraction(tp + tn, n)
    chance = Fraction((tp + fn) * (tp + fp) + (tn + fp) * (tn + fn), n * n)
    return {
        "n": n,
        "agreement": float(agreement),
        "kappa": None if chance == 1 else float((agreement - chance) / (1 - chance)),
        "confusion": {"tp": tp, "fp": fp, "fn": fn, "tn": tn},
    }


class LabelPairs(NamedTuple):
    """What a file of labels says of a judge."""

    pairs: list[tuple[bool, bool]]
    """Each is (human, judge)."""
    skipped: int
    """The rows that lack one of the two."""
    lacks_confident_passes: bool
    """Review picked every row for a low or doubtful verdict, so they are no sample of the judge's work."""


def read_pairs(file: str) -> LabelPairs:
    pairs, skipped, picked = [], 0, 0
    names: dict[str, None] = {}
    for source, which, row in _rows(file):
        if not isinstance(row, dict):
            row = show(row, 60)
            problem = msg("label_row_invalid", 'expected a mapping with "human" and "judge", but found {row}.', row=row)
            raise InputError(which + problem, source)
        cells = {header_key(name) if _is_verdict(name) else name: value for name, value in row.items()}
        names |= dict.fromkeys(cells)
        human, judge = (_verdict(cells.get(name), name, which, source) for name in COLUMNS)
        if human is None or judge is None:
            skipped += 1
        else:
            pairs.append((human, judge))
            picked += cells.get("why") in ("low score", "doubtful")
    for name in COLUMNS:
        if names and name not in names:
            problem = msg("label_column_missing", 'there is no column "{column}". ', column=name)
            problem += msg("label_columns_are", "The columns are: {columns}.", columns=", ".join(names))
            raise InputError(problem, Source(file))
    if not pairs:
        problem = msg("no_label_pairs", 'no row has both a "human" and a "judge" verdict, so nothing was measured.')
        raise InputError(problem, Source(file))
    return LabelPairs(pairs, skipped, picked == len(pairs))


def _verdict(value: Any, column: str, which: Text, source: Source) -> bool | None:
    word = "" if value is None else str(value).strip().casefold()
    if word in _NO_VERDICT:
        return None
    if word not in LABEL_WORDS:
        facts = {"column": column, "found": show(value, 60)}
        problem = msg("label_not_boolean", '"{column}" must be true or false, but is {found}.', **facts)
        raise InputError(which + problem, source)
    return LABEL_WORDS[word]


def _is_verdict(name: str) -> bool:
    return header_key(name) in COLUMNS


def _is_read(name: str) -> bool:
    return _is_verdict(name) or name == "why"


def _rows(file: str) -> Iterator[tuple[Source, Text, Any]]:
    """Each row with its place, and its number in words where it has no line of its own."""
    path, suffix = Path(file), Path(file).suffix.lower()
    if suffix in TABLE_SUFFIXES:
        yield from ((row.source, "", row.cells) for row in read_table(path, file, _is_verdict, used=_is_read))
    elif suffix in (".jsonl", ".ndjson"):
        for line in json_lines(read_text(path, file).split("\n")):
            if line.error:
                raise _not_json(line.error, Source(file, line.number))
            yield Source(file, line.number), "", line.value
    elif suffix == ".json":
        try:
            document = json.loads(read_text(path, file))
        except (ValueError, RecursionError) as error:
            raise _not_json(error, Source(file, getattr(error, "lineno", 1))) from None
        rows = document.get("labels") if isinstance(document, dict) else document
        if not isinstance(rows, list):
            problem = msg("labels_not_rows", "expected a list of rows, or a file of labels from `towtank review`.")
            raise InputError(problem, Source(file))
        for number, row in enumerate(rows, 1):
            yield Source(file), msg("in_label_row", "row {number}: ", number=number), row
    else:
        problem = msg("labels_kind_unreadable", "only a .csv, .tsv, .xlsx, .jsonl or .json file can be read.")
        raise InputError(problem, Source(file))


def _not_json(error: Exception, source: Source) -> InputError:
    cause = getattr(error, "msg", error)
    return InputError(msg("labels_not_json", "this is not valid JSON: {cause}.", cause=cause), source)
