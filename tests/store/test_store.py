import errno
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import codes_in
from support.results import HOSTILE, SUITE, info, new_writer, stored, suite, trial
from towtank.analysis.gate_planning import plan_gates
from towtank.analysis.gates import run_passed
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.trace import Step, Trace
from towtank.core.verdict import Verdict
from towtank.report.json_file import write_json
from towtank.store.provenance import git_commit
from towtank.store.run import load_run
from towtank.store.writer import RunWriter


def statuses(run):
    return {case.info.id: case.status for case in run.cases}


@pytest.mark.parametrize("form", ["folder", "header", "id", "latest", "json"])
def test_every_field_comes_back_however_the_run_is_named(form):
    request = {"messages": [{"role": "user", "content": HOSTILE}], "tools": [{"name": "t"}], "params": {}}
    steps = (
        Step(1, "model", "m", request, {"text": ""}, None, None, "s", 1, "sub", 0.0, 0.5, {"cost": 0}, "script"),
        Step(2, "tool", "t", {}, False, "boom", 1, inferred=True, meta={"fault": "error"}),
    )
    trace = Trace(steps, frozenset({"model"}), frozenset({"t"}), frozenset({"u"}))
    case = info(HOSTILE, weight=0.5, tags=("内存",), description="d")
    checks = [Verdict("fail", HOSTILE, 2, {"score": 0.1}, 2, "called", True, 1, "x:4")]
    problems = [Verdict("error", "no", check="script")]
    fields = {"warnings": ["w"], "duration": 0.25, "usage": {"input_tokens": 3}, "output": HOSTILE}
    stored(trial(info("older")))
    run = stored(trial(case, "error", checks=checks, problems=problems, trace=trace, **fields), gate=0.5)
    write_json(run, "out.json")

    names = {"folder": run.folder, "header": run.folder / "run.json", "id": run.id, "json": "out.json"}
    loaded = load_run(names.get(form, form))

    [back] = loaded.cases[0].trials
    assert loaded.trace_of(back) == trace
    back.trace = back.stored_at = None
    assert back == trial(case, "error", checks=checks, problems=problems, trace=None, **fields)
    assert (loaded.id, loaded.suites, loaded.duration) == (run.id, run.suites, run.duration)
    assert loaded.provenance == run.provenance


def test_stored_trial_leaves_memory_and_the_store_ignores_itself():
    one = trial(info())
    run = stored(one)
    assert one.trace is None
    assert run.trace_of(one).text == "好"
    assert Path(".towtank/.gitignore").read_text() == "*\n"


def test_values_that_json_lacks_are_stored_as_text():
    run = stored(trial(info(), usage={"cost": float("nan"), "where": Path("a"), (1, 2): 3}))
    assert load_run(run.id).cases[0].trials[0].usage == {"cost": "nan", "where": "a", "[1, 2]": 3}


@pytest.mark.parametrize(
    ("value", "read"),
    [(float("inf"), "inf"), ([None, 2**70], [None, 2**70]), ("a\ud800", "a\ud800"), ({1: Path("a")}, {"1": "a"})],
)
def test_odd_value_of_a_step_is_not_lost(value, read):
    run = load_run(stored(trial(info(), trace=Trace((Step(1, "tool", "t", {"x": value}),)))).id)
    assert run.trace_of(run.cases[0].trials[0]).steps[0].input == {"x": read}


def test_odd_value_leaves_the_record_of_a_verdict_and_a_case_as_it_is():
    def records_with(odd):
        checks = [Verdict("fail", msg("wants_call", "called {call}", call="t"), 1, check="called")]
        run = stored(trial(info(description=odd), checks=checks, output=odd))
        [case] = json.loads((run.folder / "run.json").read_bytes())["cases"]
        line = json.loads((run.folder / "trials.jsonl").read_bytes().splitlines()[0])
        return list(case), line["checks"]

    keys, [check] = records_with("a\ud800")
    assert check["sentence"]["values"] == {"call": "t"}
    assert (keys, [check]) == records_with("a")


def test_sigkill_loses_no_finished_trial():
    program = """
import os, signal
from towtank.core.result import CaseInfo, TrialResult
from towtank.store.writer import RunWriter
writer = RunWriter.create({}, planned=[CaseInfo("a"), CaseInfo("b")])
writer.add(TrialResult(CaseInfo("a"), 1, "pass"))
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    run = load_run("latest")
    assert statuses(run) == {"a": "pass", "b": "unknown"}
    assert not run_passed(run)


def test_file_cut_at_any_byte_keeps_its_whole_lines():
    run = stored(trial(info("a")), trial(info("b")))
    file = run.folder / "trials.jsonl"
    data = file.read_bytes()
    for size in range(0, len(data), 7):
        file.write_bytes(data[:size])
        assert sum(len(case.trials) for case in load_run(run.folder).cases) == data[:size].count(b"\n")


def test_damage_before_the_last_line_is_refused_with_its_line():
    run = stored(trial(info("a")), trial(info("b")))
    file = run.folder / "trials.jsonl"
    file.write_bytes(file.read_bytes().replace(b'"case":"b"', b"\xff"))
    with pytest.raises(InputError) as raised:
        load_run(run.folder)
    assert (raised.value.code, raised.value.source) == ("stored_unreadable", (str(file), 2))


def test_full_disk_is_one_message_and_spoils_no_other_trial(monkeypatch):
    writer = new_writer([suite()], [info(id) for id in "abc"])
    writer.add(trial(info("a")))
    write = writer._file.write

    def half(data):
        write(data[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(writer._file, "write", half)
        writer.add(trial(info("b")))
    writer.add(trial(info("c")))
    writer.close()
    assert statuses(load_run()) == {"a": "pass", "b": "unknown", "c": "pass"}
    assert writer.run.trace_of(writer.run.cases[2].trials[0]).text == "好"


def test_workers_plan_the_same_cases_and_each_counts_once():
    planned = [info(id) for id in "abc"]
    with new_writer() as main:
        for part, case in (("gw0", planned[1]), ("gw/1", planned[0])):
            with RunWriter.join(main.folder, part) as worker:
                worker.plan(plan_gates([suite(gate=0.5)]), planned)
                worker.add(trial(case))
    run = load_run(main.folder)
    assert list(statuses(run).items()) == [("a", "pass"), ("b", "pass"), ("c", "unknown")]
    assert [planned.gate.pass_rate for planned in run.suites[SUITE].gates] == [0.5]


def test_joining_a_torn_part_continues_after_its_last_whole_line():
    folder = stored(trial(info("a"))).folder
    (folder / "trials-gw0.jsonl").write_bytes(b'{"type":"tri')
    with RunWriter.join(folder, "gw0") as worker:
        worker.add(trial(info("unplanned"), "fail"))
    assert statuses(load_run(folder)) == {"a": "pass", "unplanned": "fail"}


@pytest.mark.parametrize("content", ["", "[]", '{"cases": []}', '{"format": "towtank.run", "version": 1}'])
def test_other_file_is_refused_by_name(write, content):
    with pytest.raises(InputError, match=r"other\.json"):
        load_run(write("other.json", content))


@pytest.mark.parametrize(
    ("name", "remedy"), [("latest", "start_a_run"), ("lates", "did_you_mean"), ("x", "name_a_run")]
)
def test_missing_run_gives_the_remedy(name, remedy):
    with pytest.raises(InputError) as raised:
        load_run(name)
    assert remedy in codes_in(raised.value)


def test_commit_is_found_loose_packed_and_from_a_worktree(write, tmp_path):
    write("repo/.git/HEAD", "ref: refs/heads/main\n")
    assert git_commit(tmp_path / "repo") is None
    write("repo/.git/packed-refs", "# pack-refs\naaa refs/heads/main\nccc refs/heads/other\n")
    assert git_commit(tmp_path / "repo/inner") == "aaa"
    write("repo/.git/refs/heads/main", "bbb\n")
    assert git_commit(tmp_path / "repo") == "bbb"
    write("tree/.git", "gitdir: ../repo/.git/worktrees/tree\n")
    write("repo/.git/worktrees/tree/HEAD", "ref: refs/heads/other\n")
    write("repo/.git/worktrees/tree/commondir", "../..\n")
    assert git_commit(tmp_path / "tree") == "ccc"
