import errno
import os
import sys
from pathlib import Path

import pytest

from support.suites import run_suite
from towtank.core.errors import InputError
from towtank.files.writing import atomic_write


def replace_with(text):
    with atomic_write("labels.json") as stream:
        stream.write(text.encode())


def test_new_content_is_on_the_disk_before_the_old_is_gone(write, monkeypatch):
    path, synced = Path(write("labels.json", "old")), []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_size, path.read_text().strip())))
    replace_with("newer")
    assert (synced, path.read_text()) == ([(5, "old")], "newer")


def test_disk_that_fails_keeps_the_old_content_and_one_that_cannot_sync_is_written(write, monkeypatch):
    path, errors = Path(write("labels.json", "old")), [errno.EINVAL, errno.EIO]

    def fail(_):
        raise OSError(errors.pop(), "no")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError):
        replace_with("new")
    assert path.read_text().strip() == "old"
    replace_with("new")
    assert path.read_text() == "new"


def test_run_waits_for_no_disk(write, monkeypatch):
    write("echo.py", "def agent(text): return text")
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    for _ in range(2):
        outcome = run_suite("--html", "r.html", agent="echo:agent", cases=[{"input": "a", "expect": {"equals": "a"}}])
    assert (outcome.exit_code, synced) == (0, [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")
def test_private_file_stays_private(write):
    path = Path(write("labels.json", "old"))
    path.chmod(0o600)
    replace_with("new")
    assert path.stat().st_mode & 0o777 == 0o600
