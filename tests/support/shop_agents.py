"""What must hold for the shop assistant in a framework that the dev group lacks. A test file subclasses this."""

import pytest

from support.suites import call, run_case, run_suite, steps

# Those whose frameworks the dev group has.
SHARED_AGENTS = (
    "adk",
    "anthropic",
    "autogen",
    "handoff",
    "langchain",
    "langgraph",
    "openai",
    "openai_agents",
    "pydantic_ai",
    "smolagents",
)


class ShopAgent:
    package = module = ""
    holds_history = True
    """Whether towtank does, and not the agent."""
    final = staticmethod(lambda text: text)

    @pytest.fixture
    def source(self, shared):
        return shared(f"agents/more/{self.module}.py").read_bytes()

    @pytest.fixture(autouse=True)
    def shop(self, source, write, monkeypatch, tmp_path):
        # These are read once, as a framework is imported.
        monkeypatch.setenv("DASHSCOPE_API_KEY", "none")
        monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "cache"))
        monkeypatch.setenv("HAYSTACK_TELEMETRY_ENABLED", "False")
        monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        pytest.importorskip(self.package)
        write("shop.py", source)

    def test_init_gives_a_passing_case_for_each_tool_and_runs_none(self, cli, ledger):
        made = cli("init", "shop:agent")
        assert made.exit_code == 0, made.output
        ran = cli("run")
        assert set(ran.statuses.values()) == {"pass"}, ran.output
        called = {step["name"] for case in ran.json["cases"] for step in steps(case["trials"][0], "tool")}
        assert (called, ledger()) == ({"query_logistics", "refund"}, [])

    @pytest.mark.parametrize(("stream", "concurrency"), [(False, 1), (True, 3)])
    def test_each_trial_remembers_its_own_history_and_turns_only(self, stream, concurrency, ledger):
        cases = [
            {
                "history": [{"role": "user", "content": f"我是客户{n}"}, {"role": "assistant", "content": f"您好{n}"}],
                "turns": [f"订单号是{n}", "到哪了"],
                "script": [self.final(f"记下{n}"), call("query_logistics", order_id=str(n)), self.final(f"已发货{n}")],
                "stubs": [{"tool": "query_logistics", "returns": f"shipped {n}"}],
                "expect": [
                    {"equals": f"已发货{n}"},
                    {"calls": [{"tool": "query_logistics", "args": {"order_id": str(n)}, "exact": True}]},
                    {"sent": {"request": "last", "contains": [f"客户{n}", f"号是{n}", f"shipped {n}"]}},
                    {"sent": {"not_contains": [f"{word}{(n + d) % 3}" for word in ("客户", "号是") for d in (1, 2)]}},
                ],
            }
            for n in range(3)
        ]
        outcome = run_suite("--concurrency", concurrency, agent="shop:agent", stream=stream, cases=cases)
        assert (outcome.exit_code, ledger()) == (0, []), outcome.output
        last = steps(outcome.json["cases"][0]["trials"][0], "model")[-1]
        assert "您好0" in str(last["input"])
        assert sum(message["role"] == "system" for message in last["input"]["messages"]) <= 1
        assert last["meta"].get("stream") or not stream

    def test_max_context_tokens_drops_the_oldest_turn_where_towtank_holds_the_history(self):
        kept = {"contains": ["第二"], "not_contains": ["很长"]} if self.holds_history else {"contains": ["很长"]}
        case = {"turns": ["很长" * 400, "第二", "第三"], "script": [self.final("好")] * 3, "max_context_tokens": 400}
        assert run_case("shop:agent", case | {"expect": {"sent": {"request": "last", **kept}}})["status"] == "pass"

    def test_refused_model_request_fails_the_turn(self):
        stubs = [{"model": "*", "fault": "context_too_long"}]
        trial = run_case(
            "shop:agent", {"input": "在吗", "script": [], "stubs": stubs, "expect": {"not_contains": "在"}}
        )
        assert (trial["status"], bool(steps(trial, "model")[0]["error"])) == ("fail", True)
