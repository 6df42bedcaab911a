"""One broken invariant."""

from typing import Literal, NamedTuple

Invariant = Literal[
    "endless_retry",
    "no_end",
    "crash",
    "duplicate_effect",
    "false_success",
    "retry_after_ignored",
    "no_backoff",
    "no_answer",
    "late_answer",
]


class Violation(NamedTuple):
    kind: Invariant
    reason: str
    step: int
