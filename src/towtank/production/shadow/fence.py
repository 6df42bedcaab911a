"""Lets only read tools run. It is the trial's tape, so it gets every call that is about to reach the real world."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from towtank.core.errors import TrialOver
from towtank.core.suite import Suite
from towtank.core.trace import ServedBy, Step
from towtank.core.values import parse_json
from towtank.stubs import untied
from towtank.stubs.outcomes import Forward, Outcome
from towtank.stubs.plans import Plan
from towtank.stubs.stand import Stand
from towtank.stubs.tape import Tape
from towtank.wire.codec import BadRequest, ModelRequest
from towtank.wire.http import HttpRequest, decompressed
from towtank.wire.routes import codec_of, is_other_model_route

UNLOGGED_RESULT = "ok"
SANDBOXED = "If nothing that the agent reaches can do harm, say so with --sandboxed."
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_TOOL_KEYS = ("tools", "functions", "toolConfig", "mcp_servers")
_FUNCTION_KEYS = {"name", "function", "custom", "functionDeclarations", "function_declarations"}


def read_tools(suite: Suite) -> frozenset[str]:
    return frozenset(name for name, facts in suite.tools.items() if facts.effect == "read")


def no_way_in(name: str) -> str:
    return (
        f'towtank cannot get in front of the tool "{name}", so it could run for real\n'
        f'Name its function with tools: {{{name}: {{at: "module:function"}}}}, or mark it "effect: read". {SANDBOXED}'
    )


class Fence(Tape):
    def __init__(self, stand: Stand, suite: Suite, logged: Sequence[Step], *, sandboxed: bool) -> None:
        """Puts itself in place. `logged` are the calls that production made for this request."""
        super().__init__(stand.tape.secrets)
        self._stand, self._suite, self._sandboxed = stand, suite, sandboxed
        self._reads = read_tools(suite)
        self._logged = logged
        self._unused = list(logged)
        self.takes_http = not sandboxed
        stand.tape, stand.on_hooked = self, self._guard
        self._guard(stand.hooked)
        if not sandboxed:
            # A request that belongs to no trial could offer tools that nobody checks.
            untied.guard_models()

    def tool(self, step: Step, run_real: Plan[Any], served: dict[str, ServedBy]) -> Plan[Any]:
        if step.name in self._reads:
            return (yield from run_real)
        with self._stand.recorder.lock:
            logged = self._take_logged(step)
        served["served_by"] = "replay" if logged else "stub"
        if logged and logged.error:
            raise RuntimeError(logged.error)
        return copy.deepcopy(logged.output) if logged else UNLOGGED_RESULT

    def exchange(self, step: Step, forward: Forward, request: ModelRequest | None = None) -> Outcome:
        if not self._sandboxed:
            if request:
                self._admit_offer(step, request)
            else:
                self._admit_http(step, forward.request)
        return super().exchange(step, forward, request)

    def note_credentials(self, request: HttpRequest) -> None:
        """This is all that a tape hears of a model request that its codec cannot read."""
        super().note_credentials(request)
        if not self._sandboxed and (codec := codec_of(request)):
            try:
                codec.read_request(request, self._stand.memory)
            except BadRequest as refusal:
                raise self._stop(
                    f"a model request cannot be read, so its tools are unknown: {refusal}\n{SANDBOXED}"
                ) from None

    def _guard(self, hooked: frozenset[str]) -> None:
        untied.guard_tools(hooked - self._reads)

    def _take_logged(self, step: Step) -> Step | None:
        """Arguments such as a request id differ from run to run, so a call with other arguments will do."""
        named = [call for call in self._unused if call.name == step.name]
        if found := next((call for call in named if call.input == step.input), named[0] if named else None):
            self._unused.remove(found)
        found = found or next((call for call in reversed(self._logged) if call.name == step.name), None)
        return found if found and (found.error or found.output is not None) else None

    def _admit_offer(self, step: Step, request: ModelRequest) -> None:
        stand = self._stand
        for tool in request.tools:
            name = tool["name"]
            if not (name in self._reads or stand.is_hooked(name) or self._only_steers(name)):
                raise self._stop(no_way_in(name), step)
        for name in _run_by_provider(request.body):
            if name not in self._reads:
                remedy = f"If it only reads, add tools: {{{name}: {{effect: read}}}}. {SANDBOXED}"
                raise self._stop(f'the model\'s provider would run the tool "{name}" for real\n{remedy}', step)

    def _only_steers(self, name: str) -> bool:
        stand = self._stand
        return stand.only_steers(name) and (name in stand.recorder.control_tools or name not in self._suite.tools)

    def _admit_http(self, step: Step, sent: HttpRequest) -> None:
        """A service may run tools of its own, so a request that can write needs the suite's word."""
        steps = self._stand.recorder.steps
        if sent.method in _SAFE_METHODS or (step.parent and steps[step.parent - 1].name in self._reads):
            return
        if any(stub.forward and stub.http and stub.match.matches(step) for stub in self._stand.table.stubs):
            return
        body = parse_json(decompressed(sent.body, sent.headers).decode("utf-8", "replace"))
        body = body if isinstance(body, dict) else {}
        if is_other_model_route(sent.method, sent.path) and not _offers_tools(body):
            return
        if self._is_harmless_mcp(sent, body):
            return
        url = step.input["url"]
        reason = f"{step.name} is made outside any read tool, and could write\n"
        raise self._stop(f'{reason}Stub it, or allow it with {{http: "{url}", forward: true}}. {SANDBOXED}', step)

    def _is_harmless_mcp(self, sent: HttpRequest, body: dict[str, Any]) -> bool:
        """An MCP session sends from a task of its own, which is not inside the tool's step."""
        if sent.method == "DELETE":
            return "mcp-session-id" in sent.headers
        method, params = str(body.get("method", "")), body.get("params")
        if "jsonrpc" not in body:
            return False
        if method == "tools/call":
            return isinstance(params, dict) and str(params.get("name")) in self._reads
        is_lookup = method.startswith(("notifications/", "resources/", "prompts/"))
        return is_lookup or method in ("", "initialize", "ping", "server/discover", "tools/list")

    def _stop(self, reason: str, step: Step | None = None) -> TrialOver:
        return self._stand.recorder.stop("error", "shadow", reason, step.id if step else None)


def _offers_tools(body: dict[str, Any]) -> bool:
    """DashScope keeps them one level down."""
    return any(part.get(key) for part in (body, *body.values()) if isinstance(part, dict) for key in _TOOL_KEYS)


def _run_by_provider(body: dict[str, Any]) -> Iterator[str]:
    """Such tools have no name, so they go by their server's label or their type."""
    for server in body.get("mcp_servers") or ():
        yield str(server.get("name")) if isinstance(server, dict) else "mcp_servers"
    for tool in body.get("tools") or ():
        if not isinstance(tool, dict):
            continue
        if "type" not in tool and "name" not in tool:
            yield from sorted(tool.keys() - _FUNCTION_KEYS)
        elif not tool.keys() & _FUNCTION_KEYS:
            yield str(tool.get("server_label") or tool.get("mcp_server_name") or tool["type"])
