"""Finding the credentials in an agent's settings, so that no message shows them, even if the agent echoes one."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from towtank.core.http_secrets import REDACTED, with_secrets
from towtank.core.values import as_text
from towtank.core.variables import expand

_REFERENCE = re.compile(r"(?<!\$)\$\{(\w+)")
_SHORTEST_NAMED = 4
_SHORTEST_UNNAMED = 12


class Secrets:
    """A value is secret by the name of its key or variable, or by being a long variable that is not an address."""

    def __init__(self, written: dict[str, Any], settings: dict[str, Any], variables: Mapping[str, str]) -> None:
        url = urlsplit(settings["url"])
        used = {name: expand(f"${{{name}:-}}", variables) for name in _REFERENCE.findall(as_text(written))}
        found = {text for text in used.values() if len(text) >= _SHORTEST_UNNAMED and not _is_address(text, url.netloc)}

        def note(_: str, secret: Any) -> None:
            text = as_text(secret).strip()
            found.update(part for part in (text, text.rpartition(" ")[2]) if len(part) >= _SHORTEST_NAMED)

        with_secrets(settings | used | {"query": dict(parse_qsl(url.query)), "password": url.password}, note)
        forms = {form for text in found for form in (text, quote(text, safe=""), json.dumps(text)[1:-1])}
        self._texts = sorted(forms, key=len, reverse=True)

    def hide(self, message: str) -> str:
        for text in self._texts:
            message = message.replace(text, REDACTED)
        return message


def _is_address(text: str, host: str) -> bool:
    return "://" in text or text in host
