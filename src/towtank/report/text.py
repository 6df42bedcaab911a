"""Keeps an agent's text from acting on whatever displays it."""

import re

# Control characters, overrides of the writing direction, and all that UTF-8 or XML cannot hold. Tab and newline stay.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def inert(text: str) -> str:
    """The text with each such character spelled out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return inert(text).replace("\n", "\\n")


def first_line(text: str) -> str:
    return inert(text).partition("\n")[0]
