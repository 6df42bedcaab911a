"""Settings of one run."""

import math
from dataclasses import dataclass

from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.settings.recording import Mode


@dataclass(frozen=True, slots=True)
class Options:
    """Settings from the command line. They override a suite's."""

    repeat: int | None = None
    concurrency: int | None = None
    timeout: float | None = None
    mode: Mode = "live"
    only_missing: bool = False
    prune: bool = False
    update_snapshots: bool = False
    max_cost: float | None = None
    baseline: str | None = None
    """The run that `no_regression` gates compare with, in place of their own `baseline`."""
    real_writes: bool = False
    """Writes run for real also in the trials that towtank makes up."""
    holds_writes: bool = False
    """Nobody asked for this very run, so every suite is treated as one with `hold_writes`."""
    refuses_live_models: bool = False
    """Likewise, no request goes to a real model, be it the agent's or the judge's."""
    refuses_local_models: bool = False
    """For `init`, which knows nothing of the agent: what may be a prompt does not reach this machine's servers."""
    excuses_starvation: bool = False
    """For a search, to which a time-out is a bug: time spent waiting for a processor does not count."""

    def require_consistent(self, prefix: str = "--") -> None:
        """`prefix` is how the front end's flags begin."""
        if self.only_missing and self.mode != "record":
            reason = msg(
                "only_missing_needs_record",
                "{prefix}only-missing needs {prefix}mode record, so nothing ran.",
                prefix=prefix,
            )
            raise InputError(reason)
        if self.prune and self.mode == "live":
            reason = msg(
                "prune_needs_mode",
                "{prefix}prune needs {prefix}mode replay or {prefix}mode record, so nothing ran.",
                prefix=prefix,
            )
            raise InputError(reason)


def require_positive(**flags: float | None) -> None:
    for name, value in flags.items():
        if value is not None and not 0 < value < math.inf:
            reason = msg(
                "flag_not_above_zero",
                "--{flag} must be a number above 0, but is {value}, so nothing ran.",
                flag=name.replace("_", "-"),
                value=value,
            )
            raise InputError(reason)
