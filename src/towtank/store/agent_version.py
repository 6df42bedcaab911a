"""Which version of the agent a run tested: digests of the user's code and manifests, and of the variables they name.

A commit does not tell, since code may be edited, or lie outside git.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from towtank.core.shape import written
from towtank.core.suite import Suite
from towtank.core.values import as_text, plain
from towtank.files.reading import file_digest
from towtank.redaction import environment_secrets
from towtank.redaction.names import is_secret_variable
from towtank.runtime.imports import is_user_file, short_path
from towtank.store.deployed_files import deployed_files

Provenance = Mapping[str, Any]
_NAME = re.compile(rb"""["'](\w+)["']""")
_IN_SUITE = re.compile(rb"\$\{(\w+)")


def agent_version(suites: Sequence[Suite]) -> dict[str, dict[str, str]]:
    """For a run's provenance. Call it once the agents are imported."""
    code, names = {}, set(variables_of(suites))
    for file in _own_modules([Path.cwd(), *(suite.folder for suite in suites)]):
        code[short_path(file)] = file_digest(file)
        names.update(name.decode() for name in _NAME.findall(Path(file).read_bytes()))
    for path in sorted({path for suite in suites for path in deployed_files(suite)}):
        if os.access(path, os.R_OK):
            code[short_path(path)] = file_digest(path)
    variables = {name: variable_digest(name, os.environ[name]) for name in sorted(names & os.environ.keys())}
    return {"code": code, "variables": {name: digest for name, digest in variables.items() if digest}}


def variables_of(suites: Iterable[Suite]) -> list[str]:
    """The names that their files use, as in `${NAME}`."""
    files = [Path(suite.name) for suite in suites if os.path.isfile(suite.name)]
    return [name.decode() for file in files for name in _IN_SUITE.findall(file.read_bytes())]


def variable_digest(name: str, value: str) -> str:
    """Too short to give a value away. Empty for a credential, and for a place that differs between machines."""
    if not value or os.path.isabs(value) or is_secret_variable(name) or environment_secrets({name: value}):
        return ""
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:4]


def deployed_services(suites: Iterable[Suite]) -> dict[str, str]:
    """For each suite whose agent is a service that towtank does not start, a digest of how it is reached."""
    digests = {}
    for suite in suites:
        if suite.agent and suite.agent.is_service and suite.environment is None:
            settings = os.fsencode(as_text(plain(written(suite.agent))))
            values = [os.fsencode(os.environ.get(name.decode(), "")) for name in _IN_SUITE.findall(settings)]
            digests[suite.name] = hashlib.sha256(b"\0".join([settings, *values])).hexdigest()[:4]
    return digests


def changed_code(before: Provenance, after: Provenance) -> list[str]:
    """Of the files that both runs had."""
    old, new = before.get("code", {}), after.get("code", {})
    return [file for file in old if new.get(file, old[file]) != old[file]]


def changed_variables(before: Provenance, after: Provenance) -> list[str]:
    if "variables" not in before or "variables" not in after:
        return []
    old, new = before["variables"], after["variables"]
    return [name for name in old | new if old.get(name) != new.get(name)]


def _own_modules(folders: Sequence[Path]) -> list[str]:
    starts = tuple({os.path.join(folder.resolve(), "") for folder in folders})
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    # Any other way to an attribute would load a lazy module.
    files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
    inside = {file for file in files if isinstance(file, str) and file.startswith(starts) and is_user_file(file)}
    return sorted(file for file in inside if file.endswith(".py") and os.access(file, os.R_OK))
