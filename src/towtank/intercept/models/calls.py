"""What happens to one request to a model."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from towtank.core.errors import CannotTest
from towtank.core.fault import Fault
from towtank.core.messages import forced_tool
from towtank.core.script import ScriptedReply
from towtank.core.sentences import msg, sentence_of
from towtank.core.settings.models import Variant
from towtank.core.trace import ServedBy
from towtank.core.values import as_text, show
from towtank.intercept.calls import RequestCall
from towtank.intercept.context import context_of
from towtank.intercept.environment import missing_key
from towtank.intercept.flow import CallFlow, Forward, NetworkFailure, Outcome, Wait
from towtank.intercept.models.script import Asker, Script
from towtank.intercept.tools import namesakes, silent_acts
from towtank.protocols.codec import BadRequest, Codec, ModelReply, ModelRequest, json_body
from towtank.protocols.http import TOO_LONG, HttpRequest, HttpResponse
from towtank.protocols.messages import read_tools
from towtank.protocols.reading import Reading
from towtank.runtime.recorder import CallSite

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_ACCOUNT_HEADERS = (*_KEY_HEADERS, "cookie", "host", "openai-organization", "openai-project")
_KEY_REFUSED = msg(
    "model_refused_key",
    "the model's API refused the key (401). Check the agent's key and base URL, in the environment or in .env",
)


class ModelFault(Fault, strikes="model"):
    """A fault that can strike a request to a model."""

    def inject_into_model(self, call: "ModelCall") -> Outcome | CallFlow[Outcome]:
        raise NotImplementedError


def call_model(at: CallSite, codec: Codec, sent: HttpRequest, timeout: float | None = None) -> CallFlow[Outcome]:
    context = context_of(at.recorder)
    variant, prompts = context.variant, context.prompts
    try:
        if variant and variant.changes_settings:
            sent = codec.with_settings(sent, variant.model, variant.temperature, variant.params)
        request = codec.read_request(sent, context.memory)
    except BadRequest as refusal:
        if context.script is not None:
            at.recorder.add(at, "model", error=str(refusal), served_by="script", meta={"status": refusal.status})
            return codec.write_error(refusal.status, str(refusal), refusal.code)
        # A real server may know forms that the codec does not.
        at.recorder.warn(
            msg(
                "model_request_unread",
                "a model request could not be read, so its step shows no messages: {why}",
                why=refusal,
            )
        )
        if prompts:
            prompts.note_unread(at.recorder)
        call = ModelCall(at, codec, sent, _outline(sent), timeout, is_read=False)
    else:
        prompt = None
        if prompts:
            sent, request, prompt = prompts.apply(at, codec, sent, request, context.memory)
        call = ModelCall(at, codec, sent, request, timeout)
        if prompt:
            call.note(prompt=prompt)
    return (yield from call.run())


def _outline(sent: HttpRequest) -> ModelRequest:
    """What stubs and tool hooks need of a request whose conversation cannot be read."""
    outline = ModelRequest("", [], stream=":stream" in sent.path)
    with suppress(BadRequest):
        body = outline.body = json_body(sent)
        outline.model, outline.stream = str(body.get("model") or ""), outline.stream or bool(body.get("stream"))
        outline.tools = read_tools(body.get("tools"))
    return outline


class ModelCall(RequestCall):
    """A model step from its request to its reply."""

    def __init__(
        self,
        at: CallSite,
        codec: Codec,
        sent: HttpRequest,
        request: ModelRequest,
        timeout: float | None,
        script: Script | None = None,
        is_read: bool = True,
    ) -> None:
        """`script` is served in place of the case's. A request that is not read is recorded as plain HTTP."""
        super().__init__(at, timeout)
        self.codec, self.sent, self.request = codec, sent, request
        self._script = script or self.context.script
        self._is_read = is_read
        self._is_live = False
        self._given: ScriptedReply | None = None
        self.recorder.observed.add("model")
        self.context.tools.note_results(at, request.messages)
        as_read = request.as_input() if is_read else None
        self.step = self.recorder.begin(at, "model", request.model, as_read, sent=request.body or None)
        # Only findings need them, and only the trials of searches hold writes back.
        if self.context.blocker and is_read and (strict := request.strict_tools()):
            self.note(strict_tools=strict)
        if request.unread:
            self._note_unread()
        schemas = {tool["name"]: tool.get("parameters") for tool in request.tools}
        # A tool that the model is made to call is a form for its answer, which no dispatcher runs.
        self.context.note_offer(list(schemas), {} if forced_tool(self.step.input) else schemas)
        self._asker = Asker(request, at.turn.number, at.parent.id if at.parent else None)
        if self._script:
            with self.recorder.lock:
                self._script.announce(self._asker)

    def usual_answer(self) -> Outcome:
        """The reply of the script or a recording, or the order to send the request."""
        if self._script is None:
            outcome = self._exchange(Forward(self.sent, [self._received], [self._failed]))
            if isinstance(outcome, HttpResponse):
                self.finish(self._read_replayed(outcome), "replay", outcome.status)
            return outcome
        reply = self._scripted_reply(self._script)
        if isinstance(reply, HttpResponse):
            return reply
        response = self.written(reply)
        self.finish(reply, "script", response.status)
        self._require_way_in()
        return response

    def awaits_script(self) -> bool:
        """Whether the trial's script is to answer it. A provider would refuse a malformed conversation first."""
        if self._script is None or self._script is not self.context.script:
            return False
        try:
            self.codec.validate(self.request)
        except BadRequest:
            return False
        return True

    def give_reply(self, reply: ScriptedReply, script: Script) -> None:
        """This reply answers the call, whatever else would have. `script` numbers its tool calls."""
        self._given, self._script = reply, script

    def refuse(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        message = self.stub.message or message
        response = self.codec.write_error(status, message, code)
        self.finish(ModelReply(error=message), "fault", response.status)
        return response

    def spoil(self, change: Callable[[ModelReply], HttpResponse]) -> CallFlow[Outcome]:
        """Gets the whole usual reply, and answers with what `change` makes of it."""
        whole = self._scripted_reply(self._script) if self._script else (yield from self._real_reply())
        if not isinstance(whole, ModelReply):
            self.misfire(msg("no_reply_to_cut", "the model gave no reply to cut"))
            return whole
        response = change(whole)
        reply = self.codec.read_reply(response)
        self.finish(replace(reply, usage=whole.usage), "fault")
        self._require_way_in()
        return response

    def written(self, reply: ModelReply, write: Callable[..., HttpResponse] | None = None) -> HttpResponse:
        try:
            return (write or self.codec.write_reply)(reply, self.request)
        except CannotTest as error:
            raise self._stop("script", sentence_of(error)) from None

    def finish(self, reply: ModelReply, served_by: ServedBy, status: int = 200) -> None:
        on_wire, reply = reply, self._read_in_form(reply)
        meta: dict[str, Any] = {"api": self.codec.name, "status": status, "finish": reply.finish}
        if self.request.stream:
            meta["stream"] = True
        if on_wire.reading.billed_tools:
            meta["billed_tools"] = on_wire.reading.billed_tools
        if self.request.text_form and not self.request.text_form.takes_json:
            meta["free_text_input"] = True
        output = None if reply.error and not (reply.text or reply.tool_calls) else reply.as_output()
        with self.recorder.lock:
            meta = (self.recorder.steps[self.step.id - 1].meta or {}) | meta
            self.step = self.recorder.finish(
                self.step, output=output, error=reply.error, usage=reply.usage, served_by=served_by, meta=meta
            )
            if reply.tool_calls:
                namesakes.watch()
                self.context.tools.note_requests(self.at, self.step, reply.tool_calls)
                silent_acts.watch_thread()
            # A body that the case itself spoiled hides nothing.
            if not (reply.is_unread and served_by in ("script", "fault")):
                self._note_other_content(reply.reading, served_by)
            if self._is_read and not reply.error:
                self.codec.remember(self.request, on_wire, self.context.memory)
        if self.context.blocker and not self._is_live:
            self.context.blocker.admit_calls(self.step, [call["name"] for call in reply.tool_calls])
        if reply.tool_calls and not self._is_live:
            namesakes.require_callers(self.context, self.step, [call["name"] for call in reply.tool_calls])

    def _read_replayed(self, response: HttpResponse) -> ModelReply:
        """Ends the trial if the reply asks for a tool that would run for real."""
        reply = self.codec.read_reply(response)
        self.context.passthrough.admit_tools(self.context.tools, [call["name"] for call in reply.tool_calls])
        return reply

    def _read_in_form(self, reply: ModelReply) -> ModelReply:
        """A step shows calls and answers alike, however they travelled."""
        form = self.request.text_form
        if form is None or reply.tool_calls or not reply.text:
            return reply
        remark, calls = form.read_calls(reply.text)
        if not calls:
            thought, answer = form.read_answer(reply.text)
            return replace(reply, text=answer, reasoning=(reply.reasoning or "") + thought.strip())
        calls = [call | {"id": f"call_{self.step.id}_{number}"} for number, call in enumerate(calls, 1)]
        if form.hides_remarks:
            return replace(reply, text="", tool_calls=calls, reasoning=(reply.reasoning or "") + remark.strip())
        return replace(reply, text=remark.strip(), tool_calls=calls)

    def _require_way_in(self) -> None:
        self.context.require_way_in(call["name"] for call in (self.step.output or {}).get("tool_calls", ()))

    def _answer(self) -> CallFlow[Any]:
        fault = self.choice.fault
        if self._script and (fault is None or fault.fault_kind is None or fault.fault_kind.needs_result):
            yield from self._await_siblings(self._script)
        return (yield from super()._answer())

    def _await_siblings(self, script: Script) -> CallFlow[None]:
        """Requests that are sent together arrive in any order. The wait is towtank's, so the trial's clock stands."""
        while True:
            with self.recorder.lock:
                wait = script.reason_to_wait(self._asker)
            if wait is None:
                return
            seconds, changed = wait
            self.recorder.pause()
            try:
                yield Wait(self.recorder, seconds, changed, never_blocks=asyncio._get_running_loop())
            finally:
                self.recorder.resume()
            if not changed.done():
                return

    def _scripted_reply(self, script: Script) -> ModelReply | HttpResponse:
        """The next reply, or the provider's refusal of a malformed conversation."""
        try:
            self.codec.validate(self.request)
        except BadRequest as refusal:
            self.finish(ModelReply(error=str(refusal)), "script", refusal.status)
            return self.codec.write_error(refusal.status, str(refusal), refusal.code)
        with self.recorder.lock:
            stand_in, asker = self.context.stand_in, self._asker
            scripted = self._given
            if scripted is None:
                scripted = stand_in.next_reply(script, self.step, asker) if stand_in else script.take(asker)
            if scripted is not None:
                try:
                    return script.as_reply(scripted, self.request)
                except CannotTest as error:
                    raise self._stop("script", sentence_of(error)) from None
            last = self.request.messages[-1] if self.request.messages else {"role": "nothing", "content": ""}
            reason = script.ran_out(asker.turn) + msg(
                "asked_model_again",
                ": the agent asked the model again\nits last message: {role} {content}",
                role=last["role"],
                content=show(last["content"], 120),
            )
            raise self.recorder.stop("fail", "script", reason, self.step.id)

    def _real_reply(self) -> CallFlow[ModelReply | HttpResponse | NetworkFailure]:
        real = yield from self._fetch(self._exchange(Forward(self.sent)))
        if isinstance(real, NetworkFailure):
            return real
        reply = self._read_replayed(real) if self.served_by == "replay" else self.codec.read_reply(real)
        if reply.error:
            self.finish(reply, "live", real.status)
            return real
        return reply

    def _exchange(self, forward: Forward) -> Outcome:
        variant = self.context.variant
        if variant and variant.base_url and not self.context.is_offline:
            forward.request = self._redirected(variant, variant.base_url)
        sent = forward.request
        outcome = self.context.passthrough.exchange(self.step, forward, self.request if self._is_read else None)
        if not isinstance(outcome, Forward):
            self.served_by = "replay"
            return outcome
        if not sent.is_loopback and (variable := missing_key(sent)):
            reason = msg(
                "model_key_not_set",
                "this case has no script, so it needs a real model, but {variable} is not set\n"
                "Set it, or give the case a script.",
                variable=variable,
            )
            raise self._stop("gateway", reason)
        self._is_live = True
        self.context.admit_live_model(self.step, sent)
        namesakes.require_callers(self.context, self.step, [tool["name"] for tool in self.request.tools])
        if self.context.blocker and self.request.text_form:
            self.context.blocker.admit_calls(self.step, [tool["name"] for tool in self.request.tools])
        return outcome

    def _redirected(self, variant: Variant, base_url: str) -> HttpRequest:
        """The agent's own key never goes to another server."""
        sent = self.sent
        headers = {name: value for name, value in sent.headers.items() if name not in _ACCOUNT_HEADERS}
        if variant.api_key_env:
            key = os.environ.get(variant.api_key_env)
            if not key:
                reason = msg(
                    "variant_key_not_set",
                    'the variant "{variant}" needs {variable}, which is not set',
                    variant=variant.label,
                    variable=variant.api_key_env,
                )
                raise self._stop("gateway", reason)
            name = next((name for name in _KEY_HEADERS if name in sent.headers), "authorization")
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        query = "&".join(part for part in urlsplit(sent.url).query.split("&") if not part.startswith("key="))
        url = base_url.rstrip("/") + self.codec.route(sent.path) + (f"?{query}" if query else "")
        return replace(sent, url=url, headers=headers)

    def _note_other_content(self, reading: Reading, served_by: ServedBy) -> None:
        """What the reply holds besides text, thoughts and calls of the agent's functions."""
        for call in () if self.recorder.over else reading.hosted:
            meta = {"call_id": call.get("id"), "hosted": True}
            if "result" not in call and "error" not in call:
                meta["unanswered"] = True
            error = as_text(call["error"]) if "error" in call else None
            facts: dict[str, Any] = {"parent": self.step.id, "served_by": served_by, "inferred": True, "meta": meta}
            self.recorder.add(self.at, "tool", call["name"], call["args"], call.get("result"), error, **facts)
        self.context.tools.doubted.update(reading.built_in)
        if reading.unread:
            self.recorder.add_unread(self.at, *reading.unread)

    def _note_unread(self) -> None:
        """Each request repeats the conversation, so a thing is noted once in a turn."""
        steps = [s for s in self.recorder.steps if (s.session, s.turn) == (self.step.session, self.step.turn)]
        noted = [step.output for step in steps if step.kind == "unread"]
        self.recorder.add_unread(self.at, *(each for each in self.request.unread if each.value not in noted))

    def _received(self, response: HttpResponse) -> None:
        if response.is_too_long:
            self._stop("limit", TOO_LONG)
        if response.status == 401 and self._is_live:
            # An agent that catches the error would otherwise fail its checks with no clue why.
            self.recorder.warn(_KEY_REFUSED)
        self.finish(self.codec.read_reply(response), "live", response.status)
