"""A condition over JSON values as it is written, checked before anything runs."""

import ast
import functools
from collections.abc import Collection

from towtank.core.errors import unknown_name
from towtank.core.values import show

LONGEST = 1000
DEEPEST = 30
LITERALS = {"true": True, "false": False, "null": None}
FUNCTIONS = {
    **dict.fromkeys(("all", "any", "len", "sum", "abs", "lower", "number", "numbers"), range(1, 2)),
    **dict.fromkeys(("min", "max"), range(1, LONGEST)),
    **dict.fromkeys(("mentions", "after"), range(2, 3)),
    "round": range(1, 3),
}
"""Each with the numbers of arguments that it takes."""

_ALLOWED = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Attribute, ast.Subscript, ast.Slice, ast.IfExp, ast.Load),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
_SLIPS = {"&&": "and", "||": "or", "===": "==", "=<": "<=", "=>": ">=", "≤": "<=", "≥": ">=", "≠": "!=", "×": "*"}
_SLIPS |= dict(zip("（）［］，＜＞＝＊“”‘’", "()[],<>=*\"\"''", strict=True))


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> ast.expr:
    if len(text) > LONGEST:
        raise ValueError(f"a condition may have {LONGEST} characters. Split the rule, or use a python check.")
    try:
        # The brackets let a condition run over several lines.
        return ast.parse(f"({text}\n)" if "\n" in text.strip() else text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        slip = next((slip for slip in _SLIPS if slip in text), None)
        remedy = f"Write {_SLIPS[slip]} for {slip}." if slip else "Write it like: args.price <= 100 and args.size == 42"
        raise ValueError(f"{show(text, 80)} cannot be read as a condition. {remedy}") from None


def require_sound(text: str, names: Collection[str], of_trigger: Collection[str] = ()) -> None:
    """Raises ValueError unless it reads one of `names`, and uses nothing that conditions lack."""
    tree = parse(text)
    _inspect(tree, {*names, *LITERALS}, 0)
    for node in ast.walk(tree):
        is_of_trigger = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "trigger"
        if isinstance(node, ast.Attribute) and is_of_trigger and node.attr not in of_trigger:
            raise ValueError(unknown_name("field of the trigger", node.attr, of_trigger))
    if not any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(tree)):
        raise ValueError(f"{show(text, 80)} reads no value, so it is always the same. Use one of: {', '.join(names)}.")


def _inspect(node: ast.AST, names: set[str], depth: int) -> None:
    if depth > DEEPEST:
        raise ValueError("this condition is nested too deep. Split the rule, or use a python check.")
    inner: list[ast.AST] = []
    if isinstance(node, ast.Name):
        if node.id not in names:
            remedy = ' Define other names under "values", and put text in quotes.'
            raise ValueError(unknown_name("name", node.id, names - LITERALS.keys()) + remedy)
    elif isinstance(node, ast.Call):
        _require_function(node)
        inner += node.args
    elif isinstance(node, ast.GeneratorExp | ast.ListComp):
        for loop in node.generators:
            if not isinstance(loop.target, ast.Name) or loop.is_async:
                raise ValueError('"for" takes one name, as in: all(item.price < 100 for item in result)')
            _inspect(loop.iter, names, depth + 1)
            names = names | {loop.target.id}
            inner += loop.ifs
        inner.append(node.elt)
    elif _is_allowed(node):
        inner += ast.iter_child_nodes(node)
    else:
        remedy = "Use + - * / %, comparisons with == != < <= > >= and in, and the words and, or, not."
        raise ValueError(f"{show(ast.unparse(node), 60)} is not possible in a condition. {remedy}")
    for child in inner:
        _inspect(child, names, depth + 1)


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | int | float | None)
    operators = getattr(node, "ops", [node.op] if hasattr(node, "op") else [])
    return all(isinstance(part, _ALLOWED) for part in (node, *operators))


def _require_function(call: ast.Call) -> None:
    name = ast.unparse(call.func)
    if name not in FUNCTIONS:
        raise ValueError(unknown_name("function", name, FUNCTIONS))
    if call.keywords or len(call.args) not in FUNCTIONS[name]:
        least = FUNCTIONS[name].start
        raise ValueError(f"{name}() is given the wrong arguments. It needs {least}, without names.")
