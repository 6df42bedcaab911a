"""The trial context: the script, stubs and hooked tools that surround the agent in one trial."""

import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, cast

from towtank.core.errors import CannotTest, TrialOver, did_you_mean
from towtank.core.sentences import Sentence, lines, msg, msg_count
from towtank.core.settings.models import Variant
from towtank.core.stub import Stub
from towtank.core.trace import Step
from towtank.intercept import guards
from towtank.intercept.flow import CallFlow, Forward, Outcome
from towtank.intercept.models.metering import Meter
from towtank.intercept.models.script import Script, count_replies, id_suffix_for
from towtank.intercept.real_calls import RealCallPolicy, WriteBlocker, let_it_run
from towtank.intercept.stubs import StubTable
from towtank.intercept.tools.tracker import Toolbox, ToolTracker, advice_to_hook
from towtank.protocols.codec import ModelRequest
from towtank.protocols.http import HttpRequest
from towtank.redaction import Redactor
from towtank.runtime.recorder import Recorder, call_site
from towtank.runtime.trial_clock import TrialClock

if TYPE_CHECKING:
    from towtank.intercept.fast_forward import FastForward
    from towtank.intercept.models.prompts import PromptSwap
    from towtank.intercept.models.stand_in import StandIn

Moment = Literal["before", "after"]
"""Where a call may be kept waiting: before it is answered, or with its result in hand."""


class Passthrough:
    """The receiver of each call that no script or stub answers. It lets them all through; a recording subclasses it."""

    is_offline = False
    """Whether nothing may leave the machine."""
    takes_http = False
    """Whether requests other than a model's must come here too."""
    cached_kinds: frozenset[str] = frozenset()
    """The kinds of call that the agent would answer from a cache the second time, were its caches not switched off."""
    plain_apis: frozenset[str] = frozenset()
    """The model APIs whose requests it holds as plain HTTP, and so can answer only as such."""

    def __init__(self, redactor: Redactor | None = None) -> None:
        self.redactor = redactor or Redactor()

    def note_credentials(self, request: HttpRequest) -> None:
        """A server may echo them, and then they must be known to be kept out of files."""
        self.redactor.learn_headers(request.headers)
        self.redactor.learn_url(request.url)

    def admit_tools(self, tools: ToolTracker, requested: Iterable[str] = ()) -> None:
        """Is told whenever more tools may be hooked, and before the agent hears that a model has requested some."""

    def exchange(self, step: Step, forward: Forward, request: ModelRequest | None = None) -> Outcome:
        """Anything but a `Forward` is a replay, and the caller finishes the step with it."""
        self.note_credentials(forward.request)
        forward.on_response.append(lambda response: self.redactor.learn_headers(response.headers))
        return forward

    def tool(self, step: Step, run_real: CallFlow[Any]) -> CallFlow[Any]:
        """A replay returns the recorded result, or raises the recorded exception."""
        return run_real


_active: dict[int, "TrialContext"] = {}
_NO_TOOLS: frozenset[str] = frozenset()


class TrialContext:
    """Everything that answers the agent's calls in one trial. The engine sets what the case asks for."""

    script: Script | None = None
    stand_in: "StandIn | None" = None
    """Answers the calls that a fault has led off the script or recording."""
    fast_forward: "FastForward | None" = None
    today: str | None = None
    day_shift = 0.0
    """Seconds from now to the moment that `today` fixes."""
    has_read_date = False
    """The user's own code has, outside any import."""
    pace: Callable[[Step, Moment], CallFlow[None]] | None = None
    """Keeps calls waiting, for a schedule or a load test."""
    answer_call: Callable[[Any], CallFlow[None]] | None = None
    """In a talk, it gets each `InterceptedCall` once its stubs are chosen, and may give it another answer."""
    blocker: WriteBlocker | None = None
    meter: Meter | None = None
    variant: Variant | None = None
    prompts: "PromptSwap | None" = None
    """The variant's system prompts, if it has any."""
    allow_hosts: tuple[str, ...] = ()
    refuses_local_models = False
    is_remote = False
    """Whether the agent is in another process."""
    on_hooked: Callable[[frozenset[str]], None] | None = None
    """Told of every hooked tool whenever there may be more, before any of them can run."""
    clock: TrialClock | None = None
    """The trial's time limit, for the engine's watchdog."""

    def __init__(
        self,
        recorder: Recorder,
        toolbox: Toolbox,
        stubs: Iterable[Stub],
        named: Collection[str],
        passthrough: Passthrough | None = None,
        policy: RealCallPolicy | None = None,
    ) -> None:
        """`named` are the tools that the suite mentions."""
        self._recorder = weakref.ref(recorder)
        self.table = StubTable()
        for stub in stubs:
            self.table.add(stub)
        self.passthrough = passthrough or Passthrough()
        self.policy = policy or RealCallPolicy()
        self.tools = ToolTracker([toolbox], named, self.policy.tools, recorder.control_tools)
        self.memory: dict[str, Any] = {}
        """What a provider's server would remember of this trial."""
        self._admitted = _NO_TOOLS
        recorder.context = _active[id(self)] = self
        self._note_hooked()

    @property
    def recorder(self) -> Recorder:
        """Held weakly, so that a finished trial is freed at once. A context that outlives it gets one that is over."""
        return self._recorder() or Recorder(0, context=self, over=True)

    @property
    def is_offline(self) -> bool:
        """Whether the agent's own requests must stay on this machine."""
        return self.script is not None or self.passthrough.is_offline

    def note_credentials(self, request: HttpRequest) -> None:
        self.passthrough.note_credentials(request)

    def hold_writes(self, *, as_written: bool) -> None:
        self.blocker = WriteBlocker(self.policy, self.recorder, self.table, self.tools, as_written, self.is_remote)
        self.blocker.guard_hooked()

    def use_script(self) -> Script:
        if self.script is None:
            # Over a socket, call ids tell trials apart.
            self.script = Script(id_suffix_for(self.recorder.seed) if self.is_remote else "")
            self.recorder.observed.add("model")
            guards.has_models = True
        return self.script

    def add_stub(self, stub: Stub) -> None:
        self.table.add(stub)
        guards.guard_tools(self.table.tool_names())
        self.watch_tools(self.table.tool_names())
        if self.table.catch_all:
            # The next request is checked anew.
            self._admitted = _NO_TOOLS

    def watch_tools(self, names: Iterable[str]) -> None:
        self.tools.hook_named(names)
        self._note_hooked()

    def watch(self, made: object) -> None:
        """Hooks the tools of an object that was made for one session."""
        self.tools.hook_object(made)
        self._note_hooked()

    def note_listed(self, names: list[str]) -> None:
        """An MCP session has these tools."""
        self.tools.add_listed(names)
        self._note_hooked()
        self.recorder.observed.add("tool")

    def note_offer(self, names: list[str], schemas: Mapping[str, Any] | None = None) -> None:
        """Hooks the tools that a request offers to the model."""
        fresh = set(names) - self._admitted
        if not fresh:
            return
        self._admitted |= fresh
        self.recorder.observed.add("tool")
        self.tools.hook_offered(fresh)
        self.tools.hook_dispatched(schemas or {})
        self._note_hooked()
        if self.blocker:
            self.policy.log.control_tools.update(filter(self.tools.only_steers, fresh))
        self.require_way_in(fresh)
        if self._report_bypassed(fresh):
            raise self._end()

    def admit_live_model(self, step: Step, request: HttpRequest) -> None:
        """Before a live model is asked, since its reply streams to the agent and may call any tool."""
        if self.blocker:
            functions = self.blocker.admit_offer(step, request)
            self.note_offer(functions)
            self.blocker.admit_calls(step, functions)

    def require_way_in(self, names: Iterable[str]) -> None:
        """Ends the trial if one of these tools is stubbed and could run for real all the same."""
        catch_all = self.table.catch_all
        if catch_all and self.is_remote and not self.tools.hooked:
            reason = msg(
                "catch_all_for_remote_agent",
                '"*" stubs every tool, but the agent is in another process, where its tools would run for real\n'
                "Serve them through gateway.mcp, or remove this stub.",
            )
            raise self.recorder.stop("error", "stub", reason, source=catch_all.source)
        for name in self._stubbed(names):
            if not self.tools.insist_on(name):
                self._report_no_way_in(name)
                raise self._end()
        self.passthrough.admit_tools(self.tools, (each.call["name"] for each in self.tools.requested))

    def must_not_run(self, tool: str) -> bool:
        """Whether a stub, a replay or the policy on real calls stands in for this hooked tool."""
        if self._stubbed([tool]):
            return True
        if self.tools.only_steers(tool):
            return False
        if self.passthrough.is_offline and tool in guards.tools:
            return True
        return self.policy.checks_reach and not self.policy.may_always_run(tool, self.table.stubs)

    def settle_evidence(self) -> None:
        self.tools.settle_evidence(self.recorder)

    def close(self, *, ran_to_end: bool) -> None:
        """Reports what was declared and never came into play, unless a crash or a limit explains that."""
        recorder = self.recorder
        if self.is_offline:
            guards.lasting_allow_hosts = self.allow_hosts
        _active.pop(id(self), None)
        if self.tools.requested:
            self.tools.doubt_unanswered(recorder)
        self.tools.settle_evidence(recorder)
        if not ran_to_end:
            return
        if not self.table.is_empty():
            self._report_idle_stubs()
        if self.prompts:
            self.prompts.close(recorder)
        elif self.variant and self.variant.changes_requests and not any(s.kind == "model" for s in recorder.steps):
            recorder.warn(
                msg(
                    "variant_changed_nothing",
                    'no model request was seen, so the variant "{variant}" changed nothing',
                    variant=self.variant.label,
                )
            )
        if self.script and (left := self.script.left_over()):
            reason = msg(
                "script_left_over",
                "the script has {replies} left: the agent asked the model {times}\nnext in the script: {next}",
                replies=count_replies(len(left)),
                times=msg_count("times_asked", "{count} time", "{count} times", count=self.script.served),
                next=left[0].describe(),
            )
            recorder.report("fail", "script", reason, source=left[0].source)

    def abandon(self) -> None:
        """Ends a trial that nobody will close."""
        self.recorder.end()
        self.close(ran_to_end=False)

    def _end(self) -> TrialOver:
        """For a problem that has just been reported."""
        self.recorder.end()
        return TrialOver(self.recorder.problems[-1].sentence)

    def _stubbed(self, names: Iterable[str]) -> list[str]:
        """Those that must not get past the stubs. "*" leaves out a name that the model made up."""
        table, tools = self.table, self.tools
        named = table.tool_names()
        if table.catch_all is None:
            return sorted(name for name in named.intersection(names) if not table.only_forwards(name))
        known = tools.offered | tools.hooked
        covered = (name for name in set(names) if name in named or (name in known and not tools.only_steers(name)))
        return sorted(name for name in covered if not table.lets_through(name))

    def _note_hooked(self) -> None:
        if self.table.catch_all:
            guards.guard_tools(self._stubbed(self.tools.hooked))
        if self.blocker:
            self.blocker.guard_hooked()
        self.passthrough.admit_tools(self.tools)
        if self.on_hooked:
            self.on_hooked(self.tools.hooked)

    def _report_idle_stubs(self) -> None:
        for name in self._stubbed(self.table.tool_names()):
            if not self.tools.is_hooked(name):
                self._report_no_way_in(name)
        self._report_bypassed(self.tools.unreached())
        for stub, reason in self.table.unfired_faults():
            self.recorder.report("unknown", "stub", reason, source=stub.source)

    def _report_bypassed(self, names: Iterable[str]) -> bool:
        bypassed = self._stubbed(self.tools.unreached().intersection(names))
        for name in bypassed:
            reason = msg(
                "mcp_proxy_unused",
                '"{tool}" is stubbed, but no client has come to the MCP proxy, so the real tool could run\n'
                "Point the agent at ${{TOWTANK_MCP_NAME}}, where NAME is the server's name under gateway.mcp.",
                tool=name,
            )
            self.recorder.report("error", "stub", reason)
        return bool(bypassed)

    def _report_no_way_in(self, name: str) -> None:
        remedy = advice_to_hook(name, is_remote=self.is_remote)
        if self.table.catch_all and name not in self.table.tool_names():
            stub = self.table.catch_all
            reason = msg(
                "catch_all_misses_tool",
                '"*" stubs every tool, but towtank cannot get in front of "{tool}", so it could run for real',
                tool=name,
            )
            remedy = lines(remedy, let_it_run(name))
        else:
            stub = next(stub for stub in self.table.stubs if stub.tool == name)
            reason = msg(
                "stubbed_tool_not_found",
                '"{tool}" is stubbed, but towtank cannot find its function to get in front of it',
                tool=name,
            )
            if self.is_remote:
                remedy += msg("stub_its_service", " Or stub the service that it calls through gateway.http.")
            if name not in self.tools.offered:
                remedy = did_you_mean(name, self.tools.known_names() - {name}) or remedy
        self.recorder.report("error", "stub", lines(reason, remedy), source=stub.source)


def context_of(recorder: Recorder) -> TrialContext:
    """The recorder lies in a lower layer, so it cannot name this type itself."""
    return cast("TrialContext", recorder.context)


def active_contexts() -> list[TrialContext]:
    """Those of the trials that are running."""
    return list(_active.values())


def possible_contexts() -> list[TrialContext]:
    """Those that the running code may be working for: its own trial's, or all if it carries none."""
    at = call_site.get()
    return [context_of(at.recorder)] if at else active_contexts()


def refuse_stray_call(suspects: list[TrialContext], call: Sentence) -> CannotTest:
    """Stops the trials that may have made a call which carries no trial. Returns the exception for its caller."""
    reason = msg(
        "stray_call",
        "{call} came from a thread or process that belongs to no trial, so it was refused\n"
        "Use a ThreadPoolExecutor or asyncio.to_thread, or start the thread with contextvars.copy_context().run.",
        call=call,
    )
    for context in suspects:
        context.recorder.stop("error", "interception", reason)
    return CannotTest(reason)
