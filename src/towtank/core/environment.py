"""A suite's `environment`: what is started before the first trial and removed after the last."""

import re
import shlex
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from towtank.core.errors import Source
from towtank.core.shape import BadKey, source_field

Words = str | tuple[str, ...]
"""A command line, as one text or word by word."""

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHELL_OPERATORS = frozenset(("&&", "||", "|", "&", ";", ">", ">>", "<", "2>&1"))


def split(words: Words) -> list[str]:
    """Comes before `${NAME}` is filled in, so that a value with spaces or quotes stays one word."""
    return shlex.split(words) if isinstance(words, str) else list(words)


def require_command(key: str, words: Words) -> None:
    try:
        parts = split(words)
    except ValueError:
        raise BadKey(key, f'"{key}" has an open quote or a last backslash. Mend it, or list the words.') from None
    if not parts:
        raise BadKey(key, f'"{key}" is empty. Name a program and its arguments.')
    if isinstance(words, str) and (operator := next((part for part in parts if part in _SHELL_OPERATORS), None)):
        raise BadKey(key, f'"{key}" is not run by a shell, so "{operator}" would not work. Write [sh, -c, "..."].')


def require_names(key: str, names: tuple[str, ...] | dict[str, str]) -> None:
    for name in names:
        if not _NAME.fullmatch(str(name)):
            raise BadKey(key, f'"{key}" takes names of variables, such as ADMIN_PORT, but has "{name}".')


@dataclass(slots=True)
class Health:
    """Every test that is given must pass."""

    shorthand: ClassVar[str] = "http"

    http: str | None = None
    """A URL, or a path on PORT, that answers with a status below 400."""
    tcp: str | None = None
    """`PORT` or `HOST:PORT`."""
    command: Words | None = None
    container: bool = False
    """The container's own health check."""
    timeout: float = 60.0

    def __post_init__(self) -> None:
        if self.timeout <= 0:
            raise BadKey("timeout", '"timeout" must be a number of seconds above 0.')
        if self.command is not None:
            require_command("command", self.command)


@dataclass(slots=True)
class Registry:
    username: str | None = None
    password: str | None = None
    insecure: bool = False
    ca: str | None = None
    """A file with the certificate of a private authority."""

    def __post_init__(self) -> None:
        if (self.username is None) != (self.password is None):
            raise ValueError('"username" and "password" go together. Give both, or neither for the engine\'s login.')
        if self.password is not None and not re.fullmatch(r"\$\{\w+\}", self.password):
            raise BadKey("password", "a password does not belong in a suite. Name a variable: ${REGISTRY_PASSWORD}.")


@dataclass(slots=True)
class Environment:
    command: Words | None = None
    """Beside `image`, it replaces the image's own command."""
    image: str | None = None
    compose: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    ports: tuple[str, ...] = ()
    """Variables that each get a free port, as PORT does."""
    health: Health = field(default_factory=Health)
    cwd: str | None = None
    engine: Literal["docker", "podman"] | None = None
    pull: Literal["missing", "always", "never"] | None = None
    registry: Registry | None = None
    options: Words | None = None
    """More options for the engine's `create`, or for Compose's `up`."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        for key in ("command", "options"):
            if (words := getattr(self, key)) is not None:
                require_command(key, words)
        if not (self.command or self.image or self.compose):
            raise ValueError('an environment needs "command", "image" or "compose". Add one.')
        require_names("ports", self.ports)
        require_names("env", self.env)
        for key in _NOT_FOR[self.kind]:
            if getattr(self, key) is not None:
                raise BadKey(key, f'"{key}" has no meaning beside "{self.kind}". Take it out.')
        if self.health.container and self.kind == "command":
            raise BadKey("health", 'a command has no container. Use "http", "tcp" or "command" for its health.')

    @property
    def kind(self) -> str:
        return "compose" if self.compose else "image" if self.image else "command"


_NOT_FOR = {
    "command": ("engine", "pull", "registry", "options"),
    "image": ("cwd",),
    "compose": ("command", "image", "cwd", "pull", "registry"),
}
