"""Labels that people typed into a workbook of results, read back as reviews."""

import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from towtank.analysis.review import LABEL_WORDS, REVIEW, require_file
from towtank.analysis.statistics import grouped
from towtank.core.errors import InputError, Source
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, Text, msg, msg_count
from towtank.core.values import show
from towtank.files.sheets import workbook_sheets
from towtank.files.tables import HEADER_WITHIN, trimmed
from towtank.report.workbook.review import (
    KEY,
    LABEL,
    NOTE,
    Reviews,
    RowKey,
    case_token,
    in_any_language,
    labelled,
    review_digest,
    said_of,
)
from towtank.runtime.imports import short_path
from towtank.store.labels import Label, save_labels
from towtank.store.run import Run, first_few, load_run


class _Typed(NamedTuple):
    """A row in which somebody has changed the label or the note."""

    source: Source
    key: RowKey
    is_accepted: bool
    note: str


class _Results(NamedTuple):
    """What a workbook of results holds."""

    run_ids: set[str]
    typed: list[_Typed]


def save_typed_labels(path: str | Path, run: Run | None = None) -> tuple[Run, list[Sentence]]:
    """Gives the workbook's run, and what to tell the user. `run` is for one that is not in the store.

    The workbook may be in any language. No label is saved unless all are understood.
    """
    source, results = Source(short_path(path)), _read(path)
    if results is None or not results.run_ids:
        problem = msg("not_results", "this workbook has no replies to label. Give one that --xlsx wrote of a run.")
        raise InputError(problem, source)
    run = run or load_run(min(results.run_ids))
    if results.run_ids != {run.id}:
        facts = {"run": run.id, "others": first_few(sorted(results.run_ids - {run.id}))}
        raise InputError(msg("results_of_other_run", "this has rows of {others}, not of run {run}.", **facts), source)
    new = list(_new_labels(run, results.typed))
    for file, labels in grouped((file, label) for _, file, label in new).items():
        save_labels(file, labels)
    said = [
        msg_count(
            "labels_saved",
            "saved {count} new label from {file}",
            "saved {count} new labels from {file}",
            count=len({row for row, _, _ in new}),
            file=source.file,
        )
    ]
    if failing := _accepted_but_failing(run, results.typed):
        said.append(
            msg(
                "label_cannot_overrule",
                "a label overrules only a judge, so these fail until their other checks pass: {ids}",
                ids=first_few(failing),
            )
        )
    return run, said


def require_nothing_lost(path: str | Path) -> None:
    """Results may replace a workbook only if it is one of results, and every label that was typed into it is saved."""
    source = Source(str(path))
    if not Path(path).is_file() or not zipfile.is_zipfile(path):
        return
    try:
        results = _read(path)
        is_saved = not (results and results.typed and any(_new_labels(load_run(min(results.run_ids)), results.typed)))
    except InputError as error:
        problem = msg(
            "workbook_kept", "this workbook is not replaced, since it may hold somebody's work: {why}", why=error
        )
        raise InputError(problem, source) from None
    if results is None:
        problem = msg("workbook_not_results", "this workbook is not one of results, so --xlsx does not replace it. ")
        raise InputError(problem + msg("give_another_file", "Give it another file."), source)
    if not is_saved:
        problem = msg(
            "labels_not_saved",
            "labels were typed into this workbook. Save them with `towtank review --import {file}`, "
            "or name another file.",
            file=path,
        )
        raise InputError(problem, source)


def _read(path: str | Path) -> _Results | None:
    """None if no sheet has the column of keys."""
    file, results = short_path(path), None
    for name, _, lines in workbook_sheets(Path(path), file, None):
        header = next((line for line in itertools.islice(lines, HEADER_WITHIN) if KEY in line.cells), None)
        if header is None:
            continue
        results = results or _Results(set(), [])
        names = list(map(trimmed, header.cells))
        places = [_place_of(heading, names) for heading in (LABEL, NOTE, KEY)]
        for line in lines:
            word, note, key = (trimmed(line.cells[at]) if 0 <= at < len(line.cells) else "" for at in places)
            if key and places[0] < 0:
                problem = msg("label_column_gone", 'the column "{name}" is missing. Put its heading back.', name=LABEL)
                raise InputError(problem, Source(f"{file}[{name}]", header.number))
            _add_row(results, Source(f"{file}[{name}]", line.number), word, note, key)
    return results


def _place_of(heading: Text, names: list[str]) -> int:
    """The last, since the testers' own columns may have one of the same name. -1 if there is none."""
    spellings = in_any_language(heading)
    return max((place for place, name in enumerate(names) if name in spellings), default=-1)


def _add_row(results: _Results, source: Source, word: str, note: str, written_key: str) -> None:
    try:
        key = RowKey.parse(written_key)
    except ValueError:
        if word or note:
            problem = msg("label_without_reply", "this row shows no reply of the run, so it takes no label or note.")
            raise InputError(problem, source) from None
        return
    results.run_ids.add(key.run)
    is_accepted = LABEL_WORDS.get(word.casefold())
    is_as_written = review_digest(is_accepted, note) == key.shown
    if is_accepted is None and (word or (note and not is_as_written)):
        problem = msg("label_not_understood", 'the label is {word}. Write "pass" or "fail".', word=show(word, 60))
        raise InputError(problem, source)
    if is_accepted is not None and not is_as_written:
        results.typed.append(_Typed(source, key, is_accepted, note))


def _with_trials(run: Run, rows: list[_Typed]) -> Iterator[tuple[_Typed, TrialResult]]:
    trials = {(case_token(case.info), trial.number): trial for case in run.cases for trial in case.trials}
    for row in rows:
        if (row.key.case, row.key.trial) not in trials:
            problem = msg("label_trial_gone", "run {run} does not have the trial of this row.", run=run.id)
            raise InputError(problem, row.source)
        yield row, trials[row.key.case, row.key.trial]


def _new_labels(run: Run, rows: list[_Typed]) -> Iterator[tuple[Source, Path, Label]]:
    """Each with its row, and the file that it belongs in."""
    reviews, answers = Reviews(run), dict[tuple[str, str], _Typed]()
    for row, trial in _with_trials(run, rows):
        trace = run.trace_of(trial)
        items = reviews.items(row.key, trial, trace)
        for item in items:
            first = answers.setdefault((trial.case.suite, item.key), row)
            if first.is_accepted != row.is_accepted:
                problem = msg("labels_disagree", "{row} shows the same reply, with another label.", row=first.source)
                raise InputError(problem, row.source)
            if said_of(items) != (row.is_accepted, row.note):
                label = labelled(item, trace, row.is_accepted, row.note)
                yield row.source, require_file(item.file, trial.case.suite), label


def _accepted_but_failing(run: Run, rows: list[_Typed]) -> list[str]:
    ids: dict[str, None] = {}
    for row, trial in _with_trials(run, [row for row in rows if row.is_accepted]):
        failed = [each for each in trial.objections if each.status == "fail" and row.key.shows(each.turn)]
        if any(not (each.data or {}).get("judged") and each.check not in ("manual", REVIEW) for each in failed):
            ids[trial.case.id] = None
    return list(ids)
