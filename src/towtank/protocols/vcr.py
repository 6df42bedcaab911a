"""Reading the cassettes that VCR.py and pytest-recording write."""

import base64
from typing import Any

from towtank.core.errors import InputError, OverLimit, Source
from towtank.core.sentences import msg
from towtank.core.values import as_text, plain
from towtank.files.limits import MAX_FILE_BYTES, mebibytes
from towtank.protocols.compression import decompressed
from towtank.protocols.http import HttpRequest, HttpResponse, encode_json
from towtank.protocols.reading import MISSHAPEN

_RECORD_AGAIN = msg("record_cassette_again", " Record it again.")
Exchange = tuple[HttpRequest, HttpResponse]


def exchanges_in(document: Any, file: str) -> list[Exchange]:
    """Headers come as recorded, so they may hold credentials."""
    interactions = document.get("interactions") if isinstance(document, dict) else None
    if not isinstance(interactions, list):
        problem = msg("not_a_cassette", 'this is not a VCR cassette: it has no list of "interactions".')
        raise InputError(problem, Source(file))
    exchanges, size = [], 0
    for number, interaction in enumerate(interactions, 1):
        try:
            request, response = _read_exchange(interaction["request"], interaction["response"])
        except OverLimit as error:
            problem = msg("interaction_too_large", "in interaction {number}, {error}.", number=number, error=error)
            raise InputError(problem + _RECORD_AGAIN, Source(file)) from None
        except MISSHAPEN:
            problem = msg(
                "interaction_malformed",
                "interaction {number} needs a request with a method and a uri, and a response with a status.",
                number=number,
            )
            raise InputError(problem + _RECORD_AGAIN, Source(file)) from None
        exchanges.append((request, response))
        size += len(request.body) + len(response.chunks[0])
        if size > MAX_FILE_BYTES:
            limit = mebibytes(MAX_FILE_BYTES)
            problem = msg("cassette_too_large", "its bodies unpack to more than {limit}. Split it.", limit=limit)
            raise InputError(problem, Source(file))
    return exchanges


def parse_yaml(text: str, file: str) -> Any:
    from towtank.files.yaml import read_yaml

    try:
        return read_yaml(text, file, _read_tag)
    except InputError as error:
        problem = msg("cassette_not_yaml", "this is not a cassette in plain YAML: {problem}", problem=error.sentence)
        raise InputError(problem + _RECORD_AGAIN, error.source) from None


def _read_tag(tag: str, value: Any) -> Any:
    """VCR.py writes a packed body as binary, and older PyYAML put a bare "!" before some texts."""
    if tag not in ("!!binary", "!") or not isinstance(value, str):
        raise ValueError(tag)
    return base64.b64decode(value) if tag == "!!binary" else value


def _read_exchange(request: dict[str, Any], response: dict[str, Any]) -> Exchange:
    status = response.get("status") or response["status_code"]
    headers, body = _read_content(response)
    sent = HttpRequest(request["method"].upper(), as_text(request["uri"]), *_read_content(request))
    return sent, HttpResponse(int(status["code"] if isinstance(status, dict) else status), headers, [body])


def _read_content(message: dict[str, Any]) -> tuple[dict[str, str], bytes]:
    headers = {
        name.lower(): ", ".join(map(as_text, value if isinstance(value, list) else [value]))
        for name, value in (message.get("headers") or {}).items()
    }
    if "parsed_body" in message:
        return headers, encode_json(plain(message["parsed_body"]))
    body = message.get("body") or message.get("content") or b""
    if isinstance(body, dict):
        # A request made with aiohttp's `json=` is recorded as that value.
        body = (body["string"] or b"") if list(body) == ["string"] else encode_json(plain(body))
    return headers, decompressed(body, headers) if isinstance(body, bytes) else body.encode("utf-8", "replace")
