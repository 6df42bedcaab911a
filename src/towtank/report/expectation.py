"""Tells apart, in a verdict's reason, what was expected and what happened."""

from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.verdict import Verdict


def states_expectation(verdict: Verdict) -> bool:
    """Whether the reason opens with what was expected, which the codes `wants_…` say. A crash's does not."""
    return _states_expectation(verdict.sentence)


def _states_expectation(reason: Sentence) -> bool:
    return any(part.code.startswith("wants_") for part in reason.parts())


def expected_and_actual(verdict: Verdict) -> str:
    return verdict.reason if verdict.status == "pass" else with_labels(verdict.sentence)


def with_labels(reason: Sentence) -> str:
    """Why a check did not pass. In English the order of the lines says which is which, and Chinese labels them."""
    if not _states_expectation(reason):
        return str(reason)
    expected, _, actual = str(reason).partition("\n")
    found = msg("actual_lines", "{actual:hang}", actual=actual) if actual else ""
    return str(lines(msg("expected_line", "{expected}", expected=expected), found))


def trial_reason(trial: TrialResult) -> str:
    """Why the trial has its status, with the same labels."""
    return next((expected_and_actual(verdict) for verdict in trial.objections if verdict.status == trial.status), "")
