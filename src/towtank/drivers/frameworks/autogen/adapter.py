"""AutoGen AgentChat: agents and teams. Both keep the conversation in the object."""

import asyncio
from collections.abc import Sequence
from typing import Any

from autogen_agentchat.base import ChatAgent, Team, TerminationCondition
from autogen_agentchat.messages import (
    BaseChatMessage,
    HandoffMessage,
    MultiModalMessage,
    StopMessage,
    StructuredMessage,
    TextMessage,
)
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core import CancellationToken, Image, SingleThreadedAgentRuntime
from autogen_core.memory import ListMemory
from autogen_core.model_context import ChatCompletionContext
from autogen_core.models import AssistantMessage, SystemMessage, UserMessage
from autogen_core.tools import StaticWorkbench

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure
from towtank.core.sentences import msg
from towtank.core.values import plain
from towtank.drivers.attachments import require_images
from towtank.drivers.history import history_refused, preset_texts
from towtank.drivers.in_process.adapters import Adapter, cannot_copy, copy_state

_STATEFUL = (
    *(ChatAgent, Team, TerminationCondition, ChatCompletionContext, ListMemory),
    *(AgentTool, TeamTool, StaticWorkbench),  # These lead to further agents.
)


class AutoGenAdapter(Adapter):
    """A session in which each turn is a task, for a copy of an agent or team that shares its models and tools."""

    agent_types = (ChatAgent, Team)
    mcp_client = "McpWorkbench"
    _waiting: str | None = None
    """The team member that handed over to the user, and so gets the next turn."""

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        copied, made = copy_state(agent, _STATEFUL)
        for team in (thing for thing in made if isinstance(thing, Team)):
            if not getattr(team, "_embedded_runtime", False):
                raise cannot_copy(msg("team_runtime", "the team's runtime"))
            runtime = SingleThreadedAgentRuntime(ignore_unhandled_exceptions=False)
            vars(team).update(_runtime=runtime, _output_message_queue=asyncio.Queue(), _initialized=False)
        return copied

    async def start(self) -> None:
        members = _members(self.agent)
        for member in members:
            if hasattr(member, "_model_client_stream"):
                member._model_client_stream = self.options.stream
        history = preset_texts(self.options)
        remembering = [member for member in members if hasattr(member, "model_context")]
        if history and not remembering:
            raise history_refused(msg("no_model_context", "the agent has no model_context to receive it"))
        for member in remembering:
            for role, text in history:
                await member.model_context.add_message(_message(role, text, member.name))

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        task: Any = TextMessage(content=text, source="user")
        if self._waiting:
            task = HandoffMessage(content=text, source="user", target=self._waiting)
        if attached:
            require_images(attached, "AutoGen")
            content: list[Any] = [text, *(Image.from_file(each.path) for each in attached)]
            if self._waiting:
                task.context = [UserMessage(content=content[1:], source="user")]
            else:
                task = MultiModalMessage(content=content, source="user")
        token = CancellationToken()
        try:
            result = await self.agent.run(task=task, cancellation_token=token, output_task_messages=False)
        except asyncio.CancelledError:
            token.cancel()
            raise
        said = [message for message in result.messages if isinstance(message, BaseChatMessage)]
        if not said:
            problem = msg("run_without_message", "the run ended without a message: {cause}", cause=result.stop_reason)
            raise AgentFailure(problem)
        # The earlier messages are what a team's members told each other, which the user does not see.
        last = said[-1]
        to_user = isinstance(last, HandoffMessage) and last.target == "user" and isinstance(self.agent, Team)
        self._waiting = last.source if to_user else None
        pieces = last.content if isinstance(last, MultiModalMessage) else []
        media = [{"type": "image", "url": piece.data_uri} for piece in pieces if not isinstance(piece, str)]
        return Answer(_reply(said), media=media)

    say_with = say


def _members(agent: Any) -> list[Any]:
    if isinstance(agent, Team):
        return [member for participant in getattr(agent, "_participants", ()) for member in _members(participant)]
    return [agent]


def _message(role: str, text: str, name: str) -> Any:
    if role == "system":
        return SystemMessage(content=text)
    return UserMessage(content=text, source="user") if role == "user" else AssistantMessage(content=text, source=name)


def _reply(said: list[BaseChatMessage]) -> Any:
    """The last thing said to the user. A handoff's own text is the framework's, but its context has the agent's."""
    for message in reversed(said):
        if isinstance(message, HandoffMessage):
            spoken = [each for each in message.context if isinstance(each, AssistantMessage)]
            text = (spoken[-1].thought or spoken[-1].content) if spoken else None
            if text and isinstance(text, str):
                return text
        elif isinstance(message, StructuredMessage):
            return plain(message.content)
        elif not isinstance(message, StopMessage):
            return message.to_text()
    return said[-1].to_text()
