"""What a `recordings` folder does to the build of the project that it lies in.

Where a flat project does not name its packages, setuptools takes every folder for one, by its name alone. No file
inside the folder changes that. It then refuses to choose between two, or builds that folder instead of a lone module.
"""

import json
import tomllib
from pathlib import Path

from towtank.core.sentences import Sentence, msg

_LAYOUT_KEYS = {"packages", "py-modules", "package-dir", "ext-modules"}
_NOT_SHIPPED = {"test", "tests", "conftest", "noxfile", "docs", "examples", "scripts", "benchmarks"}


def setuptools_guesses_packages(folder: Path) -> bool:
    """Whether the folder is a project that leaves it to setuptools to find its code among all that it holds."""
    if any((folder / name).exists() for name in ("src", "setup.py", "setup.cfg")):
        return False
    try:
        written = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
        backend = written.get("build-system", {}).get("build-backend", "setuptools.build_meta")
        names_layout = _LAYOUT_KEYS & written.get("tool", {}).get("setuptools", {}).keys()
        return "project" in written and backend.startswith("setuptools.") and not names_layout
    except (OSError, ValueError, AttributeError):
        # There is no project, or none that could be built before.
        return False


def packaging_advice(recordings: Path) -> list[Sentence]:
    """For a `recordings` folder that is new."""
    project = recordings.parent
    if not (recordings.is_dir() and setuptools_guesses_packages(project) and (setting := _layout_setting(project))):
        return []
    advice = msg(
        "recordings_taken_for_package",
        "setuptools takes the new folder recordings/ for a package, which breaks `pip install .`. "
        "To name your own code, add under [tool.setuptools] in pyproject.toml: {setting}",
        setting=setting,
    )
    return [advice]


def _layout_setting(project: Path) -> str | None:
    packages = _shipped({path.parent.name for path in project.glob("*/__init__.py")})
    modules = _shipped({path.stem for path in project.glob("*.py")})
    if modules and not packages:
        return f"py-modules = {json.dumps(modules, ensure_ascii=False)}"
    packages = packages or _shipped({path.parent.name for path in project.glob("*/*.py")})
    patterns = [f"{name}*" for name in packages]
    return f"packages.find.include = {json.dumps(patterns, ensure_ascii=False)}" if patterns else None


def _shipped(names: set[str]) -> list[str]:
    return sorted(name for name in names - _NOT_SHIPPED if name.isidentifier() and not name.startswith(("_", "test_")))
