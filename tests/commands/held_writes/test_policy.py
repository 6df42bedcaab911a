"""What lets a call be real, and what a user is told where it cannot be held back."""

import json
import os
from pathlib import Path

import pytest

from support.suites import call, reasons, run_case
from towtank.intercept.tools.finder import only_steers
from towtank.protocols.effects import asks_a_model, only_reads, tools_offered
from towtank.protocols.http import HttpRequest

COMMANDS = {
    "sweep": ("--fault", "empty", "--at", "tool"),
    "race": ("--orders", 4, "--only", "sessions"),
    "load": ("--duration", 0.1, "--concurrency", 2),
}
each_command = pytest.mark.parametrize("command", COMMANDS)
FORWARD = {"tool": "pay", "forward": True}


@each_command
@pytest.mark.parametrize(("keys", "flags"), [({"stubs": [FORWARD]}, ()), ({}, ("--real-writes",))])
def test_write_with_consent_runs_in_the_trials_but_never_on_a_made_up_order(cli, paid, suite, command, keys, flags):
    outcome = cli(command, suite("function", **keys), *COMMANDS[command], *flags, "--json", "out.json")
    assert (outcome.json["ran_for_real"], set(paid()), len(paid()) > 1) == (["pay"], {"123456"}, True), outcome.output


@each_command
def test_read_tool_runs_in_the_trials(cli, paid, suite, command):
    outcome = cli(command, suite("function", tools={"pay": {"effect": "read"}}), *COMMANDS[command])
    assert (len(paid()) > 1, "May run for real: pay" in outcome.output) == (True, True), outcome.output


def test_forward_for_a_tool_is_no_consent_for_a_request(cli, paid, suite):
    cli("race", suite("http", stubs=[FORWARD]), *COMMANDS["race"])
    assert paid().count("posted-123456") == 1 < paid().count("123456")


def test_forward_for_a_request_lets_it_go(cli, paid, suite):
    cli("race", suite("http", stubs=[{"http": "POST /payments", "forward": True}]), *COMMANDS["race"])
    assert paid().count("123456") == 1 < paid().count("posted-123456")


@each_command
def test_write_on_a_bare_socket_stops_the_command_unless_it_is_forwarded(cli, paid, suite, command):
    outcome = cli(command, suite("raw_http"))
    assert (outcome.exit_code, paid(), '{http: "POST /payments", forward: true}' in outcome.output) == (2, [], True)
    cli(command, suite("raw_http", stubs=[{"http": "POST /payments", "forward": True}]), *COMMANDS[command])
    assert paid().count("posted-123456") > 1


@each_command
@pytest.mark.parametrize("script", ["scripted", None])
def test_write_out_of_reach_stops_the_command_before_it_runs(cli, paid, suite, eager_model, command, script):
    outcome = cli(command, suite("out_of_reach", "wire", case={} if script else {"script": None}))
    assert (outcome.exit_code, paid(), eager_model.requests) == (2, [], [])
    assert {"tool_out_of_reach", "hold_by_function", "forward_tool"} <= outcome.codes


def test_line_that_the_refusal_names_lets_the_command_run(cli, paid, suite):
    outcome = cli("race", suite("out_of_reach", "wire", stubs=[{"tool": "wire", "forward": True}]), *COMMANDS["race"])
    assert (outcome.exit_code, set(paid())) == (0, {"123456"}), outcome.output


@each_command
def test_declared_write_that_cannot_be_found_stops_the_command(cli, write, suite, command):
    write("tills.py", "def wiping(text): open('wiped', 'w').close()")
    outcome = cli(command, suite("wiping", tools={"wipe": {"effect": "write"}}))
    assert (outcome.exit_code, Path("wiped").exists(), 'the tool "wipe"' in outcome.output) == (2, False, True)


@each_command
def test_service_whose_tools_cannot_be_seen_gets_no_request(cli, paid, suite, command):
    service = {"http": {"url": os.environ["TILL"], "body": {"order": "{{input}}"}}}
    outcome = cli(command, suite(service, case={"script": None}))
    assert (outcome.exit_code, paid(), "forward_every_tool" in outcome.codes) == (2, [], True), outcome.output


@each_command
def test_held_back_tool_still_returns_its_own_class(cli, paid, suite, command):
    outcome = cli(command, suite("typed", "issue"), *COMMANDS[command][: 4 * (command != "sweep")])
    assert ("no longer runs" in outcome.output, paid()) == (False, ["123456"]), outcome.output


def test_typed_stub_rebuilds_the_object_or_says_what_is_wrong(paid):
    def trial(returns):
        script = [call("issue", order_id="1"), "done"]
        stubs = [{"tool": "issue", "returns": returns, "typed": True}]
        return run_case(
            "tills:typed",
            {
                "input": "x",
                "script": script,
                "stubs": stubs,
                "expect": {"sent": {"request": "last", "contains": "R-9"}},
            },
        )

    assert trial({"$type": "dataclass", "class": "tills:Receipt", "value": {"number": "R-9"}})["status"] == "pass"
    assert "not in the form of a recording" in reasons(trial({"$type": "date"}))


@each_command
def test_replies_to_a_held_back_sub_agent_leave_the_script(cli, paid, suite, command):
    script = [call("consult", order_id="123456"), "The inner answer.", "It is paid."]
    outcome = cli(command, suite("nested", case={"script": script}), *COMMANDS[command])
    assert (outcome.exit_code, "no longer runs" in outcome.output) == (0, False), outcome.output


def test_race_says_what_a_held_back_tool_hides(cli, paid, suite):
    outcome = cli("race", suite("function"), *COMMANDS["race"])
    assert "a race inside pay" in outcome.output
    assert "{tool: pay, forward: true}" in outcome.output


def test_emitted_case_holds_writes_back_unless_they_were_allowed(cli, paid, suite):
    for flags, holds in (((), True), (("--real-writes",), False)):
        written = suite("function", tools={"pay": {"effect": "write"}})
        cli("race", written, "--only", "resend", "--orders", 4, "--emit", "found.tank.json", *flags)
        before = len(paid())
        assert set(cli("run", "found.tank.json").statuses.values()) == {"fail"}
        emitted = json.loads(Path("found.tank.json").read_text(encoding="utf-8"))
        assert (emitted.get("hold_writes", False), len(paid()) == before) == (holds, holds)


def test_suite_that_holds_writes_is_recorded_and_replayed_without_them(cli, paid, suite, eager_model):
    written = suite("http", case={"script": None}, hold_writes=True)
    for mode in ("record", "replay"):
        assert (cli("run", written, "--mode", mode).statuses, paid()) == ({"pays": "pass"}, [])


@pytest.mark.parametrize("fault", ["slow", "malformed", "lost_reply", "missing_field", "renamed_field"])
@pytest.mark.parametrize("target", [{"tool": "pay"}, {"http": "POST /payments"}])
def test_fault_does_not_run_a_write_for_its_result_unless_it_forwards(paid, fault, target):
    def trial(**more):
        stubs = [{**target, "fault": fault, **more, **({"seconds": 0} if fault == "slow" else {})}]
        case = {"input": "order 7", "script": [call("pay", order_id="7"), "done"], "stubs": stubs}
        return run_case("tills:http" if "http" in target else "tills:function", case | {"expect": {"contains": "done"}})

    refused = trial()
    assert (refused["status"], paid(), "forward: true" in reasons(refused)) == ("error", [], True)
    trial(forward=True)
    assert paid()[0] == ("posted-7" if "http" in target else "7")


@pytest.mark.parametrize(
    ("body", "steers"),
    [
        ("return SALES", True),
        (
            '"""Hands over."""\n    return Command(goto="sales", graph=Command.PARENT, update={"said": state["said"]})',
            True,
        ),
        ("return SALES.open()", False),
        ("state['owner'] = 'sales'", False),
        ("SALES.balance += 1", False),
        ("global SALES\n    SALES = None", False),
        ("return Command(goto=print('sales'))", False),
    ],
)
def test_own_handoff_steers_only_if_its_code_does_nothing_else(write, monkeypatch, tmp_path, body, steers):
    write("team.py", f"from langgraph.types import Command\nSALES = 1\ndef transfer_to_sales(state):\n    {body}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert only_steers("transfer_to_sales", __import__("team").transfer_to_sales) is steers


def post(path, body):
    return HttpRequest(
        "POST", f"https://shop.test{path}", {"content-type": "application/json"}, json.dumps(body).encode()
    )


@pytest.mark.parametrize(
    ("path", "body", "harmless"),
    [
        ("/graphql", {"query": "query Order { order(id: 1) { state } }"}, True),
        ("/graphql", {"query": "query A { a } mutation B { refund }", "operationName": "B"}, False),
        ("/orders/search", {"query": "{tea}"}, False),
        ("/mcp", {"jsonrpc": "2.0", "method": "tools/list"}, True),
        ("/rpc", {"jsonrpc": "2.0", "method": "eth_sendTransaction"}, False),
        ("/v1/embeddings", {"model": "m", "input": "tea"}, True),
        ("/tasks/7/completions", {"done": True}, False),
    ],
)
def test_post_is_harmless_only_by_its_protocol(path, body, harmless):
    assert (only_reads(post(path, body)) or asks_a_model(post(path, body))) is harmless


@pytest.mark.parametrize(
    ("body", "functions", "hosted"),
    [
        ({"toolConfig": {"tools": [{"toolSpec": {"name": "pay"}}]}}, ["pay"], []),
        ({"parameters": {"tools": [{"type": "function", "function": {"name": "pay"}}]}}, ["pay"], []),
        ({"tools": [{"functionDeclarations": [{"name": "pay"}], "googleSearch": {}}]}, ["pay"], ["googleSearch"]),
        ({"tools": [{"type": "namespace", "name": "till", "tools": [{"name": "pay"}]}]}, ["pay"], []),
        ({"tools": [{"type": "mcp", "server_label": "bank"}], "functions": [{"name": "pay"}]}, ["pay"], ["bank"]),
    ],
)
def test_tools_are_found_in_the_request_of_any_api(body, functions, hosted):
    assert tools_offered(post("/", body)) == (functions, hosted)


def test_notice_of_a_run_names_the_suite_whose_writes_are_held(cli, paid, suite):
    name = suite("function", hold_writes=True)
    assert f"{name}: writes are held back" in cli("run", name).output


def test_notice_says_how_to_let_a_tool_run_where_none_may(cli, paid, suite):
    assert "tools: {NAME: {effect: read}}" in cli("run", suite("function", hold_writes=True)).output


def test_notice_offers_no_way_to_let_a_tool_run_where_all_are_stubbed(cli, paid, suite):
    output = cli("run", suite("function", hold_writes=True, stubs=[{"tool": "*", "returns": "paid"}])).output
    assert "writes are held back" in output
    assert "effect: read" not in output
