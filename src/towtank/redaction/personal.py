"""Finding personal data in a text.

No pattern relies on `\\b`, which Chinese does not have beside a number.
"""

import re
from collections.abc import Iterator, Sequence

from towtank.core.errors import InputError, OverLimit
from towtank.core.matching.regexes import Regex
from towtank.core.sentences import msg
from towtank.redaction.fields import Found, without_overlap
from towtank.redaction.names import is_placeholder

PHONE_TAIL = 7
"""The digits that every way of writing a number shares."""
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NARROW |= dict.fromkeys(map(ord, "\u3000\u00a0\u2009\u202f"), ord(" "))
_NARROW |= dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), ord("-"))
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt])|%(?:2[02BCbc]|3[ADad])")
# Only ASCII, since Chinese text touches an address with no space. So one in Chinese characters is not found.
_EMAIL = re.compile(r"(?<![\w.+'-])[.+'-]*+(\w[\w.+'-]*+(?:@|%40)(?:[a-z0-9-]{1,63}\.){1,8}[a-z]{2,24})", re.A | re.I)
_NOT_AN_EMAIL = re.compile(r"^git@|\.(?:png|jpe?g|gif|svg|webp|js|css|py)$|^REDACTED", re.I)
_IBAN = re.compile(
    r"(?<![A-Za-z\d])[A-Z]{2}\d\d(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?)(?![A-Za-z\d])", re.A
)
_DOCUMENT = re.compile(r"(?<![A-Za-z\d-])(?:\d{3}-\d\d-\d{4}|[A-Z]{0,2}\d{7,15})(?![A-Za-z\d]|[-.]\d)", re.A)
_DOCUMENT_LABEL = re.compile(
    r"(?:passport|(?<![a-z])ssn|social[ _]security|national[ _]?id|id[ _]?card|driver'?s?[ _]licen[cs]e"
    r"|护照|身份证|证件|通行证|驾驶证|社保卡?)(?:[\s_:=\"'#.是为-]|号码?|number|num|no|is){0,8}$",
    re.I,
)
_CARD_LABEL = re.compile(
    r"(?:(?<![a-z])card|bank_?card|银行卡|信用卡|卡号)(?:[\s_:=\"'#.是为-]|号码?|number|num|no|is){0,8}$", re.I
)
_TOKEN = re.compile(r"[\w.~+/@!#$%^*-]{6,}=*", re.A)
_RUN = re.compile(r"[+(]{0,2}[0-9](?:[ ().-]{0,3}[0-9]){6,}+")
_BARE = re.compile(r"(?<![0-9])(?<![0-9]\.)[0-9]{7,15}(?![0-9]|\.[0-9])")
_DATE = re.compile(r"(?:19|20)\d\d[.-]\d\d?[.-]\d\d?(?!\d)")
_PHONE_LABEL = re.compile(
    r"(?:phone|mobile|(?<![a-z])(?:tel|cell|fax|call(?: me)?|[vw]x|whatsapp)|电话|手机|座机|传真|联系方式|致电|拨打)"
    r"(?:[\s_:=\"'#.是为-]|号码?|number|num|no|is|at|on|s){0,8}$",
    re.I,
)
_ID = r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])\d{4}[ -]?(?:19\d\d|20[0-4]\d)[ -]?"
_ID += r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])[ -]?\d{3}[\dXx]"
_ISSUER = r"(?:[45]\d{3}|3[04-8]\d\d|6[0245]\d\d|2[2-7]\d\d|955\d)"
_CHINA = r"(?:(?:\+|00)?86[ -]?)?"
# Each is a lookahead, so that a candidate whose checksum fails does not hide one that overlaps it.
_NUMBERS = [
    (kind, re.compile(rf"(?<!\d)(?<!\d\.)(?=({pattern})(?!\d|\.(?!0(?!\d))\d{{1,2}}(?!\d)))", re.A))
    for kind, pattern in (
        ("id", _ID),
        ("card", rf"{_ISSUER}(?:[ -]\d{{4}}){{3}}[ -]\d{{3}}"),
        ("card", rf"{_ISSUER}(?:\d{{10,15}}|(?:[ -]\d{{4}}){{3}}|[ -]\d{{6}}[ -]\d{{4,5}}|\d\d \d{{13}})"),
        ("phone", rf"{_CHINA}1[3-9]\d(?:[ .-]{{0,3}}\d{{4}}[ .-]{{0,3}}\d{{4}}|\d[ -]\d{{3}}[ -]\d{{4}})"),
        ("phone", r"(?:\+1[ .-]?|1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}(?!-\d)"),
        ("phone", r"(?<!-)\(?0(?:10|2\d|[3-9]\d\d)(?:\) ?-?|[ -])[1-9]\d{2,3}[ -]?\d{4}|0(?:10|2\d)[2-8]\d{7}"),
        ("phone", r"\+(?!\d+\.\d\d?(?![\d.]))[1-9](?:[ ().-]{0,2}\d){7,9}(?:\d{1,5}|[ .-]\d{2,4}(?![\d:/-]))?"),
        ("phone", r"(?<![\d-])00[1-9]\d{0,2} \d(?:[ -]?\d){7,9}"),
        ("phone", r"(?<![\d-])(?:0[1-9]\d{3} \d{3} ?\d{3}|0[1-9](?:[ .]\d\d){4}|0\d0-\d{4}-\d{4})"),
    )
]


class Finder:
    """Finds personal data. What it has found once, it finds again where nothing else would give it away."""

    def __init__(self, patterns: Sequence[Regex] = ()) -> None:
        self._patterns = patterns
        self._phones: dict[str, str] = {}
        self._labelled: dict[str, str] = {}
        self._matched: set[str] = set()
        """What the user's patterns have matched."""

    def find(self, written: str, name: str) -> list[Found]:
        """In order and without overlap. `name` is the key under which the text lies."""
        text = normalized(written)
        unescaped = _ESCAPE.sub(lambda escape: "\0" * len(escape[0]), text)
        addresses = _EMAIL.finditer(unescaped) if "@" in unescaped or "%40" in unescaped else ()
        emails = [Found(*match.span(1), "email") for match in addresses if not _NOT_AN_EMAIL.search(match[1])]
        found = without_overlap([*emails, *self._numbers(unescaped, name)], len(text))
        if not self._patterns or is_placeholder(text):
            return found
        taken = bytearray(len(text))
        for start, end, _ in found:
            taken[start:end] = b"\1" * (end - start)
        for start, end in self._own(written, text):
            for free in re.finditer(b"\0+", bytes(taken[start:end])):
                found.append(Found(start + free.start(), start + free.end(), "pattern"))
            taken[start:end] = b"\1" * (end - start)
        if not found and text in self._matched:
            return [Found(0, len(text), "pattern")]
        return sorted(found)

    def remember(self, kind: str, value: str) -> None:
        """`value` is in its `compact` form."""
        if kind == "phone":
            self._phones.setdefault(value[-PHONE_TAIL:], value.lstrip("0"))
        elif kind != "email":
            self._labelled[value] = kind

    def _numbers(self, text: str, name: str) -> Iterator[Found]:
        runs = list(_RUN.finditer(text))
        if not runs:
            return
        for match in _IBAN.finditer(text):
            if iban_check(compact(match[0])) == match[0][2:4]:
                yield Found(*match.span(), "iban")
        for run in runs:
            window = run.start(), run.end() + 2
            for kind, pattern in _NUMBERS:
                for match in pattern.finditer(text, *window):
                    start, end = match.span(1)
                    digits = compact(match[1])
                    if kind == "card" and luhn_check(digits[:-1]) != digits[-1]:
                        if digits not in self._labelled and not _is_called(_CARD_LABEL, text, start, name):
                            continue
                        self._labelled[digits] = kind
                    if kind == "phone":
                        # As in the order number SO13800138000.
                        is_in_code = text[start].isdigit() and re.match("[A-Z]", text[max(start - 1, 0) : start])
                        if is_in_code and not _is_called(_PHONE_LABEL, text, start, name):
                            continue
                        self._phones[digits[-PHONE_TAIL:]] = digits.lstrip("0")
                    yield Found(start, end, kind)
            whole = compact(run[0])
            if len(whole) <= 15 and _is_called(_PHONE_LABEL, text, run.start(), name) and not _DATE.match(run[0]):
                self._phones.setdefault(whole[-PHONE_TAIL:], whole.lstrip("0"))
            for match in (run, *_BARE.finditer(text, *window)) if self._phones else ():
                digits = compact(match[0])
                known, national = self._phones.get(digits[-PHONE_TAIL:]), digits.lstrip("0")
                if known and len(digits) <= 15 and (known.endswith(national) or national.endswith(known)):
                    yield Found(*match.span(), "phone")
        for match in _DOCUMENT.finditer(text):
            if compact(match[0]) in self._labelled or _is_called(_DOCUMENT_LABEL, text, match.start(), name):
                yield Found(*match.span(), self._labelled.setdefault(compact(match[0]), "document"))

    def _own(self, written: str, text: str) -> Iterator[tuple[int, int]]:
        for pattern in self._patterns:
            for source in dict.fromkeys((written, text)):
                try:
                    matches = pattern.finditer(source)
                except OverLimit as error:
                    raise InputError(msg("bad_redact_pattern", "cannot redact: {error}", error=error)) from None
                for match in matches:
                    start, end = match.span(1 if match.groups() and match[1] else 0)
                    if end - start > 1:
                        self._matched.add(text[start:end])
                    yield start, end
        for match in _TOKEN.finditer(text) if self._matched else ():
            token = match[0].rstrip(".!")
            if token in self._matched:
                yield match.start(), match.start() + len(token)


def normalized(text: str) -> str:
    """ASCII for full-width characters and odd spaces and dashes. Every character keeps its position."""
    return text if text.isascii() else text.translate(_NARROW)


def compact(text: str) -> str:
    """Only the letters and digits of a number, however it was spaced."""
    return re.sub("[^0-9A-Z]", "", normalized(text).upper())


def iban_check(iban: str) -> str:
    """ISO 7064 MOD 97-10. The check digits that `iban` has are not read."""
    digits = "".join(str(int(character, 36)) for character in f"{iban[4:]}{iban[:2]}00")
    return f"{98 - int(digits) % 97:02}"


def luhn_check(body: str) -> str:
    weighted = [int(digit) * (1 if place % 2 else 2) for place, digit in enumerate(reversed(body))]
    return str(-sum(number // 10 + number % 10 for number in weighted) % 10)


def id_check(body: str) -> str:
    """ISO 7064 MOD 11-2."""
    return "10X98765432"[sum(int(digit) * 2 ** (17 - place) for place, digit in enumerate(body)) % 11]


def _is_called(label: re.Pattern[str], text: str, start: int, name: str) -> bool:
    return bool(label.search(text[max(0, start - 30) : start] if start else name))
