"""What a config points at: `file://` paths and `$ref`s. Code and addresses are named, and never run or fetched."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import msg
from towtank.core.values import MAX_DEPTH, plain
from towtank.files.documents import DOCUMENT_SUFFIXES, read_document
from towtank.files.reading import read_text
from towtank.runtime.imports import short_path
from towtank.suite.foreign.drafts import Untranslatable

FILE = "file://"
IS_CODE = msg("import_is_code", "it is code, which is never run.")
_CODE = re.compile(r"^(exec|package):|\.(py|[cm]?[jt]s|rb|go|sh)(:[\w.:]+)?$")
_ADDRESS = re.compile(r"[a-z][\w+-]*://")
_MEDIA = re.compile(r"\.(png|jpe?g|gif|webp|bmp|svg|pdf|mp[34]|wav|ogg|flac|m4a|webm|mov)$", re.IGNORECASE)
_MOST_FOLLOWED = 100_000


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(FILE)


def files_at(reference: str, folder: Path) -> list[Path]:
    """The file that a path names, or those that a glob does."""
    name = reference.removeprefix(FILE)
    if _CODE.search(name):
        raise Untranslatable(IS_CODE)
    if _ADDRESS.match(name):
        raise Untranslatable(msg("import_is_address", "it is an address, and nothing is fetched."))
    if _MEDIA.search(name):
        raise Untranslatable(msg("import_is_media", 'it is not text. Send such a file with "attach".'))
    if os.path.isabs(name) and not os.path.exists(name) and os.path.isfile(beside := folder / os.path.basename(name)):
        facts = {"name": name, "beside": short_path(beside)}
        notify(msg("import_path_moved", "there is no {name} on this machine, so {beside} is read.", **facts))
        return files_at(beside.name, folder)
    names = [name] if os.path.isfile(folder / name) else sorted(glob.glob(name, root_dir=folder, recursive=True))
    paths = [folder / each for each in names if os.path.isfile(folder / each)]
    if not paths:
        problem = msg("no_such_file", "there is no such file. Check the path.")
        raise InputError(problem, Source(short_path(folder / name)))
    if any(_CODE.search(path.name) for path in paths):
        raise Untranslatable(IS_CODE)
    return paths


def content_of(path: Path) -> Any:
    """The value of a YAML or JSON file, and the text of any other."""
    if path.suffix.lower() in DOCUMENT_SUFFIXES:
        return plain(read_document(path, short_path(path)))
    return read_text(path, short_path(path)).strip()


def loaded(value: Any, folder: Path) -> Any:
    """A value, or the content of the file that it names."""
    if not is_reference(value):
        return value
    contents = [content_of(path) for path in files_at(value, folder)]
    return contents[0] if len(contents) == 1 else contents


class Pointers:
    """Follows the `$ref`s of one file."""

    def __init__(self, document: Any, folder: Path) -> None:
        self._document, self._folder = document, folder
        self._followed = 0

    def resolved(self, value: Any, depth: int = 0) -> Any:
        """One that leads nowhere stays, since it may belong to a JSON Schema."""
        if isinstance(value, list):
            return [self.resolved(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        target = self._target(value["$ref"]) if isinstance(value.get("$ref"), str) else None
        if target is None:
            return {key: self.resolved(item, depth + 1) for key, item in value.items()}
        self._followed += 1
        if depth > MAX_DEPTH or self._followed > _MOST_FOLLOWED:
            raise InputError(msg("ref_endless", 'the "$ref" to {target} never ends.', target=value["$ref"]))
        if isinstance(target, dict):
            target = target | {key: item for key, item in value.items() if key != "$ref"}
        return self.resolved(target, depth + 1)

    def _target(self, reference: str) -> Any:
        name, _, pointer = reference.partition("#")
        try:
            found = loaded(FILE + name.removeprefix(FILE), self._folder) if name else self._document
            for step in pointer.split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except (Untranslatable, InputError, LookupError, TypeError, ValueError):
            return None
        return found if name or pointer else None
