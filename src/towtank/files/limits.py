"""The limits on files, which docs/limits.md states. All lie well above real use.

A file within them can still need many times its size in memory.
"""

MAX_FILE_BYTES = 512 * 2**20
"""Of a file that is read whole, and of one line of a log."""
MAX_ROW_BYTES = 16 * 2**20
MAX_COLUMNS = 16_384
MAX_WORKBOOK_BYTES = 128 * 2**20
"""Unpacked, without its pictures."""
MAX_WORKBOOK_CELLS = 2_000_000

UNPACKED_BYTES_FREE = 16 * 2**20
MAX_UNPACKING_RATIO = 500
"""A log of identical lines packs to about a 300th, and one repeated byte to a 1,000th."""

ALIASED_VALUES_FREE = 1_000_000
ALIASED_VALUES_PER_CHARACTER = 20
"""YAML's aliases may expand to the free values, and so many more for each character of the file."""
CHARACTERS_PER_VALUE = 50
"""A long text counts as several values, or aliases of it could fill the memory."""


def mebibytes(size: int) -> str:
    return f"{size // 2**20} MiB"
