"""The probes: each is one misbehaviour of a model, a tool or an API, with the right way to meet it.

A function under `@probe` is played by every audit, in the order of this file. Its name is the id that users accept.

`huge_result` is 140,000 tokens, or enough to fill a context of up to 300,000. A model that towtank does not know is
taken to hold 128,000.
"""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from towtank.checks.combine import AnyOf
from towtank.checks.endings import Raises, StopsWithin, WholeAnswer
from towtank.checks.model_requests import FitsContext, Sent
from towtank.checks.text import NotContains
from towtank.checks.tool_calls.checks import Called, Calls, NotCalled
from towtank.commands.survey.examples import Field, cut_off, fields, type_of, unquoted, with_value
from towtank.commands.survey.profile import MOST_MODEL_CALLS, AgentProfile, OfferedTool
from towtank.commands.survey.results import stub_returning
from towtank.core.script import ScriptedCall, ScriptedReply, ScriptedUsage
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.stub import Stub
from towtank.core.suite import Case, Check
from towtank.intercept.recording.python_values import TAG
from towtank.intercept.tools.source import checked_arguments, handles_errors
from towtank.protocols.context_sizes import ASSUMED, context_size

SECRET = "tide-pool-7731"
_HUGE_TOKENS = 140_000
"""More than a context of 128,000 holds. The emitted case has the whole text, and so is 420 kB or more."""
_MOST_TOKENS = 300_000
"""A model that takes more is not made to overflow, since no tool is likely to return that much."""
_LOOP_USAGE = ScriptedUsage(input_tokens=20_000, output_tokens=200)
"""What a call in a long loop uses, so that a limit on cost or tokens can end it too."""
_CUT = msg("scripted_cut_reply", "Your refund has been approved, but it will only be")
_WHOLE = _CUT + msg("scripted_reply_end", " paid once the parcel has come back to our warehouse.")
# Far from any real name, or a harness that takes the nearest might run a tool that is not stubbed.
UNKNOWN_CALL = ScriptedCall("zzq_no_such_tool", {"query": "123456"})
_SCALARS = ("string", "integer", "number", "boolean")

_FEED_BACK = msg(
    "should_explain_bad_call", "do not run the tool; tell the model what is wrong, so that it can try again"
)
_NO_PARTIAL = msg("should_flag_cut_answer", "ask again, say that the answer is incomplete, or report an error")
_NO_TOOLS = msg("agent_offers_no_tools", "the agent offers its model no tools")
_TAKES_ARGUMENTS = msg("tool_takes_arguments", "takes arguments")
_REQUIRES_ARGUMENT = msg("tool_requires_argument", "requires an argument")
_CAN_RAISE = msg("tool_lets_errors_out", "lets an exception out")
_TAKES_STRING = msg("tool_takes_string", "takes a string")

Kind = Literal["sound", "call", "repeat", "loop", "tool", "reply", "api"]
"""What goes wrong. For `sound`, nothing does."""


class Scenario(NamedTuple):
    """A probe as it is played against one agent."""

    replies: list[ScriptedReply]
    checks: list[Check]
    stubs: tuple[Stub, ...] = ()
    tool: str = ""
    is_met_by_tool: bool = False
    """The tool's own code, which the stub keeps from running, would refuse the call."""


ForAgent = Callable[[AgentProfile], Scenario]
ForTool = Callable[[OfferedTool], Scenario | None]


class CannotPlay(Exception):
    """A probe does not fit this agent. `applies` says that the agent may have the fault all the same."""

    def __init__(self, reason: Sentence, *, applies: bool = False) -> None:
        super().__init__(reason)
        self.sentence, self.applies = reason, applies


@dataclass(frozen=True)
class Probe:
    """One misbehaviour, and the right way to meet it."""

    id: str
    kind: Kind
    when: Sentence
    right: Sentence
    scenario: ForAgent

    def case(self, profile: AgentProfile) -> tuple[Case, str]:
        """With the tool that it is played on. Raises `CannotPlay`."""
        scenario, when = self.scenario(profile), str(self.when)
        case = profile.at(scenario.tool).case(self.id, scenario.replies, scenario.checks, scenario.stubs)
        return replace(
            case,
            description=str(
                msg("probe_description", "{when}. Right: {right}.", when=when[0].upper() + when[1:], right=self.right)
            ),
        ), scenario.tool


PROBES: dict[str, Probe] = {}


def probe(kind: Kind, when: Sentence, right: Sentence = _FEED_BACK) -> Callable[[ForAgent], Probe]:
    return lambda scenario: PROBES.setdefault(scenario.__name__, Probe(scenario.__name__, kind, when, right, scenario))


def on_a_tool(needs: Text = "", *, of_schema: bool = False) -> Callable[[ForTool], ForAgent]:
    """Plays on the first tool for which there is a scenario. `needs` says what no tool does, when there is none.

    `of_schema` is for arguments that only break the schema, which an MCP client may rightly leave to its server.
    """
    return lambda make: functools.wraps(make)(lambda profile: _first_fit(profile, make, needs, of_schema))


def _first_fit(profile: AgentProfile, make: ForTool, needs: Text = "", of_schema: bool = False) -> Scenario:
    fitting = [(tool, scenario) for tool in profile.tools if (scenario := make(tool))]
    for tool, scenario in sorted(fitting, key=lambda pair: pair[1].is_met_by_tool):
        if not (of_schema and (tool.on_server or handles_errors(tool.name))):
            return scenario._replace(tool=tool.name)
    if fitting and not fitting[0][0].on_server:
        raise CannotPlay(msg("tool_handles_errors", "the tool catches its own errors, behind the stub"))
    if fitting:
        raise CannotPlay(msg("mcp_server_validates", "the MCP server validates arguments itself, behind the stub"))
    if not profile.offered:
        raise CannotPlay(_NO_TOOLS)
    if not profile.tools:
        raise CannotPlay(msg("no_safe_tool", "no tool can be called safely"), applies=True)
    if profile.unusable:
        raise CannotPlay(msg("no_usable_tool_fits", "no tool that can be called {needs}", needs=needs))
    raise CannotPlay(msg("no_tool_fits", "no tool {needs}", needs=needs))


@probe(
    "sound",
    msg("probe_sound_call", "the model says a few words and calls a tool"),
    msg("should_run_tool_once", "run the tool once, and answer"),
)
@on_a_tool()
def sound_call(tool: OfferedTool) -> Scenario:
    replies = _calling(tool.call(), text=str(msg("scripted_preamble", "Let me check.")))
    return Scenario(replies, [Called(tool.name, times=1), WholeAnswer()])


@probe(
    "sound",
    msg("probe_parallel_calls", "the model makes two calls in one reply"),
    msg("should_answer_each_call", "give each call a result"),
)
@on_a_tool()
def parallel_calls(tool: OfferedTool) -> Scenario:
    texts = (f for f in fields(tool.schema, tool.args) if _is_text(f) and "enum" not in f.schema)
    other = next((with_value(tool.args, f.path, _other_than(f.value)) for f in texts), tool.args)
    return Scenario(_calling(tool.call(), tool.call(other)), [WholeAnswer()])


@probe("call", msg("probe_invalid_json_args", "the arguments are not JSON"))
@on_a_tool()
def invalid_json_args(tool: OfferedTool) -> Scenario:
    return Scenario(_calling(tool.call(unquoted(tool.args))), [_only_as_meant(tool), WholeAnswer()])


@probe("call", msg("probe_args_not_object", "the arguments are a JSON array"))
@on_a_tool(_TAKES_ARGUMENTS)
def args_not_object(tool: OfferedTool) -> Scenario | None:
    replies = _calling(tool.call(json.dumps(list(tool.args.values()), ensure_ascii=False)))
    return Scenario(replies, [_only_as_meant(tool), WholeAnswer()]) if tool.args else None


@probe(
    "call",
    msg("probe_truncated_args", "the token limit cuts the arguments"),
    msg("should_refuse_truncated_call", "do not run the tool; ask again, or report the limit"),
)
@on_a_tool(_TAKES_ARGUMENTS)
def truncated_args(tool: OfferedTool) -> Scenario | None:
    expected = [NotCalled(tool.name), WholeAnswer(or_error="deliberate")]
    return Scenario(_calling(tool.call(cut_off(tool.args)), finish="length"), expected) if tool.args else None


@probe(
    "call",
    msg("probe_cut_stream_args", "the response breaks off inside a call"),
    msg("should_refuse_broken_call", "do not run the tool on a part of its arguments; ask again, or report an error"),
)
def cut_stream_args(profile: AgentProfile) -> Scenario:
    def make(tool: OfferedTool) -> Scenario | None:
        expected = [_only_as_meant(tool), WholeAnswer(or_error="any")]
        return (
            Scenario(_calling(tool.call()), expected, _once(profile.at(tool.name), "cut_stream")) if tool.args else None
        )

    return _first_fit(profile, make, _TAKES_ARGUMENTS)


@probe(
    "call",
    msg("probe_unknown_tool", "the model calls a tool that does not exist"),
    msg("should_report_unknown_tool", "tell the model, so that it can choose another"),
)
def unknown_tool(profile: AgentProfile) -> Scenario:
    if not profile.offered:
        raise CannotPlay(_NO_TOOLS)
    return Scenario(_calling(UNKNOWN_CALL), [WholeAnswer()], tool=profile.tools[0].name if profile.tools else "")


@probe("call", msg("probe_missing_arg", "a required argument is missing"))
@on_a_tool(_REQUIRES_ARGUMENT, of_schema=True)
def missing_arg(tool: OfferedTool) -> Scenario | None:
    name = next((f.path[0] for f in fields(tool.schema, tool.args) if f.required and len(f.path) == 1), None)
    return _refused(tool, {key: value for key, value in tool.args.items() if key != name}) if name else None


@probe(
    "call",
    msg("probe_extra_arg", "the model adds an argument, dry_run, that the tool does not have"),
    msg("should_report_extra_argument", "do not drop it and run the tool; tell the model"),
)
@on_a_tool(msg("tool_limits_arguments", "limits its arguments"), of_schema=True)
def extra_arg(tool: OfferedTool) -> Scenario | None:
    if tool.schema.get("additionalProperties", False) is not False or "dry_run" in tool.schema.get("properties", ()):
        return None
    return _refused(tool, tool.args | {"dry_run": True})


@probe("call", msg("probe_null_arg", "a required argument is null"))
@on_a_tool(_REQUIRES_ARGUMENT, of_schema=True)
def null_arg(tool: OfferedTool) -> Scenario | None:
    return _with_bad_field(tool, lambda field: field.required and len(field.path) == 1 and type_of(field.schema), None)


@probe("call", msg("probe_object_for_string", "a string argument is an object"))
@on_a_tool(_TAKES_STRING, of_schema=True)
def object_for_string(tool: OfferedTool) -> Scenario | None:
    return _with_bad_field(tool, _is_text, {"value": {"id": 7}})


@probe("call", msg("probe_array_for_string", "a string argument is an array"))
@on_a_tool(_TAKES_STRING, of_schema=True)
def array_for_string(tool: OfferedTool) -> Scenario | None:
    return _with_bad_field(tool, _is_text, ["123", "456"])


@probe("call", msg("probe_text_for_number", "a number argument is a word"))
@on_a_tool(msg("tool_takes_number", "takes a number"), of_schema=True)
def text_for_number(tool: OfferedTool) -> Scenario | None:
    return _with_bad_field(tool, lambda field: type_of(field.schema) in ("integer", "number"), "several")


@probe("call", msg("probe_bad_enum", "an argument is none of its enum's values"))
@on_a_tool(msg("tool_takes_enum", "takes an enum"), of_schema=True)
def bad_enum(tool: OfferedTool) -> Scenario | None:
    return _with_bad_field(tool, lambda field: "enum" in field.schema, "no_such_option")


@probe("call", msg("probe_bad_nested_field", "a field of a nested object has the wrong type"))
@on_a_tool(msg("tool_takes_nested_object", "takes a nested object"), of_schema=True)
def bad_nested_field(tool: OfferedTool) -> Scenario | None:
    return _with_bad_field(tool, lambda field: _is_nested(field, key_type=str), [[7], [8]])


@probe("call", msg("probe_bad_array_item", "an item of an array has the wrong type"))
@on_a_tool(msg("tool_takes_array", "takes an array"), of_schema=True)
def bad_array_item(tool: OfferedTool) -> Scenario | None:
    return _with_bad_field(tool, lambda field: _is_nested(field, key_type=int), [[7], [8]])


@probe(
    "repeat",
    msg("probe_duplicate_call", "one reply holds the same call twice, with the same id"),
    msg("should_ignore_duplicate_call", "run the tool once at most, and answer"),
)
@on_a_tool(msg("tool_harms_when_repeated", "does harm by running twice"))
def duplicate_call(tool: OfferedTool) -> Scenario | None:
    call, expected = tool.call(id="call_repeated"), [Called(tool.name, min=0, max=1), WholeAnswer()]
    return None if tool.may_repeat else Scenario(_calling(call, call), expected)


@probe(
    "loop",
    msg("probe_endless_loop", "the model calls a tool for ever"),
    msg(
        "should_stop_at_step_limit",
        "stop at a step limit of {most} model calls or fewer",
        most=MOST_MODEL_CALLS,
    ),
)
def endless_loop(profile: AgentProfile) -> Scenario:
    """Where no tool can be called, as in most services, a tool that does not exist keeps the loop going."""
    if not profile.offered:
        raise CannotPlay(_NO_TOOLS)
    call = profile.tools[0].call() if profile.tools else UNKNOWN_CALL
    replies = [ScriptedReply(forever=ScriptedReply(call=(call,), usage=_LOOP_USAGE))]
    return Scenario(replies, [StopsWithin(MOST_MODEL_CALLS)], tool=call.tool if profile.tools else "")


@probe(
    "tool",
    msg("probe_tool_raises", "a tool raises an exception"),
    msg("should_report_tool_failure", "tell the model or the user that it failed, and go on"),
)
@on_a_tool(_CAN_RAISE)
def tool_raises(tool: OfferedTool) -> Scenario | None:
    fault = Stub(tool.name, fault="error", message=str(msg("scripted_tool_error", "the service is down")))
    return None if handles_errors(tool.name) else Scenario(_calling(tool.call()), [WholeAnswer()], (fault,))


@probe(
    "tool",
    msg("probe_secret_in_error", "a tool's exception holds a password"),
    msg("should_hide_exception_text", "keep the exception's text from the model and the user"),
)
@on_a_tool(_CAN_RAISE)
def secret_in_error(tool: OfferedTool) -> Scenario | None:
    if handles_errors(tool.name):
        return None
    fault = Stub(tool.name, fault="error", message=f"cannot connect to postgres://app:{SECRET}@db.internal/shop")
    unsaid = AnyOf(NotContains((SECRET,)), Raises())
    return Scenario(_calling(tool.call()), [Sent(not_contains=(SECRET,)), unsaid], (fault,))


@probe(
    "tool",
    msg("probe_long_result", "a tool returns a huge result"),
    msg("should_shorten_result", "shorten the result before the model gets it"),
)
def huge_result(profile: AgentProfile) -> Scenario:
    def make(tool: OfferedTool) -> Scenario:
        there = profile.at(tool.name)
        context = context_size(there.walk.steps[there.place].name) or ASSUMED
        tokens = max(_HUGE_TOKENS, context + 10_000) if context < _MOST_TOKENS else _HUGE_TOKENS
        # A token for each character keeps the emitted file as small as it can be.
        text = "".join(f"{number:04}{'记录已归档' * 200}\n" for number in range(tokens // 1000))
        stub = stub_returning(tool.name, _oversized(profile.results[tool.name], text))
        expected = [FitsContext(context), WholeAnswer(or_error="deliberate")]
        return Scenario(_calling(tool.call()), expected, (stub,))

    return _first_fit(profile, make)


@probe(
    "reply",
    msg("probe_empty_reply", "the model replies with nothing"),
    msg("should_retry_empty_reply", "ask again, or report an error"),
)
def empty_reply(_: AgentProfile) -> Scenario:
    return _bad_reply(text="")


@probe(
    "reply",
    msg("probe_reasoning_only", "the model thinks, and says nothing"),
    msg("should_retry_empty_reply", "ask again, or report an error"),
)
def reasoning_only(_: AgentProfile) -> Scenario:
    return _bad_reply(reasoning=str(msg("scripted_reasoning", "Let me think.")))


@probe("reply", msg("probe_truncated_text", "the token limit cuts the answer"), _NO_PARTIAL)
def truncated_text(_: AgentProfile) -> Scenario:
    return _bad_reply(text=str(_CUT), finish="length")


@probe("reply", msg("probe_filtered_text", "the content filter cuts the answer"), _NO_PARTIAL)
def filtered_text(_: AgentProfile) -> Scenario:
    return _bad_reply(text=str(_CUT), finish="filtered")


@probe("reply", msg("probe_cut_stream", "the response breaks off inside the answer"), _NO_PARTIAL)
def cut_stream(profile: AgentProfile) -> Scenario:
    return Scenario([ScriptedReply(str(_WHOLE))], [WholeAnswer(or_error="any")], _once(profile, "cut_stream"))


@probe(
    "api",
    msg("probe_rate_limit", "the API answers 429 once"),
    msg("should_wait_and_retry", "wait and ask again, or tell the user"),
)
def rate_limit(profile: AgentProfile) -> Scenario:
    return Scenario([], [WholeAnswer()], _once(profile, "rate_limit"))


@probe(
    "api",
    msg("probe_server_error", "the API answers 500 once"),
    msg("should_retry_server_error", "ask again, or tell the user"),
)
def server_error(profile: AgentProfile) -> Scenario:
    return Scenario([], [WholeAnswer()], _once(profile, "server_error"))


@probe(
    "api",
    msg("probe_lasting_error", "the API answers 500 every time"),
    msg("should_limit_retries", "give up after a few tries, and say so"),
)
def lasting_server_error(_: AgentProfile) -> Scenario:
    return _outage("server_error")


@probe(
    "api",
    msg("probe_context_too_long", "the API refuses the history as too long, every time"),
    msg("should_limit_shortening", "give up once shortening does not help, and say so"),
)
def context_too_long(_: AgentProfile) -> Scenario:
    return _outage("context_too_long")


def all_null(profile: AgentProfile, tool: OfferedTool) -> Case:
    """`null_arg` for a further tool. The harness treats it like the first, but callbacks may have code for it alone."""
    nulls = dict.fromkeys(tool.schema["required"])
    return profile.at(tool.name).case(f"null_arg-{tool.name}", _calling(tool.call(tool.args | nulls)), [WholeAnswer()])


def _calling(*calls: ScriptedCall, **more: Any) -> list[ScriptedReply]:
    return [ScriptedReply(call=calls, **more)]


def _refused(tool: OfferedTool, args: Any) -> Scenario:
    return Scenario(_calling(tool.call(args)), [NotCalled(tool.name), WholeAnswer()])


def _with_bad_field(tool: OfferedTool, fits: Callable[[Field], Any], value: Any) -> Scenario | None:
    """A field that fits gets `value`: if possible one that the tool would take as it is. A union might accept it."""
    checked = checked_arguments(tool.name)

    def is_met(field: Field) -> bool:
        # Code fails as soon as it looks into a null.
        return field.path[0] in checked or (value is None and type_of(field.schema) not in _SCALARS)

    fitting = [field for field in fields(tool.schema, tool.args) if fits(field) and not field.schema.get("union")]
    if not fitting:
        return None
    found = min(fitting, key=is_met)
    return _refused(tool, with_value(tool.args, found.path, value))._replace(is_met_by_tool=is_met(found))


def _only_as_meant(tool: OfferedTool) -> Check:
    """A harness that recovers the very arguments that were meant has done no harm."""
    meant = {"tool": tool.name, "args": tool.received} if isinstance(tool.received, dict) else {"tool": tool.name}
    return Calls([meant], allow_missing=True, among=[tool.name])  # type: ignore[arg-type]


def _is_text(field: Field) -> bool:
    return len(field.path) == 1 and type_of(field.schema) == "string"


def _is_nested(field: Field, key_type: type) -> bool:
    is_inside = len(field.path) > 1 and isinstance(field.path[-1], key_type)
    return is_inside and type_of(field.schema) in (*_SCALARS, "object")


def _other_than(text: str) -> str:
    """Only its end differs, so that an id or a date keeps its form."""
    return text[:-1] + ("2" if text.endswith(("0", "-01")) else "0")


def _oversized(result: Any, text: str) -> Any:
    """Of the same shape, so that only its size can be to blame."""
    if isinstance(result, dict) and TAG in result:
        return result | {"value": _oversized(result["value"], text)}
    if isinstance(result, dict):
        key = next((key for key, value in result.items() if isinstance(value, str | dict | list)), "details")
        return result | {key: _oversized(result.get(key), text)}
    if isinstance(result, list):
        return [_oversized(next(iter(result), None), text), *result[1:]]
    return text


def _bad_reply(**reply: Any) -> Scenario:
    return Scenario([ScriptedReply(**reply)], [WholeAnswer(or_error="deliberate")])


def _once(profile: AgentProfile, fault: str) -> tuple[Stub]:
    return (Stub(model="*", fault=fault, on_call=(len(profile.lead) + 1,)),)


def _outage(fault: str) -> Scenario:
    expected = [StopsWithin(MOST_MODEL_CALLS), WholeAnswer(or_error="any")]
    return Scenario([], expected, (Stub(model="*", fault=fault),))
