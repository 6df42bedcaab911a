"""What must hold for any agent under any fault."""

from towtank.checks.invariants.check import Invariants as invariants

__all__ = ["invariants"]
