"""A search tells an agent that hangs from one that gets no processor."""

import json
import subprocess
import sys

import pytest

STALLS_ONCE = """
    import os, signal, subprocess

    def agent(text):
        if not os.path.exists("stalled"):
            open("stalled", "w").close()
            with subprocess.Popen(["sh", "-c", f"sleep 3; kill -CONT {os.getpid()}"]):
                os.kill(os.getpid(), signal.SIGSTOP)
        return "ok"
"""


@pytest.mark.skipif(sys.platform == "win32", reason="stops a process with a signal")
def test_time_in_which_the_process_stood_still_is_not_the_agents(write, tmp_path):
    write("stalls.py", STALLS_ONCE)
    suite = write("s.tank.yaml", "{agent: 'stalls:agent', cases: [{input: Hi, expect: {equals: ok}}]}")
    flags = ["--only=sessions", "--orders=4", "--timeout=2", "--json", str(tmp_path / "out.json")]
    raced = subprocess.run(
        [sys.executable, "-m", "towtank", "race", str(suite), *flags], capture_output=True, check=False
    )
    assert raced.returncode == 0, raced.stdout + raced.stderr
    record = json.loads((tmp_path / "out.json").read_text("utf-8"))
    assert (record["passed"], record["errors"]) == (True, [])
