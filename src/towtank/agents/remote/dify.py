"""An app on Dify. It is always asked to stream: agent apps refuse anything else, and only a stream shows tools."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from towtank.agents.remote.platforms import as_mapping, cut_short, mapping_in, report_calls
from towtank.agents.remote.service import Line, Service, ServiceSession
from towtank.agents.remote.template import fill, placeholders
from towtank.agents.remote.urls import below
from towtank.core.agent import Answer
from towtank.core.errors import AgentFailure, CannotTest, unknown_name
from towtank.core.messages import parse_arguments, reported_arguments
from towtank.core.shape import BadKey
from towtank.core.values import as_text, parse_json


@dataclass(kw_only=True)
class Dify(Service):
    key: ClassVar[str] = "dify"
    shorthand: ClassVar[str] = ""
    settings: ClassVar[tuple[str, ...]] = ("inputs",)

    url: str = "https://api.dify.ai/v1"
    api_key: str = field()
    app: Literal["chat", "agent", "chatflow", "workflow"] = "chat"
    inputs: dict[str, Any] = field(default_factory=dict)
    output: str | None = None
    """The workflow's output variable that is the reply."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.app == "workflow" and not placeholders(self.inputs) & {"input", "messages"}:
            raise BadKey("inputs", 'a workflow takes the text as a variable. Write inputs: {NAME: "{{input}}"}.')
        if self.output and self.app != "workflow":
            raise BadKey("output", '"output" is for a workflow. Add app: workflow, or take it out.')

    def session(self, line: Line) -> ServiceSession:
        return DifySession(self, line)


class DifySession(ServiceSession):
    def __init__(self, spec: Dify, line: Line) -> None:
        super().__init__(line)
        self._spec = spec
        if not self.used & {"history", "messages"}:
            self.refuse_history('a Dify conversation cannot be preset. Play it as turns, or pass "{{history}}".')

    async def ask(self, text: str) -> Answer:
        spec, turn = self._spec, _Turn()
        inputs = fill(spec.inputs, self.values) | self.spare_arguments
        body = {"inputs": inputs, "user": self.opening.user_id, "response_mode": "streaming"}
        is_workflow = spec.app == "workflow"
        if not is_workflow:
            body |= {"query": text, "conversation_id": self.conversation_id or ""}
        url = below(spec.url, "/workflows/run" if is_workflow else "/chat-messages")
        async with self.send("POST", url, body) as response:
            if not response.is_stream:
                raise CannotTest(f'Dify answers with events, but this came. Check "url": {await response.text()}')
            async for event in response.events():
                turn.take(mapping_in(event))
                if turn.is_complete(is_workflow=is_workflow):
                    break
            else:
                raise cut_short("workflow_finished" if is_workflow or turn.is_flow else "message_end")
        self.conversation_id = turn.conversation_id or self.conversation_id
        # A flow can also act in code, HTTP and agent nodes, whose calls are not tool nodes.
        calls = report_calls(turn.calls(), are_all=bool(turn.thoughts) and not turn.is_flow)
        if is_workflow:
            return Answer(self._chosen(turn.outputs or {}), calls, state=turn.outputs)
        return Answer(turn.text(), calls)

    def _chosen(self, outputs: dict[str, Any]) -> Any:
        if not (name := self._spec.output):
            return next(iter(outputs.values())) if len(outputs) == 1 else outputs
        if name not in outputs:
            raise CannotTest(unknown_name("workflow output", name, outputs))
        return outputs[name]


class _Turn:
    def __init__(self) -> None:
        self.conversation_id = ""
        self.thoughts: dict[Any, dict[str, Any]] = {}
        self.outputs: dict[str, Any] | None = None
        self.is_flow = False
        self._has_ended = False
        self._node_calls: list[dict[str, Any]] = []
        self._pieces: dict[str, list[str]] = {"message": [], "agent_message": []}
        self._replacement: str | None = None

    def take(self, event: dict[str, Any]) -> None:
        kind, data = as_text(event.get("event")), as_mapping(event.get("data"))
        self.conversation_id = event.get("conversation_id") or self.conversation_id
        if kind in self._pieces:
            self._pieces[kind].append(as_text(event.get("answer") or ""))
        elif kind == "message_replace":
            self._replacement = as_text(event.get("answer") or "")
        elif kind == "agent_thought":
            thought = self.thoughts.setdefault(event.get("position", event.get("id")), {})
            thought |= {key: value for key, value in event.items() if value}
        elif kind == "workflow_started":
            self.is_flow = True
        elif kind == "node_finished" and data.get("node_type") == "tool":
            call = {"name": as_text(data.get("title")), "args": reported_arguments(data, "inputs")}
            self._node_calls.append(call | {"result": data.get("outputs"), "error": data.get("error") or None})
        elif kind == "workflow_finished":
            if data.get("status") in ("failed", "stopped"):
                raise AgentFailure(f"the Dify workflow {data['status']}: {data.get('error') or 'no cause was given'}")
            self.outputs = as_mapping(data.get("outputs"))
        elif kind == "message_end":
            self._has_ended = True
        elif kind == "error":
            raise AgentFailure(f"Dify reported an error: {event.get('message')} ({event.get('code')})")

    def is_complete(self, *, is_workflow: bool) -> bool:
        """A chatflow sends both of its closing events, in an order that depends on Dify's version."""
        if is_workflow:
            return self.outputs is not None
        return self._has_ended and (self.outputs is not None or not self.is_flow)

    def text(self) -> str:
        if self._replacement is not None:
            return self._replacement
        # Some agent apps repeat the whole answer in a closing `message`.
        return "".join(self._pieces["message"]) or "".join(self._pieces["agent_message"])

    def calls(self) -> list[dict[str, Any]]:
        return [call for thought in self.thoughts.values() for call in _calls_in(thought)] + self._node_calls


def _calls_in(thought: dict[str, Any]) -> list[dict[str, Any]]:
    def own(key: str, name: str) -> Any:
        by_tool = as_mapping(parse_json(thought.get(key)))
        return by_tool.get(name, thought.get(key))

    def arguments(name: str) -> Any:
        return parse_arguments(own("tool_input", name)) if "tool_input" in thought else None

    names = [name.strip() for name in as_text(thought.get("tool", "")).split(";") if name.strip()]
    return [{"name": name, "args": arguments(name), "result": own("observation", name)} for name in names]
