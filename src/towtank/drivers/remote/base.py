"""What the agent forms that speak HTTP share: their base classes, reading answers, and hiding credentials."""

import functools
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import parse_qsl, urlsplit

from towtank.core.agent import AgentSpec, Answer, Attachment, Driver, Session, SessionOptions
from towtank.core.errors import AgentFailure, CannotTest, InputError, describe_exception
from towtank.core.sentences import Sentence, Text, msg, sentence_of
from towtank.core.settings.variables import expand
from towtank.core.shape import BadKey, require_above_zero
from towtank.core.trace import Unread
from towtank.core.values import UNSET, as_text, clip, data_class, parse_json
from towtank.drivers.answers import answer_of
from towtank.drivers.history import History, history_refused
from towtank.drivers.remote.templates import fill_text, fill_url, no_place_for, placeholders, url_problem
from towtank.protocols.http import HttpRequest, encode_json
from towtank.protocols.reading import MISSHAPEN, Readers, Reading, has_substance, split_thought
from towtank.protocols.sse import Event
from towtank.redaction import Redactor
from towtank.redaction.names import REDACTED_IN_HTTP
from towtank.redaction.traces import with_secrets
from towtank.runtime.recorder import call_site

if TYPE_CHECKING:
    from towtank.drivers.remote.client import Client, Response

_REFERENCE = re.compile(r"(?<!\$)\$\{(\w+)")
_SHORTEST_NAMED = 4
_SHORTEST_UNNAMED = 12
_MAX_MESSAGE = 700
NO_CAUSE = msg("no_cause_given", "no cause was given")


@data_class(kw_only=True)
class RemoteSpec(AgentSpec):
    """The keys that every form of an agent behind HTTP has. A form adds its own, and its session."""

    shorthand: ClassVar[str] = "url"
    is_service: ClassVar[bool] = True
    settings: ClassVar[tuple[str, ...]] = ()
    """The form's own keys in which `${NAME}` is expanded."""
    session_class: ClassVar[Callable[..., Session]]

    url: str
    headers: dict[str, str] = field(default_factory=dict)
    api_key: str | None = None
    """Sent as a bearer token."""
    max_bytes: int = 16_000_000

    def __post_init__(self) -> None:
        problem = None if "${" in self.url else url_problem(self.url)
        if problem:
            raise BadKey("url", msg("bad_agent_url", '"url" {problem}', problem=problem))
        require_above_zero(max_bytes=self.max_bytes)

    def written_settings(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("url", "headers", "api_key", *self.settings)}

    def load(self, folder: Path) -> Driver:
        return RemoteDriver(self)


class RemoteDriver(Driver):
    """The driver of an agent behind HTTP: its settings with their variables filled in, and its connections."""

    in_process = False
    redactor: Redactor

    def __init__(self, written: RemoteSpec) -> None:
        from towtank.drivers.remote.client import Client, Pool

        self.spec = self._written = written
        self._pool = Pool()
        self.new_client = functools.partial(Client, self._pool, written.max_bytes)

    def start(self, variables: Mapping[str, str]) -> None:
        written, source = self._written.written_settings(), self._written.source
        settings = expand(written, variables, source)
        try:
            self.spec, self.redactor = replace(self._written, **settings), redactor_for(written, settings, variables)
        except ValueError as error:
            refusal = msg("bad_once_filled_in", "with its variables filled in, {problem}", problem=error)
            raise InputError(refusal, source) from None

    async def open(self, options: SessionOptions) -> Session:
        return type(self.spec).session_class(self, options)

    async def close(self) -> None:
        await self._pool.close()


class TemplateSession(Session):
    """A session whose requests are templates, over HTTP or gRPC. A subclass implements `ask`."""

    spec: Any
    """A subclass gives its type."""
    whole_request: ClassVar[str] = ""
    """The form's key, if it has one, whose template is the whole request. Nothing but its placeholders is sent."""
    history_refusal: Sentence | None = None
    """Otherwise, why a history that no placeholder takes is refused. None if the form sends that itself."""
    sends_files: ClassVar[bool] = False
    """Whether the form has a place of its own for attachments."""

    def __init__(self, driver: Any, options: SessionOptions) -> None:
        self.driver, self.spec, self.options = driver, driver.spec, options
        used = placeholders(self.spec.written_settings())
        self.sends_history = bool(used & {"history", "messages"})
        self._has_place_for_files = self.sends_files or "attachments" in used
        self.attached: Sequence[Attachment] = ()
        """In this turn. As `values`, it must be read before anything is awaited, since turns may overlap."""
        self.history = History(options)
        self.conversation_id: Any = None
        self.values: dict[str, Any] = {}
        """For this turn's placeholders."""
        self.spare_arguments = {name: value for name, value in options.arguments.items() if name not in used}
        """A variant's arguments that no placeholder takes."""
        refusal = self.history_refusal
        if key := self.whole_request:
            for name in self.spare_arguments:
                raise no_place_for(name, key)
            refusal = msg("no_place_for_history", "the request has no place for it.")
            refusal += msg("put_history", ' Put "{{{{history}}}}" or "{{{{messages}}}}" in "{key}".', key=key)
        if options.history and refusal and not self.sends_history:
            raise history_refused(refusal)

    async def ask(self, text: str) -> Answer:
        raise NotImplementedError

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        if attached and not self._has_place_for_files:
            raise attached[0].refused(msg("no_place_for_files", 'the request has no "{{{{attachments}}}}".'))
        self.attached = attached
        files = [{"name": each.path.name, "media_type": each.media_type, "data": each.encoded} for each in attached]
        own = {"input": text, "session_id": self.options.session_id, "conversation_id": self.conversation_id}
        self.values = {"user_id": self.options.user_id, **self.options.arguments, **own, "history": [], "messages": []}
        self.values.setdefault("attachments", files)
        if self.sends_history:
            self.values |= self.conversation(text)
        try:
            answer = await self.ask(text)
        except (CannotTest, AgentFailure) as error:
            raise type(error)(self._shown(sentence_of(error))) from None
        except MISSHAPEN as error:
            # The driver's own stumble over an answer must not be taken for an exception that the agent raised.
            facts = {"form": self.spec.key, "cause": describe_exception(error)}
            reason = msg("answer_misshapen", 'the answer does not have the form that "{form}" reads ({cause})', **facts)
            raise CannotTest(self._shown(reason)) from None
        self.history.add(self.content_of(text, attached), answer.reply)
        return answer

    say_with = say

    def content_of(self, text: str, attached: Sequence[Attachment]) -> Any:
        """Of the user's message in the conversation."""
        return text

    def conversation(self, text: str) -> dict[str, list[dict[str, Any]]]:
        earlier = self.history.before(text)
        return {
            "history": earlier,
            "messages": [*earlier, {"role": "user", "content": self.content_of(text, self.attached)}],
        }

    def _shown(self, sentence: Sentence) -> Sentence:
        """Secrets are hidden before it is clipped, or the start of one could be left."""
        sentence = self.driver.redactor.sentence(sentence)
        clipped = clip(str(sentence).strip(), _MAX_MESSAGE)
        return sentence if clipped == str(sentence) else Sentence(sentence.code, rest=(clipped,))


class RemoteSession(TemplateSession):
    """A session over HTTP. A subclass names its `form`, and implements `ask` with `send`."""

    def __init_subclass__(cls, form: type[RemoteSpec]) -> None:
        form.session_class = cls

    def __init__(self, driver: RemoteDriver, options: SessionOptions) -> None:
        super().__init__(driver, options)
        self._client: Client = driver.new_client()

    def send(
        self, method: str, url: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager["Response"]:
        """`url` is a template. A body that is not bytes goes as JSON."""
        sent, content = {}, b""
        if body is not None:
            sent["content-type"] = "application/json"
            content = body if isinstance(body, bytes) else encode_json(body)
        if self.spec.api_key:
            sent["authorization"] = f"Bearer {self.spec.api_key.strip()}"
        own = {name: fill_text(value.strip(), self.values) for name, value in self.spec.headers.items()}
        for more in (headers or {}, self.options.headers, own):
            sent |= {name.lower(): value for name, value in more.items()}
        request = HttpRequest(method, fill_url(url, self.values), sent, content)
        at = call_site.get()
        if at and at.recorder.context:
            at.recorder.context.note_credentials(request)
        return self._client.send(request)

    async def upload(self, url: str, file: Attachment, **fields: str) -> dict[str, Any]:
        """Posts the file in a form, and gives the answer."""
        boundary, name = uuid.uuid4().hex, re.sub(r'["\r\n]', "_", file.path.name)
        head = f"--{boundary}\r\nContent-Disposition: form-data; name="
        before = "".join(f'{head}"{key}"\r\n\r\n{value}\r\n' for key, value in fields.items())
        before += f'{head}"file"; filename="{name}"\r\nContent-Type: {file.media_type}\r\n\r\n'
        body = before.encode(errors="replace") + file.data + f"\r\n--{boundary}--\r\n".encode()
        async with self.send(
            "POST", url, body, {"content-type": f"multipart/form-data; boundary={boundary}"}
        ) as response:
            return as_mapping(await response.json())


def redactor_for(written: dict[str, Any], settings: dict[str, Any], variables: Mapping[str, str]) -> Redactor:
    """A value is secret by the name of its key or variable, or by being a long variable that is not an address."""
    url = urlsplit(settings["url"])
    used = {name: expand(f"${{{name}:-}}", variables) for name in _REFERENCE.findall(as_text(written))}
    long = (text for text in used.values() if len(text) >= _SHORTEST_UNNAMED)
    found = {text for text in long if "://" not in text and text not in url.netloc}

    def note(_: str, secret: Any) -> None:
        text = as_text(secret).strip()
        found.update(part for part in (text, text.rpartition(" ")[2]) if len(part) >= _SHORTEST_NAMED)

    with_secrets(settings | used | {"query": dict(parse_qsl(url.query)), "password": url.password}, note)
    return Redactor(found, marker=REDACTED_IN_HTTP)


def mapping_in(event: Event) -> dict[str, Any]:
    return as_mapping(parse_json(event.data))


def as_mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def incomplete_stream(missing: Text) -> AgentFailure:
    said = msg("stream_incomplete", "the agent's stream ended without {end}, so its reply is incomplete", end=missing)
    return AgentFailure(said)


def with_code(error: Any, code: Any) -> Sentence:
    return msg("error_with_code", "{error} (code {code})", error=error, code=code)


def take_event(reading: Reading, kind: str, event: Event, readers: Readers) -> None:
    data = parse_json(event.data)
    if kind in readers or has_substance(data):
        reading.take(msg("noun_an_event", "an event"), kind or None, data, readers)


def final_answer(reading: Reading, reply: Any, calls: list[dict[str, Any]] | None, state: Any = UNSET) -> Answer:
    """`reply` is None if none was found, which is not an empty one."""
    if reply is None:
        if not reading.media and not reading.unread:
            reading.unread.append(
                Unread(
                    msg("agent_reply_not_found", "the agent's reply, which was not found in what it sent"),
                    None,
                    ["reply"],
                )
            )
        reply = ""
    if isinstance(reply, str):
        whole, reply = reply, split_thought(reply)[1]
        # A thought is no part of the answer, but a client that does not know the tag shows it.
        reading.asides.append(whole.removesuffix(reply))
    return answer_of(reading, reply, calls, state=state)


def report_calls(calls: list[dict[str, Any]], *, are_all: bool) -> list[dict[str, Any]] | None:
    """For `Answer.tool_calls`, which says that no other tool ran. Without that claim, the calls are only added."""
    if are_all:
        return calls
    if at := call_site.get():
        for call in calls:
            meta = {"unanswered": True} if "unanswered" in call else None
            at.recorder.add(at, "tool", call["name"], call["args"], call.get("result"), call.get("error"), meta=meta)
    return None
