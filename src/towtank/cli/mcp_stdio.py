"""`towtank mcp-stdio`: the MCP proxy for an agent that can only start its servers as commands."""

import asyncio
import os

import click

from towtank.core.errors import InputError


@click.command("mcp-stdio")
@click.argument("url")
def mcp_stdio(url: str) -> None:
    """Act as an MCP server on stdio, and relay to the gateway's MCP address URL."""
    if not url.startswith(("http://", "https://")):
        raise InputError(f'"{url}" is not an address. Give the gateway\'s, such as http://127.0.0.1:8000/mcp/shop.')
    from towtank.stubs.loopback.mcp_proxy import require_sdk

    require_sdk()
    from towtank.stubs.loopback.mcp_relay import relay

    token = os.environ.get("TOWTANK_TOKEN")
    asyncio.run(relay(url, {"authorization": f"Bearer {token}"} if token else {}))
