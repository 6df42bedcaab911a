"""A data-flow analysis of an agent's source: which shared objects it writes, and which of those reach its output.

It is an abstract interpreter over the live objects that the agent starts with. It runs none of the agent's code.
"""

import ast
import functools
import inspect
import sys
import types
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import resolve_name
from typing import Any

from towtank.core.agent import EntryPoint
from towtank.drivers.in_process.function import conversation_parameters
from towtank.drivers.shared_state.heap import (
    CONTAINERS,
    IDS,
    INPUT,
    MISSING,
    NOTHING,
    SESSION,
    Fetch,
    Function,
    Heap,
    Key,
    Mark,
    Node,
    Place,
    Ref,
    Scope,
    Value,
    causes_in,
    only,
    union,
    vague,
)
from towtank.drivers.shared_state.snapshot import LRU_CACHE
from towtank.runtime.objects import reachable

MAX_PASSES = 6
MAX_CONTEXTS = 6
"""A function called in more ways than this is analysed once for all the rest."""
_OUTWARD_STANDARD_MODULES = {"urllib", "http", "socket", "subprocess", "sqlite3"}
_ADDING = {"append", "appendleft", "add", "insert", "extend", "extendleft", "update"}
_REMOVING = {"pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate", "move_to_end"}
_PLAIN_METHODS = {name for kind in (str, bytes, *CONTAINERS) for name in dir(kind)} | _REMOVING


class DataFlow(Heap):
    """The interpreter of calls, expressions and statements. `follow` fills in `writes` and `output`."""

    is_complete = False

    def __init__(self, roots: Sequence[object], tools: Collection[str]) -> None:
        super().__init__(roots)
        self.output: set[Any] = set()
        """What a reply, a tool or a library is given, or what decides that it is."""
        self.given: dict[ast.AST, Value] = defaultdict(frozenset)
        """The arguments of each `Fetch`."""
        self._tools = tools
        self._scopes: dict[Function, dict[Any, Scope]] = defaultdict(dict)
        self._callbacks: dict[Node, Value] = {}
        self._pass = 0

    def follow(self, entries: Iterable[EntryPoint]) -> None:
        top = Scope(Function(ast.Lambda(), None, None))  # type: ignore[call-arg]
        calls = [(ast.Pass(), *entry) for entry in entries]
        # Besides being too large, an agent may hold proxies that raise anything when they are looked at.
        with suppress(Exception):
            while self._has_grown and self._pass < MAX_PASSES:
                self._pass, self._has_grown = self._pass + 1, False
                self._looked_up.clear()
                for site, target, is_factory, method in calls:
                    agent = self._wrap(target, getattr(target, "__name__", "the agent"))
                    if is_factory:
                        agent = self._call(agent, [], dict.fromkeys(IDS, SESSION), site, top)
                        agent |= self._items(agent)
                    if method:
                        agent |= self._attribute(agent, method, site, top)
                    # Asking any other object for its signature could run its code.
                    is_function = type(target) in (types.FunctionType, types.MethodType)
                    ids = [*IDS, *conversation_parameters(target)] if is_function else IDS
                    reply = self._call(agent, [], {"": INPUT, **dict.fromkeys(ids, SESSION)}, site, top)
                    self.output |= self._contents(reply)
            self.is_complete = True

    # Calls: into the agent's own functions, into Python's, and out to libraries

    def _call(self, callee: Value, args: list[Value], named: dict[str, Value], site: ast.AST, scope: Scope) -> Value:
        """In `named`, the empty name has what goes to any parameter that nothing else fills."""
        result, unknown = vague(callee) if only(Function, callee) else causes_in(callee), []
        for function in only(Function, callee):
            result |= self._enter(function, args, named, scope)
            if getattr(function.tree, "name", "") in self._tools:
                result |= self._fetch(site, [*args, *named.values()], scope, is_tool=True)
        for ref in only(Ref, callee):
            live, this = ref.node.live, frozenset({ref})
            if type(live) is LRU_CACHE:
                result |= self._memoized(ref, args, named, site, scope)
            elif issubclass(type(live), type) and self._ownership.owns(live):
                result |= self._construct(live, args, named, site, scope)
            elif ref.node.kind and only(Function, method := self._attribute(this, "__call__", site, scope)):
                result |= self._call(frozenset(only(Function, method)), args, named, site, scope)
            else:
                unknown.append(ref)
        given = [*args, *named.values()]
        if any(self._is_outward(ref.node) for ref in unknown) or (only(Fetch, callee) and not only(Function, callee)):
            return result | self._library_call(callee, given, site, scope)
        if unknown or not (only(Function, callee) or only(Ref, callee)):
            result |= self._standard_call(args, named, site, scope)
        return result

    def _is_outward(self, node: Node) -> bool:
        """Whether what it is given may reach a model, a tool or a service."""
        if node.kind:
            return any(self._is_outward_module(base) for base in node.kind.__mro__ if not self._ownership.owns(base))
        return self._is_library(node) and self._is_outward_module(node.live)

    @staticmethod
    def _is_outward_module(live: Any) -> bool:
        if issubclass(type(live), types.ModuleType):
            name = live.__name__
        elif issubclass(type(live), type | types.FunctionType):
            name = live.__module__
        else:
            name = type(live).__module__
        package = str(name).partition(".")[0]
        return package not in sys.stdlib_module_names or package in _OUTWARD_STANDARD_MODULES

    def _fetch(self, site: ast.AST, given: list[Value], scope: Scope, *, is_tool: bool = False) -> Value:
        causes = self._contents(union(given))
        self.given[site] |= causes
        self.output |= causes | scope.conditions
        scope.calls_out = True
        return causes - SESSION | {Fetch(site, is_tool)}

    def _library_call(self, callee: Value, given: list[Value], site: ast.AST, scope: Scope) -> Value:
        """A framework may call any function of the user's that it holds or is given, with what the model chose."""
        result = self._fetch(site, [callee, *given], scope)
        held = union([frozenset(only(Ref, callee)), *given])
        for _ in range(2):
            held |= union(self._stored(ref, Key.ALL) | self._live_items(ref.node, Key.ALL) for ref in only(Ref, held))
        held |= union(self._held_functions(ref) for ref in only(Ref, held))
        chosen = frozenset({Mark.INPUT, Fetch(site, False)})
        for function in only(Function, held):
            answer = self._contents(self._enter(function, [], {"": chosen}, scope))
            self.output |= answer
            result |= answer - SESSION
        return result

    def _held_functions(self, ref: Ref) -> Value:
        node = ref.node
        if issubclass(type(node.live), type | types.ModuleType) or not self._is_outward(node):
            return NOTHING
        if node not in self._callbacks:
            found = self._methods(ref)
            for thing in reachable([node.live], self._ownership, through_globals=False, depth=12):
                kind = type(thing)
                if kind is types.MethodType or (kind is types.FunctionType and not _is_method(thing)):
                    found |= frozenset(only(Function, self._wrap(thing, "")))
                elif not issubclass(kind, type) and callable(thing) and self._ownership.owns(kind):
                    found |= union(self._methods(each) for each in only(Ref, self._wrap(thing, kind.__name__)))
            self._callbacks[node] = found
        return self._callbacks[node]

    def _methods(self, ref: Ref) -> Value:
        """Those by which a library may call an object of the user's class."""
        bases = ref.node.kind.__mro__ if ref.node.kind else ()
        inherited = {name for base in bases if not self._ownership.owns(base) for name in vars(base)} - {*vars(object)}
        members = [vars(base).get(name) for base in bases for name in (*inherited, "__call__")]
        found = union(self._wrap(member, "") for member in members if type(member) is types.FunctionType)
        return frozenset(only(Function, self._bind(found, frozenset({ref}))))

    def _standard_call(self, args: list[Value], named: dict[str, Value], site: ast.AST, scope: Scope) -> Value:
        """Python's own: it gives something made of its arguments, and may call the first function among them."""
        given = union([*args, *named.values()])
        called = site.func if isinstance(site, ast.Call) else None
        name = getattr(called, "attr", getattr(called, "id", ""))
        if name in ("uuid1", "uuid4", "token_hex", "token_urlsafe"):
            return SESSION
        if name in ("isinstance", "callable", "print"):
            return NOTHING
        if name == "type":
            return union(self._wrap(ref.node.kind, "") for ref in only(Ref, given))
        if name == "partial" and args:
            return self._with_defaults(self._bind(args[0], *args[1:]), named)
        result = self._contents(given)
        if name in ("deepcopy", "loads", "dumps", "str", "len", "join", "format"):
            return result | self._holding(site, NOTHING)
        items = self._items(given)
        for at, value in enumerate([*args, *named.values()]):
            callee = only(Function, value) + [ref for ref in only(Ref, value) if self._is_outward(ref.node)]
            if callee:
                rest = {key: each for key, each in named.items() if each is not value}
                if name in ("to_thread", "submit", "run_in_executor", "run"):
                    answer = self._call(frozenset(callee), args[at + 1 :], rest, called or site, scope)
                else:
                    answer = self._call(frozenset(callee), [], {"": result | items}, called or site, scope)
                result, items = result | answer, items | answer
                break
        if name in ("enumerate", "zip"):
            items = self._holding((site, "pair"), items)
        if name in ("next", "min", "max", "choice"):
            result |= items
        if name in ("wait_for", "create_task", "cast", "run", "gather"):
            result, items = result | given, items | given
        return result | self._holding(site, items)

    def _memoized(self, ref: Ref, args: list[Value], named: dict[str, Value], site: ast.AST, scope: Scope) -> Value:
        inner = self._wrap(ref.node.live.__wrapped__, ref.node.name)
        if "__self__" in ref.node.fields:
            inner = self._bind(inner, ref.node.fields["__self__"])
        result = self._call(inner, args, named, site, scope)
        if not only(Function, inner):
            return result
        causes = self._contents(union([*args, *named.values()]))
        key = Key.SESSION if Mark.SESSION in causes else Key.COMPUTED
        self._write(frozenset({ref}), key, result, "memo", site, scope, causes)
        return self._stored(ref, key)

    def _construct(self, kind: type, args: list[Value], named: dict[str, Value], site: ast.AST, scope: Scope) -> Value:
        made, owner = frozenset({self._made(site, kind)}), self._wrap(kind, "")
        if new := only(Function, self._attribute(owner, "__new__", site, scope)):
            made = self._call(frozenset(new), [owner, *args], named, site, scope)
        for name in ("__init__", "__post_init__"):
            if init := only(Function, self._attribute(made, name, site, scope)):
                self._call(frozenset(init), args, named, site, scope)
            elif name == "__init__":
                # A dataclass or the like.
                for key, value in (*zip(getattr(kind, "__match_args__", ()), args, strict=False), *named.items()):
                    self._write(made, key or Key.ALL, value, "set", site, scope)
        return made

    def _enter(self, function: Function, args: list[Value], named: dict[str, Value], caller: Scope) -> Value:
        names = self._parameters(function, [*function.bound, *args], named)
        self._spend(10 + sum(map(len, names.values())) // 8)
        scopes = self._scopes[function._replace(bound=())]
        conditions = caller.conditions | caller.inherited
        context: Any = (tuple(names.values()), Mark.CHOSEN in conditions, bool(only(Place, conditions)))
        if context not in scopes and len(scopes) >= MAX_CONTEXTS * self._pass:
            context = None
        scope = scopes.setdefault(context, Scope(function))
        has_news = any(not value <= scope.names.get(name, NOTHING) for name, value in names.items())
        if scope.done_in_pass != self._pass or (context is None and has_news):
            for name, value in names.items():
                scope.names[name] = value | (scope.names.get(name, NOTHING) if context is None else NOTHING)
            scope.done_in_pass, scope.inherited, scope.branch = self._pass, conditions, None
            scope.conditions = scope.test = scope.tested = NOTHING
            body = function.tree.body
            self._run(body if isinstance(body, list) else [ast.Return(body)], scope)
        if scope.calls_out:
            caller.calls_out = True
            self.output |= caller.conditions
        return scope.result

    def _parameters(self, function: Function, args: list[Value], named: dict[str, Value]) -> dict[str, Value]:
        spec, names = function.tree.args, {}
        positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        defaults = self._made(function.tree).node.fields
        if not function.outer:
            held = dict(zip(reversed(positional), reversed(function.live.__defaults__ or ()), strict=False))
            held |= function.live.__kwdefaults__ or {}
            defaults = {
                key: self._wrap(each, f"{function.live.__name__}'s {key}") for key, each in held.items()
            } | defaults
        for name in (*positional, *(each.arg for each in spec.kwonlyargs)):
            names[name] = named.get(name, named.get("", NOTHING) | defaults.get(name, NOTHING))
        names.update(zip(positional, args, strict=False))
        if spec.vararg:
            rest = union([*args[len(positional) :], named.get("", NOTHING)])
            names[spec.vararg.arg] = self._holding(spec.vararg, rest)
        if spec.kwarg:
            made = self._made(spec.kwarg)
            for key in named.keys() - names.keys():
                self._grow(made.node, key or Key.ALL, named[key])
            names[spec.kwarg.arg] = frozenset({made})
        return names

    # Calls as they are written

    def _call_written(self, tree: ast.Call, scope: Scope) -> Value:
        args: list[Value] = []
        named: dict[str, Value] = {}
        for each in tree.args:
            if isinstance(each, ast.Starred):
                named[""] = named.get("", NOTHING) | self._value(each, scope)
            else:
                args.append(self._value(each, scope))
        for keyword in tree.keywords:
            value = self._value(keyword.value, scope)
            if keyword.arg:
                named[keyword.arg] = value
                continue
            named[""] = named.get("", NOTHING) | (self._items(value) - SESSION)
            for ref in only(Ref, value):
                named |= {name: SESSION for name in IDS if Mark.SESSION in ref.node.fields.get(name, NOTHING)}
        called = tree.func
        if isinstance(called, ast.Attribute):
            return self._call_method(called, args, named, tree, scope)
        if isinstance(called, ast.Name) and called.id in ("getattr", "hasattr", "setattr") and len(args) > 1:
            key, causes = self._key(tree.args[1], scope)
            if called.id == "setattr":
                self._write(args[0], key, args[-1], "set", tree, scope, causes)
                return NOTHING
            names = [key] if isinstance(key, str) else self._public_names(args[0])
            return union([*args[2:], *(self._attribute(args[0], name, tree, scope) for name in names)])
        return self._call(self._value(called, scope), args, named, tree, scope)

    def _public_names(self, value: Value) -> list[str]:
        owners = [ref.node.kind or ref.node.live for ref in only(Ref, value) if not self._is_library(ref.node)]
        names = [name for owner in owners for name in getattr(owner, "__dict__", ())]
        names += [name for ref in only(Ref, value) for name in ref.node.fields if isinstance(name, str)]
        return [name for name in names if not name.startswith("__")]

    def _call_method(
        self, called: ast.Attribute, args: list[Value], named: dict[str, Value], tree: ast.Call, scope: Scope
    ) -> Value:
        name, owner = called.attr, called.value
        if name == "__new__" and args:
            kinds = [ref.node.live for ref in only(Ref, args[0]) if isinstance(ref.node.live, type)]
            return frozenset(self._made(tree, kind) for kind in kinds)
        if isinstance(owner, ast.Call) and isinstance(owner.func, ast.Name) and owner.func.id == "super":
            methods, after = NOTHING, self._home("__class__", scope)[1]
            for ref in only(Ref, next(iter(scope.names.values()), NOTHING)):
                if ref.node.kind and after in (bases := ref.node.kind.__mro__):
                    methods |= self._inherited(ref, bases[bases.index(after) + 1 :], name, tree, scope)
            return self._call(methods, args, named, tree, scope)
        receiver = self._value(owner, scope)
        containers = frozenset(ref for ref in only(Ref, receiver) if _has_plain_method(ref.node, name))
        objects = receiver - containers
        if name not in _PLAIN_METHODS:
            result = self._call(self._attribute(objects, name, tree, scope), args, named, tree, scope)
            # What a method of unknown code gives may be any part of its object.
            unread = frozenset(ref for ref in only(Ref, receiver) if not ref.node.kind and ref.node.live is MISSING)
            result |= self._contents(unread) | (causes_in(receiver) & {Mark.INPUT, Mark.SESSION})
            return result
        result = self._plain_method(containers | causes_in(receiver), name, args, named, tree, scope)
        if objects - causes_in(objects):
            method = self._attribute(objects - causes_in(objects), name, tree, scope)
            result |= self._call(method, args, named, tree, scope)
        return result

    def _plain_method(
        self, holder: Value, name: str, args: list[Value], named: dict[str, Value], tree: ast.Call, scope: Scope
    ) -> Value:
        given = union([*args, *named.values()])
        if name in _ADDING:
            added = self._items(given) | union(named.values()) if name.startswith(("extend", "update")) else given
            # A set's members are its keys.
            key = Key.SESSION if name == "add" and Mark.SESSION in self._contents(given) else Key.ALL
            self._write(holder, key, added, "add", tree, scope)
            return NOTHING
        key, causes = Key.ALL, NOTHING
        if tree.args and name in ("get", "setdefault", "pop", "remove", "discard", "move_to_end"):
            key, causes = self._key(tree.args[0], scope)
        if name in _REMOVING:
            self._write(holder, key, NOTHING, "remove", tree, scope, causes)
        if name == "setdefault":
            self._write(holder, key, union(args[1:]), "default", tree, scope, causes)
        if name in _REMOVING or name in ("get", "setdefault"):
            return self._look_up(holder, key, causes, tree, scope) | union(args[1:])
        if name in ("copy", "values", "items"):
            items = self._items(holder)
            return self._holding(tree, self._holding((tree, "pair"), items) if name == "items" else items)
        return self._contents(holder | given) | self._holding(tree, NOTHING)

    # Expressions

    def _key(self, tree: ast.AST, scope: Scope) -> tuple[Any, Value]:
        if isinstance(tree, ast.Constant):
            return tree.value, NOTHING
        causes = self._contents(self._value(tree, scope))
        if isinstance(tree, ast.Slice):
            return Key.ALL, causes
        return Key.SESSION if Mark.SESSION in causes else Key.COMPUTED, causes

    def _value(self, tree: ast.AST | None, scope: Scope) -> Value:
        value = self._evaluate(tree, scope)
        self._spend(1 + len(value) // 4)
        return value

    def _evaluate(self, tree: ast.AST | None, scope: Scope) -> Value:
        match tree:
            case None:
                return NOTHING
            case ast.Constant():
                return self._wrap(tree.value, "") if isinstance(tree.value, str) else NOTHING
            case ast.Name(id=name):
                if holder := _scope_with(name, scope):
                    return holder.names[name]
                home, held = self._home(name, scope)
                return self._stored(home, name) | self._wrap(held, f"{home.node.name}.{name}")
            case ast.Attribute():
                return self._attribute(self._value(tree.value, scope), tree.attr, tree, scope)
            case ast.Subscript():
                return self._look_up(self._value(tree.value, scope), *self._key(tree.slice, scope), tree, scope)
            case ast.Call():
                return self._call_written(tree, scope)
            case ast.Await():
                return self._value(tree.value, scope)
            case ast.Starred():
                return self._items(self._value(tree.value, scope))
            case ast.Lambda():
                return frozenset({Function(tree, scope.function.live, scope)})
            case ast.NamedExpr():
                value = self._value(tree.value, scope)
                self._assign(tree.target, value, tree, scope)
                return value
            case ast.Yield() | ast.YieldFrom():
                value = self._value(tree.value, scope) | scope.conditions
                scope.result |= value | self._holding(tree, value)
                return NOTHING
            case ast.BoolOp():
                value = union(self._value(each, scope) for each in tree.values)
                scope.tested |= causes_in(value)
                return value
            case ast.IfExp():
                return self._test(tree.test, scope) | self._value(tree.body, scope) | self._value(tree.orelse, scope)
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[within]):
                key, causes = self._key(tree.left, scope)
                key = Key.COMPUTED if isinstance(tree.left, ast.Constant) else key
                return vague(self._look_up(self._value(within, scope), key, causes, tree, scope))
            case ast.Compare() | ast.UnaryOp():
                return vague(self._contents(self._operands(tree, scope), of_objects=False))
            case ast.BinOp():
                value = self._operands(tree, scope)
                return causes_in(value) | (self._holding(tree, self._items(value)) if only(Ref, value) else NOTHING)
            case ast.Dict():
                made = self._made(tree)
                for key_tree, each in zip(tree.keys, tree.values, strict=True):
                    value = self._value(each, scope)
                    key, causes = self._key(key_tree, scope) if key_tree else (Key.ALL, NOTHING)
                    self._grow(made.node, key, causes | (value if key_tree else self._items(value)))
                return frozenset({made})
            case ast.Tuple() if not any(isinstance(each, ast.Starred) for each in tree.elts):
                made = self._made((tree, scope))
                for index, each in enumerate(tree.elts):
                    self._grow(made.node, index, self._value(each, scope))
                return frozenset({made})
            case ast.List() | ast.Set() | ast.Tuple():
                return self._holding(tree, self._operands(tree, scope))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                chosen = NOTHING
                for loop in tree.generators:
                    items = self._items(self._value(loop.iter, scope))
                    self._assign(loop.target, items, tree, scope)
                    chosen |= union([vague(items), *(self._test(each, scope) for each in loop.ifs)])
                return self._holding(tree, chosen | self._operands(tree, scope))
        return self._contents(self._operands(tree, scope))

    def _operands(self, tree: ast.AST, scope: Scope) -> Value:
        return union(self._value(each, scope) for each in ast.iter_child_nodes(tree) if isinstance(each, ast.expr))

    def _test(self, tree: ast.AST, scope: Scope) -> Value:
        causes = vague(self._contents(self._value(tree, scope), of_objects=False))
        scope.tested |= causes
        return causes

    # Statements

    def _assign(self, target: ast.AST, value: Value, site: ast.AST, scope: Scope, how: str = "set") -> None:
        match target:
            case ast.Name(id=name):
                is_outer = name in outer_names(scope.function.tree)
                holder = _scope_with(name, scope) if is_outer else scope
                if holder is None:
                    self._write(frozenset({self._home(name, scope)[0]}), name, value, how, site, scope)
                elif holder is scope and scope.branch is None:
                    scope.names[name] = value
                else:
                    holder.names[name] = holder.names.get(name, NOTHING) | value | scope.conditions
            case ast.Attribute():
                self._write(self._value(target.value, scope), target.attr, value, how, site, scope)
            case ast.Subscript():
                key, causes = self._key(target.slice, scope)
                self._write(self._value(target.value, scope), key, value, how, site, scope, causes)
            case ast.Tuple() | ast.List():
                for index, each in enumerate(target.elts):
                    self._assign(each, self._items(value, index), site, scope, how)
            case ast.Starred():
                self._assign(target.value, value, site, scope, how)

    @contextmanager
    def _branch(self, tree: ast.AST, conditions: Value, scope: Scope) -> Iterator[None]:
        before = scope.conditions, scope.branch, scope.test
        scope.conditions, scope.branch, scope.test = scope.conditions | conditions, tree, conditions or scope.test
        yield
        # What follows an early return depends on the condition too.
        leaves = any(isinstance(each, ast.Return | ast.Raise) for each in ast.iter_child_nodes(tree))
        scope.conditions, scope.branch, scope.test = before
        if leaves:
            scope.conditions |= conditions

    def _run(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in body:
            self._run_one(statement, scope)

    def _run_one(self, tree: ast.stmt, scope: Scope) -> None:
        match tree:
            case ast.Assign():
                value = self._value(tree.value, scope)
                for target in tree.targets:
                    self._assign(target, value, tree, scope)
            case ast.AnnAssign() if tree.value:
                self._assign(tree.target, self._value(tree.value, scope), tree, scope)
            case ast.AugAssign():
                before, added = self._value(tree.target, scope), self._value(tree.value, scope)
                lists = frozenset(ref for ref in only(Ref, before) if not ref.node.is_part)
                if only(Ref, added):
                    self._write(lists, Key.ALL, self._items(added), "add", tree, scope)
                self._assign(tree.target, before | self._contents(added), tree, scope)
            case ast.Delete():
                for target in tree.targets:
                    self._assign(target, NOTHING, tree, scope, "remove")
            case ast.Return():
                scope.result |= self._value(tree.value, scope) | scope.conditions
            case ast.Raise() | ast.Assert():
                self.output |= self._contents(self._operands(tree, scope)) | scope.conditions
                scope.calls_out = True
            case ast.If() | ast.While():
                for _ in range(2 if isinstance(tree, ast.While) else 1):
                    with self._branch(tree, self._test(tree.test, scope), scope):
                        self._run([*tree.body, *tree.orelse], scope)
            case ast.For() | ast.AsyncFor():
                items = self._items(self._value(tree.iter, scope))
                self._assign(tree.target, items, tree, scope)
                with self._branch(tree, vague(items), scope):
                    self._run([*tree.body, *tree.body, *tree.orelse], scope)
            case ast.With() | ast.AsyncWith():
                for item in tree.items:
                    value = self._value(item.context_expr, scope)
                    own = frozenset(ref for ref in only(Ref, value) if ref.node.kind)
                    for name in ("__enter__", "__aenter__"):
                        methods = frozenset(only(Function, self._attribute(own, name, tree, scope)))
                        value |= self._call(methods, [], {}, item, scope) if methods else NOTHING
                    if item.optional_vars:
                        self._assign(item.optional_vars, value, tree, scope)
                self._run(tree.body, scope)
            case ast.Try() | ast.TryStar():
                with self._branch(tree, NOTHING, scope):
                    handling = [statement for handler in tree.handlers for statement in handler.body]
                    self._run([*tree.body, *handling, *tree.orelse, *tree.finalbody], scope)
            case ast.Match():
                with self._branch(tree, self._test(tree.subject, scope), scope):
                    for part in (part for case in tree.cases for part in ast.walk(case.pattern)):
                        if isinstance(part, ast.MatchAs | ast.MatchStar) and part.name:
                            scope.names[part.name] = self._contents(self._value(tree.subject, scope))
                    self._run([statement for case in tree.cases for statement in case.body], scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                scope.names[tree.name] = frozenset({Function(tree, scope.function.live, scope)})
                for decorator in tree.decorator_list:
                    self._call(self._value(decorator, scope), [scope.names[tree.name]], {}, decorator, scope)
            case ast.Import() | ast.ImportFrom():
                self._import(tree, scope)
            case ast.Expr():
                self._value(tree.value, scope)

    def _import(self, tree: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        """A module that is not loaded yet is taken for a library."""
        for alias in tree.names:
            first = alias.name.partition(".")[0]
            name = alias.name if alias.asname else first
            if isinstance(tree, ast.ImportFrom):
                name = "." * tree.level + (tree.module or "")
                with suppress(ImportError):
                    name = resolve_name(name, scope.function.live.__globals__.get("__package__"))
            value = self._wrap(sys.modules.get(name, MISSING), name)
            if isinstance(tree, ast.ImportFrom):
                value = self._attribute(value, alias.name, tree, scope)
            if name not in sys.modules and name.partition(".")[0] not in sys.stdlib_module_names:
                value = frozenset({Fetch(tree, False)})
            scope.names[alias.asname or first] = value


@functools.lru_cache(maxsize=4096)
def outer_names(tree: ast.AST) -> frozenset[str]:
    """Those that a function declares `global` or `nonlocal`."""
    declarations = (node for node in ast.walk(tree) if isinstance(node, ast.Global | ast.Nonlocal))
    return frozenset(name for node in declarations for name in node.names)


def _scope_with(name: str, scope: Scope | None) -> Scope | None:
    while scope and name not in scope.names:
        scope = scope.function.outer
    return scope


def _has_plain_method(node: Node, name: str) -> bool:
    """Whether it is a container, and that method is not one that the user wrote."""
    if node.kind:
        return issubclass(node.kind, CONTAINERS) and not inspect.isfunction(getattr(node.kind, name, None))
    return (node.live is MISSING or issubclass(type(node.live), CONTAINERS)) and name in _PLAIN_METHODS


def _is_method(function: Any) -> bool:
    return function.__code__.co_varnames[:1] in (("self",), ("cls",))
