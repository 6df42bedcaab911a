"""What runs in a worker: an ordinary engine, which is told by the driver which trials to run."""

import contextlib
import os
import pickle
import queue
import time
import traceback
import warnings
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from towtank.cluster.batches import Batch, KnownSuites
from towtank.cluster.footprint import ImportGuard
from towtank.core.errors import InputError, Notice, Source
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.turn_graph import Move
from towtank.engine.engine import Engine
from towtank.engine.preparation import LoadedSuite, PreparedCase
from towtank.engine.runner import run_guarded
from towtank.intercept.real_calls import RealCallLog
from towtank.model_client import pacing
from towtank.runtime import garbage_collection

LONGEST_WAIT = 0.05
"""For a result. The driver cannot send more trials meanwhile."""
_TIME_TO_GATHER = 0.004
TrialKey = tuple[int, int]
"""The place of a case in its batch, and the number of the trial."""


@dataclass(slots=True)
class WorkerPlan:
    """What the driver found, which each worker must find too."""

    options: Options
    batches: list[Batch] = field(default_factory=list)
    """Those to try out at once, so that a refusal comes before any trial."""
    files: list[str] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    """The names in the driver's `.env` files, without their values."""
    guards_imports: bool = False
    """Nobody asked for workers, so nothing outside may change once more for each."""


class Outcome(NamedTuple):
    """A finished trial."""

    key: TrialKey
    result: TrialResult
    moves: Sequence[Move]


@dataclass(slots=True)
class Answer:
    """What a worker has to tell after a call. All of it is new since the call before."""

    outcomes: list[Outcome] = field(default_factory=list)
    notices: list[Text] = field(default_factory=list)
    real_calls: RealCallLog = field(default_factory=RealCallLog)
    holds: list[pacing.Hold] = field(default_factory=list)
    cpu_seconds: float = 0.0
    """Spent on trials."""
    refusal: InputError | None = None
    defect: str = ""
    """The traceback of a fault of towtank's own, which must not pass for a trial's."""


class Worker:
    """An engine that runs the trials which it is sent. The calls are `open`, `load`, `exchange` and `close`."""

    def __init__(self) -> None:
        self.is_closed = False
        self._engine = Engine()
        self._answer = Answer()
        self._suites: KnownSuites = {}
        self._import_guard: ImportGuard | None = None
        self._cases: list[PreparedCase] = []
        self._latest: LoadedSuite | None = None
        self._share, self._room, self._cpu_before = 0, 0, 0.0
        self._waiting: deque[TrialKey] = deque()
        self._finished: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()

    def answer(self, call: bytes) -> bytes:
        """Takes the pickled name and arguments of a call, and gives the pickled `Answer`."""
        self._answer = Answer()
        try:
            name, arguments = pickle.loads(call)
            getattr(self, name)(*arguments)
            self._answer.real_calls = self._engine.real_calls.take()
            return pickle.dumps(self._answer)
        except InputError as error:
            return pickle.dumps(Answer(refusal=error))
        except Exception:
            return pickle.dumps(Answer(defect=traceback.format_exc()))

    def open(self, plan: WorkerPlan) -> None:
        """Raises `InputError` if this machine cannot run what the driver planned."""
        if absent := next((file for file in plan.files if not os.path.exists(file)), None):
            remedy = msg("ignored_files_not_sent", "Files that .gitignore or .rayignore names are not sent.")
            raise InputError(msg("file_not_sent", "this file did not arrive. ") + remedy, Source(absent))
        if unset := ", ".join(sorted(plan.variables - os.environ.keys())):
            lack = msg("node_lacks_variables", ".env is not sent to Ray workers, and a node lacks {names}", names=unset)
            self._answer.notices.append(str(lack))
        self._engine = Engine(plan.options).__enter__()
        if plan.guards_imports:
            self._import_guard = ImportGuard()
        for batch in plan.batches:
            self._prepare(batch)

    def load(self, batch: Batch, share: int) -> None:
        """Call it while no trial is out. `share` is how many of the batch's trials may be in flight here."""
        self._cases, self._share, self._room = self._prepare(batch), share, share
        previous, loaded = self._latest, self._cases[0].loaded
        if previous and previous is not loaded:
            self._engine.close_services(previous)
        self._latest = loaded
        loaded.services.open()
        if previous is None and isinstance(loaded.services.failure, InputError):
            raise loaded.services.failure
        self._cpu_before = time.process_time()

    def exchange(self, trials: Sequence[TrialKey], holds: Sequence[pacing.Hold]) -> None:
        """Starts these trials in order, and answers with whichever have finished. `holds` are other workers'."""
        pacing.heed(holds)
        self._waiting += trials
        self.start_waiting()
        finished = []
        with contextlib.suppress(queue.Empty):
            finished.append(self._finished.get(timeout=LONGEST_WAIT))
            while True:
                # Trials that share a busy loop end close together, and one answer for all of them costs less.
                finished.append(self._finished.get(self._room + len(finished) < self._share, _TIME_TO_GATHER))
        if any(future.cancelled() for future in finished):
            # An agent cancelled tasks that were not its own. The driver finds out which, as it does for a crash.
            self.close()
            os._exit(1)
        self._room += len(finished)
        self._answer.outcomes = [future.result() for future in finished]
        self._answer.holds = pacing.take_holds()
        now = time.process_time()
        self._answer.cpu_seconds, self._cpu_before = now - self._cpu_before, now

    def start_waiting(self) -> None:
        """Call it once an answer has been sent, and no sooner. So the driver knows which trials a lost worker began."""
        while self._waiting and self._room > 0:
            self._room -= 1
            self._engine.start(self._run(self._waiting.popleft())).add_done_callback(self._finished.put)

    def close(self) -> None:
        self._waiting.clear()
        # The driver sums up the real calls of all workers.
        self._engine.real_calls = RealCallLog()
        self._engine.__exit__()
        self._answer.notices += self._engine.notices
        self.is_closed = True

    def _prepare(self, batch: Batch) -> list[PreparedCase]:
        """Without the notices, which the driver has shown already."""
        notices = self._engine.notices
        earlier, is_first = len(notices), not self._suites
        warnings.simplefilter("ignore", Notice)
        # The first has the imports. A pause takes longer to end than a later batch does to prepare.
        pause = garbage_collection.collector_paused() if is_first else contextlib.nullcontext()
        with pause, self._import_guard.refusing() if self._import_guard else contextlib.nullcontext():
            cases = batch.prepare(self._engine, self._suites)
        warnings.simplefilter("always", Notice)
        del notices[earlier:]
        if is_first:
            garbage_collection.freeze()
        return cases

    async def _run(self, key: TrialKey) -> Outcome:
        prepared = self._cases[key[0]]
        return Outcome(key, await run_guarded(prepared, key[1]), prepared.moves)
