import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from support import ROOT
from towtank.cli.searches.terminal import SearchTerminal, finding_options
from towtank.cli.workers import workers_option
from towtank.commands.audit.command import Audit
from towtank.commands.explorer import Explorer, Search, SearchOutcome
from towtank.commands.race.command import RaceSearch, RaceSettings
from towtank.commands.sweep.command import Sweep
from towtank.commands.sweep.faults import SweepSettings
from towtank.core.errors import InputError
from towtank.core.finding import Finding
from towtank.core.options import Options
from towtank.core.sentences import as_sentence
from towtank.report.findings import finding_lines, show_finding
from towtank.store.run import load_run, read_findings
from towtank.suite.loader import load_suite


@pytest.fixture
def suite(write):
    write("echoing.py", "import time\ndef agent(text):\n    time.sleep(0.05 * (text == 'bad'))\n    return text\n")
    cases = "[{input: bad}, {input: good}, {input: worse}]".replace("}", ", expect: {contains: good}}")
    return load_suite(write("s.tank.yaml", f"agent: echoing:agent\ncases: {cases}"))


@pytest.fixture
def explore(suite):
    def run(*flags, cases=suite.cases, then=lambda outcome: None):
        class Failures(Search):
            def explore(self, explorer):
                for case, result in zip(cases, explorer.run(cases), strict=True):
                    self.outcome.tried += 1
                    if result.status == "fail":
                        self.outcome.add(Finding("crash", case.id, result.sentence, (), case, result))
                then(self.outcome)

        @click.command()
        @finding_options
        @workers_option
        def command(**options):
            terminal = SearchTerminal(Failures(SearchOutcome("sweep", suite), suite, Options()), options)
            for finding in terminal.run().new_findings:
                show_finding(terminal.screen, finding)
            terminal.finish("fault")

        result = CliRunner().invoke(command, [*flags, "--json", "o.json"], catch_exceptions=False)
        return result, json.loads(Path("o.json").read_text())

    return run


def test_results_keep_the_order_of_their_cases_even_under_one_id(suite):
    with Explorer(SearchOutcome("sweep", suite), Options()) as explorer:
        for _ in range(2):
            results = explorer.run([replace(case, id="same") for case in suite.cases])
            assert [result.trace.text for result in results] == ["bad", "good", "worse"]


def test_findings_are_stored_with_their_trials_and_are_not_the_latest_run(explore, cli):
    cli("run", "s.tank.yaml")
    ordinary = load_run().id
    result, record = explore()
    assert (result.exit_code, record["tried"]) == (1, 3)
    assert load_run().id == ordinary
    run = load_run(record["run"])
    assert read_findings(run) == record
    assert read_findings(load_run()) is None
    stored = {case.info.id: run.trace_of(case.trials[0]).text for case in run.cases}
    assert stored == {"crash:bad": "bad", "crash:worse": "worse"}


def test_only_new_findings_fail_and_a_stale_entry_is_pointed_out(explore, write):
    write("known.txt", "# known\ncrash:bad  # ticket 7\n\ncrash:mended\n")
    result, record = explore("--accept-file", "known.txt")
    assert (result.exit_code, [finding["accepted"] for finding in record["findings"]]) == (1, [True, False])
    result, record = explore("--accept-file", "known.txt", "--accept", "crash:worse")
    assert (result.exit_code, record["stale_accepted"]) == (0, ["crash:mended"])
    assert "Remove it from known.txt:4" in result.output


def test_accepting_a_finding_does_not_hide_its_namesake(explore, suite):
    result, record = explore("--accept", "crash:bad", cases=[suite.cases[0], replace(suite.cases[0])])
    assert (result.exit_code, record["findings"][1]["id"]) == (1, "crash:bad-2")


def test_ctrl_c_reports_and_emits_what_was_found(explore):
    def interrupt(_):
        raise KeyboardInterrupt

    result, record = explore("--emit", "found.tank.yaml", "--accept", "later", then=interrupt)
    assert (result.exit_code, record["interrupted"], record["stale_accepted"]) == (130, True, [])
    assert "FOUND crash:bad" in result.output
    assert len(load_suite("found.tank.yaml").cases) == 2


def test_no_finding_passes_only_with_evidence(explore, suite):
    sound = suite.cases[1:2]
    assert explore(cases=sound)[0].exit_code == 0
    assert explore(cases=[])[0].exit_code == 1
    assert explore(cases=sound, then=lambda outcome: outcome.errors.append(as_sentence("broke")))[0].exit_code == 1


@pytest.mark.parametrize("flags", [("--emit", "s.tank.yaml"), ("--accept-file", "absent.txt")])
def test_bad_path_is_refused_before_any_work(flags, explore):
    with pytest.raises(InputError):
        explore(*flags, then=lambda _: pytest.fail("the work was done"))


def test_agents_text_is_inert_short_and_indented():
    first, *rest = finding_lines(
        Finding("crash", "a\nb", as_sentence("\x1b[2J\nFOUND fake\n" + "x" * 999 + "\n." * 50), (as_sentence("c\rd"),))
    )
    assert first == "FOUND crash:a\\nb"
    assert len(rest) == 7
    assert all(line.startswith("  ") and line.isprintable() and len(line) < 320 for line in rest)


def test_later_batch_gets_the_gateway_that_the_first_did_without(write):
    write(
        "lines.py",
        """
        import json, os, sys, urllib.request
        for line in sys.stdin:
            reply = text = json.loads(line)["input"]
            if text == "ask":
                body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
                url, kind = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"content-type": "application/json"}
                answer = json.load(urllib.request.urlopen(urllib.request.Request(url, body, kind)))
                reply = answer["choices"][0]["message"]["content"]
            print(json.dumps(reply), flush=True)
        """,
    )
    cases = [{"input": "ok"}, {"input": "ask", "script": ["ok"]}]
    document = {"agent": {"command": [sys.executable, "lines.py"]}, "expect": {"equals": "ok"}, "cases": cases}
    suite = load_suite(write("s.tank.json", json.dumps(document)))
    with Explorer(SearchOutcome("audit", suite), Options()) as explorer:
        results = [explorer.run([case])[0] for case in suite.cases]
    assert [(result.status, result.reason) for result in results] == [("pass", "")] * 2


@pytest.mark.parametrize(
    ("example", "make", "kind", "code"),
    [
        ("cut_arguments", lambda s: Audit(s, Options(), ["truncated_args"]), "truncated_args", "probe_truncated_args"),
        (
            "unhandled_error",
            lambda s: Sweep(s, s.cases, SweepSettings(("error",)), Options()),
            "crash",
            "fault_at_call",
        ),
        (
            "double_charge",
            lambda s: RaceSearch(s, s.cases, RaceSettings(only=("resend",)), Options()),
            "duplicate_effect",
            "race_of_resend",
        ),
    ],
    ids=["audit", "sweep", "race"],
)
def test_another_front_end_can_run_a_search_and_nothing_is_printed(example, make, kind, code, capsys):
    shutil.copytree(ROOT / "examples" / "planted", ".", dirs_exist_ok=True)
    notes = []
    outcome = make(load_suite(f"{example}.tank.yaml")).run(on_note=notes.append)
    assert (outcome.findings[0].kind, outcome.findings[0].how[0].code) == (kind, code)
    assert read_findings(load_run(outcome.folder))["findings"][0]["id"] == outcome.findings[0].id
    assert (capsys.readouterr().out, bool(notes)) == ("", True)
