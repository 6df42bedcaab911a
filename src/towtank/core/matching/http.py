"""Patterns over HTTP requests and host names, as stubs, checks and `allow_hosts` write them."""

import functools
import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import KW_ONLY
from typing import Any, ClassVar
from urllib.parse import parse_qs, unquote, urlsplit

from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.matching.match import Match
from towtank.core.matching.patterns import describe, is_matcher, matches, validate
from towtank.core.sentences import msg, sentence_of
from towtank.core.shape import BadKey
from towtank.core.values import UNSET, as_text, data_class, plain, show

DEFAULT_PORTS = {"http": 80, "https": 443}
_NO_PARTS = ("",) * 5
_WRITTEN_URL = lazy_pattern(r"(?:([A-Za-z]+) +)?(?:(https?|\*)://)?([^/?\s]*)(/[^?]*)?(?:\?(.*))?")


@data_class()
class HttpPattern:
    """How a suite describes an HTTP request, in a stub and in a check alike."""

    shorthand: ClassVar[str] = "url"

    url: Any = "*"
    """A URL, host or path, optionally after a method. In it `*` stands for any text. It may also be a matcher."""
    _: KW_ONLY
    method: str | None = None
    query: Any = UNSET
    headers: Any = UNSET
    body: Any = UNSET

    def __post_init__(self) -> None:
        if not is_matcher(self.url) and not (isinstance(self.url, str) and self.url and self._parts()):
            reason = msg(
                "bad_url_pattern",
                '{url} is not a URL or path. Write one such as "GET https://api.example.com/orders/*" or "/orders/1".',
                url=show(self.url, 60),
            )
            raise BadKey("url", reason)
        for key in ("url", "query", "headers", "body"):
            value = getattr(self, key)
            if key in ("query", "headers") and value is not UNSET and not isinstance(value, dict):
                reason = msg(
                    "not_a_mapping_of_names",
                    '"{key}" must be a mapping of names to values, but is {value}.',
                    key=key,
                    value=show(value, 60),
                )
                raise BadKey(key, reason)
            try:
                validate(value)
            except ValueError as error:
                raise BadKey(key, sentence_of(error)) from None

    def wanted(self) -> dict[str, Any]:
        """A pattern for each field of an http step's input that is asked about."""
        method, _, _, _, query = self._parts() or _NO_PARTS
        wanted: dict[str, Any] = {"url": self._url_pattern()}
        if method := self.method or method:
            wanted["method"] = method.upper()
        if query or self.query is not UNSET:
            wanted["query"] = read_query(query) | ({} if self.query is UNSET else _as_sent(self.query))
        if self.headers is not UNSET:
            wanted["headers"] = {name.lower(): value for name, value in _as_sent(self.headers).items()}
        if self.body is not UNSET:
            wanted["body"] = plain(self.body)
        return wanted

    def has_url(self, url: str) -> bool:
        return matches(self._url_pattern(), bare_url(url))

    @property
    def host(self) -> str:
        """Empty where any host can match."""
        host = (self._parts() or _NO_PARTS)[2]
        return "" if host == "*" else _without_web_port(host)

    @property
    def has_exact_path(self) -> bool:
        path = (self._parts() or _NO_PARTS)[3]
        return bool(path) and "*" not in path

    def covers_host(self, url: str) -> bool:
        return not self.host or bool(re.fullmatch(glob(self.host), _without_web_port(urlsplit(bare_url(url)).netloc)))

    def describe_url(self) -> str:
        url = self.url.partition("?")[0] if isinstance(self.url, str) else str(describe(self.url))
        return f"{self.method.upper()} {url}" if self.method else url

    def _parts(self) -> tuple[str, ...] | None:
        found = _WRITTEN_URL.fullmatch(self.url.strip()) if isinstance(self.url, str) else None
        return found.groups("") if found else None

    def _url_pattern(self) -> Any:
        parts = self._parts()
        if not parts:
            return self.url
        scheme, host, path = parts[1] or "*", parts[2] or "*", unquote(parts[3] or "/*")
        origin = glob(scheme, r"\w") + "://" + glob(_without_default_port(scheme, host), "[^/]")
        for usual, port in DEFAULT_PORTS.items():
            if scheme == "*" and host.endswith(f":{port}"):
                # Under this one scheme, a step's URL leaves the port out.
                origin = f"(?:{origin}|{usual}://{glob(_without_default_port(usual, host), '[^/]')})"
        return {"$regex": f"(?s)^{origin}{glob(path)}$"}


def http_match(wanted: dict[str, Any], output: Any = UNSET) -> Match:
    """A query, headers or a body may hold more than is asked for."""
    loose = {
        key: {"$subset": value} if isinstance(value, dict) and not is_matcher(value) else value
        for key, value in wanted.items()
    }
    return Match("http", input=loose, output=output)


def glob(text: str, character: str = ".") -> str:
    return f"{character}*".join(map(re.escape, text.split("*")))


def bare_url(url: str) -> str:
    """Decoded, and without credentials, query or its scheme's default port."""
    parts = urlsplit(url)
    host = _without_default_port(parts.scheme, parts.netloc.rpartition("@")[2])
    return f"{parts.scheme}://{host}{unquote(parts.path) or '/'}"


def read_query(text: str) -> dict[str, Any]:
    """A name that is repeated has a list of values."""
    return {name: values if values[1:] else values[0] for name, values in parse_qs(text, True).items()}


def _without_default_port(scheme: str, host: str) -> str:
    return host.lower().removesuffix(f":{DEFAULT_PORTS[scheme]}" if scheme in DEFAULT_PORTS else "")


def _without_web_port(host: str) -> str:
    """A stub guards its host on both ports, whatever the scheme, so that a slip in either sends nothing."""
    return re.sub(r":(80|443)$", "", host.lower())


def _as_sent(pattern: Any) -> Any:
    """Queries and headers carry only text, so `page: 2` means "2"."""
    if isinstance(pattern, dict):
        return pattern if is_matcher(pattern) else {name: _as_sent(value) for name, value in pattern.items()}
    return [_as_sent(item) for item in pattern] if isinstance(pattern, list | tuple) else as_text(pattern)


def plain_host(host: str | bytes | bytearray | None) -> str:
    """In lower case and ASCII, without brackets or a final dot."""
    text = host.decode(errors="replace") if isinstance(host, bytes | bytearray) else host or ""
    text = text.strip().strip("[]").rstrip(".").lower()
    if not text.isascii():
        with suppress(UnicodeError):
            return text.encode("idna").decode()
    return text


def host_in(address: str) -> str:
    """The host of a URL, or of `host:port`."""
    try:
        return plain_host(urlsplit(address if "://" in address else f"//{address}").hostname)
    except ValueError:
        return plain_host(address)


@functools.lru_cache(maxsize=1024)
def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_this_machine(host: str) -> bool:
    """`host` is a `plain_host`."""
    if address := ip_address(host):
        return address.is_loopback or address.is_unspecified
    return host in ("", "localhost") or host.endswith(".localhost") or host == plain_host(socket.gethostname())


def covers(patterns: Iterable[str], host: str) -> bool:
    return any(re.fullmatch(glob(plain_host(pattern)), host) for pattern in patterns)


def require_hosts(key: str, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not (re.fullmatch(r"[\w*.-]+", plain_host(pattern)) or ip_address(plain_host(pattern))):
            example = host_in(pattern) if re.fullmatch(r"[\w*.-]+", host_in(pattern)) else "*.example.com"
            reason = msg(
                "bad_host_pattern",
                '"{key}" takes hosts without a scheme, port or path, but has {pattern}. Write one such as "{example}".',
                key=key,
                pattern=show(pattern, 60),
                example=example,
            )
            raise BadKey(key, reason)
