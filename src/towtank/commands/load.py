"""`towtank load`: holds a load on each variant of an agent in turn, and measures success and latency.

Success is passes over all trials and dropped arrivals, with Wilson's interval. Throughput is finished trials a second,
from the first start to the last end. A wait for a shared agent or for the gateway is no latency.
"""

import asyncio
import heapq
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from towtank.analysis.calls import recovery_of
from towtank.analysis.statistics import Latencies, as_written, percent, samples_needed, wilson_interval
from towtank.commands.calls import has_fired, trace_of
from towtank.commands.emit import unrepeated
from towtank.commands.held_writes import HeldWrites, run_as_written
from towtank.core.errors import InputError, Source
from towtank.core.fault import times_out
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence, Text, joined, lines, msg
from towtank.core.shape import build
from towtank.core.stub import Stub
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step, sum_usage
from towtank.core.values import plain, show
from towtank.core.verdict import STATUSES, Verdict
from towtank.core.words import count
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.engine.runner import play
from towtank.engine.trial import Trial
from towtank.files.yaml import read_yaml
from towtank.intercept import real_calls as real_call_notes
from towtank.intercept.calls import DEFAULT_TIMEOUT
from towtank.intercept.flow import CallFlow, Wait
from towtank.runtime.recorder import Recorder
from towtank.store.formats import LOAD

DEFAULT_CAP = 256
_EXAMPLE = """--fault '{model: "*", fault: slow, seconds: 3, probability: 0.3}'"""
PERCENTILES = (50, 95, 99)
_CALL_COUNTS = ("retries", "fallbacks", "tool_calls", "failed_tool_calls")
_LEFT_SCRIPT = msg(
    "script_left_under_load",
    'after a fault the agent asked the model more than its script holds. Give the case "stand_in: true".',
)
GRACE = 1.0
"""How long after the end an arrival that was due may still start, when only towtank was late."""
NOTABLE_LAG = 0.1
TICK = 0.25


@dataclass(frozen=True, slots=True)
class LoadPlan:
    """What load to hold, and what counts as bearing it."""

    duration: float
    """Seconds in which trials start, for each variant."""
    rate: float | None = None
    """Arrivals in a second. The concurrency of the options is then the most that may be in flight."""
    faults: tuple[Stub, ...] = ()
    """Tried before each case's own stubs."""
    min_success: float | None = None
    """Without it, the pass rate of a gate over the whole suite, or else 1."""
    max_p95: float | None = None

    def __post_init__(self) -> None:
        share = self.min_success
        if share is not None and not 0 <= share <= 1:
            problem = msg(
                "bad_min_success", "--min-success is a share from 0 to 1, such as 0.99, but is {share:g}.", share=share
            )
            raise InputError(problem)


def read_fault(text: str) -> Stub:
    """A stub as a suite writes it. The braces may be left out."""
    flag, mapping = f"--fault {show(text, 80)}", text if text.lstrip().startswith("{") else f"{{{text}}}"
    try:
        stub = build(Stub, plain(read_yaml(mapping, "")), None, "fault")
    except InputError as error:
        example = msg("load_fault_example", "For example: {example}", example=_EXAMPLE)
        raise InputError(lines(f"{flag}: " + error.sentence, example)) from None
    if not stub.fault:
        problem = msg("load_stub_lacks_fault", '{flag} has no "fault". Put other stubs in the suite.', flag=flag)
        raise InputError(problem)
    return replace(stub, source=Source("--fault"))


@dataclass
class VariantTally:
    """The figures of one variant. A trial is counted and let go, so memory stays flat."""

    variant: str
    limit: int
    """The most trials that may be in flight."""
    unfired: list[Stub]
    statuses: Counter[str] = field(default_factory=Counter)
    latencies: Latencies = field(default_factory=Latencies)
    seconds: float = 0.0
    """From the first start to the last end."""
    agent_seconds: float = 0.0
    held_seconds: float = 0.0
    """For which towtank kept trials from the agent."""
    peak: int = 0
    queued: int = 0
    """Arrivals that waited for a place in flight."""
    dropped: int = 0
    """Arrivals that never got one."""
    longest_lag: float = 0.0
    """Of an arrival that started late although nothing was queued."""
    calls: Counter[str] = field(default_factory=Counter)
    usage: dict[str, Any] = field(default_factory=dict)
    failures: dict[tuple[str, str, str], dict[str, Any]] = field(default_factory=dict)

    def add(self, result: TrialResult, waited: float = 0.0) -> None:
        self.statuses[result.status] += 1
        self.agent_seconds += result.duration
        self.usage = sum_usage([self.usage, result.usage])
        if result.status != "error":
            self.latencies.add(waited + result.duration)
        trace = trace_of(result)
        if recovery := recovery_of(trace):
            self.calls.update(recovery._asdict() | {"seen": 1, "fell_back": bool(recovery.fallbacks)})
        self.unfired = [stub for stub in self.unfired if not has_fired(stub, trace)]
        if result.status != "pass":
            check = next((verdict.check for verdict in result.objections if verdict.status == result.status), "")
            first: dict[str, Any] = {"case": result.case.id, "status": result.status, "check": check}
            first |= {"reason": result.sentence, "code": result.sentence.code, "count": 0}
            self.failures.setdefault((result.case.id, result.status, check), first)["count"] += 1

    @property
    def offered(self) -> int:
        return self.statuses.total() + self.dropped

    @property
    def success(self) -> Fraction:
        return Fraction(self.statuses["pass"], self.offered or 1)

    def misses(self, min_success: float, max_p95: float | None) -> list[Sentence]:
        """Why the goal is not met."""
        if not self.statuses:
            return [msg("no_trial_finished", "no trial finished")]
        misses = [
            msg(
                "fault_never_fired_not",
                'the "{fault}" fault on {target} never fired, so it was not tested',
                fault=s.fault,
                target=s.target,
            )
            for s in self.unfired
        ]
        if self.success < as_written(min_success):
            misses.append(
                msg(
                    "success_below",
                    "success is {success}, below {min_success}",
                    success=percent(self.success),
                    min_success=percent(min_success, 4),
                )
            )
        if max_p95 is not None:
            p95 = self.latencies.percentile(95)
            if p95 is None:
                misses.append(
                    msg(
                        "p_needs_trials_but",
                        "p95 needs {value} trials, but has {count}",
                        value=samples_needed(95),
                        count=len(self.latencies),
                    )
                )
            elif p95 > max_p95:
                misses.append(msg("p_above", "p95 is {p95:.4g} s, above {max_p95:g} s", p95=p95, max_p95=max_p95))
        return misses

    def record(self, misses: list[Sentence]) -> dict[str, Any]:
        trials, calls, seconds = self.statuses.total(), self.calls, self.seconds or 1
        latency = {f"p{each}": self.latencies.percentile(each) for each in PERCENTILES}
        return {
            "variant": self.variant,
            "passed": not misses,
            "misses": misses,
            "trials": trials,
            **{status: self.statuses[status] for status in STATUSES},
            "queued": self.queued,
            "dropped": self.dropped,
            "success_rate": float(self.success),
            "success_interval": wilson_interval(self.statuses["pass"], self.offered),
            "latency": {"samples": len(self.latencies), **latency, "max": self.latencies.longest},
            "seconds": round(self.seconds, 6),
            "throughput": trials / seconds,
            "in_flight": {"limit": self.limit, "peak": self.peak, "mean": self.agent_seconds / seconds},
            **{key: calls[key] if calls else None for key in _CALL_COUNTS},
            "fallback_rate": calls["fell_back"] / calls["seen"] if calls else None,
            "usage": self.usage,
            "failures": sorted(self.failures.values(), key=lambda failure: -failure["count"]),
        }


class LoadGenerator:
    """Starts trials for `duration` seconds, in a closed or an open loop, and counts them in `tally`."""

    def __init__(self, cases: Sequence[PreparedCase], tally: VariantTally, duration: float) -> None:
        self._trials = by_weight(cases)
        self._tally, self._duration = tally, duration
        self._began = time.perf_counter()
        self._in_flight = 0

    @property
    def _now(self) -> float:
        return time.perf_counter() - self._began

    async def closed(self) -> None:
        """Each place in flight starts its next trial when the last has ended."""

        async def user() -> None:
            await self._one()
            while self._now < self._duration:
                await self._one()

        async with asyncio.TaskGroup() as users:
            for _ in range(self._tally.limit):
                users.create_task(user())

    async def open(self, rate: float) -> None:
        """Trials arrive on time however slow the agent is. The queue is only a number: the next arrival's."""
        tally, places = self._tally, asyncio.Semaphore(self._tally.limit)
        arrivals = math.ceil(as_written(rate) * as_written(self._duration))
        blocked_until = -1.0
        async with asyncio.TaskGroup() as running:
            for number in range(arrivals):
                planned = number / rate
                await asyncio.sleep(max(planned - self._now, 0))
                is_full = places.locked()
                if not await self._take(places):
                    tally.dropped = arrivals - number
                    break
                blocked_until = self._now if is_full else blocked_until
                if planned <= blocked_until:
                    tally.queued += 1
                else:
                    tally.longest_lag = max(tally.longest_lag, self._now - planned)
                running.create_task(self._one(planned)).add_done_callback(lambda _: places.release())
        tally.seconds = max(tally.seconds, self._duration)

    async def _take(self, places: asyncio.Semaphore) -> bool:
        if self._now > self._duration + GRACE:
            return False
        try:
            # A free place is taken without waiting, so also when the time is up.
            async with asyncio.timeout(self._duration - self._now):
                return await places.acquire()
        except TimeoutError:
            return False

    async def _one(self, planned: float | None = None) -> None:
        waited = 0.0 if planned is None else max(self._now - planned, 0)
        self._in_flight += 1
        self._tally.peak = max(self._tally.peak, self._in_flight)
        try:
            result, held = await _run_trial(*next(self._trials))
            self._tally.add(result, waited)
            self._tally.held_seconds += held
        finally:
            self._in_flight -= 1
            self._tally.seconds = self._now
        # A trial that ends before it waits for anything must not starve the others.
        await asyncio.sleep(0)


def by_weight(cases: Sequence[PreparedCase]) -> Iterator[tuple[PreparedCase, int]]:
    """Endless trials with their numbers. Each case comes as often as its weight says, evenly spread."""
    due = [(0.5 / prepared.case.weight, place, 1) for place, prepared in enumerate(cases)]
    heapq.heapify(due)
    while True:
        _, place, number = due[0]
        heapq.heapreplace(due, ((number + 0.5) / cases[place].case.weight, place, number + 1))
        yield cases[place], number


async def _run_trial(prepared: PreparedCase, number: int) -> tuple[TrialResult, float]:
    """Under load a trial need not meet every fault. Also gives the seconds for which it was kept from the agent."""
    began = time.perf_counter()
    async with prepared.loaded.sharing if prepared.case.shared_agent else nullcontext():
        trial = Trial(prepared, number)
        # A pace makes the gateway buffer real responses, so it is set only where it is needed.
        if any(times_out(stub.fault) for stub in trial.context.table.stubs):
            trial.context.pace = _RealTime(trial.recorder)
        await play(trial)
    played = time.perf_counter() - began
    problems = trial.recorder.problems
    problems[:] = [problem for problem in problems if problem.code != "fault_never_fired"]
    if any(step.fact("fault") for step in trial.recorder.steps):
        problems[:] = filter(None, map(_after_fault, problems))
    result = trial.result(await trial.evaluate())
    return result, 0.0 if prepared.case.simulated_user else max(played - result.duration, 0)


def _after_fault(problem: Verdict) -> Verdict | None:
    """A script is written for the way without faults. The checks say whether another way is good enough."""
    if problem.check != "script" or problem.status != "fail":
        return problem
    ran_out = problem.step is not None
    return problem.replace(status="error", reason=_LEFT_SCRIPT) if ran_out else None


class _RealTime:
    """Waits out what a fault only put on the trial's clock.

    Otherwise a timeout would hold no place in flight, and the agent's own deadline around the call could never fire.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._began: dict[int, float] = {}

    def __call__(self, step: Step, moment: str) -> CallFlow[None]:
        if moment == "before":
            self._began[step.id] = time.perf_counter()
        elif times_out(step.fact("fault")) and step.start is not None and step.end is not None:
            skipped = step.end - step.start - (time.perf_counter() - self._began[step.id])
            if skipped > 0:
                self._recorder.skip(-skipped)
                yield Wait(self._recorder, skipped)


@dataclass
class Load:
    """Holds the load on each variant in turn, so that none slows another."""

    suite: Suite
    plan: LoadPlan
    options: Options
    on_start: Callable[[VariantTally], None] = lambda _: None
    on_tick: Callable[[VariantTally], None] = lambda _: None
    """Is called a few times a second."""
    tallies: list[VariantTally] = field(default_factory=list)
    notes: list[Text] = field(default_factory=list)
    interrupted: bool = False

    def run(self, cases: Sequence[Case], announce: Callable[[Text], None] = lambda _: None) -> None:
        """Raises `InputError` before the load."""
        suite, plan, options = self.suite, self.plan, self.options
        live = [
            unrepeated(case, stubs=(*case.stubs, *suite.stubs), fast_forward=False, schedule=None, retries=None)
            for case in cases
            if not case.logged_traces
        ]
        if not live:
            problem = msg("nothing_to_load", "every case checks a logged trace, so there is no agent to load.")
            raise InputError(problem, suite.source)
        if len(live) < len(cases):
            self.notes.append(
                msg(
                    "logged_trace_left_out",
                    "{cases} with a logged trace left out: no agent runs",
                    cases=count(len(cases) - len(live), "case"),
                )
            )
        self.notes += _long_waits([*plan.faults, *(stub for case in live for stub in case.stubs)])
        limit = options.concurrency or (DEFAULT_CAP if plan.rate else None)
        engine = self._engine = Engine(replace(options, concurrency=limit))
        engine.announce = announce
        # Each case carries the suite's stubs, since those for its writes go after them.
        setting = unrepeated(suite, stubs=(), retries=None, hold_writes=True)
        try:
            with engine:
                if not (options.real_writes or suite.hold_writes or options.mode == "replay"):
                    live = list(self._with_writes_held(setting, live))
                ready = engine.prepare(setting, [replace(case, stubs=(*plan.faults, *case.stubs)) for case in live])
                services = ready[0].loaded.services
                services.open()
                if isinstance(services.failure, InputError):
                    raise services.failure
                for variant in dict.fromkeys(prepared.info.variant for prepared in ready):
                    self._hold([prepared for prepared in ready if prepared.info.variant == variant])
        except KeyboardInterrupt:
            self.interrupted = True
        self.notes += [*engine.notices, *_remarks(self.tallies, plan)]
        if options.mode == "replay" or all(case.is_scripted for case in live):
            self.notes.append(
                msg(
                    "no_real_model_answered",
                    "no real model answered, so latency is that of the harness, its tools and the faults",
                )
            )

    def record(self) -> dict[str, Any]:
        gate, share = self.suite.gate, self.plan.min_success
        if share is None and gate and not gate.tags:
            share = gate.pass_rate
        goal: dict[str, Any] = {"min_success": 1 if share is None else share, "max_p95": self.plan.max_p95}
        variants = [tally.record(tally.misses(**goal)) for tally in self.tallies]
        return {
            **LOAD.header,
            "suite": self.suite.name,
            "passed": bool(variants) and not self.interrupted and all(variant["passed"] for variant in variants),
            "interrupted": self.interrupted,
            "duration": self.plan.duration,
            "rate": self.plan.rate,
            "goal": goal,
            "variants": variants,
            "notes": self.notes,
            **real_call_notes.log_as_json(self._engine.real_calls),
        }

    def _with_writes_held(self, suite: Suite, cases: list[Case]) -> Iterator[Case]:
        """Runs each case once as it is written, so that its writes' results can answer under load."""
        engine = self._engine
        ready = engine.prepare(suite, [replace(case, as_written=True) for case in cases])
        # An agent in another process learns of the gateway only as it starts, and the faults may need it.
        ready[0].loaded.services.plan([replace(cases[0], stubs=self.plan.faults)])
        for prepared, result in run_as_written(engine, ready):
            case, held = replace(prepared.case, as_written=False), HeldWrites(trace_of(result))
            if held.has_writes:
                case = replace(held.without_inner_replies(case), stubs=(*case.stubs, *held.stubs(case.stubs)))
            if held.has_writes and case.is_scripted and result.status == "pass":
                (again,) = engine.run(engine.prepare(suite, [case]))
                if again.status != "pass":
                    raise InputError(f"{case.id}: " + held.explain(again.sentence) + ".", case.source)
            yield case

    def _hold(self, ready: list[PreparedCase]) -> None:
        stubs = {id(stub): stub for prepared in ready for stub in prepared.case.stubs if stub.fault}
        tally = VariantTally(ready[0].info.variant, ready[0].loaded.concurrency, list(stubs.values()))
        self.tallies.append(tally)
        self.on_start(tally)
        generator = LoadGenerator(ready, tally, self.plan.duration)
        running = self._engine.start(generator.open(self.plan.rate) if self.plan.rate else generator.closed())
        while not wait([running], TICK).done:
            self.on_tick(tally)
        running.result()


def _long_waits(stubs: Sequence[Stub]) -> list[Sentence]:
    """Under `run` these faults take no time, so the wait comes as a surprise."""
    waiting = {(s.fault, s.target): s for s in stubs if times_out(s.fault) and s.seconds is None}
    of_tool, of_request = (
        msg("limit_in_seconds", "{default_timeout:g} s", default_timeout=DEFAULT_TIMEOUT),
        msg("client_timeout", "the client's timeout"),
    )
    return [
        msg(
            "under_load_fault_really",
            'under load the "{fault}" fault on {target} really waits, for {of_tool}. Its "seconds" sets another time',
            fault=fault,
            target=target,
            of_tool=of_tool if stub.tool else of_request,
        )
        for (fault, target), stub in waiting.items()
    ]


def _remarks(tallies: list[VariantTally], plan: LoadPlan) -> Iterator[Sentence]:
    for tally in tallies:
        prefix = f"{tally.variant}: " if tally.variant else ""
        if tally.queued or (tally.dropped and tally.peak == tally.limit):
            yield (
                msg(
                    "cap_flight_hit_waited",
                    "{prefix}the cap of {limit} in flight was hit. {arrivals} waited, which counts as latency. "
                    "Raise --concurrency if the agent can take more",
                    prefix=prefix,
                    limit=tally.limit,
                    arrivals=count(tally.queued, "arrival"),
                )
            )
        if tally.longest_lag > NOTABLE_LAG:
            yield (
                msg(
                    "arrival_started_late_counts",
                    "{prefix}an arrival started {longest_lag:.2f} s late, which counts as latency. The agent "
                    "blocks the event loop, or this machine cannot make that rate",
                    prefix=prefix,
                    longest_lag=tally.longest_lag,
                )
            )
        mean = tally.agent_seconds / (tally.seconds or 1)
        held = tally.held_seconds / (tally.statuses.total() or 1)
        if held > NOTABLE_LAG:
            yield (
                msg(
                    "agent_got_less_than",
                    "{prefix}the agent got less than the load: {mean:.1f} at once on average, while a trial "
                    "spent {held:.2f} s in towtank. Trials take turns if they have shared_agent, or if the "
                    "gateway cannot tell them apart. Let a service pass on the traceparent header, or give the "
                    "cases different inputs",
                    prefix=prefix,
                    mean=mean,
                    held=held,
                )
            )
        elif not plan.rate and mean < tally.limit / 2 and tally.seconds < 1.5 * plan.duration:
            yield (
                msg(
                    "average_agent_had_once",
                    "{prefix}on average the agent had {mean:.1f} of {trials} at once. The others were in "
                    "towtank: being set up or checked",
                    prefix=prefix,
                    mean=mean,
                    trials=count(tally.limit, "trial"),
                )
            )
    if not tallies:
        return
    fewest = min(len(tally.latencies) for tally in tallies)
    if short := [
        msg("p_needs", "p{each} needs {each2}", each=each, each2=samples_needed(each))
        for each in PERCENTILES
        if fewest < samples_needed(each)
    ]:
        yield msg(
            "too_few_trials_every",
            "too few trials ({fewest}) for every percentile: {short}. Raise --duration",
            fewest=fewest,
            short=joined(", ", short),
        )
