"""Requests to an agent, with each session's cookies, and its responses: read within a limit, or their fault named.

Import it on first use, since aiohttp is slow to load.
"""

import asyncio
import html
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from yarl import URL

from towtank.core.errors import AgentFailure, CannotTest
from towtank.core.sentences import Sentence, Text, joined, lines, msg, msg_count
from towtank.core.values import parse_json
from towtank.drivers.answers import over_size_limit, stream_too_large
from towtank.protocols.http import HttpRequest, shown_url
from towtank.protocols.http_client import HttpClient, SendError, explaining
from towtank.protocols.sse import Event, EventReader
from towtank.runtime.recorder import call_site

CONNECT_SECONDS = 10
MAX_REDIRECTS = 5
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_ERROR_BYTES = 16_384
_ERROR_SECONDS = 1
_PAGE = re.compile(r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head|body|title)\b", re.I | re.S)
_TITLE = re.compile(r"<(?:title|h1)[^>]*>([^<]+)", re.I)
_JSON_LINES = ("ndjson", "jsonl", "json-lines")
_REMEDIES = {
    404: msg("check_url", 'Check "url".'),
    405: msg("check_url_and_method", 'Check "url" and "method".'),
    429: msg("lower_concurrency", "Lower the concurrency."),
}


class Pool(HttpClient):
    """The connections to a suite's agent. A turn is never sent twice."""

    def __init__(self) -> None:
        super().__init__(connect_seconds=CONNECT_SECONDS, sends_once=True)
        # The usual soft limits, 256 and 1,024 open files, are below a high concurrency.
        with suppress(ImportError, ValueError, OSError):
            import resource

            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Client:
    """One session's requests. It keeps cookies, and follows redirects that stay on the server."""

    def __init__(self, pool: Pool, max_bytes: int) -> None:
        self._pool = pool
        self._max_bytes = max_bytes
        self._cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False)

    @asynccontextmanager
    async def send(self, request: HttpRequest) -> AsyncIterator["Response"]:
        """Gives a successful response. Anything else raises `CannotTest` or `AgentFailure`."""
        url = shown_url(request.url)
        for name, value in request.headers.items():
            if _CONTROL.search(name + value):
                problem = msg(
                    "bad_header", "the header {name} cannot carry a line break or a control character", name=name
                )
                raise CannotTest(problem)
        try:
            with explaining():
                async with await self._follow(request) as raw:
                    response = Response(raw, url, self._max_bytes)
                    await response.require_success()
                    try:
                        yield response
                    finally:
                        response.is_being_read = False
        except SendError as error:
            raise _blamed(error, url) from None

    async def _follow(self, request: HttpRequest) -> aiohttp.ClientResponse:
        method, address, body, shown = request.method, request.url, request.body, shown_url(request.url)
        for _ in range(MAX_REDIRECTS):
            url = URL(address, encoded=True)
            raw = await self._pool.send(HttpRequest(method, address, self._with_cookies(request.headers, url), body))
            self._cookies.update_cookies(raw.cookies, url)
            if raw.status not in (301, 302, 303, 307, 308) or "location" not in raw.headers:
                return raw
            raw.release()
            try:
                target = url.join(URL(raw.headers["location"]))
                is_elsewhere = (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port)
            except ValueError as error:
                raise SendError("unsendable", str(error)) from None
            address = str(target)
            # After a 301 or 302 clients drop the body, and with it the user's text.
            if is_elsewhere or (body and raw.status in (301, 302)):
                facts = {"url": shown, "target": shown_url(address), "status": raw.status}
                problem = msg(
                    "agent_redirects", "{url} redirects to {target} (HTTP {status}), which is not followed.", **facts
                )
                raise CannotTest(problem + msg("use_redirect_target", ' If that is the agent, make it the "url".'))
            if raw.status == 303:
                method, body = "GET", b""
        raise CannotTest(msg("redirect_loop", "{url} redirected {most} times in a row", url=shown, most=MAX_REDIRECTS))

    def _with_cookies(self, headers: dict[str, str], url: URL) -> dict[str, str]:
        kept = [f"{name}={cookie.coded_value}" for name, cookie in self._cookies.filter_cookies(url).items()]
        return headers | {"cookie": "; ".join(filter(None, [headers.get("cookie"), *kept]))} if kept else headers


def _blamed(error: SendError, url: str) -> Exception:
    """Only a connection that breaks is the agent's failure."""
    facts = {"url": url, "cause": error.cause}
    match error.kind:
        case "broken":
            broke = msg(
                "answer_connection_broke",
                "the connection to {url} broke before the answer was complete ({cause})",
                **facts,
            )
            return AgentFailure(broke)
        case "not_http":
            return CannotTest(msg("agent_answer_not_http", "no valid HTTP answer came from {url}: {cause}", **facts))
        case "unsendable":
            return CannotTest(msg("agent_request_unsendable", "cannot send a request to {url}: {cause}", **facts))
        case "connect_timeout":
            facts["cause"] = msg("agent_connect_timeout", "no connection within {seconds} s", seconds=CONNECT_SECONDS)
    return CannotTest(msg("agent_unreachable", "cannot reach the agent at {url}: {cause}", **facts))


class Response:
    """An agent's response, read as text, JSON or events."""

    def __init__(self, raw: aiohttp.ClientResponse, url: str, max_bytes: int) -> None:
        self._raw = raw
        self._url = url
        self._max_bytes = max_bytes
        self._size = 0
        self.is_being_read = False
        self.content_type = raw.headers.get("content-type", "").lower()
        self._is_lines = any(kind in self.content_type for kind in _JSON_LINES)
        self.is_stream = self._is_lines or "event-stream" in self.content_type

    async def require_success(self) -> None:
        status = self._raw.status
        if status < 300:
            return
        start = b""
        # The status is the cause, whatever becomes of the body.
        with suppress(Exception):
            async with asyncio.timeout(_ERROR_SECONDS):
                while len(start) < _ERROR_BYTES and (chunk := await self._raw.content.readany()):
                    start += chunk
        text = self._decoded(start[:_ERROR_BYTES])
        said = _describe_page(text) or " ".join(text.split())
        facts = {"url": self._url, "cause": joined(": ", [f"HTTP {status} {self._raw.reason or ''}".strip(), said])}
        if status >= 500:
            raise AgentFailure(msg("agent_server_error", "the agent at {url} answered {cause}", **facts))
        if status in (401, 403, 407):
            raise CannotTest(msg("login_refused", "the agent at {url} refused the credentials with {cause}", **facts))
        refusal = msg("agent_refused_request", "the agent at {url} refused the request with {cause}", **facts)
        raise CannotTest(lines(refusal, _REMEDIES.get(status, "")))

    async def text(self) -> str:
        text = self._decoded(b"".join([chunk async for chunk in self._chunks()]))
        if page := _describe_page(text):
            problem = msg(
                "page_for_reply", "{url} answered with {page}, and not with a reply.", url=self._url, page=page
            )
            raise CannotTest(problem + msg("check_url_and_login", ' Check "url" and any login.'))
        return text

    async def json(self) -> Any:
        text = await self.text()
        value = parse_json(text)
        if value is text:
            facts = {"url": self._url, "body": text or msg("empty_body", "an empty body")}
            raise AgentFailure(msg("bad_json_body", "the agent at {url} answered with invalid JSON: {body}", **facts))
        return value

    async def events(self) -> AsyncIterator[Event]:
        """Server-sent events, or JSON lines as events without a name."""
        reader = EventReader()
        if self._is_lines:
            reader.feed(b"data: ")
        async for chunk in self._chunks():
            for event in reader.feed(chunk.replace(b"\n", b"\n\ndata: ") if self._is_lines else chunk):
                yield event
        for event in reader.close():
            yield event

    async def _chunks(self) -> AsyncIterator[bytes]:
        self.is_being_read = True
        if at := call_site.get():
            recorder = at.recorder
            recorder.when_over(lambda: recorder.warn(self._still_open()) if self.is_being_read else None)
        while chunk := await self._raw.content.readany():
            self._size += len(chunk)
            if self._size > self._max_bytes:
                self.is_being_read = False
                most = self._max_bytes
                whole = msg("answer_too_large", "the agent's answer is larger than {limit:,} bytes.", limit=most)
                raise over_size_limit(stream_too_large(most) if self.is_stream else whole, "max_bytes")
            yield chunk

    def _still_open(self) -> Sentence:
        size = msg_count("byte_count", "{count} byte", "{count} bytes", count=self._size)
        if self.is_stream:
            return msg("stream_open", "the agent's stream had not ended when the trial did, after {size}", size=size)
        return msg("answer_open", "the agent's answer had not ended when the trial did, after {size}", size=size)

    def _decoded(self, body: bytes) -> str:
        try:
            text = body.decode(self._raw.charset or "utf-8", "replace")
        except LookupError:
            text = body.decode("utf-8", "replace")
        return text.removeprefix("\ufeff")


def _describe_page(text: str) -> Text:
    """Told by the text, since Flask and Express label any plain reply as HTML."""
    if not _PAGE.match(text[:_ERROR_BYTES]):
        return ""
    title = _TITLE.search(text)
    if not title:
        return msg("html_page", "an HTML page")
    return msg("titled_html_page", 'an HTML page titled "{title}"', title=" ".join(html.unescape(title[1]).split()))
