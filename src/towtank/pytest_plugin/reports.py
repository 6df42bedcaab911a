"""Removes credentials from pytest's own report of a test, which its terminal and JUnit output are made from."""

from collections.abc import Callable, Sequence
from typing import Any

import pytest

from towtank.core.errors import OverLimit
from towtank.redaction import Redactor
from towtank.redaction.names import REDACTED

Clean = Callable[[str], str]


def redact_report(report: pytest.TestReport, redactors: Sequence[Redactor]) -> None:
    """Changes the report in place. It keeps its structure, which xdist and other plugins read."""

    def clean(text: str) -> str:
        # pytest cuts a long value at three dots, and a redactor looks for a cut secret at an ellipsis.
        marked = cleaned = text.replace("...", "…")
        try:
            for redactor in redactors:
                cleaned = redactor.message(cleaned)
        except OverLimit:
            return REDACTED
        return text if cleaned == marked else cleaned.replace("…", "...")

    report.sections = [(title, clean(text)) for title, text in report.sections]
    if isinstance(report.longrepr, str):
        report.longrepr = clean(report.longrepr)
    for traceback, crash, *_ in _exceptions_in(report.longrepr):
        if crash:
            crash.message = clean(crash.message)
        for entry in traceback.reprentries:
            _redact_entry(entry, clean)


def _exceptions_in(shown: Any) -> Any:
    """The traceback and last line of each. Under --tb=native, a chain of exceptions is a single one."""
    if hasattr(shown, "chain"):
        return shown.chain
    return [(shown.reprtraceback, shown.reprcrash)] if hasattr(shown, "reprtraceback") else []


def _redact_entry(entry: Any, clean: Clean) -> None:
    """One frame. Its source stays, since code such as `password=given` would be taken for a credential."""
    if entry.style == "native":
        entry.lines = list(map(clean, entry.lines))
        return
    lines, start = list(entry.lines), 0
    if entry.style != "value":
        start = next((n for n, line in enumerate(lines) if line.startswith("E ")), len(lines))
    entry.lines = lines[:start] + _clean_lines(lines[start:], clean)
    if entry.reprlocals:
        entry.reprlocals.lines = _clean_lines(entry.reprlocals.lines, clean)
    if entry.reprfuncargs:
        entry.reprfuncargs.args = [(name, clean(str(value))) for name, value in entry.reprfuncargs.args]


def _clean_lines(lines: Sequence[str], clean: Clean) -> list[str]:
    """As one text, since a private key has many lines."""
    return clean("\n".join(lines)).split("\n") if lines else []
