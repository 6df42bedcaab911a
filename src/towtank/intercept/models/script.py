"""A script while it is being served."""

import asyncio
import functools
import hashlib
import itertools
import json
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import asdict, field, replace
from typing import Any

from towtank.core.messages import Message, ToolCall, estimate_tokens, parse_arguments
from towtank.core.script import ScriptedReply
from towtank.core.sentences import Sentence, msg, msg_count
from towtank.core.values import data_class, plain
from towtank.intercept.models.suitability import Fit, fit_of, is_for
from towtank.protocols.codec import ModelReply, ModelRequest, Raw
from towtank.protocols.text_calls import TextForm
from towtank.runtime.threads import SESSION_THREAD
from towtank.store.records import dump

WHOLE_CASE = 0
# Seconds that a request waits for a sibling, if a later reply is plainly its own, or only suits it better.
_LONG_WAIT, _SHORT_WAIT = 1.0, 0.25
_TOKENS_FOR_ROLE = 4
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_serials = itertools.count(1)


def _caller() -> asyncio.Task[Any] | threading.Thread:
    return (asyncio._get_running_loop() and asyncio.current_task()) or threading.current_thread()


@data_class(eq=False)
class Asker:
    """A request that wants a reply from the script. Make it in the task or thread that sent the request."""

    request: ModelRequest
    turn: int = WHOLE_CASE
    inside: int | None = None
    """The step of the tool that sent it."""
    caller: asyncio.Task[Any] | threading.Thread = field(default_factory=_caller)
    reply: ScriptedReply | None = None

    def is_followed_by(self, later: "Asker") -> bool:
        """Whether the later request is this one again, or brings the results of its reply's calls."""
        if self.caller is later.caller:
            return True
        messages = later.request.messages
        if len(messages) <= len(self.request.messages):
            return self.request.as_input() == later.request.as_input()
        called = {call.tool for call in self.reply.call} if self.reply else set()
        return any(call["name"] in called for each in messages for call in each.get("tool_calls", ()))

    def runs_beside(self, other: "Asker") -> bool:
        is_alive = self.caller.is_alive() if isinstance(self.caller, threading.Thread) else not self.caller.done()
        return is_alive and self.caller is not other.caller


class Script:
    """The replies of a whole case, or of each of its turns.

    They are served in order, except that a request passes over one that is meant for another: by its `when`, or because
    it suits a sibling better. So a reply that is wrong on purpose still reaches an agent that asks one thing at a time.
    """

    def __init__(self, id_suffix: str = "") -> None:
        self.id_suffix = id_suffix
        self._waiting: dict[int, list[ScriptedReply]] = {}
        self._open: list[Asker] = []
        """The requests that have no reply yet, or whose reply has calls, so that they will be back."""
        self._texts: list[str] = []
        self._calls = 0
        self.served = 0
        self.is_excused: Callable[[], bool] = lambda: False
        """Whether the replies that are still waiting may stay unused."""
        self.keeps_places = False
        """Whether a request that a fault delays keeps its reply. So it must if the script did not foresee the fault."""
        self._changed: Future[None] | None = None

    def add(self, replies: Iterable[ScriptedReply], turn: int = WHOLE_CASE) -> None:
        waiting = self._waiting.setdefault(turn, [])
        for reply in replies:
            waiting.append(reply)
            self._texts.append((reply.forever or reply).text or "")

    def announce(self, asker: Asker) -> None:
        """Call it as a request arrives, whether or not it is then answered."""
        earlier = [each for each in self._open if each.turn == asker.turn and each.is_followed_by(asker)]
        # A retry keeps its place among its siblings.
        place = self._open.index(earlier[0]) if earlier else len(self._open)
        self._open = [each for each in self._open if each not in earlier]
        self._open.insert(place, asker)
        self._note_change()

    def reason_to_wait(self, asker: Asker) -> tuple[float, Future[None]] | None:
        """If its next reply may be for a sibling that is yet to come: how long to wait, and what ends the wait."""
        request, replies = asker.request, self._candidates(asker)
        if len(replies) < 2 or (first := fit_of(replies[0], request)) >= Fit.NEUTRAL:
            return None
        best = max(fit_of(reply, request) for reply in replies[1:])
        # On a session's own thread an agent is seldom doing two things, and many send no tools with a request.
        is_alone = isinstance(asker.caller, threading.Thread) and asker.caller.name == SESSION_THREAD
        if best <= first or (is_alone and best < Fit.EXACT):
            return None
        self._changed = self._changed or Future()
        return _LONG_WAIT if best == Fit.EXACT else _SHORT_WAIT, self._changed

    def take(self, asker: Asker) -> ScriptedReply | None:
        if not (replies := self._candidates(asker)):
            return None
        chosen, waiting = replies[0], self._queue(asker.turn)
        if not chosen.forever:
            del waiting[next(place for place, reply in enumerate(waiting) if reply is chosen)]
        self.served += 1
        asker.reply = chosen.forever or chosen
        if not asker.reply.call and asker in self._open:
            self._open.remove(asker)
        self._note_change()
        return asker.reply

    def peek(self, asker: Asker) -> ScriptedReply | None:
        return next((reply.forever or reply for reply in self._candidates(asker)), None)

    def put_back(self, reply: ScriptedReply, turn: int) -> None:
        """Undoes the `take` that gave this reply."""
        self.served -= 1
        waiting = self._waiting[turn if self.has_turn(turn) else WHOLE_CASE]
        if not any(each.forever is reply for each in waiting):
            waiting.insert(0, reply)

    def has_turn(self, turn: int) -> bool:
        return turn in self._waiting

    def _queue(self, turn: int) -> list[ScriptedReply]:
        return self._waiting.get(turn) or self._waiting.get(WHOLE_CASE, [])

    def _candidates(self, asker: Asker) -> list[ScriptedReply]:
        """The replies that it could get, the next one first."""
        replies = _addressed_to(asker.request, self._queue(asker.turn))
        if len(replies) < 2:
            return replies
        siblings = [e for e in self._open if e is not asker and (e.turn, e.inside) == (asker.turn, asker.inside)]
        if self.keeps_places and asker in self._open:
            for earlier in self._open[: self._open.index(asker)]:
                if earlier in siblings and earlier.reply is None and earlier.runs_beside(asker):
                    replies = _without_next_of(earlier, asker, replies)
        passed = itertools.dropwhile(lambda reply: _is_for_another(reply, asker, siblings, replies), replies)
        return list(passed) or replies

    def _note_change(self) -> None:
        changed, self._changed = self._changed, None
        if changed:
            changed.set_result(None)

    def left_over(self) -> list[ScriptedReply]:
        if self.is_excused():
            return []
        return [reply for waiting in self._waiting.values() for reply in waiting if not reply.forever]

    def ran_out(self, turn: int = WHOLE_CASE) -> Sentence:
        if self._queue(turn):
            return msg("no_reply_for_request", 'the "when" of each reply that is left is for another request')
        return msg("script_ran_out", "the script ran out after {replies}", replies=count_replies(self.served))

    def as_reply(self, scripted: ScriptedReply, request: ModelRequest) -> ModelReply:
        """Raises `CannotTest` if the form in which the prompt asks for calls cannot hold these."""
        scripted = scripted.for_request(request.as_input())
        if scripted.raw is not None:
            return _read_back(Raw(plain(scripted.raw), scripted.status), request)
        calls: list[ToolCall] = []
        for call in scripted.call:
            self._calls += 1
            call_id = call.id or f"call_{self._calls}{self.id_suffix}"
            calls.append({"name": call.tool, "args": parse_arguments(plain(call.args)), "id": call_id})
        said = (scripted.reasoning or "") + (scripted.text or "")
        usage: dict[str, Any]
        if scripted.usage:
            usage = {key: value for key, value in asdict(scripted.usage).items() if value or key != "cached_tokens"}
        else:
            sent = sum(map(_tokens_of_message, request.messages))
            if request.tools and not request.text_form:
                sent += _tokens_of_offer(dump(request.tools))
            received = estimate_tokens(said) + _tokens_of_json(calls)
            usage = {"input_tokens": sent, "output_tokens": received, "estimated": True}
        text = scripted.text
        if request.text_form:
            text, calls = self._in_form(request.text_form, scripted, calls), []
        finish = scripted.finish or ("tool_calls" if calls else "stop")
        # Frameworks merge messages that share an id, so each reply gets its own.
        return ModelReply(text, calls, finish, usage, scripted.reasoning, id=f"towtank{next(_serials)}")

    def _in_form(self, form: TextForm, scripted: ScriptedReply, calls: list[ToolCall]) -> str | None:
        text = scripted.text
        if calls:
            text, last = form.write_calls(text or "", calls), calls[-1]["args"]
            is_cut = scripted.finish == "length" and isinstance(last, str)
            return text[: text.rindex(last) + len(last)] if is_cut else text
        # A script that writes the form itself may also break it on purpose.
        return form.write_answer(text) if text and not any(map(form.marks.search, [text, *self._texts])) else text


def _addressed_to(request: ModelRequest, replies: list[ScriptedReply]) -> list[ScriptedReply]:
    """By `when`. A reply that names the request goes before those that are not plainly for it."""
    replies = [reply for reply in replies if not reply.aim or is_for(reply.aim, request)]
    if any(reply.aim for reply in replies):
        return [reply for reply in replies if fit_of(reply, request) == Fit.EXACT]
    return replies


def _without_next_of(earlier: Asker, asker: Asker, replies: list[ScriptedReply]) -> list[ScriptedReply]:
    """Where nothing tells two requests' replies apart, the first is for the one that came first."""
    for place, reply in enumerate(replies):
        if (fit := fit_of(reply, earlier.request)) >= Fit.NEUTRAL:
            is_kept = fit == fit_of(reply, asker.request) and not reply.forever
            return (replies[:place] + replies[place + 1 :] if is_kept else replies) or replies
    return replies


def _is_for_another(reply: ScriptedReply, asker: Asker, siblings: list[Asker], replies: list[ScriptedReply]) -> bool:
    fit = fit_of(reply, asker.request)
    if fit >= Fit.NEUTRAL:
        return False
    # What stands after a `forever` is there for the requests that this one does not suit.
    if reply.forever:
        return any(fit_of(other, asker.request) > fit for other in replies)
    return any(fit_of(reply, sibling.request) > max(fit, Fit.UNASKED_JSON) for sibling in siblings)


def id_suffix_for(seed: str) -> str:
    """One trial's own, and the same in every run for the sake of recordings."""
    return "_" + hashlib.sha256(seed.encode("utf-8", "replace")).hexdigest()[:12]


def count_replies(count: int) -> Sentence:
    return msg_count("script_replies", "{count} reply", "{count} replies", count=count)


def _read_back(raw: Raw, request: ModelRequest) -> ModelReply:
    """The trace shows what the agent's client can make of it."""
    reply = ModelReply(raw=raw)
    if request.codec is None:
        return reply
    return replace(request.codec.read_reply(request.codec.write_reply(reply, request)), raw=raw)


def _tokens_of_message(message: Message) -> int:
    return _TOKENS_FOR_ROLE + estimate_tokens(message["content"]) + _tokens_of_json(message.get("tool_calls"))


@functools.lru_cache(64)
def _tokens_of_offer(tools: bytes) -> int:
    """An agent offers the same tools with most of its requests."""
    return _tokens_of_json(json.loads(tools))


def _tokens_of_json(value: Any) -> int:
    return estimate_tokens(_encode(value)) if value else 0
