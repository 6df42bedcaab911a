"""Qwen-Agent."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from qwen_agent import Agent

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure
from towtank.core.values import as_text
from towtank.drivers.answers import STOPPED_AT_STEP_LIMIT, answer_of, answer_reading
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import Keys
from towtank.protocols.reading import Reading


class QwenAgentAdapter(Adapter):
    """A session that passes its messages to each run. The agent holds none, and always streams its model."""

    agent_types = Agent

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """The keyword arguments of `run`, which reach each tool's `call`."""
        return Keys({})

    async def start(self) -> None:
        self.messages = [{"role": role, "content": text} for role, text in preset_texts(self.options)]

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        content = [{"text": text}, *({each.kind: str(each.path)} for each in attached)] if attached else text
        before, kept, asked = self.messages, self.history_before(text), {"role": "user", "content": content}
        made = await self.thread.run(self._run, [*kept, asked])
        self.remember(before, [*kept, asked, *made], [asked, *made])
        if made and made[-1]["role"] == "function":
            raise AgentFailure(STOPPED_AT_STEP_LIMIT)
        reading = answer_reading()
        reading.asides = [_take(reading, message) for message in made if message["role"] == "assistant"]
        return answer_of(reading, reading.asides.pop() if reading.asides else "")

    say_with = say

    def _run(self, messages: list[Any]) -> list[Any]:
        """Each item of a run repeats all of its messages so far."""
        latest = deque(self.agent.run(messages, **(self.context or {})), maxlen=1)
        return latest[0] if latest else []

    def role_and_text(self, message: Any) -> tuple[str, str]:
        return message["role"], as_text(message.get("content") or message.get("function_call") or "")


def _take(reading: Reading, message: dict[str, Any]) -> str:
    """Returns the message's text. Each of its other items has one key, which names the medium."""
    content = message.get("content") or ""
    items = [{"text": content}] if isinstance(content, str) else content
    for item in items:
        for kind in item.keys() - {"text"}:
            reading.add_media(kind, item[kind])
    return "".join(item.get("text", "") for item in items)
