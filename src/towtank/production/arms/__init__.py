"""Compares a candidate with its baseline, or two arms of an experiment.

    tally = Tally(paired=True, by=["category"])      # without `by`, the fields are found
    metrics = Metrics(tally)                         # optional; needs the `prometheus` extra
    for entry, trial in served:
        pair = observe_entry(entry, tally.by), observe_trial(trial)
        tally.add_pair(*pair)
        metrics.add_pair(*pair)
    body, content_type = metrics.exposition(accept)  # answers GET /metrics; `metrics.skip("busy")` counts a drop
    record = comparison_record(tally, notes)         # JSON, at any time; `report.arms.show_arms(screen, record)`
    status = exit_status(record)

A baseline of which only the request is known is `Observation(segments=segments_of(fields))`. Leave out a figure that
is not comparable with `dataclasses.replace(observation, latency=None)`. For a logged experiment, the record is
`compare_logged_arms(read_log(path), field="arm", arms=("A", "B"))`.
"""

from towtank.production.arms.entries import observe_entry
from towtank.production.arms.logged import compare_logged_arms
from towtank.production.arms.metrics import Metrics, dashboard
from towtank.production.arms.observation import Observation, observe_trace, observe_trial, segments_of
from towtank.production.arms.record import comparison_record, exit_status, regressed
from towtank.production.arms.tally import Tally

__all__ = [
    "Metrics",
    "Observation",
    "Tally",
    "compare_logged_arms",
    "comparison_record",
    "dashboard",
    "exit_status",
    "observe_entry",
    "observe_trace",
    "observe_trial",
    "regressed",
    "segments_of",
]
