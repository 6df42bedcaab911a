"""How a suite reads the agent's memory."""

from dataclasses import dataclass


@dataclass(slots=True)
class StateProbe:
    at: str
