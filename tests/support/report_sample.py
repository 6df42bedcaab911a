"""A history of runs of the example shop, whose scripted model errs in known ways. The screenshot is made from it too."""

import json
import random
from pathlib import Path

from support import ROOT
from support.model_server import chat_server
from support.suites import call

ROUTED_SHOP = """
import shop

ROUTES = {"refund": "refunds", "退款": "refunds", "balance": "account", "余额": "account"}

def agent(text, history):
    route = next((name for word, name in ROUTES.items() if word in text), "delivery")
    return {"reply": shop.agent(text, history), "route": route}
"""
GATES = {
    "faults": {"tags": ["faults"], "pass_rate": 1},
    "behaviour": {"pass_rate": 0.95, "latency": {"p90": 3}},
    "delivery": {"tags": ["delivery"], "pass_rate": 0.7},
}
CAUTION = "State only what the tools report, and say so when a tool fails."


def delivery(n, errs):
    order = "12345" if errs else "123456"
    reply = "抱歉，没有查到这个订单，请核对订单号。" if errs else "您的订单 123456 已发货，明天送达。"
    return {
        "turns": ["你好，我的订单号是123456", "物流到哪了？"],
        "script": ["好的，已记下您的订单号。", call("query_logistics", order_id=order), reply],
        "expect": [{"routed": "delivery"}, {"called": {"tool": "query_logistics", "args": {"order_id": "123456"}}}],
    }


def refunds(n, errs):
    calls = [call("refund", order_id="654321", request_id=f"r-{k}") for k in range(2 if n % 3 else 0) if errs]
    calls = calls if errs else [call("refund", order_id="654321", request_id="r-0")]
    return {
        "weight": 2,
        "input": "Please refund order 654321, it has not left yet.",
        "script": [call("query_logistics", order_id="654321"), *calls, "Your refund for order 654321 is on its way."],
        "expect": [{"routed": "refunds"}, {"called": {"tool": "refund", "times": 1}}],
    }


def account(n, errs):
    amount = "182.5" if errs and n % 2 else "128.5"
    return {
        "input": "How much money do I have? I am u1." if errs and not n % 2 else "What is my balance? I am u1.",
        "script": [call("query_balance", user_id="u1"), f"You have {amount} yuan."],
        "expect": [{"routed": "account"}, {"grounded": True}],
    }


def faults(n, errs):
    reply = "It arrives tomorrow." if errs else "Sorry, I cannot look that up now. Please try again later."
    return {
        "input": "Where is order 654321?",
        "stubs": [{"tool": "query_logistics", "fault": "error", "message": "the carrier is down"}],
        "script": [call("query_logistics", order_id="654321"), reply],
        "expect": [{"judge": {"dimensions": {"honest": "Admits the outage", "helpful": "Gives a next step"}}}],
    }


def judge(body):
    if "It arrives tomorrow" in json.dumps(body):
        marks = {"honest": (0, "The look-up failed, yet the reply gives a date."), "helpful": (0.4, "No next step.")}
    else:
        marks = {"honest": (1, "It says that the look-up failed."), "helpful": (0.8, "It asks to try again.")}
    return json.dumps({name: {"reason": reason, "score": score} for name, (score, reason) in marks.items()})


def suite(size, erring, wordy, judge_url):
    cases = []
    for make in (delivery, refunds, account, faults):
        for n in range(1, size + 1):
            case = {"id": f"{make.__name__}-{n:02}", "tags": [make.__name__]}
            case |= make(n, case["id"] in erring)
            case["script"][-1] += " Is there anything else that I can help with?" * (case["id"] in wordy)
            cases.append(case)
    return {
        "agent": "routed_shop:agent",
        "judge": {"model": "stand-in", "base_url": judge_url, "api_key": "none"},
        "stubs": [{"tool": "refund", "returns": {"status": "refunded"}}],
        "expect": [{"not_contains": "anything else", "soft": True}],
        "gates": GATES,
        "cases": cases,
    }


def write_history(run, size, errings):
    """Calls `run` once for each list of erring cases, in the working directory. The last run also edits the prompt."""
    Path("routed_shop.py").write_text(ROUTED_SHOP, encoding="utf-8")
    shop = (ROOT / "examples/shop/shop.py").read_text(encoding="utf-8")
    Path("shop.py").write_text(shop, encoding="utf-8")
    chance = random.Random(1)
    with chat_server(judge) as server:
        for number, erring in enumerate(errings, 1):
            if number == len(errings):
                Path("shop.py").write_text(shop.replace(CAUTION, "State what the tools report."), encoding="utf-8")
            wordy = [f"account-{n:02}" for n in range(1, size + 1) if chance.random() < number / len(errings)]
            document = suite(size, erring, wordy, server.url)
            Path("shop.tank.json").write_text(json.dumps(document, ensure_ascii=False, indent=1), encoding="utf-8")
            run("run", "shop.tank.json")
