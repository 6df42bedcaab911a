"""smolagents: tool-calling and code agents. Both keep the conversation in the object."""

import io
from collections.abc import Sequence
from typing import Any

import PIL.Image
from smolagents import AgentAudio, AgentImage, LocalPythonExecutor, MultiStepAgent  # type: ignore[import-untyped]
from smolagents.memory import ActionStep, AgentMemory, CallbackRegistry, TaskStep  # type: ignore[import-untyped]
from smolagents.monitoring import Monitor, Timing  # type: ignore[import-untyped]

from towtank.core.agent import Answer, Attachment
from towtank.core.sentences import msg
from towtank.core.values import plain
from towtank.drivers.answers import ended_in_state
from towtank.drivers.attachments import require_images
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter, cannot_copy, copy_state

_STATEFUL = (MultiStepAgent, AgentMemory, Monitor, CallbackRegistry, LocalPythonExecutor)


class SmolagentsAdapter(Adapter):
    """A session with a copy of an agent that shares its model and tools."""

    agent_types = MultiStepAgent
    _resets = True
    """The first turn resets the agent's memory, as `run` does by default. Later turns continue it."""

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        for member in _members(agent):
            if not isinstance(getattr(member, "python_executor", None), LocalPythonExecutor | None):
                raise cannot_copy(msg("remote_executor", "the agent's remote executor"))
        return copy_state(agent, _STATEFUL)[0]

    async def start(self) -> None:
        for member in _members(self.agent):
            member.stream_outputs = self.options.stream and hasattr(member.model, "generate_stream")
        if preset := preset_texts(self.options, system_refused_by="smolagents"):
            self.agent.memory.steps, self._resets = [_step(role, text) for role, text in preset], False

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        require_images(attached, "smolagents")
        images = [PIL.Image.open(io.BytesIO(each.data)) for each in attached] or None
        reset, self._resets = self._resets, False
        result = await self.thread.run(self.agent.run, text, reset=reset, images=images, return_full_result=True)
        if result.state != "success":
            raise ended_in_state(result.state)
        output = result.output
        if isinstance(output, AgentImage | AgentAudio):
            return Answer("", media=[{"type": "image" if isinstance(output, AgentImage) else "audio"}])
        return Answer(plain(output.to_raw() if hasattr(output, "to_raw") else output))

    say_with = say


def _members(agent: Any) -> list[Any]:
    managed = getattr(agent, "managed_agents", {}).values()
    return [agent, *(member for each in managed if isinstance(each, MultiStepAgent) for member in _members(each))]


def _step(role: str, text: str) -> Any:
    if role == "user":
        return TaskStep(task=text)
    return ActionStep(step_number=0, timing=Timing(start_time=0, end_time=0), model_output=text)
