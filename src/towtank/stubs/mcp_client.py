"""Getting in front of MCP tools, at the client session."""

import functools
import importlib
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from towtank.core.errors import CannotTest
from towtank.core.recorder import position
from towtank.core.values import plain
from towtank.stubs.mcp_results import error_result, error_text, result_of, value_of
from towtank.stubs.patches import Patches
from towtank.stubs.plans import carry_out_async
from towtank.stubs.tool_calls import call_tool
from towtank.stubs.tool_finder import listed_by

Method = Callable[..., Any]
_forwarded: list[str] = []
_serving: ContextVar[tuple[str, set[object]] | None] = ContextVar("towtank_serving", default=None)
"""The tool that a server is running, and the hooks that this call has come through."""


class McpToolError(RuntimeError):
    """A result with `isError`, on its way through the stub table."""


def watch_client(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module, "ClientSession.list_tools", _noting_listed)
    patches.wrap(module, "ClientSession.call_tool", _intercepted)


def watch_server(patches: Patches, module: ModuleType) -> None:
    for name in ("MCPServer", "FastMCP"):
        if name in vars(module):
            patches.wrap(module, f"{name}.call_tool", _noting_served)


def enters_server_side(layer: object, names: list[str]) -> bool:
    """Whether a server in this process is carrying out a call of this tool that its client has already recorded.

    A call that the served tool makes, of another or of itself, has not met the stub table yet.
    """
    served, entered = _serving.get() or ("", set())
    if served not in _forwarded or served not in names or layer in entered:
        return False
    entered.add(layer)
    return True


def _noting_listed(list_tools: Method) -> Method:
    @functools.wraps(list_tools)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        listing = await list_tools(*args, **kwargs)
        if at := position.get():
            at.recorder.stand.note_listed([tool.name for tool in listing.tools])
        return listing

    return wrapper


def _noting_served(serve: Method) -> Method:
    @functools.wraps(serve)
    async def wrapper(server: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        token = _serving.set((name, set()))
        try:
            return await serve(server, name, *args, **kwargs)
        finally:
            _serving.reset(token)

    return wrapper


def _intercepted(send: Method) -> Method:
    @functools.wraps(send)
    async def wrapper(session: Any, name: str, arguments: Any = None, *args: Any, **kwargs: Any) -> Any:
        if at := position.get():
            at.recorder.stand.note_listed([name])
        return await McpCall(session, name, lambda: send(session, name, arguments, *args, **kwargs)).make(arguments)

    return wrapper


class McpCall:
    """The server's own result or exception is handed on untouched, unless a fault has changed it."""

    def __init__(self, session: Any, name: str, send: Callable[[], Any]) -> None:
        self._session, self._name, self._send = session, name, send
        self._type = importlib.import_module("mcp.types").CallToolResult
        self._result: Any = None
        self._value: Any = None
        self._raised: Exception | None = None

    async def make(self, arguments: Any) -> Any:
        plan = call_tool(self._session, [self._name], lambda _: plain(arguments or {}))
        try:
            value = await carry_out_async(plan, self._real)
        except Exception as error:
            if error is self._raised or isinstance(error, TimeoutError | CannotTest) or _is_protocol_error(error):
                raise
            if isinstance(error, McpToolError) and self._result is not None:
                return self._result
            return self._type.model_validate(error_result(str(error)))
        return self._result if self._result is not None and value == self._value else await self._stand_in(value)

    async def _real(self) -> Any:
        _forwarded.append(self._name)
        try:
            self._result = await self._send()
        except Exception as error:
            self._raised = error
            raise
        finally:
            _forwarded.remove(self._name)
        result = self._result.model_dump(mode="json", by_alias=True, exclude_none=True)
        if result.get("isError"):
            raise McpToolError(error_text(result))
        self._value = value_of(result, self._schema()) if isinstance(self._result, self._type) else result
        return plain(self._value)

    async def _stand_in(self, value: Any) -> Any:
        if self._name not in listed_by(self._session):
            await self._session.list_tools()
        validate = getattr(self._session, "validate_tool_result", None) or self._session._validate_tool_result
        try:
            result = self._type.model_validate(result_of(plain(value), self._schema()))
            await validate(self._name, result)
        except (RuntimeError, ValueError) as error:
            self._blame_stub(error)
            raise
        return result

    def _blame_stub(self, error: Exception) -> None:
        """A fault is meant to break the schema. A stub that does is a slip in the suite."""
        if at := position.get():
            step = next((s for s in reversed(at.recorder.steps) if s.kind == "tool" and s.name == self._name), None)
            if step and step.served_by == "stub":
                reason = f'the stub for "{self._name}" does not fit the tool\'s output schema\n'
                raise at.recorder.stop("error", "stub", reason + str(error).partition("\n")[0], step.id) from None

    def _schema(self) -> dict[str, Any] | None:
        return listed_by(self._session).get(self._name)


def _is_protocol_error(error: Exception) -> bool:
    return type(error).__name__ in ("MCPError", "McpError")
