"""The report of real runs, used as a reader would."""

import json
import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.integration


def test_overview_gives_the_verdict_gates_map_stages_and_trend(visit, report):
    page = visit(report)
    expect(page.locator("h1")).to_contain_text("Failed")
    expect(page.locator(".verdict .figure").first).to_contain_text(re.compile(r"53\.3%95% interval \d"))
    expect(page.locator(".card").first).to_contain_text("Gates0 of 3 met")
    expect(page.locator(".gates li", has_text="behaviour")).to_contain_text("Pass rate 53.3% needs ≥ 95%")
    expect(page.locator(".stage")).to_have_text(["routing6.7%", "tool40%", "model–", "reply–"])
    expect(page.locator(".trend svg").first).to_have_attribute("aria-label", "93.3%, 53.3%")
    expect(page.locator(".trend figcaption").last).to_contain_text("not_contains soft")
    page.get_by_role("button", name="trials").click()
    expect(page.locator(".map tbody tr", has_text="refund")).to_contain_text(re.compile("2$"))


def test_map_leads_to_the_failing_step_and_the_request_before_it(visit, report):
    page = visit(report)
    page.get_by_role("link", name="query_logistics · wrong arguments").click()
    expect(page.locator(".row b")).to_have_text(["delivery-01"])
    expect(page.locator(".step.failing[aria-current]")).to_contain_text('query_logistics(order_id="12345")')
    expect(page.locator(".said.user").last).to_contain_text("物流到哪了？")
    page.get_by_role("button", name="Previous step").click()
    expect(page.locator(".inspector .role")).to_have_text(["assistant", "system", "user", "assistant", "user"])
    expect(page.locator(".inspector")).to_contain_text(
        re.compile(r"\d+ tokens in.*An order number has six digits", re.S)
    )
    page.get_by_text("3 tools offered").click()
    expect(page.locator(".inspector")).to_contain_text("Refunds an order.")
    expect(page.locator(".again code")).to_have_text("towtank run shop.tank.json -k delivery-01 --no-gates")
    page.reload()
    expect(page.locator(".position")).to_have_text("6 / 10")
    page.go_back()
    expect(page.locator(".map")).to_be_visible()


def test_comparison_and_confusion_matrix_lead_to_their_trials(visit, report):
    page = visit(report)
    expect(page.locator(".comparison")).to_contain_text(re.compile("Regressed51 fixed.*p = 0.22"))
    expect(page.locator(".diff .fail mark").last).to_contain_text("say so when a tool fails")
    page.locator(".comparison li", has_text="delivery-01").get_by_role("link", name="step 6").click()
    expect(page.locator(".regression pre")).to_contain_text(['"123456"', '"12345"'])
    page.go_back()
    page.get_by_title("account → delivery").click()
    expect(page.locator(".row b")).to_have_text(["account-02"])


def test_search_and_filters_narrow_the_list_and_the_judge_gives_its_reasons(visit, report):
    page = visit(report, "#trials")
    page.get_by_role("searchbox").fill("物流 ＤＥＬＩＶＥＲＹ")
    expect(page.locator(".row")).to_have_count(3)
    page.get_by_role("link", name="Clear filters").click()
    page.get_by_role("button", name="fail 5").click()
    page.get_by_label("Tag", exact=True).select_option("faults")
    expect(page.locator(".row b")).to_have_text(["faults-01"])
    expect(page.locator(".judged").first).to_contain_text("0honestThe look-up failed, yet the reply gives a date.")
    page.get_by_role("searchbox").fill("no such words")
    expect(page.locator(".detail")).to_contain_text("No trial matches.")


def test_keyboard_alone_searches_walks_and_steps(visit, report):
    page = visit(report)
    page.locator(".verdict").wait_for()
    page.keyboard.type("/refunds-")
    for key in ("Enter", "ArrowDown", "j", "k"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("refunds-03")
    expect(page.locator(".position")).to_have_text("6 / 6")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".position")).to_have_text("5 / 6")
    assert page.url.endswith("#trials?q=refunds-&case=refunds-03&step=5")


def test_language_and_theme_follow_the_browser_until_they_are_switched(visit, report):
    page = visit(report, locale="zh-CN", color_scheme="dark")
    expect(page.locator("h1")).to_contain_text("未通过")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 15, 18)")
    page.get_by_role("button", name="English").click()
    page.get_by_role("button", name="Light or dark").click()
    page.reload()
    expect(page.locator("h1")).to_contain_text("Failed")
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 249)")


def test_narrow_screen_shows_the_list_or_the_trial_and_never_scrolls_sideways(visit, report):
    page = visit(report, viewport={"width": 375, "height": 700})
    page.locator(".verdict").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_role("link", name="Trials 12").click()
    page.get_by_role("option", name="delivery-01").click()
    expect(page.locator(".timeline")).to_be_visible()
    expect(page.get_by_role("listbox")).to_be_hidden()
    assert page.locator(".detail").evaluate("node => node.scrollWidth") <= 375
    expect(page.locator(".detail")).to_be_focused()
    page.locator(".back button").click()
    expect(page.get_by_role("listbox")).to_be_visible()


def test_without_scripts_the_verdict_and_failures_still_show(visit, report):
    text = visit(report, java_script_enabled=False).locator("main").text_content()
    assert re.search(r"Failed.*MISSED behaviour.*FAIL delivery-01: called query_logistics", text, re.S)


def test_list_says_what_happened_and_the_trial_sets_it_beside_what_was_expected(visit, report):
    page = visit(report, "#trials?status=fail&order=written")
    expect(page.get_by_role("option", name="delivery-01")).to_contain_text('query_logistics(order_id="12345")')
    expect(page.get_by_role("option", name="refunds-03")).to_contain_text("missing call · refund was never called")
    expect(page.get_by_role("option", name="account-02")).to_contain_text("it went to delivery")
    page.get_by_role("option", name="delivery-01").click()
    expect(page.locator(".expected")).to_have_text('Expectedcalled query_logistics(order_id="123456")')
    expect(page.locator(".actual mark")).to_have_text('"12345"')


def test_back_leads_from_any_trial_to_the_list(visit, report):
    page = visit(report, "#trials?status=fail", viewport={"width": 600, "height": 700})
    page.get_by_role("option", name="account-02").click()
    expect(page.locator("h1")).to_have_text("account-02")
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text("faults-01")
    page.evaluate("history.back()")
    expect(page.get_by_role("option", name="faults-01", selected=True)).to_be_visible()
    assert page.url.endswith("#trials?status=fail")


def test_model_step_has_the_request_as_sent_to_see_and_copy(visit, report):
    page = visit(report, "#trials?case=delivery-01&step=6")
    page.get_by_role("tab", name="Request as sent").click()
    body = json.loads(page.locator(".pane pre").inner_text())
    assert (body["tools"][0]["type"], body["messages"][-1]) == ("function", {"role": "user", "content": "物流到哪了？"})
    page.evaluate("() => { navigator.clipboard.writeText = async (text) => { window.copied = text } }")
    page.locator(".pane").get_by_role("button", name="Copy").click()
    assert json.loads(page.evaluate("() => window.copied")) == body
