"""A tally as a JSON record: each measure's change, the segments that it concentrates in, and the verdict."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from towtank.analysis.statistics import ALPHA
from towtank.analysis.two_samples import (
    LatencySample,
    Sides,
    Sums,
    contrast_p,
    mean_change,
    share_change,
    share_change_interval,
    share_interval,
)
from towtank.commands.arms.tally import MOST_FIELDS, MOST_VALUES, TOOL, ArmsTally, observe_entry
from towtank.core.errors import InputError, unknown_name
from towtank.core.sentences import msg
from towtank.core.values import show
from towtank.core.words import count
from towtank.importers.entry import LogEntry
from towtank.report.shadow import shadow_word
from towtank.store.formats import ARMS

PERCENTILES = {"latency_p50": 50, "latency_p95": 95, "latency_p99": 99}
MEASURES = ("success", *PERCENTILES, "tool_success", "fallback_rate", "feedback")
LEAST_SLOWDOWN = 1.1
LEAST_SECONDS = 0.05
"""Two deployments never have quite the same latency, and enough traffic would prove it."""
FEWEST = 5
"""Requests that each side needs, in the segment and outside it, for a share to be tested."""
FEWEST_TIMED = 20
"""The same for latency."""
FEWEST_REQUESTS = 10
"""With fewer on a side, even a total failure might not be told from chance."""
Record = dict[str, Any]
_BASELINES = ("control", "baseline", "stable", "old", "对照组", "对照")
_ARMS_LISTED = 10
_TELLING_GAP = 0.8
"""Between the baseline's shares in a segment and outside it, for the field to be taken for its outcome."""


def comparison_record(tally: ArmsTally, notes: Iterable[str] = ()) -> Record:
    """`verdict` is `regressed`, `no_regression`, or `unknown` where too little could be compared to see one."""
    measures = {name: _percentile(tally, name) if name in PERCENTILES else _share(tally, name) for name in MEASURES}
    compared = {name: entry for name, entry in measures.items() if entry["p_value"] is not None}
    for name, entry in compared.items():
        entry["p_value"] = min(entry["p_value"] * len(compared), 1.0)
        is_clear = entry["p_value"] <= ALPHA and _matters(name, entry["baseline"]["value"], entry["candidate"]["value"])
        entry["direction"] = _direction(name, entry["change"]) if is_clear else "unclear"
    segments, comparisons = _named_segments(tally)
    if any(entry["direction"] == "worse" for entry in (*compared.values(), *segments)):
        verdict = "regressed"
    else:
        verdict = "no_regression" if _has_evidence(tally) else "unknown"
    return {
        "version": ARMS.version,
        "verdict": verdict,
        "paired": tally.paired,
        "baseline": {"name": tally.names[0], "requests": tally.requests[0]},
        "candidate": {"name": tally.names[1], "requests": tally.requests[1]},
        "measures": measures,
        "segments": segments,
        "segment_fields": sorted(field for field, groups in tally.segments.items() if groups),
        "segment_comparisons": comparisons,
        "notes": [*notes, *_notes(tally)],
    }


def compare_logged_arms(
    entries: Iterable[LogEntry],
    *,
    field: str = "arm",
    arms: tuple[str, str] | None = None,
    by: Sequence[str] = (),
    patterns: Sequence[str] = (),
) -> dict[str, Any]:
    """The record of `arms`, baseline first, as `field` names them. The entries are read once.

    Without `arms` the log must hold just two. The baseline is then the one called `control` or the like, or else
    the one that sorts first.
    """
    tally = ArmsTally(paired=False, by=by, patterns=patterns)
    names = list(arms or ())
    if arms and arms[0] == arms[1]:
        raise InputError(msg("arms_are_the_same", "both arms are {arm}. Name two different ones.", arm=show(arms[0])))
    seen: Counter[str] = Counter()
    columns: list[str] = []
    unlabelled = others = 0
    for entry in entries:
        arm = entry.label(field)
        if arm is None:
            unlabelled += 1
            columns = columns or list(entry.fields)
            continue
        if arm in seen or arm in names or len(seen) < _ARMS_LISTED:
            seen[arm] += 1
        if not arms and arm not in names:
            names.append(arm)
            if len(names) > 2:
                found = ", ".join(show(name, 40) for name in names)
                problem = msg("too_many_arms", '"{field}" has more than two arms: {arms}.', field=field, arms=found)
                raise InputError(problem + msg("name_two_arms", " Name the two to compare."))
        if arm == names[0]:
            tally.add(observe_entry(entry, by), None)
        elif arm in names:
            tally.add(None, observe_entry(entry, by))
        else:
            others += 1
    if not seen:
        unknown = unknown_name(msg("noun_field", "field"), field, columns)
        raise InputError(msg("no_line_names_arm", "no line of the log names its arm: {reason}", reason=unknown))
    if missing := next((name for name in names if name not in seen), None):
        raise InputError(unknown_name(msg("noun_arm", "arm"), missing, seen))
    if len(names) < 2:
        values = {"field": field, "arm": show(names[0])}
        raise InputError(
            msg("only_one_arm", '"{field}" is {arm} throughout, so there is no other arm to compare it with.', **values)
        )
    tally.names = names[0], names[1]
    if not arms and min(names, key=lambda name: (name.casefold() not in _BASELINES, name.casefold())) != names[0]:
        tally.swap_sides()
    notes = (
        [
            str(
                msg(
                    "lines_without_arm_left_out",
                    '{lines} without "{field}" left out.',
                    lines=count(unlabelled, "line"),
                    field=field,
                )
            )
        ]
        if unlabelled
        else []
    )
    notes += (
        [str(msg("other_arms_left_out", "{lines} of other arms left out.", lines=count(others, "line")))]
        if others
        else []
    )
    return comparison_record(tally, notes)


def _has_evidence(tally: ArmsTally) -> bool:
    """Success must be compared if either side shows it: a side that fails every request at once has a fine latency."""
    enough = {name for name, sides in tally.whole.items() if sides.fewest >= FEWEST_REQUESTS}
    return "success" in enough if tally.paired or "success" in tally.whole else bool(enough)


def _share(tally: ArmsTally, name: str) -> Record:
    sides = tally.whole.get(name) or tally.unmatched.get(name) or Sides()
    entry = _uncompared(_share_figure(sides.baseline), _share_figure(sides.candidate))
    if name in tally.whole and sides.fewest:
        interval = list(share_change_interval(sides))
        entry.update(change=sides.change, change_interval=interval, p_value=share_change(sides).p_value)
    return entry


def _percentile(tally: ArmsTally, name: str) -> Record:
    percent, is_comparable = PERCENTILES[name], "latency" in tally.whole
    timings = tally.timings if is_comparable else tally.unmatched_timings
    a, b = _time_figure(timings.baseline, percent), _time_figure(timings.candidate, percent)
    entry = _uncompared(a, b)
    if is_comparable and a and b:
        entry.update(change=round(b["value"] - a["value"], 9), p_value=timings.p_value(percent))
    return entry


def _uncompared(baseline: Record | None, candidate: Record | None) -> Record:
    rest = dict.fromkeys(("change", "change_interval", "p_value", "direction"))
    return {"baseline": baseline, "candidate": candidate, **rest}


def _share_figure(sums: Sums) -> Record | None:
    if not sums.requests:
        return None
    return {"value": sums.mean, "interval": list(share_interval(sums)), "count": round(sums.weight)}


def _time_figure(times: LatencySample, percent: float) -> Record | None:
    value = times.percentile(percent)
    if value is None:
        return None
    return {"value": value, "interval": list(times.interval(percent)), "count": len(times)}


def _notes(tally: ArmsTally) -> Iterable[str]:
    for field in tally.by:
        if field not in tally.segments and any(tally.requests):
            yield str(
                msg(
                    "segment_field_missing",
                    'no request has the field "{field}", so no segment of it was searched.',
                    field=field,
                )
            )
    for field in sorted(tally.crowded_fields):
        searched = (
            str(msg("only_first_values_searched", "only the first {most} were", most=MOST_VALUES))
            if tally.segments[field]
            else str(msg("field_not_searched", "it was not"))
        )
        yield str(
            msg(
                "segment_field_too_varied",
                '"{field}" has more than {most} values, so {searched} searched for segments.',
                field=field,
                most=MOST_VALUES,
                searched=searched,
            )
        )
    for field in sorted(tally.personal_fields):
        yield str(
            msg(
                "segment_field_personal",
                '"{field}" holds personal data or keys, so it is searched for segments only if --segment names it.',
                field=field,
            )
        )
    for field in _outcome_fields(tally):
        yield str(
            msg(
                "field_tells_outcome",
                '"{field}" tells how the baseline did, so it is searched for segments only if --segment names it.',
                field=field,
            )
        )
    if tally.has_more_fields:
        yield str(
            msg(
                "only_first_fields_searched",
                "only the first {most} fields were searched for segments. Name the ones that matter.",
                most=MOST_FIELDS,
            )
        )
    sides = tally.whole.get("success")
    if sides and not tally.paired:
        silent = sum(tally.requests) - sides.baseline.requests - sides.candidate.requests
        if silent:
            yield str(
                msg(
                    "success_omits_silent_requests",
                    "success leaves out {silent} of the requests, which show neither a reply nor an error.",
                    silent=silent,
                )
            )
    for name, alone in sorted(tally.unmatched.items()):
        if name in tally.whole:
            left_out = alone.baseline.requests + alone.candidate.requests
            yield str(
                msg(
                    "figure_omits_unpaired_requests",
                    "{figure} leaves out {omitted} of the requests, for which one side has no figure.",
                    figure=shadow_word(name),
                    omitted=left_out,
                )
            )


def _direction(measure: str, change: float) -> str:
    lower_is_better = measure.startswith("latency") or measure == "fallback_rate"
    return "worse" if (change > 0) == lower_is_better else "better"


def _matters(measure: str, baseline: float, candidate: float) -> bool:
    low, high = sorted((baseline, candidate))
    if measure.startswith("latency"):
        return high > low * LEAST_SLOWDOWN and high - low > LEAST_SECONDS
    return high > low


def _named_segments(tally: ArmsTally) -> tuple[list[dict[str, Any]], int]:
    """The segments, worse and clearest first, and the number of comparisons that they were picked from.

    A segment must have changed, and by more than the rest did. The first alone would name every segment when all
    traffic got worse. The second alone would call a steady segment better. Both are corrected (Bonferroni).
    """
    outcomes = _outcome_fields(tally)
    comparisons = [each for each in _comparisons(tally) if each[0] not in outcomes]
    found = []
    for field, value, measure, here, elsewhere in comparisons:
        change = mean_change if measure == "latency" else share_change
        inside, outside = change(here), change(elsewhere)
        if inside.size * (inside.size - outside.size) <= 0:
            continue
        figures = _figures(measure, here)
        p_value = max(inside.p_value, contrast_p(inside, outside)) * len(comparisons)
        if p_value <= ALPHA and _matters(measure, figures["baseline"]["value"], figures["candidate"]["value"]):
            what = {"field": field, "value": value, "measure": measure, "direction": _direction(measure, inside.size)}
            found.append({**what, **figures, "elsewhere": _figures(measure, elsewhere), "p_value": p_value})
    found.sort(key=lambda entry: (entry["direction"] != "worse", entry["p_value"], entry["field"], entry["value"]))
    return found, len(comparisons)


def _comparisons(tally: ArmsTally) -> Iterator[tuple[str, str, str, Sides, Sides]]:
    """Each field, value and measure that can be tested, with its sides in that segment and in the rest."""
    for field, groups in tally.segments.items():
        for value, group in groups.items():
            for measure, here in group.items():
                elsewhere = tally.elsewhere(field, value, measure)
                if min(here.fewest, elsewhere.fewest) >= (FEWEST_TIMED if measure == "latency" else FEWEST):
                    yield field, value, measure, here, elsewhere


def _outcome_fields(tally: ArmsTally) -> list[str]:
    """Found fields that tell how the baseline did, as `resolved` does in a replayed log.

    Where the baseline always did well, a candidate that is just as good can only do worse. But one that trades one
    segment for another has changed, so a field stays if the candidate's gap runs the other way.
    """
    fields = []
    for field, _, measure, here, elsewhere in _comparisons(tally) if tally.paired else ():
        if field == TOOL or field in tally.by or measure == "latency":
            continue
        of_baseline = here.baseline.mean - elsewhere.baseline.mean
        of_candidate = here.candidate.mean - elsewhere.candidate.mean
        if of_baseline >= _TELLING_GAP and of_candidate > _TELLING_GAP - 1:
            fields.append(field)
    return sorted(set(fields))


def _figures(measure: str, sides: Sides) -> dict[str, Any]:
    return {
        side: {"value": math.exp(sums.mean) if measure == "latency" else sums.mean, "count": round(sums.weight)}
        for side, sums in (("baseline", sides.baseline), ("candidate", sides.candidate))
    }
