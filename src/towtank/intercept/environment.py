"""An agent's environment: `.env` files, and under a scripted model, stand-in keys and no telemetry."""

import functools
import io
import os
import re
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import msg
from towtank.core.settings.models import STAND_IN
from towtank.files.reading import read_text
from towtank.intercept.stand_in_keys import StandInKeys, stand_in_keys
from towtank.patching.patches import Patches
from towtank.protocols.apis import key_variables, model_apis, offline_variables
from towtank.protocols.http import HttpRequest
from towtank.runtime.frameworks import Hook, all_frameworks
from towtank.runtime.imports import short_path

_OTHER_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MEM0_TELEMETRY": "False",
    "ANONYMIZED_TELEMETRY": "False",  # Chroma and Browser Use
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


def telemetry_variables() -> dict[str, str]:
    """The environment variables that switch it off, also in libraries that are not frameworks."""
    declared = {name: value for each in all_frameworks() for name, value in each.telemetry_variables.items()}
    return declared | _OTHER_TELEMETRY


def install_hooks(patches: Patches, hooks: Iterable[Hook]) -> None:
    for hook in hooks:
        patches.on_import(hook.module, functools.partial(_wrap, hook))


def _wrap(hook: Hook, patches: Patches, module: ModuleType) -> None:
    try:
        attrgetter(hook.only_with or "__name__")(module)
    except AttributeError:
        return
    patches.wrap(module, hook.path, hook.wrap)


class Assignment(NamedTuple):
    """A variable's value, and the line of a `.env` file that gives it."""

    value: str
    source: Source


def read_dotenv_files(folder: Path, environment: dict[str, str]) -> dict[str, Assignment]:
    """What the files add to `environment`. The one in `folder` wins over the working directory's."""
    found: dict[str, Assignment] = {}
    real = {name: value for name, value in environment.items() if not value.startswith(STAND_IN)}
    for base in dict.fromkeys([os.path.realpath(os.curdir), os.path.realpath(folder)]):
        # A virtual environment may have this name too.
        path = Path(base, ".env")
        if os.path.isfile(path):
            _read(path, real, found)
    return found


def _read(path: Path, real: dict[str, str], found: dict[str, Assignment]) -> None:
    # `dotenv_values` gives no lines, and lets the file win over the environment inside ${NAME}.
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    file = short_path(path)
    for entry in parse_stream(io.StringIO(read_text(path, file))):
        text = entry.original.string
        source = Source(file, entry.original.line + text[: len(text) - len(text.lstrip())].count("\n"))
        if entry.error:
            # The line is not shown, since it may hold a key.
            notify(msg("env_line_skipped", "this line is not NAME=value, so it is skipped."), source)
        elif entry.key and entry.value is not None and entry.key not in real:
            if "\0" in text or "=" in entry.key:
                reason = msg("bad_variable", "no variable can have this name or value. Write NAME=value, in UTF-8.")
                raise InputError(reason, source)
            known = {name: earlier.value for name, earlier in found.items()} | real
            found[entry.key] = Assignment("".join(part.resolve(known) for part in parse_variables(entry.value)), source)


class OfflineEnvironment:
    """A run's changes to `os.environ`. They precede the agent's import, since clients read keys as they are built."""

    def __init__(self) -> None:
        self._before: dict[str, str | None] = {}
        self._patches: Patches | None = None
        self._from_files: dict[str, Assignment] = {}
        self.keys = StandInKeys(self._set)

    def load_dotenv(self, folder: Path) -> None:
        """Call before `apply`. A real key also replaces the stand-in that an earlier suite was given."""
        outside = {name: value for name, value in os.environ.items() if name not in self._from_files}
        for name, given in read_dotenv_files(folder, outside).items():
            first = self._from_files.setdefault(name, given)
            if first is given:
                self._set(name, given.value)
            elif first.value != given.value:
                reason = msg(
                    "dotenv_files_disagree",
                    "{name} has another value at {place}, and a run has one. "
                    "Run their suites separately, or set {name} in the environment.",
                    name=name,
                    place=first.source,
                )
                raise InputError(reason, given.source)
        for name, alternative in key_variables().items():
            is_stand_in = self._before.get(name, "") is None and os.getenv(name) == STAND_IN + name
            if is_stand_in and os.getenv(alternative):
                del os.environ[name], self._before[name]

    def apply(self) -> None:
        if self._patches is None:
            self._patches = Patches()
            install_hooks(self._patches, (hook for each in all_frameworks() for hook in each.telemetry_hooks))
            install_hooks(self._patches, (hook for api in model_apis() for hook in api.offline_hooks))
            self.keys.install(self._patches)
        for name, value in (telemetry_variables() | offline_variables(os.environ, is_remote=False)).items():
            self._set(name, value)

    def supply_for_other_process(self) -> None:
        for name, value in stand_in_keys(os.environ).items():
            self._set(name, value)

    def restore(self) -> None:
        if self._patches is not None:
            self._patches.undo()
            self._patches = None
        for name, value in self._before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._before.clear()
        self._from_files.clear()

    def _set(self, name: str, value: str) -> None:
        self._before.setdefault(name, os.environ.get(name))
        os.environ[name] = value


def missing_key(request: HttpRequest) -> str | None:
    """The variable whose stand-in this request carries in place of a real key."""
    found = re.search(STAND_IN + r"(\w+)", " ".join([request.url, *request.headers.values()]))
    return found[1] if found else None
