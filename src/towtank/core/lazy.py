"""Importing on first use. A run needs few of the checks, agent forms and views, and each costs time at every start."""

import importlib
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any


def exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`. A home is `module`, or `module:name` where the name differs."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, _, own_name = homes[name].partition(":")
        return getattr(importlib.import_module(f"{package}.{module}"), own_name or name)

    return find


class Kinds(MutableMapping[str, Any]):
    """Classes by key. A built-in one is known by its module, and registers itself when that is imported."""

    def __init__(self, defined: Mapping[str, Any], modules: Mapping[str, str]) -> None:
        self._defined, self._modules = dict(defined), modules

    def __getitem__(self, key: str) -> Any:
        if key not in self._defined:
            importlib.import_module(self._modules[key])
        return self._defined[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self._defined.get(key) or (self[key] if key in self._modules else default)

    def __setitem__(self, key: str, kind: Any) -> None:
        # A plugin that has taken a built-in key keeps it, whichever is imported first.
        if key not in self._defined or kind.__module__ != self._modules.get(key):
            self._defined[key] = kind

    def __delitem__(self, key: str) -> None:
        del self._defined[key]

    def __contains__(self, key: object) -> bool:
        return key in self._modules or key in self._defined

    def __iter__(self) -> Iterator[str]:
        return iter({**self._modules, **self._defined})

    def __len__(self) -> int:
        return len({*self._modules, *self._defined})
