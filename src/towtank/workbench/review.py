"""The queue of verdicts that need a person, their labels, and the recheck by which the gates follow them."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from towtank.analysis.gates import check_gates
from towtank.analysis.review import ReviewItem, require_file, review_items
from towtank.commands.recheck.command import recheck
from towtank.commands.warm.child import Channel
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.files.editing import changed_elsewhere
from towtank.redaction import Redactor, environment_secrets
from towtank.report.html.data import localized, said, worded
from towtank.store.labels import Label, replace_label
from towtank.store.records import Record, trace_record
from towtank.store.run import HEADER, STORE, Run, load_run, stored_runs
from towtank.suite.loader import load_suite
from towtank.suite.selection import SUITE_ENDINGS
from towtank.workbench.api import Api
from towtank.workbench.bench import Workbench
from towtank.workbench.runs.history import History
from towtank.workbench.runs.job import PickedCases

api = Api()
_RUNS_SEARCHED = 20
_RECHECK_TIME = 600


class OfRun(msgspec.Struct):
    """A stored run. By default it is the newest that has anything to review."""

    run: str = ""


class OfItem(msgspec.Struct):
    """One verdict of a run's queue."""

    run: str
    suite: str
    key: str


class Answer(OfItem):
    """What the person says of it. `seen` is the label that the page showed."""

    human: bool
    note: str = ""
    seen: Label | None = None


class _Change(NamedTuple):
    """One answer, as it can be undone."""

    item: OfItem
    file: Path
    before: Label | None
    after: Label


@dataclass
class _Queue:
    """A run, with its verdicts by suite and key."""

    run: Run
    items: dict[tuple[str, str], ReviewItem]


class Reviews:
    """The run under review, and the answers that can be undone."""

    def __init__(self, bench: Workbench) -> None:
        self._project = bench.project
        self._queue: _Queue | None = None
        self.changes: list[_Change] = []

    def read(self, id: str) -> _Queue:
        run = load_run(self._project.run_folder(id))
        self._queue = queue = _Queue(run, {(item.trial.case.suite, item.key): item for item in review_items(run)})
        return queue

    def newest(self) -> _Queue | None:
        for folder in stored_runs(self._project.root)[:_RUNS_SEARCHED]:
            with contextlib.suppress(InputError):
                if (queue := self.read(folder.name)).items:
                    return queue
        return None

    def find(self, asked: OfItem) -> tuple[Run, ReviewItem]:
        queue = self._queue
        if queue is None or queue.run.id != asked.run:
            queue = self.read(asked.run)
        if (asked.suite, asked.key) not in queue.items:
            raise InputError(msg("review_no_such_item", "run {run} has no such verdict to review.", run=asked.run))
        return queue.run, queue.items[asked.suite, asked.key]

    def answer(self, answer: Answer) -> Label:
        run, item = self.find(answer)
        file = self._project.path(require_file(item.file, answer.suite))
        note = Redactor(environment_secrets()).message(answer.note.strip())
        label = item.labelled(run.trace_of(item.trial), answer.human, note)
        if not replace_label(file, item.key, answer.seen, label):
            raise changed_elsewhere(self._project.relative(file))
        self.changes.append(_Change(answer, file, answer.seen, label))
        return label

    def undo(self) -> _Change:
        if not self.changes:
            raise InputError(msg("review_nothing_to_undo", "there is no answer to undo."))
        change = self.changes.pop()
        if not replace_label(change.file, change.item.key, change.after, change.before):
            raise changed_elsewhere(self._project.relative(change.file))
        return change


@api.get("review/queue")
def queue(bench: Workbench, asked: OfRun) -> Record:
    reviews = bench.part(Reviews)
    found = reviews.read(asked.run) if asked.run else reviews.newest()
    if found is None:
        return {"run": "", "items": [], "gates": [], "undoable": 0, "is_stale": False}
    items = [_item_data(item) for item in found.items.values()]
    facts = {"undoable": len(reviews.changes), "is_stale": _has_newer_labels(found)}
    return {"run": found.run.id, "items": items, "gates": _gates(found.run)} | facts


@api.get("review/steps")
def steps(bench: Workbench, asked: OfItem) -> Any:
    """Up to the reply that was judged."""
    run, item = bench.part(Reviews).find(asked)
    turn = item.verdict.turn
    recorded = trace_record(worded(run.trace_of(item.trial)))["steps"]
    return [step for step in recorded if turn is None or step["turn"] <= turn]


@api.post("review/answer")
def answer(bench: Workbench, given: Answer) -> Label:
    return bench.part(Reviews).answer(given)


@api.post("review/undo")
def undo(bench: Workbench) -> Record:
    change = bench.part(Reviews).undo()
    return {"suite": change.item.suite, "key": change.item.key, "label": change.before}


@api.post("review/apply")
async def apply(bench: Workbench, asked: OfRun) -> Record:
    """Makes a new run from this one's traces and today's labels, as `run --recheck` does."""
    run = await asyncio.to_thread(load_run, bench.project.run_folder(asked.run))
    for name in (*run.suites, STORE):
        bench.project.path(name)
    if not all(name.lower().endswith(SUITE_ENDINGS) for name in run.suites):
        raise InputError(msg("labels_in_next_run", "Manual checks take their labels in the next run."))
    applied: Record = await bench.jobs.call(_recheck, asked.run, timeout=_RECHECK_TIME)
    bench.part(History).refresh_soon()
    return applied


def _recheck(channel: Channel, id: str) -> Record:
    """Of the same cases, and with gates only if the run had them."""
    run = load_run(id)
    suites = [load_suite(name) for name in run.suites]
    channel.loaded()
    picked = PickedCases(cases=tuple(case.info.key for case in run.cases))
    rechecked = recheck(suites, run, selection=picked, gates=not run.options.get("no_gates"))
    return {"run": rechecked.id, "gates": _gates(rechecked)}


def _has_newer_labels(queue: _Queue) -> bool:
    """A run's header is written as it begins, just before it reads the labels."""
    assert queue.run.folder
    begun = (queue.run.folder / HEADER).stat().st_mtime_ns
    files = {item.file for item in queue.items.values() if item.file}
    return any(file.is_file() and file.stat().st_mtime_ns > begun for file in files)


def _gates(run: Run) -> Sequence[Record]:
    return [localized(gate.record()) for gate in check_gates(run)]


def _item_data(item: ReviewItem) -> Record:
    case = item.trial.case
    return {
        "suite": case.suite,
        "key": item.key,
        "case": case.id,
        "turn": item.verdict.turn,
        "why": item.why,
        "question": item.question,
        "judge": item.judge,
        "score": item.score,
        "threshold": item.fact("threshold"),
        "reason": None if item.is_manual else said(item.verdict.sentence),
        "label": item.label,
    }
