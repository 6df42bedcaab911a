import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import ROOT
from towtank.store.run import load_run

SHOP = """
agent: shop:agent
cases:
  - id: 查物流
    input: 订单123456到哪了
    script: [{call: {tool: query_logistics, args: {order_id: "12345"}}}, 已发货]
    stubs: [{tool: query_logistics, returns: 明天送达}]
    expect: [{called: {tool: query_logistics, args: {order_id: "123456"}}}, {contains: 已发货}]
"""
CRASHES = """
def lookup(key):
    return key

def agent(text):
    return lookup(text)
"""


@pytest.mark.parametrize("way", ["latest", "id", "folder", "file"])
def test_run_is_shown_however_it_is_named(cli, suite, way):
    assert cli("run", suite("ok", "bad"), "--timeout", "9", "--json", "out.json").exit_code == 1
    run = load_run()
    shown = cli("report", *{"latest": [], "id": [run.id], "folder": [run.folder], "file": ["out.json"]}[way])
    assert shown.exit_code == 0
    assert shown.stdout.startswith(f"Run {run.id}")
    assert "again:   towtank run s.tank.yaml -k bad --timeout 9\n" in shown.stdout
    assert shown.stdout.splitlines()[-1].startswith("1 passed, 1 failed")


def test_files_written_later_equal_those_of_the_run(cli, suite):
    flags = [f"--{kind}=%s.{kind}" for kind in ("json", "junit", "markdown", "html")]
    cli("run", suite("ok", "bad"), *(flag % "then" for flag in flags))
    shown = cli("report", *(flag % "now" for flag in flags))
    assert (shown.exit_code, shown.stdout) == (0, "")
    assert json.loads(Path("now.json").read_bytes()) == json.loads(Path("then.json").read_bytes())
    for kind in ("junit", "markdown"):
        assert Path(f"now.{kind}").read_bytes() == Path(f"then.{kind}").read_bytes()
    assert all(Path(f"{when}.html").read_text("utf-8").lower().startswith("<!doctype") for when in ("then", "now"))


def test_case_shows_its_steps_with_the_blamed_one_marked(cli, write):
    shutil.copy(ROOT / "examples/shop/shop.py", ".")
    cli("run", write("shop.tank.yaml", SHOP))
    lines = cli("report", "-k", "物流").stdout.splitlines()
    assert [line[5:].split()[0] for line in lines if line[3:4].isdigit()] == ["user", "model", "tool", "model", "reply"]
    assert [line for line in lines if line.startswith(">")] == [
        '>  3 tool    query_logistics {"order_id": "12345"}  (stub)'
    ]
    assert "             -> 明天送达" in lines
    assert not any("sent " in line for line in lines)
    assert 'sent {"role": "user", "content": "订单123456到哪了"}' in cli("report", "-k", "查物流", "-v").stdout


@pytest.mark.parametrize(
    ("states", "expect", "status", "shown"),
    [
        (["{}", "{}"], [], 0, 0),
        (['{"cart": 1}', "{}"], [], 0, 2),
        (["{}", "{}"], [{"state": {"path": "$.cart", "equals": 1}}], 1, 1),
    ],
)
def test_empty_state_is_shown_only_if_it_was_emptied_or_a_check_points_at_it(cli, write, states, expect, status, shown):
    write("cart.py", "import json\ndef agent(text):\n    return {'reply': 'ok', 'state': json.loads(text)}")
    case = {"id": "a", "turns": [{"say": state} for state in states], "expect": [{"equals": "ok"}, *expect]}
    assert cli("run", write("s.tank.yaml", json.dumps({"agent": "cart:agent", "cases": [case]}))).exit_code == status
    lines = cli("report", "-k", "a").stdout.splitlines()
    assert [line[5:].split()[0] for line in lines if line[3:4].isdigit()].count("state") == shown


def test_whole_id_selects_one_case_and_trial_selects_its_trial(cli, suite):
    cli("run", suite("ok", "ok2"), "--repeat", "3")
    shown = cli("report", "-k", "ok", "--trial", "2").stdout
    assert "(trial 2 of 3)" in shown
    assert "ok2" not in shown
    assert cli("report", "-k", "ok", "--trial", "4").refusal.code == "no_such_trial"


def test_list_is_newest_first_and_survives_a_damaged_run(cli, suite):
    assert "There is no run" in cli("report", "--list").stdout
    for texts in (["ok"], ["ok"], ["ok", "bad"]):
        cli("run", suite(*texts))
    (min(Path(".towtank/runs").iterdir()) / "run.json").write_text("{")
    _, newest, older, oldest = cli("report", "--list").stdout.splitlines()
    assert "failed   1 of 2 passed" in newest
    assert "passed   1 of 1 passed" in older
    assert oldest.endswith("damaged")


@pytest.mark.parametrize("baseline", ["latest", "base.json"])
def test_baseline_names_what_regressed_in_run_and_report(cli, suite, write, baseline):
    cli("run", suite("ok", "bad"), "--json", "base.json")
    write("flipped.py", "def agent(text):\n    return 'no' if text == 'ok' else 'ok'\n")
    ran = cli("run", suite("ok", "bad", agent="flipped:agent"), "--baseline", baseline, "--markdown", "out.md")
    for shown in (ran, cli("report", "--baseline", baseline)):
        assert "1 regressed, 1 fixed (p = 1, not significant)\n  regressed: ok\n  fixed: bad\n" in shown.stdout
    assert "| Regressed | Now | Why |\n| --- | --- | --- |\n| `ok` | fail |" in Path("out.md").read_text("utf-8")


def test_baseline_with_no_case_in_common_costs_no_report(cli, suite):
    cli("run", suite("ok"), "--json", "base.json")
    ran = cli("run", suite("ok2"), "--baseline", "base.json", "--markdown", "out.md", "--html", "out.html")
    assert (ran.exit_code, Path("out.html").exists()) == (0, True)
    assert "no case id in common" in ran.stdout
    assert "Not compared" in Path("out.md").read_text("utf-8")


@pytest.mark.parametrize("baseline", ["missing.json", "latest"])
def test_missing_baseline_is_refused_before_any_trial(cli, suite, baseline):
    assert cli("run", suite("ok"), "--baseline", baseline).exit_code == 2
    assert not Path("ran").exists()


def test_findings_are_reported_as_the_search_left_them(cli, write):
    write("bot.py", CRASHES)
    cases = "cases: [{id: a, input: ok, expect: [{contains: ok}]}]"
    suite = write("s.tank.yaml", f'agent: bot:agent\ntools: {{lookup: {{at: "bot:lookup", effect: read}}}}\n{cases}')
    swept = cli("sweep", suite, "--json", "sweep.json").json
    first = next(finding["id"] for finding in swept["findings"] if finding["kind"] == "crash")
    assert f"FOUND {first}" in cli("report", swept["run"]).stdout
    assert f"{swept['tried']} tried" in cli("report", "--list").stdout
    assert "error: " in cli("report", swept["run"], "-k", first).stdout
    assert cli("report", swept["run"], "--json", "a.json", "--junit", "a.xml", "--markdown", "a.md").json == swept
    assert first in Path("a.md").read_text("utf-8")
    assert len(ElementTree.parse("a.xml").findall(".//failure")) == len(swept["findings"])

    known = [f"--accept={finding['id']}" for finding in swept["findings"]]
    cli("report", cli("sweep", suite, *known, "--json", "b.json").json["run"], "--junit", "a.xml", "--markdown", "a.md")
    assert "passed" in Path("a.md").read_text("utf-8").splitlines()[0]
    assert ElementTree.parse("a.xml").find(".//failure") is None


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("nowhere", "run_missing"),
        ("-k okk", "did_you_mean"),
        ("--trial 1", "trial_needs_case"),
        ("-k ok --html a.html", "case_or_run"),
        ("--list out.json", "list_stands_alone"),
        ("--markdown=", "output_name_empty"),
        ("out.json --html out.json", "output_taken"),
        ("--html a --markdown a", "output_taken"),
        ("--baseline latest", "no_earlier_run"),
    ],
)
def test_bad_usage_names_its_cause(cli, suite, words, code):
    cli("run", suite("ok"), "--json", "out.json")
    refused = cli("report", *words.split())
    assert refused.exit_code == 2
    assert code in refused.codes
