"""How the same suites fared in earlier runs. A run's few figures are kept beside it, so it is read only once."""

import contextlib
import hashlib
import json
from pathlib import Path

from towtank.analysis.statistics import grouped, pass_rate
from towtank.core.errors import InputError
from towtank.store import records
from towtank.store.formats import DAMAGE, TREND
from towtank.store.records import Record
from towtank.store.run import HEADER, RUNS, STORE, TRIAL_FILES, Run, load_run, read_header

FILE = "trend.json"
MOST_POINTS = 30
"""Runs in a report's trend."""


def trend(run: Run) -> list[Record]:
    """Oldest first, ending with this run. `same_cases` is false for a run of other cases, or one that was cut short."""
    now = _figures(run)
    shelf = run.folder.parent if run.folder else Path(STORE, RUNS)
    points = [now]
    if run.id.endswith("]"):
        # One variant of a run, which cannot be set beside whole runs.
        return [now | {"same_cases": True}]
    for folder in sorted((header.parent for header in shelf.glob(f"*/{HEADER}")), reverse=True):
        if len(points) == MOST_POINTS:
            break
        # One damaged old run must not cost today's report.
        with contextlib.suppress(InputError, OSError):
            point = _stored(folder, now["suites"]) if folder.name < run.id else None
            if point and point["suites"] == now["suites"]:
                points.append(point)
    return [point | {"same_cases": point["digest"] == now["digest"] and point["whole"]} for point in reversed(points)]


def _stored(folder: Path, suites: list[str]) -> Record | None:
    """None for a run that plainly is of other suites, and so is not worth reading."""
    # A run only grows, so its sizes tell whether the kept figures still hold.
    sizes = {file.name: file.stat().st_size for file in folder.glob(TRIAL_FILES)}
    with contextlib.suppress(OSError, *DAMAGE):
        kept = json.loads((folder / FILE).read_bytes())
        if kept["version"] == TREND.version and kept["sizes"] == sizes:
            return dict(kept["figures"])
    # Under pytest, suites join a run after its header is written.
    if not {case.info.suite for case in read_header(folder).cases} <= set(suites):
        return None
    figures = _figures(load_run(folder))
    # A store that is read-only is only slower.
    with contextlib.suppress(InputError):
        records.write_record(folder / FILE, TREND.header | {"sizes": sizes, "figures": figures})
    return figures


def _figures(run: Run) -> Record:
    soft = (verdict for case in run.cases for trial in case.trials for verdict in trial.checks if verdict.soft)
    by_name = grouped((f"rule {v.data['rule']}" if v.check == "rule" and v.data else v.check, v.status) for v in soft)
    return {
        "id": run.id,
        "started": run.provenance.get("started"),
        "commit": run.provenance.get("git_commit"),
        "suites": sorted({case.info.suite for case in run.cases}),
        "digest": hashlib.sha256(records.dump(sorted(case.info.key for case in run.cases))).hexdigest()[:16],
        "whole": run.is_complete,
        "cases": len(run.cases),
        "pass_rate": float(pass_rate(run.cases)),
        "soft": {name: statuses.count("pass") / len(statuses) for name, statuses in by_name.items()},
    }
