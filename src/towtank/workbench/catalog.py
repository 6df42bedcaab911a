"""The project's suites and their cases, as the topic `suites`."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from towtank.commands.warm.child import Channel
from towtank.core.errors import InputError, Source
from towtank.core.suite import Case
from towtank.core.values import clip
from towtank.redaction import Redactor, environment_secrets
from towtank.suite.loader import load_suite
from towtank.workbench.api import Api, problem_data
from towtank.workbench.bench import Workbench
from towtank.workbench.search.acceptance import COMMANDS, acceptance_of

api = Api()
_LOADING_TIME = 30
_LONGEST_INPUT = 200


class Catalog:
    """Reads the suites again after each save. That is a job, since a suite imports its plugins."""

    def __init__(self, bench: Workbench) -> None:
        self.suites: list[dict[str, Any]] = []
        self.after_save: list[Callable[[], None]] = []
        """Are called once the saved suites have been read."""
        self._bench = bench
        self._is_outdated = False
        self._reading: asyncio.Task[None] | None = None
        self._was_saved = False
        bench.watcher.listeners.append(self._on_save)

    def refresh_soon(self) -> asyncio.Task[None]:
        self._is_outdated = True
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        return self._reading

    async def refresh(self) -> None:
        await asyncio.shield(self.refresh_soon())

    def _on_save(self, saved: set[str]) -> None:
        self._was_saved = True
        self.refresh_soon()

    async def _read(self) -> None:
        while self._is_outdated:
            self._is_outdated = False
            try:
                self.suites = await self._describe(await asyncio.to_thread(self._bench.project.suite_files))
            except InputError as error:
                self.suites = [_broken(".", error)]
            self._bench.topics.publish("suites", self.suites)
        if self._was_saved:
            self._was_saved = False
            for listener in self.after_save:
                listener()

    async def _describe(self, files: list[str]) -> list[dict[str, Any]]:
        if not files:
            return []
        try:
            described: list[dict[str, Any]] = await self._bench.jobs.call(_describe_all, files, timeout=_LOADING_TIME)
        except InputError as error:
            if len(files) == 1:
                return [_broken(files[0], error)]
            # A plugin has crashed or hung. That must not hide the other suites.
            middle = len(files) // 2
            first, second = await asyncio.gather(self._describe(files[:middle]), self._describe(files[middle:]))
            return first + second
        return described


@api.get("suites")
async def suites(bench: Workbench) -> list[dict[str, Any]]:
    """As they are on disk now."""
    catalog = bench.part(Catalog)
    await catalog.refresh()
    return catalog.suites


def _describe_all(channel: Channel, files: list[str]) -> list[dict[str, Any]]:
    return [_describe_suite(file) for file in files]


def _describe_suite(file: str) -> dict[str, Any]:
    try:
        suite = load_suite(Path(file))
        cases = suite.all_cases()
    except InputError as error:
        return _broken(file, error)
    redactor = Redactor(environment_secrets(), suite.recording.secrets)
    return {
        "file": file,
        "name": suite.name,
        "cases": [_describe_case(case, redactor) for case in cases],
        "acceptance": {command: acceptance_of(suite, command) for command in COMMANDS},
    }


def _describe_case(case: Case, redactor: Redactor) -> dict[str, Any]:
    opening = str(case.all_turns[0].say) if case.all_turns else ""
    return {
        "id": case.id,
        "line": case.source.line if case.source else 0,
        "tags": list(case.tags),
        "input": clip(redactor.message(opening), _LONGEST_INPUT),
        **({"skip": case.info("").skip} if case.skip else {}),
    }


def _broken(file: str, error: InputError) -> dict[str, Any]:
    located = InputError(error.sentence, error.source or Source(file))
    return {"file": file, "name": file, "cases": [], "problem": problem_data(located)}
