"""Checks that a model gives the verdict of."""

__all__: list[str] = []
