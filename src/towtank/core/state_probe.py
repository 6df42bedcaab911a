"""How a suite reads the agent's memory."""

from dataclasses import dataclass, field
from typing import ClassVar

from towtank.core.errors import Source
from towtank.core.shape import BadKey, source_field

PROBE = "probe"
"""The name of the `state` steps that a probe makes. Their facts:

`watch` numbers the occasions on which the probe was read, `waited` is the seconds since that occasion began, and
`whole_case` marks readings made for the case's own checks, after all of its turns.
"""


@dataclass(slots=True)
class StateProbe:
    shorthand: ClassVar[str] = "at"

    at: str | None = None
    """A function, as `module:attribute`."""
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.url is None and self.at and self.at.startswith(("http://", "https://", "${")):
            self.at, self.url = None, self.at
        if (self.at is None) == (self.url is None):
            raise ValueError('"state" takes a function, as in "shop:read_memory", or a "url". Write one of the two.')
        if self.headers and self.url is None:
            raise BadKey("headers", '"headers" has no effect on a function. Remove it.')
