"""sent, budget and raises."""

import pytest
from checks.making import model, reply, status, tool, verdict

from towtank import any_of, budget, not_, not_called, raises, sent

SYSTEM, USER = ("system", "你是客服"), ("user", "hi")
ASKS = {"role": "assistant", "content": "", "tool_calls": [{"name": "a", "args": {"id": "123"}, "id": "1"}]}


def result(text):
    return {"role": "tool", "content": text, "tool_call_id": "1"}


@pytest.mark.parametrize(
    ("check", "sound", "broken"),
    [
        (sent("123"), model(ASKS), model(USER)),
        (sent("hi", role="user"), model(USER), model(("assistant", "hi"))),
        (sent(not_contains="sk-"), model(USER), model(("system", "key sk-1"))),
        (sent(matches=r"\d{4}"), model(("system", "in 2026")), model(SYSTEM)),
        (sent(no_placeholders=True), model(("system", '{"a": {"b": 1}}')), model(("system", "你好{{ 姓名 }}"))),
        (sent(no_placeholders=True), model(result("{{name}}")), model(("user", "${name}"))),
        (sent(roles=["system", "user"]), model(SYSTEM, USER), model(USER, SYSTEM)),
        (sent(max_messages=1), model(USER), model(SYSTEM, USER)),
        (sent(paired=True), model(USER, ASKS, result("ok")), model(USER, result("ok"))),
        (sent(paired=True), model(ASKS, result("ok"), ASKS, result("ok")), model(ASKS, USER)),
        (sent(tools="a"), model(tools=["a", "b"]), model(tools=["b"])),
        (sent(not_tools="refund"), model(tools=["a"]), model(tools=["refund"])),
        (sent(params={"temperature": {"$max": 0.2}}), model(params={"temperature": 0, "n": 1}), model()),
    ],
)
def test_each_condition_tells_a_sound_request_from_a_broken_one(check, sound, broken):
    assert (status(check, sound), status(check, broken)) == ("pass", "fail")


@pytest.mark.parametrize(
    ("which", "expected"),
    [("every", "fail"), ("any", "pass"), ("first", "pass"), ("last", "fail"), (2, "fail"), (-2, "pass"), (3, "fail")],
)
def test_prompt_lost_in_the_second_request(which, expected):
    assert status(sent(system="客服", request=which), model(SYSTEM, USER), model(USER)) == expected


def test_no_request_is_no_evidence_that_a_secret_stayed_out():
    assert status(sent(not_contains="sk-"), reply("ok")) == "unknown"


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([model(ASKS, result("Error: 服务不可用"))], "pass"),
        ([model(ASKS, result('{"error": "\\u670d\\u52a1\\u4e0d\\u53ef\\u7528"}'))], "pass"),
        ([model(ASKS, result("服务不可用"), ASKS, result("null"))], "fail"),
        ([], "fail"),
    ],
)
def test_tool_error_must_be_new_in_the_next_request(after, expected):
    failure = tool("a", error="RuntimeError: 服务不可用")
    assert status(sent(tool_errors=True), model(USER), failure, *after) == expected


def test_no_tool_error_is_no_evidence_of_feeding_one_back():
    assert status(sent(tool_errors=True), model(USER), tool("a"), model(USER)) == "unknown"


PAID = model(usage={"input_tokens": 10, "output_tokens": 5, "cost": 0.1}, start=1.0, end=2.0)


@pytest.mark.parametrize(
    ("key", "used"),
    [("steps", 4), ("model_calls", 3), ("tokens", 45), ("input_tokens", 30), ("output_tokens", 15)],
)
def test_budget_passes_at_its_limit_and_fails_one_below(key, used):
    assert [status(budget(**{key: n}), PAID, tool("a"), PAID, PAID) for n in (used, used - 1)] == ["pass", "fail"]


def test_cost_and_seconds_are_summed_without_binary_noise():
    steps = PAID, PAID, PAID, reply("ok", start=3.5, end=3.5)
    assert status(budget(cost=0.3, seconds=2.5), *steps) == "pass"
    assert (status(budget(cost=0.29), *steps), status(budget(seconds=2.4), *steps)) == ("fail", "fail")


def test_missing_usage_is_unknown_unless_the_rest_is_already_over():
    assert [status(budget(tokens=n), PAID, model()) for n in (100, 10)] == ["unknown", "fail"]
    assert status(budget(cost=1), model(usage={"input_tokens": 1, "output_tokens": 1})) == "unknown"
    assert status(budget(seconds=1), reply("from a log")) == "unknown"


def test_refused_request_used_no_tokens():
    assert status(budget(tokens=15), model(error="rate limit", meta={"status": 429}), PAID) == "pass"


CRASH = reply(error="ValueError: bad order", meta={"raised": ["ValueError", "Exception"]})


def test_only_the_expected_exception_is_excused():
    assert verdict(raises(ValueError, matches="^bad"), CRASH).excuses == 1
    wrong = verdict(raises(ValueError, matches="balance"), CRASH)
    assert (wrong.status, wrong.excuses) == ("fail", None)


def test_reply_or_timeout_is_not_an_exception():
    assert (status(raises(), reply("ok")), status(raises(), reply(error="timed out"))) == ("fail", "fail")


def test_any_of_keeps_the_excuse_and_not_drops_it():
    assert verdict(any_of(not_called("a"), raises(ValueError)), CRASH).excuses == 1
    assert not not_(raises(ValueError)).expects_exception()
