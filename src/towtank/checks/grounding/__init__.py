"""Checks that a reply rests on what the agent was told."""

__all__: list[str] = []
