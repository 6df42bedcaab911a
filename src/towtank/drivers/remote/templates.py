"""Request templates and URLs. `{{name}}` is filled in one pass, so what a user says is never read as a template."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit, urlunsplit

from towtank.core.errors import CannotTest, unknown_name
from towtank.core.sentences import Sentence, msg
from towtank.core.values import as_text

_PLACEHOLDER = re.compile(r"\{\{\s*([^\W\d][\w-]*)\s*\}\}")
INPUT_NOT_SENT = msg("input_not_sent", "the request never carries what the user says.")


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """A text that is one placeholder and nothing else becomes the value itself, which may be a list or a number."""
    if isinstance(template, dict):
        return {key: fill(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [fill(item, values) for item in template]
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        return _value(whole[1], values)
    return fill_text(template, values)


def fill_text(template: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    def text(found: re.Match[str]) -> str:
        value = _value(found[1], values)
        return escape("" if value is None else as_text(value))

    return _PLACEHOLDER.sub(text, template)


def placeholders(template: Any) -> set[str]:
    """The names that a template uses."""
    if isinstance(template, dict):
        template = list(template.values())
    if isinstance(template, list):
        return set().union(*map(placeholders, template))
    return set(_PLACEHOLDER.findall(template)) if isinstance(template, str) else set()


def no_place_for(argument: str, key: str) -> CannotTest:
    """For the fixed day, or a variant's argument, that the request under `key` has no placeholder for."""
    what = msg("variant_argument", 'the variant\'s "{name}"', name=argument)
    if argument == "today":
        what = msg("fixed_day", 'the day that "today" fixes')
    facts = {"what": what, "name": "{{" + argument + "}}", "key": key}
    return CannotTest(msg("no_placeholder", 'the request has no place for {what}. Put "{name}" in "{key}".', **facts))


def _value(name: str, values: Mapping[str, Any]) -> Any:
    if name not in values:
        unknown = unknown_name(msg("noun_placeholder", "placeholder"), name, values)
        raise CannotTest(msg("placeholder_unknown", "the agent's settings use an {unknown}", unknown=unknown))
    return values[name]


def url_problem(url: str) -> Sentence | None:
    """What is wrong with a URL, to follow its name in a message."""
    if re.match(r"[^/]*//[^/?#]*\{\{", url):
        return msg("url_host_placeholder", "cannot have a {{{{placeholder}}}} in its host. Use ${{NAME}} there.")
    if not split_address(url, "http", "https"):
        return msg("url_not_address", "must be an address such as http://localhost:8000/chat.")
    return None


def split_address(url: str, *schemes: str) -> SplitResult | None:
    """None unless it has one of the schemes, and a host and port that a connection could be tried to."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        if parts.scheme in schemes and host.encode("idna") and host.isprintable() and " " not in host:
            return parts if parts.port != 0 else None
    return None


def fill_url(template: str, values: Mapping[str, Any]) -> str:
    """The URL as it is sent."""
    parts = urlsplit(fill_text(template, values, percent_encoded))
    login, at, address = parts.netloc.rpartition("@")
    if not address.isascii():
        host, colon, port = address.partition(":")
        address = host.encode("idna").decode() + colon + port
    login, path, query = (quote(part, safe="%/:?@!$&'()*+,;=[]") for part in (login, parts.path, parts.query))
    return urlunsplit((parts.scheme, login + at + address, path, query, ""))


def percent_encoded(text: str) -> str:
    # Dots alone would be a step in the path.
    return "%2E" * len(text) if text in (".", "..") else quote(text, safe="", errors="backslashreplace")


def join_url(base: str, path: str) -> str:
    """Adds a path to a base URL, unless it ends with that already. Its query stays."""
    parts = urlsplit(base)
    return parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path).geturl()
