"""The difference between two texts, such as two prompts."""

import re
from difflib import SequenceMatcher
from itertools import accumulate

from towtank.store.records import Record

_SENTENCE_END = re.compile(r"\n|(?<=[。！？；])(?![”’」』）。！？\n])|(?<=[a-z)][.!?]) +(?=\S)")
_TOKEN = re.compile(r"[A-Za-z0-9_]+|.", re.DOTALL)
_ALIKE = 0.5
_MOST_TOKENS = 2000
"""Matching is quadratic, so longer sentences go unmarked."""


def diff_lines(a: str, b: str) -> list[Record]:
    """A diff of prose. It goes by sentences and marks characters, since Chinese has long lines and no spaces.

    Each line has a `sign` (`-`, `+`, a space for context, `…` for a gap), its `text`, and `marks`: `[start, stop]`.
    A `whole` line has no like on the other side, and so no marks. The list is empty where only the white space
    between sentences differs.
    """
    old, new = ([piece.rstrip() for piece in _SENTENCE_END.split(text) if piece.strip()] for text in (a, b))
    lines = []
    for number, group in enumerate(SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(1)):
        if number:
            lines.append(_line("…", ""))
        for tag, i1, i2, j1, j2 in group:
            if tag == "equal":
                lines += [_line(" ", text) for text in old[i1:i2]]
                continue
            removed, added = [_line("-", text) for text in old[i1:i2]], [_line("+", text) for text in new[j1:j2]]
            for before, after in zip(removed, added, strict=False):
                _mark(before, after)
            lines += removed + added
    return lines


def edits(lines: list[Record]) -> tuple[tuple[str, str], ...]:
    """What was taken out and put in, without its surroundings, which may differ from case to case."""
    return tuple(
        (line["sign"], line["text"][start:stop])
        for line in lines
        if line["sign"] in "-+"
        for start, stop in ([(0, None)] if line["whole"] else line["marks"])
    )


def _line(sign: str, text: str) -> Record:
    return {"sign": sign, "text": text, "marks": [], "whole": sign in "-+"}


def _mark(before: Record, after: Record) -> None:
    old, new = (_TOKEN.findall(line["text"]) for line in (before, after))
    if max(len(old), len(new)) > _MOST_TOKENS:
        return
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    if matcher.ratio() < _ALIKE:
        return
    changes: list[list[int]] = []
    for tag, i1, i2, j1, j2 in matcher.get_opcodes():
        if tag == "equal":
            continue
        # A space that happens to match does not split one edit in two.
        if changes and old[changes[-1][1] : i1] == [" "]:
            changes[-1][1], changes[-1][3] = i2, j2
        else:
            changes.append([i1, i2, j1, j2])
    for line, tokens, at in ((before, old, 0), (after, new, 2)):
        offsets = [0, *accumulate(map(len, tokens))]
        line["whole"] = False
        line["marks"] = [[offsets[c[at]], offsets[c[at + 1]]] for c in changes if c[at] < c[at + 1]]
