"""AgentScope. Its agents keep the conversation in the object."""

import copy
from collections.abc import Sequence
from typing import Any

from agentscope import agent as agents
from agentscope import tool as tools
from agentscope.message import Msg

from towtank.core.agent import Answer, Attachment
from towtank.core.sentences import msg
from towtank.core.values import plain
from towtank.drivers.answers import answer_of, answer_reading, ended_with_status, paused_for_approval
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter, cannot_copy, copy_state
from towtank.protocols.reading import PARTS, Readers, ignoring

_IS_VERSION_1 = not hasattr(agents, "Agent")
if _IS_VERSION_1:
    from agentscope.memory import InMemoryMemory
    from agentscope.module import StateModule

    _STATEFUL: tuple[type, ...] = (StateModule, tools._types.ToolGroup, tools._types.RegisteredToolFunction)
else:
    from agentscope.permission import PermissionEngine

    # A function tool may be an agent's method.
    _STATEFUL = (agents.Agent, tools.Toolkit, tools.ToolGroup, tools.FunctionTool)


def _take_data(reading: Any, block: Any) -> None:
    source = block["source"]
    reading.add_file(source["media_type"], source.get("url"), source.get("data"))


_BLOCKS: Readers = {
    **PARTS,
    "text": lambda reading, block: reading.texts.append(block["text"]),
    "data": _take_data,
    **ignoring("thinking hint tool_call tool_use tool_result"),
}


class AgentScopeAdapter(Adapter):
    """A session with a copy of an agent that shares its model's client."""

    agent_types = agents.AgentBase if _IS_VERSION_1 else agents.Agent

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        copied, made = copy_state(agent, _STATEFUL)
        for member in (thing for thing in made if isinstance(thing, AgentScopeAdapter.agent_types)):
            if not _IS_VERSION_1:
                member.state = member.state.model_copy(deep=True)
                member._engine = PermissionEngine(member.state.permission_context)
            elif not isinstance(getattr(member, "memory", None), InMemoryMemory | None):
                raise cannot_copy(msg("external_memory", "the agent's external memory"))
        return copied

    async def start(self) -> None:
        agent = self.agent
        if not _IS_VERSION_1 and not self.options.shared:
            # Middleware and offloaders file what they keep under it.
            agent.state.session_id = self.options.session_id
        if self.options.stream and not getattr(getattr(agent, "model", None), "stream", True):
            agent.model = copy.copy(agent.model)
            agent.model.stream = True
        for role, text in preset_texts(self.options, system_refused_by="AgentScope"):
            await agent.observe(_message(agent.name if role == "assistant" else role, role, text))

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        agent, asked = self.agent, _message("user", "user", text, attached)
        reply = await (agent(asked) if _IS_VERSION_1 else agent.reply(asked))
        if not _IS_VERSION_1:
            _require_completed(agent, reply)
        reading = answer_reading()
        reading.take_content(plain(reply and reply.content), _BLOCKS)
        return answer_of(reading, reading.text)

    say_with = say


def _message(name: str, role: str, text: str, attached: Sequence[Attachment] = ()) -> Any:
    return Msg(name=name, role=role, content=[{"type": "text", "text": text}, *map(_block, attached)])


def _block(file: Attachment) -> dict[str, Any]:
    source = {"type": "base64", "media_type": file.media_type, "data": file.encoded}
    if not _IS_VERSION_1:
        return {"type": "data", "source": source, "name": file.path.name}
    if file.kind == "file":
        raise file.refused(msg("file_type_refused", "{name} does not take its type.", name="AgentScope 1"))
    return {"type": file.kind, "source": source}


def _require_completed(agent: Any, reply: Any) -> None:
    if agent.state.has_awaiting_tool_calls(agent.name):
        raise paused_for_approval()
    if reply.finished_reason not in (None, "completed"):
        detail = reply.error.message if reply.error else reply.get_text_content()
        raise ended_with_status(str(reply.finished_reason), detail)
