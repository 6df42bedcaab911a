"""An HTTP request comes in from the agent, and an outcome goes out. Every door leads here."""

from urllib.parse import urlsplit

from towtank.core.recorder import Position, own_work, position
from towtank.stubs import untied
from towtank.stubs.model_calls import call_model
from towtank.stubs.outcomes import Forward, Outcome
from towtank.stubs.plans import Plan
from towtank.wire.http import HttpRequest
from towtank.wire.routes import codec_for, is_other_model_route


def is_of_interest(method: str, url: str) -> bool:
    """Doors ask first, so that they leave other requests and their bodies untouched."""
    if own_work.get():
        return False
    path = urlsplit(url).path
    return codec_for(method, path) is not None or is_other_model_route(method, path)


def intercept(request: HttpRequest) -> Plan[Outcome]:
    at = position.get()
    if at is None:
        untied.admit_model_request(f"{request.host}{request.path}")
        return Forward(request)
    return (yield from answer(at, request))


def answer(at: Position, request: HttpRequest) -> Plan[Outcome]:
    if codec := codec_for(request.method, request.path):
        return (yield from call_model(at, codec, request))
    if at.recorder.stand.is_offline and not request.is_loopback:
        reason = f"a script cannot answer the model request to {request.host}{request.path}, and it may not leave "
        reason += "this machine\nStub the tool that makes it, or point that client at a local server."
        raise at.recorder.stop("error", "gateway", reason)
    return Forward(request)
