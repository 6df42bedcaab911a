"""Call flows: an intercepted call is decided once, as a generator, and run by blocking or async code alike.

A flow yields what it needs done: a `Wait`, or `RunReal` to get the real result or exception.
"""

import asyncio
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple, TypeVar, cast

from msgspec import Struct, field

from towtank.core.errors import TrialOver
from towtank.protocols.http import HttpRequest, HttpResponse
from towtank.runtime.recorder import TRIAL_ENDED, CallSite, Recorder, at_call_site

T = TypeVar("T")
FailureKind = Literal["timeout", "refused"]


class NetworkFailure(Struct):
    """A failed connection, for which a hook raises its own library's exception."""

    kind: FailureKind
    seconds: float | None = None
    """How long a timeout lasts on a real socket."""


class Forward(Struct):
    """The order to send this request, hand the response on as it arrives, and then report how it ended."""

    request: HttpRequest
    on_response: list[Callable[[HttpResponse], None]] = field(default_factory=list)
    on_error: list[Callable[[BaseException], None]] = field(default_factory=list)

    def report(self, ending: HttpResponse | BaseException) -> None:
        """Only the first report counts. The listener that was added last is nearest the network, and hears first."""
        listeners: list[Any] = self.on_error if isinstance(ending, BaseException) else self.on_response
        self.on_response, self.on_error = [], []
        for listener in reversed(listeners):
            listener(ending)

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.report(error)
            raise


Outcome = HttpResponse | NetworkFailure | Forward


class Wait(NamedTuple):
    """A pause that lasts for `seconds`, or until `released` is done. The end of the trial cuts it short."""

    recorder: Recorder
    seconds: float | None = None
    released: Future[Any] | None = None
    on_start: Callable[[], object] | None = None
    never_blocks: asyncio.AbstractEventLoop | None = None
    """A blocking call on this loop does not wait at all, since what would release it runs there."""


class RunReal(NamedTuple):
    """The order to run the tool's own code, or to fetch a whole response with the agent's client, at this call site."""

    inside: CallSite | None
    arguments: tuple[Any, ...] = ()


Need = Wait | RunReal
CallFlow = Generator[Need, Any, T]


def run_flow(flow: CallFlow[T], real: Any = None) -> T:
    """`real` is the function that a `RunReal` calls."""
    resume: Callable[[Any], Need] = flow.send
    value: Any = None
    while True:
        try:
            need = resume(value)
        except StopIteration as done:
            return cast("T", done.value)
        try:
            if isinstance(need, Wait):
                value = _block(need)
            else:
                with at_call_site(need.inside):
                    value = real(*need.arguments)
            resume = flow.send
        except BaseException as error:
            resume, value = flow.throw, error


async def run_flow_async(flow: CallFlow[T], real: Any = None) -> T:
    resume: Callable[[Any], Need] = flow.send
    value: Any = None
    while True:
        try:
            need = resume(value)
        except StopIteration as done:
            # A real call would give other tasks a turn, and so must one that is answered at once.
            await asyncio.sleep(0)
            return cast("T", done.value)
        try:
            if isinstance(need, Wait):
                value = await _pause(need)
            else:
                with at_call_site(need.inside):
                    value = await real(*need.arguments)
            resume = flow.send
        except BaseException as error:
            resume, value = flow.throw, error


def _wake_on(wait: Wait, wake: Callable[[], object]) -> None:
    if wait.on_start:
        wait.on_start()
    wait.recorder.when_over(wake)
    if wait.released is not None:
        wait.released.add_done_callback(lambda _: wake())


def _block(wait: Wait) -> Any:
    if wait.never_blocks is None or wait.never_blocks is not asyncio._get_running_loop():
        woken = threading.Event()
        _wake_on(wait, woken.set)
        woken.wait(wait.seconds)
    if wait.recorder.over:
        raise TrialOver(TRIAL_ENDED)


async def _pause(wait: Wait) -> Any:
    loop, woken = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(woken.set)

    _wake_on(wait, wake)
    with suppress(TimeoutError):
        async with asyncio.timeout(wait.seconds):
            await woken.wait()
    if wait.recorder.over:
        raise TrialOver(TRIAL_ENDED)
