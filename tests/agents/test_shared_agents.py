import pytest

from support.suites import call, own_order_cases, run_case, run_suite, steps

AGENTS = ["shop_openai", "shop_langchain"]


@pytest.fixture(params=AGENTS)
def agent(request, shared):
    return f"{shared(f'agents/{request.param}.py')}:agent"


def test_fifty_concurrent_cases_each_get_their_own_script_and_stub(agent, ledger):
    outcome = run_suite("--concurrency", 50, agent=agent, cases=own_order_cases(50))
    assert outcome.json["summary"]["pass"] == 50, outcome.output
    assert ledger() == []


def test_unstubbed_tool_really_runs_and_is_recorded(agent, ledger):
    case = {"input": "余额", "script": [call("query_balance", user_id="U1"), "128.5"], "expect": {"number": 128.5}}
    (step,) = steps(run_case(agent, case), "tool")
    assert (step["input"], step["output"]) == ({"user_id": "U1"}, "User U1 has a balance of 128.5 yuan")
    assert ledger() == ["query_balance U1"]
