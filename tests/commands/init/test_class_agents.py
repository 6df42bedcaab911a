"""An agent as it is often written: a class that holds its tools, and the current conversation in one attribute."""

from pathlib import Path

import pytest

CLINIC = """
import json
from openai import OpenAI

SPECS = [{"type": "function", "function": {"name": "book", "parameters": {
    "type": "object", "properties": {"doctor": {"type": "string"}}, "required": ["doctor"]}}}]

class Clinic:
    def __init__(self):
        self.client = OpenAI()

    def book(self, doctor):
        return "booked"

    def chat(self, text):
        self.current = [{"role": "user", "content": text}]
        while True:
            reply = self.client.chat.completions.create(model="m", messages=self.current, tools=SPECS)
            message = reply.choices[0].message
            self.current.append(message.model_dump(exclude_none=True))
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                try:
                    result = self.book(**json.loads(call.function.arguments))
                except Exception:
                    result = "failed"
                self.current.append({"role": "tool", "tool_call_id": call.id, "content": result})

bot = Clinic()
settings = {}
"""


@pytest.fixture(autouse=True)
def clinic(write):
    write("clinic.py", CLINIC)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["clinic:bot"], 'add ".chat"'),
        (["clinic:Clinic"], "--factory --method chat"),
        (["clinic:Clinic", "--factory"], "--factory --method chat"),
        (["clinic:settings"], "class dict. Name a function"),
        (["clinic:bot", "--method", "chat"], "module:object.chat"),
        (["clinic:Clinic", "--factory", "--method", "talk"], 'no method "talk"'),
    ],
)
def test_refusal_says_how_to_name_the_agent(cli, arguments, advice):
    refused = cli("init", *arguments)
    assert refused.exit_code == 2
    assert advice in " ".join(refused.output.split())


def test_class_and_method_serve_init_and_audit(cli):
    agent = ["clinic:Clinic", "--factory", "--method", "chat"]
    assert cli("init", *agent).exit_code == 0
    assert "{factory: {target: clinic:Clinic, method: chat}}" in Path("clinic.tank.yaml").read_text()
    assert cli("run", "clinic.tank.yaml").statuses == {"answers": "pass", "calls-book": "pass"}
    assert cli("audit", *agent, "--probe", "sound_call").exit_code == 0


def test_probes_do_not_spoil_each_other(cli):
    sound = ["sound_call", "parallel_calls", "invalid_json_args", "missing_arg", "extra_arg", "tool_raises"]
    audited = cli("audit", "clinic:bot.chat", *(f"--probe={name}" for name in [*sound, "endless_loop"]))
    assert "7 probes tried: 1 finding" in audited.output
    assert "past 100" in audited.output


def test_faults_are_not_blamed_for_mixed_sessions(cli):
    assert cli("init", "clinic:bot.chat").exit_code == 0
    swept = cli("sweep", "clinic.tank.yaml", "--at", "tool")
    assert swept.exit_code == 0, swept.output
    assert "skipped calls-book" not in swept.output


def test_result_is_known_by_its_own_text_and_not_by_an_argument_that_it_repeats(cli, write):
    returning = CLINIC.replace('return "booked"', 'return {"doctor": doctor, "state": "held"}')
    write("clinic.py", returning.replace('"content": result', '"content": json.dumps(result)'))
    assert cli("init", "clinic:Clinic", "--factory", "--method", "chat").exit_code == 0
    assert "sent: {request: last, contains: held}" in Path("clinic.tank.yaml").read_text()
