"""The client: a request goes to the recording, then the cache, then the endpoint.

A structured answer is asked for by a strict JSON Schema, then in JSON mode (on Anthropic, as a forced tool call), and
then as plain text. A `temperature` that the server refuses is dropped.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

from towtank.core.errors import CannotTest
from towtank.core.sentences import Sentence, msg
from towtank.core.settings.models import Endpoint
from towtank.core.settings.variables import expand
from towtank.core.suite import CheckContext
from towtank.core.values import as_text
from towtank.model_client.answers import STORE, Completion, Unreadable, noun_for, whole_json
from towtank.model_client.transport import AttemptFailed, Transport, variables
from towtank.protocols.apis import codec_for
from towtank.protocols.reading import MISSHAPEN, Reading
from towtank.redaction import each_text, environment_secrets
from towtank.redaction.traces import digest
from towtank.runtime.cost_cap import BUDGET

Read = Callable[[Any], Any]
Answer = dict[str, Any]
"""As it is cached and recorded: `text` or `json`, `usage`, and `cut` if the model was stopped early."""
_ABOUT_FORMAT = re.compile(r"response.?format|output_config|json|schema|grammar|structured|guided|tool", re.I)


class AnswerStore(Protocol):
    """The recordings and the cache on disk. The engine provides it, so that one place redacts and writes."""

    def replay(self, case_id: str, trial: int, request: dict[str, Any]) -> Any:
        """The recorded answer, or None."""

    def record(self, case_id: str, trial: int, request: dict[str, Any], answer: Any) -> None: ...

    def explain_miss(self, case_id: str, request: dict[str, Any]) -> Sentence: ...

    def cached(self, key: str) -> Any:
        """An earlier run's answer, or None."""

    def cache(self, key: str, answer: Any) -> None: ...


class ModelClient:
    """Asks one endpoint, on behalf of one trial."""

    def __init__(self, endpoint: Endpoint, context: CheckContext, purpose: str) -> None:
        """`purpose` is a noun for messages and recordings, such as "judge" or "simulated user"."""
        self._endpoint, self._context, self._purpose = endpoint, context, purpose
        self._variables, self._who = variables(), noun_for(purpose)
        self._store: AnswerStore | None = context.shared.get(STORE)
        self.model: str = expand(endpoint.model, self._variables, endpoint.source)

    async def chat(
        self,
        messages: Sequence[dict[str, Any]],
        *,
        system: str = "",
        schema: dict[str, Any] | None = None,
        read: Read | None = None,
        temperature: float | None = 0,
        sample: int = 0,
        hides_keys: bool = False,
    ) -> Completion:
        """With a `schema` the answer must hold one whole JSON object.

        Not every server enforces a schema, so the prompt should ask for JSON of that shape, and `read` should raise
        `Unreadable` for any other. Such an answer is neither cached nor recorded. Equal requests with different
        `sample` numbers are asked separately: pass a vote's number, or `context.trial`.

        With `hides_keys`, the endpoint gets a stand-in for each credential of the environment that a message holds.
        """
        chat: dict[str, Any] = {"model": self.model, "system": system, "messages": list(messages)}
        chat |= {"schema": schema, "temperature": temperature, "sample": sample}

        def value_of(answer: Answer) -> Any:
            if schema and answer.get("cut"):
                raise Unreadable(msg("answer_cut_off", "it was cut off, by the token limit or a filter"))
            value = whole_json(answer["text"]) if schema else answer["text"]
            return read(value) if read else value

        async def send() -> Answer:
            hidden = {"messages": self._without_keys(chat["messages"])} if hides_keys else {}
            return await self._send_chat(chat | hidden)

        return await self._ask(chat, send, value_of)

    def _without_keys(self, messages: list[dict[str, Any]]) -> Any:
        """A stand-in looks like a key, since a judge would take REDACTED for the agent's own discretion."""
        keys = sorted(environment_secrets(self._variables), key=len, reverse=True)

        def hide(text: str) -> str:
            for key in filter(text.__contains__, keys):
                text = text.replace(key, f"key-{digest(key)}")
            return text

        return each_text(messages, hide)

    async def post(self, path: str, body: dict[str, Any], *, read: Read | None = None) -> Completion:
        """POSTs to `base_url` + `path`. The endpoint's `model` and `params` are added to the body."""
        body = {"model": self.model} | body

        async def send() -> Answer:
            response, usage = await self._transport.post(path, self._with_params(body))
            return {"json": response, "usage": usage}

        return await self._ask({"path": path, **body}, send, lambda got: read(got["json"]) if read else got["json"])

    async def _ask(self, request: dict[str, Any], send: Callable[[], Awaitable[Answer]], read: Read) -> Completion:
        context, store = self._context, self._store
        mode, place = context.options.mode, (context.case.id, context.trial)
        request = {"purpose": self._purpose, **request, "params": self._endpoint.params}
        if mode != "live" and store is None:
            why = msg("recording_needs_run", "the {who} cannot be recorded or replayed outside a run", who=self._who)
            raise CannotTest(why)
        if store and (mode == "replay" or context.options.only_missing):
            answer = store.replay(*place, request)
            if answer is not None:
                return _completion(answer, read, "replay")
            if mode == "replay":
                raise CannotTest(store.explain_miss(context.case.id, request))
        answer, completion = await self._cached(request, send, read)
        if store and mode == "record":
            store.record(*place, request, answer)
        return completion

    async def _cached(
        self, request: dict[str, Any], send: Callable[[], Awaitable[Answer]], read: Read
    ) -> tuple[Answer, Completion]:
        kind = self._endpoint.cache
        key = hashlib.sha256(json.dumps([self._transport.base_url, self._endpoint.api, request]).encode()).hexdigest()
        known: dict[str, Future[Answer | None]] = {} if kind == "none" else self._shared("answers", {})
        # Of equal requests at one time, one is sent and the others wait. If it fails, each tries for itself.
        mine: Future[Answer | None] = Future()
        mine.set_running_or_notify_cancel()
        first = known.setdefault(key, mine)
        if first is not mine and (answer := await asyncio.wrap_future(first)):
            return answer, _completion(answer, read, "cache")
        disk, kept = self._store if kind == "disk" else None, None
        try:
            earlier = disk.cached(key) if disk and self._context.options.mode == "live" else None
            answer = earlier or await send()
            completion = _completion(answer, read, "cache" if earlier else "live")
            if disk and not earlier:
                disk.cache(key, answer)
            kept = answer
            return answer, completion
        finally:
            if kept is None and first is mine:
                del known[key]
            mine.set_result(kept)

    async def _send_chat(self, chat: dict[str, Any]) -> Answer:
        dialect = self._transport.dialect
        learnt: set[str] = self._shared(f"refused {self._transport.base_url} {self.model}", set())
        refused = set(learnt)

        def plainest_body() -> dict[str, Any]:
            forms = [form for form in ("schema", "json") if chat["schema"] and form not in refused]
            asked = chat | {"temperature": None} if "temperature" in refused else chat
            return self._with_params(dialect.body(asked, next(iter(forms), None)))

        while True:
            body = plainest_body()
            try:
                response, usage = await self._transport.post(dialect.path, body)
                break
            except AttemptFailed as refusal:
                refused.update(_to_drop(body, refusal, refused))
                if plainest_body() == body:
                    raise
        # Only a success shows that the feature was the cause.
        learnt |= refused
        return self._read_chat(response, by_tool="tools" in body) | {"usage": usage}

    def _read_chat(self, response: Any, *, by_tool: bool) -> Answer:
        """A model that was made to call a tool gives its answer as the arguments."""
        codec = codec_for("POST", self._transport.dialect.path)
        assert codec
        with suppress(*MISSHAPEN):
            reply = codec.read_whole(response, Reading(msg("noun_the_answer", "the answer")))
            text = "\n".join(as_text(call["args"]) for call in reply.tool_calls if by_tool) or reply.text
            if text or not reply.reading.unread:
                return {"text": text or ""} | ({"cut": True} if reply.finish in ("length", "filtered") else {})
        problem = msg("answer_not_a_completion", "it is no {api} chat completion", api=self._endpoint.api)
        raise Unreadable(problem, as_text(response))

    def _with_params(self, body: dict[str, Any]) -> dict[str, Any]:
        params = expand(self._endpoint.params, self._variables, self._endpoint.source)
        return {key: value for key, value in (body | params).items() if value is not None}

    def _shared(self, name: str, empty: Any) -> Any:
        return self._context.shared.setdefault(f"towtank.client.{name}", empty)

    @cached_property
    def _transport(self) -> Transport:
        """Made on first use, since a replay needs no address or key."""
        return Transport(self._endpoint, self._variables, self._who, self._context.shared.get(BUDGET))


def _to_drop(body: dict[str, Any], refusal: AttemptFailed, refused: set[str]) -> list[str]:
    """Servers word a refused format in many ways, so any bad request is tried once more with a plainer one."""
    status, said = refusal.status, refusal.said
    if status not in (400, 422) and not (status in (404, 500, 501) and _ABOUT_FORMAT.search(said)):
        return []
    if "temperature" in body and "temperature" in said.lower():
        return ["temperature"]
    return ["json" if "schema" in refused else "schema"]


def _completion(answer: Answer, read: Read, served_by: Any) -> Completion:
    usage = {} if served_by == "cache" else answer.get("usage", {})
    try:
        return Completion(answer.get("text", ""), read(answer), usage, served_by)
    except Unreadable as error:
        error.raw = answer["text"] if "text" in answer else as_text(answer.get("json"))
        error.usage = usage
        raise
