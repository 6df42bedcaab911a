"""Outside text in Markdown.

It is always set as code. Backslashes would not do: GitHub finds @mentions and #references in the rendered text.
"""

import re
from collections.abc import Iterable, Sequence

from towtank.core.values import clip
from towtank.report.text import inert, one_line

# Parsers stop counting a run of backticks at some length (80 in GitHub's), and then miss the span that holds it.
_LONG_RUN = re.compile("`{16}")


def code(text: str, limit: int = 200) -> str:
    """A code span, on one line."""
    shown = clip(_short_runs(one_line(text)), limit).strip() or '""'
    ticks = _ticks(shown, 1)
    pad = " " if "`" in shown else ""
    return f"{ticks}{pad}{shown}{pad}{ticks}"


def fenced(text: str) -> str:
    shown = _short_runs(inert(text))
    ticks = _ticks(shown, 3)
    return f"{ticks}text\n{shown}\n{ticks}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown. A bar ends a cell even inside a code span, so it is escaped here."""
    lines = [head, ["---"] * len(head), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _short_runs(text: str) -> str:
    return _LONG_RUN.sub(lambda run: f"{run[0][1:]}\\x60", text)


def _ticks(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot close them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
