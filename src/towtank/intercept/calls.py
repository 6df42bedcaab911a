"""What intercepted calls of every kind have in common."""

import asyncio
from collections.abc import Callable
from types import GeneratorType
from typing import Any
from urllib.parse import urlsplit

from towtank.core.errors import OverLimit, TrialOver, describe_exception
from towtank.core.sentences import Sentence, msg, sentence_of
from towtank.core.stub import Stub
from towtank.core.trace import ServedBy, Step
from towtank.intercept.context import Moment, context_of
from towtank.intercept.flow import CallFlow, FailureKind, Forward, NetworkFailure, Outcome, RunReal, Wait
from towtank.intercept.models.metering import metered
from towtank.intercept.real_calls import mark_as_read
from towtank.intercept.stubs import StubChoice
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.runtime.imports import calling_line
from towtank.runtime.recorder import CallSite, call_site
from towtank.runtime.stalls import note_stall

DEFAULT_TIMEOUT = 30.0
"""Seconds that a timeout fault takes, where neither its stub nor the client says."""
_DEFAULT_DELAY = 1.0


class InterceptedCall:
    """One call of a tool, a model or a service, from the start of its step to its answer."""

    step: Step
    choice: StubChoice
    stub: Stub
    """The one whose fault strikes this call."""
    served_by: ServedBy = "live"

    def __init__(self, at: CallSite, timeout: float | None = None) -> None:
        """`timeout` is how long the client would wait for a response."""
        self.at, self.timeout = at, timeout
        self.recorder, self.context = at.recorder, context_of(at.recorder)

    def usual_answer(self) -> Any:
        """What the call gets where no fault strikes it."""
        raise NotImplementedError

    def note(self, **facts: Any) -> None:
        self.recorder.note(self.step, **facts)

    def misfire(self, why: Sentence) -> None:
        """The fault could not be carried out on this call."""
        if not self.context.table.misfire(self.stub, why):
            self.recorder.warn(why)

    def skip_timeout(self) -> None:
        """Moves the trial's clock on, except on a socket, where the time really passes."""
        if self.stub.tool or not self.context.is_remote:
            seconds = (self.timeout or DEFAULT_TIMEOUT) if self.stub.seconds is None else self.stub.seconds
            with self.recorder.lock:
                self.recorder.skip(seconds)
                if self.context.fast_forward:
                    self.context.fast_forward.ahead += seconds

    def delay(self) -> CallFlow[bool]:
        """Really waits. Returns whether the client was still there at the end."""
        seconds = _DEFAULT_DELAY if self.stub.seconds is None else self.stub.seconds
        yield Wait(self.recorder, min(seconds, self.timeout or seconds))
        return not self.timeout or seconds <= self.timeout

    def _stop(self, what: str, reason: Sentence, stub: Stub | None = None) -> TrialOver:
        return self.recorder.stop("error", what, reason, self.step.id, stub.source if stub else None)

    def _hold(self, moment: Moment) -> CallFlow[None]:
        if self.context.pace:
            yield from self.context.pace(self.recorder.steps[self.step.id - 1], moment)

    def _choose_stubs(self, step: Step) -> CallFlow[None]:
        # Only findings need the line, and only the trials of searches hold writes back.
        if self.context.blocker and not self.context.is_remote and (line := calling_line()):
            self.note(called_at=line)
        with self.recorder.lock:
            try:
                self.choice = self.context.table.choose(step, self.recorder.seed)
            except OverLimit as error:
                raise self._stop("limit", sentence_of(error)) from None
            if fast_forward := self.context.fast_forward:
                fast_forward.note_call(step, is_struck=bool(self.choice.fault))
                if self.choice.fault:
                    self.note(backoff=0)
        # On an event loop, other work fills a pause. There only `fast_forward` can tell that there was none.
        if fast_forward or asyncio._get_running_loop() is None:
            note_stall(self.recorder, self.step, is_struck=bool(self.choice.fault))
        if self.context.answer_call:
            yield from self.context.answer_call(self)

    def _answer(self) -> CallFlow[Any]:
        """That of the fault which strikes the call, or else the usual one."""
        if self.choice.fault is None:
            answer = self.usual_answer()
        else:
            self.stub = self.choice.fault
            self.note(fault=self.stub.fault)
            fault = self.stub.fault_kind
            assert fault
            if not fault.needs_result:
                self.served_by = "fault"
            answer = getattr(fault, f"inject_into_{self.step.kind}")(self)
        # An answer is a flow if it must first wait, or get the real result.
        return (yield from answer) if isinstance(answer, GeneratorType) else answer

    def _refuse_write_for_fault(self, only_reads: Callable[[], bool]) -> None:
        """Ends a written case whose fault needs a result that only a write could give."""
        stub, blocker = self.choice.fault, self.context.blocker
        if stub is None or (blocker and not blocker.as_written):
            return
        if only_reads() or self.context.policy.consents(self.choice.answer):
            return
        reason = msg(
            "fault_needs_real_write",
            'the "{fault}" fault needs a result, and {call} would have to run for real to give one\n'
            'Give the stub "returns", or let the real call give it with "forward: true".',
            fault=stub.fault,
            call=self.step.name,
        )
        if self.step.kind == "tool":
            reason += " " + mark_as_read(self.step.name)
        raise self._stop("stub", reason, stub)


class RequestCall(InterceptedCall):
    """A call that goes over HTTP, to a model or a service."""

    sent: HttpRequest

    def run(self) -> CallFlow[Outcome]:
        try:
            yield from self._hold("before")
            outcome: Outcome = yield from self._decide()
        except BaseException as error:
            self._failed(error)
            raise
        if isinstance(outcome, NetworkFailure):
            self.recorder.finish(self.step, error=outcome.kind, served_by=self.served_by)
        if self.context.pace is None:
            # A real response is streamed as it comes, unless a scheduler wants to hold it.
            return (yield from metered(self.context.meter, self.recorder, self.step, outcome))
        outcome = yield from self._fetch(outcome)
        yield from self._hold("after")
        return outcome

    def disconnect(self, kind: FailureKind) -> NetworkFailure:
        self.served_by = "fault"
        return NetworkFailure(kind, self.stub.seconds)

    def _decide(self) -> CallFlow[Any]:
        yield from self._choose_stubs(self.step)
        return (yield from self._answer())

    def _fetch(self, outcome: Outcome) -> CallFlow[HttpResponse | NetworkFailure]:
        """Gets a real response in hand before the agent has any of it."""
        if not isinstance(outcome, Forward):
            return outcome
        yield from metered(self.context.meter, self.recorder, self.step, outcome)
        with outcome.reporting_failure():
            response: HttpResponse = yield RunReal(call_site.get(), (outcome.request,))
        outcome.report(response)
        return response

    def _failed(self, error: BaseException) -> None:
        # Clients quote the URL in their errors, and its query may hold a key.
        query = urlsplit(self.sent.url).query
        text = describe_exception(error).replace(f"?{query}", "") if query else describe_exception(error)
        self.recorder.finish(self.step, error=text, served_by=self.served_by)
