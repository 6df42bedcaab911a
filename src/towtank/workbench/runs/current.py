"""The run that goes on, or that last did, as the topic `run`. It runs again on save, if that is asked for."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import msgspec

from towtank.commands.last_failed import CaseKey
from towtank.commands.warm.process import Job
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.sentences import msg
from towtank.store.records import Record
from towtank.store.run import STORE
from towtank.workbench.api import Api, problem_data
from towtank.workbench.bench import Workbench
from towtank.workbench.catalog import Catalog
from towtank.workbench.runs.history import History
from towtank.workbench.runs.job import Progress, RunRequest, run_cases

api = Api()
_LONGEST_SILENCE = 30


class Settings(msgspec.Struct):
    """How the page's runs go, as the topic `run/settings`."""

    mode: Literal["live", "record", "replay"] = "live"
    repeat: Annotated[int, msgspec.Meta(ge=1)] | None = None
    on_save: bool = False
    spend: bool = False
    real_writes: bool = False

    def options(self, *, is_on_save: bool) -> Options:
        """A click runs the cases as they are written. A save spends and writes only what it was allowed to."""
        options = Options(repeat=self.repeat, mode=self.mode)
        if not is_on_save:
            return options
        if self.mode == "record" and not (self.spend and self.real_writes):
            options = replace(options, mode="replay")
        return replace(options, holds_writes=not self.real_writes, refuses_live_models=not self.spend)


class Choice(msgspec.Struct):
    """Whole suites, or some cases by file and id. Neither means everything."""

    files: tuple[str, ...] = ()
    cases: tuple[CaseKey, ...] | None = None


@dataclass
class _State:
    """The page's `RunState`."""

    state: Literal["starting", "running", "stopping", "stopped", "done"] = "starting"
    id: str = ""
    on_save: bool = False
    is_silent: bool = False
    """The job has said nothing for long, as when an import hangs or the agent has frozen Python."""
    planned: int = 0
    done: int = 0
    running: list[CaseKey] = field(default_factory=list)
    notices: list[object] = field(default_factory=list)
    problem: dict[str, Any] | None = None


class CurrentRun:
    """One run at a time, since two would share the agent's files, ports and recordings."""

    def __init__(self, bench: Workbench) -> None:
        self._bench, self._catalog, self._history = bench, bench.part(Catalog), bench.part(History)
        self._choice, self._state = Choice(), _State()
        self._job: Job | None = None
        self._followed: set[CaseKey] = set()
        self._is_save_waiting = False
        self._silence: asyncio.TimerHandle | None = None
        self.configure(Settings())
        self._catalog.after_save.append(self._on_save)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self._bench.topics.publish("run/settings", settings)

    def start(self, choice: Choice, *, is_on_save: bool = False) -> None:
        if self._job:
            raise InputError(msg("run_in_progress", "a run is going on. Wait for it, or stop it."))
        options = self._settings.options(is_on_save=is_on_save)
        first = self._history.failed() if is_on_save else ()
        order = RunRequest(self._files(choice), choice.cases, options, first, is_on_save)
        self._choice, self._state = choice, _State(on_save=is_on_save)
        self._job = self._bench.jobs.start(run_cases, order, on_message=self._on_progress, on_end=self._on_end)
        self._bench.watcher.follow(self._job)
        self._publish()

    def stop(self) -> None:
        """Finished trials are kept. The second time, the process is killed."""
        self._is_save_waiting = False
        if self._job and self._state.state == "stopping":
            self._job.kill()
        elif self._job:
            self._state.state = "stopping"
            self._job.stop()
            self._publish()

    def _files(self, choice: Choice) -> tuple[str, ...]:
        project = self._bench.project
        files = choice.files or tuple(dict.fromkeys(file for file, _ in choice.cases or ()))
        if not files and choice.cases is None:
            # A broken suite shows its problem in the list, and does not keep the others from running.
            broken = {suite["file"] for suite in self._catalog.suites if "problem" in suite}
            found = project.suite_files()
            files = tuple([file for file in found if file not in broken] or found)
        if not files:
            raise InputError(msg("nothing_chosen", "nothing ran: there is no case to run."))
        for name in (*files, STORE):
            project.path(name)
        return files

    def _on_save(self) -> None:
        if not self._settings.on_save:
            return
        if self._job:
            if self._state.state != "stopping":
                self.stop()
            self._is_save_waiting = True
            return
        try:
            self.start(self._choice, is_on_save=True)
        except InputError as error:
            self._state = _State("done", on_save=True, problem=problem_data(error))
            self._publish()

    def _on_progress(self, progress: Progress) -> None:
        state, before = self._state, replace(self._state)
        if state.state == "starting":
            state.state = "running"
        state.id, state.planned, state.done = progress.run, progress.planned, progress.done
        state.running, state.notices = progress.running, progress.notices
        self._history.unfinished = progress.run
        self._history.note(progress.results)
        self._show_steps(progress.steps)
        if state != before or progress.steps or state.is_silent:
            self._publish()
        else:
            self._restart_silence_timer()

    def _show_steps(self, changed: dict[CaseKey, list[Record]]) -> None:
        for suite, case in self._followed.difference(self._state.running):
            self._bench.topics.publish(f"steps/{suite}/{case}", None)
        for (suite, case), steps in changed.items():
            self._bench.topics.publish(f"steps/{suite}/{case}", steps)
        self._followed = self._followed.intersection(self._state.running).union(changed)

    def _on_end(self, _: object, problem: InputError | None) -> None:
        state, was_stopped = self._state, self._state.state == "stopping"
        state.state = "stopped" if was_stopped else "done"
        state.running = []
        if problem and not was_stopped:
            state.problem = problem_data(problem)
        self._job, self._history.unfinished = None, ""
        self._history.refresh_soon()
        self._show_steps({})
        self._publish()
        if self._is_save_waiting:
            self._is_save_waiting = False
            self._on_save()

    def _publish(self) -> None:
        self._state.is_silent = False
        self._bench.topics.publish("run", self._state)
        self._restart_silence_timer()

    def _restart_silence_timer(self) -> None:
        state = self._state
        if self._silence:
            self._silence.cancel()
        # After its trials a run may go on to its gates' searches, which are quiet.
        if state.state == "starting" or (state.state == "running" and state.done < state.planned):
            self._silence = asyncio.get_running_loop().call_later(_LONGEST_SILENCE, self._note_silence)

    def _note_silence(self) -> None:
        self._state.is_silent = True
        self._bench.topics.publish("run", self._state)


@api.post("run/start")
async def start(bench: Workbench, choice: Choice) -> None:
    bench.part(CurrentRun).start(choice)


@api.post("run/stop")
async def stop(bench: Workbench) -> None:
    bench.part(CurrentRun).stop()


@api.post("run/settings")
async def configure(bench: Workbench, settings: Settings) -> None:
    bench.part(CurrentRun).configure(settings)
