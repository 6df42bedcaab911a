"""A rule's conditions: expressions over JSON values, validated when loaded and evaluated with simpleeval."""

import ast
import functools
import operator
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import Any

import simpleeval  # type: ignore[import-untyped]

from towtank.checks.unread import Undecided
from towtank.core.errors import CannotTest, unknown_name
from towtank.core.matching.patterns import as_words, matches
from towtank.core.sentences import Sentence, msg, sentence_of
from towtank.core.values import UNSET, clip, is_number, show
from towtank.core.words import AND, connected
from towtank.language.words import folded, mentioned, word_pattern

_LONGEST = 1000
_DEEPEST = 30
LITERALS = {"true": True, "false": False, "null": None}
FUNCTIONS = {
    **dict.fromkeys(("all", "any", "len", "sum", "abs", "lower", "number", "numbers"), range(1, 2)),
    **dict.fromkeys(("min", "max"), range(1, _LONGEST)),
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
_TYPOS = {"&&": "and", "||": "or", "===": "==", "=<": "<=", "=>": ">=", "≤": "<=", "≥": ">=", "≠": "!=", "×": "*"}
_TYPOS |= dict(zip("（）［］，＜＞＝＊“”‘’", "()[],<>=*\"\"''", strict=True))
_MOST_OPERATIONS = 200_000
_LARGEST = 10**100
_SPLIT = msg("split_rule", " Split the rule, or use a python check.")
_KINDS: dict[Any, Sentence] = {
    int | float: msg("type_number", "a number"),
    int: msg("type_whole_number", "a whole number"),
    bool: msg("type_flag", "true or false"),
    str: msg("type_text", "text"),
    list: msg("type_list", "a list"),
    str | list | dict: msg("type_collection", "text, a list or a mapping"),
}


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> ast.expr:
    if len(text) > _LONGEST:
        raise ValueError(msg("condition_too_long", "a condition may have {most} characters.", most=_LONGEST) + _SPLIT)
    try:
        # The brackets let a condition run over several lines.
        return ast.parse(f"({text}\n)" if "\n" in text.strip() else text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        said = msg("condition_unreadable", "{condition} cannot be read as a condition. ", condition=show(text, 80))
        remedy = msg("write_condition_like", "Write it like: args.price <= 100 and args.size == 42")
        if typo := next((typo for typo in _TYPOS if typo in text), None):
            remedy = msg("write_operator", "Write {right} for {wrong}.", right=_TYPOS[typo], wrong=typo)
        raise ValueError(said + remedy) from None


def require_sound(text: str, names: Collection[str], of_trigger: Collection[str] = ()) -> None:
    """Raises ValueError unless it reads one of `names`, and uses nothing that conditions lack."""
    tree = parse(text)
    _inspect(tree, {*names, *LITERALS}, 0)
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("trigger"), field) if field not in of_trigger:
                raise ValueError(unknown_name(msg("noun_trigger_field", "field of the trigger"), field, of_trigger))
    if not any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(tree)):
        said = msg("condition_constant", "{code} reads no value, so it is always the same.", code=show(text, 80))
        raise ValueError(said + msg("use_one_of", " Use one of: {names}.", names=", ".join(names)))


def _inspect(node: ast.AST, names: set[str], depth: int) -> None:
    if depth > _DEEPEST:
        raise ValueError(msg("condition_too_deep", "this condition is nested too deep.") + _SPLIT)
    inner: list[ast.AST] = []
    if isinstance(node, ast.Name):
        if node.id not in names:
            remedy = msg("define_values", ' Define other names under "values", and put text in quotes.')
            raise ValueError(unknown_name(msg("noun_name", "name"), node.id, names - LITERALS.keys()) + remedy)
    elif isinstance(node, ast.Call):
        _require_function(node)
        inner += node.args
    elif isinstance(node, ast.GeneratorExp | ast.ListComp):
        for loop in node.generators:
            if not isinstance(loop.target, ast.Name) or loop.is_async:
                said = msg("loop_invalid", '"for" takes one name, as in: all(item.price < 100 for item in result)')
                raise ValueError(said)
            _inspect(loop.iter, names, depth + 1)
            names = names | {loop.target.id}
            inner += loop.ifs
        inner.append(node.elt)
    elif _is_allowed(node):
        inner += ast.iter_child_nodes(node)
    else:
        said = msg("syntax_refused", "{code} is not possible in a condition. ", code=show(ast.unparse(node), 60))
        use = msg(
            "use_operators", "Use + - * / %, comparisons with == != < <= > >= and in, and the words and, or, not."
        )
        raise ValueError(said + use)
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
        raise ValueError(unknown_name(msg("noun_function", "function"), name, FUNCTIONS))
    if call.keywords or len(call.args) not in FUNCTIONS[name]:
        said = msg("wrong_arguments", "{function}() is given the wrong arguments.", function=name)
        said += msg("needs_arguments", " It needs {count}, without names.", count=FUNCTIONS[name].start)
        raise ValueError(said)


class Scope:
    """A step's own values, then those that are only looked for when a condition comes to them."""

    def __init__(self, own: Mapping[str, Any], further: Callable[[str], Any] = lambda _: UNSET) -> None:
        self._values = dict(own)
        self._further = further

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            self._values[name] = self._further(name)
        if self._values[name] is UNSET:
            raise Undecided(msg("step_lacks_value", 'this step has no "{name}"', name=name))
        return self._values[name]

    def why_false(self, text: str) -> list[Sentence]:
        """Nothing if the condition holds; otherwise the comparisons that failed, with their values."""
        evaluator = _Evaluator(self)
        outcome = evaluator.run(text)
        if not isinstance(outcome, bool):
            said = msg("condition_not_flag", "{code} gives {value}", code=clip(text, 80), value=show(outcome, 60))
            raise Undecided(said + msg("condition_needs_comparison", ", not true or false. Compare it with something"))
        return [] if outcome else evaluator.failed or [msg("condition_false", "{condition} is false", condition=text)]

    def value_of(self, text: str) -> Any:
        return _Evaluator(self).run(text)


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TypeError(msg("value_of_wrong_type", "{value} is not {kind}", value=show(value, 60), kind=_KINDS[kind]))
    return value


def _exact(value: Any) -> Fraction:
    """As written, so that 100 * 1.15 is 115 and not a hair less."""
    if abs(_typed(value, int | float)) > _LARGEST:
        raise ValueError(msg("number_too_large", "a number is too large"))
    return Fraction(str(value))


def _json(number: Fraction) -> float:
    return int(number) if number.denominator == 1 else float(number)


def _arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], float]:
    return lambda left, right: _json(operation(_exact(left), _exact(right)))


def _ordering(operation: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare(left: Any, right: Any) -> bool:
        # Text is ordered for the sake of dates. As text, "900" would come after "1000".
        if not all(isinstance(side, str) and not side.replace(".", "", 1).isdigit() for side in (left, right)):
            _exact(left), _exact(right)
        return operation(left, right)

    return compare


def _equal(left: Any, right: Any) -> bool:
    return matches({"$literal": left}, right)


def _within(part: Any, whole: Any) -> bool:
    if isinstance(_typed(whole, str | list | dict), list):
        return any(_equal(part, item) for item in whole)
    return _typed(part, str) in whole


def _list(value: Any) -> list[Any]:
    return list(_typed(value, list))


def _extreme(choose: Callable[..., Fraction]) -> Callable[..., float]:
    def extreme(*given: Any) -> float:
        values = _list(given[0]) if len(given) == 1 else given
        if not values:
            raise ValueError(msg("list_is_empty", "the list is empty"))
        return _json(choose(map(_exact, values)))

    return extreme


def _numbers(text: Any) -> list[float]:
    if is_number(text):
        return [text]
    from towtank.language.figures.reader import stated_numbers

    stated = stated_numbers(_typed(text, str))
    return [_json(Fraction(value)) for value, figure in stated if not figure.is_in_words]


def _number(text: Any) -> float:
    found = _numbers(text)
    if len(found) != 1:
        raise ValueError(msg("not_one_number", "{text} states {n} numbers, not one", text=show(text, 60), n=len(found)))
    return found[0]


def _after(text: Any, words: Any) -> str:
    found = mentioned(as_words(words), _typed(text, str))
    if not found:
        said = msg("words_unmentioned", "{text} does not mention {words}", text=show(text, 60), words=show(words, 60))
        raise ValueError(said)
    return word_pattern(found[0]).split(folded(text), maxsplit=1)[1]


_OPERATORS = {
    ast.Add: _arithmetic(operator.add),
    ast.Sub: _arithmetic(operator.sub),
    ast.Mult: _arithmetic(operator.mul),
    ast.Div: _arithmetic(operator.truediv),
    ast.Mod: _arithmetic(operator.mod),
    ast.USub: lambda value: _json(-_exact(value)),
    ast.Not: operator.not_,
    ast.Lt: _ordering(operator.lt),
    ast.LtE: _ordering(operator.le),
    ast.Gt: _ordering(operator.gt),
    ast.GtE: _ordering(operator.ge),
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: not _equal(left, right),
    ast.In: _within,
    ast.NotIn: lambda part, whole: not _within(part, whole),
}
_FUNCTIONS = {
    "all": lambda values: all(_typed(value, bool) for value in _list(values)),
    "any": lambda values: any(_typed(value, bool) for value in _list(values)),
    "len": lambda value: len(_typed(value, str | list | dict)),
    "sum": lambda values: _json(sum(map(_exact, _list(values)), Fraction(0))),
    "min": _extreme(min),
    "max": _extreme(max),
    "abs": lambda value: _json(abs(_exact(value))),
    "round": lambda value, digits=0: round(_json(_exact(value)), max(_typed(digits, int), -100)),
    "lower": lambda text: _typed(text, str).lower(),
    "number": _number,
    "numbers": _numbers,
    "mentions": lambda text, words: bool(mentioned(as_words(words), _typed(text, str))),
    "after": _after,
}


class _Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    """Works out one condition. Whatever is missing or of the wrong type leaves it undecided."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(_OPERATORS, dict(_FUNCTIONS))
        self.nodes |= {ast.Attribute: self._field, ast.Subscript: self._field, ast.Compare: self._compare}
        self.nodes |= {ast.Name: lambda node: LITERALS[node.id] if node.id in LITERALS else scope[node.id]}
        self.nodes[ast.Tuple] = self.nodes[ast.List]
        self.failed: list[Sentence] = []
        self._operations = 0
        self._looped_over: set[ast.AST] = set()
        self._selecting: set[ast.AST] = set()
        self._latest: dict[ast.AST, Any] = {}

    def run(self, text: str) -> Any:
        tree = parse(text)
        self._looped_over = {node.iter for node in ast.walk(tree) if isinstance(node, ast.comprehension)}
        for node in ast.walk(tree):
            self._selecting.update(getattr(node, "ifs", [node.test] if isinstance(node, ast.IfExp) else []))
        try:
            return self.eval(text, previously_parsed=tree)
        except simpleeval.IterableTooLong:
            said = msg("condition_runaway", "{code} goes over too many values.", code=clip(text, 80))
            raise CannotTest(said + _SPLIT) from None

    def _eval(self, node: ast.AST) -> Any:
        self._operations += 1
        if self._operations > _MOST_OPERATIONS:
            raise simpleeval.IterableTooLong
        known = len(self.failed)
        try:
            # The base class would search every value for modules and functions, which JSON cannot hold.
            value = self._latest[node] = self.nodes[type(node)](node)
            if value is True or node in self._selecting:
                # A comparison that only picked an item, or that another made up for, is not the reason.
                del self.failed[known:]
            return _list(value) if node in self._looped_over else value
        except (TypeError, ValueError, ArithmeticError) as error:
            is_by_zero = isinstance(error, ZeroDivisionError)
            problem = msg("division_by_zero", "it divides by zero") if is_by_zero else sentence_of(error)
            raise Undecided(f"{ast.unparse(node)}: " + problem) from None

    def _field(self, node: ast.Attribute | ast.Subscript) -> Any:
        """A dot reads a key and never a Python attribute, so that `result.items` is the data."""
        whole = self._eval(node.value)
        key = node.attr if isinstance(node, ast.Attribute) else self._eval(node.slice)
        try:
            return whole[key]
        except (LookupError, TypeError):
            said = msg("value_absent", "{code} is missing: ", code=ast.unparse(node))
            raise Undecided(said + _shown(node.value, whole, 80)) from None

    def _compare(self, node: ast.Compare) -> Any:
        holds = self._eval_compare(node)
        if not holds:
            sides = [side for side in (node.left, *node.comparators) if not isinstance(side, ast.Constant)]
            facts = connected(AND, [_shown(side, self._latest[side], 60) for side in sides if side in self._latest])
            said = msg("comparison_false", "expected {code}, but {facts}", code=ast.unparse(node), facts=facts)
            self.failed.append(said)
        return holds


def _shown(node: ast.AST, value: Any, limit: int) -> Sentence:
    return msg("value_is", "{code} is {value}", code=ast.unparse(node), value=show(value, limit))
