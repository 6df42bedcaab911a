"""The redactor. It learns credentials from where they travel, and then removes them wherever they are echoed."""

import base64
import functools
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus, unquote

import msgspec

from towtank.core.matching.regexes import compile_regex
from towtank.core.sentences import Sentence
from towtank.redaction import names
from towtank.redaction.encoded import encoded_in, may_hold_encoded, with_encoded
from towtank.redaction.fields import Found, as_written, in_type_of, spliced, with_fields
from towtank.redaction.names import REDACTED, REDACTED_NUMBER, Secrecy

if TYPE_CHECKING:
    from towtank.redaction.stand_ins import StandIns

_SHORTEST_PIECE = 8
_SHORTEST_LEARNED = 6
"""A shorter credential is hidden where it was found, but not in its echoes, which may be ordinary text."""
_LONGEST_REMEMBERED = 4000
_LONGEST_PROMPT = 100_000
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_encode = msgspec.json.Encoder().encode


def environment_secrets(variables: Mapping[str, str] | None = None) -> frozenset[str]:
    """The values of variables that are named as credentials are, and the passwords in connection strings."""
    found = set()
    for name, value in dict(os.environ if variables is None else variables).items():
        if names.is_secret_variable(name) and not os.path.exists(value):
            found.add(value)
        elif "://" in value and "@" in value:
            found.update(value[start:end] for start, end, _ in _credentials_in(value))
    return frozenset(filter(names.is_distinctive, found))


class Redactor:
    """Replaces credentials with `marker`, and personal data too in the methods that are given `stand_ins`."""

    __slots__ = ("__weakref__", "_marker", "_patterns", "known", "learned")

    def __init__(self, known: Collection[str] = (), patterns: Iterable[str] = (), marker: str = REDACTED) -> None:
        """`known` texts and the matches of `patterns` are removed always, even where a case itself says them."""
        # Both sets are replaced and never changed, since trials share them and threads read them.
        self.known = frozenset(known)
        self.learned: frozenset[str] = frozenset()
        """Credentials that a field's name or their shape gave away."""
        self._patterns = list(map(compile_regex, patterns)) if patterns else ()
        self._marker = marker

    def learn_headers(self, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if name == "cookie":
                self._know(*(pair.partition("=")[2] for pair in value.split(";")))
            elif name == "set-cookie":
                self._know(*re.findall(r"(?:^|, )[^=;,\s]+=([^;,]*)", value))
            elif names.is_secret_header(name):
                scheme, _, credential = value.rpartition(" ")
                self._know(credential)
                if scheme.lower() == "basic":
                    with suppress(ValueError):
                        self._know(base64.b64decode(credential).decode().partition(":")[2])

    def learn_url(self, url: str) -> None:
        for start, end, _ in _credentials_in(url):
            self._know(url[start:end])

    def learn_result(self, tool: str, result: str) -> None:
        """A tool such as `get_token` may return a credential with no field around it."""
        if names.secrecy(tool) and names.is_credential(result, Secrecy.IF_OPAQUE):
            self.learned = self.learned.union(filter(_can_be_echoed, [result]))

    def learn(self, value: Any, stand_ins: "StandIns | None" = None) -> None:
        """Notes what a JSON value shows to be private, so that it is also replaced where nothing gives it away."""
        secrets: list[str] = []

        @functools.lru_cache(None, typed=True)
        def note(scalar: Any, name: str, level: Secrecy) -> Any:
            text = as_written(scalar)
            if _is_credential(scalar, name, level):
                secrets.extend((text, re.sub(r"(?i)^(?:bearer|basic|token) ", "", text)))
                return scalar
            secrets.extend(text[start:end] for start, end, _ in _credentials_in(text))
            if stand_ins:
                stand_ins.learn(text, name)
            return scalar

        with_fields(value, note)
        self.learned = self.learned.union(filter(_can_be_echoed, secrets))

    def replace(
        self, value: Any, stand_ins: "StandIns | None" = None, keep: Callable[[str], bool] | None = None
    ) -> Any:
        """A redacted copy of a JSON value. `keep` tells the credentials that may stay, unless they are `known`."""
        clean = self._cleaner(stand_ins, keep)

        @functools.lru_cache(None, typed=True)
        def change(scalar: Any, name: str, level: Secrecy) -> Any:
            text = as_written(scalar)
            if _is_credential(scalar, name, level) and not (keep and keep(text)):
                changed = stand_ins.credential(text) if stand_ins else self._marker
            else:
                changed = clean(text, name)
            if changed == text:
                return scalar
            if changed == self._marker and not isinstance(scalar, str):
                changed = str(REDACTED_NUMBER)
            return in_type_of(scalar, changed)

        return with_fields(value, change)

    def redact(self, value: Any, stand_ins: "StandIns | None" = None, keep: Callable[[str], bool] | None = None) -> Any:
        """Give it a whole conversation: what one part reveals is then replaced in all."""
        if stand_ins:
            stand_ins.learn_people(value)
        self.learn(value, stand_ins)
        return self.replace(value, stand_ins, keep)

    def message(self, text: str) -> str:
        """For a text that may quote others in part, and so have cut a secret at an ellipsis."""
        parts = with_encoded(self._cleaner(None, None)(text, ""), self.message).split("…")
        for secret in _spellings(self.known | self.learned) if len(parts) > 1 else ():
            for n, part in enumerate(parts):
                parts[n] = _without_piece(part, secret, is_cut_before=n > 0, is_cut_after=n < len(parts) - 1)
        return "…".join(parts)

    def sentence(self, sentence: Sentence) -> Sentence:
        """A secret that only the words around it give away takes the values with it: the text and code are kept."""
        clean = self.message(str(sentence))
        by_values = sentence.with_texts(self.message)
        return by_values if str(by_values) == clean else Sentence(sentence.code, rest=(clean,))

    def messages(self, value: Any) -> Any:
        """A copy of a JSON value, which may hold sentences, with each text taken as a `message`."""
        if isinstance(value, Sentence):
            return self.sentence(value)
        if isinstance(value, dict):
            return {self.messages(key): self.messages(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.messages, value))
        return self.message(value) if isinstance(value, str) else value

    def without_known(self, value: Any, also: Iterable[str] = ()) -> Any:
        """Only `known`, `patterns` and `also`, for a value whose other parts have been seen to or must stay."""
        echoes = _spellings(frozenset(also))

        def clean(text: str) -> str:
            text = self._without_known(text)
            for form in filter(text.__contains__, echoes):
                text = _without_echo(text, form, self._marker)
            return with_encoded(self._without_patterns(text), clean)

        return each_text(value, clean)

    def may_find(self, value: Any) -> bool:
        """If not, no credential is in it. This tells at far less cost than a search."""
        if self._patterns:
            return True
        try:
            written = _encode(value)
        except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
            return True
        if self.known and any(map(written.__contains__, _in_json(self.known))):
            return True
        if self.learned and any(map(written.__contains__, _in_json(self.learned))):
            return True
        if len(written) > _LONGEST_REMEMBERED:
            has_hint, has_run = names.may_hold_credential(written.decode()), True
        else:
            # The trials of a table or of repeats differ in little but their numbers.
            has_hint, has_run = _hints_in(written.translate(_DIGITS_AS_ZERO))
        return has_hint or (has_run and bool(encoded_in(written.decode())))

    def _cleaner(self, stand_ins: "StandIns | None", keep: Callable[[str], bool] | None) -> Callable[[str, str], str]:
        hidden = stand_ins.credential if stand_ins else lambda _: self._marker
        echoes = {form: secret for secret in self.learned if not (keep and keep(secret)) for form in _forms(secret)}
        longest_first = sorted(echoes, key=len, reverse=True)

        def found(kind: str, secret: str) -> str:
            if keep and keep(secret):
                return secret
            shown = hidden(secret)
            return str(REDACTED_NUMBER) if kind == "number" and not shown.isdecimal() else shown

        def clean(text: str, name: str) -> str:
            text = self._without_known(text, hidden)
            text = spliced(text, _credentials_in(text), found)
            for form in filter(text.__contains__, longest_first):
                text = _without_echo(text, form, hidden(echoes[form]))
            text = self._without_patterns(text)
            return stand_ins.replace(text, name) if stand_ins else text

        return clean

    def _without_known(self, text: str, hidden: Callable[[str], str] | None = None) -> str:
        for secret in filter(text.__contains__, _spellings(self.known)):
            text = text.replace(secret, hidden(secret) if hidden else self._marker)
        return text

    def _without_patterns(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(self._marker, text)
        return text

    def _know(self, *values: str) -> None:
        for written in values:
            value = written.strip(' "')
            if value not in self.known and names.is_distinctive(value):
                self.known |= {value}


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with each text and key changed, whatever its field is called."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {each_text(key, change): each_text(item, change) for key, item in value.items()}
    return [each_text(item, change) for item in value] if isinstance(value, list | tuple) else value


def _is_credential(scalar: Any, name: str, level: Secrecy) -> bool:
    """A small number is a flag, a count or a length."""
    if not level or (not isinstance(scalar, str) and abs(scalar) < 100):
        return False
    return names.is_credential(as_written(scalar), level, name)


def _can_be_echoed(secret: str) -> bool:
    """A short or plain word is also ordinary text."""
    is_hidden = REDACTED in secret or names.is_placeholder(secret)
    return len(secret) >= _SHORTEST_LEARNED and names.is_unlike_a_word(secret) and not is_hidden


def _credentials_in(text: str) -> list[Found]:
    if len(text) <= _LONGEST_REMEMBERED:
        return _find_remembering(text)
    return _find_in_prompt(text) if len(text) <= _LONGEST_PROMPT else _find(text)


def _find(text: str) -> list[Found]:
    if not names.may_hold_credential(text):
        return []
    from towtank.redaction.credentials import find_credentials

    return find_credentials(text)


_find_remembering = functools.lru_cache(2048)(_find)
# An application's long system prompt is in every trial. Few such texts are kept, since each takes room.
_find_in_prompt = functools.lru_cache(32)(_find)


@functools.lru_cache(256)
def _hints_in(written: bytes) -> tuple[bool, bool]:
    """Of a credential, and of Base64."""
    return names.may_hold_credential(written.replace(b"0", b"").decode()), may_hold_encoded(written.decode())


def _without_echo(text: str, secret: str, shown: str) -> str:
    if len(secret) >= _SHORTEST_PIECE and not secret.isdecimal():
        return text.replace(secret, shown)
    # A short one may by chance be part of another word or number.
    return re.sub(rf"(?:(?<![A-Za-z\d])|(?<=\\[nt])){re.escape(secret)}(?![A-Za-z\d])", lambda _: shown, text)


@functools.lru_cache(256)
def _spellings(secrets: frozenset[str]) -> list[str]:
    """The longest first, since one may hold another."""
    return sorted(set().union(*map(_forms, secrets)), key=len, reverse=True)


@functools.lru_cache(256)
def _in_json(secrets: frozenset[str]) -> list[bytes]:
    """JSON escapes each character by itself, so a part of a text stays a part of it. An ellipsis may cut one."""
    texts = (*_spellings(secrets), "…")
    return [json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="replace") for text in texts]


@functools.lru_cache(1024)
def _forms(secret: str) -> set[str]:
    """In a URL, inside quotes, and inside those again, such as where a reason quotes a reply that is JSON."""
    in_url = {unquote(secret), quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")}
    once = {repr(secret)[1:-1], json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    return {secret} | in_url | once | {json.dumps(text, ensure_ascii=False)[1:-1] for text in once}


def _without_piece(text: str, secret: str, *, is_cut_before: bool, is_cut_after: bool) -> str:
    if is_cut_before and is_cut_after and len(text) >= _SHORTEST_PIECE and text in secret:
        return REDACTED
    sizes = range(min(len(secret), len(text)), _SHORTEST_PIECE - 1, -1)
    if is_cut_before and (size := next((n for n in sizes if text.startswith(secret[-n:])), 0)):
        text = REDACTED + text[size:]
    if is_cut_after and (size := next((n for n in sizes if text.endswith(secret[:n])), 0)):
        text = text[:-size] + REDACTED
    return text
