"""The texts in a case's checks, and whether a recording may have hidden one of them.

A recording keeps the names that its case says. A check that is added later meets only their stand-ins, so
`not_contains: Mia` would pass although the reply named her.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from towtank.core.values import as_text
from towtank.redaction import pseudonyms
from towtank.redaction.birth_dates import dates_in

_NEGATION = re.compile(r"\$?(?:not|never|none|no)(?:_|$)")
_QUOTED = re.compile(r"""(["'])(.+?)\1""")
_LONGEST_PART = 8
"""Of a Chinese name or street, in characters."""


def values_under(wanted: str, written: Any) -> Iterator[Any]:
    """What is under each such key, as `expect`, of a case and its turns."""
    if isinstance(written, dict):
        for key, value in written.items():
            yield from [value] if key == wanted else values_under(wanted, value)
    elif isinstance(written, list | tuple):
        for value in written:
            yield from values_under(wanted, value)


def ruled_out_by(written: Any, *, is_negated: bool = False) -> Iterator[str]:
    """The values under any key such as `not_contains`, `$not` or `never`."""
    if isinstance(written, dict):
        for key, value in written.items():
            yield from ruled_out_by(value, is_negated=is_negated or bool(_NEGATION.match(str(key))))
    elif isinstance(written, list | tuple):
        for value in written:
            yield from ruled_out_by(value, is_negated=is_negated)
    elif is_negated and not isinstance(written, bool | None):
        yield as_text(written)


def ruled_out_in_test(source: str) -> list[str]:
    """The quoted texts on those lines of a test that deny something."""
    lines = (line for line in source.splitlines() if re.search(r"\bnot(?:\b|_)|\bnever\b|!=", line))
    return [quoted[2] for line in lines for quoted in _QUOTED.finditer(line)]


def may_be_hidden(text: str, stand_ins: Iterable[tuple[str, str]]) -> bool:
    """Whether a part of it has the mask of one of these, each given after its kind. Many texts share a mask."""
    plain = pseudonyms.plain_form("name", text)
    masks = set(map(_mask, _parts(plain)))
    years = {day[:4] for _, _, day in dates_in(text)}
    for kind, value in stand_ins:
        if kind == "birth_date":
            if value[:4] in years:
                return True
        elif not masks.isdisjoint(map(_mask, pseudonyms.telling_parts(kind, value))):
            return True
    return False


def _mask(part: str) -> str:
    """A given name is masked whole, as each telling part of a name or street is."""
    return pseudonyms.masked("given_name", part, 0)


def _parts(plain: str) -> Iterator[str]:
    """Chinese has no spaces, so any run of its characters could be a name."""
    for word in plain.split():
        if re.match(pseudonyms.HAN, word):
            yield from (word[at : at + size] for at in range(len(word)) for size in range(1, _LONGEST_PART + 1))
        else:
            yield word
