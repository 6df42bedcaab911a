"""A regular expression of JavaScript's, written again so that Python gives it the same meaning."""

import re

from towtank.core.sentences import msg
from towtank.suite.foreign.drafts import Untranslatable

_TOKEN = re.compile(r"\\k<\w+>|\\.|\[(?:\\.|[^\]\\])*\]|\(\?(?:<[=!]|[:=!<])?|\{,|[*+?}]\+|.", re.DOTALL)
_OUTSIDE_SETS = {
    **{rf"\{letter}": rf"(?a:\{letter})" for letter in "dDwWbB"},
    **dict.fromkeys(("[^]", r"[\d\D]", r"[\w\W]"), r"[\s\S]"),
    ".": r"[^\n\r\u2028\u2029]",
    "$": r"\Z",
    "[]": "(?!)",
    "{,": r"\{,",
    "(?<": "(?P<",
}
_INSIDE_SETS = {r"\d": "0-9", r"\w": "A-Za-z0-9_", "[": r"\["}
_DIFFERS = re.compile(r"\\(?![bfnrtvsSux])[A-Za-z]|\(\?|[*+?}]\+")
"""Escapes and groups that JavaScript refuses, or reads in another way."""


def python_regex(pattern: str) -> str:
    return "".join(map(_token, _TOKEN.findall(pattern)))


def _token(token: str) -> str:
    if token in _OUTSIDE_SETS:
        return _OUTSIDE_SETS[token]
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith("[") and len(token) > 1:
        members = re.findall(r"\\.|.", token[1:-1], re.DOTALL)
        return f"[{''.join(_INSIDE_SETS.get(member) or _shared(member) for member in members)}]"
    return _shared(token)


def _shared(token: str) -> str:
    if _DIFFERS.fullmatch(token):
        raise Untranslatable(msg("regex_differs", "JavaScript and Python do not agree on {token}.", token=token))
    return token
