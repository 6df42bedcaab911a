"""The checks that go with a schedule."""

from towtank.checks.ordering.outcomes import InSession as in_session
from towtank.checks.ordering.outcomes import SerialOutcome as serial_outcome
from towtank.checks.ordering.resent import NoSecondEffect as no_second_effect

__all__ = ["in_session", "no_second_effect", "serial_outcome"]
