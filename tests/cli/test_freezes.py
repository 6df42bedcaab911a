"""C code that keeps the GIL stops every thread, so only another process can end the run."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="there is no sentinel on Windows")

AGENT = """
import asyncio, os, re, signal
from pathlib import Path

def note(text):
    with open("ledger", "a") as ledger:
        ledger.write(text + "\\n")

def freeze():
    Path("froze").touch()
    re.match("(a+)+$", "a" * 99 + "b")

async def agent(text):
    note(text)
    if text == "freezes":
        while "bystander" not in Path("ledger").read_text():
            await asyncio.sleep(0.01)
        freeze()
    while text == "bystander" and not Path("froze").exists():
        await asyncio.sleep(0.01)
    if text == "suspended":
        os.kill(os.getpid(), signal.SIGSTOP)
    return "ok"

def blocking(text):
    note(text)
    if text == "freezes":
        freeze()
    return "ok"
"""
PLACE = 'at 冻.py:10: re.match("(a+)+$"'
# The sentinel asks after 1 s, while trials keep a limit that no loaded machine reaches.
MAIN = "from towtank.cli import main; from towtank.cli.run import freezes; freezes.GRACE = 1 - 30; main()"
COMMAND = [sys.executable, "-c", MAIN, "run"]


@pytest.fixture
def suite(write):
    def make(agent, *texts):
        write("冻.py", AGENT)
        cases = [{"id": text, "input": text, "expect": [{"equals": "ok"}]} for text in texts]
        write("a.tank.json", json.dumps({"agent": f"冻:{agent}", "timeout": 30, "concurrency": 2, "cases": cases}))

    return make


def run(*args):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, encoding="utf-8", timeout=60)


def test_frozen_run_names_case_and_line_and_resume_fails_that_trial_without_running_it(suite, cli):
    suite("agent", "freezes", "finished", "bystander", "later")
    killed = run()
    assert killed.returncode == -signal.SIGKILL
    assert "FAIL freezes  a.tank.json" in killed.stderr
    assert PLACE in killed.stderr
    ended = run("--resume", "--json", "out.json")
    assert ended.returncode == 1
    assert PLACE in ended.stdout
    assert b"trial_froze" in Path("out.json").read_bytes()
    summary = json.loads(Path("out.json").read_bytes())["summary"]
    assert (summary["cases"], summary["pass"], summary["fail"]) == (4, 3, 1)
    assert sorted(Path("ledger").read_text().split()) == ["bystander", "bystander", "finished", "freezes", "later"]
    assert [len(case["trials"]) for case in cli("run", "--resume").json["cases"]] == [1, 1, 1, 1]


def test_frozen_thread_is_blamed_on_a_case_only_when_trials_run_one_at_a_time(suite, cli):
    suite("blocking", "freezes", "later")
    killed = run()
    assert PLACE in killed.stderr
    assert "FAIL" not in killed.stderr
    assert "--resume --concurrency 1" in killed.stderr
    assert "FAIL freezes" in run("--resume", "--concurrency", "1").stderr
    run("--resume")
    assert cli("report", "--json", "out.json").statuses == {"freezes": "fail", "later": "pass"}


def test_suspended_run_is_not_taken_for_a_frozen_one(suite):
    suite("agent", "suspended")
    with subprocess.Popen(COMMAND, stdout=subprocess.DEVNULL) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            time.sleep(3)
            process.send_signal(signal.SIGCONT)
            assert process.wait(60) == 0
        finally:
            process.kill()
