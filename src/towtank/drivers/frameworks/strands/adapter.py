"""Strands Agents, whose agents keep the conversation in the object."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import Any

from strands import Agent
from strands.hooks import registry as hook_registry

from towtank.core.agent import Answer, Attachment
from towtank.core.sentences import msg
from towtank.core.values import UNSET, plain
from towtank.drivers.answers import answer_of, answer_reading, ended_in_state, paused_for_approval
from towtank.drivers.frameworks.strands import inner_agent
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter, cannot_copy, copy_state
from towtank.runtime.frameworks import always

# By attribute, since their classes are private and differ between releases.
_STATEFUL_PARTS = (
    *("conversation_manager", "state", "event_loop_metrics", "hooks", "tool_registry"),
    *("_concurrency", "_interrupt_state", "_plugin_registry", "_retry_strategy"),
)
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock, threading.Event)}
_CUT_SHORT = ("cancelled", "checkpoint", "limit_", "model_context_window_exceeded")


class StrandsAdapter(Adapter):
    """A session with a copy of an agent that shares its model, tools, hooks and plugins."""

    agent_types = Agent

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """The `invocation_state`."""
        return dict

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        copied, made = copy_state(agent, (Agent, *_stateful_types(agent)))
        for member in (thing for thing in made if isinstance(thing, Agent)):
            # As an agent is collected it closes the MCP clients listed here, which the other copies still use.
            member.tool_registry._tool_providers = []
            # These two refer to their agent weakly. The copy must outlive a `forget`, which keeps only its parts.
            member.tool_caller = type(member.tool_caller)(member)
            for part in (member.tool_caller, vars(member).get("_plugin_registry")):
                if part is not None and "_agent_ref" in vars(part):
                    vars(part)["_agent_ref"] = always(member)
        for fields in (vars(thing) for thing in made if hasattr(thing, "__dict__")):
            fields.update({name: _LOCKS[type(value)]() for name, value in fields.items() if type(value) in _LOCKS})
        return copied

    async def start(self) -> None:
        history = preset_texts(self.options, system_refused_by="Strands")
        self.agent.messages.extend({"role": role, "content": [{"text": text}]} for role, text in history)

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        reading = answer_reading()
        asked: Any = [{"text": text}, *map(_block, attached)] if attached else text
        # A run adds its own keys to the state that it is given.
        async with aclosing(self.agent.stream_async(asked, invocation_state=dict(self.context or {}))) as events:
            async for event in events:
                message = event.get("message") or {}
                if message.get("role") == "assistant" and any("toolUse" in block for block in message["content"]):
                    reading.asides.append("".join(block.get("text", "") for block in message["content"]))
        result = event["result"]
        if result.stop_reason == "interrupt":
            raise paused_for_approval()
        if result.stop_reason.startswith(_CUT_SHORT):
            raise ended_in_state(result.stop_reason)
        for block in result.message["content"]:
            for kind in block.keys() & {"image", "video", "document"}:
                reading.add_media("file" if kind == "document" else kind)
        reply = result.structured_output or str(result).removesuffix("\n")
        return answer_of(reading, plain(reply), state=self.agent.state.get() or UNSET)

    say_with = say


def _stateful_types(agent: Any) -> Iterator[type]:
    """The classes of what holds the conversation of this agent, and of the agents that are its tools."""
    if agent._session_manager:
        raise cannot_copy(msg("session_manager", "the agent's session manager"))
    yield getattr(hook_registry, "_CallbackEntry", Agent)
    yield from (type(vars(agent)[name]) for name in _STATEFUL_PARTS if name in vars(agent))
    for tool in agent.tool_registry.registry.values():
        if inner := inner_agent(tool):
            yield type(tool)
            yield from _stateful_types(inner)


def _block(file: Attachment) -> dict[str, Any]:
    content = {"format": file.path.suffix[1:].lower(), "source": {"bytes": file.data}}
    if file.kind == "image":
        return {"image": content | {"format": file.media_type.partition("/")[2]}}
    if file.kind != "file":
        return {file.kind: content}
    # Bedrock refuses most punctuation in a name.
    return {"document": content | {"name": re.sub(r"[\W_]+", "-", file.path.stem)}}
