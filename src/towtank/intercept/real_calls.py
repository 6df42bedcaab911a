"""The one policy on real calls: which tools and requests may really run in a trial that towtank makes up.

A tool runs only if the suite says that it reads, a `forward` stub takes the call, or the user gave `--real-writes`.
A request is sent only if it reads, or with the same consent. Whatever is unknown is a write.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from msgspec import Struct, field

from towtank.core.errors import InputError, TrialOver
from towtank.core.matching.http import bare_url
from towtank.core.messages import forced_tool
from towtank.core.sentences import Sentence, Text, in_english, joined, lines, msg
from towtank.core.stub import ANY_TOOL, Stub, ToolFacts
from towtank.core.suite import Case
from towtank.core.trace import Step
from towtank.core.words import aside, count
from towtank.intercept import guards
from towtank.intercept.stubs import StubTable
from towtank.intercept.tools.tracker import ToolTracker, advice_to_hook
from towtank.protocols.effects import READING_METHODS, asks_a_model, mcp_tool_called, only_reads, tools_offered
from towtank.protocols.http import HttpRequest
from towtank.runtime.recorder import Recorder

PLACEHOLDER = "ok"
"""The result of a held-back tool of which no result is known."""
PROBLEM = "real_calls"
"""The name of the problem with which a trial stops where a write cannot be held back."""
_counting = threading.Lock()
_MOST_NAMED = 12


class RealCallLog(Struct, eq=False):
    """What happened under a policy. Tools go by their names, and requests by method and URL."""

    once: set[str] = field(default_factory=set)
    """Writes that ran in the cases as they are written."""
    ran: Counter[str] = field(default_factory=Counter)
    """Calls that ran in made-up trials."""
    held: set[str] = field(default_factory=set)
    """Tools that got a placeholder."""
    held_requests: set[str] = field(default_factory=set)
    control_tools: set[str] = field(default_factory=set)
    """Offered tools that were shown only to end a run or hand it over."""
    seen_whole: set[tuple[str, str]] = field(default_factory=set)
    """The methods and paths of requests that came through an HTTP library's hook, where they can be answered."""

    def take(self) -> "RealCallLog":
        """A copy for another process to `add`. No call is counted in two of them."""
        with _counting:
            ran, self.ran = self.ran, Counter()
        return RealCallLog(set(self.once), ran, set(self.held), set(self.held_requests), set(self.control_tools))

    def add(self, other: "RealCallLog") -> None:
        self.once |= other.once
        self.ran += other.ran
        self.held |= other.held
        self.held_requests |= other.held_requests
        self.control_tools |= other.control_tools


class RealCallPolicy(Struct, eq=False):
    """What may run for real in the trials of one loaded suite."""

    tools: Mapping[str, ToolFacts] = field(default_factory=dict)
    holds_writes: bool = False
    """The trials are made up. Otherwise they are the user's own, and run as they are written."""
    real_writes: bool = False
    is_shadow: bool = False
    """Production makes these writes already, so not even a tool's `forward` stub repeats them."""
    sandboxed: bool = False
    """What cannot be held back may run."""
    schema_tools: set[str] = field(default_factory=set)
    """Tools with no function, which a survey calls all the same. Nothing outside is touched while such a call waits."""
    log: RealCallLog = field(default_factory=RealCallLog)

    def reads(self, tool: str) -> bool:
        return tool in self.tools and self.tools[tool].effect == "read"

    def consents(self, stub: Stub | None) -> bool:
        """Whether the user has let the call that this stub takes be real."""
        if self.real_writes:
            return True
        return bool(stub and stub.forward and stub.gives_consent and not (self.is_shadow and stub.tool))

    def may_always_run(self, tool: str, stubs: Iterable[Stub]) -> bool:
        if self.real_writes or self.reads(tool):
            return True
        return any(stub.tool in (tool, ANY_TOOL) and stub.takes_every_call and self.consents(stub) for stub in stubs)

    def request_reads(self, request: HttpRequest, inside: Step | None) -> bool:
        """`inside` is the tool that makes the request. A read tool is trusted with its own requests."""
        if (inside and self.reads(inside.name)) or self.reads(f"{request.method} {unquote(request.path)}"):
            return True
        return only_reads(request) or asks_a_model(request) or self.reads(mcp_tool_called(request))

    @property
    def checks_reach(self) -> bool:
        """Whether a tool that cannot be held back must keep a trial from going on."""
        return self.holds_writes and not (self.real_writes or self.sandboxed)

    @property
    def way_to_allow_all(self) -> Sentence:
        if self.is_shadow:
            return msg("say_sandboxed", "If nothing that the agent reaches can do harm, say so with --sandboxed.")
        return msg(
            "forward_every_tool",
            'If nothing that the agent reaches can do harm, add the stub {{tool: "*", forward: true}}.',
        )

    def require_in_reach(self, hooked: Iterable[str], stubs: Sequence[Stub]) -> None:
        """Raises `InputError` for a tool that the suite lists, and that would run unseen. A stubbed one has a guard."""
        guarded = {*hooked, *(stub.tool for stub in stubs if stub.answers and not self.is_shadow)}
        for name, facts in self.tools.items():
            is_write = facts.effect == "write" or self.is_shadow
            if self.checks_reach and is_write and name not in guarded and not self.may_always_run(name, stubs):
                raise InputError(self.out_of_reach(name), facts.source)

    def out_of_reach(self, tool: str, *, is_remote: bool = False) -> Sentence:
        reason = msg(
            "tool_out_of_reach",
            'towtank cannot get in front of the tool "{tool}", so it could run for real in every trial',
            tool=tool,
        )
        allow = self.way_to_allow_all if self.is_shadow else let_it_run(tool)
        return lines(reason, advice_to_hook(tool, is_remote=is_remote), mark_as_read(tool), allow)


class WriteBlocker:
    """The part of one trial that holds writes back. It gets each call that no stub or recording has answered."""

    def __init__(
        self,
        policy: RealCallPolicy,
        recorder: Recorder,
        table: StubTable,
        tools: ToolTracker,
        as_written: bool,
        is_remote: bool,
    ) -> None:
        """`as_written` marks the one run of a written case, whose writes are real and answer the later trials."""
        self._policy, self._log = policy, policy.log
        self._recorder: Recorder = weakref.proxy(recorder)  # So that a finished trial is freed at once.
        self._steps, self._table, self._tools, self._is_remote = recorder.steps, table, tools, is_remote
        self.as_written = as_written
        self.watches_http = as_written or (self._policy.is_shadow and not self._policy.sandboxed)
        self._logged: Sequence[Step] = ()
        self._unused: list[Step] = []

    def answer_from(self, logged: Sequence[Step]) -> None:
        """Held-back tools get the results of these calls."""
        self._logged, self._unused = logged, list(logged)

    def guard_hooked(self) -> None:
        """A call from a thread that belongs to no trial cannot be answered, so it has to be refused."""
        guards.guard_tools(name for name in self._tools.hooked if not self._may_always_run(name))
        if self._policy.checks_reach and self._policy.is_shadow:
            guards.has_models = True

    def lets_tool_run(self, step: Step, stub: Stub | None) -> bool:
        if step.fact("steers"):
            return True
        return self._lets_run(step, reads=self._policy.reads(step.name), has_consent=self._policy.consents(stub))

    def hold_back(self, step: Step) -> Step | None:
        """Returns the logged call that answers this one. Other arguments will do, since ids differ in each run."""
        self._log.held.add(step.name)
        with self._recorder.lock:
            named = [call for call in self._unused if call.name == step.name]
            equal = [call for call in named if call.input == step.input]
            found = next(iter(equal or named), None)
            if found:
                self._unused.remove(found)
            else:
                found = next((call for call in reversed(self._logged) if call.name == step.name), None)
        if found and (found.error or found.output is not None):
            return found
        self._recorder.note(step, placeholder=True)
        return None

    def is_harmless(self, request: HttpRequest, inside: Step | None) -> bool:
        """An MCP session sends a call from a task of its own, after the tool's step has been let through."""
        if self._policy.request_reads(request, inside):
            return True
        tool = mcp_tool_called(request)
        return bool(tool) and any(
            step.kind == "tool" and step.name == tool and step.end is None for step in self._steps
        )

    def lets_request_go(self, step: Step, request: HttpRequest, inside: Step | None, stub: Stub | None) -> bool:
        policy = self._policy
        if self.is_harmless(request, inside):
            return True
        if self._lets_run(step, reads=False, has_consent=policy.sandboxed or policy.consents(stub)):
            return True
        if policy.is_shadow:
            reason = msg(
                "request_could_write",
                "{call} is made outside any read tool, and could write\n"
                'Stub it, or allow it with {{http: "{url}", forward: true}}. ',
                call=step.name,
                url=step.input["url"],
            )
            raise self._stop(reason + policy.way_to_allow_all, step)
        self._log.held_requests.add(step.name)
        self._recorder.note(step, placeholder=True)
        return False

    def lets_stray_request_go(self, request: HttpRequest) -> bool:
        policy = self._policy
        if self.as_written or not policy.checks_reach or self.is_harmless(request, None):
            return True
        stubs = self._table.stubs
        if any(stub.http and stub.http.has_url(request.url) and policy.consents(stub) for stub in stubs):
            return True
        self._log.held_requests.add(f"{request.method} {bare_url(request.url)}")
        return False

    def note_request(self, request: HttpRequest) -> None:
        self._log.seen_whole.add((request.method, unquote(request.path) or "/"))

    def admit_at_socket(self, method: str, host: str, path: str) -> None:
        """For a request outside any tool. If no hook has seen it, it can only be refused."""
        policy = self._policy
        if method in (*READING_METHODS, "CONNECT") or (method, unquote(path)) in self._log.seen_whole:
            return
        patterns = (stub.http for stub in self._table.stubs if stub.http and policy.consents(stub))
        if policy.checks_reach and not any(pattern.has_url(f"http://{host}{path}") for pattern in patterns):
            reason = msg(
                "unhooked_client_could_write",
                "{method} {host}{path} could write, and is sent by a client that towtank cannot answer\n"
                "To have it held back, list the function that sends it under tools. "
                'To let it go, add the stub: {{http: "{method} {path}", forward: true}}',
                method=method,
                host=host,
                path=path,
            )
            raise self._recorder.stop("error", PROBLEM, reason)

    def admit_calls(self, step: Step, names: Iterable[str]) -> None:
        """Before the agent hears a reply that towtank wrote. A name that nothing offers or has is no tool."""
        if not self._policy.checks_reach:
            return
        for name in names:
            if name == forced_tool(step.input) and name not in self._policy.tools:
                # The model is made to call it as a way to get structured output.
                continue
            if not self._can_hold(name) and (name in self._tools.offered or name in self._policy.tools):
                raise self._stop(self._policy.out_of_reach(name, is_remote=self._is_remote), step)

    def admit_offer(self, step: Step, request: HttpRequest) -> list[str]:
        """Before a live model is asked. Returns the offered functions that must still be admitted as calls."""
        policy = self._policy
        self.note_request(request)
        if not policy.checks_reach:
            return []
        offer = tools_offered(request)
        if offer is None:
            if not self._may_always_run(ANY_TOOL):
                reason = msg(
                    "offered_tools_unknown",
                    "the model request to {host} cannot be read, so its tools are unknown",
                    host=request.host,
                )
                raise self._stop(lines(reason, policy.way_to_allow_all), step)
            return []
        for name in offer.hosted:
            if not self._may_always_run(name):
                reason = msg(
                    "hosted_tool_would_run",
                    'the model\'s provider would run the tool "{tool}" for real\n'
                    "If it only reads, add tools: {{{tool}: {{effect: read}}}}. ",
                    tool=name,
                )
                raise self._stop(reason + policy.way_to_allow_all, step)
        return list(offer.functions)

    def _can_hold(self, name: str) -> bool:
        if self._may_always_run(name) or self._tools.only_steers(name):
            return True
        return self._tools.insist_on(name) and name not in self._tools.unreached()

    def _may_always_run(self, name: str) -> bool:
        return self._policy.may_always_run(name, self._table.stubs)

    def _lets_run(self, step: Step, *, reads: bool, has_consent: bool) -> bool:
        """A step is marked `writes` if later trials hold it back, and `allowed_write` if only consent lets it run."""
        if not (reads or has_consent):
            if self.as_written:
                self._log.once.add(step.name)
                self._recorder.note(step, writes=True)
            return self.as_written
        if not reads:
            self._recorder.note(step, allowed_write=True)
        if not self.as_written:
            with _counting:
                self._log.ran[step.name] += 1
        return True

    def _stop(self, reason: Sentence, step: Step) -> TrialOver:
        return self._recorder.stop("error", PROBLEM, reason, step.id)


def let_it_run(tool: str) -> Sentence:
    return msg("forward_tool", "To let it run all the same, add the stub: {{tool: {tool}, forward: true}}", tool=tool)


def mark_as_read(tool: str) -> Sentence:
    return msg("mark_tool_as_read", "If it changes nothing, add: tools: {{{tool}: {{effect: read}}}}", tool=tool)


def notice_before(
    policy: RealCallPolicy, tools: Collection[str], cases: Sequence[Case], common: Sequence[Stub]
) -> Sentence:
    """`tools` are those that are known before the agent runs, and `common` the suite's stubs."""
    if policy.real_writes:
        return msg(
            "real_writes_every_tool",
            "--real-writes: every tool and request without a stub runs for real, in every trial",
        )
    stubs = [*common, *(stub for case in cases for stub in case.stubs)]
    in_each = [{stub.tool for stub in case.stubs if stub.answers} for case in cases]
    stubbed = {stub.tool for stub in common if stub.answers} | set.intersection(*in_each or [set()])
    known = {*tools, *policy.tools, *(stub.tool for stub in stubs if stub.tool and stub.forward)} - stubbed - {ANY_TOOL}
    real = {name for name in known if policy.may_always_run(name, stubs)}
    held = set() if ANY_TOOL in stubbed else known - real
    text = msg("writes_held_back", "writes are held back")
    if held:
        text += aside(listed(held))
    if any(case.as_written for case in cases):
        text += msg("after_written_cases", ", except in the first run of each case, where only your stubs apply")
    if policy.may_always_run(ANY_TOOL, stubs):
        return msg(
            "but_every_tool_forwarded",
            '{text}, but the "{any_tool}" stub lets every tool run for real',
            text=text,
            any_tool=ANY_TOOL,
        )
    if policy.sandboxed:
        text += msg("where_tools_are_in_reach", ", where towtank can get in front of them")
    if real:
        return text + ". " + msg("tools_allowed_for_real", "May run for real: {tools}", tools=listed(real))
    if stubbed and not held:
        # The user has stubbed every known tool, and needs no way to let one run.
        return text
    explanation = msg(
        "no_tool_allowed_for_real",
        "A held-back tool does not run: its stub or towtank gives the result. "
        "If a tool changes nothing, let it run with no stub and tools: {{NAME: {{effect: read}}}}",
    )
    return text + ". " + explanation


def notes_after(log: RealCallLog) -> list[Sentence]:
    notes = []
    if log.once:
        notes.append(
            msg(
                "ran_for_real_once",
                "ran for real in the written cases only, and then gave that result: {tools}",
                tools=listed(log.once),
            )
        )
    if unanswered := log.held - log.once:
        notes.append(
            msg(
                "tools_held_back",
                'held back, and answered from a log or with "{placeholder}": {tools}',
                placeholder=PLACEHOLDER,
                tools=listed(unanswered),
            )
        )
    if log.held_requests:
        example = f'{{http: "{min(log.held_requests)}", returns: ...}}'
        notes.append(
            msg(
                "requests_held_back",
                "held back, with no known answer: {requests}. A stub gives one: {example}",
                requests=listed(log.held_requests),
                example=example,
            )
        )
    if log.ran:
        notes.append(
            msg("ran_for_real", "ran for real: ")
            + listed(name + aside(count(times, "call")) for name, times in log.ran.items())
        )
    return notes


def log_as_json(log: RealCallLog) -> dict[str, Any]:
    """The keys of a command's JSON."""
    return {
        "ran_for_real": sorted(log.ran),
        "answered_from_baseline": sorted(log.once),
        "held_back": sorted(log.once | log.held | log.held_requests),
    }


def listed(names: Iterable[Text]) -> Sentence:
    ordered = sorted(names, key=in_english)
    more = len(ordered) - _MOST_NAMED
    return joined(", ", ordered[:_MOST_NAMED]) + (
        " " + msg("and_more", "and {count} more", count=more) if more > 0 else ""
    )
