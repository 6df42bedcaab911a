"""Checks of how state changes."""

__all__: list[str] = []
