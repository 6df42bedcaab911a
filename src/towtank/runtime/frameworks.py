"""What towtank knows of an agent framework, and the registry of those that it knows.

A framework is one module or folder in `towtank.drivers.frameworks` with a subclass of `Framework`. That module is
imported in every run, so it names the framework's modules and classes in strings and imports none of them.
"""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from towtank.core.registry import import_all
from towtank.runtime.objects import Ownership

Method = Callable[..., Any]


class Hook(NamedTuple):
    """A wrapper for a function or method, put in place once the user's code has imported its module."""

    module: str
    path: str
    wrap: Callable[[Method], Method]
    only_with: str = ""
    """A path that some versions lack. The hook is then left out, where otherwise the run would be refused."""


class CacheSwitch(NamedTuple):
    """An attribute that turns a library's response cache off."""

    module: str
    path: str
    """The class and its attribute."""
    off: Callable[[Any], Any]
    """Gives the attribute's value for an object whose cache is off."""
    holds: Literal["model", "tool", "http", "embeddings", "anything"]
    is_on_by_default: Callable[[], bool] = lambda: False
    """Whether a value of None means that there is a cache."""


class Default(NamedTuple):
    """A way in which a framework fails probes of `audit` when it is used as it comes."""

    probes: str
    """Their ids, with spaces between."""
    seen: str
    """As in the audit's table."""
    setting: str
    """The code that changes it. " | " separates the forms for different ways of building an agent."""


def always(value: Any) -> Method:
    """A function that gives `value`, whatever its arguments."""
    return lambda *_, **__: value


def new_store(module: str, name: str) -> Method:
    """For `CacheSwitch.off`: an empty store for each use, where the library has no way to do without one."""
    return lambda _: getattr(importlib.import_module(module), name)()


class Framework:
    """An agent framework. A subclass registers itself, and sets only what applies to it."""

    packages: Sequence[str] = ()
    """The packages that its agents' classes come from. Its own tools come from the first."""
    adapter: str = ""
    """`module:Class` of the `Adapter` that talks to its agents. It is imported only when such an object is met."""
    lowest_versions: Mapping[str, str] = {}
    """By distribution. An older one gets no `hooks`, and is named as the cause if the adapter fails."""
    agents_hold_conversation: bool = False
    """Whether the conversation is kept in the agent object, so that a snapshot of shared state must cover it."""

    hooks: Sequence[Hook] = ()
    """They record which sub-agent acts and what it does to shared state: see `towtank.runtime.sub_agents`."""
    caches: Sequence[CacheSwitch] = ()
    cache_variables: Mapping[str, str] = {}
    """Environment variables that switch its caches off in an agent's own process."""
    telemetry_variables: Mapping[str, str] = {}
    """Environment variables that keep traces from its vendor."""
    telemetry_hooks: Sequence[Hook] = ()
    """For a library that caches those variables, or lets code override them."""

    control_tools: Sequence[str] = ()
    """Tools that it makes itself to end a run or hand it over, often only as a request goes out."""
    answer_tools: Sequence[str] = ()
    """Those of them that take the run's answer, beside the usual names."""
    internal_tools: Sequence[str] = ()
    """Tool objects of its own that its agents hold for themselves. One counts only if a model is offered it."""
    handoff_packages: Sequence[str] = ()
    """Packages whose modules with "handoff" in the name make only handoff tools."""
    result_packages: Sequence[str] = ()
    """Packages from whose classes a hand-written handoff tool builds its result."""
    agents_as_tools: Mapping[str, str] = {}
    """For an agent's class, by name: the attribute that holds the agents which it calls as tools, by their names."""

    defaults: Sequence[Default] = ()
    """A finding that matches one names its setting, and is folded away if it does no harm."""
    most_model_calls: int | None = None
    """Where it ends a run by itself, if that is beyond an audit's patience and yet keeps a loop's cost in bounds."""

    def __init_subclass__(cls) -> None:
        _registered.append(cls())

    def tool_name(self, tool: Any) -> str | None:
        """The name under which the model is offered one of its tool objects, where that may not be its `name`."""
        return None

    def tool_parts(self, tool: Any) -> list[Any]:
        """The functions or further tools that one of its tool objects runs, where it keeps them in unusual places."""
        return []

    def result_maker(self, tool: Any) -> Method | None:
        """A function that makes a result from a stub's plain value, for a tool that must return a class of its own."""
        return None

    def setting_for(self, probe: str, seen: str) -> str:
        """Empty unless that is its default."""
        return next((each.setting for each in self.defaults if each.seen == seen and probe in each.probes.split()), "")

    def tool_caller(self, tool: Any) -> Method | None:
        """A function that calls one of its tool objects with keyword arguments, through the tool's own validation."""
        return None


_registered: list[Framework] = []


def all_frameworks() -> list[Framework]:
    import_all("towtank.drivers.frameworks")
    return _registered


def ends_a_run(tool: str) -> bool:
    """Whether a model gives its answer by calling the tool of this name."""
    if tool in ("final_answer", "final_result", "set_model_response") or tool.startswith("final_result_"):
        return True
    return any(tool in each.answer_tools and each.packages[0] in sys.modules for each in all_frameworks())


def frameworks_of(kind: type) -> list[Framework]:
    """Those that a class or its bases come from."""
    # The user's own package may well be called "agents".
    modules = [f"{base.__module__}." for base in kind.__mro__ if not Ownership().owns(base)]
    return [
        framework
        for framework in all_frameworks()
        if any(module.startswith(f"{package}.") for package in framework.packages for module in modules)
    ]
