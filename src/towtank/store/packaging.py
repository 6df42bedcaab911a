"""Where the files that a team commits go, so that they do not break the build of the project that they lie in.

Where a flat project does not name its packages, setuptools takes every folder for one, by its name alone. It then
refuses to choose between two, or builds it instead of a lone module. It skips a name that starts with "_".
"""

import re
from pathlib import Path

_NAMES_LAYOUT = re.compile(rb"\b(?:packages|py_modules|package_dir|ext_modules)\s*=|\[options\.packages")
_LAYOUT_KEYS = {"packages", "py-modules", "package-dir", "ext-modules"}
# The commonest of the names that setuptools reserves.
_NOT_PACKAGES = {"test", "tests", "docs", "examples", "scripts", "benchmarks", "build", "dist", "venv", "env"}


def committed_path(suite_folder: Path, kind: str, name: str) -> Path:
    """Of a suite's file or folder in `recordings`, `snapshots` or `labels`. What exists already stays where it is."""
    usual, ignored = suite_folder / kind, suite_folder / f"_{kind}"
    existing = [folder for folder in (usual, ignored) if folder.is_dir()]
    for folder in existing:
        if (folder / name).exists():
            return folder / name
    if existing:
        return existing[0] / name
    return (ignored if setuptools_guesses_packages(suite_folder) else usual) / name


def setuptools_guesses_packages(folder: Path) -> bool:
    """Whether the folder is a project that leaves it to setuptools to find its code among all that it holds."""
    pyproject, setup_py, setup_cfg = (_content(folder / name) for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    if not (pyproject or setup_py) or (folder / "src").is_dir() or _NAMES_LAYOUT.search(setup_py + setup_cfg):
        return False
    import tomllib

    try:
        written = tomllib.loads(pyproject.decode())
        backend = written.get("build-system", {}).get("build-backend", "setuptools.build_meta")
        names_layout = _LAYOUT_KEYS & written.get("tool", {}).get("setuptools", {}).keys()
        is_project = "project" in written or b"setup(" in setup_py or b"[metadata]" in setup_cfg
        return is_project and backend.startswith("setuptools.") and not names_layout
    except (ValueError, AttributeError):
        # It could not be built before either.
        return False


def has_one_package(folder: Path) -> bool:
    """Whether setuptools, left to guess, is sure to find exactly one."""
    folders = [path for path in folder.iterdir() if path.is_dir() and path.name.isidentifier()]
    found = [path for path in folders if not path.name.startswith("_") and path.name not in _NOT_PACKAGES]
    return len(found) == 1 and any(found[0].glob("*.py"))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
