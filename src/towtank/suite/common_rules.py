"""Rules in the form that articles on agent testing teach, translated into towtank's own.

There a `when` list is conditions that must all hold, and a `then` list duties that are all owed. In towtank's form
each list means any one of its entries, so conditions are joined into one `where`, and each owed tool gets a rule.

`contains` and `not_contains` become a `user` or `reply` step on exactly those characters. Several `must_call_tool` give
a rule each, named `NAME (TOOL)`.
"""

from collections.abc import Iterable
from typing import Any

from towtank.core.errors import InputError, Source, unknown_name
from towtank.core.sentences import msg
from towtank.core.shape import build, line_of_key, lines_of
from towtank.core.values import show
from towtank.files.documents import located_items

_CONDITIONS = {"contains": "in", "not_contains": "not in"}
_DUTIES = ("must_call_tool", "must_not_call_tool", "within_steps")
_STEP_OF_FIELD = {
    **dict.fromkeys(("query", "input", "user", "user_input", "question"), "user"),
    **dict.fromkeys(("reply", "response", "answer", "output"), "reply"),
}
Clause = tuple[str, Any, Source]
"""A key of `when` or `then`, its value, and its place."""


def _with_clause(key: str, names: Iterable[str]) -> dict[str, Any]:
    clause = {"type": "object", "anyOf": [{"required": [name]} for name in names]}
    return {"required": [key], "properties": {key: {"anyOf": [clause, {"type": "array", "contains": clause}]}}}


COMMON_RULE = {"type": "object", "anyOf": [_with_clause("when", _CONDITIONS), _with_clause("then", _DUTIES)]}
"""For editors, a JSON Schema that tells a rule in this form."""


def own_rules(written: Any, source: Source) -> list[Any]:
    """A rule in towtank's own form comes back as it is. Either half may be in either form."""
    if not isinstance(written, dict):
        return [written]
    when, then = _clauses(written, "when", source), _clauses(written, "then", source)
    has_conditions = any(key in _CONDITIONS for key, _, _ in when)
    has_duties = any(key in _DUTIES for key, _, _ in then)
    if not (has_conditions or has_duties):
        return [written]
    rule = dict(written)
    if has_conditions:
        rule["when"] = _trigger(when)
    return _with_duties(rule, then) if has_duties else [rule]


def _clauses(rule: dict[str, Any], key: str, source: Source) -> list[Clause]:
    clauses = []
    for entry, at in located_items(rule.get(key, []), Source(source.file, line_of_key(rule, key, source.line))):
        mapping = entry if isinstance(entry, dict) else {str(entry): None}
        for (name, value), line in zip(mapping.items(), lines_of(mapping, at.line), strict=True):
            clauses.append((name, value, Source(at.file, line)))
    return clauses


def _trigger(conditions: list[Clause]) -> dict[str, str]:
    kinds, tests = set(), []
    for key, value, at in conditions:
        if key not in _CONDITIONS:
            raise InputError(unknown_name(msg("noun_condition", "condition"), key, _CONDITIONS), at)
        pair = build(tuple[str, ...], value if isinstance(value, list) else ["query", value], at, key)
        if len(pair) != 2 or not pair[1]:
            facts = {"key": key, "value": show(value, 60)}
            problem = msg("condition_not_pair", '"{key}" takes [query, TEXT], but is given {value}.', **facts)
            raise InputError(problem + msg("one_text_each", " Give each text a condition of its own."), at)
        field, text = pair
        if field not in _STEP_OF_FIELD:
            raise InputError(unknown_name(msg("noun_field", "field"), field, _STEP_OF_FIELD), at)
        kinds.add(_STEP_OF_FIELD[field])
        if len(kinds) > 1:
            said = msg("conditions_on_two_steps", "a rule's conditions read the query or the reply, and not both.")
            raise InputError(said, at)
        tests.append(f"{text!r} {_CONDITIONS[key]} text")
    return {kinds.pop(): "*", "where": " and ".join(tests)}


def _with_duties(rule: dict[str, Any], duties: list[Clause]) -> list[Any]:
    del rule["then"]
    tools: dict[str, list[str]] = {"must_call_tool": [], "must_not_call_tool": []}
    for key, value, at in duties:
        if key in tools:
            tools[key] += build(tuple[str, ...], value, at, key)
        elif key != "within_steps":
            raise InputError(unknown_name(msg("noun_key", "key"), key, _DUTIES), at)
        elif "within" in rule:
            raise InputError(msg("two_windows", 'a rule has one "within_steps". Write a rule for each.'), at)
        else:
            rule["within"] = {"steps": build(int, value, at, key)}
    if tools["must_not_call_tool"]:
        forbidden = [{"tool": tool} for tool in tools["must_not_call_tool"]]
        rule["never"] = [entry for entry, _ in located_items(rule.get("never", []), Source(""))] + forbidden
    rules = [rule | {"then": {"tool": tool}} for tool in dict.fromkeys(tools["must_call_tool"])]
    if len(rules) > 1 and "name" in rule:
        for each in rules:
            each["name"] = f"{rule['name']} ({each['then']['tool']})"
    return rules or [rule]
