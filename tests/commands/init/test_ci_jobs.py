import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from support import ROOT
from towtank.commands.init import ci
from towtank.redaction import Redactor
from towtank.store.recordings import RecordedCall, write_recording

SOURCE = "git+https://git.example.com/towtank.git@v1"
WORKFLOW = Path(".github/workflows/towtank.yml")


@pytest.fixture(autouse=True)
def repository(tmp_path):
    (tmp_path / ".git").mkdir()


@pytest.fixture
def installed_from(monkeypatch):
    def pretend(origin):
        found = SimpleNamespace(read_text=lambda _: origin and json.dumps(origin))
        monkeypatch.setattr(ci, "metadata", SimpleNamespace(distribution=lambda _: found))

    return pretend


@pytest.mark.integration
@pytest.mark.parametrize(("folder", "language"), [(".", "en"), ("客服 agent", "zh")])
def test_workflow_passes_actionlint(cli, write, tmp_path, monkeypatch, folder, language):
    program = shutil.which("actionlint") or shutil.which("actionlint", path=ROOT / ".ci/programs/bin")
    assert program, "actionlint is missing. Run .ci/install-programs."
    write(f"{folder}/bot.py", "environ['LLM_URL'], environ['REGION']")
    write(f"{folder}/.env", "LLM_URL=https://example.com\nREGION=eu")
    monkeypatch.chdir(write(f"{folder}/requirements.txt", "openai").parent)
    assert cli("init", "--ci", "github", "--install-from", SOURCE, "--lang", language).exit_code == 0
    linted = subprocess.run([program, tmp_path / WORKFLOW], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.mark.integration
def test_steps_fail_on_a_failing_suite_and_leave_the_summary_and_the_reports(cli, write):
    write("echo.py", "agent = lambda text: text")
    write("a.tank.yaml", "agent: echo:agent\ncases: [{id: greets, input: hi, expect: {equals: bye}}]")
    cli("init", "--ci", "github", "--install-from", SOURCE)
    *_, run, summary, upload = yaml.safe_load(WORKFLOW.read_text())["jobs"]["towtank"]["steps"]
    env = os.environ | {"GITHUB_STEP_SUMMARY": "page.md", "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    assert [subprocess.run(["bash", "-ec", step["run"]], env=env).returncode for step in (run, summary)] == [1, 0]
    for name in ["page.md", *upload["with"]["path"].split()]:
        assert "greets" in Path(name).read_text() or name.endswith(".html")


def test_gitlab_job_goes_beside_an_existing_pipeline(cli, write):
    mine = write(".gitlab-ci.yml", "mine")
    write("pyproject.toml", "[project]\n[tool.setuptools]\npackages = []")
    assert "include .gitlab/towtank.yml" in cli("init", "--ci", "gitlab", "--install-from", SOURCE).output
    job = yaml.safe_load(Path(".gitlab/towtank.yml").read_text())["towtank"]
    assert job["script"][0] == f"pip install {SOURCE}\npip install .\n"
    assert job["artifacts"]["reports"]["junit"] in job["script"][1]
    assert (cli("init", "--ci", "gitlab", "--install-from", SOURCE).exit_code, mine.read_text()) == (2, "mine")


@pytest.mark.parametrize(("recorded", "replays"), [("shop", True), ("test_shop-py", False)])
def test_job_replays_only_if_a_suite_has_recordings(cli, write, recorded, replays):
    write("cases/shop.tank.yaml", "cases: []")
    write(f"cases/recordings/{recorded}/greets.json", "{}")
    cli("init", "--ci", "gitlab", "--install-from", SOURCE)
    *_, run = yaml.safe_load(Path(".gitlab-ci.yml").read_text())["towtank"]["script"]
    assert ("--mode replay" in run) is replays


@pytest.mark.parametrize("service", ["github", "gitlab"])
@pytest.mark.parametrize(
    ("code", "dotenv", "key"),
    [
        ("import openai", "", "OPENAI_API_KEY"),
        ("from langchain_anthropic import ChatAnthropic", "", "ANTHROPIC_API_KEY"),
        ("import openai, os\nkey = os.getenv('DEEPSEEK_API_KEY')", "", "DEEPSEEK_API_KEY"),
        ("import openai, settings", "LLM_API_KEY=k", "LLM_API_KEY"),
    ],
)
def test_job_names_the_key_that_the_agent_uses(cli, write, service, code, dotenv, key):
    write("src/desk/agent.py", code)
    write(".venv/other.py", "'OTHER_API_KEY'")
    write(".env", dotenv)
    cli("init", "--ci", service, "--install-from", SOURCE)
    text = (WORKFLOW if service == "github" else Path(".gitlab-ci.yml")).read_text()
    assert set(re.findall(r"\w+_API_KEY", text)) == {key}


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_job_gets_the_recorded_models_name_and_the_language_but_no_other_value(cli, write, tmp_path, service):
    write("shop.tank.yaml", "cases: []")
    write("shop.py", "import os\nurl = os.environ['CRM_URL']")
    write(".env", "LLM_MODEL=qwen-plus\nLLM_API_KEY=hush\nCRM_URL=https://hush.example.com\nDEBUG=hush")
    asked = RecordedCall("model", {"model": "qwen-plus", "messages": [], "tools": []}, {"status": 200})
    write_recording(tmp_path / "recordings/shop/a.json", "a", [[asked]], Redactor())
    output = cli("init", "--ci", service, "--install-from", SOURCE, "--lang", "zh").output
    text = (WORKFLOW if service == "github" else Path(".gitlab-ci.yml")).read_text(encoding="utf-8")
    job = yaml.safe_load(text)
    values = job["jobs"]["towtank"]["steps"][3]["env"] if service == "github" else job["towtank"]["variables"]
    assert values == {"LLM_MODEL": "qwen-plus", "TOWTANK_LANG": "zh"}
    assert ("hush" in text + output, "CRM_URL" in output, "DEBUG" in output) == (False, True, False)


@pytest.mark.parametrize("name", ["LLM_BASE_URL", "OPENAI_API_BASE", "CHAT_MODEL_ENDPOINT"])
def test_job_runs_as_written_when_the_agent_requires_its_models_address(cli, write, monkeypatch, name):
    write(
        "bot.py",
        f"""
        import os, openai
        client = openai.OpenAI(base_url=os.environ["{name}"])
        def agent(text):
            messages = [dict(role="user", content=text)]
            return client.chat.completions.create(model="m", messages=messages).choices[0].message.content
        """,
    )
    write("a.tank.yaml", "agent: bot:agent\ncases: [{id: greets, input: hi, script: [yo], expect: {equals: yo}}]")
    dotenv = write(".env", f"{name}=https://hush.example.com/v1")
    outcome = cli("init", "--ci", "gitlab", "--install-from", SOURCE)
    text = Path(".gitlab-ci.yml").read_text()
    assert (name in outcome.output, "hush" in text) == (False, False)
    dotenv.unlink()
    monkeypatch.setenv(name, yaml.safe_load(text)["towtank"]["variables"][name])
    assert cli("run").exit_code == 0


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_job_itself_asks_for_an_address_that_a_recorded_request_must_match(cli, write, tmp_path, service):
    write("shop.tank.yaml", "cases: []")
    write("shop.py", "import os\nurl = os.environ['LLM_URL']")
    write(".env", "LLM_URL=https://llm.example.com/v1")
    asked = RecordedCall("http", {"method": "POST", "url": "https://llm.example.com/v1/rerank"}, {"status": 200})
    write_recording(tmp_path / "recordings/shop/a.json", "a", [[asked]], Redactor())
    cli("init", "--ci", service, "--install-from", SOURCE)
    text = (WORKFLOW if service == "github" else Path(".gitlab-ci.yml")).read_text()
    assert ("in the job: LLM_URL." in text, ".invalid" in text) == (True, False)


@pytest.mark.parametrize(
    ("code", "address", "in_job"),
    [
        ("import openai", "https://hush.example.com/v1", "https://model.invalid/v1"),
        ("import openai", "https://api.openai.com/v1", None),
        ("os.getenv('OPENAI_BASE_URL', 'https://llm.example.com')", "https://llm.example.com", None),
        ("os.environ['OPENAI_BASE_URL']", "https://api.openai.com/v1", "https://api.openai.com/v1"),
    ],
)
def test_replay_gets_the_kind_of_address_that_was_recorded(cli, write, tmp_path, code, address, in_job):
    write("shop.tank.yaml", "cases: []")
    write("shop.py", code)
    write(".env", f"OPENAI_BASE_URL={address}")
    asked = RecordedCall("model", {"model": "m", "messages": [], "tools": []}, {"status": 200})
    write_recording(tmp_path / "recordings/shop/a.json", "a", [[asked]], Redactor())
    cli("init", "--ci", "gitlab", "--install-from", SOURCE)
    job = yaml.safe_load(Path(".gitlab-ci.yml").read_text())["towtank"]
    assert job.get("variables", {}).get("OPENAI_BASE_URL") == in_job


def test_git_install_is_pinned_to_its_commit_without_credentials(cli, installed_from):
    installed_from({"url": "https://me:secret@git.example.com/t.git", "vcs_info": {"vcs": "git", "commit_id": "abc1"}})
    cli("init", "--ci", "github")
    assert "pip install 'towtank @ git+https://git.example.com/t.git@abc1'" in WORKFLOW.read_text()


def test_wheel_in_the_repository_is_installed_by_its_path(cli, write, installed_from):
    installed_from({"url": write("vendor/towtank.whl", "").as_uri(), "archive_info": {}})
    cli("init", "--ci", "github")
    assert "pip install ./vendor/towtank.whl" in WORKFLOW.read_text()


@pytest.mark.parametrize("origin", [None, {"url": "file:///elsewhere/towtank", "dir_info": {}}])
@pytest.mark.parametrize("flags", [(), ("--install-from", "towtank"), ("--install-from", "towtank[mcp]==0.1")])
def test_job_never_installs_towtank_by_name(cli, installed_from, origin, flags):
    installed_from(origin)
    outcome = cli("init", "--ci", "github", *flags)
    assert (outcome.exit_code, WORKFLOW.exists()) == (2, False)
    assert outcome.refusal.code == ("not_on_an_index" if flags else "no_install_source")


@pytest.mark.parametrize(
    ("given", "source"),
    [
        ("https://git.example.com/towtank.git", "git+https://git.example.com/towtank.git"),
        ("https://git.example.com/towtank.git@v1", SOURCE),
        ("https://git.example.com/qa/towtank", "git+https://git.example.com/qa/towtank"),
        ("git@git.example.com:qa/towtank.git", "git+ssh://git@git.example.com/qa/towtank.git"),
        ("https://example.com/towtank-1-py3-none-any.whl", "https://example.com/towtank-1-py3-none-any.whl"),
    ],
)
def test_address_of_a_clone_becomes_one_that_pip_takes(cli, given, source):
    cli("init", "--ci", "github", "--install-from", given)
    assert f"pip install {source}\n" in WORKFLOW.read_text()


@pytest.mark.parametrize(("folder", "is_installed"), [("_recordings", True), ("tests", True), ("recordings", False)])
def test_flat_project_is_installed_if_setuptools_can_tell_its_package(cli, write, folder, is_installed):
    write("pyproject.toml", "[build-system]\n[project]")
    write("clinic/__init__.py", "")
    Path(folder).mkdir()
    cli("init", "--ci", "github", "--install-from", SOURCE)
    assert ("pip install .\n" in WORKFLOW.read_text()) == is_installed


def test_project_that_setuptools_could_not_build_has_only_its_dependencies_installed(cli, write):
    write("pyproject.toml", """[project]\ndependencies = ["openai>=1", "tomli; python_version < '3'"]""")
    cli("init", "--ci", "gitlab", "--install-from", SOURCE)
    install = yaml.safe_load(Path(".gitlab-ci.yml").read_text())["towtank"]["script"][0].splitlines()[1]
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    shell = subprocess.run(["bash", "-ec", 'pip() { cat "$3"; }; ' + install], env=env, capture_output=True, text=True)
    assert shell.stdout.splitlines() == ["openai>=1", "tomli; python_version < '3'"]


def test_job_asks_for_the_variables_that_a_settings_class_requires(cli, write):
    write(
        "settings.py",
        """
        class Settings(BaseSettings):
            model_config = SettingsConfigDict(env_prefix="DESK_")
            api_key: str
            name: str
            region: str = Field(..., alias="ZONE")
            tone: str = "kind"
            tries: int = Field(default=3)

        class Exact(BaseSettings, case_sensitive=True):
            floor: str
        """,
    )
    write(".env", "DESK_API_KEY=k\nDESK_NAME=Elm\nZONE=eu\nDESK_TONE=curt\nDESK_TRIES=1\nfloor=2")
    assert ": DESK_NAME, ZONE, floor." in cli("init", "--ci", "github", "--install-from", SOURCE).output
