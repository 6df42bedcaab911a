"""Running cases through the server: what runs, what is kept, and what a hang or a save does."""

import json
import os
from pathlib import Path

import pytest

from support.model_server import chat_server
from support.workbench import Refused

AGENT = """
    import json, os, time, urllib.request
    from pathlib import Path

    def refund(order):
        with open("ledger.log", "a") as ledger:
            ledger.write(order)
        return "refunded"

    def agent(text):
        if text == "die":
            os._exit(7)
        if text.startswith("hang"):
            Path("pid.log").write_text(str(os.getpid()))
            time.sleep(600)
        if text == "ask":
            body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
            request = urllib.request.Request(os.environ["MODEL_URL"] + "/chat/completions", body, {"Content-Type": "application/json"})
            return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
        return refund("1") if text == "refund" else "Hi"
"""
SUITE = "shop.tank.yaml"


@pytest.fixture
def shop(write):
    def with_cases(**inputs):
        write("shop.py", AGENT)
        cases = [{"id": id, "input": text, "expect": {"matches": "Hi|refunded"}} for id, text in inputs.items()]
        settings = {"agent": "shop:agent", "tools": {"refund": {"effect": "write"}}, "concurrency": 1}
        write(SUITE, json.dumps(settings | {"cases": cases}))

    return with_cases


def run(bench, **choice):
    bench.post("run/start", **choice)
    return bench.until("run", lambda run: run["state"] == "done")


def statuses(bench, run):
    return {each["id"]: each["status"] for each in bench.get("runs/one", run=run["id"])["results"]}


def test_crash_and_bad_requests_are_messages_and_the_next_run_works(shop, workbench, write):
    shop(greets="hello", dies="die")
    write("broken.tank.yaml", "cases: [")
    bench = workbench()
    assert run(bench, files=["broken.tank.yaml"])["problem"]["file"] == "broken.tank.yaml"
    assert run(bench, cases=[[SUITE, "dies"]])["problem"]["code"] == "job_died"
    for route, body, code in [
        ("run/start", {"files": ["../shop.tank.yaml"]}, "outside_project"),
        ("run/start", {"cases": []}, "nothing_chosen"),
        ("run/settings", {"repeat": 0}, "workbench_bad_request"),
        ("search/save", {"search": "..", "finding": "x"}, "run_missing"),
    ]:
        with pytest.raises(Refused) as refusal:
            bench.post(route, **body)
        assert refusal.value.code == code
    assert statuses(bench, run(bench, cases=[[SUITE, "greets"]])) == {"greets": "pass"}


def test_hang_shows_redacted_steps_and_ends_with_stop_and_with_ctrl_c(shop, workbench, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "k8Zq2LmX9vTr4Wn7")
    shop(greets="hello", hangs="hang k8Zq2LmX9vTr4Wn7")
    bench = workbench()
    bench.post("run/start")
    (step,) = bench.until(f"steps/{SUITE}/hangs")
    assert step["input"].startswith("hang ") and "k8Zq" not in json.dumps([step, bench.until("suites")])
    with pytest.raises(Refused) as refusal:
        bench.post("run/start")
    assert refusal.value.code == "run_in_progress"
    bench.post("run/stop")
    stopped = bench.until("run", lambda run: run["state"] == "stopped")
    assert statuses(bench, stopped) == {"greets": "pass", "hangs": "unknown"}

    bench.post("run/start", cases=[[SUITE, "hangs"]])
    bench.until(f"steps/{SUITE}/hangs")
    assert bench.close() == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid.log").read_text()), 0)


def test_save_runs_fresh_code_and_neither_spends_nor_writes_until_allowed(shop, workbench, write, monkeypatch):
    shop(greets="hello", refunds="refund", asks="ask")

    def save(greeting, after):
        write("shop.py", AGENT.replace('"Hi"', f'"{greeting}"'))
        return bench.until("run", lambda run: run["state"] == "done" and run["id"] > after["id"])

    with chat_server(lambda body: "Hi") as model:
        monkeypatch.setenv("MODEL_URL", model.url)
        bench = workbench()
        bench.post("run/settings", on_save=True)
        clicked = run(bench)
        assert set(statuses(bench, clicked).values()) == {"pass"}
        held = save("No", after=clicked)
        assert statuses(bench, held) == {"greets": "fail", "refunds": "fail", "asks": "error"}
        assert (len(model.requests), Path("ledger.log").read_text()) == (1, "1")

        bench.post("run/settings", on_save=True, spend=True, real_writes=True)
        assert set(statuses(bench, save("Hi", after=held)).values()) == {"pass"}
        assert (len(model.requests), Path("ledger.log").read_text()) == (2, "11")


def test_demo_start_shows_its_bug_and_compares_with_a_run_from_the_terminal(workbench, cli):
    bench = workbench()
    bench.post("start/demo")
    with pytest.raises(Refused) as refusal:
        bench.post("start/demo")
    assert refusal.value.code == "init_file_exists"
    before = run(bench)
    assert [id for id, status in statuses(bench, before).items() if status != "pass"] == ["remembers-order"]

    agent = Path("demo_shop.py")
    agent.write_text(agent.read_text("utf-8").replace("[-1:]", "[-20:]").replace("Help", "Be brief. Help"), "utf-8")
    assert cli("run").exit_code == 0
    after, _ = bench.until("history", lambda runs: len(runs) == 2 and runs[0]["passed"])
    assert {each["status"] for each in bench.until("statuses")} == {"pass"}
    both = {"run": after["id"], "baseline": before["id"]}
    comparison = bench.get("runs/comparison", **both)
    (change,) = comparison["prompt_changes"]
    assert (comparison["fixed"], change["part"], len(change["cases"])) == (["remembers-order"], "system", 3)
    case = bench.get("runs/case", suite=SUITE, case="remembers-order", **both)
    assert (case["before"]["status"], case["result"]["status"]) == ("fail", "pass")
    assert b"<!doctype html>" in bench.fetch(bench.address("runs/report", **both))
