"""A user that a model plays."""

from dataclasses import dataclass, replace
from typing import ClassVar

from towtank.core.endpoint import Endpoint
from towtank.core.errors import InputError, Source
from towtank.core.shape import BadKey, source_field


@dataclass(slots=True)
class SimulatedUser:
    shorthand: ClassVar[str] = "goal"

    goal: str
    persona: str = ""
    max_turns: int = 8
    """The user's own messages. Written turns do not count."""
    must_reach_goal: bool = True
    """False for a goal that the agent should refuse: giving up or reaching the limit is then only a warning."""
    model: str | Endpoint | None = None
    """An endpoint, or another model's name at the judge's endpoint."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if not self.goal.strip():
            raise BadKey("goal", '"goal" is empty. Write what the user wants, with the facts that they know.')
        if self.max_turns < 1:
            raise BadKey("max_turns", f'"max_turns" must be more than 0, but is {self.max_turns}.')
        if isinstance(self.model, str) and not self.model.strip():
            raise BadKey("model", '"model" is empty. Name a model, or remove the key to use the judge\'s.')

    def endpoint(self, judge: Endpoint | None) -> Endpoint:
        if isinstance(self.model, Endpoint):
            return self.model
        if judge is None:
            remedy = 'Give it "model: {model: NAME, base_url: URL}", or give the suite a "judge".'
            raise InputError(f"the simulated user has no endpoint for its model. {remedy}", self.source)
        return replace(judge, model=self.model) if self.model else judge
