"""Finding suite files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from towtank.core.errors import InputError, nearest

SUITE_ENDINGS = (".tank.yaml", ".tank.yml", ".tank.json")
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def find_suites(paths: Iterable[str | Path]) -> list[Path]:
    """Each suite once, in the order given. A file is taken whatever its name; a folder is searched."""
    found: dict[str, Path] = {}
    for path in [Path(path) for path in paths] or [Path()]:
        if not os.path.exists(path):
            raise _missing(path)
        suites = sorted(_search(path)) if path.is_dir() else [path]
        if not suites:
            names = ", ".join(f"*{ending}" for ending in SUITE_ENDINGS)
            raise InputError(f"there is no suite ({names}) in {path.absolute()}. Name a suite, or another folder.")
        for suite in suites:
            found.setdefault(os.path.realpath(suite), suite)
    return list(found.values())


def _search(top: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(top, onerror=_refuse_unreadable):
        inner[:] = [name for name in inner if not _is_skipped(Path(folder, name))]
        # Hidden files include editors' locks and the "._" twins that macOS leaves in archives.
        yield from (Path(folder, name) for name in files if name.lower().endswith(SUITE_ENDINGS) and name[0] != ".")


def _is_skipped(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS:
        return True
    return any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be searched: {error.strerror}. Name the suites or their own folders.")


def _missing(path: Path) -> InputError:
    close = nearest(path.name, [other.name for other in path.parent.glob("*")]) if os.path.isdir(path.parent) else None
    remedy = f'Did you mean "{path.parent / close}"?' if close else "Check the path."
    return InputError(f'there is no file or folder "{path}". {remedy}')
