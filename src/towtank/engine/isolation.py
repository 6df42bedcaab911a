"""Keeps what one trial leaves in the agent from reaching another."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from types import CellType
from typing import TYPE_CHECKING, Any

from towtank.core.agent import Driver
from towtank.core.sentences import Text, msg
from towtank.core.stub import ANY_TOOL
from towtank.core.suite import Case
from towtank.core.values import as_text
from towtank.core.verdict import Verdict
from towtank.drivers.shared_state.snapshot import Snapshot
from towtank.engine.carry_over import CarryOverDetector, detector_for, factory_advice
from towtank.runtime.threads import anything_running

if TYPE_CHECKING:
    from towtank.drivers.shared_state.kept_state import KeptState

UNWINDING_TIME = 0.3


class Isolation:
    """Decides which of a suite's trials may overlap, and puts the agent's state back between them.

    An agent that keeps a conversation gets one trial at a time. With a cache or a counter, only trials that may meet
    there are kept apart. Any other agent's trials run side by side.

    It decides before the first trial, because running a spoiled trial again would repeat its real calls.
    """

    def __init__(self, driver: Driver, tools: Callable[[], Collection[str]]) -> None:
        self._driver, self._tools = driver, tools
        self.notices: list[Text] = []
        """They are about the agent, so suites that share it give the same."""
        self.lock = SharedExclusiveLock()
        self._entry = asyncio.Lock()
        self._asked: set[object] = set()
        """What the trials since the caches were last put back may have stored."""
        self._counted: dict[object, str] = {}
        """What they may have counted, and for which case."""
        self._put_back_caches: Callable[[], None] | None = None
        self._unsettled: Snapshot | None = None
        """That of a trial whose agent may have written more after it was put back."""
        self._left_by_sharers: Snapshot | None = None
        self._trials_alone = 0

    @cached_property
    def kept(self) -> "KeptState":
        from towtank.drivers.shared_state.kept_state import find_kept_state

        return find_kept_state(self._driver, self._tools())

    @cached_property
    def detector(self) -> CarryOverDetector | None:
        return detector_for(self._driver, self.kept.own_words) if self._driver.entries else None

    @cached_property
    def runs_alone(self) -> bool:
        return bool(self._driver.entries and self.kept.shared)

    @cached_property
    def has_caches(self) -> bool:
        return bool(self._driver.entries and (self.kept.caches or self.kept.counters))

    def save(self) -> Callable[[], None]:
        """Gives the function that puts back all that a trial may leave for another."""
        if self.runs_alone:
            return self._snapshot().restore
        if not self.has_caches:
            return lambda: None
        caches, counts = Snapshot(self.kept.caches), [_saved(*counter) for counter in self.kept.counters]

        def put_back() -> None:
            for restore in (caches.restore, *counts):
                restore()

        return put_back

    def _snapshot(self) -> Snapshot:
        return Snapshot([*self._driver.roots, *self.kept.holders], self.kept.harmless)

    @asynccontextmanager
    async def alone(self, case: Case) -> AsyncIterator[Snapshot]:
        """Gives the agent's state from before the trial, which is put back at the end."""
        async with self.lock.alone():
            self.restore()
            is_scheduled = case.schedule is not None
            before = self._unsettled = Snapshot(self._driver.roots) if is_scheduled else self._snapshot()
            is_sharer = case.shared_agent and not is_scheduled
            if is_sharer and self._left_by_sharers:
                self._left_by_sharers.restore()
            if not (is_scheduled or is_sharer):
                self._count_trial_alone()
            try:
                yield before
            finally:
                if is_sharer:
                    self._left_by_sharers = self._snapshot()
                before.restore()
                if is_scheduled or not anything_running():
                    self._unsettled = None

    def enter(self, case: Case) -> Awaitable[None]:
        """Shares the lock."""
        return self._enter_with_caches(case) if self.has_caches else self.lock.enter()

    async def _enter_with_caches(self, case: Case) -> None:
        """If an earlier trial may have cached what this one asks, the caches are put back first."""
        asked, counted = self._cache_keys(case), self._counts(case)
        async with self._entry:
            if asked & self._asked or any(self._counted.get(each, case.id) != case.id for each in counted):
                async with self.lock.alone():
                    self.restore()
            await self.lock.enter()
            self._put_back_caches = self._put_back_caches or self.save()
            self._asked |= asked
            self._counted |= dict.fromkeys(counted, case.id)

    def restore(self) -> None:
        """Call it while no trial is in flight."""
        if self._unsettled:
            self._unsettled.restore()
        if self._put_back_caches:
            self._put_back_caches()
        self._unsettled = self._put_back_caches = None
        self._asked.clear()
        self._counted.clear()

    def _counts(self, case: Case) -> set[object]:
        """As `_cache_keys`. A count goes on through the trials of one case, which is how a flaky agent is imitated."""
        if case.shared_agent:
            return set()
        counted = _texts(case) if self.kept.counts_texts else set()
        return counted | {None} if self.kept.counters else counted

    def _cache_keys(self, case: Case) -> set[object]:
        """Two cases that can fill the same entry of a cache have one of these in common."""
        if case.shared_agent:
            return set()
        asked = _texts(case) if self.kept.caches_texts else set()
        tools = self.kept.cached_tools
        calls = [call for reply in case.scripted_replies() for call in (reply.forever or reply).call]
        for call in calls:
            if ANY_TOOL in tools or call.tool in tools:
                values = call.args.values() if isinstance(call.args, dict) and call.args else [call.args]
                asked |= {(call.tool, as_text(value)) for value in values}
        if ANY_TOOL in tools and not calls:
            # What a model will ask for is not known.
            asked.add(None)
        return asked

    def _count_trial_alone(self) -> None:
        self._trials_alone += 1
        if self._trials_alone == 2:
            name, line = next(iter(self.kept.shared.items()))
            self.notices.append(
                msg(
                    "trials_ran_serially",
                    "trials ran one at a time, each on the agent as it started, because they would share {name} "
                    "({place}). To run them side by side, {advice}",
                    name=name,
                    place=line,
                    advice=factory_advice(self._driver),
                )
            )


class SharedExclusiveLock:
    """A readers-writer lock. A trial that takes it alone waits for those in flight, and keeps new ones out."""

    def __init__(self) -> None:
        self._entry = asyncio.Lock()
        self._sharing = 0

    async def enter(self) -> None:
        if self._entry.locked():
            await self._entry.acquire()
            self._entry.release()
        self._sharing += 1

    def leave(self) -> None:
        self._sharing -= 1

    def reclaim(self, *, was_alone: bool) -> None:
        """For a trial whose task was lost, and so will never leave."""
        if was_alone:
            self._entry.release()
        else:
            self.leave()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._entry:
            while self._sharing:
                await asyncio.sleep(0.005)
            yield


async def let_unwind(problems: Sequence[Verdict], before: Snapshot) -> None:
    """Waits for what is left of an agent whose trial was cut short, or it would write over what is put back."""
    causes = {problem.check for problem in problems} - {"crash"}
    deadline = time.monotonic() + UNWINDING_TIME
    while causes and anything_running() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
        if anything_running() and causes & {"deadlock", "timeout"}:
            before.break_locks()


def _texts(case: Case) -> set[object]:
    """Without what a cache's key may leave out. None stands for what a simulated user will say."""
    texts: set[object] = {"".join(filter(str.isalnum, as_text(turn.say).casefold())) for turn in case.all_turns}
    return texts | {None} if case.simulated_user else texts


def _saved(owner: Any, name: Any) -> Callable[[], None]:
    """Gives the function that puts one number back."""
    if isinstance(owner, dict | list):
        return partial(owner.__setitem__, name, owner.get(name, 0) if isinstance(owner, dict) else owner[name])
    name = "cell_contents" if isinstance(owner, CellType) else name
    return partial(setattr, owner, name, getattr(owner, name, 0))
