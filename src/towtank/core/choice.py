"""Pieces of a suite where one key picks the kind, as in `{contains: ...}` or `{factory: ...}`."""

import functools
import re
from typing import Any, ClassVar, Self

from towtank.core.errors import InputError, Source, describe_exception, unknown_name
from towtank.core.registry import Registry
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.shape import builder, converter, lines_of, per_type, written_fields, written_keys
from towtank.core.values import show

PLUGIN_GROUP = "towtank.plugins"


class Choice:
    """A family's base class sets `noun`, `example` and its own `kinds`; its fields are written beside the key.

    A subclass joins the family by setting `key`. Built-in kinds and other packages' kinds register alike.
    """

    noun: ClassVar[Sentence]
    example: ClassVar[Text]
    kinds: ClassVar[Registry]
    key: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "key" in cls.__dict__:
            cls.kinds.add(cls)

    @classmethod
    def from_written(cls, value: Any, file: str, line: int) -> Self:
        if not isinstance(value, dict):
            if isinstance(value, cls):
                return value
            raise InputError(cls._not_a_mapping(value), Source(file, line))
        shared = _shared_keys(cls)
        beside: dict[str, Any] = {}
        chosen, chosen_at = "", line
        lines = iter(lines_of(value, line))
        for key in value:
            at = next(lines)
            if key in shared:
                beside[key] = converter(shared[key][1])(value[key], file, at, key)
            elif chosen:
                raise InputError(cls._second_key(chosen, key), Source(file, at))
            else:
                kind = cls.kinds.get(key) or cls._installed_kind(key, Source(file, at))
                chosen, chosen_at = key, at
        if not chosen:
            said = msg(
                "no_kind_named",
                "no {noun} is named here. Add one, such as {example}.",
                noun=cls.noun,
                example=cls.example,
            )
            raise InputError(said, Source(file, line))
        built: Self = builder(kind)(value[chosen], file, chosen_at, chosen, beside)
        return built

    @classmethod
    def _installed_kind(cls, key: str, source: Source) -> Any:
        load_installed_plugins()
        if key not in cls.kinds:
            raise InputError(unknown_name(cls.noun, key, cls.kinds), source)
        return cls.kinds[key]

    @classmethod
    def _not_a_mapping(cls, value: Any) -> Sentence:
        example, found = cls.example, show(value, 60)
        said = msg(
            "kind_not_mapping", "expected a mapping such as {example}, but found {found}.", example=example, found=found
        )
        key = re.split("[:：]", value)[0].strip() if isinstance(value, str) else ""
        if key in cls.kinds:
            said += msg(
                "write_plain_colon", ' Write "{key}: " with a plain colon and a space, then its value.', key=key
            )
        return said

    @classmethod
    def _second_key(cls, first: str, second: str) -> Sentence:
        keys = {"first": first, "second": second}
        if second in cls.kinds:
            said = msg("two_kinds_in_entry", '"{first}" and "{second}" are in one entry.', **keys)
            return said + msg("give_own_entry", " Give each {noun} an entry of its own.", noun=cls.noun)
        if second in written_fields(cls.kinds[first]):
            return msg("key_belongs_inside", '"{second}" belongs inside "{first}". Indent it under that key.', **keys)
        return unknown_name(msg("noun_key", "key"), second, [*_shared_keys(cls), *cls.kinds])

    def to_written(self) -> Any:
        shared = _shared_keys(type(self))
        own = [key for key in written_fields(type(self)) if key not in shared]
        return {self.key: written_keys(self, without=shared), **written_keys(self, without=own)}


@per_type
def _shared_keys(cls: Any) -> dict[str, Any]:
    return written_fields(next(base for base in cls.__mro__ if "kinds" in base.__dict__))


@functools.cache
def load_installed_plugins() -> None:
    """Scanning entry points is slow, so it waits until a key is not recognised."""
    from importlib.metadata import entry_points

    for plugin in entry_points(group=PLUGIN_GROUP):
        try:
            plugin.load()
        except Exception as error:
            said = msg(
                "installed_plugin_broken",
                'the installed plugin "{plugin}" failed to load: {error}. Upgrade or uninstall it.',
                plugin=plugin.name,
                error=describe_exception(error),
            )
            raise InputError(said) from error
