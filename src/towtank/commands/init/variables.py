"""The environment variables of a CI job, which has neither the user's `.env` nor their shell."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from towtank.core.errors import InputError
from towtank.core.languages import language
from towtank.core.settings.services import VARIABLE_NAME
from towtank.intercept.environment import read_dotenv_files
from towtank.protocols.apis import key_variables, model_apis
from towtank.protocols.http import is_http_url
from towtank.redaction.names import is_secret_variable
from towtank.runtime.settings_classes import variable_name
from towtank.store.recordings import RecordedCall, read_recording
from towtank.suite.selection import is_skipped

_NAMED_KEY = re.compile(r"""["']([A-Z][A-Z0-9_]*_API_KEY)["']""")
_REQUIRED = re.compile(r"""environ\[["'](\w+)["']\](?!\s*=[^=])""")
_PREFIX = re.compile(r"env_prefix\W+?'(\w*)'")
_CASE_SENSITIVE = re.compile(r"case_sensitive\W+True")
_ALIAS = re.compile(r"alias='(\w+)'")
_IMPORT = re.compile(r"^\s*(?:from|import) ([\w.]+)", re.MULTILINE)
_ADDRESS = re.compile(r"(\w+?)_(?:API_)?(?:BASE_URL|BASE|URL|ENDPOINT)")
_MODEL_WORDS = frozenset({"LLM", "MODEL"})


class JobVariables(NamedTuple):
    """What a job sets, and what is left to its user. No secret's value is among them."""

    values: dict[str, str]
    """Those that can be committed: the language, vendors' own addresses, and the models that the recordings name."""
    for_live_model: list[str]
    """The agent's keys, and what else of `.env` a replay can do without."""
    required: list[str]
    """Those that the agent's code cannot do without, even in a replay."""
    addresses: list[str]
    """Other addresses of models that a replay needs. Any value will do, since a replay sends nothing there."""


def job_variables(project: Path, suites: Sequence[Path], recordings: Sequence[Path]) -> JobVariables:
    """`recordings` are folders."""
    from_files: dict[str, str] = {}
    for folder in dict.fromkeys([project, *(suite.parent for suite in suites)]):
        from_files |= {name: given.value for name, given in read_dotenv_files(folder, {}).items()}
    sources = list(_sources(project))
    code, calls = "\n".join(sources), list(_recorded_calls(recordings))
    models = {str(call.request["model"]) for call in calls if call.kind == "model" and call.request.get("model")}
    from_shell = {name: value for name, value in os.environ.items() if name in code}
    given = {name: value for name, value in (from_files | from_shell).items() if VARIABLE_NAME.fullmatch(name)}
    values = {name: value for name, value in given.items() if value in models and not is_secret_variable(name)}
    if language() != "en":
        values["TOWTANK_LANG"] = language()
    rest = [name for name in given if name in from_files and name not in values]
    keys = [name for name in rest if _is_key(name)] or _keys_in(code)
    others = [name for name in rest if not _is_key(name)]
    required = {*_REQUIRED.findall(code), *(name for source in sources for name in _required_settings(source))}
    needed = [name for name in others if name in required]
    # Frameworks shape a request by whether its address is the vendor's own, so a replay needs the same kind.
    of_models = [name for name in others if _names_model_address(name) and _is_replaceable(given[name], calls)]
    of_vendors = [name for name in of_models if _is_vendors_own(given[name])]
    values |= {name: given[name] for name in of_vendors if name in needed}
    addresses = [
        name for name in of_models if name not in of_vendors and (name in needed or (calls and given[name] not in code))
    ]
    unset = [name for name in others if name not in values and name not in addresses]
    return JobVariables(
        values,
        for_live_model=keys + [name for name in unset if name not in needed],
        required=[name for name in unset if name in needed],
        addresses=addresses,
    )


def _names_model_address(name: str) -> bool:
    """Such as LLM_BASE_URL or OPENAI_API_BASE, but not CRM_BASE_URL."""
    found = _ADDRESS.fullmatch(name.upper())
    if not found:
        return False
    owner = found[1]
    return owner.rpartition("_")[2] in _MODEL_WORDS or f"{owner}_API_KEY" in key_variables()


def _is_vendors_own(address: str) -> bool:
    return any(api.dialect and api.dialect.default_url == address.rstrip("/") for api in model_apis())


def _is_replaceable(address: str, calls: Sequence[RecordedCall]) -> bool:
    """A model's call is replayed whatever its address, but a plain request only if its URL is the recorded one."""
    if not is_http_url(address):
        return False
    host = urlsplit(address).netloc.rpartition("@")[2]
    return not any(host in str(call.request.get("url")) for call in calls if call.kind == "http")


def _is_key(name: str) -> bool:
    """A replay has a stand-in for these."""
    return name.endswith(("_KEY", "_TOKEN"))


def _keys_in(code: str) -> list[str]:
    """Those that the code names, or else those that the SDKs which it imports read by themselves."""
    if named := _NAMED_KEY.findall(code):
        return sorted(set(named))
    imported = " ".join(_IMPORT.findall(code)).upper()
    return [name for name in key_variables() if name.removesuffix("_API_KEY") in imported] or ["OPENAI_API_KEY"]


def _required_settings(source: str) -> Iterator[str]:
    """The variables of the fields that have no default in a pydantic-settings class. The code is read, and not run."""
    try:
        nodes = ast.walk(ast.parse(source if "BaseSettings" in source else ""))
    except (SyntaxError, ValueError):
        return
    for kind in nodes:
        if not (isinstance(kind, ast.ClassDef) and any("Settings" in ast.unparse(base) for base in kind.bases)):
            continue
        text = ast.unparse(kind)
        prefix = _PREFIX.search(text)
        config = {"env_prefix": prefix[1] if prefix else "", "case_sensitive": bool(_CASE_SENSITIVE.search(text))}
        for field in kind.body:
            if isinstance(field, ast.AnnAssign) and _lacks_default(field.value):
                alias = _ALIAS.search(ast.unparse(field))
                yield variable_name(ast.unparse(field.target), alias[1] if alias else None, config)


def _lacks_default(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Call) and ast.unparse(value.func).endswith("Field"):
        defaults = [*value.args, *(each.value for each in value.keywords if str(each.arg).startswith("default"))]
        return all(ast.unparse(default) == "..." for default in defaults)
    return value is None


def _sources(project: Path) -> Iterator[str]:
    for folder, inner, files in os.walk(project):
        inner[:] = [name for name in inner if not is_skipped(Path(folder, name))]
        for path in (Path(folder, name) for name in files if name.endswith(".py")):
            with suppress(OSError):
                yield path.read_text(encoding="utf-8", errors="replace")


def _recorded_calls(folders: Sequence[Path]) -> Iterator[RecordedCall]:
    for path in (path for folder in folders for path in folder.glob("*.json")):
        # The run says what is wrong with a damaged one.
        with suppress(InputError):
            yield from (call for trial in read_recording(path) for call in trial)
