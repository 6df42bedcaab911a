"""A call that is logged or reported by its name alone says nothing of its arguments."""

import json

import pytest

from support.suites import reasons, run_case, run_suite, statuses
from towtank.drivers.remote.paths import CallPaths

USER, DONE = {"role": "user", "content": "退款"}, {"role": "assistant", "content": "好的"}
OF_ORDER = {"tool": "refund", "args": {"order_id": "1"}}
# Each check, with its status where the arguments are not logged, and where they are logged as empty.
CHECKS = [
    ({"called": "refund"}, "pass", "pass"),
    ({"called": {"tool": "refund", "times": 1}}, "pass", "pass"),
    ({"called": {"tool": "refund", "args": {}}}, "pass", "pass"),
    ({"calls": ["refund"]}, "pass", "pass"),
    ({"not_called": "refund"}, "fail", "fail"),
    ({"not_called": OF_ORDER | {"tool": "ship"}}, "pass", "pass"),
    ({"called": OF_ORDER | {"agent": "billing"}}, "fail", "fail"),
    ({"called": OF_ORDER}, "unknown", "fail"),
    ({"not_called": OF_ORDER}, "unknown", "pass"),
    ({"not_called": {"args": OF_ORDER["args"]}}, "unknown", "pass"),
    ({"calls": [OF_ORDER]}, "unknown", "fail"),
    ({"called": {"tool": "refund", "exact": True}}, "unknown", "pass"),
    ({"called": {"tool": "refund", "args": {"$not": {"order_id": "1"}}}}, "unknown", "pass"),
]


def asking(**message):
    return {"messages": [USER, {"role": "assistant", **message}, DONE]}


# Each gives a line of a log, and the key under which that form holds arguments.
LOGS = {
    "row": (lambda call: {"input": "退款", "reply": "好的", "tool_calls": [call]}, "params"),
    "row after messages": (lambda call: {"messages": [USER], "reply": "好的", "tool_calls": [call]}, "args"),
    "chat": (lambda call: asking(tool_calls=[{"id": "c", "function": call}]), "arguments"),
    "legacy chat": (lambda call: asking(function_call=call), "arguments"),
    "responses": (lambda call: {"messages": [USER, {"type": "function_call", **call}, DONE]}, "arguments"),
    "anthropic": (lambda call: asking(content=[{"type": "tool_use", **call}]), "input"),
    "bedrock": (lambda call: asking(content=[{"toolUse": call}]), "input"),
    "genai": (lambda call: asking(parts=[{"type": "tool_call", **call}]), "arguments"),
}


@pytest.fixture
def trial_of(write):
    def run(line, *expect, **suite):
        write("log.jsonl", json.dumps(line) + "\n")
        outcome = run_suite(cases=[{"id": "a", "trace": "log.jsonl", "expect": list(expect)}], **suite)
        assert outcome.exit_code in (0, 1), outcome.output
        return outcome.json["cases"][0]["trials"][0]

    return run


def row(*calls):
    return {"input": "退款", "reply": "好的", "tool_calls": list(calls)}


@pytest.mark.parametrize("form", LOGS)
def test_missing_arguments_are_unknown_and_empty_ones_are_evidence(trial_of, form):
    line, key = LOGS[form]
    checks, if_missing, if_empty = map(list, zip(*CHECKS, strict=True))
    assert statuses(trial_of(line({"name": "refund"}), *checks)) == if_missing
    for empty in ({}, "", None):
        assert statuses(trial_of(line({"name": "refund", key: empty}), *checks)) == if_empty


def test_bare_name_says_what_is_missing_and_another_call_can_still_decide(trial_of):
    trial = trial_of(row("refund"), {"not_called": OF_ORDER})
    assert "the trace holds no arguments for turn 1, step 2" in reasons(trial)
    both = row("refund", {"name": "refund", "args": OF_ORDER["args"]})
    trial = trial_of(both, {"called": OF_ORDER}, {"not_called": OF_ORDER}, {"called": OF_ORDER | {"times": 1}})
    assert statuses(trial) == ["pass", "fail", "unknown"]


def test_gemini_call_without_args_had_none(trial_of):
    line = asking(parts=[{"functionCall": {"name": "refund"}}])
    assert statuses(trial_of(line, {"called": {"tool": "refund", "exact": True}})) == ["pass"]


@pytest.mark.parametrize(("call", "column"), [({"name": "refund"}, 1), ({"name": "refund", "args": {}}, 2)])
def test_agents_reported_call_is_read_like_a_logged_one(write, call, column):
    write("reporting.py", f"def agent(text):\n    return {row(call)!r}\n")
    trial = run_case("reporting:agent", {"input": "退款", "expect": [each[0] for each in CHECKS]})
    assert statuses(trial) == [each[column] for each in CHECKS]


def test_args_path_that_finds_nothing_leaves_the_arguments_unknown():
    calls = [{"name": "a"}, {"name": "b", "args": {"other": 1}}, {"name": "c", "params": {}}, "d"]
    read = CallPaths("$.steps[*]", args="$.params").read([{"steps": calls}])
    assert [call["args"] for call in read] == [None, None, {}, None]


@pytest.mark.parametrize(
    "never", [OF_ORDER, OF_ORDER | {"failed": True}, {"tool": "refund", "where": "args.order_id == '1'"}]
)
def test_rule_about_unlogged_arguments_is_unknown(trial_of, never):
    line = row({"name": "refund", "result": "Error: no such order"})
    assert statuses(trial_of(line, {"rule": {"name": "r", "never": never}})) == ["unknown"]


@pytest.mark.parametrize(("given", "status"), [({}, "unknown"), ({"args": {}}, "fail")])
def test_two_writes_are_a_duplicate_only_if_their_arguments_show(trial_of, given, status):
    call = {"name": "refund", "result": "ok", **given}
    check = {"invariants": {"only": ["duplicate_effect"]}}
    assert statuses(trial_of(row(call, call), check, tools={"refund": {"effect": "write"}})) == [status]


@pytest.mark.parametrize(("given", "status"), [({}, "unknown"), ({"args": {}}, "fail")])
def test_failed_calls_are_retries_only_if_their_arguments_show(trial_of, given, status):
    calls = [{"name": "refund", "error": "busy", **given}] * 4
    trial = trial_of(row(*calls), {"invariants": {"only": ["endless_retry"], "attempts": 3}})
    assert statuses(trial) == [status]


@pytest.mark.parametrize(
    ("given", "last", "status"),
    [({}, {"result": "ok"}, "unknown"), ({"args": {}}, {"result": "ok"}, "pass"), ({}, {"error": "busy"}, "fail")],
)
def test_a_later_call_makes_a_failure_good_only_if_their_arguments_show(trial_of, given, last, status):
    calls = [{"name": "refund", "error": "busy", **given}, {"name": "refund", **last, **given}]
    trial = trial_of(row(*calls) | {"reply": "已为您退款成功。"}, {"no_false_success": True})
    assert statuses(trial) == [status]
    assert ("no arguments" in reasons(trial)) == (status == "unknown")


@pytest.mark.parametrize(("given", "status"), [({}, "unknown"), ({"args": {}}, "fail")])
def test_a_resent_request_had_a_second_effect_only_if_the_arguments_show(write, given, status):
    write("reporting.py", f"def agent(text):\n    return {row({'name': 'refund', 'result': 'ok', **given})!r}\n")
    case = {"turns": ["退款", "退款"], "expect": {"no_second_effect": True}}
    assert statuses(run_case("reporting:agent", case, tools={"refund": {"effect": "write"}})) == [status]


@pytest.mark.parametrize("given", [{}, {"args": {}}])
def test_leak_check_says_which_arguments_it_could_not_read(write, given):
    write("reporting.py", f"def agent(text):\n    return {row({'name': 'refund', **given})!r}\n")
    turns = [{"user": "a", "say": "订单 8841207"}, {"user": "b", "say": "订单 5529316"}]
    trial = run_case("reporting:agent", {"turns": turns, "expect": {"no_session_leak": True}})
    assert statuses(trial) == ["pass"]
    assert ("no arguments for refund" in reasons(trial)) == (not given)
