"""A suite as a pytest file, with one item for each case."""

import itertools
import re
import shlex
import types
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import pytest
from msgspec import structs

from towtank.analysis.gate_planning import plan_gates
from towtank.analysis.replay_misses import miss_cause
from towtank.core.errors import InputError, Notice
from towtank.core.result import CaseInfo, CaseResult, TrialResult
from towtank.core.sentences import msg
from towtank.core.suite import Case, Suite
from towtank.core.words import count
from towtank.engine.engine import Engine
from towtank.patching import streams
from towtank.pytest_plugin import flags
from towtank.pytest_plugin.session import CASES_PLUGIN, run_of
from towtank.report.explanation import explain
from towtank.report.marks import KNOWN_FAILURE, SKIPPED
from towtank.report.text import inert, one_line
from towtank.suite.loader import load_suite

_FIRST_TO_MISS = pytest.StashKey[dict[str, str]]()
"""For each cause of a replay miss, the test whose failure shows it."""
# These would change how a case runs, and a tag does not under `towtank run`.
_ACTING_MARKERS = {
    *("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"),
    *("anyio", "asyncio", "flaky", "repeat", "timeout", "trio", "xdist_group"),
}
_REGISTERED = pytest.StashKey[set[str]]()
_NO_RERUNS = msg(
    "rerun_cannot_undo_trial",
    'Every trial counts, so a rerun cannot undo one. For a check that fails by chance, use "retries".',
)
_WINDOW_PER_SLOT = 4
"""More cases wait than can run, so that one slow case does not leave the slots empty."""


class CaseDidNotPass(AssertionError):
    """A case's failure in pytest. Its text is the whole report."""


class SuiteFile(pytest.Module):
    """A suite file's collector. It is a Module, because module-scoped fixtures need one."""

    suite: Suite
    opened: "_OpenSuite | None" = None
    """Opened by the first case that runs, so that fixtures come first."""

    def _getobj(self) -> types.ModuleType:
        module = types.ModuleType(self.path.name)
        module.__file__ = str(self.path)
        return module

    def collect(self) -> list["CaseItem"]:
        try:
            self.suite = load_suite(self.path)
            # A missing baseline is refused here, before any case runs.
            self.gates = plan_gates([self.suite], self.config.option.tank_baseline, self.config.invocation_params.dir)
            # This engine only finds bad input. Left open, it would intercept the tests that run before this file.
            with Engine(flags.engine_options(self.config)) as engine:
                cases = engine.prepare(self.suite, self.suite.cases_to_run())
        except (InputError, Notice) as error:
            raise self.CollectError(str(error)) from None
        if not self.config.pluginmanager.has_plugin(CASES_PLUGIN):
            self.config.pluginmanager.register(_CaseHooks(), CASES_PLUGIN)
        infos = {prepared.case.id: prepared.info for prepared in cases}
        return [self._item(case, infos.get(case.id)) for case in self.suite.all_cases()]

    def _item(self, case: Case, info: CaseInfo | None) -> "CaseItem":
        # pytest splits a test's id at "::".
        name = re.sub(":(?=:)", ":_", one_line(case.id))
        return CaseItem.from_parent(
            self, name=name, case=case, info=info or case.info(self.suite.name, planned_trials=0)
        )

    def setup(self) -> None:
        """Unlike a Python module, a suite has no `setup_module`."""

    def teardown(self) -> None:
        if opened := self.opened:
            self.opened = None
            opened.close()


class CaseItem(pytest.Function):
    """One case as a test. It is a Function, because only those get autouse fixtures."""

    parent: SuiteFile

    def __init__(self, *, case: Case, info: CaseInfo, **given: Any) -> None:
        super().__init__(callobj=lambda: None, **given)
        self.case = case
        self.info = info
        if info.skip is not None:
            self.add_marker(pytest.mark.skip(reason=one_line(info.skip or str(SKIPPED))))
        self.was_reached = False
        self.was_skipped = False
        self.trials: list[TrialResult] = []
        self.notices: list[str] = []
        registered = self.config.stash.setdefault(_REGISTERED, set())
        for name in map(_marker_name, self.case.tags):
            if name not in registered:
                registered.add(name)
                self.config.addinivalue_line("markers", f"{name}: a tag in a towtank suite")
            self.add_marker(name)

    def runtest(self) -> None:
        # A plugin may run a test again. The stored trials stand, so its outcome must be theirs.
        if self.trials:
            self.notices.append(
                str(
                    msg(
                        "case_not_rerun",
                        "{suite}: {case} was not run again. {why}",
                        suite=self.info.suite,
                        case=self.name,
                        why=_NO_RERUNS,
                    )
                )
            )
        else:
            self.parent.opened = self.parent.opened or _OpenSuite(self.parent)
            self.trials = self.parent.opened.run(self)
        if output := "".join(trial.output for trial in self.trials):
            self.add_report_section("call", "stdout", inert(output))
        # What was printed has its own section.
        silent = [structs.replace(trial, output="") for trial in self.trials]
        failed = [trial for trial in silent if trial.status != "pass"]
        # A case that needs only some of its trials passes in spite of the others.
        case = CaseResult(self.info, self.trials)
        if case.is_known_failure:
            pytest.xfail(one_line(self.info.known_failure or str(KNOWN_FAILURE)))
        if failed and case.status != "pass":
            words = ["pytest", f"{self.info.suite}::{self.name}", *flags.for_running_again(self.config)]
            *earlier, last = failed
            if cause := miss_cause(last):
                first = self.config.stash.setdefault(_FIRST_TO_MISS, {}).setdefault(cause, self.nodeid)
                if first != self.nodeid:
                    same = msg("replay_miss_like_earlier_test", "replay miss, for the same cause as {test}", test=first)
                    raise CaseDidNotPass(one_line(str(same)))
            raise CaseDidNotPass("\n\n".join([*map(explain, earlier), explain(last, shlex.join(words))]))
        if case.trials_not_run and case.status != "pass":
            budget = run_of(self.config).budget()
            raise CaseDidNotPass(
                str(
                    msg(
                        "trials_stopped_by_cost_cap",
                        "{trials} not run: {why}",
                        trials=count(case.trials_not_run, "trial"),
                        why=budget and budget.closed_because,
                    )
                )
            )
        if remarks := [explain(trial) for trial in silent if trial in failed or trial.soft_failures or trial.warnings]:
            self.add_report_section("call", "towtank", "\n\n".join(remarks))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        if isinstance(excinfo.value, CaseDidNotPass | InputError):
            return str(excinfo.value)
        return super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Any, int, str]:
        file, line = self.case.source or (self.path, 1)
        return self.config.invocation_params.dir / file, max(line - 1, 0), self.name


class _OpenSuite:
    """A suite's engine, and the cases that were started on it."""

    def __init__(self, file: SuiteFile) -> None:
        self._file = file
        self._writer = run_of(file.config).open_writer()
        self._places = {item: at for at, item in enumerate(file.session.items) if item.parent is file}
        self._started: dict[CaseItem, Future[list[TrialResult]]] = {}
        items = [item for item in self._places if isinstance(item, CaseItem) and not item.case.skip]
        with ExitStack() as cleanup:
            self._engine = cleanup.enter_context(Engine(flags.engine_options(file.config)))
            self._engine.writer, self._engine.budget = self._writer, run_of(file.config).budget()
            cases = self._engine.prepare(file.suite, [item.case for item in items])
            self._cases = dict(zip(items, cases, strict=True))
            self._cleanup = cleanup.pop_all()

    def run(self, item: CaseItem) -> list[TrialResult]:
        for wanted in (item, *self._ahead_of(item)):
            if wanted not in self._started:
                self._started[wanted] = self._engine.submit(self._cases[wanted])
        self._writer.plan(self._file.gates, [item.info])
        trials = self._started.pop(item).result()
        self._writer.add(*trials)
        item.notices += map(str, self._engine.notices)
        return trials

    def close(self) -> None:
        """After an interruption, cases that ran ahead and finished are still stored."""
        with self._cleanup:
            for started in self._started.values():
                if started.done() and not started.cancelled() and not started.exception():
                    self._writer.add(*started.result())

    def _ahead_of(self, item: CaseItem) -> Iterator[CaseItem]:
        slots = self._engine.options.concurrency or 1
        if slots == 1:
            return
        if reason := _why_one_at_a_time(item):
            item.notices.append(
                str(
                    msg(
                        "cases_run_serially",
                        "{suite}: cases run one at a time, because {reason}",
                        suite=item.info.suite,
                        reason=reason,
                    )
                )
            )
            return
        first = self._places[item] + 1
        window = item.session.items[first : first + slots * _WINDOW_PER_SLOT]
        # The engine closes when pytest leaves the file, also if it comes back later.
        for other in itertools.takewhile(self._places.__contains__, window):
            if isinstance(other, CaseItem) and not other.was_reached and not _may_be_skipped(other):
                yield other


class _CaseHooks:
    """A plugin that adds to the cases' reports what the session's end needs."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        _keep_capturing(item)
        report = yield
        if isinstance(item, CaseItem):
            item.was_reached = True
            item.was_skipped |= report.skipped
            if item.case.skip and call.when == "setup":
                run_of(item.config).open_writer().plan(item.parent.gates, [item.info])
            if call.when == "call":
                did_not_pass = bool(call.excinfo and call.excinfo.errisinstance(CaseDidNotPass))
                report.towtank = {"suite": item.info.suite, "did_not_pass": did_not_pass, "notices": item.notices}
                if item.trials:
                    report.duration = sum(trial.duration for trial in item.trials)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        _keep_capturing(item)

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    def plan_unreached(self, session: pytest.Session) -> None:
        """Cases lost to an early stop or a broken fixture stay in every denominator. Skipped ones are left out."""
        for item in session.items:
            if isinstance(item, CaseItem) and not item.was_skipped:
                run_of(session.config).open_writer().plan(item.parent.gates, [item.info])


def _keep_capturing(item: pytest.Item) -> None:
    """pytest swaps the streams around each phase, while the cases that run ahead go on printing."""
    if isinstance(item, CaseItem) and item.parent.opened:
        streams.capture()


def _why_one_at_a_time(item: pytest.Function) -> str:
    """Why cases must wait for their turn, if they must."""
    option = item.config.option
    if hasattr(item.config, "workerinput"):
        return str(msg("serial_under_xdist", "an xdist worker does not know which cases it will get"))
    for flag, name in (("-x or --maxfail", "maxfail"), ("--pdb", "usepdb"), ("--trace", "trace"), ("--sw", "stepwise")):
        if getattr(option, name, None):
            return str(msg("serial_for_flag", "{flag} is given", flag=flag))
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        # Outside a class, a class-scoped fixture is set up for each test.
        if definitions and definitions[-1].scope in ("function", "class"):
            return str(msg("serial_for_fixture", 'the fixture "{name}" is set up for each case', name=name))
    if any(hook.plugin_name.endswith("conftest.py") for hook in item.ihook.pytest_runtest_setup.get_hookimpls()):
        return str(msg("serial_for_setup_hook", "pytest_runtest_setup in a conftest.py may skip a case"))
    return ""


def _may_be_skipped(item: pytest.Item) -> bool:
    return any(
        mark.name in ("skip", "skipif") or (mark.name == "xfail" and not mark.kwargs.get("run", True))
        for mark in item.iter_markers()
    )


def _marker_name(tag: str) -> str:
    """A name that `-m` can select, and that `--strict-markers` can read back from its registration."""
    name = re.sub(r"[^\w.+/-]", "_", tag)
    return f"tag_{name}" if name in _ACTING_MARKERS or name[:1] in ("", "_") else name
