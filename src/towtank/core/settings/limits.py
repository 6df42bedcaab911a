"""The limits on a trial, and how often it runs."""

from typing import Literal

from towtank.core.sentences import msg
from towtank.core.shape import BadKey, require_above_zero, require_not_negative
from towtank.core.values import data_class

DEFAULT_TIMEOUT = 60.0
DEFAULT_MAX_STEPS = 100


@data_class(slots=True, kw_only=True)
class Limits:
    """Settings that a suite gives for all of its cases, and a case for itself."""

    timeout: float | None = None
    """A trial fails after these seconds (60)."""
    max_steps: int | None = None
    """A trial fails past so many model, tool and HTTP calls in one turn (100)."""
    max_context_tokens: int | None = None
    """Drops the oldest turns, but no system message, from the history that towtank passes in. Tokens are estimated."""
    repeat: int | None = None
    """Trials of each case (1)."""
    retries: int | None = None
    """Further attempts at a trial in which only probabilistic checks failed."""
    pass_on: Literal["all", "any"] | int | None = None
    """How many of a case's trials must pass: `all` (the default), `any` or a number."""
    stop_early: bool | None = None
    """Leave out the trials that can no longer change a case's status."""

    def require_sound_limits(self) -> None:
        if self.timeout is not None:
            require_above_zero(timeout=self.timeout)
        if self.max_steps is not None:
            require_above_zero(max_steps=self.max_steps)
        if self.max_context_tokens is not None:
            require_above_zero(max_context_tokens=self.max_context_tokens)
        if self.retries is not None:
            require_not_negative(retries=self.retries)
        if self.repeat is not None and self.repeat <= 0:
            reason = msg(
                "no_repeats", '"repeat" must be more than 0, but is {repeat}. Nothing would run.', repeat=self.repeat
            )
            raise BadKey("repeat", reason)
        if isinstance(self.pass_on, int) and self.pass_on <= 0:
            reason = msg(
                "bad_pass_on",
                '"pass_on" must be all, any or a number of trials from 1, but is {pass_on}.',
                pass_on=self.pass_on,
            )
            raise BadKey("pass_on", reason)
