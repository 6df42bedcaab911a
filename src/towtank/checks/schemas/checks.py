"""The checks of values against schemas: `json_schema` for the reply, and `contracts` for tool calls."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from msgspec.structs import replace

from towtank.checks.base import Switch, asks_nothing, reply_to_read, status_of, worst_verdicts, wrong_form
from towtank.checks.conversation import offered_in
from towtank.checks.layout import REPLY, at_step, explain, first_few, point_at_call, point_at_text
from towtank.checks.schemas.validation import (
    Contract,
    argument_contract,
    endless,
    make_validator,
    read_schema,
    result_contract,
)
from towtank.checks.tool_calls.patterns import ARGUMENTS, RESULT, not_in_trace
from towtank.checks.unread import THE_ANSWER, calls_unseen
from towtank.core.errors import CannotTest, InputError, unknown_name
from towtank.core.matching.patterns import NO_SUCH_KEY, Difference
from towtank.core.sentences import Sentence, Text, lines, msg, msg_count
from towtank.core.suite import Check, CheckContext, Suite
from towtank.core.trace import Step, Trace
from towtank.core.values import clip, parse_json, plain, show
from towtank.core.verdict import Verdict
from towtank.core.words import AND
from towtank.runtime.imports import find_file

_WANTED = msg("wants_schema", "json_schema: the reply is JSON that fits the schema")
_NO_OFFER = msg(
    "schemas_unseen",
    'the schemas offered to the model are not visible here. To check results alone, set "arguments: false".',
)
_INDENT = 11
_REQUESTED, _EXECUTED = msg("call_requested", "requested: "), msg("call_executed", "executed:  ")


@dataclass
class JsonSchema(Check):
    """The reply is JSON that is valid under the schema."""

    key: ClassVar[str] = "json_schema"
    failure_kind = "wrong_reply"
    shorthand: ClassVar[str] = "schema"
    always_short: ClassVar[bool] = True
    rests_on = THE_ANSWER

    schema: Any
    """The schema, the path of a JSON file that holds it, or in Python a pydantic model."""
    _validator: Any = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        given = self.schema
        self.schema = plain(given.model_json_schema() if hasattr(given, "model_json_schema") else given)
        if not isinstance(self.schema, dict | str):
            raise ValueError(wrong_form(self.key, "{type: object} or schema.json", self.schema))

    def prepare(self, folder: Path) -> None:
        if self._validator is None:
            schema = self.schema
            if isinstance(schema, str):
                schema = read_schema(find_file(schema, folder, self.source))
            self._validator = make_validator(schema, self.source)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        self.prepare(context.suite.folder)
        reply = reply_to_read(self, trace)
        if isinstance(reply, Verdict):
            return reply
        faults = self._faults(trace.text or "")
        return Verdict(status_of(not faults), explain(_WANTED, *faults), reply.id)

    def _faults(self, text: str) -> list[Text]:
        try:
            value = json.loads(text, parse_constant=_refuse_constant)
        except json.JSONDecodeError as error:
            return [point_at_text(REPLY, text, error.pos, msg("reply_json_error", "not JSON: {why}", why=error.msg))]
        except (ValueError, RecursionError) as error:
            return [msg("reply_not_json", "the reply is not JSON: {why}", why=error)]
        try:
            errors = self._validator.iter_errors(value)
        except RecursionError:
            raise CannotTest(endless()) from None
        faults = [msg("reply_misfit", "{path}: {why}", path=each.json_path, why=clip(each.message)) for each in errors]
        return first_few(faults)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(msg("json_constant", "it holds {name}", name=name))


@dataclass
class Contracts(Switch):
    """Every call's arguments fit the schema that the agent offered, and every result the one under `tools`."""

    key: ClassVar[str] = "contracts"
    failure_kind = "broken_contract"

    _: KW_ONLY
    arguments: bool = True
    """They fit a valid schema that the agent offered in that request, both as requested and as executed."""
    results: bool = True
    """They fit the tool's `result`. Stubs and faults are checked too, so a stale stub is found."""
    tools: tuple[str, ...] = ()
    """Only these tools."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.arguments or self.results):
            raise ValueError(asks_nothing(self.key, "true"))

    def require_settings(self, suite: Suite) -> None:
        if not self._declared(suite) and not self.arguments:
            said = msg("no_result_declared", "no result is declared.")
            said += msg("give_result", ' Give a tool a "result" under the suite\'s "tools".')
            raise InputError(said, self.source)

    def _declared(self, suite: Suite) -> dict[str, Contract]:
        declared = {name: facts for name, facts in suite.tools.items() if facts.result and self._covers(name)}
        return {name: result_contract(facts, suite.folder) for name, facts in declared.items()}

    def tool_names(self) -> Iterable[str]:
        return self.tools

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        calls = list(self._of_arguments(trace, context)) if self.arguments else []
        results = list(self._of_results(trace, context)) if self.results else []
        shown = list({each.sentence: each for each in worst_verdicts([Verdict("pass"), *calls, *results])}.values())
        if shown[0].status != "pass":
            wanted = msg("wants_contracts", "contracts: calls and results fit their schemas")
            return shown[0].replace(reason=explain(wanted, *first_few([each.sentence for each in shown])))
        if strays := self._never_met(trace, context.suite):
            said = msg("tool_never_met", "{tool} is not offered, called or declared. Check its name.", tool=strays[0])
            return Verdict("unknown", f"{self.key}: " + said)
        fitting = msg_count("call_count", "{count} call", "{count} calls", count=len(calls)) + AND
        fitting += msg_count("result_count", "{count} result", "{count} results", count=len(results))
        return Verdict("pass", msg("contracts_kept", "contracts: {all} fit", all=fitting))

    def _never_met(self, trace: Trace, suite: Suite) -> list[str]:
        """A misspelt name under `tools` would leave nothing to check."""
        offered = (tool["name"] for step in trace.of_kind("model") for tool in offered_in(step) or ())
        known = {*suite.tools, *trace.watched_tools, *offered, *(step.name for step in trace.tool_calls)}
        return [name for name in self.tools if name not in known]

    def _covers(self, name: str) -> bool:
        return not self.tools or name in self.tools

    def _of_arguments(self, trace: Trace, context: CheckContext) -> Iterator[Verdict]:
        models = {step.id: step for step in (trace.whole or trace).steps if step.kind == "model"}
        if "model" not in trace.observed and (trace.tool_calls or not trace.sees_tool()):
            yield Verdict("unknown", _NO_OFFER)
            return
        for step in trace.steps:
            if step.kind == "model":
                for call in _requested(step):
                    if self._covers(call["name"]):
                        asked = replace(step, kind="tool", name=call["name"], input=call["args"])
                        yield _of_call(_REQUESTED, asked, offered_in(step), context)
            elif step.kind == "tool" and self._covers(step.name):
                yield from _of_execution(step, models, context)

    def _of_results(self, trace: Trace, context: CheckContext) -> Iterator[Verdict]:
        self.require_settings(context.suite)
        declared = self._declared(context.suite)
        for name in declared:
            if not trace.sees_tool(name):
                yield Verdict("unknown", calls_unseen(name) + msg("give_tool_at", '. Give it an "at" in "tools".'))
        for step in trace.tool_calls:
            if step.name not in declared or step.error:
                continue
            if step.fact("unanswered"):
                yield Verdict("unknown", not_in_trace(RESULT, step), step.id)
                continue
            contract = declared[step.name]
            found = contract.violations(step.output)
            # A result on the wire, or from a tool that encodes its own, is JSON text.
            if found and isinstance(step.output, str):
                found = contract.violations(parse_json(step.output))
            said = msg("result_misfit", "result:    {at} does not fit {schema}", at=at_step(step), schema=contract.name)
            if step.served_by in ("stub", "fault"):
                said += msg("served_by", " (served by a {source})", source=step.served_by)
            fields = first_few([difference.sentence for difference in found], indent=_INDENT)
            yield Verdict("fail", lines(said, *fields), step.id) if found else Verdict("pass")


def _requested(model: Step) -> list[dict[str, Any]]:
    return model.output.get("tool_calls") or [] if isinstance(model.output, dict) else []


def _of_execution(step: Step, models: dict[int, Step], context: CheckContext) -> Iterator[Verdict]:
    """A call that ran as it was requested has been checked already."""
    if asking := models.get(step.parent or 0):
        if not any(call["name"] == step.name and call["args"] == step.input for call in _requested(asking)):
            yield _of_call(_EXECUTED, step, offered_in(asking), context)
        return
    # The harness made this call itself. It has a contract only if the model was offered the same tool.
    offers = [offered_in(model) for model in models.values()]
    if same := [tool for offer in offers for tool in offer or () if tool["name"] == step.name]:
        yield _of_call(_EXECUTED, step, same[-1:], context)
    elif None in offers:
        yield Verdict("unknown", _NO_OFFER)


def _of_call(how: Sentence, call: Step, offered: list[dict[str, Any]] | None, context: CheckContext) -> Verdict:
    if offered is None:
        return Verdict("unknown", _NO_OFFER)
    label, below = how + call.place + "  ", " " * _INDENT
    tool = next((tool for tool in offered if tool["name"] == call.name), None)
    if tool is None:
        unknown = unknown_name(msg("noun_tool", "tool"), call.name, [tool["name"] for tool in offered])
        said = msg("tool_not_offered", "it was not offered: {why}", why=unknown)
        return Verdict("fail", explain(label + call.describe(), below + said), call.id)
    contract, schema = argument_contract(tool, context), tool.get("parameters") or {}
    if isinstance(contract, Sentence):
        return Verdict("fail", msg("offer_invalid", "offered:   {tool}: {why}", tool=call.name, why=contract), call.id)
    if call.input is None:
        return Verdict("unknown", not_in_trace(ARGUMENTS, call), call.id)
    if not isinstance(call.input, dict):
        # A tool without a schema, such as OpenAI's custom tools, takes free text.
        said = msg("arguments_not_object", "the arguments are not a JSON object: {text}", text=show(call.input, 120))
        return Verdict("fail", explain(label + call.name, below + said), call.id) if schema else Verdict("pass")
    found = contract.violations(call.input)
    if how is _EXECUTED:
        found = [difference for difference in found if not _is_added_by_framework(difference, schema)]
    in_call = [difference._replace(path=("input", *difference.path)) for difference in found]
    return Verdict("fail", point_at_call(label, call, in_call), call.id) if found else Verdict("pass")


def _is_added_by_framework(difference: Difference, schema: dict[str, Any]) -> bool:
    """Frameworks inject arguments that the model is not told of, and fill in None for those that it left out."""
    if difference.actual is None:
        return len(difference.path) > 1 or difference.path[0] not in schema.get("required", ())
    return difference.expected == NO_SUCH_KEY and len(difference.path) == 1
