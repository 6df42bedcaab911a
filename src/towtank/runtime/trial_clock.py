"""A trial's time limit, and how much of it the agent has used."""

import asyncio
import contextvars
import math
from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar

from msgspec import Struct, field

from towtank.core.sentences import Text, msg
from towtank.runtime.recorder import Recorder
from towtank.runtime.starvation import StarvationMeter

Alarm = Callable[[], object]
NOTABLE_BLOCK = 1.0
_SHORTEST_WAIT = 0.02


class Alarms:
    """The time limits of one loop's trials in flight. Few ever fall due, so one timer serves them all."""

    def __init__(self) -> None:
        self._due: dict[Alarm, float] = {}
        self._timer_at = math.inf

    def set(self, loop: asyncio.AbstractEventLoop, seconds: float, alarm: Alarm) -> None:
        now = loop.time()
        self._due[alarm] = due = now + seconds
        if due < self._timer_at:
            self._wake_at(loop, due)
        elif self._timer_at < now:
            # The watchdog may have put the timer off.
            self._wake_at(loop, now)

    def cancel(self, alarm: Alarm) -> None:
        self._due.pop(alarm, None)

    def _wake_at(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        self._timer_at = when
        loop.call_at(when, self._ring, loop, when, context=contextvars.Context())

    def _ring(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        if when != self._timer_at:
            return
        self._timer_at, now = math.inf, max(when, loop.time())
        for alarm in [alarm for alarm, due in self._due.items() if due <= now]:
            del self._due[alarm]
            loop.call_soon(alarm)
        if self._due:
            self._wake_at(loop, min(self._due.values()))


@lru_cache(maxsize=1)
def _alarms_of(loop: asyncio.AbstractEventLoop) -> Alarms:
    """Only the latest loop's are kept. Those of another go on ringing, since its timer holds them."""
    return Alarms()


class TrialClock(Struct, eq=False):
    """A trial's stopwatch. It runs while a turn is with the agent, and excuses the time that others block the loop."""

    blocked: ClassVar[float] = 0.0
    """Seconds for which the watchdog has seen the loop blocked, in the whole process."""

    recorder: Recorder
    """A weak proxy, since the recorder holds the clock through its context."""
    limit: float
    starvation: StarvationMeter | None = None
    """With one, the time that the process loses to a busy machine is excused too."""
    own_blocks: float = 0.0
    block_warnings: tuple[Text, ...] = ()
    """The warnings about its own blocks, which give way to the failure if one lasts to the limit."""
    break_locks: Callable[[], None] | None = None
    """Set for a trial that has the agent to itself, so that no other can be relying on them."""
    turns: dict[int, Callable[[int], None]] = field(default_factory=dict)
    """Those that are with the agent, by number, each with what to call if the time runs out."""
    _alarms: Alarms | None = None
    _used: float = 0.0
    _excused: float = 0.0
    _used_from: float = 0.0
    _excused_from: float = 0.0
    _starved_from: float | None = None

    def used(self) -> float:
        return self._used + self.recorder.elapsed() - self._used_from if self.turns else self._used

    def left(self) -> float:
        left = self.limit + self._excused - self._used
        if self.turns:
            left += self.blocked - self.own_blocks - self._excused_from
            left -= self.recorder.elapsed() - self._used_from
        if self.starvation is None or self._starved_from is None:
            return left
        if left <= 0:
            self.starvation.update()
        return left + self.starvation.seconds - self._starved_from

    def is_up(self, blocked_for: float) -> bool:
        """For code that blocks the loop. Outside a turn, it gets the whole limit again."""
        return self.left() <= 0 if self.turns and not self.recorder.over else blocked_for >= self.limit

    def start(self, loop: asyncio.AbstractEventLoop, turn: int, time_out: Callable[[int], None]) -> None:
        """`time_out` gets the turn's number if the time runs out before `stop`. Turns that overlap share one alarm."""
        if not self.turns:
            if self.starvation and self._starved_from is None:
                self._starved_from = self.starvation.seconds
            self._used_from, self._excused_from = self.recorder.elapsed(), self.blocked - self.own_blocks
            self._alarms = _alarms_of(loop)
            self._alarms.set(loop, self.left(), self._when_due)
        self.turns[turn] = time_out

    def reset(self) -> None:
        """Between turns. The next one has the whole limit."""
        self._used = self._excused = 0.0
        self._starved_from = None

    def stop(self, turn: int) -> None:
        del self.turns[turn]
        if not self.turns:
            assert self._alarms
            self._alarms.cancel(self._when_due)
            self._used += self.recorder.elapsed() - self._used_from
            self._excused += self.blocked - self.own_blocks - self._excused_from
            if self._excused >= NOTABLE_BLOCK:
                self.recorder.warn(
                    msg(
                        "loop_blocked_by_other_code",
                        "other code blocked the event loop meanwhile, so this trial's times are too long",
                    )
                )

    def _when_due(self) -> None:
        """For the alarm, which was set before any of the time was excused. The earliest turn gets the blame."""
        if not self.turns or self.recorder.over:
            return
        if (left := self.left()) > 0:
            asyncio.get_running_loop().call_later(max(left, _SHORTEST_WAIT), self._when_due)
        else:
            turn, time_out = next(iter(self.turns.items()))
            time_out(turn)
