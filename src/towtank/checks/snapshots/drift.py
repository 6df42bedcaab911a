"""Departures from a snapshot as steps, so that rules can speak of them."""

from collections import defaultdict

from msgspec import structs

from towtank.checks.snapshots.check import Snapshot, find_misfits, no_snapshot
from towtank.checks.snapshots.diff import (
    Change,
    StepDiff,
)
from towtank.checks.unread import Undecided
from towtank.core.check_lists import walk
from towtank.core.errors import CannotTest
from towtank.core.sentences import as_sentence, in_english, msg
from towtank.core.suite import CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET


def with_drift(trace: Trace, context: CheckContext) -> list[Step]:
    """For rules: the steps, and a `state` step named `drift` after each that departs from a snapshot of the case.

    Its output is a list of `{after, path, change}`. It has the id of the step that drifted, so that a verdict still
    points into the stored trace. Raises `Undecided` when the trace cannot show drift, and `CannotTest` when there is
    nothing to drift from.
    """
    whole = trace.whole or trace
    written = [*context.case.own_checks(), *((check, None) for check in context.suite.expect)]
    snapshots = [(inner, turn) for check, turn in written for inner in walk([check]) if isinstance(inner, Snapshot)]
    if not snapshots:
        said = msg("drift_without_snapshot", 'drift is measured against a "snapshot" check, and this case has none.')
        raise CannotTest(said + msg("add_snapshot_check", " Add one."))
    drifts: dict[int, list[Step]] = defaultdict(list)
    for check, turn in snapshots:
        seen = whole if turn is None else whole.of_turn(turn)
        for diff in _diffs(check, seen, structs.replace(context, turn=turn)):
            step = _drift(diff, whole)
            if step not in drifts[step.id]:
                drifts[step.id].append(step)
    return [each for step in trace.steps for each in (step, *drifts.get(step.id, ()))]


def _diffs(check: Snapshot, trace: Trace, context: CheckContext) -> list[StepDiff]:
    cannot_be_told = msg("drift_unseen", "drift cannot be told: ")
    if unseen := check.why_unseen(trace):
        raise Undecided(cannot_be_told + unseen)
    observed = check.observe(trace)
    if absent := check.absence(trace, observed):
        changes = [Change((), as_sentence(absent))]
        gone = [StepDiff(after, step.turn, step, changes) for after, step, value in observed if value is UNSET]
        return gone[:1] or [StepDiff("", trace.steps[-1].turn, None, changes)]
    contract = check.contract(context)
    found = find_misfits(contract, observed) if contract else []
    if check.stored_by and (entries := check.stored(trace, context)) is not None:
        found += check.diffs(entries, observed, context, trace)
    elif check.stored_by and not check.is_updating(context):
        raise CannotTest(cannot_be_told + no_snapshot(check.file(trace, context)))
    return found


def _drift(diff: StepDiff, trace: Trace) -> Step:
    before_reply = (step for step in reversed(trace.steps) if step.turn <= diff.turn and step.kind != "reply")
    anchor = diff.step or next(before_reply, trace.steps[-1])
    output = [{"after": diff.after, "path": change.field, "change": in_english(change.what)} for change in diff.changes]
    step = Step(anchor.id, "state", "drift", output=output, start=anchor.end, end=anchor.end)
    return structs.replace(step, session=anchor.session, turn=anchor.turn, agent=anchor.agent)
