"""Views of a run."""

from typing import TYPE_CHECKING

from towtank.core.lazy import exports

if TYPE_CHECKING:
    from towtank.report.explanation import again_command, explain
    from towtank.report.json_file import write_json
    from towtank.report.junit import write_junit
    from towtank.report.markdown import write_markdown
    from towtank.report.summary import summary_lines
    from towtank.report.terminal import TerminalReporter

__all__ = [
    "TerminalReporter",
    "again_command",
    "explain",
    "summary_lines",
    "write_json",
    "write_junit",
    "write_markdown",
]

_HOMES = {
    "TerminalReporter": "terminal",
    "again_command": "explanation",
    "explain": "explanation",
    "summary_lines": "summary",
    "write_json": "json_file",
    "write_junit": "junit",
    "write_markdown": "markdown",
}

if not TYPE_CHECKING:
    __getattr__ = exports(__name__, _HOMES)
