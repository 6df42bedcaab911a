"""Holds a load on an agent, and measures success and latency."""

from towtank.explore.load.plan import Goal, LoadPlan, read_fault
from towtank.explore.load.runner import LoadResult, hold_load

__all__ = ["Goal", "LoadPlan", "LoadResult", "hold_load", "read_fault"]
