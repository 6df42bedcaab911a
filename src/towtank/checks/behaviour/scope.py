"""The names that a condition can read."""

from collections.abc import Callable, Mapping
from typing import Any

from towtank.core.values import UNSET


class Undecided(Exception):
    """The trace lacks what is needed to tell. The text says what."""


class Scope:
    """A step's own values, then those that are only looked for when a condition comes to them."""

    def __init__(self, own: Mapping[str, Any], further: Callable[[str], Any] = lambda _: UNSET) -> None:
        self._values = dict(own)
        self._further = further

    def get(self, name: str) -> Any:
        if name not in self._values:
            self._values[name] = self._further(name)
        if self._values[name] is UNSET:
            raise Undecided(f'this step has no "{name}"')
        return self._values[name]

    def holds(self, text: str) -> bool:
        return not self.why_false(text)

    def why_false(self, text: str) -> list[str]:
        from towtank.checks.behaviour.evaluation import why_false

        return why_false(text, self)

    def value_of(self, text: str) -> Any:
        from towtank.checks.behaviour.evaluation import value_of

        return value_of(text, self)
