"""Times are asserted only from below, or against a bound that is many times too wide to measure speed."""

import gc
import itertools
import json
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from towtank.commands.load.command import Load, LoadPlan
from towtank.commands.load.generator import by_weight
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.trace import Step
from towtank.suite.loader import load_suite

AGENT = """
import asyncio, pathlib

async def look():
    return "found"

async def agent(text, deadline=None, tries=1):
    if text == "plain":
        return "found"
    if text == "mark":
        pathlib.Path("marks").open("a").write("x")
    for _ in range(tries):
        try:
            return await asyncio.wait_for(look(), deadline)
        except (TimeoutError, RuntimeError):
            pass
    return "sorry"

def sdk(text, retries=0, asks=1):
    import openai
    client = CLIENT.with_options(max_retries=retries, timeout=0.05)
    try:
        for _ in range(asks):
            reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
    except openai.APIError:
        return "sorry"
    return reply.choices[0].message.content
"""
CASE = "{id: a, input: hi, expect: {contains: found}}"


@pytest.fixture
def suite(write):
    def make(more="", cases=CASE, agent="agent"):
        write("loaded.py", AGENT + ("import openai\nCLIENT = openai.OpenAI()\n" if agent == "sdk" else ""))
        return write("s.tank.yaml", f"agent: loaded:{agent}\ntools: {{look: {{}}}}\n{more}\ncases: [{cases}]\n")

    return make


@pytest.fixture
def load(cli):
    def run(path, *flags, duration=0.2):
        outcome = cli("load", path, "--duration", duration, *flags, "--json", "out.json")
        return outcome, outcome.json["variants"]

    return run


def test_closed_loop_holds_its_concurrency(suite, load):
    outcome, [figures] = load(suite(), "--concurrency", 5, "--fault", "tool: look, fault: slow, seconds: 0.05")
    assert outcome.exit_code == 0, outcome.output
    assert figures["in_flight"]["peak"] == 5
    assert 5 <= figures["trials"] == figures["pass"] <= 25
    assert figures["latency"]["p50"] >= 0.05
    assert figures["throughput"] == pytest.approx(figures["trials"] / figures["seconds"], rel=1e-3)
    assert figures["latency"]["p99"] is None
    assert "p99 needs 100" in outcome.output


def test_open_loop_starts_every_arrival_however_slow_the_agent(suite, load):
    _, [figures] = load(suite(), "--rate", 100, "--fault", "tool: look, fault: slow, seconds: 0.4")
    assert (figures["trials"], figures["queued"], figures["dropped"]) == (20, 0, 0)


def test_cap_is_reported_and_waiting_counts_as_latency_and_dropping_as_failure(suite, load):
    slow = "tool: look, fault: slow, seconds: 0.1"
    outcome, [figures] = load(suite(), "--rate", 100, "--concurrency", 1, "--fault", slow, duration=0.7)
    assert outcome.exit_code == 1
    assert "cap of 1 in flight was hit" in outcome.output
    assert figures["trials"] + figures["dropped"] == 70
    assert figures["success_rate"] == figures["pass"] / 70 < 0.15
    assert figures["latency"]["max"] >= 0.09 * figures["trials"] > 0.1


def test_simulated_timeout_takes_real_time_and_yields_to_the_agents_deadline(suite, load):
    path = suite("variants: [{name: waits}, {name: cuts, args: {deadline: 0.01}}]")
    _, [waits, cuts] = load(path, "--concurrency", 2, "--fault", "tool: look, fault: timeout, seconds: 0.8")
    assert waits["trials"] == 2
    assert waits["seconds"] >= 0.79
    assert waits["latency"]["p50"] >= 0.79 > cuts["latency"]["p50"]


def test_variants_show_what_a_retry_buys(suite, load):
    path = suite(
        "variants: [{args: {tries: 1}}, {args: {tries: 9}}]\nstubs: {tool: look, fault: error, probability: 0.3}"
    )
    outcome, [once, again] = load(path, "--concurrency", 100, "--min-success", 0.99)
    assert outcome.exit_code == 1
    assert (once["passed"], again["passed"]) == (False, True)
    assert once["success_rate"] == pytest.approx(0.7, abs=0.15)
    assert (once["retries"], once["fallbacks"]) == (0, once["fail"])
    assert (again["retries"], again["fallbacks"]) == (again["failed_tool_calls"], 0)
    assert again["retries"] > 0
    assert "tries=9 met" in outcome.output


def test_real_sdks_timeout_is_waited_out_and_its_retry_counted(suite, load):
    case = "{id: a, input: hi, script: [found], expect: {contains: found}}"
    path = suite("variants: [{args: {retries: 0}}, {args: {retries: 1}}]", case, "sdk")
    outcome, [once, again] = load(path, "--rate", 10, "--fault", '{model: "*", fault: timeout, on_call: 1}')
    assert outcome.output.count("really waits") == 1
    assert once["latency"]["p50"] >= 0.049
    assert (once["fail"], once["fallbacks"], again["pass"], again["retries"]) == (2, 2, 2, 2)


def test_fallback_that_the_checks_accept_succeeds_with_its_script_unused(suite, load):
    path = suite("", "{input: hi, script: [found], expect: {matches: found|sorry}}", "sdk")
    outcome, [figures] = load(path, "--rate", 10, "--fault", '{model: "*", fault: server_error}')
    assert (outcome.exit_code, figures["fallback_rate"]) == (0, 1)


def test_script_that_runs_out_after_a_fault_is_the_tests_error(suite, load):
    path = suite("variants: {args: {asks: 2}}", "{input: hi, script: [found], expect: {contains: found}}", "sdk")
    outcome, [figures] = load(path, "--rate", 5, "--fault", '{model: "*", fault: slow, seconds: 0}')
    assert (outcome.exit_code, figures["error"], figures["latency"]["samples"]) == (1, 1, 0)
    assert figures["failures"][0]["code"] == "script_left_under_load"


def test_fault_must_fire_in_some_trial_but_not_in_each(suite, load):
    plain, fault = "{input: plain, expect: {contains: found}}", "tool: look, fault: slow, seconds: 0"
    assert load(suite("", f"{plain}, {CASE}"), "--rate", 20, "--fault", fault)[0].exit_code == 0
    outcome, _ = load(suite("", plain), "--rate", 20, "--fault", fault)
    assert outcome.exit_code == 1
    assert "never fired" in outcome.output


@pytest.mark.parametrize(
    ("gate", "flags", "status"),
    [
        ("", [], 1),
        ("gate: {pass_rate: 0.75}", [], 0),
        ("gate: {pass_rate: 0.75}", ["--min-success", 0.76], 1),
        ("", ["--min-success", 0, "--max-p95", 30], 0),
        ("", ["--min-success", 0, "--max-p95", 1e-7], 1),
        ("", ["--min-success", 0, "--max-p95", 30, "--rate", 10], 1),
    ],
)
def test_exit_status_follows_the_goal(gate, flags, status, suite, load):
    cases = "{input: hi, weight: 3, expect: {contains: found}}, {input: ho, expect: {contains: never}}"
    outcome, _ = load(suite(gate, cases), "--rate", 100, *flags)
    assert outcome.exit_code == status, outcome.output


def test_cases_come_as_often_as_their_weights_say():
    jobs = [SimpleNamespace(case=SimpleNamespace(weight=weight)) for weight in (1, 0.5, 3.5)]
    drawn = [job for job, _ in itertools.islice(by_weight(jobs), 100)]
    assert [drawn.count(job) for job in jobs] == [20, 10, 70]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--rate", 0], "flag_not_above_zero"),
        (["--duration", "inf"], "flag_not_above_zero"),
        (["--min-success", 95], "bad_min_success"),
        (["--fault", "tool: look, fault: slo"], "did_you_mean"),
        (["--fault", "tool: look, returns: 1"], "load_stub_lacks_fault"),
        (["--fault", "30% slow"], "load_fault_example"),
        (["-k", "nothing"], "nothing_selected"),
        (["--json", "s.tank.yaml"], "output_is_suite"),
    ],
)
def test_bad_input_exits_2(flags, code, suite, cli):
    outcome = cli("load", suite(), *flags)
    assert outcome.exit_code == 2
    assert code in outcome.codes


def test_suite_of_logged_traces_is_refused(suite, cli):
    outcome = cli("load", suite("", "{trace: [{role: assistant, content: a}], expect: {contains: a}}"))
    assert (outcome.exit_code, outcome.refusal.code) == (2, "nothing_to_load")


def test_finished_trials_leave_memory(suite):
    def alive():
        gc.collect()
        return sum(type(each) in (Step, TrialResult) for each in gc.get_objects())

    loaded, before = load_suite(suite()), alive()
    result = Load(loaded, LoadPlan(0.4, rate=500), Options())
    result.run(loaded.cases)
    assert result.tallies[0].statuses["pass"] >= 50
    assert alive() - before < 20


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_reports_the_figures_so_far(suite, tmp_path):
    path, marks = suite("", "{input: mark, expect: {contains: found}}"), tmp_path / "marks"
    command = [sys.executable, "-m", "towtank", "load", path, "--rate", "50", "--duration", "30", "--json", "o.json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not (marks.exists() and marks.stat().st_size > 5):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "Interrupted" in process.communicate(timeout=20)[0]
    record = json.loads((tmp_path / "o.json").read_text())
    assert (process.returncode, record["passed"]) == (130, False)
    assert record["variants"][0]["pass"] > 0


def test_trials_that_must_take_turns_are_reported(suite, load):
    path = suite("", "{input: hi, shared_agent: true, expect: {contains: found}}")
    outcome, _ = load(path, "--rate", 40, "--fault", "tool: look, fault: slow, seconds: 0.1")
    assert "got less than the load" in outcome.output
