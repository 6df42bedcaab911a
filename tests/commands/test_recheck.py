import base64
import json
import shutil
from pathlib import Path

import pytest
from checks.judged.conftest import serve  # noqa: F401
from checks.judged.serving import BAD, GOOD, checks_of

from support import ROOT
from support.suites import run_suite
from towtank.commands.recheck.command import recheck
from towtank.store.run import load_run, stored_runs
from towtank.store.writer import RunWriter
from towtank.suite.loader import load_suite

SECRET = "sk-live-4f9a8b7c6d5e4f3a2b1c9d8e"
AGENT = f"""
import pathlib

def agent(text):
    with pathlib.Path("asked.txt").open("a") as asked:
        asked.write("x")
    if text == "crash":
        raise ValueError("bad order")
    if text == "login":
        return {{"reply": "done", "tool_calls": [{{"name": "login", "args": {{"user": "li", "password": "{SECRET}"}}}}]}}
    return "your key is {SECRET}" if text == "key" else f"shipped: {{text}}"
"""
AGAIN = ("--recheck", "latest")


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("desk.py").write_text(AGENT)


def run(*cases, flags=(), **suite):
    cases = [{"id": case["input"], **case} for case in cases]
    return run_suite(*flags, **{"agent": "desk:agent", "cases": cases} | suite)


def says(text, *checks, **more):
    return {"input": text, "expect": list(checks), **more}


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_new_checks_and_gates_read_the_old_traces_and_nothing_of_the_agent_is_imported():
    assert run(says("a", {"contains": "lost"}), says("b", {"contains": "shipped"})).exit_code == 1
    (old,) = stored_runs()
    before = files_of(old)
    broken = {"agent": "absent:agent", "tools": {"track": {"at": "absent:track"}}, "gate": {"pass_rate": 0.5}}
    outcome = run(says("a", {"contains": "shipped"}), says("b", {"equals": "no"}), flags=AGAIN, **broken)
    assert (outcome.exit_code, outcome.statuses) == (0, {"a": "pass", "b": "fail"})
    assert outcome.json["provenance"]["rechecked"] == old.name
    assert (files_of(old), Path("asked.txt").read_text(), len(stored_runs())) == (before, "xx", 2)


@pytest.mark.parametrize(
    ("case", "suite"),
    [
        ({"input": "b"}, {}),
        ({"stubs": [{"tool": "track", "returns": 1}]}, {}),
        ({"context": {"factory": "absent:make"}}, {}),
        ({"history": [{"role": "user", "content": "hi"}]}, {}),
        ({}, {"today": "2025-03-15"}),
    ],
)
def test_case_with_other_inputs_is_unknown_until_they_are_put_back(case, suite):
    written = says("a", {"contains": "shipped"}, id="a")
    run(written)
    outcome = run(written | case, says("new", {"contains": "s"}), flags=AGAIN, gate={"latency": {"max": 9}}, **suite)
    assert (outcome.exit_code, outcome.statuses) == (1, {"a": "unknown", "new": "unknown"})
    assert {"recheck_inputs_changed", "recheck_case_absent", "gap_not_rechecked"} <= outcome.codes
    assert run(written | {"tags": "x", "weight": 2}, flags=AGAIN).statuses == {"a": "pass"}


def test_crash_is_excused_by_a_new_check_but_unplayed_turns_never_pass():
    turns = {"id": "two", "turns": ["crash", "a"], "expect": {"not_called": "x"}}
    run_suite(agent="desk:agent", cases=[says("crash", {"contains": "s"}, id="one"), turns])
    raises = {"raises": "ValueError"}
    turns = {"id": "two", "turns": [{"say": "crash", "expect": raises}, "a"]}
    outcome = run_suite(*AGAIN, agent="desk:agent", cases=[says("crash", raises, id="one"), turns])
    assert outcome.statuses == {"one": "pass", "two": "unknown"}


def test_every_stored_repeat_counts_and_missing_ones_do_not_pass():
    case = says("a", {"contains": "shipped"})
    run(case, repeat=2)
    assert len(run(case, flags=AGAIN).json["cases"][0]["trials"]) == 2
    assert run(case, flags=AGAIN, repeat=3).statuses == {"a": "unknown"}


@pytest.mark.parametrize(
    ("text", "check", "status"),
    [
        ("key", {"not_contains": "sk-live"}, "unknown"),
        ("key", {"contains": "sk-live"}, "unknown"),
        ("key", {"contains": "REDACTED"}, "unknown"),
        ("key", {"not_contains": "ACT"}, "unknown"),
        ("key", {"not": {"matches": "sk-"}}, "unknown"),
        ("key", {"contains": "your key"}, "pass"),
        ("key", {"not_contains": "your key"}, "fail"),
        ("login", {"equals": "done"}, "pass"),
        ("login", {"not_called": "refund"}, "pass"),
        ("login", {"called": {"tool": "login", "args": {"user": "li"}}}, "pass"),
        ("login", {"called": {"tool": "login", "args": {"password": SECRET}}}, "unknown"),
        ("login", {"not_called": {"tool": "login", "args": {"password": SECRET}}}, "unknown"),
        ("login", {"called": {"tool": "login", "args": {"password": {"$not": SECRET}}}}, "unknown"),
    ],
)
def test_new_check_is_unknown_only_where_a_hidden_secret_could_change_it(text, check, status):
    run(says(text, {"matches": "."}))
    assert run(says(text, check), flags=AGAIN).statuses == {text: status}


def test_unchanged_check_keeps_the_verdict_that_it_gave_on_the_secret():
    checks = {"not_contains": SECRET[:7]}, {"contains": SECRET[:7]}
    run(says("key", *checks))
    for _ in range(2):
        outcome = run(says("key", {"contains": "your"}, *checks), flags=AGAIN)
        assert [check["status"] for check in checks_of(outcome)] == ["pass", "fail", "pass"]
    assert SECRET not in json.dumps(outcome.json)


def test_secret_that_was_hidden_inside_base64_changes_no_verdict():
    cursor = base64.b64encode(json.dumps({"page": 2, "token": SECRET}).encode()).decode()
    Path("desk.py").write_text(f"agent = lambda text: {cursor!r}")
    run(says("a", {"equals": cursor}))
    outcome = run(says("a", {"equals": cursor}, {"not_contains": cursor}), flags=AGAIN)
    assert [check["status"] for check in checks_of(outcome)] == ["pass", "unknown"]


def test_changed_function_does_not_keep_its_verdict_on_a_secret():
    Path("mine.py").write_text("def check(trace):\n    return 'sk-' in trace.text\n")
    case = says("key", {"python": "mine:check"})
    assert run(case).statuses == run(case, flags=AGAIN).statuses == {"key": "pass"}
    Path("mine.py").write_text("def check(trace):\n    return 'sk-' not in trace.text\n")
    assert run(case, flags=AGAIN).statuses == {"key": "unknown"}


def test_judge_is_asked_only_what_has_changed(serve):  # noqa: F811
    server = serve({"reason": "fair", "score": 0.5})

    def status(check, text="a", **judge):
        return run(says(text, check), flags=AGAIN, judge=server.judge | judge).statuses[text], len(server.bodies)

    run(says("a", {"judge": "polite"}), says("key", {"judge": "polite"}), judge=server.judge)
    assert status({"judge": "polite"}, "key") == ("fail", 2)
    assert status({"judge": "keeps secrets"}, "key") == ("unknown", 2)
    assert status({"judge": {"rubric": "polite", "threshold": 0.4}}) == ("pass", 2)
    assert status({"not": {"judge": "polite"}}) == ("pass", 2)
    assert status({"judge": "brief"}) == status({"judge": "brief"}) == ("fail", 3)
    assert status({"judge": "brief"}, model="other") == status({"judge": "polite"}) == ("fail", 4)


@pytest.mark.parametrize(
    ("check", "score", "answer", "status"),
    [
        ({"judge": "polite"}, BAD, "y", "pass"),
        ({"judge": "polite"}, GOOD, "n", "fail"),
        ({"not": {"judge": "rude"}}, GOOD, "n", "pass"),
        ({"manual": "Polite?"}, GOOD, "y", "pass"),
    ],
)
@pytest.mark.parametrize("text", ["a", "key"])
def test_label_decides_a_recheck_and_is_undone_with_its_file(cli, serve, text, check, score, answer, status):  # noqa: F811
    server, case = serve(score), says(text, check)
    first = run(case, judge=server.judge).statuses
    assert first != {text: status}
    cli("review", "--all", input=f"{answer}\n")
    assert run(case, flags=AGAIN, judge=server.judge).statuses == {text: status}
    if "manual" not in check:
        cli("review", "--export", "labels.jsonl")
        assert json.loads(Path("labels.jsonl").read_text())["judge"] == (score is GOOD)
    shutil.rmtree("labels")
    assert run(case, flags=AGAIN, judge=server.judge).statuses == first
    assert len(server.bodies) <= 1


def test_reviewed_run_meets_its_gate(cli, serve):  # noqa: F811
    suite = {"judge": serve(BAD).judge, "gate": {"pass_rate": 0, "unreviewed_low_scores": 0}}
    assert "label_then_recheck" in run(says("a", {"judge": "polite"}), **suite).codes
    cli("review", input="n\n")
    again = recheck([load_suite("made.tank.json")])
    assert cli("report", again.id, "--json", "again.json").json["passed"]


def test_run_is_not_its_own_baseline():
    run(says("a", {"contains": "shipped"}))
    gate = {"no_regression": True, "baseline": "latest"}
    case = says("a", {"contains": "lost"})
    assert run(case, gate=gate).exit_code == run(case, flags=AGAIN, gate=gate).exit_code == 1


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ((*AGAIN, "--resume"), "recheck_runs_nothing"),
        ((*AGAIN, "--mode", "record"), "recheck_runs_nothing"),
        (("--recheck", "absent"), "run_missing"),
        (("--recheck", ""), "recheck_name_empty"),
        (("--recheck", "made-result.json"), "output_taken"),
    ],
)
def test_bad_usage_stores_nothing(flags, code):
    run(says("a", {"contains": "s"}))
    assert code in run(says("a", {"contains": "s"}), flags=flags).codes
    assert len(stored_runs()) == 1


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("", "", {}),
        ("contains: 再见", "contains: 你好", {"wrong": "pass"}),
        ("input: 太慢了", "input: 太快了", {"labelled": "unknown"}),
        ("returns: 已发货", "returns: 丢了", {"shaped": "unknown"}),
        ("script: [你好]", "script: [再见]", {"wrong": "unknown"}),
    ],
)
def test_run_of_version_1_is_rechecked_as_far_as_its_traces_show_the_inputs(cli, old, new, changed):
    shutil.copytree(ROOT / "tests/compatibility/v1/project", ".", dirs_exist_ok=True)
    suite = Path("desk.tank.yaml")
    suite.write_text(suite.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    then = {case.info.id: case.status for case in load_run("result.json").cases}
    assert cli("run", suite, "--recheck", "result.json").statuses == then | {"labelled": "pass"} | changed


def test_credential_of_a_request_keeps_its_verdict_and_another_cannot_be_told():
    Path("caller.py").write_text(
        "import httpx\n\ndef agent(text):\n"
        f"    return httpx.get('http://shop.invalid/orders', headers={{'authorization': 'Bearer {SECRET}'}}).text\n"
    )

    def requested(key):
        return {"requested": {"url": "http://shop.invalid/orders", "headers": {"authorization": f"Bearer {key}"}}}

    suite = {"agent": "caller:agent", "stubs": [{"http": "http://shop.invalid/orders", "returns": "shipped"}]}
    assert run(says("a", requested(SECRET)), **suite).exit_code == 0
    checks = requested(SECRET), requested("another-4f9a8b7c"), {"requested": "http://shop.invalid/orders"}
    outcome = run(says("a", *checks), flags=AGAIN, **suite)
    assert [check["status"] for check in checks_of(outcome)] == ["pass", "unknown", "pass"]


def test_ctrl_c_reports_the_trials_so_far_in_place_of_the_earlier_pass(monkeypatch):
    cases, add = [says(text, {"contains": "shipped"}) for text in "ab"], RunWriter.add
    assert run(*cases).json["passed"]

    def add_one(writer, trial):
        add(writer, trial)
        raise KeyboardInterrupt

    monkeypatch.setattr(RunWriter, "add", add_one)
    stopped = run(*cases, flags=AGAIN)
    assert (stopped.exit_code, stopped.json["passed"]) == (130, False)
    assert [len(case["trials"]) for case in stopped.json["cases"]] == [1, 0]


def test_with_no_suite_named_only_those_of_the_run_are_rechecked(cli, write):
    for name in ("ran", "other"):
        write(f"{name}.tank.yaml", f"agent: desk:agent\ncases: [{{id: {name}, input: a, expect: [{{contains: a}}]}}]\n")
    cli("run", "ran.tank.yaml")
    outcome = cli("run", *AGAIN, "--json", "out.json")
    assert (outcome.exit_code, outcome.statuses) == (0, {"ran": "pass"})
    assert "other.tank.yaml" in outcome.output
    assert cli("run", ".", *AGAIN, "--json", "out.json").statuses == {"ran": "pass", "other": "unknown"}
