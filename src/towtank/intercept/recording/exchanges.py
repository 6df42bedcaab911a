"""HTTP requests and responses as a recording holds them."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from towtank.core.values import parse_json
from towtank.files.reading import codec_named
from towtank.intercept.flow import NetworkFailure
from towtank.intercept.http.headers import to_lines
from towtank.intercept.recording.python_values import decode_bytes, encode_bytes
from towtank.protocols import sse
from towtank.protocols.apis import codec_of
from towtank.protocols.codec import ABRIDGED, Codec, ModelReply, ModelRequest
from towtank.protocols.compression import RAW_DEFLATE, compressed, decompressed, encoding_of, is_supported
from towtank.protocols.http import HttpRequest, HttpResponse, encode_json
from towtank.protocols.reading import MISSHAPEN
from towtank.redaction.names import REDACTED, is_secret_header
from towtank.store.recordings import RecordedCall

_MODEL_HEADERS = ("content-type", "retry-after", "x-should-retry", "x-amzn-errortype", "content-encoding", ABRIDGED)
_PASSING_HEADERS = re.compile(
    r"date|age|expires|server|via|connection|keep-alive|content-length|transfer-encoding|cf-ray|.*(request|trace)-id"
)
# They cannot change a reply, and some frameworks send them only to the vendor's own host.
_CACHE_HINTS = ("prompt_cache_key", "prompt_cache_retention")
_SEALED = re.compile(rb'"(?:signature|thought_?[sS]ignature|encrypted_content|redactedContent|data)": ?"([^"]+)"')
_ONCE_PLAIN = frozenset({"bedrock-converse", "dashscope", "ollama"})


def model_request(codec: Codec, request: ModelRequest) -> dict[str, Any]:
    params = {name: value for name, value in request.params.items() if name not in _CACHE_HINTS}
    # Tools that the prompt offers are in the messages already.
    tools = [] if request.text_form else request.tools
    return {"api": codec.name, "model": request.model, **request.as_input(), "tools": tools, "params": params}


def http_request(request: HttpRequest) -> dict[str, Any]:
    """Headers are left out: they hold credentials, and much that differs between machines."""
    parts = urlsplit(request.url)
    query = "&".join(sorted(parts.query.split("&"), key=lambda pair: pair.partition("=")[0]))
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query, fragment="").geturl()
    written: dict[str, Any] = {"method": request.method, "url": url}
    body = decompressed(request.body, request.headers)
    if boundary := re.search(r'boundary="?([^";]+)', request.headers.get("content-type", "")):
        body = body.replace(boundary[1].encode(), b"boundary")
    if not body:
        return written
    text = encode_bytes(body).get("text")
    if text is None:
        return written | {"sha256": hashlib.sha256(body).hexdigest()}
    value = parse_json(text)
    return written | ({"json": value} if isinstance(value, dict | list) else {"text": text})


def plain_apis(entries: Iterable[RecordedCall]) -> frozenset[str]:
    """The APIs that a recording holds only as plain HTTP, because it was made before they had codecs."""
    plain, read = set(), set()
    for entry in entries:
        request = entry.request
        if entry.kind == "model":
            read.add(str(request.get("api")))
        elif entry.kind == "http" and request.get("method") == "POST":
            # A damaged entry is reported when it is looked for.
            with suppress(ValueError):
                sent = HttpRequest("POST", str(request.get("url")), body=encode_json(request.get("json")))
                if codec := codec_of(sent):
                    plain.add(codec.name)
    return _ONCE_PLAIN & plain - read


def written_failure(error: BaseException) -> dict[str, Any]:
    names = f"{type(error).__name__} {type(getattr(error, 'reason', None)).__name__}"
    return {"failure": "timeout" if "Timeout" in names or "Cancelled" in names else "refused"}


def unreadable_encoding(response: HttpResponse) -> str:
    """The encoding of a body that cannot be unpacked, and so not redacted. Empty for any other."""
    sent = b"".join(response.chunks)
    encoding = encoding_of(sent, response.headers)
    is_opaque = encoding and response.body == sent and "text" not in encode_bytes(sent)
    return response.headers["content-encoding"] if is_opaque else ""


def written_response(response: HttpResponse, codec: Codec | None) -> dict[str, Any]:
    """A packed body is written unpacked, to be read and redacted."""
    headers = {}
    for name, value in sorted(response.headers.items()):
        if name in _MODEL_HEADERS or not (codec or _PASSING_HEADERS.fullmatch(name)):
            headers[name] = _redacted(name, value) if is_secret_header(name) else value
    written = {"status": response.status, "headers": headers, **_written_body(response, codec)}
    if "content-encoding" in headers and response.body != b"".join(response.chunks):
        del headers["content-encoding"]
        written["packed"] = encoding_of(b"".join(response.chunks), response.headers)
    if response.dropped:
        written["dropped"] = True
    return written


def as_packed(response: HttpResponse, written: dict[str, Any]) -> HttpResponse:
    """Packed as it came, since a client such as urllib leaves the unpacking to the agent."""
    encoding = str(written.get("packed"))
    if not is_supported(encoding):
        return response
    headers = response.headers | {"content-encoding": "deflate" if encoding == RAW_DEFLATE else encoding}
    chunks = compressed(response.chunks, encoding, is_whole=not response.dropped)
    return replace(response, headers=headers, chunks=chunks)


def _redacted(name: str, value: str) -> str:
    """Each cookie keeps its name, so that a replay sets them all."""
    if name != "set-cookie":
        return REDACTED
    pairs = (line.partition(";")[0].partition("=") for _, line in to_lines({name: value}))
    return ", ".join(f"{cookie}={REDACTED}" if is_named else REDACTED for cookie, is_named, _ in pairs)


def read_outcome(written: dict[str, Any], codec: Codec | None) -> HttpResponse | NetworkFailure:
    if "failure" in written:
        return NetworkFailure(written["failure"])
    if "events" in written:
        chunks = [f"{event}\n\n".encode() for event in written["events"]]
    elif codec and "stream" in written:
        chunks = codec.stream_of(written["stream"]).chunks
    elif "charset" in written:
        chunks = [written["text"].encode(written["charset"], "replace")]
    else:
        chunks = [encode_json(written["json"]) if "json" in written else decode_bytes(written)]
    return HttpResponse(written["status"], dict(written.get("headers", {})), chunks, written.get("dropped", False))


def as_asked(response: HttpResponse, codec: Codec, request: ModelRequest) -> HttpResponse | None:
    """The recorded bytes, or the same reply streamed or not. None if that would lose some of it."""
    if response.status >= 400:
        # The SDKs read this before Retry-After, so a retry costs no waiting.
        return replace(response, headers=response.headers | {"retry-after-ms": "1"})
    is_streamed = codec.is_stream(response) or response.body.lstrip().startswith(b"[")
    if response.status != 200 or request.stream == is_streamed:
        return response
    reply = codec.read_reply(response)
    if reply.error or reply.finish is None or response.dropped:
        return None
    rewritten = _rewritten(reply, codec, request)
    is_whole = codec.read_reply(rewritten).as_output() == reply.as_output()
    return rewritten if is_whole and all(s in rewritten.body for s in _SEALED.findall(response.body)) else None


def _rewritten(reply: ModelReply, codec: Codec, request: ModelRequest) -> HttpResponse:
    response = codec.write_reply(reply, request)
    if reply.reading.hosted or reply.reading.built_in or reply.reading.unread:
        return replace(response, headers=response.headers | {ABRIDGED: "1"})
    return response


def rejoined(
    response: HttpResponse, codec: Codec, request: ModelRequest, redact: Callable[[Any], Any]
) -> dict[str, Any] | None:
    reply = codec.read_reply(response)
    said = [reply.text, reply.tool_calls, reply.reasoning]
    clean = redact(said)
    if clean == said:
        return None
    reply = replace(reply, text=clean[0], tool_calls=clean[1], reasoning=clean[2])
    written = written_response(_rewritten(reply, codec, request), codec)
    if response.body != b"".join(response.chunks):
        written["packed"] = encoding_of(b"".join(response.chunks), response.headers)
    return written


def _written_body(response: HttpResponse, codec: Codec | None) -> dict[str, Any]:
    written = encode_bytes(response.body)
    if "text" not in written and (in_charset := _in_declared_charset(response)):
        return in_charset
    text = written.get("text", "")
    lines = text.replace("\r\n", "\n")
    if sse.is_event_stream(response) and lines.endswith("\n\n"):
        return {"events": lines.split("\n\n")[:-1]}
    if codec and codec.is_stream(response) and not sse.is_event_stream(response):
        # Binary frames could be neither read nor redacted.
        with suppress(*MISSHAPEN):
            events = codec.read_events(response.body)
            if all(isinstance(event, dict) for event in events):
                return {"stream": events}
    value = parse_json(text)
    # A tool may hand the raw text on, so a service's JSON is unfolded only if it folds back to the same bytes.
    if isinstance(value, dict | list) and (codec or json.dumps(value, ensure_ascii=False) == text):
        return {"json": value}
    return written


def _in_declared_charset(response: HttpResponse) -> dict[str, str] | None:
    """Text such as GBK is written as text, to be redacted, if that gives the same bytes back."""
    if declared := re.search(r'(?i)charset="?([\w-]+)', response.headers.get("content-type", "")):
        with suppress(ValueError):
            charset = codec_named(declared[1])
            text = response.body.decode(charset)
            if text.encode(charset) == response.body:
                return {"text": text, "charset": charset}
    return None
