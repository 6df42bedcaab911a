"""A logged request or conversation as a case: its tool results as stubs, and its calls as draft expectations."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs

from towtank.checks.manual import Manual
from towtank.checks.tool_calls.checks import Calls
from towtank.checks.tool_calls.patterns import CountedCall
from towtank.core.matching.patterns import is_matcher
from towtank.core.sentences import msg
from towtank.core.stub import Stub
from towtank.core.suite import Case, Check, Turn
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, as_text, clip, parse_json
from towtank.importers.entry import LogEntry, is_negative
from towtank.intercept.tools.finder import does_work
from towtank.redaction import Redact

_DEEPEST = 80
"""A suite may nest 100 deep, and a case puts a few levels around each value."""
DRAFT, COMPLAINT = "draft", "complaint"
NO_RESULT = msg("no_logged_result", "Error: no result was recorded for this call.")
IS_RIGHT = msg("mined_question", "Is this a right and helpful answer?")
IS_MENDED = msg("mined_complaint_question", "A user was unhappy with the answer to this. Is the new answer right?")
_FEEDBACK = ("rating", "feedback", "comment", "complaint")
_MADE_UP_EACH_TIME = re.compile(r"(?i)(client)?_?request_?id|idempotency_?(key|id|token)|nonce|trace_?id|client_?token")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
History = Sequence[dict[str, Any]]
_ENGLISH = re.compile(
    r"\b(?:"
    r"(?:that|this|(?:your|that|this|the) (?:answer|reply|response))(?:['’]?s| is| was) "
    r"(?:\w+ly |just |still |all |so )?"
    r"(?:wrong|incorrect|nonsense|useless|unhelpful|ridiculous|unacceptable|terrible|awful"
    r"|not (?:right|correct|true|helpful|it|what i))"
    r"|(?:that|this) (?:is|was)n['’]?t (?:right|correct|true|helpful|what i)"
    r"|(?:that|this|you) (?:did|does|do)(?:n['’]?t| not) (?:help|answer|understand|listen)"
    r"|you(?:['’]?re| are| were) (?:\w+ly |just |so )?"
    r"(?:wrong|useless|stupid|no help|not (?:help|listen|understand))\w*"
    r"|you (?:got (?:it|that|this) wrong|misunderstood|lied|made (?:that|it) up|messed up)"
    r"|you (?:gave|told|showed|answered|\w+ed) (?:me )?the wrong|not what i (?:asked|meant)|wrong answer"
    r"|(?:useless|stupid|terrible|awful|horrible|worst) (?:bot|assistant|answer|(?:customer )?service)"
    r"|(?:file|make|lodge|raise|submit) an? (?:\w+ )?complaint|(?:want|like|going) to complain"
    r")\b"
    r"|^\W*no\W+i (?:asked|said)\b"
    r"|^\W*(?:no\W+)?(?:wrong|incorrect|useless|unhelpful|not helpful|nonsense)\s*(?:[.,!]|$)"
)
_CHINESE = re.compile(
    r"答非所问|什么垃圾|胡说|瞎说|乱说|人工智障|听不懂人话|(?<![不别])(?:要|想|去|得)投诉|投诉你"
    r"|(?:你们?|回答|答案|回复)[^，。,.!?！？我]{0,4}(?:错了|错的|错误|不对|有误|没用|太差|很差|垃圾)(?![吗么])"
    r"|答错|不是我(?:想?要|想?问)的|我问的不是|我不是问|没有?(?:回答|解决)我的?问题|你没有?(?:听懂|理解|明白)"
    r"|(?:什么|这个?)破(?:客服|机器人|回答)|垃圾(?:客服|机器人|回答|服务)|服务太差|(?:很|非常|太)不满意"
    r"|^\W*(?:这|完全|根本|还是)?(?:不对|错了|没用|(?<=还是)不行|太差[劲了]?|不满意)[啊吧呀嘛了]?\s*(?:[，。！,.!]|$)(?!\s*我[说写打记]错)"
)
# One scan for these spares nearly every message the patterns above.
_SIGNS = re.compile(
    r"wrong|correct|nonsense|useless|help|ridicul|unaccept|right|true|what i|answer|underst|listen|stupid|lied|made "
    r"|messed|terrible|awful|horrible|worst|complain|not it|i asked|i said"
)


class Exchange(NamedTuple):
    """One thing that the user said, and what the agent did about it."""

    said: str
    calls: tuple[Step, ...] = ()
    reply: Any = None
    sees_calls: bool = False
    failed: bool = False
    complaint: str = ""
    """Why the answer is not to be trusted."""
    day: str | None = None


def exchanges_of(entry: LogEntry, *, opens: bool = True, day: str | None = None) -> list[Exchange]:
    """`opens` is false where the entry carries on a session, so that a complaint in it is about an earlier one."""
    trace = entry.trace
    users = [step for step in trace.of_kind("user") if step.input is not None]
    exchanges = [_exchange(trace, user, after) for user, after in zip(users, [*users[1:], None], strict=False)]
    exchanges = [exchange._replace(day=day) for exchange in exchanges]
    if is_negative(entry):
        # A rating does not say which turn was at fault.
        facts = (f"{name}: {as_text(entry.get(name))}" for name in _FEEDBACK if entry.get(name) is not None)
        reason = str(
            msg(
                "user_unhappy",
                "The user was unhappy ({facts}).",
                facts=", ".join(facts) or msg("unhappy_by_feedback", "by the feedback"),
            )
        )
        return [exchange._replace(complaint=exchange.complaint or reason) for exchange in exchanges]
    if opens and exchanges and not exchanges[0].complaint and is_complaint(exchanges[0].said):
        exchanges[0] = exchanges[0]._replace(
            complaint=str(msg("message_is_complaint", "The message is itself a complaint."))
        )
    return exchanges


def complaint_in(next_message: str) -> str:
    return (
        str(msg("user_then_said", "The user then said: {next_message}", next_message=next_message))
        if is_complaint(next_message)
        else ""
    )


def history_of(entry: LogEntry) -> list[dict[str, Any]]:
    written = parse_json(entry.get("history"))
    return [
        {"role": message["role"], "content": _shallow(message["content"])}
        for message in (written if isinstance(written, list) else ())
        if isinstance(message, dict) and message.get("role") in ("user", "assistant") and message.get("content")
    ]


def revealing(steps: Sequence[Step]) -> list[list[Any]]:
    """Each result with its tool's name, since that of `get_token` has no field to show what it is."""
    return [[step.name, step.output] for step in steps if step.kind == "tool" and isinstance(step.output, str)]


def redacted(exchanges: Sequence[Exchange], history: History, redact: Redact) -> tuple[list[Exchange], History]:
    """All at once, since an argument's name may show that a number in the text is a phone number."""
    parts = [[each.said, each.complaint, [[c.input, c.output, c.error] for c in each.calls]] for each in exchanges]
    calls = [call for exchange in exchanges for call in exchange.calls]
    parts, history, _ = redact([parts, history, revealing(calls)])
    return [
        exchange._replace(
            said=said,
            complaint=complaint,
            reply=None,
            calls=tuple(
                structs.replace(call, input=args, output=output, error=error)
                for call, (args, output, error) in zip(exchange.calls, calls, strict=True)
            ),
        )
        for exchange, (said, complaint, calls) in zip(exchanges, parts, strict=True)
    ], history


def case_from(exchanges: Sequence[Exchange], history: History = ()) -> Case:
    """The id follows from what the user said, so it is the same whenever the conversation is met."""
    known = as_text([history, [(each.said, [call.output for call in each.calls]) for each in exchanges]])
    turns = [Turn(exchange.said, expect=_draft(exchange, known)) for exchange in exchanges]
    complaints = [exchange.complaint for exchange in exchanges if exchange.complaint]
    last: tuple[Check, ...] = ()
    # Making no call is something that any broken agent can do.
    shows_work = any(exchange.calls and not exchange.failed for exchange in exchanges)
    if exchanges[-1].complaint or not (complaints or shows_work):
        last = (Manual(str(IS_MENDED if complaints else IS_RIGHT)),)
    for turn, exchange, after in zip(turns, exchanges, exchanges[1:], strict=False):
        # One question covers a stretch of turns that share a cause.
        if exchange.complaint and exchange.complaint != after.complaint:
            turn.expect = (Manual(str(IS_MENDED)),)
    if len(turns) == 1:
        body: dict[str, Any] = {"input": turns[0].say, "expect": turns[0].expect + last}
    else:
        body = {"turns": tuple(turns), "expect": last}
    return Case(
        _id([exchange.said for exchange in exchanges], is_complaint=bool(complaints)),
        description=clip(complaints[0]) if complaints else "",
        tags=(DRAFT, COMPLAINT) if complaints else (DRAFT,),
        history=tuple(history),
        stubs=_stubs(exchanges, known),
        today=exchanges[0].day,
        **body,
    )


def guard(tool: str) -> Stub:
    """Takes the calls that no recorded result fits, so that the real tool never does."""
    return Stub(tool, returns=str(NO_RESULT))


def with_whole_characters(value: Any) -> Any:
    """A log may hold half of a character, which no file can."""
    return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)))


def _exchange(trace: Trace, user: Step, after: Step | None) -> Exchange:
    steps = trace.steps[user.id : after.id - 1 if after else None]
    calls = tuple(step for step in steps if step.kind == "tool" and does_work(step))
    reply = next((step for step in reversed(steps) if step.kind == "reply"), None)
    complaint = complaint_in(as_text(after.input)) if after else ""
    # A conversation's log may end before the answer, and then shows nothing of it.
    sees_calls = trace.sees_tool() and (bool(steps) or "reply" not in trace.observed)
    failed = bool(reply and reply.error)
    return Exchange(as_text(user.input), calls, reply and reply.output, sees_calls, failed, complaint)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(_DEEPEST):
        level = [member for each in level for member in _members(each)]
    return bool(level)


def _draft(exchange: Exchange, known: str) -> tuple[Check, ...]:
    if exchange.complaint or exchange.failed or not (exchange.calls or exchange.sees_calls):
        return ()
    calls = tuple(CountedCall(call.name, stable_arguments(call, known)) for call in exchange.calls)
    return (Calls(calls, ordered=len(calls) < 2, allow_extra=not exchange.sees_calls),)


def _stubs(exchanges: Sequence[Exchange], known: str) -> tuple[Stub, ...]:
    by_call: dict[tuple[str, str], list[Stub]] = {}
    for exchange in exchanges:
        for call in exchange.calls:
            stub = _stub(call, stable_arguments(call, known), is_expected=not (exchange.complaint or exchange.failed))
            by_call.setdefault((call.name, json.dumps(stub.args or None, default=str, sort_keys=True)), []).append(stub)
    stubs: list[Stub] = []
    for alike in by_call.values():
        while len(alike) > 1 and alike[-1] == alike[-2]:
            alike.pop()
        stubs += [*(replace(stub, times=1) for stub in alike[:-1]), alike[-1]]
    # `args` names a subset, so a stub with fewer of them would take the other's call.
    stubs.sort(key=lambda stub: 0 if stub.args is UNSET else -len(stub.args))
    unguarded = {stub.tool for stub in stubs} - {stub.tool for stub in stubs if stub.answers}
    return (*stubs, *map(guard, sorted(filter(None, unguarded))))


def _stub(call: Step, args: Any, *, is_expected: bool) -> Stub:
    if call.fact("unanswered"):
        return Stub(call.name, args, returns=str(NO_RESULT))
    if call.error and call.output is None:
        # A fault that never fires makes a case unknown, and a mended agent may well leave this call out.
        if is_expected:
            return Stub(call.name, args, fault="error", message=call.error)
        return Stub(call.name, args, returns=f"Error: {call.error}")
    return Stub(call.name, args, returns=_shallow(call.output))


def stable_arguments(call: Step, known: str) -> Any:
    """Without those that the agent makes up anew each time. `known` is all that it could have copied them from."""
    if not isinstance(call.input, dict) or _is_too_deep(call.input):
        return UNSET
    if is_matcher(call.input):
        return {"$literal": call.input}
    kept = {}
    for name, value in call.input.items():
        may_be_new = _MADE_UP_EACH_TIME.fullmatch(name) or _UUID.fullmatch(str(value))
        if not may_be_new or re.search(rf"(?a)(?<![\w-]){re.escape(as_text(value))}(?![\w-])", known):
            kept[name] = {"$literal": value} if _has_matcher(value) else value
    return kept or UNSET


def _shallow(value: Any) -> Any:
    return as_text(value) if _is_too_deep(value) else value


def _has_matcher(value: Any) -> bool:
    return is_matcher(value) or any(map(_has_matcher, _members(value)))


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _id(said: list[str], *, is_complaint: bool) -> str:
    words = re.sub(r"[\W_]+", "-", said[-1 if is_complaint else 0].lower()).strip("-")
    stem = words if len(words) <= 32 else words[:33].rpartition("-")[0] or words[:32]
    digest = hashlib.blake2b(json.dumps(said).encode(), digest_size=5).hexdigest()
    return "-".join(filter(None, (COMPLAINT if is_complaint else "", stem, digest)))


def is_complaint(text: str) -> bool:
    """Whether a user's message complains, in Chinese or English, of the agent's answer or of the service."""
    lowered = text[:2000].lower()
    return bool((_SIGNS.search(lowered) and _ENGLISH.search(lowered)) or (not text.isascii() and _CHINESE.search(text)))
