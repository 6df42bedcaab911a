"""The check that stands for a part of another tool's test which towtank has no form for."""

from dataclasses import dataclass
from typing import ClassVar

from towtank.checks.base import read_as_written
from towtank.checks.unread import Evidence
from towtank.core.sentences import msg
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Trace
from towtank.core.values import show
from towtank.core.verdict import Verdict


@dataclass
class Untranslated(Check):
    """Always `unknown`, so that an imported case cannot pass on less than its author asked for."""

    key: ClassVar[str] = "untranslated"
    shorthand: ClassVar[str] = "part"
    rests_on = Evidence([])

    part: str
    """As the other tool's file has it."""

    def __post_init__(self) -> None:
        read_as_written(self)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        said = msg("not_translated", "{part} was not translated. Write a check in its place", part=show(self.part))
        return Verdict("unknown", said)
