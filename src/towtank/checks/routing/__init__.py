"""Checks of where a request was sent."""

__all__: list[str] = []
