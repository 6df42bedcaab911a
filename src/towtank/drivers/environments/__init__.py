"""Starts what a suite's `environment` describes."""

from collections.abc import Mapping
from pathlib import Path

from towtank.core.sentences import msg
from towtank.core.settings.services import Environment
from towtank.drivers.environments.containers import Compose, Container
from towtank.drivers.environments.kubernetes.environment import Kubernetes
from towtank.drivers.environments.running import LocalCommand, RunningEnvironment
from towtank.drivers.process.child import require_posix

__all__ = ["RunningEnvironment", "start"]

_KINDS: dict[str, type[RunningEnvironment]] = {
    "command": LocalCommand,
    "image": Container,
    "compose": Compose,
    "kubernetes": Kubernetes,
}


def start(
    spec: Environment, folder: Path, variables: Mapping[str, str], logs: Path, holds_agent: bool = True
) -> RunningEnvironment:
    require_posix(msg("an_environment", "an environment"), spec.source)
    running = _KINDS[spec.kind](spec, folder, variables, logs, holds_agent)
    running.start()
    return running
