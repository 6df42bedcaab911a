"""The misses of a replay, by the change that caused them."""

from typing import NamedTuple

from towtank.core.result import CaseInfo, TrialResult
from towtank.store.run import Run


class SharedMiss(NamedTuple):
    """One change since the recordings were made, and the cases that miss for it."""

    first: TrialResult
    """Its reason shows the change."""
    cases: list[CaseInfo]


def miss_cause(trial: TrialResult) -> str:
    """The same for all trials that one change has made miss. Empty for any other trial."""
    misses = (problem for problem in trial.problems if problem.check == "replay")
    return next((str(miss.data.get("cause", "")) for miss in misses if miss.data), "")


def shared_misses(run: Run) -> list[SharedMiss]:
    """The most widely shared first."""
    if run.options.get("mode") != "replay":
        return []
    by_cause: dict[str, SharedMiss] = {}
    for case in run.cases:
        for trial in case.trials:
            if cause := miss_cause(trial):
                cases = by_cause.setdefault(cause, SharedMiss(trial, [])).cases
                if cases[-1:] != [case.info]:
                    cases.append(case.info)
    return sorted(by_cause.values(), key=lambda miss: -len(miss.cases))
