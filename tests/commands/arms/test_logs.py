import io
import json

import pytest

from towtank.commands.arms.comparison import compare_logged_arms, comparison_record
from towtank.commands.arms.tally import ArmsTally, Observation, observe_entry, observe_trial
from towtank.core.errors import InputError
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.trace import Step, Trace
from towtank.importers.log import read_log
from towtank.report.screen import Screen
from towtank.report.shadow import show_arms


@pytest.fixture
def log(write):
    return lambda rows: read_log(write("log.jsonl", "\n".join(json.dumps({"input": "在吗", **row}) for row in rows)))


def experiment(first="B", second="A", *, worse="B", category="生鲜"):
    for n in range(400):
        arm, is_hit = (first, second)[n % 2], n % 8 < 2
        outcome = {"error": "timeout"} if arm == worse and is_hit else {"reply": "在"}
        yield {
            "arm": arm,
            "metadata": {"category": category if is_hit else "图书"},
            "latency_ms": 900 + (arm == worse),
            **outcome,
        }


def shown(record):
    show_arms(Screen(stream := io.StringIO()), record)
    return stream.getvalue()


def test_row_gives_each_figure_and_only_descriptive_segments(log):
    row = {
        "reply": "稍后再试",
        "latency_ms": 1500,
        "rating": 1,
        "user_id": "u1",
        "status": 200,
        "品类": "生鲜",
        "metadata": {"vip": True, "arm": "B"},
    }
    [entry] = log([{**row, "tool_calls": [{"name": "stock", "error": "down"}, {"name": "price", "result": 3}]}])
    tools = (("stock", False), ("price", True))
    assert observe_entry(entry) == Observation(True, 1.5, tools, True, False, {"品类": "生鲜", "metadata.vip": "true"})
    assert observe_entry(entry, ["category", "user"]).segments == {"category": "生鲜", "user": "u1"}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({}, Observation()),
        ({"tool_calls": ["stock"]}, Observation()),
        ({"error": None}, Observation(success=True)),
        ({"reply": "x", "error": "boom"}, Observation(success=False)),
        ({"reply": "x", "success": False}, Observation(success=False)),
        ({"reply": "x", "status": 502}, Observation(success=False)),
        ({"reply": "x", "兜底": "是"}, Observation(success=True, fallback=True)),
        ({"latency": 0}, Observation(latency=0)),
    ],
)
def test_row_shows_only_what_it_records(log, row, expected):
    [entry] = log([row])
    assert observe_entry(entry) == expected


@pytest.mark.parametrize("status", ["pass", "fail", "error", "unknown"])
def test_trial_succeeds_only_by_passing(status):
    trace = Trace(
        [Step(1, "tool", "stock", error="down", turn=1), Step(2, "reply", output="抱歉", turn=1)], frozenset({"tool"})
    )
    seen = observe_trial(TrialResult(CaseInfo("a"), 1, status, duration=2, trace=trace))
    assert seen == Observation(status == "pass", 2, (("stock", False),), fallback=True)


@pytest.mark.parametrize(
    ("first", "second", "worse"), [("B", "A", "B"), ("A", "B", "B"), ("canary", "control", "canary")]
)
def test_baseline_is_found_whichever_arm_comes_first(log, first, second, worse):
    record = compare_logged_arms(log(experiment(first, second, worse=worse)))
    assert (record["candidate"], record["verdict"]) == ({"name": worse, "requests": 200}, "regressed")
    assert record["measures"]["latency_p50"]["change"] == 0.001
    assert (
        "WORSE in metadata.category=生鲜\n  success 100% of 50 -> 0% of 50; elsewhere 100% of 150 -> 100% of 150"
        in shown(record)
    )
    assert json.loads(json.dumps(record, allow_nan=False)) == record


def test_named_arms_set_the_direction_and_other_lines_are_counted(log):
    record = compare_logged_arms(log([*experiment(), {"arm": "C"}, {}, {}]), arms=("B", "A"))
    assert (record["measures"]["success"]["direction"], record["verdict"]) == ("better", "no_regression")
    assert record["notes"] == ['2 lines without "arm" left out.', "1 line of other arms left out."]


@pytest.mark.parametrize(
    ("arms_in_log", "options", "code", "values"),
    [
        ("ABC", {}, "too_many_arms", {"field": "arm", "arms": '"A", "B", "C"'}),
        ("AA", {}, "only_one_arm", {"field": "arm", "arm": '"A"'}),
        ("AB", {"arms": ("A", "b")}, "did_you_mean", {"name": "B"}),
        ("AB", {"arms": ("A", "A")}, "arms_are_the_same", {"arm": '"A"'}),
        ("AB", {"field": "arms"}, "did_you_mean", {"name": "arm"}),
    ],
)
def test_unclear_arms_are_refused(log, arms_in_log, options, code, values):
    with pytest.raises(InputError) as refusal:
        compare_logged_arms(log({"arm": arm} for arm in arms_in_log), **options)
    assert refusal.value.sentence.find(code).values == values


def paired(baseline, candidate, times):
    tally = ArmsTally(paired=True)
    for _ in range(times):
        tally.add(baseline, candidate)
    return comparison_record(tally)


def test_figure_that_one_side_lacks_is_missing_not_zero():
    record = paired(Observation(True, 1.0, (("stock", True),), feedback=True), Observation(True), 30)
    for name in ("latency_p50", "tool_success", "feedback"):
        entry = record["measures"][name]
        assert (entry["baseline"]["value"], entry["candidate"], entry["change"], entry["direction"]) == (
            1,
            None,
            None,
            None,
        )
    assert "good feedback 100% of 30 missing not compared" in " ".join(shown(record).split())
    assert record["verdict"] == "no_regression"


@pytest.mark.parametrize(
    ("baseline", "candidate", "times"),
    [
        (Observation(), Observation(), 0),
        (Observation(True), Observation(False), 3),
        (Observation(latency=2), Observation(False, 0.1), 50),
    ],
)
def test_too_little_to_compare_is_unknown_and_no_pass(baseline, candidate, times):
    record = paired(baseline, candidate, times)
    assert record["verdict"] == "unknown"
    assert "unknown: too few requests" in shown(record)


def test_names_from_the_log_cannot_act_on_the_terminal(log):
    text = shown(compare_logged_arms(log(experiment("B\x1b[2J", worse="B\x1b[2J", category="x\nno regression found"))))
    assert "\x1b" not in text
    assert "category=x\\nno regression found" in text


def test_arm_that_only_logs_errors_does_not_pass_on_its_latency(log):
    rows = [{"arm": "A", "latency": 2}, {"arm": "B", "latency": 0.1, "error": "boom"}] * 30
    record = compare_logged_arms(log(rows))
    assert record["verdict"] == "unknown"
    assert record["notes"] == ["success leaves out 30 of the requests, which show neither a reply nor an error."]


@pytest.mark.parametrize(
    ("fields", "success"),
    [
        ({"success": 0.0}, False),
        ({"success": "0.0"}, False),
        ({"status": 500.0}, False),
        ({"status": " 503 "}, False),
        ({"status": "Failed "}, False),
        ({"error": "0.0"}, True),
    ],
)
def test_outcome_is_read_as_a_data_frame_or_a_padded_table_writes_it(log, fields, success):
    [entry] = log([{"reply": "在", **fields}])
    assert observe_entry(entry).success is success


@pytest.mark.parametrize(
    ("field", "value"), [("contact", "li{}@corp.cn"), ("api_key", "tenant-secret-{}"), ("phone", "555012345{}")]
)
def test_field_with_personal_data_is_searched_only_if_it_is_named(log, field, value):
    rows = [{**row, "caller": {field: value.format(int(n % 8 < 2))}} for n, row in enumerate(experiment())]
    found = compare_logged_arms(log(rows))
    assert value.format(1) not in str(found)
    assert [segment["value"] for segment in found["segments"]] == ["生鲜"]
    assert f'"caller.{field}" holds personal data' in found["notes"][0]
    named = compare_logged_arms(log(rows), by=[f"caller.{field}"])
    assert [segment["value"][:9] for segment in named["segments"]] == ["REDACTED-"]
    assert value.format(1) not in str(named)
