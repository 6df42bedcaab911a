"""CrewAI: crews and agents. Neither keeps a conversation, but a run changes the object."""

import json
import re
from collections.abc import Iterable
from typing import Any

from crewai import Agent, Crew

from towtank.core.agent import Answer
from towtank.core.sentences import msg
from towtank.core.values import plain
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import Field, Keys
from towtank.runtime.recorder import call_site

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*)}", re.ASCII)
_USERS_TEXT = re.compile(r"(?i)(^|[_-])(question|message|query|inquiry|input|request|prompt|text)$")
_HISTORY = "crew_chat_messages"
"""The input in which `crewai chat` gives a crew the conversation."""


class CrewAIAdapter(Adapter):
    """A session with a copy of a crew or agent. Each turn is a kickoff, which is given the earlier messages."""

    agent_types = (Crew, Agent)

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """A crew's inputs, apart from the one that takes the user's text."""
        if not isinstance(agent, Crew):
            return None
        return Keys(dict.fromkeys(_placeholders(agent)[1:], Field(is_required=True, hint=str)))

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        return agent.copy()

    async def start(self) -> None:
        self.messages = [{"role": role, "content": text} for role, text in preset_texts(self.options)]
        if self.options.stream:
            for member in _members(self.agent):
                member.llm.stream = True

    def role_and_text(self, message: Any) -> tuple[str, str]:
        return message["role"], message["content"]

    async def say(self, text: str) -> Answer:
        history, asked = self.history_before(text), {"role": "user", "content": text}
        if isinstance(self.agent, Crew):
            output = await self.thread.run(self._kick_off, self._inputs(text, history))
        else:
            output = await self.thread.run(self.agent.kickoff, plain([*history, asked]))
        self.messages = [*self.messages, asked, {"role": "assistant", "content": output.raw}]
        return Answer(plain(output.pydantic or getattr(output, "json_dict", None) or output.raw))

    def _inputs(self, text: str, history: list[Any]) -> dict[str, Any]:
        inputs = dict(self.context or {})
        # If the suite gives the likeliest one a value, the text takes the place of one that was made up.
        written = self.options.context if isinstance(self.options.context, dict) else {}
        if free := [name for name in _placeholders(self.agent) if name not in written]:
            inputs[free[0]] = text
        elif at := call_site.get():
            unused = msg("crew_takes_no_text", "the crew has no free {{placeholder}}, so it never gets the user's text")
            at.recorder.warn(unused)
        if history:
            inputs[_HISTORY] = json.dumps(history, ensure_ascii=False)
        return inputs

    def _kick_off(self, inputs: dict[str, Any]) -> Any:
        output = self.agent.kickoff(inputs=inputs)
        if not getattr(self.agent, "stream", False):
            return output
        list(output)
        return output.result


def _members(agent: Any) -> list[Any]:
    return [*agent.agents, *filter(None, [agent.manager_agent])] if isinstance(agent, Crew) else [agent]


def _placeholders(crew: Any) -> list[str]:
    """The crew's inputs, first the one that is likeliest to be the user's text."""
    templates = [
        *(text for task in crew.tasks for text in _templates(task, ("description", "expected_output"))),
        *(text for agent in _members(crew) for text in _templates(agent, ("role", "goal", "backstory"))),
    ]
    names = dict.fromkeys(_PLACEHOLDER.findall("\n".join(templates)))
    return sorted(names, key=lambda name: not _USERS_TEXT.search(name))


def _templates(holder: Any, fields: Iterable[str]) -> list[str]:
    """A kickoff fills these fields in, and keeps what they were."""
    return [getattr(holder, f"_original_{field}", None) or getattr(holder, field) or "" for field in fields]
