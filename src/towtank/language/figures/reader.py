"""The numbers, dates, times and identifiers in a text. Each character belongs to one figure at most.

The ends of a range share a unit. A comma is a decimal mark only after groups or beside a euro sign. Idioms, such as
24/7, 十分感谢 and the numbering of a list, state nothing.
"""

import functools
import re
from collections.abc import Iterable
from decimal import Decimal

from towtank.language.figures import moments, units
from towtank.language.figures.figure import Figure, Kind
from towtank.language.figures.quantities import find_quantities

# One character for one, so positions hold. Wide commas and semicolons are punctuation and stay.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) not in "，；！？"}
_NARROW |= str.maketrans("￥￡〜’\u2010\u2011\u2012\u2013\u2212\u3000\u2009", "¥£~'-----  ")
# Between ASCII digits a wide comma separates the items of a list, except in an amount such as 1，280元.
_WIDE_GROUP = re.compile(
    r"(?<=[０-９])，(?=[０-９]{3})|(?<=[0-9])(?<![0-9]{3})(?<![0-9]，[0-9]{2})，(?=[0-9]{3}(?:\.[0-9]+)?元)"
)
_FIXED_SPACE = re.compile("(?<![0-9])[\u00a0\u202f]|[\u00a0\u202f](?![0-9]{3})")
_LONG_DASH = re.compile("(?<=[0-9])—(?=[0-9])")

_ADDRESS = re.compile(
    r"(?:https?://|\bwww\.)[!#-&+-;=?-Z_a-z~]*[\w/]|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+", re.ASCII
)
_ALWAYS = re.compile(
    r"""(?ix) (?<![\d/]) (?: 24\ ?[/x×*]\ ?7(?:/365)? | 7\ ?[x×*]\ ?24(?:\ ?小时)? ) (?![\d/])
    | \b(?:24|twenty-four)\ hours\ a\ day | \b(?:7|seven)\ days\ (?:a|of\ the|per)\ week | \b365\ days\ a\ year
    | (?<!\d)24\ ?小时(?=在线|为您|随时|客服|待命)"""
)
_IDIOM = re.compile(
    r"""(?ix) (?<![a-z\d]) (?: covid-?19 | 2fa | [bcop]2[bcop] | 3d(?=\ [a-z]) | (?:1|one)-(?:on|to)-(?:1|one)
      | 100%(?=\ (?:sure|certain|right|understand|agree|satisf))
      | (?<=call\ |dial\ )(?:911|999|112) | (?<=拨打)1[12][09] | 9-to-5 | 40[13]\ ?\(?[kb]\) | 401k
      | (?<![剩余有了送含.])(?-i:[45]G)(?!\ ?(?:流量|的流量|内存|of\ data))
      | [248]k(?=\ ?(?:tv|video|display|screen|stream|resolution|uhd|[超高]清|屏|电视)) ) (?![a-z\d])
    | 双(?:11|12|十一|十二) | [1一]对[1一] | (?:100%|百分之百)(?=放心|满意|理解|确定) | 一五一十 | 十万火急 | 十有八九
    | 三心二意 | 一模一样 | 独一无二 | 乱七八糟 | 五花八门 | 万无一失 | 一分钱一分货 | 三天两头 | 三番[五两]次
    | 接二连三 | 一年四季 | 一天到晚 | 十二分(?=的|感|抱|歉) | 一[万百]个(?=放心|抱歉)
    | 一清二楚 | 第一时间 | (?:十一|五一)(?=假期|长假|期间|黄金周)"""
)
_NUMBERING = re.compile(
    r"""(?mx) ^[ \t>*#_|-]* (?: \(?\d{1,2} (?:\.\d{1,2})* (?:\.(?!\d)|[)、]) (?=[ *]*[^\s*]) )
    | (?<=[:;；。，\s]) (?:\(\d\)|\d[)、](?!\d)) | (?<=[:;；。])\ ?\d\.(?!\d)(?=\ ?\w) | \[\^?\d{1,2}\]
    | ^[一二三四五六七八九十]、"""
)
_LABEL = re.compile(
    r"""(?x) (?i:\b(?:option|step|choice|passenger|flight|leg|segment|item|reservation|itinerary)\ \#?)(\d)\b(?![.,:]\d)
    | (?:方案|选项|步骤)\ ?(\d)(?!\d) | 第\ ?(\d)\ ?[步点条种项个] | \bQ([1-4])\b"""
)
_RATING_SCALE = re.compile(
    r"""(?ix) (?: (?:\d|\b(?:one|two|three|four|five|half)) [*]{0,2} (?:[ -]stars?)?
      (?:\ rating)? \ \(?out\ of\ (?:a\ possible\ )?
        | \bscale\ of\ (?:[01]\ to\ )? | 满分[为是]?\ ? | \d\.\d\ ?/\ ?
        | (?:rat(?:ed|ing)|scored?|评分|得分)[^\d\n.。]{0,12}\d\d?\ ?/\ ? | (?<![\d/])\d/(?=\d+\ ?(?:star|星|分)) )
    (?P<top> (?:5|10|100)(?:\.0)? | five | ten )
      (?![\d/]|\.\d|\ (?!star|point)[a-z]+s\b(?<!\ is)(?<!\ as)(?<!\ was)(?<!\ has))"""
)
_INDEX_HEADER = re.compile(r"(?im)^\| *(?:#|no\.?|option|rank|序号|排名|方案) *\|")
_INDEX_CELL = re.compile(r"(?m)^\| *\d{1,3} *\|")
_GROUPED_ID = re.compile(
    r"""(?x) (?<![\w.,$¥€£+-]) (?:
      (?:\+\d{1,3}[ -]?|1-)? (?: (?:\(\d{2,4}\)\ ?|\d{3,4}[ .-]) \d{3,4}[ .-]\d{4} (?:[ -]\d{4})?
      | 0\d{2,4}[ -]\d{6,8} )
      | \+\d{1,3}(?:[ -]?\d){8,12} | \d{3}-(?!\d\d00)\d{4} | \d{3,6}[*]{3,}\d{2,4} ) (?![\w]|[.,-]\d)""",
    re.ASCII,
)
_TOKEN = re.compile(r"[A-Za-z0-9]+(?:(?:[_-]|(?<=\d)\.(?=\d)|(?<=\d)[,，](?=0\d\d(?!\d)))[A-Za-z0-9]+)*")
_ID = re.compile(
    rf"""(?x) (?!(?:{units.CURRENCY_CODES.replace(" ", "|")}|RMB|[xX])-?[\d.,]+$) [A-Za-z].*\d.*
    | (?![\d.]+[eE]-?\d+$|\d+hr?\d+m|[\d.]+x\d|[\d.]+-\d+\.\d+$|\d+\.\d+-\d+$)
      \d+ (?:[A-Za-z]+\d.* | [A-Z]{{4,}} | _.* | (?:[.-]\d+){{2,}}(?<!,\d\d))
    | 0\d{{2,}}(?:-\d+)? | \d{{3,}}[A-Z]{{2}}(?<![KMGT]B)(?<!KG|ML|CM|MM|KM)"""
)
_DECIMAL_COMMA = re.compile(r",\d\d(?!\d)")
_LETTER_CODE = re.compile(r"(?:\b(?:ID|[Cc]ode|[Rr]eference)|[单编]号|[认证惠]码)(?: is|[是为])?[ :*`]+([A-Z]{5,})\b")
_SEAT = re.compile(
    r"(?:(?i:\b(?:seat|gate|room|apt|apartment|flat|suite|unit)s?(?: is)?)|座位号?[是为]?|车厢?)[ :*#.]*"
    r"(\d{1,4}[A-L])(?![A-Za-z\d])"
    r"|(?<![\w.])(\d{1,4}[A-L])(?=[座室]|号)",
    re.ASCII,
)
_ISO_DURATION = re.compile(
    r"(?a)\bP(?=T\d|\d+[YMWD](?:\b|T\d|\d+[MD]))(?:(\d{1,4})Y)?(?:(\d{1,4})M)?(?:(\d{1,4})W)?(?:(\d{1,4})D)?"
    r"(?:T(?:(\d{1,6})H)?(?:(\d{1,6})M)?(?:(\d{1,9})S)?)?\b"
)
_ISO_UNITS = [units.named(name) for name in ("year", "month", "week", "day", "hour", "minute", "second")]


def narrow(text: str) -> str:
    """With ASCII for full-width characters, dashes and spaces. Every character keeps its position."""
    if text.isascii():
        return text
    plain = _WIDE_GROUP.sub(",", text).translate(_NARROW)
    return _LONG_DASH.sub("-", _FIXED_SPACE.sub(" ", plain))


@functools.lru_cache(maxsize=512)
def read_figures(text: str) -> tuple[Figure, ...]:
    """In order. Each pass takes its figures out of the text, so that no later one reads a piece of them."""
    found: list[Figure] = []
    rest = narrow(text)

    def take(figures: Iterable[Figure]) -> None:
        nonlocal rest
        pieces, done = [], 0
        for figure in figures:
            found.append(figure._replace(text=text[figure.start : figure.end]))
            pieces += [rest[done : figure.start], "\0" * (figure.end - max(figure.start, done))]
            done = figure.end
        rest = "".join([*pieces, rest[done:]])

    def spans(kind: Kind, pattern: re.Pattern[str]) -> Iterable[Figure]:
        return (Figure(kind, "", *hit.span(hit.lastindex or 0)) for hit in pattern.finditer(rest))

    take(spans("id", _ADDRESS))
    take(_always(hit) for hit in _ALWAYS.finditer(rest))
    take(spans("idiom", _IDIOM))
    take(part for hit in _ISO_DURATION.finditer(rest) for part in _duration(hit))
    take(_incidental(hit) for hit in _RATING_SCALE.finditer(rest))
    for pattern in moments.DATES:
        take(moments.find_dates(pattern, rest))
    for pattern in moments.TIMES:
        take(moments.find_times(pattern, rest))
    take(spans("id", _GROUPED_ID))
    take(spans("idiom", _NUMBERING))
    take(_incidental(hit) for hit in _LABEL.finditer(rest))
    if _INDEX_HEADER.search(rest):
        take(spans("idiom", _INDEX_CELL))
    take(Figure("id", "", *token.span()) for token in _TOKEN.finditer(rest) if _is_id(token))
    take(spans("id", _LETTER_CODE))
    take(spans("id", _SEAT))
    take(find_quantities(rest))
    return tuple(sorted(found, key=lambda figure: figure.start))


def stated_numbers(text: str) -> list[tuple[Decimal, Figure]]:
    """The numbers that a text states, with their signs. The digits of a date, a time or an identifier are none."""
    found = []
    for figure in read_figures(text):
        if figure.kind == "idiom":
            continue
        if figure.signed is not None:
            found.append((figure.signed, figure))
        else:
            # "4th" and 3号 are numbers as much as dates.
            found += [(key[1], figure) for key in figure.keys if key[0] == "number"]
    return found


def other_readings(figure: Figure) -> list[Decimal]:
    """What else a number states: 五毛 is also 0.5, and "1 hour 30 minutes" is 1.5 and 90."""
    found = [figure.whole] if figure.whole else []
    if figure.signed and figure.unit and figure.kind == "amount":
        found.append(figure.signed * figure.unit.sizes[0])
    if figure.signed and figure.unit == units.PERCENT_PAID:
        # 八五折 is also written 8.5折.
        found.append(figure.signed / 10)
    return found


def _is_id(token: re.Match[str]) -> bool:
    is_price = "." in token[0] and token[0][0].isdigit() and _DECIMAL_COMMA.match(token.string, token.end())
    return not is_price and bool(_ID.fullmatch(token[0]))


def _always(hit: re.Match[str]) -> Figure:
    """As a source, "24/7" gives 24 hours and 7 days."""
    return Figure("idiom", "", *hit.span(), frozenset(("number", Decimal(n)) for n in re.findall(r"\d+", hit[0])))


def _incidental(hit: re.Match[str]) -> Figure:
    group = hit.lastindex or 0
    figure = find_quantities(hit[group])[0]
    return figure._replace(start=hit.start(group), end=hit.end(group), is_incidental=True)


def _duration(hit: re.Match[str]) -> list[Figure]:
    """The parts of an ISO 8601 duration such as PT1H50M."""
    parts = [(group, unit) for group, unit in enumerate(_ISO_UNITS, 1) if unit and hit[group]]
    seconds = sum((int(hit[group]) * unit.sizes[0] for group, unit in parts), Decimal(0))
    figures, start = [], hit.start()
    for group, unit in parts:
        value, end = Decimal(hit[group]), hit.end(group) + 1
        keys = frozenset({("number", value)})
        figures.append(Figure("number", "", start, end, keys, value, unit=unit, whole=seconds / unit.sizes[0]))
        start = end
    return figures
