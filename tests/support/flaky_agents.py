"""A seeded simulation of `compare` and then `compare --repeat`, for agents whose cases pass by chance."""

import random
from fractions import Fraction
from typing import NamedTuple

from towtank.analysis.sequential import Tally, are_worse_together, next_round, verdict_of
from towtank.analysis.statistics import ALPHA, sign_flip


class Simulated(NamedTuple):
    verdict: str
    flipped: int
    """Cases that passed only in the first run of A."""
    repeats: int
    """Trials on both sides, after the first runs."""


def simulate(seed, before, after):
    """`before` and `after` hold each case's chance to pass."""
    draw = random.Random(seed).random
    changes = [(draw() < b) - (draw() < a) for a, b in zip(before, after, strict=True)]
    suspects = [(a, b, Tally()) for a, b, change in zip(before, after, changes, strict=True) if change < 0]
    if sum(changes) < 0 and sign_flip(map(Fraction, changes))[0] < ALPHA:
        return Simulated("failed", len(suspects), 0)
    verdict = _repeat(suspects, draw)
    return Simulated(verdict, len(suspects), 2 * sum(tally.trials for *_, tally in suspects))


def _repeat(suspects, draw):
    while True:
        tallies = [tally for *_, tally in suspects]
        verdicts = [verdict_of(tally, len(suspects)) for tally in tallies]
        if "regressed" in verdicts or are_worse_together(tallies):
            return "failed"
        due = [suspect for suspect, verdict in zip(suspects, verdicts, strict=True) if verdict == "undecided"]
        if not due:
            return "passed"
        trials = next_round(max(tally.trials for *_, tally in due))
        if not trials:
            return "undecided"
        for a, b, tally in due:
            for _ in range(trials):
                tally.add(draw() < a, draw() < b)


def mixed(cases):
    """Chances spread evenly from 50% to 99%."""
    return [0.5 + 0.49 * number / (cases - 1) for number in range(cases)]
