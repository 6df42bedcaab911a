"""The files of the front end, as the report and the workbench embed them."""

import base64
import json
import posixpath
import re
from pathlib import Path

FRONTEND = Path(__file__).parents[2] / "frontend"
_SHARED = ("base", "controls", "views")
_FIRST_STYLES = ("controls/tokens.css", "controls/base.css")
_IMPORTED = re.compile(r'(?<=from ")\.\.?/[\w/.]+\.js(?=";)')


def stylesheet(folder: str) -> str:
    """The shared styles, then those of `folder`, which is "report" or "workbench"."""
    files = dict.fromkeys([*(FRONTEND / name for name in _FIRST_STYLES), *_files(folder, "*.css")])
    return "".join(file.read_text(encoding="utf-8") for file in files)


def phrases(folder: str) -> dict[str, str]:
    """The Chinese for the shared phrases and those of `folder`."""
    found: dict[str, str] = {}
    for file in _files(folder, "*zh.json"):
        found |= json.loads(file.read_bytes())
    return found


def import_map(folder: str) -> dict[str, str]:
    """Each module as a `data:` address, by its path. Nothing is relative to such an address, so imports use paths."""
    addresses = {}
    for file in _files(folder, "*.js"):
        name = file.relative_to(FRONTEND).as_posix()
        source = _with_whole_paths(file.read_text(encoding="utf-8"), name) + f"//# sourceURL={name}\n"
        addresses[name] = "data:text/javascript;base64," + base64.b64encode(source.encode()).decode()
    return addresses


def _with_whole_paths(source: str, name: str) -> str:
    return _IMPORTED.sub(lambda path: posixpath.normpath(posixpath.join(name, "..", path[0])), source)


def _files(folder: str, pattern: str) -> list[Path]:
    return [file for name in (*_SHARED, folder) for file in sorted((FRONTEND / name).rglob(pattern))]
