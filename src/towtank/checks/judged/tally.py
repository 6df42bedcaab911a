"""From a judge's marks to a verdict. The arithmetic is done here, never by the model."""

from typing import Any, NamedTuple

from towtank.checks.judged.criteria import RUBRIC, Criteria
from towtank.checks.judged.prompt import Mark
from towtank.core.values import clip
from towtank.core.verdict import Status, Verdict

DOUBT = 0.1
"""A score this near the threshold, on the scale of 0 to 1, deserves a person's look."""
_DIGITS = 9


class Vote(NamedTuple):
    status: Status
    score: float | None
    marks: dict[str, Mark]


def weigh(criteria: Criteria, marks: dict[str, Mark]) -> Vote:
    """With a dimension undecided there is no pass, and a fail only if full marks for it would not have helped."""
    weights = {name: dimension.weight for name, dimension in criteria.dimensions.items()}
    earned = sum(weights[name] * (1 if mark.score is None else mark.score) for name, mark in marks.items())
    at_best = round(earned / sum(weights.values()), _DIGITS)
    if at_best < round(criteria.threshold, _DIGITS):
        return Vote("fail", at_best, marks)
    if any(mark.score is None for mark in marks.values()):
        return Vote("unknown", None, marks)
    return Vote("pass", at_best, marks)


def blank_data(criteria: Criteria) -> dict[str, Any]:
    settings = {"judged": True, "threshold": criteria.threshold, "scale": criteria.scale}
    return settings | {"score": None, "dimensions": {}, "votes": [], "doubtful": False, "usage": {}}


def decide(criteria: Criteria, votes: list[Vote], title: str) -> Verdict:
    """The score and the reasons are those of the majority's middle vote, so they always agree with the status."""
    sides = ([vote for vote in votes if vote.status == status] for status in ("pass", "fail", "unknown"))
    majority = next((side for side in sides if 2 * len(side) > len(votes)), [])
    # With no majority, some vote is undecided, since their number is odd.
    speaking = majority or [vote for vote in votes if vote.status == "unknown"]
    status, score, marks = sorted(speaking, key=lambda vote: vote.score or 0)[len(speaking) // 2]
    is_near = score is None or round(abs(score - criteria.threshold), _DIGITS) <= DOUBT
    data = blank_data(criteria) | {
        "score": score,
        "dimensions": {
            name: {"score": mark.score, "weight": criteria.dimensions[name].weight, "reason": mark.reason}
            for name, mark in marks.items()
        },
        "votes": [{"status": vote.status, "score": vote.score} for vote in votes],
        "doubtful": is_near or len(majority) < len(votes),
    }
    outcome = "the judge could not tell"
    if score is not None:
        bound = "at most " if any(mark.score is None for mark in marks.values()) else ""
        outcome = f"scored {bound}{_on_scale(score, criteria)} of {criteria.scale}"
        outcome += f", needs {_on_scale(criteria.threshold, criteria)}"
    if len(votes) > 1:
        outcome += f" ({sum(vote.status == 'pass' for vote in votes)} of {len(votes)} votes pass)"
    if criteria.is_plain:
        lines = [_one_line(marks[RUBRIC].reason)]
    else:
        lines = [f"{name} {_on_scale(m.score, criteria)}: {_one_line(m.reason)}" for name, m in marks.items()]
    return Verdict(status, "\n".join(filter(None, [f"{title}: {outcome}", *lines])), data=data)


def _on_scale(score: float | None, criteria: Criteria) -> str:
    return "undecided" if score is None else f"{score * criteria.scale:.4g}"


def _one_line(reason: str) -> str:
    return clip(" ".join(reason.split()), 500)
