"""Drivers. Importing this package registers the built-in agent forms."""

from towtank.agents.command import Command
from towtank.agents.grpc import Grpc
from towtank.agents.python import Factory, Python
from towtank.agents.remote.a2a import A2A
from towtank.agents.remote.coze import Coze
from towtank.agents.remote.dify import Dify
from towtank.agents.remote.http import Http
from towtank.agents.remote.openai import OpenAI
from towtank.agents.tool import Tool

__all__ = ["A2A", "Command", "Coze", "Dify", "Factory", "Grpc", "Http", "OpenAI", "Python", "Tool"]
