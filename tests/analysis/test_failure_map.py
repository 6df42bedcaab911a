import json

import pytest

from support import ROOT
from support.made_runs import trial
from support.suites import run_suite
from towtank.analysis.failures import Failure, classify, users_of
from towtank.core.suite import Check
from towtank.core.verdict import Verdict
from towtank.store.run import load_run

MESSAGES = [
    {"role": "user", "content": "Refund order 1"},
    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "look_up", "arguments": '{"id": 1}'}}]},
    {"role": "tool", "tool_call_id": "a", "content": "found"},
    {"role": "assistant", "tool_calls": [{"id": "b", "function": {"name": "退款", "arguments": '{"id": 2}'}}]},
    {"role": "tool", "tool_call_id": "b", "content": "done"},
    {"role": "assistant", "content": "You get 99 back"},
]


@pytest.mark.parametrize(
    ("expect", "failure"),
    [
        ([{"called": "notify"}], Failure("missing_call", "tool", "notify", step=7)),
        ([{"called": {"tool": "退款", "args": {"id": 1}}}], Failure("wrong_arguments", "tool", "退款", step=5)),
        ([{"called": {"tool": "退款", "times": 2}}], Failure("missing_call", "tool", "退款", step=7)),
        ([{"called": {"tool": "退款", "max": 0}}], Failure("unwanted_call", "tool", "退款", step=5)),
        ([{"not_called": "退款"}], Failure("unwanted_call", "tool", "退款", step=5)),
        ([{"calls": ["look_up"]}], Failure("unwanted_call", "tool", "退款", step=5)),
        ([{"calls": ["look_up", "退款", "notify"]}], Failure("missing_call", "tool", "notify", step=7)),
        (
            [{"calls": ["look_up", {"tool": "退款", "args": {"id": 1}}]}],
            Failure("wrong_arguments", "tool", "退款", step=5),
        ),
        ([{"contains": "sorry"}], Failure("wrong_reply", "reply", step=7)),
        ([{"grounded": True}], Failure("ungrounded", "reply", step=7)),
        ([{"contains": "sorry"}, {"not_called": "look_up"}], Failure("unwanted_call", "tool", "look_up", step=3)),
        ([{"contains": "sorry"}, {"not_called": "look_up", "soft": True}], Failure("wrong_reply", "reply", step=7)),
        ([{"contains": "99"}], None),
    ],
)
def test_real_verdicts_are_classified_by_their_earliest_failure(cli, write, expect, failure):
    cli("run", write("a.tank.json", json.dumps({"cases": [{"id": "a", "trace": MESSAGES, "expect": expect}]})))
    run = load_run()
    (result,) = run.cases[0].trials
    assert classify(result, run.trace_of(result)) == failure


def classified(steps, verdict):
    result = trial("a", steps, [verdict])
    return classify(result, result.trace)


def test_bad_reply_is_laid_to_a_failed_call_unless_a_retry_made_it_good():
    broken, reply = {"kind": "tool", "name": "pay", "error": "down"}, {"kind": "reply", "output": "paid"}
    verdict = Verdict("fail", check="contains")
    assert classified([broken, reply], verdict) == Failure("tool_error", "tool", "pay", step=1)
    assert classified([broken, broken | {"error": None}, reply], verdict) == Failure("wrong_reply", "reply", step=3)
    assert classified([{"kind": "model", "error": "429"}, reply], verdict) == Failure("model_error", "model", step=1)


def test_timeout_and_unknown_check_take_the_stage_of_their_step():
    steps = [{"kind": "model", "agent": "planner"}]
    assert classified(steps, Verdict("fail", step=1, check="timeout")) == Failure("timeout", "model", "", "planner", 1)
    assert classified(steps, Verdict("fail", step=1, check="mine")) == Failure("other", "model", "", "planner", 1)


@pytest.mark.parametrize(
    ("declared", "failure"), [("leak", Failure("leak", "reply", step=1)), ("rude", Failure("other", "reply", step=1))]
)
def test_check_declares_its_own_kind_of_failure(monkeypatch, declared, failure):
    monkeypatch.setattr(Check.kinds, "plugins", {})

    class Mine(Check):
        key = "mine"
        failure_kind = declared

    assert classified([{"kind": "reply"}], Verdict("fail", check=Mine.key)) == failure


def test_broken_test_is_not_blamed_on_the_agent():
    assert classified([], Verdict("error", check="judge")) == Failure("test_error", "test")
    assert classified([], Verdict("unknown", check="called")) == Failure("no_evidence", "test")


def test_users_are_named_once():
    steps = [{"kind": "user", "meta": meta} for meta in ({"user": "u1"}, None, {"user": 0}, {"user": "u1"})]
    assert users_of(trial("a", steps).trace) == ["u1", "0"]


def test_wrong_route_comes_before_the_calls_of_its_turn_though_it_is_reported_after_them():
    misrouted = Verdict("fail", step=2, check="routed", data={"expected": ["billing"]})
    result = trial("a", [{"kind": "tool"}, {"kind": "route"}], [Verdict("fail", step=1, check="not_called"), misrouted])
    assert classify(result, result.trace) == Failure("wrong_route", "routing", agent="billing", step=2)


def test_wrong_handoff_is_laid_to_the_agent_that_made_it(cli):
    cli("run", ROOT / "examples/team/broken.yaml")
    run = load_run()
    failed = [case.trials[0] for case in run.cases if case.status == "fail"]
    assert [classify(each, run.trace_of(each)) for each in failed] == [
        Failure("wrong_route", "routing", "", "triage", 4)
    ] * 2
    # Each check of routing finds the same agent on its own.
    first = failed[0]
    first.checks = [verdict for verdict in first.checks if verdict.check == "agent_order"]
    assert classify(first, run.trace_of(first)).agent == "triage"


def failure_of(write, body, expect):
    write("bot.py", f"def agent(text):\n    {body}\n")
    run_suite(agent="bot:agent", cases=[{"input": "hi", "expect": expect}])
    run = load_run()
    (result,) = run.cases[0].trials
    return classify(result, run.trace_of(result))


@pytest.mark.parametrize(
    ("route", "routed", "missed"),
    [
        (["billing", "sales"], {"to": ["billing", "shipping"]}, "shipping"),
        (["sales", "shipping"], {"to": ["billing", "shipping"]}, "billing"),
        (["billing", "sales", "shipping"], {"to": ["billing", "shipping"]}, "shipping"),
        ({"billing": 0.9, "shipping": 0.2}, {"to": ["billing", "shipping"], "min_confidence": 0.5}, "shipping"),
    ],
)
def test_of_several_intents_the_missed_one_is_named(write, route, routed, missed):
    failure = failure_of(write, f"return dict(reply='ok', route={route})", [{"routed": routed}])
    assert (failure.kind, failure.agent) == ("wrong_route", missed)


@pytest.mark.parametrize("check", ["called", "calls", "handoffs"])
def test_crash_is_not_laid_to_what_it_kept_from_happening(check):
    steps = [{"kind": "user", "turn": 1}, {"kind": "reply", "error": "KeyError", "turn": 1}]
    result = trial("a", steps, [Verdict("fail", check=check, data={"miss": {"kind": "missing", "tool": "refund"}})])
    result.problems = [Verdict("fail", step=2, check="crash")]
    assert classify(result, result.trace) == Failure("crash", "reply", step=2)


def test_call_that_an_earlier_turn_lacked_comes_before_a_crash():
    steps = [{"kind": "reply", "turn": 1}, {"kind": "reply", "error": "KeyError", "turn": 2}]
    result = trial("a", steps, [Verdict("fail", check="called", turn=1, data={"miss": {"tool": "refund"}})])
    result.problems = [Verdict("fail", step=2, check="crash")]
    assert classify(result, result.trace) == Failure("missing_call", "tool", "refund", step=1)
