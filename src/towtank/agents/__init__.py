"""Drivers. Importing this package registers the built-in agent forms."""

from towtank.agents.python import Factory, Python
from towtank.agents.tool import Tool

__all__ = ["Factory", "Python", "Tool"]
