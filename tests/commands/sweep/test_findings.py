"""What a sweep finds, and how it reports it."""

import shlex
from pathlib import Path

import pytest

from support.suites import call

TRACKING = {"script": [call("track", order_id="7"), "It has shipped."], "expect": [{"contains": "shipped"}]}
BARE = """
from openai import OpenAI

def bare(text):
    reply = OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content
"""


def test_sound_agent_passes_every_fault_and_is_told_that_only_its_code_was_tested(sweep):
    outcome = sweep("sound")
    # Two model calls with three faults and a tool call with three, each once and lasting. Its result is never empty.
    assert (outcome.exit_code, outcome.ids, outcome.json["tried"]) == (0, [], 18), outcome.output
    assert outcome.json["trials"] == {"pass": 18, "fail": 0, "error": 0, "unknown": 0}
    assert outcome.json["stand_in"] > 0
    assert "tested only your code" in outcome.output
    assert "warning" not in outcome.output


def test_blind_retry_is_a_duplicate_effect_whose_printed_command_finds_it_again(sweep, cli):
    outcome = sweep("blind")
    (finding,) = outcome.json["findings"]
    assert (outcome.exit_code, finding["kind"], finding["case"]) == (1, "duplicate_effect", "refunds")
    assert finding["how"] == ["lost_reply on refund, once, at call 1"]
    again = next(line for line in outcome.output.splitlines() if line.startswith("  again: "))
    narrowed = cli(*shlex.split(again)[2:], "--json", "again.json")
    assert (narrowed.json["findings"], narrowed.json["tried"]) == ([finding], 2)


def test_crash_at_a_tools_fault_is_placed_at_the_call_and_not_in_the_tool(sweep):
    (finding,) = sweep("unguarded", "--at", "refund", "--fault", "error").json["findings"]
    line = int(finding["reason"].rpartition("clerks.py:")[2])
    assert "tool(**args)" in Path("clerks.py").read_text().splitlines()[line - 1]


@pytest.mark.parametrize("flags", [(), ("--accept", "defaults")])
def test_default_that_is_not_explained_still_says_what_happens_and_when(sweep, write, flags):
    write("clerks.py", BARE)
    outcome = sweep("bare", "--fault", "server_error", *flags, case={"script": ["refunded"]}, tools={})
    (finding,) = outcome.json["findings"]
    assert finding["default"]
    assert f"{finding['how'][0]}: {finding['reason'][:30]}" in outcome.output


def test_endless_retry_shows_under_a_lasting_fault(sweep):
    (finding,) = sweep("endless", "--at", "tool").json["findings"]
    assert (finding["kind"], finding["how"]) == ("endless_retry", ["error on refund, from call 1 on"])


@pytest.mark.parametrize("agent", ["blind", "endless", "unguarded"])
def test_emitted_case_fails_every_time_and_passes_on_the_mended_agent(agent, sweep, cli, paid):
    sweep(agent, "--at", "refund", "--emit", "found.tank.yaml")
    (case,) = cli("run", "found.tank.yaml", "--repeat", 20).json["cases"]
    assert [trial["status"] for trial in case["trials"]] == ["fail"] * 20
    emitted = Path("found.tank.yaml")
    emitted.write_text(emitted.read_text().replace(f"clerks:{agent}", "clerks:sound"))
    assert cli("run", emitted).exit_code == 0
    assert paid() == ["7"]


def test_emitted_case_leaves_out_the_cases_own_fault_that_it_no_longer_reaches(sweep, cli):
    script = [call("track", order_id="7"), call("refund", order_id="7"), "refunded"]
    stubs = [{"tool": "refund", "fault": "slow", "seconds": 0, "returns": "done"}]
    sweep("unguarded", "--at", "track", "--emit", "found.tank.yaml", case={"script": script, "stubs": stubs})
    emitted = Path("found.tank.yaml")
    emitted.write_text(emitted.read_text().replace("clerks:unguarded", "clerks:sound"))
    assert cli("run", emitted).statuses == {"crash-track": "pass"}


def test_one_bug_in_two_cases_is_one_finding_from_the_case_with_fewer_faults(sweep):
    slow = {"model": "*", "fault": "slow", "seconds": 0}
    cases = [{"id": "slow", "input": "7?", "stubs": [slow], **TRACKING}, {"id": "plain", "input": "7?", **TRACKING}]
    outcome = sweep("unguarded", "--at", "tool", cases=cases)
    assert [(finding["id"], finding["case"]) for finding in outcome.json["findings"]] == [("crash:track", "plain")]
    assert "plain, and 1 other case" in outcome.output


def test_violation_that_needs_no_fault_is_reported_once_with_none(sweep):
    (finding,) = sweep("always_twice", "--invariant", "duplicate_effect").json["findings"]
    assert (finding["kind"], finding["how"]) == ("duplicate_effect", ["no fault is added"])


def test_fallback_that_only_a_fault_reaches_is_struck_by_a_pair(sweep):
    given = {"case": TRACKING, "tools": {"track_by_phone": {"effect": "read"}}}
    assert sweep("unguarded_fallback", "--at", "tool", **given).ids == []
    (finding,) = sweep("unguarded_fallback", "--at", "tool", "--pairs", **given).json["findings"]
    assert finding["how"] == ["error on track, once, at call 1", "error on track_by_phone, once, at call 1"]


def test_pairs_beyond_the_bound_are_a_stated_sample(sweep):
    outcome = sweep("sound", "--max-pairs", 3, "--seed", 5)
    assert (outcome.json["tried"], outcome.json["pairs"]) == (21, {"tried": 3, "possible": 36, "seed": 5})
    assert "tried 3 of 36 pairs of faults, with seed 5" in outcome.output


def test_accepted_finding_is_listed_and_does_not_fail(sweep):
    outcome = sweep("blind", "--at", "tool", "--accept", "duplicate_effect:refund")
    assert (outcome.exit_code, outcome.ids) == (0, ["duplicate_effect:refund"])


def test_accepted_crash_in_an_outage_does_not_hide_one_at_the_first_error(sweep):
    flags, case = ("--fault", "server_error", "--accept", "crash:model:lasting"), {"script": ["refunded"]}
    assert sweep("with_one_retry", *flags, case=case).exit_code == 0
    worse = sweep("without_retries", *flags, case=case)
    assert (worse.exit_code, worse.ids) == (1, ["crash:model"])


def test_answer_within_counts_the_time_that_a_timeout_takes(sweep):
    assert sweep("sound", "--fault", "timeout", "--answer-within", 20).ids == ["late_answer:refund"]


def test_finding_in_a_hand_written_loop_says_what_to_do(sweep):
    (finding,) = sweep("blind", "--fault", "lost_reply").json["findings"]
    assert (finding["setting"], finding["remedy"]["code"]) == ("", "remedy_duplicate_effect")


def test_failing_case_is_named_and_a_sweep_of_nothing_fails(sweep):
    outcome = sweep("sound", case={"expect": [{"contains": "never said"}]})
    assert (outcome.exit_code, outcome.json["tried"]) == (1, 0)
    assert "skipped refunds: it does not pass as it is (fail)" in outcome.output


def test_agent_whose_calls_cannot_be_seen_is_no_pass(sweep):
    outcome = sweep("without_calls", case={"script": None})
    assert (outcome.exit_code, outcome.json["skipped"][0]["reason"]) == (1, "none of its calls can be seen")


def test_call_that_a_second_run_no_longer_makes_is_named(sweep):
    assert "no fault was tried on refund in refunds" in sweep("remembers", "--fault", "server_error").output


def test_trials_that_break_are_counted_and_fail_the_sweep(sweep):
    stubs = [{"tool": "track_by_phone", "args": {"order_id": "8"}, "returns": "shipped"}]
    outcome = sweep("unguarded_fallback", "--fault", "error", case=TRACKING, stubs=stubs)
    assert (outcome.exit_code, outcome.ids, outcome.json["trials"]["error"]) == (1, [], 2)
    assert "sweep_trials_untested" in outcome.codes
    assert "no stub is left" in outcome.json["untested"][0]["reason"]


@pytest.mark.parametrize(
    ("flags", "code", "values"),
    [
        (("--fault", "timeuot"), "did_you_mean", {"name": "timeout"}),
        (("--invariant", "crsh"), "did_you_mean", {"name": "crash"}),
        (("--max-pairs", "0"), "flag_not_above_zero", {"flag": "max-pairs"}),
        (("-k", "nothing"), "nothing_selected", {}),
    ],
)
def test_bad_option_is_refused_before_anything_runs(flags, code, values, sweep, paid):
    outcome = sweep("sound", *flags)
    assert (outcome.exit_code, paid()) == (2, [])
    assert code in outcome.codes
    assert values.items() <= outcome.refusal.sentence.find(code).values.items()


def test_reason_that_differs_only_in_its_step_is_told_once(sweep):
    track, ending = call("track", order_id="7"), [call("refund", order_id="7"), "It is refunded."]
    case = {"input": "Refund order 7.", "expect": {"called": "refund"}}
    cases = [case | {"id": f"after-{times}", "script": [track] * times + ending} for times in (1, 2)]
    stubs = [{"tool": "track", "returns": "shipped"}, {"tool": "refund", "returns": "blue lantern"}]
    outcome = sweep("blind", "--at", "track", "--fault", "error", cases=cases, stubs=stubs)
    assert len({trial["reason"] for trial in outcome.json["untested"]}) > 1
    assert outcome.output.count("tools: {refund: {failed_when:") == 1


def test_fault_is_not_named_for_a_doubt_that_the_case_has_without_it(sweep):
    case = {"script": [call("track", order_id="7"), call("refund", order_id="7"), "It is refunded."]}
    stubs = [{"tool": "track", "returns": "shipped"}, {"tool": "refund", "returns": "blue lantern"}]
    flags = "blind", "--at", "track", "--fault", "error"
    unsure = sweep(*flags, case=case, stubs=stubs)
    assert unsure.json["trials"]["unknown"] > 0
    assert "sweep_trials_unsure_already" in unsure.codes
    assert "sweep_trials_untested" not in unsure.codes
    settled = sweep(*flags, case=case, stubs=stubs, tools={"refund": {"effect": "write", "failed_when": False}})
    assert settled.json["trials"]["unknown"] == 0
