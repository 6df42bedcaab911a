"""Checks of how a harness copes with a misbehaving model. `towtank audit` writes them into its cases."""

from towtank.checks.probes.limits import FitsContext as fits_context
from towtank.checks.probes.limits import StopsWithin as stops_within
from towtank.checks.probes.whole_answer import WholeAnswer as whole_answer

__all__ = ["fits_context", "stops_within", "whole_answer"]
