"""The stored runs as the topic `history`, and each case's last result as `statuses`, whoever ran them."""

import asyncio
import contextlib
from collections.abc import Iterable
from pathlib import Path

from towtank.commands.last_failed import CaseKey
from towtank.core.errors import InputError
from towtank.store.records import Record
from towtank.store.run import TRIAL_FILES, load_run, stored_runs
from towtank.workbench.bench import Workbench
from towtank.workbench.runs.data import case_data, run_data
from towtank.workbench.runs.stored import run_in_full, stored_run

_MOST_RUNS = 200
_INTERVAL = 2.0
"""How soon a run from the terminal shows."""


class History:
    """Reads each run once, and again when its trials have grown."""

    def __init__(self, bench: Workbench) -> None:
        self.unfinished = ""
        """The run whose results come through `note`."""
        self._bench = bench
        self._sizes: dict[str, int] = {}
        self._runs: dict[str, Record] = {}
        self._statuses: dict[CaseKey, Record] = {}
        self._is_outdated = asyncio.Event()
        self._following = asyncio.create_task(self._follow())

    def failed(self) -> set[CaseKey]:
        return {key for key, case in self._statuses.items() if case["status"] != "pass"}

    def note(self, results: Iterable[Record]) -> None:
        newer = [each for each in results if self._is_newest(_key(each), each["run"])]
        if newer:
            self._statuses |= {_key(each): each for each in newer}
            self._bench.topics.publish("statuses", list(self._statuses.values()))

    def refresh_soon(self) -> None:
        self._is_outdated.set()

    async def _follow(self) -> None:
        self._bench.topics.publish("history", [])
        while True:
            self._is_outdated.clear()
            await self._refresh()
            with contextlib.suppress(TimeoutError):
                # Python 3.11's `wait_for` loses a cancellation that comes with the event, and Ctrl-C would never end.
                async with asyncio.timeout(_INTERVAL):
                    await self._is_outdated.wait()

    async def _refresh(self) -> None:
        sizes = await asyncio.to_thread(self._stored_sizes)
        if removed := self._runs.keys() - sizes.keys():
            self._forget(removed)
        known, self._sizes = self._sizes, {id: size for id, size in sizes.items() if id != self.unfinished}
        for id, size in self._sizes.items():
            if size != known.get(id):
                # A damaged run says nothing, and the others still do.
                with contextlib.suppress(InputError):
                    self._runs[id], results = await asyncio.to_thread(self._read, id)
                    self.note(results)
                    self._publish_runs()

    def _forget(self, removed: set[str]) -> None:
        self._runs = {id: run for id, run in self._runs.items() if id not in removed}
        self._publish_runs()
        if any(case["run"] in removed for case in self._statuses.values()):
            # Older runs now have the last word on those cases.
            self._statuses = {key: case for key, case in self._statuses.items() if case["run"] not in removed}
            self._sizes = {}
            self._bench.topics.publish("statuses", list(self._statuses.values()))

    def _publish_runs(self) -> None:
        self._bench.topics.publish("history", [self._runs[id] for id in sorted(self._runs, reverse=True)])

    def _stored_sizes(self) -> dict[str, int]:
        return {folder.name: _size(folder) for folder in stored_runs(self._bench.project.root)[:_MOST_RUNS]}

    def _read(self, id: str) -> tuple[Record, list[Record]]:
        if id == max(self._sizes, default=""):
            # The page opens with the newest run, so that one is kept at hand.
            results = run_in_full(self._bench, id)["results"]
            return run_data(stored_run(self._bench, id)), [case for case in results if case["trials"]]
        run = load_run(self._bench.project.run_folder(id))
        newest = [case for case in run.cases if case.trials and self._is_newest(case.info.key, run.id)]
        return run_data(run), [case_data(run, case) for case in newest]

    def _is_newest(self, case: CaseKey, run: str) -> bool:
        """A run's id begins with its time."""
        return case not in self._statuses or run >= self._statuses[case]["run"]


def _key(result: Record) -> CaseKey:
    return result["suite"], result["id"]


def _size(folder: Path) -> int:
    try:
        return sum(file.stat().st_size for file in folder.glob(TRIAL_FILES))
    except OSError:
        return 0
