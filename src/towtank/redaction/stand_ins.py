"""Stand-ins for personal data in files that are committed.

They need no key, so recording again changes none. `li.lei@qq.com` becomes `user-990@qq.com`, with three digits of
a digest, and a card `4111 2929 2929 1111`. Two values that would share one are numbered apart. Those of names,
addresses and birth dates are in `pseudonyms`.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from towtank.core.shape import written, written_keys
from towtank.core.values import UNSET
from towtank.core.values import plain as plain_value
from towtank.redaction import pseudonyms
from towtank.redaction.alignment import originals_in
from towtank.redaction.checked_texts import may_be_hidden, ruled_out_by, ruled_out_in_test, values_under
from towtank.redaction.fields import Found, as_written, in_type_of, spliced, with_fields, without_overlap
from towtank.redaction.names import REDACTED
from towtank.redaction.people import People, is_said, whole_names_in
from towtank.redaction.personal import Finder, compact, iban_check, id_check, luhn_check, normalized

if TYPE_CHECKING:
    from towtank.core.suite import Case, Suite


_FILLER = int("9292" * 8)
_PHONE_DIGITS = 9
"""Those that a number has with any country code or trunk prefix."""


def laid_out(characters: str, written: str) -> str:
    """The letters and digits of a stand-in, with the original's separators, width and case."""
    new = iter(characters)
    return "".join(
        chr(ord(shown) - ord(read.upper()) + ord(next(new))) if read.isascii() and read.isalnum() else shown
        for shown, read in zip(written, normalized(written), strict=True)
    )


class StandIns:
    """Finds personal data, and asks `of` for each value's stand-in."""

    def __init__(self, finder: Finder) -> None:
        self._finder, self._people = finder, People()

    def of(self, kind: str, written: str) -> str:
        raise NotImplementedError

    def credential(self, secret: str) -> str:
        return REDACTED

    def learn(self, text: str, name: str) -> None:
        self._finder.find(text, name)

    def learn_people(self, value: Any) -> None:
        """A name is told by its place in a JSON value, which its text alone does not show."""
        self._people.learn(value)

    def learn_from(self, other: "StandIns") -> None:
        """From now on both find what either has found, also where nothing gives it away."""
        self._finder, self._people = other._finder, other._people

    def replace(self, text: str, name: str) -> str:
        return spliced(text, self._find(text, name), self.of)

    def except_for(self, is_kept: Callable[["Personal"], bool]) -> "StandIns":
        """The same stand-ins, for all other values."""
        return _SomeStandIns(self, is_kept)

    def except_for_people(self) -> "StandIns":
        """As they were before names, addresses and birth dates had any."""
        return self.except_for(lambda value: value.is_pseudonymous)

    def _find(self, text: str, name: str) -> list[Found]:
        found, people = self._finder.find(text, name), self._people.find(text, name)
        return without_overlap([*found, *people], len(text)) if people else found


class _SomeStandIns(StandIns):
    """Another's stand-ins, for only some of the values that it finds."""

    def __init__(self, whole: StandIns, is_kept: Callable[["Personal"], bool]) -> None:
        super().__init__(whole._finder)
        self.learn_from(whole)
        self._whole, self._is_kept = whole, is_kept

    def of(self, kind: str, written: str) -> str:
        return written if self._is_kept(Personal.read(kind, written)) else self._whole.of(kind, written)


class Said:
    """The words of a case. They are committed already, and its checks may need them as they are."""

    def __init__(self, value: Any, test_source: str = "") -> None:
        self._value, self._test_source = value, test_source
        texts: list[str] = []

        def note(scalar: Any, *_: object) -> Any:
            texts.append(as_written(scalar))
            return scalar

        with_fields([value, test_source] if test_source else value, note)
        self.text = "\n".join(dict.fromkeys(texts))
        self._folded = normalized(self.text).lower().replace("%40", "@")
        self._unspaced = re.sub(r"(?<=\w)[ ().-]{1,3}(?=\w)", "", self._folded)

    @classmethod
    def by_case(cls, suite: "Suite", case: "Case") -> "Said":
        """With what its suite says for every case. A test's words are those of its file."""
        words = [written_keys(case, without=("trace",)), written(suite.stubs), {"expect": written(suite.expect)}]
        if suite.context is not UNSET:
            words.append(written(suite.context))
        test_source = ""
        if case.source and case.source.file.endswith(".py"):
            with suppress(OSError):
                test_source = Path(case.source.file).read_text(encoding="utf-8", errors="replace")
        return cls(plain_value(words), test_source)

    def in_checks(self) -> "Said":
        return Said(list(values_under("expect", self._value)), self._test_source)

    def ruled_out(self) -> list[str]:
        return [*ruled_out_by(list(values_under("expect", self._value))), *ruled_out_in_test(self._test_source)]

    def has_credential(self, secret: str) -> bool:
        whole = rf"(?<![A-Za-z\d]){re.escape(secret)}(?![A-Za-z\d])"
        return secret in self.text and bool(re.search(whole, self.text))

    def has_whole(self, value: "Personal") -> bool:
        if value.kind == "birth_date":
            return self.has(value)
        return value.text in pseudonyms.plain_form(value.kind, self.text)

    def has(self, value: "Personal") -> bool:
        if value.is_pseudonymous:
            return is_said(*value, self.text)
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
        if kind in pseudonyms.KINDS:
            return cls(kind, pseudonyms.plain_form(kind, written))
        if kind == "email":
            return cls(kind, normalized(written).lower().replace("%40", "@"))
        return cls(kind, compact(written)[-_PHONE_DIGITS:] if kind == "phone" else compact(written))

    @property
    def is_pseudonymous(self) -> bool:
        """A name, address or birth date. No shape gives one away, and many share a mask."""
        return self.kind in pseudonyms.KINDS

    def written_as(self, original: str) -> str:
        if self.is_pseudonymous:
            return pseudonyms.written_as(*self, original)
        if self.kind == "email":
            return self.text.replace("@", "%40") if "%40" in original else self.text
        return laid_out(compact(original)[: -len(self.text)] + self.text, original)

    def masked(self, serial: int = 0) -> "Personal":
        """It keeps what a receipt would show. A stand-in gives the same mask as its original."""
        if self.is_pseudonymous:
            return self._replace(text=pseudonyms.masked(*self, serial))
        return self._replace(text=_MASKS[self.kind](self.text, serial))


class MaskedStandIns(StandIns):
    """Stand-ins for recordings, snapshots and emitted suites. They need no key, so every run gives the same.

    Values with one mask get serial numbers. A replay that meets a real value with the mask of a recorded stand-in, such
    as in the case or the agent's prompt, takes it for the original, and `restore` puts it back. The mask of
    a name says too little for that, so a name must also stand where the recorded request has its stand-in: see `meet`.
    """

    def __init__(self, said: Said | None = None, recorded: Iterable[str] = (), *, numbered: bool = True) -> None:
        """`recorded` is what `given` held when a recording was written."""
        super().__init__(Finder())
        self._said, self._numbered = said, numbered
        self._recorded = {Personal(*entry.split(" ", 1)) for entry in recorded}
        self._stand_in: dict[Personal, Personal] = {}
        self._original: dict[Personal, tuple[Personal, str]] = {}
        self._served: set[Personal] = set()
        self._has_met_people = False
        self._is_said = functools.cache(self._is_kept)
        self.given: set[str] = set(recorded)
        """Each stand-in so far, after its kind."""
        for stand_in in self._recorded:
            (self._people if stand_in.is_pseudonymous else self._finder).remember(*stand_in)
        if said:
            self.learn(said.text, "")
            for words in whole_names_in(said.text) if numbered else ():
                self._note_said_name(words)

    def learn(self, text: str, name: str) -> None:
        for start, end, kind in self._finder.find(text, name):
            self._stand_in_for(Personal.read(kind, text[start:end]), text[start:end])

    def of(self, kind: str, written: str) -> str:
        value = Personal.read(kind, written)
        stand_in = self._stand_in_for(value, written)
        if stand_in not in self._recorded and self._is_said(value):
            return written
        self.given.add(" ".join(stand_in))
        return stand_in.written_as(written)

    def leave_what_is_shown(self, replies: Any) -> None:
        """A stand-in that is written already, such as in a simulated user's turn, must stay in use."""
        settled = {value.text for value in (*self._stand_in, *self._recorded)}
        self._people.leave_what_is_shown(Said(replies).text, settled)

    def restore(self, value: Any) -> Any:
        """A recorded value, with each original that this replay has met in place of its stand-in."""
        find = self._find if self._has_met_people else self._finder.find

        def original(kind: str, written: str) -> str:
            stand_in = Personal.read(kind, written)
            if stand_in not in self._recorded:
                return written
            if stand_in not in self._original:
                self._served.add(stand_in)
                return written
            real, as_met = self._original[stand_in]
            if real.is_pseudonymous:
                return pseudonyms.restored(kind, as_met, written)
            return as_met if kind == "email" and "%40" not in as_met + written else real.written_as(written)

        def change(scalar: Any, name: str, _: object) -> Any:
            text = as_written(scalar)
            changed = spliced(text, find(text, name), original)
            return scalar if changed == text else in_type_of(scalar, changed)

        return with_fields(value, change)

    def is_unmet(self, value: Personal) -> bool:
        """Whether it is a name or the like that no recorded stand-in is known to stand for."""
        return value.is_pseudonymous and self._stand_in.get(value) not in self._recorded

    @property
    def may_restore(self) -> bool:
        """If not, `restore` would change nothing, whatever else is learned."""
        return self._has_met_people or not all(stand_in.is_pseudonymous for stand_in in self._recorded)

    def lookalikes(self) -> list[str]:
        """The texts that the case rules out, which one of the stand-ins so far could be hiding."""
        stand_ins = [entry.partition(" ")[::2] for entry in self.given if entry.startswith(pseudonyms.KINDS)]
        texts = self._said.ruled_out() if self._said and stand_ins else []
        return [text for text in texts if may_be_hidden(text, stand_ins)]

    def guessed_from_checks(self) -> list[str]:
        """Values in the checks that have the mask of a recorded stand-in, which does not prove them its original."""
        guessed = [self._original[stand_in] for stand_in in self._original if stand_in in self._recorded]
        checks = self._said.in_checks() if self._said and guessed else None
        return [as_met for value, as_met in guessed if checks and checks.has(value)]

    def has_pseudonym(self, text: str) -> bool:
        return bool(self._pseudonyms_in(text))

    def stands_for(self, redacted: str, text: str) -> bool:
        """Whether the two differ only in that the first has stand-ins for names and the like."""
        return bool(self._originals(redacted, text))

    def meet(self, recorded: str, asked: str) -> None:
        """Notes the originals that a request has where its recording has stand-ins."""
        for (start, end, kind), original in self._originals(recorded, asked):
            self._pair(Personal.read(kind, recorded[start:end]), original)

    def first_in(self, value: Any) -> str | None:
        """A recorded stand-in that the value holds."""
        text = Said(value).text
        found = ((kind, text[start:end]) for start, end, kind in self._find(text, ""))
        return next((written for kind, written in found if Personal.read(kind, written) in self._recorded), None)

    def _is_kept(self, value: Personal) -> bool:
        if not (self._said and self._said.has(value)):
            return False
        # A snapshot that holds a name's stand-in has the name's own word only by chance.
        return not (value.is_pseudonymous and not self._numbered and self._said.has_whole(value.masked()))

    def _note_said_name(self, words: list[str]) -> None:
        """A full name whose words all have recorded masks may be the recorded person's.

        Any other name takes its masks now, so that a replay will not find them recorded.
        """
        values = [Personal.read("name", word) for word in words]
        is_recorded = all(value.masked() in self._recorded - {value} for value in values)
        for value, word in zip(values, words, strict=True):
            if is_recorded:
                self._pair(value.masked(), word)
            else:
                self._stand_in_for(value, word)

    def _pair(self, stand_in: Personal, original: str) -> None:
        value = Personal.read(stand_in.kind, original)
        self._has_met_people = True
        self._people.remember(*value)
        self._stand_in[value] = stand_in
        self._original.setdefault(stand_in, (value, original))

    def _pseudonyms_in(self, text: str) -> list[Found]:
        found = (part for part in self._find(text, "") if part.kind in pseudonyms.KINDS)
        return [part for part in found if Personal.read(part.kind, text[part.start : part.end]) in self._recorded]

    def _originals(self, redacted: str, text: str) -> list[tuple[Found, str]]:
        def has_its_mask(original: str, part: Found) -> bool:
            value, stand_in = (Personal.read(part.kind, each) for each in (original, redacted[part.start : part.end]))
            is_alike = value.text and value.text.count(" ") == stand_in.text.count(" ")
            return bool(is_alike) and value not in self._recorded and value.masked() == stand_in.masked()

        return originals_in(text, redacted, self._pseudonyms_in(redacted), has_its_mask)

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
        if value.is_pseudonymous:
            masks = map(value.masked, range(len(self._original) + len(self._recorded) + 1))
            free = (mask for mask in masks if mask not in self._original and mask not in self._recorded)
            return next(free, value.masked())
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
