"""Plain text for display: an agent's text made harmless, and columns lined up."""

import re
from collections.abc import Sequence

from towtank.core.sentences import Text, joined, msg, width

_ACTIVE = re.compile(
    # Control characters, overrides of the writing direction, and all that UTF-8 or XML cannot hold. Not tab or newline.
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_COMMAND = re.compile(
    # GitHub's runner trims a line before it looks for `::name::`, so indenting is no protection.
    r"^([^\S\n]*):(?=:[a-z].*::)"
    # It takes `##[name]` anywhere in a line, as Azure Pipelines and TeamCity do their forms.
    r"|#(?=#(?:vso|teamcity)?\[)",
    re.MULTILINE | re.IGNORECASE,
)


def printable(text: str) -> str:
    """The text with each character that would act on a display spelled out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def inert(text: str) -> str:
    """Printable, and no command to a CI server that reads the log: a command's first character is spelled out too."""
    return _COMMAND.sub(lambda match: f"{match[1] or ''}\\x{ord(match[0][-1]):02x}", printable(text))


def one_line(text: Text) -> str:
    return inert(printable(str(text)).replace("\n", "\\n"))


def first_line(text: str) -> str:
    return inert(text).partition("\n")[0]


def aligned(rows: Sequence[Sequence[Text]]) -> list[str]:
    """Columns, lined up by the width that a terminal gives them."""
    from rich.cells import cell_len, set_cell_size

    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]


def listed(names: Sequence[str], most: int | None) -> str:
    """The first `most` names, and how many more there are."""
    shown = names[:most]
    more = msg("and_more", "and {count} more", count=len(names) - len(shown))
    return ", ".join(shown) + (f" {more}" if len(shown) < len(names) else "")


def pad(text: Text, cells: int) -> str:
    """As `str.ljust`, by the width in a terminal. A text that is too wide still gets a space."""
    return f"{text}{' ' * max(cells - width(text), 1)}"


def capitals(text: Text) -> str:
    return str(text).upper()


def labelled(label: Text, lines: Sequence[Text], cells: int = 9) -> list[str]:
    """Every line is indented, so that an agent's text cannot pass for a line of towtank's own."""
    cells = max(cells, width(label) + 1)
    return [f"{pad('' if number else label, cells)}{line}" for number, line in enumerate(lines)]


def in_brackets(*facts: Text) -> str:
    """The facts that are not empty, to follow a line."""
    return f"  ({one_line(joined(', ', facts))})" if any(facts) else ""
