"""Drivers. Importing this package registers the built-in agent forms."""

from towtank.agents.python import Factory, Python

__all__ = ["Factory", "Python"]
