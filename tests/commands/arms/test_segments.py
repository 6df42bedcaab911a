import pickle

import pytest

from support.made_traffic import named, simulate
from towtank.commands.arms.comparison import comparison_record
from towtank.commands.arms.tally import MOST_FIELDS, MOST_VALUES, ArmsTally, Observation

both_designs = pytest.mark.parametrize("paired", [True, False])


@both_designs
@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        ({"failing": 0.45}, ("category", "生鲜", "success", "worse")),
        ({"slowdown": 1.8}, ("category", "生鲜", "latency", "worse")),
        ({"slowdown": 0.5}, ("category", "生鲜", "latency", "better")),
        ({"broken_tool": "stock", "where": None}, ("tool", "stock", "tool_success", "worse")),
    ],
)
def test_planted_change_is_named_first(paired, planted, expected):
    for seed in range(2):
        record = simulate(seed, paired=paired, **planted)
        # A broken tool rightly shows under two measures: its success, and the fallbacks that follow.
        assert expected in named(record)
        assert next(entry for entry in named(record) if entry[-1] == expected[-1])[:2] == expected[:2]


@both_designs
def test_same_agent_on_both_sides_seldom_names_anything(paired):
    records = [simulate(seed, paired=paired, requests=300) for seed in range(40)]
    assert all(record["segment_comparisons"] > 50 for record in records)
    assert sum(bool(record["segments"]) for record in records) <= 2
    assert sum(record["verdict"] == "regressed" for record in records) <= 2


@both_designs
def test_regression_everywhere_seldom_blames_a_segment(paired):
    records = [simulate(seed, paired=paired, requests=300, failing=0.4, slowdown=2, where=None) for seed in range(15)]
    assert {record["verdict"] for record in records} == {"regressed"}
    assert sum(bool(record["segments"]) for record in records) <= 2


def test_segment_that_got_worse_is_a_regression_although_the_whole_got_better():
    tally = ArmsTally(paired=True)
    for n in range(300):
        is_fresh = n < 30
        tally.add(
            Observation(is_fresh, segments={"category": "生鲜" if is_fresh else "图书"}), Observation(not is_fresh)
        )
    record = comparison_record(tally)
    assert (record["measures"]["success"]["direction"], record["verdict"]) == ("better", "regressed")
    assert named(record)[0] == ("category", "生鲜", "success", "worse")


def test_tool_is_compared_with_the_other_calls_of_the_same_requests():
    tally = ArmsTally(paired=True)
    for _ in range(40):
        tally.add(*(Observation(tools=(("stock", works), ("price", True), ("price", True))) for works in (True, False)))
    [segment] = comparison_record(tally)["segments"]
    assert (segment["value"], segment["candidate"]) == ("stock", {"value": 0, "count": 40})
    assert segment["elsewhere"]["candidate"] == {"value": 1, "count": 80}


def test_tally_stops_growing_however_many_ids_fields_and_tools_come():
    tally, sizes = ArmsTally(paired=False), []
    for n in range(3000):
        seen = Observation(True, 1 + n % 50, ((f"tool{n}", True),), segments={"order": str(n), f"field{n}": "x"})
        tally.add(*((None, seen) if n % 2 else (seen, None)))
        if n in (999, 2999):
            sizes.append(len(pickle.dumps((tally.segments, tally.whole, tally.timings))))
    assert sizes[1] < sizes[0] * 1.01
    assert comparison_record(tally)["notes"] == [
        f'"order" has more than {MOST_VALUES} values, so it was not searched for segments.',
        f'"tool" has more than {MOST_VALUES} values, so only the first {MOST_VALUES} were searched for segments.',
        f"only the first {MOST_FIELDS} fields were searched for segments. Name the ones that matter.",
    ]


def test_given_fields_narrow_the_search_and_an_absent_one_is_noted():
    tally = ArmsTally(paired=False, by=["region", "catgory"])
    tally.add(None, Observation(True, segments={"region": "N", "category": "图书"}))
    record = comparison_record(tally)
    assert record["segment_fields"] == ["region"]
    assert record["notes"] == ['no request has the field "catgory", so no segment of it was searched.']


@pytest.mark.parametrize(
    ("by", "succeeds", "verdict"),
    [
        ((), lambda n: n % 5 > 0, "no_regression"),
        (("resolved",), lambda n: n % 5 > 0, "regressed"),
        ((), lambda n: n % 4 == 0 or n % 5 > 1, "regressed"),
    ],
    ids=["as good", "named", "trades one segment for the other"],
)
def test_field_that_tells_the_baselines_outcome_shows_no_change(by, succeeds, verdict):
    tally = ArmsTally(paired=True, by=by)
    for n in range(400):
        resolved = n % 4 > 0
        tally.add(Observation(resolved), Observation(succeeds(n), segments={"resolved": str(resolved)}))
    assert comparison_record(tally)["verdict"] == verdict
