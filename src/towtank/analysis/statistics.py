"""Rates, intervals and percentiles, how a share is written, and whether a change is more than chance gives.

A pass rate's interval is Wilson's at the effective number of cases. For uneven weights that is Kish's (Σw)²/Σw², and
less where heavy cases vary more. The paired test is exact up to 5 million steps, and beyond them normal.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct

from towtank.core.result import CaseResult
from towtank.core.sentences import msg

K = TypeVar("K")
V = TypeVar("V")
Z_95 = 1.959963984540054
_PRIOR = 1.0
"""About the spread that Wilson's interval adds itself, z²/4. Cases have to outweigh it to show that repeats differ."""
ALPHA = 0.05
_MOST_WORK = 5_000_000
"""Multiplications that the exact test may take."""
FEWEST = 3
"""A group is named only when at least this many more of its members moved one way than the other."""


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The values of each key, in the order in which they came."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


class Latencies:
    """Counts of times that are rounded to four digits, so that memory does not grow with their number."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, seconds: float) -> None:
        self._counts[round(float(f"{seconds:.4g}"), 5)] += 1

    def percentile(self, percent: float) -> float | None:
        """Interpolated as numpy's default method does. None with too few samples for one to lie beyond it."""
        total = len(self)
        if total < samples_needed(percent):
            return None
        rank, share = divmod((total - 1) * percent / 100, 1)
        below, above = self._ranked(int(rank)), self._ranked(min(int(rank) + 1, total - 1))
        return round(below + (above - below) * share, 9)

    @property
    def longest(self) -> float | None:
        return max(self._counts, default=None)

    def _ranked(self, rank: int) -> float:
        for seconds in sorted(self._counts):
            rank -= self._counts[seconds]
            if rank < 0:
                return seconds
        raise IndexError(rank)


def samples_needed(percent: float) -> int:
    return math.ceil(100 / (100 - Fraction(str(percent))))


def wilson_interval(successes: float, total: float) -> tuple[float, float]:
    """At 95%. Unlike the normal approximation, it does not shrink to a point when all succeed."""
    if not total:
        return 0.0, 1.0
    square = Z_95**2
    centre = (successes + square / 2) / (total + square)
    half = Z_95 * math.sqrt(successes * (total - successes) / total + square / 4) / (total + square)
    return (max(centre - half, 0.0) if successes else 0.0), (min(centre + half, 1.0) if successes < total else 1.0)


class Estimate(NamedTuple):
    """A weighted rate with its 95% interval. A case's repeats and variants are one cluster of evidence."""

    rate: float
    low: float
    high: float
    standard_error: float | None
    """Clustered by case, with the correction G/(G-1) for G clusters. None for fewer than two."""
    effective_cases: float
    """How many independent cases of equal weight would give as wide an interval."""


def pass_rate_interval(cases: Iterable[CaseResult]) -> tuple[float, float]:
    """The 95% interval of the weighted pass rate, as (low, high). It is (0, 1) for no cases."""
    found = estimate((case, case.status == "pass") for case in cases)
    return found.low, found.high


def estimate(scores: Iterable[tuple[CaseResult, float]], repeats: int = 1) -> Estimate:
    """The weighted mean of a score from 0 to 1 for each case. No score rests on more than `repeats` trials."""
    clusters = _clusters(scores)
    if not clusters:
        return Estimate(0.0, 0.0, 1.0, None, 0.0)
    total = math.fsum(weight * times for (weight, _), times in clusters.items())
    rate = math.fsum(weight * times * score for (weight, score), times in clusters.items()) / total
    shares = [(weight / total, (score - rate) ** 2, times) for (weight, score), times in clusters.items()]
    kish = 1 / math.fsum(share**2 * times for share, _, times in shares)
    variance = math.fsum(share**2 * square * times for share, square, times in shares)
    # The clustered variance is too small whenever the few heavy cases happen to agree, so Kish's is its floor.
    spread = max(variance * kish, math.fsum(share * square * times for share, square, times in shares))
    size = kish * min((kish * rate * (1 - rate) + _PRIOR) / (kish * spread + _PRIOR), repeats)
    number = clusters.total()
    error = math.sqrt(variance * number / (number - 1)) if number > 1 else None
    return Estimate(rate, *wilson_interval(rate * size, size), error, size)


def _clusters(scores: Iterable[tuple[CaseResult, float]]) -> Counter[tuple[float, float]]:
    """How many clusters have each weight and mean score."""
    alone: list[tuple[float, float]] = []
    varied: dict[tuple[str, str], tuple[float, float]] = {}
    for case, score in scores:
        info = case.info
        if info.variant:
            key = info.suite, info.written_id
            weight, earned = varied.get(key, (0, 0))
            varied[key] = weight + info.weight, earned + info.weight * score
        else:
            alone.append((info.weight, score))
    return Counter(alone) + Counter((weight, earned / weight) for weight, earned in varied.values())


def pass_rate(cases: Sequence[CaseResult]) -> Fraction:
    """The weighted share of cases that passed; 0 when there are none."""
    return weighted_share(cases, [case.status == "pass" for case in cases])


def weighted_share(cases: Sequence[CaseResult], chosen: Sequence[bool]) -> Fraction:
    weights = [case.info.weight for case in cases]
    return _exact_sum(itertools.compress(weights, chosen)) / _exact_sum(weights) if weights else Fraction(0)


def as_written(number: float) -> Fraction:
    """0.95 as 19/20, not as the nearest binary fraction, so that a gate is exact at its boundary."""
    return Fraction(str(number))


def _exact_sum(weights: Iterable[float]) -> Fraction:
    return sum((as_written(weight) * times for weight, times in Counter(weights).items()), Fraction(0))


def percent(share: float | Fraction, places: int = 1, *, up: bool = False) -> str:
    """Rounded down, so that a miss never reads as 100%, or as the rate that it missed. `up` is for an upper limit."""
    exact = share if isinstance(share, Fraction) else as_written(share)
    rounded = math.ceil if up else math.floor
    return f"{rounded(exact * 100 * 10**places) / 10**places:.10g}%"


def places_of(share: float) -> int:
    """The decimals that show this share in full."""
    return next((places for places in range(1, 8) if (as_written(share) * 100 * 10**places).denominator == 1), 8)


def interval_text(interval: list[float]) -> str:
    """Rounded outwards."""
    low, high = interval
    return str(msg("interval_bounds", "{low} to {high}", low=percent(low), high=percent(high, up=True)))


def mcnemar(worse: int, better: int) -> float:
    """Exact and two-sided."""
    changed = worse + better
    ways = tail = 1
    for k in range(min(worse, better)):
        ways = ways * (changed - k) // (k + 1)
        tail += ways
    return min(2 * tail / (1 << changed), 1.0)


def sign_flip(differences: Iterable[Fraction]) -> tuple[float, bool]:
    """The two-sided paired permutation test of the mean, and whether it is exact.

    A case is one observation however often it was repeated. With differences of one size, this is McNemar's test.
    """
    changed = [difference for difference in differences if difference]
    scale = math.lcm(*(difference.denominator for difference in changed))
    steps = [int(difference * scale) for difference in changed]
    unit = math.gcd(*steps)
    steps = [step // unit for step in steps]
    lesser = min(sum(step for step in steps if step > 0), -sum(step for step in steps if step < 0))
    sizes = Counter(map(abs, steps))
    if len(sizes) < 2:
        return mcnemar(lesser, len(steps) - lesser), True
    chances, work = {0: 1.0}, 0
    for size, times in sizes.items():
        most = min(times, lesser // size)
        work += len(chances) * (most + 1)
        if work > _MOST_WORK:
            spread = math.sqrt(sum(step * step for step in steps))
            return math.erfc(max(abs(sum(steps)) - 1, 0) / spread / math.sqrt(2)), False
        chances = _with_flips(chances, size, times, lesser)
    return min(2 * math.fsum(chances.values()), 1.0), True


def _with_flips(chances: dict[int, float], size: int, times: int, limit: int) -> dict[int, float]:
    """The chance of each sum up to `limit`, once `times` fair coins have each added `size` or nothing."""
    result: dict[int, float] = {}
    ways, all_ways = 1, 2**times
    for heads in range(min(times, limit // size) + 1):
        chance, added = ways / all_ways, heads * size
        for total, earlier in chances.items():
            if total + added <= limit:
                result[total + added] = result.get(total + added, 0.0) + earlier * chance
        ways = ways * (times - heads) // (heads + 1)
    return result


def mean_interval(differences: Sequence[Fraction]) -> tuple[float, float] | None:
    """At 95%, by the normal approximation. None where the differences do not vary, since a point would mislead."""
    if len(set(differences)) < 2:
        return None
    import statistics

    values = [float(difference) for difference in differences]
    mean = statistics.fmean(values)
    half = statistics.NormalDist().inv_cdf(1 - ALPHA / 2) * statistics.stdev(values) / math.sqrt(len(values))
    return max(mean - half, -1.0), min(mean + half, 1.0)


class Concentration(Struct, frozen=True):
    """A group, such as a tag or a tool, that holds more than its share of a change."""

    kind: str
    name: str
    direction: Literal["worse", "better"]
    changed: int
    """Members that moved in this direction."""
    size: int
    changed_elsewhere: int
    size_elsewhere: int
    p_value: float
    """Fisher's exact test, one-sided, before the correction for the number of groups."""


def concentrations(kind: str, items: Iterable[tuple[Iterable[str], float | Fraction]]) -> list[Concentration]:
    """Takes each item's groups and its change, which is below 0 for worse. The clearest group comes first.

    Among many groups some always stand out by chance, so the level is divided by their number (Bonferroni).
    """
    sizes: Counter[str] = Counter()
    moved: Counter[tuple[str, bool]] = Counter()
    all_moved: Counter[bool] = Counter()
    total = 0
    for groups, change in items:
        names = sorted(set(groups))
        total += 1
        sizes.update(names)
        if change:
            all_moved[change < 0] += 1
            moved.update((name, change < 0) for name in names)
    tested = sum(FEWEST <= size < total for size in sizes.values())
    found = []
    for (name, is_worse), changed in moved.items():
        size, everywhere = sizes[name], all_moved[is_worse]
        if changed - moved[name, not is_worse] < FEWEST or changed * total <= everywhere * size:
            continue
        p_value = fisher_tail(changed, size, everywhere, total)
        if p_value * tested <= ALPHA:
            direction: Literal["worse", "better"] = "worse" if is_worse else "better"
            elsewhere = everywhere - changed, total - size
            found.append(Concentration(kind, name, direction, changed, size, *elsewhere, p_value))
    return sorted(found, key=lambda group: (group.direction != "worse", group.p_value, group.name))


def fisher_tail(changed: int, size: int, everywhere: int, total: int) -> float:
    """The chance that `size` items drawn from `total` hold `changed` or more of the `everywhere` that moved.

    `changed` is at least what chance would give. It works in logarithms, since a log can hold millions of items.
    """
    ways = log_ways(everywhere, changed) + log_ways(total - everywhere, size - changed)
    term = math.exp(ways - log_ways(total, size))
    tail = 0.0
    for k in range(changed, min(size, everywhere) + 1):
        if tail + term == tail:
            break
        tail += term
        term *= (everywhere - k) * (size - k) / ((k + 1) * (total - everywhere - size + k + 1))
    return min(tail, 1.0)


def log_ways(items: int, chosen: int) -> float:
    return math.lgamma(items + 1) - math.lgamma(chosen + 1) - math.lgamma(items - chosen + 1)
