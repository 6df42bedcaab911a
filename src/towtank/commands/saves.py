"""Detects saved files, and ignores those that a run itself writes, for front ends that run again on save."""

import contextlib
import glob
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from towtank.commands.warm.usage import TouchedFiles
from towtank.files.watching import FileWatcher
from towtank.store.run import STORE
from towtank.suite.selection import SUITE_ENDINGS, is_skipped

_SOURCES = (".py", ".env", *SUITE_ENDINGS)
_OTHER_INPUTS = (
    *(".yaml", ".yml", ".json", ".toml", ".ini", ".csv", ".tsv", ".xlsx"),
    *(".txt", ".md", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl"),
    *(".js", ".mjs", ".cjs", ".ts", ".sh", ".go", ".rs", ".java", ".rb", ".php"),
)
"""What an agent in another process may read, unseen."""
_AFTERMATH = 0.2
"""What a run has printed may take so long to reach a file through a pipe."""
_RUNS_TO_BE_OUTPUT = 2


class Saves:
    """Watches the project's sources, and every file of the user's that a run has read, wherever it is."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        """`paths` are suites or folders. The working directory is watched too."""
        folders = {os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path)) for path in (*paths, "")}
        self._roots = [folder for folder in folders if folders.isdisjoint(map(str, Path(folder).parents))]
        self._watcher = FileWatcher(self._search)
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._doubtful: set[str] = set()
        """Changed while this run went on, by the user or by the run."""
        self._changed_in_runs: Counter[str] = Counter()
        self._ended = 0.0

    def during_run(self, files: TouchedFiles) -> set[str]:
        """The code and suites that were saved, which outdate the run. Any other change is judged when it has ended."""
        self._follow(files)
        changed = self._watcher.changes()
        saved = {path for path in changed - self._written if path.endswith(_SOURCES)}
        if files.read:
            # It is loaded, and may be writing code of its own. Which files those are, it tells only at its end.
            saved &= self._read
        self._doubtful |= changed - saved
        return _without_bytecode(saved)

    def after_run(self, files: TouchedFiles) -> set[str]:
        """The other files that were saved while it went on."""
        self._follow(files)
        self._doubtful |= self._watcher.all_changes()
        self._ended = time.monotonic()
        changed, self._doubtful = set(filter(self._may_be_input, self._doubtful - self._written)), set()
        unread = {path for path in changed - self._read if not path.endswith(_SOURCES)}
        self._changed_in_runs = Counter({path: self._changed_in_runs[path] + 1 for path in unread})
        return _without_bytecode({path for path in changed if not self._is_output(path)})

    def wait(self, timeout: float) -> set[str]:
        """Between runs: the files that were saved, or none once the time is over."""
        changed = set(filter(self._may_be_input, self._watcher.changes(timeout)))
        if time.monotonic() - self._ended < _AFTERMATH:
            changed = {path for path in changed if not self._is_output(path)}
        return _without_bytecode(changed)

    def _follow(self, files: TouchedFiles) -> None:
        self._written |= {path for path in files.written if not _is_stored(path) and os.path.exists(path)}
        new = {path: stamp for path, stamp in files.read.items() if path not in self._read and not _is_stored(path)}
        # A temporary file is gone by now, or soon will be.
        new = {path: stamp for path, stamp in new.items() if path not in files.written or os.path.exists(path)}
        self._read |= new.keys()
        self._watcher.follow(new)

    def _is_output(self, path: str) -> bool:
        """Of another process, such as the agent's own or `tee`."""
        return self._changed_in_runs[path] >= _RUNS_TO_BE_OUTPUT

    def _may_be_input(self, path: str) -> bool:
        return path in self._read or not (path in self._written or _is_own_stream(path))

    def _search(self) -> Iterator[str]:
        for root in self._roots:
            for folder, inner, names in os.walk(root):
                inner[:] = [name for name in inner if not is_skipped(Path(folder, name))]
                for name in names:
                    # Editors' locks and swap files are hidden.
                    if name == ".env" or (name[0] not in ".~" and name.lower().endswith(_SOURCES + _OTHER_INPUTS)):
                        yield os.path.join(folder, name)


def _is_stored(path: str) -> bool:
    return not {STORE, ".git"}.isdisjoint(path.split(os.sep))


def _is_own_stream(path: str) -> bool:
    with contextlib.suppress(OSError):
        return any(os.path.samestat(os.stat(path), os.fstat(number)) for number in (1, 2))
    return False


def _without_bytecode(paths: set[str]) -> set[str]:
    """Removes their .pyc files. An agent's own Python would trust those after a same-size edit in the same second."""
    for source in map(Path, paths):
        if source.suffix == ".py":
            for compiled in source.parent.glob(f"__pycache__/{glob.escape(source.stem)}.*.pyc"):
                with contextlib.suppress(OSError):
                    compiled.unlink()
    return paths
