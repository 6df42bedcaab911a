"""The trace of a trial: its steps, which are all that checks read, and the tokens that they used."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import to_builtins
from msgspec.structs import replace

from towtank.core.sentences import Sentence, Text, in_english, msg, read_sentence
from towtank.core.values import Frozen, as_text, is_number, show, show_call
from towtank.core.words import Glossary, word

Kind = Literal["user", "reply", "model", "tool", "http", "route", "agent", "state", "aside", "unread"]
ServedBy = Literal["live", "script", "stub", "fault", "replay"]
ANY_KIND = ("user", "reply", "model", "tool", "http", "route", "agent", "state")
_CALLS = frozenset(("model", "http"))
_COUNTS = (
    *("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "cache_write_1h_tokens"),
    "unreported_calls",
)
_OWN_ERRORS = Glossary(
    msg("step_error_no_reply", "no reply: the trial ended first"),
    msg("step_error_unfinished", "did not finish before the trial ended"),
    msg("step_error_connection_broke", "the connection broke"),
)


class Unread(NamedTuple):
    """Something in a log or an exchange that a reader neither understood nor knows to be irrelevant."""

    what: Text
    """What and where it is, such as 'a part of type "widget" in message 3'."""
    value: Any = None
    """The thing itself, as JSON."""
    could_be: Iterable[str] = ANY_KIND
    """The kinds of step that it could have been. "reply" is any text that the user saw."""
    anywhere: bool = False
    """It could belong to any turn or session, as a missing page could."""

    def step_fields(self) -> dict[str, Any]:
        meta = {"could_be": sorted(self.could_be)} | ({"anywhere": True} if self.anywhere else {})
        return {"name": in_english(self.what), "output": self.value, "meta": meta | wording_fact(self.what)}


def wording_fact(text: Text) -> dict[str, Any]:
    """A step holds towtank's own words in English. This fact lets it show them in another language."""
    return {"wording": to_builtins(text)} if isinstance(text, Sentence) and text.code else {}


class Step(Frozen, frozen=True, gc=False):
    """One event. `input` and `output` are JSON values, copied when the step was recorded.

    A user step has its text in `input`, and a reply step in `output`. A model step's `input` is
    `{"messages", "tools", "params"}` and its `output` is `{"text", "tool_calls"}`; see `core.messages`.
    A tool step is an execution, with the arguments in `input` (raw text if they were malformed, and None if
    the log or the agent's report left them out).
    An aside step has in `output` a text that the user saw before the turn's answer.
    An unread step is an `Unread`: its `name` says what it is, and its `output` holds it.
    """

    id: int
    """Its position in the trace, from 1."""
    kind: Kind
    name: str = ""
    input: Any = None
    output: Any = None
    error: str | None = None
    parent: int | None = None
    """For a tool, the model step that asked for it, so that the calls of one reply share a parent."""
    session: str = ""
    turn: int = 0
    """From 1. Preset history is turn 0."""
    agent: str = ""
    start: float | None = None
    """Seconds since the trial began; None where a log has no times."""
    end: float | None = None
    usage: dict[str, Any] | None = None
    """Those that are known of `input_tokens`, `output_tokens` (reasoning included), `cost` and `estimated`.

    `cached_tokens` and `cache_write_tokens` are parts of the input, and `cache_write_1h_tokens` a part of the latter.
    """
    served_by: ServedBy = "live"
    inferred: bool = False
    """The step was not watched, but follows from the model's traffic."""
    meta: dict[str, Any] | None = None
    """Further facts, such as `call_id`, `fault`, `status`, or `raised` (the exception's class and its bases)."""
    sent: dict[str, Any] | None = None
    """A model request's body in its API's own form, where towtank saw it. It is for people: checks read `input`."""

    def fact(self, key: str, default: Any = None) -> Any:
        return self.meta.get(key, default) if self.meta else default

    @property
    def could_be(self) -> frozenset[str]:
        """Of an unread step, the kinds that it could have been."""
        return frozenset(self.fact("could_be", ANY_KIND))

    @property
    def media(self) -> list[dict[str, Any]]:
        """What a user or reply step held besides text: each has a `type`, such as "image", and a `url` if known."""
        return list(self.fact("media", ()))

    @property
    def has_failed(self) -> bool:
        """It raised, or its result is one that the suite's `failed_when` names."""
        return bool(self.error or self.fact("failed"))

    @property
    def place(self) -> Sentence:
        return msg("step_place", "turn {turn}, step {step}", turn=self.turn, step=self.id)

    @property
    def shown_error(self) -> Text:
        return self._worded(self.error) if self.error else ""

    @property
    def shown_name(self) -> Text:
        return self._worded(self.name) if self.kind == "unread" else self.name

    @property
    def description(self) -> Text:
        if self.kind == "tool":
            return show_call(self.name, self.input)
        if self.kind == "unread":
            value = "" if self.output is None else f": {show(self.output, 120)}"
            return msg("not_read", "not read: {what}", what=self.shown_name) + value
        if self.kind in ("user", "reply", "aside"):
            return word(self.kind) + f" {show(self.input if self.kind == 'user' else self.output, 80)}"
        return word(self.kind) + f" {self.name}".rstrip()

    def describe(self) -> str:
        return str(self.description)

    def _worded(self, english: str) -> Text:
        if wording := self.fact("wording"):
            with contextlib.suppress(ValueError):
                sentence = read_sentence(wording)
                # Redaction may have hidden more of the whole text than of its parts.
                if in_english(sentence) == english:
                    return sentence
        return _OWN_ERRORS(english)


class Trace(Frozen, frozen=True, gc=False):
    """The flat list of one trial's steps, and what could not be seen."""

    steps: Sequence[Step] = ()
    observed: frozenset[str] = frozenset()
    """The kinds of step that would be here had they happened. Absence of any other kind proves nothing."""
    watched_tools: frozenset[str] = frozenset()
    """Tools whose own functions were watched, even where tools as a kind were not."""
    blind_tools: frozenset[str] = frozenset()
    """Tools that the model asked for, with no sign of whether they ran."""
    whole: "Trace | None" = None
    """The full trace, when this one is a single turn of it."""

    def __repr__(self) -> str:
        return f"Trace(steps={self.steps!r}, observed={self.observed!r})"

    def of_kind(self, kind: Kind) -> list[Step]:
        return [step for step in self.steps if step.kind == kind]

    def of_turn(self, turn: int) -> "Trace":
        return replace(self, steps=[step for step in self.steps if step.turn == turn], whole=self.whole or self)

    @property
    def last_reply(self) -> Step | None:
        """The reply step of the last turn as written. It has an `error` if the agent raised or never answered."""
        last = None
        for step in self.steps:
            if step.kind == "reply" and (last is None or step.turn >= last.turn):
                last = step
        return last

    @property
    def text(self) -> str | None:
        """The last reply's text, or None if there was no answer."""
        reply = self.last_reply
        if reply is None or reply.error:
            return None
        return "" if reply.output is None else as_text(reply.output)

    @property
    def said(self) -> list[Step]:
        """All that the user saw, in order, as reply steps. Those that are no turn's answer have the fact `aside`.

        Text beside a model's tool calls is among them, unless that model worked inside a tool.
        """
        tools = {step.id for step in (self.whole or self).steps if step.kind == "tool"}
        replies = self.of_kind("reply")
        # A framework may report again what the model's own step shows.
        shown: dict[tuple[str, int], list[str]] = {}
        for reply in replies:
            shown.setdefault((reply.session, reply.turn), []).append(as_text(reply.output))
        asides = []
        for step in self.steps:
            text = step.output if step.kind == "aside" else None
            if step.kind == "model" and isinstance(step.output, dict) and step.parent not in tools:
                text = step.output.get("text") if step.output.get("tool_calls") else None
            text = as_text(text or "")
            if not text.strip():
                continue
            in_turn = shown.setdefault((step.session, step.turn), [])
            if text not in in_turn:
                in_turn.append(text)
                fields = {"name": "", "input": None, "output": text, "error": None, "meta": {"aside": True}}
                asides.append(replace(step, kind="reply", **fields))
        return sorted(replies + asides, key=lambda step: step.id) if asides else replies

    @property
    def unread(self) -> list[Step]:
        """The unread steps that could belong here."""
        found = []
        for step in self.steps:
            if step.kind == "unread":
                found.append(step)
        if self.whole is not None:
            found += [step for step in self.whole.unread if step.fact("anywhere") and step not in found]
        return found

    @property
    def tool_calls(self) -> list[Step]:
        return [step for step in self.steps if step.kind == "tool"]

    @property
    def requests(self) -> list[dict[str, Any]]:
        """What the harness sent to the model, one entry for each call."""
        return [step.input for step in self.steps if step.kind == "model" and isinstance(step.input, dict)]

    def sees_tool(self, name: str | None = None) -> bool:
        """Whether every execution of this tool, or with no name of every tool, would be among the steps."""
        if any("tool" in step.could_be for step in self.unread):
            return False
        if name is None:
            return "tool" in self.observed and not self.blind_tools
        return name not in self.blind_tools and ("tool" in self.observed or name in self.watched_tools)


def sum_usage(usages: Iterable[dict[str, Any] | None]) -> dict[str, Any]:
    """There is a cost only if every part has one, since the cost of some calls would pass for the cost of all."""
    used = [usage for usage in usages if usage]
    if not used:
        return {}
    total: dict[str, Any] = {}
    for key in _COUNTS:
        if counts := [usage[key] for usage in used if usage.get(key) is not None]:
            total[key] = sum(counts)
    if all("cost" in usage for usage in used):
        total["cost"] = round(sum(usage["cost"] for usage in used), 12)
    return total | {"estimated": True} if any(usage.get("estimated") for usage in used) else total


def usage_of_steps(steps: Iterable[Step]) -> dict[str, Any]:
    """A real call without token counts is one of the `unreported_calls`, and leaves the total without a cost."""
    usages = []
    for step in steps:
        if step.usage:
            usages.append(step.usage)
        elif step.kind in _CALLS and _is_unreported(step):
            usages.append({"unreported_calls": 1})
    return sum_usage(usages) if usages else {}


def _is_unreported(step: Step) -> bool:
    return is_model_call(step) and step.served_by in ("live", "replay") and not was_refused(step)


def is_model_call(step: Step) -> bool:
    """A call to a model API that towtank cannot read is an HTTP step with the fact `model`."""
    return step.kind == "model" or (step.kind == "http" and step.served_by != "stub" and bool(step.fact("model")))


def model_name(step: Step) -> str:
    return step.name if step.kind == "model" else step.fact("model", step.name)


def unpriced_fee(model: str, tools: Sequence[str]) -> Sentence:
    """Why a call has no cost, if the provider ran these tools in it."""
    return msg(
        "fee_unknown",
        'the provider\'s tool "{tool}" has no known fee. Give "{model}" a "hosted_call" under "prices"',
        tool=tools[0],
        model=model,
    )


def was_refused(step: Step) -> bool:
    """A request that was answered with an HTTP error used nothing. One that broke off may have."""
    status = step.fact("status")
    return bool(step.error) and is_number(status) and status >= 400
