"""The engine, which runs many trials at once for the command line and for pytest alike."""

import asyncio
import itertools
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from typing import Any, Self, TypeVar

from towtank.core.check_lists import every_check, that_define
from towtank.core.errors import InputError, NetworkRefused
from towtank.core.options import Options
from towtank.core.result import CaseResult, TrialResult
from towtank.core.sentences import Text, joined, msg, sentence_of
from towtank.core.suite import Case, Suite, any_scripted
from towtank.engine import loop, on_save
from towtank.engine.costs import Account, Budget
from towtank.engine.preparation import LoadedSuite, PreparedCase, load_agents, prepare_cases
from towtank.engine.repeats import Finished, missing_numbers, review_repeats, review_retries, rounds, trials_left
from towtank.engine.runner import retry_remark, run_guarded
from towtank.engine.sessions import CLOSING_TIME
from towtank.intercept import network, real_calls
from towtank.intercept.clock import importing_on
from towtank.intercept.context import active_contexts
from towtank.intercept.environment import OfflineEnvironment
from towtank.intercept.installation import begin_interception, end_interception, intercept_also, intercept_time
from towtank.intercept.network import guard
from towtank.intercept.real_calls import RealCallLog, RealCallPolicy
from towtank.patching import streams
from towtank.runtime.cost_cap import BUDGET
from towtank.runtime.imports import short_path
from towtank.runtime.threads import anything_running
from towtank.store.writer import RunWriter

T = TypeVar("T")
Store = Callable[[Sequence[TrialResult]], None]
Trials = Iterator[tuple[PreparedCase, int]]
"""Each with its number. A case that may stop early comes once, for all of its trials."""
RunTrial = Callable[[int], Awaitable[TrialResult | None]]
"""Gives None for a trial that the cost cap kept from starting."""
UNWINDING_TIME = 0.2
_MAX_UNREAD_RESULTS = 256
_MOST_IN_ONE_WRITE = 16
_TIME_TO_GATHER = 0.02

_PERSONAL_DATA = msg(
    "recordings_have_stand_ins",
    "the recordings met personal data, and have stand-ins for it, which a replay shows. They keep postcodes, "
    "names that no field marks, and any value that a case says in part, so read them before you commit them",
)


class Engine:
    """Prepares cases and runs their trials. As a context manager, it intercepts calls while it is open."""

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or Options()
        self.notices: list[Text] = []
        self.environment = OfflineEnvironment()
        self.writer: RunWriter | None = None
        """Where environments leave their logs and facts."""
        self.store: Store | None = None
        """Gets the results of `run` as they finish, on the event loop, before they are yielded."""
        self.budget = Budget(self.options.max_cost) if self.options.max_cost else None
        """Engines that make up one run are given the same, before they prepare anything."""
        self.real_calls = RealCallLog()
        """Of the suites whose writes are held back."""
        self.announce: Callable[[Text], object] = self.notices.append
        """Told what such a suite may really run, before it does."""
        self._suites: dict[int, LoadedSuite] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    def __enter__(self) -> Self:
        begin_interception()
        intercept_also(network.install)
        streams.capture()
        return self

    def __exit__(self, kind: object = None, *_: object) -> None:
        self.notices += real_calls.notes_after(self.real_calls) + on_save.advice(self.options, self.real_calls)
        watchdog = loop.shared_watchdog()
        watchdog.is_impatient = kind is KeyboardInterrupt or bool(self._tasks)
        try:
            wait([loop.submit(self._shut_down())], timeout=3 * CLOSING_TIME)
            deadline = time.monotonic() + UNWINDING_TIME
            while anything_running() and time.monotonic() < deadline:
                time.sleep(0.005)
        finally:
            self.notices += guard.take_notices()
            with ExitStack() as cleanup:
                cleanup.callback(setattr, watchdog, "is_impatient", False)
                cleanup.callback(self.environment.restore)
                cleanup.callback(end_interception)
                cleanup.callback(streams.release)
                for loaded in self._suites.values():
                    cleanup.callback(self.close_services, loaded)
                cleanup.callback(self._abandon_open_trials)

    def prepare(
        self, suite: Suite, cases: Sequence[Case], policy: RealCallPolicy | None = None, *, may_be_live: bool = False
    ) -> list[PreparedCase]:
        """Imports the agent on the calling thread. Raises `InputError` for anything that the suite names wrongly.

        With `may_be_live`, the cases' scripts are not certain to be used, so the import may use the network.
        """
        is_scripted = not may_be_live and any_scripted(cases)
        if not (is_scripted or self.options.mode == "replay" or self.options.refuses_live_models):
            return self._prepare(suite, cases, policy)
        try:
            with guard.loading(suite.allow_hosts):
                return self._prepare(suite, cases, policy)
        except NetworkRefused as refusal:
            raise InputError(sentence_of(refusal), suite.source) from None

    def run(self, cases: Iterable[PreparedCase], done: Finished | None = None) -> Iterator[TrialResult]:
        """Results in the order in which they finish. Suites take turns, and so do their services.

        `done` has the trials that finished earlier, by their case's key. They are neither run nor yielded again.
        """
        previous, done = None, done or {}
        if done:
            cases = (prepared for prepared in cases if trials_left(prepared.info, done))
        for loaded, group in itertools.groupby(cases, attrgetter("loaded")):
            if self.stopped_because:
                break
            if previous:
                self.close_services(previous)
            loaded.services.open(self.writer)
            # Once trials have run, their results count for more than the exit status for bad input.
            if previous is None and isinstance(loaded.services.failure, InputError):
                raise loaded.services.failure
            yield from self.run_suite(loaded, list(group), done)
            previous = loaded
        if self.stopped_because:
            self.notices.append(
                msg(
                    "trials_stopped_early",
                    "{why}. No trial started after that",
                    why=self.stopped_because,
                )
            )

    def run_suite(self, loaded: LoadedSuite, cases: list[PreparedCase], done: Finished) -> Iterator[TrialResult]:
        """One suite's turn, with its services open. An engine with workers decides here where the trials run."""
        return self.run_trials(loaded, trials_to_start(cases, done), done)

    def run_trials(self, loaded: LoadedSuite, trials: Trials, done: Finished) -> Iterator[TrialResult]:
        """In this process. `trials` is read on the event loop, whenever there is room for one more."""
        results = ResultQueue(self.store)
        running = self.start(self._run_all(loaded, trials, done, results))
        running.add_done_callback(lambda _: results.end())
        try:
            yield from results
            running.result()
        except CancelledError:
            self.notices.append(
                msg(
                    "tasks_cancelled_by_user_code",
                    "{suite}: the agent or a check cancelled towtank's tasks, which ended the suite",
                    suite=loaded.suite.name,
                )
            )
        except KeyboardInterrupt:
            running.cancel()
            yield from results.unread()
            raise
        finally:
            running.cancel()

    @property
    def stopped_because(self) -> Text:
        """Why no further trial starts, if so."""
        return self.budget.closed_because if self.budget else ""

    @property
    def processes(self) -> int:
        """How many would share a batch of trials, as far as is known by now."""
        return 1

    @property
    def cpu_seconds(self) -> float:
        """A clock of the CPU time that they have used together."""
        return time.process_time()

    def close_services(self, loaded: LoadedSuite) -> None:
        loaded.isolation.restore()
        loaded.services.close()
        self.notices += [f"{loaded.suite.name}: " + notice for notice in loaded.services.notices]
        loaded.services.notices.clear()
        notices = [*loaded.isolation.notices, *([_PERSONAL_DATA] if loaded.has_recorded_stand_ins else [])]
        self.notices += [notice for notice in notices if notice not in self.notices]

    def prune_recordings(self, suite: Suite) -> None:
        """Deletes the recordings of cases that the suite no longer has."""
        for path in self._suites[id(suite)].prune_recordings():
            self.notices.append(
                msg("stale_recording_removed", "removed {path}, whose case is gone", path=short_path(path))
            )

    def submit(self, prepared: PreparedCase) -> Future[list[TrialResult]]:
        """Starts one case's trials as soon as its suite has room."""
        prepared.loaded.services.open(self.writer)
        return self.start(self._run_case(prepared))

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Runs a coroutine on the shared loop. It is cancelled when the engine closes."""
        streams.capture()
        return loop.submit(self._tracked(work))

    def _prepare(self, suite: Suite, cases: Sequence[Case], policy: RealCallPolicy | None) -> list[PreparedCase]:
        checks = every_check(suite.expect, cases)
        notices = [
            *review_retries(suite, cases, checks, self.options),
            *review_repeats(suite, cases, self.options),
        ]
        self.notices += [f"{suite.name}: " + notice for notice in notices]
        loaded = self._suites.get(id(suite))
        if loaded is None:
            loaded = self._suites[id(suite)] = self._load(suite, cases, policy)
            loaded.policy.log = self.real_calls
            if loaded.policy.holds_writes and not self.options.holds_writes:
                loaded.toolbox.hook(())
                tools = [name for name in loaded.toolbox.hooked if not loaded.toolbox.only_steers(name)]
                notice = real_calls.notice_before(loaded.policy, tools, cases, suite.stubs)
                # Without the name, one suite's `hold_writes` would seem to protect the others of its run.
                self.announce(joined(": ", [suite.name, notice]))
            if self.options.refuses_live_models:
                loaded.shared[BUDGET] = loaded.meter.account = on_save.ClosedAccount()
            elif self.budget:
                loaded.shared[BUDGET] = loaded.meter.account = Account(self.budget, suite.prices)
        # After the agent's import, since that may load a `.env` file.
        for check in that_define("require_settings", checks):
            check.require_settings(suite)
        for case in cases:
            if case.simulated_user:
                case.simulated_user.endpoint(suite.judge)
        return prepare_cases(loaded, cases, checks)

    def _load(self, suite: Suite, cases: Sequence[Case], policy: RealCallPolicy | None) -> LoadedSuite:
        if policy is None and self.options.holds_writes:
            policy = RealCallPolicy(suite.tools, holds_writes=True)
        days = {case.today or suite.today for case in cases} or {suite.today}
        if any(days):
            # Before the import, which may store a function, as `default_factory=datetime.now` does.
            intercept_time()
        try:
            with importing_on(days.pop() if len(days) == 1 else suite.today):
                loaded = load_agents(suite, cases, self.options, self.environment, policy)
        except InputError as error:
            if self.options.holds_writes and error.sentence.find("remote_writes_unheld"):
                raise on_save.out_of_sight(suite) from None
            raise
        on_save.require_model_in_sight(loaded, cases)
        return loaded

    def _abandon_open_trials(self) -> None:
        """One that failed as it was set up, or whose task was lost, would go on refusing the calls of later work."""
        for context in active_contexts():
            if any(context.policy is loaded.policy for loaded in self._suites.values()):
                context.abandon()

    async def _tracked(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            return await work
        finally:
            self._tasks.discard(task)

    async def _run_all(self, loaded: LoadedSuite, trials: Trials, done: Finished, results: "ResultQueue") -> None:
        """A task for each slot takes trials until none is left."""

        async def run_one(prepared: PreparedCase, number: int) -> TrialResult | None:
            if results.failure or self.stopped_because:
                return None
            result = await run_guarded(prepared, number)
            await results.put(result)
            return result

        async def run_in_slot(prepared: PreparedCase, number: int) -> TrialResult | None:
            async with loaded.slots:
                return await run_one(prepared, number)

        async def run_until_early_stopper() -> PreparedCase | None:
            """Runs trials in one slot until it meets a case that may stop early, and returns that case."""
            async with loaded.slots:
                for prepared, number in trials:
                    if prepared.info.stop_early:
                        return prepared
                    await run_one(prepared, number)
            return None

        async def work() -> None:
            while prepared := await run_until_early_stopper():
                # Each trial of such a case takes a slot of its own.
                await _until_settled(prepared, partial(run_in_slot, prepared), done.get(prepared.info.key, ()))

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(loaded.concurrency):
                    workers.create_task(work())
        finally:
            results.flush()

    async def _run_case(self, prepared: PreparedCase) -> list[TrialResult]:
        async def run_one(number: int) -> TrialResult | None:
            async with prepared.loaded.slots:
                if self.stopped_because:
                    return None
                result = await run_guarded(prepared, number)
            if result.passed_on_retry:
                # pytest shows nothing of a test that passed, but it does show notices.
                self.notices.append(f"{prepared.info.suite}: {prepared.info.id} " + retry_remark(result))
            return result

        if prepared.info.stop_early:
            return await _until_settled(prepared, run_one)
        return await _together(run_one, range(1, prepared.info.planned_trials + 1))

    async def _shut_down(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLOSING_TIME)
        await asyncio.gather(*(loaded.driver.close() for loaded in self._suites.values()), return_exceptions=True)


class ResultQueue:
    """Takes finished trials from the event loop to the thread that asked for them.

    With `store`, a trial is safe before it is handed over, so the reader can be woken for many at a time.
    """

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._results: queue.SimpleQueue[TrialResult | None] = queue.SimpleQueue()
        self._unstored: list[TrialResult] = []
        self._ended = threading.Event()
        self.failure: Exception | None = None
        """What `store` raised. No further trial should start."""

    async def put(self, result: TrialResult) -> None:
        if self._store is None:
            self._results.put(result)
            # Traces leave memory only once they are stored, so the reader sets the pace.
            while self._results.qsize() > _MAX_UNREAD_RESULTS:
                await asyncio.sleep(0.001)
            return
        # Trials that end in one turn of the loop share a write. It comes before any later trial's agent starts.
        if not self._unstored:
            asyncio.get_running_loop().call_soon(self.flush)
        self._unstored.append(result)
        if len(self._unstored) >= _MOST_IN_ONE_WRITE:
            self.flush()

    def flush(self) -> None:
        results, self._unstored = self._unstored, []
        if results and self._store and not self.failure:
            try:
                self._store(results)
            except Exception as error:
                self.failure = error
                self.end()
            else:
                for result in results:
                    self._results.put(result)

    def end(self) -> None:
        self._results.put(None)
        self._ended.set()

    def __iter__(self) -> Iterator[TrialResult]:
        while (result := self._results.get()) is not None:
            yield result
            if self._store and self._results.empty():
                self._ended.wait(_TIME_TO_GATHER)
        if self.failure:
            raise self.failure

    def unread(self) -> Iterator[TrialResult]:
        while not self._results.empty():
            if result := self._results.get():
                yield result


def trials_to_start(cases: list[PreparedCase], done: Finished) -> Trials:
    """One task sees a case that may stop early through, and its rounds take several slots."""
    for prepared in cases:
        info = prepared.info
        numbers: Iterable[int] = range(1, info.planned_trials + 1)
        if info.stop_early:
            numbers = [1]
        elif done:
            numbers = missing_numbers(info, done.get(info.key, ()))
        for number in numbers:
            yield prepared, number


async def _together(run: RunTrial, numbers: Iterable[int]) -> list[TrialResult]:
    return [result for result in await asyncio.gather(*map(run, numbers)) if result]


async def _until_settled(
    prepared: PreparedCase, run: RunTrial, finished: Sequence[TrialResult] = ()
) -> list[TrialResult]:
    case = CaseResult(prepared.info, list(finished))
    case.trials += await _together(run, missing_numbers(prepared.info, finished))
    for numbers in rounds(case):
        case.trials += await _together(run, numbers)
        if len(case.trials) < numbers[-1]:
            break
    return case.trials
