"""Refusals of flags that several commands share."""

from towtank.core.errors import InputError
from towtank.core.options import require_positive

__all__ = ["require_factory", "require_positive"]


def require_factory(method: str | None, factory: bool) -> None:
    if method is not None and not factory:
        raise InputError(f"--method goes with --factory. For an object that exists, write module:object.{method}.")
