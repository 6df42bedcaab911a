"""The checks of what the harness gave the model: `sent` and `fits_context`."""

import json
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

from towtank.checks.base import (
    asks_nothing,
    cannot_tell,
    read_as_written,
    refuse_empty,
    require_regex,
    status_of,
    worst_verdicts,
    wrong_form,
)
from towtank.checks.conversation import messages_of, offered_in, text_of, unescaped
from towtank.checks.layout import explain, led_by, point_at_text
from towtank.checks.tool_calls.patterns import meant_name
from towtank.core.matching.patterns import differences, validate
from towtank.core.matching.regexes import compile_regex
from towtank.core.messages import estimate_tokens
from towtank.core.sentences import Sentence, msg, msg_count
from towtank.core.shape import BadKey, require_above_zero, written_keys
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, show
from towtank.core.verdict import Verdict

_PLACEHOLDER = re.compile(r"\{\{\s*[#$.]?[^\W\d][\w.#\[\]-]*\s*(?:\|[^{}\n]*)?\}\}|\$\{[^\W\d][\w.]*\}")
_CLASS_NAME = re.compile(r"^[A-Za-z_][\w.]*: (?=\S)")
Role = Literal["system", "user", "assistant", "tool"]
_NOT_CONDITIONS = ("soft", "probabilistic", "request", "role")
_UNSEEN = msg("requests_unseen", "model requests are not visible here")


@dataclass
class Sent(Check):
    """The requests to the model meet every condition given."""

    key: ClassVar[str] = "sent"
    failure_kind = "wrong_request"
    shorthand: ClassVar[str] = "contains"

    contains: tuple[str, ...] = ()
    """Texts in the messages, tool arguments included."""
    _: KW_ONLY
    request: Literal["every", "any", "first", "last"] | int = "every"
    """Which requests count. Also `any`, `first`, `last`, or a number from 1, negative from the end."""
    role: Role | None = None
    """Narrows `contains`, `not_contains`, `matches` and `no_placeholders` to this role's messages."""
    not_contains: tuple[str, ...] = ()
    """Texts that are in no message."""
    matches: str | None = None
    """A regular expression to find in the messages."""
    system: tuple[str, ...] = ()
    """Texts that the system prompt holds."""
    no_placeholders: bool = False
    """No `{{name}}` or `${name}` is left in a system or user message."""
    roles: tuple[Role, ...] = ()
    """All roles, in order."""
    max_messages: int | None = None
    """The most messages."""
    paired: bool = False
    """Each tool call is followed by its result, and each result follows its call."""
    tools: tuple[str, ...] = ()
    """These tools are offered."""
    not_tools: tuple[str, ...] = ()
    """These tools are not offered."""
    params: Any = UNSET
    """Some of the parameters, such as `{temperature: {$max: 0.2}}`."""
    tool_errors: bool = False
    """Each tool error's text is in the next request, whatever `request` says. `unknown` if no tool failed."""

    def __post_init__(self) -> None:
        read_as_written(self)
        for key in ("contains", "not_contains", "system"):
            refuse_empty(key, getattr(self, key))
        require_regex("matches", self.matches)
        if self.params is not UNSET and not (self.params and isinstance(self.params, dict)):
            raise BadKey("params", wrong_form("params", "{temperature: 0}", self.params))
        validate(self.params)
        if self.request == 0:
            said = msg("request_zero", '"request" counts from 1. Write 1 for the first, or -1 for the last.')
            raise BadKey("request", said)
        if not written_keys(self, without=_NOT_CONDITIONS):
            raise ValueError(asks_nothing(self.key, "{system: TEXT, no_placeholders: true}"))

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        wanted = msg("wants_sent", "sent {keys}", keys=show(written_keys(self, without=["soft", "probabilistic"])))
        steps = trace.of_kind("model")
        if not steps and "model" in trace.observed:
            return Verdict("unknown", explain(wanted, msg("no_request_sent", "the agent sent no request")))
        if not steps:
            return Verdict("unknown", explain(wanted, _UNSEEN))
        verdicts = [_tool_errors_fed_back(trace)] if self.tool_errors else []
        if written_keys(self, without=(*_NOT_CONDITIONS, "tool_errors")):
            verdicts.append(self._over_requests(steps, trace))
        verdict = worst_verdicts(verdicts)[0]
        return verdict.replace(reason=explain(wanted, verdict.sentence))

    def _over_requests(self, steps: list[Step], trace: Trace) -> Verdict:
        chosen = list(enumerate(steps, 1))
        which = {"first": 1, "last": -1}.get(str(self.request), self.request)
        if isinstance(which, int):
            if abs(which) > len(steps):
                sent = msg_count("request_count", "{count} request", "{count} requests", count=len(steps))
                return Verdict("fail", msg("too_few_requests", "the agent sent only {requests}", requests=sent))
            chosen = [chosen[which - 1 if which > 0 else which]]
        verdicts = []
        for number, step in chosen:
            place = msg("nth_request", "request {n} of {total} ({place})", n=number, total=len(steps), place=step.place)
            verdicts.append(self._of_request(place, step, trace))
        if which == "any":
            return next((v for status in ("pass", "unknown") for v in verdicts if v.status == status), verdicts[-1])
        return worst_verdicts(verdicts)[0]

    def _of_request(self, place: Sentence, step: Step, trace: Trace) -> Verdict:
        messages, offer = messages_of(step, trace), offered_in(step)
        if messages is None:
            said = msg("request_unseen", "the trace does not hold {request}", request=place)
            return Verdict("unknown", said, step.id)
        faults = [*self._text_faults(messages), *self._order_faults(messages)]
        in_doubt = step.fact("messages_sent") is not None and (self.tools or self.not_tools or self.params is not UNSET)
        if not in_doubt and isinstance(step.input, dict):
            faults += self._setting_faults(step.input)
        if faults:
            return Verdict("fail", explain(place + ":", *faults[:5]), step.id)
        if in_doubt:
            said = msg("log_lacks_settings", "a log of messages does not show the tools or parameters that were sent")
            return Verdict("unknown", said)
        if self.not_tools and offer is None:
            said = msg("offer_unseen", "the trace does not show which tools were offered in {request}", request=place)
            return Verdict("unknown", said, step.id)
        others = {tool.get("name") for tool in offer or ()} - {*self.tools}
        for name in (name for name in self.not_tools if name not in trace.watched_tools):
            if meant := meant_name(name, others, is_complete=False):
                said = msg("offer_mistyped", '"{name}" is not offered, but "{meant}" is.', name=name, meant=meant)
                return Verdict("unknown", said + msg("did_you_mean_that", " Did you mean that?"), step.id)
        return Verdict("pass", step=step.id)

    def _text_faults(self, messages: list[Any]) -> Iterator[Sentence]:
        texts = [(n, m["role"], text_of(m)) for n, m in enumerate(messages, 1)]
        chosen = [entry for entry in texts if self.role in (None, entry[1])]
        kind = msg("role_message", "{role} message", role=self.role) if self.role else msg("noun_message", "message")
        for wanted in self.contains:
            # Escapes cost tokens and confuse small models, so a case may well require the letters themselves.
            if not any(wanted in text for *_, text in chosen):
                yield msg("request_lacks_text", "no {message} holds {text}", message=kind, text=show(wanted, 80))
                if any(wanted in unescaped(text) for *_, text in chosen):
                    yield msg(
                        "request_text_escaped", "it is there only as \\u escapes. Give json.dumps ensure_ascii=False"
                    )
        if self.matches and not any(compile_regex(self.matches).search(text) for *_, text in chosen):
            yield msg("request_lacks_match", "no {message} matches /{regex}/", message=kind, regex=self.matches)
        prompt = "\n".join(text for _, role, text in texts if role == "system")
        for wanted in (show(text, 80) for text in self.system if text not in prompt):
            lacks = msg("prompt_lacks_text", "the system prompt {held} lacks {text}", held=show(prompt), text=wanted)
            yield lacks if prompt else msg("no_system_prompt", "no system prompt")
        for number, role, text in chosen:
            label = msg("message_label", "message {number} ({role}): ", number=number, role=role)
            for unwanted in self.not_contains:
                read = text if unwanted in text else unescaped(text)
                if unwanted in read:
                    yield point_at_text(label, read, read.index(unwanted), msg("request_holds_text", "forbidden"))
            # The harness fills in templates for these roles; a model or a tool may quote one in good faith.
            is_templated = self.no_placeholders and (self.role or role in ("system", "user"))
            if found := is_templated and _PLACEHOLDER.search(text):
                yield point_at_text(label, text, found.start(), msg("placeholder_unfilled", "never filled in"))

    def _order_faults(self, messages: list[Any]) -> Iterator[Sentence]:
        roles = tuple(message["role"] for message in messages)
        if self.roles and roles != self.roles:
            yield msg("roles_differ", "the roles are {roles}", roles=", ".join(roles))
        if self.max_messages is not None and len(messages) > self.max_messages:
            yield msg_count("too_many_messages", "it has {count} message", "it has {count} messages", count=len(roles))
        if self.paired:
            yield from _broken_pairs(messages)

    def _setting_faults(self, request: dict[str, Any]) -> Iterator[Sentence]:
        offered = [tool.get("name") for tool in request.get("tools") or ()]
        for name in (name for name in self.tools if name not in offered):
            yield msg("tool_not_in_offer", "{tool} is not among the tools {offered}", tool=name, offered=show(offered))
        yield from (msg("tool_in_offer", "{tool} is offered", tool=name) for name in self.not_tools if name in offered)
        if self.params is not UNSET:
            found = differences(self.params, request.get("params") or {}, ("params",), subset=True)
            yield from (difference.sentence for difference in found)


@dataclass
class FitsContext(Check):
    """No request's messages are longer than this many tokens, by estimate."""

    key: ClassVar[str] = "fits_context"
    failure_kind = "wrong_request"
    shorthand: ClassVar[str] = "tokens"

    tokens: int

    def __post_init__(self) -> None:
        read_as_written(self)
        require_above_zero(fits_context=self.tokens)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        requests = [(step.id, messages_of(step, trace)) for step in trace.of_kind("model")]
        sizes = [(sum(estimate_tokens(text_of(m)) for m in sent), step) for step, sent in requests if sent is not None]
        size, step = max(sizes, default=(0, None))
        if size <= self.tokens and (not sizes or len(sizes) < len(requests)):
            return cannot_tell(self, _UNSEEN)
        reason = msg("longest_request", "the longest request has about {size:,} tokens", size=size)
        reason += msg("for_context_of", ", for a context of {tokens:,}", tokens=self.tokens)
        return Verdict(status_of(size <= self.tokens), reason, step)


def _broken_pairs(messages: list[Any]) -> Iterator[Sentence]:
    """What careless trimming leaves behind, and providers refuse."""
    waiting: list[dict[str, Any]] = []
    closed: list[Any] = [*messages, {"role": "end"}]
    for number, message in enumerate(closed, 1):
        if message["role"] != "tool":
            for unanswered in waiting:
                yield msg("call_without_result", "the call of {tool} has no result after it", tool=unanswered["name"])
            waiting = list(message.get("tool_calls") or ())
        elif call := next((c for c in waiting if c.get("id") in (None, message.get("tool_call_id"))), None):
            waiting.remove(call)
        else:
            yield msg("result_unpaired", "message {n} is a tool result that follows no call for it", n=number)


def _tool_errors_fed_back(trace: Trace) -> Verdict:
    failures = [step for step in trace.tool_calls if step.error]
    if not failures:
        return Verdict("unknown", msg("no_tool_failed", "no tool was seen to fail, so there was no error to feed back"))
    models = trace.of_kind("model")
    for failure in failures:
        text = _CLASS_NAME.sub("", failure.error or "")
        values = {"tool": failure.name, "place": failure.place, "error": show(text, 80)}
        what = msg("tool_failed_at", "{tool} failed at {place} with {error}", **values)
        following = next((s for s in models if s.id > failure.id and s.session == failure.session), None)
        if following is None:
            return Verdict("fail", led_by(what, msg("no_request_followed", ", and no request followed")), failure.id)
        messages = messages_of(following, trace)
        if messages is None:
            said = msg("next_request_unseen", ", but the trace does not hold the next request")
            return Verdict("unknown", led_by(what, said), failure.id)
        # Older messages may hold the same text from an earlier failure.
        newest = max((n for n, message in enumerate(messages) if message["role"] == "assistant"), default=0)
        spellings = {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1]}
        if not any(spelling in text_of(message) for message in messages[newest:] for spelling in spellings):
            ending = show(text_of(messages[-1]) if messages else "")
            said = msg("error_not_fed_back", "the next request lacks that, and ends with {ending}", ending=ending)
            return Verdict("fail", explain(what, said), following.id)
    return Verdict("pass")
