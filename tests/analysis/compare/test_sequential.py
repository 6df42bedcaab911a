from collections import Counter

import pytest

from support.flaky_agents import mixed, simulate
from towtank.analysis.sequential import Tally, are_worse_together, verdict_of


@pytest.mark.parametrize("rates", [[0.5] * 3, [0.5] * 40, [0.85] * 30, [0.99] * 100, mixed(60)])
def test_unchanged_flaky_agent_passes_at_least_95_times_in_100(rates):
    assert sum(simulate(seed, rates, rates).verdict == "passed" for seed in range(300)) >= 285


@pytest.mark.parametrize("after", [[0.0] + [0.95] * 29, [0.5] * 5 + [0.95] * 25, [0.65] * 30])
def test_regression_is_found(after):
    assert sum(simulate(seed, [0.95] * 30, after).verdict == "failed" for seed in range(100)) >= 88


def test_looking_after_every_pair_keeps_the_error_rate():
    """Exact, over every order of 150 unequal pairs of an unchanged agent."""
    chances, wrong = {0: 1.0}, 0.0
    for pairs in range(1, 151):
        following = Counter()
        for lost, chance in chances.items():
            following.update({lost: chance / 2, lost + 1: chance / 2})
        tallies = {lost: Tally(pairs, 0, lost, pairs - lost) for lost in following}
        chances = {lost: following[lost] for lost, tally in tallies.items() if not are_worse_together([tally])}
        wrong = 1 - sum(chances.values())
    assert 0.005 < wrong <= 0.0125


def test_more_suspects_need_more_evidence():
    assert [verdict_of(Tally(10, only_a=10), suspects) for suspects in (1, 50)] == ["regressed", "undecided"]


def test_failing_on_both_sides_clears_nothing():
    assert (verdict_of(Tally(100), 1), verdict_of(Tally(100, both=100), 1)) == ("undecided", "flaky")
