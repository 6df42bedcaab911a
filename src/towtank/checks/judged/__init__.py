"""Checks that a model gives the verdict of. Other checks call `rate` to have the judge score a text."""

from towtank.checks.judged.asking import rate as rate
from towtank.checks.judged.check import Judge as judge

__all__ = ["judge"]
