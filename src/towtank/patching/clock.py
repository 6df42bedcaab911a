"""Patches of `time`, `datetime` and `asyncio.sleep`, through which each caller may see a time of its own.

time-machine cannot serve: it moves one clock for the whole process, where trials with different days run side by
side, and where the code that signs requests or keeps timers must go on reading the real time.
"""

import asyncio
import datetime
import functools
import gc
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.patching.patches import Patches

Offset = Callable[[FrameType], float]
"""The seconds to add for the code in this frame."""
SkipsSleep = Callable[[Any, bool], float]
"""Gets a sleep's length and whether it is async. Returns how much of it need not be waited for."""


def patch_clocks(
    patches: Patches, elapsed: Offset, timestamp: Offset, skips: SkipsSleep, exempt: Collection[str]
) -> None:
    """`elapsed` moves `monotonic` and `perf_counter`. The `exempt` packages keep what they have imported."""
    modules = _modules_outside(exempt)
    for name, offset in (("time", timestamp), ("monotonic", elapsed), ("perf_counter", elapsed)):
        _wrap_copies(patches, time, name, functools.partial(_Clock, offset), modules)
        _wrap_copies(patches, time, f"{name}_ns", functools.partial(_NanosecondClock, offset), modules)
    _wrap_copies(patches, time, "sleep", functools.partial(_Sleep, skips), modules)
    async_sleep = functools.partial(_async_sleep, skips)
    _wrap_copies(patches, asyncio, "sleep", async_sleep, modules)
    _wrap_copies(patches, asyncio, "timeout_at", functools.partial(_taking_deadline, elapsed, 0), modules)
    for method in ("BaseEventLoop.call_at", "Timeout.reschedule"):
        patches.wrap(asyncio, method, functools.partial(_taking_deadline, elapsed, 1))

    def patch_anyio(patches: Patches, backend: ModuleType) -> None:
        # Imported after the patch, it already holds the replacement, which passes calls on once the run is over.
        if getattr(backend, "sleep", asyncio.sleep) is not asyncio.sleep:
            patches.wrap(backend, "sleep", async_sleep)

    patches.on_import("anyio._backends._asyncio", patch_anyio)


def patch_calendar(patches: Patches, shift: Offset, exempt: Collection[str]) -> None:
    """Moves all that tells the date, but for `time.time`, which `patch_clocks` has."""
    readers: list[tuple[type, str, Callable[..., Any]]] = [
        (datetime.date, "today", lambda cls, now: cls.fromtimestamp(now)),
        (datetime.datetime, "now", lambda cls, now, *args, **kwargs: cls.fromtimestamp(now, *args, **kwargs)),
        (datetime.datetime, "utcnow", lambda cls, now: cls.fromtimestamp(now, datetime.UTC).replace(tzinfo=None)),
    ]
    for owner, name, read in readers:
        real = vars(owner)[name]
        _set_on_builtin(owner, name, classmethod(_shifted_method(shift, real, read)))
        patches.on_undo.add(functools.partial(_set_on_builtin, owner, name, real))
    modules = _modules_outside(exempt)
    for name in ("localtime", "gmtime", "ctime", "asctime", "strftime"):
        _wrap_copies(patches, time, name, functools.partial(_DateFunction, shift), modules)


def _modules_outside(packages: Collection[str]) -> list[ModuleType]:
    loaded = list(sys.modules.items())
    return [module for name, module in loaded if type(module) is ModuleType and name.partition(".")[0] not in packages]


def _wrap_copies(
    patches: Patches, home: ModuleType, name: str, make: Callable[[Any], Any], modules: list[ModuleType]
) -> None:
    """`from time import sleep` has left copies in the modules that are loaded."""
    real = getattr(home, name)
    for module in (home, *(module for module in modules if vars(module).get(name) is real)):
        patches.wrap(module, name, make)


def _set_on_builtin(owner: type, name: str, value: Any) -> None:
    """A subclass in place of `datetime` would miss every copy of the name, and upset whatever compares types."""
    import ctypes

    with suppress(AttributeError, TypeError, ValueError):
        (attributes,) = gc.get_referents(vars(owner))
        modified = ctypes.pythonapi.PyType_Modified
        # The interpreter's caches may point at the old value until they are told.
        old, attributes[name] = attributes[name], value
        modified(ctypes.py_object(owner))
        del old
    if vars(owner)[name] is not value:
        raise InputError(msg("clock_not_patchable", "an agent's clock cannot be moved on this Python. Use CPython."))


def _for_caller(offset: Offset) -> float:
    """For the code that called the hook, if Python code did."""
    caller = sys._getframe(1).f_back
    return offset(caller) if caller else 0.0


def _shifted_method(shift: Offset, real: Any, read: Callable[..., Any]) -> Callable[..., Any]:
    def method(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if seconds := _for_caller(shift):
            return read(cls, time.time() + seconds, *args, **kwargs)
        return real.__get__(None, cls)(*args, **kwargs)

    method.__name__, method.__doc__ = real.__name__, real.__doc__
    return method


def _async_sleep(skips: SkipsSleep, real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    async def sleep(delay: float, result: Any = None) -> Any:
        skipped = skips(delay, True)
        return await real(delay - skipped if skipped else delay, result)

    return sleep


def _taking_deadline(offset: Offset, place: int, real: Callable[..., Any]) -> Callable[..., Any]:
    """The argument `when`, at this place, is on the caller's clock. The loop needs it on the real one."""

    @functools.wraps(real)
    def hook(*args: Any, **kwargs: Any) -> Any:
        if seconds := _for_caller(offset):
            when = kwargs.pop("when") if "when" in kwargs else args[place]
            args = (*args[:place], when and when - seconds, *args[place + 1 :])
        return real(*args, **kwargs)

    return hook


class _BuiltinHook:
    """A hook on a built-in function. Like that, and unlike a `def`, it does not become a method in a class's body."""

    def __init__(self, ask: Callable[..., Any], real: Callable[..., Any]) -> None:
        self._ask, self._real = ask, real
        self.__name__, self.__doc__, self.__wrapped__ = real.__name__, real.__doc__, real


class _Sleep(_BuiltinHook):
    """`time.sleep`."""

    def __call__(self, seconds: float, /) -> None:
        skipped = self._ask(seconds, False)
        self._real(seconds - skipped if skipped else seconds)


class _Clock(_BuiltinHook):
    """A function of `time` that gives seconds."""

    def __call__(self) -> Any:
        return self._real() + _for_caller(self._ask)


class _NanosecondClock(_BuiltinHook):
    """A function of `time` that gives whole nanoseconds."""

    def __call__(self) -> Any:
        return self._real() + round(_for_caller(self._ask) * 1e9)


class _DateFunction(_BuiltinHook):
    """A function of `time` whose last argument is now unless given."""

    def __call__(self, *args: Any) -> Any:
        required = 1 if self.__name__ == "strftime" else 0
        means_now = len(args) >= required and args[required:] in ((), (None,))
        seconds = _for_caller(self._ask) if means_now else 0.0
        if seconds:
            now = time.time() + seconds
            args = (*args[:required], time.localtime(now) if self.__name__ in ("strftime", "asctime") else now)
        return self._real(*args)
