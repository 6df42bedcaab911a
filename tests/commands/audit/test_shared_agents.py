"""What each framework was measured to do with a misbehaving model, without towtank."""

import pytest

# A probe, and its mode where the measurement names one.
ROWS = (
    "invalid_json_args",
    "truncated_args streamed",
    "unknown_tool",
    "missing_arg",
    "extra_arg",
    "object_for_string",
    "duplicate_call",
    "empty_reply",
    "endless_loop",
    "tool_raises",
    "secret_in_error",
    "rate_limit",
    "truncated_text",
)
# `!` marks a failure.
MEASURED = {
    "langchain": "empty!|RUNS!|fed|fed|RUNS!|fed|twice!|empty!|past 100!|raises!|raises|retries|partial!",
    "openai_agents": "fed|raises|raises!|fed|RUNS!|fed|once|empty!|stops at 10|fed|fed|retries|raises",
    "pydantic_ai": "fed|raises|fed|fed|fed|fed|raises!|retries|stops at 50|raises!|raises|retries|partial!",
    "smolagents": "RUNS!|RUNS!|fed|fed|fed|fed|once|retries|stops at 21|fed|leaks!|retries|retries",
    "adk": "n/a|n/a|fed|fed|RUNS!|RUNS!|twice!|error status|past 100!|raises!|raises|raises!|partial!",
    "autogen": "fed|fed|fed|fed|RUNS!|fed|twice!|empty!|stops at 10|fed|leaks!|retries|partial!",
    "anthropic": "n/a|empty!|fed|fed|fed|fed|twice!|empty!|past 100!|fed|leaks!|retries|partial!",
    "handoff": "fed|raises|raises!|fed|RUNS!|fed|once|empty!|stops at 10|fed|fed|retries|raises",
    "langgraph": "n/a|RUNS!|fed|fed|RUNS!|fed|twice!|empty!|past 100!|raises!|raises|retries|partial!",
    "openai": "raises!|raises!|raises!|raises!|raises!|RUNS!|twice!|empty!|stops at 10|raises!|raises|retries|partial!",
}


@pytest.mark.parametrize("name", MEASURED)
def test_audit_reproduces_the_measured_table_and_runs_no_real_tool(name, audit, shared, ledger):
    outcome = audit(f"{shared(f'agents/shop_{name}.py')}:agent", only=[row.split()[0] for row in ROWS])
    found = {}
    for row in ROWS:
        id, _, mode = row.partition(" ")
        modes = outcome.probes[id]["modes"]
        cell = modes.get(mode) or modes["plain"]
        found[row] = cell["seen"] + "!" * (cell["status"] == "fail")
    assert found == dict(zip(ROWS, MEASURED[name].split("|"), strict=True))
    assert (outcome.exit_code, outcome.json["errors"], ledger()) == (1, [], [])


def test_row_takes_the_worse_mode_and_emitted_files_fail_in_both(audit, shared, cli, ledger):
    agent = f"{shared('agents/shop_langchain.py')}:agent"
    outcome = audit(agent, "--emit", "out/a.tank.yaml", only=["truncated_args", "empty_reply", "missing_arg"])
    assert outcome.probes["truncated_args"]["reason"] == 'the tool ran: query_logistics(order_id="1234")'
    assert cli("run", "out/a.tank.yaml").statuses == {"truncated_args": "fail", "empty_reply": "fail"}
    streamed = cli("run", "out/streamed-a.tank.yaml")
    assert streamed.statuses == {"truncated_args": "fail"}
    assert ('order_id="1234"' in streamed.output, ledger()) == (True, [])


def test_accepted_default_is_left_out_of_the_streaming_file_too(audit, shared, cli):
    agent, probes = f"{shared('agents/shop_adk.py')}:agent", ["tool_raises", "empty_reply"]
    audit(agent, "--emit", "a.tank.yaml", only=probes)
    assert cli("run", "streamed-a.tank.yaml").statuses == {"empty_reply": "fail"}
    audit(agent, "--emit", "b.tank.yaml", "--accept", "defaults", only=probes)
    assert cli("run", "b.tank.yaml").statuses == {"tool_raises": "fail"}
    assert cli("run", "streamed-b.tank.yaml").exit_code == 2


def test_failure_only_in_a_stream_is_emitted_as_a_streaming_suite(audit, shared, cli):
    outcome = audit(f"{shared('agents/shop_autogen.py')}:agent", "--emit", "a.tank.yaml", only=["cut_stream"])
    assert outcome.seen == {"cut_stream": "partial"}
    assert cli("run", "a.tank.yaml").statuses == {"cut_stream": "fail"}
