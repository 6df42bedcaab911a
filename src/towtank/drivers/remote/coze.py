"""A bot on Coze. It is always asked to stream, which spares polling."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure, CannotTest
from towtank.core.messages import reported_arguments
from towtank.core.sentences import Text, msg
from towtank.core.values import as_text, parse_json
from towtank.drivers.answers import answer_reading
from towtank.drivers.history import preset_texts
from towtank.drivers.remote.base import (
    RemoteSession,
    RemoteSpec,
    as_mapping,
    final_answer,
    incomplete_stream,
    mapping_in,
    report_calls,
    take_event,
    with_code,
)
from towtank.drivers.remote.templates import fill, join_url
from towtank.protocols.reading import Json, Readers, Reading, as_string, ignoring
from towtank.protocols.sse import Event

_MESSAGE_FIELDS = ignoring("content reasoning_content meta_data")


@dataclass(kw_only=True)
class Coze(RemoteSpec):
    """`{coze: ...}`: a bot on Coze."""

    key: ClassVar[str] = "coze"
    shorthand: ClassVar[str] = ""
    settings: ClassVar[tuple[str, ...]] = ("bot_id", "variables")

    url: str = "https://api.coze.cn"
    api_key: str = field()
    bot_id: str
    variables: dict[str, Any] = field(default_factory=dict)
    reports_all_tools: bool = False
    """Calls inside a workflow do not show, and only the bot's author knows whether it has any."""


class CozeSession(RemoteSession, form=Coze):
    """A Coze conversation. A case's history goes with its first turn."""

    spec: Coze
    sends_files = True
    _has_begun = False

    async def ask(self, text: str) -> Answer:
        spec, turn = self.spec, _Turn()
        earlier = [] if self._has_begun else preset_texts(self.options, "Coze")
        variables = fill(spec.variables, self.values) | self.spare_arguments
        messages = [_message(*said) for said in (*earlier, ("user", text))]
        body = {
            "bot_id": fill(spec.bot_id, self.values),
            "user_id": self.options.user_id,
            "stream": True,
            "auto_save_history": True,
            "additional_messages": messages,
            "custom_variables": {name: as_text(value) for name, value in variables.items()},
        }
        if files := [await self._uploaded(each) for each in self.attached]:
            parts = [{"type": "text", "text": text}, *files]
            messages[-1] |= {"content": as_text(parts), "content_type": "object_string"}
        url = join_url(spec.url, "/v3/chat")
        if self.conversation_id:
            url += ("&" if "?" in url else "?") + "conversation_id={{conversation_id}}"
        async with self.send("POST", url, body) as response:
            if not response.is_stream:
                # A wrong token or bot comes as status 200 with a code.
                said = as_mapping(await response.json())
                raise CannotTest(msg("coze_refused", "Coze refused the request: {cause}", cause=_cause(said)))
            self._has_begun = True
            await self._read(turn, response.events())
        calls = report_calls(turn.calls, are_all=spec.reports_all_tools)
        return final_answer(turn.reading, turn.text(), calls)

    async def _uploaded(self, file: Attachment) -> Json:
        said = await self.upload(join_url(self.spec.url, "/v1/files/upload"), file)
        if said.get("code"):
            raise CannotTest(msg("coze_refused", "Coze refused the request: {cause}", cause=_cause(said)))
        return {"type": file.kind if file.kind in ("image", "audio") else "file", "file_id": said["data"]["id"]}

    async def _read(self, turn: "_Turn", events: AsyncIterator[Event]) -> None:
        async for event in events:
            data = mapping_in(event)
            self.conversation_id = data.get("conversation_id") or self.conversation_id
            kind = event.name.removeprefix("conversation.")
            match kind:
                case "chat.completed":
                    return
                case "chat.failed" | "error":
                    cause = _cause(as_mapping(data.get("last_error")) or data) if data else event.data
                    raise AgentFailure(msg("coze_error", "Coze reported an error: {cause}", cause=cause))
                case "chat.requires_action":
                    _require_question(data)
                    return
                case "done":
                    break
                case _:
                    take_event(turn.reading, kind, event, turn.readers)
        raise incomplete_stream("conversation.chat.completed")


class _Turn:
    """What Coze has sent in one turn."""

    def __init__(self) -> None:
        self.reading = answer_reading()
        self.calls: list[dict[str, Any]] = []
        self._answers: list[str] = []
        self._unfinished: dict[Any, list[str]] = {}
        self._types: Readers = {
            "answer": self._answer,
            "function_call": self._call,
            "tool_response": self._result,
            "tool_output": self._result,
            # The questions that a chat suggests.
            "follow_up": lambda reading, message: reading.asides.append(as_text(message["content"])),
            **ignoring("verbose question knowledge"),
        }
        self.readers: Readers = {
            "message.completed": self._completed,
            "message.delta": self._delta,
            **ignoring("chat.created chat.in_progress audio.delta ping"),
        }

    def text(self) -> str | None:
        answers = [*self._answers, *map("".join, self._unfinished.values())]
        return "\n".join(answers) if answers else None

    def _delta(self, reading: Reading, message: Json) -> None:
        if message.get("type") == "answer" and message.get("content"):
            self._unfinished.setdefault(message.get("id"), []).append(as_string(message["content"]))
        elif message.get("type") not in self._types:
            raise ValueError(message.get("type"))

    def _completed(self, reading: Reading, message: Json) -> None:
        reading.take(msg("noun_a_message", "a message"), message.get("type"), message, self._types)

    def _answer(self, reading: Reading, message: Json) -> None:
        self._unfinished.pop(message.get("id"), None)
        self._answers.append(as_text(message.get("content") or ""))
        reading.take_fields(message, _MESSAGE_FIELDS)
        if message.get("content_type") == "object_string":
            for part in parse_json(message["content"]):
                if part["type"] != "text":
                    reading.add_file(part["type"], part.get("file_url"))

    def _call(self, reading: Reading, message: Json) -> None:
        asked = parse_json(message["content"])
        name = as_string(asked.get("api_name") or asked["name"])
        self.calls.append({"name": name, "args": reported_arguments(asked, "arguments"), "unanswered": True})

    def _result(self, reading: Reading, message: Json) -> None:
        """A result names no call, so results are paired with calls in order. One without a call is unread."""
        waiting = [call for call in self.calls if "unanswered" in call]
        del waiting[0]["unanswered"]
        waiting[0]["result"] = message.get("content")


def _require_question(chat: Json) -> None:
    """A workflow's question node waits for the user's next message. Its question has come as an answer."""
    asked = as_mapping(as_mapping(chat.get("required_action")).get("submit_tool_outputs")).get("tool_calls") or []
    if {call.get("type") for call in asked} != {"reply_message"}:
        raise CannotTest(
            msg("coze_plugin_unsupported", "the bot asks its client to run a local plugin, which towtank cannot do")
        )


def _message(role: str, text: str) -> dict[str, str]:
    return {"role": role, "type": "question" if role == "user" else "answer", "content": text, "content_type": "text"}


def _cause(error: dict[str, Any]) -> Text:
    return with_code(error["msg"], error.get("code")) if error.get("msg") else as_text(error)
