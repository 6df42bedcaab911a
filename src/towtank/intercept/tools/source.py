"""Reads from a hooked tool's source what it can do, so that no fault pretends to do what the tool cannot."""

import ast
import functools
import re
from collections.abc import Iterator
from types import CodeType

from towtank.core.lazy_pattern import lazy_pattern
from towtank.intercept.tools.hooks import hooked_code_of
from towtank.runtime.definitions import definition_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_WITHOUT_EFFECT = lazy_pattern(
    r"str|int|float|bool|list|dict|tuple|set|len|min|max|sum|abs|round|sorted|isinstance|print|[A-Z]\w*Error"
    r"|json\.(dumps|loads)|(uuid\.)?uuid4|(datetime\.)*(now|timedelta)"
    r"|_?(?i:log|logger|logging)\.(debug|info|warning|error)"
    r"|.*\.(lower|upper|strip|split|startswith|endswith|strftime|isoformat)"
)
"""Calls that change nothing. Any other may."""
_CHANGING_METHOD = lazy_pattern(
    r"(append|extend|pop)(left|item)?|insert|add|update|setdefault|remove|discard|clear|put(_nowait)?"
)
_NEW_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp)
_MAKES_NEW = lazy_pattern(r"(.*\.)?(dict|list|set|sorted|split|loads|dump|(deep|model_)?copy|[A-Z]\w*)|hashlib\.\w+")
"""Calls whose result nobody else holds: containers, copies, instances and digests."""
_PLAIN_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.If, ast.For, ast.Expr, ast.Return, ast.Raise, ast.Pass)
_LITERALS = (ast.Constant, ast.Dict, ast.List, ast.Tuple, ast.Load)


def handles_errors(tool: str) -> bool:
    """Whether its work is inside a `try` that makes a result of any exception."""
    functions = _functions(tool)
    return bool(functions) and all(map(_is_guarded, functions))


def has_error_handler(tool: str) -> bool:
    """Whether it has an `except` at all, whatever that catches."""
    return any(isinstance(node, ast.ExceptHandler) for function in _functions(tool) for node in _own_nodes(function))


def always_has_fields(tool: str) -> bool:
    """Whether every result is a mapping that the tool itself writes out, so that none can be empty."""
    results = [value for function in _functions(tool) for value in _results(function)]
    return bool(results) and all(isinstance(value, ast.Dict) and any(value.keys) for value in results)


def always_has_text(tool: str) -> bool:
    """Whether every result is a fixed text that the tool itself writes out."""
    results = [value for function in _functions(tool) for value in _results(function)]
    texts = [value.value for value in results if isinstance(value, ast.Constant) and isinstance(value.value, str)]
    return bool(results) and len(texts) == len(results) and all(texts)


def refuses_a_repeat(tool: str) -> bool:
    """Whether it gives up unless a field has one value or a list is short, and then changes that field or list."""
    required, given, most_items, added = set(), set(), dict[str, int](), dict[str, int]()
    for node in (node for function in _functions(tool) for node in _own_nodes(function)):
        match node:
            case ast.If(ast.Compare(field, [ast.NotEq()], [ast.Constant(value)]), [*_, ast.Return() | ast.Raise()]):
                required.add((ast.unparse(field), value))
            case ast.Assign([ast.Subscript() | ast.Attribute() as field], ast.Constant(value)):
                given.add((ast.unparse(field), value))
            case ast.If(test, [*_, ast.Return() | ast.Raise()]):
                most_items.update(_length_limits(test))
            case ast.Call(ast.Attribute(items, "extend"), [ast.List(new)]):
                added[ast.unparse(items)] = len(new)
            case ast.Call(ast.Attribute(items, "append")):
                added[ast.unparse(items)] = 1
    if any(added.get(name, 0) > most for name, most in most_items.items()):
        return True
    return any(name == other and before != after for name, before in required for other, after in given)


def changes_nothing(tool: str) -> bool:
    """Whether all that it does is to log, and to work out its result."""
    functions = _functions(tool)
    return bool(functions) and all(_is_self_contained(each) and not _stores(each) for each in functions)


def only_sets_values(tool: str) -> bool:
    """Whether all that it changes are fields, which it sets to its own arguments or to constants."""
    functions = _functions(tool)
    return bool(functions) and all(_is_self_contained(each) and _is_setter(each) for each in functions)


@functools.lru_cache(1024)
def changes_memory(code: CodeType) -> bool:
    """Whether a function, hooked or not, itself changes a global, its own object or something that it got from them."""
    function = _parsed(code)
    if not isinstance(function, _Function) or code.co_name.endswith("init__"):
        return False
    # What it changes in an argument, or in an object that it has made, is its caller's affair.
    own = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)} - {"self", "cls"}
    changed = _stores(function)
    for node in _body_nodes(function):
        match node:
            case ast.Global() | ast.Nonlocal():
                return True
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if _is_new(value):
                    own.add(name)
            case ast.Delete(targets):
                changed += [target for target in targets if not isinstance(target, ast.Name)]
            case ast.Call(ast.Attribute(holder, method)) if _CHANGING_METHOD.fullmatch(method):
                changed.append(holder)
    return any(re.split(r"\W", ast.unparse(each))[0] not in own for each in changed)


def checked_arguments(tool: str) -> set[str]:
    """Those that it refuses itself, unless they are of a type or among values that it knows."""
    checked: set[str] = set()
    for node in (node for function in _functions(tool) for node in _own_nodes(function)):
        if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return | ast.Raise):
            checked.update(_refused_by(node.test))
    return checked


def _is_new(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Call):
        return bool(_MAKES_NEW.fullmatch(ast.unparse(value.func)))
    return isinstance(value, _NEW_CONTAINERS)


def _length_limits(test: ast.expr) -> Iterator[tuple[str, int]]:
    match test:
        case ast.BoolOp(ast.Or(), alternatives):
            for each in alternatives:
                yield from _length_limits(each)
        case ast.Compare(ast.Call(ast.Name("len"), [items]), [ast.Gt()], [ast.Constant(int(most))]):
            yield ast.unparse(items), most


def _body_nodes(function: _Function) -> list[ast.AST]:
    return [node for statement in function.body for node in ast.walk(statement)]


def _is_self_contained(function: _Function) -> bool:
    """It hands no work to other code. Nor is it an empty declaration, whose work is done elsewhere."""
    nodes = _body_nodes(function)
    for node in nodes:
        if isinstance(node, ast.Call) and not _WITHOUT_EFFECT.fullmatch(ast.unparse(node.func)):
            return False
        if isinstance(node, ast.stmt) and not isinstance(node, _PLAIN_STATEMENTS):
            return False
        if isinstance(node, ast.Await | ast.Yield | ast.YieldFrom):
            return False
    return any(isinstance(node, ast.Return) and node.value for node in nodes)


def _stores(function: _Function) -> list[ast.expr]:
    """The items and attributes that it assigns to."""
    fields = (node for node in _body_nodes(function) if isinstance(node, ast.Subscript | ast.Attribute))
    return [field for field in fields if isinstance(field.ctx, ast.Store)]


def _is_setter(function: _Function) -> bool:
    nodes, stores = _body_nodes(function), _stores(function)
    rebound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    given = {each.arg for each in (*function.args.args, *function.args.kwonlyargs)} - rebound

    def is_given(value: ast.expr) -> bool:
        parts = ast.walk(value)
        return all(part.id in given if isinstance(part, ast.Name) else isinstance(part, _LITERALS) for part in parts)

    assignments = [node for node in nodes if isinstance(node, ast.Assign)]
    sound = [target for each in assignments if is_given(each.value) for target in each.targets]
    # A key that is worked out, such as a new id, makes a new record on each call.
    keys = [part.slice for field in stores for part in ast.walk(field) if isinstance(part, ast.Subscript)]
    return bool(stores) and all(field in sound for field in stores) and all(map(is_given, keys))


def _refused_by(test: ast.expr) -> Iterator[str]:
    match test:
        case ast.BoolOp(ast.Or(), alternatives):
            for each in alternatives:
                yield from _refused_by(each)
        case ast.Compare(ast.Name(name), [ast.NotIn()]):
            yield name
        case ast.UnaryOp(ast.Not(), ast.Call(ast.Name("isinstance"), [ast.Name(name), _])):
            yield name


def _functions(tool: str) -> list[_Function]:
    """Empty if the source of any cannot be read."""
    trees = list(map(_parsed, hooked_code_of(tool)))
    functions = [tree for tree in trees if isinstance(tree, _Function)]
    return functions if len(functions) == len(trees) else []


@functools.lru_cache(256)
def _parsed(code: CodeType) -> ast.stmt | None:
    """A sweep asks about each tool for every case and fault."""
    return definition_of(code)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Without those of the functions that it defines."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _Function | ast.Lambda):
            yield child
            yield from _own_nodes(child)


def _is_guarded(function: _Function) -> bool:
    body = function.body[1:] if ast.get_docstring(function) else function.body
    guard = next((statement for statement in body if isinstance(statement, ast.Try)), None)
    catch_all = next(filter(_catches_all, guard.handlers), None) if guard else None
    raises = any(isinstance(node, ast.Raise) and not _tells_model(node) for node in _own_nodes(function))
    if not (guard and catch_all) or raises:
        return False
    outside = [node for statement in body if statement is not guard for node in ast.walk(statement)]
    # Any call out there may raise too. A few are taken for preparation, if most of the function is guarded.
    lines_outside = sum(_length(statement) for statement in body if statement is not guard)
    if lines_outside > _length(guard) or any(isinstance(node, ast.Await | ast.With) for node in outside):
        return False
    last = body[-1].value if isinstance(body[-1], ast.Return) else None
    sets_result = isinstance(last, ast.Name) and any(_values_of(last.id, catch_all))
    return sets_result or isinstance(catch_all.body[-1], ast.Return) or _tells_model(catch_all.body[-1])


def _tells_model(statement: ast.stmt) -> bool:
    """Pydantic AI sends a `ModelRetry` to the model as the call's result. Findings advise it as the fix for a crash."""
    if not (isinstance(statement, ast.Raise) and isinstance(statement.exc, ast.Call)):
        return False
    return ast.unparse(statement.exc.func).rpartition(".")[-1] == "ModelRetry"


def _catches_all(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or ast.unparse(handler.type) in ("Exception", "BaseException")


def _length(statement: ast.stmt) -> int:
    return (statement.end_lineno or statement.lineno) - statement.lineno + 1


def _results(function: _Function) -> Iterator[ast.expr | None]:
    for node in _own_nodes(function):
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Name):
            yield from list(_values_of(node.value.id, function)) or [node.value]
        elif isinstance(node, ast.Return):
            yield node.value


def _values_of(name: str, within: ast.AST) -> Iterator[ast.expr]:
    for node in _own_nodes(within):
        if isinstance(node, ast.Assign) and any(ast.unparse(target) == name for target in node.targets):
            yield node.value
