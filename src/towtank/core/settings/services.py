"""A suite's settings for what runs around the agent: its environment, the gateway and the state probe."""

import ipaddress
import re
import shlex
from dataclasses import field
from typing import ClassVar, Literal

from towtank.core.errors import Source
from towtank.core.sentences import msg
from towtank.core.shape import BadKey, require_above_zero, require_not_negative, require_within, source_field
from towtank.core.values import data_class

Words = str | tuple[str, ...]
"""A command line, as one text or word by word."""
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHELL_OPERATORS = frozenset(("&&", "||", "|", "&", ";", ">", ">>", "<", "2>&1"))
_FOR_KUBERNETES = ("context", "kubeconfig", "service")
_NOT_FOR = {
    "command": ("engine", "pull", "registry", "options", *_FOR_KUBERNETES),
    "image": ("cwd", *_FOR_KUBERNETES),
    "compose": ("command", "image", "cwd", "pull", "registry", *_FOR_KUBERNETES),
    "kubernetes": ("command", "image", "compose", "ports", "cwd", "engine", "pull", "registry", "options"),
}
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
"""The names that make a folder a kustomization."""
PROBE = "probe"
"""The name of the `state` steps that a probe makes. Their facts:

`watch` numbers the occasions on which the probe was read, `waited` is the seconds since that occasion began, and
`whole_case` marks readings made for the case's own checks, after all of its turns.
"""


def split_command(words: Words) -> list[str]:
    """Comes before `${NAME}` is filled in, so that a value with spaces or quotes stays one word."""
    return shlex.split(words) if isinstance(words, str) else list(words)


def require_command(key: str, words: Words) -> None:
    try:
        parts = split_command(words)
    except ValueError:
        reason = msg(
            "command_unclosed", '"{key}" has an open quote or a last backslash. Mend it, or list the words.', key=key
        )
        raise BadKey(key, reason) from None
    if not parts:
        raise BadKey(key, msg("command_empty", '"{key}" is empty. Name a program and its arguments.', key=key))
    operator = next((part for part in parts if part in _SHELL_OPERATORS), None)
    if operator and isinstance(words, str):
        reason = msg(
            "shell_operator",
            '"{key}" is not run by a shell, so "{operator}" would not work. Write [sh, -c, "..."].',
            key=key,
            operator=operator,
        )
        raise BadKey(key, reason)


def require_names(key: str, names: tuple[str, ...] | dict[str, str]) -> None:
    for name in names:
        if not VARIABLE_NAME.fullmatch(str(name)):
            reason = msg(
                "bad_variable_name",
                '"{key}" takes names of variables, such as ADMIN_PORT, but has "{name}".',
                key=key,
                name=name,
            )
            raise BadKey(key, reason)


@data_class(slots=True)
class Health:
    """The tests that an environment is ready. Every one that is given must pass."""

    shorthand: ClassVar[str] = "http"

    http: str | None = None
    """A URL, or a path on PORT, that answers with a status below 400."""
    tcp: str | None = None
    """A `PORT` or `HOST:PORT` that accepts a connection."""
    command: Words | None = None
    """A command that exits 0 on the host."""
    container: bool = False
    """The container's own health check."""
    timeout: float = 60.0
    """Seconds to wait. A pull or build has 30 minutes more."""

    def __post_init__(self) -> None:
        require_above_zero(timeout=self.timeout)
        if self.command is not None:
            require_command("command", self.command)


@data_class(slots=True)
class Registry:
    """How to reach the registry of an image."""

    username: str | None = None
    password: str | None = None
    insecure: bool = False
    ca: str | None = None
    """A file with the certificate of a private authority."""

    def __post_init__(self) -> None:
        if (self.username is None) != (self.password is None):
            reason = msg(
                "half_a_login", '"username" and "password" go together. Give both, or neither for the engine\'s login.'
            )
            raise ValueError(reason)
        if self.password is not None and not re.fullmatch(r"\$\{\w+\}", self.password):
            reason = msg(
                "password_in_suite", "a password does not belong in a suite. Name a variable: ${{REGISTRY_PASSWORD}}."
            )
            raise BadKey("password", reason)


@data_class(slots=True)
class Environment:
    """What is started before the first trial and removed after the last."""

    command: Words | None = None
    """Text or a list of words, run in the foreground with no shell. A variable stays one word. Beside `image`, it
    replaces the image's own command.
    """
    image: str | None = None
    """A name in any OCI registry."""
    compose: tuple[str, ...] = ()
    """A Compose file, or a list of them."""
    env: dict[str, str] = field(default_factory=dict)
    """Further variables. They win over towtank's, so `{PORT: 8080}` fixes the port."""
    ports: tuple[str, ...] = ()
    """Variables that each get a free port, as PORT does."""
    health: Health = field(default_factory=Health)
    """When the service is ready."""
    cwd: str | None = None
    """By default the suite's folder."""
    engine: Literal["docker", "podman"] | None = None
    """`docker` or `podman`. By default the first that answers."""
    pull: Literal["missing", "always", "never"] | None = None
    """When to pull the image: `missing` (the default), `always` or `never`."""
    registry: Registry | None = None
    """`username` and `password` for the image, in place of the engine's login. The password must be a `${VARIABLE}`.
    Podman also takes `ca` and `insecure`.
    """
    options: Words | None = None
    """More options for the engine's `create`, or for Compose's `up`."""
    kubernetes: tuple[str, ...] = ()
    """Manifests, folders of them or kustomizations, which are applied in a namespace of the run's own."""
    context: str | None = None
    """The kubectl context for `kubernetes`. It is required, since the current one may be production."""
    kubeconfig: str | None = None
    """The file that has the context, if not kubectl's usual one."""
    service: str | dict[str, str] | None = None
    """Where PORT is forwarded to, as `NAME:PORT`, or such a target for each variable. By default the only Service."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        for key in ("command", "options"):
            if (words := getattr(self, key)) is not None:
                require_command(key, words)
        if not (self.command or self.image or self.compose or self.kubernetes):
            reason = msg(
                "environment_without_kind",
                'an environment needs "command", "image", "compose" or "kubernetes". Add one.',
            )
            raise ValueError(reason)
        if self.kubernetes and not self.context:
            reason = msg(
                "context_needed",
                '"kubernetes" needs a "context" beside it, since the current one may be production. '
                "`kubectl config get-contexts` lists them.",
            )
            raise BadKey("kubernetes", reason)
        require_names("service", self.services)
        require_names("ports", self.ports)
        require_names("env", self.env)
        for key in _NOT_FOR[self.kind]:
            if getattr(self, key) not in (None, ()):
                reason = msg(
                    "key_beside_kind", '"{key}" has no meaning beside "{kind}". Take it out.', key=key, kind=self.kind
                )
                raise BadKey(key, reason)
        if self.health.container and self.kind == "command":
            reason = msg(
                "health_without_container", 'a command has no container. Use "http", "tcp" or "command" for its health.'
            )
            raise BadKey("health", reason)

    @property
    def kind(self) -> str:
        return next((key for key in ("kubernetes", "compose", "image") if getattr(self, key)), "command")

    @property
    def services(self) -> dict[str, str]:
        """The target of each port-forward that is written, by its variable."""
        return {"PORT": self.service} if isinstance(self.service, str) else self.service or {}


@data_class(slots=True)
class McpServer:
    """A real MCP server behind the gateway's proxy."""

    shorthand: ClassVar[str] = "command"

    command: Words = ()
    """A server on stdio, started in the suite's folder. Text is split into words; no shell runs."""
    url: str | None = None
    """A server on streamable HTTP."""
    env: dict[str, str] = field(default_factory=dict)
    """Added to towtank's own environment."""
    headers: dict[str, str] = field(default_factory=dict)
    """For that server. The agent's own are not passed on."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.command:
            require_command("command", self.command)
        require_names("env", self.env)
        if bool(self.command) == bool(self.url):
            reason = msg(
                "mcp_needs_command_or_url",
                'an MCP server needs exactly one of "command" and "url", such as {{command: "node mcp.js"}}.',
            )
            raise ValueError(reason)
        if self.words and self.words[0].startswith(("http://", "https://")):
            reason = msg(
                "address_as_command", 'this is an address, not a command. Write {{url: "{url}"}}.', url=self.words[0]
            )
            raise BadKey("command", reason)
        if self.url and self.env:
            reason = msg("env_beside_url", '"env" goes only with "command". A server at a "url" takes "headers".')
            raise BadKey("env", reason)
        if self.command and self.headers:
            reason = msg("headers_beside_command", '"headers" goes only with "url". A "command" takes "env".')
            raise BadKey("headers", reason)

    @property
    def words(self) -> list[str]:
        return split_command(self.command)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@data_class(slots=True)
class Otlp:
    """How the gateway takes a service's spans."""

    wait: float = 2.0
    """Seconds to wait for late spans."""

    def __post_init__(self) -> None:
        require_not_negative(wait=self.wait)


@data_class(slots=True)
class GatewaySettings:
    """The server through which an agent in another process reaches models, services and MCP."""

    checked_later: ClassVar[str] = "upstreams"

    port: int = 0
    """By default a free one. Fix it for an agent that you start yourself."""
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a `token`."""
    token: str | None = None
    """Required of clients, as the path prefix `/k/TOKEN` or the header `x-towtank-token`."""
    upstreams: dict[str, str] = field(default_factory=dict)
    """The real base URLs of `openai`, `anthropic`, `gemini`, `bedrock`, `dashscope` (ending in `/api/v1`) and `ollama`.
    They are needed to record, and for live cases beside scripted ones.
    """
    http: dict[str, str] = field(default_factory=dict)
    """Real base URLs by name. `/http/NAME/x` stands for `BASE/x`, and stubs name the real URL."""
    mcp: dict[str, McpServer] = field(default_factory=dict)
    """MCP servers by name."""
    otlp: bool | Otlp = False
    """Receive the service's spans."""
    key_source: Source | None = source_field()
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        require_within("port", self.port, 0, 65535)
        if not (is_loopback(self.host) or self.token):
            reason = msg(
                "gateway_needs_token",
                'other machines can reach "{host}", so the gateway needs a "token". Add one.',
                host=self.host,
            )
            raise BadKey("host", reason)
        for key in ("http", "mcp"):
            for name in getattr(self, key):
                if not re.fullmatch(r"[A-Za-z0-9_-]+", str(name)):
                    reason = msg(
                        "bad_gateway_name",
                        '"{name}" goes into a URL and a variable. Use only A-Z, a-z, 0-9, "_" and "-".',
                        name=name,
                    )
                    raise BadKey(key, reason)

    @property
    def span_wait(self) -> float:
        return (self.otlp if isinstance(self.otlp, Otlp) else Otlp()).wait


@data_class(slots=True)
class StateProbe:
    """How a suite reads the agent's memory."""

    shorthand: ClassVar[str] = "at"

    at: str | None = None
    """A function, as `module:attribute`."""
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.url is None and self.at and self.at.startswith(("http://", "https://", "${")):
            self.at, self.url = None, self.at
        if (self.at is None) == (self.url is None):
            reason = msg(
                "probe_needs_function_or_url",
                '"state" takes a function, as in "shop:read_memory", or a "url". Write one of the two.',
            )
            raise ValueError(reason)
        if self.headers and self.url is None:
            raise BadKey("headers", msg("headers_beside_function", '"headers" has no effect on a function. Remove it.'))
