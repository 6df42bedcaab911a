"""Patterns over JSON values. A mismatch says which field differed and how."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from towtank.core.errors import unknown_name
from towtank.core.matching.regexes import compile_regex
from towtank.core.sentences import Sentence, Text, joined, msg
from towtank.core.values import UNSET, is_number, is_same, parse_json, show
from towtank.language.words import mentioned

Path = tuple[str | int, ...]


class Difference(NamedTuple):
    """Where a value departs from a pattern, and how."""

    path: Path
    expected: Text
    """In words that follow "expected"."""
    actual: Any
    """UNSET when the field is missing."""

    @property
    def field(self) -> str:
        return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).lstrip(".")

    @property
    def sentence(self) -> Sentence:
        if self.actual is UNSET:
            said = msg("field_missing", "expected {expected}, but it is missing", expected=self.expected)
        else:
            actual = show(self.actual, 80)
            said = msg("field_differs", "expected {expected}, but got {actual}", expected=self.expected, actual=actual)
        return f"{self.field}: " + said if self.path else said

    def __str__(self) -> str:
        return str(self.sentence)


NO_SUCH_KEY = msg("no_such_key", "no such key")
"""What is expected of a key that should not be there."""


def is_matcher(pattern: Any) -> bool:
    if isinstance(pattern, dict):
        for key in pattern:
            if isinstance(key, str) and key and key[0] == "$":
                return True
    return False


def matches(pattern: Any, value: Any) -> bool:
    return not differences(pattern, value)


def differences(pattern: Any, value: Any, path: Path = (), *, subset: bool = False) -> list[Difference]:
    """Compares whole JSON values: 1 equals 1.0, but not "1" or true. With `subset`, a mapping may have more keys."""
    if isinstance(pattern, dict):
        if is_matcher(pattern):
            return _apply(pattern, value, path, subset)
        if isinstance(value, dict):
            found = []
            for key, inner in pattern.items():
                found += differences(inner, value.get(key, UNSET), (*path, key))
            return found if subset else found + _extra_keys(pattern, value, path)
    elif isinstance(pattern, (list, tuple)):
        if isinstance(value, list) and len(value) == len(pattern):
            found = []
            for place, inner in enumerate(pattern):
                found += differences(inner, value[place], (*path, place))
            return found
    elif pattern == value and (type(pattern) is bool) == (type(value) is bool):
        return []
    return [Difference(path, describe(pattern), value)]


def _extra_keys(pattern: dict[Any, Any], value: dict[Any, Any], path: Path) -> list[Difference]:
    return [Difference((*path, key), NO_SUCH_KEY, value[key]) for key in value if key not in pattern]


def _apply(matcher: dict[str, Any], value: Any, path: Path, subset: bool) -> list[Difference]:
    if "$optional" in matcher and value is UNSET:
        return []
    for name, operand in matcher.items():
        if name in ("$optional", "$subset"):
            inner = parse_json(value) if name == "$subset" else value
            if found := differences(operand, inner, path, subset=subset or name == "$subset"):
                return found
        elif name == "$any_of" and subset:
            if all(differences(option, value, subset=True) for option in operand):
                return [Difference(path, describe(matcher), value)]
        elif (value is UNSET and name not in ("$absent", "$not")) or not _MATCHERS[name].holds(operand, value, matcher):
            return [Difference(path, describe(matcher), value)]
    return []


def describe(pattern: Any) -> Text:
    """What a pattern asks for, in words that follow "expected"."""
    if not is_matcher(pattern):
        return show(pattern, 80)
    wordings = [_MATCHERS[name].wording(operand) for name, operand in pattern.items()]
    return functools.reduce(lambda a, b: msg("both_matchers", "{first} and {second}", first=a, second=b), wordings)


def _about(wording: Sentence) -> Callable[[Any], Text]:
    """A wording whose one field is the matcher's operand."""
    return lambda operand: replace(wording, values={"operand": describe(operand)})


def _any_of_wording(options: Any) -> Text:
    return msg("match_any_of", "one of {options}", options=joined(", ", map(describe, options)))


def _mentions_wording(operand: Any) -> Text:
    words: list[Text] = [show(word, 80) for word in as_words(operand)]
    either = functools.reduce(lambda a, b: msg("either_matcher", "{first} or {second}", first=a, second=b), words)
    return msg("match_mentions", "text that mentions {words}", words=either)


def _negated_wording(wanted: bool) -> Text:
    if wanted:
        return msg("match_negated", "text with a negation")
    return msg("match_not_negated", "text with no negation")


def _absent_wording(wanted: bool) -> Text:
    return msg("match_nothing", "nothing") if wanted else msg("match_something", "something")


def validate(pattern: Any) -> None:
    """Raises ValueError for a matcher that is misspelt or could never apply."""
    if is_matcher(pattern):
        for name, operand in pattern.items():
            if name not in _MATCHERS:
                remedy = msg("use_literal", " To compare with this mapping as it is, put it under $literal.")
                raise ValueError(unknown_name(msg("noun_matcher", "matcher"), name, _MATCHERS) + remedy)
            wanted, accepts = _MATCHERS[name].operand
            if not accepts(operand):
                reason = msg(
                    "bad_operand",
                    "{matcher} takes {wanted}, but is given {operand}.",
                    matcher=name,
                    wanted=wanted,
                    operand=show(operand, 60),
                )
                raise ValueError(reason)
            if name == "$regex":
                compile_regex(operand)
            elif name != "$literal":
                validate(operand)
        if "$tolerance" in pattern and "$approx" not in pattern:
            reason = msg(
                "tolerance_without_approx",
                "$tolerance needs $approx beside it, as in {{$approx: 128.5, $tolerance: 0.1}}.",
            )
            raise ValueError(reason)
    elif isinstance(pattern, (dict, list, tuple)):
        for inner in pattern.values() if isinstance(pattern, dict) else pattern:
            validate(inner)


def _is_like(pattern: str, value: Any, _: Any) -> bool:
    # The reader of figures takes a while to load.
    from towtank.language.figures.loose import is_loosely_equal

    return isinstance(value, str) and is_loosely_equal(pattern, value)


def _contains(part: Any, value: Any, _: Any) -> bool:
    if isinstance(value, list):
        return any(matches(part, item) for item in value)
    return isinstance(value, str) and (isinstance(part, str) or is_number(part)) and str(part) in value


def as_words(operand: Any) -> list[Any]:
    return list(operand) if isinstance(operand, list | tuple) else [operand]


def _are_words(operand: Any) -> bool:
    words = as_words(operand)
    return bool(words) and all(is_number(word) or (isinstance(word, str) and word.strip()) for word in words)


def _is_found(pattern: str, value: Any, _: Any) -> bool:
    return isinstance(value, str) and bool(compile_regex(pattern).search(value))


def _mentions(operand: Any, value: Any, _: Any) -> bool:
    return isinstance(value, str) and bool(mentioned(as_words(operand), value))


def _has_negation(wanted: bool, value: Any, matcher: dict[str, Any]) -> bool:
    """About what the matchers beside it find, or else about the whole text."""
    # Its patterns are slow to compile, and every run imports this module.
    from towtank.language.negation import denials, is_negated

    if not isinstance(value, str):
        return False
    words = as_words(matcher.get("$mentions", []))
    if isinstance(matcher.get("$contains"), str):
        words.append(matcher["$contains"])
    if "$regex" in matcher:
        words += [found[0] for found in compile_regex(matcher["$regex"]).finditer(value)]
    # Words that hold the negation themselves, such as 无法退款, leave nothing around them to deny them.
    own = [wanted for word in mentioned(words, value) if wanted and is_negated(word)]
    return wanted in (own or denials(words, value) or [is_negated(value)])


def _near(target: float, value: Any, matcher: dict[str, Any]) -> bool:
    # The margin keeps 0.4 - 0.3 within a tolerance of 0.1 despite binary fractions.
    margin = 1e-14 * max(abs(target), 1)
    reach = matcher.get("$tolerance", 0) + margin
    return is_number(value) and bool(target - reach <= value <= target + reach)


class _Matcher(NamedTuple):
    """One `$` key: the operand that it takes, how it reads in a reason, and whether it holds for a value."""

    operand: tuple[Sentence, Callable[[Any], bool]]
    wording: Callable[[Any], Text]
    holds: Callable[[Any, Any, dict[str, Any]], bool] = lambda *_: True


def _compares(relation: Callable[[Any, Any], bool]) -> Callable[[Any, Any, Any], bool]:
    return lambda operand, value, _: is_number(value) and relation(value, operand)


def _is_any_of(options: Any, value: Any, _: Any) -> bool:
    return any(matches(option, value) for option in options)


_TEXT = (msg("kind_text", "text"), lambda operand: isinstance(operand, str))
_NUMBER = (msg("kind_number", "a number"), is_number)
_MARGIN = (msg("kind_margin", "a number from 0 up"), lambda operand: is_number(operand) and operand >= 0)
_ANYTHING = (msg("any_value", "any value"), lambda _: True)
_TRUE = (msg("kind_true", "true"), lambda operand: operand is True)
_FLAG = (msg("kind_flag", "true or false"), lambda operand: isinstance(operand, bool))
_MAPPING = (msg("kind_mapping", "a mapping"), lambda operand: isinstance(operand, dict))
_WORDS = (msg("kind_words", "a word or a list of words"), _are_words)
_LIST = (msg("kind_values", "a list of one or more values"), lambda each: isinstance(each, list | tuple) and bool(each))

_MATCHERS = {
    "$regex": _Matcher(_TEXT, _about(msg("match_regex", "text matching {operand}")), _is_found),
    "$loose": _Matcher(_TEXT, _about(msg("match_loose", "text like {operand}")), _is_like),
    "$contains": _Matcher(_ANYTHING, _about(msg("match_contains", "a value containing {operand}")), _contains),
    "$mentions": _Matcher(_WORDS, _mentions_wording, _mentions),
    "$negated": _Matcher(_FLAG, _negated_wording, _has_negation),
    "$any_of": _Matcher(_LIST, _any_of_wording, _is_any_of),
    "$not": _Matcher(_ANYTHING, _about(msg("match_not", "anything but {operand}")), lambda p, v, _: not matches(p, v)),
    "$optional": _Matcher(_ANYTHING, _about(msg("match_optional", "{operand} or nothing"))),
    "$subset": _Matcher(_MAPPING, _about(msg("match_subset", "a mapping with {operand}"))),
    "$any": _Matcher(_TRUE, lambda _: _ANYTHING[0]),
    "$absent": _Matcher(_FLAG, _absent_wording, lambda p, v, _: (v is UNSET) == p),
    "$literal": _Matcher(_ANYTHING, lambda operand: show(operand, 80), lambda p, v, _: is_same(p, v)),
    "$min": _Matcher(_NUMBER, _about(msg("match_min", "at least {operand}")), _compares(operator.ge)),
    "$max": _Matcher(_NUMBER, _about(msg("match_max", "at most {operand}")), _compares(operator.le)),
    "$gt": _Matcher(_NUMBER, _about(msg("match_gt", "more than {operand}")), _compares(operator.gt)),
    "$lt": _Matcher(_NUMBER, _about(msg("match_lt", "less than {operand}")), _compares(operator.lt)),
    "$approx": _Matcher(_NUMBER, _about(msg("match_approx", "about {operand}")), _near),
    "$tolerance": _Matcher(_MARGIN, _about(msg("match_tolerance", "no further off than {operand}"))),
}
