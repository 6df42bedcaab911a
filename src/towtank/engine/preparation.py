"""Suites and cases made ready to run. All that can be refused before a trial is refused here."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from towtank.core.agent import AgentSpec, Driver, Session, SessionOptions
from towtank.core.check_lists import CheckList, that_define, with_key
from towtank.core.errors import CannotTest, InputError, NetworkRefused, Source, notify, unknown_name
from towtank.core.options import Options
from towtank.core.result import CaseInfo
from towtank.core.sentences import lines, msg, sentence_of
from towtank.core.settings.limits import DEFAULT_MAX_STEPS, DEFAULT_TIMEOUT
from towtank.core.settings.variables import expand
from towtank.core.stub import ANY_TOOL
from towtank.core.suite import DEFAULT_CONCURRENCY, Case, Check, CheckContext, Suite, any_scripted
from towtank.core.trace import Trace
from towtank.core.turn_graph import Move
from towtank.core.values import UNSET, data_class
from towtank.core.verdict import Verdict
from towtank.engine.isolation import Isolation
from towtank.engine.repeats import passes_needed, planned_trials, stops_early
from towtank.engine.services import SuiteServices
from towtank.intercept import guards
from towtank.intercept.environment import OfflineEnvironment
from towtank.intercept.models.metering import Meter
from towtank.intercept.network import guard
from towtank.intercept.real_calls import RealCallPolicy
from towtank.intercept.recording.own_calls import FOLDER, OwnCalls
from towtank.intercept.tools.calls import require_raisable
from towtank.intercept.tools.finder import uses_mcp
from towtank.intercept.tools.hooks import make_toolbox
from towtank.intercept.tools.tracker import Toolbox
from towtank.model_client.answers import STORE
from towtank.redaction import Redactor, environment_secrets
from towtank.runtime.garbage_collection import collector_paused
from towtank.runtime.imports import find_file, resolve
from towtank.runtime.recorder import Recorder
from towtank.store.fingerprints import case_digest, setting_digest
from towtank.store.recordings import folder_for

if TYPE_CHECKING:
    from towtank.engine.probes import Probe
    from towtank.intercept.recording.replay import CaseRecording


@data_class(eq=False, slots=True)
class LoadedSuite:
    """A suite with its agent loaded and its tools hooked."""

    suite: Suite
    options: Options
    driver: Driver
    toolbox: Toolbox
    concurrency: int
    services: SuiteServices = field(init=False)
    named_tools: set[str] = field(default_factory=set)
    shared: dict[str, Any] = field(default_factory=dict)
    """For `CheckContext.shared`."""
    secrets: frozenset[str] = field(default_factory=environment_secrets)
    """Read once the agent is imported, since that may load a `.env` file."""
    probe: "Probe | None" = None
    isolation: Isolation = field(init=False)
    sharing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held by the one trial whose sessions share the agent object."""
    slots: asyncio.Semaphore = field(init=False)
    """One for each trial that may be in flight."""
    policy: RealCallPolicy = field(default_factory=RealCallPolicy)
    meter: Meter = field(init=False)
    context: Any = UNSET
    """The suite's, with its factories imported."""
    digest: str = field(init=False)
    """Of what the suite gives to every case."""
    recordings_of: Callable[[str], Path] = field(init=False)
    """The folder for a suite's name. The disk is asked once, and not for each case."""
    has_recorded_stand_ins: bool = False
    on_trial: Callable[[CaseInfo, int, Recorder, Redactor], None] | None = None
    """Is told of each trial as it begins, by a front end that shows steps as they happen."""

    def __post_init__(self) -> None:
        self.services = SuiteServices(self.suite, self.driver, self.options.mode)
        # Closing over `self` would make a cycle, and keep a whole suite alive until the collector finds it.
        named, toolbox = self.named_tools, self.toolbox
        self.isolation = Isolation(self.driver, lambda: named | toolbox.hooked)
        self.digest = setting_digest(self.suite)
        self.recordings_of = cache(partial(folder_for, self.suite.folder))
        self.slots = asyncio.Semaphore(self.concurrency)
        self.meter = Meter(self.suite.requests_per_minute)
        if token := self.services.settings.token:
            self.secrets |= {token}

    def driver_of(self, agent: str) -> Driver:
        """That of one of the suite's `agents`."""
        return self.driver.drivers.get(agent, self.driver) if isinstance(self.driver, MultiAgentDriver) else self.driver

    def prune_recordings(self) -> list[Path]:
        """Deletes the recordings of cases that the suite no longer has, and returns their paths."""
        from towtank.intercept.recording.replay import remove_orphans

        folder, ids = folder_for(self.suite.folder, self.suite.name), {case.id for case in self.suite.all_cases()}
        return [*remove_orphans(folder, ids), *remove_orphans(folder / FOLDER, ids)]


@data_class(eq=False, slots=True)
class PreparedCase:
    """A case that is ready to run, with the suite that it belongs to."""

    loaded: LoadedSuite
    case: Case
    info: CaseInfo
    traces: tuple[Trace, ...] = ()
    """For a case that is checked against logs: one for each trial."""
    recording: "CaseRecording | None" = None
    moves: Sequence[Move] = ()
    """Those of its latest trial, if the case has a schedule."""
    suite: Suite = field(init=False)
    context: Any = field(init=False)
    """The case's own, laid over the suite's."""

    def __post_init__(self) -> None:
        self.suite, self.context = self.loaded.suite, self.loaded.context
        if self.case.context is not UNSET:
            self.context = _overlaid(self.context, _load_context(self.loaded, self.case.context, self.case.source))

    @property
    def timeout(self) -> float:
        return self.loaded.options.timeout or self.case.timeout or self.suite.timeout or DEFAULT_TIMEOUT

    @property
    def max_steps(self) -> int:
        return self.case.max_steps or self.suite.max_steps or DEFAULT_MAX_STEPS

    @property
    def runs_alone(self) -> bool:
        return self.case.schedule is not None or self.loaded.isolation.runs_alone

    def checks(self) -> list[tuple[Check, int | None]]:
        """Each check with the number of its turn, if it has one. The case's own come first."""
        checks = self.case.own_checks()
        for check in self.suite.expect:
            checks.append((check, None))
        return checks

    def check_context(self, trial: int) -> CheckContext:
        return CheckContext(self.suite, self.case, None, self.loaded.shared, self.loaded.options, trial)

    def attach_recording(self) -> None:
        """Raises `InputError` for a recording that cannot be read."""
        options, info = self.loaded.options, self.info
        folder, shared = self.loaded.recordings_of(info.suite), self.loaded.shared
        if STORE not in shared or shared[STORE].folder.parent != folder:
            shared[STORE] = OwnCalls(folder, self.suite.recording, self.loaded.secrets)
            shared[STORE].repeats_trials = options.mode == "replay"
        if options.mode != "live" and not self.traces:
            from towtank.intercept.recording.replay import CaseRecording

            self.recording = CaseRecording(
                folder,
                info.id,
                info.planned_trials,
                records=options.mode == "record",
                replays=options.mode == "replay" or options.only_missing,
                prunes=options.prune,
            )
            self.recording.require_readable()

    def drop_stale_answers(self, trial: int, verdicts: list[Verdict]) -> None:
        """Removes what the judge and towtank's other models were once asked, and are no longer."""
        options = self.loaded.options
        if options.prune or (options.mode == "record" and not options.only_missing):
            is_sound = all(
                v.status == "pass" or (v.status == "fail" and (v.data or {}).get("judged")) for v in verdicts
            )
            self.loaded.shared[STORE].drop_unused(self.case.id, trial, self.info.planned_trials, is_sound=is_sound)


def load_agents(
    suite: Suite,
    cases: Sequence[Case],
    options: Options,
    environment: OfflineEnvironment,
    policy: RealCallPolicy | None = None,
) -> LoadedSuite:
    """Imports the suite's agents, unless all these cases check logs."""
    environment.load_dotenv(suite.folder)
    driver, probe = Driver(), None
    if not all(case.logged_traces for case in cases):
        offline = options.mode == "replay" or any_scripted(cases)
        try:
            # Nearly all that an import makes is there to stay.
            with guard.own_refusals(), collector_paused():
                driver = _load_drivers(suite, environment if offline else None)
        except NetworkRefused as refusal:
            return LoadedSuite(suite, options, _RefusedDriver(refusal), make_toolbox(()), DEFAULT_CONCURRENCY)
        if suite.state:
            from towtank.engine.probes import Probe

            probe = Probe(suite.state, suite.folder)
    toolbox = make_toolbox(driver.roots)
    toolbox.place(suite.tools, suite.folder)
    concurrency = options.concurrency or suite.concurrency or DEFAULT_CONCURRENCY
    policy = policy or RealCallPolicy(suite.tools, suite.hold_writes, options.real_writes)
    loaded = LoadedSuite(suite, options, driver, toolbox, concurrency, probe=probe, policy=policy)
    if suite.context is not UNSET and not all(case.logged_traces for case in cases):
        loaded.context = _load_context(loaded, suite.context, suite.source, expands=True)
    if policy.checks_reach:
        _require_holdable(loaded, [case for case in cases if not case.logged_traces])
    return loaded


def prepare_cases(loaded: LoadedSuite, cases: Sequence[Case], checks: CheckList) -> list[PreparedCase]:
    """`checks` are `every_check` of the suite and these cases."""
    suite = loaded.suite
    stubs = [*suite.stubs, *(stub for case in cases for stub in case.stubs)]
    for stub in stubs:
        require_raisable(stub)
    stubbed = {stub.tool for stub in stubs if stub.tool}
    loaded.services.plan(cases)
    has_budget = bool(with_key("budget", checks))
    has_cost_gate = any(gate and gate.cost is not None for gate in (suite.gate, *suite.gates.values()))
    loaded.meter.is_budgeted |= has_budget or has_cost_gate
    loaded.named_tools |= stubbed | suite.tools.keys() | prepare_checks(checks, suite)
    loaded.toolbox.hook(loaded.named_tools)
    guards.guard_tools(stubbed)
    all_prepared = [_prepare_case(loaded, case) for case in cases]
    # A live run has no recording for each case, only the store that they share.
    for prepared in all_prepared[:1] if loaded.options.mode == "live" else all_prepared:
        prepared.attach_recording()
    return all_prepared


def prepare_without_agent(loaded: LoadedSuite, cases: Sequence[Case], checks: CheckList) -> list[PreparedCase]:
    """For checking stored traces. Nothing that the agent alone needs is imported, not even a context's factory."""
    prepare_checks(checks, loaded.suite)
    all_prepared = [_prepare_case(loaded, case, with_context=False) for case in cases]
    for prepared in all_prepared[:1]:
        prepared.attach_recording()
    return all_prepared


def prepare_checks(checks: CheckList, suite: Suite) -> set[str]:
    """Returns the tools that the checks ask about. Those that they combine must be among them."""
    for check in that_define("prepare", checks):
        check.prepare(suite.folder)
    return {name for check in checks for name in check.tool_names()}


def _require_holdable(loaded: LoadedSuite, cases: Sequence[Case]) -> None:
    """Refuses what is sure to write for real. What only shows as the agent runs stops its trial."""
    suite, policy = loaded.suite, loaded.policy
    if not loaded.driver.in_process:
        sees_model = loaded.options.mode == "replay" or bool(loaded.services.settings.upstreams)
        for case in cases:
            is_seen = (sees_model or case.is_scripted) and not policy.is_shadow
            if not (is_seen or policy.may_always_run(ANY_TOOL, (*case.stubs, *suite.stubs))):
                reason = msg(
                    "remote_writes_unheld",
                    "this agent runs in another process, where towtank cannot keep its tools from writing.",
                )
                if not policy.is_shadow:
                    reason += msg(
                        "script_or_proxy_model",
                        " To have them checked, script its model or put that behind gateway.upstreams.",
                    )
                raise InputError(lines(reason, policy.way_to_allow_all), suite.agent.source if suite.agent else None)
    # A factory's tools exist only once it is called, and an MCP server's once they are listed.
    elif cases and not (suite.has_factory or uses_mcp(loaded.driver.roots)):
        loaded.toolbox.hook(suite.tools)
        hooked = loaded.toolbox.hooked
        # A dispatcher is found only as its tools are offered. Failing that, a trial stops before any is called.
        if policy.is_shadow or hooked.issuperset(suite.tools) or not loaded.toolbox.may_dispatch():
            policy.require_in_reach(hooked, [*suite.stubs, *(stub for case in cases for stub in case.stubs)])


def _load_drivers(suite: Suite, environment: OfflineEnvironment | None) -> Driver:
    specs = ({"": suite.agent} if suite.agent else {}) | suite.agents
    if not specs:
        problem = msg("suite_lacks_agent", 'the suite has no "agent" for its cases to run against. Add one.')
        raise InputError(problem, suite.source)
    drivers = {name: _load_driver(spec, suite, environment) for name, spec in specs.items()}
    return MultiAgentDriver(drivers) if suite.agents else drivers[""]


def _load_driver(spec: AgentSpec, suite: Suite, environment: OfflineEnvironment | None) -> Driver:
    if environment is None:
        return spec.load(suite.folder)
    environment.apply()
    driver = environment.keys.supplied_to(lambda: spec.load(suite.folder))
    if not driver.in_process:
        environment.supply_for_other_process()
    return driver


def _load_context(loaded: LoadedSuite, written: Any, source: Source | None, *, expands: bool = False) -> Any:
    """Imports each `factory`. Only the suite's own is a setting, in which `${NAME}` is filled in."""
    if not (loaded.driver.in_process or loaded.suite.agents):
        notify(msg("context_not_sent", '"context" is not sent to an agent in another process.'), source)

    def load(value: Any, key: object = None) -> Any:
        if type(value) is dict:
            return {key: load(item, key) for key, item in value.items()}
        if type(value) is list:
            return [load(item) for item in value]
        if expands and isinstance(value, str):
            value = expand(value, source=source)
        if key != "factory" or not isinstance(value, str) or ":" not in value:
            return value
        with guard.own_refusals():
            factory = resolve(value, loaded.suite.folder, source)
        if not callable(factory):
            problem = msg("factory_not_callable", 'the factory "{target}" cannot be called.', target=value)
            raise InputError(problem, source)
        return factory

    return load(written)


def _overlaid(under: Any, over: Any) -> Any:
    """Mappings are joined at every depth. Anything else, a factory too, replaces what was there."""
    if type(under) is not dict or type(over) is not dict or callable(over.get("factory")):
        return over
    return under | {key: _overlaid(under.get(key), value) for key, value in over.items()}


def _prepare_case(loaded: LoadedSuite, case: Case, *, with_context: bool = True) -> PreparedCase:
    suite = loaded.suite
    logged: tuple[Trace, ...] = ()
    if case.logged_traces:
        from towtank.importers.log import load_trace

        logged = tuple(load_trace(written, suite.folder, case.source) for written in case.logged_traces)
    for turn in case.turns:
        for path in turn.attach:
            find_file(path, suite.folder, turn.source)
    trials = planned_trials(suite, case, loaded.options)
    needed, early = passes_needed(suite, case, trials), trials > 1 and stops_early(suite, case, loaded.options)
    prompts = tuple(prompt.label for prompt in case.variant.system_prompt) if case.variant else ()
    inputs = case_digest(case, suite.folder, loaded.digest)
    info = case.info(suite.name, trials, needed, early, prompts, inputs)
    if case.precondition:
        # It often names a test account with its password.
        shown = Redactor(loaded.secrets, suite.recording.secrets).message(case.precondition)
        info = structs.replace(info, precondition=shown)
    return PreparedCase(loaded, case if with_context else replace(case, context=UNSET), info, logged)


class MultiAgentDriver(Driver):
    """A suite's several agents behind one driver."""

    def __init__(self, drivers: dict[str, Driver]) -> None:
        """By name. The suite's own `agent` has the empty one."""
        self.drivers = drivers
        self.roots = [root for driver in drivers.values() for root in driver.roots]
        self.entries = [entry for driver in drivers.values() for entry in driver.entries]
        self.in_process = all(driver.in_process for driver in drivers.values())

    def start(self, variables: Mapping[str, str]) -> None:
        for driver in self.drivers.values():
            driver.start(variables)

    async def open(self, options: SessionOptions) -> Session:
        if options.agent not in self.drivers:
            raise CannotTest(unknown_name(msg("noun_agent", "agent"), options.agent, filter(None, self.drivers)))
        return await self.drivers[options.agent].open(options)

    def forget(self) -> None:
        for driver in self.drivers.values():
            driver.forget()

    async def close(self) -> None:
        await asyncio.gather(*(driver.close() for driver in self.drivers.values()), return_exceptions=True)


class _RefusedDriver(Driver):
    """The driver of an agent that was refused the network as it was imported. Each trial reports that."""

    def __init__(self, refusal: NetworkRefused) -> None:
        self._reason = sentence_of(refusal)

    async def open(self, options: SessionOptions) -> Session:
        raise NetworkRefused(self._reason)
