"""Personal data: where it lies in a text, and its stand-ins in files that are committed.

No pattern relies on `\\b`, which Chinese does not have beside a number.

Stand-ins need no key, so recording again changes none. `li.lei@qq.com` becomes `user-990@qq.com`, with three digits of
a digest, and a card `4111 2929 2929 1111`. Two values that would share one are numbered apart.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from towtank.core.errors import InputError, OverLimit
from towtank.core.matching.regexes import Regex
from towtank.core.sentences import msg
from towtank.core.shape import written, written_keys
from towtank.core.values import plain as plain_value
from towtank.redaction.fields import Found, as_written, in_type_of, spliced, with_fields, without_overlap
from towtank.redaction.names import REDACTED, is_placeholder

if TYPE_CHECKING:
    from towtank.core.suite import Case, Suite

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
_FILLER = int("9292" * 8)
_PHONE_DIGITS = 9
"""Those that a number has with any country code or trunk prefix."""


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


def laid_out(characters: str, written: str) -> str:
    """The letters and digits of a stand-in, with the original's separators, width and case."""
    new = iter(characters)
    return "".join(
        chr(ord(shown) - ord(read.upper()) + ord(next(new))) if read.isascii() and read.isalnum() else shown
        for shown, read in zip(written, normalized(written), strict=True)
    )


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


class StandIns:
    """Finds personal data, and asks `of` for each value's stand-in."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder

    def of(self, kind: str, written: str) -> str:
        raise NotImplementedError

    def credential(self, secret: str) -> str:
        return REDACTED

    def learn(self, text: str, name: str) -> None:
        self._finder.find(text, name)

    def learn_from(self, other: "StandIns") -> None:
        """From now on both find what either has found, also where nothing gives it away."""
        self._finder = other._finder

    def replace(self, text: str, name: str) -> str:
        return spliced(text, self._finder.find(text, name), self.of)


class Said:
    """The words of a case. They are committed already, and its checks may need them as they are."""

    def __init__(self, value: Any) -> None:
        texts: list[str] = []

        def note(scalar: Any, *_: object) -> Any:
            texts.append(as_written(scalar))
            return scalar

        with_fields(value, note)
        self.text = "\n".join(dict.fromkeys(texts))
        self._folded = normalized(self.text).lower().replace("%40", "@")
        self._unspaced = re.sub(r"(?<=\w)[ ().-]{1,3}(?=\w)", "", self._folded)

    @classmethod
    def by_case(cls, suite: "Suite", case: "Case") -> "Said":
        """With what its suite says for every case. A test's words are those of its file."""
        words = [written_keys(case, without=("trace",)), written([suite.stubs, suite.expect])]
        if case.source and case.source.file.endswith(".py"):
            with suppress(OSError):
                words.append(Path(case.source.file).read_text(encoding="utf-8", errors="replace"))
        return cls(plain_value(words))

    def has_credential(self, secret: str) -> bool:
        whole = rf"(?<![A-Za-z\d]){re.escape(secret)}(?![A-Za-z\d])"
        return secret in self.text and bool(re.search(whole, self.text))

    def has(self, value: "Personal") -> bool:
        if value.kind == "email":
            whole = rf"(?a)(?<![\w.]){re.escape(value.text)}"
            return value.text in self._folded and bool(re.search(whole, self._folded))
        return value.text.lower() in self._unspaced


class Personal(NamedTuple):
    """A piece of personal data, apart from how it was written."""

    kind: str
    text: str

    @classmethod
    def read(cls, kind: str, written: str) -> "Personal":
        if kind == "email":
            return cls(kind, normalized(written).lower().replace("%40", "@"))
        return cls(kind, compact(written)[-_PHONE_DIGITS:] if kind == "phone" else compact(written))

    def written_as(self, original: str) -> str:
        if self.kind == "email":
            return self.text.replace("@", "%40") if "%40" in original else self.text
        return laid_out(compact(original)[: -len(self.text)] + self.text, original)

    def masked(self, serial: int = 0) -> "Personal":
        """It keeps what a receipt would show. A stand-in gives the same mask as its original."""
        return self._replace(text=_MASKS[self.kind](self.text, serial))


class MaskedStandIns(StandIns):
    """Stand-ins for recordings, snapshots and emitted suites. They need no key, so every run gives the same.

    Values with one mask get serial numbers. A replay that meets a real value with the mask of a recorded stand-in, such
    as in the case or the agent's prompt, takes it for the original, and `restore` puts it back.
    """

    def __init__(self, said: Said | None = None, recorded: Iterable[str] = (), *, numbered: bool = True) -> None:
        """`recorded` is what `given` held when a recording was written."""
        super().__init__(Finder())
        self._said, self._numbered = said, numbered
        self._recorded = {Personal(*entry.split(" ", 1)) for entry in recorded}
        self._stand_in: dict[Personal, Personal] = {}
        self._original: dict[Personal, tuple[Personal, str]] = {}
        self._served: set[Personal] = set()
        self.given: set[str] = set(recorded)
        """Each stand-in so far, after its kind."""
        for stand_in in self._recorded:
            self._finder.remember(*stand_in)
        if said:
            self.learn(said.text, "")

    def learn(self, text: str, name: str) -> None:
        for start, end, kind in self._finder.find(text, name):
            self._stand_in_for(Personal.read(kind, text[start:end]), text[start:end])

    def of(self, kind: str, written: str) -> str:
        value = Personal.read(kind, written)
        stand_in = self._stand_in_for(value, written)
        if stand_in not in self._recorded and self._said and self._said.has(value):
            return written
        self.given.add(" ".join(stand_in))
        return stand_in.written_as(written)

    def restore(self, value: Any) -> Any:
        """A recorded value, with each original that this replay has met in place of its stand-in."""

        def original(kind: str, written: str) -> str:
            stand_in = Personal.read(kind, written)
            if stand_in not in self._recorded:
                return written
            if stand_in not in self._original:
                self._served.add(stand_in)
                return written
            real, as_met = self._original[stand_in]
            return as_met if kind == "email" and "%40" not in as_met + written else real.written_as(written)

        def change(scalar: Any, name: str, _: object) -> Any:
            text = as_written(scalar)
            changed = spliced(text, self._finder.find(text, name), original)
            return scalar if changed == text else in_type_of(scalar, changed)

        return with_fields(value, change)

    def first_in(self, value: Any) -> str | None:
        """A recorded stand-in that the value holds."""
        text = Said(value).text
        found = ((kind, text[start:end]) for start, end, kind in self._finder.find(text, ""))
        return next((written for kind, written in found if Personal.read(kind, written) in self._recorded), None)

    def _stand_in_for(self, value: Personal, written: str) -> Personal:
        if value in self._recorded:
            return value
        if not self._numbered:
            return value.masked()
        if value not in self._stand_in:
            stand_in = self._stand_in[value] = self._first_free(value)
            self._original[stand_in] = value, written
        return self._stand_in[value]

    def _first_free(self, value: Personal) -> Personal:
        """One that a replay has handed out came from a tool or a model, so this value is more likely another's."""
        served: list[Personal] = []
        for serial in range(len(self._original) + len(self._served) + 1):
            stand_in = value.masked(serial)
            if stand_in in self._original:
                continue
            if stand_in not in self._served:
                return served[0] if served and stand_in not in self._recorded else stand_in
            served.append(stand_in)
        return value.masked()


def _filler(length: int, serial: int) -> str:
    return str(_FILLER + serial)[-length:]


def _phone(digits: str, serial: int) -> str:
    return digits[:-8] + _filler(len(digits[-8:-4]), serial) + digits[-4:]


def _card(digits: str, serial: int) -> str:
    """One more digit is spent on making it valid, or invalid if the original was."""
    bodies = [digits[:4] + _filler(len(digits) - 9, serial) + digit + digits[-4:-1] for digit in "0123456789"]
    is_valid = luhn_check(digits[:-1]) == digits[-1]
    return next(body for body in bodies if (luhn_check(body) == digits[-1]) == is_valid) + digits[-1]


def _id(digits: str, serial: int) -> str:
    """Only the date of birth is replaced. A mistyped number stays mistyped."""
    year = 1900 + (80 + serial) % 100
    bodies = [f"{digits[:6]}{year}{month:02}{day:02}{digits[14:17]}" for month in (1, 2, 3) for day in range(1, 29)]
    is_valid = id_check(digits[:-1]) == digits[-1]
    return next(body for body in bodies if (id_check(body) == digits[-1]) == is_valid) + digits[-1]


def _iban(iban: str, serial: int) -> str:
    account = _filler(len(iban) - 8, serial) + iban[-4:]
    return iban[:2] + iban_check(iban[:4] + account) + account


def _document(number: str, serial: int) -> str:
    letters = number.rstrip("0123456789")
    return letters + _filler(len(number) - len(letters) - 3, serial) + number[-3:]


def _email(address: str, serial: int) -> str:
    """Three digits of a digest tell most addresses apart, and are too few to give one away."""
    local, _, domain = address.rpartition("@")
    masked = re.fullmatch(r"user-([0-9a-f]{3})(?:-\d+)?", local)
    mark = masked[1] if masked else hashlib.sha256(local.encode()).hexdigest()[:3]
    return f"user-{mark}-{serial}@{domain}" if serial else f"user-{mark}@{domain}"


_MASKS = {"phone": _phone, "card": _card, "id": _id, "iban": _iban, "document": _document, "email": _email}
