"""The files that the workbench may touch."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.files.writing import explaining_failure
from towtank.store.run import EXPLORED, HEADER, RUNS, STORE
from towtank.store.writer import keep_out_of_git
from towtank.suite.selection import find_suites


class Project:
    """The working directory, and the folders of the paths that the command was given."""

    def __init__(self, paths: Sequence[str] = ()) -> None:
        self.root = Path.cwd().resolve()
        self.paths = tuple(paths)
        find_suites_if_any(self.paths)
        given = [Path(path).resolve() for path in paths]
        self._folders = [self.root, *(path if path.is_dir() else path.parent for path in given)]
        self.home = self._folders[1] if paths else self.root
        """Where a first suite is written."""

    def include(self, suite: str) -> None:
        """Lists a suite that the page has written, also where the command named only others."""
        if suite not in self.suite_files():
            self.paths = (*(self.paths or ["."]), suite)

    def holds(self, path: str | Path) -> bool:
        """A link counts as what it leads to."""
        try:
            real = Path(os.path.realpath(self.root / path))
        except (OSError, ValueError):
            return False
        return any(real.is_relative_to(folder) for folder in self._folders)

    def path(self, name: str | Path) -> Path:
        """Every path that the page sends goes through here. The file need not exist."""
        if not self.holds(name):
            reason = msg("outside_project", '"{path}" is outside the project, so it is left alone.', path=name)
            raise InputError(reason)
        return self.root / name

    def relative(self, path: str | Path) -> str:
        """The name by which the page knows a file."""
        try:
            return Path(os.path.relpath(self.root / path, self.root)).as_posix()
        except ValueError:  # On another drive.
            return Path(path).as_posix()

    def suite_files(self) -> list[str]:
        found = find_suites_if_any([path for path in self.paths or ["."] if os.path.exists(path)])
        return list(dict.fromkeys(self.relative(file) for file in found if self.holds(file)))

    def run_folder(self, id: str) -> Path:
        """Of a stored run or search."""
        for shelf in (RUNS, EXPLORED):
            folder = self.root / STORE / shelf / id
            with contextlib.suppress(OSError, ValueError):
                if folder.name == id and (folder / HEADER).is_file():
                    for file in folder.iterdir():
                        self.path(self.relative(file))
                    return folder
        raise InputError(msg("run_missing", 'there is no run "{run}". ', run=id))

    def state_folder(self, name: str) -> Path:
        """For what must outlive the server."""
        folder = self.path(Path(STORE, "workbench", name))
        with explaining_failure(folder):
            folder.mkdir(parents=True, exist_ok=True)
        keep_out_of_git(self.root / STORE)
        return folder


def find_suites_if_any(paths: Sequence[str]) -> list[Path]:
    """A folder without a suite is no mistake here, since the page offers to write one."""
    found: list[Path] = []
    for path in paths:
        try:
            found += find_suites([path])
        except InputError as error:
            if error.code != "no_suite_found":
                raise
    return found
