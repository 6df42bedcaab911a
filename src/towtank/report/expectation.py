"""Tells apart, in a verdict's reason, what was expected and what happened."""

from towtank.core.result import TrialResult
from towtank.core.sentences import lines, msg
from towtank.core.verdict import Verdict


def states_expectation(verdict: Verdict) -> bool:
    """Whether the reason opens with what was expected, which the codes `wants_…` say. A crash's does not."""
    return any(part.code.startswith("wants_") for part in verdict.sentence.parts())


def expected_and_actual(verdict: Verdict) -> str:
    """The reason. In English the order of its lines says which is which, and Chinese gives them labels."""
    if verdict.status == "pass" or not states_expectation(verdict):
        return verdict.reason
    expected, _, actual = verdict.reason.partition("\n")
    found = msg("actual_lines", "{actual:hang}", actual=actual) if actual else ""
    return str(lines(msg("expected_line", "{expected}", expected=expected), found))


def trial_reason(trial: TrialResult) -> str:
    """Why the trial has its status, with the same labels."""
    return next((expected_and_actual(verdict) for verdict in trial.objections if verdict.status == trial.status), "")
