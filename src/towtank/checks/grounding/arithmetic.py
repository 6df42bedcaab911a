"""Whether a figure follows from others, by rounding or by one step of arithmetic.

The arithmetic is sums, differences, a column's total or average, multiples, quotients, percentages, a list's length,
and gaps between or shifts of dates and times.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from towtank.checks.grounding import dates
from towtank.checks.grounding.sources import Quantity, Sources, quantities_of
from towtank.language.figures import units
from towtank.language.figures.figure import Figure, Key
from towtank.language.figures.units import Unit

_FEW = 8
"""Among many numbers some pair adds up to anything. So sources with more give only the operands that a reply shows."""
_NEAR = 8
"""How many figures on either side of a result may be its operands."""
_SMALL = 20
"""A count up to this is a sum or a difference by chance too often, unless the reply says that it is one."""
_FEW_DATES = 4
_SUM = re.compile(r"(?i)total|altogether|in all|combined|\bsum|plus|[共总]|合计|累计|[实应][付缴收]|加上|[+=×]")
_DIFFERENCE = re.compile(
    r"(?i)\b(?:left|remain\w*|more|less|fewer|short|still|another|other|extra)\b|[剩还差再余多少=]"
)
_MEAN = re.compile(r"(?i)average|\bmean\b|平均|[人月日]均")
_NO_FACTORS = ("ratio", "rating", "label", "temperature")
_LEAP_YEAR = 2000


def is_stated(figure: Figure, quantities: Iterable[Quantity]) -> bool:
    """Whether the figure is one of the quantities, in any unit, or a rounding of one."""
    return _rounds_to(figure, (value for quantity in quantities for value in quantity.values_in(figure.unit)))


def _rounds_to(figure: Figure, values: Iterable[Decimal]) -> bool:
    if figure.value is None:
        return False
    stated, precision = figure.value, figure.precision
    # Rounding 4.5 to "4" changes it too much to go without a word such as "about".
    reach = min(precision, stated / 4) if figure.hedge else min(precision / 2, stated / 20)
    low = stated if figure.hedge == "over" else stated - reach
    high = stated if figure.hedge == "under" else stated + reach
    # A refund of -50 is "$50", but -5°C is not 5°C.
    has_sign = figure.unit is not None and figure.unit.dimension == "temperature"
    for value in values:
        if has_sign and value and (value < 0) != figure.is_negative:
            continue
        if low <= abs(value) <= high or (figure.whole and abs(abs(value) - figure.whole) < figure.whole / 200):
            return True
    return False


class Arithmetic:
    """What may be worked out in one reply. `earlier` are the grounded figures of the turn before it."""

    def __init__(self, text: str, earlier: list[Figure], sources: Sources) -> None:
        self._text, self._sources = text, sources
        # A bare number in a reply counts something, whereas one in a result may be an amount.
        self._earlier = [_counted(figure) for figure in earlier[-_NEAR:]]
        sure = [quantity for quantity in sources.quantities if not quantity.is_doubtful]
        self._few = sure if len({quantity.value for quantity in sure}) <= _FEW else []

    def gives(self, figure: Figure, shown: list[Figure]) -> bool:
        """`shown` are the grounded figures of this reply."""
        if figure.kind in ("date", "time"):
            return not figure.keys.isdisjoint(self._later_moments(shown))
        if figure.value is None or figure.kind == "id":
            return False
        sources, unit, sentence = self._sources, figure.unit, self._sentence(figure)
        is_count = figure.kind == "number" and unit in (None, units.COUNT)
        if (is_count or unit == units.DAY) and not figure.is_in_range and figure.value in sources.counts:
            return True
        if unit and unit.dimension == "time" and not figure.is_in_range and is_stated(figure, self._gaps(shown)):
            return True
        columns = sources.totals | sources.means if _MEAN.search(sentence) else sources.totals
        if figure.kind != "percentage" and is_stated(figure, (total for total in columns if not total.is_doubtful)):
            return True
        if figure.is_in_range and figure.kind == "number":
            return False
        near = self._near(figure, shown)
        if figure.kind != "number" or figure.value > _SMALL:
            return _rounds_to(figure, self._results(figure, near, self._earlier + self._few))
        terms = _terms(near + self._earlier + self._few, unit)
        pairs = list(itertools.combinations(terms, 2))
        results = [*self._results(figure, near, [])]
        results += [result for a, b in pairs for result in (a + b, a * b) if _SUM.search(sentence)]
        results += [a - b for a, b in pairs if _DIFFERENCE.search(sentence)]
        return _rounds_to(figure, results)

    def may_give(self, figure: Figure, shown: list[Figure]) -> bool:
        """Whether it follows from operands that the reply does not show, or from amounts that may be in cents."""
        if figure.value is None or figure.kind == "id" or figure.is_in_range:
            return False
        if figure.unit in (units.HOUR, units.MINUTE):
            times = {key[1] for key in self._sources.keys if key[0] == "time"}
            minutes = round((figure.whole or figure.value) * (60 if figure.unit == units.HOUR else 1))
            if 0 < minutes < 1440 and any((time + minutes) % 1440 in times for time in times):
                return True
        results = self._results(figure, self._near(figure, shown), self._earlier + self._few)
        return _rounds_to(figure, results) or (figure.kind == "amount" and is_stated(figure, self._sources.totals))

    def _sentence(self, figure: Figure) -> str:
        before = re.split(r"[。！？\n]|[.!?] ", self._text[max(figure.start - 80, 0) : figure.start])[-1]
        return before + re.split(r"[。！？\n]|[.!?] ", self._text[figure.end : figure.end + 40])[0]

    def _near(self, figure: Figure, shown: list[Figure]) -> list[Quantity]:
        others = [other for other in shown if other.value and other.kind != "id"]
        place = sum(other.start < figure.start for other in others)
        return [_counted(other) for other in others[max(place - _NEAR, 0) : place + _NEAR]]

    def _results(self, figure: Figure, near: list[Quantity], hidden: list[Quantity]) -> Iterator[Decimal]:
        shares = [abs(q.value) * q.unit.sizes[0] for q in near + hidden if q.unit and q.unit.dimension == "ratio"]
        if figure.unit and figure.kind == "percentage":
            sizes = {abs(q.value) for q in near + hidden if q.value and not (q.unit and q.unit.dimension == "ratio")}
            ratios = [ratio for a, b in itertools.permutations(sizes, 2) for ratio in (a / b, abs(a - b) / b)]
            ratios += [1 - share for share in shares if figure.unit == units.PERCENT]
            ratios += [abs(a - b) for a, b in itertools.combinations(shares, 2)]
            yield from (ratio / figure.unit.sizes[0] for ratio in ratios)
            return
        alike = _terms(near, figure.unit, unique=False)
        terms = [*alike, *(set(_terms(hidden, figure.unit)) - set(alike))]
        for a, b in itertools.combinations(terms, 2):
            yield from (a + b, abs(a - b))
        for start in range(len(alike)):
            yield from itertools.accumulate(alike[start:])
        dimension = figure.unit.dimension if figure.unit else ""
        unlike = _NO_FACTORS if dimension == "count" else (*_NO_FACTORS, dimension)
        factors = {abs(q.value) for q in near + hidden if q.value and not (q.unit and q.unit.dimension in unlike)}
        shares += [factor for factor in factors if factor < 1]
        for term in terms:
            for factor in factors if term in alike else factors - {term}:
                if factor != int(factor) and figure.kind != "amount":
                    continue
                yield term * factor
                # A quotient may be rounded to its decimals, but rounded to a whole number it would match too much.
                if figure.precision < 1 or figure.hedge or term / factor == figure.value:
                    yield term / factor
            for share in shares:
                yield from (term * share, term * (1 + share), term * (1 - share))
        if figure.kind != "amount":
            return
        yield from _bills([q.value for q in self._few if hidden and _terms([q], figure.unit)])
        if _SUM.search(self._sentence(figure)):
            yield from _bills(alike)
            # So many at a price, with a coupon or a fee. All three must be shown.
            counts = {q.value for q in near if q.unit and q.unit.dimension == "count" and q.value > 1}
            for (price, other), times in itertools.product(itertools.permutations(alike, 2), counts):
                yield from (price * times + other, price * times - other)
        # A price for each of the passengers or items that a tool listed.
        yield from (term * n for term in alike or terms for n in self._sources.counts if 1 < n <= 5)
        # An amount in another currency, at a rate.
        foreign = [abs(q.value) for q in near + hidden if q.unit and q.unit.dimension == "money"]
        for amount, rate in itertools.product(foreign, {*factors, *foreign}):
            if rate != int(rate) and not _terms([q for q in near + hidden if abs(q.value) == amount], figure.unit):
                yield from (amount * rate, amount / rate)

    def _gaps(self, shown: list[Figure]) -> Iterator[Quantity]:
        """The time between times that follow each other, and between dates."""
        times = [key[1] for figure in shown for key in sorted(figure.keys) if key[0] == "time"]
        told = sorted(key[1] for key in self._sources.keys if key[0] == "time")
        pairs = [*itertools.pairwise(times), *(itertools.combinations(told, 2) if len(told) <= 3 else ())]
        for start, end in pairs:
            yield Quantity(Decimal((end - start) % 1440), units.MINUTE)
        yearless = (("date", None, *key[2:]) for figure in shown for key in figure.keys if key[0] == "date")
        days_shown = dates.dates_of(yearless, _LEAP_YEAR)
        days_told = dates.dates_of(self._sources.keys)
        # The sources' dates have their years, and so come first.
        days = days_told if 1 < len(days_told) <= _FEW_DATES else days_shown
        for first, last in itertools.combinations(sorted(days)[: 2 * _FEW_DATES], 2):
            yield Quantity(Decimal((last - first).days), units.DAY)

    def _later_moments(self, shown: list[Figure]) -> Iterator[Key]:
        """A date or a time of the sources, moved by a duration that they give."""
        durations = [q for q in self._few + [quantities_of(f)[0] for f in shown if f.value] if q.unit]
        days = dates.dates_of(self._sources.keys)
        times = [key[1] for key in self._sources.keys if key[0] == "time"]
        for duration in durations:
            for seconds in units.converted(duration.value, duration.unit or units.COUNT, units.SECOND):
                if seconds >= 86400 and len(days) <= _FEW_DATES:
                    yield from dates.shifted(days, int(seconds / 86400))
                elif seconds < 86400 and len(times) <= _FEW_DATES:
                    minutes = int(seconds / 60)
                    yield from (("time", (time + way * minutes) % 1440) for time in times for way in (1, -1))


def _counted(figure: Figure) -> Quantity:
    is_count = figure.unit is None and figure.precision >= 1
    return Quantity(figure.signed or Decimal(0), units.COUNT if is_count else figure.unit)


def _bills(lines: list[Decimal]) -> Iterator[Decimal]:
    """The total of a short bill. Unless its lines have signs, one may be a coupon, or all but one deductions."""
    if 3 <= len(lines) <= 4:
        total = sum(lines, Decimal(0))
        yield total
        if min(lines) > 0:
            yield from (abs(total - 2 * line) for line in lines)


def _terms(quantities: list[Quantity], unit: Unit | None, unique: bool = True) -> list[Decimal]:
    """Those that can be added to make a result in this unit. A bare number may be a count or an amount."""
    found = []
    for quantity in quantities:
        if quantity.unit and unit:
            found += units.converted(quantity.value, quantity.unit, unit)[:1]
        elif not unit:
            found += [quantity.value] if not quantity.unit or quantity.unit.dimension != "ratio" else []
        elif unit.dimension != "time":
            found.append(quantity.value)
    sizes = [abs(value) for value in found if value]
    return list(dict.fromkeys(sizes)) if unique else sizes
