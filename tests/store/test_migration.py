"""What was stored with reasons alone, or with one `gate`, still shows whole and is still understood."""

import json

import pytest

from support.results import SUITE, info, stored, trial
from towtank.analysis.failures import Failure, classify
from towtank.analysis.gates import check_gates
from towtank.analysis.review import review_items
from towtank.core.finding import Finding
from towtank.core.sentences import msg
from towtank.core.trace import Step, Trace
from towtank.core.values import plain
from towtank.core.verdict import Verdict
from towtank.report.explanation import explain
from towtank.store.findings import finding_record, read_finding
from towtank.store.provenance import trials_to_redo
from towtank.store.run import load_run

TRACE = Trace(
    (Step(1, "user", input="hi", turn=1), Step(2, "tool", "pay", turn=1), Step(3, "reply", output="好", turn=1))
)


def reopened(*verdicts):
    """A verdict of plain text is stored as every verdict once was."""
    run = load_run(stored(trial(info(), verdicts[0].status, checks=list(verdicts), trace=TRACE)).id)
    [result] = run.cases[0].trials
    assert [verdict.reason for verdict in result.checks] == [verdict.reason for verdict in verdicts]
    return run, result


@pytest.mark.parametrize(
    ("check", "reason", "step", "failure"),
    [
        ("called", "called notify\nno call was made", None, ("missing_call", "notify", 3)),
        ("called", "called notify\nnearest: turn 1, step 2  pay()", 2, ("missing_call", "notify", 3)),
        ("called", "called pay(id=1)\nnearest: turn 1, step 2  pay()", 2, ("wrong_arguments", "pay", 2)),
        ("called", "called pay at most 0 times\nfound:   turn 1, step 2  pay()", 2, ("unwanted_call", "pay", 2)),
        ("calls", "calls [notify]\n- missing notify", None, ("missing_call", "notify", 3)),
        (
            "calls",
            "calls [pay]\n- missing pay(id=1)\n+ differs turn 1, step 2  pay()",
            2,
            ("wrong_arguments", "pay", 2),
        ),
        ("calls", "calls []\n+ extra   turn 1, step 2  pay()", 2, ("unwanted_call", "pay", 2)),
    ],
)
def test_old_verdict_on_calls_keeps_its_place_on_the_failure_map(check, reason, step, failure):
    _, result = reopened(Verdict("fail", reason, step, check=check))
    kind, tool, at = failure
    assert classify(result, TRACE) == Failure(kind, "tool", tool, step=at)


@pytest.mark.parametrize(
    ("reason", "is_redone"),
    [
        ("the judge failed: stopped before this model call: the cap of 1 is reached", True),
        ("recordings/a.json: cannot write here: No space left on device.", True),
        ("there is no recording", False),
    ],
)
def test_old_trial_that_said_nothing_of_the_agent_is_redone(reason, is_redone):
    run, _ = reopened(Verdict("error", reason, check="judge"))
    assert bool(trials_to_redo(run)) == is_redone


def test_old_broken_trial_says_once_that_its_checks_were_not_made():
    skipped = [Verdict("error", "not checked: the test could not be carried out", check=key) for key in "ab"]
    assert explain(reopened(*skipped)[1]).count("not checked") == 1


def test_old_judged_verdict_has_the_question_and_label_key_of_a_new_one():
    data = {"judged": True, "threshold": 0.5, "score": 0}
    [old] = review_items(reopened(Verdict("fail", 'judge "Is it: kind?": rude', data=data, check="judge"))[0])
    new_verdict = Verdict("fail", msg("c", "other words"), data=data | {"criteria": "Is it: kind?"}, check="judge")
    [new] = review_items(reopened(new_verdict)[0])
    assert (old.question, old.key) == ("Is it: kind?", new.key)


@pytest.mark.parametrize("damaged", [7, {"template": "{gone}"}, {"template": "{a.b}", "values": {"a": 1}}])
def test_damaged_sentence_leaves_the_stored_reason(damaged):
    run = stored(trial(info(), "fail", reason=msg("c", "no {what}", what="reply")))
    file = run.folder / "trials.jsonl"
    first, *rest = file.read_text().splitlines()
    record = json.loads(first)
    assert record["checks"][0]["code"] == "c"
    record["checks"][0]["sentence"] = damaged
    file.write_text("\n".join([json.dumps(record), *rest, ""]))
    assert load_run().cases[0].trials[0].reason == "no reply"


def test_run_with_one_gate_and_no_gates_is_still_gated():
    header = stored(trial(info("a")), trial(info("b"), "fail")).folder / "run.json"
    suites = [{"name": SUITE, "gate": {"pass_rate": 0.5}}]
    header.write_text(json.dumps(json.loads(header.read_text()) | {"suites": suites}))
    assert [(result.met, result.gate.pass_rate) for result in check_gates(load_run())] == [(True, 0.5)]


def test_finding_comes_back_with_its_codes_and_an_old_one_with_its_text():
    finding = Finding("crash", "a", msg("c", "it raised {error}", error="E"), (msg("d", "once"),))
    record = plain(finding_record(finding, False))
    assert read_finding(record) == finding
    old = read_finding({key: record[key] for key in ("id", "kind", "case", "reason", "how")})
    assert (old.reason, [str(line) for line in old.how]) == ("it raised E", ["once"])
