"""The `grounded` check: every figure in a reply has a source, or follows from one by a step of arithmetic.

A source grounds other notations and units: 0.85 gives 85% and 八五折, `{weight_g: 2500}` gives 2.5 kg, and
`{price_cents: 1250}` gives $12.50. A currency, a scale such as 万元 and a weekday must agree. Ids are never rounded.
A time with an offset grounds the time in UTC or in a zone that is named, and in Chinese also Beijing time.
"""

import datetime
import itertools
import re
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

from towtank.checks.base import Switch, reply_to_read
from towtank.checks.grounding import dates
from towtank.checks.grounding.arithmetic import Arithmetic, is_stated
from towtank.checks.grounding.dates import misplaced_times
from towtank.checks.grounding.outcomes import why_result_unseen
from towtank.checks.grounding.sources import Sources, implied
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

_TAIL = re.compile(
    r"(?i)(?:end(?:ing|s)(?: in| with)?|last (?:four|4)(?: digits)?|尾号|[后末][四4]位|[*•x]{3})"
    r"(?: are| is)?[为是:*\s]*$"
)
_PACKED_TIME = re.compile(r"(?<![\w.-])0\d[0-5]\d(?![\w.])|(?i:time|时间)\w*\s[12]\d[0-5]\d\b")
_EVERY_ZONE: list[datetime.tzinfo] = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in range(-10, 12)]
_MOST_SHOWN = 3
_KIND_NAMES = Glossary(
    msg("figure_kind_number", "number"),
    msg("figure_kind_amount", "amount"),
    msg("figure_kind_percentage", "percentage"),
    msg("figure_kind_date", "date"),
    msg("figure_kind_time", "time"),
    msg("figure_kind_id", "id"),
    msg("figure_kind_idiom", "idiom"),
)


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
    arithmetic = Arithmetic(plain, earlier, sources)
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
    return is_stated(figure, sources.quantities)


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
    return is_stated(figure, (quantity for quantity in sources.quantities if not quantity.is_doubtful))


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
