"""An environment that has been started: what its kinds share, and the kind that is a command."""

import itertools
import shlex
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from subprocess import STDOUT
from typing import Any, NamedTuple

from towtank.core.errors import CannotTest, InputError, notify
from towtank.core.sentences import Sentence, Text, joined, msg
from towtank.core.settings.services import Environment, Words, split_command
from towtank.core.settings.variables import expand
from towtank.core.values import clip
from towtank.drivers.environments.logs import Log
from towtank.drivers.environments.probes import Probe, http_probe, tcp_probe
from towtank.drivers.process.child import ChildProcess, Cleanup, require_program, working_folder
from towtank.drivers.remote.templates import split_address
from towtank.redaction import Redactor, environment_secrets
from towtank.store.formats import ENVIRONMENT

STOPPING_TIME = 5
"""Seconds between SIGTERM and SIGKILL."""
_ports_in_use: set[int] = set()
_ports_lock = threading.Lock()


class Watched(NamedTuple):
    """A part of the environment, with its process and its log."""

    name: Sentence
    child: ChildProcess
    log: Log

    def ended(self, ending: Sentence) -> Sentence:
        return msg("environment_ended", "{name} {ending}.", name=self.name, ending=ending) + self.log.tail()


class RunningEnvironment:
    """An environment that has been started. A kind fills in `launch`, and may add to `problem`."""

    def __init__(
        self, spec: Environment, folder: Path, given: Mapping[str, str], logs: Path, holds_agent: bool
    ) -> None:
        self.spec = spec
        self.holds_agent = holds_agent
        """False if the agent is in this process, and the environment has only what it uses."""
        self.folder = folder.absolute()
        self.given = dict(given)
        self.variables = dict(given)
        """Those given, with PORT, DATA_DIR and the named ports."""
        self.facts: dict[str, Any] = {"version": ENVIRONMENT.version, "kind": spec.kind, "logs": []}
        """Settings appear as written, before `${NAME}` is filled in, so that no secret does."""
        self._logs = logs.absolute()
        self._undo: list[Callable[[], str | None]] = []
        self.watched: dict[str, Watched] = {}
        """By container, where there is one."""
        self.own_checks: dict[str, Probe] = {}
        """The containers' own health checks."""
        self._ports: list[int] = []
        self._stopping = threading.Lock()

    def start(self) -> None:
        """Blocks until it is healthy. Raises `InputError` or `CannotTest`, and then leaves nothing but the logs."""
        try:
            self._reserve()
            probes = [*self.first_probes(), *_probes_for(self)]
            self.launch()
            wait_until_healthy(self, probes)
        except BaseException as error:
            self.stop()
            if isinstance(error, OSError):
                raise did_not_start(str(error)) from None
            raise

    def _reserve(self) -> None:
        self.private = Path(tempfile.mkdtemp(prefix="towtank-")).resolve()
        self.afterwards(folder=str(self.private))
        data = self.private / "data"
        data.mkdir()
        # A container may run as any user. The parent folder keeps this machine's other users out.
        data.chmod(0o777)
        names = dict.fromkeys(("PORT", *self.port_names()))
        self._ports = _free_ports(len(names))
        self.variables |= {"DATA_DIR": str(data), **dict(zip(names, map(str, self._ports), strict=True))}
        self.fill_env()
        self.redactor = Redactor(environment_secrets() | environment_secrets(self.given | self.env))

    def port_names(self) -> tuple[str, ...]:
        return self.spec.ports

    def fill_env(self) -> None:
        self.env = {name: self.fill(value) for name, value in self.spec.env.items()}
        # A service with a fixed port is described by `env: {PORT: 8080}`.
        self.variables |= {name: self.env[name] for name in ("PORT", *self.spec.ports, "DATA_DIR") if name in self.env}

    def launch(self) -> None:
        raise NotImplementedError

    def first_probes(self) -> list[Probe]:
        """The kind's own tests of readiness, which come before those under `health`."""
        return []

    def require_own_health_if_asked(self) -> None:
        if self.spec.health.container and not self.own_checks:
            message = msg("no_own_health_check", "the environment has no health check of its own.")
            message += msg("use_other_health", ' Use "http", "tcp" or "command" for its health.')
            raise InputError(message, self.spec.source)

    @property
    def is_reconnecting(self) -> bool:
        """It cannot be reached now, and soon may be."""
        return False

    def problem(self, since: float | None = None) -> Sentence | None:
        """How it died, with the end of its log, or how it was cut off `since` that `time.perf_counter`."""
        for part in self.watched.values():
            if ending := part.child.ending():
                return part.ended(ending)
        return None

    def stop(self) -> None:
        with self._stopping:
            self.watched = {}
            failures = []
            while self._undo:
                failures.append(self._undo[-1]())
                self._undo.pop()
            _ports_in_use.difference_update(self._ports)
            self._ports = []
        for failure in filter(None, failures):
            notify(msg("environment_left", "part of the environment may be left: {cause}", cause=failure))

    def afterwards(self, **task: Any) -> None:
        self._undo.append(Cleanup(**task).run)

    def fill(self, text: str) -> str:
        return str(expand(text, self.variables, self.spec.source))

    def words(self, written: Words | None) -> list[str]:
        return [self.fill(word) for word in split_command(written or ())]

    def file(self, key: str, written: str, *, or_folder: bool = False) -> Path:
        name = self.fill(written)
        for path in (self.folder / name, Path(name).absolute()):
            if path.is_file() or (or_folder and path.is_dir()):
                return path
        facts = {"key": key, "path": self.folder / name}
        problem = msg("environment_file_missing", 'the "{key}" file {path} does not exist. Mend the path.', **facts)
        raise InputError(problem, self.spec.source)

    def new_log(self, name: str) -> Log:
        """Workers may share the folder, so a name that is taken gets a number."""
        self._logs.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = self._logs / (f"{name}.log" if number == 1 else f"{name}-{number}.log")
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
        self.facts["logs"].append(path.name)
        log = Log(self.private / path.name, path, self.redactor)
        self._undo.append(log.close)
        return log

    def watch(self, name: Sentence, log_name: str, words: Sequence[str], container: str = "", **how: Any) -> None:
        """Starts a process that ends when a part of the environment does. `how` is for `ChildProcess`."""
        log = self.new_log(log_name)
        with log.raw.open("ab") as file:
            how = {"cwd": self.folder, "env": {}, **how}
            child = ChildProcess(words, grace=STOPPING_TIME, marked=not container, stdout=file, stderr=STDOUT, **how)
        self._undo.append(child.end)
        self.watched[container] = Watched(name, child, log)


class LocalCommand(RunningEnvironment):
    """An environment that is a command on this machine."""

    def launch(self) -> None:
        spec = self.spec
        words = self.words(spec.command)
        cwd = working_folder(self.folder, spec.cwd and self.fill(spec.cwd), spec.source)
        # Python holds back what it prints to a file, and the log is needed most when the service hangs.
        env = {"PYTHONUNBUFFERED": "1"} | self.variables | self.env
        require_program(words[0], cwd, env, spec.source)
        self.facts["command"] = as_written(spec.command or "")
        self.watch(msg("environment_command", "the environment's command"), "environment", words, cwd=cwd, env=env)


def as_written(words: Words) -> str:
    return words if isinstance(words, str) else shlex.join(words)


def _free_ports(number: int) -> list[int]:
    """The system may offer a port again before a slow service has bound it, so those handed out are remembered."""
    ports: list[int] = []
    with _ports_lock, ExitStack() as held:
        while len(ports) < number:
            probe = held.enter_context(socket.socket())
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
            if port not in _ports_in_use:
                ports.append(port)
        _ports_in_use.update(ports)
    return ports


def _probes_for(running: RunningEnvironment) -> list[Probe]:
    """Those that are written. Made before the launch, so that a bad one starts nothing."""
    health, source = running.spec.health, running.spec.source
    probes: list[Probe] = []
    if health.tcp is not None:
        address = running.fill(health.tcp)
        probe = tcp_probe(f"127.0.0.1:{address}" if address.isdecimal() else address)
        if not probe:
            problem = msg(
                "bad_tcp_health", 'the health "tcp" must be PORT or HOST:PORT, but is "{text}".', text=health.tcp
            )
            raise InputError(problem, source)
        probes.append(probe)
    if health.http is not None:
        text = running.fill(health.http)
        text = f"http://127.0.0.1:{running.variables['PORT']}{text}" if text.startswith("/") else text
        url = split_address(text, "http", "https")
        if not url:
            problem = msg(
                "bad_http_health",
                'the health "http" must be a URL or a path like /health, but is "{text}".',
                text=health.http,
            )
            raise InputError(problem, source)
        probes.append(http_probe(url))
    if health.command is not None:
        probes.append(partial(_command, running, running.words(health.command)))
    return probes


def wait_until_healthy(running: RunningEnvironment, probes: list[Probe]) -> None:
    health, advice = running.spec.health, Sentence()
    if health.container or (not probes and running.own_checks):
        # Looked up anew each time, since a service that was a task drops out.
        probes = [*probes, lambda seconds: _first_problem(running.own_checks.values(), seconds)]
    if not probes:
        port = running.variables["PORT"]
        listening = tcp_probe(f"127.0.0.1:{port}")
        if not listening:
            refusal = msg("port_not_number", 'PORT is "{port}", which is not a port\'s number.', port=port)
            refusal += msg("say_how_to_check_health", ' Say under "health" how to tell that the environment is ready.')
            raise InputError(refusal, running.spec.source)
        probes = [listening]
        advice = msg(
            "listen_on_port", ' Have it listen on ${{PORT}}, or say under "health" how to tell that it is ready.'
        )
    deadline, pause, reason = time.monotonic() + health.timeout, 0.01, None
    while True:
        left = deadline - time.monotonic()
        if left > 0 or not reason:
            reason = _first_problem(probes, max(left, 1.0))
        # Also after a pass: what answered may be another program that already had the port.
        if problem := running.problem():
            raise did_not_start(problem)
        if not reason:
            return
        if left <= 0:
            facts = {"seconds": health.timeout, "cause": reason}
            summary = msg("never_healthy", "the environment was not healthy after {seconds:g} s: {cause}.", **facts)
            raise CannotTest(joined("", [summary, advice, *(part.log.tail() for part in running.watched.values())]))
        pause = min(pause * 1.5, 0.25)
        time.sleep(pause)


def _first_problem(probes: Iterable[Probe], seconds: float) -> Sentence | None:
    return next(filter(None, (probe(seconds) for probe in probes)), None)


def did_not_start(cause: Text) -> CannotTest:
    return CannotTest(msg("environment_not_started", "the environment did not start: {cause}", cause=cause))


def _command(running: RunningEnvironment, words: list[str], seconds: float) -> Sentence | None:
    spec, env = running.spec, running.variables | running.env
    cwd = working_folder(running.folder, spec.cwd and running.fill(spec.cwd), spec.source)
    require_program(words[0], cwd, env, spec.source)
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryFile() as output:
        child = ChildProcess(words, cwd, env, grace=0, stdout=output, stderr=STDOUT)
        try:
            while not child.ending() and time.monotonic() < deadline and not running.problem():
                time.sleep(0.02)
            ending = child.ending()
        finally:
            child.end()
        if ending and child.process.returncode == 0:
            return None
        output.seek(0)
        said = clip(" ".join(output.read(1000).decode(errors="replace").split()))
    ending = ending or msg("process_unfinished", "did not finish")
    return msg("health_command_failed", "the health command {ending}", ending=ending) + (f" ({said})" if said else "")
