"""What a request must pass on its way to a real model: the provider's rate limit, and the run's cost cap."""

from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from towtank.core.cost_cap import Account
from towtank.core.recorder import Recorder
from towtank.core.trace import Step
from towtank.stubs.outcomes import Forward, Outcome
from towtank.stubs.plans import Plan, Wait
from towtank.wire.client.pacing import pace_of
from towtank.wire.http import HttpResponse

_FOR_TOKEN_COUNTS = 'A stream may need stream_options={"include_usage": true}'


@dataclass(slots=True)
class Meter:
    per_minute: float | None = None
    account: Account | None = None


def metered(recorder: Recorder, step: Step, outcome: Outcome) -> Plan[Outcome]:
    """Scripts, faults and replays send nothing, so they neither wait nor cost."""
    meter: Meter | None = recorder.stand.meter
    if not (meter and step.kind == "model" and isinstance(outcome, Forward)):
        return outcome
    pace, report = pace_of(urlsplit(outcome.request.url).netloc, ""), outcome.on_response
    _require_funds(meter, recorder, step)
    for seconds in pace.waits(meter.per_minute):
        recorder.pause()
        try:
            yield Wait(recorder, seconds)
        finally:
            recorder.resume()
        _require_funds(meter, recorder, step)

    def received(response: HttpResponse) -> None:
        if response.status == 429:
            from towtank.wire.client.transport import LONGEST_RETRY_AFTER, retry_after

            # A longer wait means a spent quota, which the agents had better meet than a run that stands still.
            asked = retry_after({name.lower(): value for name, value in response.headers.items()})
            if asked and asked <= LONGEST_RETRY_AFTER:
                pace.hold(asked)
        report(response)

    return replace(outcome, on_response=received)


def charge(recorder: Recorder, call: Step) -> None:
    meter: Meter | None = recorder.stand.meter
    if meter and meter.account:
        meter.account.charge(call.name, call.usage, _FOR_TOKEN_COUNTS)


def _require_funds(meter: Meter, recorder: Recorder, step: Step) -> None:
    if meter.account and (refusal := meter.account.refusal(step.name)):
        raise recorder.stop("error", "max_cost", refusal, step.id)
