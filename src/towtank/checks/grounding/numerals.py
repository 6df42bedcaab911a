"""Numbers written in Chinese or English words."""

import re
from decimal import Decimal

_DIGITS = dict(zip("零一二三四五六七八九", range(10), strict=True)) | {"〇": 0, "两": 2, "兩": 2}
_DIGITS |= dict(zip("壹贰叁肆伍陆柒捌玖", range(1, 10), strict=True))
_PLACES = {"十": 10, "拾": 10, "百": 100, "佰": 100, "千": 1000, "仟": 1000}
_GROUPS = {"亿": 10**8, "億": 10**8, "万": 10**4, "萬": 10**4}
_DIGIT = f"[{''.join(_DIGITS)}]"
CHINESE = f"(?:{_DIGIT}|[十拾])[{''.join([*_DIGITS, *_PLACES, *_GROUPS])}]*(?:点{_DIGIT}+[万亿]?)?"

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_WORDS = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS, 2)}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_SMALL = rf"(?:(?:{'|'.join(_TENS)})(?:[ -](?:{'|'.join(list(_WORDS)[1:10])}))?|{'|'.join(_WORDS)})\b"
_SCALE = r" (?:hundred|thousand|million|billion)\b"
ENGLISH = rf"(?i:\b(?:{_SMALL}|a(?={_SCALE}))(?:{_SCALE}(?:(?: and)? {_SMALL})?)*)"


def read_chinese(text: str) -> Decimal | None:
    """None for a range such as 两三 or 三四百."""
    whole, _, fraction = text.partition("点")
    if fraction:
        head, scale = read_chinese(whole), _GROUPS.get(fraction[-1], 1)
        tail = "".join(str(_DIGITS[c]) for c in fraction if c in _DIGITS)
        return None if head is None else (head + Decimal(f"0.{tail}")) * scale
    if len(text) > 2 and all(c in _DIGITS for c in text):
        return Decimal("".join(str(_DIGITS[c]) for c in text))
    if re.search(f"(?![零〇]){_DIGIT}{{2}}", text):
        return None
    # 三万五 is 35000, but 三万零五 is 30005.
    if len(text) > 2 and text[-1] in _DIGITS and (place := (_PLACES | _GROUPS).get(text[-2])):
        return Decimal(_whole(text[:-1]) + _DIGITS[text[-1]] * place // 10)
    return Decimal(_whole(text))


def _whole(text: str) -> int:
    for mark, size in (_GROUPS | dict(reversed(_PLACES.items()))).items():
        head, found, rest = text.partition(mark)
        if found:
            return (_whole(head) or 1) * size + _whole(rest)
    return _DIGITS[text[-1]] if text else 0


def read_english(text: str) -> Decimal:
    total = group = 0
    for word in re.findall("[a-z]+", text.lower()):
        if word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        else:
            group = (group or 1) * 100 if word == "hundred" else group + _WORDS.get(word, 0)
    return Decimal(total + group)
