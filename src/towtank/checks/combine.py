"""Checks made of other checks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec.structs import replace

from towtank.checks.base import asks_nothing, read_as_written
from towtank.checks.unread import INNER_CHECKS, allow_for_unread
from towtank.core.check_lists import is_judged
from towtank.core.errors import CannotTest, Source
from towtank.core.sentences import Sentence, lines, msg, sentence_of
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Trace
from towtank.core.verdict import Verdict, worst
from towtank.core.words import word


async def evaluate_inner(check: Check, trace: Trace, context: CheckContext) -> Verdict:
    """The verdict of a check that stands inside another."""
    return allow_for_unread(check, await check.evaluate(trace, replace(context, is_inner=True)), trace)


@dataclass
class _Combination(Check):
    """A check that is made of others."""

    always_short: ClassVar[bool] = True

    def __post_init__(self) -> None:
        read_as_written(self)
        if not self.inner():
            raise ValueError(asks_nothing(self.key, "[{contains: shipped}, {called: refund}]"))
        if any(check.soft for check in self.inner()):
            said = msg("soft_inside", '"soft" has no effect inside "{key}". Put it beside "{key}".', key=self.key)
            raise ValueError(said)


@dataclass
class Not(_Combination):
    """The check fails. `unknown` and `error` stay as they are."""

    key: ClassVar[str] = "not"
    shorthand: ClassVar[str] = "check"
    rests_on = INNER_CHECKS

    check: Check

    def inner(self) -> Iterable[Check]:
        return (self.check,)

    def expects_exception(self) -> bool:
        return False

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        verdict = await evaluate_inner(self.check, trace, replace(context, is_negated=not context.is_negated))
        return verdict.negated().replace(
            reason=Sentence(verdict.code, rest=(msg("negated_check", "not: "), verdict.sentence))
        )


@dataclass(init=False)
class AnyOf(_Combination):
    """At least one of the checks passes."""

    key: ClassVar[str] = "any_of"
    shorthand: ClassVar[str] = "checks"
    rests_on = INNER_CHECKS

    checks: tuple[Check, ...]

    def __init__(
        self,
        *given: Any,
        checks: Any = (),
        soft: bool = False,
        probabilistic: bool = False,
        source: Source | None = None,
    ) -> None:
        """In Python the checks come one by one, or as a list."""
        self.checks = (given[0] if len(given) == 1 else given) or checks
        self.soft, self.probabilistic, self.source = soft, probabilistic, source
        self.__post_init__()

    def inner(self) -> Iterable[Check]:
        return self.checks

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        verdicts = []
        # An expected exception goes first, or another check's pass would leave it to count as a crash.
        for check in sorted(self.checks, key=lambda check: (not check.expects_exception(), is_judged(check))):
            try:
                verdict = await evaluate_inner(check, trace, context)
            except CannotTest as error:
                verdict = Verdict("error", sentence_of(error))
            if verdict.status == "pass":
                return verdict
            verdicts.append(verdict)
        # An option that could not be decided might have passed, so the whole has not failed.
        undecided = [verdict.status for verdict in verdicts if verdict.status != "fail"]
        options = [
            msg("option_verdict", "{status:<8}{reason:hang}", status=word(v.status), reason=v.sentence)
            for v in verdicts
        ]
        reason = lines(msg("no_option_passed", "any_of: none of these passed"), *options)
        return Verdict(worst(undecided or ["fail"]), reason, data=_for_review(verdicts))


def _for_review(verdicts: list[Verdict]) -> dict[str, Any] | None:
    """The facts of the first option that a person may be asked to label. Its label is not keyed by its criteria."""
    data = next((each.data for each in verdicts if each.data and each.data.keys() & {"label", "threshold"}), None)
    return data and {key: value for key, value in data.items() if key != "criteria"}
