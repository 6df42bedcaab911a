"""`--failed`: the cases that did not pass when they last ran."""

from pathlib import Path

from towtank.commands.selection import Selected
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.store.run import STORE, load_run, read_header, stored_runs

CaseKey = tuple[str, str]


def only_failed(chosen: Selected, root: Path, *, resumes: bool = False, else_all: bool = False) -> Selected:
    """A case that has never run is left out. With `resumes`, the cases of an unfinished run of this kind are kept."""
    wanted = {(suite.name, case.id) for suite, cases in chosen for case in cases}
    passed = _last_outcomes(wanted, root, resumes)
    kept = [(suite, [case for case in cases if not passed.get((suite.name, case.id), True)]) for suite, cases in chosen]
    if any(cases for _, cases in kept):
        return [(suite, cases) for suite, cases in kept if cases]
    if else_all:
        return chosen
    if passed:
        raise InputError(msg("none_failed", "nothing ran: no selected case failed when it last ran."))
    reason = msg("none_ran_before", "nothing ran: {store} has no run of these cases. Leave out --failed.", store=STORE)
    raise InputError(reason)


def _last_outcomes(wanted: set[CaseKey], root: Path, resumes: bool) -> dict[CaseKey, bool]:
    """Whether each passed, in the newest run that has a trial of it."""
    passed: dict[CaseKey, bool] = {}
    suites = {suite for suite, _ in wanted}
    for folder in stored_runs(root):
        try:
            header = read_header(folder)
            # pytest plans its cases as it goes, so its header names none.
            if header.suites and suites.isdisjoint(header.suites):
                continue
            run = load_run(folder)
        except InputError:
            # A damaged run says nothing, and an older one may.
            continue
        cases = [case for case in run.cases if case.info.key in wanted]
        if resumes and not passed and run.options.get("failed"):
            return {case.info.key: False for case in cases}
        for case in cases:
            if case.trials:
                passed.setdefault(case.info.key, case.status == "pass")
        if len(passed) == len(wanted):
            break
    return passed
