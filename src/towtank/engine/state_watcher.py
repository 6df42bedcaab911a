"""Puts the state probe's readings on the trace, so that the checks need read nothing else."""

import asyncio
import itertools
import time
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from towtank.checks.agent_state import State
from towtank.core.check_lists import walk
from towtank.core.errors import AgentFailure, CannotTest, InputError, describe_exception
from towtank.core.sentences import Text, in_english, msg, sentence_of
from towtank.core.settings.services import PROBE
from towtank.core.suite import Check
from towtank.core.trace import Step, wording_fact
from towtank.engine.preparation import PreparedCase
from towtank.engine.probes import Probe
from towtank.engine.sessions import Sessions
from towtank.runtime.imports import failure_place
from towtank.runtime.recorder import CallSite, Recorder, TurnState, unwatched

FIRST_PAUSE = 0.01
LONGEST_PAUSE = 0.25


class StateWatcher:
    """Reads one trial's states after its turns, and again while a check waits for one that settles late."""

    def __init__(self, prepared: PreparedCase, probe: Probe, recorder: Recorder, sessions: Sessions) -> None:
        self._prepared, self._probe, self._recorder, self._sessions = prepared, probe, recorder, sessions
        self._watches = itertools.count(1)
        recorder.observed.add("state")

    async def after_turn(self, reply: Step, agent: str) -> None:
        checks = [check for check, turn in self._prepared.checks() if turn == reply.turn]
        await self._watch(replace(reply, agent=agent or reply.agent), checks, {reply.session: []}, {})

    async def after_all_turns(self) -> None:
        case = self._prepared.case
        if case.schedule is not None:
            # Where turns overlap, another session may have changed a state since its own last turn.
            replies = {step.session: step for step in self._recorder.trace().of_kind("reply")}
            for session, reply in replies.items():
                await self._watch(reply, (), {session: []}, {"whole_case": True})
        await self.for_checks((*case.expect, *self._prepared.suite.expect), None)

    async def for_checks(self, checks: Iterable[Check], turn: int | None) -> None:
        """Reads again for checks of the whole case, or of a turn that is still the latest."""
        reply = self._recorder.trace().last_reply
        if reply and turn in (None, reply.turn):
            await self._watch(reply, checks, {}, {} if turn else {"whole_case": True})

    async def _watch(
        self, reply: Step, checks: Iterable[Check], asked: dict[str, list[State]], facts: dict[str, Any]
    ) -> None:
        for check in walk(checks):
            if isinstance(check, State):
                session = check.session or reply.session
                if session in self._sessions.users:
                    asked.setdefault(session, []).append(check)
        facts = {**facts, "watch": next(self._watches)}
        await asyncio.gather(*(self._poll(reply, session, about, facts) for session, about in asked.items()))

    async def _poll(self, reply: Step, session: str, checks: list[State], facts: dict[str, Any]) -> None:
        """Until each check has held or had its time. So under `not`, a check that never holds takes all of it."""
        waiting = [check for check in checks if check.within]
        began, waited, pause, last = time.perf_counter(), 0.0, FIRST_PAUSE, None
        while True:
            state, error = reading = await self._read(session)
            pending = [check for check in waiting if error or check.mismatch(state)]
            waiting = [check for check in pending if waited < check.within]
            if reading != last or len(waiting) < len(pending):
                more = {"waited": waited} | wording_fact(error or "")
                self._record(reply, session, state, in_english(error) if error else None, facts | more)
            if not waiting or self._recorder.over:
                return
            deadline = min(check.within for check in waiting)
            await asyncio.sleep(min(pause, began + deadline - time.perf_counter()))
            waited = min(round(time.perf_counter() - began, 3), deadline)
            pause, last = min(pause * 2, LONGEST_PAUSE), reading

    async def _read(self, session: str) -> tuple[Any, Text | None]:
        ids, agent = self._sessions.ids(session), self._sessions.agent_object(session)
        limit = asyncio.timeout(self._prepared.timeout)
        try:
            with unwatched():
                async with limit:
                    return await self._probe.read(*ids, agent, self._prepared.loaded.services.variables), None
        except (CannotTest, AgentFailure, InputError) as error:
            return None, sentence_of(error)
        except (Exception, SystemExit) as error:
            if limit.expired():
                return None, msg("probe_no_answer", "no answer within {timeout:g} s", timeout=self._prepared.timeout)
            return None, describe_exception(error) + failure_place(error)

    def _record(self, reply: Step, session: str, state: Any, error: str | None, facts: dict[str, Any]) -> None:
        recorder = self._recorder
        at = CallSite(recorder, TurnState(session, reply.turn, reply.agent))
        with recorder.lock:
            if not recorder.over:
                # The wait is not the agent's time, so the step takes that of the one before it.
                when = recorder.steps[-1].start
                recorder.begin(at, "state", PROBE, output=state, error=error, when=when, meta=facts)
