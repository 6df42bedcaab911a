"""The base of the values that every trial makes many of."""

from typing import Any, Self

import msgspec


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True):
    """Made and read in under half the time of a named tuple or frozen dataclass, and stored with no conversion."""

    def _replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def _asdict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)
