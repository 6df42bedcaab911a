"""Where personal data lies in a text. No pattern relies on `\\b`, which Chinese does not have beside a number."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from towtank.core.errors import InputError
from towtank.core.limits import OverLimit
from towtank.core.regexes import Regex
from towtank.core.secrets import IN_TEXT, REDACTED, SECRET_FIELD

PHONE_TAIL = 7
"""The digits that every way of writing a number shares."""

_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NARROW |= dict.fromkeys(map(ord, "\u3000\u00a0\u2009\u202f"), ord(" "))
_NARROW |= dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), ord("-"))
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt])|%(?:20|3[ADad])")
_EMAIL = re.compile(r"(?<![\w.+'-])[.+'-]*+(\w[\w.+'-]*+(?:@|%40)(?:[a-z0-9-]{1,63}\.){1,8}[a-z]{2,24})", re.A | re.I)
_KEYS = (
    *IN_TEXT,
    re.compile(r"()(?<!\w)((?:gh[pousr]_|github_pat_|[sr]k_live_|xox[abps]-)[\w-]{16,}|(?:AKIA|LTAI)\w{12,})", re.A),
    re.compile(r"(PRIVATE KEY-----\s*)([A-Za-z0-9+/=\s\\]{16,})"),
    re.compile(
        r"((?:password|api[ _-]?key|密码|密钥) ?(?:is |[:=是为]) ?:? ?)(?=[!-~]{0,40}\d)([!#-&(-+\--~]{6,})", re.I
    ),
)
_MAY_HOLD_KEY = re.compile(r"""[=:_-]|bearer|aiza|eyj|akia|ltai|password|key|密""")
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
    (kind, re.compile(rf"(?<!\d)(?<!\d\.)(?=({pattern})(?!\d|\.\d{{1,2}}(?!\d)))", re.A))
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


class Found(NamedTuple):
    start: int
    end: int
    kind: str


class Finder:
    """Remembers what it has found, and then finds that where nothing else would give it away."""

    def __init__(self, patterns: Sequence[Regex]) -> None:
        self._patterns = patterns
        self._phones: dict[str, str] = {}
        self._known: dict[str, str] = {}

    def find(self, written: str, name: str) -> list[Found]:
        """In order and without overlap. `name` is the key under which the text lies."""
        text = plain(written)
        if name and text and SECRET_FIELD.fullmatch(name) and REDACTED not in text:
            scheme = re.match("(?:(?:Bearer|Basic) (?=.))?", text, re.I)
            start = scheme.end() if scheme else 0
            self._learn_key(text[start:])
            return [Found(start, len(text), "key")]
        unescaped = _ESCAPE.sub(lambda escape: "\0" * len(escape[0]), text)
        found, taken = [], bytearray(len(text))
        for start, end, kind in (*self._keys(text), *self._emails(unescaped), *self._numbers(unescaped, name)):
            if taken.find(1, start, end) < 0:
                found.append(Found(start, end, kind))
                taken[start:end] = b"\1" * (end - start)
        for start, end in self._own(written, text):
            for free in re.finditer(b"\0+", bytes(taken[start:end])):
                found.append(Found(start + free.start(), start + free.end(), "pattern"))
            taken[start:end] = b"\1" * (end - start)
        if not found and text in self._known:
            return [Found(0, len(text), self._known[text])]
        return sorted(found)

    def _learn_key(self, secret: str) -> None:
        """A short or plain word is also ordinary text."""
        if len(secret) >= 6 and not (secret.isalpha() and len(secret) < 16):
            self._known[secret] = "key"

    def _keys(self, text: str) -> Iterator[Found]:
        for pattern in _KEYS if _MAY_HOLD_KEY.search(text.lower()) else ():
            for match in pattern.finditer(text):
                if (secret := match[2].rstrip(".")) and REDACTED not in secret:
                    self._learn_key(secret)
                    yield Found(match.start(2), match.start(2) + len(secret), "key")
        for match in _TOKEN.finditer(text) if self._known else ():
            for token in (match[0], match[0].rstrip(".!")):
                if self._known.get(token) == "key":
                    yield Found(match.start(), match.start() + len(token), "key")

    def _emails(self, text: str) -> Iterator[Found]:
        for match in _EMAIL.finditer(text) if "@" in text or "%40" in text else ():
            yield Found(*match.span(1), "email")

    def _numbers(self, text: str, name: str) -> Iterator[Found]:
        for run in _RUN.finditer(text):
            window = run.start(), run.end() + 2
            for kind, pattern in _NUMBERS:
                for match in pattern.finditer(text, *window):
                    start, end = match.span(1)
                    digits = digits_of(match[1])
                    if kind == "card" and luhn_check(digits[:-1]) != digits[-1]:
                        continue
                    if kind == "phone":
                        if _is_in_code(text, start) and not _is_called_phone(text, start, name):
                            continue
                        self._phones[digits[-PHONE_TAIL:]] = digits.lstrip("0")
                    yield Found(start, end, kind)
            whole = digits_of(run[0])
            if len(whole) <= 15 and _is_called_phone(text, run.start(), name) and not _DATE.match(run[0]):
                self._phones.setdefault(whole[-PHONE_TAIL:], whole.lstrip("0"))
            for match in (run, *_BARE.finditer(text, *window)) if self._phones else ():
                digits = digits_of(match[0])
                known, national = self._phones.get(digits[-PHONE_TAIL:]), digits.lstrip("0")
                if known and len(digits) <= 15 and (known.endswith(national) or national.endswith(known)):
                    yield Found(*match.span(), "phone")

    def _own(self, written: str, text: str) -> Iterator[tuple[int, int]]:
        for pattern in self._patterns:
            for source in dict.fromkeys((written, text)):
                try:
                    matches = pattern.finditer(source)
                except OverLimit as error:
                    raise InputError(f"cannot redact: {error}") from None
                for match in matches:
                    start, end = match.span(1 if match.groups() and match[1] else 0)
                    if start < end:
                        if end - start > 1:
                            self._known.setdefault(text[start:end], "pattern")
                        yield start, end
        for match in _TOKEN.finditer(text) if self._patterns and self._known else ():
            if self._known.get(token := match[0].rstrip(".!")) == "pattern":
                yield match.start(), match.start() + len(token)


def plain(text: str) -> str:
    """ASCII for full-width characters and odd spaces and dashes. Every character keeps its position."""
    return text if text.isascii() else text.translate(_NARROW)


def digits_of(text: str) -> str:
    return re.sub("[^0-9X]", "", text.upper())


def luhn_check(body: str) -> str:
    return str(-sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(body[::-1])) % 10)


def id_check(body: str) -> str:
    """ISO 7064 MOD 11-2."""
    return "10X98765432"[sum(int(digit) * 2 ** (17 - place) for place, digit in enumerate(body)) % 11]


def _is_in_code(text: str, start: int) -> bool:
    """As in the order number SO13800138000."""
    return text[start].isdigit() and start > 0 and text[start - 1].isascii() and text[start - 1].isupper()


def _is_called_phone(text: str, start: int, name: str) -> bool:
    return bool(_PHONE_LABEL.search(text[max(0, start - 30) : start] if start else name))
