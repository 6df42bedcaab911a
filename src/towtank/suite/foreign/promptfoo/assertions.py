"""promptfoo's assertions as checks. A check may ask for more than its assertion, and never for less."""

import csv
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from towtank.checks.judge_prompt import DEFAULT_THRESHOLDS
from towtank.checks.schemas.formats import FORMATS
from towtank.core.sentences import msg
from towtank.core.values import as_text
from towtank.files.yaml import read_yaml
from towtank.suite.foreign.drafts import (
    MATCHES_REFERENCE,
    MISSHAPEN,
    NO_COUNTERPART,
    Untranslatable,
    call_with,
    listed,
    number,
    shaped,
)
from towtank.suite.foreign.promptfoo.regexes import python_regex
from towtank.suite.foreign.promptfoo.templates import spelling

Checks = list[dict[str, Any]]
CODE_TYPES = ("javascript", "python", "ruby", "webhook")
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_ANY_JSON = {"type": ["object", "array", "string", "number", "boolean", "null"]}
# promptfoo also asks for the offset of a time.
_SHARED_FORMATS = "|".join(name for name in FORMATS if not name.endswith("time"))
_OTHER_FORMAT = re.compile(rf'"format": ?"(?!(?:{_SHARED_FORMATS})")')
_SIMILARITY = 0.75


class Assertion(NamedTuple):
    """An assertion whose value is loaded and filled in."""

    kind: str
    """Its type, without `not-`."""
    is_negated: bool
    value: Any
    threshold: Any

    def signed(self, check: dict[str, Any]) -> Checks:
        return [{"not": check} if self.is_negated else check]


def translator_of(kind: str) -> Callable[[Assertion], Checks]:
    if kind not in _TRANSLATORS:
        raise Untranslatable(NO_COUNTERPART)
    return _TRANSLATORS[kind]


def is_graded(kind: str) -> bool:
    return _TRANSLATORS.get(kind) in (_rubric, _factuality, _goal_success)


def _text(value: Any) -> str:
    return spelling(shaped(value, str | int | float))


def _equals(assertion: Assertion) -> Checks:
    if not isinstance(assertion.value, dict | list):
        return assertion.signed({"equals": _text(assertion.value)})
    # Negated too, it fails on a reply that is not JSON.
    return [{"json_schema": assertion.signed({"const": assertion.value})[0]}]


def _contains(assertion: Assertion) -> Checks:
    kind, value = assertion.kind, assertion.value
    if not kind.endswith(("-all", "-any")):
        value = [value]
    elif isinstance(value, str):
        value = [item.strip() for row in csv.reader(value.splitlines(), skipinitialspace=True) for item in row]
    texts = [_text(item) for item in shaped(value, list)]

    def search(key: str, wanted: list[str]) -> dict[str, Any]:
        return {key: {"text": wanted, "ignore_case": kind.startswith("i")}}

    if kind.endswith("-all"):
        return assertion.signed(search("contains", texts))
    if assertion.is_negated:
        return [search("not_contains", texts)]
    options = [search("contains", [text]) for text in texts]
    return options if len(options) == 1 else [{"any_of": options}]


def _starts_with(assertion: Assertion) -> Checks:
    start = _text(assertion.value)
    if not start:
        raise Untranslatable(MISSHAPEN)
    return assertion.signed({"matches": "^" + re.escape(start)})


def _regex(assertion: Assertion) -> Checks:
    return assertion.signed({"matches": python_regex(_text(assertion.value))})


def _is_json(assertion: Assertion) -> Checks:
    schema = assertion.value
    if isinstance(schema, str):
        schema = read_yaml(schema, "")
    if not schema:
        return assertion.signed({"json_schema": _ANY_JSON})
    if _OTHER_FORMAT.search(as_text(shaped(schema, dict))):
        raise Untranslatable(
            msg("schema_has_other_format", 'its schema has a "format" that json_schema checks less strictly.')
        )
    if assertion.is_negated:
        raise Untranslatable(NO_COUNTERPART)
    return [{"json_schema": {"$schema": _DRAFT_7} | schema}]


def _similar(assertion: Assertion) -> Checks:
    texts = [_text(text) for text in listed(assertion.value)]
    return assertion.signed({"similar": {"text": texts, "threshold": assertion.threshold or _SIMILARITY}})


def _judged(assertion: Assertion, rubric: str, reference: str | None = None) -> Checks:
    """promptfoo's grader must also say yes, so a low threshold alone does not pass a reply."""
    threshold = assertion.threshold
    if threshold is not None and not assertion.is_negated:
        threshold = max(number(threshold), DEFAULT_THRESHOLDS[1])
    return assertion.signed({"judge": {"rubric": rubric, "reference": reference, "threshold": threshold}})


def _rubric(assertion: Assertion) -> Checks:
    """`g-eval` takes a list of criteria."""
    return _judged(assertion, "\n".join(map(as_text, listed(assertion.value))))


def _factuality(assertion: Assertion) -> Checks:
    return _judged(assertion, MATCHES_REFERENCE, _text(assertion.value))


def _goal_success(assertion: Assertion) -> Checks:
    goal = assertion.value.get("goal") if isinstance(assertion.value, dict) else assertion.value
    return _judged(assertion, f"The agent reached this goal, as its tool calls show: {_text(goal)}")


def _latency(assertion: Assertion) -> Checks:
    return assertion.signed({"budget": {"seconds": number(assertion.threshold) / 1000}})


def _cost(assertion: Assertion) -> Checks:
    return assertion.signed({"budget": {"cost": number(assertion.threshold)}})


def _tool(written: Any, *others: str) -> Any:
    """A name, or a matcher for a glob. `others` are the further keys that the caller reads."""
    if isinstance(written, str):
        return written
    if shaped(written, dict).keys() - {"name", "pattern", *others} or written.keys() >= {"name", "pattern"}:
        raise Untranslatable(NO_COUNTERPART)
    if "pattern" not in written:
        return shaped(written.get("name"), str)
    pattern = re.escape(shaped(written["pattern"], str)).replace(r"\*", ".*").replace(r"\?", ".")
    return {"$regex": f"(?i)^{pattern}$"}


def _tool_used(assertion: Assertion) -> Checks:
    value = assertion.value
    if isinstance(value, dict):
        counts = {key: value[key] for key in ("min", "max") if key in value}
        return assertion.signed({"called": {"tool": _tool(value, *counts), **counts}})
    if not value:
        raise Untranslatable(MISSHAPEN)
    # Negated, a list forbids each of its tools.
    return [{"not_called" if assertion.is_negated else "called": shaped(name, str)} for name in listed(value)]


def _tool_args(assertion: Assertion) -> Checks:
    value = shaped(assertion.value, dict)
    tool, args = _tool(value, "args", "arguments", "mode"), shaped(value.get("args", value.get("arguments")), dict)
    if value.get("mode") == "exact":
        call = call_with(tool, args, exact=True)
    elif value.get("mode", "partial") == "partial":
        call = {"tool": tool, "args": _partial(args)["$subset"]}
    else:
        raise Untranslatable(MISSHAPEN)
    return [{"not_called" if assertion.is_negated else "called": call}]


def _partial(value: Any) -> Any:
    """At every depth, a mapping may have further keys."""
    if isinstance(value, list):
        return [_partial(item) for item in value]
    if not isinstance(value, dict):
        return value
    if any(key.startswith("$") for key in value):
        raise Untranslatable(NO_COUNTERPART)
    return {"$subset": {key: _partial(item) for key, item in value.items()}}


def _tool_sequence(assertion: Assertion) -> Checks:
    value = assertion.value if isinstance(assertion.value, dict) else {"steps": assertion.value}
    tools = [{"tool": _tool(step)} for step in shaped(value.get("steps"), list)]
    if not tools:
        raise Untranslatable(MISSHAPEN)
    return assertion.signed({"calls": {"tools": tools, "allow_extra": value.get("mode") != "exact"}})


def _step_count(assertion: Assertion) -> Checks:
    """Its other steps are spans of the user's own tracing, which a trial does not have."""
    value = shaped(assertion.value, dict)
    if value.get("type") != "tool" or value.keys().isdisjoint(("min", "max")):
        raise Untranslatable(NO_COUNTERPART)
    call = {"min": value.get("min", 0), "max": value.get("max")}
    if value.keys() - {"type", "min", "max"}:
        call["tool"] = _tool(value, "type", "min", "max")
    return assertion.signed({"called": call})


_TRANSLATORS: dict[str, Callable[[Assertion], Checks]] = {
    **{f"{case}contains{which}": _contains for case in ("", "i") for which in ("", "-all", "-any")},
    **dict.fromkeys(("llm-rubric", "model-graded-closedqa", "g-eval"), _rubric),
    **dict.fromkeys(("factuality", "model-graded-factuality"), _factuality),
    **dict.fromkeys(("similar", "similar:cosine"), _similar),
    "equals": _equals,
    "starts-with": _starts_with,
    "regex": _regex,
    "is-json": _is_json,
    "latency": _latency,
    "cost": _cost,
    "trajectory:tool-used": _tool_used,
    "trajectory:tool-args-match": _tool_args,
    "trajectory:tool-sequence": _tool_sequence,
    "trajectory:step-count": _step_count,
    "trajectory:goal-success": _goal_success,
}
