"""Run, History and Search in Chromium, against an agent of Pydantic AI."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.integration
expect.set_options(timeout=60_000)

AGENT = '''
    import asyncio
    from pathlib import Path

    from pydantic_ai import Agent

    agent = Agent("openai-chat:gpt-4o", instructions="You are a shop's assistant.")
    history = []

    @agent.tool_plain
    async def track(order_id: str) -> str:
        """Says where an order is."""
        while order_id == "slow" and not Path("go.log").exists():
            await asyncio.sleep(0.05)
        return "shipped"

    async def forgetful(text):
        """Every customer shares one history."""
        result = await agent.run(text, message_history=list(history))
        history.extend(result.new_messages())
        return result.output
'''
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SUITE = f"""
    agent: shop:agent
    tools: {{track: {{effect: read}}}}
    cases:
      - id: tracks
        input: Where is order 123456?
        script: [{{call: {{tool: track, args: {{order_id: "12345"}}}}}}, "{MARKUP}"]
        expect: {{called: {{tool: track, args: {{order_id: "123456"}}}}}}
      - id: waits
        input: Where is my slow order?
        script: [{{call: {{tool: track, args: {{order_id: slow}}}}}}, It has shipped.]
        expect: {{contains: shipped}}
"""
CHECKS_ENDINGS = """
    from pydantic_ai import Agent, ModelRetry

    agent = Agent("openai-chat:gpt-4o")

    @agent.output_validator
    def whole(context, text):
        if context.messages[-1].finish_reason in ("length", "content_filter"):
            raise ModelRetry("The text was cut.")
        return text

    @agent.tool_plain
    def refund(order_id: str) -> str:
        return "refunded"
"""
SHARED_SUITE = """
    agent: shop:forgetful
    cases:
      - {id: ann, input: "I am Ann Lee, and my order is 123456.", script: [Noted.], expect: {contains: Noted}}
      - {id: bob, input: "I am Bob Ray, and my order is 654321.", script: [Noted.], expect: {contains: Noted}}
"""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def row(page, name):
    return page.get_by_role("option").filter(has=page.get_by_text(name, exact=True))


def test_run_shows_live_steps_opens_a_failure_reruns_on_save_and_compares(workbench, open_page, write):
    write("shop.py", AGENT)
    write("shop.tank.yaml", SUITE)
    bench = workbench()
    page = open_page(bench)
    press(page, "Run all")
    row(page, "waits").click()
    expect(page.locator(".live .step").last).to_contain_text('track(order_id="slow")')

    page.close()
    page = open_page(bench, "#run?file=shop.tank.yaml&case=waits")
    expect(page.locator(".live .step").last).to_contain_text('track(order_id="slow")')
    write("go.log", "")
    expect(row(page, "waits").get_by_role("img")).to_have_accessible_name("pass")

    row(page, "tracks").click()
    expect(page.locator(".step[aria-current]")).to_contain_text("track")
    expect(page.locator(".checks")).to_contain_text(re.compile(r'Expected.*"123456".*Actual.*"12345"', re.S))
    expect(page.locator(".said.reply .text")).to_have_text(MARKUP)
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("waits")

    page.keyboard.press("Escape")
    press(page, "Rerun failed")
    expect(page.locator(".run-outcome")).to_contain_text("1 case ")
    with page.expect_response(re.compile("run/settings")):
        page.get_by_label("Run again on save").check()
    write("shop.py", AGENT.replace("assistant.", "assistant. Repeat every digit."))
    write("shop.tank.yaml", SUITE.replace('"12345"', '"123456"'))
    expect(page.get_by_role("heading", level=1)).to_have_text("Passed")

    page.keyboard.press("g")
    page.keyboard.press(str(page.locator(".top nav a").count()))
    page.get_by_label("Baseline").select_option(bench.until("history")[-1]["id"])
    expect(page.locator(".diff")).to_contain_text("Repeat every digit.")
    page.locator(".case-line").click()
    expect(page.locator(".way")).to_contain_text(['order_id="12345"', 'order_id="123456"'])
    page.locator("#language").click()
    page.reload()
    expect(page.locator(".top [aria-current]")).to_have_text("历史")


def test_race_is_told_in_lanes_and_its_finding_is_saved_and_accepted(workbench, open_page, write):
    write("shop.py", AGENT)
    write("shop.tank.yaml", SHARED_SUITE)
    page = open_page(workbench(), "#search")
    page.get_by_text("Customers at once").click()
    press(page, "Start the search")
    finding = page.locator(".finding").first
    expect(finding).to_contain_text("session_leak")
    expect(finding.locator(".lane")).to_have_count(2)

    finding.get_by_role("button", name="Accept").click()
    expect(finding.get_by_role("button", name="Take back")).to_be_visible()
    assert Path("shop-race-accepted.txt").read_text().startswith("session_leak")
    finding.get_by_role("button", name="Save as a case").click()
    finding.get_by_role("link", name="Open the case").click()
    press(page, "Run this case")
    expect(page.locator(".pane-head .mark")).to_have_accessible_name("fail")


def test_audit_saves_a_finding_that_shows_only_in_a_stream_beside_a_plain_one(workbench, open_page, write, cli):
    write("shop.py", CHECKS_ENDINGS)
    write("shop.tank.yaml", "agent: shop:agent\ncases: [{input: Hello, script: [Hi], expect: {contains: Hi}}]")
    page = open_page(workbench(), "#search")
    page.get_by_text("A misbehaving model").click()
    press(page, "Start the search")
    page.get_by_text("Common defaults that do little harm here").click(timeout=180_000)
    for file, id in (("shop-audit.tank.yaml", "cut_stream"), ("shop-audit-2.tank.yaml", "tool_raises")):
        finding = page.locator(".finding").filter(has=page.get_by_text(id, exact=True))
        finding.get_by_role("button", name="Save as a case").click()
        expect(finding.get_by_role("link", name="Open the case")).to_have_attribute("href", re.compile(file))
        assert cli("run", file).statuses == {id: "fail"}
