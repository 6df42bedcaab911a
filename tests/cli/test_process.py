"""What only a real process shows: its exit, signals, pipes and the terminal."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest


@pytest.fixture
def start():
    started = []

    def launch(*args, **settings):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-m", "towtank", *args], **streams | settings))
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()


def statuses():
    return [case["status"] for case in json.loads(Path("out.json").read_bytes())["cases"]]


@pytest.mark.parametrize(
    ("agent", "text"), [("bot:echo", "hang"), ("bot:echo_async", "hang"), ("bot:echo_async", "hang in the executor")]
)
def test_hanging_agent_fails_its_own_case_and_the_process_exits(start, suite, agent, text):
    path = suite("ok1", text, "ok2", agent=agent)
    process = start("run", path, "--timeout", "1", "--concurrency", "1", "--json", "out.json")
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors, statuses()) == (1, "", ["pass", "fail", "pass"])
    assert "2 passed, 1 failed" in output


@pytest.mark.parametrize(
    ("sent", "on_sigint"),
    [
        ([signal.SIGINT], signal.SIG_DFL),
        ([signal.SIGTERM], signal.SIG_DFL),
        # As `timeout` sends it: to the command, and again to its group.
        ([signal.SIGTERM] * 20, signal.SIG_IGN),
    ],
)
def test_signal_exits_130_and_writes_what_had_finished(start, suite, sent, on_sigint):
    flags = ["--concurrency", "1", "--json", "out.json", "--junit", "out.xml", "-v"]
    # A job in a shell's background inherits an ignored SIGINT.
    process = start(
        "run", suite("ok1", "hang", "ok2"), *flags, preexec_fn=lambda: signal.signal(signal.SIGINT, on_sigint)
    )
    assert any(line.startswith("PASS ok1") for line in process.stdout)
    deadline = time.monotonic() + 30
    while not Path("hanging").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    for number in sent:
        process.send_signal(number)
        time.sleep(0.001)
    output, errors = process.communicate(timeout=30)
    assert (process.returncode, errors, statuses()) == (130, "", ["pass", "unknown", "unknown"])
    assert "1 passed, 2 unfinished" in output
    assert 'errors="2"' in Path("out.xml").read_text()


@pytest.mark.parametrize("command", [["sweep"], ["race"], ["load", "--duration", "60", "--concurrency", "1"]])
def test_sigterm_ends_other_commands_with_their_output(start, suite, command):
    process = start(*command, suite("hang", "ok"), "--json", "out.json")
    while not Path("hanging").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.terminate()
    process.communicate(timeout=30)
    assert process.returncode == 130
    assert json.loads(Path("out.json").read_bytes())["interrupted"] is True


def test_forked_worker_of_an_agent_still_dies_of_sigterm(start, suite, write):
    write(
        "forks.py",
        """
        import multiprocessing, time

        def agent(text):
            statuses = set()
            for _ in range(10):
                worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
                worker.start()
                worker.terminate()
                worker.join()
                statuses.add(worker.exitcode)
            return "ok" if statuses == {-15} else str(statuses)
        """,
    )
    process = start("run", suite("go", agent="forks:agent"))
    output, _ = process.communicate(timeout=60)
    assert process.returncode == 0, output


def test_closed_pipe_changes_neither_files_nor_status(start, suite):
    process = start("run", suite("ok"), "--json", "out.json")
    process.stdout.close()
    assert (process.wait(60), process.stderr.read(), statuses()) == (0, "", ["pass"])


def test_terminal_gets_a_bar_and_its_cursor_back(start, suite):
    ours, theirs = pty.openpty()
    process = start("run", suite("ok", "wrong"), stdout=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert process.wait(60) == 1
    assert b"2/2" in screen
    assert screen.rindex(b"\x1b[?25h") > screen.rindex(b"\x1b[?25l")


def test_help_imports_no_command(start):
    output, imports = start("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).communicate(timeout=60)
    assert "Run suites." in output
    assert "towtank.cli" in imports
    assert not [name for name in ("towtank.engine", "towtank.store", "rich", "yaml", "asyncio") if name in imports]


LEFT_OPEN = {
    "a file": "log = open('left', 'w')\nlog.write('kept')",
    "a file in a cycle": "cycle = [open('left', 'w')]\ncycle.append(cycle)\ncycle[0].write('kept')",
    "a finalizer in a cycle": (
        "import os\nclass Log:\n    def __del__(self, rename=os.rename):\n        rename('early', 'left')\n"
        "with open('early', 'w') as file:\n    file.write('kept')\nlog = Log()\nlog.itself = log"
    ),
    "a library's finalizer": (
        "import io, zipfile\nclass Sink(io.BytesIO):\n    def flush(self, open=open):\n"
        "        with open('left', 'w') as file:\n            file.write('kept')\n"
        "archive = zipfile.ZipFile(Sink(), 'w')"
    ),
    "a library's finalizer in a cycle": (
        "import os\nlibrary = {'__name__': 'batching', 'rename': os.rename}\n"
        "source = 'class Base:\\n def __del__(self, rename=rename): rename(*self.names)\\nclass Log(Base): pass'\n"
        "exec(compile(source, 'site-packages/batching.py', 'exec'), library)\n"
        "with open('early', 'w') as file:\n    file.write('kept')\n"
        "log = library['Log']()\nlog.itself, log.names = log, ('early', 'left')"
    ),
}


@pytest.mark.parametrize("left", LEFT_OPEN)
def test_what_an_agent_leaves_open_is_finalized_at_exit(start, suite, write, left):
    write("untidy.py", f"{LEFT_OPEN[left]}\ndef agent(text):\n    return text\n")
    process = start("run", suite("ok", agent="untidy:agent"))
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors, Path("left").read_text()) == (0, "", "kept")
