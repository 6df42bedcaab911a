"""An app on Dify. It is always asked to stream: agent apps refuse anything else, and only a stream shows tools."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure, CannotTest, unknown_name
from towtank.core.messages import parse_arguments, reported_arguments
from towtank.core.sentences import Text, msg
from towtank.core.shape import BadKey
from towtank.core.values import as_text, parse_json
from towtank.drivers.answers import answer_reading
from towtank.drivers.remote.base import (
    NO_CAUSE,
    RemoteSession,
    RemoteSpec,
    as_mapping,
    final_answer,
    incomplete_stream,
    mapping_in,
    report_calls,
    take_event,
)
from towtank.drivers.remote.templates import fill, join_url, placeholders
from towtank.protocols.reading import Json, Readers, Reading, ignoring
from towtank.protocols.sse import Event
from towtank.runtime.recorder import call_site

_TOOL_ERRORS = (
    "tool invoke error:",
    "tool parameters validation error:",
    "there is not a tool named ",
    "Please check your tool provider credentials",
    "unknown error:",
)
"""How Dify's tool engine begins the observation of a call that broke. The API has no other sign of that."""
_MESSAGE_FIELDS = ignoring("answer from_variable_selector reason mode metadata")
_THOUGHT_FIELDS = ignoring("thought observation tool tool_input tool_labels message_files")


@dataclass(kw_only=True)
class Dify(RemoteSpec):
    """`{dify: ...}`: an app on Dify."""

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
            example = 'inputs: {NAME: "{{input}}"}'
            advice = msg("dify_no_input", "a workflow takes the text as a variable. Write {example}.", example=example)
            raise BadKey("inputs", advice)
        if self.output and self.app != "workflow":
            raise BadKey(
                "output",
                msg("dify_output_needs_workflow", '"output" is for a workflow. Add app: workflow, or take it out.'),
            )


class DifySession(RemoteSession, form=Dify):
    """A Dify conversation, or a series of runs of a workflow."""

    spec: Dify
    sends_files = True
    history_refusal = msg(
        "dify_history_refused", 'a Dify conversation cannot be preset. Play it as turns, or pass "{{{{history}}}}".'
    )

    async def ask(self, text: str) -> Answer:
        spec, turn = self.spec, _Turn()
        inputs = fill(spec.inputs, self.values) | self.spare_arguments
        body = {"inputs": inputs, "user": self.options.user_id, "response_mode": "streaming"}
        if self.attached:
            body["files"] = [await self._uploaded(each) for each in self.attached]
        is_workflow = spec.app == "workflow"
        if not is_workflow:
            body |= {"query": text, "conversation_id": self.conversation_id or ""}
        url = join_url(spec.url, "/workflows/run" if is_workflow else "/chat-messages")
        async with self.send("POST", url, body) as response:
            if not response.is_stream:
                refusal = msg("dify_not_streamed", 'Dify answers with events, but this came. Check "url": ')
                raise CannotTest(refusal + await response.text())
            async for event in response.events():
                turn.take(event)
                self.conversation_id = mapping_in(event).get("conversation_id") or self.conversation_id
                if not turn.missing_event(is_workflow=is_workflow):
                    break
        turn.require_success()
        if missing := turn.missing_event(is_workflow=is_workflow):
            raise incomplete_stream(missing)
        # A flow can also act in code, HTTP and agent nodes, whose calls are not tool nodes.
        calls = report_calls(turn.calls(), are_all=bool(turn.thoughts) and "workflow_started" not in turn.seen)
        if not is_workflow:
            return final_answer(turn.reading, turn.text(), calls)
        if "workflow_paused" in turn.seen:
            paused = msg("dify_paused", "the Dify workflow paused for a person's input, which towtank cannot give")
            raise CannotTest(paused)
        reply = self._chosen(turn.outputs or {})
        turn.reading.asides += [text for text in turn.streamed() if text not in as_text(reply)]
        return final_answer(turn.reading, reply if turn.outputs else None, calls, turn.outputs)

    async def _uploaded(self, file: Attachment) -> Json:
        stored = await self.upload(join_url(self.spec.url, "/files/upload"), file, user=self.options.user_id)
        kind = "document" if file.kind == "file" else file.kind
        return {"type": kind, "transfer_method": "local_file", "upload_file_id": stored["id"]}

    def _chosen(self, outputs: dict[str, Any]) -> Any:
        name = self.spec.output
        if not name:
            return next(iter(outputs.values())) if len(outputs) == 1 else outputs
        if name not in outputs:
            raise CannotTest(unknown_name(msg("noun_workflow_output", "workflow output"), name, outputs))
        return outputs[name]


class _Turn:
    """What Dify has sent in one turn."""

    def __init__(self) -> None:
        self.reading = answer_reading()
        self.thoughts: dict[Any, dict[str, Any]] = {}
        self.outputs: dict[str, Any] | None = None
        self.seen: set[str] = set()
        """The kinds of event. Only a flow sends `workflow_started`."""
        self._stopped: Text = ""
        self._node_calls: list[dict[str, Any]] = []
        self._pieces: dict[str, list[str]] = {"message": [], "agent_message": [], "text_chunk": []}
        self._forms: list[str] = []
        self._replacement: str | None = None
        self._readers: Readers = {
            "message": self._message,
            "agent_message": self._message,
            "message_replace": self._message,
            "text_chunk": lambda _, event: self._pieces["text_chunk"].append(as_text(event["data"]["text"])),
            "text_replace": lambda _, event: self._pieces.update(text_chunk=[as_text(event["data"]["text"])]),
            "message_file": lambda reading, event: reading.add_file(event.get("type"), event.get("url")),
            "agent_thought": self._thought,
            "node_finished": self._node,
            "human_input_required": lambda _, event: self._forms.append(as_text(event["data"]["form_content"])),
            "workflow_finished": self._finished,
            "error": self._error,
            **ignoring("workflow_started workflow_paused message_end"),
            **ignoring("ping tts_message tts_message_end reasoning_chunk agent_log node_started node_retry"),
            **ignoring("iteration_started iteration_next iteration_completed loop_started loop_next loop_completed"),
            **ignoring("parallel_branch_started parallel_branch_finished"),
            **ignoring("human_input_form_filled human_input_form_timeout"),
        }

    def take(self, event: Event) -> None:
        kind = as_text(mapping_in(event).get("event") or event.name)
        self.seen.add(kind)
        take_event(self.reading, kind, event, self._readers)

    def _message(self, reading: Reading, event: Json) -> None:
        text = as_text(event.get("answer") or "")
        if event["event"] == "message_replace":
            self._replacement = text
        else:
            self._pieces[event["event"]].append(text)
        reading.take_fields(event, _MESSAGE_FIELDS)

    def _thought(self, reading: Reading, event: Json) -> None:
        thought = self.thoughts.setdefault(event.get("position", event.get("id")), {})
        thought |= {key: value for key, value in event.items() if value}
        reading.take_fields(event, _THOUGHT_FIELDS)

    def _node(self, reading: Reading, event: Json) -> None:
        node = event["data"]
        if node.get("node_type") == "tool":
            error = node.get("error") or (node["status"] if node.get("status") in ("failed", "exception") else None)
            call = {"name": as_text(node.get("title")), "args": reported_arguments(node, "inputs")}
            self._node_calls.append(call | {"result": node.get("outputs"), "error": error})

    def _error(self, reading: Reading, event: Json) -> None:
        facts = {"error": event.get("message"), "code": event.get("code")}
        raise AgentFailure(msg("dify_error", "Dify reported an error: {error} ({code})", **facts))

    def _finished(self, reading: Reading, event: Json) -> None:
        data = as_mapping(event.get("data"))
        facts = {"status": data.get("status"), "cause": data.get("error") or NO_CAUSE}
        cause = msg("dify_workflow_ended", "the Dify workflow {status}: {cause}", **facts)
        if data.get("status") == "failed":
            raise AgentFailure(cause)
        self._stopped = cause if data.get("status") == "stopped" else ""
        self.outputs = as_mapping(data.get("outputs"))

    def missing_event(self, *, is_workflow: bool) -> str:
        """A chatflow sends both of its closing events, in an order that depends on Dify's version."""
        if "workflow_paused" in self.seen:
            return ""
        if self.outputs is None and (is_workflow or "workflow_started" in self.seen):
            return "workflow_finished"
        return "" if is_workflow or "message_end" in self.seen else "message_end"

    def require_success(self) -> None:
        """Moderation stops a run too, and gives the text that the user sees in place of its answer."""
        if self._stopped and self._replacement is None:
            raise AgentFailure(self._stopped)

    def streamed(self) -> list[str]:
        return ["".join(pieces) for pieces in self._pieces.values() if pieces]

    def text(self) -> str | None:
        if self._replacement is not None:
            return self._replacement
        streamed = self.streamed()
        # Some agent apps repeat the whole answer in a closing `message`.
        text: str | None = next(filter(None, streamed), "" if streamed else (self.outputs or {}).get("answer"))
        self.reading.asides += [other for other in streamed if other not in (text or "")]
        if "workflow_paused" not in self.seen:
            return text
        at = call_site.get()
        if at:
            paused = msg(
                "dify_chatflow_paused",
                "turn {turn}: the Dify chatflow paused for a person's input, and ends there",
                turn=at.turn.number,
            )
            at.recorder.warn(paused)
        return "\n".join(filter(None, [text, *self._forms])) or None

    def calls(self) -> list[dict[str, Any]]:
        return [call for thought in self.thoughts.values() for call in _calls_in(thought)] + self._node_calls


def _calls_in(thought: dict[str, Any]) -> list[dict[str, Any]]:
    def own(key: str, name: str) -> Any:
        by_tool = as_mapping(parse_json(thought.get(key)))
        return by_tool.get(name, thought.get(key))

    def arguments(name: str) -> Any:
        return parse_arguments(own("tool_input", name)) if "tool_input" in thought else None

    names = [name.strip() for name in as_text(thought.get("tool", "")).split(";") if name.strip()]
    return [{"name": name, "args": arguments(name), **_outcome(own("observation", name))} for name in names]


def _outcome(observation: Any) -> dict[str, Any]:
    if observation is None:
        return {"unanswered": True}
    is_error = isinstance(observation, str) and observation.startswith(_TOOL_ERRORS)
    return {"error" if is_error else "result": observation}
