"""Files that format version 1 wrote must keep working. Never write `v1/` anew: a new version gets its own folder.

`v1/project/store` stands for `.towtank`, which git ignores.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

V1 = Path(__file__).parent / "v1" / "project"
STATUSES = {"recorded": "pass", "shaped": "pass", "labelled": "pass", "wrong": "fail"}
RUN, UNFINISHED, EXPLORED = ".towtank/runs/finished", ".towtank/runs/unfinished", ".towtank/explored/swept"
REPLAY = ("run", "desk.tank.yaml", "--mode", "replay")
MINE = ("mine", "log.csv", "--emit", "mined.tank.yaml")
READERS = {
    f"{RUN}/run.json": ("report", RUN),
    f"{UNFINISHED}/run.json": ("report", UNFINISHED),
    f"{EXPLORED}/run.json": ("report", EXPLORED),
    f"{EXPLORED}/findings.json": ("report", EXPLORED),
    "result.json": ("report", "result.json"),
    "recordings/desk/recorded.json": REPLAY,
    "recordings/desk/own-calls/recorded.json": REPLAY,
    "snapshots/desk/shaped.value.json": REPLAY,
    "labels/desk.json": REPLAY,
    "mined.mined.json": MINE,
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    (tmp_path / "store").rename(tmp_path / ".towtank")
    monkeypatch.setenv("DESK_CLOSED", "1")


def edit(name, old, new):
    text = Path(name).read_text(encoding="utf-8")
    changed = re.sub(old, new, text)
    assert changed != text
    Path(name).write_text(changed, encoding="utf-8")


def holds(now, then):
    """Keys may be added, but none may go or change."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("run", [RUN, "result.json"])
def test_a_run_is_reported_whole(cli, run):
    then = json.loads(Path("result.json").read_bytes())
    shown = cli("report", run, "--json", "now.json", "--html", "now.html", "--junit", "now.xml")
    assert shown.statuses == STATUSES
    assert holds(shown.json["cases"], then["cases"])
    assert holds(shown.json["summary"], then["summary"])
    assert "再见" in Path("now.xml").read_text(encoding="utf-8")


@pytest.mark.parametrize("run", [RUN, "result.json"])
def test_a_run_is_a_baseline(cli, run):
    edit("desk.tank.yaml", "contains: 再见", "contains: 你好")
    cli(*REPLAY, "--json", "now.json")
    compared = cli("compare", run, "now.json", "--json", "compared.json").json
    assert (compared["regressed"], compared["fixed"]) == ([], ["wrong"])


def test_an_unfinished_run_is_resumed_and_keeps_its_trials(cli):
    shutil.rmtree(RUN)
    # The first case would now miss, so it passes only if its stored trial is kept.
    shutil.rmtree("recordings")
    assert cli(*REPLAY, "--resume").statuses == STATUSES


def test_recordings_a_snapshot_and_labels_give_the_same_verdicts_offline(cli):
    replayed = cli(*REPLAY)
    assert replayed.statuses == STATUSES
    steps = replayed.json["cases"][0]["trials"][0]["steps"]
    assert [step["output"] for step in steps if step["kind"] in ("tool", "reply")] == [
        "123456 已发货",
        "已发货，明天送达",
    ]


def test_a_snapshot_still_catches_a_change(cli):
    edit("desk.py", '"messages": len', '"count": len')
    assert cli(*REPLAY, "-k", "shaped").statuses == {"shaped": "fail"}


def test_labels_are_exported(cli):
    cli("review", RUN, "--export", "labels.jsonl")
    label = json.loads(Path("labels.jsonl").read_bytes())
    assert (label["case"], label["human"], label["note"]) == ("labelled", True, "诚恳")


def test_findings_are_reported(cli):
    (finding,) = json.loads(Path(EXPLORED, "findings.json").read_bytes())["findings"]
    assert finding["id"] in cli("report", EXPLORED).output


def test_the_record_of_mining_keeps_a_deleted_case_deleted(cli):
    edit("mined.tank.yaml", r"(?s)  - id: how-do-i.*", "")
    assert cli(*MINE).exit_code == 0
    assert "refund" not in Path("mined.tank.yaml").read_text(encoding="utf-8")
    Path("mined.mined.json").unlink()
    cli(*MINE)
    assert "refund" in Path("mined.tank.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "command"), READERS.items(), ids=list(READERS))
def test_a_later_version_is_refused_and_left_as_it_is(cli, name, command):
    edit(name, r'"version": ?1\b', '"version": 99')
    before = Path(name).read_bytes()
    refused = cli(*command)
    assert refused.exit_code == 2 or "error" in refused.statuses.values()
    assert re.search(r"format version 99.*Upgrade towtank", refused.output, re.S)
    assert ("Upgrade towtank, or" in refused.output) == any(kind in name for kind in ("recordings/", "snapshots/"))
    assert Path(name).name in refused.output
    assert Path(name).read_bytes() == before


def test_every_stored_document_is_tried_with_a_later_version():
    assert {path.as_posix() for path in Path().rglob("*.json")} == set(READERS)
