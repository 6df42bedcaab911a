"""Jobs of a warm process, with a fork and without."""

import importlib
import os
import signal

import pytest

from towtank.commands.warm.process import WarmProcess
from towtank.files import watching

JOBS = """
import importlib, sys, time

def converse(channel):
    was_warm = "library" in sys.modules
    library = importlib.import_module("library")
    channel.loaded()
    library.heard.append(channel.receive())
    channel.send(library.heard)
    return was_warm, library.VERSION

def hang(channel):
    channel.send("hanging")
    time.sleep(600)

def crash(channel):
    raise ValueError("boom")
"""


@pytest.mark.parametrize("may_fork", [True, False])
def test_jobs_share_imports_but_no_state_and_can_be_ended(tmp_path, monkeypatch, write, may_fork):
    write("site-packages/library.py", "heard, VERSION = [], 1")
    write("jobs.py", JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    jobs = importlib.import_module("jobs")

    def talk(text):
        job = warm.start(jobs.converse)
        job.send(text)
        assert list(job.messages()) == [[text]], job.failure
        return job.result

    with WarmProcess(may_fork=may_fork) as warm:
        assert [talk("a"), talk("b")] == [(False, 1), (True, 1)]
        job = warm.start(jobs.hang)
        assert next(job.messages()) == "hanging"
        crashed = warm.start(jobs.crash)
        assert crashed.wait()
        assert "ValueError: boom" in crashed.failure
        job.kill()
        assert (job.wait(), job.exit_code) == (True, -signal.SIGKILL)
        if may_fork:
            write("site-packages/library.py", "heard, VERSION = [], 22")
            assert talk("c") == (False, 22)


def test_edit_is_seen_on_a_file_system_whose_clock_is_coarse(write, monkeypatch):
    path = write("prompt.txt", "one")
    status = os.stat(path)
    monkeypatch.setattr(watching.os, "stat", lambda _, **__: status)
    watcher = watching.FileWatcher(lambda: [str(path)])
    assert watcher.all_changes() == set()
    path.write_text("two")
    assert watcher.all_changes() == {str(path)}
