"""Finding the numbers that a text states."""

import re
from decimal import Decimal
from typing import NamedTuple


class Stated(NamedTuple):
    value: Decimal
    start: int
    end: int


# Each character maps to one character, so positions hold for the original text.
_NARROW = str.maketrans("０１２３４５６７８９．－−", "0123456789.--")
# Between ASCII digits a full-width comma separates the items of a list.
_WIDE_SEPARATOR = re.compile("(?<=[０-９])，(?=[０-９]{3})")
_SCALES = {
    "万亿": 12,
    "千亿": 11,
    "百亿": 10,
    "千万": 7,
    "百万": 6,
    "亿": 8,
    "億": 8,
    "万": 4,
    "萬": 4,
    "千": 3,
    "百": 2,
}
_SCALES |= {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}

_TOKEN = re.compile(
    r"""
    (?P<name> (?!(?:USD|RMB|CNY|EUR|GBP|JPY|HKD)-?[0-9]) [A-Za-z_]+ (?:-?[0-9] (?:[A-Za-z0-9_]|[.-](?=[0-9]))*)?
            | [0-9]+ (?:\.[0-9]+){2,} )
    | (?P<currency> [A-Z]{3} )
    | (?P<minus> -[$¥￥€£]? )?
      (?P<digits> (?: [1-9][0-9]{0,2} (?:[,\u00a0\u202f][0-9]{3}(?![0-9]))+ | [0-9]+ ) (?:\.[0-9]+)?
                | (?<![\w.])\.[0-9]+ )
      (?P<exponent> [eE][-+]?[0-9]{1,3} (?![A-Za-z0-9]) )?
      (?: (?P<code> [A-Za-z]+[0-9][A-Za-z0-9]* )
        | [ ]? (?P<scale> [万千百]亿 | [千百]万 | [亿億万萬] | [千百](?![克米瓦卡帕焦赫伏分])
                        | (?:thousand|million|billion|trillion)\b ) )?
    """,
    re.VERBOSE,
)
_UNIT = re.compile(r"[^\s,，。;；:：=(（、]{0,2}")


def read_numbers(text: str) -> list[Stated]:
    """Numbers written in digits. The digits of an identifier (`A25`, `ORD-25`) or a version (`1.25.3`) are none."""
    narrow = _WIDE_SEPARATOR.sub(",", text).translate(_NARROW)
    found: list[Stated] = []
    last_scale = 0
    for token in _TOKEN.finditer(narrow):
        if not token["digits"] or token["code"]:
            continue
        scale = _SCALES.get(token["scale"], 0)
        digits = re.sub(r"[^0-9.]", "", token["digits"])
        value = Decimal(digits + (token["exponent"] or ""))
        value = value.scaleb(scale) if scale else value
        start = token.start()
        if found and token.start("digits") == found[-1].end and scale < last_scale:
            # 3万5千 and 3万5 are both 35000.
            rest = value.scaleb(last_scale - 1) if not scale and len(digits) == 1 else value
            head = found.pop()
            value, start = head.value + rest.copy_sign(head.value), head.start
        elif token["minus"]:
            joins_a_range = bool(found and _UNIT.fullmatch(narrow, found[-1].end, start))
            value, start = (value, token.start("digits")) if joins_a_range else (value.copy_negate(), start)
        found.append(Stated(value, start, token.end()))
        last_scale = scale
    return found
