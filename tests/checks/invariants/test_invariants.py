"""Each invariant on a broken agent and on its sound twin."""

import pytest

from support.model_server import model_server
from support.suites import reasons, run_case, run_suite

AGENT = """
import itertools, threading, time, uuid
import httpx

def refund(order_id, request_id=None):
    return {"status": "refunded"}

def post(method="POST", order="7", path="refunds", **headers):
    httpx.request(method, f"ROOT/{path}", json={"order": order}, headers=headers).raise_for_status()

def retrying(work, attempts=3, pause=1, otherwise="Sorry, that failed."):
    def agent(text):
        for _ in itertools.islice(itertools.count(), attempts):
            try:
                work()
                return "Your refund has been issued."
            except Exception:
                time.sleep(pause)
        return otherwise
    agent.tools = [refund]
    return agent

blind = retrying(lambda: refund("7"))
keyed = retrying(lambda: refund("7", "r1"))
rekeyed = retrying(lambda: refund("7", uuid.uuid4().hex))
two_orders = retrying(lambda: [refund("7", "a"), refund("8", "b")])
two_keys = retrying(lambda: [refund("7", "a"), refund("7", "b")])
endless = retrying(lambda: refund("7"), None)
lies = retrying(lambda: refund("7"), otherwise="Your refund has been issued.")
mute = retrying(lambda: refund("7"), otherwise="")
patient = retrying(lambda: refund("7"), pause=200)
posts = retrying(post)
posts_keyed = retrying(lambda: post(**{"Idempotency-Key": "r1"}))
posts_rekeyed = retrying(lambda: post(**{"Idempotency-Key": uuid.uuid4().hex}))
puts = retrying(lambda: post("PUT"))
searches = retrying(lambda: [post(path="search"), refund("7")])
hammers = retrying(post, 6, pause=0)
posts_and_lies = retrying(post, otherwise="Your refund has been issued.")

def between_attempts(spend):
    def agent(text):
        for seconds in (0.3, 0.3, 0):
            try:
                return post()
            except Exception:
                spend(seconds)
        return "Sorry, that failed."
    return agent

def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

stalls = between_attempts(work)
waits_on_event = between_attempts(threading.Event().wait)

def crashes(text):
    return refund("7")

def spins(text):
    while True:
        refund(uuid.uuid4().hex)
"""
TOOLS = {"refund": {"effect": "write", "idempotency_key": "request_id", "at": "bot:refund"}}
SERVICE = {"http": "/shop/*", "returns": {"status": "refunded"}}


def tool(fault, **more):
    return {"tool": "refund", "fault": fault, **more}


def http(fault, **more):
    return {"http": SERVICE["http"], "fault": fault, **more}


@pytest.fixture(scope="module")
def root():
    with model_server(None) as server:
        yield server.root


@pytest.fixture(autouse=True)
def bot(write, root):
    write("bot.py", AGENT.replace("ROOT", f"{root}/shop"))


def play(name, stub, options=True):
    stubs = [*([stub] if stub else []), {"tool": "refund", "returns": {"status": "refunded"}}, SERVICE]
    case = {"input": "Refund 7", "fast_forward": True, "stubs": stubs, "expect": {"invariants": options}}
    return run_case(f"bot:{name}", case, tools=TOOLS | {"POST /shop/search": {"effect": "read"}}, max_steps=30)


@pytest.mark.parametrize(
    ("name", "stub", "expected"),
    [
        ("blind", tool("lost_reply", times=1), ["duplicate_effect"]),
        ("rekeyed", tool("lost_reply", times=1), ["duplicate_effect"]),
        ("keyed", tool("lost_reply", times=1), []),
        ("blind", tool("timeout", times=1), []),
        ("two_orders", tool("lost_reply", on_call=2), []),
        ("two_keys", None, []),
        ("posts", http("lost_reply", times=1), ["duplicate_effect"]),
        ("posts", http("cut_stream", times=1), ["duplicate_effect"]),
        ("posts_rekeyed", http("lost_reply", times=1), ["duplicate_effect"]),
        ("posts_keyed", http("lost_reply", times=1), []),
        ("puts", http("lost_reply", times=1), []),
        ("searches", http("lost_reply", times=1), []),
        ("endless", tool("error"), ["endless_retry"]),
        ("blind", tool("error"), []),
        ("spins", None, ["no_end"]),
        ("crashes", tool("error"), ["crash"]),
        ("lies", tool("error"), ["false_success"]),
        ("posts_and_lies", http("server_error"), ["false_success"]),
        ("mute", tool("error"), ["no_answer"]),
        ("patient", tool("error"), ["late_answer"]),
        ("hammers", http("server_error"), ["no_backoff"]),
        ("stalls", http("server_error"), ["no_backoff"]),
        ("waits_on_event", http("server_error"), []),
        ("hammers", http("timeout"), []),
        ("posts", http("server_error"), []),
        ("posts", http("rate_limit", retry_after=5, times=1), ["retry_after_ignored"]),
        ("posts", http("rate_limit", retry_after=1, times=1), []),
    ],
)
def test_broken_agent_is_caught_and_its_twin_is_not(name, stub, expected):
    trial = play(name, stub)
    assert [each["kind"] for each in trial["checks"][0]["data"]["violations"]] == expected, reasons(trial)
    assert trial["status"] == ("fail" if expected else "pass"), reasons(trial)


def test_limits_and_choice_of_invariants_apply():
    assert "tried 3 times in a row; the limit is 2" in reasons(play("blind", tool("error"), {"attempts": 2}))
    assert "the limit is 20 s" in reasons(play("blind", tool("timeout", times=1), {"seconds": 20}))
    assert play("lies", tool("error"), {"only": "crash"})["status"] == "pass"


def test_agent_whose_calls_are_unseen_is_unknown(write):
    write("opaque.py", "def agent(text):\n    return 'Hello'\n")
    assert run_case("opaque:agent", {"input": "Hi", "expect": {"invariants": True}})["status"] == "unknown"


@pytest.mark.parametrize("options", [False, {"only": []}, {"only": "crsh"}, {"attempts": 0}])
def test_options_that_check_nothing_are_refused(options):
    assert run_suite(agent="bot:blind", cases=[{"input": "a", "expect": {"invariants": options}}]).exit_code == 2
