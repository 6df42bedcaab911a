"""The files that a command writes of a run."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from towtank.core.errors import InputError, Source
from towtank.core.languages import chosen_language
from towtank.core.sentences import msg

if TYPE_CHECKING:
    from towtank.analysis.comparison import Comparison
    from towtank.store.run import Run

FORMATS = {
    "json": "Write the whole result as JSON.",
    "junit": "Write JUnit XML.",
    "markdown": "Write a summary for a pull request. $GITHUB_STEP_SUMMARY is appended to.",
    "html": "Write the report as one HTML file.",
    "xlsx": "Write a workbook: the rows of the cases, with their results beside them.",
}
GivenPath = str | Path | None
"""A file that a command reads or writes, if it was given one."""


@dataclass(frozen=True)
class Outputs:
    """The path of each file that was asked for."""

    json: str | Path | None = None
    junit: str | Path | None = None
    markdown: str | Path | None = None
    html: str | Path | None = None
    xlsx: str | Path | None = None

    @property
    def files(self) -> dict[str, str | Path]:
        return {name: path for name in FORMATS if (path := getattr(self, name)) is not None}

    def checked(self, *others: GivenPath, runs: Sequence[GivenPath] = ()) -> "Outputs":
        """Refuses what cannot be written. The paths come back absolute, since an agent may change directory.

        Only the JSON may replace one of the `runs` that are read: a newer run may take the place of its baseline.
        """
        from towtank.files.writing import require_writable

        for name, path in self.files.items():
            siblings = [other for flag, other in self.files.items() if flag != name]
            require_output_name(name, path, [*others, *siblings, *(() if name == "json" else runs)])
            require_writable(path)
        if self.xlsx is not None:
            from towtank.commands.typed_labels import require_nothing_lost
            from towtank.files.workbooks import require_workbook_name

            require_workbook_name(self.xlsx)
            require_nothing_lost(self.xlsx)
        absolute: dict[str, Any] = {name: Path(path).absolute() for name, path in self.files.items()}
        return replace(self, **absolute)

    def write(self, run: "Run", baseline: "Run | None" = None, comparison: "Comparison | None" = None) -> None:
        """`comparison` is that of the two runs, where it is the command's own verdict."""
        if not self.files:
            return
        from towtank.report.comparison import comparison_with
        from towtank.report.json_file import write_json
        from towtank.report.junit import write_junit
        from towtank.report.markdown import write_markdown
        from towtank.store.records import write_record
        from towtank.store.run import read_findings

        if self.json is not None:
            if findings := read_findings(run):
                write_record(self.json, findings)
            else:
                write_json(run, self.json)
        if self.junit is not None:
            write_junit(run, self.junit)
        if self.markdown is not None:
            write_markdown(run, self.markdown, baseline=baseline)
        if self.html is not None:
            from towtank.report.html.page import write_html

            is_comparable = baseline is not None and not isinstance(comparison_with(baseline, run), InputError)
            compared = comparison or (baseline if is_comparable else None)
            write_html(run, self.html, baseline=compared, language=chosen_language())
        if self.xlsx is not None:
            from towtank.report.workbook.results import tables_of, write_workbook

            require_apart("xlsx", self.xlsx, tables_of(run))
            write_workbook(run, self.xlsx)


def require_output_name(flag: str, path: str | Path, others: Iterable[GivenPath]) -> None:
    from towtank.suite.selection import SUITE_ENDINGS

    if not str(path):
        problem = msg("output_name_empty", "--{flag} was given an empty name. ", flag=flag)
        raise InputError(problem + msg("variable_may_be_unset", "If it comes from a variable, that is not set."))
    require_apart(flag, path, others)
    # `run --json *.tank.yaml` takes the first suite as the file to write.
    if str(path).lower().endswith(SUITE_ENDINGS):
        problem = msg("output_is_suite", "this is a suite's name. Write the result to another file.")
        raise InputError(problem, Source(str(path)))


def require_apart(flag: str, path: GivenPath, others: Iterable[GivenPath]) -> None:
    if path and os.path.realpath(path) in (os.path.realpath(other) for other in others if other):
        problem = msg("output_taken", "--{flag} would overwrite a file that the command reads or writes. ", flag=flag)
        raise InputError(problem + msg("give_another_file", "Give it another file."), Source(str(path)))
