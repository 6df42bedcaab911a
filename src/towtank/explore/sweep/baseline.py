"""Runs each case as it is written, and picks those that can be swept."""

from collections.abc import Sequence

from towtank.core.case import Case
from towtank.core.result import TrialResult
from towtank.core.suite import Suite
from towtank.core.trace import Trace
from towtank.engine import Job
from towtank.explore.outcome import Explorer
from towtank.explore.sweep.settings import Settings
from towtank.explore.sweep.subject import Subject, baseline_of
from towtank.explore.sweep.tally import Tally


def passing_subjects(
    explorer: Explorer, written: Suite, bare: Suite, cases: Sequence[Case], settings: Settings, tally: Tally
) -> list[Subject]:
    """The others are named in the tally."""
    for case in cases:
        if case.logged_traces:
            tally.skip(case.id, "it checks a log, so no agent runs")
    baselines = [baseline_of(case, written) for case in cases if not case.logged_traces]
    jobs = explorer.prepare(baselines, bare) if baselines else []
    subjects = []
    for job, result in zip(jobs, explorer.run(baselines, bare), strict=True):
        made = _subject(job, result, settings)
        if isinstance(made, Subject):
            subjects.append(made)
        else:
            tally.skip(job.case.id, made)
    return subjects


def _subject(job: Job, result: TrialResult, settings: Settings) -> Subject | str:
    """Or why there is none."""
    trace = result.trace or Trace()
    if result.status != "pass":
        return f"it does not pass as it is ({result.status}): {result.reason}"
    if any(step.error for step in trace.of_kind("reply")):
        return "it expects an exception, so a crash would prove nothing"
    subject = Subject.of(job, trace, real_writes=settings.real_writes)
    if exposed := ", ".join(sorted(subject.shelter.exposed)):
        remedy = 'Name its function with "at", stub the service that it calls, or allow that with --real-writes'
        return f"{exposed} would write for real in every trial, since towtank cannot get in front of it. {remedy}"
    return subject
