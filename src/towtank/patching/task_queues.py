"""Hooks on the places where Celery and Ray hand a job to a worker."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from towtank.patching.patches import Patches, before


class Job(NamedTuple):
    """Work for another process."""

    queue: str
    name: str
    function: object
    """None if this process does not have it."""
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


Admit = Callable[[Job], None]
"""Gets a job before it is sent, and may raise."""


def install(admit: Admit, patches: Patches, module: ModuleType) -> None:
    path, sending = _SENDERS[module.__name__]
    patches.wrap(module, path, before(partial(sending, admit)))


def _celery_task(
    admit: Admit, app: Any, /, name: str, args: Any = None, kwargs: Any = None, *_: Any, **options: Any
) -> None:
    for task in [{"task": name, "args": args, "kwargs": kwargs}, *_signatures(options)]:
        function = getattr(app.tasks.get(task["task"]), "run", None)
        admit(Job("Celery", task["task"].rpartition(".")[2], function, task["args"] or (), task.get("kwargs") or {}))


def _signatures(value: Any) -> Iterator[dict[str, Any]]:
    """The later tasks of a chain, chord or link travel inside the first, and the worker sends them."""
    if isinstance(value, dict):
        if isinstance(value.get("task"), str) and "args" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for member in value:
            yield from _signatures(member)


def _ray_task(admit: Admit, remote: Any, /, args: Any = None, kwargs: Any = None, *_: Any, **__: Any) -> None:
    admit(Job("Ray", remote._function.__name__, remote._function, args or (), kwargs or {}))


def _ray_method(admit: Admit, actor: Any, method: str, /, args: Any = None, kwargs: Any = None, **_: Any) -> None:
    made_by = actor._ray_actor_creation_function_descriptor
    kind = getattr(sys.modules.get(getattr(made_by, "module_name", "")), made_by.class_name, None)
    admit(Job("Ray", method, kind and getattr(kind, method, None), args or (), kwargs or {}))


_SENDERS: dict[str, tuple[str, Callable[..., None]]] = {
    "celery.app.base": ("Celery.send_task", _celery_task),
    "ray.remote_function": ("RemoteFunction._remote", _ray_task),
    "ray.actor": ("ActorHandle._actor_method_call", _ray_method),
}
