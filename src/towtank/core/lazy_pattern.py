"""towtank's own regular expressions, compiled on first use. A run needs few, and compiling all would slow its start."""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    """Stands in for a compiled pattern, and keeps each attribute that it has fetched from it."""

    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, value)
        return value


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, for a module's constant. Call its methods: the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(source, flags))
