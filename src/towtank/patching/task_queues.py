"""Hooks on the places where task queues hand a job to a worker. There the job's function is still at hand."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from towtank.patching.patches import Patches, before, before_async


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


def patch_celery(admit: Admit, patches: Patches, module: ModuleType) -> None:
    def sending(app: Any, /, name: str, args: Any = None, kwargs: Any = None, *_: Any, **options: Any) -> None:
        for task in [{"task": name, "args": args, "kwargs": kwargs}, *_signatures(options)]:
            function = getattr(app.tasks.get(task["task"]), "run", None)
            admit(_job("Celery", task["task"], function, task["args"], task.get("kwargs")))

    patches.wrap(module, "Celery.send_task", before(sending))


def _signatures(value: Any) -> Iterator[dict[str, Any]]:
    """The later tasks of a chain, chord or link travel inside the first, and the worker sends them."""
    if isinstance(value, dict):
        if isinstance(value.get("task"), str) and "args" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for member in value:
            yield from _signatures(member)


def patch_ray_tasks(admit: Admit, patches: Patches, module: ModuleType) -> None:
    def sending(remote: Any, /, args: Any = None, kwargs: Any = None, *_: Any, **__: Any) -> None:
        admit(_job("Ray", remote._function.__name__, remote._function, args, kwargs))

    patches.wrap(module, "RemoteFunction._remote", before(sending))


def patch_ray_actors(admit: Admit, patches: Patches, module: ModuleType) -> None:
    def sending(actor: Any, method: str, /, args: Any = None, kwargs: Any = None, **_: Any) -> None:
        made_by = actor._ray_actor_creation_function_descriptor
        kind = getattr(sys.modules.get(getattr(made_by, "module_name", "")), made_by.class_name, None)
        admit(_job("Ray", method, kind and getattr(kind, method, None), args, kwargs))

    patches.wrap(module, "ActorHandle._actor_method_call", before(sending))


def patch_rq(admit: Admit, patches: Patches, module: ModuleType) -> None:
    def sending(queue: Any, /, func: Any, args: Any = None, kwargs: Any = None, *_: Any, **__: Any) -> None:
        if not queue.is_async:
            return  # The job runs in this process, behind the hooks.
        if isinstance(func, str):
            home, _dot, name = func.rpartition(".")
            admit(_job("RQ", name, getattr(sys.modules.get(home), name, None), args, kwargs))
        else:
            admit(_job("RQ", getattr(func, "__name__", type(func).__name__), func, args, kwargs))

    patches.wrap(module, "Queue.create_job", before(sending))


def patch_dramatiq(admit: Admit, patches: Patches, module: ModuleType) -> None:
    def signalling(broker: Any, signal: str, *details: Any, **_: Any) -> None:
        message = details[0].asdict() if signal == "enqueue" else None
        while message:
            function = getattr(broker.actors.get(message["actor_name"]), "fn", None)
            admit(_job("Dramatiq", message["actor_name"], function, message["args"], message["kwargs"]))
            message = message["options"].get("pipe_target")

    patches.wrap(module, "Broker.emit_before", before(signalling))


def patch_huey(admit: Admit, patches: Patches, module: ModuleType) -> None:
    def sending(huey: Any, task: Any) -> None:
        function = inspect.getclosurevars(task.execute).nonlocals.get("func", task.execute)
        admit(_job("Huey", task.name, function, task.args, task.kwargs))
        for later in filter(None, (task.on_complete, task.on_error)):
            sending(huey, later)

    # In immediate mode a task runs in this process, and is never serialized.
    patches.wrap(module, "Huey.serialize_task", before(sending))


def patch_arq(admit: Admit, patches: Patches, module: ModuleType) -> None:
    def sending(redis: Any, /, function: str, *args: Any, **kwargs: Any) -> None:
        admit(_job("arq", function, None, args, kwargs))

    patches.wrap(module, "ArqRedis.enqueue_job", before_async(sending))


def patch_taskiq(admit: Admit, patches: Patches, taskiq: ModuleType) -> None:
    def sending(kicker: Any, /, *args: Any, **kwargs: Any) -> None:
        if not isinstance(kicker.broker, taskiq.InMemoryBroker):
            function = getattr(kicker.broker.find_task(kicker.task_name), "original_func", None)
            admit(_job("taskiq", kicker.task_name, function, args, kwargs))

    patches.wrap(taskiq, "kicker.AsyncKicker._prepare_message", before(sending))


def _job(queue: str, path: str, function: object, args: Any, kwargs: Any) -> Job:
    """The name of a task may begin with that of its module."""
    return Job(queue, path.replace(":", ".").rpartition(".")[2], function, args or (), kwargs or {})
