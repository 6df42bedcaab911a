"""Comparing texts by their wording alone, in any script and with no model."""

import itertools
import re
import unicodedata
from collections import Counter

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words. Hangul joins particles to them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\U00020000-\U000323af]"
)
_NUMBER = re.compile(r"((?:(?<![0-9a-z])-)?\d+(?:\.\d+)*)")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")


def tokens(text: str) -> list[str]:
    """Words, numbers and symbols, with each Chinese character a word. Case, width and punctuation do not count."""
    folded = unicodedata.normalize("NFKC", _THOUSANDS.sub("", text)).casefold()
    found: list[str] = []
    for position, piece in enumerate(_NUMBER.split(folded)):
        found += [piece] if position % 2 else "".join(map(_spaced, piece)).split()
    return found


def features(text: str) -> Counter[tuple[str, ...]]:
    """Each token, and each pair of neighbours so that order counts."""
    found = tokens(text)
    return Counter([*((token,) for token in found), *itertools.pairwise(found)])


def overlap(first: str, second: str) -> float:
    """The Dice coefficient of the texts' features: 1 for the same wording, 0 for nothing in common."""
    one, other = features(first), features(second)
    return 2 * (one & other).total() / (one.total() + other.total() or 1)


def is_unspaced(token: str) -> bool:
    """Whether it is a character of a script whose words are not set apart."""
    return _UNSPACED.match(token) is not None


def _spaced(character: str) -> str:
    kind = unicodedata.category(character)[0]
    if kind not in "LMNS" or character in "\ufe0e\ufe0f":
        return " "
    return f" {character} " if kind == "S" or _UNSPACED.match(character) else character
