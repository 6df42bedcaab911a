"""Drivers. Importing this package registers the built-in agent forms."""

from towtank.agents.command import Command
from towtank.agents.python import Factory, Python
from towtank.agents.remote.http import Http
from towtank.agents.tool import Tool

__all__ = ["Command", "Factory", "Http", "Python", "Tool"]
