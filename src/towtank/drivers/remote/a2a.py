"""An agent that speaks A2A 1.0 or 0.3 over JSON-RPC."""

import asyncio
import uuid
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure, CannotTest, unknown_name
from towtank.core.sentences import msg
from towtank.core.shape import BadKey
from towtank.core.values import as_text
from towtank.drivers.answers import answer_reading, reported_error
from towtank.drivers.remote.base import (
    NO_CAUSE,
    RemoteSession,
    RemoteSpec,
    as_mapping,
    final_answer,
    incomplete_stream,
    mapping_in,
    with_code,
)
from towtank.drivers.remote.paths import misshapen
from towtank.drivers.remote.templates import join_url
from towtank.protocols.codec import error_text
from towtank.protocols.reading import Json, Readers, Reading, ignoring

_KINDS = {"task": "task", "message": "message", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}
_SETTLED = ("completed", "failed", "canceled", "cancelled", "rejected", "input_required", "auth_required")
_OF_RESULT = ignoring("status artifact artifacts history metadata")
_OF_STATUS = ignoring("state message")
_OF_MESSAGE = ignoring("parts metadata extensions referenceTaskIds name description")
"""Also of an artifact."""
_OF_PART: Readers = {
    "file": lambda reading, file: reading.add_file(file.get("mimeType"), file.get("uri"), file.get("bytes")),
    **ignoring("text data url raw filename metadata"),
}
POLL_SECONDS = 0.2
_METHODS = {
    "1.0": {"send": "SendMessage", "stream": "SendStreamingMessage", "get": "GetTask"},
    "0.3": {"send": "message/send", "stream": "message/stream", "get": "tasks/get"},
}
_AGENTS_FAULTS = (-32603, -32006, -32000)
"""The JSON-RPC codes that blame the server. The others refuse the request."""


class _Endpoint(NamedTuple):
    """Where and how to call the agent, from its card or from the suite."""

    url: str
    version: str
    can_stream: bool = True
    tenant: str = ""


@dataclass(kw_only=True)
class A2A(RemoteSpec):
    """`{a2a: ...}`: an agent that speaks A2A."""

    key: ClassVar[str] = "a2a"

    version: str | None = None
    """With it, `url` is the endpoint and no card is read."""
    endpoint: _Endpoint | None = field(default=None, init=False, compare=False)
    """The first session finds it for all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.version = "1.0" if self.version == "1" else self.version
        if self.version and self.version not in _METHODS:
            raise BadKey("version", unknown_name(msg("noun_version", "version"), self.version, _METHODS))


class A2ASession(RemoteSession, form=A2A):
    """An A2A context, in which each turn is a task or resumes a paused one."""

    spec: A2A
    sends_files = True
    history_refusal = msg("a2a_history_refused", "an A2A conversation cannot be preset. Play it as turns.")
    _task: "_Task | None" = None

    async def ask(self, text: str) -> Answer:
        attached = self.attached
        endpoint = self.spec.endpoint = self.spec.endpoint or await self._find_endpoint()
        earlier = self._task or _Task()
        task = self._task = _Task(earlier)
        files = [_file_part(each, endpoint.version) for each in attached]
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}, *files]}
        params: dict[str, Any] = {"message": message}
        if endpoint.version == "0.3":
            message |= {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}, *files]}
            params["configuration"] = {"blocking": True}
        ids = {"contextId": earlier.context_id, "taskId": earlier.id if earlier.is_paused else ""}
        message |= {key: id for key, id in ids.items() if id}
        if self.spare_arguments:
            params["metadata"] = self.spare_arguments
        await self._call(endpoint, task, "stream" if self.options.stream and endpoint.can_stream else "send", params)
        while not task.is_settled:
            if not task.id:
                raise incomplete_stream(msg("task_or_message", "a task or a message"))
            await asyncio.sleep(POLL_SECONDS)
            await self._call(endpoint, task, "get", {"id": task.id})
        self.conversation_id = task.context_id
        return task.answer()

    async def _call(self, endpoint: _Endpoint, task: "_Task", action: str, params: dict[str, Any]) -> None:
        params = params | ({"tenant": endpoint.tenant} if endpoint.tenant else {})
        body = {"jsonrpc": "2.0", "id": 1, "method": _METHODS[endpoint.version][action], "params": params}
        async with self.send("POST", endpoint.url, body, {"a2a-version": endpoint.version}) as response:
            if not response.is_stream:
                result = _result(await response.json())
                task.take({"task": result} if action == "get" else result)
                return
            async for event in response.events():
                task.take(_result(mapping_in(event)), is_streamed=True)
                if task.is_settled:
                    return

    async def _find_endpoint(self) -> _Endpoint:
        url = self.spec.url
        if self.spec.version:
            return _Endpoint(url, self.spec.version)
        card_url = url if urlsplit(url).path.endswith(".json") else join_url(url, "/.well-known/agent-card.json")
        async with self.send("GET", card_url) as response:
            return _read_card(as_mapping(await response.json()), url)


def _file_part(file: Attachment, version: str) -> Json:
    if version == "0.3":
        return {"kind": "file", "file": {"name": file.path.name, "mimeType": file.media_type, "bytes": file.encoded}}
    return {"raw": file.encoded, "filename": file.path.name, "mediaType": file.media_type}


def _read_card(card: dict[str, Any], configured: str) -> _Endpoint:
    old = [{"url": card.get("url"), "transport": card.get("preferredTransport") or "JSONRPC"}]
    listed = card.get("supportedInterfaces") or [*old, *(card.get("additionalInterfaces") or [])]
    for offer in map(as_mapping, listed):
        if offer.get("url") and as_text(offer.get("protocolBinding") or offer.get("transport")).upper() == "JSONRPC":
            version = offer.get("protocolVersion") or ("1.0" if card.get("supportedInterfaces") else "0.3")
            # The host stays the suite's: a card often names a container's own address, and must not draw off a key.
            named, own = urlsplit(as_text(offer["url"])), urlsplit(configured)
            url = own._replace(path=named.path or "/", query=named.query or own.query).geturl()
            can_stream = bool(as_mapping(card.get("capabilities")).get("streaming"))
            return _Endpoint(url, "0.3" if as_text(version)[0] == "0" else "1.0", can_stream, offer.get("tenant") or "")
    problem = msg("no_json_rpc", "the agent's card offers no JSON-RPC interface, which is the one that towtank speaks")
    raise CannotTest(problem)


def _result(body: Any) -> Any:
    if error := as_mapping(body).get("error"):
        code = as_mapping(error).get("code")
        if code is None or code in _AGENTS_FAULTS:
            raise reported_error(error)
        cause = with_code(error_text(error), code)
        raise CannotTest(msg("a2a_refused", "the agent refused the request: {cause}", cause=cause))
    return as_mapping(body).get("result", body)


class _Task:
    """What an A2A agent has sent in one turn, in the forms of both 1.0 and 0.3."""

    def __init__(self, earlier: "_Task | None" = None) -> None:
        self.id = ""
        self.context_id: str = earlier.context_id if earlier else ""
        self.state = ""
        self._reading = answer_reading()
        self._said: list[Any] = []
        self._messages: list[Json] = []
        """All that the agent has said in this turn, in a status or in the task's history."""
        self._artifacts: dict[Any, list[Any]] = {}
        # A resumed task comes back with the artifacts of earlier turns, and a stream opens with its paused state.
        self._resumed: _Task | None = earlier if earlier and earlier.is_paused else None

    @property
    def is_paused(self) -> bool:
        return self.state == "input_required"

    @property
    def is_settled(self) -> bool:
        return self.state in _SETTLED

    def take(self, result: Any, *, is_streamed: bool = False) -> None:
        result = as_mapping(result)
        kind, body = _KINDS.get(as_text(result.get("kind"))), result
        if not kind:
            kind = next((key for key in _KINDS.values() if key in result), "")
            body = result.get(kind)
        if not kind or not isinstance(body, dict):
            raise misshapen(msg("not_a2a_result", "the answer is neither an A2A task nor a message."), result)
        self.context_id = body.get("contextId") or self.context_id
        self.id = body.get("id" if kind == "task" else "taskId") or self.id
        if kind == "message":
            if not body.get("parts"):
                raise misshapen(msg("a2a_message_empty", "the agent's A2A message has no parts."), body)
            self._said, self.state = body["parts"], "completed"
            self._note(body)
            return
        self._reading.take_fields(body, _OF_RESULT)
        since_user = takewhile(lambda message: not _is_users(message), reversed(body.get("history") or []))
        for message in reversed(list(since_user)):
            self._note(message)
        for artifact in map(as_mapping, [body.get("artifact")] if "artifact" in body else body.get("artifacts") or []):
            self._reading.take_fields(artifact, _OF_MESSAGE)
            before = self._artifacts.get(artifact.get("artifactId"), []) if body.get("append") else []
            before.extend(artifact.get("parts") or [])
            self._artifacts[artifact.get("artifactId")] = before
        if status := as_mapping(body.get("status")):
            self._reading.take_fields(status, _OF_STATUS)
            if status.get("message") and not _is_users(status["message"]):
                self._note(status["message"])
            self.state = as_text(status.get("state")).lower().removeprefix("task_state_").replace("-", "_")
            if is_streamed and kind == "task" and self._resumed and self.is_paused:
                self.state = "working"
            elif self.is_settled:
                self._said = as_mapping(status.get("message")).get("parts") or []

    def _note(self, message: Json) -> None:
        known = self._messages + (self._resumed._messages if self._resumed else [])
        if not any(all(other.get(key) == message.get(key) for key in ("messageId", "parts")) for other in known):
            self._messages.append(message)
            self._reading.take_fields(message, _OF_MESSAGE)

    def answer(self) -> Answer:
        reading = self._reading
        said = _content(reading, self._said)
        if self.state == "auth_required":
            raise CannotTest(msg("a2a_needs_login", "the agent asks for credentials: {said}", said=as_text(said)))
        if self.state in ("failed", "canceled", "cancelled") or (self.state == "rejected" and not said):
            facts = {"state": self.state, "cause": as_text(said) or NO_CAUSE}
            raise AgentFailure(msg("a2a_task_failed", "the agent's task ended as {state}: {cause}", **facts))
        old = self._resumed._artifacts if self._resumed else {}
        made = [_content(reading, parts) for id, parts in self._artifacts.items() if parts != old.get(id)]
        contents = [content for content in (*made, *([] if said in made else [said])) if content != ""]
        others = [_content(reading, m.get("parts") or []) for m in self._messages if m.get("parts") != self._said]
        others = [content for content in others if content != ""]
        # Some agents give the answer while they work, and then complete without a word.
        contents = contents or others[-1:]
        reply = contents[0] if len(contents) == 1 else "\n".join(map(as_text, contents))
        # Joined, since the messages of a stream may be the pieces of one text.
        meanwhile = "".join(map(as_text, others))
        if meanwhile not in as_text(reply):
            reading.asides.append(meanwhile)
        # Polling brings the same task again and again.
        reading.unread = list({repr(each): each for each in reading.unread}.values())
        return final_answer(reading, reply if contents or made or self._said else None, None)


def _is_users(message: Json) -> bool:
    return message.get("role") in ("user", "ROLE_USER")


def _content(reading: Reading, parts: list[Any]) -> Any:
    """Text and data. One data part alone is a structured reply."""
    found = []
    for part in parts:
        # ADK sends its thoughts, and its tools' calls and results, as parts too.
        metadata = as_mapping(part.get("metadata"))
        if metadata.get("adk_thought") or metadata.get("adk_type") in ("function_call", "function_response"):
            continue
        reading.take_fields(part, _OF_PART)
        if part.keys() & {"url", "raw"}:
            reading.add_file(part.get("mediaType"), part.get("url"), part.get("raw"))
        if part.keys() & {"text", "data"}:
            found.append(part.get("text", part.get("data")))
    return found[0] if len(found) == 1 else "".join(map(as_text, found))
