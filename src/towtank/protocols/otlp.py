"""Spans as OTLP carries them, in JSON or protobuf: reading, writing and sending them."""

import base64
import gzip
import importlib.util
import io
import math
import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from towtank.core.errors import InputError, missing_extra
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.values import as_text, clip, parse_json, plain, show
from towtank.protocols.http import HttpRequest, encode_json, is_http_url, utf8
from towtank.protocols.reading import member

if TYPE_CHECKING:
    from towtank.protocols.http_client import Fetched

_HEX = re.compile(r"[0-9a-fA-F]+")
STEP, TURN = "towtank.step", "towtank.turn"
JSON = "application/json"
_INTERNAL, _CLIENT, _ERROR = 1, 3, 2
_PROTOBUF = "application/x-protobuf"
_RETRIED = (429, 502, 503, 504)
_WAITS = (0.5, 2.0, 5.0)
_TIMEOUT = 30

_BAD_URL = msg(
    "otlp_bad_url", "--otlp takes a URL such as http://localhost:4318, with keys in OTEL_EXPORTER_OTLP_HEADERS."
)
_GROUPS = ("resourceSpans", "resource_spans", "batches")


class Event(NamedTuple):
    """Something that happened during a span."""

    name: str
    attributes: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Span:
    """One span, whichever format carried it. Ids are lower-case hex where the format has such ids."""

    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str = ""
    start: int = 0
    """Nanoseconds since 1970 on the sender's clock, or 0 if not given."""
    end: int = 0
    attributes: Mapping[str, Any] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    error: str | None = None
    """None unless the status is an error. Then it is the status message, which may be empty."""
    resource: Mapping[str, Any] = field(default_factory=dict)


class TooLarge(ValueError):
    """Data that passes a size limit."""


def gunzip(data: bytes, limit: int) -> bytes:
    """Raises TooLarge as soon as the content passes `limit` bytes, and ValueError if it is not whole gzip data."""
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
    except EOFError:
        raise ValueError(msg("export_gzip_cut_short", "the gzip data is cut short")) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(msg("export_gzip_broken", "the gzip data is broken ({error})", error=error)) from None
    if len(content) > limit:
        raise TooLarge(msg("export_gzip_too_large", "the gzip data holds more than {limit:,} bytes", limit=limit))
    return content


def is_otlp(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and any(key in first for key in _GROUPS)


def spans_from_json(document: Any) -> list[Span]:
    """The spans of one parsed export request, or of a list of them. Raises ValueError for the wrong shape."""
    spans = []
    requests = document if isinstance(document, list) else [document]
    for request in _objects(requests, msg("noun_export_request", "an export request")):
        for group in _listed(request, "resourceSpans", "batches"):
            resource = read_attributes(_object(group.get("resource") or {}, "resource").get("attributes"))
            for scope in _listed(group, "scopeSpans", "instrumentationLibrarySpans"):
                spans += [_read_span(span, resource) for span in _listed(scope, "spans")]
    return spans


def spans_from_protobuf(data: bytes) -> list[Span]:
    """Raises ValueError if this is no export request, and InputError without the `otlp` extra.

    Requests in a row read as one, unless each has a length prefix.
    """
    with suppress(RecursionError):
        document = _from_protobuf("ExportTraceServiceRequest", data)
        if document is not None:
            return spans_from_json(document)
    raise ValueError(msg("not_otlp_protobuf", "this is not an OTLP protobuf export"))


def _message_class(name: str) -> Any:
    try:
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
    except ImportError:
        raise missing_extra(msg("feature_otlp_protobuf", "OTLP protobuf"), "otlp") from None
    return getattr(trace_service_pb2, name)


def _from_protobuf(name: str, data: bytes) -> Any:
    """A message as JSON, or None if the data is not one."""
    kind = _message_class(name)
    from google.protobuf import json_format, message

    with suppress(message.DecodeError):
        return json_format.MessageToDict(kind.FromString(data))


def read_id(written: Any, size: int) -> str:
    """An id of `size` bytes as hex, from hex, Base64 or an integer. All zeros stand for no id."""
    if isinstance(written, int):
        written = f"{written:0{size * 2}x}"
    text = as_text(written or "").removeprefix("0x")
    # Base64 of 8 or 16 bytes can look like hex only if its padding was stripped.
    if text and not (_HEX.fullmatch(text) and len(text) <= size * 2):
        standard = text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4)
        try:
            decoded = base64.b64decode(standard, validate=True)
        except ValueError:
            return text
        # Decoding drops the last bits, so names such as tool_call_1 and tool_call_2 would become one id.
        if len(decoded) != size or base64.b64encode(decoded).decode() != standard:
            return text
        text = decoded.hex()
    return text.lower().zfill(size * 2) if text.strip("0") else ""


def read_attributes(written: Any) -> dict[str, Any]:
    if isinstance(written, dict):
        return written
    return {as_text(pair.get("key")): _read_value(pair.get("value")) for pair in _objects(written, "attributes")}


def read_error(status: Any) -> str | None:
    if not isinstance(status, dict):
        status = {"code": status}
    code = as_text(status.get("code") or member(status, "statusCode")).upper()
    failed = code == "2" or code.endswith("ERROR")
    return as_text(status.get("message") or status.get("description") or "") if failed else None


def _read_span(span: dict[str, Any], resource: dict[str, Any]) -> Span:
    trace_id, span_id = read_id(member(span, "traceId"), 16), read_id(member(span, "spanId"), 8)
    name = as_text(span.get("name") or "")
    if not (trace_id and span_id):
        raise ValueError(msg("span_lacks_id", "the span {name} lacks its traceId or spanId", name=show(name, 60)))
    start, end = (_integer(member(span, key) or 0) for key in ("startTimeUnixNano", "endTimeUnixNano"))
    events = (Event(as_text(e.get("name", "")), read_attributes(e.get("attributes"))) for e in _listed(span, "events"))
    attributes, error = read_attributes(span.get("attributes")), read_error(span.get("status"))
    parent_id = read_id(member(span, "parentSpanId"), 8)
    return Span(trace_id, span_id, parent_id, name, start, max(start, end), attributes, tuple(events), error, resource)


def _read_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if (number := member(value, "intValue")) is not None:
        return _integer(number)
    if (array := member(value, "arrayValue")) is not None:
        return [_read_value(item) for item in _listed(_object(array, "arrayValue"), "values")]
    if (pairs := member(value, "kvlistValue")) is not None:
        return read_attributes(_object(pairs, "kvlistValue").get("values"))
    scalars = (member(value, key) for key in ("stringValue", "boolValue", "doubleValue", "bytesValue"))
    return plain(next((scalar for scalar in scalars if scalar is not None), None))


def _integer(written: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if abs(int(written)) < 2**64:
            return int(written)
    found = show(written, 60)
    raise ValueError(msg("otlp_not_an_integer", "expected a 64-bit integer, but found {found}", found=found))


def _listed(holder: dict[str, Any], *keys: str) -> Iterator[dict[str, Any]]:
    for key in keys:
        yield from _objects(member(holder, key), key)


def _objects(written: Any, what: Text) -> list[dict[str, Any]]:
    if not isinstance(written, list | None):
        found = show(written, 60)
        raise ValueError(msg("otlp_not_list", "expected a list for {at}, but found {found}", at=what, found=found))
    return [_object(entry, what) for entry in written or ()]


def _object(written: Any, what: Text) -> dict[str, Any]:
    if not isinstance(written, dict):
        found = show(written, 60)
        raise ValueError(msg("otlp_not_object", "expected an object for {at}, but found {found}", at=what, found=found))
    return written


def resource_spans(spans: Sequence[Span]) -> dict[str, Any]:
    """For spans that share a resource."""
    scope = {"scope": {"name": "towtank"}, "spans": [_span(span) for span in spans]}
    return {"resource": {"attributes": _attributes(spans[0].resource)}, "scopeSpans": [scope]}


def as_json(spans: Sequence[Span]) -> bytes:
    return encode_json({"resourceSpans": [resource_spans(spans)]})


def as_protobuf(spans: Sequence[Span]) -> bytes:
    request = _message_class("ExportTraceServiceRequest")()
    from google.protobuf import json_format

    group = resource_spans(spans)
    # OTLP's JSON has ids in hex, where protobuf's own has Base64.
    for span in group["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
    return bytes(json_format.ParseDict({"resourceSpans": [group]}, request).SerializeToString())


def _span(span: Span) -> dict[str, Any]:
    end = str(span.end)
    return {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        **({"parentSpanId": span.parent_id} if span.parent_id else {}),
        "name": _text(span.name),
        "kind": _CLIENT if "gen_ai.request.model" in span.attributes else _INTERNAL,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": end,
        "attributes": _attributes(span.attributes),
        "events": [{"timeUnixNano": end, "name": e.name, "attributes": _attributes(e.attributes)} for e in span.events],
        "status": {} if span.error is None else {"code": _ERROR, "message": _text(span.error)},
    }


def _text(text: str) -> str:
    """A lone surrogate would have a receiver refuse the whole export."""
    return utf8(text).decode()


def _attributes(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"key": _text(key), "value": _value(value)} for key, value in attributes.items() if value is not None]


def _value(value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and abs(value) < 2**63:
        return {"intValue": str(value)}
    if isinstance(value, float) and math.isfinite(value):
        return {"doubleValue": value}
    if isinstance(value, tuple):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    # Backends take nested values unevenly, and the conventions allow JSON text in their place.
    return {"stringValue": _text(as_text(value))}


class OtlpSender:
    """Sends spans to one OTLP/HTTP receiver. Every failure is an `InputError`."""

    def __init__(self, url: str) -> None:
        if not is_http_url(url) or urlsplit(url).username:
            raise InputError(_BAD_URL)
        parts = urlsplit(url)
        path = parts.path.rstrip("/")
        parts = parts._replace(path=path if path.endswith("/traces") else f"{path}/v1/traces")
        self._url, self.shown = parts.geturl(), parts._replace(query="").geturl()
        self._headers = {"content-type": _content_type(), "user-agent": "towtank"} | _configured_headers()

    def send(self, spans: Sequence[Span]) -> None:
        body = as_json(spans) if self._headers["content-type"] == JSON else as_protobuf(spans)
        answer = self._post(body)
        for wait in _WAITS:
            if answer.status in _RETRIED:
                asked = answer.headers.get("retry-after", "")
                time.sleep(min(int(asked), 60) if asked.isdecimal() else wait)
                answer = self._post(body)
        if problem := self._problem_in(answer):
            raise InputError(problem)

    def _post(self, body: bytes) -> "Fetched":
        from towtank.protocols.http_client import SendError, fetch_blocking

        try:
            return fetch_blocking(HttpRequest("POST", self._url, self._headers, body), _TIMEOUT, 2**16, proxies="all")
        except SendError as error:
            cause = error.os_error or error.cause
        except TimeoutError:
            cause = msg("otlp_timed_out", "timed out")
        problem = msg("otlp_cannot_send", "cannot send to {url}: {cause}. ", url=self.shown, cause=cause)
        raise InputError(problem + msg("otlp_check_port", "Check that it takes OTLP over HTTP, usually on port 4318."))

    def _problem_in(self, answer: "Fetched") -> Sentence | None:
        url, status, text = self.shown, answer.status, answer.body.decode("utf-8", "replace")
        if status >= 300:
            said = clip(" ".join(text.split())) or answer.reason
            problem = msg("otlp_refused", "{url} answered HTTP {status}: {said}. ", url=url, status=status, said=said)
            if status in (401, 403):
                return problem + msg("otlp_check_headers", "Check OTEL_EXPORTER_OTLP_HEADERS.")
            return problem + msg("otlp_check_url", "Check the URL.")
        content_type = answer.headers.get("content-type", "").partition(";")[0].strip().lower()
        if content_type == "text/html":
            return msg("otlp_web_page", "{url} answered with a web page, so it takes no spans. Check the URL.", url=url)
        is_protobuf = content_type == _PROTOBUF == self._headers["content-type"]
        document = _from_protobuf("ExportTraceServiceResponse", answer.body) if is_protobuf else parse_json(text)
        partial = document.get("partialSuccess") if isinstance(document, dict) else None
        if not isinstance(partial, dict) or partial.get("rejectedSpans") in (None, 0, "0"):
            return None
        count, why = partial["rejectedSpans"], partial.get("errorMessage", msg("otlp_no_reason", "no reason"))
        return msg("otlp_spans_rejected", "{url} rejected {count} of the spans: {why}", url=url, count=count, why=why)


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _content_type() -> str:
    if protocol := {"http/json": JSON, "http/protobuf": _PROTOBUF}.get(_setting("PROTOCOL").strip()):
        return protocol
    has_protobuf = importlib.util.find_spec("opentelemetry") and importlib.util.find_spec("opentelemetry.proto")
    return _PROTOBUF if has_protobuf else JSON


def _configured_headers() -> dict[str, str]:
    headers = {}
    for number, pair in enumerate(filter(str.strip, _setting("HEADERS").split(",")), 1):
        name, equals, value = (unquote(part).strip() for part in pair.partition("="))
        if not (equals and re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            # The entry is not shown, since it may be a key.
            raise InputError(
                msg(
                    "otlp_bad_header",
                    "entry {number} of OTEL_EXPORTER_OTLP_HEADERS is not name=value in ASCII. Mend it.",
                    number=number,
                )
            )
        headers[name.lower()] = value
    return headers
