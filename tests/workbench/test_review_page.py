"""The review queue in the browser."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.integration
PATIENCE_MS = 60_000


def test_empty_queue_fills_after_a_run_and_the_waiting_case_leads_to_it(workbench, open_page, write):
    write("echo.py", "def agent(text):\n    return text\n")
    write("echo.tank.yaml", "agent: echo:agent\ncases: [{id: greets, input: Hello, expect: {manual: Is it polite}}]\n")
    bench = workbench()
    page = open_page(bench, "#review")
    expect(page.get_by_text("Nothing to review")).to_be_visible(timeout=PATIENCE_MS)
    bench.post("run/start")
    expect(page.get_by_role("option", name="greets")).to_be_visible(timeout=PATIENCE_MS)

    page.get_by_role("link", name="Run", exact=True).click()
    page.get_by_role("option", name="greets").click()
    page.get_by_role("link", name="Review this reply").click()
    expect(page.locator(".queue-head")).to_be_visible(timeout=PATIENCE_MS)
