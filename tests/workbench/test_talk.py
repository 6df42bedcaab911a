import json

import pytest

from support.talk_agents import BLOCKING, CASES, SUITE
from support.workbench import Refused

FILE = "desk.tank.yaml"


@pytest.fixture
def desk(write, ledger):
    write("desk.py", BLOCKING)
    write(FILE, SUITE + CASES)


def reaches(bench, talk, state, steps=0):
    return bench.until(f"talk/{talk}", lambda now: now["state"] == state and len(now["trace"]["steps"]) >= steps)


def refusal(bench, route, **body):
    with pytest.raises(Refused) as raised:
        bench.post(route, **body)
    return raised.value.code


def test_talk_is_redacted_outlives_the_server_and_goes_on(desk, workbench, ledger, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-" + "a1B2" * 8)
    bench = workbench()
    talk = bench.post("talk/start", suite=FILE)["talk"]
    reaches(bench, talk, "ready")
    bench.post("talk/say", talk=talk, text=f"Refund with {secret}")
    reaches(bench, talk, "waiting")
    assert refusal(bench, "talk/say", talk=talk, text="Again") == "talk_is_busy"
    assert refusal(bench, "talk/answer", talk=talk, step=2, decision={}) == "reply_empty"
    assert refusal(bench, "talk/answer", talk=talk, step=1, decision={"text": ""}) == "talk_not_waiting"
    bench.post("talk/answer", talk=talk, step=2, decision={"calls": [{"name": "refund", "args": {"order_id": "1"}}]})
    assert secret not in json.dumps(reaches(bench, talk, "waiting", steps=3))
    bench.close()
    [stored] = (tmp_path / ".towtank/workbench/talks").iterdir()
    assert secret not in stored.read_text(encoding="utf-8")
    stored.with_name("damaged.json").write_text("{", encoding="utf-8")

    bench = workbench()
    assert [(each["id"], each["state"]) for each in bench.get("talk/list")] == [(talk, "ended")]
    again = bench.post("talk/start", suite=FILE, origin={"talk": talk})["talk"]
    assert [question["step"] for question in reaches(bench, again, "waiting")["questions"]] == [3]
    bench.post("talk/remove", talk=again)
    assert ([each["id"] for each in bench.get("talk/list")], ledger()) == ([talk], [])
    assert refusal(bench, "talk/end", talk=again) == "talk_missing"


def test_stored_trial_and_log_are_forked_and_a_broken_agent_is_a_message(cli, desk, workbench, write, ledger, tmp_path):
    cli("run", FILE)
    [run] = (tmp_path / ".towtank/runs").iterdir()
    ran, bench = ledger(), workbench()
    origin = {"run": run.name, "suite": FILE, "case": "refunds", "step": 6}
    fork = reaches(bench, bench.post("talk/start", suite=FILE, origin=origin)["talk"], "waiting")
    assert (fork["questions"][0]["text"], fork["departures"], ledger()) == ("Refunded.", [], ran)
    assert refusal(bench, "talk/start", suite=FILE, origin=origin | {"trial": 2}) == "fork_no_trial"

    write("logs/day.jsonl", '{"input": "Hello", "output": "Hi"}\n{"input": "Refund it", "output": "No"}\n')
    assert bench.get("talk/logs") == ["logs/day.jsonl"]
    [entry] = bench.get("talk/log", log="logs/day.jsonl", keyword="refund")
    origin = {"log": "logs/day.jsonl", "entry": entry["id"], "step": 2}
    fork = reaches(bench, bench.post("talk/start", suite=FILE, origin=origin)["talk"], "waiting")
    assert fork["questions"][0]["text"] == "No"
    assert refusal(bench, "talk/start", suite=FILE, origin=origin | {"entry": "none"}) == "fork_no_entry"
    assert refusal(bench, "talk/start", suite=FILE, origin=origin | {"log": "../day.jsonl"}) == "outside_project"

    write("desk.py", "import os\n\ndef agent(text):\n    os._exit(3)\n\ndef look_up(): ...\n")
    write(FILE, SUITE)
    talk = bench.post("talk/start", suite=FILE)["talk"]
    reaches(bench, talk, "ready")
    bench.post("talk/say", talk=talk, text="Hi")
    assert [problem["code"] for problem in reaches(bench, talk, "ended")["problems"]] == ["job_died"]
