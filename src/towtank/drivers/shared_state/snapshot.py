"""The state that an agent keeps in its own modules and objects, saved so that it can be put back in place."""

import asyncio
import functools
import sys
import threading
import types
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from towtank.core.errors import CannotTest
from towtank.core.shape import per_type
from towtank.drivers.in_process.adapters import framework_adapter
from towtank.runtime.frameworks import frameworks_of
from towtank.runtime.objects import MAX_OBJECTS, Ownership

LRU_CACHE = type(functools.cache(id))
_LOCK, _RLOCK = type(threading.Lock()), type(threading.RLock())
_ATOMS = frozenset((str, int, float, bool, bytes, type(None)))
_SEMAPHORES = (threading.Semaphore, asyncio.Semaphore)


class Snapshot:
    """A saved state of the user's modules, classes, objects and closures, their containers, and frameworks' agents.

    Other libraries' objects, such as clients and database connections, are left as they are. So is what `keep`
    names: an object's `id` with one of its attributes or keys, or with None for all of it.
    """

    def __init__(self, roots: Iterable[object], keep: Collection[tuple[int, Any]] = ()) -> None:
        self._kept: dict[int, set[Any]] = defaultdict(set)
        for owner, key in keep:
            self._kept[owner].add(key)
        self._roots = roots = list(roots)
        self._ownership = Ownership(roots)
        self._owns_class = per_type(self._ownership.owns)
        self._undo: list[Callable[[], object]] = []
        self._locks: list[Any] = []
        self._held: list[Any] = []
        self._permits: dict[int, int] = {}
        self._fresh: dict[int, Any] = {}
        seen: dict[int, object] = {id(sys.modules): sys.modules}
        waiting = deque(roots)
        while waiting and len(seen) < MAX_OBJECTS:
            thing = waiting.popleft()
            if type(thing) not in _ATOMS and id(thing) not in seen:
                seen[id(thing)] = thing
                waiting.extend(self._save(thing))
        self.reached: Iterable[object] = seen.values()
        """All that the user's objects hold, saved or not."""

    def break_locks(self) -> None:
        """Lets deadlocked threads go on, to fail at their next call. Any thread may call this."""
        # Looked for anew, since the agent may have made them during the trial.
        for lock in Snapshot(self._roots)._held:
            if type(lock) is _LOCK and lock not in self._held:
                with suppress(RuntimeError):
                    lock.release()

    def restore(self) -> None:
        """A lock that is still held stays with the thread that has it, and the agent gets a new one."""
        replacements = {id(lock): self._replacement(lock) for lock in self._locks}
        self._fresh = {key: new for key, new in replacements.items() if new}
        for undo in self._undo:
            undo()

    def _now(self, value: Any) -> Any:
        return self._fresh.get(id(value), value)

    def _save(self, thing: Any) -> Iterable[Any]:
        """Returns what the thing holds."""
        kind = type(thing)
        if None in self._kept.get(id(thing), ()):
            return ()
        if kind in (_LOCK, _RLOCK, threading.Condition, asyncio.Lock) or issubclass(kind, _SEMAPHORES):
            if issubclass(kind, _SEMAPHORES):
                self._permits[id(thing)] = thing._value
            (self._held if self._replacement(thing) else self._locks).append(thing)
            return ()
        if kind is threading.Event:
            self._undo.append(thing.set if thing.is_set() else thing.clear)
            return ()
        if kind is LRU_CACHE:
            inner = thing.__wrapped__
            if not thing.cache_info().currsize and type(inner) is types.FunctionType and self._ownership.owns(inner):
                self._undo.append(thing.cache_clear)
            return (inner,)
        if kind is functools.partial:
            return thing.func, thing.args, thing.keywords
        if kind in (staticmethod, classmethod):
            return (thing.__func__,)
        if kind is types.MethodType:
            return thing.__self__, thing.__func__
        if kind is types.FunctionType:
            module = sys.modules.get(thing.__module__)
            own = [vars(thing), thing.__defaults__, thing.__kwdefaults__, *(thing.__closure__ or ())]
            return [module, *own] if self._ownership.owns(thing) else [vars(thing).get("__wrapped__")]
        if kind is types.CellType:
            with suppress(ValueError):
                held = thing.cell_contents
                self._undo.append(lambda: setattr(thing, "cell_contents", self._now(held)))
                return (held,)
            return ()
        if issubclass(kind, types.ModuleType | type):
            bases = thing.__bases__ if issubclass(kind, type) else ()
            return (*self._save_names(thing), *bases) if self._ownership.owns(thing) else ()
        if kind is dict and type(thing.get("__name__")) is str:
            module = sys.modules.get(thing["__name__"])
            if getattr(module, "__dict__", None) is thing:
                return (module,)
        if issubclass(kind, dict | list | set | deque | tuple):
            return *self._save_items(thing), getattr(thing, "__dict__", None) if self._owns_class(kind) else None
        if self._save_conversation(thing):
            return ()
        if self._owns_class(kind) or kind is types.SimpleNamespace:
            return kind, getattr(thing, "__dict__", None), *self._save_slots(thing)
        return ()

    def _save_items(self, container: Any) -> Iterable[Any]:
        if isinstance(container, tuple):
            return container
        is_mapping = isinstance(container, dict)
        keys, values = (list(container), list(container.values())) if is_mapping else ([], list(container))
        kept = self._kept.get(id(container), ()) if is_mapping else ()

        def undo() -> None:
            wanted = list(map(self._now, values))
            present = list(container.values() if is_mapping else container)
            is_same = len(present) == len(wanted) and all(a is b for a, b in zip(present, wanted, strict=True))
            if is_same and (not is_mapping or list(container) == keys):
                return
            staying = {key: container[key] for key in kept if key in container}
            container.clear()
            if is_mapping:
                for key, value in (*zip(keys, wanted, strict=True), *staying.items()):
                    container[key] = value
            else:
                (container.update if isinstance(container, set) else container.extend)(wanted)

        self._undo.append(undo)
        return values

    def _save_names(self, owner: Any) -> Iterable[Any]:
        saved = {name: value for name, value in list(vars(owner).items()) if not name.startswith("__")}
        kept = {*self._kept.get(id(owner), ()), *self._kept.get(id(vars(owner)), ())}

        def undo() -> None:
            for name, value in list(vars(owner).items()):
                # A package gains a name for each of its modules that is imported.
                if not (name in saved or name in kept or name.startswith("__") or isinstance(value, types.ModuleType)):
                    delattr(owner, name)
            for name, value in saved.items():
                if name not in kept and vars(owner).get(name) is not self._now(value):
                    setattr(owner, name, self._now(value))

        self._undo.append(undo)
        return saved.values()

    def _save_slots(self, thing: Any) -> Iterable[Any]:
        members = (member for base in type(thing).__mro__ for member in vars(base).values())
        slots = [member for member in members if type(member) is types.MemberDescriptorType]
        saved = []
        for slot in (slot for slot in slots if self._ownership.owns(slot.__objclass__)):
            with suppress(AttributeError):
                saved.append((slot, slot.__get__(thing)))

        def undo() -> None:
            for slot, value in saved:
                slot.__set__(thing, self._now(value))

        self._undo.append(undo)
        return [value for _, value in saved]

    def _save_conversation(self, thing: Any) -> bool:
        """For a framework's agent that holds its conversation."""
        if not any(framework.agents_hold_conversation for framework in frameworks_of(type(thing))):
            return False
        with suppress(CannotTest):
            adapter = framework_adapter(thing)
            untouched = adapter.for_one_session(thing) if adapter else thing
            if adapter and untouched is not thing:
                self._undo.append(lambda: vars(thing).update(vars(adapter.for_one_session(untouched))))
                return True
        return False

    def _replacement(self, lock: Any) -> Any:
        """None if the lock is free."""
        if isinstance(lock, _SEMAPHORES):
            return None if lock._value == self._permits[id(lock)] else type(lock)(self._permits[id(lock)])
        if isinstance(lock, asyncio.Lock):
            return asyncio.Lock() if lock.locked() else None
        if lock.acquire(blocking=False):
            lock.release()
            return None
        return {_LOCK: threading.Lock, _RLOCK: threading.RLock}.get(type(lock), threading.Condition)()
