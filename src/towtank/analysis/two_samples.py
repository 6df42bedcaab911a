"""Intervals and tests for the change between two streams of requests. All are two-sided, and at 95%.

- A share has Wilson's interval. Its change has Bonett-Price's and McNemar's test for pairs, and Newcombe's and Fisher's
  test for arms.
- Tool success is treated as for arms, on counts that are shrunk for calls which fail together (Rao-Scott).
- A percentile's interval is from order statistics. It is tested as the share that crosses the pooled percentile.
- A segment's latency is a geometric mean, with a paired t test on logarithms, or Welch's.
"""

import math
import operator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from towtank.analysis.statistics import ALPHA, Z_95, Latencies, fisher_tail, log_ways, mcnemar, wilson_interval

_MOST_EXACT = 2000
"""Beyond this many changed pairs, McNemar's exact test is slow and the normal approximation is as good."""


class _Additive:
    """A dataclass that is added and subtracted field by field."""

    def __add__(self, more: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(more).values()))

    def __sub__(self, part: Self) -> Self:
        return type(self)(*map(operator.sub, vars(self).values(), vars(part).values()))


@dataclass
class Sums(_Additive):
    """Running sums of one measure. A request adds a `score` out of a `weight`: 1 of 1 for a success, 2 of 3 calls."""

    requests: int = 0
    score: float = 0
    weight: float = 0
    score_squares: float = 0
    products: float = 0
    weight_squares: float = 0

    def add(self, score: float, weight: float = 1) -> None:
        self.requests += 1
        self.score += score
        self.weight += weight
        self.score_squares += score * score
        self.products += score * weight
        self.weight_squares += weight * weight

    @property
    def mean(self) -> float:
        return self.score / self.weight

    @property
    def variance(self) -> float:
        """Of the mean, with the request as the unit: the calls of one request tend to fail together."""
        if self.requests < 2:
            return 0.0
        residue = self.score_squares - 2 * self.mean * self.products + self.mean**2 * self.weight_squares
        return max(residue, 0.0) * self.requests / (self.requests - 1) / self.weight**2

    @property
    def effective_size(self) -> float:
        """How many independent events would give this share the same variance (Rao and Scott)."""
        if self.weight == self.requests or self.score in (0, self.weight) or self.requests < 2:
            return self.requests
        if not self.variance:
            return self.weight
        return min(self.mean * (1 - self.mean) / self.variance, self.weight)


@dataclass
class Sides(_Additive):
    """One measure over one group of requests."""

    baseline: Sums = field(default_factory=Sums)
    candidate: Sums = field(default_factory=Sums)
    differences: Sums = field(default_factory=Sums)
    """Candidate minus baseline, request by request. Empty where the sides are not paired."""

    @property
    def fewest(self) -> int:
        return min(self.baseline.requests, self.candidate.requests)

    @property
    def change(self) -> float:
        return self.candidate.mean - self.baseline.mean


class Change(NamedTuple):
    """Candidate minus baseline, with its variance and its two-sided p-value."""

    size: float
    variance: float
    p_value: float


def share_interval(sums: Sums) -> tuple[float, float]:
    return wilson_interval(sums.mean * sums.effective_size, sums.effective_size)


def share_change(sides: Sides) -> Change:
    """The variances have pseudo-counts (Bonett and Price; Agresti and Caffo), so that 0 of 5 does not look certain."""
    if pairs := sides.differences.requests:
        down, up = _moves(sides.differences)
        fell, rose = (down + 1) / (pairs + 2), (up + 1) / (pairs + 2)
        return Change(sides.change, (fell + rose - (rose - fell) ** 2) / (pairs + 2), paired_p(down, up))
    a, b = _counts(sides.baseline), _counts(sides.candidate)
    variance = sum((hits + 1) * (size - hits + 1) / (size + 2) ** 3 for hits, size in (a, b))
    return Change(sides.change, variance, unpaired_p(*a, *b))


def share_change_interval(sides: Sides) -> tuple[float, float]:
    """Bonett and Price's for pairs, and Newcombe's otherwise."""
    if pairs := sides.differences.requests:
        centre, half = sides.differences.score / (pairs + 2), Z_95 * math.sqrt(share_change(sides).variance)
        return max(centre - half, -1.0), min(centre + half, 1.0)
    a, b = sides.baseline.mean, sides.candidate.mean
    (a_low, a_high), (b_low, b_high) = share_interval(sides.baseline), share_interval(sides.candidate)
    return b - a - math.hypot(b - b_low, a_high - a), b - a + math.hypot(b_high - b, a - a_low)


def mean_change(sides: Sides) -> Change:
    """The paired t-test, or Welch's. Each side needs two requests."""
    parts = [sides.differences] if sides.differences.requests else [sides.baseline, sides.candidate]
    variance = sum(part.variance for part in parts)
    if not variance:
        return Change(sides.change, 0.0, _normal_p(sides.change, 0.0))
    freedom = variance**2 / sum(part.variance**2 / (part.requests - 1) for part in parts)
    # Wallace's transformation of Student's t to a normal deviate.
    z = math.sqrt(freedom * math.log1p(sides.change**2 / variance / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return Change(sides.change, variance, _normal_p(z, 1.0))


def contrast_p(here: Change, elsewhere: Change) -> float:
    """Whether two groups of requests changed by different amounts."""
    return _normal_p(here.size - elsewhere.size, here.variance + elsewhere.variance)


def paired_p(down: int, up: int) -> float:
    if down + up <= _MOST_EXACT:
        return mcnemar(down, up)
    return _normal_p(max(abs(down - up) - 1, 0), down + up)


def unpaired_p(a_hits: int, a_size: int, b_hits: int, b_size: int) -> float:
    """Fisher's exact test: twice the smaller tail."""
    hits, total = a_hits + b_hits, a_size + b_size
    ahead = (a_hits, a_size) if a_hits * b_size > b_hits * a_size else (b_hits, b_size)
    return min(2 * fisher_tail(*ahead, hits, total), 1.0)


def _normal_p(difference: float, variance: float) -> float:
    if not variance:
        return float(math.isclose(difference, 0, abs_tol=1e-9))
    return math.erfc(abs(difference) / math.sqrt(2 * variance))


def _moves(differences: Sums) -> tuple[int, int]:
    """How many pairs went down and how many up, given that each difference is -1, 0 or 1."""
    moved, net = differences.score_squares, differences.score
    return round((moved - net) / 2), round((moved + net) / 2)


def _counts(sums: Sums) -> tuple[int, int]:
    size = max(round(sums.effective_size), 1)
    return round(sums.mean * size), size


class LatencySample(Latencies):
    """The latencies of one side, with intervals that assume no distribution."""

    def above(self, seconds: float) -> int:
        return sum(times for value, times in self._counts.items() if value > seconds)

    def pooled_with(self, other: "LatencySample") -> "LatencySample":
        pooled = LatencySample()
        pooled._counts = self._counts + other._counts
        return pooled

    def interval(self, percent: float) -> tuple[float | None, float | None]:
        """Between two order statistics. An end is None where there are too few times to bound it."""
        total, share = len(self), percent / 100
        low, high = _ranks_outside(total, share), _ranks_outside(total, 1 - share)
        return self._ranked(low - 1) if low else None, self._ranked(total - high) if high else None


class LatencySides:
    """The latencies of both sides, with a test that assumes no distribution."""

    def __init__(self) -> None:
        self.baseline, self.candidate = LatencySample(), LatencySample()
        self._slower = LatencySample()
        """Of each pair. With the sides' own counts, it tells how many pairs crossed any threshold, and which way."""

    def add(self, baseline: float | None, candidate: float | None) -> None:
        if baseline is not None:
            self.baseline.add(baseline)
        if candidate is not None:
            self.candidate.add(candidate)
        if baseline is not None and candidate is not None:
            self._slower.add(max(baseline, candidate))

    def p_value(self, percent: float) -> float:
        """Whether one side has more than its share of the times beyond the percentile of both (Mood's test)."""
        threshold = self.baseline.pooled_with(self.candidate).percentile(percent)
        if threshold is None:
            return 1.0
        # Where many times equal the threshold, they may be the slow ones or the fast ones, so both cuts are tried.
        cuts = {
            (self.baseline.above(cut), self.candidate.above(cut), self._slower.above(cut))
            for cut in (threshold, math.nextafter(threshold, -math.inf))
        }
        if len(cuts) == 2 and abs(sum(max(cuts)[:2]) - sum(min(cuts)[:2])) == 1:
            cuts = {min(cuts)}
        return min(len(cuts) * min(self._p_at(*counts) for counts in cuts), 1.0)

    def _p_at(self, a: int, b: int, either: int) -> float:
        if self._slower:
            return paired_p(either - b, either - a)
        return unpaired_p(a, len(self.baseline), b, len(self.candidate))


def _ranks_outside(total: int, share: float) -> int:
    """The largest k for which fewer than k of `total` times fall below the quantile with a chance of 2.5% at most."""
    # Terms further than ten deviations below the mean add nothing.
    first = max(int(total * share - 10 * math.sqrt(total * share * (1 - share))) - 10, 0)
    chance = 0.0
    for k in range(first, total + 1):
        chance += math.exp(log_ways(total, k) + k * math.log(share) + (total - k) * math.log1p(-share))
        if chance > ALPHA / 2:
            return k
    return total
