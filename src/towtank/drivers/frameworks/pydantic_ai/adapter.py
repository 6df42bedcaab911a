"""Pydantic AI."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai.agent import AbstractAgent
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure
from towtank.core.sentences import msg
from towtank.core.values import as_text, plain
from towtank.drivers.answers import answer_of, answer_reading
from towtank.drivers.history import history_refused, preset_texts, trimmed
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import declared_context
from towtank.protocols.reading import Readers, Reading, ignoring

_PARTS: Readers = {
    "text": lambda reading, part: reading.texts.append(plain(part.content)),
    "file": lambda reading, part: reading.add_file(part.content.media_type, base64=part.content.base64),
    "speech": lambda reading, _: reading.add_media("audio"),
    **ignoring("thinking compaction tool-call builtin-tool-call builtin-tool-return"),
}


class PydanticAIAdapter(Adapter):
    """A session that passes the messages of its earlier runs to the next. The agent holds none, and so is shared."""

    agent_types = AbstractAgent
    mcp_client = ("MCPToolset", "MCPServer")

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        return declared_context(agent, getattr(agent, "deps_type", None), ("RunContext",))

    @staticmethod
    @asynccontextmanager
    async def connected(client: Any) -> AsyncIterator[None]:
        was_running = client.is_running
        async with client:
            yield
        if not was_running and not client.is_running and hasattr(client, "client"):
            # Leaving the toolset keeps a stdio server's process alive.
            await client.client.close()

    async def start(self) -> None:
        self.messages = [_message(role, text) for role, text in preset_texts(self.options)]
        # An agent adds its system prompts only to an empty history.
        prompts = await self._system_prompts() if self.messages else []
        if prompts:
            self.messages.insert(0, ModelRequest(prompts))

    async def _system_prompts(self) -> list[Any]:
        agent = self.agent
        if hasattr(agent, "system_prompt_parts"):
            return list(await agent.system_prompt_parts(deps=self.context))
        # Earlier releases build them only inside a run.
        while hasattr(agent, "wrapped"):
            agent = agent.wrapped
        if agent._system_prompt_functions:
            why = msg("prompt_needs_run", "this release of Pydantic AI leaves out system prompt functions after one")
            raise history_refused(why)
        return [SystemPromptPart(prompt) for prompt in agent._system_prompts]

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        handler = (self.agent.event_stream_handler or _drain) if self.options.stream else None
        files = [BinaryContent(each.data, media_type=each.media_type) for each in attached]
        prompt: Any = [text, *files] if files else text
        before, history = self.messages, self.history_before(text)
        result = await self.agent.run(
            prompt, deps=self.context, message_history=history, event_stream_handler=handler, infer_name=False
        )
        new = result.new_messages()
        self.remember(before, result.all_messages(), new)
        if type(result.output).__name__ == "DeferredToolRequests":
            problem = msg("run_awaits_tool", "the run paused for a deferred tool.")
            raise AgentFailure(problem + msg("wrap_to_answer", " To answer it, wrap the agent in a function."))
        return answer_of(_read(new), plain(result.output))

    say_with = say

    def history_before(self, text: str) -> list[ModelMessage]:
        messages, limit = self.messages, self.options.max_context_tokens
        first = messages[0].parts if limit and messages and self.role_and_text(messages[0])[0] == "user" else []
        # System prompts share the first request with the user's text, and must outlast it.
        if prompts := [part for part in first if isinstance(part, SystemPromptPart)]:
            others = [part for part in first if not isinstance(part, SystemPromptPart)]
            messages = [ModelRequest(prompts), ModelRequest(others), *messages[1:]]
        return trimmed(messages, text, limit, self.role_and_text)

    def role_and_text(self, message: Any) -> tuple[str, str]:
        text = "".join(as_text(getattr(part, "content", None) or getattr(part, "args", "")) for part in message.parts)
        kinds = {part.part_kind for part in message.parts}
        if kinds == {"system-prompt"}:
            return "system", text
        return "user" if "user-prompt" in kinds and "tool-return" not in kinds else "assistant", text


def _read(messages: list[ModelMessage]) -> Reading:
    """A text without calls is the output, or a draft that was sent back to the model."""
    reading = answer_reading()
    for response in (message for message in messages if isinstance(message, ModelResponse)):
        reading.texts = []
        for part in response.parts:
            # One that is left unread is kept, and so must be JSON.
            kind = part.part_kind
            reading.take(msg("noun_a_part", "a part"), kind, part if kind in _PARTS else plain(part), _PARTS)
        if response.tool_calls:
            reading.asides.append(reading.text)
    return reading


async def _drain(_: Any, events: AsyncIterable[Any]) -> None:
    async for _event in events:
        pass


def _message(role: str, text: str) -> ModelMessage:
    if role == "assistant":
        return ModelResponse([TextPart(text)])
    return ModelRequest([SystemPromptPart(text) if role == "system" else UserPromptPart(text)])
