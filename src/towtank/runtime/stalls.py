"""Tells an agent's pause after a fault from the time that its thread spent on work, or waiting for a processor."""

import threading
import weakref
from typing import NamedTuple

from towtank.core.trace import Step
from towtank.runtime.recorder import Recorder
from towtank.runtime.starvation import seconds_idle

SHORTEST_PAUSE = 0.025


class _FaultedCall(NamedTuple):
    """A call that a fault struck, with the reading of its thread's `seconds_idle`."""

    recorder: weakref.ref[Recorder]
    step: int
    idle_from: float


class _Thread(threading.local):
    """What is known of the running thread."""

    last_call: _FaultedCall | None = None
    """None unless it was struck."""


_thread = _Thread()


def note_stall(recorder: Recorder, step: Step, *, is_struck: bool) -> None:
    """Call it in the thread that begins a call.

    If a stall has passed for a pause since its last call, that one gets the seconds as the fact `stalled`.
    """
    last, _thread.last_call = _thread.last_call, None
    if not (last or is_struck):
        return
    reading = seconds_idle()
    if is_struck:
        _thread.last_call = _FaultedCall(weakref.ref(recorder), step.id, reading)
    if last and last.recorder() is recorder:
        struck, idle = recorder.steps[last.step - 1], max(reading - last.idle_from, 0.0)
        if struck.end is None or step.start is None or struck.fact("backoff"):
            return
        gap = step.start - struck.end
        if gap >= max(SHORTEST_PAUSE, 2 * idle):
            recorder.note(struck, stalled=round(gap - idle, 6))
