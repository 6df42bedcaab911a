"""An engine that moves trials to processes on this machine, where that is sooner and changes no result."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from towtank.cluster import footprint, payoff
from towtank.core.errors import InputError, describe_exception
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.suite import DEFAULT_CONCURRENCY, Case, Suite
from towtank.core.verdict import Verdict
from towtank.engine.engine import Engine, Trials, trials_to_start
from towtank.engine.preparation import LoadedSuite, PreparedCase
from towtank.engine.repeats import Finished, trials_left
from towtank.intercept.real_calls import RealCallPolicy

if TYPE_CHECKING:
    from towtank.cluster.pool import Link, Pool
    from towtank.cluster.processes import Template

TRIALS_TO_WATCH = 3
"""They run here even with `--workers`, if a model is scripted: they show whether trials meet in a file."""
_FEWEST_FOR_TEMPLATE = 24
_MANY_MODULES = 300
"""With fewer to import, a worker starts soon enough without a template."""
_MODULES_OF_TOWTANK = 500


class _Observations(Struct):
    """What the trials of one suite have shown so far."""

    meter: payoff.CpuMeter
    descriptors: set[footprint.Descriptor] | None = None
    """Those that were open before its first trial."""
    watcher: footprint.TrialWatcher | None = None
    trials: int = 0
    is_cleared: bool = False
    """Its trials may go to workers."""
    must_stay: bool = False


class LocalEngine(Engine):
    """By default, a suite's first trials run here and are measured. The rest move to workers if that pays."""

    def __init__(
        self, options: Options, workers: int | None = None, *, concurrency: int | None = None, is_search: bool = False
    ) -> None:
        """`concurrency` is what the user asked for. A search's own limit, in `options`, holds for each process."""
        super().__init__(options)
        self._asked, self._concurrency, self._is_search = workers, concurrency, is_search
        self._imports = footprint.ImportEffects()
        self._opened: set[str] = set()
        self._is_seeded = self._has_run = False
        self._modules, self._planned = _MODULES_OF_TOWTANK, 0
        self._observations: dict[LoadedSuite, _Observations] = {}
        self._template: Template | None = None
        self._pool: Pool | None = None
        self._size = 1

    def __exit__(self, kind: object = None, *_: object) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(super().__exit__, kind)
            cleanup.callback(self._close_template)
            self._close_pool()

    @property
    def processes(self) -> int:
        cleared = (loaded for loaded, seen in self._observations.items() if seen.is_cleared and not seen.must_stay)
        return max(map(self._size_for, cleared), default=1)

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() + (self._pool.cpu_seconds if self._pool else 0)

    def prepare(
        self, suite: Suite, cases: Sequence[Case], policy: RealCallPolicy | None = None, *, may_be_live: bool = False
    ) -> list[PreparedCase]:
        all_prepared = super().prepare(suite, cases, policy, may_be_live=may_be_live)
        if not self._has_run:
            self._planned += sum(prepared.info.planned_trials for prepared in all_prepared)
            self._opened, self._is_seeded = self._imports.opened(), self._imports.seeded_random()
            if self._wants_template():
                self._make_template()
        return all_prepared

    def run_suite(self, loaded: LoadedSuite, cases: list[PreparedCase], done: Finished) -> Iterator[TrialResult]:
        self._has_run = True
        if loaded not in self._observations:
            self._observations[loaded] = _Observations(payoff.CpuMeter(max(loaded.concurrency, TRIALS_TO_WATCH)))
        seen, trials = self._observations[loaded], trials_to_start(cases, done)
        left = sum(trials_left(each.info, done) if done else each.info.planned_trials for each in cases)
        if not (seen.is_cleared or seen.must_stay) and (left > 1 or self._is_search):
            before = seen.trials
            yield from self._try_here(loaded, cases, trials, done, left)
            left -= seen.trials - before
            if not (seen.is_cleared or seen.must_stay):
                return
        if seen.is_cleared and not seen.must_stay and left > 1:
            yield from self._run_in_workers(loaded, cases, trials, done, left)
        yield from self.run_trials(loaded, trials, done)

    def _wants_template(self) -> bool:
        if sys.platform != "linux" or self._opened or footprint.has_foreign_threads():
            return False
        has_grown = len(sys.modules) > self._modules + _MANY_MODULES
        if self._asked:
            return (self._is_search or self._planned > 1) and (has_grown or not self._template)
        return has_grown and (self._is_search or self._planned >= _FEWEST_FOR_TEMPLATE)

    def _make_template(self) -> None:
        """It only saves imports, so a worker from an earlier one runs a later suite all the same."""
        from towtank.cluster.processes import Template

        self._close_template()
        with contextlib.suppress(OSError):
            self._template, self._modules = Template(), len(sys.modules)

    def _try_here(
        self, loaded: LoadedSuite, cases: list[PreparedCase], trials: Trials, done: Finished, left: int
    ) -> Iterator[TrialResult]:
        """Runs trials until it is known whether the others may go to workers, or none is left."""
        seen = self._observations[loaded]
        last = seen.trials + left
        if self._asked and (self._is_search or loaded.services.is_offline):
            seen.watcher = seen.watcher or footprint.TrialWatcher(counts_programs=False)
        elif self._asked:
            seen.is_cleared = True
            return
        elif seen.descriptors is None:
            seen.descriptors = footprint.open_descriptors()

        def has_seen_enough() -> bool:
            if self._asked:
                return seen.trials >= TRIALS_TO_WATCH
            each = seen.meter.count_trial()
            if not each:
                return False
            # Of a search it is not known how long it will last. The longer it has, the longer it will.
            to_come = max(last - seen.trials, seen.trials if self._is_search else 0)
            return self._would_pay(loaded, each * to_come)

        def until_decided() -> Trials:
            while not seen.must_stay:
                seen.is_cleared = has_seen_enough()
                trial = None if seen.is_cleared else next(trials, None)
                if trial is None:
                    return
                seen.trials += 1
                yield trial

        with self._watching(loaded):
            for result in self.run_trials(loaded, until_decided(), done):
                if not self.store:
                    self._inspect(loaded, [result])
                yield result

    def _would_pay(self, loaded: LoadedSuite, cpu_seconds: float) -> bool:
        """It must hold in two windows. The first has the late imports, and the second is watched."""
        seen = self._observations[loaded]
        size = self._size_for(loaded)
        starting_time = payoff.FORKING_TIME if self._template or self._pool else payoff.spawning_time()
        if size < 2 or not payoff.is_worthwhile(cpu_seconds, size, starting_time):
            return False
        if seen.watcher:
            return True
        seen.watcher = footprint.TrialWatcher(counts_programs=True)
        seen.watcher.start()
        return False

    @contextlib.contextmanager
    def _watching(self, loaded: LoadedSuite) -> Iterator[None]:
        seen, store = self._observations[loaded], self.store

        def inspect_and_store(results: Sequence[TrialResult]) -> None:
            # Storing takes the traces away.
            self._inspect(loaded, results)
            assert store
            store(results)

        self.store = store and inspect_and_store
        if seen.watcher:
            seen.watcher.start()
        try:
            yield
        finally:
            self.store = store
            if seen.watcher:
                seen.watcher.stop()
        if seen.watcher and seen.watcher.evidence:
            self._stay(loaded, seen.watcher.evidence)
        elif seen.is_cleared and seen.descriptors is not None:
            kinds = {each.kind for each in footprint.open_descriptors() - seen.descriptors}
            seen.must_stay |= bool((kinds | self._opened) - {"other"})

    def _inspect(self, loaded: LoadedSuite, results: Sequence[TrialResult]) -> None:
        seen = self._observations[loaded]
        if not (seen.watcher or seen.is_cleared):
            return
        from towtank.cluster import obstacles

        for result in results:
            if reason := obstacles.carried_over(result):
                self._stay(loaded, reason)
            seen.must_stay |= not self._asked and obstacles.called_for_real(loaded, result)

    def _run_in_workers(
        self, loaded: LoadedSuite, cases: list[PreparedCase], trials: Trials, done: Finished, left: int
    ) -> Iterator[TrialResult]:
        """Leaves in `trials` those that must run here after all."""
        pool = self._pool_with(loaded, cases, left)
        if pool is None:
            return
        seen = self._observations[loaded]
        by_info = {id(prepared.info): prepared for prepared in cases}
        try:
            for result in pool.run(_until(lambda: seen.must_stay, trials), done):
                self._inspect(loaded, [result])
                if self._is_search and not result.checks:
                    _leave_unjudged(by_info[id(result.case)], result)
                yield result
        except BaseException:
            # Its workers still have trials of this batch.
            self._close_pool()
            raise

    def _pool_with(self, loaded: LoadedSuite, cases: list[PreparedCase], left: int) -> "Pool | None":
        """Its workers have loaded these cases. None if they must run here."""
        from towtank.cluster import obstacles
        from towtank.cluster.batches import CopiedCases
        from towtank.cluster.pool import Pool
        from towtank.cluster.worker import WorkerPlan

        size = self._size_for(loaded)
        if reason := obstacles.obstacle(cases) or self._obstacle_at_import() or self._obstacle_in(size):
            # A search's written cases stay here as a rule, and its later ones may still move.
            if not any(prepared.case.as_written for prepared in cases):
                self._stay(loaded, reason)
            return None
        if not self._asked and obstacles.has_doubts(cases):
            self._observations[loaded].must_stay = not any(prepared.case.as_written for prepared in cases)
            return None
        if self._asked and size < self._asked:
            fewer = msg("fewer_workers", "{count} workers run, since the concurrency is {count}", count=size)
            self._note(loaded, fewer)
        # What the trials here have left must not be there for a later one that stays.
        loaded.isolation.restore()
        try:
            batch = CopiedCases(cases)
            if self._pool is None or size > self._size:
                self._close_pool()
                self._size = size if self._is_search else min(size, left)
                plan = WorkerPlan(self.options, guards_imports=not self._asked)
                self._pool = Pool(self, plan, self._connect, self._size, is_local=True)
            self._pool.load(batch, cases, left, min(self._most_in_flight(loaded), self._size * loaded.concurrency))
        except Exception as error:
            self._close_pool()
            why = error if isinstance(error, InputError) else describe_exception(error)
            self._stay(loaded, msg("workers_cannot_load", "workers cannot load the suite: {why}", why=why))
        return self._pool

    def _obstacle_at_import(self) -> Text:
        if "listener" in self._opened:
            return msg("agent_starts_server", "the agent starts a server as it is imported")
        if self._is_seeded:
            return msg("agent_seeds_random", "the agent seeds `random`, so each worker would draw the same numbers")
        return ""

    def _obstacle_in(self, size: int) -> Text:
        return msg("concurrency_is_one", "the concurrency is 1") if size < 2 else ""

    def _most_in_flight(self, loaded: LoadedSuite) -> int:
        return self._concurrency or loaded.suite.concurrency or DEFAULT_CONCURRENCY

    @functools.cached_property
    def _room(self) -> int:
        return payoff.room_for_workers()

    def _size_for(self, loaded: LoadedSuite) -> int:
        return min(self._asked or self._room, self._most_in_flight(loaded))

    def _connect(self) -> "Link":
        from towtank.cluster.processes import spawn

        if self._template:
            with contextlib.suppress(OSError, EOFError):
                return self._template.fork()
        return spawn()

    def _stay(self, loaded: LoadedSuite, reason: Text) -> None:
        """Only a user who asked for workers is told why."""
        self._observations[loaded].must_stay = True
        if self._asked:
            self._note(loaded, msg("stays_in_one_process", "trials ran in one process, since {why}", why=reason))

    def _note(self, loaded: LoadedSuite, text: Text) -> None:
        notice = f"{loaded.suite.name}: " + text if loaded.suite.name else text
        if notice not in self.notices:
            self.notices.append(notice)

    def _close_pool(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _close_template(self) -> None:
        template, self._template = self._template, None
        if template:
            template.close()


def _until(is_over: Callable[[], bool], trials: Trials) -> Trials:
    """Unlike `itertools.takewhile`, it takes no trial that it does not give."""
    while not is_over() and (trial := next(trials, None)):
        yield trial


def _leave_unjudged(prepared: PreparedCase, result: TrialResult) -> None:
    """A search reads the verdict of each check, and a trial that killed its worker has none."""
    for problem in result.problems:
        if problem.check == "worker":
            result.status = problem.status = "error"
            result.checks = [Verdict("error", problem.sentence, check=check.key) for check, _ in prepared.checks()]
