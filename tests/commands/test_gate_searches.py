import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.model_server import model_server
from support.suites import run_suite
from towtank.commands.gate_searches import GateSearch
from towtank.protocols.codec import ModelReply

AGENT = """
import pathlib

def track(order):
    return "shipped"

def refund(order):
    with pathlib.Path("ledger.txt").open("a") as ledger:
        ledger.write("x")
    return "refunded"

def agent(text):
    return (refund if "refund" in text else track)(text)
"""
CASES = [
    {"id": "tracks", "input": "order 1001", "expect": {"contains": "shipped"}},
    {"id": "refunds", "input": "refund 1002", "expect": {"contains": "refunded"}},
]
TOOLS = {"track": {"effect": "read"}, "refund": {"effect": "write"}}
LOAD = {"duration": 0.05, "concurrency": 2}
RACE = {"orders": 4, "only": "sessions"}


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("till.py").write_text(AGENT)


def run(*flags, cases=CASES, **gate):
    return run_suite(*flags, agent="till:agent", tools=TOOLS, gates={"release": gate}, cases=cases)


def met(outcome):
    return {condition["key"]: condition["met"] for condition in outcome.json["gates"][0]["conditions"]}


def test_finding_fails_the_run_and_is_in_every_report_until_it_is_accepted(cli):
    files = ["--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]
    outcome = run(*files, sweep=True, race=RACE, load=LOAD)
    assert (outcome.exit_code, met(outcome)) == (1, {"sweep": False, "race": True, "load": True})
    ids = [finding["id"] for finding in outcome.json["searches"][0]["result"]["findings"]]
    failed = [test.get("name") for test in ElementTree.parse("r.xml").iter("testcase") if len(test.findall("failure"))]
    assert failed == ["gate release", *ids]
    for text in (outcome.output, Path("r.md").read_text(), cli("report", "made-result.json").output):
        assert f"FOUND {ids[0]}" in text
    # The run and each search play the written case once. No made-up trial writes.
    assert Path("ledger.txt").read_text() == "x" * 4
    Path("known.txt").write_text("\n".join(ids))
    assert run(sweep={"accept_file": "known.txt"}).exit_code == 0


def test_missed_load_goal_fails_the_run():
    outcome = run(load=LOAD | {"faults": {"tool": "track", "fault": "error"}})
    assert (outcome.exit_code, met(outcome)) == (1, {"load": False})
    assert "gate_load_missed" in outcome.codes


def test_search_with_nothing_to_try_is_not_clean():
    logged = [{"trace": [{"role": "assistant", "content": "hi"}], "expect": {"contains": "hi"}}]
    outcome = run(cases=logged, sweep=True, race=True, load=True)
    assert (outcome.exit_code, set(met(outcome).values())) == (1, {False})


def test_part_of_a_suite_runs_no_search_and_meets_no_gate():
    outcome = run("-k", "tracks", load=LOAD)
    assert (outcome.exit_code, outcome.json["searches"]) == (1, [])
    assert run("-k", "tracks", "--no-gates", load=LOAD).exit_code == 0


def test_first_shard_runs_the_search_for_the_merge(cli):
    for number in (1, 2):
        assert len(run("--shard", f"{number}/2", load=LOAD).json["searches"]) == (number == 1)
        Path("made-result.json").rename(f"{number}.json")
    outcome = cli("merge", "2.json", "1.json", "--json", "whole.json")
    assert (outcome.exit_code, met(outcome)) == (0, {"load": True})


def test_recheck_keeps_a_search_only_for_the_same_files():
    run(load=LOAD)
    assert run("--recheck", "latest", load=LOAD).exit_code == 0
    outcome = run("--recheck", "latest", load=LOAD | {"concurrency": 3})
    assert (outcome.exit_code, "search_needs_agent" in outcome.codes) == (1, True)


def test_interrupted_search_is_run_by_resume(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(GateSearch, "run", interrupt)
        first = run(load=LOAD)
    id = first.json["id"]
    assert (first.exit_code, first.json["passed"]) == (130, False)
    again = run("--resume", load=LOAD)
    assert (again.exit_code, again.json["id"]) == (0, id)


def test_pytest_does_not_meet_a_gate_whose_search_it_did_not_run(pytester):
    pytester.makepyfile(till=AGENT)
    suite = {"agent": "till:agent", "gate": {"race": True}, "cases": CASES}
    (pytester.path / "a.tank.json").write_text(json.dumps(suite))
    result = pytester.runpytest("a.tank.json", "--tank-json", "r.json")
    (condition,) = json.loads((pytester.path / "r.json").read_text())["gates"][0]["conditions"]
    assert (result.ret, condition["code"]) == (1, "gate_search_not_run")


@pytest.mark.parametrize(
    "gate",
    [
        {"sweep": {"faults": "timout"}},
        {"sweep": {"accept_file": "absent.txt"}},
        {"race": {"orders": 1}},
        {"load": {"min_success": 99}},
        {"load": {"faults": {"tool": "track", "returns": 1}}},
        {"load": {"faults": {"fault": "error"}}},
    ],
)
def test_bad_goal_is_refused_before_any_case_runs(gate):
    assert (run(**gate).exit_code, Path("ledger.txt").exists()) == (2, False)


ASKER = """
import json, os, urllib.request

def agent(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})) as reply:
        return reply.read().decode()
"""


@pytest.mark.parametrize(("search", "goal"), [("sweep", True), ("race", RACE), ("load", LOAD)])
def test_search_that_the_cost_cap_stops_does_not_meet_its_gate(write, monkeypatch, search, goal):
    write("asker.py", ASKER)
    reply = ModelReply("shipped, refunded", finish="stop", usage={"input_tokens": 10**6, "output_tokens": 0})
    suite = {"agent": "asker:agent", "prices": {"m": {"input": 1, "output": 1}}, "cases": CASES}
    with model_server(lambda _: reply) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        outcome = run_suite("--max-cost", "2.5", gates={"release": {search: goal}}, **suite)
    assert (outcome.exit_code, met(outcome)) == (1, {search: False})
    assert "cost_cap_reached" in outcome.codes and len(model.requests) <= 4
