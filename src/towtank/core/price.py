"""What a model's tokens cost."""

from dataclasses import dataclass

from towtank.core.shape import BadKey


@dataclass(slots=True)
class Price:
    """For a million tokens, in any one currency."""

    input: float
    output: float
    cached: float | None = None
    """For input read from the provider's cache; by default, as for other input."""

    def __post_init__(self) -> None:
        for key in ("input", "output", "cached"):
            if (getattr(self, key) or 0) < 0:
                raise BadKey(key, f'the price "{key}" cannot be negative.')
