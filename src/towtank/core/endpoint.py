"""A model that towtank itself calls."""

from dataclasses import dataclass

from towtank.core.errors import Source
from towtank.core.shape import source_field


@dataclass(slots=True)
class Endpoint:
    model: str
    base_url: str | None = None
    source: Source | None = source_field()
