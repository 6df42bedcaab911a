"""Checks of memory and of several agents."""

__all__: list[str] = []
