"""Skipped cases and known failures, which are counted and shown, and are never passes."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from towtank.store.run import load_run

SUITE = """
agent: desk:agent
cases:
  - {id: good, input: a, expect: {contains: a}}
  - {id: later, input: never, skip: not built yet, tags: [new]}
  - {id: bug, input: b, known_failure: BUG-1, expect: {contains: z}}
  - {id: mended, input: c, known_failure: BUG-2, expect: {contains: c}}
"""


@pytest.fixture(autouse=True)
def desk(write):
    write("desk.py", "def agent(text):\n    assert text != 'never'\n    return text\n")
    write("a.tank.yaml", SUITE)


def test_every_view_counts_them_apart(cli):
    done = cli("run", "--junit", "j.xml", "--markdown", "m.md")
    assert done.exit_code == 0
    assert done.statuses == {"good": "pass", "bug": "fail", "mended": "pass", "later": "skipped"}
    counts = {key: done.json["summary"][key] for key in ("pass", "skipped", "known_failures", "now_passing")}
    assert counts == {"pass": 2, "skipped": 1, "known_failures": 1, "now_passing": 1}
    assert done.json["summary"]["pass_rate"] == pytest.approx(2 / 3)
    junit = ElementTree.parse("j.xml")
    assert [test.get("name") for test in junit.findall(".//testcase[skipped]")] == ["bug", "later"]
    views = [done.output, cli("report").output, cli("report", done.json_file).output]
    for view in (*views, Path("m.md").read_text(), Path("j.xml").read_text()):
        assert all(reason in view for reason in ("not built yet", "BUG-1", "BUG-2"))


@pytest.mark.parametrize(
    ("gate", "status", "code"),
    [
        ("{pass_rate: 0.9}", 1, "gate_counts_known"),
        ("{pass_rate: 0.6}", 0, "gate_skipped"),
        ("{pass_rate: 0.1, tags: [new]}", 1, "gate_all_skipped"),
    ],
)
def test_no_gate_takes_them_for_passes(cli, write, gate, status, code):
    write("a.tank.yaml", f"{SUITE}gate: {gate}")
    done = cli("run")
    assert done.exit_code == status and code in done.codes


def test_gate_of_a_wholly_skipped_suite_is_not_met(cli, write):
    write("b.tank.yaml", "{agent: 'desk:agent', gate: {pass_rate: 0.5}, cases: [{input: a, skip: true}]}")
    assert cli("run").exit_code == 1
    assert "all_skipped" in cli("run", "b.tank.yaml").codes


def test_missing_evidence_is_not_the_known_failure(cli, write):
    write("a.tank.yaml", SUITE.replace("{contains: z}", "{manual: Right}"))
    assert cli("run").exit_code == 1


def test_no_is_not_taken_for_a_reason(cli, write):
    write("a.tank.yaml", SUITE.replace("not built yet", "no"))
    assert "mark_needs_reason" in cli("run").codes


def test_comparison_names_them_and_a_new_known_failure_has_regressed(cli, write):
    write("a.tank.yaml", SUITE.replace("never, skip: not built yet", "d, expect: {contains: d}").replace(": z", ": b"))
    cli("run", "--json", "a.json")
    write("a.tank.yaml", SUITE)
    cli("run", "--json", "b.json")
    compared = cli("compare", "a.json", "b.json", "--json", "c.json").json
    assert [compared[key] for key in ("skipped", "removed", "known_failures")] == [["later"], [], ["bug"]]
    assert not compared["passed"]


def test_shards_and_rechecks_count_them_once(cli):
    for number in (1, 2):
        cli("run", "--shard", f"{number}/2", "--json", f"{number}.json")
    assert cli("merge", "1.json", "2.json", "--json", "all.json").json["summary"]["skipped"] == 1
    done = cli("run", "--recheck", "latest")
    assert (done.exit_code, done.statuses["later"]) == (0, "skipped")


def test_pytest_skips_and_xfails_them():
    done = subprocess.run([sys.executable, "-m", "pytest", "-rsx", "a.tank.yaml"], capture_output=True, text=True)
    assert done.returncode == 0 and "2 passed, 1 skipped, 1 xfailed" in done.stdout
    assert [id for _, id in load_run().skipped] == ["later"]


def test_precondition_is_shown_with_a_failure_without_its_secret(cli, write):
    secret = "sk-proj-" + "Ab3dEf9hIj" * 4
    write("a.tank.yaml", SUITE.replace("known_failure: BUG-1", f"precondition: logged in with {secret}"))
    done = cli("run")
    assert "logged in with" in done.output and secret not in done.output + str(done.json)
