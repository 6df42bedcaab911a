"""Checks of how state changes."""

from towtank.checks.snapshots.stored import Snapshot as snapshot
from towtank.checks.snapshots.writes import WritesOnly as writes_only

__all__ = ["snapshot", "writes_only"]
