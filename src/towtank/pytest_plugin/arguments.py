"""Reading what a test passes to the fixture, and refusing it at the test's own line."""

import copy
import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from towtank.core.agent import AgentSpec
from towtank.core.errors import InputError, Source, unknown_name
from towtank.core.sentences import msg
from towtank.core.shape import build, build_fields, written_fields
from towtank.core.stub import Stub
from towtank.core.suite import Suite
from towtank.drivers.in_process.python import Python
from towtank.protocols.apis import require_known_apis
from towtank.runtime.imports import short_path

P = ParamSpec("P")
T = TypeVar("T")
__tracebackhide__ = True
_ONLY_IN_SUITES = {"agent", "cases", "concurrency", "description", "expect", "gate", "gates", "plugins", "repeat"}


def caller() -> Source:
    """The line of the test that called into this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return Source(short_path(frame.f_code.co_filename), frame.f_lineno)


def refusing_plainly(method: Callable[P, T]) -> Callable[P, T]:
    """Bad input shows the test's own line, and none of towtank's."""

    @functools.wraps(method)
    def refusing(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except InputError as error:
            raise error.with_traceback(None) from None

    return refusing


def read_suite(agent: Any, settings: dict[str, Any], folder: Path, source: Source) -> Suite:
    valid = written_fields(Suite).keys() - _ONLY_IN_SUITES
    for key in settings:
        if key not in valid:
            raise InputError(unknown_name(msg("noun_argument", "argument"), key, [*valid, "script", "history"]), source)
    tools = settings.get("tools")
    if isinstance(tools, str | list | tuple | set):
        names = build(tuple[str, ...], list(tools) if isinstance(tools, set) else tools, source, "tools")
        settings = {**settings, "tools": {name: {} for name in names}}
    suite = build_fields(Suite, settings, *source, "open", folder=folder, agent=_read_agent(agent, source))
    require_known_apis(suite.judge, suite.embeddings, suite.gateway)
    return suite


def _read_agent(agent: Any, source: Source) -> AgentSpec:
    if isinstance(agent, str | AgentSpec):
        return AgentSpec.from_written(agent, *source)
    if not isinstance(agent, dict):
        return Python(agent, source=source)
    spec: Any = AgentSpec.from_written(agent, *source)
    if hasattr(spec, "target"):
        # Reading made a JSON copy of what may be a function or class.
        given = agent[spec.key]
        spec.target = given["target"] if isinstance(given, dict) else given
    return spec  # type: ignore[no-any-return]


def read_stub(keys: dict[str, Any], source: Source) -> Stub:
    if "returns" not in keys:
        return build(Stub, keys, source)
    stub = build(Stub, {**keys, "returns": None}, source)
    stub.returns = _Uncopied(keys["returns"])
    if type(keys["returns"]) in (dict, list):
        with suppress(TypeError, copy.Error):
            stub.returns = copy.deepcopy(keys["returns"])
    return stub


class _Uncopied:
    """A stub's result that arrives as itself, as a connection or a mock must, although each call gets a deep copy."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._value
