"""The test that tells flaky cases from regressed ones. It may be read after every round and keeps its error rate.

A case's repeats come in pairs, one trial of each side. The evidence against a hypothesis is what a bet against it would
have won, from a stake of 1. Where the hypothesis holds, the chance that this ever reaches 1/α is at most α (Ville's
inequality), however long one goes on.

Of the 5% chance to find an unchanged agent worse, 2.5% goes to the first runs' paired test, 1.25% to the suspects'
repeats in sum, and 1.25% to the suspects one by one. A case that fell by 30 points is called flaky 5% of the time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from towtank.analysis.statistics import ALPHA

SuspectVerdict = Literal["regressed", "flaky", "undecided"]
LEAST_DROP = 0.3
"""A case is flaky once a fall of this much in its chance to pass is ruled out."""
MOST_TRIALS = 400
"""Of one case on one side, unless the user allows more."""
_FIRST_ROUND = 10
_LEVEL = ALPHA / 4
"""For the cases one by one, and again for their sum. The other half is spent on the first runs' paired test."""
_LOSS_SHARES = (0.65, 0.8, 0.95)
"""Guesses at how many of the unequal pairs a worse B loses. The stake is split among them."""
_STAKES = (0.4, 0.8, 1.3)
"""For the bet against a drop. Each is below 1 / (1 - LEAST_DROP), so that no pair loses everything."""


@dataclass(slots=True)
class Tally:
    """The paired repeats of one case, or of several."""

    trials: int = 0
    both: int = 0
    only_a: int = 0
    only_b: int = 0

    def add(self, a_passed: bool, b_passed: bool) -> None:
        self.trials += 1
        self.both += a_passed and b_passed
        self.only_a += a_passed and not b_passed
        self.only_b += b_passed and not a_passed


def next_round(trials: int, most: int = MOST_TRIALS) -> int:
    """How many pairs to add to a case that has so many. Rounds grow, since each one starts the agents anew."""
    return max(min(max(_FIRST_ROUND, trials // 2), most - trials), 0)


def verdict_of(tally: Tally, suspects: int) -> SuspectVerdict:
    """Among many suspects some always look worse, so the level is divided by their number (Bonferroni)."""
    if _evidence_of_worse(tally) >= math.log(suspects / _LEVEL):
        return "regressed"
    # A passed this case once. If it no longer does, it is not the same A, and failing alike clears nothing.
    has_a_passed = tally.both + tally.only_a > 0
    return "flaky" if has_a_passed and rules_out_drop(tally) else "undecided"


def rules_out_drop(tally: Tally) -> bool:
    return _evidence_against_drop(tally) >= math.log(1 / ALPHA)


def are_worse_together(tallies: Sequence[Tally]) -> bool:
    """Finds a fall that is spread too thinly to show in any one case."""
    total = Tally(only_a=sum(tally.only_a for tally in tallies), only_b=sum(tally.only_b for tally in tallies))
    return _evidence_of_worse(total) >= math.log(1 / _LEVEL)


def _evidence_of_worse(tally: Tally) -> float:
    """As a logarithm. If B is no worse, it loses at most half of the unequal pairs."""
    return _log_mean(
        [tally.only_a * math.log(2 * share) + tally.only_b * math.log(2 * (1 - share)) for share in _LOSS_SHARES]
    )


def _evidence_against_drop(tally: Tally) -> float:
    """As a logarithm. A pair's drop is 1, 0 or -1, and the bet is that their mean is below `LEAST_DROP`."""
    drops = {1: tally.only_a, 0: tally.trials - tally.only_a - tally.only_b, -1: tally.only_b}
    winnings = []
    for stake in _STAKES:
        winnings.append(sum(times * math.log1p(stake * (LEAST_DROP - drop)) for drop, times in drops.items()))
    return _log_mean(winnings)


def _log_mean(logarithms: Sequence[float]) -> float:
    top = max(logarithms)
    return top + math.log(sum(math.exp(each - top) for each in logarithms) / len(logarithms))
