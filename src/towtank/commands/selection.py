"""From paths and filters to the cases that will run."""

import contextlib
import shlex
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from towtank.analysis.gate_planning import LATEST, latest_run_of
from towtank.core.errors import InputError, Notice, Source, unknown_name
from towtank.core.result import CaseInfo
from towtank.core.sentences import Sentence, msg, sentence_of
from towtank.core.suite import Case, Suite
from towtank.report.terminal import TerminalReporter
from towtank.store.run import STORE, Run, count_cases, load_run, read_findings
from towtank.suite.loader import load_suite
from towtank.suite.selection import find_suites, select

Selected = list[tuple[Suite, Sequence[Case]]]


@dataclass(frozen=True)
class Selection:
    """The filters `-k` and `--tag`."""

    keyword: str | None = None
    tags: tuple[str, ...] = ()

    def cases_of(self, suite: Suite) -> list[Case]:
        """Skipped ones too."""
        return select(suite, keyword=self.keyword, tags=self.tags)

    def apply(self, suites: Sequence[Suite]) -> Selected:
        """Each suite that has selected cases, with those that are not skipped. Running none at all is bad input."""
        chosen = [(suite, self.cases_of(suite)) for suite in suites]
        if not any(selected for _, selected in chosen):
            raise InputError(msg("nothing_selected", "nothing ran: {why}", why=self._why_none(suites)))
        if all(case.skip for _, selected in chosen for case in selected):
            raise InputError(msg("all_skipped", "nothing ran: every selected case is skipped."))
        # A suite whose cases are all skipped stays, since its gates are not met by that.
        return [(suite, [case for case in selected if not case.skip]) for suite, selected in chosen if selected]

    def skipped(self, chosen: Selected) -> list[CaseInfo]:
        """The selected cases that `apply` left out of these suites."""
        suites = [suite for suite, _ in chosen if any(case.skip for case in suite.cases)]
        selected = ((suite, case) for suite in suites for case in self.cases_of(suite))
        return [case.info(suite.name, planned_trials=0) for suite, case in selected if case.skip]

    def of_suite(self, path: str) -> tuple[Suite, Sequence[Case]]:
        return self.apply([load_one_suite(path)])[0]

    def _why_none(self, suites: Sequence[Suite]) -> Sentence:
        cases = [case for suite in suites for case in suite.cases]
        if not cases:
            return msg("no_cases_to_select", "there are no cases. Give a suite that has some.")
        known_tags = {tag for case in cases for tag in case.tags}
        if self.tags and known_tags and known_tags.isdisjoint(self.tags):
            return unknown_name(msg("noun_tag", "tag"), self.tags[0], known_tags)
        given = [("-k", self.keyword), *(("--tag", tag) for tag in self.tags)]
        filters = " ".join(f"{flag} {shlex.quote(value)}" for flag, value in given if value is not None)
        problem = msg(
            "none_selected", "{flags} selects none of the {cases}. ", flags=filters, cases=count_cases(len(cases))
        )
        return problem + msg("change_filters", "Change it or leave it out.")


def load_suites(paths: Sequence[str], reporter: TerminalReporter) -> list[Suite]:
    with showing_notices(reporter):
        return [load_suite(path) for path in find_suites(paths)]


def load_one_suite(path: str, load: Callable[[Path], Suite] = load_suite) -> Suite:
    """With its notices shown. A folder is taken if it holds one suite."""
    first, *others = find_suites([path])
    if others:
        problem = msg("several_suites", "there are {count} suites here. ", count=len(others) + 1)
        problem += msg("name_one_suite", "Name one, such as {suite}.", suite=first)
        raise InputError(problem, Source(path))
    with showing_notices():
        return load(first)


def load_baseline(given: str | None, suites: Collection[str], before: str | None = None) -> Run | None:
    """`latest` is the newest run of any of these suites, and with `before` the newest that is older than that id."""
    if given is None:
        return None
    run = latest_run_of(suites, Path(), before) if given == LATEST else load_run(given)
    if run is None:
        problem = msg(
            "no_earlier_run", 'the baseline is "latest", but {store} has no earlier run of these suites. ', store=STORE
        )
        raise InputError(problem + msg("give_run_file", "Give a run's file."))
    if read_findings(run):
        problem = msg("baseline_is_findings", '"{run}" holds findings, and a baseline is a run of suites. ', run=given)
        raise InputError(problem + msg("give_run_of_suites", "Give one from `towtank run`."))
    return run


@contextlib.contextmanager
def showing_notices(reporter: TerminalReporter | None = None) -> Iterator[None]:
    """Shows each `Notice` as a plain line, and other warnings as Python would."""
    show_warning, show_notice = warnings.showwarning, (reporter or TerminalReporter()).notice

    def show(message: Warning | str, category: type[Warning], *rest: object, **named: object) -> None:
        if issubclass(category, Notice):
            show_notice(message if isinstance(message, str) else sentence_of(message))
        else:
            show_warning(message, category, *rest, **named)  # type: ignore[arg-type]

    # Not `catch_warnings`, which would also undo the filters that an agent sets when it is imported.
    warnings.simplefilter("always", Notice)
    warnings.showwarning = show
    try:
        yield
    finally:
        warnings.showwarning = show_warning
