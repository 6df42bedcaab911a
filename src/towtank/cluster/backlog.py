"""Which trials of a batch are still to run, and what becomes of those that were lost with a worker."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from towtank.core.result import CaseInfo, CaseResult, TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.trace import Trace
from towtank.core.verdict import Verdict
from towtank.engine.repeats import Finished, missing_numbers, rounds

MAX_LOSSES_ALONE = 2
"""One loss may be the machine's doing."""
GROUP_SHRINKS_BY = 8


@dataclass(eq=False, slots=True)
class PendingTrial:
    """One trial, on its way to a worker or running there."""

    case: CaseInfo
    number: int
    losses: list[Text] = field(default_factory=list)
    """What happened to each worker that it was lost with."""
    losses_alone: int = 0


class Backlog:
    """The trials that have no worker yet, with those that were lost kept apart."""

    def __init__(self, trials: Iterable[tuple[CaseInfo, int]], done: Finished) -> None:
        """`trials` is read only as it is needed. A case that may stop early comes once, for all of its trials."""
        self._unopened, self._done = iter(trials), done
        self._next: deque[PendingTrial] = deque()
        self._suspects: deque[list[PendingTrial]] = deque()
        self._unsettled: dict[str, tuple[CaseResult, set[int]]] = {}
        """Cases that may stop early, each with the trials of its round that are still out."""

    def __bool__(self) -> bool:
        return bool(self._suspects) or self._has_fresh()

    def take_fresh(self, most: int) -> list[PendingTrial]:
        return [self._next.popleft() for _ in range(most) if self._has_fresh()]

    def take_suspects(self, most: int) -> list[PendingTrial]:
        """Lost trials. They must have a worker to themselves, since any of them may be what killed the last."""
        if not self._suspects or most < 1:
            return []
        group = self._suspects.popleft()
        if rest := group[most:]:
            self._suspects.appendleft(rest)
        return group[:most]

    def put_back(self, unstarted: Sequence[PendingTrial]) -> None:
        self._next.extendleft(reversed(unstarted))

    def finish(self, pending: PendingTrial, result: TrialResult) -> TrialResult:
        result.case = pending.case
        if pending.losses:
            remark = msg(
                "trial_started_again",
                "started {starts} times, because its worker {fate}; tools that are not stubbed may have run each time",
                starts=len(pending.losses) + 1,
                fate=pending.losses[-1],
            )
            result.warnings = [*result.warnings, remark]
        return self._count(result)

    def lose(self, lost: Sequence[PendingTrial], fate: Text) -> list[TrialResult]:
        """Takes back all that one worker was running. Returns a failure for a trial that is found to be the cause."""
        for pending in lost:
            pending.losses.append(fate)
            pending.losses_alone += len(lost) == 1
            if pending.losses_alone == MAX_LOSSES_ALONE:
                return [self._count(_blame(pending))]
        size = max(len(lost) // GROUP_SHRINKS_BY, 1)
        self._suspects.extend(list(lost[at : at + size]) for at in range(0, len(lost), size))
        return []

    def _has_fresh(self) -> bool:
        while not self._next and (trial := next(self._unopened, None)):
            self._next.extend(self._open(*trial))
        return bool(self._next)

    def _open(self, case: CaseInfo, number: int) -> list[PendingTrial]:
        if not case.stop_early:
            return [PendingTrial(case, number)]
        finished = self._done.get(case.key, ())
        return self._round(CaseResult(case, list(finished)), missing_numbers(case, finished))

    def _round(self, case: CaseResult, gaps: Sequence[int] = ()) -> list[PendingTrial]:
        if numbers := gaps or next(rounds(case), ()):
            self._unsettled[case.info.id] = case, set(numbers)
        return [PendingTrial(case.info, number) for number in numbers]

    def _count(self, result: TrialResult) -> TrialResult:
        if result.case.stop_early:
            case, out = self._unsettled[result.case.id]
            case.trials.append(structs.replace(result, trace=None, earlier_attempts=[]))
            out.remove(result.number)
            if not out:
                del self._unsettled[result.case.id]
                self._next.extend(self._round(case))
        return result


def _blame(pending: PendingTrial) -> TrialResult:
    reason = msg(
        "trial_lost_workers",
        "the trial's worker {fate}\nit lost its worker at each of {starts} starts, also with no other trial there",
        fate=pending.losses[-1],
        starts=len(pending.losses),
    )
    problem = Verdict("fail", reason, check="worker")
    return TrialResult(pending.case, pending.number, "fail", problems=[problem], trace=Trace())
