import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.mixed_suite import forget_goes, timeless, write_mixed  # noqa: F401
from towtank.store.run import Shard, load_run


@pytest.fixture
def shards(cli):
    def run(total, *flags):
        return [cli("run", "--shard", f"{n}/{total}", "--json", f"{n}.json", *flags) for n in range(1, total + 1)]

    return run


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=5), st.integers(1, 12))
def test_shards_are_disjoint_even_and_complete_across_suites(sizes, total):
    groups = [[(at, n) for n in range(size)] for at, size in enumerate(sizes)]
    parts = [[item for share in Shard(n + 1, total).of_each(groups) for item in share] for n in range(total)]
    assert sorted(item for part in parts for item in part) == [item for group in groups for item in group]
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@pytest.mark.parametrize(("pass_rate", "status"), [(0.8, 0), (0.95, 1)])
def test_merged_run_equals_an_unsharded_one_and_its_gates_decide(write, cli, shards, pass_rate, status):
    write_mixed(write, pass_rate=pass_rate)
    write("other.tank.yaml", "agent: echo:agent\ncases: [{id: o, input: hi, expect: [contains: hi]}]")
    whole, parts = cli("run"), shards(3)
    assert [(part.exit_code, part.json["passed"]) for part in parts] == [(0, True)] * 3
    assert [(gate["suite"], gate["met"]) for part in parts for gate in part.json["gates"]] == [
        ("other.tank.yaml", True)
    ]
    assert "Gates are not checked on a shard" in parts[0].output
    files = ["--json", "all.json", "--junit", "all.xml", "--html", "all.html", "--markdown", "all.md"]
    merged = cli("merge", "3.json", parts[0].json["id"], load_run(parts[1].json["id"]).folder, *files)
    assert merged.exit_code == whole.exit_code == status
    assert timeless(merged.json) == timeless(whole.json)
    assert all("c2[a]" in Path(name).read_text() for name in ("all.xml", "all.md"))
    assert Path("all.html").stat().st_size
    assert timeless(cli("report", "--json", "stored.json").json) == timeless(whole.json)


def test_failure_that_no_gate_could_allow_fails_its_shard(write, shards):
    suite = write_mixed(write, cases=3)
    suite.write_text(re.sub(r"gate: .*\n", "", suite.read_text()))
    assert [part.exit_code for part in shards(6)] == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(("tags", "status", "verdict"), [("[core]", 0, "passed"), ("[]", 1, "failed")])
def test_every_view_of_a_shard_has_the_verdict_of_its_exit_status(write, cli, tags, status, verdict):
    write("echo.py", "def agent(text):\n    return text\n")
    cases = f"[{{id: a, input: x, tags: {tags}}}, {{id: b, input: ok, tags: [core]}}]"
    gates = "{core: {tags: [core], pass_rate: 0.5}}"
    write("s.tank.yaml", f"agent: echo:agent\ngates: {gates}\nexpect: [contains: ok]\ncases: {cases}\n")
    part = cli("run", "--shard", "1/2", "--markdown", "s.md", "--html", "s.html", "--junit", "s.xml")
    markdown, page = Path("s.md").read_text(), Path("s.html").read_text()
    assert part.exit_code == status
    assert [gate["met"] for gate in part.json["gates"]] == [False] * status
    assert f"towtank shard 1/2: {verdict}" in markdown
    assert f"<h1>{verdict.title()}" in page
    assert re.search(rf"{verdict} +0 of 1 passed +s.tank.yaml, shard 1/2", cli("report", "--list").output)
    assert 'type="gate"' not in Path("s.xml").read_text()
    for view in (markdown, page, cli("report").output):
        assert "Gates are not checked on a shard" in view
        assert ("no gate allows the failure of" in view) == bool(status)


def test_empty_shard_is_bad_usage_says_so_and_is_needed_by_merge(write, cli, shards):
    write_mixed(write, cases=1)
    empty = shards(3, "--junit", "j.xml", "--html", "h.html", "--markdown", "m.md")[2]
    assert (empty.exit_code, "shard 3/3 is empty" in empty.output, empty.json["passed"]) == (2, True, False)
    assert "shard 3/3 is missing" in cli("merge", "1.json", "2.json").output
    merged = cli("merge", "1.json", "2.json", "3.json")
    assert (merged.exit_code, "1 of them empty" in merged.output) == (0, True)
    assert cli("run", "--shard", "1/2", "-k", "nothing").exit_code == 2


@pytest.mark.parametrize(
    ("other", "given", "code"),
    [
        ([], ["1.json"], "shards_missing"),
        (["--shard", "2/2"], ["1.json", "2.json", "x.json"], "shard_doubled"),
        (["--shard", "2/3"], ["1.json", "x.json"], "shard_totals_differ"),
        (["--shard", "2/2", "--tag", "core"], ["1.json", "x.json"], "option_changed"),
        ([], ["1.json", "2.json", "x.json"], "not_a_shard"),
        ([], ["1.json", "2.json", "--json", "1.json"], "output_taken"),
    ],
)
def test_wrong_set_of_shards_is_refused(write, cli, shards, other, given, code):
    write_mixed(write, cases=2)
    shards(2)
    latest = cli("run", "--json", "x.json", *other).json["id"]
    refused = cli("merge", *given)
    assert (refused.exit_code, code in refused.codes) == (2, True), refused.output
    assert load_run().id == latest


def test_shards_of_an_edited_suite_are_refused_but_line_endings_do_not_count(write, cli, shards):
    suite = write_mixed(write, cases=2)
    shards(2)
    suite.write_bytes(suite.read_bytes().replace(b"\n", b"\r\n"))
    cli("run", "--shard", "2/2", "--json", "2.json")
    assert cli("merge", "1.json", "2.json").exit_code == 0
    suite.write_text(suite.read_text().replace("订单1", "退款"))
    cli("run", "--shard", "2/2", "--json", "2.json")
    assert cli("merge", "1.json", "2.json").refusal.sentence.find("input_differs").values == {"file": "mixed.tank.yaml"}


def test_unfinished_shard_is_refused_until_it_is_resumed(write, cli, shards):
    write_mixed(write, cases=2)
    ids = [part.json["id"] for part in shards(2)]
    (load_run(ids[0]).folder / "trials.jsonl").write_bytes(b"")
    assert cli("merge", *ids).refusal.sentence.find("shard_unfinished").values["shard"] == "1/2"
    assert cli("run", "--shard", "1/2", "--resume").json["id"] == ids[0]
    assert cli("merge", *ids).exit_code == 0


def test_latest_baseline_is_never_a_shard(write, cli, shards):
    suite = write_mixed(write, cases=2)
    baseline = cli("run").json["id"]
    suite.write_text(suite.read_text().replace("pass_rate: 0.8", "no_regression: true"))
    shards(2, "--baseline", "latest")
    assert cli("merge", "1.json", "2.json", "--json", "all.json").json["gates"][0]["baseline"] == baseline


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "a/b", "", "-1/2", "1/2/3"])
def test_malformed_shard_is_refused(write, cli, text):
    write_mixed(write, cases=1)
    refused = cli("run", f"--shard={text}")
    assert (refused.exit_code, refused.refusal.code) == (2, "shard_malformed")


@pytest.mark.parametrize("flags", [[], ["--shard", "1/2"]])
def test_again_command_fails_until_its_case_is_mended_whatever_the_gates(write, cli, flags):
    suite = write_mixed(write, cases=3, pass_rate=0)
    again = shlex.split(re.search(r"again: +towtank (.*)", cli("run", *flags).output)[1])
    assert (still := cli(*again)).exit_code == 1 and "--no-gates" in still.output
    suite.write_text(suite.read_text().replace("pfp]", "ppp]"))
    assert cli(*again).exit_code == 0
    assert cli("run", "-k", "c2[a]").exit_code == 1


def test_compare_writes_its_report_in_the_language_asked_for(write, cli):
    write_mixed(write, cases=1)
    cli("run")
    assert cli("compare", "latest", "latest", "--html", "zh.html", "--lang", "zh").exit_code == 0
    assert re.search(r'<html[^>]* lang="zh', Path("zh.html").read_text())
