"""How a suite sets up the gateway for an agent in another process."""

import ipaddress
import re
from dataclasses import dataclass, field

from towtank.core.errors import Source, unknown_name
from towtank.core.mcp_server import McpServer
from towtank.core.shape import BadKey, source_field

MODEL_APIS = ("openai", "anthropic", "gemini")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(slots=True)
class Otlp:
    wait: float = 2.0
    """Seconds to wait for late spans."""

    def __post_init__(self) -> None:
        if self.wait < 0:
            raise BadKey("wait", f'"wait" must be 0 or more, but is {self.wait}.')


@dataclass(slots=True)
class GatewaySettings:
    port: int = 0
    """0 takes a free one."""
    host: str = "127.0.0.1"
    token: str | None = None
    upstreams: dict[str, str] = field(default_factory=dict)
    """The real base URL of each model API."""
    http: dict[str, str] = field(default_factory=dict)
    """The real base URL of each service that is served at /http/NAME."""
    mcp: dict[str, McpServer] = field(default_factory=dict)
    otlp: bool | Otlp = False
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise BadKey("port", f'"port" must be from 0 to 65535, but is {self.port}.')
        if not (is_loopback(self.host) or self.token):
            raise BadKey("host", f'other machines can reach "{self.host}", so the gateway needs a "token". Add one.')
        for api in self.upstreams:
            if api not in MODEL_APIS:
                raise BadKey("upstreams", unknown_name("model API", api, MODEL_APIS))
        for key in ("http", "mcp"):
            for name in getattr(self, key):
                if not re.fullmatch(r"[A-Za-z0-9_-]+", str(name)):
                    raise BadKey(key, f'"{name}" goes into a URL and a variable. Use only A-Z, a-z, 0-9, "_" and "-".')

    @property
    def span_wait(self) -> float:
        return (self.otlp if isinstance(self.otlp, Otlp) else Otlp()).wait
