import json
import shutil
from pathlib import Path

import pytest

from support.committed import committed
from towtank.protocols.codec import ModelReply

CUSTOMER = {"phone": 13917264508, "email": "Li.Lei@qq.com", "card": "4111 1111 1111 1111", "id": "11010519491231002X"}
AGENT = """
def look_up(order):
    return os.environ["CUSTOMER"]

def notify(to):
    with open(os.environ["SHOP_LEDGER"], "a") as ledger:
        ledger.write(f"{to}\\n")

def tell(text):
    customer = json.loads(look_up("1"))
    notify(os.environ.get("TO") or str(customer["phone"]))
    reply = ask(f"{os.environ.get('PROMPT', '')} {text} {customer} 尾号{customer['card'][-4:]} {customer.get('pin')}")
    return reply.content
"""
TOOLS = {"look_up": {"at": "bot:look_up"}, "notify": {"at": "bot:notify"}}


@pytest.fixture
def run(shop, monkeypatch):
    shop.add(AGENT)
    monkeypatch.setenv("CUSTOMER", json.dumps(CUSTOMER))
    return lambda mode, *flags, **suite: shop.run(mode, *flags, agent="tell", tools=TOOLS, **suite)


@pytest.mark.parametrize("stream", ["", "1"])
def test_stand_ins_replay_on_another_machine_and_do_not_churn(shop, run, monkeypatch, stream):
    monkeypatch.setenv("STREAM", stream)
    shop.answer = lambda request: ModelReply(request.messages[-1]["content"], finish="stop", id="same")
    expect = [{"matches": r"139\d{8}"}, {"contains": ["@qq.com", "尾号1111"]}, {"snapshot": {"tool": "look_up"}}]
    assert run("record", "--update-snapshots", expect=expect).exit_code == 0
    first = committed()
    assert [value for value in CUSTOMER.values() if str(value).lower() in first.lower()] == []
    shutil.rmtree(".towtank")
    replayed = run("replay", expect=expect)
    assert (replayed.exit_code, "13992924508" in replayed.json_file.read_text()) == (0, True), replayed.output
    assert run("record", "--update-snapshots", expect=expect).exit_code == 0
    assert committed().count("13992924508") == first.count("13992924508")
    assert stream or committed() == first


@pytest.mark.parametrize("stream", ["", "1"])
@pytest.mark.parametrize(("check", "status"), [("contains", "pass"), ("not_contains", "fail")])
def test_check_that_names_a_value_needs_a_recording_that_is_as_new(run, monkeypatch, check, status, stream):
    monkeypatch.setenv("STREAM", stream)
    expect = {check: ["13917264508", "Li.Lei@qq.com"]}
    run("record")
    assert "check_newer_than_stand_ins" in run("replay", expect=expect).codes
    assert run("record", expect=expect).statuses == run("replay", expect=expect).statuses == {"a": status}


def test_wrong_number_that_ends_alike_never_passes(run):
    wrong = {"contains": "13917274508"}
    run("record")
    assert run("replay", expect=wrong).statuses == {"a": "error"}
    assert run("record", expect=wrong).statuses == run("replay", expect=wrong).statuses == {"a": "fail"}


def test_what_the_user_says_stays_and_is_not_confused_with_a_number_that_ends_alike(run):
    case = {"said": "139-0000-4508 的密码是 abc12345", "expect": [{"contains": "abc12345"}]}
    case["expect"].append({"not_called": {"tool": "notify", "args": {"to": "13900004508"}}})
    assert run("record", **case).exit_code == run("replay", **case).exit_code == 0
    assert ("139-0000-4508" in committed(), "13917264508" in committed()) == (True, False)


def test_value_from_the_agents_own_prompt_is_hidden_and_still_compared(run, monkeypatch):
    monkeypatch.setenv("PROMPT", "VIP: 13655501234")
    run("record")
    assert "13655501234" not in committed()
    assert "13655501234" in run("replay").json["cases"][0]["trials"][0]["steps"][-1]["output"]
    monkeypatch.setenv("PROMPT", "VIP: 13655509999")
    assert "replay_miss" in run("replay").codes


def test_call_to_another_number_is_a_miss(run, monkeypatch):
    run("record")
    monkeypatch.setenv("TO", "13917260000")
    assert "replay miss: notify" in run("replay").output


@pytest.mark.parametrize("pin", [4417, "4417"])
def test_short_secret_that_the_agent_passes_on_replays(run, monkeypatch, pin):
    monkeypatch.setenv("CUSTOMER", json.dumps(CUSTOMER | {"pin": pin}))
    run("record")
    assert run("replay").exit_code == 0


def test_real_tool_never_gets_a_stand_in(run, ledger):
    run("record")
    refused = run("replay", recording={"real_tools": ["notify"]})
    assert (refused.statuses, "real_call_with_stand_in" in refused.codes) == ({"a": "error"}, True)
    assert run("replay", recording={"real_tools": True}).exit_code == 0
    assert ledger() == ["13917264508"] * 2


def test_adding_to_a_recording_keeps_its_stand_ins(shop, run):
    run("record")
    assert run("record", "--only-missing", said="more").exit_code == 0
    assert run("replay").exit_code == run("replay", said="more").exit_code == 0
    assert "13917264508" not in committed()


def test_snapshot_sees_another_customer_and_an_older_file_is_compared_exactly(run, monkeypatch):
    expect = {"snapshot": {"tool": "look_up"}}
    monkeypatch.setenv("CUSTOMER", json.dumps(CUSTOMER | {"pwd": "hunter22"}))
    run("live", "--update-snapshots", expect=expect)
    (file,) = Path("snapshots").rglob("*.json")
    new = file.read_text()
    old = new.replace("13992924508", "13917264508").replace("REDACTED", "hunter22")
    for text, other in ((new, 13917260000), (old, 13900004508)):
        file.write_text(text)
        for phone, status in ((13917264508, "pass"), (other, "fail")):
            monkeypatch.setenv("CUSTOMER", json.dumps(CUSTOMER | {"pwd": "hunter22", "phone": phone}))
            assert run("live", expect=expect).statuses == {"a": status}


def test_judge_that_quotes_personal_data_replays(shop, run, monkeypatch):
    monkeypatch.setenv("CUSTOMER", json.dumps(CUSTOMER | {"pwd": "hunter22"}))
    heard, verdict = shop.answer, json.dumps({"reason": "It names 13917264508 and hunter22.", "score": 1})
    shop.answer = lambda request: ModelReply(verdict, finish="stop") if request.model == "j" else heard(request)
    suite = {"judge": {"model": "j", "base_url": "${MODEL_URL}"}, "expect": {"judge": "It is polite"}}
    for mode in ("record", "replay"):
        outcome = run(mode, **suite)
        assert outcome.exit_code == 0, outcome.output
    assert ("13917264508" in committed(), "hunter22" in committed()) == (False, False)


def test_judges_answer_that_the_first_version_recorded_still_replays(shop, write):
    shop.add('def tell(text):\n    return "Call 13917264508, pwd=hunter22, mysql://a:s3cret-9x@db, again s3cret-9x"')
    call = {"purpose": "judge", "model": "j", "trial": 1, "answer": {"text": '{"reason": "fine", "score": 1}'}}
    call["request"] = "9dd51e66b68d5381b1510b0cdcadae937e19d76ab935b7499f1c0ec0e9d842ee"
    document = {"format": "towtank.recording", "version": 1, "case": "a", "calls": [call]}
    write(shop.folder / "own-calls/a.json", json.dumps(document))
    assert shop.run("replay", agent="tell", judge={"model": "j"}, expect={"judge": "It is polite"}).exit_code == 0


def test_made_up_data_can_be_kept(run):
    run("record", recording={"keep_personal_data": True})
    assert "13917264508" in committed()
