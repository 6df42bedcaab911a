"""Why trials must stay in one process. Each function gives the reason, or nothing.

An obstacle holds even against `--workers`, since results or limits would change. A doubt only decides the default.
"""

import io
import random
import sys
from collections.abc import Iterator, Sequence

from towtank.core.check_lists import every_check, is_judged
from towtank.core.result import TrialResult
from towtank.core.sentences import Text, msg
from towtank.core.stub import ANY_TOOL
from towtank.core.suite import Case
from towtank.drivers.shared_state.snapshot import Snapshot
from towtank.engine.preparation import LoadedSuite, PreparedCase

_WRITES_FOR_REAL = msg("tools_may_write", "a tool may write for real")


def obstacle(cases: Sequence[PreparedCase]) -> Text:
    """For cases of one suite."""
    loaded = cases[0].loaded
    return _in_settings(loaded, cases) or _in_services(loaded, cases) or _in_agent(loaded) or _in_cases(loaded, cases)


def has_doubts(cases: Sequence[PreparedCase]) -> bool:
    """Whether the trials may wait for, or change, something outside their process."""
    loaded = cases[0].loaded
    if not loaded.driver.in_process or loaded.probe or _is_traced():
        return True
    if loaded.driver.entries and loaded.isolation.kept.logs:
        return True
    written = [prepared.case for prepared in cases]
    if loaded.options.mode == "live":
        # Among scripted cases, one without a script is there to ask the real model.
        asks_model = len({case.is_scripted for case in written if not case.logged_traces}) > 1
        asks_judge = any(map(is_judged, every_check(loaded.suite.expect, written)))
        if asks_model or asks_judge or any(case.simulated_user for case in written):
            return True
    return any(_may_write(loaded, case) for case in written)


def carried_over(result: TrialResult) -> Text:
    """Only one process can compare each trial's requests with what all the others said."""
    if any(problem.check == "isolation" for problem in result.problems):
        return msg("trials_carry_over", "one trial's message has turned up in another's request")
    return ""


def called_for_real(loaded: LoadedSuite, result: TrialResult) -> bool:
    """Whether it reached a model, a service, or a tool that may write."""
    for step in result.trace.steps if result.trace else ():
        if step.served_by != "live":
            continue
        if step.kind in ("model", "http"):
            return True
        # A call that the agent only reports may be no call at all.
        is_watched = step.kind == "tool" and result.trace and step.name in result.trace.watched_tools
        if is_watched and not (loaded.policy.reads(step.name) or step.fact("steers")):
            return True
    return False


def _in_settings(loaded: LoadedSuite, cases: Sequence[PreparedCase]) -> Text:
    options, suite = loaded.options, loaded.suite
    if options.mode == "record" or options.update_snapshots or options.prune:
        return msg("run_writes_files", "this run writes recordings or snapshots")
    if options.max_cost is not None:
        return msg("cap_needs_one_process", "--max-cost must count each call as it is made")
    limited = (suite, suite.judge, suite.embeddings, *(prepared.case.simulated_user for prepared in cases))
    if options.mode == "live" and any(getattr(settings, "requests_per_minute", None) for settings in limited):
        return msg("rate_needs_one_process", '"requests_per_minute" must space all requests')
    return ""


def _in_services(loaded: LoadedSuite, cases: Sequence[PreparedCase]) -> Text:
    if loaded.suite.environment or loaded.suite.gateway or loaded.services.server:
        return msg("services_start_once", "the suite's environment or gateway is started once")
    if not loaded.driver.in_process and any(prepared.case.schedule is not None for prepared in cases):
        return msg("order_needs_service", "an order must have the service to itself")
    return ""


def _in_agent(loaded: LoadedSuite) -> Text:
    """Other state is put back between trials, in a worker as here."""
    if not loaded.driver.entries:
        return ""
    if counts := loaded.isolation.kept.counts:
        return msg("agent_counts", "the agent counts across trials, in {name}", name=counts[0])
    if kind := next((type(thing) for thing in Snapshot(loaded.driver.roots).reached if _is_sequence(thing)), None):
        return msg("agent_draws", "each worker would draw the same values from the agent's {kind}", kind=kind.__name__)
    return ""


def _in_cases(loaded: LoadedSuite, cases: Sequence[PreparedCase]) -> Text:
    for prepared in cases:
        case = prepared.case
        if case.shared_agent and case.schedule is None:
            return msg("cases_share_agent", 'cases with "shared_agent" talk to one object')
        # One process would not overlap these writes, nor make them again after a crash.
        is_guarded = loaded.policy.holds_writes or prepared.runs_alone
        if is_guarded and _may_write(loaded, case):
            return _WRITES_FOR_REAL
    return ""


def _may_write(loaded: LoadedSuite, case: Case) -> bool:
    """As far as can be told before it runs. A tool is a write unless the suite says that it reads."""
    policy, stubs = loaded.policy, (*case.stubs, *loaded.suite.stubs)
    if policy.real_writes or any(policy.consents(stub) and not policy.reads(stub.tool or "") for stub in stubs):
        return True
    if policy.holds_writes and not case.as_written:
        return False
    if loaded.options.mode == "replay" and not case.is_scripted:
        return bool(loaded.suite.recording.real_tools)
    answered = {stub.tool for stub in stubs if stub.answers and stub.takes_every_call and not stub.session}
    if ANY_TOOL in answered:
        return False
    if not case.is_scripted:
        return policy.holds_writes
    return any(tool not in answered and not policy.reads(tool) for tool in _scripted_tools(case))


def _scripted_tools(case: Case) -> Iterator[str]:
    for reply in case.scripted_replies():
        given = reply.forever or reply
        if given.raw is not None:
            yield ANY_TOOL  # A raw reply may call anything.
        else:
            yield from (call.tool for call in given.call)


def _is_sequence(thing: object) -> bool:
    """A source of values that no snapshot can put back."""
    kind = type(thing)
    if issubclass(kind, random.Random):
        # A fork seeds the module's own anew.
        return not issubclass(kind, random.SystemRandom) and thing is not random.random.__self__  # type: ignore[attr-defined]
    if str(kind.__module__).startswith("numpy.random"):
        return not callable(thing)
    return hasattr(kind, "__next__") and not issubclass(kind, io.IOBase)


def _is_traced() -> bool:
    """A debugger, a profiler or a measure of coverage sees only this process."""
    monitoring = getattr(sys, "monitoring", None)
    is_monitored = monitoring and any(map(monitoring.get_tool, range(6)))
    return bool(sys.gettrace() or sys.getprofile() or is_monitored)
