"""The calls in a trace, and the stubs and scripts that repeat them."""

import re
from dataclasses import replace
from typing import Any

from towtank.analysis.calls import CALL_KINDS, tools_around
from towtank.core.matching.http import HttpPattern
from towtank.core.result import TrialResult
from towtank.core.script import ScriptedCall, ScriptedReply
from towtank.core.stub import DeclaredTools, Stub
from towtank.core.suite import Case, Turn
from towtank.core.trace import Step, Trace
from towtank.language.words import words_of_name
from towtank.protocols.effects import READING_METHODS

_READS = re.compile(
    r"\b(get|query|list|search|find|fetch|read|look ?up|retrieve|describe|show|view|count|compute|check"
    r"|calculate|calculator|think)\b"
    r"|查|搜索|获取|读取|检索|计算"
)
_WRITES = re.compile(
    r"(^|\b(and|or) )(create|add|update|set|delete|remove|cancel|send|pay|refund|charge"
    r"|book|write|save|submit|transfer)\b"
    r"|\bcheck (in|out)\b|^(创建|新增|更新|修改|删除|取消|发送|支付|提交)"
)


def trace_of(result: TrialResult) -> Trace:
    """Empty for a trial that ended before it had one."""
    return result.trace or Trace()


def calls_of(trace: Trace) -> list[Step]:
    return [step for step in trace.steps if step.kind in CALL_KINDS and not _is_mcp_traffic(step)]


def target_of(step: Step) -> str:
    """What a report calls the thing that was called. Models are one target, as a fault on "*" takes them all."""
    return "model" if step.kind == "model" else step.name


def stub_for(step: Step, **action: Any) -> Stub:
    """A stub that matches every call of this step's target."""
    if step.kind == "http":
        return Stub(http=HttpPattern(step.name), **action)
    return Stub(model="*", **action) if step.kind == "model" else Stub(step.name, **action)


def can_stub(step: Step, trace: Trace) -> bool:
    """Not so a tool that only the model's traffic, a span or the agent's own report showed."""
    return step.kind != "tool" or (step.name in trace.watched_tools and not step.inferred)


def has_fired(fault: Stub, trace: Trace) -> bool:
    return any(step.fact("fault") == fault.fault and fault.match.is_about(step) for step in trace.steps)


def effect_of(name: str, tools: DeclaredTools) -> str | None:
    return tools[name].effect if name in tools else None


def has_read_verb(name: str) -> bool:
    """A guess at a tool's effect."""
    return bool(_READS.search(words_of_name(name))) and not has_write_verb(name)


def has_write_verb(name: str) -> bool:
    return bool(_WRITES.search(words_of_name(name)))


def is_known_write(step: Step, trace: Trace, tools: DeclaredTools) -> bool:
    """Then a lost reply is worth trying. A request goes by its tool or its method."""
    if step.kind != "http":
        return step.kind == "tool" and effect_of(step.name, tools) == "write"
    effects = {effect_of(tool.name, tools) for tool in tools_around(step, trace.steps)}
    return step.name.partition(" ")[0] not in READING_METHODS and ("write" in effects or "read" not in effects)


def _is_mcp_traffic(step: Step) -> bool:
    """MCP tools are struck as tools. Their session's requests are not the agent's to retry."""
    if step.kind != "http" or not isinstance(step.input, dict):
        return False
    body = step.input.get("body")
    is_mcp_method = isinstance(body, dict) and str(body.get("method")).startswith(("initialize", "tools/"))
    return is_mcp_method or any(name.lower().startswith("mcp-") for name in step.input.get("headers") or ())


def with_user_pinned(case: Case, trace: Trace) -> Case:
    """A simulated user's words become written turns."""
    if not case.simulated_user:
        return case
    written = case.all_turns
    last = written[-1] if written else Turn("")
    said = [step.input for step in trace.of_kind("user") if step.turn > len(written)]
    more = (Turn(text, session=last.session, user=last.user, agent=last.agent) for text in said)
    return replace(case, input=None, turns=(*written, *more), simulated_user=None)


def with_model_pinned(case: Case, trace: Trace) -> Case:
    """The model's replies become the script."""
    if case.is_scripted or not trace.of_kind("model"):
        return case
    if case.graph is None:
        return replace(case, script=_script(trace))
    turns = (replace(turn, script=_script(trace.of_turn(number))) for number, turn in enumerate(case.turns, 1))
    return replace(case, turns=tuple(turns))


def _script(trace: Trace) -> tuple[ScriptedReply, ...]:
    # What a fault served is served again by the fault.
    answered = [step for step in trace.of_kind("model") if step.output and not step.error and step.served_by != "fault"]
    return tuple(map(scripted_reply, answered))


def scripted_reply(step: Step) -> ScriptedReply:
    calls = tuple(ScriptedCall(call["name"], call["args"]) for call in step.output.get("tool_calls") or ())
    text = step.output.get("text")
    return ScriptedReply((text or None) if calls else text or "", calls)
