"""A run's skipped cases and known failures, as the report and the workbench take them."""

from towtank.report.html.data import said
from towtank.report.marks import NOW_PASSES, marks_of
from towtank.store.records import Record
from towtank.store.run import Run


def set_aside_data(run: Run) -> list[Record]:
    """The page's `SetAside`."""
    return [
        {
            "id": mark.case.id,
            "suite": mark.case.suite,
            "outcome": said(mark.outcome),
            "reason": mark.reason,
            "now_passes": mark.outcome is NOW_PASSES,
        }
        for mark in marks_of(run)
    ]
