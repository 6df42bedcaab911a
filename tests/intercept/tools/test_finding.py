from pathlib import Path

import pytest

from support.suites import call, codes, run_case, steps

LOOP = """
import json, subprocess
from towtank import ScriptedModel

def work(*args):
    open("ledger", "w").close()
    return "real"

def agent(text):
    model, messages = ScriptedModel(), [{"role": "user", "content": text}]
    schema = {"type": "object", "required": ["label"]}
    specs = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in text.split()]
    while True:
        message = model.chat.completions.create(model="m", messages=messages, tools=specs).choices[0].message
        if not message.tool_calls:
            return messages[-1]["content"]
        asked = message.tool_calls[0]
        function = {"name": asked.function.name, "arguments": asked.function.arguments}
        messages.append({"role": "assistant", "tool_calls": [{"id": asked.id, "type": "function", "function": function}]})
        result = step(asked.function.name, json.loads(asked.function.arguments))
        messages.append({"role": "tool", "tool_call_id": asked.id, "content": result})
"""
CLASSES = """
class FindCrate:
    @staticmethod
    def invoke(data, label=None): return work()
class TransferToHumans:
    def __call__(self, label): return "done"
def step(name, args):
    return FindCrate.invoke(data={"crates": {"a": 1}}, **args) if name == "find_crate" else TransferToHumans()(**args)
"""
BY_NAME = """
def execute_tool(tool_name, tool_input):
    if tool_name in ("find_crate", "count"):
        return work()
    return "no such tool"
def step(name, args): return execute_tool(name, args)
"""
SHAPES = {
    "static method": CLASSES,
    "object": "class FindCrateTool:\n def run(self, label): return work()\nstep = lambda _, args: FindCrateTool().run(**args)",
    "name in a property": """
class Locator:
    @property
    def name(self):
        "What the model calls it."
        return "find_crate"
    def execute(self, label): return work()
def step(name, args): return Locator().execute(**args)""",
    "schema class": """
from pydantic import BaseModel
class FindCrate(BaseModel):
    label: str
    def execute(self): return work()
def step(name, args): return FindCrate(**args).execute()""",
    "dataclass that takes a connection": """
import dataclasses, sqlite3
@dataclasses.dataclass
class FindCrate:
    label: str
    def execute(self, db): return work()
def step(name, args): return FindCrate(**args).execute(sqlite3.connect(":memory:"))""",
    "dispatcher that names it": BY_NAME,
    "dispatcher of any name": "def call_tool(name, **given): return work()\nstep = lambda n, args: call_tool(n, **args)",
    "environment": """
class Shell:
    def execute(self, action, cwd=""): return _run(action.get("label"))
def _run(label): return subprocess.getoutput("touch ledger")
def step(name, args): return Shell().execute(args | {"id": "call_1"})""",
}
STUBS = [{"tool": "find_crate", "returns": "aisle 4"}]


@pytest.mark.parametrize("shape", SHAPES)
def test_tool_without_a_function_of_its_name_is_stubbed_with_its_own_arguments(write, shape):
    write("depot.py", LOOP + SHAPES[shape])
    case = {"input": "find_crate", "script": [call("find_crate", label="a"), "ok"], "expect": {"equals": "aisle 4"}}
    trial = run_case("depot:agent", case, stubs=STUBS)
    assert (trial["status"], Path("ledger").exists()) == ("pass", False)
    assert [(step["name"], step["input"]) for step in steps(trial, "tool")] == [("find_crate", {"label": "a"})]
    assert run_case("depot:agent", case | {"expect": {"called": "find_crate"}})["status"] == "pass"
    assert Path("ledger").exists()


def test_key_that_the_harness_adds_stands_beside_the_fields_of_a_schema_class(write):
    source = SHAPES["schema class"].replace("(self)", "(self, key)").replace("execute()", "execute(key='k')")
    write("depot.py", LOOP + source)
    case = {"input": "find_crate", "script": [call("find_crate", label="a"), "ok"], "expect": {"equals": "aisle 4"}}
    assert steps(run_case("depot:agent", case, stubs=STUBS), "tool")[0]["input"] == {"label": "a", "key": "k"}


def test_database_is_no_argument_of_a_call_that_has_none(write):
    write("depot.py", LOOP + CLASSES)
    case = {"input": "find_crate", "script": [call("find_crate"), "ok"], "expect": {"equals": "aisle 4"}}
    assert steps(run_case("depot:agent", case, stubs=STUBS), "tool")[0]["input"] == {}


def test_class_with_the_name_of_a_handoff_is_held_back_like_any_tool(write):
    write("depot.py", LOOP + CLASSES)
    case = {"input": "transfer_to_humans", "script": [call("transfer_to_humans", label="a"), "ok"]}
    trial = run_case("depot:agent", case | {"expect": {"equals": "held"}}, stubs=[{"tool": "*", "returns": "held"}])
    assert trial["status"] == "pass"


def test_dispatcher_keeps_its_tools_apart_and_answers_unknown_names_itself(write):
    write("depot.py", LOOP + BY_NAME)
    script = [call("count", label="a"), call("find_crate", label="b"), call("invented", label="c"), "ok"]
    case = {"input": "find_crate count", "script": script, "expect": {"equals": "no such tool"}}
    trial = run_case("depot:agent", case, stubs=STUBS)
    assert trial["status"] == "pass"
    assert [(s["name"], s["output"]) for s in steps(trial, "tool")] == [("count", "real"), ("find_crate", "aisle 4")]


LOOKALIKES = {
    "approval": "def handle_approval(name, args): return name\nstep = lambda *call: handle_approval(*call) and work()",
    "helper": """
def run_command(name, args): return work()
def step(wanted, given): return run_command("ls", given) if wanted == "find_crate" else None""",
    "unused": "def call_tool(name, args): return name\ndef step(wanted, given): return work()",
    "log, before work in memory": """
def call_tool(name, args): return name
def step(wanted, given):
    call_tool(wanted, given)
    import os; os.mkdir("ledger")  # No act that towtank watches.""",
    "check whose result is kept": """
def call_tool(name, args): return name
def step(wanted, given):
    is_allowed = call_tool(wanted, given)
    return work() if is_allowed else None""",
    "dispatcher of other tools": """
def call_tool(name, args): return name
def step(wanted, given): return work() if wanted.startswith("find") else call_tool(wanted, given)""",
}


@pytest.mark.parametrize("shape", LOOKALIKES)
def test_tool_does_not_run_for_real_past_a_function_that_looks_like_a_dispatcher(write, shape):
    write("depot.py", LOOP + LOOKALIKES[shape])
    case = {"input": "find_crate", "script": [call("find_crate", label="a"), "ok"], "expect": {"equals": "aisle 4"}}
    trial = run_case("depot:agent", case, stubs=STUBS)
    assert (trial["status"], Path("ledger").exists()) == ("error", False)
    assert "hold_by_function" in codes(trial)


def test_result_that_went_past_a_dispatcher_is_no_pass(write):
    route = "def step(wanted, given): return 'done' if wanted.startswith('find') else call_tool(wanted, given)"
    write("depot.py", f"{LOOP}def call_tool(name, args): return name\n{route}")
    case = {"input": "find_crate", "script": [call("find_crate", label="a"), "ok"], "expect": {"equals": "done"}}
    trial = run_case("depot:agent", case, stubs=STUBS)
    assert (trial["status"], "hook_stayed_silent" in codes(trial)) == ("unknown", True)


def test_audit_reaches_a_listed_write_behind_a_dispatcher(write, cli):
    write("depot.py", LOOP + SHAPES["environment"])
    cases = "cases: [{input: find_crate, expect: {called: find_crate}}]"
    write("depot.tank.yaml", f"agent: depot:agent\ntools: {{find_crate: {{effect: write}}}}\n{cases}")
    audited = cli("audit", "depot.tank.yaml", "--input=find_crate", "--probe=sound_call")
    assert (audited.exit_code, Path("ledger").exists()) == (0, False)
