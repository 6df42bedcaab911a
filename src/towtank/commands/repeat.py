"""Repeats the suspects of a comparison on both sides, round by round, until they are decided."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from towtank.analysis.comparison import Comparison, compare_runs
from towtank.analysis.sequential import MOST_TRIALS, next_round
from towtank.analysis.suspects import Suspect, files_of_other_code, has_working_baseline, written_key
from towtank.commands.run import SuiteRunner
from towtank.commands.selection import Selected, Selection, load_suites
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.sentences import Sentence, lines, msg, msg_count
from towtank.core.suite import Suite
from towtank.report.terminal import TerminalReporter
from towtank.store.repeats import Round, new_round, read_round
from towtank.store.run import Run, first_few

JOB_FLAG = "--repeat-job"
"""Makes `towtank compare` run one side of one round."""
_LINES_SHOWN = 20


@dataclass(frozen=True)
class Side:
    """Where one side runs, if not here and with this environment."""

    folder: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)


class _Job(msgspec.Struct):
    """One side of one round, as it is handed to its process."""

    cases: list[tuple[str, str]]
    options: Options
    shelf: str


@dataclass(frozen=True)
class _ListedCases(Selection):
    """Exactly these cases, each with every trial, since the sides' trials are paired."""

    cases: Sequence[tuple[str, str]] = ()

    def apply(self, suites: Sequence[Suite]) -> Selected:
        written = {(suite.name, case.id): case for suite in suites for case in suite.cases_to_run()}
        for name, id in self.cases:
            if (name, id) not in written:
                raise InputError(msg("suspect_is_gone", '{suite} no longer has the case "{id}".', suite=name, id=id))
        return [
            (suite, [replace(written[key], stop_early=False) for key in self.cases if key[0] == suite.name])
            for suite in suites
        ]


def repeat_suspects(
    comparison: Comparison, sides: tuple[Side, Side], tell: Callable[[Sentence], None], most: int = MOST_TRIALS
) -> Comparison:
    """Goes on from the stored rounds, and ends at a verdict or when each open case has `most` trials a side."""
    a, b = comparison.a, comparison.b
    is_first = True
    while due := [suspect for suspect in comparison.open_suspects if _is_due(suspect, most, is_first)]:
        trials = next_round(max(suspect.tally.trials for suspect in due), most)
        tell(
            msg_count(
                "repeating_suspects",
                "repeating {count} case {trials} times on each side",
                "repeating {count} cases {trials} times on each side",
                count=len(due),
                trials=trials,
            )
        )
        folder = new_round(a, b)
        _run_side("A", sides[0], _job(a, [written_key(a, each.pair.a) for each in due], trials, folder / "a"))
        _run_side("B", sides[1], _job(b, [written_key(b, each.pair.b) for each in due], trials, folder / "b"))
        repeated = _usable_round(folder, a, b)
        if is_first:
            for warning in _doubts(comparison, repeated):
                tell(warning)
        comparison, is_first = compare_runs(a, b), False
    return comparison


def _is_due(suspect: Suspect, most: int, is_first_round: bool) -> bool:
    """The first round shows whether A has been given a service of its own since."""
    return suspect.tally.trials < most and (is_first_round or not suspect.needs_old_service)


def run_job(written: str, runner: SuiteRunner) -> None:
    """Runs one side of one round, in the process that `_run_side` has started."""
    job = msgspec.json.decode(written, type=_Job)
    runner = replace(runner, options=job.options, selection=_ListedCases(cases=job.cases), gates=False, shelf=job.shelf)
    runner.run(load_suites([suite for suite, _ in job.cases], TerminalReporter(-1)))


def _job(run: Run, cases: list[tuple[str, str]], trials: int, shelf: Path) -> _Job:
    """Always live: a replay would repeat one answer, and recording would write over the user's files."""
    limits = {name: run.options.get(name) for name in ("concurrency", "timeout", "max_cost")}
    return _Job(cases, Options(repeat=trials, **limits), str(shelf))  # type: ignore[arg-type]


def _run_side(name: str, side: Side, job: _Job) -> None:
    """In a process of its own, since the sides may be two versions of the same modules."""
    command = [sys.executable, "-P", "-m", "towtank", "compare", JOB_FLAG]
    variables = {**os.environ, **_own_imports(side.folder), **side.variables}
    variables = {name: value for name, value in variables.items() if value or name not in side.variables}
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
        given.write(msgspec.json.encode(job))
        given.seek(0)
        # In its own session, Ctrl-C reaches it once, from here. A second one would cut its clean-up short.
        with subprocess.Popen(
            command, cwd=side.folder, env=variables, stdin=given, stdout=said, stderr=said, start_new_session=True
        ) as process:
            try:
                process.wait()
            finally:
                process.terminate()
                process.wait()
        if process.returncode:
            said.seek(0)
            last = said.read().decode(errors="replace").splitlines()[-_LINES_SHOWN:]
            raise InputError(lines(msg("side_did_not_run", "side {side} could not be repeated:", side=name), *last))


def _own_imports(folder: str | None) -> dict[str, str]:
    """An editable install points at this checkout from any folder, so the other's namesakes must come before it."""
    if folder is None:
        return {}
    here = Path.cwd()
    top = next((base for base in (here, *here.parents) if (base / ".git").exists()), here)
    entries = [Path(entry).resolve() for entry in sys.path]
    own = [entry for entry in entries if entry.is_relative_to(top) and "site-packages" not in entry.parts]
    moved = [str(Path(folder, os.path.relpath(entry, here)).resolve()) for entry in own]
    return {"PYTHONPATH": os.pathsep.join(filter(None, [*moved, os.environ.get("PYTHONPATH")]))}


def _usable_round(folder: Path, a: Run, b: Run) -> Round:
    repeated = read_round(folder)
    if repeated is None:
        problem = msg("round_cut_short", "the round in {folder} did not finish, so it is not counted. ", folder=folder)
        raise InputError(problem + msg("round_has_cost_cap", "A run's --max-cost also limits each of its rounds."))
    if not has_working_baseline(repeated):
        why = repeated.a.cases[0].trials[0].sentence
        problem = msg("baseline_is_broken", "every repeat of A broke, so this round is not counted: {why}", why=why)
        raise InputError(lines(problem, msg("mend_baseline", "Give A what it needs to run, as with --a-env.")))
    if files := files_of_other_code(repeated, a, b):
        problem = msg(
            "side_ran_other_code",
            "A and B differ in {files}, and a side was repeated with another version, so this round is not counted.\n"
            "Give --a-dir a folder with the code that A had, and keep B's in this one.",
            files=first_few(files),
        )
        raise InputError(problem)
    return repeated


def _doubts(comparison: Comparison, repeated: Round) -> Iterator[Sentence]:
    """An installed package is imported from the same place in any folder, so that B would be compared with itself."""
    if comparison.sends_other_prompts() and not _prompts_differ(comparison, repeated):
        yield msg(
            "sides_look_alike",
            "warning: A and B sent different prompts at first, and now send the same. Check that A runs its own code.",
        )


def _prompts_differ(comparison: Comparison, repeated: Round) -> bool:
    pairs = []
    for pair in (suspect.pair for suspect in comparison.open_suspects):
        in_a = repeated.a.find(*written_key(comparison.a, pair.a))
        in_b = repeated.b.find(*written_key(comparison.b, pair.b))
        if in_a and in_b:
            pairs.append(msgspec.structs.replace(pair, a=in_a, b=in_b))
    return replace(comparison, a=repeated.a, b=repeated.b).sends_other_prompts(pairs)
