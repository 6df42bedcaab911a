"""Runs that are large, cut short or full of markup, in the browser."""

import gettext
import json

import pytest
from playwright.sync_api import expect

from support.made_runs import store, trial
from support.model_server import chat_server
from support.suites import run_suite
from towtank.core import sentences
from towtank.core.languages import speaking
from towtank.core.result import CaseInfo
from towtank.core.sentences import msg
from towtank.core.trace import Unread
from towtank.core.verdict import Verdict
from towtank.report.html.page import write_html

pytestmark = pytest.mark.integration
ODD = "</script><!--<img src=x><b id=made>&amp;{{7*7}}{0}\x1b[31m\x00\u202e\ud800😀"
SHOWN = "</script><!--<img src=x><b id=made>&amp;{{7*7}}{0}\\x1b[31m\\x00\\u202e\\ud800😀"
FAILED = [Verdict("fail", "wrong", check="contains")]


@pytest.mark.parametrize(
    ("language", "shown"), [("en", "2 broken lines of the log skipped"), ("zh", "已跳过日志中的 2 行损坏的记录")]
)
def test_run_over_a_log_shows_how_many_lines_were_broken(visit, cli, write, language, shown):
    write("log.jsonl", '{"input": "a", "reply": "ok"}\n{"input": \n{"input": "b", "reply": "ok"}\n{oops\n')
    write("checks.tank.yaml", "expect: [{contains: ok}]\n")
    cli("trace", "log.jsonl", "--check", "checks.tank.yaml", "--html", "report.html", "--lang", language)
    expect(visit().locator(".tally")).to_contain_text(shown)


def test_markup_and_control_characters_stay_text_everywhere(visit):
    message = {"role": ODD, "content": ODD, "tool_calls": [{"name": ODD, "args": {ODD: ODD}}]}
    steps = [
        {"kind": "user", "input": ODD, "meta": {"user": ODD}},
        {"kind": "model", "name": ODD, "input": {"messages": [message, None, 5]}, "output": {"text": ODD}},
        {"kind": "tool", "name": ODD, "input": {"__proto__": 2**63 + 1}, "error": ODD},
        {"kind": "reply", "output": ODD},
    ]
    info = CaseInfo(ODD, ODD, tags=(ODD, "constructor"), description=ODD)
    write_html(store([trial(info, steps, [Verdict("fail", ODD, 3, check=ODD)], output=ODD)]), "report.html")
    page = visit()
    page.locator(".map tbody").get_by_role("link", name=SHOWN).first.click()
    page.locator(".row").click()
    for selector in ("h1", ".wanted", ".said.user .text", ".said.reply .text", ".printed pre", "pre.broken"):
        expect(page.locator(selector)).to_have_text(SHOWN)
    expect(page.locator(".inspector")).to_contain_text('"__proto__": 9223372036854775809')
    page.keyboard.press("ArrowLeft")
    page.reload()
    expect(page.locator(".inspector .role").last).to_have_text(SHOWN)
    expect(page.locator(".callout.unknown, #made, img")).to_have_count(0)
    plain = visit(java_script_enabled=False)
    assert SHOWN in plain.locator("li").last.text_content()
    assert plain.title().startswith(SHOWN)


def test_policy_stops_a_request_before_it_is_sent(visit):
    write_html(store([trial("a")]), "report.html")
    with chat_server(lambda body: "") as server:
        sent = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"model\": \"m\"}'}).then(() => 'sent', () => 'refused')"
        assert (visit().evaluate(sent, server.url), server.requests) == ("refused", [])
    assert "Content Security Policy" in visit.complaints[0]
    visit.complaints.clear()


def test_ten_thousand_trials_draw_few_rows_and_the_last_opens(visit):
    write_html(
        store(trial(f"case-{n}", [{"kind": "user", "input": f"order {n}"}]) for n in range(10_000)), "report.html"
    )
    page = visit(fragment="#trials")
    page.get_by_role("listbox").press("End")
    expect(page.locator(".said .text")).to_have_text("order 9999")
    expect(page.get_by_role("option", name="case-9999")).to_be_in_viewport()
    assert page.locator(".row").count() < 60
    page.get_by_role("searchbox").fill("4321")
    expect(page.locator(".said .text")).to_have_text("order 4321")


def test_repeats_retries_users_and_cases_that_never_ran(visit):
    info, lost = CaseInfo("a", "a.tank.yaml", planned_trials=3), CaseInfo("lost", "a.tank.yaml")
    earlier = trial(info, [{"kind": "user", "input": "first try"}], FAILED, 1)
    asking = [{"kind": "user", "input": "again", "meta": {"user": "u1"}}]
    trials = [
        trial(info, asking, attempt=2, earlier_attempts=[earlier]),
        *(trial(info, asking, FAILED, n) for n in (2, 3)),
    ]
    write_html(store(trials, [info, lost]), "report.html")
    page = visit()
    expect(page.locator(".tally")).to_contain_text("1 fail1 unknown1 flaky1 trial did not run")
    expect(page.locator(".bubble")).to_have_text("33.3%")
    page.get_by_role("button", name="users").click()
    expect(page.locator(".bubble")).to_have_text("1")
    page.locator(".flaky.card").get_by_role("link").click()
    page.get_by_role("button", name="trial 1").click()
    page.get_by_role("button", name="attempt 1").click()
    page.reload()
    expect(page.locator(".said .text")).to_have_text("first try")
    page.get_by_role("option", name="lost").click()
    expect(page.locator(".detail")).to_contain_text("planned, but did not run")
    expect(visit(fragment="#trials?case=gone").locator(".callout").first).to_have_text("This run has no case gone.")


def test_run_without_cases_does_not_pass(visit):
    write_html(store([]), "report.html")
    expect(visit().locator("h1")).to_contain_text("Failed")


def test_shard_whose_failure_a_gate_may_allow_passes_and_says_that_gates_wait(visit, cli, write):
    write("echo.py", "def agent(text):\n    return text\n")
    write("s.tank.yaml", "agent: echo:agent\ngate: {pass_rate: 0.5}\nexpect: [equals: a]\ncases: [input: b, input: a]")
    assert cli("run", "--shard", "1/2", "--html", "report.html").exit_code == 0
    page = visit()
    expect(page.locator("h1")).to_have_text("Passedshard 1/2")
    expect(page.locator(".gates")).to_contain_text("Gates are not checked on a shard")


def test_limit_of_a_gate_is_shown_in_full(visit, cli, write):
    write("echo.py", "def agent(text):\n    return text\n")
    write("s.tank.yaml", "agent: echo:agent\ngate: {pass_rate: 0.9995}\nexpect: [equals: a]\ncases: [input: b]")
    cli("run", "--html", "report.html")
    expect(visit().locator(".gates .conditions")).to_contain_text("needs ≥ 99.95%")


def test_conversation_shows_the_text_beside_a_call(visit, cli, write):
    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "退款"},
        {"role": "assistant", "content": "我先查一下", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "ok"},
        {"role": "assistant", "content": "好了"},
    ]
    write("log.jsonl", json.dumps({"messages": messages}))
    write("checks.tank.yaml", "expect: [{contains: 好了}]\n")
    cli("trace", "log.jsonl", "--check", "checks.tank.yaml", "--html", "report.html")
    expect(visit(fragment="#trials?case=trace-1").locator(".said.reply .text")).to_have_text(["我先查一下", "好了"])


def test_gate_with_several_tags_leads_to_its_cases_and_a_count_of_cases_to_as_many_rows(visit, write):
    write("echo.py", "def agent(text):\n    return text\n")
    cases = [{"id": tag, "input": tag, "tags": [tag]} for tag in "abc"]
    gates = {"core": {"tags": ["a", "b"], "pass_rate": 1}}
    run_suite("--html", "report.html", agent="echo:agent", repeat=3, gates=gates, expect={"equals": "a"}, cases=cases)
    page = visit()
    page.get_by_role("link", name="core").click()
    expect(page.locator(".row b")).to_have_text(["b", "a"])
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="2 fail").click()
    expect(page.locator(".row .name")).to_have_text(["b 0 of 3 passed", "c 0 of 3 passed"])


def test_fixed_case_opens_in_its_own_suite(visit):
    one, two = CaseInfo("same", "one.tank.yaml"), CaseInfo("same", "two.tank.yaml")
    asking = [{"kind": "user", "input": "of suite two"}]
    before, after = store([trial(one), trial(two, asking, FAILED)]), store([trial(one), trial(two, asking)])
    write_html(after, "report.html", baseline=before)
    page = visit()
    page.get_by_text("Fixed (1)").click()
    page.locator(".comparison").get_by_role("link", name="same").click()
    expect(page.locator(".said .text")).to_have_text("of suite two")


def test_comparison_that_failed_significantly_reads_as_failed_with_the_prompts_diff(visit, cli):
    def run(prompt, passes):
        infos = [CaseInfo(str(n), "a.tank.yaml", planned_trials=3, passes_needed=2) for n in range(8)]
        steps = [{"kind": "model", "input": {"messages": [{"role": "system", "content": prompt}]}}]
        return store(
            trial(info, steps, *([FAILED] if n > passes else []), number=n) for info in infos for n in (1, 2, 3)
        )

    # Every case still passes, with two trials of three.
    assert cli("compare", run("Be careful.", 3).id, run("Be quick.", 2).id, "--html", "report.html").exit_code == 1
    page = visit()
    expect(page.locator("h1")).to_have_text("Failedworse than the baseline")
    expect(page.locator(".diff mark")).to_have_text(["careful", "quick"])


def test_blamed_step_is_scrolled_into_view_and_a_long_reason_wraps(visit):
    steps = [{"kind": "tool", "name": f"tool_{n}", "output": {"城市": f"no. {n} 杭州\n西湖"}} for n in range(1, 81)]
    verdict = Verdict("fail", "wrong\n" + "a long reason " * 280, 60, check="mine")
    write_html(store([trial("other"), trial("long", steps, [verdict])]), "report.html")
    page = visit(fragment="#trials?case=long", viewport={"width": 1000, "height": 600})
    expect(page.locator(".step.failing")).to_contain_text("tool_60")
    expect(page.locator(".step.failing")).to_be_in_viewport()
    assert page.locator(".found").evaluate("node => node.scrollWidth <= node.clientWidth && node.clientHeight > 200")
    page.get_by_role("searchbox").fill("no. 79 杭州 西湖")
    expect(page.locator(".row b")).to_have_text(["long"])


def test_sentences_switch_with_the_page_and_the_choice_outlasts_a_reload(visit, monkeypatch, request):
    class Chinese(gettext.NullTranslations):
        def pgettext(self, code, template):
            return "没有回复" if code == "report_test_reason" else template

    monkeypatch.setitem(
        vars(sentences), "catalog", lambda name: Chinese() if name == "zh" else gettext.NullTranslations()
    )
    request.addfinalizer(sentences._pieces.cache_clear)
    verdict = Verdict("fail", msg("report_test_reason", "no reply"), check="mine")
    write_html(store([trial("a", checks=[verdict])]), "report.html", language="en")
    page = visit(fragment="#trials")
    expect(page.locator(".checks .wanted")).to_have_text("no reply")
    page.get_by_role("button", name="中文").click()
    page.reload()
    expect(page.locator(".checks")).to_have_text("检查没有回复")
    expect(page.locator(".row")).to_contain_text("没有回复")


def test_skipped_cases_and_known_failures_are_shown_with_their_reasons(cli, write, visit):
    write("echo.py", "def agent(text):\n    return text\n")
    cases = "[{input: a, skip: not built}, {input: b, known_failure: BUG-1}, {input: z, known_failure: BUG-2}]"
    write("a.tank.yaml", f"{{agent: 'echo:agent', expect: {{contains: z}}, cases: {cases}}}")
    cli("run", "--html", "report.html")
    page = visit()
    page.get_by_text("1 skipped", exact=True).wait_for()
    assert all(page.get_by_text(reason, exact=True).is_visible() for reason in ("not built", "BUG-1", "BUG-2"))


def test_chinese_page_words_towtanks_own_steps_and_leaves_the_agents_as_they_are(visit):
    ended = msg("step_error_connection_broke", "the connection broke")
    unread = Unread(msg("word_no_fault", "no fault"))
    steps = [
        {"kind": "tool", "name": "charge", "input": {}, "error": str(ended)},
        {"kind": "tool", "name": "refund", "input": {}, "error": "card declined"},
        {"kind": "unread", **unread.step_fields()},
    ]
    write_html(store([trial("cut", steps, FAILED)]), "report.html")
    with speaking("zh"):
        error, name = str(ended), str(unread.what)
    assert (error, name) != (str(ended), str(unread.what))
    page = visit(fragment="#trials", locale="zh-CN")
    expect(page.locator(".said .result")).to_have_text([error, "card declined"])
    expect(page.locator(".step").last).to_contain_text(name)


@pytest.mark.parametrize(("state", "rows"), [({}, 2), ({"cart": 1}, 3)])
def test_state_of_an_agent_that_keeps_none_has_no_row(visit, state, rows):
    steps = [{"kind": "user", "input": "hi"}, {"kind": "state", "output": state}, {"kind": "reply", "output": "ok"}]
    write_html(store([trial("chat", steps, FAILED)]), "report.html")
    expect(visit(fragment="#trials").locator(".step")).to_have_count(rows)
