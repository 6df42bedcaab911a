"""The manifests and Compose files of a suite's environment. They say which version of the agent runs."""

import os
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError
from towtank.core.settings.services import KUSTOMIZATIONS
from towtank.core.suite import Suite
from towtank.files.documents import DOCUMENT_SUFFIXES
from towtank.files.reading import read_text

_PATH_KEYS = ("resources", "components", "bases", "patches", "patchesStrategicMerge", "patchesJson6902", "path")
_CONFIG_KEYS = ("configMapGenerator", "files", "envs")
"""Not `secretGenerator`, since the digest of a file that holds only a password could give it away."""


def deployed_files(suite: Suite) -> set[Path]:
    """A path with a variable is left out. The variable has a digest of its own."""
    if not suite.environment:
        return set()
    found: set[Path] = set()
    waiting = [suite.folder / name for name in (*suite.environment.kubernetes, *suite.environment.compose)]
    while waiting:
        path = Path(os.path.abspath(waiting.pop()))
        if os.path.isdir(path):
            waiting += _files_in(path)
        elif os.path.isfile(path) and path not in found:
            found.add(path)
            if path.name in KUSTOMIZATIONS:
                waiting += [path.parent / name for name in _named_by(path)]
    return found


def _files_in(folder: Path) -> list[Path]:
    """Those that kubectl reads."""
    files = [path for path in folder.glob("*") if path.is_file()]
    kustomizations = [path for path in files if path.name in KUSTOMIZATIONS]
    return kustomizations or [path for path in files if path.suffix in DOCUMENT_SUFFIXES]


def _named_by(kustomization: Path) -> list[str]:
    from towtank.files.yaml import read_yaml

    try:
        return _paths_in(read_yaml(read_text(kustomization, kustomization.name), kustomization.name))
    except InputError:
        # kubectl says what is wrong with it.
        return []


def _paths_in(value: Any) -> list[str]:
    if isinstance(value, str):
        # A generator's file may be written as KEY=PATH.
        return [value.rpartition("=")[2]]
    if isinstance(value, dict):
        value = [value.get(key) for key in (*_PATH_KEYS, *_CONFIG_KEYS)]
    if isinstance(value, list):
        return [path for item in value for path in _paths_in(item)]
    return []
