"""Talks to an agent of Microsoft Agent Framework."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from agent_framework import BaseAgent, Content, Message, WorkflowAgent

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import CannotTest
from towtank.core.sentences import msg
from towtank.core.values import plain
from towtank.drivers.answers import answer_of, answer_reading, paused_for_approval, reported_error
from towtank.drivers.history import preset_texts
from towtank.drivers.in_process.adapters import Adapter, cannot_copy


class AgentFrameworkAdapter(Adapter):
    """A session with an `AgentSession` of its own. The agent holds no conversation, and so is shared."""

    agent_types = BaseAgent
    mcp_client = "MCPTool"
    _awaits_answer = False

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """The `function_invocation_kwargs`."""
        return dict

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        if isinstance(agent, WorkflowAgent):
            raise cannot_copy(msg("agents_workflow", "the agent's workflow"))
        return agent

    @staticmethod
    def connected(client: Any) -> Any:
        return nullcontext() if client.is_connected else client

    async def start(self) -> None:
        self.messages = [Message(role, [text]) for role, text in preset_texts(self.options)]
        self._session = self.agent.create_session(session_id=self.options.session_id)

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        if self._awaits_answer:
            problem = msg("workflow_awaits_answer", "the workflow has asked for an answer that is not plain text.")
            raise CannotTest(problem + msg("wrap_to_answer", " To answer it, wrap the agent in a function."))
        given = {"session": self._session, "function_invocation_kwargs": self.context or None}
        run = self.agent.run(
            [*self.messages, Message("user", [text, *map(_content, attached)])], stream=self.options.stream, **given
        )
        response = await (run.get_final_response() if self.options.stream else run)
        # The session has them now. It keeps nothing of a run that failed.
        self.messages = []
        if response.user_input_requests:
            raise paused_for_approval()
        reading = answer_reading()
        said = [message for message in response.messages if message.role == "assistant"]
        for content in (content for message in said for content in message.contents):
            if content.type == "error":
                raise reported_error(content.message)
            if content.type == "function_call" and content.name == "request_info":
                self._awaits_answer = isinstance(self.agent, WorkflowAgent)
            if content.type in ("data", "uri"):
                reading.add_file(content.media_type, content.uri)
        if self._awaits_answer:
            # The request is a message of its own, after the reply.
            said = [message for message in said if message.text]
        reading.asides = [message.text for message in said[:-1]]
        last_text = said[-1].text if said else ""
        return answer_of(reading, plain(last_text if response.value is None else response.value))

    say_with = say


def _content(file: Attachment) -> Any:
    return Content.from_data(file.data, file.media_type, additional_properties={"filename": file.path.name})
