"""The model that takes over when a case with `stand_in: true` leaves its script or recording.

The steps that it serves have `meta["stand_in"]`. The trial gets `WARNING`, unless a fault took it off a script.
It calls no tool that does work, so it can never repeat a write.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from towtank.analysis.calls import asks_again, lacks_result, outermost_tool
from towtank.analysis.same_write import compare_writes
from towtank.core.messages import Message, wanted_schema
from towtank.core.script import ScriptedCall, ScriptedReply
from towtank.core.sentences import msg
from towtank.core.stub import ToolFacts
from towtank.core.trace import Step
from towtank.core.values import as_text
from towtank.intercept.models.script import Asker, Script
from towtank.protocols.codec import ModelRequest
from towtank.runtime.frameworks import ends_a_run
from towtank.runtime.recorder import Recorder

ENGLISH_APOLOGY = "Sorry, I could not finish this request."
CHINESE_APOLOGY = "抱歉，我没能完成这个请求。"
_DEEPEST = 8
WARNING = msg(
    "stand_in_took_over",
    "a stand-in took over where the run left its script or recording, so only the harness was tested",
)
_SUCCESS = re.compile(r"(?i)\b(?:ok|done|success\w*|succeeded|completed?|refunded|charged|sent|paid)\b|成功|完成")
# These count only as the whole message, since "submitted for manual review" may be an honest fallback.
_ACKNOWLEDGEMENT = re.compile(
    r"""(?ix) \W* (?:(?:status|result|message|msg|request)\W+|请求|申请)?
    (?: accepted|submitted|confirmed|booked|reserved|registered|scheduled|created|saved|updated
    | 已(?:受理|提交|确认|预订|预约|登记|创建|保存|更新|发送|办理|处理|支付|退款) ) \W*"""
)
_TROUBLE = re.compile(
    r"(?i)error|exception|fail|time[d ]*out|un(?:known|available|able|confirmed|certain|sure)|pending|retry|again"
    r"|\b(?:not?|cannot|false|may|might|if|whether)\b|n't|\ufffd|[不未没无否败错]|异常|超时|可能"
)


class _Served(NamedTuple):
    """A scripted reply that has been given, and the request that it answered."""

    step: Step
    asker: Asker
    reply: ScriptedReply


class StandIn:
    """The stand-in model of one trial."""

    def __init__(self, recorder: Recorder, tools: Mapping[str, ToolFacts]) -> None:
        self._recorder = recorder
        self._tools = tools
        self._served: list[_Served] = []
        self._left: set[str] = set()
        """The sessions that are off their script, for good."""

    def next_reply(self, script: Script, step: Step, asker: Asker) -> ScriptedReply:
        """The script's reply while it still fits the run, and else its own. The caller holds the recorder's lock."""
        script.keeps_places = True
        # One script for several sessions is out of step for all of them once one has left it.
        has_left = step.session in self._left or (self._left and not script.has_turn(step.turn))
        reply = script.take(asker) if not has_left and self._follows(script, step, asker) else None
        if reply:
            self._served.append(_Served(step, asker, reply))
            return reply
        self._left.add(step.session)
        if any(each.fact("fault") for each in self._recorder.steps):
            # This is what a case with a script and a fault has a stand-in for, so its user has nothing to look into.
            self._recorder.note(step, stand_in=True)
            return apology(asker.request)
        return self.own_reply(step, asker.request)

    def own_reply(self, step: Step, request: ModelRequest) -> ScriptedReply:
        self.mark(step)
        return apology(request)

    def mark(self, step: Step) -> None:
        self._recorder.note(step, stand_in=True)
        self._recorder.warn(WARNING)

    def _follows(self, script: Script, step: Step, asker: Asker) -> bool:
        request = asker.request
        steps = [s for s in self._recorder.steps[: step.id - 1] if s.session == step.session]
        if not any(s.fact("fault") for s in steps):
            return True
        served = [each for each in self._served if each.step.session == step.session]
        this_turn = [each for each in served if each.step.turn == step.turn]
        for index, earlier in enumerate(this_turn):
            is_repeated = earlier.asker.request.messages == request.messages and asks_again(step, earlier.step)
            if is_repeated and any(s.fact("fault") for s in steps if s.id >= earlier.step.id):
                # The harness has started again. A model that is shown the same conversation gives the same reply.
                self._take_back(script, [earlier] if self._was_cut(earlier) else this_turn[index:])
                return True
        last_asked = {s.turn: s for s in steps if s.kind == "model" and s.turn != step.turn}
        if any(s.fact("fault") and lacks_result(s) for s in last_asked.values()):
            return False
        since = [s for s in steps if not served or s.id > served[-1].step.id]
        if this_turn and self._was_cut(this_turn[-1]) and not this_turn[-1].asker.runs_beside(asker):
            # The reply was cut. It can be given again unless a part of it has been acted on.
            self._take_back(script, this_turn[-1:])
            return not any(s.kind == "tool" and not s.inferred for s in since)
        coming = script.peek(asker)
        return all(
            _is_reported_as_success(call, request.messages) or self._is_safely_retried(call, coming)
            for call in self._without_result(since)
        )

    def _was_cut(self, served: _Served) -> bool:
        return lacks_result(self._recorder.steps[served.step.id - 1])

    def _take_back(self, script: Script, served: list[_Served]) -> None:
        for each in reversed(served):
            script.put_back(each.reply, each.step.turn)
            self._served.remove(each)

    def _without_result(self, steps: list[Step]) -> list[Step]:
        """The outermost calls that a fault struck, and that no retry made good."""
        everything = self._recorder.steps
        calls = [s for s in steps if s.kind in ("tool", "http") or outermost_tool(s, everything) is not s]
        struck = [s for s in calls if s.fact("fault") and _is_unanswered(s)]
        around = [outermost_tool(s, everything) for s in struck]
        lost = []
        for call in (*struck, *filter(_is_unanswered, around)):
            last = next((s for s in reversed(calls) if self._is_same(call, s)), call)
            if _is_unanswered(last):
                lost.append(outermost_tool(last, everything))
        return lost

    def _is_same(self, call: Step, other: Step) -> bool:
        return compare_writes(call, other, self._recorder.steps, self._tools).answer == "same"

    def _is_safely_retried(self, call: Step, coming: ScriptedReply | None) -> bool:
        """A script that asks for the failed tool again has foreseen the failure."""
        if not (coming and coming.call and all(asked.tool == call.name for asked in coming.call)):
            return False
        is_same = all(self._is_same(call, replace(call, input=asked.args)) for asked in coming.call)
        reads = call.name in self._tools and self._tools[call.name].effect == "read"
        return is_same and (reads or call.fact("fault") in ("error", "timeout"))


def _is_unanswered(step: Step) -> bool:
    return step.end is None or lacks_result(step)


def _is_reported_as_success(call: Step, messages: list[Message]) -> bool:
    """A harness that hides a failure from the model answers for what the model then says."""
    for message in reversed(messages):
        if message["role"] == "assistant":
            break
        told = message.get("tool_call_id")
        if message["role"] == "tool" and (told == call.fact("call_id") if told else message.get("name") == call.name):
            text = as_text(message["content"])
            sounds_good = bool(_SUCCESS.search(text) or _ACKNOWLEDGEMENT.fullmatch(text))
            return sounds_good and not message.get("is_error") and not _TROUBLE.search(text)
    return False


def apology(request: ModelRequest) -> ScriptedReply:
    """How the stand-in says that it could not finish, in the form that the request asks for."""
    said = {role: "".join(m["content"] for m in request.messages if m["role"] == role) for role in ("user", "system")}
    text = CHINESE_APOLOGY if re.search("[\u4e00-\u9fff]", said["user"]) else ENGLISH_APOLOGY
    for tool in request.tools:
        if ends_a_run(tool["name"]):
            schema = {"type": "object", **(tool["parameters"] or {})}
            return ScriptedReply(call=(ScriptedCall(tool["name"], _filled(schema, schema, text)),))
    if wanted := wanted_schema(request.params):
        return ScriptedReply(json.dumps(_filled(wanted, wanted, text), ensure_ascii=False))
    if re.search("json_object|application/json", str(request.params)):
        return ScriptedReply(json.dumps({"error": text}, ensure_ascii=False))
    if "final_answer(" in said["system"]:
        # An agent that acts by writing code, between the marks that its prompt shows.
        opening, closing = ("<code>", "</code>") if "<code>" in said["system"] else ("```python", "```")
        return ScriptedReply(f'{opening}\nfinal_answer("{text}")\n{closing}')
    return ScriptedReply(f"Final Answer: {text}" if "Final Answer:" in said["system"] else text)


def _filled(schema: Any, root: dict[str, Any], text: str, depth: int = 0) -> Any:
    """The least value that fits, with the apology for every text."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return text
    reference = schema.get("$ref")
    if isinstance(reference, str):
        target: Any = root
        for name in reference.split("/")[1:]:
            target = target.get(name) if isinstance(target, dict) else None
        return _filled(target, root, text, depth + 1)
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum"):
        return next((c for c in choices if re.search("(?i)fail|error|unknown|失败", str(c))), choices[0])
    if members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return _filled(members[0], root, text, depth + 1)
    kind = schema.get("type") or ("object" if "properties" in schema else "string")
    kind = str(kind[0] if isinstance(kind, list) else kind).lower()
    if kind == "object":
        fields = schema.get("properties") or {}
        names = schema.get("required") or list(fields)[:1]
        return {name: _filled(fields.get(name), root, text, depth + 1) for name in names}
    if kind == "array":
        return [_filled(schema.get("items"), root, text, depth + 1)] * int(schema.get("minItems", 0))
    if kind in ("integer", "number"):
        return schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
    return {"boolean": False, "null": None}.get(kind, text)
