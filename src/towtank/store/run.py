"""A run in memory, and how it is read from the store or from a file that `run --json` wrote."""

import datetime
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from towtank.core.errors import InputError, Source, did_you_mean
from towtank.core.result import CaseInfo, CaseResult, TrialResult
from towtank.core.sentences import Sentence, Text, msg, msg_count
from towtank.core.trace import Trace
from towtank.core.values import data_class
from towtank.files.json import appended_lines
from towtank.store import records
from towtank.store.formats import DAMAGE, FINDINGS, RUN
from towtank.store.gate_plan import GatePlan, read_suites
from towtank.store.records import Record, read_trace, unpack, write_record
from towtank.store.searches import SearchResult, read_search
from towtank.store.wording import reworded

STORE = ".towtank"
RUNS, EXPLORED = "runs", "explored"
"""The store's shelves. Generated trials lie apart, so that they are never the latest run nor part of a trend."""
HEADER = "run.json"
TRIAL_FILES = "trials*.jsonl"
_IDS_NAMED = 3
_FINDINGS_FILE = "findings.json"
T = TypeVar("T")


@data_class(eq=False)
class Run:
    """Planned cases with their trials' verdicts, and where they came from. Traces stay on disk."""

    id: str
    provenance: dict[str, Any] = field(default_factory=dict)
    suites: dict[str, GatePlan] = field(default_factory=dict)
    """Each suite's name, with its gates."""
    folder: Path | None = None
    """None for a run that was read from a JSON file."""
    duration: float | None = None
    """None while it goes on, and for one that was killed."""
    file: str | None = None
    """The JSON file that it was read from, as it was named."""
    cases: list[CaseResult] = field(default_factory=list, init=False)
    """Every planned case in written order, whether it ran or not."""
    skipped: dict[tuple[str, str], CaseInfo] = field(default_factory=dict, init=False)
    """By suite and id. They are not among `cases`, so no rate, gate or comparison can take one for a pass."""
    searches: dict[tuple[str, str, str], SearchResult] = field(default_factory=dict, init=False)
    """Those that ran for its gates, by suite, gate and command."""
    _by_key: dict[tuple[str, str], CaseResult] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_complete(self) -> bool:
        return not any(case.trials_not_run for case in self.cases)

    @property
    def options(self) -> dict[str, Any]:
        """Those of the command that made it."""
        return self.provenance.get("options") or {}

    @property
    def started(self) -> datetime.datetime | None:
        try:
            return datetime.datetime.fromisoformat(self.provenance["started"])
        except (KeyError, TypeError, ValueError):
            return None

    def plan(self, infos: Iterable[CaseInfo]) -> list[CaseInfo]:
        """Returns the cases that were not yet planned."""
        new = []
        for info in infos:
            key = info.key
            if key in self._by_key or key in self.skipped:
                continue
            new.append(info)
            if info.skip is None:
                self._by_key[key] = case = CaseResult(info)
                self.cases.append(case)
            else:
                self.skipped[key] = info
        return new

    def note_environment(self, suite: str, facts: dict[str, Any]) -> None:
        self.provenance.setdefault("environments", {})[suite] = facts

    def find(self, suite: str, id: str) -> CaseResult | None:
        return self._by_key.get((suite, id))

    def locate(self, file: str) -> Path | None:
        """A suite's or a table's name is relative to where the run began, which is where its store lies."""
        stores = [folder.parent for folder in self.folder.parents if folder.name == STORE] if self.folder else []
        return next((root / file for root in (*stores[:1], Path.cwd()) if (root / file).is_file()), None)

    def add(self, trial: TrialResult) -> None:
        """The trial's case must be planned. Trials finish in any order, and are kept by number."""
        trials = self._by_key[trial.case.suite, trial.case.id].trials
        at = len(trials)
        while at and trials[at - 1].number > trial.number:
            at -= 1
        trials.insert(at, trial)

    def add_search(self, search: SearchResult) -> None:
        self.searches[search.key] = search

    def resume(self, dropped: Iterable[tuple[str, str, int]]) -> None:
        """The run goes on again without these trials, each given by suite, case and number."""
        self.duration = None
        for suite, id, number in dropped:
            case = self._by_key[suite, id]
            case.trials = [trial for trial in case.trials if trial.number != number]

    def trace_of(self, trial: TrialResult) -> Trace:
        if trial.trace is not None or trial.stored_at is None:
            return trial.trace or Trace()
        file, offset = trial.stored_at
        with RUN.reading(file), open(file, "rb") as stream:
            stream.seek(offset)
            line = json.loads(stream.readline())
            record = [*line.get("earlier_attempts", ()), line][trial.attempt - 1]["trace"]
            unpack(record)
            return read_trace(record)


def load_run(path: str | Path = "latest") -> Run:
    """Takes a run's folder, its id, `latest`, or a file written by `run --json`."""
    found = _locate(path)
    if found.is_file() and not (found.name == HEADER and any(found.parent.glob(TRIAL_FILES))):
        return _read_export(found)
    folder = (found.parent if found.is_file() else found).absolute()
    run = read_header(folder)
    for file in sorted(folder.glob(TRIAL_FILES)):
        _read_part(run, str(file))
    return run


def stored_runs(root: Path = Path(), shelf: str = RUNS) -> list[Path]:
    """The folders of the runs in the store of `root`, newest first."""
    return sorted((header.parent for header in (root / STORE / shelf).glob(f"*/{HEADER}")), reverse=True)


def read_header(folder: Path) -> Run:
    run, _ = _read_plan(folder / HEADER)
    run.folder = folder
    return run


def _locate(path: str | Path) -> Path:
    if Path(path).is_file() or Path(path, HEADER).is_file():
        return Path(path)
    runs = stored_runs()
    if str(path) == "latest":
        if not runs:
            problem = msg("store_empty", "there is no run in {store} of the working directory. ", store=STORE)
            raise InputError(problem + msg("start_a_run", "Start one with `towtank run`."))
        return runs[0]
    by_id = {folder.name: folder for folder in (*runs, *stored_runs(shelf=EXPLORED))}
    if str(path) in by_id:
        return by_id[str(path)]
    remedy = msg("name_a_run", 'Give its folder, its id, "latest", or a file from `run --json`.')
    problem = msg("run_missing", 'there is no run "{run}". ', run=path)
    raise InputError(problem + (did_you_mean(path, ["latest", *by_id]) or remedy))


def _read_plan(file: Path) -> tuple[Run, Record]:
    with RUN.reading(file):
        document = json.loads(file.read_bytes())
        if not isinstance(document, dict) or document.get("format") != RUN.name:
            problem = msg("not_a_run", "this is not a towtank run. Give a stored run, or a file from `run --json`.")
            raise InputError(problem, Source(str(file)))
        RUN.require_version(document, Source(str(file)))
        run = Run(document["id"], document["provenance"])
        _add_plan(run, document)
    return run, document


def _add_plan(run: Run, record: Record) -> None:
    run.suites.update(read_suites(record["suites"]))
    run.plan(records.read_case(case) for case in record["cases"])


def _read_export(file: Path) -> Run:
    run, document = _read_plan(file)
    with RUN.reading(file):
        run.duration, run.file = document["duration"], str(file)
        for search in document.get("searches", ()):
            run.add_search(read_search(search))
        planned = [written for written in document["cases"] if written.get("skip") is None]
        for case, written in zip(run.cases, planned, strict=True):
            for record in written["trials"]:
                trial = records.read_trial(record, case.info)
                trial.trace = records.read_trace(record)
                for earlier, its_record in zip(trial.earlier_attempts, record.get("earlier_attempts", ()), strict=True):
                    earlier.trace = records.read_trace(its_record)
                run.add(trial)
    return run


def _read_part(run: Run, file: str) -> None:
    number = 0
    try:
        for line in appended_lines(file):
            number, record = line.number, line.value
            if line.error:
                raise line.error
            if record["type"] == "trial":
                case = run.find(record["suite"], record["case"])
                if case is None:
                    raise LookupError(msg("case_unplanned", 'the case "{id}" was never planned', id=record["case"]))
                trial = records.read_trial(record, case.info)
                for attempt in (*trial.earlier_attempts, trial):
                    attempt.stored_at = file, line.offset
                run.add(trial)
            elif record["type"] == "plan":
                _add_plan(run, record)
            elif record["type"] == "environment":
                run.note_environment(record["suite"], record["facts"])
            elif record["type"] == "search":
                run.add_search(read_search(record))
            elif record["type"] == "resume":
                run.resume(record["dropped"])
            elif record["type"] == "end":
                run.duration = max(run.duration or 0.0, record["duration"])
    except (OSError, *DAMAGE) as error:
        raise RUN.unreadable(error, Source(file, number)) from error


def count_cases(number: int) -> Sentence:
    return msg_count("n_cases", "{count} case", "{count} cases", count=number)


def count_trials(number: int) -> Sentence:
    return msg_count("n_trials", "{count} trial", "{count} trials", count=number)


def first_few(ids: Sequence[str]) -> Text:
    """The first case ids, and how many more there are."""
    named = ", ".join(ids[:_IDS_NAMED])
    if len(ids) <= _IDS_NAMED:
        return named
    return msg("ids_and_more", "{ids} and {more:,} more", ids=named, more=len(ids) - _IDS_NAMED)


def write_findings(folder: Path, record: Record) -> None:
    write_record(folder / _FINDINGS_FILE, record)


def read_findings(run: Run) -> Record | None:
    """What `audit`, `sweep` or `race` found, as its `--json` wrote it. None for an ordinary run."""
    record = FINDINGS.read(run.folder / _FINDINGS_FILE) if run.folder else None
    return record and reworded(record)


class Shard(NamedTuple):
    """Which part of a split run this is."""

    number: int
    """From 1."""
    total: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            problem = msg("shard_malformed", '--shard is "{given}", so nothing ran. ', given=text)
            raise InputError(problem + msg("write_a_shard", "It takes I/N with I from 1 to N, such as 2/4."))
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def of_each(self, groups: Iterable[Sequence[T]]) -> list[Sequence[T]]:
        """Deals the items out like cards, going on from one group to the next. A case's repeats stay together."""
        shares, dealt = [], 0
        for group in groups:
            shares.append(group[(self.number - 1 - dealt) % self.total :: self.total])
            dealt += len(group)
        return shares


def shard_of(run: Run) -> Shard | None:
    given = run.options.get("shard")
    return Shard.parse(str(given)) if given else None


def whole_gates(run: Run) -> dict[str, GatePlan]:
    """Each suite's gates, also those that a shard keeps for the merge."""
    if shard_of(run) is None:
        return run.suites
    with RUN.reading(run.id):
        return read_suites(run.provenance["merge_gates"])
