"""What a job's process imports, reads, writes and sets. The next job is warmed by that, and the files are watched."""

import contextlib
import os
import sys
import threading
import traceback
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from towtank.core.settings.models import STAND_IN
from towtank.files.watching import Stamp, stamp_of
from towtank.patching.bytecode import compile_afresh
from towtank.runtime import audit_events
from towtank.runtime.imports import is_user_file

_WRITING = os.O_WRONLY | os.O_RDWR
_NOT_FILES = ("/dev/", "/proc/", "/sys/")


@dataclass
class TouchedFiles:
    """The user's files that a process touched, by absolute path."""

    read: dict[str, Stamp] = field(default_factory=dict)
    """As each was before it was first opened. Those that turned out to be missing are among them."""
    written: set[str] = field(default_factory=set)


@dataclass
class Imports:
    """The installed modules that a job used, and the surroundings in which it imported them."""

    modules: list[str] = field(default_factory=list)
    """Also, as `module:class`, the Pydantic models that it built on first use."""
    variables: dict[str, str] = field(default_factory=dict)
    """What towtank had put in the environment, from `.env` files and for a script."""
    namesakes: set[str] = field(default_factory=set)
    """Those that have the name of one of the user's modules."""
    sources: dict[str, bytes] = field(default_factory=dict)
    """The user's modules, by path, as they were when they led to these imports."""

    def has_surroundings_of(self, other: "Imports") -> bool:
        return self.variables == other.variables and self.namesakes == other.namesakes


class UsageMonitor:
    """Observes this process for the rest of its life. The user's modules are compiled from their source meanwhile."""

    def __init__(self) -> None:
        self._search_path = set(sys.path)
        self._in_hook = threading.local()
        self.has_run_user_code = False
        self.reset()
        audit_events.listen(("open", "os.rename", "os.remove", "sqlite3.connect"), self._hear_of_file)
        audit_events.listen(("os.putenv", "os.unsetenv"), self._hear_of_variable)
        compile_afresh(self._loads_user_file)

    def _loads_user_file(self, path: str) -> bool:
        is_users = is_user_file(path)
        self.has_run_user_code |= is_users
        if is_users:
            with contextlib.suppress(OSError):
                self.sources[path] = Path(path).read_bytes()
        return is_users

    def reset(self) -> None:
        self._files = TouchedFiles()
        self.sources: dict[str, bytes] = {}
        self.variables: dict[str, str] = {}
        """The first value that each was given, by towtank."""
        self.user_variables: set[str] = set()
        """Those that were set or removed while the user's code ran."""

    def files(self) -> TouchedFiles:
        return TouchedFiles(self._files.read.copy(), self._files.written.copy())

    def imports(self) -> Imports:
        modules = list(installed_modules())
        packages = set(map(package_of, modules))
        own = [entry for entry in sys.path if entry not in self._search_path or is_user_file(os.path.abspath(entry))]
        # Only names that are there are looked up, since a look-up costs a system call for each folder.
        present = {name.partition(".")[0] for folder in own if os.path.isdir(folder) for name in os.listdir(folder)}
        specs = (PathFinder.find_spec(name, own) for name in packages & present)
        namesakes = {spec.name for spec in specs if spec and spec.origin}
        return Imports(modules, self.variables.copy(), namesakes, self.sources.copy())

    def _hear_of_file(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            self._note_file(args[0], is_write=bool(args[2] & _WRITING))
        elif event == "os.rename":
            self._note_file(args[1], is_write=True)
        else:
            self._note_file(args[0], is_write=True)

    def _hear_of_variable(self, event: str, args: tuple[Any, ...]) -> None:
        self._note_variable(*map(os.fsdecode, args))

    def _note_file(self, name: object, *, is_write: bool) -> None:
        # Stamping a file may open it, which is heard too.
        if not isinstance(name, str | bytes | os.PathLike) or getattr(self._in_hook, "is_set", False):
            return
        self._in_hook.is_set = True
        try:
            path = os.path.abspath(os.fsdecode(name))
            if path.startswith(_NOT_FILES) or not is_user_file(path):
                return
            if is_write:
                self._files.written.add(path)
            elif path not in self._files.read and path not in self._files.written and not os.path.isdir(path):
                self._files.read[path] = stamp_of(path)
        except OSError:
            # The working directory is gone.
            pass
        finally:
            self._in_hook.is_set = False

    def _note_variable(self, name: str, value: str | None = None) -> None:
        if value and value.startswith(STAND_IN):
            return
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        if any(is_user_file(frame.f_code.co_filename) for frame in frames):
            self.user_variables.add(name)
        # What a library sets as it is imported, it sets in the warm process too.
        elif value is not None and not any(frame.f_code.co_name == "exec_module" for frame in frames):
            self.variables.setdefault(name, value)


def package_of(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def worth_preloading() -> list[str]:
    """For `Imports.modules`. SDKs put off building their Pydantic models, which makes a first request slow."""
    modules = installed_modules()
    models: list[Any] = [sys.modules["pydantic.main"].BaseModel] if "pydantic.main" in modules else []
    built = []
    while models:
        model = models.pop()
        models += type.__subclasses__(model)
        is_built = vars(model).get("__pydantic_complete__") and model.model_config.get("defer_build")
        if is_built and model.__module__ in modules and model.__qualname__.isidentifier():
            built.append(f"{model.__module__}:{model.__qualname__}")
    return [*modules, *built]


def installed_modules() -> dict[str, str]:
    """The file of each imported module that is not the user's. A package that is installed as editable is theirs."""
    found = {}
    for name, module in sys.modules.copy().items():
        try:
            # Asking a lazy module for an attribute would run it.
            spec = object.__getattribute__(module, "__spec__")
        except AttributeError:
            continue
        if spec and spec.name == name and spec.has_location and not is_user_file(spec.origin):
            found[name] = spec.origin
    return found
