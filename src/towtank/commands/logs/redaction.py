"""Redaction of production's logs. Personal data and credentials get stand-ins, the same for the same salt."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source
from towtank.core.matching.regexes import compile_regex
from towtank.core.sentences import Sentence, msg
from towtank.files.writing import explaining_failure
from towtank.importers.entry import LogEntry
from towtank.importers.log import read_log
from towtank.redaction import Redact, Redactor, environment_secrets
from towtank.redaction.logs import KeyedStandIns
from towtank.redaction.stand_ins import MaskedStandIns

VARIABLE = "TOWTANK_REDACTION_SALT"
_SHORTEST = 16
_HEADER = "towtank-salt-1:"
_GUESSABLE = msg(
    "salt_too_short",
    "{variable} is short enough to guess. Give it at least {length} random characters.",
    variable=VARIABLE,
    length=_SHORTEST,
)
_DAMAGED = msg(
    "salt_damaged",
    "this is not a salt that towtank can read. Restore it, or delete it to start anew with other stand-ins.",
)
_PART_OF_A_VALUE = re.compile(r"(?:[\w０-９@.+%-]| (?=[0-9]))*+", re.A)


class LogRedactor:
    """Redacts one entry at a time, and remembers nothing of it, since a log has no bound."""

    def __init__(self, salt: bytes, patterns: Iterable[str] = ()) -> None:
        """Of a pattern with groups, only the first group is replaced. Raises `InputError` for a bad pattern."""
        self.counts: Counter[str] = Counter()
        """Replacements so far, by kind, such as email, phone, id, card, key and pattern."""
        self._salt, self._known = salt, environment_secrets()
        try:
            self._patterns = [compile_regex(pattern) for pattern in patterns]
        except ValueError as error:
            raise InputError(msg("bad_redact_pattern", "cannot redact: {error}", error=error)) from None

    def text(self, text: str) -> str:
        return str(self.value(text))

    def value(self, value: Any) -> Any:
        """A redacted JSON value. Give it a whole conversation: what one part reveals is then replaced in all."""
        return Redactor(self._known).redact(value, KeyedStandIns(self._salt, self._patterns, self.counts))


def read_entries(
    path: str, redact: Redact, *, text: str | None, on_broken: Callable[[InputError], None]
) -> Iterator[LogEntry]:
    """As `read_log`. The errors are redacted, and the entries are not."""

    def safe(error: InputError) -> InputError:
        clean = without_cut_ends(redact(error.message))
        # The values would still hold what was taken out of the text, so then only the code is kept.
        return InputError(
            error.sentence if clean == error.message else Sentence(error.code, rest=(clean,)), error.source
        )

    try:
        yield from read_log(path, text=text, on_broken=lambda error: on_broken(safe(error)))
    except InputError as error:
        raise safe(error) from None


def require_each_once(logs: Sequence[str]) -> None:
    named = Counter(map(os.path.realpath, logs))
    for log in logs:
        if named[os.path.realpath(log)] > 1:
            raise InputError(msg("log_named_twice", "its requests would count twice. Name each log once."), Source(log))


def is_personal(text: str, name: str, patterns: Iterable[str] = ()) -> bool:
    """Whether a redactor would replace any of it. `name` is the key under which it lies."""
    return bool(Redactor(patterns=patterns).redact({name: text}, MaskedStandIns()) != {name: text})


def without_cut_ends(text: str) -> str:
    """For a redacted text that quotes excerpts: what is left of a value that was cut short is not recognised."""
    pieces = text.split("…")
    for place in range(1, len(pieces)):
        pieces[place - 1] = _PART_OF_A_VALUE.sub("", pieces[place - 1][::-1], count=1)[::-1]
        pieces[place] = _PART_OF_A_VALUE.sub("", pieces[place], count=1)
    return "…".join(pieces)


def load_salt(store: Path = Path(".towtank")) -> bytes:
    """The secret behind the stand-ins. Without one, trying every phone number would undo them.

    It comes from the environment, or else from a file in the store, which is made on first use and which git ignores.
    """
    if given := os.environ.get(VARIABLE):
        if len(given) < _SHORTEST:
            raise InputError(_GUESSABLE)
        return os.fsencode(given)
    path = store / "redaction-salt"
    with explaining_failure(path):
        if not path.exists():
            _create_salt(path)
        header, _, salt = path.read_bytes().strip().partition(b":")
    if header + b":" != _HEADER.encode() or len(salt) < _SHORTEST:
        raise InputError(_DAMAGED, Source(str(path)))
    return salt


def _create_salt(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.parent / ".gitignore").exists():
        (path.parent / ".gitignore").write_text("*\n")
    draft = path.with_name(f".towtank-{os.urandom(6).hex()}.tmp")
    try:
        draft.touch(mode=0o600)
        draft.write_text(f"{_HEADER}{os.urandom(32).hex()}\n")
        try:
            # Unlike a rename, a link keeps the salt of a process that came first.
            os.link(draft, path)
        except OSError:
            if not path.exists():
                draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
