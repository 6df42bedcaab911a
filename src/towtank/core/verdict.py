"""The outcome of one check."""

from collections.abc import Iterable
from typing import Any, Literal

from towtank.core.frozen import Frozen

Status = Literal["pass", "fail", "error", "unknown"]
STATUSES: tuple[Status, ...] = ("pass", "fail", "error", "unknown")
_WORST_FIRST: tuple[Status, ...] = ("fail", "error", "unknown", "pass")


class Verdict(Frozen, frozen=True):
    status: Status
    reason: str = ""
    """Plain text. The first line says what was expected; further lines may show the nearest step or a diff."""
    step: int | None = None
    """The step that the verdict is about."""
    data: dict[str, Any] | None = None
    """JSON facts for reports, such as a score."""
    excuses: int | None = None
    """A reply step whose exception was expected, so that it is no crash."""
    check: str = ""
    """The check's key. This and the fields below are filled in by the engine."""
    soft: bool = False
    turn: int | None = None
    source: str = ""

    def negated(self) -> "Verdict":
        """Only pass and fail flip: missing evidence stays missing."""
        flipped: dict[Status, Status] = {"pass": "fail", "fail": "pass"}
        return self._replace(status=flipped.get(self.status, self.status), excuses=None)


def worst(statuses: Iterable[Status]) -> Status:
    """Nothing at all is `unknown`, never a pass."""
    found = set(statuses)
    for status in _WORST_FIRST:
        if status in found:
            return status
    return "unknown"
