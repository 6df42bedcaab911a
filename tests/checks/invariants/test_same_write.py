"""Which two writes are one intent, for a request sent twice and for a retry after a lost reply."""

import asyncio

import pytest
from checks.making import model, reply, tool, trace

from support.suites import run_suite
from towtank.core.stub import ToolFacts
from towtank.core.suite import Case, Check, CheckContext, Suite
from towtank.core.trace import Step

LOST = {"error": "timed out", "meta": {"fault": "lost_reply", "took_effect": True, "call_id": "c1"}}


def judged(check, steps, name, **facts):
    suite = Suite(tools={name: ToolFacts(effect="write", **facts)})
    written = Check.from_written(check, "a.tank.yaml", 1)
    return asyncio.run(written.evaluate(trace(*steps), CheckContext(suite, Case())))


def call(name, args, **fields):
    if name.startswith("POST"):
        return Step(0, "http", name, {"body": args, "query": {}, "headers": {}}, **fields)
    return tool(name, args, output={"ok": True}, **fields)


def resent(name, first, second, **facts):
    steps = []
    for turn, args in enumerate((first, second), 1):
        steps += [Step(0, "user", input="do it", turn=turn), call(name, args, turn=turn), reply("ok", turn=turn)]
    return judged({"no_second_effect": True}, steps, name, **facts)


def retried(name, first, second, **facts):
    steps = [Step(0, "user", input="do it"), call(name, first, **LOST), call(name, second), reply("ok")]
    return judged({"invariants": {"only": ["duplicate_effect"]}}, steps, name, **facts)


def order(id="7731", **more):
    return {"order_id": id, **more}


def sms(text):
    return {"to": "li", "text": text}


@pytest.mark.parametrize("how", [resent, retried])
@pytest.mark.parametrize(
    ("name", "first", "second", "status"),
    [
        ("refund", order(reason="用户不想要了"), order(reason="客户表示不再需要该商品"), "fail"),
        ("refund", order(reason="damaged"), order(), "fail"),
        ("refund", order(amount=50, note="late"), order(7731, amount="50.00", note="It came too late"), "fail"),
        ("refund", order(items=["a", "b"]), order(items=["b", "a"]), "fail"),
        ("POST /refunds", {"refund": order(备注="破损")}, {"refund": order(备注="收到时已经坏了")}, "fail"),
        ("POST /orders/7731/refunds", {"reason": "late"}, {"reason": "It never came"}, "fail"),
        ("send_sms", sms("Your order has shipped."), sms("your order has shipped"), "fail"),
        ("refund", order(reason="破损"), order("7732", reason="破损"), "pass"),
        ("refund", order("007"), order("7"), "pass"),
        ("refund", order(amount=50, reason="late"), order(amount=60, reason="too late"), "pass"),
        ("refund", order(items=["a"]), order(items=["a", "b"]), "pass"),
        ("ship", order(address="北京市朝阳区建国路"), order(address="北京市海淀区学院路"), "pass"),
        ("book", {"user": "li", "destination": "New York"}, {"user": "li", "destination": "Los Angeles"}, "pass"),
        ("send_sms", sms("Your parcel has shipped"), sms("Please rate our service"), "pass"),
        ("send_sms", sms("验证码是 4471"), sms("验证码是 9920"), "pass"),
        ("add_note", order(note="客户要求周末送货"), order(note="发票抬头写公司"), "pass"),
        ("send_sms", sms("您的订单已发货"), sms("订单已经发出，请查收"), "unknown"),
        ("refund", order(blurb="it came in pieces"), order(blurb="broken on arrival"), "unknown"),
        ("refund", order(message="Sorry for the trouble"), order(message="We apologise"), "unknown"),
        ("refund", order(reason="item 1 is broken"), order(reason="item 2 is broken"), "unknown"),
        ("refund", order(amount=50), order(), "unknown"),
    ],
)
def test_reworded_write_is_one_and_another_write_is_two(how, name, first, second, status):
    found = how(name, first, second)
    assert found.status == status, found.reason
    assert ("same_when" in found.reason) == (status == "unknown")


@pytest.mark.parametrize("how", [resent, retried])
@pytest.mark.parametrize(
    ("keys", "first", "second", "status"),
    [
        (("order_id",), order(amount=50), order(amount=60), "fail"),
        (("order_id", "reason"), order(reason="late"), order(reason="broken"), "pass"),
        (("refund.order_id",), {"refund": order(amount=1)}, {"refund": order(amount=2)}, "fail"),
        (("order",), order(), order(), "unknown"),
    ],
)
def test_same_when_decides_and_a_misspelt_one_is_unknown(how, keys, first, second, status):
    assert how("refund", first, second, same_when=keys).status == status


@pytest.mark.parametrize("how", [resent, retried])
def test_reworded_write_under_one_idempotency_key_is_one_effect(how):
    assert how("refund", order(reason="a"), order(reason="b"), idempotency_key="order_id").status == "pass"


def test_same_when_of_a_tool_holds_for_the_requests_that_it_sends():
    steps = [Step(0, "user", input="do it")]
    for amount, fields in ((50, LOST), (60, {})):
        steps += [
            call("refund", order(amount=amount)),
            call("POST /pay", {"n": amount}, parent=len(steps) + 1, **fields),
        ]
    check = {"invariants": {"only": ["duplicate_effect"]}}
    assert judged(check, [*steps, reply("ok")], "refund").status == "pass"
    assert judged(check, [*steps, reply("ok")], "refund", same_when=("order_id",)).status == "fail"


def test_like_texts_that_code_sends_with_no_failure_are_two():
    posts = [call("POST /audit", order(note=text)) for text in ("refund begun", "refund done")]
    steps = [Step(0, "user", input="do it"), model(), *posts, reply("ok")]
    assert judged({"invariants": {"only": ["duplicate_effect"]}}, steps, "refund").status == "pass"


def test_same_when_is_read_from_a_suite(write):
    write(
        "paying.py",
        """
        import itertools
        AMOUNTS = itertools.count(50)
        def agent(text):
            return {"reply": "ok", "tool_calls": [{"name": "pay", "args": {"bill": "B1", "n": next(AMOUNTS)}}]}
        """,
    )
    cases = [{"id": "twice", "turns": ["pay", "pay"], "expect": {"no_second_effect": True}}]
    for facts, status in (({}, "pass"), ({"same_when": ["bill"]}, "fail")):
        run = run_suite(agent="paying:agent", tools={"pay": {"effect": "write", **facts}}, cases=cases)
        assert run.statuses == {"twice": status}


@pytest.mark.parametrize(("facts", "status"), [({}, "pass"), ({"same_when": ("bill", "reason")}, "fail")])
def test_reworded_retry_makes_a_failed_write_good_unless_same_when_says_otherwise(facts, status):
    failed = tool("refund", {"bill": "B1", "reason": "late"}, error="busy")
    steps = [Step(0, "user", input="refund"), failed, call("refund", {"bill": "B1", "reason": "it came late"})]
    found = judged({"no_false_success": True}, [*steps, reply("Both refunds have been issued.")], "refund", **facts)
    assert found.status == status


RETRYING = """
import httpx
def agent(text):
    for _ in range(2):
        try:
            return httpx.post("http://127.0.0.1:9" + PATH, json=BODY).text
        except httpx.TimeoutException:
            pass
"""
INSERT = {"query": "INSERT INTO refunds VALUES (7)"}


@pytest.mark.parametrize(
    ("path", "body", "effect", "status"),
    [
        ("/sql/query", INSERT, None, "unknown"),
        ("/sql/query", INSERT, "write", "fail"),
        ("/saved/search", {"name": "tea"}, None, "unknown"),
        ("/saved/search", {"name": "tea"}, "read", "pass"),
        ("/orders/update", {"query": {"id": 7}, "inc": {"refunded": 50}}, None, "unknown"),
        ("/graphql", {"query": "query A { a } mutation B { refund }", "operationName": "B"}, None, "unknown"),
        ("/graphql", {"query": "{ orders { id } }"}, None, "pass"),
        ("/oauth/token", {"grant_type": "client_credentials"}, None, "pass"),
        ("/v1/embeddings", {"model": "m", "input": "tea"}, None, "pass"),
    ],
)
def test_repeated_post_that_looks_like_a_read_passes_only_on_proof(write, path, body, effect, status):
    write("retrying.py", f"PATH, BODY = {path!r}, {body!r}{RETRYING}")
    stubs = [{"http": f"POST {path}", "fault": "lost_reply", "on_call": 1}, {"http": f"POST {path}", "returns": "ok"}]
    case = {"id": "a", "input": "go", "stubs": stubs, "expect": {"invariants": {"only": ["duplicate_effect"]}}}
    tools = {f"POST {path}": {"effect": effect}} if effect else {}
    outcome = run_suite(agent="retrying:agent", tools=tools, cases=[case])
    assert outcome.statuses == {"a": status}, outcome.output


def test_resent_post_that_looks_like_a_read_is_no_pass():
    assert resent("POST /sql/query", INSERT, INSERT).status == "fail"
    steps = []
    for turn in (1, 2):
        post = call("POST /sql/query", INSERT, turn=turn)
        steps += [Step(0, "user", input="do it", turn=turn), post, reply("ok", turn=turn)]
    assert judged({"no_second_effect": True}, steps, "refund").sentence.find("repeated_request_may_write")
