"""The values and objects of the data-flow analysis: what each may be, may hold, and may be made from."""

import ast
import enum
import functools
import inspect
import linecache
import threading
import types
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct, field

from towtank.drivers.shared_state.snapshot import LRU_CACHE
from towtank.runtime.objects import Ownership

MISSING: Any = object()
CONTAINERS = (dict, list, set, deque, tuple)
Value = frozenset[Any]
"""Of `Mark`, `Ref`, `Place`, `Fetch` and `Function`."""
NOTHING: Value = frozenset()
IDS = ("session_id", "user_id")
MAX_STEPS = 1_500_000
"""About two seconds' work."""
MAX_ITEMS = 64
"""Of a live container's items, so many stand for all."""
_ATOMS = (str, int, float, bytes, type(None))


class Mark(enum.Enum):
    """What a value is made from."""

    INPUT = enum.auto()
    CHOSEN = enum.auto()
    """It depends on the input, but different inputs may give the same."""
    SESSION = enum.auto()
    """It holds an id that no other trial has."""


class Key(enum.Enum):
    """A stand-in for an attribute's name or an item's key that is not a constant."""

    ALL = enum.auto()
    COMPUTED = enum.auto()
    SESSION = enum.auto()


class Node(Struct, eq=False):
    """An object: one that is live, or all that one expression makes."""

    name: str = ""
    live: Any = MISSING
    kind: type | None = None
    """Its class, if that is the user's."""
    fields: dict[Any, "Value"] = field(default_factory=dict)
    assigned: set[Any] = field(default_factory=set)
    is_part: bool = False
    """It stands for whatever an object of unknown content holds."""


class Ref(NamedTuple):
    """A reference to an object."""

    node: Node
    is_shared: bool
    """It was reached from what all trials start with."""


class Place(NamedTuple):
    """An attribute or item. In a value, it says that the value depends on what the agent wrote there."""

    node: Node
    key: Any
    only_decides: bool = False
    """It was read in a condition."""


class Fetch(NamedTuple):
    """A call of a library or a tool. In a value, it says that the value depends on that call."""

    site: ast.AST
    is_tool: bool


class Function(NamedTuple):
    """A function of the user's, with the arguments that are bound to it."""

    tree: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    live: Any
    """The function itself, or the one that it is nested in."""
    outer: "Scope | None"
    bound: tuple["Value", ...] = ()


INPUT, SESSION = frozenset({Mark.INPUT}), frozenset({Mark.SESSION})


class Scope(Struct, eq=False):
    """One way of calling one function."""

    function: Function
    names: dict[str, Value] = field(default_factory=dict)
    result: Value = NOTHING
    conditions: Value = NOTHING
    """What decides whether the present statement runs."""
    inherited: Value = NOTHING
    """What decides whether the function is called."""
    test: Value = NOTHING
    """The innermost of the conditions."""
    tested: Value = NOTHING
    """What any condition so far has read."""
    branch: ast.AST | None = None
    done_in_pass: int = 0
    calls_out: bool = False


class Write(Struct, eq=False):
    """All that one statement may write to one shared place."""

    place: Place
    site: ast.AST
    scope: Scope
    branch: ast.AST | None
    how: str
    """`set`, `add`, `remove`, `default` for `setdefault`, or `memo` for `functools.cache`."""
    value: Value = NOTHING
    key: Value = NOTHING
    conditions: Value = NOTHING
    test: Value = NOTHING
    tested: Value = NOTHING
    was_looked_up: bool = False
    fetches: Value = NOTHING
    """Those that made the value and not the key."""


def only(kind: type, value: Value) -> list[Any]:
    return [item for item in value if type(item) is kind]


def union(values: Iterable[Value]) -> Value:
    return NOTHING.union(*values)


def causes_in(value: Value) -> Value:
    return frozenset(item for item in value if type(item) not in (Ref, Function))


def vague(value: Value) -> Value:
    """For what a value only decides or contributes to."""
    others = (Mark.CHOSEN if item is Mark.INPUT else item for item in causes_in(value) - SESSION)
    return frozenset(Place(item.node, item.key, True) if type(item) is Place else item for item in others)


def name_of(place: Place) -> str:
    node, key, _ = place
    is_namespace = isinstance(node.live, dict) and not any(mark in node.name for mark in ".[ ")
    if isinstance(key, str) and (is_namespace or not isinstance(node.live, CONTAINERS)):
        return f"{node.name}.{key}"
    return node.name


@functools.lru_cache(maxsize=256)
def _definitions(source: str) -> dict[tuple[int, str], Any]:
    """By first line and name, as a code object has them."""
    found: dict[tuple[int, str], Any] = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                found[min(part.lineno for part in (node, *node.decorator_list)), node.name] = node
            elif isinstance(node, ast.Lambda):
                found.setdefault((node.lineno, "<lambda>"), node)
    return found


class Heap:
    """What each object may hold, and every write to one that trials share."""

    def __init__(self, roots: Sequence[object]) -> None:
        self.writes: dict[tuple[ast.AST, Place], Write] = {}
        self.texts: set[str] = set()
        """The strings that the code holds."""
        self._sources: dict[str, str] = {}
        self._ownership = Ownership(roots)
        self._nodes: dict[Any, Node] = {}
        self._written: set[Node] = set()
        self._looked_up: set[Node] = set()
        self._steps = 0
        self._has_grown = True

    def _call(self, callee: Value, args: list[Value], named: dict[str, Value], site: ast.AST, scope: Scope) -> Value:
        """Reading a property or a `defaultdict` calls a function."""
        raise NotImplementedError

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TimeoutError

    def _wrap(self, live: Any, name: str) -> Value:
        kind = type(live)
        self._spend(1)
        if kind is str:
            self.texts.add(live)
        if live is MISSING or issubclass(kind, _ATOMS):
            return NOTHING
        if kind is types.MethodType:
            owner = self._wrap(live.__self__, type(live.__self__).__name__)
            return self._bind(self._wrap(live.__func__, name), owner)
        if kind is functools.partial:
            held = self._bind(self._wrap(live.func, name), *(self._wrap(each, name) for each in live.args))
            keywords = {key: self._wrap(each, key) for key, each in live.keywords.items()}
            return self._with_defaults(held, keywords)
        if kind is types.FunctionType and self._ownership.owns(live):
            code = live.__code__
            if code.co_filename not in self._sources:
                linecache.checkcache(code.co_filename)
                self._sources[code.co_filename] = "".join(linecache.getlines(code.co_filename, live.__globals__))
            if tree := _definitions(self._sources[code.co_filename]).get((code.co_firstlineno, code.co_name)):
                return frozenset({Function(tree, live, None)})
        wrapped = vars(live).get("__wrapped__") if kind is types.FunctionType else None
        inner = only(Function, self._wrap(wrapped, name)) if wrapped else ()
        if inner:
            return frozenset(inner)
        if id(live) not in self._nodes:
            if issubclass(kind, type | types.ModuleType):
                name = live.__name__
            self._nodes[id(live)] = Node(name, live, kind if self._ownership.owns(kind) else None)
        return frozenset({Ref(self._nodes[id(live)], not issubclass(kind, threading.local))})

    def _bind(self, callee: Value, *arguments: Value) -> Value:
        functions = only(Function, callee)
        bound = frozenset(each._replace(bound=(*each.bound, *arguments)) for each in functions)
        # A library's method leaves its object, and a cached one needs it later.
        others = callee.difference(functions)
        is_cached = any(type(ref.node.live) is LRU_CACHE for ref in only(Ref, others))
        if is_cached:
            for ref in only(Ref, others):
                self._grow(ref.node, "__self__", union(arguments))
        return bound | others | (NOTHING if bound or is_cached else union(arguments))

    def _with_defaults(self, callee: Value, keywords: dict[str, Value]) -> Value:
        for function in only(Function, callee):
            for name, value in keywords.items():
                self._grow(self._made(function.tree).node, name, value)
        return callee

    def _made(self, site: Any, kind: type | None = None) -> Ref:
        if (site, kind) not in self._nodes:
            self._nodes[site, kind] = Node(kind.__name__ if kind else "", kind=kind)
        return Ref(self._nodes[site, kind], False)

    def _holding(self, site: Any, items: Value) -> Value:
        made = self._made(site)
        self._grow(made.node, Key.ALL, items)
        return frozenset({made})

    def _grow(self, node: Node, key: Any, value: Value) -> None:
        self._spend(1 + len(value) // 16)
        if key not in node.fields or not value <= node.fields[key]:
            node.fields[key] = node.fields.get(key, NOTHING) | value
            self._has_grown |= bool(self._written)

    def _is_library(self, node: Node) -> bool:
        live = node.live
        if live is MISSING or node.kind or issubclass(type(live), (*CONTAINERS, types.SimpleNamespace, types.CellType)):
            return False
        return not (issubclass(type(live), type | types.ModuleType) and self._ownership.owns(live))

    def _live_items(self, node: Node, key: Any) -> Value:
        live = node.live
        if node.kind and live is not MISSING and not issubclass(type(live), (type, *CONTAINERS)):
            # Iterating over an object, or printing it, may show any of its attributes.
            held = list(getattr(live, "__dict__", {}).items()) if key is not Key.SESSION else []
            return union(self._wrap(each, f"{node.name}.{name}") for name, each in held if type(each) in CONTAINERS)
        if not issubclass(type(live), CONTAINERS) or key is Key.SESSION:
            return NOTHING
        if isinstance(live, dict) and not isinstance(key, Key):
            return self._wrap(dict.get(live, key), f"{node.name}[{key!r}]")
        items = list(islice(dict.values(live) if isinstance(live, dict) else live, MAX_ITEMS))
        return union(self._wrap(item, f"{node.name}[…]") for item in items)

    def _stored(self, ref: Ref, key: Any) -> Value:
        """What the agent's code may have put there."""
        node = ref.node
        if key is Key.SESSION:
            return node.fields.get(key, NOTHING) | (NOTHING if ref.is_shared else node.fields.get(Key.ALL, NOTHING))
        if isinstance(key, Key):
            value = union(node.fields.values())
        else:
            value = union(node.fields.get(each, NOTHING) for each in (key, Key.ALL, Key.COMPUTED))
        self._spend(2 + len(value) // 2)
        if not ref.is_shared:
            return value
        value = frozenset(Ref(item.node, True) if type(item) is Ref else item for item in value)
        return value | {Place(node, key)} if node in self._written else value

    def _or_part(self, ref: Ref, key: Any, found: Value) -> Value:
        """An object that no assignment shows, as in parsed JSON or a `defaultdict`, can still be changed."""
        node = ref.node
        if only(Ref, found) or only(Function, found) or not (node.live is MISSING or type(node.live) is defaultdict):
            return found
        part = node if node.is_part else self._made((node, key)).node
        part.is_part, part.name = True, part.name or node.name
        self._grow(node, key, frozenset({Ref(part, False)}))
        return found | {Ref(part, ref.is_shared and key is not Key.SESSION)}

    def _items(self, value: Value, key: Any = Key.ALL) -> Value:
        found = causes_in(value)
        for ref in only(Ref, value):
            found |= self._or_part(ref, key, self._stored(ref, key) | self._live_items(ref.node, key))
        return found

    def _contents(self, value: Value, *, of_objects: bool = True) -> Value:
        """The causes of a value and of all that it holds."""
        found, waiting = set(value), only(Ref, value)
        while waiting:
            ref = waiting.pop()
            if issubclass(type(ref.node.live), type | types.ModuleType) or (ref.node.kind and not of_objects):
                continue
            held = (self._stored(ref, Key.ALL) | self._live_items(ref.node, Key.ALL)) - found
            found |= held
            waiting += only(Ref, held)
        return causes_in(frozenset(found))

    def _attribute(self, value: Value, name: str, site: ast.AST, scope: Scope) -> Value:
        found = causes_in(value)
        for function in only(Function, value):
            if not function.outer:
                found |= self._named(vars(function.live), name, function.live.__name__)
        for ref in only(Ref, value):
            node, live = ref.node, ref.node.live
            if issubclass(type(live), types.ModuleType) and not self._is_library(node):
                found |= self._named(vars(live), name, live.__name__)
                continue
            stored = self._stored(ref, name)
            kind = live if issubclass(type(live), type) else node.kind
            own = MISSING if live is MISSING or live is kind else inspect.getattr_static(live, name, MISSING)
            if type(own) is types.MemberDescriptorType:
                own = getattr(live, name, None)
            if kind and own is inspect.getattr_static(kind, name, MISSING):
                own = MISSING
            if self._is_library(node) and not issubclass(type(live), types.ModuleType):
                # Its methods and properties are the library's affair, so the object itself stands for them.
                is_data = own is not MISSING and not hasattr(type(own), "__get__")
                found |= stored | (self._wrap(own, f"{node.name}.{name}") if is_data else {ref})
            elif own is not MISSING:
                found |= stored | self._wrap(own, f"{node.name}.{name}")
            elif kind and not (live is MISSING and name in node.assigned):
                found |= self._or_part(ref, name, stored | self._inherited(ref, kind.__mro__, name, site, scope))
            else:
                found |= self._or_part(ref, name, stored) | ({ref} if self._is_library(node) else NOTHING)
        return found

    def _inherited(self, ref: Ref, bases: Sequence[type], name: str, site: ast.AST, scope: Scope) -> Value:
        this = frozenset({ref})
        kind = self._wrap(ref.node.kind, "") if ref.node.kind and not isinstance(ref.node.live, type) else this
        if name == "__class__":
            return kind
        found = union(self._stored(each, name) for each in only(Ref, kind))
        for base in bases:
            if name not in vars(base):
                continue
            member = vars(base)[name]
            if not self._ownership.owns(base):
                return found | (this if callable(member) else NOTHING)
            if isinstance(member, staticmethod):
                return self._wrap(member.__func__, name)
            if isinstance(member, classmethod):
                return self._bind(self._wrap(member.__func__, name), kind)
            if isinstance(member, property | functools.cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                result = self._call(self._wrap(getter, name), [this], {}, site, scope)
                if isinstance(member, functools.cached_property):
                    self._grow(ref.node, name, result)
                return result
            value = self._wrap(member, f"{base.__name__}.{name}")
            if type(member) in (types.FunctionType, LRU_CACHE):
                return value if kind is this else self._bind(value, this)
            (owner,) = self._wrap(base, "")
            return found | self._stored(owner, name) | value
        return found

    def _namespace(self, names: dict[str, Any], owner: str) -> Ref:
        (ref,) = self._wrap(names, owner)
        return ref  # type: ignore[no-any-return]

    def _named(self, names: dict[str, Any], name: str, owner: str) -> Value:
        return self._stored(self._namespace(names, owner), name) | self._wrap(names.get(name), f"{owner}.{name}")

    def _home(self, name: str, scope: Scope) -> tuple[Ref, Any]:
        """Where a name lives that is not a function's own, and what it holds now."""
        live = scope.function.live
        if name in live.__code__.co_freevars:
            cell = live.__closure__[live.__code__.co_freevars.index(name)]
            (ref,) = self._wrap(cell, live.__qualname__.partition(".<locals>")[0])
            with suppress(ValueError):
                return ref, cell.cell_contents
            return ref, None
        held = live.__globals__.get(name, live.__builtins__.get(name))
        return self._namespace(live.__globals__, live.__globals__.get("__name__", "")), held

    def _look_up(self, holder: Value, key: Any, causes: Value, site: ast.AST, scope: Scope) -> Value:
        for ref in only(Ref, holder):
            self._looked_up.add(ref.node)
            if type(ref.node.live) is defaultdict and isinstance(key, Key):
                made = self._call(self._wrap(ref.node.live.default_factory, ""), [], {}, site, scope)
                self._grow(ref.node, key, made)
                if key is Key.SESSION:
                    self._write(frozenset({ref}), key, made, "default", site, scope, causes)
        # A piece of the input no longer tells one input from another.
        piece = {Mark.CHOSEN} if Mark.INPUT in holder else NOTHING
        return self._items(holder, key) | vague(causes) | piece

    def _write(
        self, holder: Value, key: Any, value: Value, how: str, site: ast.AST, scope: Scope, causes: Value = NOTHING
    ) -> None:
        for function in only(Function, holder):
            if not function.outer:
                holder |= {self._namespace(vars(function.live), function.live.__name__)}
        for ref in only(Ref, holder):
            node = ref.node
            if issubclass(type(node.live), types.ModuleType) and not self._is_library(node):
                node = self._namespace(vars(node.live), node.name).node
            node.assigned.add(key)
            if ref.is_shared:
                self._has_grown |= node not in self._written
                self._written.add(node)
                place, content = Place(node, key), self._contents(value)
                write = self.writes.setdefault((site, place), Write(place, site, scope, scope.branch, how))
                write.value, write.key = write.value | content, write.key | causes
                write.conditions |= scope.conditions | scope.inherited
                write.test, write.tested = write.test | scope.test, write.tested | scope.tested
                write.was_looked_up |= node in self._looked_up
                write.fetches |= {each for each in only(Fetch, content) if each.is_tool or each not in causes}
                for made in only(Ref, value):
                    made.node.name = made.node.name or name_of(place)
            self._grow(node, key, value if ref.is_shared else value | scope.conditions)
