"""A trial's result and trace without their credentials. The store and every report are made from these."""

import functools
import hmac
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from towtank.core.errors import OverLimit
from towtank.core.matching.patterns import is_matcher
from towtank.core.result import TrialResult
from towtank.core.sentences import as_sentence, msg
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, plain
from towtank.core.verdict import Verdict
from towtank.redaction.names import REDACTED_IN_HTTP, is_secret_in_http
from towtank.redaction.redactor import Redactor

# The key is never stored, so a digest in a saved run cannot be tested against guesses.
_KEY = os.urandom(32)


def redact_result(result: TrialResult, redactor: Redactor) -> None:
    """Changes the result in place. The checks have seen the real values by now."""
    if not redactor.may_find(_all_texts(result, redactor)):
        return
    try:
        _redact(result, redactor)
    except OverLimit as error:
        reason = msg("not_redacted", "secrets could not be hidden, so nothing of this trial is kept: {why}", why=error)
        result.status, result.problems = "error", [Verdict("error", reason, check="limit")]
        result.checks, result.warnings, result.output, result.trace, result.raw_trace = [], [], "", Trace(), None


def redacted_trace(trace: Trace, redactor: Redactor) -> Trace:
    """The redactor must have learned from the trace."""
    places = [place for place, step in enumerate(trace.steps) if redactor.may_find(_own_texts(step, redactor))]
    texts = redactor.replace([_texts(trace.steps[place]) for place in places])
    steps = list(trace.steps)
    for place, changed in zip(places, texts, strict=True):
        # A step that held nothing stays the one object, which the raw trace then shares.
        if tuple(changed) != _texts(steps[place]):
            steps[place] = _with_texts(steps[place], changed)
    return replace(trace, steps=tuple(steps))


def learn_trace(trace: Trace, redactor: Redactor) -> None:
    for step in trace.tool_calls:
        if isinstance(step.output, str):
            redactor.learn_result(step.name, step.output)
    # Most steps of a long trace hold nothing, and a walk through them costs far more than this test.
    redactor.learn([_texts(step) for step in trace.steps if redactor.may_find(_own_texts(step, redactor))])


def _redact(result: TrialResult, redactor: Redactor) -> None:
    def redacted(verdict: Verdict) -> Verdict:
        return verdict.replace(reason=redactor.sentence(verdict.sentence), data=redactor.replace(verdict.data))

    in_trace = Redactor()
    learn_trace(result.trace or Trace(), in_trace)
    # Whoever gets the raw trace can learn the rest from it, but not what an `http` step has hidden already.
    elsewhere = redactor.learned - in_trace.learned
    redactor.learned |= in_trace.learned
    redactor.learn(result.output)
    result.checks, result.problems = list(map(redacted, result.checks)), list(map(redacted, result.problems))
    result.warnings, result.output = redactor.messages(result.warnings), redactor.message(result.output)
    if trace := result.trace:
        result.trace = redacted_trace(trace, redactor)
        steps = [
            step if step == shown else _with_texts(step, redactor.without_known(plain(_texts(step)), elsewhere))
            for step, shown in zip(trace.steps, result.trace.steps, strict=True)
        ]
        result.raw_trace = replace(trace, steps=tuple(steps))


def _all_texts(result: TrialResult, redactor: Redactor) -> list[Any]:
    """Without the names of a sentence's own fields, since one is "code", as a credential's may be."""
    texts: list[Any] = [result.output]
    for step in result.trace.steps if result.trace else ():
        texts.append(_own_texts(step, redactor) if step.kind == "model" else _texts(step))
    for verdict in result.checks + result.problems:
        texts += verdict.sentence.texts()
        if verdict.data:
            texts.append(verdict.data)
    for warning in result.warnings:
        texts += as_sentence(warning).texts()
    return texts


def _own_texts(step: Step, redactor: Redactor) -> Any:
    """Without the tools that a request offers, if they hold no secret.

    Every trial offers the same, and a word such as "key" in a description would have each one searched in full.
    """
    if step.kind == "model":
        step = replace(step, input=_without_offer(step.input, redactor), sent=_without_offer(step.sent, redactor))
    return _texts(step)


def _without_offer(request: Any, redactor: Redactor) -> Any:
    if isinstance(request, dict) and request.get("tools"):
        # An offer that is not sound JSON is searched with the rest.
        with suppress(TypeError, ValueError, RecursionError):
            if _is_clean(msgspec.json.encode(request["tools"]), redactor.known, redactor.learned):
                return request | {"tools": None}
    return request


@functools.lru_cache(64)
def _is_clean(offer: bytes, known: frozenset[str], learned: frozenset[str]) -> bool:
    redactor, tools = Redactor(known), {"tools": json.loads(offer)}
    redactor.learned = learned
    try:
        return bool(redactor.redact(tools) == tools) and redactor.learned == learned
    except OverLimit:
        return False


def _texts(step: Step) -> tuple[Any, ...]:
    return step.name, step.input, step.output, step.error, step.meta, step.sent


def _with_texts(step: Step, texts: list[Any]) -> Step:
    name, input, output, error, meta, sent = texts
    return replace(step, name=name, input=input, output=output, error=error, meta=meta, sent=sent)


def with_secrets(value: Any, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """A copy in which each credential, told by its field's name, is replaced with `change(path, credential)`."""
    if is_matcher(value) and "$subset" in value:
        return value | {"$subset": with_secrets(value["$subset"], change, path)}
    if isinstance(value, list):
        return [with_secrets(item, change, f"{path}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    copy = {}
    for name, item in value.items():
        inner = f"{path}.{name}".lstrip(".")
        is_secret = (is_secret_in_http(name) or inner == "query.key") and item not in (None, "", True, False)
        copy[name] = change(inner, item) if is_secret else with_secrets(item, change, inner)
    return copy


def digest(secret: Any) -> str:
    return hmac.new(_KEY, as_text(secret).encode("utf-8", "backslashreplace"), "sha256").hexdigest()[:16]


def redact(value: Any) -> tuple[Any, dict[str, str]]:
    """The value without its credentials, and a digest of each by its path."""
    digests: dict[str, str] = {}

    def hide(path: str, secret: Any) -> str:
        digests[path] = digest(secret)
        return REDACTED_IN_HTTP

    return with_secrets(value, hide), digests
