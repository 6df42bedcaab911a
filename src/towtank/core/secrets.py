"""Credentials: told by where they travel or by their form, and then removed wherever they are echoed."""

import base64
import functools
import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from towtank.core.regexes import compile_regex

REDACTED = "REDACTED"
"""Letters only, so that it stays the same in a URL, a header or JSON."""

_SHORTEST = 8
_FIELD = r"(?:[\w-]{0,30}(?:api[_-]?key|secret(?:[_-]?key)?|passw(?:or)?d|(?:access|refresh|auth|session)[_-]?token)"
_FIELD += r"|id_token|private[_-]?key|authorization|cookie)"
SECRET_FIELD = re.compile(_FIELD, re.I)
_SECRET_HEADER = re.compile(r"authorization|cookie|(?<!idempotency-)key$|token$|secret|signature|password|auth$")
_SECRET_VARIABLE = re.compile(r"(^|_)(KEY|APIKEY|TOKEN|SECRET|PASSWORD)$")
# In each, the first group is kept and the second is the secret.
IN_TEXT = (
    re.compile(
        rf"((?:^|[?&]){_FIELD}=|[?&](?:key|token|sig|[\w-]{{0,20}}(?:signature|credential))=)([^&\s\"'#\\]+)", re.I
    ),
    re.compile(rf"""((?:"|'){_FIELD}\\?["']: ?\\?["'])([^"'\\]+)""", re.I),
    re.compile(r"(://[^/\s:@\"]*:)([^/\s@\"]+)(?=@)"),
    re.compile(r"(Bearer )((?=[\w.~+/=-]*\d)[\w.~+/=-]{12,})", re.A),
    re.compile(r"()(?<![\w-])(sk-(?=[\w*-]*[\d*])[\w*-]{20,}|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]+)", re.A),
)


def environment_secrets() -> set[str]:
    found = (os.environ[name] for name in list(os.environ) if _SECRET_VARIABLE.search(name.upper()))
    return {value for value in found if _is_distinctive(value)}


def is_secret_header(name: str) -> bool:
    return bool(_SECRET_HEADER.search(name))


class Secrets:
    def __init__(self, known: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        self.known = set(known)
        self._patterns = list(map(compile_regex, patterns)) if patterns else []

    def __bool__(self) -> bool:
        return bool(self.known or self._patterns)

    def learn_headers(self, headers: dict[str, str]) -> None:
        for name, value in headers.items():
            if name == "cookie":
                self._learn(*(pair.partition("=")[2] for pair in value.split(";")))
            elif name == "set-cookie":
                self._learn(*re.findall(r"(?:^|, )[^=;,\s]+=([^;,]*)", value))
            elif is_secret_header(name):
                scheme, _, credential = value.rpartition(" ")
                self._learn(credential)
                if scheme.lower() == "basic":
                    with suppress(ValueError):
                        self._learn(base64.b64decode(credential).decode().partition(":")[2])

    def learn_fields(self, value: Any, name: str = "") -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self.learn_fields(item, key)
        elif isinstance(value, list):
            for item in value:
                self.learn_fields(item)
        elif isinstance(value, str):
            if name == "token" or SECRET_FIELD.fullmatch(name):
                self._learn(value)
            self._learn(*(found[2] for pattern in IN_TEXT for found in pattern.finditer(value)))

    def redact(self, value: Any) -> Any:
        """A copy of a JSON value without known secrets, or anything that is written as a credential is."""
        remove = self._remover()

        def clean(text: str, name: str) -> str:
            if text and SECRET_FIELD.fullmatch(name):
                return REDACTED
            for pattern in IN_TEXT:
                text = pattern.sub(rf"\g<1>{REDACTED}", text)
            return remove(text, name)

        return _each_text(value, clean)

    def may_be_in(self, value: Any) -> bool:
        """If not, neither `without_known` nor `without_pieces` would find anything. This tells at far less cost."""
        if self._patterns:
            return True
        try:
            # JSON escapes each character by itself, so a part of a text stays a part of it.
            written = msgspec.json.encode(value)
            return any(msgspec.json.encode(text)[1:-1] in written for text in (*self._spellings(), "…"))
        except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
            return True

    def without_known(self, value: Any) -> Any:
        """For a trace, which must show all else as it was."""
        return _each_text(value, self._remover())

    def without_pieces(self, text: str) -> str:
        """For a message that quotes long texts in part, and so may have cut a secret at an ellipsis."""
        parts = text.split("…")
        for secret in self._spellings() if len(parts) > 1 else ():
            for n, part in enumerate(parts):
                parts[n] = _without_piece(part, secret, is_cut_before=n > 0, is_cut_after=n < len(parts) - 1)
        return "…".join(parts)

    def _spellings(self) -> set[str]:
        return self.known.union(*map(_escaped, self.known))

    def _remover(self) -> Callable[[str, str], str]:
        longest_first = sorted(self._spellings(), key=len, reverse=True)

        def remove(text: str, _: str) -> str:
            for secret in longest_first:
                text = text.replace(secret, REDACTED)
            for pattern in self._patterns:
                text = pattern.sub(REDACTED, text)
            return text

        return remove

    def _learn(self, *values: str) -> None:
        for value in (value.strip(' "') for value in values):
            if _is_distinctive(value):
                self.known |= {value, unquote(value), quote(value, safe="", errors="replace")}


@functools.lru_cache(1024)
def _escaped(secret: str) -> set[str]:
    """As it stands inside quotes, and inside those again, such as where a reason quotes a reply that is JSON."""
    once = {repr(secret)[1:-1], json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    return once | {json.dumps(text, ensure_ascii=False)[1:-1] for text in once}


def _without_piece(text: str, secret: str, *, is_cut_before: bool, is_cut_after: bool) -> str:
    if is_cut_before and is_cut_after and len(text) >= _SHORTEST and text in secret:
        return REDACTED
    sizes = range(min(len(secret), len(text)), _SHORTEST - 1, -1)
    if is_cut_before and (size := next((n for n in sizes if text.startswith(secret[-n:])), 0)):
        text = REDACTED + text[size:]
    if is_cut_after and (size := next((n for n in sizes if text.endswith(secret[:n])), 0)):
        text = text[:-size] + REDACTED
    return text


def _is_distinctive(value: str) -> bool:
    """A placeholder key such as "anything" or "not-needed" is also ordinary text, which replies must keep."""
    is_word = len(value) < 16 and not any(map(str.isdigit, value))
    return len(value) >= _SHORTEST and not is_word and REDACTED not in value and not value.startswith("towtank-has-no-")


def _each_text(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    if isinstance(value, str):
        return change(value, name)
    if isinstance(value, dict):
        return {change(str(key), ""): _each_text(item, change, str(key)) for key, item in value.items()}
    return [_each_text(item, change) for item in value] if isinstance(value, list) else value
