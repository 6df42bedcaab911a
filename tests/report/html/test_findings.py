"""The report of `audit`, `sweep` and `race`, in the browser."""

import contextlib
import json
import shlex
import shutil
import sys

import pytest
from playwright.sync_api import expect

from support import ROOT
from support.cli import run_cli

SEARCHES = {
    "sweep": ["blind_retry.tank.yaml", "--fault", "lost_reply"],
    "race": ["lost_update.tank.yaml", "--only", "messages"],
    "audit": ["no_step_limit.tank.yaml", "--probe", "endless_loop"],
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return shutil.copytree(ROOT / "examples/planted", tmp_path_factory.mktemp("searches") / "planted")


def search(folder, *words):
    """Gives the first finding."""
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "none")
        patch.setattr(sys, "path", list(sys.path))
        result = run_cli(*words, "--json", "found.json")
    for file in folder.glob("*.py"):
        sys.modules.pop(file.stem, None)
    assert result.exit_code == 1, result.output
    return json.loads((folder / "found.json").read_bytes())["findings"][0]


@pytest.fixture(scope="module")
def found(planted):
    return {name: search(planted, name, *words, "--html", f"{name}.html") for name, words in SEARCHES.items()}


@pytest.mark.integration
@pytest.mark.parametrize("command", SEARCHES)
def test_finding_is_told_and_opens_as_a_failure(visit, planted, found, command):
    finding, page = found[command], visit(planted / f"{command}.html")
    expect(page.locator(".finding .lede").first).to_have_text(finding["reason"].partition("\n")[0])
    expect(page.locator(".probes tbody tr")).to_have_count(int(command == "audit"))
    if command == "race":
        expect(page.locator(".finding").first.locator(".lane")).to_have_count(2)
    page.locator(".finding h3").get_by_role("link", name=finding["id"], exact=True).click()
    expect(page.locator("h1")).to_have_text(finding["id"])
    expect(page.locator(".trial-title .mark")).to_have_attribute("aria-label", "fail")
    expect(page.locator(".how li")).to_have_text(finding["how"])
    expect(page.locator(".again code")).to_have_text([finding["again"]] if command != "audit" else [])


@pytest.mark.integration
@pytest.mark.parametrize("command", ["sweep", "race"])
def test_command_of_a_finding_finds_it_again(planted, found, command):
    program, *words = shlex.split(found[command]["again"])
    assert (program, "-k" in words) == ("towtank", True)
    assert search(planted, *words)["id"] == found[command]["id"]
