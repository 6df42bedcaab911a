"""Haystack."""

from collections.abc import Sequence
from typing import Any

from haystack import dataclasses as contents
from haystack.components.agents import Agent
from haystack.dataclasses import ChatMessage
from haystack.tools import flatten_tools_or_toolsets

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure
from towtank.core.values import UNSET, as_text, plain
from towtank.drivers.answers import STOPPED_AT_STEP_LIMIT, answer_of, answer_reading
from towtank.drivers.attachments import require_images
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import Field, Keys


class HaystackAdapter(Adapter):
    """A session that passes its messages to each run. The agent holds none, and so is shared."""

    agent_types = Agent

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """The further inputs of `run`: the state that each run starts with, and the variables of its prompts."""
        state = {key: Field(entry["type"]) for key, entry in agent.state_schema.items()}
        sockets = agent.__haystack_input__._sockets_dict
        required = {key: Field(str, True) for key, socket in sockets.items() if socket.is_mandatory}
        return Keys({key: field for key, field in (required | state).items() if key != "messages"})

    async def start(self) -> None:
        self.messages = [getattr(ChatMessage, f"from_{role}")(text) for role, text in preset_texts(self.options)]
        await self.thread.run(self.agent.warm_up)

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        before, kept = self.messages, self.history_before(text)
        parts = [text, *map(_content, attached)]
        asked = ChatMessage.from_user(content_parts=parts) if attached else ChatMessage.from_user(text)
        result = await self._run([*kept, asked])
        # Each run puts the system prompt in front again.
        whole = result["messages"][1:] if self.agent.system_prompt else result["messages"]
        made = whole[len(kept) :]
        self.remember(before, whole, made)
        reading, last = answer_reading(), result["messages"][-1]
        reading.asides = [message.text or "" for message in made if message.is_from("assistant")]
        for _ in last.images:
            reading.add_media("image")
        state = {key: result[key] for key in self.agent.state_schema if key in result and key != "messages"}
        return answer_of(reading, self._reply(result), state=plain(state) or UNSET)

    say_with = say

    async def _run(self, messages: list[Any]) -> Any:
        agent, inputs = self.agent, dict(self.context or {})
        is_async = any(tool.function is None for tool in flatten_tools_or_toolsets(agent.tools))
        if self.options.stream and not agent.streaming_callback:
            inputs["streaming_callback"] = _ignore_async if is_async else _ignore
        if is_async:
            return await agent.run_async(messages=messages, **inputs)
        return await self.thread.run(agent.run, messages=messages, **inputs)

    def _reply(self, result: dict[str, Any]) -> Any:
        """The last text, or the result of the tool that is the exit condition."""
        last = result["messages"][-1]
        if not last.tool_call_result:
            return last.text or ""
        for message in reversed(result["messages"]):
            outcome = message.tool_call_result
            if outcome is None:
                break
            if outcome.origin.tool_name in self.agent.exit_conditions and not outcome.error:
                return plain(outcome.result)
        # Haystack 2 gives no reason. In 3, a hook may also stop the run.
        if result.get("exit_reason") in (None, "max_agent_steps"):
            raise AgentFailure(STOPPED_AT_STEP_LIMIT)
        return plain(last.tool_call_result.result)

    def role_and_text(self, message: Any) -> tuple[str, str]:
        parts = [*message.texts, *(call.arguments for call in message.tool_calls)]
        parts += [outcome.result for outcome in message.tool_call_results]
        return message.role.value, "".join(as_text(plain(part)) for part in parts)


def _ignore(chunk: Any) -> None:
    """A model streams only if there is a callback."""


async def _ignore_async(chunk: Any) -> None:
    """As `_ignore`."""


def _content(file: Attachment) -> Any:
    if file.kind == "image":
        return contents.ImageContent(file.encoded, file.media_type)
    if not hasattr(contents, "FileContent"):
        require_images([file], "Haystack")
    return contents.FileContent(file.encoded, file.media_type, file.path.name)
