import json
from pathlib import Path

import pytest
import yaml

from support import ROOT
from towtank.commands.init.draft import guess_facts
from towtank.commands.init.rendering import _flow
from towtank.files.yaml import read_yaml
from towtank.suite.loader import load_suite

FRAMEWORKS = ["adk", "anthropic", "autogen", "handoff", "langchain", "langgraph", "openai", "openai_agents"]


@pytest.fixture
def shop(write):
    return write("shop.py", (ROOT / "examples/shop/shop.py").read_bytes())


@pytest.mark.parametrize("name", [*FRAMEWORKS, "pydantic_ai", "smolagents"])
def test_suite_of_a_shared_agent_calls_each_tool_and_passes_with_none_run(name, cli, shared, ledger):
    made = cli("init", f"{shared(f'agents/shop_{name}.py')}:agent")
    assert made.exit_code == 0, made.output
    ran = cli("run", f"shop_{name}.tank.yaml")
    assert ran.exit_code == 0, ran.output
    assert len(ran.statuses) >= 3
    assert {"answers", "calls-query_logistics"} <= ran.statuses.keys()
    assert ledger() == []


def test_write_tool_is_marked_for_confirmation_and_race_starts_clean(cli, shop):
    assert "these change something: refund" in cli("init", "shop:agent").output
    assert not Path(".towtank").exists()
    assert "refund: {effect: write, idempotency_key: request_id}  # CONFIRM" in Path("shop.tank.yaml").read_text()
    raced = cli("race", "shop.tank.yaml", "-k", "refund", "--orders", 4)
    assert raced.exit_code == 0, raced.output


def test_suite_fails_once_the_agent_drops_tool_results(cli, shop, write):
    cli("init", "shop:agent")
    write("broken.py", shop.read_text().replace('"content": result}', '"content": ""}'))
    write("broken.tank.yaml", Path("shop.tank.yaml").read_text().replace("shop:agent", "broken:agent"))
    statuses = cli("run", "broken.tank.yaml").statuses
    assert (statuses["answers"], statuses["calls-refund"]) == ("pass", "fail")


def test_factory_input_and_file_name_are_kept(cli, shop, write):
    write("maker.py", "import shop\nmake = lambda: shop.agent")
    assert cli("init", "maker:make", "--factory", "--input", "你好: 在吗", "--emit", "t/a.tank.yaml").exit_code == 0
    assert {case.input for case in load_suite("t/a.tank.yaml").cases} == {"你好: 在吗"}
    assert Path("t/towtank.schema.json").exists()
    assert cli("run", "t").exit_code == 0


@pytest.mark.parametrize(
    ("prompt", "flags", "said", "reply"),
    [
        ("你是网店的客服，只回答订单问题。", (), "你好", "您好，请问有什么可以帮您？"),
        ("You serve the customers of 淘宝.", (), "Hello", "Hello, how can I help?"),
        ("You serve customers.", ("--input", "在吗"), "在吗", "您好，请问有什么可以帮您？"),
    ],
)
def test_cases_are_in_the_language_of_the_prompt_or_the_input(cli, shop, write, prompt, flags, said, reply):
    write("local.py", shop.read_text(encoding="utf-8") + f"\nSYSTEM_PROMPT = {prompt!r}")
    assert cli("init", "local:agent", *flags).exit_code == 0
    assert load_suite("local.tank.yaml").cases[0].input == said
    assert f'contains: "{reply}"' in Path("local.tank.yaml").read_text(encoding="utf-8")
    assert cli("run").exit_code == 0


def test_second_init_changes_nothing(cli, write):
    write("echo.py", "agent = lambda text: text")
    ignored = write(".gitignore", b"dist\r\nbuild")
    assert "asked no model" in cli("init", "echo:agent").output
    assert cli("run").exit_code == 0
    suite = write("echo.tank.yaml", "mine")
    again = cli("init", "echo:agent")
    assert (again.exit_code, suite.read_text()) == (2, "mine")
    assert cli("init", "echo:agent", "--emit", "b.tank.yaml").exit_code == 0
    assert ignored.read_bytes() == b"dist\r\nbuild\r\n.towtank/\r\n"


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ((), "init_needs_agent"),
        (("missing:agent",), "module_missing"),
        (("bad:agent",), "no_suite_written"),
        (("bad:agent", "--emit", "a.json"), "init_needs_yaml_name"),
        (("bad:agent", "--install-from", "a.whl"), "install_from_needs_ci"),
        (("ftp://127.0.0.1/",), "target_url_invalid"),
    ],
)
def test_bad_usage_writes_nothing(cli, write, args, code):
    write("bad.py", "agent = lambda text: 1 / 0")
    outcome = cli("init", *args)
    assert outcome.exit_code == 2
    assert code in outcome.codes
    assert {path.name for path in Path().iterdir()} <= {"bad.py", "__pycache__"}


@pytest.mark.parametrize(
    ("url", "written"),
    [
        ("http://127.0.0.1:1/chat", "${AGENT_URL:-http://127.0.0.1:1/chat}"),
        ("http://127.0.0.1:1/chat?key=secret", "${AGENT_URL}"),
    ],
)
def test_url_gives_a_suite_without_its_secret(cli, url, written):
    assert cli("init", url).exit_code == 0
    assert load_suite("agent.tank.yaml").agent.url == written


def test_schema_is_refreshed_only_where_towtank_wrote_it(cli, write):
    assert cli("init", "--schema").exit_code == 0
    path = Path("towtank.schema.json")
    fresh = json.loads(path.read_text())
    path.write_text(json.dumps({"$comment": fresh["$comment"]}))
    cli("init", "--schema")
    assert json.loads(path.read_text()) == fresh
    path.write_text("{}")
    assert (cli("init", "--schema").exit_code, path.read_text()) == (2, "{}")


def test_tool_reads_only_if_its_name_says_so():
    reads = ["getOrder", "crm.search_users", "get_refund_status", "查询物流"]
    writes = ["refund", "get_or_create_user", "update_list", "check_out", "forget", "取消查询"]
    assert [name for name in reads + writes if guess_facts(name, ()).effect == "read"] == reads


def test_awkward_values_read_back_the_same():
    value = {"a: b": ["no", "null", "012", "1e3", "x #y", "退款", "a\u2028b\x85", "", "a,b", 1.5, None, "-", "😀"]}
    assert read_yaml(f"key: {_flow(value)}", "")["key"] == value


TOOLS_INSIDE = '''
import json
from typing import TypedDict

import openai

class Visit(TypedDict):
    room: int

def agent(text):
    def book(day: str):
        """Books a visit.
This line reaches the margin."""
        return {"day": day, "ok": True}

    def slots(day: str) -> list[int]:
        return DIARY[day]

    def visit(day: str) -> "Visit":
        return DIARY[day]

    tools = {"book": book, "slots": slots, "visit": visit}
    schema = {"type": "object", "properties": {"day": {"enum": ["monday"]}}, "required": ["day"]}
    offer = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in tools]
    messages = [{"role": "user", "content": text}]
    while True:
        reply = openai.OpenAI().chat.completions.create(model="m", messages=messages, tools=offer).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
'''


def test_tools_defined_inside_the_agent_get_stubs_shaped_like_their_results(cli, write):
    write("clinic.py", TOOLS_INSIDE)
    assert cli("init", "clinic:agent", "--emit", "agent.tank.yaml").exit_code == 0
    stubs = yaml.safe_load(Path("agent.tank.yaml").read_text())["stubs"]
    results = {stub["tool"]: stub["returns"] for stub in stubs}
    assert results == {"book": {"day": "monday", "ok": True}, "slots": [12], "visit": {"room": 12}}
    assert cli("run").exit_code == 0
