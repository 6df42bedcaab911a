"""The check of how the agent describes its tools to the model."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from towtank.checks.base import Switch
from towtank.checks.conversation import offered_in
from towtank.checks.judge_prompt import Criteria
from towtank.checks.judged import ask
from towtank.checks.layout import explain, first_few
from towtank.checks.schemas.validation import argument_contract, as_json_schema
from towtank.core.errors import did_you_mean
from towtank.core.sentences import Sentence, joined, lines, msg, msg_count
from towtank.core.suite import CheckContext
from towtank.core.trace import Trace, sum_usage
from towtank.core.values import plain
from towtank.core.verdict import Verdict, worst

Flaw = Literal["description", "parameter_description", "type", "duplicate", "required", "schema"]
_SAY_A_TYPE = {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}
_COMBINED = ("anyOf", "oneOf", "allOf")
_CLEAR_ENOUGH = (
    "The text shows a tool that a language model may call, and the other tools that it could call instead. From this "
    "tool's description, the model can tell what it does and when to choose it over the others."
)


class _Lint(NamedTuple):
    """One flaw in the description of a tool."""

    tool: str
    flaw: str
    problem: Sentence


@dataclass
class ToolLint(Switch):
    """The tools that are offered to the model are described well enough to be chosen and called."""

    key: ClassVar[str] = "tool_lint"
    failure_kind = "broken_contract"

    _: KW_ONLY
    ignore: tuple[Flaw, ...] = ()
    """Flaws to pass over: a missing `description`, `parameter_description` or `type`, a `duplicate` name, an undefined
    `required` field, an invalid `schema`.
    """
    except_: tuple[str, ...] = ()
    """Tools to pass over, such as a framework's own. In Python it is `except_`."""
    clarity: bool = False
    """With no other flaw, the judge must also rate each description 0.7 of 1 as clear enough to choose by."""

    @property
    def judged(self) -> bool:  # type: ignore[override]
        return self.clarity

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        # Requests repeat their tools, and different agents may rightly have tools of one name.
        offers = {json.dumps(tools): tools for step in trace.of_kind("model") if (tools := offered_in(step))}
        kept = [[tool for tool in tools if tool["name"] not in self.except_] for tools in offers.values()]
        if not any(kept):
            said = msg("no_tool_to_lint", "tool_lint has no tool to read: no visible request to the model offers one")
            return Verdict("unknown", said)
        every = dict.fromkeys(found for tools in kept for found in _findings(tools, context))
        findings = [found for found in every if found.flaw not in self.ignore]
        if not findings:
            number = len({tool["name"] for tools in kept for tool in tools})
            clean = msg_count("tools_sound", "no flaw in {count} tool", "no flaw in {count} tools", count=number)
            clean = "tool_lint: " + clean
            return await _rated(kept, clean, context) if self.clarity else Verdict("pass", clean)
        flaws = msg_count("flaw_count", "{count} flaw", "{count} flaws", count=len(findings))
        rows = [f"{found.tool}: " + found.problem + f"  [{found.flaw}]" for found in findings]
        reason = lines(
            msg("tools_flawed", "tool_lint: {flaws} in the offered tools", flaws=flaws), *first_few(rows, 20)
        )
        return Verdict("fail", reason, data={"findings": [plain(found._asdict()) for found in findings]})


async def _rated(offers: list[list[dict[str, Any]]], clean: Sentence, context: CheckContext) -> Verdict:
    """A question holds nothing of the trial, so the judge's cache answers it for every trial after the first."""
    questions = {_question(tool, tools): tool["name"] for tools in offers for tool in tools}
    criteria = Criteria.plain(_CLEAR_ENOUGH)
    verdicts = await asyncio.gather(*(ask(criteria, {"text": question}, context) for question in questions))
    rated = list(zip(questions.values(), verdicts, strict=True))
    data = {
        "clarity": {name: (verdict.data or {}).get("score") for name, verdict in rated},
        "usage": sum_usage((verdict.data or {}).get("usage") for verdict in verdicts),
    }
    status = worst(verdict.status for verdict in verdicts)
    unclear = [f"{name}: " + verdict.sentence for name, verdict in rated if verdict.status == status]
    wanted = msg("wants_clarity", "tool_lint: each description is clear enough to choose by")
    return Verdict(status, clean if status == "pass" else explain(wanted, *unclear), data=data)


def _question(tool: dict[str, Any], offered: list[dict[str, Any]]) -> str:
    others = {other["name"]: other.get("description") for other in offered if other is not tool}
    return json.dumps({"tool": tool, "other_tools": others}, ensure_ascii=False, sort_keys=True)


def _findings(tools: list[dict[str, Any]], context: CheckContext) -> Iterator[_Lint]:
    for name, times in Counter(tool["name"] for tool in tools).items():
        if times > 1:
            said = msg("tool_offered_twice", "one request offers {count} tools of this name", count=times)
            yield _Lint(name, "duplicate", said)
    for tool in tools:
        if not _is_described(tool):
            yield _Lint(tool["name"], "description", msg("tool_undescribed", "it has no description"))
        contract = argument_contract(tool, context)
        if isinstance(contract, Sentence):
            yield _Lint(tool["name"], "schema", contract)
        else:
            schema = as_json_schema(tool.get("parameters") or {})
            yield from (_Lint(tool["name"], *flaw) for flaw in _flaws(schema, "", frozenset()))


def _is_described(part: dict[str, Any]) -> bool:
    return isinstance(part.get("description"), str) and bool(part["description"].strip())


def _flaws(schema: Any, path: str, defined_around: frozenset[str]) -> Iterator[tuple[str, Sentence]]:
    """`defined_around` are the properties of a schema that this one is an option of."""
    if not isinstance(schema, dict):
        return
    properties = schema.get("properties", {})
    options = [option for key in _COMBINED for option in schema.get(key, ()) if isinstance(option, dict)]
    defined = defined_around.union(properties, *(option.get("properties", ()) for option in options))
    if not any("$ref" in part for part in (schema, *options)) and isinstance(schema.get("required"), list):
        for name in schema["required"]:
            if name not in defined:
                said = msg("required_undefined", '"{name}" is required, but not defined', name=f"{path}{name}")
                yield "required", joined(". ", [said, did_you_mean(name, defined) or ""])
    for name, inner in properties.items():
        part = inner if isinstance(inner, dict) else {}
        if inner is not False and not part.keys() & _SAY_A_TYPE:
            yield "type", msg("parameter_untyped", '"{name}" has no type', name=path + name)
        if inner is not False and not _is_described(part) and "$ref" not in part:
            yield "parameter_description", msg("parameter_undescribed", '"{name}" has no description', name=path + name)
        yield from _flaws(part, f"{path}{name}.", frozenset())
    if schema.get("type") == "array" and not schema.get("items") and not schema.get("prefixItems"):
        yield "type", msg("items_untyped", 'the items of "{name}" have no type', name=path.rstrip("."))
    yield from _flaws(schema.get("items"), f"{path.rstrip('.')}[].", frozenset())
    for option in options:
        yield from _flaws(option, path, defined)
    for key in ("$defs", "definitions"):
        for name, inner in schema.get(key, {}).items():
            yield from _flaws(inner, f"{name}.", frozenset())
