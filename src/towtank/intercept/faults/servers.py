"""Faults of a server, be it a model's or an ordinary service's."""

from dataclasses import replace
from typing import Any

from towtank.core.trace import Step
from towtank.core.values import as_text
from towtank.intercept.flow import CallFlow, Outcome
from towtank.intercept.http.gateway import HttpCall, HttpFault, with_body
from towtank.intercept.models.calls import ModelCall, ModelFault
from towtank.protocols.codec import ModelReply


class _ErrorStatus(ModelFault, HttpFault):
    """The server answers with an error, in its API's own form."""

    status: int
    message: str
    code: str | None = None
    retry_after: float | None = None

    def inject_into_http(self, call: HttpCall | ModelCall) -> Outcome:
        response = call.refuse(self.status, self.message, self.code)
        seconds = self.retry_after if call.stub.retry_after is None else call.stub.retry_after
        if seconds is not None:
            # The standard header takes whole seconds, and urllib3 refuses anything else.
            response.headers["retry-after"] = str(int(seconds))
            if seconds != int(seconds):
                response.headers["retry-after-ms"] = f"{seconds * 1000:g}"
            call.note(retry_after=seconds)
        return response

    inject_into_model = inject_into_http


class Unauthorized(_ErrorStatus):
    """The key is not accepted: 401."""

    name = "unauthorized"
    status, message, code = 401, "Incorrect API key provided.", "invalid_api_key"


class RateLimit(_ErrorStatus):
    """The client is told to wait for `retry_after` seconds (1): 429."""

    name = "rate_limit"
    keys = ("retry_after",)
    usual = {"model": 2, "http": 2}
    status, message, code = 429, "Rate limit reached. Please try again later.", "rate_limit_exceeded"
    retry_after = 1

    def sweep_keys(self, step: Step, *, is_remote: bool) -> dict[str, Any]:
        # Longer than the first wait of the usual back-offs, so that only code that reads the header honours it.
        return {"retry_after": 1 if is_remote else 2}


class ServerError(_ErrorStatus):
    """The server fails: 500."""

    name = "server_error"
    usual = {"model": 1, "http": 1}
    status, message = 500, "The server had an error while processing your request."


class Unavailable(_ErrorStatus):
    """The server is down for now: 503."""

    name = "unavailable"
    keys = ("retry_after",)
    status, message = 503, "The service is temporarily unavailable."


class Refused(ModelFault, HttpFault):
    """The connection is refused."""

    name = "refused"
    usual = {"http": 4}

    def inject_into_http(self, call: HttpCall | ModelCall) -> Outcome:
        return call.disconnect("refused")

    inject_into_model = inject_into_http


class CutStream(ModelFault, HttpFault):
    """The body breaks off halfway. A model's stream ends with no error."""

    name = "cut_stream"
    needs_result = keeps_effect = True
    usual = {"model": 4}

    def inject_into_model(self, call: ModelCall) -> CallFlow[Outcome]:
        return call.spoil(lambda reply: call.written(reply, call.codec.cut_short))

    def inject_into_http(self, call: HttpCall) -> CallFlow[Outcome]:
        return call.spoil(lambda whole: with_body(whole, whole.body[: len(whole.body) // 2], dropped=True))

    def fits(self, step: Step) -> bool:
        return step.kind != "model" or bool(step.fact("stream"))


class ContextTooLong(ModelFault):
    """The conversation no longer fits the model: the vendor's 400."""

    name = "context_too_long"

    def inject_into_model(self, call: ModelCall) -> Outcome:
        # Frameworks know this error by the wording of one vendor or another.
        message = (
            "The prompt is too long: it exceeds the context window. This model's maximum context length was exceeded."
        )
        return call.refuse(400, message, "context_length_exceeded")


class TokenLimit(ModelFault):
    """The model's text or last call stops halfway, with the API's finish reason for that."""

    name = "token_limit"
    needs_result = True

    def inject_into_model(self, call: ModelCall) -> CallFlow[Outcome]:
        return call.spoil(lambda reply: call.written(_at_token_limit(reply)))


def _at_token_limit(reply: ModelReply) -> ModelReply:
    if not reply.tool_calls:
        return replace(reply, text=_half(reply.text or ""), finish="length")
    *earlier, last = reply.tool_calls
    return replace(reply, tool_calls=[*earlier, last | {"args": _half(as_text(last["args"]))}], finish="length")


def _half(text: str) -> str:
    return text[: (len(text) + 1) // 2]
