"""Starts what a suite's `environment` describes."""

from collections.abc import Mapping
from pathlib import Path

from towtank.agents.environments.compose import Compose
from towtank.agents.environments.container import Container
from towtank.agents.environments.health import probes_for, wait_until_healthy
from towtank.agents.environments.local import LocalCommand
from towtank.agents.environments.running import Running
from towtank.agents.processes import require_posix
from towtank.core.environment import Environment
from towtank.core.errors import CannotTest

__all__ = ["Running", "start"]

_KINDS: dict[str, type[Running]] = {"command": LocalCommand, "image": Container, "compose": Compose}


def start(spec: Environment, folder: Path, variables: Mapping[str, str], logs: Path) -> Running:
    """Blocks until it is healthy. Raises `InputError` or `CannotTest`, and then leaves nothing but the logs."""
    require_posix("an environment", spec.source)
    running = _KINDS[spec.kind](spec, folder, variables, logs)
    try:
        running.reserve()
        probes = probes_for(running)
        running.launch()
        wait_until_healthy(running, probes)
    except BaseException as error:
        running.stop()
        if isinstance(error, OSError):
            raise CannotTest(f"the environment did not start: {error}") from None
        raise
    return running
