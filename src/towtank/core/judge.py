"""How a suite names its judge."""

from dataclasses import dataclass

from towtank.core.endpoint import Endpoint
from towtank.core.shape import BadKey

MOST_VOTES = 15


@dataclass(slots=True, kw_only=True)
class JudgeSettings(Endpoint):
    votes: int = 1
    """How often each question is put. The majority decides."""

    def __post_init__(self) -> None:
        Endpoint.__post_init__(self)
        require_odd(self.votes)


def require_odd(votes: int) -> None:
    if not 1 <= votes <= MOST_VOTES or votes % 2 == 0:
        raise BadKey("votes", f'"votes" must be an odd number from 1 to {MOST_VOTES}, but is {votes}.')
