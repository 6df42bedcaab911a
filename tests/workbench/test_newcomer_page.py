"""From an empty folder to a saved case that catches a bug, with no YAML and no key."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from towtank.cli.demo import AGENT, REGRESSION

pytestmark = pytest.mark.integration
PATIENCE_MS = 60_000


def test_talk_with_the_demos_agent_becomes_a_case_that_fails_until_the_bug_is_mended(workbench, open_page, cli):
    page = open_page(workbench())
    page.set_default_timeout(PATIENCE_MS)
    page.get_by_role("button", name="Start with the demo").click()
    page.get_by_role("link", name="Talk to the agent").click()
    page.get_by_role("button", name="Start the talk").click()
    for message, reply in [("My order number is 123456", "Noted."), ("Where is it?", "Which order?")]:
        page.get_by_label("Message", exact=True).fill(message)
        page.keyboard.press("Enter")
        page.get_by_label("The model's reply").fill(reply)
        page.keyboard.press("Enter")
        page.locator(".said.reply", has_text=reply).wait_for()
    page.get_by_text("Save as a case").click()
    page.get_by_text("The model must still see the first message").click()
    page.get_by_label("Name", exact=True).fill("keeps-the-number")
    page.get_by_role("button", name="Save and run").click()
    expect(page.locator(".pane-head .mark")).to_have_accessible_name("fail", timeout=PATIENCE_MS)
    expect(page.get_by_role("heading", level=1)).to_have_text("keeps-the-number")

    Path(AGENT).write_text(Path(AGENT).read_text("utf-8").replace(REGRESSION.new, REGRESSION.old), "utf-8")
    assert cli("run", "-k", "keeps-the-number").statuses == {"keeps-the-number": "pass"}
