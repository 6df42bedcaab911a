"""The report in Firefox, opened from a file."""

import json

import pytest

from support.firefox import ENTER, LEFT, firefox
from support.made_runs import store, trial
from towtank.core.verdict import Verdict
from towtank.report.html.page import write_html

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def browser():
    with firefox() as tab:
        yield tab


@pytest.fixture
def tab(browser):
    yield browser
    assert browser.complaints == []


def test_map_leads_to_the_failing_step_and_the_request_as_sent(tab, report):
    tab.open(report)
    assert tab.text(".verdict h1") == "Failed5 cases regressed"
    assert "say so when a tool fails" in tab.text(".diff .fail")
    tab.click(".bubble[title^='query_logistics · wrong arguments']")
    assert 'query_logistics(order_id="12345")' in tab.text(".step.failing[aria-current]")
    assert tab.text(".actual mark") == '"12345"'
    tab.type(LEFT)
    tab.click("[role=tab]", "Request as sent")
    assert json.loads(tab.text(".pane pre", '"model"'))["messages"][-1]["content"] == "物流到哪了？"
    tab.reload()
    assert tab.text(".position") == "6 / 10"


def test_keyboard_searches_and_opens_and_back_leads_to_the_list(tab, report):
    tab.open(report)
    tab.text(".verdict")
    tab.type("/refunds-")
    tab.text(".total", "3 of 12")
    tab.type(ENTER + "j")
    tab.text("h1", "refunds-03")
    tab.evaluate("history.back()")
    tab.text(".split:not(.opened)")
    assert tab.evaluate("location.hash") == "#trials?q=refunds-"


def test_language_and_theme_outlast_a_reload(tab):
    write_html(store([trial("a")]), "report.html", language="en")
    tab.open("report.html")
    tab.click("#language")
    tab.click(".top > .square")
    tab.reload()
    assert tab.text(".verdict h1") == "通过"
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 15, 18)"
    tab.click("#language")


def test_markup_stays_text_and_the_policy_refuses_other_scripts(tab):
    markup = "</script><img src=x><b id=made>"
    steps = [{"kind": "user", "input": markup}, {"kind": "tool", "name": "pay", "input": {"id": 2**63 + 1}}]
    write_html(store([trial(markup, steps, [Verdict("fail", markup, 2)])]), "report.html")
    tab.open("report.html", "#trials")
    assert tab.text(".said .text") == markup
    assert "9223372036854775809" in tab.text(".inspector")
    assert tab.evaluate("document.querySelectorAll('img, #made').length") == 0
    adding = """new Promise((done) => document.body.append(Object.assign(document.createElement("script"),
        {src: "data:text/javascript,0", onload: () => done("ran"), onerror: () => done("refused")})))"""
    assert tab.evaluate(adding) == "refused"
    tab.complaints.clear()
