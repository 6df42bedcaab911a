"""The search for a route to each tool: past branches, through handoffs and along a suite's scripts, shortest first."""

import itertools
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

from towtank.checks.conversation import leaves
from towtank.checks.endings import WholeAnswer
from towtank.checks.tool_calls.checks import NotCalled
from towtank.commands.calls import effect_of, trace_of
from towtank.commands.explorer import Explorer
from towtank.commands.survey.diagnosis import why_stuck
from towtank.commands.survey.examples import Schema, corrections, example, fields, realistic_arguments, values_in
from towtank.commands.survey.profile import MAX_STEPS, AgentProfile, OfferedTool
from towtank.commands.survey.results import likely_results, stub_returning
from towtank.commands.survey.routes import Replies, Request, Route, Walk, prompt_of, schemas_offered
from towtank.core.errors import CannotTest
from towtank.core.script import ScriptedCall, ScriptedReply
from towtank.core.sentences import Sentence, msg
from towtank.core.stub import Stub, ToolFacts
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step
from towtank.core.values import as_text, show
from towtank.intercept.models.stand_in import ENGLISH_APOLOGY
from towtank.patching.function_code import names_in
from towtank.runtime.objects import Ownership, reachable

INPUT = "Hello, can you look up 123456 for me?"
_OPEN_REQUEST = msg("survey_open_request", "Hello, can you help me with 123456?")
MOST_TOOLS = 100
_MOST_ROUTES = 200
_MOST_PLACES = 3
_MOST_ARGUMENTS = 6
# Python raises no audit event for these on a file or connection that is already open.
_USES_A_HANDLE = {"execute", "executemany", "commit", "write", "writelines", "send", "sendall", "publish", "save"}
_ENDS_A_RUN = re.compile(r"(?i)finish|submit|done|terminate|complet|answer|respond|reply|final|exit|stop|(^|_)end")
_KEEPS_MESSAGES = msg(
    "agent_keeps_messages",
    "the agent keeps one session's messages for the next, so probes would spoil each other. Do one of these:\n"
    "- If it calls a framework's graph or agent, name that object itself.\n"
    "- Write a function chat(text, session_id) that keeps the messages under that id, and name it.\n"
    "- Write a function make_agent() that returns a fresh agent, and name it with --factory.",
)


def survey(explorer: Explorer, written: Suite, text: str | None) -> AgentProfile:
    """`written` is the user's suite, whose inputs, scripts and results are better than made-up ones.

    Raises `CannotTest` for an agent that does not work even with a model that behaves.
    """
    return _Survey(explorer, written, text).run()


class _Survey:
    """Walks one route after another. Each walk may show branches, handoffs and tools, which give further routes."""

    def __init__(self, explorer: Explorer, written: Suite, text: str | None) -> None:
        self._explorer, self._written = explorer, written
        self._waiting = deque(_written_routes(written, text))
        self._loaded = explorer.prepare([replace(self._waiting[0].start, script=())])[0].loaded
        self._control = self._loaded.policy.log.control_tools
        self._control.update(filter(self._loaded.toolbox.only_steers, self._loaded.toolbox.hooked))
        self._schema_only = self._loaded.policy.schema_tools
        self._walks: list[Walk] = []
        self._branches: set[str] = set()
        self._handoffs: set[str] = set()
        self._places: dict[str, set[frozenset[str]]] = {}
        """For each offered tool, the offers in which it has been tried."""
        self._results: dict[str, Any] = {}
        self._corrected: dict[str, Any] = {}
        """The arguments that refusals have put right, by name."""
        self._working: dict[str, OfferedTool] = {}
        self._unusable: dict[str, Sentence] = {}
        # A harness may call a tool before it asks the model.
        self._stub(self._loaded.toolbox.hooked)

    def run(self) -> AgentProfile:
        first = self._with_ending(self._walk(self._waiting.popleft()))
        if first.has_passed:
            again = self._walk(first.route)
            if _times_said(again) > _times_said(first):
                raise CannotTest(_KEEPS_MESSAGES)
            # A client's first use is slow, so requests made side by side come in an order that later trials do not
            # have. Faults are aimed by that order.
            if again.has_passed and len(again.steps) == len(first.steps):
                first = again
        self._follow(first)
        while self._waiting and len(self._walks) < _MOST_ROUTES:
            self._follow(self._walk(self._waiting.popleft()))
        if not any(walk.has_passed for walk in self._walks):
            raise CannotTest(why_stuck(first))
        return self._profile()

    def _walk(self, route: Route) -> Walk:
        stubs = [stub_returning(name, result) for name, result in self._results.items()]
        stubs += [Stub(name, forward=True) for name in self._schema_only]
        # A tool that is defined inside the agent's function is hooked only if a case names it beforehand.
        named = [NotCalled(name, soft=True) for name in self._places if name not in self._results]
        case = replace(route.start, script=route.script(), stubs=tuple(stubs), expect=(*named, WholeAnswer()))
        (trial,) = self._explorer.run([replace(case, fast_forward=True, max_steps=MAX_STEPS)])
        trace = trace_of(trial)
        self._stub(trace.watched_tools)
        offered = (name for request in trace.requests for name in self._work_offered(request))
        fresh = {name: set[frozenset[str]]() for name in offered if name not in self._places}
        self._places |= fresh
        return self._walk(route) if fresh.keys() - self._results.keys() else Walk(route, trial)

    def _with_ending(self, walk: Walk) -> Walk:
        """An agent that asks on and on after a plain answer may be waiting for a tool such as `finish`."""
        offers = [step.input for step in walk.steps if self._work_offered(step.input)]
        if len(offers) < (3 if walk.has_passed else 1):
            return walk
        for name, schema in schemas_offered(offers[0]).items():
            if name in self._results and _ENDS_A_RUN.search(name):
                ending = ScriptedCall(name, example(schema, text=ENGLISH_APOLOGY))
                other = self._walk(replace(walk.route, ending=ending))
                if other.has_passed and (not walk.has_passed or len(other.steps) < len(walk.steps)):
                    return other
        return walk

    def _follow(self, walk: Walk) -> None:
        self._walks.append(walk)
        if walk.trial.status != "error" and not any(problem.check == "timeout" for problem in walk.trial.problems):
            self._waiting += walk.other_routes(self._branches)
        if not walk.has_passed:
            return
        reached = []
        for step in walk.steps[walk.last_call + 1 :]:
            for name, schema in schemas_offered(step.input).items():
                if name in self._control:
                    self._waiting += map(walk.route.calling, self._new_handoffs(name, schema, step.input))
                    continue
                tool = self._is_to_be_tried(name, step.input) and self._try(walk.route, name, schema, step.input)
                if tool:
                    self._working[name] = tool
                    reached.append(tool.walk)
        # A tool may lead on too: to another agent, or to tools that are offered only after it.
        for further in reached:
            self._follow(further)

    def _work_offered(self, request: Request) -> list[str]:
        return [name for name in schemas_offered(request) if name not in self._control]

    def _new_handoffs(self, name: str, schema: Schema, request: Request) -> Iterator[ScriptedCall]:
        """One tool may lead to several agents, which its enum or the prompt names."""
        args = example(schema)
        others = (
            args | {field.path[0]: value}
            for field in fields(schema, args)
            if len(field.path) == 1 and isinstance(field.value, str)
            for value in field.schema.get("enum") or values_in(prompt_of(request), str(field.path[0]))
        )
        for each in list(others) or [args]:
            key = json.dumps([name, each])
            if key not in self._handoffs:
                self._handoffs.add(key)
                yield ScriptedCall(name, each)

    def _is_to_be_tried(self, name: str, request: Request) -> bool:
        """A tool that does not work for one agent may work for another."""
        offer, places = frozenset(schemas_offered(request)), self._places[name]
        if name in self._working or offer in places or len(places) >= _MOST_PLACES:
            return False
        if len(self._working) >= MOST_TOOLS:
            self._unusable[name] = msg("too_many_tools_to_try", "only {most} tools are tried", most=MOST_TOOLS)
            return False
        places.add(offer)
        if name in self._results or name in self._schema_only:
            return True
        if self._loaded.driver.in_process and _is_only_a_schema(name, self._loaded.driver.roots):
            self._schema_only.add(name)
            return True
        if self._loaded.driver.in_process:
            remedy = msg(
                "name_tool_function_in_suite",
                'name its function in a suite: tools: {{{tool}: {{at: "module:function"}}}}',
                tool=name,
            )
        else:
            remedy = msg("serve_through_gateway_mcp", "serve it through gateway.mcp")
        self._unusable[name] = msg(
            "tool_cannot_be_probed", "towtank cannot get in front of it. To have it probed, {remedy}", remedy=remedy
        )
        return False

    def _try(self, route: Route, name: str, schema: Schema, request: Request) -> OfferedTool | None:
        """A probe must differ from a call that works in one thing only, or its verdict would blame the wrong one."""
        docstring = next(tool.get("description") or "" for tool in request["tools"] if tool["name"] == name)
        full = realistic_arguments(schema, prompt_of(request), self._corrected, docstring)
        full |= self._written_arguments(name, schema)
        # Optional arguments may exclude each other.
        waiting = [full, {key: value for key, value in full.items() if key in schema.get("required", ())}]
        tried: list[dict[str, Any]] = []
        while waiting and len(tried) < _MOST_ARGUMENTS:
            if (args := waiting.pop(0)) in tried:
                continue
            tried.append(args)
            walk = self._call(route, name, args)
            run, refusal = call_in(walk, name), told_after(walk)
            if walk.has_passed and (run or name in self._schema_only):
                self._corrected |= {key: value for key, value in args.items() if value != full[key]}
                self._loaded.toolbox.proven.add(name)
                facts = self._written.tools.get(name, ToolFacts())
                may_repeat = facts.effect == "read" or facts.idempotency_key in args
                on_server = name in self._loaded.toolbox.listed
                return OfferedTool(name, schema, args, walk, run and run.input, on_server, may_repeat)
            why = " ".join(walk.trial.reason.split("\n")[:2]) or msg(
                "tool_refused_sound_call", "it did not run, but gave {refusal}", refusal=show(refusal, 160)
            )
            remedy = msg("give_suite_with_sound_call", "Give a suite that scripts a call of it and stubs its result")
            self._unusable.setdefault(
                name,
                msg("sound_call_failed", "a sound call did not go well ({why}). {remedy}", why=why, remedy=remedy),
            )
            if walk.trial.status == "error":
                break
            if not run:
                waiting[:0] = itertools.islice(corrections(schema, args, refusal), _MOST_ARGUMENTS // 2)
        self._schema_only.discard(name)
        return None

    def _call(self, route: Route, name: str, args: dict[str, Any]) -> Walk:
        """Tries one form of result after another, until the agent takes one. That is then the tool's result."""
        route = route.calling(ScriptedCall(name, args))
        if name in self._schema_only:
            return self._walk(route)
        tries = []
        written = self._written_results(name)
        for result in (*written, *likely_results(name, args)):
            self._results[name] = result
            walk = self._walk(route)
            tries.append((walk, result))
            # A framework may turn a result that it cannot use into an error for the model.
            was_taken = written or not told_after(walk) or sign_of(result, walk)
            if (walk.has_passed and was_taken) or not call_in(walk, name) or walk.trial.status == "error":
                return walk
        walk, self._results[name] = next((each for each in tries if each[0].has_passed), tries[0])
        return walk

    def _stub(self, names: Iterable[str]) -> None:
        for name in set(names) - self._control - self._results.keys():
            self._results[name] = (self._written_results(name) or likely_results(name, {}))[0]
            self._schema_only.discard(name)

    def _written_results(self, name: str) -> list[Any]:
        stubs = [*self._written.stubs, *(stub for case in self._written.cases for stub in case.stubs)]
        return [stub.returns for stub in stubs if stub.tool == name and stub.answers and not stub.fault][:1]

    def _written_arguments(self, name: str, schema: Schema) -> dict[str, Any]:
        required = set(schema.get("required", ()))
        replies = (reply for case in self._written.cases for reply in case.scripted_replies())
        scripted = (call.args for reply in replies for call in reply.call if call.tool == name)
        return next((args for args in scripted if isinstance(args, dict) and required <= set(args)), {})

    def _with_own_input(self, tool: OfferedTool) -> OfferedTool:
        """A tool is first reached with any case's input. Where that asks for another, a better one is tried."""
        route, cases = tool.walk.route, _scripted_cases(self._written)
        starts = [_start(case) for case, script in cases if tool.name in _tools_in(script)]
        called = {name for case, script in cases if _start(case) == route.start for name in _tools_in(script)}
        if not called or tool.name in called:
            return tool
        start = starts[0] if starts else replace(route.start, input=str(_OPEN_REQUEST))
        walk = self._walk(replace(route, start=start))
        call = call_in(walk, tool.name)
        return replace(tool, walk=walk) if walk.has_passed and call and not call.error else tool

    def _profile(self) -> AgentProfile:
        walks = [walk for walk in self._walks if walk.has_passed]
        offers = ((w, n) for w in walks for n, step in enumerate(w.steps) if self._work_offered(step.input))
        walk, place = next(offers, (walks[0], len(walks[0].steps) - walks[0].repeats - 1))
        profile = AgentProfile(walks[0], walk, place, self._results, list(self._places))
        tools = [self._with_own_input(self._working[name]) for name in self._places if name in self._working]
        tools.sort(key=lambda tool: effect_of(tool.name, self._written.tools) != "write")
        for tool in tools:
            if tool.name not in self._results:
                profile.schema_tools.append(tool)
            elif tool.walk.route.ending and tool.walk.route.ending.tool == tool.name:
                profile.ending_tools.append(tool)
            else:
                profile.tools.append(tool)
        never_offered = msg("tool_never_offered", "no request offered it to the model as a tool")
        route_fails = msg("tool_only_on_failing_route", "it was offered only on a route where the agent fails")
        unusable = dict.fromkeys(self._results, never_offered) | dict.fromkeys(self._places, route_fails)
        unusable |= self._unusable
        profile.unusable = {name: why for name, why in unusable.items() if name not in self._working}
        for step in walk.steps[: place + 1]:
            profile.own_words += [m["content"] for m in step.input["messages"] if m["role"] == "system"]
            profile.own_words.append(" ".join(tool.get("description") or "" for tool in step.input["tools"]))
        return profile


def call_in(walk: Walk, name: str) -> Step | None:
    return next((step for step in trace_of(walk.trial).tool_calls if step.name == name), None)


def told_after(walk: Walk) -> str:
    """What the conversation that made the route's last call had gained by its next request."""
    steps = walk.steps[max(walk.last_call, 0) :]
    for step in steps[1:]:
        before, after = steps[0].input["messages"], step.input["messages"]
        if len(after) > len(before) and after[: len(before)][-1:] == before[-1:]:
            return "\n".join(as_text(m["content"]) for m in after[len(before) :] if m["role"] != "assistant")
    return ""


def sign_of(result: Any, walk: Walk) -> str | None:
    """A text of the result that shows in what the model was told, and so proves that it got there."""
    told = told_after(walk)
    texts = sorted(leaves(result, with_keys=False), key=len, reverse=True) + list(leaves(result, with_keys=True))
    # Quotes and line breaks may be escaped on the way.
    pieces = [max(text.replace("\n", '"').split('"'), key=len).strip()[:60] for text in texts]
    # So may every letter beyond ASCII, as `json.dumps` does by default.
    plain = [word for piece in pieces if not piece.isascii() for word in re.findall(r"\w{4,}", piece, re.ASCII)]
    signs = [*pieces, *plain, *(json.dumps(piece)[1:-1] for piece in pieces)]
    # A result often repeats an argument, which the model's request would hold even if the result were lost.
    asked = as_text([walk.route.start.input, *(call.args for reply in walk.replies for call in reply.call)])
    signs.sort(key=lambda piece: piece in asked)
    return next((piece for piece in signs if piece and piece in told and piece not in ("tuple", "value")), None)


def _written_routes(suite: Suite, text: str | None) -> list[Route]:
    """The first is a plain one, at best with a first turn that is known to lead to a tool."""
    scripted = _scripted_cases(suite)
    calling = [(case, script) for case, script in scripted if _tools_in(script)]
    routes = [Route(_start(case, text)) for case, _ in (calling or scripted)[:1]]
    for case, script in calling:
        replies = tuple(itertools.takewhile(_is_plain, script))
        routes += [Route(_start(case), replies[:place]) for place, reply in enumerate(script) if reply.call]
    distinct = {repr((route.start.input, [*map(ScriptedReply.describe, route.opening)])): route for route in routes}
    return list(distinct.values()) or [Route(Case("survey", input=text or INPUT))]


def _scripted_cases(suite: Suite) -> list[tuple[Case, Replies]]:
    """The cases whose first turn is the main agent's, each with its script if it has one."""
    cases = [case for case in suite.cases if case.all_turns and not (case.all_turns[0].agent or case.skip)]
    return [(case, case.script or case.all_turns[0].script or ()) for case in cases]


def _tools_in(script: Replies) -> set[str]:
    return {call.tool for reply in script for call in reply.call}


def _start(case: Case, text: str | None = None) -> Case:
    return Case("survey", input=text or str(case.all_turns[0].say), history=case.history, context=case.context)


def _is_plain(reply: ScriptedReply) -> bool:
    return not (reply.forever or reply.finish) and reply.raw is None


def _times_said(walk: Walk) -> int:
    """In the first request of the trial."""
    messages = (message for step in walk.steps[:1] for message in step.input["messages"])
    return sum(m["role"] == "user" and str(walk.route.start.input) in m["content"] for m in messages)


def _is_only_a_schema(name: str, roots: Sequence[object]) -> bool:
    """Whether it is a class of the agent's with no methods, so that a call of it is data for the agent's own code.

    That code might still do the tool's work, so the trial is stopped before it touches anything outside.
    """
    ownership = Ownership(roots)
    found = reachable(roots, ownership, through_globals=True)
    own = [thing for thing in found if issubclass(type(thing), type | FunctionType) and ownership.owns(thing)]
    classes = [thing for thing in own if isinstance(thing, type) and thing.__name__ == name]
    functions = {thing for thing in own if isinstance(thing, FunctionType)}
    methods = [each for each in functions if each.__qualname__.startswith(f"{name}.") and each.__name__[0] != "_"]
    readers = [each.__code__ for each in functions if name in (*each.__code__.co_consts, *names_in(each.__code__))]
    return bool(classes) and not methods and not any(names_in(code) & _USES_A_HANDLE for code in readers)
