import dataclasses
import importlib
import shutil

import pytest

# The package may export the command under the module's own name.
demo = importlib.import_module("towtank.cli.demo")


def test_demo_shows_the_regression_caught_and_leaves_nothing(cli, tmp_path):
    outcome = cli("demo")
    assert outcome.exit_code == 0, outcome.output
    before, after = outcome.output.split(demo.REGRESSION.new)
    assert "FAIL" not in before
    assert "FAIL remembers-order" in after
    assert "Try next" in after
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "edit",
    ["messages += history[-19:]", "raise RuntimeError", "messages = []", "not python at all"],
    ids=["harmless", "crash", "breaks-other-cases", "does-not-import"],
)
def test_demo_exits_1_unless_exactly_the_planted_failure_shows(edit, cli, monkeypatch):
    monkeypatch.setattr(demo, "REGRESSION", dataclasses.replace(demo.REGRESSION, new=edit))
    outcome = cli("demo")
    assert outcome.exit_code == 1
    assert "alone should have failed" in outcome.output
    assert "Caught" not in outcome.output


def test_demo_exits_1_if_the_sound_agent_fails(cli, monkeypatch, tmp_path):
    files = shutil.copytree(demo.FILES, tmp_path / "files")
    with (files / demo.AGENT).open("a") as file:
        file.write("MAX_STEPS = 1\n")
    monkeypatch.setattr(demo, "FILES", files)
    outcome = cli("demo")
    assert outcome.exit_code == 1
    assert "should have passed" in outcome.output


def test_kept_files_run_again_with_the_same_verdicts(cli):
    assert cli("demo", "--keep", "playground").exit_code == 0
    assert cli("run", "playground/before/shop.tank.yaml").exit_code == 0
    assert cli("run", "playground/after/shop.tank.yaml").statuses["remembers-order"] == "fail"


def test_keep_refuses_a_folder_that_exists(cli, write):
    notes = write("playground/notes.txt", "mine")
    outcome = cli("demo", "--keep", "playground")
    assert outcome.exit_code == 2
    assert "Name a new folder" in outcome.output
    assert list(notes.parent.iterdir()) == [notes]


def test_demo_replays_the_real_models_mistake_and_its_judge(cli):
    outcome = cli("demo", "--keep", "playground")
    assert "FAIL asks-who-is-asking" in outcome.output
    assert 'query_balance(user_id="12345")' in outcome.output
    cases = cli("run", "playground/real/real.tank.yaml", "--mode", "replay").json["cases"]
    trials = [case["trials"][0] for case in cases]
    assert {step["served_by"] for trial in trials for step in trial["steps"] if step["kind"] == "model"} == {"replay"}
    scores = [check["data"]["score"] for trial in trials for check in trial["checks"] if check["check"] == "judge"]
    assert len(scores) == 2


def test_demo_exits_1_if_the_recording_no_longer_fits_the_agent(cli, monkeypatch, tmp_path):
    files = shutil.copytree(demo.FILES, tmp_path / "files")
    with (files / demo.AGENT).open("a") as file:
        file.write("SYSTEM_PROMPT += ' Be brief.'\n")
    monkeypatch.setattr(demo, "FILES", files)
    outcome = cli("demo")
    assert outcome.exit_code == 1
    assert "replay miss" in outcome.output
    assert "Nobody planted" not in outcome.output


def test_demo_finds_the_double_charge_whose_case_passes_once_the_till_is_mended(cli, tmp_path):
    assert "took effect twice" in cli("demo", "--keep", "playground").output
    assert cli("run", "playground/sweep/till.tank.yaml").exit_code == 0
    assert cli("run", "playground/sweep/found.tank.yaml").exit_code == 1
    mended = shutil.copytree("playground/sweep", tmp_path / "mended", ignore=shutil.ignore_patterns("__pycache__"))
    till = mended / demo.TILL
    till.write_text(till.read_text().replace("(RuntimeError, TimeoutError)", "(RuntimeError,)"))
    assert cli("run", mended / "found.tank.yaml").exit_code == 0


def test_demo_exits_1_if_the_sweep_finds_no_double_charge(cli, monkeypatch, tmp_path):
    files = shutil.copytree(demo.FILES, tmp_path / "files")
    with (files / demo.TILL).open("a") as file:
        file.write("WORTH_RETRYING = ()\n")
    monkeypatch.setattr(demo, "FILES", files)
    outcome = cli("demo")
    assert outcome.exit_code == 1
    assert "should have found the double charge" in outcome.output
