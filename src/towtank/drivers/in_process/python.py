"""The agent forms that live in this process: a shared object, a factory, and a single tool."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from msgspec import structs

from towtank.core.agent import NO_PLACE_FOR_ARGUMENTS, AgentSpec, Answer, Driver, EntryPoint, Session, SessionOptions
from towtank.core.errors import CannotTest, InputError
from towtank.core.sentences import msg, sentence_of
from towtank.core.turn_graph import SCHEDULED
from towtank.core.values import UNSET, data_class, parse_json, plain, show
from towtank.drivers.in_process.adapters import Adapter, McpConnections, framework_adapter, not_an_agent
from towtank.drivers.in_process.function import FunctionAdapter, accepted_arguments, settings_classes, variant_arguments
from towtank.runtime.frameworks import all_frameworks
from towtank.runtime.imports import import_module, resolve
from towtank.runtime.objects import Ownership, reachable
from towtank.runtime.threads import SessionThread, in_thread

T = TypeVar("T")
_NO_PLACE_FOR_CONTEXT = msg(
    "context_unusable", 'the agent has no place for a "context". A function takes it in a parameter of that name.'
)


@data_class()
class _InProcess(AgentSpec):
    """A form that names a Python object."""

    shorthand: ClassVar[str] = "target"
    is_python_object: ClassVar[bool] = True

    target: Any
    """`module:attribute`; from Python, also the object itself."""

    def find(self, folder: Path) -> tuple[Any, list[object]]:
        """The object, and the objects from which its tools can be reached."""
        if not isinstance(self.target, str):
            return self.target, [self.target]
        found = resolve(self.target, folder, self.source)
        return found, [found, import_module(self.target.strip().rpartition(":")[0], folder, self.source)]


@data_class()
class Python(_InProcess):
    """`{python: ...}`: an object or function that all sessions share."""

    key: ClassVar[str] = "python"

    def load(self, folder: Path) -> Driver:
        agent, roots = self.find(folder)
        try:
            return SharedDriver(agent, roots)
        except CannotTest as error:
            raise InputError(sentence_of(error), self.source) from None


@data_class()
class Factory(_InProcess):
    """`{factory: ...}`: a function or class that makes an agent for each session."""

    key: ClassVar[str] = "factory"

    method: str | None = None
    """The method that takes the user's text, when what the factory makes is not itself an agent."""

    def load(self, folder: Path) -> Driver:
        factory, roots = self.find(folder)
        if not callable(factory):
            message = msg("factory_not_callable", 'the factory "{target}" cannot be called.', target=self.target)
            message += msg("name_a_factory", " Name a function or class that makes the agent.")
            raise InputError(message, self.source)
        return FactoryDriver(factory, self.method, roots)


@data_class()
class Tool(_InProcess):
    """`{tool: ...}`: a function or tool object that is tested by itself."""

    key: ClassVar[str] = "tool"

    def load(self, folder: Path) -> Driver:
        tool, roots = self.find(folder)
        call = _way_to_call(tool, Ownership(roots))
        if call is None:
            message = msg("not_a_tool", '"{target}" is not a function or a tool object.', target=self.target)
            message += msg("name_tool_function", " Name the function that does the work.")
            raise InputError(message, self.source)
        # A member of a collection called tools is hooked like any agent's tool, which makes the call a tool step.
        return _ToolDriver(call, [*roots, {"tools": [tool]}])


def _adapter_for(agent: Any) -> type[Adapter]:
    if adapter := framework_adapter(agent):
        return adapter
    if FunctionAdapter.accepts(agent):
        return FunctionAdapter
    raise CannotTest(not_an_agent(agent))


class SharedDriver(Driver):
    """The driver of one agent object. Each session gets a copy of it if it holds a conversation."""

    def __init__(self, agent: Any, roots: list[object]) -> None:
        self._agent, self._adapter = agent, _adapter_for(agent)
        self.drives_framework = self._adapter is not FunctionAdapter
        self.context_type = self._adapter.context_type(agent)
        self.roots, self.entries = roots, [EntryPoint(agent)]
        self._connections = McpConnections(self._adapter, agent)
        self._untouched = agent
        """What copies are made from. It is a copy itself once shared sessions have used the agent."""

    async def open(self, options: SessionOptions) -> Session:
        if options.arguments and self.drives_framework:
            raise CannotTest(NO_PLACE_FOR_ARGUMENTS)
        if self._connections.clients:
            await self._connections.ensure()
        is_shared = options.shared or SCHEDULED in options.common
        if is_shared and self._untouched is self._agent:
            self._untouched = self._adapter.for_one_session(self._agent)
        agent = self._agent if is_shared else self._adapter.for_one_session(self._untouched)
        session = self._adapter(agent, options, _OverlappingThread())
        session.subject = agent
        if options.context is UNSET and (self.context_type is None or self.context_type is Any):
            await session.start()
            return session
        async with AsyncExitStack() as cleanup:
            cleanup.callback(session.thread.close)
            await _start(session, self.context_type, cleanup)
            session.cleanup, session.needs_closing = cleanup.pop_all(), True
        return session

    def forget(self) -> None:
        if self._untouched is not self._agent:
            vars(self._agent).update(vars(self._adapter.for_one_session(self._untouched)))

    async def close(self) -> None:
        self.forget()
        await self._connections.close()


class FactoryDriver(Driver):
    """The driver of a factory."""

    def __init__(self, factory: Any, method: str | None, roots: list[object]) -> None:
        self._factory, self._method = factory, method
        self._settings = settings_classes(factory)
        self.roots, self.entries = roots, [EntryPoint(factory, True, method)]

    async def open(self, options: SessionOptions) -> Session:
        thread, cleanup = _OverlappingThread(), AsyncExitStack()
        cleanup.callback(thread.close)
        try:
            # Of shared sessions, the first makes the agent for all. It closes last, and so cleans up last.
            lock, found = (options.common if options.shared else {}).setdefault(self, (asyncio.Lock(), []))
            async with lock:
                if not found:
                    arguments = variant_arguments(self._factory, options)
                    for name in self._settings.keys() - arguments.keys():
                        arguments[name] = await thread.run(self._settings[name])
                    made = await _make(options, thread, cleanup, self._factory, arguments)
                    found += await self._prepare(made, options, cleanup)
            made, agent, adapter, context_type = found
            session: Adapter = adapter(agent, structs.replace(options, arguments={}), thread)
            await _start(session, context_type, cleanup)
        except BaseException:
            await cleanup.aclose()
            raise
        session.subject, session.cleanup, session.needs_closing = made, cleanup, True
        return session

    async def _prepare(self, made: Any, options: SessionOptions, cleanup: AsyncExitStack) -> tuple[Any, ...]:
        """Gives what the factory made, the agent in it, its adapter and the type of its context."""
        options.watch(made)
        if self._method and not hasattr(made, self._method):
            facts = {"kind": type(made).__name__, "name": self._method}
            raise CannotTest(msg("method_missing", 'the {kind} that the factory made has no method "{name}"', **facts))
        agent = getattr(made, self._method) if self._method else made
        adapter = _adapter_for(agent)
        self.drives_framework = adapter is not FunctionAdapter
        connections = McpConnections(adapter, agent)
        cleanup.push_async_callback(connections.close)
        await connections.ensure()
        self.context_type = adapter.context_type(agent)
        return made, agent, adapter, self.context_type


async def _start(session: Adapter, context_type: Any, cleanup: AsyncExitStack) -> None:
    """Gives the session its context, and starts it."""
    options = session.options
    if context_type is not None:
        from towtank.drivers.in_process.context import give_context

        call = functools.partial(_make, options, session.thread, cleanup)
        await give_context(session, context_type, call)
    elif options.context not in (UNSET, None) and not options.agent:
        raise CannotTest(_NO_PLACE_FOR_CONTEXT)
    await session.start()


async def _make(options: SessionOptions, thread: Any, cleanup: AsyncExitStack, factory: Any, written: Any) -> Any:
    """Runs a factory. One that yields, like a pytest fixture, or that is a context manager, also cleans up."""
    inner = inspect.unwrap(factory)
    arguments = accepted_arguments(factory, session_id=options.session_id, user_id=options.user_id) | written
    if inspect.isasyncgenfunction(inner):
        managed = asynccontextmanager(factory) if inner is factory else factory
        return await cleanup.enter_async_context(managed(**arguments))
    if inspect.isgeneratorfunction(inner):
        manager = (contextmanager(factory) if inner is factory else factory)(**arguments)
        made = await thread.run(manager.__enter__)
        cleanup.push_async_callback(thread.after_agent, manager.__exit__, None, None, None)
        return made
    made = factory(**arguments) if inspect.iscoroutinefunction(factory) else await thread.run(factory, **arguments)
    return await made if inspect.isawaitable(made) else made


class _OverlappingThread(SessionThread):
    """A session's thread. A turn that comes while it is busy gets one of its own, as on a server."""

    async def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        if self.is_busy:
            return await in_thread(function, *args, **kwargs)
        return await super().run(function, *args, **kwargs)

    async def after_agent(self, function: Any, *args: Any) -> None:
        """If the agent hangs on the thread, the call stays queued behind it and is not waited for."""
        if self.is_busy:
            self.submit(function, *args)
        else:
            await self.run(function, *args)


def _way_to_call(tool: Any, ownership: Ownership) -> Callable[..., Any] | None:
    """Through the framework where that needs no running agent, so that its validation is under test."""
    if inspect.isclass(tool):
        return None
    for framework in all_frameworks():
        if call := framework.tool_caller(tool):
            return call
    held = (getattr(tool, field, None) for field in ("func", "function", "__wrapped__"))
    if inspect.isroutine(tool) or isinstance(tool, functools.partial):
        return tool
    if function := next(filter(inspect.isroutine, held), None):
        return function
    if callable(tool):
        return tool  # type: ignore[no-any-return]
    # Some frameworks keep the user's function only in a closure. One of another name may do anything.
    inside = filter(inspect.isfunction, reachable([tool], ownership, through_globals=False, depth=8))
    return next((f for f in inside if ownership.owns(f) and f.__name__ == getattr(tool, "name", None)), None)


class _ToolDriver(Driver):
    """The driver of a single tool."""

    def __init__(self, call: Callable[..., Any], roots: list[object]) -> None:
        self._call = call
        self.roots, self.entries = roots, [EntryPoint(roots[0])]

    async def open(self, options: SessionOptions) -> Session:
        if options.context is not UNSET:
            raise CannotTest(_NO_PLACE_FOR_CONTEXT)
        return _ToolSession(functools.partial(self._call, **options.arguments), options, SessionThread())


class _ToolSession(Adapter):
    """A session of calls of the tool, on a thread of its own."""

    async def say(self, text: str) -> Answer:
        arguments = parse_json(text)
        if not isinstance(arguments, dict):
            such_as = msg("tool_arguments_example", '{{order_id: "123456"}}, or {{}} for none')
            facts = {"example": such_as, "found": show(text, 60)}
            problem = msg(
                "bad_tool_input", "a tool's input is its arguments, such as {example}, but is {found}", **facts
            )
            raise CannotTest(problem)
        result = await self.thread.run(self._run, arguments)
        if inspect.isawaitable(result):
            result = await result
        if inspect.isasyncgen(result):
            result = [item async for item in result]
        return Answer(plain(result))

    def _run(self, arguments: dict[str, Any]) -> Any:
        result = self.agent(**arguments)
        return list(result) if isinstance(result, Iterator) else result
