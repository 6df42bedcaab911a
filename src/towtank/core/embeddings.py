"""How a suite names its embedding model."""

from dataclasses import dataclass


@dataclass(slots=True)
class Embeddings:
    model: str
