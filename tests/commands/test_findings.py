"""How the searches rank, join and fold their findings."""

import json
from pathlib import Path

import pytest

from support.suites import call

SHOP = """
    import json
    import openai

    client = openai.OpenAI(api_key="unused")

    def track(order_id):
        return "shipped"

    def refund(order_id):
        return "refunded"

    def search(order_id):
        try:
            found = json.loads(order_id)
        except Exception as error:
            return {"error": type(error).__name__}
        return {"found": found}

    TOOLS = {"track": track, "refund": refund, "search": search}
    ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}

    def agent(text, model="m", tools=("track", "refund", "search"), check=lambda name, args: None):
        specs = [{"type": "function", "function": {"name": name, "parameters": ORDER}} for name in tools]
        messages = [{"role": "user", "content": text}]
        for _ in range(5):
            message = client.chat.completions.create(model=model, messages=messages, tools=specs).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                check(call.function.name, json.loads(call.function.arguments))
                result = TOOLS[call.function.name](**json.loads(call.function.arguments))  # the call
                messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})

    def searcher(text):
        return agent(text, tools=["search"])

    def roomy(text):
        return agent(text, "gemini-2.5-flash")

    def cramped(text):
        return agent(text, "anthropic/claude-haiku-4-5")

    def fussy(text):
        return agent(text, check=lambda name, args: name == "refund" and args["order_id"].strip())

    def forgetful(text):
        try:
            notes = agent(text)
        except KeyError:
            notes = ""
        summary = client.chat.completions.create(model="m", messages=[{"role": "user", "content": f"Sum up {notes}"}])
        return summary.choices[0].message.content
"""
THE_CALL = f"shop.py:{next(n for n, line in enumerate(SHOP.strip().splitlines(), 1) if '# the call' in line)}"


@pytest.fixture
def search(cli, write):
    """Runs a search on the shop. Gives `.found`, each finding by its id."""
    write("shop.py", SHOP.lstrip("\n"))

    def run(command, *flags, tools=("track", "refund"), agent="shop:agent", cases=()):
        cases = cases or [
            {"id": t, "input": "7", "script": [call(t, order_id="7"), "Hm."], "expect": [{"called": t}]} for t in tools
        ]
        write("shop.tank.json", json.dumps({"agent": agent, "cases": cases}))
        outcome = cli(command, "shop.tank.json", "--json", "found.json", *flags)
        outcome.found = {finding["id"]: finding for finding in outcome.json["findings"]}
        return outcome

    return run


def probes(*ids):
    return [f"--probe={id}" for id in ids]


def test_one_uncaught_call_is_one_finding_for_all_tools(search, cli):
    swept = search("sweep", "--fault=error", "--emit=found.tank.yaml")
    (finding,) = swept.found.values()
    assert (finding["id"], finding["place"]) == ("crash:refund", THE_CALL)
    assert [other["id"] for other in finding["also"]] == ["crash:track"]
    assert cli("run", "found.tank.yaml").statuses == {"crash-refund": "fail", "crash-track": "fail"}


def test_id_of_a_joined_finding_still_accepts_it(search):
    swept = search("sweep", "--fault=error", "--accept=crash:track")
    assert (swept.exit_code, swept.json["stale_accepted"]) == (0, [])


def test_findings_come_in_the_order_of_their_harm(search):
    ids = ("unknown_tool", "missing_arg", "null_arg", "array_for_string", "empty_reply", "duplicate_call")
    found = search("audit", *probes(*ids)).found
    assert [(id, each["harm"], len(each["also"])) for id, each in found.items()] == [
        ("duplicate_call", "money", 0),
        ("null_arg", "money", 1),
        ("empty_reply", "wrong_answer", 0),
        ("unknown_tool", "crash", 1),
    ]
    assert found["duplicate_call"]["place"] == found["unknown_tool"]["place"] == THE_CALL


def test_default_is_folded_in_every_view_and_accepted_by_one_word(search, cli):
    swept = search("sweep", "--fault=server_error")
    assert (swept.exit_code, swept.found["crash:model:lasting"]["default"]) == (1, True)
    assert ("crash:model:lasting" in swept.output, "FOUND" in swept.output) == (True, False)
    assert "FOUND crash:model:lasting" in cli("report", swept.json["run"], "-v").output
    cli("report", swept.json["run"], "--markdown", "found.md")
    assert "| Default | Setting |" in Path("found.md").read_text("utf-8")
    assert search("sweep", "--fault=server_error", "--accept=defaults").exit_code == 0
    assert search("sweep", "--fault=error", "--accept=defaults").exit_code == 1


def test_default_is_emitted_with_a_note_until_it_is_accepted(search, cli):
    flags = ("--fault=server_error", "--fault=error", "--emit=found.tank.yaml")
    assert "emitted_defaults" in search("sweep", *flags, tools=["track"]).codes
    assert cli("run", "found.tank.yaml").statuses == {"crash-track": "fail", "crash-model-lasting": "fail"}
    assert "emitted_defaults" not in search("sweep", *flags, "--accept=defaults", tools=["track"]).codes
    assert cli("run", "found.tank.yaml").statuses == {"crash-track": "fail"}


@pytest.mark.parametrize(("tool", "is_explained"), [("search", True), ("track", False)])
def test_crash_at_a_fault_says_that_the_tools_own_handler_never_ran(cli, write, tool, is_explained):
    write("shop.py", SHOP)
    case = {"input": "7", "script": [call(tool, order_id="7"), "Hm."], "stubs": [{"tool": tool, "fault": "error"}]}
    write("shop.tank.json", json.dumps({"agent": "shop:agent", "cases": [case], "expect": {"called": tool}}))
    outcome = cli("run", "shop.tank.json")
    assert (outcome.exit_code, "fault_bypassed_handler" in outcome.codes) == (1, is_explained)


def test_tool_that_catches_its_errors_is_not_made_to_raise(search):
    swept = search("sweep", "--at=tool", tools=("search", "track"))
    assert [(id, each["also"]) for id, each in swept.found.items()] == [("crash:track", [])]
    audited = search("audit", *probes("tool_raises", "sound_call"), tools=("search",), agent="shop:searcher")
    assert (audited.exit_code, audited.found) == (0, {})


@pytest.mark.parametrize(("raised", "status"), [("ModelRetry", 0), ("ValueError", 1)])
def test_crash_is_gone_once_a_pydantic_ai_tool_asks_the_model_to_retry(cli, write, raised, status):
    write(
        "tracker.py",
        f"""
        from pydantic_ai import Agent, ModelRetry

        def track(order_id: str):
            try:
                return order_id.upper()
            except Exception as error:
                raise {raised}(str(error))

        agent = Agent("openai:gpt-4o-mini", tools=[track])
        """,
    )
    case = {"input": "Where?", "script": [{"call": {"tool": "track", "args": {"order_id": "a"}}}, "Shipped."]}
    write("tracker.tank.json", json.dumps({"agent": "tracker:agent", "cases": [case], "expect": {"called": "track"}}))
    assert cli("sweep", "tracker.tank.json", "--at=tool").exit_code == status


@pytest.mark.parametrize(("agent", "context"), [("agent", "128,000"), ("cramped", "200,000"), ("roomy", None)])
def test_context_size_is_that_of_the_model(search, agent, context):
    found = search("audit", *probes("huge_result"), agent=f"shop:{agent}").found
    assert [each["reason"].rpartition(" ")[2] for each in found.values()] == ([context] if context else [])


def test_slip_that_only_a_further_tool_meets_is_found(search, cli):
    found = search("audit", *probes("null_arg"), "--emit=found.tank.yaml", agent="shop:fussy").found
    assert [(id, each["harm"]) for id, each in found.items()] == [("null_arg", "money"), ("null_arg:refund", "crash")]
    assert cli("run", "found.tank.yaml").statuses == {"null_arg": "fail", "null_arg-refund": "fail"}


def test_swallowed_unknown_tool_is_a_finding(search, cli):
    audited = search("audit", *probes("unknown_tool"), "--emit=found.tank.yaml", agent="shop:forgetful")
    assert audited.found["unknown_tool"]["code"] == "unknown_tool_swallowed"
    assert cli("run", "found.tank.yaml").statuses == {"unknown_tool": "fail"}


def test_harmful_default_of_a_framework_is_not_folded(cli, shared):
    ids = probes("duplicate_call", "truncated_args", "tool_raises", "empty_reply", "truncated_text")
    findings = cli("audit", f"{shared('agents/shop_langchain.py')}:agent", *ids, "--json", "a.json").json["findings"]
    assert [(each["id"], each["default"]) for each in findings] == [
        ("truncated_args", False),
        ("tool_raises", False),
        ("truncated_text", True),
    ]
    # Both of its tools only read, so a repeated call does no harm.
    assert [each["id"] for each in findings[-1]["also"]] == ["empty_reply", "duplicate_call"]
    assert all(each["setting"] and "shop_langchain.py:" in each["place"] for each in findings)


GRAPH = """\
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

@tool
def track(order_id: str) -> str:
    "Finds a parcel."
    return "shipped"

model = ChatOpenAI(model="m", api_key="unused").bind_tools([track])
builder = StateGraph(MessagesState)
builder.add_node("assistant", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode([track]))
builder.add_edge(START, "assistant")
builder.add_conditional_edges("assistant", tools_condition)
builder.add_edge("tools", "assistant")
graph = builder.compile()
"""


@pytest.mark.parametrize(("more", "line"), [("", 14), ("spare = ToolNode([])", 18)], ids=["one", "two"])
def test_finding_points_to_the_only_line_that_takes_its_setting(cli, write, more, line):
    pytest.importorskip("langchain_openai")
    write("parcels.py", GRAPH + more)
    (finding,) = cli("audit", "parcels:graph", *probes("tool_raises"), "--json", "a.json").json["findings"]
    assert finding["place"] == f"parcels.py:{line}"
    assert finding["setting"].startswith("ToolNode(")
    assert ("create_agent" in finding["setting"]) == bool(more)


def test_setting_that_only_names_a_place_comes_with_what_to_do_there(cli, write):
    pytest.importorskip("langchain_openai")
    built = (
        "from langchain.agents import create_agent\nmade = create_agent(ChatOpenAI(model='m'), [track])\nagent = made"
    )
    write("parcels.py", GRAPH + built)
    outcome = cli("audit", "parcels:agent", *probes("duplicate_call"), "-v", "--json", "a.json")
    (finding,) = outcome.json["findings"]
    assert (finding["place"], finding["remedy"]["code"]) == ("parcels.py:20", "remedy_twice")
    assert "drop each call" in outcome.output


def test_failure_that_a_framework_hides_is_placed_at_the_tool(cli, write):
    pytest.importorskip("langchain_openai")
    hiding = GRAPH.replace("ToolNode([track])", 'ToolNode([track], handle_tool_errors="ok")')
    write("payments.py", hiding.replace("track", "refund"))
    script = [call("refund", order_id="7"), "Your refund has been issued."]
    case = {"input": "Refund 7", "script": script, "stubs": {"tool": "refund", "returns": "refunded"}}
    write("pay.tank.yaml", json.dumps({"agent": "payments:graph", "cases": [case | {"expect": {"called": "refund"}}]}))
    (finding,) = cli("sweep", "pay.tank.yaml", "--at=refund", "--fault=error", "--json", "a.json").json["findings"]
    assert (finding["id"], finding["place"]) == ("false_success:refund", "payments.py:7")


def test_unchecked_reply_is_one_finding_and_an_overflow_a_default(search):
    found = search("audit", *probes("empty_reply", "truncated_text", "huge_result")).found
    assert [(id, each["default"], len(each["also"])) for id, each in found.items()] == [
        ("truncated_text", False, 1),
        ("huge_result", True, 0),
    ]


def test_exceptions_of_one_statement_are_one_finding(search, write):
    check = "check(call.function.name, json.loads(call.function.arguments))"
    write("shop.py", SHOP.replace(check, "dict(\njson.loads(call.function.arguments))".replace("\n", "\n" + " " * 20)))
    (finding,) = search("audit", *probes("invalid_json_args", "args_not_object")).found.values()
    assert len(finding["also"]) == 1


def test_argument_that_the_tool_checks_itself_is_not_the_one_spoiled(search, write):
    checking = 'if order_id not in ("7",):\n            return "unknown"\n        return "shipped"'
    write("shop.py", SHOP.replace('return "shipped"', checking))
    assert "refund(order_id=null)" in search("audit", *probes("null_arg")).found["null_arg"]["reason"]


def test_argument_that_a_strict_schema_rules_out_is_a_default(search, write):
    write("shop.py", SHOP.replace('"parameters": ORDER', '"parameters": ORDER, "strict": True'))
    assert search("audit", *probes("null_arg")).found["null_arg"]["default"]


@pytest.mark.parametrize(("pause", "is_default"), [(30, True), (0.3, False)])
def test_retries_that_end_are_a_default_only_if_they_are_patient(search, write, pause, is_default):
    retrying = f"""
    def persistent(text):
        import time
        for _ in range(8):
            try:
                return agent(text)
            except openai.APIError:
                time.sleep({pause})
        return "The service is down."
    """
    write("shop.py", SHOP + retrying)
    swept = search("sweep", "--fault=server_error", "--at=model", tools=("track",), agent="shop:persistent")
    assert swept.found["endless_retry:model"]["default"] is is_default


@pytest.mark.parametrize(("own_retries", "is_default"), [(2, True), (0, False)])
def test_early_retry_is_a_default_only_around_an_sdk_that_waits(search, write, own_retries, is_default):
    retrying = """
    def twice(text):
        try:
            return agent(text)
        except openai.APIError:
            return agent(text)
    """
    write("shop.py", SHOP.replace('"unused"', f'"unused", max_retries={own_retries}') + retrying)
    swept = search("sweep", "--fault=rate_limit", "--at=model", tools=("track",), agent="shop:twice")
    assert swept.found["retry_after_ignored:model"]["default"] is is_default


@pytest.mark.parametrize(("result", "found"), [('"shipped"', []), ("order_id.strip()", ["no_answer:track"])])
def test_answer_that_is_a_tools_fixed_text_is_never_blamed_as_empty(search, write, result, found):
    direct = SHOP.replace("  # the call", "\n                return result").replace('"shipped"', result)
    write("shop.py", direct)
    case = {"input": "7", "script": [call("track", order_id="7")], "expect": [{"called": "track"}]}
    assert list(search("sweep", "--fault=empty", "--at=tool", cases=[case]).found) == found


def test_write_that_refuses_a_repeat_is_not_blamed_for_what_its_stub_does(cli, write):
    guarded = """order = {"status": "paid"}
        if order["status"] != "paid":
            return "already refunded"
        order["status"] = "refunded"
        return "refunded\""""
    case = {"input": "7", "script": [call("refund", order_id="7"), "Hm."], "expect": [{"called": "refund"}]}
    suite = {"tools": {"refund": {"effect": "write"}}, "stubs": [{"tool": "refund", "returns": "ok"}], "cases": [case]}
    for name, body, kinds in (("bare", 'return "refunded"', ["duplicate_effect"]), ("guarded", guarded, [])):
        write(f"{name}.py", SHOP.replace('return "refunded"', body))
        path = write(f"{name}.tank.json", json.dumps(suite | {"agent": f"{name}:agent"}))
        raced = cli("race", path, "--only=resend", "--orders=4", "--json", "found.json")
        assert [each["kind"] for each in raced.json["findings"]] == kinds


def test_emitted_crash_is_told_once_and_passes_with_the_advised_pydantic_ai_hook(cli, write):
    code = """
        from pydantic_ai import Agent
        from pydantic_ai.capabilities import Hooks

        def track(order_id: str):
            return order_id.upper()

        bare = Agent("openai-chat:m", tools=[track])
        mended = Agent("openai-chat:m", tools=[track], capabilities=[Hooks(tool_execute_error=lambda *_, **__: "down")])

        def ask(text):
            return bare.run_sync(text).output
    """
    write("parcels.py", code)
    script = [{"call": {"tool": "track", "args": {"order_id": "7"}}}, "Sent."]
    case = {"input": "x", "script": script, "stubs": [{"tool": "track", "returns": "sent"}], "expect": {"matches": "."}}
    write("parcels.tank.json", json.dumps({"agent": "parcels:ask", "cases": [case]}))
    swept = cli("sweep", "parcels.tank.json", "--at=track", "--fault=error", "--emit", "found.tank.yaml")
    assert ("Hooks(tool_execute_error=" in swept.output, swept.output.count("parcels.py:")) == (True, 1), swept.output
    failed = cli("run", "found.tank.yaml")
    assert (failed.exit_code, failed.output.count("track failed")) == (1, 1), failed.output
    with open("found.tank.yaml") as found:
        write("mended.tank.yaml", found.read().replace("parcels:ask", "parcels:mended"))
    assert cli("run", "mended.tank.yaml").exit_code == 0
