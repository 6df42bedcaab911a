"""A pytest session's one run, and its end: gates, the exit status, the result files and the summary."""

import os
import sys
import traceback
from collections import Counter
from typing import TYPE_CHECKING, Any

import pytest

from towtank.core.sentences import msg
from towtank.pytest_plugin import flags

if TYPE_CHECKING:
    from towtank.engine.costs import Budget
    from towtank.store.run import Run
    from towtank.store.writer import RunWriter

CASES_PLUGIN = "towtank-cases"
_PLUGIN = "towtank-session"


class SessionRun:
    """A plugin that holds and concludes a session's one run. The first trial creates that, in whichever process.

    It learns of cases from their reports, as an xdist controller must.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._worker: dict[str, str] = getattr(config, "workerinput", {})
        self._writer: RunWriter | None = None
        self._budget: Budget | None = None
        self.token = self._worker.get("towtank_token") or os.urandom(8).hex()
        """Shared by an xdist controller and its workers."""
        self._signpost = config.invocation_params.dir / ".towtank" / f"workers-{self.token}"
        """A file that holds the path of the run that the workers share."""
        self._failed_cases: Counter[str] = Counter()
        self._notices: dict[str, None] = {}
        self._lines: list[str] = []
        self._session: pytest.Session | None = None
        self._baseline = None if self._worker else _load_baseline(config)

    def open_writer(self) -> "RunWriter":
        self._writer = self._writer or (self._shared_writer() if self._worker else self._new_writer())
        return self._writer

    def budget(self) -> "Budget | None":
        """xdist's workers cannot see each other's spending, so each has an equal share of the cap."""
        from towtank.engine.costs import Budget

        cap = self._config.option.tank_max_cost
        if cap and self._budget is None:
            self._budget = Budget(cap / int(self._worker.get("workercount", 1)))
        return self._budget

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if facts := getattr(report, "towtank", None):
            self._notices.update(dict.fromkeys(facts["notices"]))
            self._failed_cases[facts["suite"]] += report.failed and facts["did_not_pass"]

    # Last, because pytest tears down here what an interrupted test left open.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._session = session
        cases = self._config.pluginmanager.get_plugin(CASES_PLUGIN)
        if self._writer:
            if cases and not self._worker:
                cases.plan_unreached(session)
            self._writer.close()
        if self._worker:
            return
        run = self._writer.run if self._writer else self._run_of_workers()
        if run:
            self._conclude(session, run)
        elif path := flags.output_file(self._config, "--tank-json"):
            self._lines.append(
                str(msg("no_towtank_test_ran", "no towtank test ran, so {path} was not written", path=path))
            )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("towtank")
            for line in self._lines:
                terminalreporter.line(line)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        if not (self._session and "towtank.engine" in sys.modules):
            return
        # A program that calls pytest.main() has an exit status of its own, which cannot be known here.
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
        if self._worker or any(name.endswith("console_main") for name in callers):
            from towtank.runtime.shutdown import limit_wait_at_exit

            limit_wait_at_exit(0 if self._worker else int(self._session.exitstatus))

    def _new_writer(self) -> "RunWriter":
        from towtank.store.provenance import provenance
        from towtank.store.writer import RunWriter

        return RunWriter.create(provenance(flags.engine_options(self._config)), root=self._config.invocation_params.dir)

    def _shared_writer(self) -> "RunWriter":
        """The first worker creates the run, and the others join it."""
        from towtank.files.writing import locked_for_editing
        from towtank.store.writer import RunWriter

        with locked_for_editing(self._signpost):
            if self._signpost.exists():
                return RunWriter.join(os.fsdecode(self._signpost.read_bytes()), self._worker["workerid"])
            writer = self._new_writer()
            self._signpost.write_bytes(os.fsencode(writer.folder))
            return writer

    def _run_of_workers(self) -> "Run | None":
        if not self._signpost.exists():
            return None
        from towtank.store.run import load_run

        run = load_run(os.fsdecode(self._signpost.read_bytes()))
        self._signpost.unlink()
        # Workers take cases in any order.
        run.cases.sort(key=lambda case: (case.info.suite, case.info.source.rpartition(":")[2].zfill(9)))
        return run

    def _conclude(self, session: pytest.Session, run: "Run") -> None:
        from towtank.analysis.gate_planning import LATEST, latest_run_of
        from towtank.commands.outputs import Outputs
        from towtank.core.errors import InputError
        from towtank.report.summary import summary_lines
        from towtank.runtime.imports import short_path

        self._lines += [str(msg("session_notice", "notice: {notice}", notice=notice)) for notice in self._notices]
        self._lines += summary_lines(run, verbose=self._config.option.verbose > 0)
        self._apply_gates(session, run)
        self._lines.append(str(msg("search_stored_in", "stored in {folder}", folder=short_path(run.folder or ""))))
        json, html, markdown = (flags.output_file(self._config, flag) for flag in flags.OUTPUTS)
        try:
            if self._config.option.tank_baseline == LATEST and (html or markdown):
                self._baseline = latest_run_of(run.suites, self._config.invocation_params.dir, run.id)
            Outputs(json=json, html=html, markdown=markdown).write(run, self._baseline)
        except InputError as error:
            self._lines.append(str(error))
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _apply_gates(self, session: pytest.Session, run: "Run") -> None:
        """Outside the suites that have gates, pytest's own verdict stands."""
        from towtank.analysis.gates import check_gates

        results = check_gates(run)
        gated = {result.suite for result in results if result.gate}
        if not all(result.met for result in results if result.suite in gated):
            if session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            allowed = sum(self._failed_cases[suite] for suite in gated)
            if not allowed or allowed != session.testsfailed:
                return
            if session.shouldfail or session.shouldstop or allowed >= (self._config.option.maxfail or allowed + 1):
                self._lines.append(
                    str(msg("gates_need_whole_run", "the run stopped early, so no gate allows its failures"))
                )
            else:
                session.exitstatus = pytest.ExitCode.OK
                self._lines.append(
                    str(msg("gates_allow_every_failure", "every failure is allowed by a gate, so the exit status is 0"))
                )


def run_of(config: pytest.Config) -> SessionRun:
    """The first call sets up the session's ending too. An unrelated session never makes it."""
    run = config.pluginmanager.get_plugin(_PLUGIN)
    if not isinstance(run, SessionRun):
        run = SessionRun(config)
        config.pluginmanager.register(run, _PLUGIN)
    return run


def _load_baseline(config: pytest.Config) -> "Run | None":
    """At the start, to refuse a missing one, and since this session may write over its file."""
    given = config.option.tank_baseline
    if given is None:
        return None
    from towtank.analysis.gate_planning import LATEST, locate_baseline
    from towtank.core.errors import InputError
    from towtank.store.run import load_run

    try:
        return load_run(given if given == LATEST else locate_baseline(given, config.invocation_params.dir))
    except InputError as error:
        raise pytest.UsageError(f"--tank-baseline: {error}") from None
