"""Checks that a person gives the verdict of."""

__all__: list[str] = []
