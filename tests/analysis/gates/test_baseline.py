import json
import shutil
from pathlib import Path

import pytest

from towtank.analysis.comparison import compare_runs
from towtank.analysis.gates import check_gates
from towtank.core.values import plain
from towtank.store.run import load_run

STRICT = {"g": {"no_regression": True, "baseline": "base.json"}}
TEN = [f"c{n}" for n in range(10)]


@pytest.fixture
def baseline(cli, gated):
    def save(*cases, to="base.json", **keys):
        Path(to).write_text(json.dumps(cli("run", gated({}, *cases, **keys)).json), encoding="utf-8")

    return save


@pytest.mark.parametrize(
    ("cases", "failing", "status"),
    [("ab", "b", 0), ("ab", "", 0), ("ab", "a", 1), ("abn", "b", 0), ("abn", "n", 1), ("b", "b", 0), ("n", "", 1)],
)
def test_only_a_case_that_already_failed_may_fail(cli, gated, baseline, cases, failing, status):
    baseline("a", "b", failing="b")
    assert cli("run", gated(STRICT, *cases, failing=failing)).exit_code == status


@pytest.mark.parametrize(("failures", "status"), [(5, 0), (6, 1)])
def test_significant_drop_is_that_of_compare(cli, gated, baseline, failures, status):
    baseline(*TEN)
    gates = {"g": STRICT["g"] | {"no_regression": "significant"}}
    result = cli("run", gated(gates, *TEN, failing=TEN[:failures]))
    compared = compare_runs(load_run("base.json"), load_run(), only_significant=True)
    assert result.exit_code == status == int(not compared.passed)
    assert result.json["gates"][0]["conditions"][0]["value"] == compared.p_value == 2 / 2**failures


def test_broken_baseline_excuses_no_failure(cli, gated, baseline):
    baseline("a", "b", failing="b")
    Path("base.json").write_text(Path("base.json").read_text().replace('"status": "fail"', '"status": "error"'))
    assert cli("run", gated(STRICT, "a", "b", failing="b")).exit_code == 1


def test_new_case_does_not_take_the_failure_of_a_namesake(cli, gated):
    both = cli("run", gated({}, "a"), gated({}, "n", failing="n", name="other.tank.yaml"))
    Path("base.json").write_text(json.dumps(both.json))
    assert cli("run", gated(STRICT, "a", "n", failing="n")).exit_code == 1


def test_baseline_lies_beside_a_suite_that_has_moved(cli, gated, baseline):
    suite = gated(STRICT, "a", "b", failing="b", name="moved/t.tank.yaml")
    baseline("a", "b", failing="b", to="moved/base.json")
    assert cli("run", suite).exit_code == 0


def test_command_line_baseline_takes_the_place_of_the_written_one(cli, gated, baseline):
    baseline("a")
    baseline("a", failing="a", to="other.json")
    suite = gated(STRICT, "a", failing="a")
    assert (cli("run", suite).exit_code, cli("run", suite, "--baseline", "other.json").exit_code) == (1, 0)


def test_latest_is_the_last_run_of_this_suite(cli, gated):
    before = cli("run", gated({}, "a"))
    cli("run", gated({}, "a", failing="a", name="other.tank.yaml"))
    result = cli("run", gated({"g": {"no_regression": True, "baseline": "latest"}}, "a", failing="a"))
    assert (result.exit_code, result.json["gates"][0]["baseline"]) == (1, before.json["id"])


def test_regression_from_latest_fails_until_it_is_accepted(cli, gated):
    gates = {"g": {"no_regression": True, "baseline": "latest"}}
    cli("run", gated({}, "a", "b"))
    suite = gated(gates, "a", "b", failing="a")
    assert [cli("run", suite).exit_code for _ in range(2)] == [1, 1]
    cli("run", suite, "--no-gates")
    assert cli("run", suite).exit_code == 0


def test_results_are_the_same_elsewhere_without_suite_or_baseline(cli, gated, baseline, monkeypatch):
    baseline("a", "b", "c", failing="b")
    gates = STRICT | {"fast": {"tags": ["x", "typo"], "latency": {"max": 30}, "cost": 0}, "none": {"tags": "y"}}
    result = cli("run", gated(gates, "a:x", "b", "c:y", failing="ab"), "-k", "not y")
    shutil.move(load_run().folder, "away")
    Path("away/export.json").write_text(json.dumps(result.json))
    for file in ("base.json", "s.tank.yaml"):
        Path(file).unlink()
    monkeypatch.chdir("away")
    assert "1 of 2 cases regressed (a)" in result.json["gates"][0]["reason"]
    for path in (".", "export.json"):
        assert [plain(gate.record()) for gate in check_gates(load_run(path))] == result.json["gates"]
