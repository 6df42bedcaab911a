"""Back-off without the wait, for a case with `fast_forward: true`.

The first sleep after a failed call, in the code that made the call or waited for it, moves the trial's clock on and
returns at once. So do the further sleeps of a back-off that polls the clock, and one long sleep between two calls, such
as a rate limiter's. The trial's own code then reads every clock that much later, and its timers fall due that much
sooner, so that it keeps its deadlines. Whenever that might change what the agent does, the sleep is real.
So is a wait in another process, on an `Event`, or under an anyio deadline.
"""

import asyncio
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from towtank.analysis.calls import CALL_KINDS, asks_again, lacks_result, outermost_tool
from towtank.core.trace import Step
from towtank.patching.event_loop import hasten_timers, movable_timers
from towtank.runtime.recorder import Recorder, call_site

_Worker = tuple[int, asyncio.Task[Any] | None]
"""A thread, and the task that it is running."""
_pool_work = threading.local()
_SHORTEST_PAUSE = 2.0
"""Seconds. With no failure before it, a shorter sleep may well be a wait for some work of the agent's own."""


class _Caller(NamedTuple):
    """Code that made a call, or that handed the work which made it to a thread pool."""

    worker: _Worker
    others: set[asyncio.Task[Any]]
    """One of these made its task, if the call was given a task of its own."""
    returned: threading.Event | None = None
    """Set once the pool has done that work."""

    def has_returned_to(self, worker: _Worker) -> bool:
        thread, task = self.worker
        if thread != worker[0] or (self.returned and not self.returned.is_set()):
            return False
        return task is worker[1] or (task is not None and task.done() and worker[1] in self.others)


class _Call(NamedTuple):
    """A call, and who may back off from it or pause after it."""

    step: Step
    callers: list[_Caller]
    """From the one that made the call outwards."""
    slept: dict[_Worker, int]
    """How often the clock had been read, at each one's last sleep."""


class FastForward:
    """The skipped waits of one trial."""

    def __init__(self, recorder: Recorder) -> None:
        self.ahead = 0.0
        self.clock_reads = 0
        self._recorder = recorder
        self._struck: dict[_Worker, _Call] = {}
        self._latest: _Call | None = None
        self._pollers: set[_Worker] = set()
        """Those that also sleep when nothing has failed, as a heartbeat does."""

    def note_call(self, step: Step, *, is_struck: bool) -> None:
        """Call it in the thread and task that made the call."""
        self._latest = _Call(step, _callers(), {})
        if is_struck:
            self._struck.pop(_worker(), None)
            self._struck[_worker()] = self._latest

    def skip(self, seconds: Any, *, is_async: bool) -> float:
        """Returns how much of this sleep has been dealt with."""
        if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
            return 0.0
        recorder = self._recorder
        with recorder.lock:
            if recorder.over:
                return 0.0
            if step := self._backs_off_from(_worker()):
                recorder.note(step, backoff=step.fact("backoff", 0) + seconds)
            elif not (step := self._pauses_after(_worker())):
                self._pollers.add(_worker())
                return 0.0
            elif seconds < _SHORTEST_PAUSE:
                return 0.0
            skipped = self._hasten_timers(step, seconds) if is_async else seconds
            recorder.skip(skipped)
            self.ahead += skipped
            return skipped

    def _backs_off_from(self, worker: _Worker) -> Step | None:
        for maker, struck in reversed(self._struck.items()):
            step = self._recorder.steps[struck.step.id - 1]
            if not (any(each.has_returned_to(worker) for each in struck.callers) and self._is_unmended(step)):
                continue
            if worker in struck.slept:
                is_polling = self.clock_reads > struck.slept[worker] and not self._has_call_beside(step)
                if not is_polling or (worker != maker and worker in self._pollers):
                    return None
            struck.slept[worker] = self.clock_reads
            return step
        return None

    def _pauses_after(self, worker: _Worker) -> Step | None:
        """The latest call, if this is its caller's first sleep since, and the trial has nothing else under way."""
        latest, steps = self._latest, self._recorder.steps
        if latest is None or worker in latest.slept:
            return None
        if any(step.kind in CALL_KINDS and step.end is None and not step.inferred for step in steps):
            return None
        if worker in self._pollers or not any(each.has_returned_to(worker) for each in latest.callers):
            return None
        latest.slept[worker] = self.clock_reads
        return steps[latest.step.id - 1]

    def _is_unmended(self, step: Step) -> bool:
        """Whether it failed, and the agent has not gone on since. A sibling request to a model does not count."""
        if step.end is None or not lacks_result(step):
            return False
        later = (s for s in self._recorder.steps[step.id :] if s.kind in CALL_KINDS and s.session == step.session)
        since = (s for s in later if (s.start or 0) > step.end)
        return all(s.kind == step.kind == "model" and not asks_again(s, step) for s in since)

    def _has_call_beside(self, step: Step) -> bool:
        """One that is still in flight takes real time, which a wait or a timer may be for."""
        steps = self._recorder.steps
        running = (s for s in steps if s.kind in CALL_KINDS and s.end is None and not s.inferred)
        return any(outermost_tool(s, steps).id != outermost_tool(step, steps).id for s in running)

    def _hasten_timers(self, step: Step, seconds: float) -> float:
        """Such as that of a `wait_for`, which must fire when it would have. Returns the time until the first does."""
        loop, recorder = asyncio.get_running_loop(), self._recorder
        timers = movable_timers(loop, lambda context: getattr(context.get(call_site), "recorder", None) is recorder)
        if timers is None or (timers and self._has_call_beside(step)):
            return 0.0
        skipped = max(0.0, min([seconds, *(timer.when() - loop.time() for timer in timers)]))
        hasten_timers(loop, timers, skipped)
        return skipped


def noting_submitter(work: Callable[..., Any]) -> Callable[..., Any]:
    """For a thread pool's work. A blocking SDK is often called so, and the back-off then comes from the submitter."""
    returned, (submitter, *outer) = threading.Event(), _callers()

    def run(*args: Any, **kwargs: Any) -> Any:
        _pool_work.submitters = submitter._replace(returned=returned), *outer
        try:
            return work(*args, **kwargs)
        finally:
            _pool_work.submitters = ()
            returned.set()

    return run


def _callers() -> list[_Caller]:
    worker = _worker()
    return [_Caller(worker, asyncio.all_tasks() if worker[1] else set()), *getattr(_pool_work, "submitters", ())]


def _worker() -> _Worker:
    try:
        return threading.get_ident(), asyncio.current_task()
    except RuntimeError:
        return threading.get_ident(), None
