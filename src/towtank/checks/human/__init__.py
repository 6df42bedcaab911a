"""Checks that a person gives the verdict of."""

from towtank.checks.human.manual import Manual as manual

__all__ = ["manual"]
