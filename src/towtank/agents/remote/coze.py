"""A bot on Coze. It is always asked to stream, which spares polling."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from towtank.agents.history import preset_texts
from towtank.agents.remote.platforms import as_mapping, cut_short, mapping_in, report_calls
from towtank.agents.remote.response import Response
from towtank.agents.remote.service import Line, Service, ServiceSession
from towtank.agents.remote.template import fill
from towtank.agents.remote.urls import below
from towtank.core.agent import Answer
from towtank.core.errors import AgentFailure, CannotTest
from towtank.core.messages import reported_arguments
from towtank.core.values import as_text, parse_json


@dataclass(kw_only=True)
class Coze(Service):
    key: ClassVar[str] = "coze"
    shorthand: ClassVar[str] = ""
    settings: ClassVar[tuple[str, ...]] = ("bot_id", "variables")

    url: str = "https://api.coze.cn"
    api_key: str = field()
    bot_id: str
    variables: dict[str, Any] = field(default_factory=dict)
    reports_all_tools: bool = False
    """Calls inside a workflow do not show, and only the bot's author knows whether it has any."""

    def session(self, line: Line) -> ServiceSession:
        return CozeSession(self, line)


class CozeSession(ServiceSession):
    def __init__(self, spec: Coze, line: Line) -> None:
        super().__init__(line)
        self._spec = spec
        self._unsent = preset_texts(self.opening, "Coze")

    async def ask(self, text: str) -> Answer:
        spec = self._spec
        variables = fill(spec.variables, self.values) | self.spare_arguments
        body = {
            "bot_id": fill(spec.bot_id, self.values),
            "user_id": self.opening.user_id,
            "stream": True,
            "auto_save_history": True,
            "additional_messages": [_message(*said) for said in (*self._unsent, ("user", text))],
            "custom_variables": {name: as_text(value) for name, value in variables.items()},
        }
        url = below(spec.url, "/v3/chat")
        if self.conversation_id:
            url += ("&" if "?" in url else "?") + "conversation_id={{conversation_id}}"
        async with self.send("POST", url, body) as response:
            if not response.is_stream:
                # A wrong token or bot comes as status 200 with a code.
                said = as_mapping(await response.json())
                raise CannotTest(f"Coze refused the request: {_cause(said)}")
            self._unsent = []
            messages = await self._completed_messages(response)
        answers = [as_text(message.get("content") or "") for message in messages if message.get("type") == "answer"]
        return Answer("\n".join(answers), report_calls(_calls(messages), are_all=spec.reports_all_tools))

    async def _completed_messages(self, response: Response) -> list[dict[str, Any]]:
        messages = []
        async for event in response.events():
            data = mapping_in(event)
            self.conversation_id = data.get("conversation_id") or self.conversation_id
            match event.name.removeprefix("conversation."):
                case "message.completed":
                    messages.append(data)
                case "chat.completed":
                    return messages
                case "chat.failed" | "error":
                    cause = _cause(as_mapping(data.get("last_error")) or data) if data else event.data
                    raise AgentFailure(f"Coze reported an error: {cause}")
                case "chat.requires_action":
                    raise CannotTest("the bot asks its client to run a local plugin, which towtank cannot do")
                case "done":
                    break
        raise cut_short("conversation.chat.completed")


def _message(role: str, text: str) -> dict[str, str]:
    return {"role": role, "type": "question" if role == "user" else "answer", "content": text, "content_type": "text"}


def _cause(error: dict[str, Any]) -> str:
    return f"{error['msg']} (code {error.get('code')})" if error.get("msg") else as_text(error)


def _calls(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A result names no call, so results are paired with calls in order."""
    calls: list[dict[str, Any]] = []
    for message in messages:
        if message.get("type") == "function_call":
            asked = as_mapping(parse_json(message.get("content")))
            name = asked.get("api_name") or asked.get("name") or "unnamed"
            calls.append({"name": as_text(name), "args": reported_arguments(asked, "arguments")})
        elif message.get("type") in ("tool_response", "tool_output"):
            waiting = next((call for call in calls if "result" not in call), {})
            waiting["result"] = message.get("content")
    return calls
