"""pydantic-evals' datasets. Each built-in evaluator is a function here, with the evaluator's own arguments."""

import datetime
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import msg
from towtank.core.values import as_text, is_number, parse_json, plain
from towtank.suite.foreign.drafts import (
    MISSHAPEN,
    NO_COUNTERPART,
    Draft,
    Test,
    Untranslatable,
    call_with,
    listed,
    mapping_at,
    shaped,
    unknown_text,
)

Checks = list[dict[str, Any]]
_KEYS = ("name", "inputs", "expected_output", "metadata", "evaluators")
_NO_EFFECT = ("evaluation_name", "model", "model_settings", "include_input", "score", "score_range")
"""Arguments that name a result or set up the other tool's judge."""


def dataset_tests(rows: Iterable[tuple[Any, Source]], common: list[Any], text: str | None) -> Iterator[Test]:
    for row, source in rows:
        case, draft = plain(mapping_at(row, source)), Draft(source)
        if "inputs" not in case:
            raise InputError(msg("dataset_case_without_inputs", 'this case has no "inputs". Add them.'), source)
        inputs = case["inputs"]
        if text and isinstance(inputs, dict):
            if text not in inputs:
                raise unknown_text(text, inputs, source)
            inputs = inputs[text]
        draft.case["input"] = as_text(inputs)
        draft.label(name=case.get("name"), metadata=case.get("metadata"))
        for evaluator in (*listed(case.get("evaluators")), *plain(common)):
            is_named = isinstance(evaluator, dict) and len(evaluator) == 1
            name, arguments = next(iter(evaluator.items())) if is_named else (as_text(evaluator), None)
            with draft.translating(name, arguments):
                draft.expect(*_checks(name, arguments if is_named else {}, case.get("expected_output")))
        for key in [key for key in case if key not in _KEYS]:
            draft.leave(key, case[key], NO_COUNTERPART)
        yield [draft]


def note_report_evaluators(document: dict[str, Any], source: Source) -> None:
    if document.get("report_evaluators"):
        notify(msg("report_evaluators_left", '"report_evaluators" decide no case, and are left out.'), source)


def _checks(name: str, arguments: Any, expected: Any) -> Checks:
    if name not in _EVALUATORS:
        raise Untranslatable(NO_COUNTERPART)
    translate = _EVALUATORS[name]
    first, keywords = [arguments], {}
    if isinstance(arguments, dict):
        first, keywords = [], {key: value for key, value in arguments.items() if key not in _NO_EFFECT}
    try:
        inspect.signature(translate).bind(expected, *first, **keywords)
    except TypeError:
        raise Untranslatable(MISSHAPEN) from None
    return translate(expected, *first, **keywords)


def _equals(_expected: Any, value: Any) -> Checks:
    return [{"equals": value} if isinstance(value, str) else {"json_schema": {"const": value}}]


def _equals_expected(expected: Any) -> Checks:
    return [] if expected is None else _equals(None, expected)


def _contains(expected: Any, value: Any, case_sensitive: bool = True, as_strings: bool = False) -> Checks:
    """In a list it looks for an item, and in a mapping for keys. Only `expected` hints at which the reply is."""
    if as_strings or (isinstance(value, str) and not isinstance(expected, dict | list)):
        if isinstance(value, dict | list):
            raise Untranslatable(NO_COUNTERPART)  # It looks for Python's spelling of the value.
        return [{"contains": {"text": str(value), "ignore_case": not case_sensitive}}]
    forms: list[Any] = [{"type": "array", "contains": {"const": value}}]
    if isinstance(value, dict):
        properties = {key: {"const": item} for key, item in value.items()}
        forms.append({"type": "object", "required": list(value), "properties": properties})
    elif isinstance(value, str):
        forms.append({"type": "object", "required": [value]})
    return [{"json_schema": {"anyOf": forms}}]


def _llm_judge(expected: Any, rubric: str, include_expected_output: bool = False, assertion: Any = True) -> Checks:
    reference = as_text(expected) if include_expected_output and expected is not None else None
    return [{"judge": {"rubric": rubric, "reference": reference}, "soft": assertion is False}]


def _g_eval(expected: Any, criteria: str, evaluation_steps: Any = None) -> Checks:
    return _llm_judge(expected, "\n".join(map(as_text, [criteria, *listed(evaluation_steps)])))


def _max_duration(_expected: Any, seconds: Any) -> Checks:
    seconds = parse_json(seconds)
    try:
        limit = seconds if is_number(seconds) else msgspec.convert(seconds, datetime.timedelta).total_seconds()
    except msgspec.ValidationError:
        raise Untranslatable(MISSHAPEN) from None
    return [{"budget": {"seconds": limit}}]


def _max_tool_calls(_expected: Any, max_calls: int, include_failed: bool = True) -> Checks:
    if include_failed:
        return [{"budget": {"tool_calls": max_calls}}]
    return [{"called": {"failed": False, "min": 0, "max": max_calls}}]


def _max_model_requests(_expected: Any, max_requests: int) -> Checks:
    return [{"budget": {"model_calls": max_requests}}]


def _tool_correctness(_: Any, expected_tools: Any, allow_extra: bool = False, include_failed: bool = False) -> Checks:
    calls = {"tools": shaped(expected_tools, list), "ordered": False, "allow_extra": allow_extra}
    return [{"calls": calls | {"among": None if include_failed else {"failed": False}}}]


def _trajectory(_: Any, expected_trajectory: Any, order: str = "in_order", include_failed: bool = False) -> Checks:
    """The evaluator gives a score, which further calls lower in every order. The check asks for full marks."""
    if order not in ("exact", "in_order", "any_order"):
        raise Untranslatable(MISSHAPEN)
    calls = {"tools": shaped(expected_trajectory, list), "ordered": order != "any_order"}
    return [{"calls": calls | {"among": None if include_failed else {"failed": False}}}]


def _argument_correctness(
    _expected: Any,
    tool_name: str,
    expected_arguments: Any,
    match_mode: str = "subset",
    occurrence: Any = "first",
    include_failed: bool = False,
) -> Checks:
    """`called` would take any call of the tool, so its calls are listed, with the one that counts in its place."""
    wanted = call_with(tool_name, expected_arguments, exact=match_mode == "exact")
    others = {"tool": tool_name, "min": 0}
    if occurrence == "last":
        tools = [others, wanted]
    elif occurrence in ("first", 0):
        tools = [wanted, others]
    else:
        tools = [{"tool": tool_name, "times": occurrence}, wanted, others]
    return [{"calls": {"tools": tools, "among": {"tool": tool_name, "failed": None if include_failed else False}}}]


_EVALUATORS: dict[str, Callable[..., Checks]] = {
    "Equals": _equals,
    "EqualsExpected": _equals_expected,
    "Contains": _contains,
    "LLMJudge": _llm_judge,
    "GEval": _g_eval,
    "MaxDuration": _max_duration,
    "MaxToolCalls": _max_tool_calls,
    "MaxModelRequests": _max_model_requests,
    "ToolCorrectness": _tool_correctness,
    "TrajectoryMatch": _trajectory,
    "ArgumentCorrectness": _argument_correctness,
}
