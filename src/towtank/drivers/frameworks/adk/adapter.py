"""Google's Agent Development Kit: agents, workflows, apps and runners."""

import base64
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.run_config import RunConfig, StreamingMode  # type: ignore[attr-defined]
from google.adk.apps import App
from google.adk.events import Event
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai.types import Content, Part

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure, CannotTest
from towtank.core.sentences import msg
from towtank.core.values import as_text, plain
from towtank.drivers.answers import answer_of, answer_reading
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import Field, Keys, own_source
from towtank.protocols.apis.gemini.codec import take_parts
from towtank.protocols.reading import Reading
from towtank.runtime.objects import Ownership, reachable

_PLACEHOLDER = re.compile(r"{+\s*((?:app:|user:)?[^\W\d]\w*)\s*}+")


class AdkAdapter(Adapter):
    """An ADK session. A trial's sessions share an in-memory runner's services, so state under `user:` lasts for it."""

    mcp_client = "McpToolset"

    @classmethod
    def accepts(cls, agent: Any) -> bool:
        is_workflow = any(base.__name__ == "BaseNode" for base in type(agent).__mro__)
        return is_workflow or isinstance(agent, BaseAgent | App | Runner)

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """The session's state. It needs each `{key}` of an instruction that no agent and no code could have set."""
        agents = [
            each for each in reachable([agent], Ownership(), through_globals=False) if BaseAgent in type(each).__mro__
        ]
        texts = [getattr(each, name, None) for each in agents for name in ("instruction", "global_instruction")]
        keys = {key for text in texts if isinstance(text, str) for key in _PLACEHOLDER.findall(text)}
        keys -= {getattr(each, "output_key", None) for each in agents}
        source = own_source(agent) if keys else ""
        # Code may also compute the name of a key that it sets.
        if re.search(r"state\[[^\"'][^\]]*\]\s*=[^=]|state\.update\(|state_delta", source):
            return Keys({})
        return Keys({key: Field(str, True) for key in sorted(keys) if not re.search(f"[\"']{key}[\"']", source)})

    @staticmethod
    @asynccontextmanager
    async def connected(client: Any) -> AsyncIterator[None]:
        """A toolset connects by itself. Closing a session's runner would cut it off under the other trials."""
        try:
            yield
        finally:
            await client.close()

    async def start(self) -> None:
        runner = self._runner = _runner_for(self.agent)
        if runner is not self.agent:
            first = self.options.common.setdefault(AdkAdapter, runner)
            for name in ("session_service", "memory_service", "artifact_service"):
                setattr(runner, name, getattr(first, name))
        self._ids = {"user_id": self.options.user_id, "session_id": self.options.session_id}
        service = runner.session_service
        # Another of the suite's agents may have begun this session.
        session = await self._stored()
        session = session or await service.create_session(app_name=runner.app_name, state=self.context, **self._ids)
        for role, text in preset_texts(self.options, system_refused_by="ADK"):
            author, speaker = ("user", "user") if role == "user" else (runner.agent.name, "model")
            await service.append_event(session, Event(author=author, content=_content(speaker, text)))

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        config = RunConfig(streaming_mode=StreamingMode.SSE if self.options.stream else StreamingMode.NONE)
        if self.options.max_context_tokens is not None and self._runner is not self.agent:
            if not hasattr(config, "get_session_config"):
                raise CannotTest(msg("adk_cannot_trim", "max_context_tokens needs a newer google-adk. Upgrade it."))
            self.messages = (await self._stored()).events
            config.get_session_config = GetSessionConfig(num_recent_events=len(self.history_before(text)))
        reply, failure, reading = None, None, answer_reading()
        unfinished: list[str] = []
        run = self._runner.run_async(new_message=_content("user", text, attached), run_config=config, **self._ids)
        async with aclosing(run) as events:
            async for event in events:
                text = _take(reading, event)
                if event.partial:
                    unfinished.append(text)
                elif text:
                    # A whole event repeats the partial ones before it.
                    unfinished.clear()
                    reading.asides.append(text)
                said = (text or _reply_in(event)) if event.is_final_response() and not event.partial else None
                if said is not None:
                    reply, failure = said, None
                if event.error_code or event.error_message:
                    failure = ": ".join(filter(None, (event.error_code, event.error_message)))
        if failure:
            raise AgentFailure(msg("run_error_event", "the run ended with an error event: {error}", error=failure))
        if reply is None:
            reply = "".join(unfinished)
        reading.asides.append("".join(unfinished))
        return answer_of(reading, reply, state=plain((await self._stored()).state))

    say_with = say

    def role_and_text(self, message: Any) -> tuple[str, str]:
        texts = (part.text or as_text(part.model_dump(exclude_none=True)) for part in _parts(message))
        return "user" if message.author == "user" else "assistant", "".join(texts)

    async def _stored(self) -> Any:
        return await self._runner.session_service.get_session(app_name=self._runner.app_name, **self._ids)


def _runner_for(agent: Any) -> Any:
    if isinstance(agent, Runner):
        return agent
    if isinstance(agent, App):
        return InMemoryRunner(app=agent)
    return InMemoryRunner(agent) if isinstance(agent, BaseAgent) else InMemoryRunner(node=agent)


def _content(role: str, text: str, attached: Sequence[Attachment] = ()) -> Content:
    files = (Part.from_bytes(data=each.data, mime_type=each.media_type) for each in attached)
    return Content(role=role, parts=[Part(text=text), *files])


def _parts(event: Any) -> list[Any]:
    return (event.content and event.content.parts) or []


def _take(reading: Reading, event: Any) -> str:
    """Returns the text that a chat shows for the event."""
    own = answer_reading()
    take_parts(own, [_as_sent(part) for part in _parts(event)])
    if not event.partial:
        reading.media += own.media
        reading.unread += own.unread
    return own.text


def _as_sent(part: Any) -> dict[str, Any]:
    """Calls are seen where they run, and code and its result may come in different events."""
    calls = {"function_call", "function_response", "executable_code", "code_execution_result"}
    calls |= {"tool_call", "tool_response"}
    fields: dict[str, Any] = plain(part.model_dump(exclude_none=True, exclude=calls))
    if part.inline_data and part.inline_data.data:
        fields["inline_data"]["data"] = base64.b64encode(part.inline_data.data).decode()
    return fields


def _reply_in(event: Any) -> Any:
    """The reply in an event that has no text."""
    responses = event.get_function_responses()
    if event.actions.skip_summarization and responses:
        # `exit_loop` ends a run in this way too, with nothing to say.
        return None if event.actions.escalate else plain(responses[-1].response)
    return plain(getattr(event, "output", None))
