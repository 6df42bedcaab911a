"""Adapters, which talk to agent objects: their base class, choosing one, and connecting an agent's MCP servers."""

import asyncio
import contextvars
import copy
import functools
import inspect
import pkgutil
import traceback
from collections import deque
from contextlib import AsyncExitStack, closing, suppress
from types import MethodType
from typing import Any, ClassVar

from towtank.core.agent import Session, SessionOptions
from towtank.core.errors import CannotTest, describe_exception
from towtank.core.sentences import Sentence, msg
from towtank.drivers.history import trimmed
from towtank.runtime.frameworks import Framework, all_frameworks, frameworks_of
from towtank.runtime.objects import Ownership, reachable
from towtank.runtime.recorder import for_agent
from towtank.runtime.threads import SessionThread
from towtank.runtime.versions import too_old

CLOSING_TIME = 4.0
_USUAL_METHODS = ("chat", "ask", "reply", "respond", "answer", "run", "invoke", "handle")


class Adapter(Session):
    """A session with one framework's agent object, or with a plain function.

    A subclass sets `agent_types` and implements `say`. Its blocking calls into the agent go on `thread`.
    """

    agent_types: ClassVar[Any] = ()
    mcp_client: ClassVar[str | tuple[str, ...]] = ()
    """The class through which agents reach an MCP server. By name, since its module may not be importable."""
    cleanup: AsyncExitStack | None = None
    """That of the factories which made the agent and its context."""
    context: Any = None
    """This session's own, of the `context_type`. It is set before `start`."""

    def __init__(self, agent: Any, options: SessionOptions, thread: SessionThread) -> None:
        self.agent, self.options, self.thread = agent, options, thread
        self.messages: list[Any] = []
        """The conversation in the framework's own form, for an agent that keeps none."""

    @classmethod
    def accepts(cls, agent: Any) -> bool:
        """Whether the object is an agent. Raise `CannotTest` for one that is nearly, to say what it lacks."""
        return isinstance(agent, cls.agent_types)

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """Of what the agent takes beside the text: a class, `dict`, `Keys`, or `Any` for whatever a suite writes.

        None if it takes nothing.
        """
        return None

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        """A shared object as it would be for a new customer: itself if it holds no conversation, or else a copy."""
        return agent

    @staticmethod
    def connected(client: Any) -> Any:
        """An async context manager within which an `mcp_client` is connected."""
        return client

    async def start(self) -> None:
        """Takes in the case's history, before the first turn."""

    def role_and_text(self, message: Any) -> tuple[str, str]:
        """Of one of `messages`, for `max_context_tokens`."""
        raise NotImplementedError

    def history_before(self, text: str) -> list[Any]:
        return trimmed(self.messages, text, self.options.max_context_tokens, self.role_and_text)

    def remember(self, before: list[Any], whole: list[Any], new: list[Any]) -> None:
        """Keeps a turn that began when `messages` was `before`. One that has ended meanwhile must not be lost."""
        self.messages = whole if self.messages is before else self.messages + new

    async def close(self) -> None:
        with closing(self.thread):
            if self.cleanup:
                await self.cleanup.aclose()


def framework_adapter(agent: Any) -> type[Adapter] | None:
    """That of the first framework which the object comes from and which takes it for an agent."""
    adapters = (_load_adapter(framework) for framework in frameworks_of(type(agent)) if framework.adapter)
    return next((adapter for adapter in adapters if adapter.accepts(agent)), None)


@functools.cache
def _load_adapter(framework: Framework) -> Any:
    """Also for a release below the lowest, since many of those work."""
    try:
        return pkgutil.resolve_name(framework.adapter)
    except (ImportError, AttributeError) as error:
        raise CannotTest(_misfit(framework, error)) from None


def adapter_failure(error: BaseException) -> Sentence | None:
    """Why the test cannot go on, if an adapter's own line raised this because the framework has another shape."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or not isinstance(error, AttributeError | TypeError | LookupError | ImportError):
        return None
    module = frames[-1].f_globals.get("__name__")
    return next((_misfit(each, error) for each in all_frameworks() if each.adapter.startswith(f"{module}:")), None)


def _misfit(framework: Framework, error: BaseException) -> Sentence:
    if problem := too_old(framework.lowest_versions):
        return problem + msg("or_name_function", " Or name a function that calls the agent.")
    facts = {"package": framework.packages[0], "error": describe_exception(error)}
    problem = msg("adapter_failed", "towtank's own code failed with this release of {package}: {error}.", **facts)
    return problem + msg("upgrade_or_name_function", " Upgrade towtank, or name a function that calls the agent.")


def not_an_agent(thing: Any) -> Sentence:
    """Says what to name in place of an object that no adapter accepts."""
    kind = thing if inspect.isclass(thing) else type(thing)
    name, method = kind.__name__, _likely_method(kind)
    factory = f"{{factory: {{target: ..., method: {method or 'NAME'}}}}}"
    flags = f"--factory --method {method or 'NAME'}"
    if kind is thing and (any("__call__" in vars(base) for base in kind.__mro__) or frameworks_of(kind)):
        factory, flags = "{factory: ...}", "--factory"
    how = msg("factory_or_flags", "{factory}, or give {flags}", factory=factory, flags=flags)
    if kind is thing:
        problem = msg("agent_is_class", "the agent is the class {name}.", name=name)
        return problem + msg("use_factory", " To make one for each session, write {factory}.", factory=how)
    problem = msg("agent_kind_unknown", "towtank cannot talk to an object of class {name}.", name=name)
    if not method:
        return problem + msg(
            "name_a_function",
            " Name a function or method that takes the user's text, such as one of yours that calls it.",
        )
    problem += msg("name_the_method", ' Name the method that takes the user\'s text: add ".{method}".', method=method)
    return problem + msg("or_use_factory", " For a factory, write {factory}.", factory=how)


def _likely_method(kind: type) -> str | None:
    """Only of the user's own classes, since a framework's methods seldom take plain text."""
    own = [base for base in kind.__mro__ if Ownership().owns(base)]
    names = [name for base in own for name, value in vars(base).items() if inspect.isfunction(value)]
    public = [name for name in names if not name.startswith("_")]
    return next((name for name in _USUAL_METHODS if name in public), next(iter(public), None))


def cannot_copy(part: Sentence) -> CannotTest:
    return CannotTest(
        msg("agent_not_copyable", "{part} cannot be copied for each trial. Write {{factory: ...}}.", part=part)
    )


def copy_state(root: Any, stateful: tuple[type, ...]) -> tuple[Any, list[Any]]:
    """Copies objects of these types and the containers between them. Gives the root's copy, and every object made."""
    made: dict[int, Any] = {}

    def copied(thing: Any) -> Any:
        kind = type(thing)
        if id(thing) in made:
            return made[id(thing)]
        if kind is MethodType and isinstance(thing.__self__, stateful):
            return MethodType(thing.__func__, copied(thing.__self__))
        if kind is tuple:
            return tuple(map(copied, thing))
        if not issubclass(kind, (list, dict, set, deque, *stateful)):
            return thing
        duplicate = made[id(thing)] = copy.copy(thing)
        if isinstance(thing, list):
            duplicate[:] = map(copied, thing)
        elif isinstance(thing, dict):
            duplicate.update({key: copied(value) for key, value in thing.items()})
        elif isinstance(thing, stateful):
            vars(duplicate).update({key: copied(value) for key, value in vars(thing).items()})
        return duplicate

    return copied(root), list(made.values())


class _Connection:
    """An open client. It lives on a task of its own, since it must be closed by the task that opened it."""

    def __init__(self, adapter: type[Adapter], client: Any) -> None:
        self.users = 0
        self.ready = asyncio.Event()
        self.error: Exception | None = None
        self.task = asyncio.create_task(self._hold(adapter, client), context=contextvars.Context())
        self._released = asyncio.Event()

    async def _hold(self, adapter: type[Adapter], client: Any) -> None:
        for_agent.set(True)
        try:
            async with adapter.connected(client):
                self.ready.set()
                await self._released.wait()
        except Exception as error:
            self.error = error
        finally:
            self.ready.set()
            del _open[id(client)]

    async def release(self) -> None:
        self.users -= 1
        if self.users or self.task.done():
            return
        loop = self.task.get_loop()
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(self._released.set if self.ready.is_set() else self.task.cancel)
        if loop is asyncio.get_running_loop():
            await asyncio.wait([self.task], timeout=CLOSING_TIME)


_open: dict[int, _Connection] = {}


class McpConnections:
    """One driver's or session's share in the connections to its agent's MCP servers, which all trials use."""

    def __init__(self, adapter: type[Adapter], agent: Any) -> None:
        self._adapter = adapter
        names = {adapter.mcp_client} if isinstance(adapter.mcp_client, str) else set(adapter.mcp_client)
        held = reachable([agent], Ownership(), through_globals=False) if names else ()
        self.clients = [each for each in held if any(base.__name__ in names for base in type(each).__mro__)]
        self._shares: list[_Connection] = []

    async def ensure(self) -> None:
        for client in self.clients:
            key = id(client)
            while key in _open and not _open[key].users:
                await asyncio.wait([_open[key].task])
            connection = _open[key] = _open.get(key) or _Connection(self._adapter, client)
            if connection not in self._shares:
                self._shares.append(connection)
                connection.users += 1
            await connection.ready.wait()
            if connection.error:
                cause = describe_exception(connection.error)
                problem = msg("agent_mcp_failed", "the agent's MCP server did not connect: {cause}", cause=cause)
                raise CannotTest(problem)

    async def close(self) -> None:
        shares, self._shares = self._shares, []
        await asyncio.gather(*(connection.release() for connection in shares))
