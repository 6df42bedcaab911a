"""Port-forwards: which ones a suite means, and keeping each of them up."""

import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from subprocess import STDOUT
from typing import NamedTuple

from towtank.core.errors import CannotTest, InputError, Source, unknown_name
from towtank.core.sentences import msg
from towtank.drivers.environments.kubernetes.kubectl import Kubectl, Object, name_of
from towtank.drivers.environments.kubernetes.manifests import is_core
from towtank.drivers.environments.logs import Log
from towtank.drivers.process.child import ChildProcess

_TARGET = re.compile(r"(?:(?P<kind>\w+)/)?(?P<name>[^:/]+)(?::(?P<port>[\w-]+))?")
_FORWARDABLE = ("Service", "Deployment", "StatefulSet", "Pod")
_REFUSAL = re.compile(rb"an error occurred forwarding|error creating \w+ stream")
_PROBE_TIME = 10.0
_PAUSE = 0.5


class Target(NamedTuple):
    """The far end of a port-forward."""

    object: str
    port: str

    def __str__(self) -> str:
        return f"{self.object}:{self.port}"


def targets(written: Mapping[str, str], objects: list[Object], source: Source | None) -> dict[str, Target]:
    """By the variable that holds the near end. With none written, PORT leads to the only Service."""
    services = [name_of(each) for each in objects if is_core(each, "Service")]
    if not written and len(services) != 1:
        problem = msg(
            "service_not_named",
            'the manifests have {count} Services. Say under "service" which to reach, '
            "as in shop:80 or deployment/shop:8080.",
            count=len(services),
        )
        raise InputError(problem, source)
    return {name: _target(text, objects, source) for name, text in (written or {"PORT": services[0]}).items()}


def _target(text: str, objects: list[Object], source: Source | None) -> Target:
    known = {name_of(each): each for each in objects if each["kind"] in _FORWARDABLE}
    parts = _TARGET.fullmatch(text)
    name = f"{(parts['kind'] or 'service').lower()}/{parts['name']}" if parts else text
    if not parts or name not in known:
        raise InputError(unknown_name(msg("forward_target", "service"), name, known), source)
    port = parts["port"]
    offered = (known[name].get("spec") or {}).get("ports") or []
    if not port and len(offered) == 1:
        port = str(offered[0].get("port"))
    if not port:
        problem = msg("service_port_needed", 'say under "service" which port to reach, as in {name}:80.', name=name)
        raise InputError(problem, source)
    ports = {str(each[key]) for each in offered for key in ("name", "port") if key in each}
    if ports and port not in ports:
        raise InputError(unknown_name(msg("noun_service_port", "port of {name}", name=name), port, ports), source)
    return Target(name, port)


class PortForward:
    """One `kubectl port-forward`, started again on the same local port whenever it ends."""

    def __init__(self, kubectl: Kubectl, target: Target, port: int, log: Log, on_up: Callable[[], None]) -> None:
        """`on_up` is called each time that it works, before `is_up` says so."""
        self.target, self.log = target, log
        self.drops: list[float] = []
        """When it ended after it had worked, by `time.perf_counter`."""
        self._kubectl, self._port, self._on_up = kubectl, port, on_up
        self._log_start = 0
        """Where the output of the latest kubectl begins."""
        self._up: ChildProcess | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="towtank-port-forward", daemon=True)
        self._thread.start()

    @property
    def is_up(self) -> bool:
        child = self._up
        return child is not None and not child.ending()

    @property
    def seconds_down(self) -> float:
        """0 until the thread has seen it drop."""
        return 0.0 if self._up or not self.drops else time.perf_counter() - self.drops[-1]

    def verify(self) -> None:
        """Drops it if its pod no longer listens, which kubectl learns only from the next connection."""
        child = self._up
        if child and not self._is_listened_to():
            child.end()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_up(self) -> None:
        while not self._closing.is_set():
            with suppress(CannotTest, OSError):
                self._forward()
            self._closing.wait(_PAUSE)

    def _forward(self) -> None:
        kubectl, ports = self._kubectl, f"{self._port}:{self.target.port}"
        words = kubectl.words("port-forward", "--address=127.0.0.1", self.target.object, ports)
        with self.log.raw.open("ab") as output, self.log.raw.open("rb") as said:
            self._log_start = said.seek(0, 2)
            child = ChildProcess(words, kubectl.cwd, kubectl.env, grace=1, marked=False, stdout=output, stderr=STDOUT)
            try:
                printed = b""
                # Until it says so, whatever answers on the port is another program.
                while b"Forwarding from" not in printed and self._goes_on(child):
                    printed += said.read()
                if self._goes_on(child) and self._is_listened_to():
                    self._on_up()
                    self._up = child
                    while self._goes_on(child):
                        pass
                    if not self._closing.is_set():
                        self.drops.append(time.perf_counter())
            finally:
                self._up = None
                child.end()

    def _goes_on(self, child: ChildProcess) -> bool:
        return not self._closing.wait(0.05) and not child.ending()

    def _is_listened_to(self) -> bool:
        """kubectl accepts every connection. It closes an empty one when the node answers, and logs a refusal first."""
        try:
            with socket.create_connection(("127.0.0.1", self._port), _PROBE_TIME) as connection:
                connection.shutdown(socket.SHUT_WR)
                connection.recv(65536)
            with self.log.raw.open("rb") as said:
                said.seek(self._log_start)
                return not _REFUSAL.search(said.read())
        except OSError as error:
            return isinstance(error, TimeoutError)
