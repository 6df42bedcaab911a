"""The search that goes on, or that last did, as the topic `search`."""

from typing import Any

from towtank.commands.warm.process import Job
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.store.run import STORE
from towtank.workbench.api import Api, problem_data
from towtank.workbench.bench import Workbench
from towtank.workbench.catalog import Catalog
from towtank.workbench.search.findings import acceptance_for
from towtank.workbench.search.job import SearchRequest, run_search

api = Api()


class CurrentSearch:
    """One search at a time. Its state is the page's `SearchState`."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._job: Job | None = None
        self._state: dict[str, Any] = {}

    def start(self, order: SearchRequest) -> None:
        if self._job:
            raise InputError(msg("search_in_progress", "a search is going on. Wait for it, or stop it."))
        for name in (order.file, STORE):
            self._bench.project.path(name)
        acceptance = acceptance_for(self._bench, order.file, order.command)
        self._job = self._bench.jobs.start(run_search, order, acceptance, on_message=self._update, on_end=self._on_end)
        self._state = {}
        self._update({"state": "running", "order": order, "trials": 0, "found": 0, "trying": "", "notes": []})

    def stop(self) -> None:
        """What it has found is kept. The second time, the process is killed."""
        if self._job and self._state["state"] == "stopping":
            self._job.kill()
        elif self._job:
            self._job.stop()
            self._update({"state": "stopping"})

    def _update(self, changes: dict[str, Any]) -> None:
        self._state = self._state | changes
        self._bench.topics.publish("search", self._state)

    def _on_end(self, id: str | None, problem: InputError | None) -> None:
        self._job = None
        was_stopped = self._state["state"] == "stopping"
        reported = problem_data(problem) if problem and not was_stopped else None
        self._update({"state": "done", "id": id, "problem": reported})


@api.post("search/start")
async def start(bench: Workbench, order: SearchRequest) -> None:
    await bench.part(Catalog).refresh()
    bench.part(CurrentSearch).start(order)


@api.post("search/stop")
async def stop(bench: Workbench) -> None:
    bench.part(CurrentSearch).stop()
