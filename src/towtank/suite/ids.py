"""Every case gets an id of its own."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from pathlib import PurePath

from towtank.core.case import Case
from towtank.core.errors import InputError
from towtank.core.values import as_text

_LONGEST_STEM = 40
_BETWEEN_WORDS = re.compile(r"[\W_]+")


def settle_ids(cases: Sequence[Case]) -> None:
    """Refuses an id that is written twice, and fills in those that are missing."""
    taken: dict[str, Case] = {}
    for case in cases:
        if case.id and (first := taken.setdefault(case.id, case)) is not case:
            where = f"on lines {first.source.line} and {case.source.line}" if first.source and case.source else "here"
            raise InputError(f'the id "{case.id}" is used twice, {where}. Give each case its own.', case.source)
    uses: dict[str, int] = {}
    for case in cases:
        if not case.id:
            case.id = default = _default_id(case)
            while case.id in taken:
                uses[default] = uses.get(default, 1) + 1
                case.id = f"{default}-{uses[default]}"
            taken[case.id] = case


def _default_id(case: Case) -> str:
    """Made from what the case says, not from its place, so that runs still pair up after cases are added or moved."""
    parts = [case.input] if case.input is not None else [turn.say for turn in case.turns] or case.logged_traces
    if not parts and case.simulated_user:
        parts = [case.simulated_user.goal]
    if not parts or not isinstance(parts[0], str):
        words = "trace"
    else:
        text = PurePath(parts[0]).stem if case.logged_traces else parts[0]
        words = _BETWEEN_WORDS.sub("-", unicodedata.normalize("NFKC", text)).strip("-").lower()
        if len(parts) == 1 and 0 < len(words) <= _LONGEST_STEM:
            return words
    return f"{words[:_LONGEST_STEM].rstrip('-') or 'case'}-{zlib.crc32(as_text(parts).encode()):08x}"
