"""A real MCP server behind the gateway's proxy, as a suite writes it."""

import shlex
from dataclasses import dataclass, field
from typing import ClassVar

from towtank.core.errors import Source
from towtank.core.shape import BadKey, source_field


@dataclass(slots=True)
class McpServer:
    shorthand: ClassVar[str] = "command"

    command: str | tuple[str, ...] = ()
    """A server on stdio, started in the suite's folder. Text is split into words; no shell runs."""
    url: str | None = None
    """A server on streamable HTTP."""
    env: dict[str, str] = field(default_factory=dict)
    """Added to towtank's own environment."""
    headers: dict[str, str] = field(default_factory=dict)
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if bool(self.words) == bool(self.url):
            raise ValueError(
                'an MCP server needs exactly one of "command" and "url", such as {command: "node mcp.js"}.'
            )
        if self.words and self.words[0].startswith(("http://", "https://")):
            raise BadKey("command", f'this is an address, not a command. Write {{url: "{self.words[0]}"}}.')
        if self.url and self.env:
            raise BadKey("env", '"env" goes only with "command". A server at a "url" takes "headers".')
        if self.command and self.headers:
            raise BadKey("headers", '"headers" goes only with "url". A "command" takes "env".')

    @property
    def words(self) -> list[str]:
        try:
            return shlex.split(self.command) if isinstance(self.command, str) else list(self.command)
        except ValueError as error:
            raise BadKey("command", f"the command cannot be split: {error}. Write it as a list of words.") from None
