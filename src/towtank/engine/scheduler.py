"""The scheduler, which holds a case's turns at their calls and lets them go in the order of its `schedule`."""

import asyncio
import functools
import linecache
import re
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from towtank.core.sentences import Text, lines, msg
from towtank.core.suite import Case
from towtank.core.trace import Step
from towtank.core.turn_graph import TOGETHER, Move, names_in, turns_named
from towtank.engine.loop import user_frame
from towtank.intercept.flow import CallFlow, Wait, run_flow_async
from towtank.patching.event_loop import ready_contexts, timer_contexts
from towtank.runtime.imports import place_of
from towtank.runtime.recorder import Recorder, TurnState, call_site

LOCK_PATIENCE = 0.03
"""Seconds in which no thread moved, and none slept or read."""
PATIENCE = 1.0
"""Seconds after which a turn that still sleeps, reads or moves is taken to be waiting too."""
SERVICE_PATIENCE = 0.4
"""Seconds of a service's silence, which is all that can be seen of a wait there."""
_FEWEST_LOOKS = 8
"""On a busy machine, time passes without the agent having had any of it."""
_ENDS_BY_ITSELF = re.compile(r"sleep\(|recv|\.read\w*\(|select\(|poll\(|connect\(|execute\w*\(|waitpid\(")
REPLIED, BLOCKED = msg("place_at_reply", "its reply"), msg("place_at_wait", "a wait for another turn")
_POLL = 0.003


class _Hold(NamedTuple):
    """A turn that is kept waiting: at its start, or before or after a call."""

    released: Future[None]
    step: Step | None = None
    moment: str = ""

    @property
    def is_before_tool(self) -> bool:
        return self.step is not None and self.step.kind != "model" and self.moment == "before"

    def describe(self) -> Text:
        if self.step is None:
            return ""
        if self.step.kind == "model":
            return msg("place_at_model_call", "a model call")
        if self.moment == "before":
            return msg("place_at_call", "the call of {name}", name=self.step.name)
        return msg("place_at_result", "the result of {name}", name=self.step.name)


class Scheduler:
    """Makes one trial's moves. A move lets a turn run to its next hold, its reply, or a wait for a held turn."""

    def __init__(self, case: Case, recorder: Recorder, *, in_process: bool) -> None:
        assert case.graph and case.schedule is not None
        self.moves: list[Move] = []
        self.states: dict[int, TurnState] = {}
        """Those of the turns that have begun."""
        self._case, self._recorder, self._in_process = case, recorder, in_process
        self._needs, self._written = case.graph.needs, list(case.schedule)
        self._holds: dict[int, list[_Hold]] = {number: [] for number in self._needs}
        self._finished: set[int] = set()
        self._blocked: set[int] = set()
        self._lock = threading.Lock()
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._changed_at = time.monotonic()
        recorder.when_over(self._note_change)

    async def wait_to_start(self, number: int) -> None:
        """Raises `TrialOver`."""
        await run_flow_async(self._held(number, _Hold(Future())))

    def pace(self, step: Step, moment: str) -> CallFlow[None]:
        # Only a real tool or service changes anything between the two moments, so other calls are held once.
        if moment == "before" or (step.kind != "model" and step.served_by == "live"):
            yield from self._held(step.turn, _Hold(Future(), step, moment))

    def finish(self, number: int) -> None:
        with self._lock:
            self._finished.add(number)
        self._release(number)
        self._mark_blocked(is_held=False)
        self._note_change()

    async def run(self) -> None:
        while len(self._finished) < len(self._needs) and not self._recorder.over:
            await self._settle()
            if self._recorder.over:
                return
            if self.moves and not self.moves[-1].reached:
                self.moves[-1] = self.moves[-1]._replace(reached=tuple(map(self._place, self.moves[-1].turns)))
            if ready := [number for number, holds in self._holds.items() if holds]:
                chosen = self._choose(ready)
                self.moves.append(Move(tuple(chosen), tuple(ready), tuple(map(self._place, chosen))))
                for number in chosen:
                    self._release(number)
                self._changed_at = time.monotonic()

    def deadlock(self, limit: float) -> Text:
        """Asked at the time limit. It is empty if the turns were only slow."""
        stuck = self._running()
        is_quiet = time.monotonic() - self._changed_at > min(1.0, limit / 3)
        if not stuck or not is_quiet or self._awaits_model(stuck) or any(self._holds.values()):
            return ""
        names = [self._case.turns[n - 1].id or msg("turn_number", "turn {number}", number=n) for n in stuck]
        reason = msg(
            "turns_deadlocked",
            "no call was held any more, but {turns} stood still until the limit of {limit:g} s",
            turns=_all_of(names),
            limit=limit,
        )
        places = _waiting_places(self._recorder) if self._in_process else []
        return lines(reason, msg("waiting_at", "waiting at {places}", places=_all_of(places))) if places else reason

    def _held(self, number: int, hold: _Hold) -> CallFlow[None]:
        def arrive() -> None:
            with self._lock:
                if number in self._finished or number not in self._holds:
                    # Work that goes on after its turn's reply has no place in the order.
                    hold.released.set_result(None)
                    return
                self._holds[number].append(hold)
                self._blocked.discard(number)
                if state := self.states.get(number):
                    state.is_held = True
            self._note_change()

        try:
            yield Wait(self._recorder, released=hold.released, on_start=arrive, never_blocks=self._loop)
        finally:
            # The agent may give up on a held call.
            with self._lock:
                self._holds.get(number, [])[:] = [other for other in self._holds.get(number, []) if other is not hold]

    def _release(self, number: int) -> None:
        with self._lock:
            holds, self._holds[number] = self._holds[number], []
            if state := self.states.get(number):
                state.is_held = False
        for hold in holds:
            hold.released.set_result(None)

    def _mark_blocked(self, *, is_held: bool) -> None:
        """To the gateway, a turn that waits for another is as quiet as a held one, until that other has ended."""
        with self._lock:
            for number in self._blocked & self.states.keys() - self._finished:
                self.states[number].is_held = is_held or bool(self._holds[number])

    def _choose(self, ready: list[int]) -> list[int]:
        """A written move that cannot be made is passed over: a lock may rule the order out, and that is no fault."""
        while self._written:
            if self._written[0] == TOGETHER:
                # Those that have come to a tool wait for the rest, so that the tools overlap.
                return [n for n in ready if not any(hold.is_before_tool for hold in self._holds[n][:])] or ready
            chosen = set()
            for name in names_in(self._written.pop(0)):
                chosen.update([number for number in turns_named(name, self._case.turns) if number in ready][:1])
            if chosen:
                return sorted(chosen)
        last = self.moves[-1].turns[0] if self.moves else 0
        return [last if last in ready else ready[0]]

    async def _settle(self) -> None:
        """Until no turn can go further by itself."""
        detector = BlockDetector(self._recorder, in_process=self._in_process)
        while not self._recorder.over:
            self._changed.clear()
            running = self._running()
            if not running and not self._expects_parallel_calls():
                return
            may_be_blocked = any(self._holds.values()) and not self._awaits_model(running)
            if may_be_blocked and detector.has_lasted(was_blocked=self._blocked.issuperset(running)):
                self._blocked = set(running)
                self._mark_blocked(is_held=True)
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL if any(self._holds.values()) else 0.05):
                    await self._changed.wait()
                detector.restart()

    def _running(self) -> list[int]:
        with self._lock:
            begun = (number for number, needs in self._needs.items() if self._finished.issuperset(needs))
            return [number for number in begun if number not in self._finished and not self._holds[number]]

    def _awaits_model(self, numbers: list[int]) -> bool:
        return any(s.kind == "model" and s.end is None and s.turn in numbers for s in self._recorder.steps[:])

    def _expects_parallel_calls(self) -> bool:
        """Whether a turn that has just moved is held at only some of the calls that one reply asked for."""
        steps = self._recorder.steps[:]
        for number in self.moves[-1].turns if self.moves else ():
            held = [hold.step for hold in self._holds[number][:] if hold.step]
            asking = steps[held[0].parent - 1] if held and held[0].parent else None
            if asking and asking.kind == "model":
                begun = [step for step in steps if step.parent == asking.id]
                is_inside = sum(step.end is None for step in begun) > sum(step.end is None for step in held)
                if is_inside or len(begun) < len((asking.output or {}).get("tool_calls") or ()):
                    return True
        return False

    def _place(self, number: int) -> Text:
        if holds := self._holds[number][:]:
            return holds[0].describe()
        return REPLIED if number in self._finished else BLOCKED

    def _note_change(self) -> None:
        self._changed_at = time.monotonic()
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._changed.set)


class BlockDetector:
    """Tells a turn that waits for another from one that is only busy.

    A wrong guess costs no correctness: the turn runs on beside the next one, as it could on a server.
    """

    def __init__(self, recorder: Recorder, *, in_process: bool) -> None:
        self._recorder, self._in_process = recorder, in_process
        self._seen: object = None
        self.restart()

    def restart(self) -> None:
        self._began = self._still_since = time.monotonic()
        self._looks = self._still_looks = 0

    def has_lasted(self, *, was_blocked: bool) -> bool:
        """Call again and again, on the loop. Turns that were blocked before the last move get less patience."""
        now = time.monotonic()
        self._looks += 1
        if not self._in_process:
            patience = 2 * LOCK_PATIENCE if was_blocked else SERVICE_PATIENCE
            return now - self._began > patience and self._looks > patience / LOCK_PATIENCE * 4
        frames = _agent_frames()
        seen = [(id(frame), frame.f_lasti) for frame in frames]
        if seen != self._seen or any(map(_ends_by_itself, frames)) or self._has_async_work():
            self._seen, self._still_since, self._still_looks = seen, now, 0
            # An agent may poll for a lock, and so never be still.
            return now - self._began > (4 * LOCK_PATIENCE if was_blocked else PATIENCE) and self._looks > _FEWEST_LOOKS
        self._still_looks += 1
        return now - self._still_since > LOCK_PATIENCE and self._still_looks > _FEWEST_LOOKS

    def _has_async_work(self) -> bool:
        """Whether a task of the trial is ready, or has a timer that is soon due."""
        loop = asyncio.get_running_loop()
        sites = (context.get(call_site) for context in ready_contexts(loop) + timer_contexts(loop, PATIENCE))
        return any(at and at.recorder is self._recorder for at in sites)


def _all_of(parts: Sequence[Text]) -> Text:
    return functools.reduce(lambda one, other: msg("one_and_other", "{one} and {other}", one=one, other=other), parts)


def _agent_frames() -> list[FrameType]:
    """The innermost frame of each thread that may work for a turn."""
    frames, own = sys._current_frames(), threading.current_thread()
    workers = (
        t for t in threading.enumerate() if t is not own and t.name.startswith(("towtank-", "ThreadPool", "Any"))
    )
    return [frames[thread.ident] for thread in workers if thread.ident in frames]


def _ends_by_itself(frame: FrameType) -> bool:
    return bool(_ENDS_BY_ITSELF.search(linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)))


def _waiting_places(recorder: Recorder) -> list[str]:
    """The innermost line of the user's own code in each waiting thread and task. Call it on the loop."""
    stacks = [[each for each, _ in traceback.walk_stack(frame)] for frame in _agent_frames()]
    for task in asyncio.all_tasks():
        stack = []
        awaited: Any = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            stack.append(frame)
            awaited = getattr(awaited, "cr_await", None)
        if stack and getattr(getattr(stack[0].f_locals.get("self"), "at", None), "recorder", None) is recorder:
            stacks.append(stack[::-1])
    return sorted({place_of(frame) for frame in map(user_frame, stacks) if frame})
