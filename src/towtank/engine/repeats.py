"""Repeats and retries: how many trials a case gets, how many must pass, and which are still to run."""

from collections.abc import Iterator, Mapping, Sequence

from towtank.core.check_lists import CheckList, that_define
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.result import CaseInfo, CaseResult, TrialResult
from towtank.core.sentences import Sentence, msg, msg_count
from towtank.core.suite import Case, Suite

Finished = Mapping[tuple[str, str], Sequence[TrialResult]]
"""The trials that a resumed run has already, by their case's key."""


def planned_trials(suite: Suite, case: Case, options: Options) -> int:
    return len(case.logged_traces) or options.repeat or case.repeat or suite.repeat or 1


def passes_needed(suite: Suite, case: Case, trials: int) -> int | None:
    """None for all of them. `--repeat` keeps the written share, so that it never makes a case easier to pass."""
    wanted = case.pass_on or suite.pass_on or "all"
    if isinstance(wanted, str):
        return 1 if wanted == "any" and trials > 1 else None
    written = len(case.logged_traces) or case.repeat or suite.repeat or trials
    if written == 1:
        return None
    if wanted > written:
        problem = msg_count(
            "pass_on_too_high",
            '"pass_on" asks for {wanted} passes, but {case} has {count} trial. ',
            '"pass_on" asks for {wanted} passes, but {case} has {count} trials. ',
            count=written,
            wanted=wanted,
            case=case.id,
        )
        if case.logged_traces:
            remedy = msg("add_traces", 'Add to "traces", or give the case a lower "pass_on".')
        else:
            remedy = msg("raise_repeat", 'Raise "repeat", or give the case a lower "pass_on".')
        raise InputError(problem + remedy, case.source)
    needed = -(-wanted * trials // written)
    return needed if needed < trials else None


def stops_early(suite: Suite, case: Case, options: Options) -> bool:
    """A recording needs every trial, and a replay or a log has them already."""
    return _asks_to_stop(suite, case) and options.mode == "live" and not case.logged_traces


def review_repeats(suite: Suite, cases: Sequence[Case], options: Options) -> Iterator[Sentence]:
    """Yields a notice for what has no effect."""
    with_rule = [case for case in cases if case.pass_on or suite.pass_on]
    single = [case for case in with_rule if planned_trials(suite, case, options) == 1 and not options.repeat]
    for case in single:
        if case.pass_on not in (None, "all"):
            yield msg(
                "pass_on_idle_for_case",
                '"pass_on" has no effect on {case}, since it has one trial. Set "repeat"',
                case=case.id,
            )
    if suite.pass_on not in (None, "all") and single and len(single) == len(suite.cases_to_run()):
        yield msg("pass_on_idle", '"pass_on" has no effect, since every case has one trial. Set "repeat"')
    if options.mode == "record" and any(_asks_to_stop(suite, case) for case in cases):
        yield msg("no_case_stops_early", "no case stops early while recording, since a replay may need every trial")


def review_retries(suite: Suite, cases: Sequence[Case], checks: CheckList, options: Options) -> Iterator[Sentence]:
    """Raises `InputError` for what is written wrongly, and yields a notice for what has no effect."""
    for check in that_define("inner", checks):
        for inner in check.inner():
            if inner.probabilistic:
                problem = msg(
                    "probabilistic_inside",
                    '"probabilistic" has no effect inside "{key}". Put it beside "{key}".',
                    key=check.key,
                )
                raise InputError(problem, inner.source)
    with_retries = [case for case in cases if case.retries]
    for case in with_retries:
        if not _has_probabilistic_check(suite, case):
            yield msg(
                "retries_idle_for_case",
                '"retries" has no effect on {case}, since none of its checks has "probabilistic: true"',
                case=case.id,
            )
    if suite.retries and not any(_has_probabilistic_check(suite, case) for case in suite.cases):
        yield msg("retries_idle", '"retries" has no effect, since no check has "probabilistic: true"')
    if options.mode == "record" and (suite.retries or with_retries):
        yield msg(
            "nothing_retried_while_recording",
            "nothing is retried while recording, since a replay would show the last attempt as the only one",
        )


def trials_left(case: CaseInfo, finished: Finished) -> int:
    return CaseResult(case, list(finished.get(case.key, ()))).trials_not_run


def missing_numbers(case: CaseInfo, finished: Sequence[TrialResult]) -> list[int]:
    """The trials that are sure to be needed. If the case may stop early, those are of a round that was cut short."""
    taken = {trial.number for trial in finished}
    last = max(taken, default=0) if case.stop_early else case.planned_trials
    return [number for number in range(1, last + 1) if number not in taken]


def rounds(case: CaseResult) -> Iterator[range]:
    """The numbers of the trials that can run together. Add their results to `case` before asking for more.

    A round has only trials that are needed whatever the others in it show. So none is cancelled, and a quick failure
    has no better chance of being counted than a slow pass.
    """
    info = case.info
    while len(case.trials) < info.planned_trials and not case.is_settled:
        first, left = len(case.trials) + 1, info.planned_trials - len(case.trials)
        size = min(left, info.passes_to_pass - case.passes, info.failures_to_fail - case.failures)
        yield range(first, first + size)


def _asks_to_stop(suite: Suite, case: Case) -> bool:
    return bool(suite.stop_early if case.stop_early is None else case.stop_early)


def _has_probabilistic_check(suite: Suite, case: Case) -> bool:
    return any(check.probabilistic for check in (*suite.expect, *(own for own, _ in case.own_checks())))
