"""The release decision at the end of a session: named gates, the baseline, and the reports."""

from typing import TYPE_CHECKING

import pytest

from towtank.pytest_plugin import flags
from towtank.pytest_plugin.outcome import Outcome

if TYPE_CHECKING:
    from towtank.runs import Run


class Release(Outcome):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._baseline = _load_baseline(config)

    def _conclude(self, session: pytest.Session, run: "Run") -> None:
        from towtank.core.errors import InputError
        from towtank.report.html import write_html
        from towtank.report.markdown import write_markdown

        super()._conclude(session, run)
        for flag, write in (("--tank-html", write_html), ("--tank-markdown", write_markdown)):
            if path := flags.output_file(self._config, flag):
                try:
                    write(run, path, baseline=self._baseline_of(run))
                except InputError as error:
                    self._lines.append(str(error))
                    session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _baseline_of(self, run: "Run") -> "Run | None":
        from towtank.runs.gate_planning import LATEST, latest_run_of

        if self._config.option.tank_baseline == LATEST:
            return latest_run_of(run.suites, self._config.invocation_params.dir, run.id)
        return self._baseline

    def _apply_gates(self, session: pytest.Session, run: "Run") -> None:
        """Outside the suites that have gates, pytest's own verdict stands."""
        from towtank.runs import check_gates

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
                self._lines.append("the run stopped early, so no gate allows its failures")
            else:
                session.exitstatus = pytest.ExitCode.OK
                self._lines.append("every failure is allowed by a gate, so the exit status is 0")


def _load_baseline(config: pytest.Config) -> "Run | None":
    """At the start, to refuse a missing one, and since this session may write over its file."""
    if (given := config.option.tank_baseline) is None or hasattr(config, "workerinput"):
        return None
    from towtank.core.errors import InputError
    from towtank.runs import load_run
    from towtank.runs.gate_planning import LATEST, locate_baseline

    try:
        return load_run(given if given == LATEST else locate_baseline(given, config.invocation_params.dir))
    except InputError as error:
        raise pytest.UsageError(f"--tank-baseline: {error}") from None
