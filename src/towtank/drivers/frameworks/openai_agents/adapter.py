"""The OpenAI Agents SDK."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, get_args

from agents import Agent, ItemHelpers, MessageOutputItem, Runner

from towtank.core.agent import Answer, Attachment
from towtank.core.values import as_text, plain
from towtank.drivers.answers import answer_of, answer_reading, paused_for_approval
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import declared_context


class OpenAIAgentsAdapter(Adapter):
    """A session in which each turn goes to the agent that ended the one before, as the SDK's guide has it."""

    agent_types = Agent
    mcp_client = "MCPServer"

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        [declared] = get_args(getattr(agent, "__orig_class__", None))[:1] or [None]
        return declared_context(agent, declared, ("RunContextWrapper", "ToolContext", "AgentHookContext"))

    @staticmethod
    @asynccontextmanager
    async def connected(client: Any) -> AsyncIterator[None]:
        async with AsyncExitStack() as cleanup:
            # Whoever has connected it already also closes it.
            if hasattr(client, "connect") and getattr(client, "session", None) is None:
                await client.connect()
                cleanup.push_async_callback(client.cleanup)
            yield

    async def start(self) -> None:
        self.messages = [{"role": role, "content": text} for role, text in preset_texts(self.options)]

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        before, kept = self.messages, self.history_before(text)
        given: Any = [*kept, {"role": "user", "content": _content(text, attached)}]
        if self.options.stream:
            result = await self._streamed(given)
        else:
            result = await Runner.run(self.agent, given, context=self.context)
        items, self.agent = result.to_input_list(), result.last_agent
        self.remember(before, items, items[len(kept) :])
        if getattr(result, "interruptions", None):
            raise paused_for_approval()
        reading = answer_reading()
        said = [item for item in result.new_items if isinstance(item, MessageOutputItem)]
        if said and result.new_items[-1] is said[-1]:
            # The final output was made from it.
            said.pop()
        reading.asides = [ItemHelpers.text_message_output(item) for item in said]
        return answer_of(reading, plain(result.final_output))

    say_with = say

    async def _streamed(self, given: Any) -> Any:
        result = Runner.run_streamed(self.agent, given, context=self.context)
        try:
            async for _ in result.stream_events():
                pass
        finally:
            if not result.is_complete:
                result.cancel()
        return result

    def role_and_text(self, message: Any) -> tuple[str, str]:
        content = message.get("content") or message.get("output") or message.get("arguments") or ""
        if isinstance(content, list):
            content = "".join(as_text(part.get("text", "")) for part in content)
        return message.get("role", "tool"), as_text(content)


def _content(text: str, attached: Sequence[Attachment]) -> Any:
    parts = [{"type": "input_text", "text": text}]
    for each in attached:
        if each.kind == "image":
            parts.append({"type": "input_image", "image_url": each.url, "detail": "auto"})
        else:
            parts.append({"type": "input_file", "filename": each.path.name, "file_data": each.url})
    return parts if attached else text
