"""MCP for agents in other processes: one address for each real server, with the stub table in between."""

import asyncio
import contextvars
import functools
import os
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, MutableMapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import anyio
import httpx2
from aiohttp import web
from mcp import Client, ClientSession, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import BaseModel, TypeAdapter
from starlette.types import ASGIApp

from towtank.core.errors import CannotTest, InputError, TrialOver, describe_exception, unknown_name
from towtank.core.sentences import Sentence, lines, msg, sentence_of
from towtank.core.settings.services import McpServer
from towtank.core.settings.variables import expand
from towtank.core.values import show_call
from towtank.intercept.context import context_of
from towtank.intercept.loopback.routing import RequestRouter, named_trial
from towtank.intercept.tools.mcp_client import McpCall
from towtank.redaction import Redactor, environment_secrets
from towtank.runtime.recorder import CallSite, at_call_site, unwatched

START_SECONDS = 60.0
_LOG_TAIL_BYTES = 1500
_RAW: TypeAdapter[Any] = TypeAdapter(dict[str, Any])
Result = TypeVar("Result", bound=BaseModel)
Context = ServerRequestContext[Any, Any]

# Each method has the capability that offers it, its parameters and its result.
_PASSED_THROUGH: dict[str, tuple[str, type[BaseModel], type[BaseModel]]] = {
    "resources/list": ("resources", types.PaginatedRequestParams, types.ListResourcesResult),
    "resources/templates/list": ("resources", types.PaginatedRequestParams, types.ListResourceTemplatesResult),
    "resources/read": ("resources", types.ReadResourceRequestParams, types.ReadResourceResult),
    "prompts/list": ("prompts", types.PaginatedRequestParams, types.ListPromptsResult),
    "prompts/get": ("prompts", types.GetPromptRequestParams, types.GetPromptResult),
    "completion/complete": ("completions", types.CompleteRequestParams, types.CompleteResult),
}


class McpProxy:
    """The gateway's /mcp/NAME."""

    def __init__(
        self, servers: dict[str, McpServer], router: RequestRouter, folder: Path, variables: Mapping[str, str]
    ) -> None:
        self._servers, self._router, self._folder, self._variables = servers, router, folder, variables
        self._endpoints: dict[str, McpEndpoint] = {}
        self._reached: set[str] = set()

    @property
    def tool_names(self) -> frozenset[str]:
        return frozenset(name for endpoint in self._endpoints.values() for name in endpoint.upstream.tool_names)

    @property
    def unreached_tools(self) -> frozenset[str]:
        """Those of servers that no client has come to. The agent may be using the real ones directly."""
        reached = [self._endpoints[name].upstream.tool_names for name in tuple(self._reached)]
        return self.tool_names.difference(*reached)

    async def start(self) -> None:
        """Connects to every real server. Raises `InputError` for one that does not answer, and leaves none running."""
        self._endpoints = {
            name: McpEndpoint(McpUpstream(name, server, self._folder, self._variables), self._router)
            for name, server in self._servers.items()
        }
        try:
            await asyncio.gather(*(endpoint.start() for endpoint in self._endpoints.values()))
        except BaseException:
            await self.close()
            raise

    async def handle(self, request: web.Request, name: str, trial_id: str | None) -> web.StreamResponse:
        if name not in self._endpoints:
            unknown = unknown_name(msg("noun_mcp_server", "MCP server"), name, self._servers)
            error = {"code": -32600, "message": f"towtank: {unknown}"}
            return web.json_response({"jsonrpc": "2.0", "id": None, "error": error}, status=404)
        self._reached.add(name)
        return await _serve_asgi(self._endpoints[name].manager.handle_request, request, {"trial_id": trial_id})

    async def close(self) -> None:
        await asyncio.gather(*(endpoint.close() for endpoint in self._endpoints.values()))


async def _serve_asgi(app: ASGIApp, request: web.Request, state: dict[str, Any]) -> web.StreamResponse:
    """Runs the MCP SDK's ASGI handler inside an aiohttp request."""
    response = web.StreamResponse()
    unread = [await request.read()]

    async def receive() -> dict[str, Any]:
        if unread:
            return {"type": "http.request", "body": unread.pop()}
        # When the client leaves, the server cancels this request's task.
        return await asyncio.Future()

    async def send(message: MutableMapping[str, Any]) -> None:
        with suppress(ConnectionError):
            if message["type"] == "http.response.start":
                response.set_status(message["status"])
                for name, value in message.get("headers", ()):
                    response.headers.add(name.decode("latin-1"), value.decode("latin-1"))
                await response.prepare(request)
            elif message.get("body"):
                await response.write(message["body"])

    scope = {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "query_string": b"",
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
        "state": state,
    }
    await app(scope, receive, send)
    return response


class McpUpstream:
    """The connection to one real MCP server."""

    session: ClientSession

    def __init__(self, name: str, server: McpServer, folder: Path, variables: Mapping[str, str]) -> None:
        self.name = name
        self.tool_names: set[str] = set()
        self._server, self._folder = server, folder
        written = [server.words, server.url, server.env, server.headers]
        self._words, self._url, self._env, headers = expand(written, variables, server.source)
        # A key that was read from a file often ends in a line break.
        self._headers = {name.lower(): value.strip() for name, value in headers.items()}
        self._log: IO[str] | None = None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Enter and leave this in one task. Leaving ends the server's process and its children."""
        # The proxy's HTTP requests to the real server are no steps of the agent's.
        with tempfile.TemporaryFile("a+") as self._log, at_call_site(None), unwatched():
            is_up = False
            try:
                with anyio.fail_after(START_SECONDS) as limit:
                    async with AsyncExitStack() as stack:
                        client = Client(await self._transport(stack), cache=None, validate_tool_results=False)
                        self.session = (await stack.enter_async_context(client)).session
                        await self._list_all_tools()
                        is_up, limit.deadline = True, float("inf")
                        yield
            except Exception as error:
                if is_up:
                    raise
                raise InputError(self._explain(self._start_failure(error)), self._server.source) from None

    def _start_failure(self, error: Exception) -> Sentence:
        late = msg("mcp_no_answer", "no answer in {seconds:g} s", seconds=START_SECONDS)
        cause = late if isinstance(error, TimeoutError) else _cause(error)
        failure = msg(
            "mcp_not_started", 'the MCP server "{name}" did not start: {cause}. ', name=self.name, cause=cause
        )
        if self._url:
            return failure + msg("mcp_check_url", 'Check its "url", and that it is running.')
        return failure + msg("mcp_check_command", 'Check its "command".')

    async def list_tools(self, cursor: str | None) -> types.ListToolsResult:
        """Through the session's own method, which keeps the output schemas."""
        with self._reachable():
            listing = await self.session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        self.tool_names.update(tool.name for tool in listing.tools)
        return listing

    async def request(self, ctx: Context, result: type[Result], progress: Any = None) -> Result:
        """Sends any method on, with the envelope of this side of the proxy."""
        sent = dict(ctx.params or {})
        sent["_meta"] = {key: value for key, value in (sent.get("_meta") or {}).items() if not _is_per_hop(key)}
        request = types.Request[Any, str](method=ctx.method, params=sent)
        with self._reachable():
            raw = await self.session.send_request(request, _RAW, progress_callback=progress)
        if raw.get("resultType") == "input_required":
            asked = msg(
                "mcp_asked_for_input",
                'the MCP server "{name}" asked its client for input, which the proxy does not relay',
                name=self.name,
            )
            raise CannotTest(asked)
        return result.model_validate(raw, by_name=False)

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            with at_call_site(None), unwatched():
                yield
        except (ConnectionClosedError, SessionNotFoundError) as error:
            gone = msg("mcp_gone", 'the MCP server "{name}" has gone: {cause}', name=self.name, cause=_cause(error))
            raise CannotTest(self._explain(gone)) from None

    async def _transport(self, stack: AsyncExitStack) -> Any:
        if self._url:
            # The trial's own timeout limits a call.
            http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(None, connect=10))
            await stack.enter_async_context(http)
            return streamable_http_client(
                self._url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            )
        program, *arguments = self._words
        launch = StdioServerParameters(command=program, args=arguments, env=os.environ | self._env, cwd=self._folder)
        return stdio_client(launch, errlog=cast(Any, self._log))

    async def _list_all_tools(self) -> None:
        capabilities, cursor = self.session.server_capabilities, None
        while capabilities and capabilities.tools:
            cursor = (await self.list_tools(cursor)).next_cursor
            if not cursor:
                break

    def _explain(self, problem: Sentence) -> Sentence:
        printed = ""
        if self._log and not self._log.closed:
            with open(self._log.fileno(), "rb", closefd=False) as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
                printed = log.read().decode(errors="replace").strip()
        redactor = Redactor(environment_secrets())
        redactor.learn_headers(self._headers | {name.lower(): value for name, value in self._env.items()})
        redactor.learn_url(self._url or "")
        if printed:
            problem = lines(problem, msg("mcp_printed", "It printed:\n{output}", output=printed))
        return redactor.sentence(problem)


class McpEndpoint:
    """The MCP server that an agent talks to. The SDK speaks both generations of the protocol."""

    manager: StreamableHTTPSessionManager

    def __init__(self, upstream: McpUpstream, router: RequestRouter) -> None:
        self.upstream, self._router = upstream, router
        self._owner: asyncio.Task[None] | None = None
        self._scope = anyio.CancelScope()

    async def start(self) -> None:
        ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._owner = asyncio.create_task(self._serve(ready), context=contextvars.Context())
        await asyncio.wait([ready, self._owner], return_when=asyncio.FIRST_COMPLETED)
        if not ready.done():
            self._owner.result()

    async def close(self) -> None:
        self._scope.cancel()
        if self._owner:
            await asyncio.shield(asyncio.gather(self._owner, return_exceptions=True))

    async def _serve(self, ready: "asyncio.Future[None]") -> None:
        """The SDK's task groups must be left by the task that entered them."""
        with self._scope:
            async with self.upstream.connected():
                self.manager = StreamableHTTPSessionManager(self._mirror(), stateless=True)
                async with self.manager.run():
                    ready.set_result(None)
                    await anyio.sleep_forever()

    def _mirror(self) -> Server[Any]:
        session = self.upstream.session
        info = session.server_info or types.Implementation(name=self.upstream.name, version="")
        # Without a schema the SDK asks for no Mcp-Param headers, which a client on stdio cannot send.
        server = Server(
            info.name, version=info.version, instructions=session.instructions, get_tool_input_schema=lambda _: None
        )
        # The proxy's spans would mix with those of the agent.
        server.middleware[:] = [self._refusing]
        if getattr(session.server_capabilities, "tools", None):
            server.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
            server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        for method, (capability, params, result) in _PASSED_THROUGH.items():
            if getattr(session.server_capabilities, capability, None):
                server.add_request_handler(method, params, functools.partial(self._pass_on, result))
        return server

    async def _refusing(self, ctx: Context, call_next: Any) -> Any:
        try:
            return await call_next(ctx)
        except (CannotTest, TrialOver) as error:
            if isinstance(error, CannotTest) and (at := self._named_trial(ctx)):
                at.recorder.stop("error", "mcp", sentence_of(error))
            raise MCPError(types.INTERNAL_ERROR, f"towtank: {error}") from None

    async def _list_tools(self, _: Context, params: types.PaginatedRequestParams) -> BaseModel:
        return await self.upstream.list_tools(params.cursor)

    async def _pass_on(self, result: type[BaseModel], ctx: Context, _: Any) -> BaseModel:
        return await self.upstream.request(ctx, result)

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Any:
        name, arguments = params.name, params.arguments or {}
        at = self._named_trial(ctx)
        # A call that names a trial which is not known must not be given to another.
        if at is None and not (ctx.request and (ctx.request.state.trial_id or named_trial(ctx.request.headers)[0])):
            at = self._router.by_tool_call(name, arguments)
        if at is None:
            call = msg("mcp_call_unrouted", "the MCP call {call}", call=show_call(name, arguments))
            raise self._router.refuse(call)
        if name in self.upstream.tool_names:
            context_of(at.recorder).note_listed([name])
        try:
            with at_call_site(at):
                return await McpCall(self.upstream.session, name, lambda: self._run_real(ctx, at)).make(arguments)
        except TimeoutError as error:
            # Unlike over plain HTTP, the faults `timeout` and `lost_reply` are no silence here, but answer at once.
            raise MCPError(types.REQUEST_TIMEOUT, str(error) or "Request timed out") from None

    async def _run_real(self, ctx: Context, at: CallSite) -> types.CallToolResult:
        progress = ctx.session.report_progress if "progress_token" in (ctx.meta or {}) else None
        try:
            return await self.upstream.request(ctx, types.CallToolResult, progress)
        except CannotTest as error:
            raise at.recorder.stop("error", "mcp", sentence_of(error)) from None

    def _named_trial(self, ctx: Context) -> CallSite | None:
        """`_meta` comes first: it is made for each call, while a connection's headers may outlive a trial."""
        traceparent = (ctx.meta or {}).get("traceparent")
        if isinstance(traceparent, str) and (at := self._router.by_headers({"traceparent": traceparent}, None)):
            return at
        return self._router.by_headers(ctx.request.headers, ctx.request.state.trial_id) if ctx.request else None


def _is_per_hop(key: str) -> bool:
    """The two sides of the proxy may speak different revisions, so each has an envelope of its own."""
    return key == "progressToken" or key.startswith("io.modelcontextprotocol/")


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return describe_exception(error.__cause__ or error).rstrip(".")
