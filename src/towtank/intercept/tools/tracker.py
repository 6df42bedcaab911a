"""The tools that towtank has got in front of, and what one trial knows of their offers, requests and calls."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, field

from towtank.core.errors import InputError
from towtank.core.messages import Message, ToolCall
from towtank.core.sentences import Sentence, lines, msg
from towtank.core.stub import ANY_TOOL, ToolFacts
from towtank.core.trace import Step
from towtank.intercept import guards
from towtank.intercept.tools.dispatchers import names_tool
from towtank.intercept.tools.finder import (
    ToolFunction,
    ToolIndex,
    functions_of,
    has_control_name,
    has_no_caller,
    only_steers,
    steers_without_function,
)
from towtank.runtime.imports import resolve
from towtank.runtime.objects import Ownership
from towtank.runtime.recorder import CallSite, Recorder

Installer = Callable[[str, ToolFunction], None]
"""Hooks a function under a tool's name."""


class Toolbox:
    """The hooked tools among some objects: those of a suite's agent, or those that one session has made."""

    def __init__(self, roots: Sequence[object], install: Installer, outer: "Toolbox | None" = None) -> None:
        self.install_hook = install
        self.roots = roots
        self._outer = outer
        self._ownership: Ownership = outer._ownership if outer else Ownership(roots)
        self._lock = threading.Lock()
        self._sought: set[str] = set()
        self._placed: frozenset[str] = outer._placed if outer else frozenset()
        self._index = self._look()
        self.hooked: frozenset[str] = frozenset()
        self.listed: frozenset[str] = frozenset()
        """Those of them that an MCP server runs."""
        self.dispatched: frozenset[str] = frozenset()
        """Those of them that a dispatcher runs."""
        self.proven: set[str] = set()
        """Tools of which a survey has seen a sound call reach its hook."""
        self.trusted: set[str] = outer.trusted if outer else set()
        """Tools that need no close watch: a tool object or their dispatcher names them, or a call has gone well."""
        self.bypasses: set[tuple[str, str]] = set()
        """Each tool and line of the agent that has acted on a call while its hook stayed silent."""
        self._unused: dict[str, bool] = {}

    def declares_tools(self) -> bool:
        return not self.hooked.isdisjoint(self._index.declared)

    def may_dispatch(self) -> bool:
        """Whether tools may yet be found behind a dispatcher, which only a model's request can show."""
        return self._index.has_dispatcher()

    def is_certain(self, name: str) -> bool:
        """Whether the suite or an MCP server has said what runs for this tool."""
        return name in self._placed or name in self.listed

    def is_unused(self, name: str) -> bool:
        """Whether the agent's code has no way to call any function that is hooked under this name."""
        if name not in self._unused:
            found = self._index.find(name, before_running=True)
            unused = (not each.nested and has_no_caller(each.function, self.roots, self._ownership) for each in found)
            self._unused[name] = self._outer is None and self._index.is_bare(name) and all(unused)
        return self._unused[name]

    def known_names(self) -> set[str]:
        return self._index.names()

    def result_maker(self, name: str) -> Callable[[Any], Any] | None:
        return self._index.result_maker(name)

    def place(self, tools: dict[str, ToolFacts], folder: Path) -> None:
        """Hooks the functions that a suite points to with `at`."""
        for name, facts in tools.items():
            if facts.at is None:
                continue
            functions = functions_of(resolve(facts.at, folder, facts.source), self._ownership)
            if not functions:
                reason = msg(
                    "at_is_not_a_function",
                    '"{at}" is not a Python function or tool. Name the function that runs.',
                    at=facts.at,
                )
                raise InputError(reason, facts.source)
            for found in functions:
                self.install_hook(name, found._replace(named_by_receiver=False))
            self._placed |= {name}
            self.hooked |= {name}

    def add_listed(self, names: Iterable[str]) -> None:
        """MCP tools, which are intercepted at their session."""
        with self._lock:
            self.listed = self.listed.union(names)
            self.hooked |= self.listed

    def hook(self, names: Iterable[str]) -> None:
        """Before the agent runs: hooks these tools, and all that are plainly declared."""
        declared = (name for name in self._index.declared if self._does_work(name))
        with self._lock:
            self._install({*names, *declared}, before_running=True)

    def hook_late(self, names: Iterable[str], *, insist: Iterable[str] = ()) -> None:
        """While the agent runs: it may have made or imported these tools since the last look."""
        with self._lock:
            wanted = (set(names) - self._sought | set(insist)) - self.hooked
            if not wanted:
                return
            self._sought |= wanted
            self._install(filter(self._does_work, wanted), before_running=False)
            if missing := wanted - self.hooked:
                self._index = self._look()
                self._install(filter(self._does_work, missing), before_running=False)

    def hook_dispatcher(self, name: str, offer: Mapping[str, Any], tools: Iterable[str]) -> None:
        with self._lock:
            for found in self._index.dispatchers(name, offer, tools):
                self.install_hook(name, found)
                self.hooked |= {name}
                self.dispatched |= {name}
                if names_tool(found.function, name):
                    self.trusted.add(name)

    def only_steers(self, name: str) -> bool | None:
        """Whether the tool just ends a run or hands it over. None if it is no tool of these objects."""
        if name in self.listed or name in self._index.listed or name in self._placed or not has_control_name(name):
            return False
        found = self._index.find(name, before_running=True)
        if not found:
            return None
        return all(not each.nested and each.form == "function" and only_steers(name, each.function) for each in found)

    def _does_work(self, name: str) -> bool:
        """The user's own handoffs count, so that their calls are steps."""
        steers = self.only_steers(name)
        if steers is None:
            return not steers_without_function(name)
        return not steers or self._index.is_own(name)

    def _look(self) -> ToolIndex:
        return ToolIndex(self.roots, self._ownership, through_globals=self._outer is None)

    def _install(self, names: Iterable[str], *, before_running: bool) -> None:
        for name in set(names) - self._placed - {ANY_TOOL}:
            if self._index.is_held(name):
                self.trusted.add(name)
            is_listed = name in self._index.listed
            if is_listed:
                self.listed |= {name}
                self.hooked |= {name}
            for found in self._index.find(name, before_running=before_running):
                if is_listed and not self._ownership.owns(found.function):
                    # A framework's wrapper around the MCP call stays under test.
                    continue
                self.install_hook(name, found)
                self.hooked |= {name}


class Act(NamedTuple):
    """Something that the agent did to the outside while a requested call waited, which may be that tool's work."""

    place: str
    leaves_process: bool


class RequestedCall(NamedTuple):
    """A tool call that a model has asked for, and that has not been seen to run."""

    at: CallSite
    model_step: Step
    call: ToolCall
    acts: list[Act]


def is_beside(requested: RequestedCall, at: CallSite) -> bool:
    """Whether the code at `at` is that of the loop which got the request, and not of a tool or another turn."""
    return requested.at.turn is at.turn and requested.at.parent is at.parent


class ToolTracker(Struct, eq=False):
    """The tools of one trial. Whoever changes `requested` holds the recorder's lock."""

    _toolboxes: list[Toolbox]
    """The suite's, and then those of the objects that were made for the trial's sessions."""
    _named: Collection[str]
    """Those that the suite mentions. It is replaced and never changed, since trials share it."""
    _described: Collection[str]
    """Those that the suite lists under `tools`."""
    _control: set[str]
    """The recorder's own set."""
    requested: list[RequestedCall] = field(default_factory=list)
    dispatched: Sequence[RequestedCall] = ()
    """Calls that have reached a dispatcher. It is only a guess, so they are watched until the next request."""
    last_asked: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """For each tool, the arguments that a model last sent it, and the step's input that they came to."""
    offered: set[str] = field(default_factory=set)
    unseen: set[str] = field(default_factory=set)
    """Hooked tools that ran where no trial could be told, so that only the wire can show their calls."""
    doubted: set[str] = field(default_factory=set)
    """Hooked tools that may have run through another function."""
    unreached: Callable[[], frozenset[str]] = frozenset
    """Tools of proxied MCP servers that no client has come to, which the agent may be using directly."""

    @property
    def roots(self) -> list[object]:
        """The agent, and the objects that were made for its sessions."""
        return [root for toolbox in self._toolboxes for root in toolbox.roots]

    @property
    def bypasses(self) -> set[tuple[str, str]]:
        return self._toolboxes[0].bypasses

    @property
    def trusted(self) -> set[str]:
        return self._toolboxes[0].trusted

    @property
    def hooked(self) -> frozenset[str]:
        if len(self._toolboxes) == 1:
            return self._toolboxes[0].hooked
        return frozenset().union(*(toolbox.hooked for toolbox in self._toolboxes))

    def is_hooked(self, name: str) -> bool:
        return any(name in toolbox.hooked for toolbox in self._toolboxes)

    def is_dispatched(self, name: str) -> bool:
        return any(name in toolbox.dispatched for toolbox in self._toolboxes)

    def is_guessed(self, name: str) -> bool:
        """Whether the tool is hooked at a function that towtank found by itself."""
        return self.is_hooked(name) and not any(toolbox.is_certain(name) for toolbox in self._toolboxes)

    def is_unused(self, name: str) -> bool:
        return self.is_guessed(name) and all(toolbox.is_unused(name) for toolbox in self._toolboxes)

    def only_steers(self, name: str) -> bool:
        """Whether the tool just ends the run or hands it over, as its framework or its code shows."""
        if name in self._control:
            return True
        if not has_control_name(name) or name in self._described:
            return False
        known = {toolbox.only_steers(name) for toolbox in self._toolboxes} - {None}
        return all(known) if known else steers_without_function(name)

    def known_names(self) -> set[str]:
        return self.offered or {name for toolbox in self._toolboxes for name in toolbox.known_names()}

    def as_result(self, name: str, value: Any) -> Any:
        """A value that stands in for this tool's result, in the class that its framework takes."""
        make = next(filter(None, (toolbox.result_maker(name) for toolbox in self._toolboxes)), None)
        return make(value) if make else value

    def hook_named(self, names: Iterable[str]) -> None:
        self._named = {*self._named, *names}
        for toolbox in self._toolboxes:
            toolbox.hook(self._named)

    def hook_object(self, made: object) -> None:
        outer = self._toolboxes[0]
        toolbox = Toolbox([made], outer.install_hook, outer)
        toolbox.hook(self._named)
        self._toolboxes.append(toolbox)

    def hook_offered(self, names: set[str]) -> None:
        self.offered |= names
        *outer, innermost = self._toolboxes
        innermost.hook_late(names)
        for toolbox in reversed(outer):
            toolbox.hook_late([name for name in names if not self.is_hooked(name)])

    def hook_dispatched(self, schemas: Mapping[str, Any]) -> None:
        """For the tools of one request, once their own functions have been looked for."""
        if self.hooked.issuperset(schemas):
            return
        work = {name: schema for name, schema in schemas.items() if not self.only_steers(name)}
        lacking = [name for name in work if not self.is_hooked(name)]
        offer = work if all(name in lacking or self.is_dispatched(name) for name in work) else {}
        for name, toolbox in itertools.product(lacking, reversed(self._toolboxes)):
            if not self.is_hooked(name):
                toolbox.hook_dispatcher(name, offer, self.offered | self.hooked)

    def add_listed(self, names: list[str]) -> None:
        """Other trials may get an MCP session's tools from the framework's cache, so the suite's toolbox keeps them."""
        self._toolboxes[0].add_listed(names)

    def insist_on(self, name: str) -> bool:
        """Looks for the tool once more. Returns whether it is hooked."""
        for toolbox in self._toolboxes:
            if not self.is_hooked(name):
                toolbox.hook_late((), insist=[name])
        return self.is_hooked(name)

    def note_requests(self, at: CallSite, model_step: Step, calls: list[ToolCall]) -> None:
        self.requested += [RequestedCall(at, model_step, call, []) for call in calls]

    def is_requested(self, name: str) -> bool:
        return any(each.call["name"] == name for each in self.requested)

    def requested_at(self, at: CallSite, names: list[str]) -> list[RequestedCall]:
        """A call from inside a tool is not one that a model outside it asked for."""
        named = (each for each in self.requested if each.at.turn is at.turn and each.call["name"] in names)
        return [each for each in named if at.parent is None or each.at.parent is at.parent]

    def take(self, requested: RequestedCall) -> None:
        self.requested = [other for other in self.requested if other is not requested]

    def note_reached(self, requested: RequestedCall) -> None:
        if self.is_dispatched(requested.call["name"]):
            self.dispatched = [*self.dispatched, requested]
        else:
            self.trusted.add(requested.call["name"])
        # Last, since `silent_acts` stops watching as soon as it finds a call in neither list.
        self.take(requested)

    def note_results(self, at: CallSite, messages: list[Message]) -> None:
        """For a tool that is not hooked, a result going back to the model is the only sign that it ran."""
        with at.recorder.lock:
            if not (self.requested or self.dispatched):
                return
            # Results before the last assistant message may reuse the ids of these calls.
            latest = list(itertools.takewhile(lambda message: message["role"] != "assistant", reversed(messages)))
            if not at.recorder.over:
                self.trusted.update(each.call["name"] for each in self.dispatched if is_beside(each, at))
            self.dispatched = [each for each in self.dispatched if not is_beside(each, at)]
            for result in reversed(latest):
                if result["role"] == "tool" and (requested := self._asking_for(at, result)):
                    self.take(requested)
                    self._note_result(at, requested, result)

    def doubt_unanswered(self, recorder: Recorder) -> None:
        """For the trial's end. A harness that stops for approval may well save its state, so that proves nothing."""
        for requested in self.requested:
            if acts := [act for act in requested.acts if act.leaves_process]:
                self._doubt(recorder, requested, acts)

    def settle_evidence(self, recorder: Recorder) -> None:
        """Tells the recorder which tools' calls its steps would show."""
        recorder.watched_tools = self.hooked
        for toolbox in self._toolboxes:
            if toolbox.declares_tools():
                recorder.observed.add("tool")
        blind = self.unreached()
        if blind or self.unseen or self.requested or self.doubted:
            waiting = filter(self._only_on_wire, [each.call["name"] for each in self.requested])
            blind = (blind.union(self.unseen) - self.offered).union(waiting, self.doubted)
        recorder.blind_tools = blind

    def _asking_for(self, at: CallSite, result: Message) -> RequestedCall | None:
        """Gemini's calls may have no id. Those pair by name, in order."""
        in_turn = (each for each in self.requested if each.at.turn is at.turn)
        latest_first = sorted(in_turn, key=lambda each: -each.model_step.id)
        call_id = result.get("tool_call_id")
        by_id = (each for each in latest_first if call_id and each.call.get("id") == call_id)
        without_id = (each for each in latest_first if not (call_id and each.call.get("id")))
        by_name = (each for each in without_id if each.call["name"] == result.get("name"))
        return next(itertools.chain(by_id, by_name), None)

    def _note_result(self, at: CallSite, requested: RequestedCall, result: Message) -> None:
        call, name = requested.call, requested.call["name"]
        if self._only_on_wire(name):
            outcome = {"error" if result.get("is_error") else "output": result["content"]}
            facts: dict[str, Any] = {"parent": requested.model_step.id, "meta": {"call_id": call.get("id")}, **outcome}
            at.recorder.add(at, "tool", name, call["args"], inferred=True, **facts)
            if not self.is_hooked(name):
                self.trusted.add(name)
        elif name in self.offered and (requested.acts or self.is_unused(name) or self._is_unproven(name)):
            self._doubt(at.recorder, requested, requested.acts)

    def _is_unproven(self, name: str) -> bool:
        return self.is_dispatched(name) and name not in self._toolboxes[0].proven

    def _only_on_wire(self, name: str) -> bool:
        is_work = name in self._named or not self.only_steers(name)
        is_unwatched = name in self.unseen or name in self.unreached() or not self.is_hooked(name)
        return name in self.offered and is_work and is_unwatched

    def _doubt(self, recorder: Recorder, requested: RequestedCall, acts: list[Act]) -> None:
        name = requested.call["name"]
        self.doubted.add(name)
        sign = msg("result_went_back", "a result went back to the model")
        if acts:
            sign = msg("agent_acted_at", "the agent acted on it at {place}", place=acts[0].place)
        reason = msg(
            "hook_stayed_silent",
            'the model asked for "{tool}" and {sign}, but the function that towtank took for the tool was not called',
            tool=name,
            sign=sign,
        )
        if name in guards.tools:
            self.bypasses.update((name, act.place) for act in requested.acts)
            reason += msg("real_tool_may_have_run", ", so the real tool may have run")
            recorder.report("unknown", "stub", lines(reason, advice_to_hook(name)), requested.model_step.id)
        else:
            recorder.warn(reason + ". " + advice_to_hook(name))


def advice_to_hook(tool: str, *, is_remote: bool = False) -> Sentence:
    """The advice for a tool that towtank cannot get in front of."""
    if is_remote:
        return msg("serve_through_mcp", "It runs in another process, so serve it through gateway.mcp.")
    setting = f'tools: {{{tool}: {{at: "module:function"}}}}'
    return msg("hold_by_function", "Name the function that runs: {setting}", setting=setting)
