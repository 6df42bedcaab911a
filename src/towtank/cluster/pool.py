"""The workers of one run: keeping them busy, and replacing those that are lost."""

import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, Protocol

from towtank.cluster.backlog import Backlog, PendingTrial
from towtank.cluster.batches import Batch
from towtank.cluster.worker import Answer, TrialKey, WorkerPlan
from towtank.core.errors import InputError
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, Text, msg, msg_count, sentence_of
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.engine.repeats import Finished
from towtank.engine.sessions import CLOSING_TIME
from towtank.model_client.pacing import Hold

STARTING_TIME = 300.0
GRACE = 10.0
"""Beyond the trials' own time limit, before a silent worker is given up."""
MAX_FAILED_STARTS = 3
DIED = msg("worker_died", "died")
_TICK = 0.2


class WorkerLost(Exception):
    """A worker will not answer again. The argument says what became of it."""


class Link(Protocol):
    """The way to one worker."""

    def send(self, call: bytes) -> Future[Any]:
        """For `Worker.answer`. It returns at once, and calls are answered in order."""

    def read(self, answered: Future[Any]) -> bytes:
        """Raises `WorkerLost`."""

    def explain(self, refusal: InputError) -> InputError:
        """Adds where the worker is."""

    def kill(self) -> None: ...


class WorkerHandle:
    """The driver's side of a worker. It has one call out at most, so each result arrives once or not at all."""

    def __init__(self, link: Link, plan: WorkerPlan) -> None:
        self.link = link
        self.batch: Batch | None = None
        """The last that it was sent."""
        self.share = 0
        self.trials: dict[TrialKey, PendingTrial] = {}
        """In the order in which it starts them."""
        self.holds: list[Hold] = []
        """Those that it has not heard of."""
        self.answer: Future[Any] | None = None
        self.call("open", plan)

    @property
    def is_starting(self) -> bool:
        return self.batch is None or (self.answer is not None and self.called != "exchange")

    def call(self, name: str, *arguments: Any) -> None:
        self.answer = self.link.send(pickle.dumps((name, arguments)))
        self.called, self.silent_for = name, 0.0

    def receive(self) -> Answer:
        answered, self.answer = self.answer, None
        assert answered
        answer: Answer = pickle.loads(self.link.read(answered))
        if answer.refusal:
            raise self.link.explain(answer.refusal)
        if answer.defect:
            raise RuntimeError(answer.defect)
        return answer


class Pool:
    """A fixed number of workers, among which the trials of one batch at a time are shared out."""

    def __init__(
        self, engine: Engine, plan: WorkerPlan, connect: Callable[[], Link], size: int, *, is_local: bool = False
    ) -> None:
        """`engine` is the driver's. Local workers start together, and each keeps its next trials at hand."""
        self._engine, self._plan, self._connect, self._is_local = engine, plan, connect, is_local
        self._workers = [WorkerHandle(connect(), plan) for _ in range(size)]
        self._failed_starts = 0
        self._backlog = Backlog((), {})
        self._arrived: deque[TrialResult] = deque()
        self.cpu_seconds = 0.0

    def load(self, batch: Batch, cases: Sequence[PreparedCase], left: int, concurrency: int) -> None:
        """`left` counts the trials to come. Raises `InputError` if the workers cannot run them."""
        self._batch, self._cases, self._left = batch, cases, left
        self._places = {id(prepared.info): place for place, prepared in enumerate(cases)}
        self._patience = max(prepared.timeout for prepared in cases) + GRACE
        self._concurrency = min(concurrency, left)
        # A cluster may have room for only some of the workers.
        enough = all if self._is_local else any
        while not enough(worker.batch is batch and not worker.is_starting for worker in self._workers):
            self._send_batch()
            self._collect()

    def run(self, trials: Iterable[tuple[PreparedCase, int]], done: Finished) -> Iterator[TrialResult]:
        """As `Engine.run_trials`, for those of the batch that was loaded."""
        self._backlog = Backlog(((prepared.info, number) for prepared, number in trials), done)
        try:
            while self._backlog or any(worker.trials for worker in self._workers):
                self._send_batch()
                self._hand_out()
                self._collect()
                while self._arrived:
                    yield self._arrived.popleft()
        except KeyboardInterrupt:
            yield from self._arrived
            raise

    def close(self) -> None:
        """Lets each engine stop what it started, such as an agent's process."""
        loaded = [worker for worker in self._workers if not worker.is_starting]
        try:
            for worker in loaded:
                worker.call("close")
            answered, _ = wait([worker.answer for worker in loaded if worker.answer], 4 * CLOSING_TIME)
            for worker in loaded:
                if worker.answer in answered:
                    with suppress(WorkerLost, InputError):
                        self._note(worker.receive().notices)
        finally:
            for worker in self._workers:
                worker.link.kill()

    def _send_batch(self) -> None:
        for place, worker in enumerate(self._workers):
            if worker.answer is None and worker.batch is not self._batch:
                worker.batch = self._batch
                # The shares add up to the concurrency, so no worker need ask before it starts a trial.
                worker.share = math.ceil((self._concurrency - place) / len(self._workers))
                worker.call("load", self._batch, worker.share)

    def _hand_out(self) -> None:
        for worker in self._workers:
            if worker.answer is not None or worker.batch is not self._batch:
                continue
            trials = [] if worker.trials else self._backlog.take_suspects(worker.share)
            if not trials and not any(pending.losses for pending in worker.trials.values()):
                # Near the end, a trial that waits in one worker could have run in another.
                looks_ahead = self._is_local and self._left > 3 * self._concurrency
                most = 2 * worker.share if looks_ahead else worker.share
                trials = self._backlog.take_fresh(most - len(worker.trials))
            keyed = {(self._places[id(pending.case)], pending.number): pending for pending in trials}
            worker.trials |= keyed
            if worker.trials:
                worker.call("exchange", list(keyed), worker.holds)
                worker.holds = []

    def _collect(self) -> None:
        began = time.monotonic()
        answered, _ = wait([worker.answer for worker in self._workers if worker.answer], _TICK, FIRST_COMPLETED)
        # A longer wait means that the driver stood still too, as after Ctrl-Z.
        waited = min(time.monotonic() - began, 2 * _TICK)
        for worker in list(self._workers):
            if worker.answer in answered:
                self._receive(worker)
            elif worker.answer:
                worker.silent_for += waited
                if worker.trials and worker.silent_for > self._patience:
                    fate = msg("worker_silent", "did not answer for {seconds:g} s", seconds=self._patience)
                    self._replace(worker, fate)
        stuck = [worker.is_starting and worker.silent_for > STARTING_TIME for worker in self._workers]
        if all(stuck) or (self._is_local and any(stuck)):
            problem = msg("no_worker_started", "a worker did not start within {seconds:g} s.", seconds=STARTING_TIME)
            remedy = msg("free_a_cpu", " Each needs one free CPU: see `ray status`.")
            raise InputError(problem if self._is_local else problem + remedy)

    def _receive(self, worker: WorkerHandle) -> None:
        try:
            answer = worker.receive()
        except WorkerLost as lost:
            self._replace(worker, sentence_of(lost))
            return
        if worker.called == "load":
            self._failed_starts = 0
        self._note(answer.notices)
        self._engine.real_calls.add(answer.real_calls)
        self.cpu_seconds += answer.cpu_seconds
        for other in self._workers:
            if other is not worker:
                other.holds += answer.holds
        for key, result, moves in answer.outcomes:
            self._left -= 1
            self._cases[key[0]].moves = moves
            self._arrived.append(self._backlog.finish(worker.trials.pop(key), result))

    def _replace(self, worker: WorkerHandle, fate: Sentence) -> None:
        worker.link.kill()
        self._failed_starts += worker.called != "exchange"
        if self._failed_starts >= MAX_FAILED_STARTS * len(self._workers):
            raise InputError(_keep_failing(self._failed_starts, fate, is_local=self._is_local))
        self._workers[self._workers.index(worker)] = WorkerHandle(self._connect(), self._plan)
        trials = list(worker.trials.values())
        started = trials[: worker.share]
        if started:
            notice = msg_count(
                "worker_replaced",
                "a worker {fate} with {count} trial in flight, and was replaced",
                "a worker {fate} with {count} trials in flight, and was replaced",
                count=len(started),
                fate=fate,
            )
            self._note([notice])
        self._backlog.put_back(trials[worker.share :])
        self._arrived += self._backlog.lose(started, fate)

    def _note(self, notices: list[Text]) -> None:
        self._engine.notices += [notice for notice in notices if notice not in self._engine.notices]


def _keep_failing(starts: int, fate: Text, *, is_local: bool) -> Sentence:
    problem = msg(
        "workers_keep_failing", "{starts} workers in a row {fate} while importing the agent.", starts=starts, fate=fate
    )
    return problem if is_local else problem + msg("see_ray_logs", " Ray's logs on the nodes say why.")
