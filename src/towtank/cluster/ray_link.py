"""A worker as a Ray actor."""

import socket
import sys
from concurrent.futures import Future
from importlib import metadata
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError, RuntimeEnvSetupError

from towtank.cluster.pool import DIED, WorkerLost
from towtank.core.errors import InputError
from towtank.core.sentences import msg


def free_cpus() -> int:
    return int(ray.available_resources().get("CPU", 0))


class RayLink:
    """The `Link` to an actor."""

    def __init__(self) -> None:
        self._actor, self._node = _start_actor(), ""

    def send(self, call: bytes) -> Future[Any]:
        # Ray drops a call's result once nothing refers to it.
        self._reference = self._actor.answer.remote(call)
        answered: Future[Any] = self._reference.future()
        return answered

    def read(self, answered: Future[Any]) -> bytes:
        try:
            self._node, found, answer = answered.result()
        except RuntimeEnvSetupError as error:
            problem = msg("project_not_placed", "Ray could not put the project on a node: {error}", error=error)
            raise InputError(problem) from None
        except OutOfMemoryError:
            raise WorkerLost(msg("worker_out_of_memory", "ran out of memory")) from None
        except RayTaskError:
            # A fault of towtank's own, which must not pass for the trial's.
            raise
        except RayError:
            raise WorkerLost(DIED) from None
        if not answer:
            raise _other_version(self._node, *found)
        return bytes(answer)

    def explain(self, refusal: InputError) -> InputError:
        return InputError(msg("refused_on_node", "on the Ray node {node}: {error}", node=self._node, error=refusal))

    def kill(self) -> None:
        ray.kill(self._actor)


def _other_version(node: str, found: str, python: str) -> InputError:
    wanted = metadata.version("towtank")
    problem = msg(
        "node_has_other_towtank",
        "the Ray node {node} has {found}, but this is towtank {wanted}. "
        "Install towtank {wanted} with its `ray` extra there, into {python}.",
        node=node,
        found=f"towtank {found}" if found else msg("no_towtank", "no towtank"),
        wanted=wanted,
        python=python,
    )
    return InputError(problem)


def _start_actor() -> Any:
    """Its one method gives the node's name, its towtank and Python, and the answer if that towtank is the right one."""
    wanted = metadata.version("towtank")

    # Ray sends a local class by value, so this also runs on a node that has another towtank, or none.
    class TowtankWorker:
        """The actor. It checks the node's version of towtank before it imports any."""

        worker: Any = None

        def __init__(self) -> None:
            try:
                self.version = metadata.version("towtank")
            except metadata.PackageNotFoundError:
                self.version = ""
            if self.version == wanted:
                from towtank.cluster.worker import Worker

                self.worker = Worker()

        def answer(self, call: bytes) -> tuple[str, tuple[str, str], bytes]:
            answer = self.worker.answer(call) if self.worker else b""
            return socket.gethostname(), (self.version, sys.executable), answer

    # Not restarted by Ray: only the driver knows which trials were lost, and how often.
    remote: Any = ray.remote(TowtankWorker)
    return remote.options(num_cpus=1, max_restarts=0, scheduling_strategy="SPREAD").remote()
