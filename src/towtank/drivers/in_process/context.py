"""A session's context: the run context, `deps` or starting state that an agent takes beside the user's text.

It is built from its declared type and from what the suite writes. A required field that is plain data is made up. One
that could reach the outside, such as a connection or an address, never is: it stops the trial if the agent uses it.
"""

import dataclasses
import datetime
import decimal
import dis
import enum
import inspect
import re
import sys
import types
import typing
import uuid
from collections import abc
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import msgspec

from towtank.core.agent import Driver, SessionOptions
from towtank.core.errors import CannotTest, describe_exception, unknown_name
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.values import UNSET, is_number, plain, show
from towtank.drivers.in_process.adapters import Adapter
from towtank.drivers.in_process.context_types import Field, Keys, is_anything, keys_of, members_of
from towtank.runtime.recorder import call_site

_OUTSIDE = lazy_pattern(r"(?i)(^|_)(ur[il]|dsn|host|endpoint|path|dir|folder|file|conn\w*_str\w*|model|model_name)$")
"""The names of texts that point to something outside the agent."""
_IDS = {"user_id": "user_id", "session_id": "session_id", "thread_id": "session_id", "conversation_id": "session_id"}
_NOBODYS_ID = 999_999_999
_DAY = datetime.datetime(2025, 1, 15, 12, tzinfo=datetime.UTC)
_MADE_UP = {
    bool: False,
    int: 1,
    float: 1.0,
    bytes: b"",
    decimal.Decimal: decimal.Decimal(1),
    uuid.UUID: uuid.UUID(int=1),
    datetime.datetime: _DAY,
    datetime.date: _DAY.date(),
    datetime.time: _DAY.time(),
}
_EMPTY = {dict: dict, list: list, set: set, tuple: tuple, abc.Mapping: dict, abc.Sequence: list}
_HTTP_CLIENTS = ("httpx", "httpx2", "requests")
"""Their clients connect only when used, and their requests are intercepted."""


class ContextDraft(NamedTuple):
    """What a suite's `context` would have to say for nothing to be made up."""

    values: Any
    """As they would be written."""
    missing: dict[str, str]
    """The type of each field that cannot be built, by its dotted name. The empty name stands for the whole."""


class _Product(NamedTuple):
    """What a factory made, which is passed on as it is."""

    value: Any


class MissingFromContext:
    """Stands for a part that could not be built. Any use of it ends the trial as an `error`."""

    def __init__(self, reason: Sentence) -> None:
        self._reason = reason

    def _stop(self, *_: Any, **__: Any) -> NoReturn:
        # A framework would feed an ordinary exception to the model, and go on.
        at = call_site.get()
        raise at.recorder.stop("error", "context", self._reason) if at else CannotTest(self._reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._stop()

    __call__ = __getitem__ = __setitem__ = __contains__ = __iter__ = __format__ = __fspath__ = _stop
    __enter__ = __exit__ = __aenter__ = __aexit__ = __add__ = __radd__ = __truediv__ = _stop


async def give_context(session: Adapter, kind: Any, call: Callable[[Any, Any], Awaitable[Any]]) -> None:
    """`call` runs a factory with the keyword arguments that were written beside it."""
    builder = _Builder(session.options)
    session.context = builder.build(kind, await _with_products(session.options.context, call), "")
    session.excuses = builder.excuses
    at = call_site.get()
    if at and builder.made_up:
        values = show(builder.draft().values)
        at.recorder.warn(msg("context_made_up", 'made up for want of a "context": {values}', values=values))


def context_to_write(driver: Driver) -> ContextDraft | None:
    """None if the agent needs nothing written. For a factory, that is known once it has made an agent."""
    if driver.context_type is None:
        return None
    builder = _Builder(None)
    builder.build(driver.context_type, UNSET, "")
    return builder.draft() if builder.made_up or builder.missing else None


async def _with_products(written: Any, call: Callable[[Any, Any], Awaitable[Any]]) -> Any:
    """A copy in which each factory has run."""
    if type(written) is list:
        return [await _with_products(item, call) for item in written]
    if type(written) is not dict:
        return written
    values = {key: await _with_products(item, call) for key, item in written.items()}
    if not callable(values.get("factory")):
        return values
    factory = values.pop("factory")
    try:
        return _Product(await call(factory, _unwrapped(values)))
    except Exception as error:
        facts = {"name": getattr(factory, "__name__", factory), "error": describe_exception(error)}
        raise CannotTest(
            msg("context_factory_failed", "the context's factory {name} raised {error}", **facts)
        ) from None


def _unwrapped(value: Any) -> Any:
    if type(value) is dict:
        return {key: _unwrapped(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_unwrapped, value))
    return value.value if isinstance(value, _Product) else value


class _Builder:
    """Builds one context, and notes what it made up and what it could not."""

    def __init__(self, options: SessionOptions | None) -> None:
        self._options = options
        self._within: list[Any] = []
        self.made_up: dict[str, Any] = {}
        self.missing: dict[str, str] = {}
        self.excuses: dict[str, Sentence] = {}

    def draft(self) -> ContextDraft:
        values: dict[str, Any] = {}
        for path, value in self.made_up.items():
            *outer, name = path.split(".")
            holder = values
            for key in outer:
                holder = holder.setdefault(key, {})
            holder[name] = plain(value)
        return ContextDraft(values.get("", values), self.missing)

    def build(self, hint: Any, written: Any, path: str) -> Any:
        members = members_of(hint)
        if written is UNSET:
            return None if types.NoneType in members else self._default(members[0], path)
        if isinstance(written, _Product):
            is_keyed = isinstance(hint, Keys) and isinstance(written.value, Mapping)
            if not is_keyed:
                return written.value
            written = {key: _Product(value) for key, value in written.value.items()}
        if type(written) is dict and keys_of(members[0]) is not None:
            return self._record(members[0], written, path)
        if type(written) is list and typing.get_origin(members[0]) in (list, abc.Sequence):
            [item_hint] = typing.get_args(members[0]) or [Any]
            return [self.build(item_hint, item, f"{path}.{place}".lstrip(".")) for place, item in enumerate(written)]
        return _converted(members, _unwrapped(written), path)

    def _default(self, hint: Any, path: str) -> Any:
        kind, name = typing.get_origin(hint) or hint, path.rpartition(".")[2]
        if isinstance(hint, Keys):
            return self._record(hint, {}, path)
        if is_anything(hint):
            return self._missing(hint, path) if path else None
        if kind in _EMPTY:
            return _EMPTY[kind]()
        if kind is str and name in _IDS:
            return getattr(self._options, _IDS[name], "")
        value = _made_up(hint, name)
        if value is not UNSET:
            self.made_up[path] = value
            if hint is str or value is _NOBODYS_ID:
                self.excuses[str(value)] = msg(
                    "context_made_up_refused",
                    'towtank made up {value} for {name}. Write one that the agent knows, under "context".',
                    value=show(value),
                    name=_named(path),
                )
            return value
        if hint not in self._within and _is_inert(kind):
            # Its own validation may refuse what was made up.
            with suppress(CannotTest):
                return self._record(hint, {}, path)
        return self._missing(hint, path)

    def _record(self, hint: Any, written: dict[str, Any], path: str) -> Any:
        keys = keys_of(hint) or Keys({})
        for key in written:
            if key not in keys.fields and not keys.takes_others:
                problem = unknown_name(msg("noun_field", "field"), key, keys.fields)
                raise CannotTest(msg("context_key_unknown", '"context" has an {problem}', problem=problem))
        wanted = dict.fromkeys([*(name for name, field in keys.fields.items() if field.is_required), *written])
        self._within.append(hint)
        values = {}
        for name in wanted:
            field = keys.fields.get(name, Field())
            values[name] = self.build(field.hint, written.get(name, UNSET), f"{path}.{name}".lstrip("."))
        self._within.pop()
        return values if isinstance(hint, Keys) else construct(hint, values)

    def _missing(self, hint: Any, path: str) -> MissingFromContext:
        kind = self.missing[path] = _name_of(hint)
        setting = "..." if hint is str or is_anything(hint) else '{factory: "module:function"}'
        for key in reversed(path.split(".") if path else ()):
            setting = f"{{{key}: {setting}}}"
        reason = msg(
            "context_field_missing",
            "the agent uses {name} ({kind}), which towtank cannot make up\nAdd to the suite: context: {setting}",
            name=_named(path),
            kind=kind,
            setting=setting,
        )
        # Code that checks a value's type raises an error of its own.
        self.excuses["MissingFromContext"] = lines(self.excuses.get("MissingFromContext", ""), reason)
        return MissingFromContext(reason)


def construct(kind: Any, values: dict[str, Any]) -> Any:
    """An instance of a context's class."""
    has_gap = any(isinstance(value, MissingFromContext) for value in values.values())
    try:
        return kind.model_construct(**values) if has_gap and hasattr(kind, "model_construct") else kind(**values)
    except Exception as error:
        facts = {"kind": _name_of(kind), "error": describe_exception(error)}
        raise CannotTest(msg("context_refused", '{kind} cannot be made from "context": {error}', **facts)) from None


def _named(path: str) -> str:
    return f"context.{path}".rstrip(".")


def _name_of(hint: Any) -> str:
    return str(getattr(hint, "__name__", hint))


def _made_up(hint: Any, name: str) -> Any:
    """A value that is unlikely to be anyone's, since a real tool may act on it. `UNSET` if there is none."""
    if hint is str:
        if _OUTSIDE.search(name):
            return UNSET
        return "test@example.com" if name.endswith("email") else f"test-{name.replace('_', '-') or 'context'}"
    if hint is int and re.search(r"(^|_)(id|number|no)$|^$", name):
        return _NOBODYS_ID
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)[0]
    if isinstance(hint, enum.EnumType):
        return next(iter(hint), UNSET)
    return _MADE_UP.get(hint, UNSET) if isinstance(hint, type) else UNSET


def _is_inert(kind: Any) -> bool:
    """Whether making an instance opens nothing: it is a record, or its constructor only stores its arguments."""
    if keys_of(kind) is None or inspect.isabstract(kind) or getattr(kind, "_is_protocol", False):
        return False
    if dataclasses.is_dataclass(kind) or any(hasattr(kind, mark) for mark in ("model_fields", "__required_keys__")):
        return True
    if kind.__module__.partition(".")[0] in _HTTP_CLIENTS:
        return True
    code = getattr(kind.__init__, "__code__", None)
    if code is None:
        return kind.__new__ is object.__new__ or issubclass(kind, tuple | msgspec.Struct)
    return not any(instruction.opname.startswith("CALL") for instruction in dis.get_instructions(code))


def _converted(members: list[Any], value: Any, path: str) -> Any:
    """A written value as its type has it, such as a date for a text. An object from Python stays as it is."""
    hint = members[0]
    is_written = type(value) in (dict, list) or isinstance(value, str | int | float)
    if not is_written or type(value) in members or is_anything(hint) or isinstance(hint, str):
        return value
    if type(value) is (typing.get_origin(hint) or hint):
        return value
    if hint is str and is_number(value):
        return str(value)
    for member in members:
        with suppress(msgspec.ValidationError, TypeError):
            return msgspec.convert(value, member, strict=False)
        if pydantic := sys.modules.get("pydantic"):
            with suppress(Exception):
                return pydantic.TypeAdapter(member).validate_python(value)
    wanted = "dict" if isinstance(hint, Keys) else _name_of(hint)
    facts = {"name": _named(path), "kind": wanted, "value": show(value, 60)}
    raise CannotTest(msg("context_value_unfit", "{name} must be a {kind}, but is {value}", **facts))
