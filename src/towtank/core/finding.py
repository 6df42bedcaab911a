"""A bug that `audit`, `sweep` or `race` found."""

from dataclasses import dataclass, field

from towtank.core.case import Case


@dataclass(slots=True)
class Finding:
    kind: str
    case: str
    """The id of the case that it was found from, or of the probe."""
    reason: str
    how: tuple[str, ...] = ()
    """The faults or the schedule that bring it about, a line each."""
    reproduction: Case | None = field(default=None, repr=False)
    """Fails now, and passes once the agent is mended."""
