"""The load generator, which starts trials for a set time: as fast as they end, or at a set rate."""

import asyncio
import heapq
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from towtank.analysis.statistics import as_written
from towtank.commands.load.tally import VariantTally
from towtank.core.fault import times_out
from towtank.core.result import TrialResult
from towtank.core.sentences import msg
from towtank.core.trace import Step
from towtank.core.verdict import Verdict
from towtank.engine.preparation import PreparedCase
from towtank.engine.runner import play
from towtank.engine.trial import Trial
from towtank.intercept.flow import CallFlow, Wait
from towtank.runtime.recorder import Recorder

_LEFT_SCRIPT = msg(
    "script_left_under_load",
    'after a fault the agent asked the model more than its script holds. Give the case "stand_in: true".',
)
GRACE = 1.0
"""How long after the end an arrival that was due may still start, when only towtank was late."""


class LoadGenerator:
    """Starts trials for `duration` seconds, in a closed or an open loop, and counts them in `tally`."""

    def __init__(self, cases: Sequence[PreparedCase], tally: VariantTally, duration: float) -> None:
        self._trials = by_weight(cases)
        self._tally, self._duration = tally, duration
        self._began = time.perf_counter()
        self._in_flight = 0

    @property
    def _now(self) -> float:
        return time.perf_counter() - self._began

    async def closed(self) -> None:
        """Each place in flight starts its next trial when the last has ended."""

        async def user() -> None:
            await self._one()
            while self._now < self._duration:
                await self._one()

        async with asyncio.TaskGroup() as users:
            for _ in range(self._tally.limit):
                users.create_task(user())

    async def open(self, rate: float) -> None:
        """Trials arrive on time however slow the agent is. The queue is only a number: the next arrival's."""
        tally, places = self._tally, asyncio.Semaphore(self._tally.limit)
        arrivals = math.ceil(as_written(rate) * as_written(self._duration))
        blocked_until = -1.0
        async with asyncio.TaskGroup() as running:
            for number in range(arrivals):
                planned = number / rate
                await asyncio.sleep(max(planned - self._now, 0))
                is_full = places.locked()
                if not await self._take(places):
                    tally.dropped = arrivals - number
                    break
                blocked_until = self._now if is_full else blocked_until
                if planned <= blocked_until:
                    tally.queued += 1
                else:
                    tally.longest_lag = max(tally.longest_lag, self._now - planned)
                running.create_task(self._one(planned)).add_done_callback(lambda _: places.release())
        tally.seconds = max(tally.seconds, self._duration)

    async def _take(self, places: asyncio.Semaphore) -> bool:
        if self._now > self._duration + GRACE:
            return False
        try:
            # A free place is taken without waiting, so also when the time is up.
            async with asyncio.timeout(self._duration - self._now):
                return await places.acquire()
        except TimeoutError:
            return False

    async def _one(self, planned: float | None = None) -> None:
        waited = 0.0 if planned is None else max(self._now - planned, 0)
        self._in_flight += 1
        self._tally.peak = max(self._tally.peak, self._in_flight)
        try:
            result, held = await _run_trial(*next(self._trials))
            self._tally.add(result, waited)
            self._tally.held_seconds += held
        finally:
            self._in_flight -= 1
            self._tally.seconds = self._now
        # A trial that ends before it waits for anything must not starve the others.
        await asyncio.sleep(0)


def by_weight(cases: Sequence[PreparedCase]) -> Iterator[tuple[PreparedCase, int]]:
    """Endless trials with their numbers. Each case comes as often as its weight says, evenly spread."""
    due = [(0.5 / prepared.case.weight, place, 1) for place, prepared in enumerate(cases)]
    heapq.heapify(due)
    while True:
        _, place, number = due[0]
        heapq.heapreplace(due, ((number + 0.5) / cases[place].case.weight, place, number + 1))
        yield cases[place], number


async def _run_trial(prepared: PreparedCase, number: int) -> tuple[TrialResult, float]:
    """Under load a trial need not meet every fault. Also gives the seconds for which it was kept from the agent."""
    began = time.perf_counter()
    async with prepared.loaded.sharing if prepared.case.shared_agent else nullcontext():
        trial = Trial(prepared, number)
        # A pace makes the gateway buffer real responses, so it is set only where it is needed.
        if any(times_out(stub.fault) for stub in trial.context.table.stubs):
            trial.context.pace = _RealTime(trial.recorder)
        await play(trial)
    played = time.perf_counter() - began
    problems = trial.recorder.problems
    problems[:] = [problem for problem in problems if problem.code != "fault_never_fired"]
    if any(step.fact("fault") for step in trial.recorder.steps):
        problems[:] = filter(None, map(_after_fault, problems))
    result = trial.result(await trial.evaluate())
    return result, 0.0 if prepared.case.simulated_user else max(played - result.duration, 0)


def _after_fault(problem: Verdict) -> Verdict | None:
    """A script is written for the way without faults. The checks say whether another way is good enough."""
    if problem.check != "script" or problem.status != "fail":
        return problem
    ran_out = problem.step is not None
    return problem.replace(status="error", reason=_LEFT_SCRIPT) if ran_out else None


class _RealTime:
    """Waits out what a fault only put on the trial's clock.

    Otherwise a timeout would hold no place in flight, and the agent's own deadline around the call could never fire.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._began: dict[int, float] = {}

    def __call__(self, step: Step, moment: str) -> CallFlow[None]:
        if moment == "before":
            self._began[step.id] = time.perf_counter()
        elif times_out(step.fact("fault")) and step.start is not None and step.end is not None:
            skipped = step.end - step.start - (time.perf_counter() - self._began[step.id])
            if skipped > 0:
                self._recorder.skip(-skipped)
                yield Wait(self._recorder, skipped)
