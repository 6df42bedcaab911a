"""Has Python compile chosen modules from their source.

A .pyc file passes for current after an edit of the same size within the same second.
"""

import importlib.machinery
from collections.abc import Callable
from types import CodeType

from towtank.patching.patches import Function, Patches, around


def compile_afresh(is_chosen: Callable[[str], bool]) -> Patches:
    """`is_chosen` gets the path of each module that is loaded."""

    def get_code(original: Function, loader: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
        if is_chosen(loader.path):
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
        code: CodeType | None = original(loader, name)
        return code

    patches = Patches()
    patches.wrap(importlib.machinery, "SourceFileLoader.get_code", around(get_code))
    return patches
