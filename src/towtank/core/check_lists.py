"""Finding checks: all of a suite's, those inside others, and those of a kind."""

from collections.abc import Callable, Iterable

from towtank.core.suite import Case, Check


class CheckList(list[Check]):
    """Checks, with the set of their classes. A large suite has many of few kinds, so most searches end at that set."""

    def __init__(self, checks: Iterable[Check]) -> None:
        super().__init__(checks)
        self.kinds = set(map(type, self))

    def of_kinds(self, wanted: Callable[[type[Check]], bool]) -> list[Check]:
        kinds = set(filter(wanted, self.kinds))
        return [check for check in self if type(check) in kinds] if kinds else []


def that_define(method: str, checks: CheckList) -> list[Check]:
    """Those for which the method is not `Check`'s empty one."""
    return checks.of_kinds(lambda kind: getattr(kind, method) is not getattr(Check, method))


def with_key(key: str, checks: CheckList) -> list[Check]:
    return checks.of_kinds(lambda kind: getattr(kind, "key", None) == key)


def walk(checks: Iterable[Check]) -> list[Check]:
    """The checks, and all that they combine."""
    found = []
    for check in checks:
        found.append(check)
        if inner := check.inner():
            found += walk(inner)
    return found


def is_judged(check: Check) -> bool:
    return check.judged or any(map(is_judged, check.inner()))


def every_check(common: Iterable[Check], cases: Iterable[Case]) -> CheckList:
    """A suite's own checks and those of its cases, with all that they combine."""
    written = list(common)
    for case in cases:
        for turn in case.turns:
            written += turn.expect
        written += case.expect
    checks = CheckList(written)
    return CheckList(walk(checks)) if that_define("inner", checks) else checks


def every_with_key(key: str, common: Iterable[Check], cases: Iterable[Case]) -> list[Check]:
    """Of `every_check`. There can be none of a kind that nothing has imported, so the cases are then not searched."""
    return with_key(key, every_check(common, cases)) if Check.kinds.is_loaded(key) else []
