"""Where the repeats of a comparison are kept: apart from other runs, and all found again, so that none is picked."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from towtank.store.provenance import trials_to_redo
from towtank.store.run import STORE, Run, load_run, stored_runs

_REPEATS = "repeats"


class Round(NamedTuple):
    """The same cases, run equally often on each side."""

    a: Run
    b: Run


def new_round(a: Run, b: Run) -> Path:
    """The folder for the next round. A run of each side goes under `a` and `b` in it."""
    return _folder(a, b) / f"{len(_round_folders(a, b)) + 1:04}"


def read_round(folder: Path) -> Round | None:
    """None if a kill or the cost cap cut it short. Failures may finish sooner, so a part is no fair sample."""
    runs = [load_run(found) for side in "ab" for found in stored_runs(shelf=str(folder / side))[:1]]
    if len(runs) == 2 and all(run.is_complete and not trials_to_redo(run) for run in runs):
        return Round(*runs)
    return None


def stored_rounds(a: Run, b: Run) -> list[Round]:
    return [found for found in map(read_round, _round_folders(a, b)) if found]


def _folder(a: Run, b: Run) -> Path:
    key = hashlib.sha256(ascii((a.id, b.id)).encode()).hexdigest()[:16]
    return Path(STORE, _REPEATS, key).absolute()


def _round_folders(a: Run, b: Run) -> list[Path]:
    return sorted(_folder(a, b).glob("[0-9]*"))
