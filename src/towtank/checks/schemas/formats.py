"""The values of a JSON Schema's `format` that are enforced. Any other is a note, as the standard has it.

jsonschema checks most formats only if some further package is installed, so a verdict would differ between machines.
"""

import datetime
import functools
import re
from collections.abc import Callable
from typing import Any

import msgspec

_LABEL = r"[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_OF_A_URI = r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[\da-f]{2})*"
_AMOUNT = r"\d+(?:\.\d+)?"
_PATTERNS = {
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})+",
    "hostname": rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*\.?",
    "uri": rf"[a-z][a-z\d+.-]*:{_OF_A_URI}",
    "uri-reference": _OF_A_URI,
    "duration": rf"P(?=.)(?:\d+W|(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:{_AMOUNT}S)?)?)",
}
# The offset may be left out, as it is for a Pydantic model's datetime without a zone.
_TIMES = {"date-time": datetime.datetime, "time": datetime.time}
_BUILT_IN = ("date", "ipv4", "ipv6", "uuid")
FORMATS = (*_PATTERNS, *_TIMES, *_BUILT_IN)


@functools.cache
def format_checker() -> Any:
    import jsonschema

    checker = jsonschema.FormatChecker(_BUILT_IN)
    for name, pattern in _PATTERNS.items():
        checker.checks(name)(_of_text(re.compile(pattern, re.ASCII | re.IGNORECASE).fullmatch))
    for name, kind in _TIMES.items():
        checker.checks(name, raises=msgspec.ValidationError)(_of_text(functools.partial(msgspec.convert, type=kind)))
    return checker


def _of_text(read: Callable[[str], object]) -> Callable[[object], bool]:
    """A format says nothing of a value that is no text."""
    return lambda value: not isinstance(value, str) or read(value) is not None
