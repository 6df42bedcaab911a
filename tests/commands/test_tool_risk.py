"""A finding is folded only on evidence that it costs nothing in this application."""

import json

import pytest

from support.suites import call

LOOP = """
import json, logging, uuid
import openai

client, logger, ROWS, SENT = openai.OpenAI(api_key="unused"), logging.getLogger(), {"7": {"log": []}}, []

def NAME(text):
    BODY

def charge(text):
    SENT.append(text)
    return "ok"

TOOLS = {"NAME": NAME, "charge": charge}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}

def agent(text):
    specs = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
    messages = [{"role": "user", "content": text}]
    while (message := client.chat.completions.create(model="m", messages=messages, tools=specs).choices[0].message).tool_calls:
        messages.append(message)
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content
"""
GRAPH = '''
import logging
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

logger, SENT = logging.getLogger(), []

def NAME(ARGUMENT: str) -> str:
    """A tool."""
    BODY

agent = create_agent(ChatOpenAI(model="gpt-4o-mini", api_key="unused"), tools=[NAME])
'''
SETS = 'ROWS["7"]["address"] = {"line": text}; return "ok"'
LOGS = 'logger.info("sent"); return "ok"'


@pytest.fixture
def resend(cli, write):
    def run(name, body, *others):
        write("desk.py", LOOP.replace("NAME", name).replace("BODY", body))
        tools = (name, *others)
        script = [*(call(tool, text="7") for tool in tools), "Hm."]
        suite = {
            "agent": "desk:agent",
            "tools": {tool: {"effect": "write"} for tool in tools},
            "stubs": [{"tool": tool, "returns": "ok"} for tool in tools],
            "cases": [{"input": "7", "script": script, "expect": [{"called": name}]}],
        }
        path = write("desk.tank.json", json.dumps(suite))
        return cli("race", path, "--only=resend", "--orders=4", "--json", "found.json")

    return run


@pytest.mark.parametrize(
    ("name", "body", "is_folded"),
    [
        ("move", SETS, True),
        ("transfer_to_human", LOGS, True),
        ("refund", SETS, False),
        ("transfer_to_account", LOGS, False),
        ("notify", LOGS, False),
        ("move", 'ROWS[str(uuid.uuid4())] = text; return "ok"', False),
        ("move", 'ROWS["n"] = ROWS["n"] + 1; return "ok"', False),
        ("move", 'ROWS["n"] += 1; return "ok"', False),
        ("move", f"SENT.append(text); {SETS}", False),
    ],
)
def test_resent_write_is_folded_only_if_its_code_is_idempotent(resend, name, body, is_folded):
    raced = resend(name, body)
    (finding,) = raced.json["findings"]
    assert (raced.exit_code, finding["default"], bool(finding["matters_if"])) == (1, is_folded, is_folded)


def test_idempotent_write_does_not_hide_the_charge_after_it(resend):
    assert [each["default"] for each in resend("move", SETS, "charge").json["findings"]] == [False]


def test_stored_search_says_what_would_make_a_folded_finding_matter(resend, cli):
    record = resend("move", SETS).json
    condition = record["findings"][0]["matters_if"]
    assert condition["code"] == "matters_if_not_idempotent"
    assert all(condition["reason"] in cli("report", record["run"], *flags).output for flags in ([], ["-v"]))


@pytest.mark.parametrize(("most", "kinds"), [(0, []), (5, ["duplicate_effect"])])
def test_write_that_fills_the_list_it_checks_is_not_resent(resend, most, kinds):
    body = f'if len(SENT) > {most}:\n        return "no"\n    SENT.append(text)\n    return "ok"'
    assert [each["kind"] for each in resend("move", body).json["findings"]] == kinds


@pytest.mark.parametrize(
    ("probe", "name", "argument", "body", "code"),
    [
        ("duplicate_call", "notify", "text", LOGS, "matters_if_tools_act"),
        ("duplicate_call", "notify", "text", 'SENT.append(text); return "ok"', None),
        ("duplicate_call", "notify", "text", "...", None),
        ("duplicate_call", "refund", "text", LOGS, None),
        ("truncated_args", "search", "query", "return str(SENT.count(query))", "matters_if_cut_id"),
        ("truncated_args", "search", "orderId", LOGS, None),
        ("truncated_args", "notify", "text", LOGS, None),
    ],
)
def test_costly_default_is_folded_only_where_no_tool_can_do_the_harm(cli, write, probe, name, argument, body, code):
    write("graph.py", GRAPH.replace("NAME", name).replace("ARGUMENT", argument).replace("BODY", body))
    audited = cli("audit", "graph:agent", f"--probe={probe}", "--json", "found.json")
    (finding,) = audited.json["findings"]
    assert (audited.exit_code, finding["default"]) == (1, bool(code))
    assert (finding["matters_if"] or {}).get("code") == code
