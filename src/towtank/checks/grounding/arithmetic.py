"""Figures that follow from others by rounding or by one step of arithmetic."""

import itertools
from collections.abc import Iterable, Iterator
from decimal import Decimal

from towtank.checks.grounding.figures import Figure
from towtank.checks.grounding.sources import Sources

FEW = 8
"""Among many numbers some pair adds up to anything. So sources with more give only the operands that a reply shows."""
NEAR = 8
"""How many figures on either side of a result may be its operands."""


def rounds_to(figure: Figure, values: Iterable[Decimal]) -> bool:
    if (stated := figure.value) is None:
        return False
    reach = min(figure.unit, stated / 4) if figure.is_rough else figure.unit / 2
    scales = (1, 100) if figure.kind == "percentage" else (1,)
    return any(abs(value * scale - stated) <= reach for value in values for scale in scales)


def is_derived(figure: Figure, shown: list[Figure], earlier: list[Figure], sources: Sources) -> bool:
    """`shown` and `earlier` are the grounded figures of this reply and of the turn before it."""
    if figure.value is None:
        return False
    if figure.kind == "number" and (figure.value in sources.counts or figure.value in _durations(shown)):
        return True
    if figure.kind != "percentage" and rounds_to(figure, sources.totals):
        return True
    quantities = [other for other in shown if other.value is not None]
    place = sum(other.start < figure.start for other in quantities)
    near = quantities[max(place - NEAR, 0) : place + NEAR]
    return rounds_to(figure, _results(figure, near, earlier[-NEAR:], sources))


def _results(figure: Figure, near: list[Figure], earlier: list[Figure], sources: Sources) -> Iterator[Decimal]:
    def values(figures: list[Figure], *kinds: str) -> list[Decimal]:
        return [other.value for other in figures if other.value and other.kind in kinds]

    few = list(sources.values) if len(sources.values) <= FEW else []
    kinds = ("amount", "number") if figure.kind == "percentage" else (figure.kind,)
    alike = values(near, *kinds)
    terms = [*alike, *(set(values(earlier, *kinds) + few) - set(alike))]
    if figure.kind == "percentage":
        for a, b in itertools.permutations(filter(None, terms), 2):
            yield from (a / b, abs(a - b) / b)
        yield from (1 - share / 100 for share in values(near, "percentage"))
        return
    for a, b in itertools.combinations(terms, 2):
        yield from (a + b, abs(a - b))
    for start in range(len(alike)):
        yield from itertools.accumulate(alike[start:])
    counts = {n for n in [*values(near + earlier, "number"), *few] if n == int(n) and n > 1}
    for term in terms:
        for n in counts if term in alike else counts - {term}:
            yield term * n
            # A quotient may be rounded to its decimals, but rounded to a whole number it would match too much.
            if figure.unit < 1 or figure.is_rough or term / n == figure.value:
                yield term / n
        for share in [*(p / 100 for p in values(near + earlier, "percentage")), *(n for n in few if n < 1)]:
            yield from (term * share, term * (1 + share), term * (1 - share))
    if figure.kind == "amount":
        # A price for each of the passengers or items that a tool listed.
        yield from (term * n for term in alike or terms for n in sources.counts if 1 < n <= 5)


def _durations(shown: list[Figure]) -> Iterator[Decimal]:
    """The hours and minutes between times that follow each other."""
    times = [key[1] for figure in shown for key in sorted(figure.keys) if key[0] == "time"]
    for start, end in itertools.pairwise(times):
        minutes = (end - start) % 1440
        yield from (Decimal(minutes), Decimal(minutes) / 60, Decimal(minutes // 60), Decimal(minutes % 60))
