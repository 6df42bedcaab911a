import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.integration
PATIENCE_MS = 60_000


def test_talk_with_a_frameworks_agent_survives_its_tab_is_forked_and_saved(
    workbench, open_page, write, shared, ledger, cli
):
    write("shop.py", shared("agents/shop_openai_agents.py").read_text(encoding="utf-8"))
    write("shop.tank.yaml", "agent: shop:agent\ncases: [{input: Hello, script: [Hi], expect: {contains: Hi}}]\n")
    bench = workbench()
    page = open_page(bench, "#talk")
    page.set_default_timeout(PATIENCE_MS)
    page.get_by_role("button", name="Start the talk").click()
    page.get_by_label("Message", exact=True).fill("Where is order 778899? <b>now</b>")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="query_logistics").click()
    expect(page.get_by_label("order_id", exact=True)).to_have_value("778899")
    page.keyboard.type("778899")
    expect(page.get_by_label("order_id", exact=True), "typing replaces a suggestion").to_have_value("778899")
    page.get_by_role("button", name="Answer as the model").click()
    page.get_by_role("button", name="Run it for real").wait_for()
    place = "#" + page.url.partition("#")[2]
    page.close()
    assert ledger() == []

    page = open_page(bench, place)
    page.set_default_timeout(PATIENCE_MS)
    page.get_by_role("button", name="Run it for real").click()
    page.get_by_label("The model's reply").fill("It arrives tomorrow.")
    page.keyboard.press("Enter")
    page.locator(".said.reply", has_text="It arrives tomorrow.").wait_for()
    expect(page.locator(".said.user")).to_contain_text("<b>now</b>")

    call = page.locator(".said.tool")
    call.hover()
    call.get_by_role("button", name="Fork here").click()
    page.get_by_text("The fork is here").wait_for()
    assert "Pudong" in page.get_by_role("textbox", name="Result").input_value()
    page.get_by_label("Fault").select_option("timeout")
    page.get_by_role("button", name="Inject the fault").click()
    page.get_by_label("The model's reply").fill("Tracking is down.")
    page.keyboard.press("Enter")
    page.locator(".said.reply", has_text="Tracking is down.").wait_for()
    original, fork = page.locator(".way").all()
    expect(original).to_contain_text("It arrives tomorrow.")
    expect(fork).to_contain_text("timed out")

    page.get_by_role("button", name="Save as a case").click()
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_text("Saved in").wait_for()
    assert list(cli("run", "shop.tank.yaml").statuses.values()) == ["pass", "pass"]
    assert ledger() == ["query_logistics 778899"]
