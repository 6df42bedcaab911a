"""A trace as the case that plays it again: its turns, its script and its stubs, as a suite writes them."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from towtank.analysis.calls import tools_around
from towtank.commands.calls import calls_of, can_stub, stub_for, target_of
from towtank.commands.logs.cases import stable_arguments
from towtank.commands.talk.decision import Decision, as_it_happened
from towtank.commands.talk.replay import addressee_of, calls_to_replay, history_of
from towtank.core.errors import InputError
from towtank.core.fault import find_fault
from towtank.core.sentences import msg
from towtank.core.shape import written
from towtank.core.suite import Case, Suite
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, as_text
from towtank.intercept.real_calls import PLACEHOLDER
from towtank.intercept.tools.finder import does_work

Written = dict[str, Any]
_SETTING = (
    "context",
    "today",
    "shared_agent",
    "schedule",
    "fast_forward",
    "timeout",
    "max_steps",
    "max_context_tokens",
)


def finished_part(trace: Trace) -> Trace:
    """Without a last turn that was cut off before its reply."""
    last = max((step.turn for step in trace.of_kind("reply")), default=0)
    if not any(0 < step.turn <= last for step in trace.of_kind("user")):
        raise InputError(msg("nothing_to_save", "there is nothing to save yet: the agent has answered no message."))
    end = next((at for at, step in enumerate(trace.steps) if step.turn > last and step.kind == "user"), None)
    return structs.replace(trace, steps=trace.steps[:end])


class CaseDraft:
    """The case for one trace. Each call that can be stubbed gets the answer that it had."""

    def __init__(self, trace: Trace, suite: Suite, source: Case | None, *, is_logged: bool) -> None:
        """`source` is the suite's case that the trace began from."""
        self.trace, self._suite, self._source, self._is_logged = trace, suite, source, is_logged
        self.messages = [step for step in trace.of_kind("user") if step.turn]
        # A tool whose own calls were made up is what is being tested, so it runs again on the same answers.
        self._running = {
            tool.name
            for call in calls_of(trace)
            if call.served_by in ("stub", "fault")
            for tool in tools_around(call, trace.steps)
            if tool.served_by == "live" and not tool.fact("allowed_write")
        }

    def written(self) -> Written:
        """Without an id and checks."""
        source = written(self._source) if self._source else {}
        case = {key: source[key] for key in _SETTING if key in source}
        if history := source.get("history") or history_of(self.trace):
            case["history"] = history
        replies = self._replies()
        turns = [self._turn(message, replies) for message in self.messages]
        if len(turns) == 1 and turns[0].keys() <= {"say", "script"}:
            case |= {"input": turns[0].pop("say"), **turns[0]}
        else:
            case["turns"] = turns
        if stubs := list(self._stubs()):
            case["stubs"] = stubs
        return case

    @property
    def tool_calls(self) -> list[Step]:
        """Those that the case will make again."""
        return [call for call in self._reached(self.trace.tool_calls) if does_work(call)]

    def arguments(self, call: Step) -> Written:
        """The key `args`, without the values that the agent makes up anew each time."""
        known = as_text([[step.input for step in self.messages], [step.output for step in self.trace.steps]])
        args = stable_arguments(call, known)
        return {} if args is UNSET else {"args": args}

    def _reached(self, calls: Sequence[Step]) -> list[Step]:
        """A stubbed tool does not run, so the calls inside it are not made."""
        return [
            call
            for call in calls
            if call.turn
            and all(tool.name in self._running or not self._is_stubbed(tool) for tool in self._around(call))
        ]

    def _around(self, call: Step) -> Iterator[Step]:
        return tools_around(call, self.trace.steps)

    def _is_stubbed(self, call: Step) -> bool:
        if call.kind != "tool":
            return not (call.inferred or call.fact("model"))
        if call.name in self._running or call.fact("hosted") or call.fact("steers"):
            return False
        if call.served_by in ("stub", "fault"):
            return True
        return does_work(call) and (self._is_logged or can_stub(call, self.trace))

    def _replies(self) -> list[Step]:
        """Only a log may have left out the model's steps. Elsewhere an agent without them has no model to script."""
        steps = calls_to_replay(self.trace) if self._is_logged else self.trace.steps
        return self._reached([step for step in steps if step.kind == "model"])

    def _turn(self, message: Step, replies: list[Step]) -> Written:
        turn: Written = {"say": as_text(message.input)}
        own_turns = self._source.turns if self._source else ()
        if message.turn <= len(own_turns):
            own = written(own_turns[message.turn - 1])
            kept = ("id", "needs", "session", "user", "agent", "attach")
            turn |= {key: own[key] for key in kept if isinstance(own, dict) and key in own}
        if addressee := addressee_of(message, self.trace):
            turn["agent"] = addressee
        if len({each.session for each in self.messages}) > 1 and message.session and "user" not in turn:
            turn["session"] = message.session
        if replies:
            scripted = [_scripted(step) for step in replies if step.turn == message.turn]
            turn["script"] = [reply for reply in scripted if reply is not None]
        return turn

    def _stubs(self) -> Iterator[Written]:
        by_target: dict[str, list[Step]] = {}
        for call in self._reached(calls_of(self.trace)):
            if call.kind == "model" or self._is_stubbed(call):
                by_target.setdefault(target_of(call), []).append(call)
        for calls in by_target.values():
            yield from self._stubs_of(calls)

    def _stubs_of(self, calls: list[Step]) -> Iterator[Written]:
        """The calls have one target. Any further call, such as a retry, gets the last result."""
        target = written(stub_for(calls[0], fault="timeout"))
        del target["fault"]
        # A fault of the suite's must still fire, so the suite keeps the calls that it answered.
        is_suites = any(stub.fault and stub.match.is_about(calls[0]) for stub in self._suite.stubs)
        actions = {
            number: action
            for number, call in enumerate(calls, 1)
            if (call.fact("given") or call.fact("stub") or not is_suites) and (action := _action(call))
        }
        results = [action for action in actions.values() if "fault" not in action]
        last = results[-1] if results else _without_result(list(actions.values()))
        has_fallback = calls[0].kind != "model" and not is_suites
        by_arguments = []
        for number, action in actions.items():
            if action == last and has_fallback:
                continue
            call = calls[number - 1]
            args = self.arguments(call) if call.kind == "tool" else {}
            alike = [other for other in calls if args and _holds(other.input, args["args"])]
            if alike == [call] and "fault" not in action:
                by_arguments.append(target | args | action)
            else:
                yield target | {"on_call": number} | action
        yield from by_arguments
        if has_fallback:
            yield target | last


def _without_result(faults: list[Written]) -> Written:
    """For a target that never answered. A fault that lets the call through would leave it real."""
    fault = find_fault(faults[-1]["fault"]) if faults else None
    if fault and (not fault.needs_result or "returns" in faults[-1]):
        return faults[-1]
    return {"returns": PLACEHOLDER}


def _holds(given: Any, args: Written) -> bool:
    return isinstance(given, dict) and all(given.get(name) == value for name, value in args.items())


def _scripted(step: Step) -> Any:
    """None where a fault took the reply's place."""
    if step.fact("stub"):
        return step.fact("reply")
    decision = as_it_happened(step)
    reply = decision.reply() if decision else None
    return None if reply is None else _plainest(written(reply))


def _plainest(reply: Any) -> Any:
    """A lone call needs no list."""
    if isinstance(reply, dict) and isinstance(reply.get("call"), list) and len(reply["call"]) == 1:
        return reply | {"call": reply["call"][0]}
    return reply


def _action(call: Step) -> Written:
    """What a stub does to repeat this call. Empty for a model that simply answered."""
    if call.fact("stub"):
        return dict(call.fact("stub"))
    decision = as_it_happened(call) or Decision()
    action: Written = {} if decision.result is UNSET else {"returns": decision.result}
    if decision.fault:
        return decision.written_fault() | action
    if call.kind == "model":
        return {}
    if decision.status and (decision.status != 200 or not action):
        action["status"] = decision.status
    return action | ({"typed": True} if decision.typed else {})
