"""One session with the agent, kept on a task of its own so that a hang or a crash stays inside it."""

import asyncio
import contextvars
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from towtank.core.agent import Answer, Driver, Opening, Session
from towtank.core.errors import TrialOver, describe_exception
from towtank.core.ids import random_bits
from towtank.core.recorder import Position, position
from towtank.core.threads import counted_as_running
from towtank.engine.alarms import alarms_of


def new_session_id() -> str:
    """Unique across runs too, since an agent may keep its sessions in a database."""
    return f"towtank-{random_bits(64):016x}"


class Conversation:
    """Opening, turns and closing all happen on the one task, as clients built on anyio's cancel scopes require."""

    def __init__(
        self,
        driver: Driver,
        opening: Opening,
        at: Position,
        beside: "Conversation | None" = None,
        *,
        has_one_turn: bool = False,
    ) -> None:
        """With `beside`, this one speaks in that one's session, and leaves opening and closing to it."""
        self.at = at
        self.opening = opening
        self.session: Session | None = None
        self._driver = driver
        self._beside = beside
        self._tried_opening: asyncio.Event | None = None
        self._failure: BaseException | None = None
        self._loop = asyncio.get_running_loop()
        self._next: asyncio.Future[str | None] = self._loop.create_future()
        self._outcome: asyncio.Future[Answer | BaseException | None] | None = None
        self._is_working, self._has_one_turn = False, has_one_turn
        context = contextvars.copy_context()
        context.run(position.set, at)
        self._task = self._loop.create_task(self._converse(), context=context)
        at.recorder.when_over(self._wake)

    async def say(self, text: str, seconds: float, on_timeout: Callable[[], object]) -> Answer | BaseException | None:
        """The answer, what the agent raised, or None if the trial ended first."""
        self._outcome = self._loop.create_future()
        self._next.set_result(text)
        alarms = alarms_of(self._loop)
        alarms.set(self._loop, seconds, on_timeout)
        try:
            return await self._outcome
        finally:
            alarms.cancel(on_timeout)

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    def end(self) -> None:
        """Tells the session to close, without waiting for it."""
        if self._is_working:
            self._task.cancel()
        elif self._next.done():
            self._next = self._loop.create_future()
        if not self._next.done():
            self._next.set_result(None)

    async def close(self, seconds: float) -> None:
        """An agent that ignores its cancellation is left behind."""
        self.end()
        # Most sessions close at once, and one turn of the loop costs far less than a timed wait.
        await asyncio.sleep(0)
        if not self._task.done():
            await asyncio.wait([self._task], timeout=min(seconds, 0.5) if self._is_working else seconds)

    async def _converse(self) -> None:
        with counted_as_running():
            while (text := await self._next) is not None and not self.at.recorder.over:
                self._next, self._is_working = self._loop.create_future(), True
                outcome: Any
                try:
                    session = self.session or await (self._beside._lend() if self._beside else self._open())
                    outcome = await session.say(text)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    outcome = error
                self._is_working = False
                self._settle(outcome)
                # Otherwise the reply is recorded first, and closing is not on the agent's time.
                if self._has_one_turn and self.session and self.session.closes_unnoticed:
                    break
            if self.session:
                await self._close(self.session)

    async def _open(self) -> Session:
        try:
            self._failure, self.session = None, await self._driver.open(self.opening)
        except BaseException as error:
            self._failure = error
            raise
        finally:
            if self._tried_opening:
                self._tried_opening.set()
        return self.session

    async def _lend(self) -> Session:
        if not (self.session or self._failure):
            self._tried_opening = self._tried_opening or asyncio.Event()
            await self._tried_opening.wait()
        if self.session is None:
            raise self._failure or TrialOver("the session did not open")
        return self.session

    async def _close(self, session: Session) -> None:
        try:
            await session.close()
        except GeneratorExit:
            raise
        except BaseException as error:
            self.at.recorder.warn(f"closing the session raised {describe_exception(error)}")

    def _settle(self, outcome: Answer | BaseException | None) -> None:
        if self._outcome and not self._outcome.done():
            self._outcome.set_result(outcome)

    def _wake(self) -> None:
        if self._outcome and not self._outcome.done():
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._settle, None)
