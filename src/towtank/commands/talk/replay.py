"""The replay of a trace up to the step at which it is forked, and where the agent departs from it."""

import os
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from towtank.analysis.calls import CALL_KINDS, asks_again, attempt_key, tools_around
from towtank.commands.talk.decision import Decision, as_it_happened
from towtank.core.errors import InputError
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, as_text, parse_json, show

_CONTEXT = 30


class Fork(NamedTuple):
    """A trace, and the step from which it is to go another way. Without a step, all of it is replayed."""

    trace: Trace
    step: int | None = None


class Departure(NamedTuple):
    """Something that the agent did otherwise than in the trace, before the fork."""

    step: int
    """In the new trace."""
    reason: Sentence
    ends_replay: bool


class Pairing(NamedTuple):
    """What the trace says about a call."""

    decision: Decision | None = None
    """How it was answered."""
    is_fork: bool = False
    """The person takes over here."""
    original: Step | None = None


class Replay:
    """Pairs the agent's calls with those of a trace. Its caller holds the recorder's lock.

    Calls pair within their turn, in any order, since parallel ones arrive in any. A tool that is replayed does not run,
    so the calls inside it are left out.
    """

    def __init__(self, fork: Fork, is_hooked: Callable[[str], bool]) -> None:
        self.trace, self._is_hooked = fork.trace, is_hooked
        self.departures: list[Departure] = []
        self.is_over = False
        calls = calls_to_replay(fork.trace)
        self.target = _target(fork, calls)
        """The call or the user's message at which the person takes over."""
        self._around = {step.id for step in tools_around(self.target, fork.trace.steps)} if self.target else set()
        self._pending = [call for call in calls if self._comes_before(call) and not self._is_inside_replayed(call)]

    @property
    def messages(self) -> list[Step]:
        """The user's, which are said again."""
        said = [step for step in self.trace.of_kind("user") if step.turn]
        return [step for step in said if self.target is None or step.id < self.target.id]

    def pair(self, call: Step) -> Pairing:
        """`call` is redacted as the trace is."""
        candidates = [each for each in self._pending if each.turn == call.turn and _has_same_target(each, call)]
        same = next((each for each in candidates if _is_same_request(each, call)), None)
        if self.is_over:
            # A parallel call may arrive after the fork's.
            return self._take(same) if same and same.kind != "model" else Pairing()
        if same and same.input is not None:
            return self._take(same)
        similar = next((each for each in candidates if each.kind == "model" and asks_again(call, each)), None)
        similar = same or similar or next(iter(candidates), None)
        missed = self._first_missed(call.turn, before=similar)
        if similar is None or (missed and "model" in (call.kind, missed.kind)):
            self._end(call, _went_another_way(_named(call), missed))
            return Pairing(is_fork=True)
        if not (same or self.departures):
            self.departures.append(Departure(call.id, _difference(similar, call), ends_replay=False))
        return self._take(similar)

    def end_turn(self, reply: Step) -> None:
        if self.is_over:
            return
        unreached = self.target if self.target in self._pending and self.target.turn == reply.turn else None
        if missed := self._first_missed(reply.turn) or unreached:
            self._end(reply, _went_another_way(_named(reply), missed))
            return
        before = self.trace.of_turn(reply.turn).last_reply
        if before and not self.departures and _outcome(before) != _outcome(reply):
            reason = msg(
                "fork_other_reply",
                "Before the fork, the agent answered {now}. In the original it answered {before}.",
                now=show(_outcome(reply)),
                before=show(_outcome(before)),
            )
            self.departures.append(Departure(reply.id, reason, ends_replay=False))

    def _take(self, original: Step) -> Pairing:
        self._pending.remove(original)
        if original is self.target:
            self.is_over = True
            return Pairing(as_it_happened(original), is_fork=True, original=original)
        if self.target is None and not self._pending and self._is_cut_off(original.turn):
            self.is_over = True
        # The fork lies inside this tool, which therefore has to run again, or be asked about.
        return Pairing(None if original.id in self._around else as_it_happened(original), original=original)

    def _is_cut_off(self, turn: int) -> bool:
        """Whether the trace ends in this turn, without an answer."""
        reply = self.trace.of_turn(turn).last_reply
        return turn == self.trace.steps[-1].turn and (reply is None or bool(reply.error))

    def _end(self, step: Step, reason: Sentence) -> None:
        self.departures.append(Departure(step.id, reason, ends_replay=True))
        self.is_over = True
        self._pending.clear()

    def _first_missed(self, turn: int, before: Step | None = None) -> Step | None:
        """Of the calls that would have been seen, had the agent made them."""
        for call in self._pending:
            if call is before:
                break
            is_seen = self._is_hooked(call.name) if call.kind == "tool" else not call.inferred
            if call.turn == turn and is_seen:
                return call
        return None

    def _comes_before(self, call: Step) -> bool:
        """The other calls of the same reply count too: they had been made, whatever the fork's result."""
        target = self.target
        if target is None or call.id <= target.id:
            return True
        return call.kind == target.kind == "tool" and call.parent is not None and call.parent == target.parent

    def _is_inside_replayed(self, call: Step) -> bool:
        return any(tool.id not in self._around for tool in tools_around(call, self.trace.steps))


def calls_to_replay(trace: Trace) -> list[Step]:
    """A log may lack the model's steps. They then follow from the tool calls and the reply, and share their ids."""
    with_model = {step.turn for step in trace.of_kind("model")}
    calls = []
    for step in trace.steps:
        if not step.turn or step.fact("hosted"):
            continue
        if step.turn not in with_model and step.parent is None and (output := _implied_reply(step)):
            calls.append(Step(step.id, "model", output=output, turn=step.turn, inferred=True))
        if step.kind in CALL_KINDS and not step.fact("steers"):
            calls.append(step)
    return calls


def history_of(trace: Trace) -> list[dict[str, Any]]:
    """The messages that were preset before the first turn, as a case's `history`."""
    messages = []
    for step in trace.of_turn(0).steps:
        if step.kind == "user":
            messages.append({"role": "user", "content": step.input})
        elif step.kind == "reply":
            messages.append({"role": "assistant", "content": step.output})
    return messages


def addressee_of(message: Step, trace: Trace) -> str:
    """The one of the suite's `agents` that a user's message was for."""
    steps = trace.of_turn(message.turn).steps
    return next((step.name for step in steps if step.fact("addressed")), "")


def _implied_reply(step: Step) -> dict[str, Any] | None:
    if step.kind == "tool":
        return {"text": "", "tool_calls": [{"name": step.name, "args": step.input or {}}]}
    if step.kind == "reply" and not step.error:
        return {"text": as_text(step.output or ""), "tool_calls": []}
    return None


def _target(fork: Fork, calls: Sequence[Step]) -> Step | None:
    """A step that is no call, such as a reply, is forked at the call or the message that led to it."""
    if fork.step is None:
        return None
    if not 1 <= fork.step <= len(fork.trace.steps):
        raise InputError(msg("fork_no_step", "the trace has no step {step}.", step=fork.step))
    step = fork.trace.steps[fork.step - 1]
    if not step.turn:
        raise InputError(msg("fork_in_history", "this message is preset history. Fork at a later step."))
    if step.kind == "user" or step in calls:
        return step
    earlier = [call for call in calls if call.turn == step.turn and call.id <= step.id]
    outermost = [call for call in earlier if not any(tools_around(call, fork.trace.steps))]
    said = [each for each in fork.trace.of_kind("user") if each.turn == step.turn]
    if not (outermost or said):
        raise InputError(msg("fork_no_message", "the trace does not show what the user said, so it cannot be played."))
    return (outermost or said)[-1]


def _has_same_target(original: Step, call: Step) -> bool:
    return original.kind == call.kind and (call.kind == "model" or original.name == call.name)


def _is_same_request(original: Step, call: Step) -> bool:
    """What a log leaves out cannot differ."""
    if original.input is None:
        return True
    if call.kind != "model":
        return attempt_key(original) == attempt_key(call)
    before, now = _comparable(original, call)
    return before == now


def _comparable(original: Step, call: Step) -> tuple[list[Any], list[Any]]:
    """The messages of two model requests, without ids, and without the system prompt unless both show one."""
    both = [step.input.get("messages", ()) if isinstance(step.input, dict) else () for step in (original, call)]
    has_system = all(any(message.get("role") == "system" for message in messages) for messages in both)
    before, now = (
        [parse_json(message.get("content")) for message in messages if has_system or message.get("role") != "system"]
        for messages in both
    )
    return before, now


def _difference(original: Step, call: Step) -> Sentence:
    if call.kind != "model":
        return msg(
            "fork_other_arguments",
            "Before the fork, the agent called {now}. The original has {before}, whose result it was given.",
            now=call.describe(),
            before=original.describe(),
        )
    before, now = _comparable(original, call)
    pairs = zip_longest(before, now, fillvalue=UNSET)
    was, sent = next((was, sent) for was, sent in pairs if was != sent)
    return msg(
        "fork_other_request",
        "Before the fork, the agent sent the model {now}. The original has {before} there, whose reply it was given.",
        now=_excerpt(sent, was),
        before=_excerpt(was, sent),
    )


def _excerpt(message: Any, other: Any) -> Text:
    """From just before the place where the two part."""
    if message is UNSET:
        return msg("fork_no_further_message", "no further message")
    text = as_text(message)
    shared = 0 if other is UNSET else len(os.path.commonprefix([text, as_text(other)]))  # noqa: RUF071
    return show(text if shared <= _CONTEXT else "…" + text[shared - _CONTEXT :], 4 * _CONTEXT)


def _went_another_way(now: Text, missed: Step | None) -> Sentence:
    return msg(
        "fork_went_another_way",
        "The agent went another way before the fork, so the replay stopped: it came to {now}, "
        "where the original has {before}.",
        now=now,
        before=_named(missed) if missed else msg("fork_no_such_call", "no such call"),
    )


def _named(step: Step) -> Text:
    if step.kind == "model":
        return msg("fork_a_model_request", "a model request")
    if step.kind == "reply":
        return msg("fork_the_reply", "the reply {text}", text=show(_outcome(step), 120))
    return step.describe() if step.kind == "tool" else step.name


def _outcome(reply: Step) -> str:
    return reply.error or as_text(reply.output or "")
