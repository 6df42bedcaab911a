"""How a suite names its judge."""

from dataclasses import dataclass


@dataclass(slots=True)
class JudgeSettings:
    model: str
