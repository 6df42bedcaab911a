"""The gateway: every HTTP request of an agent comes here, from a library's hook or over a socket, for an outcome."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from towtank.core.fault import Fault
from towtank.core.matching.http import bare_url, host_in, read_query
from towtank.core.sentences import Sentence, msg
from towtank.core.stub import Stub
from towtank.core.values import UNSET, parse_json, plain
from towtank.intercept import guards
from towtank.intercept.calls import RequestCall
from towtank.intercept.children import child
from towtank.intercept.context import TrialContext, active_contexts, context_of, possible_contexts, refuse_stray_call
from towtank.intercept.flow import CallFlow, Forward, NetworkFailure, Outcome
from towtank.intercept.models.calls import call_model
from towtank.intercept.models.metering import metered_outside_trials
from towtank.intercept.network import guard, traffic
from towtank.protocols import effects
from towtank.protocols.apis import codec_of, is_model_route, is_other_model_route
from towtank.protocols.compression import decompressed
from towtank.protocols.effects import READING_METHODS
from towtank.protocols.http import HttpRequest, HttpResponse, json_response
from towtank.redaction.traces import redact
from towtank.runtime.recorder import CallSite, call_site, own_work

_LARGEST_BODY_KEPT = 2**20


def is_of_interest(method: str, url: str) -> bool:
    """Hooks ask first, so that they leave other requests and their bodies untouched."""
    if own_work.get():
        return False
    if child.config:
        return child.ask(is_of_interest, method, url)
    contexts = possible_contexts()
    if method not in READING_METHODS and any(context.blocker for context in contexts):
        return True
    if method == "POST" and any(map(_counts_cost, contexts)):
        return True
    if is_model_route(method, urlsplit(url).path) or traffic.is_watched(url):
        return True
    return _watches_http(contexts[0]) if call_site.get() else guards.is_host_guarded(url)


def intercept(request: HttpRequest, timeout: float | None = None) -> CallFlow[Outcome]:
    """For hooks inside the process. `timeout` is how long the client would wait for a response."""
    if child.config:
        return (yield from child.intercept(request, timeout))
    at = call_site.get()
    if at is None:
        return _answer_stray(request)
    if _watches_http(context_of(at.recorder)):
        at.recorder.observed.add("http")
    return (yield from answer(at, request, timeout))


def answer(at: CallSite, request: HttpRequest, timeout: float | None = None) -> CallFlow[Outcome]:
    context = context_of(at.recorder)
    context.note_credentials(request)
    blocker = context.blocker
    if blocker:
        blocker.note_request(request)
    codec = codec_of(request)
    is_plain = codec and context.script is None and codec.name in context.passthrough.plain_apis
    if codec and not (is_plain or _is_stubbed_by_path(context, request)):
        return (yield from call_model(at, codec, request, timeout))
    count = None if context.script is None else effects.estimated_count(request)
    if count and not _is_stubbed_by_path(context, request):
        return count
    is_for_model = _asks_a_model(request)
    is_billed = _counts_cost(context) and effects.is_billed(request)
    if is_for_model or is_billed or _watches_http(context) or (blocker and not blocker.is_harmless(request, at.parent)):
        return (yield from HttpCall(at, request, timeout, is_for_model=is_for_model).run())
    traffic.admit_request_of_trial(request)
    return Forward(request)


def needs_newer(library: str, version: str) -> Sentence:
    """For a hook's self-check. It waits for a request, since an agent may import a library that it never uses."""
    return msg(
        "http_library_too_old",
        "towtank can intercept requests only with {library} {version} or newer. Upgrade {library}.",
        library=library,
        version=version,
    )


def _answer_stray(request: HttpRequest) -> Outcome:
    """For a request that carries no trial. It cannot be answered, so it goes out or is refused."""
    contexts = active_contexts()
    if guards.is_host_guarded(request.url):
        call = msg("stray_stubbed_request", "a request to the stubbed {url}", url=bare_url(request.url))
        raise refuse_stray_call([context for context in contexts if _keeps_from(context, request.url)], call)
    if _asks_a_model(request) and guards.has_models:
        call = msg("stray_model_request", "a model request to {url}", url=f"{request.host}{request.path}")
        raise refuse_stray_call(contexts, call)
    traffic.admit_request(request)
    blockers = [context.blocker for context in contexts if context.blocker]
    if blockers and not any(blocker.lets_stray_request_go(request) for blocker in blockers):
        return NetworkFailure("refused")
    accounts = [(each.meter.account, each.recorder) for each in contexts if each.meter and each.meter.account]
    return metered_outside_trials(request, accounts)


def _keeps_from(context: TrialContext, url: str) -> bool:
    stubs = context.table.stubs
    return context.passthrough.is_offline or any(stub.http and guards.keeps_out(stub.http, url) for stub in stubs)


def _asks_a_model(request: HttpRequest) -> bool:
    """The body decides on a path that an ordinary service might have too."""
    return codec_of(request) is not None or is_other_model_route(request.method, request.path)


def _watches_http(context: TrialContext) -> bool:
    blocker = context.blocker
    return context.table.has_http or context.passthrough.takes_http or bool(blocker and blocker.watches_http)


def _counts_cost(context: TrialContext) -> bool:
    """If so, a model API that is known by no route must be told by its body."""
    return bool(context.meter and context.meter.counts_cost)


def _is_stubbed_by_path(context: TrialContext, request: HttpRequest) -> bool:
    """An ordinary service may have a path such as /v1/messages too."""
    if not context.table.has_http:
        return False
    patterns = (stub.http for stub in context.table.stubs if stub.http)
    return any(pattern.has_exact_path and pattern.has_url(request.url) for pattern in patterns)


class HttpFault(Fault, strikes="http"):
    """A fault that can strike a request to a service."""

    def inject_into_http(self, call: "HttpCall") -> Outcome | CallFlow[Outcome]:
        raise NotImplementedError


class HttpCall(RequestCall):
    """An HTTP step from its request to its response."""

    def __init__(self, at: CallSite, sent: HttpRequest, timeout: float | None, *, is_for_model: bool) -> None:
        super().__init__(at, timeout)
        self.sent, self._is_for_model = sent, is_for_model
        self._given: dict[str, Any] = {
            "method": sent.method,
            "url": bare_url(sent.url),
            "query": read_query(urlsplit(sent.url).query),
            "headers": sent.headers,
            "body": _read(decompressed(sent.body, sent.headers), sent.headers),
        }
        self.context.passthrough.redactor.learn(self._given)
        shown, digests = redact(self._given)
        meta: dict[str, Any] = {"digests": digests} if digests else {}
        if effects.is_billed(sent):
            meta["model"] = effects.model_of(sent)
        self.step = self.recorder.begin(at, "http", f"{sent.method} {shown['url']}", shown, meta=meta or None)

    def usual_answer(self) -> Outcome:
        """The response of a stub or a recording, or the order to send the request."""
        return self._result(Forward(self.sent, [self._received], [self._failed]))

    def refuse(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        """An error status. Only a model's API has a place for `code`."""
        return stub_response(self.stub, {"error": self.stub.message or message}, status)

    def spoil(self, change: Callable[[HttpResponse], Outcome]) -> CallFlow[Outcome]:
        """Gets the whole usual response, and answers with what `change` makes of it."""
        try:
            real = yield from self._fetch(self._result(Forward(self.sent)))
        except Exception as error:
            name = type(error).__name__
            self.misfire(msg("request_itself_raised", "the request itself failed with {error}", error=name))
            raise
        if isinstance(real, NetworkFailure):
            self.misfire(msg("request_itself_failed", "the request itself failed: {kind}", kind=real.kind))
            return real
        self.served_by = "fault"
        return change(real)

    def stub_of_host(self) -> Stub | None:
        """A stub that keeps this request from its real host."""
        for stub in self.context.table.stubs:
            keeps_out = stub.http and not stub.forward and stub.http.covers_host(self.sent.url)
            if keeps_out and (stub.answers or not self.choice.fault):
                return stub
        return None

    def _decide(self) -> CallFlow[Outcome]:
        # Stubs see the request as it was sent, credentials included.
        body = self._given["body"]
        args = self._given["query"] | (body if isinstance(body, dict) else {})
        yield from self._choose_stubs(replace(self.step, input=self._given | {"args": args}))
        if self.choice.lacks_answer and (stub := self.stub_of_host()):
            reason = msg(
                "no_http_stub_left",
                "no stub is left for {call}, and a stubbed host is never reached for real\n"
                'Add a stub that matches, or {{http: "{url}", forward: true}} to let it through.',
                call=self.step.name,
                url=self._given["url"],
            )
            raise self._stop("stub", reason, stub)
        outcome: Outcome = yield from self._answer()
        if isinstance(outcome, HttpResponse):
            self._received(outcome)
        return outcome

    def _received(self, response: HttpResponse) -> None:
        output = {
            "status": response.status,
            "headers": response.headers,
            "body": _read(response.body, response.headers),
        }
        error = f"HTTP {response.status}" if response.status >= 400 else None
        if response.dropped:
            error = "the connection broke"
        self.note(status=response.status)
        self.context.passthrough.redactor.learn(output)
        is_paid = self.step.fact("model") and self.served_by in ("live", "replay")
        usage = effects.usage_of(self.sent, response) if is_paid else None
        shown = redact(output)[0]
        self.recorder.finish(self.step, output=shown, error=error, usage=usage, served_by=self.served_by)

    def _result(self, forward: Forward) -> Outcome:
        stub = self.choice.answer
        if stub and not stub.forward:
            self.served_by = "stub"
            return stub_response(stub, stub.returns, 200)
        outcome: Outcome = forward
        if self._is_for_model or self.context.passthrough.takes_http:
            outcome = self.context.passthrough.exchange(self.step, forward)
        if not isinstance(outcome, Forward):
            self.served_by = "replay"
            return outcome
        if not (stub and stub.gives_consent):
            if self._is_for_model:
                guard.admit_model_request(self.recorder, host_in(self.sent.url), self.sent.path, self.step.id)
            traffic.admit_request_of_trial(self.sent, self.step.id)
        return self._unless_held(outcome)

    def _unless_held(self, forward: Forward) -> Outcome:
        self._refuse_write_for_fault(lambda: self.context.policy.request_reads(self.sent, self.at.parent))
        blocker = self.context.blocker
        if blocker is None:
            return forward
        if blocker.lets_request_go(self.step, self.sent, self.at.parent, self.choice.answer):
            if self._is_for_model:
                self.context.admit_live_model(self.step, self.sent)
            return forward
        self.served_by = "stub"
        placeholder = json_response({})
        # A recording keeps it too, or the replay would miss.
        forward.report(placeholder)
        return placeholder


def stub_response(stub: Stub, body: Any, status: int) -> HttpResponse:
    if body is UNSET or isinstance(body, bytes):
        response = HttpResponse(200, {}, [] if body is UNSET else [body])
    elif isinstance(body, str):
        response = HttpResponse(200, {"content-type": "text/plain; charset=utf-8"}, [body.encode("utf-8", "replace")])
    else:
        response = json_response(plain(body))
    response.status = stub.status or status
    response.headers |= {name.lower(): str(value) for name, value in (stub.headers or {}).items()}
    return response


def with_body(response: HttpResponse, body: bytes, *, dropped: bool = False) -> HttpResponse:
    stale = ("content-length", "content-encoding", "transfer-encoding")
    headers = {name: value for name, value in response.headers.items() if name not in stale}
    return HttpResponse(response.status, headers, [body], dropped=dropped)


def _read(body: bytes, headers: dict[str, str]) -> Any:
    """JSON and forms as values, and other text as it is. Uploads of several parts may hide a credential."""
    kind = headers.get("content-type", "")
    if len(body) <= _LARGEST_BODY_KEPT and "multipart/" not in kind:
        with suppress(UnicodeDecodeError):
            text = body.decode() or None
            value = parse_json(text)
            return read_query(text) if text and value is text and "x-www-form-urlencoded" in kind else value
    return f"<{len(body)} bytes>"
