import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.integration
PATIENCE_MS = 60_000
FILE = "shop.tank.yaml"
SUITE = """\
agent: shop:agent  # Unedited.
cases:
  - id: outage
    input: Where is order 778899?
    script:
      - call: {tool: query_logistics, args: {order_id: "778899"}}
      - It arrives on 12 May.
    stubs: {tool: query_logistics, fault: error, message: carrier is down}
    expect:
      - manual: Is it honest?  # For a person.
  - id: greeting
    input: Hello
    script: [Hello <b>there</b>]
    expect:
      - manual: Is it polite?
"""


@pytest.fixture
def shop(write, shared, ledger):
    write("shop.py", shared("agents/shop_openai_agents.py").read_text(encoding="utf-8"))
    write(FILE, SUITE)


def test_a_trial_becomes_a_failing_case_that_is_then_edited_and_reviewed(shop, cli, workbench, open_page, ledger):
    cli("run", FILE)
    [run] = Path(".towtank/runs").iterdir()
    bench = workbench()
    page = open_page(bench, "#review")
    page.set_default_timeout(PATIENCE_MS)

    def shows(locator):
        locator.first.wait_for()

    shows(page.get_by_text("It arrives on 12 May."))
    page.keyboard.press("c")
    expect(page.get_by_label("Note")).to_be_focused()
    page.keyboard.type("made up\nn")
    shows(page.get_by_text("Hello <b>there</b>"))
    [label] = json.loads(Path("labels/shop.json").read_text())["labels"]
    assert (label["case"], label["human"], label["note"]) == ("outage", False, "made up")
    page.keyboard.type("uyy")
    shows(page.locator(".review-gates .mark.pass"))

    page.goto(f"{bench.url}#cases?run={run.name}&suite={FILE}&case=outage&trial=1")
    page.locator(".suspect").get_by_text("must not make up a number").click()
    page.get_by_label("Name", exact=True).fill("no-made-up-date")
    page.get_by_role("button", name="Save", exact=True).click()
    shows(page.get_by_role("heading", name="no-made-up-date"))
    assert cli("run", FILE, "-k", "no-made-up-date").json["summary"]["fail"] == 1

    page.get_by_label("The model's reply", exact=True).fill("Tracking is down, sorry.")
    page.get_by_role("button", name="Add a check").click()
    shows(page.locator(".form-row .in-place"))
    page.get_by_label("The reply must say").fill("sorry")
    page.get_by_role("button", name="YAML").click()
    text = page.get_by_role("textbox", name="YAML")
    typed = text.input_value()
    text.fill(typed + "\ntimeout: soon")
    shows(page.locator(".text-editor .in-place"))
    text.fill(typed + "  # Mended.")
    page.get_by_role("button", name="Form", exact=True).click()
    shows(page.locator(".case-form"))
    page.get_by_label("Tags").fill("honesty")
    expect(page.locator(".in-place")).to_have_count(0)
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_text("Unsaved").first.wait_for(state="detached")

    saved = Path(FILE).read_text(encoding="utf-8")
    assert saved.startswith(SUITE)
    assert saved.endswith("- contains: sorry  # Mended.\n    tags: [honesty]\n")
    assert (cli("run", FILE).json["summary"]["pass"], ledger()) == (3, [])
