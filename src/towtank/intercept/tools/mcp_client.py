"""The hook on MCP tools, where a client sends its `tools/call` request."""

import functools
import importlib
import json
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from towtank.core.errors import CannotTest
from towtank.core.sentences import Sentence, msg
from towtank.core.values import as_text, parse_json, plain
from towtank.intercept.children import child
from towtank.intercept.context import context_of
from towtank.intercept.environment import install_hooks
from towtank.intercept.flow import run_flow_async
from towtank.intercept.tools.calls import call_tool
from towtank.intercept.tools.finder import listed_by
from towtank.patching.patches import Function, Patches, around_async
from towtank.runtime.frameworks import Hook
from towtank.runtime.recorder import call_site
from towtank.runtime.versions import too_old

LOWEST_VERSIONS = {"mcp": "1.13.0"}
Json = dict[str, Any]
_compact = functools.partial(json.dumps, ensure_ascii=False, separators=(",", ":"))
_FULL_FORM = {"content", "structuredContent"}
_forwarded: list[str] = []
_serving: ContextVar[tuple[str, set[object]] | None] = ContextVar("towtank_serving", default=None)
"""The tool that a server is running, and the hooks that this call has come through."""
_sending: ContextVar["McpCall | None"] = ContextVar("towtank_sending", default=None)
"""The call that has met the stubs and is on its way to the real server."""
_tasks: weakref.WeakKeyDictionary[Any, dict[str, tuple[Json, Json]]] = weakref.WeakKeyDictionary()
"""For each session, the tasks that no server knows of, with their results."""


class McpToolError(RuntimeError):
    """A result with `isError`, on its way through the stub table."""


def watch(patches: Patches) -> None:
    send_raw, serve = around_async(_send_raw), around_async(_serve)
    hooks = [
        Hook("mcp.client.session", "ClientSession.send_request", around_async(_send)),
        # mcp 2 has a public layer below the session, which `ClientSession.request` and clients without a session use.
        Hook("mcp.shared.jsonrpc_dispatcher", "JSONRPCDispatcher.send_raw_request", send_raw),
        Hook("mcp.shared.direct_dispatcher", "DirectDispatcher.send_raw_request", send_raw),
        Hook("mcp.server", "MCPServer.call_tool", serve, only_with="MCPServer"),
        Hook("mcp.server", "FastMCP.call_tool", serve, only_with="FastMCP"),
    ]
    install_hooks(patches, hooks)


def is_forwarding(names: list[str]) -> bool:
    """Whether a client has passed a call of this tool on to its server, and awaits the result."""
    return any(name in _forwarded for name in names)


def enters_server_side(layer: object, names: list[str]) -> bool:
    """Whether a server in this process is carrying out a call of this tool that its client has already recorded.

    A call that the served tool makes, of another or of itself, has not met the stub table yet.
    """
    served, entered = _serving.get() or ("", set())
    if served not in _forwarded or served not in names or layer in entered:
        return False
    entered.add(layer)
    return True


async def _serve(serve: Function, server: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    token = _serving.set((name, set()))
    try:
        return await serve(server, name, *args, **kwargs)
    finally:
        _serving.reset(token)


async def _send(send: Function, session: Any, request: Any, result_type: Any, *args: Any, **kwargs: Any) -> Any:
    from pydantic import TypeAdapter

    def typed(result: Json) -> Any:
        adapter = result_type if isinstance(result_type, TypeAdapter) else TypeAdapter(result_type)
        return adapter.validate_python(result)

    data = _as_json(request)
    real = functools.partial(send, session, request, result_type, *args, **kwargs)
    sending = _sending.get()
    if sending and sending.session is session and sending.is_sent_as(data["method"], data.get("params")):
        return await real()
    return await _answer(session, data["method"], data.get("params") or {}, real, typed)


async def _send_raw(send: Function, dispatcher: Any, method: str, params: Any, *args: Any, **kwargs: Any) -> Any:
    real = functools.partial(send, dispatcher, method, params, *args, **kwargs)
    sending = _sending.get()
    if sending and sending.is_sent_as(method, params):
        return await real()
    return await _answer(dispatcher, method, params or {}, real, dict)


async def _answer(session: Any, method: str, params: Json, real: Function, typed: Callable[[Json], Any]) -> Any:
    """`real` sends the request, and `typed` turns a result that towtank made into what the caller asked for."""
    if method == "tools/call":
        if problem := too_old(LOWEST_VERSIONS):
            # A framework would feed an ordinary exception to the model, and go on.
            at = call_site.get()
            raise at.recorder.stop("error", "mcp", problem) if at else CannotTest(problem)
        _note_listed([params["name"]])
        call = McpCall(session, params["name"], real)
        result = await call.make(params.get("arguments"))
        if result is call.real_result:
            return result
        if params.get("task") is None:
            return typed(_as_json(result))
        return typed({"task": _finished_task(session, _as_json(result))})
    if method.startswith("tasks/") and params.get("taskId") in _tasks.get(session, ()):
        task, result = _tasks[session][params["taskId"]]
        return typed(result if method == "tasks/result" else task)
    result = await real()
    if method == "tools/list":
        _note_listed([tool["name"] for tool in _as_json(result).get("tools", ())])
    return result


def _note_listed(names: list[str]) -> None:
    if child.config:
        child.ask(_note_listed, names)
    elif at := call_site.get():
        context_of(at.recorder).note_listed(names)


def _finished_task(session: Any, result: Json) -> Json:
    now = datetime.now(UTC).isoformat()
    status = "failed" if result.get("isError") else "completed"
    task_id = f"towtank-{uuid.uuid4().hex}"
    task = {"taskId": task_id, "status": status, "createdAt": now, "lastUpdatedAt": now, "ttl": None}
    _tasks.setdefault(session, {})[task_id] = task, result
    return task


def _as_json(message: Any) -> Json:
    return message if isinstance(message, dict) else message.model_dump(mode="json", by_alias=True, exclude_none=True)


class McpCall:
    """One call of an MCP tool. The server's own result or exception passes untouched, unless a fault changes it."""

    def __init__(self, session: Any, name: str, send: Callable[[], Any]) -> None:
        self.session, self._name, self._send = session, name, send
        self._type = importlib.import_module("mcp.types").CallToolResult
        self.real_result: Any = None
        self._value: Any = None
        self._raised: Exception | None = None

    def is_sent_as(self, method: str, params: Json | None) -> bool:
        return method == "tools/call" and (params or {}).get("name") == self._name

    async def make(self, arguments: Any) -> Any:
        decide, layer = (child.call_tool, "mcp") if child.config else (call_tool, self.session)
        flow = decide(layer, [self._name], lambda _: plain(arguments or {}))
        try:
            value = await run_flow_async(flow, self._real)
        except Exception as error:
            is_protocol_error = type(error).__name__ in ("MCPError", "McpError")
            if error is self._raised or isinstance(error, TimeoutError | CannotTest) or is_protocol_error:
                raise
            if isinstance(error, McpToolError) and self.real_result is not None:
                return self.real_result
            return self._type.model_validate({"content": [{"type": "text", "text": str(error)}], "isError": True})
        if self.real_result is not None and value == self._value:
            return self.real_result
        return await self._stand_in(value)

    async def _real(self) -> Any:
        _forwarded.append(self._name)
        token = _sending.set(self)
        try:
            self.real_result = await self._send()
        except Exception as error:
            self._raised = error
            raise
        finally:
            _forwarded.remove(self._name)
            _sending.reset(token)
        result = _as_json(self.real_result)
        if result.get("isError"):
            raise McpToolError("\n".join(block.get("text") or as_text(block) for block in result["content"]))
        # The tool has run, so a listing that fails must not take its result away.
        with suppress(Exception):
            await self._learn_schema()
        self._value = value_of(result, listed_by(self.session).get(self._name)) if "content" in result else result
        return plain(self._value)

    async def _stand_in(self, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("task"), dict) and "taskId" in value["task"]:
            reason = msg(
                "mcp_task_not_recorded",
                '"{tool}" ran as a task of its server, so the recording lacks its result\nStub the tool.',
                tool=self._name,
            )
            self._stop_if_served_by("replay", reason)
        # A dispatcher knows no schemas, and neither do the sessions of early releases.
        validate = getattr(self.session, "validate_tool_result", getattr(self.session, "_validate_tool_result", None))
        await self._learn_schema()
        try:
            result = self._type.model_validate(result_of(plain(value), listed_by(self.session).get(self._name)))
            if validate:
                await validate(self._name, result)
        except (RuntimeError, ValueError) as error:
            # A fault is meant to break the schema. A stub that does is a slip in the suite.
            reason = msg(
                "stub_breaks_output_schema",
                'the stub for "{tool}" does not fit the tool\'s output schema\n{error:first}',
                tool=self._name,
                error=error,
            )
            self._stop_if_served_by("stub", reason)
            raise
        return result

    def _stop_if_served_by(self, served_by: str, reason: Sentence) -> None:
        if at := call_site.get():
            step = next((s for s in reversed(at.recorder.steps) if s.kind == "tool" and s.name == self._name), None)
            if step and step.served_by == served_by:
                raise at.recorder.stop("error", served_by, reason, step.id) from None

    async def _learn_schema(self) -> None:
        if hasattr(self.session, "_tool_output_schemas") and self._name not in listed_by(self.session):
            await self.session.list_tools()


def value_of(result: Json, schema: Json | None) -> Any:
    """The simplest value from which `result_of` makes this very result, since a replay must repeat it."""
    full = {key: result[key] for key in result if key in _FULL_FORM}
    structured = result.get("structuredContent")
    if _is_wrapped(schema) and isinstance(structured, dict):
        structured = structured.get("result")
    texts = [block.get("text") for block in result["content"]]
    for value in (structured, texts[0] if len(texts) == 1 else texts):
        if result_of(value, schema) == full:
            return value
    return full


def result_of(value: Any, schema: Json | None) -> Json:
    """Laid out as the Python SDK's server does it."""
    if _is_full_form(value):
        return dict(value)
    items = value if isinstance(value, list) else [value]
    texts = [item if isinstance(item, str) else _compact(item) for item in items if value is not None]
    result: Json = {"content": [{"type": "text", "text": text} for text in texts]}
    if schema and _is_wrapped(schema):
        wants_text = schema["properties"]["result"].get("type") == "string"
        result["structuredContent"] = {"result": as_text(value) if wants_text and value is not None else value}
    elif schema and value is not None:
        result["structuredContent"] = parse_json(value)
    return result


def _is_wrapped(schema: Json | None) -> bool:
    """Servers put a result that is no object under the key `result`."""
    return schema is not None and list(schema.get("properties", ())) == ["result"]


def _is_full_form(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() <= _FULL_FORM or not isinstance(value.get("content"), list):
        return False
    kinds = ("text", "image", "audio", "resource", "resource_link")
    return all(isinstance(block, dict) and block.get("type") in kinds for block in value["content"])
