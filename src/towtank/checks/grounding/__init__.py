"""Checks that a reply rests on what the agent was told."""

from towtank.checks.grounding.invented import Grounded as grounded
from towtank.checks.grounding.success import NoFalseSuccess as no_false_success

__all__ = ["grounded", "no_false_success"]
