"""Agno: agents and teams."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import takewhile
from typing import Any

from agno.agent import Agent
from agno.media import Audio, File, Image, Video
from agno.models.message import Message
from agno.run.base import RunStatus
from agno.team import Team

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure
from towtank.core.sentences import msg
from towtank.core.values import UNSET, as_text, plain
from towtank.drivers.answers import answer_of, answer_reading, ended_with_status, message_text
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter, copy_state
from towtank.drivers.in_process.context_types import Keys
from towtank.protocols.reading import Reading


class AgnoAdapter(Adapter):
    """A session with a deep copy of an agent or team. One that keeps no history in a database is given its messages."""

    agent_types = (Agent, Team)
    mcp_client = "MCPTools"
    _state: Any = None

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        return Keys({})

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        return agent.deep_copy() if hasattr(agent, "deep_copy") else copy_state(agent, (Agent, Team))[0]

    @staticmethod
    def connected(client: Any) -> Any:
        return nullcontext() if client.initialized else client

    async def start(self) -> None:
        self.messages = [Message(role=role, content=text) for role, text in preset_texts(self.options)]
        # A value goes where the agent has one of that name, and else to both places.
        given, own_state, own = self.context or {}, self.agent.session_state or {}, self.agent.dependencies or {}
        state = {key: value for key, value in given.items() if key in own_state or key not in own}
        dependencies = {key: value for key, value in given.items() if key in own or key not in own_state}
        self._state = copy.deepcopy(own_state) | state if state else None
        self._dependencies = {"dependencies": own | dependencies} if dependencies else {}

    def role_and_text(self, message: Any) -> tuple[str, str]:
        return message.role, as_text(message.content or "")

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        before, remembers = self.messages, self.agent.db is not None and self.agent.add_history_to_context
        kept = before if remembers else self.history_before(text)
        output = await self._run(
            [*kept, Message(role="user", content=text, **_media(attached))] if kept or attached else text
        )
        if output.status != RunStatus.completed:
            raise ended_with_status(output.status.value, output.content)
        # Early releases report none.
        state = getattr(output, "session_state", self._state)
        if remembers:
            self.messages, self._state = [], None
        else:
            others = [message for message in output.messages or () if message.role not in ("system", "developer")]
            system = [message for message in kept if message.role == "system"]
            self.remember(before, [*system, *others], others[len(kept) - len(system) :])
            self._state = state
        is_reported = state and hasattr(output, "session_state")
        return answer_of(_read(output), plain(output.content), state=plain(state) if is_reported else UNSET)

    say_with = say

    async def _run(self, given: Any) -> Any:
        session, user = self.options.session_id, self.agent.user_id or self.options.user_id
        ids = {"session_id": session, "user_id": user, "session_state": self._state, **self._dependencies}
        if not self.options.stream:
            return await self.agent.arun(given, stream=False, **ids)
        is_renamed = "yield_run_output" in inspect.signature(self.agent.arun).parameters
        ids["yield_run_output" if is_renamed else "yield_run_response"] = True
        events = [event async for event in self.agent.arun(given, stream=True, **ids)]
        if outputs := [event for event in events if type(event).__name__ in ("RunOutput", "TeamRunOutput")]:
            return outputs[-1]
        last = events[-1] if events else None
        facts = {"event": getattr(last, "event", msg("no_event", "no event")), "detail": getattr(last, "content", "")}
        raise AgentFailure(msg("run_without_output", "the run ended with {event}: {detail}", **facts))


def _media(attached: Sequence[Attachment]) -> dict[str, Any]:
    """By the field of a message."""
    kinds = {"image": ("images", Image), "audio": ("audio", Audio), "video": ("videos", Video), "file": ("files", File)}
    media: dict[str, Any] = {}
    for each in attached:
        field, kind = kinds[each.kind]
        try:
            media.setdefault(field, []).append(kind(filepath=each.path, mime_type=each.media_type))
        except ValueError:
            raise each.refused(msg("file_type_refused", "{name} does not take its type.", name="Agno")) from None
    return media


def _read(output: Any) -> Reading:
    reading = answer_reading()
    latest = takewhile(lambda message: message.role != "user", reversed(output.messages or ()))
    beside_calls = [message for message in latest if message.role == "assistant" and message.tool_calls]
    reading.asides = [message_text(reading, message) for message in reversed(beside_calls)]
    media = {"image": output.images, "video": output.videos, "audio": output.audio, "file": output.files}
    for kind, made in media.items():
        for each in made or ():
            reading.add_media(kind, each.url)
    if output.response_audio:
        reading.add_media("audio")
    return reading
