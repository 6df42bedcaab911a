"""Finding the files and Python objects that a suite names."""

import importlib
import os
import re
import sys
import traceback
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from towtank.core.errors import InputError, Source, describe_exception, did_you_mean
from towtank.core.sentences import Sentence, Text, msg
from towtank.runtime.settings_classes import unset_variables

_search_folders: list[str] = []
_source_folders: list[str] = []
_set_aside: dict[tuple[str, str], dict[str, ModuleType]] = {}


def find_file(path: str, folder: Path, source: Source | None = None) -> Path:
    for base in (folder, Path.cwd()):
        # Unlike pathlib, os.path raises nothing for a name that is too long or an unknown ~user.
        if os.path.isfile(found := base / os.path.expanduser(path)):
            return found
    raise InputError(
        msg(
            "file_missing",
            'there is no file "{path}" in {folder} or the working directory. Check the path.',
            path=path,
            folder=folder,
        ),
        source,
    )


def resolve(reference: str, folder: Path, source: Source | None = None) -> Any:
    """The object that `module:attribute` names. The module may also be a file's path, and the attribute dotted."""
    module_name, _, attributes = reference.strip().rpartition(":")
    if not module_name or not attributes:
        problem = msg("bad_reference", '"{reference}" does not name an object. ', reference=reference)
        colon = msg("use_plain_colon", ', with ":" in place of "："') if "：" in reference else ""
        remedy = msg("write_reference", "Write module:attribute, such as shop:agent{colon}.", colon=colon)
        raise InputError(problem + remedy, source)
    found: Any = import_module(module_name.strip(), folder, source)
    for attribute in attributes.strip().split("."):
        if not hasattr(found, attribute):
            remedy = did_you_mean(attribute, dir(found)) or msg("check_attribute", "Check the name after the colon.")
            names = {"reference": reference, "attribute": attribute}
            problem = msg("attribute_missing", '"{reference}" does not resolve: there is no "{attribute}". ', **names)
            raise InputError(problem + remedy, source)
        found = getattr(found, attribute)
    return found


def import_module(name: str, folder: Path, source: Source | None = None) -> ModuleType:
    if name.endswith(".py"):
        file = find_file(name, folder, source)
        name, folder = _name_and_root(file)
    _search_first(folder)
    if _provider(name, (str(folder), str(Path.cwd()))):
        _search_last(folder)
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            for sources in (folder / "src", Path.cwd() / "src"):
                if sources != folder and _provider(name, (str(sources),)):
                    return import_module(name, sources, source)
            beside = [file.stem for base in (folder, Path.cwd()) for file in base.glob("*.py")]
            remedy = did_you_mean(name, beside) or msg("put_module_beside", "Put it beside the suite, or install it.")
            lack = msg("module_missing", 'there is no module "{name}" in {at} or on the path. ', name=name, at=folder)
            raise InputError(lack + remedy, source) from None
        place, why = failure_place(error), describe_exception(error)
        problem = msg("import_failed", 'importing "{name}" failed{place}: {error}. ', name=name, place=place, error=why)
        raise InputError(problem + _import_remedy(error), source) from error


def _import_remedy(error: BaseException) -> Text:
    if isinstance(error, ImportError):
        return msg("install_missing", "Install what is missing.")
    *_, (raising, _) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, KeyError) and raising.f_globals is vars(os):
        return advice_to_set([str(error.args[0])])
    if names := unset_variables(error):
        return advice_to_set(names)
    return msg("mend_and_rerun", "Mend that, then run again.")


def advice_to_set(variables: list[str]) -> Sentence:
    return msg("set_variable", "Set {name} in the environment, or in .env.", name=", ".join(variables))


def _name_and_root(file: Path) -> tuple[str, Path]:
    """A file that imports from its own package is loaded as a part of it. Any other is loaded as a script would be."""
    parts, root = [file.stem], file.resolve().parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts, root = [root.name, *parts], root.parent
    own_import = rf"^\s*(from\s+\.|(from|import)\s+{re.escape(parts[0])}\b)".encode()
    if len(parts) > 1 and os.access(file, os.R_OK) and re.search(own_import, file.read_bytes(), re.MULTILINE):
        return ".".join(parts).removesuffix(".__init__"), root
    return file.stem, file.parent


def place_of(frame: FrameType) -> str:
    """The line that a frame is on, as `file:line`."""
    return f"{short_path(frame.f_code.co_filename)}:{frame.f_lineno}"


def failure_line(error: BaseException) -> str:
    """The innermost line of the user's own code in a traceback, as `file:line`."""
    called_file = ""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        code = frame.f_code
        # An injected fault seems to come from the tool's first line, although none of the tool's code has run.
        is_hooked_tool = line == code.co_firstlineno and called_file.startswith(_TOWTANK)
        if is_user_file(code.co_filename) and not is_hooked_tool:
            return f"{short_path(code.co_filename)}:{line}"
        called_file = code.co_filename
    return ""


def calling_line() -> str:
    """The innermost line of the user's own code in the running task or thread, as `file:line`."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if frame.f_globals.get("__name__") == "asyncio.events":
            break
        # A hooked tool's own frame stays on its first line.
        if line != code.co_firstlineno and is_user_file(code.co_filename):
            return f"{short_path(code.co_filename)}:{line}"
    return ""


def failure_place(error: BaseException) -> Text:
    """That line, as words to put after "failed"."""
    line = failure_line(error)
    return line and msg("at_line", " at {line}", line=line)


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
    if _search_folders[-1:] != [here] or sys.path[0] != here or working not in _search_folders[-2:]:
        _swap_namesakes((here, working))
        for entry in (working, here):
            for entries in (sys.path, _search_folders):
                if entry in entries:
                    entries.remove(entry)
            sys.path.insert(0, entry)
            _search_folders.append(entry)
    importlib.invalidate_caches()


def _search_last(folder: Path) -> None:
    """A module at the top of a project may import the project's package from `src/`. An installed one comes first."""
    sources = next((str(base / "src") for base in (folder.resolve(), Path.cwd()) if (base / "src").is_dir()), None)
    if sources is None or (sources in _source_folders[:1] and sources in sys.path):
        return
    _swap_namesakes((str(folder.resolve()), str(Path.cwd()), sources))
    if sources not in _search_folders:
        _search_folders.insert(0, sources)
    if sources in _source_folders or sources not in sys.path:
        # Before those of other suites' projects.
        _source_folders[:] = dict.fromkeys([sources, *(entry for entry in _source_folders if entry in sys.path)])
        sys.path[:] = [entry for entry in sys.path if entry not in _source_folders] + _source_folders


def _swap_namesakes(bases: tuple[str, ...]) -> None:
    """Two suites may each have a `shop.py`. Each must get its own, and the same one every time."""
    folders = tuple(_search_folders)
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if not isinstance(file, str) or not file.startswith(folders) or name == "__main__":
            continue
        levels = name.count(".") + 1 + file.endswith("__init__.py")
        home = file.rsplit(os.sep, levels)[0]
        if home in folders and name in sys.modules and _provider(name, bases) not in (None, home):
            top = name.partition(".")[0]
            for member in [key for key in sys.modules if key.partition(".")[0] == top]:
                _set_aside.setdefault((home, name), {})[member] = sys.modules.pop(member)
    for home, name in list(_set_aside):
        if home in bases and name not in sys.modules and _provider(name, bases) == home:
            sys.modules.update(_set_aside.pop((home, name)))


def _provider(name: str, bases: tuple[str, ...]) -> str | None:
    """The first folder that holds this module, or the package that it is in."""
    paths = (name.partition(".")[0], name.replace(".", "/"))
    candidates = [path + ending for path in paths for ending in (".py", "/__init__.py")]
    return next((base for base in bases if any(Path(base, file).is_file() for file in candidates)), None)
