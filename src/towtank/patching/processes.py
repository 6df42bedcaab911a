"""Hooks on the ways in which Python starts another process or sends it something, and on the code that one loads."""

import gc
import importlib.machinery
import os
import shlex
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from msgspec import Struct

from towtank.patching.patches import Function, Patches, Wrap, around, before

_CHILD_TASK = "towtank.child_task"
"""The audit event of a process's start, and of a task for a pool."""
_ENV_POSITION = 10
"""Among the arguments of `subprocess.Popen`."""
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_EXECUTORS = ("concurrent.futures.process", "loky.process_executor", "joblib.externals.loky.process_executor")
_SET_PARENT_DEATH_SIGNAL = 1
_pipe_ends: weakref.WeakSet[Any] = weakref.WeakSet()


def add_variables(patches: Patches, variables_for: Callable[[Mapping[Any, Any]], dict[str, str]]) -> None:
    """Each program that is started gets these variables too. The callback is given those that it would inherit."""

    def open_process(init: Function, process: Any, *args: Any, **kwargs: Any) -> None:
        is_positional = len(args) > _ENV_POSITION
        given = args[_ENV_POSITION] if is_positional else kwargs.get("env")
        inherited = os.environ if given is None else given
        variables = variables_for(inherited)
        if variables and is_positional:
            args = (*args[:_ENV_POSITION], {**inherited, **variables}, *args[_ENV_POSITION + 1 :])
        elif variables:
            kwargs["env"] = {**inherited, **variables}
        init(process, *args, **kwargs)

    def run_shell(system: Function, command: Any) -> Any:
        exports = "".join(f"export {name}={shlex.quote(text)}; " for name, text in variables_for(os.environ).items())
        return system(exports + os.fsdecode(command))

    patches.wrap(subprocess, "Popen.__init__", around(open_process))
    if os.name == "posix":
        patches.wrap(os, "system", around(run_shell))


def end_with_parent() -> None:
    """Has Linux kill this process when its parent ends."""
    import ctypes

    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


class WorkerHooks(Struct):
    """What to send along to the workers of multiprocessing, concurrent.futures, loky and joblib."""

    start_message: Callable[[], object]
    """Makes something that is pickled with a process object, as happens under spawn and forkserver."""
    task_wrapper: Callable[[], Wrap]
    """Called where work is submitted. What it returns may be used on another thread."""
    wrap_message: Callable[[Any], Any]
    """For what goes through a queue or a pipe."""

    def install(self, patches: Patches) -> None:
        def wrap_on_import(name: str, paths: Iterable[str], wrap: Wrap) -> None:
            def apply(_: Patches, module: ModuleType) -> None:
                for path in paths:
                    patches.wrap(module, path, wrap)

            patches.on_import(name, apply)

        wrap_on_import("multiprocessing.process", ["BaseProcess.start"], before(self._starting))
        wrap_on_import("multiprocessing.pool", [f"Pool.{name}" for name in _POOL_METHODS], around(self._submit))
        wrap_on_import("joblib.parallel", ["Parallel.__call__"], around(self._run_parallel))
        for name in _EXECUTORS:
            wrap_on_import(name, ["ProcessPoolExecutor.submit"], around(self._submit_to_executor))
        patches.on_import("multiprocessing.queues", self._patch_queues)
        patches.on_import("multiprocessing.connection", self._patch_pipes)

    def _starting(self, process: Any) -> None:
        sys.audit(_CHILD_TASK)
        process._towtank = self.start_message()

    def _submit(self, submit: Function, pool: Any, func: Function, *args: Any, **kwargs: Any) -> Any:
        return self._submit_to_executor(submit, pool, func, *args, **kwargs)

    def _submit_to_executor(self, submit: Function, pool: Any, task: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Here every keyword is the task's own, while a `Pool` may be given the task as `func`."""
        sys.audit(_CHILD_TASK)
        return submit(pool, self.task_wrapper()(task), *args, **kwargs)

    def _run_parallel(self, call: Function, parallel: Any, iterable: Iterable[Any]) -> Any:
        """joblib submits all but the first few tasks from a thread of its own."""
        wrap = self.task_wrapper()
        return call(parallel, ((wrap(function), args, kwargs) for function, args, kwargs in iterable))

    def _patch_queues(self, patches: Patches, module: ModuleType) -> None:
        kinds = (module.Queue, module.JoinableQueue, module.SimpleQueue)

        def put(original: Function, queue: Any, obj: Any, *args: Any, **kwargs: Any) -> Any:
            # A subclass, such as an executor's, may look at the item before it is pickled.
            return original(queue, self.wrap_message(obj) if type(queue) in kinds else obj, *args, **kwargs)

        for kind in kinds:
            patches.wrap(module, f"{kind.__name__}.put", around(put))

    def _patch_pipes(self, patches: Patches, module: ModuleType) -> None:
        """Other connections may lead to a program that is no child and has no towtank."""

        def make_pipe(original: Function, *args: Any, **kwargs: Any) -> Any:
            ends = original(*args, **kwargs)
            _pipe_ends.update(ends)
            return ends

        def send(original: Function, connection: Any, obj: Any) -> Any:
            return original(connection, self.wrap_message(obj) if connection in _pipe_ends else obj)

        patches.wrap(module, "Pipe", around(make_pipe))
        patches.wrap(module, "_ConnectionBase.send", around(send))


def rewrite_imported_code(patches: Patches, rewrite: Callable[[CodeType], CodeType]) -> None:
    """For the code of each module that is imported from source from now on."""

    def get_code(original: Function, *args: Any, **kwargs: Any) -> Any:
        code = original(*args, **kwargs)
        return code and rewrite(code)

    patches.wrap(importlib.machinery, "SourceFileLoader.get_code", around(get_code))


def rewrite_live_functions(patches: Patches, rewrite: Callable[[CodeType, FunctionType], CodeType]) -> None:
    for thing in gc.get_objects():
        if type(thing) is FunctionType:
            code = rewrite(thing.__code__, thing)
            if code is not thing.__code__:
                patches.on_undo.add(partial(setattr, thing, "__code__", thing.__code__))
                thing.__code__ = code
