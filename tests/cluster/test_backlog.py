from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from towtank.cluster.backlog import Backlog
from towtank.core.result import CaseInfo, TrialResult
from towtank.engine.repeats import missing_numbers


def backlog_of(case, finished=()):
    numbers = [1] if case.stop_early else missing_numbers(case, finished)
    return Backlog([(case, number) for number in numbers], {case.key: finished})


def drain(backlog, width, status=lambda order: "pass", kills=lambda order: False):
    """Plays one worker. Gives the results, and how often each trial was started."""
    results, starts = [], Counter()
    while backlog:
        orders = backlog.take_suspects(width) or backlog.take_fresh(width)
        starts.update((order.case.id, order.number) for order in orders)
        if any(map(kills, orders)):
            results += backlog.lose(orders, "died")
        else:
            results += [backlog.finish(o, TrialResult(o.case, o.number, status(o))) for o in orders]
    return results, starts


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 300), st.integers(1, 300), st.sets(st.integers(1, 300), max_size=4))
def test_only_the_trials_that_kill_fail_and_each_is_counted_once(trials, width, killers):
    backlog = backlog_of(CaseInfo("a", planned_trials=trials))

    results, starts = drain(backlog, width, kills=lambda order: order.number in killers)

    assert sorted((result.number, result.status) for result in results) == [
        (number, "fail" if number in killers else "pass") for number in range(1, trials + 1)
    ]
    assert max(starts.values()) <= 5
    for result in results:
        assert result.status == "fail" or bool(result.warnings) == (starts["a", result.number] > 1)


def test_one_loss_of_a_lone_trial_is_not_its_fault():
    backlog = backlog_of(CaseInfo("a"))

    assert backlog.lose(backlog.take_fresh(1), "died") == []
    assert [result.status for result in drain(backlog, 1)[0]] == ["pass"]


def test_trials_that_never_started_come_first_and_are_no_suspects():
    backlog = backlog_of(CaseInfo("a", planned_trials=3))

    backlog.put_back(backlog.take_fresh(2))

    assert [(result.number, result.warnings) for result in drain(backlog, 8)[0]] == [(1, []), (2, []), (3, [])]


def test_case_that_may_stop_early_stops_once_it_is_settled():
    case = CaseInfo("a", planned_trials=9, passes_needed=2, stop_early=True)

    results, _ = drain(backlog_of(case), 8, status=lambda order: "fail" if order.number < 3 else "pass")

    assert [result.number for result in results] == [1, 2, 3, 4]


def test_round_that_was_cut_short_is_finished_first():
    case = CaseInfo("a", planned_trials=9, passes_needed=3, stop_early=True)

    _, starts = drain(backlog_of(case, [TrialResult(case, 2, "pass")]), 8)

    assert list(starts) == [("a", 1), ("a", 3)]
