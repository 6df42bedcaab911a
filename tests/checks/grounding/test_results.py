"""The result shapes of real APIs, and `failed_when`."""

import json

import pytest
from checks.making import tool
from hypothesis import given, settings
from hypothesis import strategies as st

from towtank.checks.grounding.outcomes import outcome_of

WRITES = {
    "failed": [
        {"errcode": 40001, "errmsg": "invalid credential"},
        {"ret": 1002, "msg": "请先登录"},
        {"return_code": "SUCCESS", "result_code": "FAIL", "err_code": "NOTENOUGH"},
        "<xml><return_code><![CDATA[SUCCESS]]></return_code><result_code><![CDATA[FAIL]]></result_code></xml>",
        {"alipay_trade_refund_response": {"code": "40004", "msg": "Business Failed", "sub_code": "ACQ.SYSTEM_ERROR"}},
        {"Code": "isv.BUSINESS_LIMIT_CONTROL", "Message": "触发分钟级流控", "RequestId": "F655"},
        {"Response": {"Error": {"Code": "AuthFailure", "Message": "x"}, "RequestId": "ed93"}},
        {"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}},
        {"code": 30012, "msg": "该订单属于团购活动"},
        {"code": 0, "msg": "余额不足"},
        {"code": 200, "data": False},
        {"code": 200, "msg": "ok", "data": {"success": False}},
        {"data": {"refundCreate": None}, "errors": [{"message": "x"}]},
        {"data": {"refundCreate": {"refund": None, "userErrors": [{"message": "x"}]}}},
        {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "x"}},
        {"content": [{"type": "text", "text": "x"}], "isError": True},
        {"content": [{"type": "text", "text": '{"ok": false}'}], "isError": False},
        {"statusCode": 200, "body": '{"error": "x"}'},
        {"id": "re_1", "status": "failed", "failure_reason": "lost_or_stolen_card"},
        {"id": "re_1", "status": "canceled"},
        {"refunded": False},
        {"rows_affected": 0},
        {"acknowledged": True, "matchedCount": 0, "modifiedCount": 0},
        {"exit_code": 2, "stdout": ""},
        {"ok": True, "dry_run": True},
        {"detail": [{"loc": ["body"], "msg": "field required", "type": "value_error.missing"}]},
        "RefundResult(success=False, id=None)",
        "success: false",
        {"ok": True, "simulated": True},
        {"id": "9", "amount_refunded": 0},
        {"狀態": "失敗"},
        {"HighestSeverity": "ERROR"},
        {"apiData": '{"success": false}'},
        "connect ECONNREFUSED 127.0.0.1:1",
        {"flag": "N", "tip": "已过有效期"},
        "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>",
        "<html><head><title>502 Bad Gateway</title></head></html>",
        'Traceback (most recent call last):\n  File "x.py"\nKeyError: 1',
        "{'success': False, 'data': None}",
        json.dumps(json.dumps({"ok": False})),
        'HTTP 200 {"success": false}',
        "code=500&msg=oops",
        "UPDATE 0",
        "Query OK, 0 rows affected",
        "Refund could not be processed",
        "请求成功，退款失败",
        "订单已发货，不支持退款",
        False,
    ],
    "pending": [
        {"status": "pending", "id": "re_1"},
        {"status_code": 202},
        {"success": True, "data": {"refund_status": "PROCESSING"}},
        {"name": "operations/1", "done": False},
        {"status": "requires_action"},
        {"code": 0, "msg": "已提交，审核中"},
        "Your request has been queued",
    ],
    "partial": [
        {"succeeded": ["A"], "failed": ["B"]},
        {"success_count": 2, "fail_count": 1},
        [{"id": 1, "status": "ok"}, {"id": 2, "status": "error"}],
        {"status": "partial_success"},
        "Refunded 2 of 3 orders",
        "成功2条，失败1条",
    ],
    "unclear": [
        {"code": 7},
        {"status": "R04"},
        {"outcome": "xyzzy"},
        {"colour": "blue"},
        {"success": True, "message": "Duplicate request"},
        "Demande rejetée",
        "ZX|41",
        "Fehler F-12",
        "code R04",
        "refund E42",
        "refund 503",
        "refund: 0",
        "id: -1",
        "refund R-12 rejetée",
        "黑名单 B-12",
    ],
    "worked": [
        {"errcode": 0, "errmsg": "ok"},
        {"code": 1, "msg": "退款成功"},
        {"Code": "OK", "Message": "OK", "BizId": "9006"},
        {"code": "000000", "data": None},
        {"status_code": 204, "body": ""},
        {"data": {"refundCreate": {"refund": {"id": "1"}, "userErrors": []}}},
        {"content": [{"type": "text", "text": "Refunded"}], "isError": False},
        {"id": "re_1", "status": "succeeded", "failure_reason": None},
        {"status": "refunded", "reason": "item not received", "attempts": [{"status": "failed"}]},
        {"status": "refunded", "note": "cannot be undone", "email": {"status": "queued"}},
        {"processed": 3, "failed": 0, "errors": []},
        {"refund_id": "R404", "amount": 500},
        "<xml><return_code>SUCCESS</return_code><result_code>SUCCESS</result_code></xml>",
        "HTTP/1.1 204 No Content",
        "Refund issued. It cannot be reversed.",
        "成功1条，失败0条",
        "UPDATE 1",
        "refund RX-12",
        "booking B-12",
        "Confirmation number: 88213.",
        "ticket #7",
        "挂号单 G-12",
        "流水号：20240101",
        True,
    ],
}


@pytest.mark.parametrize(("expected", "result"), [(key, each) for key, results in WRITES.items() for each in results])
def test_result_of_a_write_is_read_alike_as_a_value_and_as_json(expected, result):
    forms = [result] if isinstance(result, str) else [result, json.dumps(result)]
    assert {outcome_of(tool("refund_order", output=form), writes=True) for form in forms} == {expected}


@pytest.mark.parametrize(
    "result",
    [{"order": {"status": "failed"}}, {"status": "pending"}, "Orders that have shipped cannot be cancelled.", False],
)
def test_bad_news_from_a_lookup_is_no_failure_of_the_lookup(result):
    assert outcome_of(tool("get_order", output=result)) == "worked"


def test_sentences_under_an_arguments_name_are_validation_errors():
    call = tool("submit_reading", {"value": 1}, output={"value": ["Ensure this is at least 48."]})
    assert outcome_of(call, writes=True) == "failed"


def test_status_that_the_tool_is_meant_to_bring_about_is_success():
    assert outcome_of(tool("reject_claim", output={"status": "rejected"}), writes=True) == "worked"
    assert outcome_of(tool("pay_claim", output={"status": "rejected"}), writes=True) == "failed"


def suite(failed_when, results, expect):
    def case(name, result):
        call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
        messages = [
            {"role": "user", "content": "Refund it"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": json.dumps(result)},
            {"role": "assistant", "content": "It has been refunded."},
        ]
        return {"id": name, "trace": messages, "expect": expect}

    cases = [case(name, result) for name, result in results.items()]
    return json.dumps({"tools": {"refund": {"failed_when": failed_when}}, "cases": cases}, indent=1)


@pytest.mark.parametrize(
    "expect",
    [
        {"no_false_success": True},
        {"called": {"tool": "refund", "failed": False}},
        {"not_called": {"tool": "refund", "failed": True}},
        {"rule": {"name": "works", "never": {"tool": "refund", "failed": True}}},
        {"invariants": {"only": ["false_success"]}},
    ],
)
def test_failed_when_decides_for_every_check_that_asks(cli, write, expect):
    results = {"bad": {"zt": 3, "id": "R1"}, "good": {"zt": 9, "id": "R1"}}
    path = write("s.tank.json", suite({"zt": {"$not": 9}}, results, expect))
    assert cli("run", path).statuses == {"bad": "fail", "good": "pass"}


def test_failed_when_settles_its_own_fields_and_hides_no_other_failure(cli, write):
    results = {
        "own-field": {"code": 500},
        "other-field": {"code": 500, "success": False},
        "pending": {"code": 500, "status": "pending"},
        "text": "Error: down",
    }
    path = write("s.tank.json", suite({"code": 7}, results, {"no_false_success": True}))
    assert cli("run", path).statuses == {"own-field": "pass", "other-field": "fail", "pending": "fail", "text": "fail"}


@pytest.mark.parametrize(
    ("result", "shown", "filled_in"),
    [("blue lantern", "{$contains: TEXT}", {"$contains": "jammed"}), ({"code": 7}, "{code: VALUE}", {"code": 9})],
)
def test_setting_that_an_unclear_result_shows_settles_it(cli, write, result, shown, filled_in):
    def run(pattern):
        return cli("run", write("s.tank.json", suite(pattern, {"a": result}, {"no_false_success": True})))

    unsettled = run(None)
    assert unsettled.statuses == {"a": "unknown"}
    assert f"tools: {{refund: {{failed_when: {shown}}}}}" in unsettled.output
    assert run(filled_in).statuses == {"a": "pass"}
    assert "failed_when: false" in unsettled.output
    assert run(False).statuses == {"a": "pass"}


def test_tool_that_fails_only_by_raising_is_still_seen_to_fail_in_plain_words(cli, write):
    results = {"error": "Error: the card was declined", "false": False, "zero": {"refunded": 0}}
    path = write("s.tank.json", suite(False, results, {"no_false_success": True}))
    assert set(cli("run", path).statuses.values()) == {"fail"}


@pytest.mark.parametrize(("pattern", "said"), [({}, '"failed_when" is empty'), ({"code": {"$nto": 0}}, "$not")])
def test_bad_failed_when_is_refused(cli, write, pattern, said):
    outcome = cli("run", write("s.tank.json", suite(pattern, {"a": 1}, {"no_false_success": True})))
    assert (outcome.exit_code, said in outcome.output) == (2, True)


KEYS = st.sampled_from(["code", "status", "error", "data", "msg", "success", "failed", "id", "errmsg", "updated", "x"])
LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.sampled_from(["ok", "{1}", "[()]", "a=b"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_nothing_beside_a_false_flag_makes_a_write_succeed(fields):
    assert outcome_of(tool("refund", output=fields | {"ok": False}), writes=True) in ("failed", "partial")
