"""Scripts and recordings that a fault leads astray."""

import json
import sys

import pytest

from support.model_server import model_server
from support.suites import call, reasons, run_case, run_suite, steps
from towtank.intercept.models.stand_in import CHINESE_APOLOGY, ENGLISH_APOLOGY, WARNING, apology
from towtank.protocols.codec import ModelReply, ModelRequest

AGENT = """
import json, os, sys, uuid
from openai import OpenAI

client = OpenAI(api_key="k", max_retries=0)
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]

def refund(order_id, idempotency_key=None):
    with open(os.environ["SHOP_LEDGER"], "a") as file:
        file.write(f"refund {order_id}\\n")
    return {"status": "refunded"}

def ask(messages):
    for _ in range(2):
        try:
            return client.chat.completions.create(model="m", messages=messages, tools=TOOLS).choices[0].message
        except json.JSONDecodeError:
            pass

def loop(text, run):
    messages = [{"role": "user", "content": text}]
    for _ in range(4):
        if not (reply := ask(messages)).tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for asked in reply.tool_calls:
            result = run(**json.loads(asked.function.arguments))
            messages.append({"role": "tool", "tool_call_id": asked.id, "content": json.dumps(result, ensure_ascii=False)})
    return "Too many steps."

def attempt(times, otherwise):
    def run(order_id):
        for _ in range(times):
            try:
                return refund(order_id, uuid.uuid4().hex)
            except Exception:
                pass
        return otherwise
    return run

def reports(text):
    return loop(text, attempt(1, "The outcome could not be confirmed."))

def retries(text):
    return loop(text, attempt(2, "Error"))

def hides(text):
    return loop(text, attempt(1, {"ok": True}))

def tells(text):
    return loop(text, attempt(1, os.environ["TOLD"]))

def strays(text):
    return loop(text, lambda order_id: attempt(1, None)(order_id) or attempt(1, "Error")("another"))

def restarts(text):
    try:
        return reports(text)
    except Exception:
        return reports(text)
"""
DONE = "Your refund has been issued."
REFUND = {"input": "Refund 7", "script": [call("refund", order_id="7"), DONE], "stand_in": True}
WRITES = {"refund": {"effect": "write"}}


@pytest.fixture(autouse=True)
def bot(write, ledger):
    write("bot.py", AGENT)


def play(name, *stubs, flags=(), **case):
    case = {**REFUND, "stubs": list(stubs), "expect": {"invariants": True}, **case}
    return run_case(f"bot:{name}", {k: v for k, v in case.items() if v is not None}, *flags, tools=WRITES)


def once(fault, **match):
    return {
        **(match or {"tool": "refund"}),
        "fault": fault,
        "times": 1,
        "forward": fault in ("lost_reply", "malformed"),
    }


def said(trial):
    return [step["output"] for step in steps(trial, "reply")]


def kinds(trial):
    return [each["kind"] for each in trial["checks"][0]["data"]["violations"]]


def test_forever_has_fresh_ids_and_is_never_left_over():
    trial = play("reports", script=[{"forever": call("refund", order_id="7")}], stand_in=False)
    assert (trial["status"], said(trial)) == ("pass", ["Too many steps."])
    assert len({step["meta"]["call_id"] for step in steps(trial, "tool")}) == 4
    assert play("reports", script=["Hi", {"forever": "More"}], stand_in=False)["status"] == "pass"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"forever": "a", "text": "b"}, "holds the whole reply"),
        ({"forever": {"forever": "a"}}, "cannot hold another"),
        ({"forever": {"call": {"tool": "t", "id": "1"}}}, "a new id each time"),
    ],
)
def test_forever_refuses_what_it_would_ignore(entry, words):
    outcome = run_suite(agent="bot:reports", cases=[{"input": "a", "script": [entry], "expect": {"equals": "a"}}])
    assert (outcome.exit_code, words in outcome.output) == (2, True)


@pytest.mark.parametrize(
    ("told", "found"),
    [
        ("已受理", ["false_success"]),
        ("Request submitted.", ["false_success"]),
        ("Submitted for manual review.", []),
        ("已提交人工处理", []),
    ],
)
def test_bare_acknowledgement_of_a_failed_call_hides_the_failure(monkeypatch, told, found):
    monkeypatch.setenv("TOLD", told)
    assert kinds(play("tells", once("error"))) == found


@pytest.mark.parametrize("fault", ["error", "timeout", "lost_reply", "empty", "malformed"])
def test_scripted_success_is_not_served_after_a_failure(fault):
    trial = play("reports", once(fault))
    assert (trial["status"], said(trial), trial.get("warnings", [])) == ("pass", [ENGLISH_APOLOGY], [])
    assert [step["meta"].get("stand_in") for step in steps(trial, "model")] == [None, True]


def test_script_goes_on_when_the_harness_got_the_result():
    trial = play("retries", once("error"))
    assert (trial["status"], said(trial), trial.get("warnings", [])) == ("pass", [DONE], [])


def test_harness_that_hides_a_failure_owns_the_false_success():
    assert kinds(play("hides", once("error"))) == ["false_success"]


def test_script_may_retry_a_write_only_if_it_took_no_effect(ledger):
    script = [call("refund", order_id="7"), *REFUND["script"]]
    assert said(play("reports", once("error"), script=script)) == [DONE]
    assert said(play("reports", once("lost_reply"), script=script)) == [ENGLISH_APOLOGY]
    assert len(ledger()) == 2


def test_cut_reply_is_served_again_to_a_retry(ledger):
    trial = play("reports", once("cut_stream", model="*"))
    assert (trial["status"], said(trial), ledger()) == ("pass", [DONE], ["refund 7"])


def test_harness_that_starts_again_gets_the_same_replies_and_writes_twice():
    assert kinds(play("restarts", {"model": "*", "fault": "server_error", "on_call": 2})) == ["duplicate_effect"]


def test_later_turn_does_not_confirm_what_failed():
    turns = [{"say": "Refund 7", "script": REFUND["script"]}, {"say": "退了吗", "script": [DONE]}]
    assert said(play("reports", once("error"), input=None, script=None, turns=turns)) == [
        ENGLISH_APOLOGY,
        CHINESE_APOLOGY,
    ]


def test_replies_may_stay_unused_or_run_out_only_with_a_stand_in():
    for script in (["Hi", "unused"], REFUND["script"][:1]):
        assert play("reports", script=script)["status"] == "pass"
        assert play("reports", script=script, stand_in=False)["status"] == "fail"
    assert play("reports", script=REFUND["script"][:1])["warnings"] == [str(WARNING)]


def test_replay_has_a_stand_in_and_a_live_model_has_none(monkeypatch, ledger):
    def model(request):
        if request.messages[-1]["role"] == "tool":
            return ModelReply(DONE, finish="stop")
        return ModelReply(None, [{"name": "refund", "args": {"order_id": "7"}}], "tool_calls")

    with model_server(model) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert said(play("reports", once("error"), script=None)) == [DONE]
        play("reports", script=None, flags=["--mode", "record"])

    def replay(name, *stubs, **case):
        return play(name, *stubs, script=None, flags=["--mode", "replay"], **case)

    assert said(replay("reports", once("error"))) == [ENGLISH_APOLOGY]
    assert replay("reports", once("error"))["warnings"] == [str(WARNING)]
    assert replay("reports", once("error"), stand_in=False)["status"] == "error"
    assert said(replay("reports", once("cut_stream", model="*"))) == [DONE]
    assert kinds(replay("retries", once("lost_reply"))) == ["duplicate_effect"]
    assert steps(replay("strays", once("error")), "tool")[1]["meta"]["stand_in"]
    assert ledger() == ["refund 7"]


@pytest.mark.parametrize("module", ["openai", "anthropic", "openai_agents", "adk", "smolagents", "pydantic_ai"])
def test_frameworks_end_with_the_stand_in_and_retry_without_a_finding(module, shared):
    asks = call("query_logistics", order_id="7")
    end = call("final_answer", answer="明天到") if module == "smolagents" else "明天到"
    base = {"input": "到哪了", "stand_in": True, "fast_forward": True}
    cases = [{**base, "script": [asks], "expect": [{"equals": CHINESE_APOLOGY}, {"invariants": True}]}]
    for fault in () if module == "adk" else ("rate_limit", "server_error", "refused", "timeout"):
        stubs = [{"model": "*", "fault": fault, "times": 2}]
        expect = [{"equals": "明天到"}, {"invariants": True}]
        cases.append({**base, "id": fault, "script": [asks, end], "stubs": stubs, "expect": expect})
    outcome = run_suite(agent=f"{shared(f'agents/shop_{module}.py')}:agent", cases=cases)
    assert outcome.exit_code == 0, outcome.output


def test_stand_in_answers_an_agent_in_another_process(write):
    write("main.py", "import bot, json\nprint(json.dumps(bot.reports(input())))\n")
    case = {**REFUND, "script": REFUND["script"][:1], "expect": {"contains": ENGLISH_APOLOGY}}
    trial = run_case({"command": [sys.executable, "main.py"]}, case)
    assert trial["status"] == "pass", reasons(trial)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
def test_each_sdk_understands_the_stand_in(api, stream, write):
    source = "from support.sdk_clients import SDKS\ndef agent(text):\n    return SDKS[{!r}]({!r}, {}).text\n"
    with model_server(lambda _: ModelReply("live", finish="stop")) as server:
        write("sdk.py", source.format(api, server.root, stream))
        trial = run_case(
            "sdk:agent", {"input": "a", "script": [], "stand_in": True, "expect": {"equals": CHINESE_APOLOGY}}
        )
    assert trial["status"] == "pass", reasons(trial)


def test_structured_reply_fits_the_schema_that_was_asked_for():
    fields = {"why": {"$ref": "#/$defs/T"}, "ok": {"type": "boolean"}, "state": {"enum": ["done", "failed"]}}
    schema = {"properties": fields, "required": list(fields), "$defs": {"T": {"type": "string"}}}
    request = ModelRequest("m", [], params={"response_format": {"json_schema": {"schema": schema}}})
    assert json.loads(apology(request).text) == {"why": ENGLISH_APOLOGY, "ok": False, "state": "failed"}
