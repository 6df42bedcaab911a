"""The end of a session: gates, the exit status, the JSON file and the summary."""

from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from towtank.pytest_plugin import flags
from towtank.pytest_plugin.store import STORE, Store

if TYPE_CHECKING:
    from towtank.runs import Run


class Outcome:
    """Learns of cases from their reports, which are all that an xdist controller sees."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._store = config.stash[STORE] = Store(config)
        self._failed_cases: Counter[str] = Counter()
        self._notices: dict[str, None] = {}
        self._lines: list[str] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["towtank_token"] = self._store.token

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """A case that needs only some of its trials passes in spite of the others, as on the command line."""
        try:
            yield
        except AssertionError as error:
            if not hasattr(item, "trials"):
                raise
            from towtank.core.result import CaseResult
            from towtank.pytest_plugin.suite_file import CaseItem

            if not isinstance(item, CaseItem) or CaseResult(item.info, item.trials).status != "pass":
                raise
            item.add_report_section("call", "towtank", str(error))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if facts := getattr(report, "towtank", None):
            self._notices.update(dict.fromkeys(facts["notices"]))
            self._failed_cases[facts["suite"]] += report.failed and facts["did_not_pass"]

    # Last, because pytest tears down here what an interrupted test left open.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_worker = hasattr(self._config, "workerinput")
        if self._store.is_started and not is_worker:
            from towtank.pytest_plugin.suite_file import plan_unreached

            plan_unreached(session)
        self._store.close()
        if is_worker:
            return
        if run := self._store.whole_run():
            self._conclude(session, run)
        elif path := flags.json_file(self._config):
            self._lines.append(f"no towtank test ran, so {path} was not written")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("towtank")
            for line in self._lines:
                terminalreporter.line(line)

    def _conclude(self, session: pytest.Session, run: "Run") -> None:
        from towtank.core.errors import InputError
        from towtank.core.imports import short_path
        from towtank.report import summary_lines, write_json

        self._lines += [f"notice: {notice}" for notice in self._notices]
        self._lines += summary_lines(run, verbose=self._config.option.verbose > 0)
        self._apply_gates(session, run)
        self._lines.append(f"stored in {short_path(run.folder or '')}")
        if path := flags.json_file(self._config):
            try:
                write_json(run, path)
            except InputError as error:
                self._lines.append(str(error))
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _apply_gates(self, session: pytest.Session, run: "Run") -> None:
        from towtank.runs import check_gates

        gates = [result for result in check_gates(run) if result.gate]
        if not all(result.met for result in gates):
            if session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            allowed = sum(self._failed_cases[result.suite] for result in gates)
            if not allowed or allowed != session.testsfailed:
                return
            if session.shouldfail or session.shouldstop or allowed >= (self._config.option.maxfail or allowed + 1):
                self._lines.append("the run stopped early, so no gate allows its failures")
            else:
                session.exitstatus = pytest.ExitCode.OK
                self._lines.append("every failure is allowed by a gate, so the exit status is 0")
