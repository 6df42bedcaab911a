import errno
import io
import json
import os
import signal
from pathlib import Path

import pytest

from support.mixed_suite import forget_goes, timeless, write_mixed  # noqa: F401
from towtank.cli.signals import take_each
from towtank.store import writer
from towtank.store.run import load_run


def cut_short(lines):
    """Leaves the latest run as a kill would: some trials, and half of the next."""
    file = load_run().folder / "trials.jsonl"
    whole = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(whole[:lines]) + whole[lines][:20])


@pytest.fixture
def tabled(write):
    write("echo.py", "def agent(text): return text")
    write("cases.csv", "id,input,expected_answer_contains\na,1,1\nb,2,2\n")
    write("rules.yaml", "- {name: polite, never: {reply: 滚}}")
    write("reply.json", '{"type": "number"}')
    write("t.tank.yaml", "agent: echo:agent\nrules: rules.yaml\nexpect: [json_schema: reply.json]\ncases: cases.csv\n")


def test_resume_from_any_point_gives_the_totals_of_an_unbroken_run(write, cli):
    write_mixed(write, cases=5)
    whole = cli("run").json
    for lines in range(0, whole["summary"]["trials"] + 1, 3):
        cli("run")
        cut_short(lines)
        resumed = cli("run", "--resume", "--concurrency", 3)
        assert timeless(resumed.json) == timeless(whole)
        assert load_run().duration is not None


def test_failures_from_before_the_break_are_shown(write, cli):
    write_mixed(write, cases=5)
    cut_short(cli("run").json["summary"]["trials"])
    assert "FAIL c2[a]" in cli("run", "--resume").output


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("t.tank.yaml", "cases:", "timeout: 5\ncases:"),
        ("cases.csv", "b,2,2", "b,2,3"),
        ("rules.yaml", "滚", "笨"),
        ("reply.json", "number", "integer"),
    ],
)
def test_changed_file_is_named_and_nothing_runs(tabled, cli, file, old, new):
    assert (first := cli("run")).exit_code == 0, first.output
    cut_short(1)
    before = Path(file).read_text()
    Path(file).write_text(before.replace(old, new))
    refused = cli("run", "--resume")
    assert (refused.exit_code, f"  {file} differs" in refused.output) == (2, True)
    Path(file).write_text(before)
    assert cli("run", "--resume").json["id"] == first.json["id"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--repeat", 2], "--repeat was not given and is 2"),
        (["-k", "a"], '-k was not given and is "a"'),
        (["--mode", "replay"], '--mode was "live" and is "replay"'),
        (["--shard", "1/2"], '--shard was not given and is "1/2"'),
        (["--no-gates"], "--no-gates was not given and is given"),
    ],
)
def test_changed_option_is_named(tabled, cli, flags, said):
    cli("run")
    cut_short(1)
    refused = cli("run", "--resume", *flags)
    assert (refused.exit_code, said in refused.output) == (2, True)


def test_trials_of_edited_code_are_not_joined_to_those_of_the_old(tabled, write, cli):
    cli("run")
    cut_short(1)
    write("echo.py", "def agent(text): return '2'")
    assert {"resume_changed", "input_differs"} <= cli("run", "--resume").codes


def test_variable_that_changes_the_repeats_is_refused(tabled, write, cli, monkeypatch):
    write("t.tank.yaml", "agent: echo:agent\nrepeat: ${TIMES:-1}\ncases: cases.csv\n")
    cli("run")
    cut_short(1)
    monkeypatch.setenv("TIMES", "2")
    assert "cases changed: a, b" in cli("run", "--resume").output


@pytest.mark.parametrize("flags", [(), ("--workers", 2), ("--xlsx", "out.xlsx", "--html", "out.html")])
def test_values_that_variables_gave_are_stored(tabled, write, cli, flags):
    settings = "repeat: ${TIMES:-5}\ntimeout: ${LIMIT:-9.5}\ngate: {pass_rate: '${RATE:-0.9}'}"
    write(
        "t.tank.yaml",
        f"agent: ${{AGENT:-echo:agent}}\n{settings}\ncases: [{{id: a, input: hi, expect: {{contains: hi}}}}]\n",
    )
    assert cli("run", *flags).statuses == cli("run", "--recheck", "latest").statuses == {"a": "pass"}


def test_one_case_run_in_between_does_not_hide_the_broken_run(tabled, cli):
    broken = cli("run").json["id"]
    cut_short(1)
    cli("run", "-k", "a")
    assert cli("run", "--resume").json["id"] == broken


def test_older_finished_run_does_not_stand_in_for_the_broken_one(tabled, cli):
    cli("run")
    cli("run", "--repeat", 2)
    cut_short(1)
    assert cli("run", "--resume").exit_code == 2


def test_resume_starts_a_first_run_and_repeats_a_finished_one_only_at_its_commit(tabled, write, cli):
    write(".git/HEAD", "a" * 40)
    first, second = cli("run", "--resume"), cli("run", "--resume")
    assert "a new one starts" in first.output and "nothing runs" in second.output
    assert first.json == second.json
    write(".git/HEAD", "b" * 40)
    assert cli("run", "--resume").exit_code == 2


def test_full_disk_is_named_and_the_run_goes_on_once_there_is_room(write, cli, monkeypatch):
    class Small(io.FileIO):
        def write(self, data):
            if (room := 5000 - os.fstat(self.fileno()).st_size) <= 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data[:room])

    write_mixed(write)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "open", lambda path, *_, **__: Small(path, "a+"), raising=False)
        full = cli("run")
    assert full.exit_code == 2
    assert "No space left on device" in full.output and "--resume" in full.output
    kept = sum(len(case.trials) for case in load_run().cases)
    resumed = cli("run", "--resume")
    assert kept > 1 and f"{kept} trials kept" in resumed.output
    assert timeless(resumed.json) == timeless(cli("run").json)


@pytest.fixture
def recordable(write):
    write("shop.py", "def look(text): return text\ndef agent(text): return look(text)")
    cases = "cases: [{id: a, input: hi, expect: [called: look]}]"
    write("r.tank.yaml", f"agent: shop:agent\ntools: {{look: {{at: 'shop:look'}}}}\nrepeat: 3\n{cases}")
    return Path("recordings/r/a.json")


def test_half_recorded_case_starts_again_so_that_its_recording_is_whole(recordable, cli):
    cli("run", "--mode", "record")
    cut_short(2)
    recordable.unlink()
    assert cli("run", "--mode", "record", "--resume").json["summary"]["trials"] == 3
    assert len(json.loads(recordable.read_text())["trials"]) == 3
    assert [trial.number for trial in load_run().cases[0].trials] == [1, 2, 3]


def test_case_whose_recording_could_not_be_written_runs_again(recordable, write, cli):
    obstacle = write("recordings", "")
    assert cli("run", "--mode", "record").statuses == {"a": "error"}
    obstacle.unlink()
    assert cli("run", "--mode", "record", "--resume").statuses == {"a": "pass"}
    assert recordable.exists()


def test_trial_that_the_cost_cap_stopped_runs_again_and_no_other(tabled, cli):
    cli("run", "--repeat", 2, "--concurrency", 1)
    file = load_run().folder / "trials.jsonl"
    first, second, *_ = map(json.loads, file.read_text().splitlines())
    second |= {"status": "error", "problems": [{"check": "max_cost", "status": "error", "reason": "stopped"}]}
    file.write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    resumed = cli("run", "--repeat", 2, "--resume", "--max-cost", 9)
    assert (resumed.exit_code, "1 trial kept, 3 to run" in resumed.output) == (0, True)
    assert [[trial.status for trial in case.trials] for case in load_run().cases] == [["pass", "pass"]] * 2


def test_ctrl_c_while_a_trial_is_stored_loses_neither_it_nor_those_that_wait():
    def finished():
        try:
            yield 1
            yield "never"
        except KeyboardInterrupt:
            yield from (2, 3)
            raise

    def take(item):
        if item == 1:
            signal.raise_signal(signal.SIGINT)
        taken.append(item)

    taken = []
    with pytest.raises(KeyboardInterrupt):
        take_each(finished(), take)
    assert taken == [1, 2, 3]
