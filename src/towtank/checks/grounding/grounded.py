"""The `grounded` check: every figure in a reply has a source, or follows from one by a step of arithmetic.

A source grounds other notations and units: 0.85 gives 85% and 八五折, `{weight_g: 2500}` gives 2.5 kg, and
`{price_cents: 1250}` gives $12.50. A currency, a scale such as 万元 and a weekday must agree. Ids are never rounded.
A time with an offset grounds the time in UTC or in a zone that is named, and in Chinese also Beijing time.

The arithmetic is sums, differences, a column's total or average, multiples, quotients, percentages, a list's length,
and gaps between or shifts of dates and times.
"""

import datetime
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

from towtank.checks.base import Switch, reply_to_read
from towtank.checks.grounding import dates
from towtank.checks.grounding.dates import misplaced_times
from towtank.checks.grounding.outcomes import why_result_unseen
from towtank.checks.grounding.sources import Quantity, Sources, implied, quantities_of
from towtank.checks.layout import REPLY, point_at_text
from towtank.core.matching.regexes import Regex, compile_regex
from towtank.core.sentences import Sentence, lines, msg, msg_count
from towtank.core.shape import BadKey
from towtank.core.suite import CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, clip, is_number, parse_json, show
from towtank.core.verdict import Status, Verdict
from towtank.core.words import Glossary
from towtank.language.figures import units
from towtank.language.figures.figure import Figure, Key
from towtank.language.figures.reader import narrow, read_figures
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
_TAIL = re.compile(
    r"(?i)(?:end(?:ing|s)(?: in| with)?|last (?:four|4)(?: digits)?|尾号|[后末][四4]位|[*•x]{3})"
    r"(?: are| is)?[为是:*\s]*$"
)
_PACKED_TIME = re.compile(r"(?<![\w.-])0\d[0-5]\d(?![\w.])|(?i:time|时间)\w*\s[12]\d[0-5]\d\b")
_EVERY_ZONE: list[datetime.tzinfo] = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in range(-10, 12)]
_MOST_SHOWN = 3


def _is_stated(figure: Figure, quantities: Iterable[Quantity]) -> bool:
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


class _Arithmetic:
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
        if unit and unit.dimension == "time" and not figure.is_in_range and _is_stated(figure, self._gaps(shown)):
            return True
        columns = sources.totals | sources.means if _MEAN.search(sentence) else sources.totals
        if figure.kind != "percentage" and _is_stated(figure, (total for total in columns if not total.is_doubtful)):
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
        return _rounds_to(figure, results) or (figure.kind == "amount" and _is_stated(figure, self._sources.totals))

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


class Support(NamedTuple):
    """A reply's figures, sorted by what they rest on."""

    text: str
    """The reply, as the figures' positions count it."""
    found: list[Figure]
    derived: list[Figure]
    missing: list[Figure]
    doubtful: list[Figure]
    """They fit a source, but only with a unit, a time zone or a calculation that nothing states."""
    sources: Sources


@dataclass
class Grounded(Switch):
    """Every number, date, time and identifier in the reply comes from the user, the prompt or a tool result."""

    key: ClassVar[str] = "grounded"
    failure_kind = "ungrounded"

    _: KW_ONLY
    ignore: tuple[Any, ...] = ()
    """Figures and phrases that need no source, or `{$regex: ...}`."""
    derived: bool = True
    """Whether sums, differences, products and counts of grounded figures are grounded."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for entry in self.ignore:
            _pattern(entry)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        reply = reply_to_read(self, trace)
        if isinstance(reply, Verdict):
            return reply
        support = trace_figures(trace, reply, derive=self.derived)
        missing = list({f.text: f for f in reversed(support.missing) if not self._ignores(f, support.text)}.values())
        missing.sort(key=lambda figure: figure.start)
        data = {
            "ungrounded": [{"text": figure.text, "kind": figure.kind} for figure in missing],
            "derived": [figure.text for figure in support.derived],
        }
        status: Status = "pass"
        if missing:
            status, said = _without_source(missing, support, trace.whole or trace, reply)
        elif doubts := [figure.text for figure in support.doubtful if not self._ignores(figure, support.text)]:
            status = "unknown"
            said = msg(
                "figure_doubtful",
                "{figures} fits a source only with a unit, time zone or calculation that nothing states",
                figures=clip(", ".join(doubts)),
            )
        else:
            figures = msg_count("figure_count", "{count} figure", "{count} figures", count=len(support.found))
            said = msg("figures_grounded", "{figures} found in the sources", figures=figures)
            if support.derived:
                said += msg("figures_derived", ", {count} derived", count=len(support.derived))
        return Verdict(status, "grounded: " + said, reply.id, data)

    def _ignores(self, figure: Figure, text: str) -> bool:
        for entry in self.ignore:
            if any(hit.start() <= figure.start and figure.end <= hit.end() for hit in _pattern(entry).finditer(text)):
                return True
            listed = () if isinstance(entry, dict) else read_figures(as_text(entry))
            if len(listed) == 1 and listed[0].text == as_text(entry) and figure.keys & set(implied(listed[0])):
                return True
        return False


def _without_source(missing: list[Figure], support: Support, whole: Trace, reply: Step) -> tuple[Status, Sentence]:
    names, gap = clip(", ".join(figure.text for figure in missing)), why_result_unseen(whole, reply)
    if support.sources.has_media:
        gap = gap or msg("source_is_media", "a message holds an image or a file")
    if gap:
        return "unknown", msg("source_unseen", "no source was seen for {figures}, but {why}", figures=names, why=gap)
    rows = [point_at_text(REPLY, support.text, each.start, _note(each, support)) for each in missing[:_MOST_SHOWN]]
    if not whole.requests:
        rows.append(msg("list_prompt_figures", 'no prompt was seen; list the figures that it holds under "ignore"'))
    said = msg("figure_invented", "neither the user, the prompt nor a tool gave {figures}", figures=names)
    return "fail", lines(said, *rows)


def _pattern(entry: Any) -> Regex | re.Pattern[str]:
    if isinstance(entry, dict) and list(entry) == ["$regex"] and isinstance(entry["$regex"], str):
        return compile_regex(entry["$regex"])
    if is_number(entry) or (isinstance(entry, str) and entry.strip()):
        return re.compile(re.escape(as_text(entry)), re.IGNORECASE)
    said = msg("ignore_invalid", '"ignore" lists figures, phrases or {{$regex: ...}}, but one entry is ')
    raise BadKey("ignore", said + f"{show(entry, 60)}.")


_KIND_NAMES = Glossary(
    msg("figure_kind_number", "number"),
    msg("figure_kind_amount", "amount"),
    msg("figure_kind_percentage", "percentage"),
    msg("figure_kind_date", "date"),
    msg("figure_kind_time", "time"),
    msg("figure_kind_id", "id"),
    msg("figure_kind_idiom", "idiom"),
)


def _note(figure: Figure, support: Support) -> Sentence:
    if figure.kind in ("date", "time") and figure.keys & support.sources.keys:
        return msg(
            "wrong_weekday",
            "the sources have this {kind}, but not on that day of the week",
            kind=_KIND_NAMES(figure.kind),
        )
    note, stated = msg("figure_sourceless", "this {kind} has no source", kind=_KIND_NAMES(figure.kind)), figure.value
    values = [abs(value) for quantity in support.sources.quantities for value in quantity.values_in(figure.unit)]
    if stated is not None and values:
        closest = min(sorted(values), key=lambda value: abs(value - stated))
        if stated / 2 <= closest <= stated * 2:
            note += msg("nearest_figure", "; the nearest is {value:.12g}", value=float(closest))
    return note


def trace_figures(trace: Trace, reply: Step, *, derive: bool = True) -> Support:
    """Earlier replies are read too, so that a total which was worked out once may be repeated."""
    whole = trace.whole or trace
    sources = Sources(whole)
    worked_out: set[Key] = set()
    earlier: list[Figure] = []
    for step in whole.steps:
        if step.id == reply.id:
            break
        if derive and step.kind == "reply":
            support = _read(step, sources, earlier, worked_out, derive)
            earlier = _quantities(support.found + support.derived) or earlier
            worked_out.update(key for figure in support.derived for key in figure.keys)
        elif step.kind == "user":
            earlier = earlier + _quantities(list(read_figures(as_text(step.input))))
        sources.read(step)
    return _read(reply, sources, earlier, worked_out, derive)


def _quantities(figures: list[Figure]) -> list[Figure]:
    return [each for each in figures if each.value is not None and each.kind in ("number", "amount", "percentage")]


def _read(reply: Step, sources: Sources, earlier: list[Figure], worked_out: set[Key], derive: bool) -> Support:
    # Written out again, a JSON reply has no escapes and a space after each comma.
    output = "" if reply.output is None else reply.output
    value = parse_json(output)
    text = as_text(value if isinstance(value, dict | list) else output)
    plain, told = narrow(text), "\n".join(sources.texts)
    keys = sources.keys
    if sources.instants:
        keys = keys.union(dates.local_keys((at for at, _ in sources.instants), dates.zones_in(f"{told}\n{plain}")))
    found: list[Figure] = []
    missing: list[Figure] = []
    misdated = list(misplaced_times(plain, read_figures(text), sources.timetables, keys))
    for figure in read_figures(text):
        if figure.kind == "idiom" or figure in misdated:
            continue
        if figure.kind == "date" and dates.has_wrong_weekday(figure, plain, keys):
            misdated.append(figure)
        elif _is_told(figure, plain, sources, keys, told):
            found.append(figure)
        elif not figure.is_incidental:
            missing.append(figure)
    derived: list[Figure] = []
    arithmetic = _Arithmetic(plain, earlier, sources)
    if derive and missing:
        known = worked_out.union(sources.relative_dates(found))
        known.add(("number", Decimal(len(re.findall(r"(?m)^[*# ]*\d+[.)、]\D", text)) or -1)))
        while True:
            shown = sorted(found + derived, key=lambda figure: figure.start)
            known.update(key for figure in derived for key in figure.keys)
            new = [f for f in missing if _repeats(f, known, derived) or arithmetic.gives(f, shown)]
            if not new:
                break
            derived += new
            missing = [figure for figure in missing if figure not in new]
    doubtful = [f for f in missing if _may_be_told(f, sources) or (derive and arithmetic.may_give(f, found))]
    missing = sorted([f for f in missing if f not in doubtful] + misdated, key=lambda figure: figure.start)
    return Support(text, found, derived, missing, doubtful, sources)


def _repeats(figure: Figure, known: set[Key], derived: list[Figure]) -> bool:
    """A count of 3 that was worked out does not vouch for "3 days"."""
    if figure.kind == "number" and figure.unit and figure.unit.dimension != "count":
        return any(other.unit == figure.unit and other.value == figure.value for other in derived)
    return bool(figure.keys & known)


def _may_be_told(figure: Figure, sources: Sources) -> bool:
    if figure.kind in ("date", "time"):
        unzoned = (instant for instant, is_unix_time in sources.instants if is_unix_time)
        return not figure.keys.isdisjoint(dates.local_keys(unzoned, _EVERY_ZONE))
    if figure.kind == "number" and figure.unit and figure.value:
        # A bare 2500 may be in grams, and 5400 in seconds.
        smaller = [unit for unit in units.of_dimension(figure.unit.dimension) if unit.sizes < figure.unit.sizes]
        bare = [quantity.value for quantity in sources.quantities if not quantity.unit and quantity.value >= 100]
        readings = (units.converted(value, unit, figure.unit) for value in bare for unit in smaller)
        if any(figure.value in reading or figure.whole in reading for reading in readings):
            return True
    return _is_stated(figure, sources.quantities)


def _is_told(figure: Figure, text: str, sources: Sources, keys: set[Key], told: str) -> bool:
    """`text` is the narrowed reply, and `told` the narrowed sources."""
    written = text[figure.start : figure.end]
    before = text[max(figure.start - 30, 0) : figure.start]
    if not figure.unit and not figure.keys.isdisjoint(keys):
        return True
    if figure.kind == "date":
        return _is_date_told(figure, written, keys, told)
    if figure.kind == "time":
        # Timetables write 6:45 as 0645.
        packed = "|".join("{:02}{:02}".format(*divmod(key[1], 60)) for key in figure.keys if key[0] == "time")
        return bool(re.search(rf"(?<![\w.$¥:/])(?:{packed})(?![\w.:/]|-\d\d-)", told) and _PACKED_TIME.search(told))
    if written.isdecimal() and _TAIL.search(before):
        return bool(re.search(rf"{written}(?!\d)", told))
    # HAT136 may be written as HAT 136.
    prefix = re.search(r"([A-Za-z]+) $", before) if written.isdecimal() else None
    if prefix and re.search(rf"(?<![a-z]){prefix[1]}{written}(?![a-z\d])", told, re.IGNORECASE):
        return True
    if figure.kind == "id":
        return bool(re.search(_spelling(written), told, re.IGNORECASE | re.ASCII))
    return _is_stated(figure, (quantity for quantity in sources.quantities if not quantity.is_doubtful))


def _is_date_told(figure: Figure, written: str, keys: set[Key], told: str) -> bool:
    if fraction := re.fullmatch(r"(\d+)/(\d+)", written):
        return all(("number", Decimal(part)) in keys for part in fraction.groups())
    for _, year, month, day in (key for key in figure.keys if key[0] == "date"):
        # The user may give the day, and the prompt the year.
        if {("number", year), ("yearless", month, day)} <= keys:
            return True
        # 12-25 and 6.18 are dates only to one who expects a date.
        if not year and day and re.search(rf"(?<![\d.-]){month}[.-]{day:02}(?![\d.-]?\d)", told):
            return True
    return False


def _spelling(written: str) -> str:
    """A regular expression for an identifier with any separators, which does not match a piece of a longer one."""
    if re.fullmatch(r"[\d ()+.*-]{6,}", written) and not re.search(r"\.\d\d?(?!\d)", written):
        # A phone number is the same with its country code and without.
        national = re.sub(r"^\+(?:1|86|\d{1,3}(?=[ -]))|^1-(?=\d{3}-)", "", written)
        digits = "[ ().-]{0,2}".join(re.findall(r"[\d*]", national)).replace("*", r"[\d*]")
        country = r"(?:\+\d{1,3}|86|1)?" if len(national) >= 10 else ""
        if country and digits.startswith("0"):
            # 020 7946 0958 is +44 20 7946 0958.
            digits = rf"(?:0|\+\d{{1,3}}){digits[1:]}"
        return rf"(?<!\d)(?<!\d\.){country}{digits}(?!\d|\.\d*[1-9])"
    parts = re.findall(r"[A-Za-z]+|\d+|[^\x00-\x7f]", written)
    # A long run of digits may be grouped in the source.
    spelt = {part: "[ -]?".join(part) if len(part) > 5 and part.isdigit() else part for part in parts}
    pattern = spelt[parts[0]]
    for last, part in itertools.pairwise(parts):
        # 1.2.3 is not 12.3.
        gap = r"[\W_]{1,3}" if "." in written and last.isdigit() and part.isdigit() else r"[\W_]{0,3}"
        pattern += gap + spelt[part]
    return rf"(?<![a-z\d]){pattern}(?![a-z\d]|[-_.]\d)"
