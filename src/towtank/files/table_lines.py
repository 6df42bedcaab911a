"""The lines and cells of a table, as both text files and workbooks give them."""

from typing import NamedTuple

from towtank.core.sentences import Sentence


class Line(NamedTuple):
    """A row of a file as it is written, before the header is known."""

    number: int
    cells: list[str]
    problem: Sentence | None = None
    """Why the row as a whole cannot be read."""
    is_hidden: bool = False


class LostCell(str):
    """Stands for a value that the file does not hold."""

    reason: Sentence

    @classmethod
    def because(cls, reason: Sentence) -> "LostCell":
        cell = cls("?")
        cell.reason = reason
        return cell


class MergedCell(str):
    """The text of a cell above, which is merged down into this row."""


def column_letter(index: int) -> str:
    return (column_letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
