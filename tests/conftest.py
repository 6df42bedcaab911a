import itertools
import os
import signal
import socket
import sys
import textwrap

import pytest

from support import ROOT
from support.cli import run_cli
from towtank.runtime import imports

pytest_plugins = ["support.offline"]

SHARED = ROOT.parent / "shared"

# A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Tests of wording expect English, whatever the developer's locale.
os.environ.pop("TOWTANK_LANG", None)
os.environ.update(LC_ALL="C.UTF-8")


@pytest.fixture(scope="session")
def shared():
    """Gives the path of outside agents and data, which are read in place. CI has them, so there a skip is a failure."""

    def find(relative):
        if not (SHARED / relative).exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"../shared/{relative} is absent")
        return SHARED / relative

    return find


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Runs each test in its `tmp_path`, and forgets the agents that it imported.

    So tests can reuse a module's name, and no agent keeps a client with another test's address and key.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    known = set(sys.modules)
    yield
    homes = tuple(str(home) for home in (tmp_path, SHARED, SHARED.resolve()))
    for name in sys.modules.keys() - known:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(homes):
            del sys.modules[name]
    for key in [key for key in imports._set_aside if key[0].startswith(homes)]:
        del imports._set_aside[key]


@pytest.fixture(autouse=True)
def inner_pytest_is_not_measured(monkeypatch):
    """A pytest that a test starts would take itself for one of SlipCover's workers."""
    for name in [name for name in os.environ if name.startswith("SLIPCOVER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:slipcover")


@pytest.fixture
def write(tmp_path):
    """`write("a/b.yaml", text)` saves dedented text, or bytes, in the test's folder and gives the path."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).removeprefix("\n").encode()
        path.write_bytes(content)
        return path

    return save


@pytest.fixture
def cli(tmp_path_factory):
    """`cli("run", path)` gives `.exit_code`, `.output`, `.json` and `.statuses` (by case id)."""
    folder, numbers = tmp_path_factory.mktemp("results"), itertools.count()
    return lambda *args, input=None: run_cli(*args, json_file=folder / f"{next(numbers)}.json", input=input)


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    """Gives the lines that the shared agents' tools write when they really run."""
    path = tmp_path / "ledger.txt"
    path.touch()
    monkeypatch.setenv("SHOP_LEDGER", str(path))
    return lambda: path.read_text(encoding="utf-8").splitlines()


@pytest.fixture
def closed_address():
    """A `host:port` on loopback at which nothing listens, and which no other test can take."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
