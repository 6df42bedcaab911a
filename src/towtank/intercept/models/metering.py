"""What a request must pass on its way to a real model: the provider's rate limit, and the run's cost cap."""

import socket
import ssl
from functools import partial
from urllib.parse import urlsplit

from msgspec import Struct

from towtank.core.sentences import msg
from towtank.core.trace import Step, is_model_call, model_name
from towtank.intercept.flow import CallFlow, Forward, Outcome, Wait
from towtank.model_client.pacing import LONGEST_RETRY_AFTER, rate_limiter_for, retry_after
from towtank.protocols import effects
from towtank.protocols.apis import codec_of
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.runtime.cost_cap import Account
from towtank.runtime.recorder import CallSite, Recorder

_FOR_TOKEN_COUNTS = msg("stream_needs_usage", 'A stream may need stream_options={{"include_usage": true}}')


class Meter(Struct):
    """The limits on a suite's requests to real models."""

    per_minute: float | None = None
    account: Account | None = None
    is_budgeted: bool = False
    """Whether a check or a gate limits what the agent may use."""

    @property
    def counts_cost(self) -> bool:
        return self.account is not None or self.is_budgeted


def metered(meter: Meter | None, recorder: Recorder, step: Step, outcome: Outcome) -> CallFlow[Outcome]:
    """Scripts, faults and replays send nothing, so they neither wait nor cost."""
    if not (meter and is_model_call(step) and isinstance(outcome, Forward)):
        return outcome
    _require_funds(meter, recorder, step)
    if meter.account:
        _charge_for(outcome, meter.account, model_name(step))
    if step.kind != "model":
        return outcome
    limiter = rate_limiter_for(urlsplit(outcome.request.url).netloc, "")
    for seconds in limiter.waits(meter.per_minute):
        recorder.pause()
        try:
            yield Wait(recorder, seconds)
        finally:
            recorder.resume()
        _require_funds(meter, recorder, step)

    def heed_refusal(response: HttpResponse) -> None:
        asked = retry_after(response.headers) if response.status == 429 else None
        # A longer wait means a spent quota, which the agents had better meet than a run that stands still.
        if asked and asked <= LONGEST_RETRY_AFTER:
            limiter.hold(asked)

    outcome.on_response.append(heed_refusal)
    return outcome


def metered_outside_trials(request: HttpRequest, accounts: list[tuple[Account, Recorder]]) -> Forward:
    """A model request from a thread that the agent started itself is paid for like any other."""
    forward = Forward(request)
    if accounts and effects.is_billed(request):
        account, model = accounts[0][0], effects.model_of(request)
        if refusal := account.refusal(model):
            stops = [recorder.stop("error", "max_cost", refusal) for _, recorder in accounts]
            raise stops[0]
        _charge_for(forward, account, model)
    return forward


def meter_unreadable(meter: Meter, at: CallSite, protocol: str, address: str) -> None:
    """For a model call by gRPC or WebSocket. Its step has no token counts, so that no total passes for whole."""
    step = at.recorder.add(at, "http", f"{protocol} {address}", meta={"model": address})
    _require_funds(meter, at.recorder, step)
    if meter.account:
        meter.account.charge(address, None)


def _require_funds(meter: Meter, recorder: Recorder, step: Step) -> None:
    if meter.account and (refusal := meter.account.refusal(model_name(step))):
        raise recorder.stop("error", "max_cost", refusal, step.id)


def _charge_for(forward: Forward, account: Account, model: str) -> None:
    """The charge does not go by the step, since the trial may have ended when the reply comes."""
    forward.on_response.append(partial(_charge, account, model, forward.request))
    forward.on_error.append(lambda error: None if _never_connected(error) else account.charge_lost(model))


def _charge(account: Account, model: str, request: HttpRequest, response: HttpResponse) -> None:
    is_refusal, is_broken = response.status >= 300, response.dropped
    billed_tools: list[str] = []
    if codec := codec_of(request):
        reply = codec.read_reply(response)
        usage, is_broken = reply.usage, is_broken or reply.finish is None
        billed_tools = reply.reading.billed_tools
        # Some servers send their errors with status 200.
        has_content = reply.is_unread or reply.text or reply.reasoning or reply.tool_calls
        is_refusal = is_refusal or bool(reply.error and not has_content)
    else:
        usage = effects.usage_of(request, response)
    if usage and "output_tokens" in usage:
        account.charge(model, usage, billed_tools=billed_tools)
    elif is_broken and not is_refusal:
        account.charge_lost(model)
    elif not is_refusal:
        account.charge(model, None, _FOR_TOKEN_COUNTS if codec else "")


def _never_connected(error: BaseException | None) -> bool:
    """Each client wraps the system's error in its own."""
    while error:
        if isinstance(error, ConnectionRefusedError | socket.gaierror | ssl.SSLCertVerificationError):
            return True
        if isinstance(error, BaseExceptionGroup):
            return all(map(_never_connected, error.exceptions))
        error = error.__cause__ or error.__context__
    return False
