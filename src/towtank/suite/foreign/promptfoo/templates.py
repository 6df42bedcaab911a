"""Nunjucks templates, filled in by Jinja. Only data is read: a template can call nothing, and sees no environment."""

import functools
import json
import re
from typing import Any, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import SandboxedEnvironment

from towtank.core.sentences import msg
from towtank.core.values import as_text, parse_json
from towtank.files.limits import MAX_ROW_BYTES
from towtank.suite.foreign.drafts import Untranslatable

_MARK = re.compile(r"\{[{%#]")
_SAME_FILTERS = "upper lower capitalize trim join length default d first last replace safe int float string"
_AT_RUN_TIME = ("env", "_conversation")


class NeedsRun(Untranslatable):
    """A template reads what only a run of promptfoo has: its environment, or the replies so far."""


class _Missing(jinja2.Undefined):
    """False in a condition. Printed, it is an error: empty text in its place would make another test."""

    def __str__(self) -> NoReturn:
        self._fail_with_undefined_error()


class _DataOnly(SandboxedEnvironment):
    """A dot reads a key, as in JavaScript, and never a Python attribute."""

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, jinja2.runtime.LoopContext):
            return super().getattr(obj, argument)
        if argument == "length" and isinstance(obj, str | list):
            return len(obj)
        try:
            return obj[argument]
        except (TypeError, LookupError):
            return self.undefined(obj=obj, name=argument)

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)


def spelling(value: Any) -> str:
    """As JavaScript prints it, but a mapping as JSON, which is what promptfoo makes of it."""
    if value is None:
        return ""
    if isinstance(value, jinja2.Undefined):
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        return ",".join(map(spelling, value))
    return _dump(value) if isinstance(value, dict | list) else as_text(value)


def _dump(value: Any, indent: int | None = None) -> str:
    if indent:
        return json.dumps(value, ensure_ascii=False, indent=min(indent, 10))
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _pairs(value: Any) -> Any:
    """What a loop with two names goes over. Of a mapping, Jinja would give only the keys."""
    return list(value.items()) if isinstance(value, dict) else value


_ENVIRONMENT = _DataOnly(undefined=_Missing, finalize=spelling, keep_trailing_newline=True)
_ENVIRONMENT.globals.clear()
_ENVIRONMENT.filters = {name: _ENVIRONMENT.filters[name] for name in _SAME_FILTERS.split()}
_ENVIRONMENT.filters |= {"dump": _dump, "load": parse_json, "pairs": _pairs}


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> tuple[jinja2.Template, set[str]]:
    tree = _ENVIRONMENT.parse(text)
    if any(tree.find(kind) for kind in (nodes.Call, nodes.Pow, nodes.Mul)):
        raise Untranslatable(msg("template_computes", "its template calls or computes something, and no code is run."))
    for loop in tree.find_all(nodes.For):
        if isinstance(loop.target, nodes.Tuple):
            loop.iter = nodes.Filter(loop.iter, "pairs", [], [], None, None, lineno=loop.lineno)
    tree.set_environment(_ENVIRONMENT)
    return _ENVIRONMENT.from_string(tree), meta.find_undeclared_variables(tree)


def rendered(value: Any, variables: dict[str, Any]) -> Any:
    """Fills in every text of a value."""
    if isinstance(value, dict):
        return {key: rendered(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [rendered(item, variables) for item in value]
    if not isinstance(value, str) or not _MARK.search(value):
        return value
    try:
        template, names = _compiled(value)
        for name in _AT_RUN_TIME:
            if name in names and name not in variables:
                said = msg("template_needs_run", 'it reads "{name}", which only promptfoo has as it runs.', name=name)
                raise NeedsRun(said)
        text = ""
        for piece in template.generate(variables):
            text += piece
            if len(text) > MAX_ROW_BYTES:
                raise Untranslatable(msg("template_too_long", "its template gives too long a text."))
        return text
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise Untranslatable(
            msg("template_failed", "its template cannot be filled in ({error}).", error=error)
        ) from None
