import json

import pytest
from checks.making import model, status, tool

from support.suites import call, codes, run_case

CALLS = [{"name": "refund", "args": {"order_id": "1"}}, {"name": "get_order", "args": {}}, {"name": "shop__pay"}]
ROW = {"input": "hi", "reply": "{}", "tool_calls": CALLS}


@pytest.fixture
def run(cli, write):
    def run(check):
        write("log.json", json.dumps(ROW))
        write("a.tank.json", json.dumps({"cases": [{"id": "c", "trace": "log.json", "expect": check}]}))
        return cli("run", "a.tank.json")

    return run


@pytest.mark.parametrize(
    ("check", "says"),
    [
        *(({"not_called": name}, '"refund"?') for name in ("refnud", "Refund", "refun*", "refund, cancel", "refund()")),
        ({"not_called": "pay"}, '"shop__pay"?'),
        ({"not_called": "getOrder"}, '"get_order"?'),
        ({"called": {"tool": "reffund", "times": 0}}, '"refund"?'),
        ({"not": {"called": "refnud"}}, '"refund"?'),
        ({"calls": {"tools": [], "among": ["refnud"]}}, '"refund"?'),
        ({"rule": {"name": "r", "never": {"tool": "refnud"}}}, '"refund"?'),
        ({"rule": {"name": "r", "when": {"tool": "refnud"}, "then": {"tool": "notify"}}}, '"refund"?'),
        ({"not_called": {"tool": "refund", "args": {"oder_id": "1"}}}, '"order_id"?'),
        ({"not_called": {"tool": "refund", "args": {"order_id": 1}}}, "which 1 does not match"),
    ],
)
def test_check_of_absence_with_a_slip_is_unknown_and_names_it(run, check, says):
    outcome = run(check)
    assert outcome.statuses == {"c": "unknown"}
    assert says in outcome.output


@pytest.mark.parametrize(
    "pattern",
    [
        *("cancel", "set_order", "get_orders", "get_order2", "refund_all"),
        {"tool": {"$regex": "^refnud$"}},
        {"tool": "refund", "args": {"order_id": "2"}},
        {"tool": "refund", "args": {"force": True}},
        {"tool": "refund", "args": {"order_id": {"$literal": 1}}},
    ],
)
def test_name_that_may_well_be_another_tool_or_argument_passes(run, pattern):
    assert run({"not_called": pattern}).statuses == {"c": "pass"}


@pytest.mark.parametrize(
    ("check", "status"),
    [
        ({"matches": "refund|"}, 2),
        ({"matches": ".*"}, 2),
        ({"matches": "^(?!.*sorry)"}, 0),
        ({"json_schema": {"type": "object", "requierd": ["a"]}}, 2),
        ({"json_schema": {"properties": {"a": {"max_length": 3}}}}, 2),
        ({"json_schema": {"properties": {"requierd": {"nullable": True, "examples": []}}}}, 0),
    ],
)
def test_check_that_cannot_fail_as_written_is_refused(run, check, status):
    assert run(check).exit_code == status


@pytest.mark.parametrize(
    "check",
    [{"not_called": "退款"}, {"not": {"called": "refund"}}, {"rule": {"name": "r", "never": {"tool": "refund"}}}],
)
def test_name_that_is_no_tool_of_a_watched_agent_is_unknown_once_another_was_called(check):
    offer, watched = model(tools=["issue_refund"]), ["issue_refund"]
    assert status(check, offer, tool("issue_refund"), watched=watched) == "unknown"
    assert status(check, offer, watched=watched) == "pass"
    assert status(check, offer, tool("issue_refund")) == "pass"


def test_tool_that_the_agent_must_never_gain_is_listed_under_tools(shared):
    agent = f"{shared('agents/shop_openai.py')}:agent"
    case = {
        "input": "到哪了",
        "script": [call("query_logistics", order_id="1"), "已发货"],
        "expect": {"not_called": "delete_account"},
    }
    assert "no_tool_of_agent" in codes(run_case(agent, case))
    assert run_case(agent, case, tools={"delete_account": {}})["status"] == "pass"


def test_rule_may_be_triggered_by_a_tool_that_this_agent_lacks():
    rule = {"rule": {"name": "r", "when": {"tool": "search"}, "then": {"reply": "*"}}}
    assert status(rule, model(tools=["refund"]), tool("refund"), watched=["refund"]) == "pass"
