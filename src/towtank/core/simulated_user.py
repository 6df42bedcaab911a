"""A user that a model plays."""

from dataclasses import dataclass


@dataclass(slots=True)
class SimulatedUser:
    goal: str
