"""An engine whose trials run in Ray workers. It joins a cluster and sends it the project, or says promptly why not."""

import importlib.util
import itertools
import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from towtank.cluster.batches import CasesInFile
from towtank.cluster.pool import Pool
from towtank.cluster.worker import WorkerPlan
from towtank.core.errors import InputError, Source, missing_extra
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.suite import Case, Suite
from towtank.engine.engine import Engine, trials_to_start
from towtank.engine.preparation import PreparedCase
from towtank.engine.repeats import Finished, trials_left
from towtank.intercept.environment import read_dotenv_files
from towtank.intercept.real_calls import RealCallPolicy
from towtank.store.recordings import folder_for
from towtank.store.run import STORE

_FOLDERS = (".git", STORE, "__pycache__", "node_modules", ".mypy_cache", ".pytest_cache", ".ruff_cache")
_SECRETS = (".env", ".env.*", "*.env", ".envrc")
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
CONNECTING_TIME = 3.0
_REMEDY = msg("give_ray_address", " Give the HOST:PORT that `ray start --head` printed, or auto.")
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_HTTP2_SETTINGS = b"\4"


def _excludes(root: Path) -> list[str]:
    """In the syntax of .gitignore. A virtual environment is told by what it holds, since it may have any name."""
    patterns = [*_FOLDERS, *_SECRETS]
    for folder, inner, files in os.walk(root):
        if Path(folder) != root and not _ENVIRONMENT_MARKS.isdisjoint([*inner, *files]):
            patterns.append("/" + re.sub(r"([][*?\\ ])", r"\\\1", Path(folder).relative_to(root).as_posix()))
            inner.clear()
        inner[:] = [name for name in inner if name not in _FOLDERS]
    return patterns


def _needed_files(suite: Suite, replays: bool) -> list[str]:
    """Relative to the working directory. Raises `InputError` for a suite that lies outside it."""
    root = Path.cwd()
    if not os.path.isfile(suite.name):
        problem = msg("ray_needs_file", "--ray needs a suite that is saved in a file, since each worker loads it.")
        raise InputError(problem, suite.source)
    for path in (suite.name, suite.folder):
        if os.path.isabs(suite.name) or not Path(os.path.abspath(path)).is_relative_to(root):
            why = msg("outside_ray_project", "--ray sends the working directory, and {path} is outside it. ", path=path)
            raise InputError(why + msg("run_from_project", "Run from a folder that holds the suite and the agent."))
    recordings = folder_for(suite.folder, suite.name).rglob("*.json") if replays else ()
    return [suite.name, *(os.path.relpath(path) for path in recordings)]


def require_reachable(address: str) -> None:
    """Ray itself keeps trying for minutes."""
    if address == "auto":
        return
    if "://" in address:
        problem = msg(
            "ray_address_is_url", '--ray takes the cluster\'s own address, not the URL "{url}". ', url=address
        )
        raise InputError(problem + msg("run_on_a_node", "Run towtank on one of its nodes.") + _REMEDY)
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        problem = msg("bad_ray_address", '"{address}" is not the address of a Ray cluster.', address=address)
        raise InputError(problem + _REMEDY)
    try:
        link = socket.create_connection((host.strip("[]"), int(port)), CONNECTING_TIME)
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or error
        problem = msg("ray_unreachable", "no Ray cluster answers at {at} ({why}), so nothing ran.", at=address, why=why)
        raise InputError(problem + _REMEDY) from None
    with link:
        if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true") and not _speaks_grpc(link):
            problem = msg("not_ray", "what listens at {at} is not a Ray cluster, so nothing ran.", at=address)
            raise InputError(problem + _REMEDY)


@contextmanager
def connected(address: str) -> Iterator[None]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray._private.services import canonicalize_bootstrap_address

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address == "auto":
            # Ray takes it from a file, which outlives a cluster that was killed.
            address = canonicalize_bootstrap_address(address) or "local"
            require_reachable(address)
        project = {"working_dir": str(Path.cwd()), "excludes": _excludes(Path.cwd())}
        ray.init(address, runtime_env=project, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        ray.shutdown()
        problem = msg("ray_unusable", "could not use the Ray cluster at {at}, so nothing ran: ", at=address)
        raise InputError(problem + str(error)) from None
    try:
        # Ray's own handler would exit without the run's outputs.
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)
        yield
    finally:
        ray.shutdown()


def _speaks_grpc(link: socket.socket) -> bool:
    try:
        link.sendall(_HTTP2_GREETING)
        with link.makefile("rb") as answer:
            return answer.read(4)[3:] == _HTTP2_SETTINGS
    except OSError:
        return False


class RayEngine(Engine):
    """An engine on a Ray cluster. It prepares suites as each worker does, so bad input is refused as locally."""

    def __init__(self, options: Options | None, address: str) -> None:
        super().__init__(options)
        if importlib.util.find_spec("ray") is None:
            raise missing_extra("--ray", "ray")
        _require_portable_options(self.options)
        require_reachable(address)
        self._address = address
        self._plan = WorkerPlan(self.options)
        self._cluster = ExitStack()
        self._is_connected = False

    def __exit__(self, kind: object = None, *_: object) -> None:
        try:
            self._cluster.close()
        finally:
            super().__exit__(kind)

    def prepare(
        self, suite: Suite, cases: Sequence[Case], policy: RealCallPolicy | None = None, *, may_be_live: bool = False
    ) -> list[PreparedCase]:
        _require_portable_suite(suite, cases, self.options)
        self._plan.files += _needed_files(suite, replays=self.options.mode == "replay")
        self._plan.variables.update(read_dotenv_files(suite.folder, {}))
        all_prepared = super().prepare(suite, cases, policy, may_be_live=may_be_live)
        self._plan.batches.append(CasesInFile(suite.name, [prepared.info for prepared in all_prepared]))
        # Before a run is stored, so that a refusal leaves no empty one.
        if not self._is_connected:
            self._cluster.enter_context(connected(self._address))
            self._is_connected = True
        return all_prepared

    def run(self, cases: Iterable[PreparedCase], done: Finished | None = None) -> Iterator[TrialResult]:
        from towtank.cluster.ray_link import RayLink, free_cpus

        done = done or {}
        cases = [prepared for prepared in cases if trials_left(prepared.info, done)]
        if not cases:
            return
        left = sum(trials_left(prepared.info, done) for prepared in cases)
        most = min(max(prepared.loaded.concurrency for prepared in cases), left)
        # A cluster that scales up may have no CPU until one is asked for.
        pool = Pool(self, self._plan, RayLink, min(most, free_cpus() or most))
        self._cluster.callback(pool.close)
        for loaded, group in itertools.groupby(cases, lambda prepared: prepared.loaded):
            own = list(group)
            batch = CasesInFile(loaded.suite.name, [prepared.info for prepared in own])
            pool.load(batch, own, sum(trials_left(prepared.info, done) for prepared in own), loaded.concurrency)
            yield from pool.run(trials_to_start(own, done), done)


def _require_portable_options(options: Options) -> None:
    changes_files = msg("workers_would_write", "the files would be changed on the workers, and not here")
    costs_unknown = msg("cost_unshared", "no worker knows what the others have spent")
    for given, flag, why in (
        (options.mode == "record", "--mode record", changes_files),
        (options.update_snapshots, "--update-snapshots", changes_files),
        (options.prune, "--prune", changes_files),
        (options.max_cost is not None, "--max-cost", costs_unknown),
    ):
        if given:
            raise _not_with_ray(flag, why)


def _require_portable_suite(suite: Suite, cases: Sequence[Case], options: Options) -> None:
    if suite.environment:
        why = msg("environment_unshared", "each worker would start its own, and one that died would leave it running")
        remedy = msg("start_service_yourself", "Start the service yourself and give its URL, or use --shard.")
        raise _not_with_ray('"environment"', why, remedy, suite.source)
    if suite.gateway and suite.gateway.port:
        why = msg("gateway_unshared", "each worker has a gateway of its own")
        raise _not_with_ray(msg("gateway_port", 'a gateway\'s "port"'), why, source=suite.gateway.source)
    for settings in (suite, suite.judge, suite.embeddings, *(case.simulated_user for case in cases)):
        if options.mode == "live" and getattr(settings, "requests_per_minute", None):
            why = msg("rate_unshared", "each worker would use the whole allowance")
            remedy = msg("limit_by_concurrency", "Leave it out, and hold the rate down with --concurrency.")
            raise _not_with_ray('"requests_per_minute"', why, remedy, getattr(settings, "source", None) or suite.source)


def _not_with_ray(what: Text, why: Sentence, remedy: Text = "", source: Source | None = None) -> InputError:
    problem = msg("not_with_ray", "{what} cannot be used with --ray, since {why}. ", what=what, why=why)
    return InputError(problem + (remedy or msg("leave_one_out", "Leave one of them out.")), source)
