"""A trial's users and their sessions with the agent."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from towtank.core.agent import Answer, Attachment, Driver, Session, SessionOptions
from towtank.core.errors import CannotTest, TrialOver, describe_exception
from towtank.core.sentences import lines, msg
from towtank.core.turn_graph import SCHEDULED, claim_session
from towtank.core.values import as_text
from towtank.engine.gateway_link import GatewayLink
from towtank.engine.preparation import PreparedCase
from towtank.runtime.ids import random_bits
from towtank.runtime.recorder import CallSite, TurnState, call_site
from towtank.runtime.threads import counted_as_running

CLOSING_TIME = 5.0
_CANCELLING_TIME = 0.5
Outcome = Answer | BaseException | None
"""The answer, what the agent raised, or None if the trial ended first."""


class Sessions:
    """A trial's users and sessions, by the names that its turns give them."""

    def __init__(
        self, prepared: PreparedCase, at: CallSite, link: GatewayLink | None, watch: Callable[[object], None]
    ) -> None:
        """`at` is for the first session."""
        self._prepared, self._at, self._link = prepared, at, link
        case = prepared.case
        self.users: dict[str, str] = dict(case.graph.users) if case.graph else {}
        """By session."""
        self.watch = watch
        """Gets each object that is made for a session."""
        self._ids: dict[str, tuple[str, str]] = {}
        self._user_ids: dict[str, str] = {}
        self._conversations: list[Conversation] = []
        self._opened: list[Conversation] = []
        self._common: dict[Any, Any] = {} if case.schedule is None else {SCHEDULED: True}
        self._first = (case.turns[0].session or case.turns[0].user, case.turns[0].agent) if case.turns else None
        """The session and agent that the case's history belongs to."""

    def take(self, session: str, user: str, agent: str) -> "Conversation":
        """A conversation that has no turn now. Clear its `is_busy` when this one is over."""
        claim_session(self.users, session, user)
        key = (session or user, agent)
        self._first = self._first or key
        earliest = None
        for conversation in self._conversations:
            if conversation.key == key:
                if not conversation.is_busy:
                    conversation.is_busy = True
                    return conversation
                earliest = earliest or conversation.at
        at = self._at
        if key == self._first and not earliest:
            at.turn.session = key[0]
        else:
            at = CallSite(at.recorder, TurnState(key[0]))
            if self._link:
                self._link.add_route(at, earliest)
        conversation = Conversation(self._prepared.loaded.driver, at, key)
        self._conversations.append(conversation)
        return conversation

    def open(self, conversation: "Conversation") -> None:
        """Before its first turn. The first of a session and agent opens the driver's session, and others share that."""
        for earlier in self._opened:
            if earlier.key == conversation.key:
                conversation.options, conversation.beside = earlier.options, earlier
                break
        else:
            case = self._prepared.case
            conversation.options = self._options(conversation)
            conversation.has_one_turn = case.input is not None and not case.simulated_user
        self._opened.append(conversation)

    async def close(self) -> None:
        """The latest first, since the earliest may own what the others use."""
        opened, self._opened = self._opened, []
        try:
            while opened:
                if opened[-1].running_task():
                    await opened[-1].close()
                opened.pop()
        finally:
            for conversation in opened:
                conversation.end()
            if self._prepared.case.shared_agent or SCHEDULED in self._common:
                self._prepared.loaded.driver.forget()

    def ids(self, session: str) -> tuple[str, str]:
        """The session id and the user id that the agent is given."""
        if session not in self._ids:
            session_id, user_id = _new_ids()
            self._ids[session] = session_id, self._user_ids.setdefault(self.users.get(session, ""), user_id)
        return self._ids[session]

    def agent_object(self, session: str) -> object:
        """The Python object that this session spoke to last."""
        for conversation in reversed(self._opened):
            if conversation.at.turn.session == session and conversation.session:
                return conversation.session.subject
        return None

    def _options(self, conversation: "Conversation") -> SessionOptions:
        """Also puts the history on the trace, if it is this conversation's."""
        case, suite, at = self._prepared.case, self._prepared.suite, conversation.at
        session, agent = conversation.key
        history = case.history if conversation.key == self._first else ()
        for message in history:
            content = as_text(message.get("content") or "")
            if message["role"] == "user":
                at.recorder.add(at, "user", input=content)
            elif message["role"] == "assistant":
                at.recorder.add_reply(at, output=content)
        arguments = dict(case.variant.args) if case.variant else {}
        today = case.today or suite.today
        if today and not self._prepared.loaded.driver_of(agent).in_process:
            # Another process's clock cannot be moved, so it is told the day. A driver refuses what it has no place for.
            arguments = {"today": today} | arguments
        session_id, user_id = self.ids(session)
        return SessionOptions(
            session_id,
            history,
            suite.stream,
            case.max_context_tokens or suite.max_context_tokens,
            self.watch,
            arguments,
            case.shared_agent,
            self._link.headers if self._link else {},
            user_id,
            agent,
            self._common,
            self._prepared.context,
        )


class Conversation(Struct, eq=False):
    """A task that carries one turn at a time to one agent in one session. Turns that overlap there have one each.

    A hang or a crash stays inside the task. Opening, turns and closing all happen on it, as clients built on anyio's
    cancel scopes require.
    """

    driver: Driver
    at: CallSite
    key: tuple[str, str]
    """The names of the session and the agent."""
    is_busy: bool = True
    options: SessionOptions | None = None
    """None until it is opened."""
    beside: "Conversation | None" = None
    """This one speaks in that one's session, and leaves opening and closing to it."""
    has_one_turn: bool = False
    session: Session | None = None
    attached: Sequence[Attachment] = ()
    """What goes with the text of the turn that it carries."""
    _task: asyncio.Task[None] | None = None
    _next: asyncio.Future[str | None] | None = None
    """The text of a later turn, or None for the end."""
    _outcome: asyncio.Future[Outcome] | None = None
    _is_working: bool = False
    _tried_opening: asyncio.Event | None = None
    _failure: BaseException | None = None

    def say(self, loop: asyncio.AbstractEventLoop, text: str) -> asyncio.Future[Outcome]:
        # Asking for the running loop costs a system call, so it is passed in.
        outcome = self._outcome = asyncio.Future(loop=loop)
        if self._task:
            self._tell(text)
            if self.at.recorder.over:
                self._give_up_turn()
        else:
            context = contextvars.copy_context()
            context.run(call_site.set, self.at)
            self._is_working = True
            self._task = loop.create_task(self._converse(text), name="conversation", context=context)
            self.at.recorder.when_over(self._give_up_turn)
        return outcome

    def running_task(self) -> asyncio.Task[None] | None:
        return self._task if self._task and not self._task.done() else None

    def end(self) -> None:
        """Tells the session to close, without waiting for it."""
        if task := self.running_task():
            if self._is_working:
                task.cancel()
            self._tell(None)

    async def close(self) -> None:
        """For one whose task still runs. An agent that ignores its cancellation is left behind."""
        self.end()
        # Most sessions close at once, and one turn of the loop costs far less than a timed wait.
        await asyncio.sleep(0)
        if task := self.running_task():
            await asyncio.wait([task], timeout=_CANCELLING_TIME if self._is_working else CLOSING_TIME)

    async def _converse(self, text: str | None) -> None:
        with counted_as_running():
            while text is not None and not self.at.recorder.over:
                self._is_working = True
                outcome: Outcome
                try:
                    session = self.session or await (self.beside._lend() if self.beside else self._open())
                    outcome = await (session.say_with(text, self.attached) if self.attached else session.say(text))
                except GeneratorExit:
                    raise
                except BaseException as error:
                    outcome = self._excused(error)
                self._is_working = False
                self._settle(outcome)
                if self.has_one_turn and self.session and not self.session.needs_closing:
                    return
                # Any closing waits until the reply is recorded, so that it is not on the agent's time.
                text = await self._next_text()
            try:
                if self.session:
                    await self.session.close()
            except GeneratorExit:
                raise
            except BaseException as error:
                self.at.recorder.warn(
                    msg("closing_session_raised", "closing the session raised {error}", error=describe_exception(error))
                )

    def _excused(self, error: BaseException) -> BaseException:
        excuses = self.session.excuses if self.session and isinstance(error, Exception) else {}
        for sign, reason in excuses.items():
            if sign in describe_exception(error) and not isinstance(error, CannotTest):
                return CannotTest(lines(describe_exception(error), reason))
        return error

    async def _open(self) -> Session:
        assert self.options
        try:
            self._failure, self.session = None, await self.driver.open(self.options)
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

    def _tell(self, text: str | None) -> None:
        assert self._task
        if self._next is None or self._next.done():
            self._next = self._task.get_loop().create_future()
        self._next.set_result(text)

    async def _next_text(self) -> str | None:
        self._next = self._next or asyncio.Future()
        await self._next
        # The end may have taken the text's place meanwhile.
        text, self._next = self._next.result(), None
        return text

    def _settle(self, outcome: Outcome) -> None:
        waiting, self._outcome = self._outcome, None
        if waiting and not waiting.done():
            waiting.set_result(outcome)

    def _give_up_turn(self) -> None:
        """From any thread."""
        if waiting := self._outcome:
            with suppress(RuntimeError):
                waiting.get_loop().call_soon_threadsafe(self._settle, None)


def _new_ids() -> tuple[str, str]:
    """For a session and a user. Unique across runs too, since an agent may keep its sessions in a database."""
    digits = random_bits(128).to_bytes(16).hex()
    return "towtank-" + digits[:16], "towtank-" + digits[16:]
