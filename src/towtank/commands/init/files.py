"""Writes the files of `init`, the editor's schema and .gitignore among them, and overwrites nothing of the user's."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from towtank.core.errors import InputError, Source
from towtank.core.sentences import Sentence, Text, msg
from towtank.files.writing import atomic_write, explaining_failure, require_writable
from towtank.runtime.imports import short_path
from towtank.suite.schema import MARK, suite_schema

SCHEMA_FILE = "towtank.schema.json"
Say = Callable[[Text], None]
"""Takes a line for the user, such as the name of a file that was written."""


def write_schema(folder: Path, say: Say) -> None:
    path = folder / SCHEMA_FILE
    with explaining_failure(path):
        if os.path.lexists(path) and MARK.encode() not in path.read_bytes():
            problem = msg("schema_file_not_ours", "towtank did not write this file. Move it away.")
            raise InputError(problem, Source(short_path(path)))
    text = json.dumps(suite_schema(), ensure_ascii=False, indent=1) + "\n"
    say(msg("schema_written", "{path} (completion and checks in editors)", path=write_file(path, text)))


def require_free(path: Path, remedy: Sentence) -> None:
    if os.path.lexists(path):
        problem = msg("init_file_exists", "this file exists, and init overwrites nothing. {remedy}", remedy=remedy)
        raise InputError(problem, Source(short_path(path)))
    if path.parent.exists():
        require_writable(path)


def write_file(path: Path, text: str) -> Sentence:
    """Returns the line that tells the user."""
    with atomic_write(path) as stream:
        stream.write(text.encode())
    return msg("file_written", "wrote {path}", path=short_path(path))


def ignore_store(path: Path, say: Say) -> None:
    with explaining_failure(path):
        old = path.read_bytes() if path.exists() else b""
        if any(line.strip(b" /*") == b".towtank" for line in old.splitlines()):
            return
        ending = b"\r\n" if b"\r\n" in old else b"\n"
        with open(path, "ab") as stream:
            stream.write((ending if old and not old.endswith(b"\n") else b"") + b".towtank/" + ending)
    say(msg("ignored_store", "added .towtank/ to .gitignore"))
