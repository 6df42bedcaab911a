"""Holds a load on each variant of an agent in turn, and remarks on what may have bent the figures."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from typing import Any

from towtank.analysis.statistics import samples_needed
from towtank.commands.calls import trace_of
from towtank.commands.emit import unrepeated
from towtank.commands.held_writes import HeldWrites, run_as_written
from towtank.commands.load.generator import LoadGenerator
from towtank.commands.load.tally import PERCENTILES, VariantTally
from towtank.core.errors import InputError, Source
from towtank.core.fault import times_out
from towtank.core.options import Options
from towtank.core.sentences import Sentence, Text, joined, lines, msg
from towtank.core.shape import build
from towtank.core.stub import Stub
from towtank.core.suite import Case, Suite
from towtank.core.values import plain, show
from towtank.core.words import count
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.files.yaml import read_yaml
from towtank.intercept import real_calls as real_call_notes
from towtank.intercept.calls import DEFAULT_TIMEOUT
from towtank.store.formats import LOAD

DEFAULT_CAP = 256
_EXAMPLE = """--fault '{model: "*", fault: slow, seconds: 3, probability: 0.3}'"""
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
        msg("limit_in_seconds", "{seconds:g} s", seconds=DEFAULT_TIMEOUT),
        msg("client_timeout", "the client's timeout"),
    )
    return [
        msg(
            "fault_waits_under_load",
            'under load the "{fault}" fault on {target} really waits, for {wait}. Its "seconds" sets another time',
            fault=fault,
            target=target,
            wait=of_tool if stub.tool else of_request,
        )
        for (fault, target), stub in waiting.items()
    ]


def _remarks(tallies: list[VariantTally], plan: LoadPlan) -> Iterator[Sentence]:
    for tally in tallies:
        prefix = f"{tally.variant}: " if tally.variant else ""
        if tally.queued or (tally.dropped and tally.peak == tally.limit):
            yield (
                msg(
                    "load_hit_concurrency_cap",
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
                    "load_arrival_late",
                    "{prefix}an arrival started {seconds:.2f} s late, which counts as latency. The agent "
                    "blocks the event loop, or this machine cannot make that rate",
                    prefix=prefix,
                    seconds=tally.longest_lag,
                )
            )
        mean = tally.agent_seconds / (tally.seconds or 1)
        held = tally.held_seconds / (tally.statuses.total() or 1)
        if held > NOTABLE_LAG:
            yield (
                msg(
                    "load_held_back_by_towtank",
                    "{prefix}the agent got less than the load: {mean:.1f} at once on average, while a trial "
                    "spent {seconds:.2f} s in towtank. Trials take turns if they have shared_agent, or if the "
                    "gateway cannot tell them apart. Let a service pass on the traceparent header, or give the "
                    "cases different inputs",
                    prefix=prefix,
                    mean=mean,
                    seconds=held,
                )
            )
        elif not plan.rate and mean < tally.limit / 2 and tally.seconds < 1.5 * plan.duration:
            yield (
                msg(
                    "load_mostly_in_towtank",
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
        msg("percentile_needs_trials", "p{percentile} needs {needed}", percentile=each, needed=samples_needed(each))
        for each in PERCENTILES
        if fewest < samples_needed(each)
    ]:
        yield msg(
            "too_few_trials_for_percentiles",
            "too few trials ({fewest}) for every percentile: {needs}. Raise --duration",
            fewest=fewest,
            needs=joined(", ", short),
        )
