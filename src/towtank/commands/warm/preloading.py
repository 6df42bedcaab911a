"""Imports installed packages ahead of a job, and tells when importing them afresh would come out otherwise."""

import ast
import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towtank.commands.warm.usage import Imports, UsageMonitor, installed_modules, package_of
from towtank.files.watching import Stamp, differs, stamp_of
from towtank.intercept import network
from towtank.intercept.environment import OfflineEnvironment, telemetry_variables
from towtank.intercept.installation import begin_interception, end_interception, intercept_also
from towtank.intercept.network import guard
from towtank.patching import streams
from towtank.patching.patches import Patches
from towtank.runtime.imports import is_user_file


class Preloaded:
    """The modules that this process has imported ahead, and all that their import depended on."""

    def __init__(self, usage: UsageMonitor) -> None:
        self._usage = usage
        self._imports: Imports | None = None
        self._readers: dict[str, str] = {}
        """For each variable that was read, the package that was being imported."""
        self._package = ""
        self._stamps: dict[str, Stamp] = {}
        self._sources: set[tuple[str, bytes]] = set()
        self._installed = _installed_names()
        self._stamp_files()

    def add(self, imports: Imports) -> None:
        """All calls must have the same surroundings."""
        self._imports = imports
        self._sources.update(imports.sources.items())
        with _silenced(), self._surrounded(imports.variables):
            for name in imports.modules:
                self._package = package_of(name)
                # The job meets the same failure, and reports it.
                with contextlib.suppress(Exception, SystemExit):
                    _load(name)
        self._stamp_files()

    def is_outdated(self) -> bool:
        """Whether a package was installed, removed or edited since, or a file that an import read has changed.

        So it is if the user has removed an import, which may have patched or registered something.
        """
        if self._installed != _installed_names() or any(_has_lost_import(*source) for source in self._sources):
            return True
        return any(differs(path, stamp, stamp_of(path)) for path, stamp in self._stamps.items())

    def suits(self, imports: Imports) -> bool:
        """In a job: whether its own imports would have had the same surroundings."""
        return self._imports is None or self._imports.has_surroundings_of(imports)

    def readers_of(self, variables: set[str]) -> set[str]:
        """The packages that looked at these as they were imported."""
        return {self._readers[name] for name in variables if name in self._readers}

    def _stamp_files(self) -> None:
        self._stamps = self._usage.files().read | self._stamps
        for path in (*installed_modules().values(), os.path.abspath(".env")):
            if path not in self._stamps:
                self._stamps[path] = stamp_of(path)

    @contextlib.contextmanager
    def _surrounded(self, variables: dict[str, str]) -> Iterator[None]:
        """As an engine surrounds the import of an agent: with its variables, hooks and limits on the network."""
        with contextlib.ExitStack() as cleanup:
            for name, value in variables.items():
                cleanup.callback(_put_back, name, os.environ.get(name))
                os.environ[name] = value
            begin_interception()
            cleanup.callback(end_interception)
            intercept_also(network.install)
            streams.capture()
            cleanup.callback(streams.release)
            patches, environment = Patches(), OfflineEnvironment()
            cleanup.callback(patches.undo)
            self._note_reads(patches)
            if telemetry_variables().items() <= variables.items():
                cleanup.callback(environment.restore)
                environment.apply()
                cleanup.enter_context(guard.loading(()))
            yield
            self._package = ""

    def _note_reads(self, patches: Patches) -> None:
        read = type(os.environ).__getitem__

        def reading(environment: Any, name: str) -> Any:
            if self._package:
                self._readers.setdefault(name, self._package)
            return read(environment, name)

        patches.set(type(os.environ), "__getitem__", reading)


def _load(name: str) -> None:
    module, _, model = name.partition(":")
    imported = importlib.import_module(module)
    if model:
        getattr(imported, model).model_rebuild()


def _has_lost_import(path: str, before: bytes) -> bool:
    try:
        now = Path(path).read_bytes()
        return now != before and not _imported_by(before) <= _imported_by(now)
    except OSError:
        return True
    except (SyntaxError, ValueError):
        # The job reports that, and the next save is looked at again.
        return False


@functools.lru_cache(64)
def _imported_by(source: bytes) -> set[tuple[str, int]]:
    """Each name with its statement's indent, since an import that moves into a function or an `if` may not run."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            found |= {(f"{getattr(node, 'module', '')}:{alias.name}", node.col_offset) for alias in node.names}
    return found


def _installed_names() -> set[str]:
    """They include each distribution's name and version, and the files that make one editable."""
    folders = [entry for entry in sys.path if not is_user_file(os.path.abspath(entry)) and os.path.isdir(entry)]
    return {name for folder in folders for name in os.listdir(folder)} - {"__pycache__"}


def _put_back(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The first job has shown what these imports print. The streams themselves stay, since loggers keep them."""
    kept = {number: os.dup(number) for number in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere:
            for number in kept:
                os.dup2(nowhere.fileno(), number)
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for number, copy in kept.items():
            os.dup2(copy, number)
            os.close(copy)
