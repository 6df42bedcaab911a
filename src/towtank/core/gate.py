"""A condition that a run must meet."""

from dataclasses import dataclass

from towtank.core.errors import Source
from towtank.core.shape import BadKey, source_field


@dataclass(slots=True)
class Gate:
    pass_rate: float
    """The least weighted share of cases that must pass."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if not 0 <= self.pass_rate <= 1:
            raise BadKey("pass_rate", f'"pass_rate" is a share from 0 to 1, such as 0.95, but is {self.pass_rate}.')
