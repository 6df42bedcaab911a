"""Large sweeps and races: what they try first, and that they say what they left out."""

import json
import os

import pytest

from support.suites import call
from towtank.commands.race import command as race_command
from towtank.commands.sweep import thinning

AGENT = """
    from towtank import ScriptedModel

    model, CURRENT = ScriptedModel(), {}

    def track(): ...
    def stock(): ...
    def price(): ...
    def refund(): ...

    def agent(text):
        messages = [{"role": "user", "content": text}]
        while True:
            try:
                messages.append(message := model(list(messages)))
            except Exception:
                return "Sorry, I could not finish."
            if not message.tool_calls:
                return CURRENT.get("text", message.content)
            name = message.tool_calls[0].function.name
            if name == "refund":
                CURRENT["text"] = text
            try:
                result = {"track": track, "stock": stock, "price": price, "refund": refund}[name]()
            except Exception:
                if name == "refund":
                    raise
                return "Sorry, I could not finish."
            messages.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result})
"""
TOOLS = ("track", "stock", "price", "refund")


@pytest.fixture
def search(write, cli):
    """Only the last case meets a bug."""
    write("desk.py", AGENT)
    cases = [
        {"id": tool, "input": f"Order {number}7319", "script": [call(tool), "ok"], "expect": {"called": tool}}
        for number, tool in enumerate(TOOLS, 11)
    ]
    stubs = [{"tool": tool, "returns": "done"} for tool in TOOLS]
    suite = write("s.tank.json", json.dumps({"agent": "desk:agent", "stubs": stubs, "cases": cases}))
    return lambda command, *flags: cli(command, suite, "--json", "out.json", "--accept", "gone", *flags).json


def ids(record):
    return [finding["id"] for finding in record["findings"]]


def test_thinned_sweep_finds_the_same_and_says_that_it_is_not_whole(search, monkeypatch):
    monkeypatch.setattr(thinning, "WHOLE_UP_TO", 10)
    thin, full = search("sweep"), search("sweep", "--full")
    assert ids(thin) == ids(full) != []
    assert thin["tried"] < full["tried"]
    assert (thin["cut_short"], thin["stale_accepted"]) == (True, [])
    assert (full["cut_short"], full["stale_accepted"]) == (False, ["gone"])


def test_race_that_is_cut_short_has_met_the_last_case(search):
    record = search("race", "--only", "sessions", "--max-orders", 7)
    assert (record["cut_short"], record["stale_accepted"]) == (True, [])
    assert 7 <= record["tried"] < 7 + race_command.FEW_ORDERS
    assert [finding["kind"] for finding in record["findings"]] == ["session_leak"]


def test_race_out_of_time_does_not_pass_on_nothing_and_full_has_no_limit(search, monkeypatch):
    monkeypatch.setattr(race_command, "CPU_SECONDS", -1)
    spent, full = search("race", "-k", "track"), search("race", "-k", "track", "--full")
    assert (spent["tried"], spent["passed"], spent["cut_short"]) == (0, False, True)
    assert (full["passed"], full["cut_short"]) == (True, False)


def test_order_that_runs_out_of_time_only_once_is_no_hang(write, cli):
    source = """
        import asyncio, os

        async def agent(text):
            os.environ["TURNS"] = turns = os.environ["TURNS"] + "x"
            await asyncio.sleep(60 if len(turns) == 4 else 0)
            return "ok"
    """
    write("stalls.py", source)
    suite = write("s.tank.yaml", "{agent: 'stalls:agent', cases: [{input: Hi, expect: {equals: ok}}]}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TURNS", "")
        outcome = cli("race", suite, "--only", "sessions", "--orders", 4, "--timeout", 1, "--json", "out.json")
        assert len(os.environ["TURNS"]) > 4
    assert ids(outcome.json) == []
