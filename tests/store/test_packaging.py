"""The advice for a project whose build a new `recordings` folder would break."""

import pytest

PROJECT = '[project]\nname = "clinic"\nversion = "1"\n'
AGENT = """
def lookup(text):
    return text

def agent(text):
    return lookup(text)
"""


@pytest.fixture
def record(cli, write):
    def run(module="clinic/__init__.py"):
        write(module, AGENT)
        write("tests/__init__.py", "")
        name = module.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        suite = f"agent: {name}:agent\ntools: {{lookup: {{}}}}\ncases: [{{input: hi, expect: {{called: lookup}}}}]"
        outcome = cli("run", write("s.tank.yaml", suite), "--mode", "record")
        assert outcome.exit_code == 0, outcome.output
        return outcome.output

    return run


@pytest.mark.parametrize(
    ("module", "setting"),
    [
        ("clinic/__init__.py", 'packages.find.include = ["clinic*"]'),
        ("no_init/desk.py", 'packages.find.include = ["no_init*"]'),
        ("clinic.py", 'py-modules = ["clinic"]'),
    ],
)
def test_first_recording_in_a_flat_project_names_the_setting_once(record, write, module, setting):
    write("pyproject.toml", PROJECT + "[tool.setuptools_scm]")
    assert record(module).count(setting) == 1
    assert "pyproject.toml" not in record(module)


@pytest.mark.parametrize(
    "pyproject",
    [
        PROJECT + '[tool.setuptools]\npackages = ["clinic"]',
        PROJECT + '[build-system]\nbuild-backend = "hatchling.build"',
        "[tool.ruff]",
        "[project",
    ],
)
def test_project_that_the_folder_does_not_harm_gets_no_advice(record, write, pyproject):
    write("pyproject.toml", pyproject)
    assert "pyproject.toml" not in record()
