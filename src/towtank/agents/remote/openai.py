"""An agent behind an OpenAI-compatible chat endpoint."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from towtank.agents.remote.json_path import shape_of
from towtank.agents.remote.platforms import as_mapping, cut_short, mapping_in, report_calls
from towtank.agents.remote.response import Response
from towtank.agents.remote.service import Line, Service, ServiceSession
from towtank.agents.remote.template import fill
from towtank.agents.remote.urls import below
from towtank.core.agent import Answer
from towtank.core.errors import AgentFailure, CannotTest
from towtank.wire.chat_messages import read_message, write_message
from towtank.wire.chat_reply import join_chunks, read_completion
from towtank.wire.codec import error_text


@dataclass(kw_only=True)
class OpenAI(Service):
    key: ClassVar[str] = "openai"
    settings: ClassVar[tuple[str, ...]] = ("model", "body")

    model: str | None = None
    body: dict[str, Any] = field(default_factory=dict)
    """More keys for the request."""

    def session(self, line: Line) -> ServiceSession:
        return OpenAISession(self, line)


class OpenAISession(ServiceSession):
    def __init__(self, spec: OpenAI, line: Line) -> None:
        super().__init__(line)
        self._spec = spec

    async def ask(self, text: str) -> Answer:
        spec = self._spec
        body: dict[str, Any] = {"model": fill(spec.model, self.values)} if spec.model else {}
        body["messages"] = [_as_sent(message) for message in self.conversation(text)["messages"]]
        body |= {"stream": self.opening.stream} | fill(spec.body, self.values) | self.spare_arguments
        async with self.send("POST", below(spec.url, "/chat/completions"), body) as response:
            whole = await (_read_stream(response) if response.is_stream else response.json())
        _raise_error(as_mapping(whole))
        try:
            reply = read_completion(whole)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise CannotTest(f"the answer is not a chat completion. It has the shape {shape_of([whole])}") from None
        if reply.error:
            raise AgentFailure(f"the agent reported an error: {reply.error}")
        # These are calls that it asks its client to make. The tools that it runs itself do not show.
        calls = whole["choices"][0]["message"].get("tool_calls") or []
        asked = read_message({"role": "assistant", "tool_calls": calls}).get("tool_calls", [])
        return Answer(reply.text or "", report_calls([dict(call) for call in asked], are_all=False))


def _as_sent(message: dict[str, Any]) -> dict[str, Any]:
    if not message.get("tool_calls"):
        return message
    return write_message(message.get("content") or None, read_message(message)["tool_calls"])


async def _read_stream(response: Response) -> dict[str, Any]:
    chunks: list[dict[str, Any]] = []
    async for event in response.events():
        if event.data.strip() == "[DONE]":
            return join_chunks(chunks) if any(chunk.get("choices") for chunk in chunks) else {"events": chunks}
        chunks.append(chunk := mapping_in(event))
        _raise_error({"error": chunk.get("error") or chunk or event.data} if event.name == "error" else chunk)
    whole = join_chunks(chunks)
    if not whole["choices"][0]["finish_reason"]:
        raise cut_short("a finish_reason or [DONE]")
    return whole


def _raise_error(body: dict[str, Any]) -> None:
    if body.get("error"):
        raise AgentFailure(f"the agent reported an error: {error_text(body['error'])}")
