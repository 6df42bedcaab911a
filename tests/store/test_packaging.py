"""Recordings, snapshots and labels lie where they do not break the build of the project."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from towtank.store.labels import labels_file

PROJECT = '[project]\nname = "clinic"\nversion = "1"\n'
AGENT = """
def lookup(text):
    return text

def agent(text):
    return lookup(text)
"""
SUITE = """
agent: clinic:agent
tools: {lookup: {}}
cases: [{id: asks, input: hi, expect: [{called: lookup}, {snapshot: {tool: lookup}}]}]
"""
SETUP_PY = "from setuptools import setup\nsetup(name='clinic'{})"


@pytest.fixture
def record(cli, write):
    def run(module="clinic/__init__.py"):
        write(module, AGENT)
        outcome = cli("run", write("s.tank.yaml", SUITE), "--mode", "record", "--update-snapshots")
        assert outcome.exit_code == 0, outcome.output
        return [str(path) for path in Path().glob("*recordings/s")]

    return run


@pytest.mark.parametrize(
    ("module", "project"),
    [
        ("clinic/__init__.py", {"pyproject.toml": PROJECT, "setup.cfg": "[flake8]"}),
        ("clinic.py", {"setup.py": SETUP_PY.format("")}),
    ],
)
def test_flat_project_still_builds_its_own_code_and_replays(record, cli, write, module, project):
    for name, text in project.items():
        write(name, text)
    assert record(module) == ["_recordings/s"]
    write(labels_file(Path(), "s.tank.yaml"), "")
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    with ZipFile(next(Path("dist").iterdir())) as wheel:
        assert [name for name in wheel.namelist() if ".dist-info" not in name] == [module]
    labels_file(Path(), "s.tank.yaml").unlink()
    assert cli("run", "s.tank.yaml", "--mode", "replay").exit_code == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", PROJECT + '[tool.setuptools]\npackages = ["clinic"]'),
        ("pyproject.toml", PROJECT + '[build-system]\nbuild-backend = "hatchling.build"'),
        ("pyproject.toml", "[tool.ruff]"),
        ("pyproject.toml", "[project"),
        ("setup.py", SETUP_PY.format(", packages=['clinic']")),
        ("setup.py", "print('a script of that name')"),
    ],
)
def test_project_that_the_folder_does_not_harm_gets_the_usual_name(record, write, name, text):
    write(name, text)
    assert record() == ["recordings/s"]


@pytest.mark.parametrize(
    ("before", "after", "kept", "other"),
    [("", PROJECT, "recordings", "_recordings"), (PROJECT, "", "_recordings", "recordings")],
)
def test_files_stay_where_they_are_when_the_project_changes(record, cli, write, before, after, kept, other):
    write("pyproject.toml", before)
    record()
    write("pyproject.toml", after)
    write(f"{other}/of-another-suite/case.json", "{}")
    assert cli("run", "s.tank.yaml", "--mode", "replay").exit_code == 0
    assert record() == [f"{kept}/s"]
