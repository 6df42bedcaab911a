"""A variant's prompt, and one that changed since it was recorded, in the browser."""

import pytest
from playwright.sync_api import expect

from support.model_server import chat_server
from support.suites import run_suite

pytestmark = pytest.mark.integration
BOT = """
import json, urllib.request
def agent(text):
    body = dict(model="m", messages=[dict(role="system", content="七天内可退。"), dict(role="user", content=text)])
    with urllib.request.urlopen("{url}/chat/completions", json.dumps(body).encode()) as response:
        return json.load(response)["choices"][0]["message"]["content"]
"""
SUITE = {
    "agent": "bot:agent",
    "expect": {"equals": "ok"},
    "cases": [{"id": name, "input": name} for name in "ab"],
    "variants": [{"name": "new", "system_prompt": "new.txt"}],
}


def test_report_shows_a_variants_diff_and_each_change_since_the_recording_once(visit, write):
    write("new.txt", "十天内可退。")
    with chat_server(lambda _: "ok") as server:
        write("bot.py", BOT.format(url=server.url))
        run_suite("--mode", "record", **SUITE)
    write("new.txt", "九天内可退。")
    run_suite("--mode", "replay", "--html", "report.html", **SUITE)
    page = visit()
    expect(page.locator(".prompts mark")).to_have_text(["七", "九"])
    expect(page.locator(".misses pre")).to_contain_text("+ 九天内可退。")
    expect(page.locator(".misses a")).to_have_text(["a[new]", "b[new]"])
    expect(page.locator(".misses code")).to_have_text("towtank run made.tank.json --mode record --only-missing")
