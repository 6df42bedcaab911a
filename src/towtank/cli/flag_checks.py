"""Refusals of flags that several commands share."""

import math

from towtank.core.errors import InputError


def require_positive(**flags: float | None) -> None:
    for name, value in flags.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be a number above 0, but is {value}, so nothing ran.")


def require_factory(method: str | None, factory: bool) -> None:
    if method is not None and not factory:
        raise InputError(f"--method goes with --factory. For an object that exists, write module:object.{method}.")
