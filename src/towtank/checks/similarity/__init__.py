"""Checks that a reply is close to a text."""

__all__: list[str] = []
