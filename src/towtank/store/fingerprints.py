"""Digests by which a recheck tells whether a case's inputs, or a check, are those of a stored run.

Keys at their defaults are left out, so that a key which towtank gains later changes no digest.
"""

import functools
import hashlib
import inspect
import os
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from towtank.core.check_lists import is_judged, walk
from towtank.core.shape import written, written_fields, written_keys
from towtank.core.suite import Case, Check, Suite
from towtank.core.trace import Trace
from towtank.core.values import plain
from towtank.files.reading import file_digest
from towtank.store.records import dump

_OF_BOTH = ("stubs", "today", "context", "max_context_tokens")
_OF_A_SUITE = (*_OF_BOTH, "stream")
_OF_A_CASE = (
    *(*_OF_BOTH, "history", "script", "simulated_user", "shared_agent"),
    *("schedule", "stand_in", "fast_forward"),
)
_CASE_DEFAULTS = tuple(written_fields(Case)[key][0].default for key in _OF_A_CASE)
_inputs_of = attrgetter(*_OF_A_CASE)


def digest_of(value: Any) -> str:
    return hashlib.sha256(dump(value, sort_keys=True)).hexdigest()[:16]


def setting_digest(suite: Suite) -> str:
    """Of what a suite gives to all of its cases. Empty for one made in Python, which cannot be rechecked."""
    if not suite.name or suite.name.endswith(".py"):
        return ""
    return digest_of(written_keys(suite, without=written_fields(Suite).keys() - _OF_A_SUITE))


def case_digest(case: Case, folder: Path, setting: str) -> str:
    """Of all that decides what the agent meets, with the suite's `setting_digest`. Checks are no part of it."""
    if not setting or isinstance(case.trace, Trace):
        return ""
    inputs = {}
    if (given := _inputs_of(case)) != _CASE_DEFAULTS:
        for key, value, default in zip(_OF_A_CASE, given, _CASE_DEFAULTS, strict=True):
            if value is not default:
                inputs[key] = written(value)
    files = []
    if case.input is not None:
        inputs["turns"] = [case.input]
    elif case.turns:
        inputs["turns"] = [written_keys(turn, without=["expect"]) for turn in case.turns]
        files += [path for turn in case.turns for path in turn.attach]
    elif case.logged_traces:
        inputs["traces"] = plain(case.logged_traces)
        files += [trace for trace in case.logged_traces if isinstance(trace, str)]
    if case.variant:
        inputs["variant"] = written(case.variant)
        inputs["prompts"] = [(prompt.text, prompt.replaced_text) for prompt in case.variant.system_prompt]
    return digest_of([setting, inputs, _contents(files, folder) if files else []])


def check_digest(check: Check, turn: int | None, suite: Suite) -> str:
    """Of a check as written, the files and the user's code behind it, and what it reads of the suite."""
    facts = [turn, written(check), written(suite.tools)]
    files = [tool.result for tool in suite.tools.values()]
    for each in walk([check]):
        files += [getattr(each, "schema", None), _own_source(each)]
    if is_judged(check) and suite.judge:
        facts += [suite.judge.model, suite.judge.votes, suite.judge.params]
    if suite.embeddings:
        facts.append(suite.embeddings.model)
    return digest_of([facts, _contents([file for file in files if isinstance(file, str)], suite.folder)])


def _own_source(check: Check) -> str | None:
    """The file of a plugin's class, or of the function that a `python` check calls."""
    code = getattr(check, "loaded", None) or type(check)
    with suppress(TypeError, OSError):
        if not getattr(code, "__module__", "").startswith("towtank."):
            return inspect.getsourcefile(inspect.unwrap(code))
    return None


def _contents(paths: Iterable[str], folder: Path) -> list[str]:
    digests = []
    for path in map(os.path.expanduser, paths):
        if file := next(filter(os.path.isfile, (folder / path, Path(path).absolute())), None):
            digests.append(_content(str(file), file.stat().st_mtime_ns))
    return digests


@functools.lru_cache(256)
def _content(file: str, _modified: int) -> str:
    """Many cases may name one file."""
    return file_digest(file)
