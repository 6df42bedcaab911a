"""Groups paraphrases, by wording (TF-IDF, with no model) or by meaning (a local embedding model).

Wording is compared by words, their first four letters, and pairs of words or Chinese characters, with a threshold 0.08
above the mean of all pairs. A model's threshold is 0.5, or 0.65 for the multilingual one.
"""

import hashlib
import heapq
import importlib
import itertools
import math
import re
import sys
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from towtank.checks.similarity import DEFAULT_MODEL, is_unspaced, local_embedder, tokens

Matrix: TypeAlias = "list[array[float]]"
Vector = Mapping[str, float]
_SCALE = 2**15
ONE = _SCALE**2
"""The product of a unit vector with itself. It leaves two bits of a lane spare."""
_LANE_BYTES = array("I").itemsize
LONGEST = 600
"""Characters that are compared. It bounds the cost of a pasted document."""
_VALUE = re.compile(r"(?<![a-z0-9.+_-])[a-z0-9.+_-]+@[a-z0-9.-]+|(?<![a-z])[a-z]*[0-9][a-z0-9.,_-]*")
_STEM = 4
_MARGIN = 0.08
# A pair of Chinese characters is often a word, and one alone is less than a word.
_CHARACTER_WEIGHT = 0.6
_WORD_PAIR_WEIGHT = 0.2
AUTO = "auto"
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

# Words that other languages in the Latin script do not share.
_ENGLISH = re.compile(r"\b(?:the|my|you|your|what|how|where|why|can|need|would|please|and|with|have|this|it)\b", re.I)
_OTHER_LETTER = re.compile(r"[^\W\x00-\x7f]")
SAMPLE_SIZE = 3000
"""Clustering is quadratic in this, and nothing is quadratic in the log."""
_DRAWS_PER_PLACE = 10
_BATCH = 256


class Wording:
    """The cosine of TF-IDF vectors of words, stems and pairs."""

    def __init__(self, sample: Sequence[str]) -> None:
        found = [_features(text) for text in sample]
        spread = Counter(itertools.chain.from_iterable(found))
        self._rarity = {feature: math.log((1 + len(sample)) / count) for feature, count in spread.items()}
        self._unseen = math.log(1 + len(sample))
        self._vectors = [self._weigh(features) for features in found]
        self._centres = Products([])
        # In a narrow log all texts share words, so a group must be more alike than any two texts are.
        squares = sum(weight**2 for weight in _mean(self._vectors).values())
        self.threshold = _MARGIN + max(0, (squares * len(sample) - 1) / max(len(sample) - 1, 1))

    def similarities(self) -> Matrix:
        products = Products(self._vectors)
        return [array("f", [value / ONE for value in products.of(vector)]) for vector in self._vectors]

    def settle(self, groups: list[list[int]]) -> None:
        """Takes the groups, as positions in the sample."""
        self._centres = Products([_mean([self._vectors[member] for member in group]) for group in groups])

    def nearest(self, texts: Sequence[str]) -> list[int | None]:
        """For each text, the group most like it on average, if that reaches the threshold."""
        rows = (self._centres.of(self._weigh(_features(text))) for text in texts)
        return [row.index(max(row)) if max(row) >= self.threshold * ONE else None for row in rows]

    def _weigh(self, features: dict[str, float]) -> dict[str, float]:
        weights = {feature: weight * self._rarity.get(feature, self._unseen) for feature, weight in features.items()}
        length = math.hypot(*weights.values())
        return {feature: weight / length for feature, weight in weights.items()}


class Meaning:
    """The cosine of embeddings from a local model."""

    def __init__(self, sample: Sequence[str], name: str) -> None:
        # The multilingual model finds all texts more alike.
        self.threshold = 0.65 if Path(name).name == Path(DEFAULT_MODEL).name else 0.5
        self._embedder = local_embedder(name, Path())
        self._numpy = importlib.import_module("numpy")
        self._vectors = self._centres = self._embed(sample)

    def similarities(self) -> Matrix:
        return [array("f", row.tobytes()) for row in self._vectors @ self._vectors.T]

    def settle(self, groups: list[list[int]]) -> None:
        self._centres = self._numpy.stack([self._vectors[group].mean(axis=0) for group in groups])

    def nearest(self, texts: Sequence[str]) -> list[int | None]:
        rows = self._embed(texts) @ self._centres.T
        return [int(row.argmax()) if row.max() >= self.threshold else None for row in rows]

    def _embed(self, texts: Sequence[str]) -> Any:
        vectors = self._numpy.array(self._embedder.embed([text[:LONGEST] for text in texts]), dtype="float32")
        return vectors / self._numpy.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


def model_for(sample: Sequence[str]) -> str:
    """The English model is smaller and groups English better, but cannot tell Chinese texts apart."""
    foreign = sum(bool(_OTHER_LETTER.search(text)) for text in sample)
    english = sum(bool(_ENGLISH.search(text)) for text in sample)
    return ENGLISH_MODEL if foreign <= 0.01 * len(sample) and english >= 0.6 * len(sample) else DEFAULT_MODEL


def shape(text: str) -> str:
    """The text's words, with 0 for each number, id and email address, since those do not change what is asked."""
    folded = _VALUE.sub(" 0 ", unicodedata.normalize("NFKC", text[:LONGEST]).casefold())
    words = (piece if piece.isascii() and piece.isalnum() else " ".join(tokens(piece)) for piece in folded.split())
    return " ".join(filter(None, words)) or folded.strip()


def _features(text: str) -> dict[str, float]:
    words = [word for word in shape(text).split() if word != "0"] or ["0"]
    found: dict[str, float] = {}
    for word in words:
        found[word] = found[word[:_STEM] + "-"] = _CHARACTER_WEIGHT if is_unspaced(word) else 1
    for first, second in itertools.pairwise(words):
        found[f"{first} {second}"] = 1 if is_unspaced(first) else _WORD_PAIR_WEIGHT
    return found


def _mean(vectors: Sequence[dict[str, float]]) -> dict[str, float]:
    mean: defaultdict[str, float] = defaultdict(float)
    for vector in vectors:
        for feature, weight in vector.items():
            mean[feature] += weight / len(vectors)
    return mean


class Products:
    """The dot products of a sparse vector with many others, without numpy. No weight is negative, no length over 1.

    A common feature's weights lie side by side in one long integer, so that a single multiplication and addition
    serves every vector. Whole numbers also make the result the same on every machine.
    """

    def __init__(self, vectors: Sequence[Vector]) -> None:
        self._size = len(vectors)
        postings: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for position, vector in enumerate(vectors):
            for feature, weight in vector.items():
                postings[feature].append((position, round(weight * _SCALE)))
        common = 2 + self._size // 80
        self._rare = {feature: found for feature, found in postings.items() if len(found) < common}
        self._packed = {feature: self._pack(found) for feature, found in postings.items() if len(found) >= common}

    def of(self, vector: Vector) -> "array[int]":
        """In units of 1 / `ONE`."""
        total, rare = 0, []
        for feature, weight in vector.items():
            if packed := self._packed.get(feature):
                total += packed * round(weight * _SCALE)
            elif found := self._rare.get(feature):
                rare.append((found, round(weight * _SCALE)))
        lanes = array("I", total.to_bytes(self._size * _LANE_BYTES, sys.byteorder))
        for found, factor in rare:
            for position, other in found:
                lanes[position] += factor * other
        return lanes

    def _pack(self, found: list[tuple[int, int]]) -> int:
        lanes = array("I", bytes(self._size * _LANE_BYTES))
        for position, weight in found:
            lanes[position] = weight
        return int.from_bytes(lanes, sys.byteorder)


class Grouping:
    """The groups of a sample of texts, numbered from 0, in which any text can be placed. `None` is like no group."""

    def __init__(
        self, counts: Iterable[tuple[str, int]], *, model: str | None = None, seed: int = 0, size: int = SAMPLE_SIZE
    ) -> None:
        """Clusters at most `size` of the distinct texts, read once and in any order. Frequent ones are likelier drawn.

        `model` is `None` to compare wording, `AUTO` for a model that suits the texts' language, or a model's name or
        its folder. Raises `InputError` if it cannot be loaded.
        """
        sample = _draw(counts, seed, size)
        model = model_for(sample) if model == AUTO else model
        self.model = model if sample else None
        self._space = Wording(sample) if self.model is None else Meaning(sample, self.model)
        groups = average_linkage(self._space.similarities(), self._space.threshold)
        self._space.settle(groups)
        self.count = len(groups)
        self._known = {shape(sample[member]): number for number, group in enumerate(groups) for member in group}

    def assign(self, text: str) -> int | None:
        return next(self.assign_all([text]))

    def assign_all(self, texts: Iterable[str]) -> Iterator[int | None]:
        """Streams, in the order given. Faster than `assign` with a model, which takes batches."""
        remaining = iter(texts)
        while batch := [(shape(text), text) for text in itertools.islice(remaining, _BATCH)]:
            new = [text for key, text in batch if key not in self._known]
            placed = iter(self._space.nearest(new) if new and self.count else [None] * len(new))
            yield from (self._known[key] if key in self._known else next(placed) for key, _ in batch)


def _draw(counts: Iterable[tuple[str, int]], seed: int, size: int) -> list[str]:
    """A longer log keeps most of the sample."""
    drawn = heapq.nsmallest(size * _DRAWS_PER_PLACE, counts, key=lambda entry: chance_rank(entry[0], entry[1], seed))
    # One question asked with a thousand order numbers takes one place.
    by_shape: dict[str, str] = {}
    for text, _ in drawn:
        if len(by_shape) < size:
            by_shape.setdefault(shape(text), text)
    return sorted(by_shape.values())


def chance_rank(key: str, weight: int, seed: int) -> float:
    """For weighted sampling: the lowest ranks are drawn. A hash stands for chance, so luck is the same in any log."""
    digest = hashlib.blake2b(f"{seed}:{key}".encode(errors="replace"), digest_size=6).digest()
    return -math.log((int.from_bytes(digest) + 1) / 2**48) / max(weight, 1)


def average_linkage(rows: Matrix, threshold: float) -> list[list[int]]:
    """Joins groups while their members' mean similarity reaches `threshold`, which is above 0. Uses up `rows`.

    It follows the nearest-neighbour chain, and so takes quadratic time.
    """
    members = {number: [number] for number in range(len(rows))}
    finished: list[list[int]] = []
    chain: list[int] = []
    while members:
        if not chain:
            chain.append(next(iter(members)))
        last = chain[-1]
        row = rows[last]
        row[last] = 0
        best = max(members, key=row.__getitem__)
        if row[best] < threshold:
            # A mean never exceeds its parts, so no later join can bring a group near enough.
            finished.append(members.pop(chain.pop()))
        elif len(chain) > 1 and (row[chain[-2]] == row[best] or best in chain):
            chain.pop()
            _join(rows, members, chain.pop(), last)
        else:
            chain.append(best)
    return sorted(map(sorted, finished), key=lambda group: (-len(group), group))


def _join(rows: Matrix, members: dict[int, list[int]], kept: int, gone: int) -> None:
    share = len(members[gone]) / (len(members[kept]) + len(members[gone]))
    members[kept] += members.pop(gone)
    one, other = rows[kept], rows[gone]
    for number in members:
        rows[number][kept] = one[number] = one[number] + (other[number] - one[number]) * share
