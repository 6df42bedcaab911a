"""Finding the files and Python objects that a suite names."""

import importlib
import importlib.machinery
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from towtank.core.errors import InputError, Source, describe_exception, nearest

_search_folders: list[str] = []
_set_aside: dict[str, dict[str, ModuleType]] = {}


def find_file(path: str, folder: Path, source: Source | None = None) -> Path:
    for base in (folder, Path.cwd()):
        if (found := base / Path(path).expanduser()).is_file():
            return found
    raise InputError(f'there is no file "{path}" in {folder} or the working directory. Check the path.', source)


def resolve(reference: str, folder: Path, source: Source | None = None) -> Any:
    """The object that `module:attribute` names. The module may also be a file's path, and the attribute dotted."""
    module_name, _, attributes = reference.strip().rpartition(":")
    if not module_name or not attributes:
        raise InputError(f'"{reference}" does not name an object. Write module:attribute, such as shop:agent.', source)
    found: Any = import_module(module_name, folder, source)
    for attribute in attributes.strip().split("."):
        if not hasattr(found, attribute):
            close = nearest(attribute, dir(found))
            remedy = f'Did you mean "{close}"?' if close else "Check the name after the colon."
            raise InputError(f'"{reference}" does not resolve: there is no "{attribute}". {remedy}', source)
        found = getattr(found, attribute)
    return found


def import_module(name: str, folder: Path, source: Source | None = None) -> ModuleType:
    if name.endswith(".py"):
        file = find_file(name, folder, source)
        name, folder = file.stem, file.parent
    _search_first(folder)
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            close = nearest(name, [file.stem for base in (folder, Path.cwd()) for file in base.glob("*.py")])
            remedy = f'Did you mean "{close}"?' if close else "Put it beside the suite, or install it."
            raise InputError(f'there is no module "{name}" in {folder} or on the path. {remedy}', source) from None
        remedy = "Install what is missing." if isinstance(error, ImportError) else "Mend that, then run again."
        message = f'importing "{name}" failed{failure_place(error)}: {describe_exception(error)}. {remedy}'
        raise InputError(message, source) from error


def failure_place(error: BaseException) -> str:
    """The innermost line of the user's own code in a traceback, as ` at file:line`."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)]
    return f" at {short_path(own[-1].filename)}:{own[-1].lineno}" if own else ""


_TOWTANK = str(Path(__file__).parent.parent)
_STANDARD_LIBRARY = str(Path(traceback.__file__).parent)


def is_user_file(filename: str) -> bool:
    installed = "site-packages" in filename or "dist-packages" in filename
    if filename.startswith(tuple(_search_folders)) and not installed and not filename.startswith(_TOWTANK):
        return True
    return not installed and not filename.startswith(("<", _TOWTANK, _STANDARD_LIBRARY))


def short_path(path: str | Path) -> str:
    """Relative to the working directory when it lies inside it."""
    absolute = Path(path).absolute()
    return absolute.relative_to(Path.cwd()).as_posix() if absolute.is_relative_to(Path.cwd()) else str(path)


def _search_first(folder: Path) -> None:
    here, working = str(folder.resolve()), str(Path.cwd())
    if _search_folders[-1:] != [here] or sys.path[0] != here:
        _swap_namesakes(here)
        for entry in (working, here):
            for entries in (sys.path, _search_folders):
                if entry in entries:
                    entries.remove(entry)
            sys.path.insert(0, entry)
            _search_folders.append(entry)
    importlib.invalidate_caches()


def _swap_namesakes(here: str) -> None:
    """Two suites may each have a `shop.py`. Each must get its own, and the same one every time."""
    others = [folder for folder in _search_folders if folder != here]
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) and "." not in name else None
        if not file or name == "__main__":
            continue
        home = Path(file).parent.parent if Path(file).stem == "__init__" else Path(file).parent
        if str(home) in others and (spec := importlib.machinery.PathFinder.find_spec(name, [here])) and spec.origin:
            for member in [key for key in sys.modules if key == name or key.startswith(f"{name}.")]:
                _set_aside.setdefault(str(home), {})[member] = sys.modules.pop(member)
    for name, module in _set_aside.pop(here, {}).items():
        sys.modules.setdefault(name, module)
