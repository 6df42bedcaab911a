"""An environment that has been started: what its kinds share, its logs, its health, and the kind that is a command."""

import itertools
import re
import shlex
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from subprocess import STDOUT
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote

from towtank.core.errors import CannotTest, InputError, notify
from towtank.core.sentences import Sentence, Text, joined, msg
from towtank.core.settings.services import Environment, Words, split_command
from towtank.core.settings.variables import expand
from towtank.core.values import clip
from towtank.drivers.process.child import TAIL_BYTES, ChildProcess, Cleanup, last_lines, require_program, working_folder
from towtank.drivers.remote.templates import shown_url, split_address
from towtank.protocols.http import HttpRequest
from towtank.redaction import Redactor, environment_secrets
from towtank.runtime.threads import SessionThread
from towtank.store.formats import ENVIRONMENT

_SECONDS_BETWEEN_COPIES = 0.1
_OPEN_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY(?!.*?-----END)", re.S)
_LONGEST_KEY = 16_000
STOPPING_TIME = 5
"""Seconds between SIGTERM and SIGKILL."""
_ports_in_use: set[int] = set()
_ports_lock = threading.Lock()
Probe = Callable[[float], Sentence | None]
"""Takes the seconds that it may use, and says why the environment is not ready."""
_CONNECTION_TIME = 5.0
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Log:
    """A log. The program writes to a private file, and the run store gets a redacted copy as it grows."""

    def __init__(self, raw: Path, stored: Path, redactor: Redactor) -> None:
        self.raw, self._stored, self._redactor = raw, stored, redactor
        raw.touch()
        self._reader = raw.open("rb")
        self._unwritten = b""
        self._lock = threading.Lock()
        self._closing = threading.Event()
        threading.Thread(target=self._follow, name="towtank-log", daemon=True).start()

    def tail(self) -> Text:
        """Its last lines, to end a message."""
        self._copy()
        try:
            with self._stored.open("rb") as file:
                file.seek(max(0, file.seek(0, 2) - TAIL_BYTES))
                text = file.read().decode(errors="replace")
        except OSError:
            return ""
        end = last_lines(text + self._redactor.message(self._unwritten.decode(errors="replace")))
        if not end:
            return msg("environment_log_empty", "\n{name} is empty.", name=self._stored.name)
        return msg("environment_log_tail", "\nThe end of {name}:{lines}", name=self._stored.name, lines=end)

    def close(self) -> None:
        """Call it once the program has ended."""
        self._closing.set()
        self._copy(is_last=True)

    def _follow(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_COPIES):
            self._copy()

    def _copy(self, *, is_last: bool = False) -> None:
        """Only whole lines and whole keys, since a part of a secret might not be recognised."""
        with self._lock, suppress(OSError):
            if self._reader.closed:
                return
            data = self._unwritten + self._reader.read()
            end = data.rfind(b"\n") + 1
            if is_last:
                end = len(data)
                self._reader.close()
            elif key := _OPEN_PRIVATE_KEY.search(data, max(0, end - _LONGEST_KEY), end):
                end = key.start()
            self._unwritten = data[end:]
            if end:
                text = self._redactor.message(data[:end].decode(errors="surrogateescape"))
                with self._stored.open("ab") as file:
                    file.write(text.encode(errors="surrogateescape"))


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
        probe = _tcp_probe(f"127.0.0.1:{address}" if address.isdecimal() else address)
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
        probes.append(partial(_http, url))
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
        listening = _tcp_probe(f"127.0.0.1:{port}")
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


def _tcp_probe(address: str) -> Probe | None:
    url = split_address(f"tcp://{address}", "tcp")
    return partial(_tcp, url.hostname or "", url.port) if url and url.port else None


def _tcp(host: str, port: int, seconds: float) -> Sentence | None:
    try:
        socket.create_connection((host, port), min(seconds, _CONNECTION_TIME)).close()
    except OSError as error:
        facts = {"address": f"{host}:{port}", "cause": error.strerror or error}
        return msg("health_no_listener", "nothing accepts connections on {address} ({cause})", **facts)
    return None


def _http(url: SplitResult, seconds: float) -> Sentence | None:
    from towtank.protocols.http_client import SendError, fetch_blocking

    shown, seconds = shown_url(url.geturl()), min(seconds, _CONNECTION_TIME)
    target = quote(url.path + (url.query and f"?{url.query}"), safe="/?&=%:+,;@")
    request = HttpRequest("GET", shown.removesuffix(url.path) + target)
    # Only a status is read, and a service on loopback seldom has a certificate that anyone vouches for.
    fetch = partial(fetch_blocking, request, seconds, 0, proxies="none", verifies=url.hostname not in _LOOPBACK)
    try:
        # An async test starts its environment while an event loop runs on this thread.
        with closing(SessionThread()) as thread:
            status, reason, *_ = thread.submit(fetch).result()
    except SendError as error:
        cause: Text = clip(str(getattr(error.os_error, "strerror", None) or error.cause), 100)
    except TimeoutError:
        cause = msg("health_timed_out", "timed out")
    else:
        answered = msg("health_bad_status", "{url} answered {status}", url=shown, status=f"{status} {reason}")
        return answered if status >= 400 else None
    return msg("health_no_answer", "{url} did not answer ({cause})", url=shown, cause=cause)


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
