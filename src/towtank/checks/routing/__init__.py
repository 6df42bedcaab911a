"""Checks of where a request was sent, and of what must not leave the agent."""

from towtank.checks.disclosure import NotDisclosed as not_disclosed
from towtank.checks.routing.check import Routed as routed

__all__ = ["not_disclosed", "routed"]
