"""Checks of memory and of several agents."""

from towtank.checks.teams.handing_over import Handoffs as handoffs
from towtank.checks.teams.order import AgentOrder as agent_order
from towtank.checks.teams.stored import State as state

__all__ = ["agent_order", "handoffs", "state"]
