"""Switches the process's hooks on while a run needs them, and off again."""

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from towtank.core.errors import notify
from towtank.core.sentences import msg
from towtank.intercept import clock, guards, http_hooks
from towtank.intercept.caches import switch_off_caches
from towtank.intercept.children import child, propagation
from towtank.intercept.environment import install_hooks
from towtank.intercept.fast_forward import noting_submitter
from towtank.intercept.tools import mcp_client, silent_acts
from towtank.patching.function_code import restore_code
from towtank.patching.patches import Patches
from towtank.patching.threads import wrap_pool_tasks
from towtank.protocols.apis import model_apis
from towtank.runtime.frameworks import Framework, Hook, all_frameworks
from towtank.runtime.recorder import at_call_site, call_site
from towtank.runtime.threads import anything_running, counted_as_running
from towtank.runtime.versions import too_old

_TASK_QUEUES = {
    "arq.connections": "patch_arq",
    "celery.app.base": "patch_celery",
    "dramatiq.broker": "patch_dramatiq",
    "huey.api": "patch_huey",
    "ray.actor": "patch_ray_actors",
    "ray.remote_function": "patch_ray_tasks",
    "rq.queue": "patch_rq",
    "taskiq": "patch_taskiq",
}
"""For each module, its function in `task_queues`, which is imported only for an agent that has a queue."""
_lock = threading.Lock()
_patches: Patches | None = None
_users = 0
_extras: set[Callable[[Patches], None]] = set()
_too_old: set[Framework] = set()
"""Those that the user has been told about."""


def begin_interception() -> None:
    global _patches, _users
    with _lock:
        _users += 1
        # A forked process that opens an engine runs trials of its own.
        child.leave()
        if _patches is None:
            _patches = Patches()
            wrap_pool_tasks(_patches, _carrying_call_site)
            switch_off_caches(_patches)
            http_hooks.install(_patches)
            install_hooks(_patches, (hook for api in model_apis() for hook in api.hooks))
            for framework in all_frameworks():
                for hook in framework.hooks:
                    _patches.on_import(hook.module, functools.partial(_hook_if_supported, framework, hook))
            mcp_client.watch(_patches)
            propagation.watch(_patches)
            for name in _TASK_QUEUES:
                _patches.on_import(name, _watch_task_queue)


def intercept_also(patch: Callable[[Patches], None]) -> None:
    """Puts further hooks in place, once. They go when the others do."""
    with _lock:
        if _patches is not None and patch not in _extras:
            patch(_patches)
            _extras.add(patch)


def intercept_time() -> None:
    intercept_also(clock.patch_time)


def end_interception() -> None:
    """Everything stays in place while an abandoned agent runs, so that it cannot reach a real tool or model."""
    global _patches, _users
    with _lock:
        _users -= 1
        if _users == 0 and _patches is not None and not anything_running():
            _patches.undo()
            _patches = None
            _extras.clear()
            restore_code()
            guards.forget_guards()


def _watch_task_queue(patches: Patches, module: ModuleType) -> None:
    from towtank.intercept.tools import jobs
    from towtank.patching import task_queues

    getattr(task_queues, _TASK_QUEUES[module.__name__])(jobs.admit, patches, module)


def _hook_if_supported(framework: Framework, hook: Hook, patches: Patches, _: ModuleType) -> None:
    """A hook could break a release that is too old. Without it, an agent behind a function can still be tested."""
    if problem := too_old(framework.lowest_versions):
        if framework not in _too_old:
            notify(problem + msg("sub_agents_unseen", " Until then, towtank does not see which of its agents acts."))
        _too_old.add(framework)
    else:
        install_hooks(patches, [hook])


def _carrying_call_site(task: Callable[..., Any]) -> Callable[..., Any]:
    """Thread pools drop context variables. Only towtank's own is carried, so the agent behaves as it would alone."""
    at = call_site.get()
    if at and getattr(at.recorder.context, "fast_forward", None):
        task = noting_submitter(task)

    def work(*args: Any, **kwargs: Any) -> Any:
        with at_call_site(at), counted_as_running():
            silent_acts.watch_thread()
            return task(*args, **kwargs)

    return task if at is None else work
