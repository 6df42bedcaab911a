"""Headers, between a library's lines and the gateway's mapping."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_ACCEPTS_GZIP = re.compile(r"(?i)(\bgzip|\*)\s*(,|$|;\s*q=(1|0\.0*[1-9]))")
# A cookie's date holds a comma too, but no "name=" follows that one.
_NEXT_COOKIE = re.compile(r", (?=[^=;,\s]+=)")


def from_lines(lines: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Names in lower case, and the distinct values of a repeated header joined."""
    headers: dict[str, str] = {}
    for name, value in dict.fromkeys([(name.lower(), value) for name, value in lines]):
        if name in headers:
            headers[name] += ("; " if name == "cookie" else ", ") + value
        else:
            headers[name] = value
    return headers


def from_written_lines(lines: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """For a library that hands on what its caller wrote, which may be bytes or a number."""
    return from_lines((_text(name), _text(value)) for name, value in lines)


def to_lines(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """Of a response. Each cookie gets a line again, since a client reads only one from a line."""
    return [
        (name, part)
        for name, value in headers.items()
        for part in (_NEXT_COOKIE.split(value) if name == "set-cookie" else [value])
    ]


def without_framing(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in ("content-length", "transfer-encoding")}


def asking_readably(headers: dict[str, str]) -> dict[str, str]:
    """The response is read here too, and gzip needs no further package. A client that did not ask for it gets none."""
    accepts_gzip = _ACCEPTS_GZIP.search(headers.get("accept-encoding", ""))
    return headers | {"accept-encoding": "gzip" if accepts_gzip else "identity"}


def _text(value: Any) -> str:
    """http.client takes bytes too, and sends text as Latin-1."""
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
