"""Real processes, killed and interrupted."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.mixed_suite import forget_goes, timeless, write_mixed  # noqa: F401
from towtank.store.run import load_run

KILLS = 50
# Each run is forked from one process that has done the imports, which would otherwise take most of the time.
FORKER = """
    import os, sys
    import towtank.drivers, towtank.checks, towtank.commands.run, towtank.cli.run.command, towtank.files.yaml
    import towtank.cluster.local_engine, towtank.cluster.obstacles, towtank.cluster.processes
    from towtank.cli import main

    for line in sys.stdin:
        if not (child := os.fork()):
            os.dup2(os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
            os.dup2(1, 2)
            sys.argv = ["towtank", *line.split()]
            main()
        print(child, flush=True)
        sys.stdin.readline()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


class Runs:
    def __init__(self, forker):
        self._forker, self.pid = forker, None

    def start(self, arguments):
        self.pid = int(self._ask(arguments))

    def end(self, by=None):
        if by:
            os.kill(self.pid, by)
        self.pid = None
        return int(self._ask(""))

    def _ask(self, line):
        print(line, file=self._forker.stdin, flush=True)
        return self._forker.stdout.readline()


@pytest.fixture
def runs(write):
    command, pipes = [sys.executable, write("forker.py", FORKER)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, env=os.environ | {"PAUSE": "0.01"}) as forker:
        yield (made := Runs(forker))
        if made.pid:
            made.end(signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, Path("output.txt").read_text()
        time.sleep(0.001)


def stored_lines():
    return sum(file.read_bytes().count(b'{"type":"trial"') for file in Path(".towtank").glob("runs/*/trials.jsonl"))


def stored():
    if not any(Path(".towtank").glob("runs/*/run.json")):
        return set()
    names = [f"{case.info.id} {trial.number}" for case in load_run().cases for trial in case.trials]
    assert len(names) == len(set(names))
    return set(names)


def take_ran():
    names = set(Path("ran.txt").read_text().splitlines())
    Path("ran.txt").write_text("")
    return names


def write_questions(write, cases):
    """Single inputs with instant checks, which the engine runs in a way of their own."""
    write(
        "asked.py",
        """
        import asyncio, os
        from towtank.runtime.recorder import call_site

        async def agent(text):
            with open("ran.txt", "a") as ran:
                print(*call_site.get().recorder.seed.splitlines()[1:], file=ran)
            await asyncio.sleep(float(os.environ.get("PAUSE", 0)))
            return text
        """,
    )
    rows = "".join(f"  - {{id: c{n}, input: n{n}, expect: {{not_contains: n3}}}}\n" for n in range(cases))
    write("asked.tank.yaml", f"agent: asked:agent\nrepeat: 5\ngate: {{pass_rate: 0.5}}\ncases:\n{rows}")


either_runner = pytest.mark.parametrize("write_suite", [write_mixed, write_questions])


@pytest.mark.parametrize(
    ("write_suite", "workers"),
    [(write_mixed, 1), (write_questions, 1), (write_mixed, 2)],
    ids=["mixed", "plain", "workers"],
)
def test_kills_at_random_moments_lose_and_double_no_trial(write, cli, runs, write_suite, workers):
    write_suite(write, cases=20)
    whole = cli("run").json
    shutil.rmtree(".towtank")
    take_ran()
    chance, kept, kills = random.Random(9), set(), 0
    while kills < KILLS // workers:
        wanted = min(stored_lines() + chance.randint(1, 12), whole["summary"]["trials"])
        runs.start(f"run --resume --concurrency 4 --workers {workers} --json out.json")
        if chance.random() < 0.75:
            wait_until(lambda: stored_lines() >= wanted)  # noqa: B023
            time.sleep(chance.uniform(0, 0.01))
        else:
            time.sleep(chance.uniform(0, 0.08))
        status = runs.end(signal.SIGKILL)
        assert status in (0, -signal.SIGKILL), Path("output.txt").read_text()
        kills += status != 0
        now = stored()
        assert kept <= now and kept.isdisjoint(take_ran())
        kept = now
        if len(kept) == whole["summary"]["trials"]:
            assert timeless(cli("run", "--resume").json) == timeless(whole)
            shutil.rmtree(".towtank")
            kept = set()
    resumed = cli("run", "--resume")
    assert kept.isdisjoint(take_ran())
    assert timeless(resumed.json) == timeless(whole)
    assert len(list(Path(".towtank").glob("runs/*/run.json"))) == 1


@either_runner
def test_ctrl_c_says_how_to_go_on_and_resume_completes_the_run(write, cli, runs, write_suite):
    write_suite(write, cases=40)
    runs.start("run --concurrency 2")
    wait_until(lambda: stored_lines() >= 5)
    assert runs.end(signal.SIGINT) == 130
    assert "--resume" in Path("output.txt").read_text()
    kept = stored()
    take_ran()
    resumed = cli("run", "--resume")
    assert kept.isdisjoint(take_ran())
    assert timeless(resumed.json) == timeless(cli("run").json)


def test_run_that_is_being_written_is_not_resumed_and_a_second_run_keeps_apart(write, cli, runs):
    write_mixed(write, cases=40)
    runs.start("run --concurrency 2 --json first.json")
    wait_until(stored_lines)
    os.kill(runs.pid, signal.SIGSTOP)
    refused = cli("run", "--resume")
    assert (refused.exit_code, "run_locked" in refused.codes) == (2, True)
    os.kill(runs.pid, signal.SIGCONT)
    second = cli("run").json
    assert runs.end() == 0
    first = json.loads(Path("first.json").read_text())
    assert first["id"] != second["id"] and timeless(first) == timeless(second)


@pytest.mark.parametrize("name", ["recording", "snapshot", "label"])
def test_kill_in_the_middle_of_a_write_leaves_the_old_file(write, name):
    file = write("kept.json", '{"format": "towtank.labels", "version": 1, "labels": []}')
    before = file.read_bytes()
    script = f"""
        import os, resource, signal, pathlib
        from towtank.checks.snapshots.storage import write_snapshot
        from towtank.store.labels import Label, save_label
        from towtank.store.recordings import write_document

        path, long = pathlib.Path("kept.json"), "x" * 100_000
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        {{
            "recording": lambda: write_document(path, {{"case": long}}),
            "snapshot": lambda: write_snapshot(path, long, "node", []),
            "label": lambda: save_label(path, Label("k", "c", "manual", "q", "i", long, True)),
        }}["{name}"]()
    """
    assert subprocess.run([sys.executable, write("writes.py", script)]).returncode == -signal.SIGXFSZ
    assert file.read_bytes() == before
