"""Finding the built-in kinds of a family, such as checks or model APIs, which register themselves when imported."""

import functools
import importlib
import os
import pkgutil
import re
from collections.abc import Iterator, Mapping
from typing import Any

_KEY = re.compile(rb"""\n    key(?:: ClassVar\[str\])? = ["'](\w+)["']""")


class Registry(Mapping[str, Any]):
    """The classes of one `Choice` family, by key. A built-in one is imported when its key is first asked for."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._built_in: dict[str, Any] = {}
        self.plugins: dict[str, Any] = {}
        """Those from outside the package. One that takes a built-in key keeps it, whichever is imported first."""

    def add(self, kind: Any) -> None:
        is_built_in = kind.__module__.startswith(f"{self._package}.")
        (self._built_in if is_built_in else self.plugins)[kind.key] = kind

    def built_in(self, key: str) -> Any:
        if key not in self._built_in:
            for module in modules_by_key(self._package).get(key, ()):
                importlib.import_module(module)
        return self._built_in.get(key)

    def is_loaded(self, key: str) -> bool:
        return key in self.plugins or key in self._built_in

    def get(self, key: str, default: Any = None) -> Any:
        return self.plugins.get(key) or self._built_in.get(key) or self.built_in(key) or default

    def __getitem__(self, key: str) -> Any:
        if kind := self.get(key):
            return kind
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        built_in = filter(self.built_in, modules_by_key(self._package))
        return iter(dict.fromkeys([*built_in, *self.plugins]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


@functools.cache
def modules_by_key(package: str) -> dict[str, list[str]]:
    """The modules, at any depth, whose source has a line such as `key: ClassVar[str] = "contains"`.

    A run needs few kinds, and searching the text of all is many times faster than importing them.
    """
    found: dict[str, list[str]] = {}
    for folder in importlib.import_module(package).__path__:
        for module, source in _sources(folder, package):
            for key in _KEY.findall(source):
                found.setdefault(key.decode(), []).append(module.removesuffix(".__init__"))
    return found


def _sources(folder: str, package: str) -> Iterator[tuple[str, bytes]]:
    """The name and text of each module under a package's folder."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            with open(entry, "rb", buffering=0) as file:
                yield f"{package}.{entry.name.removesuffix('.py')}", file.readall()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path, f"{package}.{entry.name}")


@functools.cache
def module_names(package: str) -> list[str]:
    """The modules and folders directly in a package, without importing them."""
    return sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__))


@functools.cache
def import_all(package: str) -> None:
    for name in module_names(package):
        importlib.import_module(f"{package}.{name}")


@functools.cache
def declarations(package: str, name: str, module: str = "") -> list[Any]:
    """What each module or folder in a package holds under this name. With `module`, in that module of each folder."""
    paths = (f"{package}.{folder}.{module}".rstrip(".") for folder in module_names(package))
    return [getattr(importlib.import_module(path), name) for path in paths]
