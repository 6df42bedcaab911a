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


CROWDED_ONCE = """
    import json, os, subprocess, sys, time

    for line in sys.stdin:
        if not os.path.exists("crowded"):
            open("crowded", "w").close()
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as crowd:
                try:
                    until = time.monotonic() + 3
                    while time.monotonic() < until:
                        pass
                finally:
                    crowd.kill()
        print(json.dumps({"reply": "ok"}), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a process waited for a processor")
def test_time_in_which_an_agents_own_process_got_no_processor_is_not_the_agents(write, cli):
    write("crowded.py", CROWDED_ONCE)
    cases = [{"input": "Hi", "expect": {"equals": "ok"}}]
    write("s.tank.json", json.dumps({"agent": {"command": [sys.executable, "crowded.py"]}, "cases": cases}))
    flags = ["--only=sessions", "--orders=4", "--timeout=2", "--real-writes", "--json", "out.json"]
    raced = cli("race", "s.tank.json", *flags)
    assert raced.exit_code == 0, raced.output
