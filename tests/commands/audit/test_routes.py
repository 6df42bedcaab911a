import pytest

from towtank.commands.survey.routes import aim_at
from towtank.suite.loader import load_suite

AGENT = """
import json
from towtank import ScriptedModel

model = ScriptedModel()
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}

def track(order): ...
def refund(order): ...

TOOLS = {"track": track, "refund": refund}

def agent(text):
    messages = [{"role": "user", "content": text}]
    offer = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
    while (reply := model(messages, offer)).tool_calls:
        messages.append(reply)
        for call in reply.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
    return reply.content
"""


def asking_for(*fields):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in fields}}
    return {"tools": [], "params": {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}}


def test_reply_for_one_guardrail_is_aimed_at_a_field_that_the_other_lacks():
    relevance, safety = asking_for("reasoning", "is_relevant"), asking_for("reasoning", "is_safe")
    plain = {"tools": [], "params": {}}
    assert aim_at(safety, plain, [relevance, plain, safety]).schema == "is_safe"


@pytest.mark.parametrize("scripted", [["track"], ["track", "refund"]])
def test_emitted_case_does_not_ask_for_one_tool_and_call_another(audit, write, scripted):
    write("desk.py", AGENT)
    cases = "".join(
        f"- {{input: Please {name} it, script: [call: {{tool: {name}, args: {{order: a1}}}}, Done]}}\n"
        for name in scripted
    )
    setting = "agent: desk:agent\ntools: {refund: {effect: write}}\nexpect: {contains: Done}"
    suite = write("a.tank.yaml", f"{setting}\ncases:\n{cases}")
    audit(suite, "--emit", "found.tank.yaml", only=["tool_raises"])
    (case,) = load_suite("found.tank.yaml").cases
    assert case.script[0].call[0].tool == "refund"
    assert ("track" in case.input, "refund" in case.input) == (False, "refund" in scripted)
