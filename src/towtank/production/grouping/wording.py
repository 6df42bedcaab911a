"""Likeness of wording: the cosine of TF-IDF vectors of words, stems and pairs. Needs no model."""

import functools
import itertools
import math
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

from towtank.checks.similarity.lexical import is_unspaced, tokens
from towtank.production.grouping.linkage import Matrix
from towtank.production.grouping.products import ONE, Products

LONGEST = 600
"""Characters that are compared. It bounds the cost of a pasted document."""
_VALUE = re.compile(r"(?<![a-z0-9.+_-])[a-z0-9.+_-]+@[a-z0-9.-]+|(?<![a-z])[a-z]*[0-9][a-z0-9.,_-]*")
_STEM = 4
PAIR=0.5
POWER=1
UNI=1


def shape(text: str) -> str:
    """The text's words, with 0 for each number, id and email address, since those do not change what is asked."""
    folded = _VALUE.sub(" 0 ", unicodedata.normalize("NFKC", text[:LONGEST]).casefold())
    return " ".join(filter(None, map(_words, folded.split()))) or folded.strip()


def _words(piece: str) -> str:
    return piece if piece.isascii() and piece.isalnum() else " ".join(tokens(piece))


def _features(text: str) -> dict[str, float]:
    words = shape(text).split()
    found: dict[str, float] = {}
    for word in words:
        found[word] = found[word[:_STEM] + "-"] = UNI if is_unspaced(word) else 1
    for first, second in itertools.pairwise(words):
        found[f"{first} {second}"] = 1 if is_unspaced(first) else PAIR
    return found


class Wording:
    threshold = 0.15

    def __init__(self, sample: Sequence[str]) -> None:
        found = [_features(text) for text in sample]
        spread = Counter(itertools.chain.from_iterable(found))
        self._rarity = {feature: 1 + math.log((1 + len(sample)) / (1 + count)) for feature, count in spread.items()}
        self._unseen = 1 + math.log(1 + len(sample))
        self._vectors = [self._weigh(features) for features in found]
        self._centres = Products([])

    def similarities(self) -> Matrix:
        products = Products(self._vectors)
        return [array("f", [value / ONE for value in products.of(vector)]) for vector in self._vectors]

    def settle(self, groups: list[list[int]]) -> None:
        centres: list[defaultdict[str, float]] = [defaultdict(float) for _ in groups]
        for centre, group in zip(centres, groups, strict=True):
            for member in group:
                for feature, weight in self._vectors[member].items():
                    centre[feature] += weight / len(group)
        self._centres = Products(centres)

    def nearest(self, texts: Sequence[str]) -> list[int | None]:
        rows = (self._centres.of(self._weigh(_features(text))) for text in texts)
        return [row.index(best) if (best := max(row)) >= self.threshold * ONE else None for row in rows]

    def _weigh(self, features: dict[str, float]) -> dict[str, float]:
        weights = {feature: weight * self._rarity.get(feature, self._unseen) for feature, weight in features.items()}
        length = math.hypot(*weights.values())
        return {feature: weight / length for feature, weight in weights.items()}
