"""Batches of cases for a worker, which loads them from the suite's file or gets a copy."""

import copy
import dataclasses
import io
import pickle
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from msgspec import structs

from towtank.core.errors import InputError, Source
from towtank.core.result import CaseInfo
from towtank.core.sentences import msg
from towtank.core.shape import per_type
from towtank.core.stub import ToolFacts
from towtank.core.suite import Check, Suite
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.intercept.real_calls import RealCallLog
from towtank.runtime.imports import import_module
from towtank.suite.loader import load_suite

KnownSuites = dict[Hashable, Suite]
"""Those that a worker has loaded. An engine knows a suite by its identity, and loads its agent only once."""


class Batch(Protocol):
    """Some cases of one suite, in a form that can be sent to a worker."""

    def prepare(self, engine: Engine, known: KnownSuites) -> list[PreparedCase]:
        """In the worker, and in the driver's order. Raises `InputError` if it cannot run them as the driver would."""


@dataclass(slots=True)
class CasesInFile:
    """For a worker on another machine, where the project lies in another folder."""

    suite: str
    planned: Sequence[CaseInfo]

    def prepare(self, engine: Engine, known: KnownSuites) -> list[PreparedCase]:
        if self.suite not in known:
            known[self.suite] = load_suite(self.suite)
        suite = known[self.suite]
        by_id = {case.id: case for case in suite.cases_to_run()}
        cases = engine.prepare(suite, [by_id[info.id] for info in self.planned if info.id in by_id])
        # A file outside the project has no relative path, so `source` may differ.
        found = [structs.replace(prepared.info, source="") for prepared in cases]
        if found != [structs.replace(info, source="") for info in self.planned]:
            problem = msg("cases_differ_on_node", "the suite has other cases or repeats than on the driver. ")
            remedy = msg("set_variables_alike", "Set the variables that the suite reads alike on every node.")
            raise InputError(problem + remedy, Source(self.suite))
        return cases


class CopiedCases:
    """For a worker on this machine. The cases may be generated, and an edit to the file cannot reach them."""

    def __init__(self, cases: Sequence[PreparedCase]) -> None:
        """Raises what `pickle` does for an object of the user's that cannot be copied."""
        loaded = cases[0].loaded
        suite = loaded.suite
        # A search changes these two settings as it goes.
        self._key = id(suite), suite.stream, loaded.options
        self._plugins, self._folder, self._options = suite.plugins, suite.folder, loaded.options
        self._policy = structs.replace(loaded.policy, tools={}, log=RealCallLog())
        self._named_tools = set(loaded.named_tools)
        copied = io.BytesIO()
        _UnpreparedPickler(copied).dump((replace(suite, cases=()), [prepared.case for prepared in cases]))
        self._copied = copied.getvalue()

    def prepare(self, engine: Engine, known: KnownSuites) -> list[PreparedCase]:
        for name in self._plugins:
            import_module(name, self._folder)
        suite, cases = pickle.loads(self._copied)
        suite = known.setdefault(self._key, suite)
        engine.options = self._options
        all_prepared = engine.prepare(suite, cases, structs.replace(self._policy, tools=suite.tools))
        # A trace says which tools were watched, and the driver's other cases count towards that.
        loaded = all_prepared[0].loaded
        loaded.named_tools |= self._named_tools
        loaded.toolbox.hook(loaded.named_tools)
        return all_prepared


class _UnpreparedPickler(pickle.Pickler):
    """Leaves out what a check has loaded, such as a function or a validator. The worker loads its own."""

    def reducer_override(self, thing: Any) -> Any:
        loaded = _loaded_fields(type(thing))
        if not loaded:
            return NotImplemented
        unprepared = copy.copy(thing)
        for name in loaded:
            setattr(unprepared, name, None)
        return unprepared.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


@per_type
def _loaded_fields(kind: Any) -> list[str]:
    if not issubclass(kind, Check | ToolFacts):
        return []
    return [field.name for field in dataclasses.fields(kind) if not field.init and field.default is None]
