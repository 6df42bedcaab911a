"""Notices the user's saves."""

import asyncio
from collections.abc import Callable, Sequence

from towtank.commands.saves import Saves
from towtank.commands.warm.process import Job

_INTERVAL = 0.1


class SaveWatcher:
    """Tells its listeners which files were saved. What a followed run writes is no save."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.listeners: list[Callable[[set[str]], object]] = []
        self._saves = Saves(paths)
        self._runs: list[Job] = []

    def follow(self, run: Job) -> None:
        self._runs.append(run)

    async def watch(self) -> None:
        """Until it is cancelled."""
        saves = self._saves
        while True:
            await asyncio.sleep(_INTERVAL)
            if not self._runs:
                saved = await asyncio.to_thread(saves.wait, 0)
            elif self._runs[0].has_ended:
                saved = await asyncio.to_thread(saves.after_run, self._runs.pop(0).files)
            else:
                saved = await asyncio.to_thread(saves.during_run, self._runs[0].files)
            if saved:
                for listener in self.listeners:
                    listener(saved)
