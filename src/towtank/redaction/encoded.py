"""Texts that lie in Base64 inside another text, such as an attached file, a cursor or a header's value."""

import base64
import re
import string
from collections.abc import Callable

from towtank.core.lazy_pattern import lazy_pattern

# In either alphabet. It may follow an escaped line break, and may be wrapped into lines as in MIME and PEM.
_RUN = lazy_pattern(
    r"(?:(?<![\w+/\\-])|(?<=\\[nrt]))(?=[\w+/-]{11})(?:[\w+/-]{60,76}+\r?\n(?=[\w+/-]))*+[\w+/-]++={0,2}", re.A
)
_SHORTEST_RUN = 11
_LONGEST_SPLIT = 4000
"""A longer run that is no text is an image or the like, of which a piece may be UTF-8 by chance."""
_NOT_CAPITALS = (string.ascii_lowercase + string.digits + "+/_-").encode()
_CAPITALS_AS_A = bytes.maketrans(string.ascii_uppercase.encode(), b"A" * 26)


def may_hold_encoded(text: str) -> bool:
    """The answer does not depend on which digits the text has, so a cache may take them all for one."""
    return _has_capitals(text) and any(map(_has_capitals, _RUN.findall(text)))


def encoded_in(text: str) -> list[str]:
    """Decoded."""
    found: list[str] = []

    def note(content: str) -> str:
        found.append(content)
        return content

    with_encoded(text, note)
    return found


def with_encoded(text: str, change: Callable[[str], str]) -> str:
    """The text, in which each run of Base64 that is UTF-8 has gone through `change`, and is Base64 still."""
    return _RUN.sub(lambda run: _changed(run[0], change), text) if _has_capitals(text) else text


def _has_capitals(text: str) -> bool:
    """Two in one word. Base64 has several in every dozen letters, and few words do."""
    if len(text) < _SHORTEST_RUN:
        return False
    return b"AA" in text.encode("ascii", "replace").translate(_CAPITALS_AS_A, _NOT_CAPITALS)


def _changed(run: str, change: Callable[[str], str]) -> str:
    if not _has_capitals(run):
        return run
    letters = "".join(run.split()).rstrip("=")
    try:
        content = base64.urlsafe_b64decode(f"{letters}==").decode()
    except ValueError:
        # It may be the end of a path, or follow a prefix.
        separator = next((mark for mark in "\n/_-" if mark in run), None)
        if separator is None or len(run) > _LONGEST_SPLIT:
            return run
        return separator.join(_changed(part, change) for part in run.split(separator))
    changed = change(content)
    if changed == content:
        return run
    is_unpadded = len(letters) % 4 and not run.endswith("=")
    encode = base64.urlsafe_b64encode if is_unpadded or "-" in run or "_" in run else base64.b64encode
    written = encode(changed.encode("utf-8", "backslashreplace")).decode()
    return written.rstrip("=") if is_unpadded else written
