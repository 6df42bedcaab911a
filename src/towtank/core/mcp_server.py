"""A real MCP server behind the gateway's proxy, as a suite writes it."""

from dataclasses import dataclass, field
from typing import ClassVar

from towtank.core.environment import Words, require_command, require_names, split
from towtank.core.errors import Source
from towtank.core.shape import BadKey, source_field


@dataclass(slots=True)
class McpServer:
    shorthand: ClassVar[str] = "command"

    command: Words = ()
    """A server on stdio, started in the suite's folder. Text is split into words; no shell runs."""
    url: str | None = None
    """A server on streamable HTTP."""
    env: dict[str, str] = field(default_factory=dict)
    """Added to towtank's own environment."""
    headers: dict[str, str] = field(default_factory=dict)
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.command:
            require_command("command", self.command)
        require_names("env", self.env)
        if bool(self.command) == bool(self.url):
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
        return split(self.command)
