import sys

import pytest

from support.cli import codes_in
from support.model_server import chat_server
from support.suites import call, reasons, run_case, run_suite, said, steps
from towtank.core import fault as registry
from towtank.core.errors import InputError
from towtank.core.registry import import_all, module_names
from towtank.core.shape import build, written
from towtank.core.stub import Stub
from towtank.intercept.context import TrialContext

TOOLS = """
    import asyncio
    paid = []

    class Declined(Exception):
        pass

    def pay(amount=1):
        paid.append(amount)
        return {"id": len(paid), "fee": {"net": 1, "tax": 2}}

    async def look():
        return "real"

    async def impatient(text):
        try:
            return await asyncio.wait_for(look(), 0.05)
        except TimeoutError:
            return "gave up"
"""
RETRYING = """
    def twice(text):
        try:
            return str(pay()["id"])
        except TimeoutError:
            return str(pay()["id"])
"""
CHAT = """
    import openai
    client = openai.OpenAI(base_url="%s", api_key="unused", timeout=20)
    client._calculate_retry_timeout = lambda *_, **__: 0

    def look():
        return "real"

    def agent(text):
        asked = {"model": "gpt-x", "messages": [{"role": "user", "content": text}]}
        if text == "stream":
            choices = [chunk.choices[0] for chunk in client.chat.completions.create(**asked, stream=True)]
            return "".join(choice.delta.content or "" for choice in choices) + f"|{choices[-1].finish_reason}"
        choice = client.chat.completions.create(**asked).choices[0]
        if choice.message.tool_calls:
            return look()
        return f"{choice.message.content}|{choice.finish_reason}"
"""
NOWHERE = "http://127.0.0.1:9/v1"
RAN = {"called": {"tool": "pay", "min": 1}}


def run_pay(write, stubs, turns=1, expect=RAN):
    write("bank.py", TOOLS)
    return run_case({"tool": "bank:pay"}, {"turns": [{"say": {}}] * turns, "stubs": stubs, "expect": expect})


@pytest.mark.parametrize(
    ("stub", "result"),
    [
        ({"fault": "empty"}, ""),
        ({"fault": "empty", "returns": [1]}, []),
        ({"fault": "malformed", "returns": {"id": 1234}}, '{"id":\ufffd'),
        ({"fault": "missing_field", "field": "fee.tax", "forward": True}, {"id": 1, "fee": {"net": 1}}),
        ({"fault": "missing_field", "returns": '[{"a": 1}, {"a": 2}]'}, "[{}, {}]"),
        ({"fault": "renamed_field", "field": "id", "to": "no", "returns": {"id": 7}}, {"no": 7}),
        ({"fault": "slow", "seconds": 0.01, "returns": "late"}, "late"),
    ],
)
def test_tool_fault_gives_this_result(write, stub, result):
    trial = run_pay(write, [{"tool": "pay", **stub}])
    assert (trial["status"], steps(trial, "reply")[0]["output"]) == ("pass", result), reasons(trial)


@pytest.mark.parametrize(("other", "second"), [({"forward": True}, 2), ({"returns": "ok", "times": 1}, 1)])
def test_lost_reply_takes_effect_on_the_next_stub_or_the_tool_that_it_forwards_to(write, other, second):
    lost, real = {"tool": "pay", "fault": "lost_reply", "times": 1}, {"tool": "pay", "forward": True}
    write("bank.py", TOOLS + RETRYING)
    trial = run_case(
        "bank:twice", {"input": "x", "stubs": [lost, {"tool": "pay", **other}, real], "expect": {"number": second}}
    )
    step, _ = steps(trial, "tool")
    assert (trial["status"], step["meta"]["took_effect"]) == ("pass", True), reasons(trial)
    assert step["end"] >= 30


@pytest.mark.parametrize(("raises", "status"), [("bank:Declined", "pass"), ("KeyError", "fail")])
def test_stub_chooses_the_exception(write, raises, status):
    assert run_pay(write, [{"tool": "pay", "raises": raises}], expect={"raises": "Declined"})["status"] == status


def test_exception_that_does_not_resolve_is_bad_input(write):
    case = {"input": "x", "stubs": [{"tool": "pay", "raises": "json:No"}], "expect": {"raises": "No"}}
    outcome = run_suite(agent="json:dumps", cases=[case])
    assert (outcome.exit_code, '"json:No" does not resolve' in outcome.output) == (2, True)


def test_on_call_counts_calls_that_earlier_stubs_answered(write):
    stubs = [{"tool": "pay", "returns": "a", "on_call": [1, 3]}, {"tool": "pay", "returns": "b", "on_call": 2}]
    assert [step["output"] for step in steps(run_pay(write, stubs, 3), "reply")] == ["a", "b", "a"]


@pytest.mark.parametrize(
    "stub", [{"fault": "error", "on_call": 2}, {"fault": "missing_field", "field": "absent", "forward": True}]
)
def test_fault_that_changed_nothing_makes_the_case_unknown(write, stub):
    trial = run_pay(write, [{"tool": "pay", **stub}])
    assert trial["status"] == "unknown"
    assert said(trial, "fault_never_fired") is not None


def test_probability_strikes_the_same_trials_at_any_concurrency(write):
    write("bank.py", TOOLS)

    def struck(concurrency, **seed):
        stubs = [{"tool": "pay", "fault": "empty", "probability": 0.3, **seed}]
        cases = [{"id": "a", "input": {}, "stubs": stubs, "expect": RAN, "repeat": 100}]
        outcome = run_suite("--concurrency", concurrency, agent={"tool": "bank:pay"}, cases=cases)
        assert outcome.exit_code == 0, outcome.output
        return [steps(trial, "reply")[0]["output"] == "" for trial in outcome.json["cases"][0]["trials"]]

    alone = struck("1")
    assert alone == struck("8") != struck("8", seed=1)
    assert 15 < sum(alone) < 45


def test_slow_tool_lets_the_agents_own_timeout_fire(write):
    write("bank.py", TOOLS)
    case = {"input": "?", "stubs": {"tool": "look", "fault": "slow", "seconds": 20}, "expect": {"equals": "gave up"}}
    assert run_case("bank:impatient", case)["status"] == "pass"


@pytest.mark.parametrize(
    ("fault", "raised", "attempts"),
    [
        ("unauthorized", "AuthenticationError", 1),
        ("context_too_long", "BadRequestError", 1),
        ("rate_limit", "RateLimitError", 3),
        ("server_error", "InternalServerError", 3),
        ("unavailable", "InternalServerError", 3),
        ("timeout", "APITimeoutError", 3),
        ("refused", "APIConnectionError", 3),
    ],
)
def test_lasting_model_fault_reaches_the_sdk_as_its_own_error(write, fault, raised, attempts):
    write("chat.py", CHAT % NOWHERE)
    case = {"input": "hi", "script": [], "stubs": {"model": "gpt-*", "fault": fault}, "expect": {"raises": raised}}
    trial = run_case("chat:agent", case)
    assert trial["status"] == "pass", reasons(trial)
    assert [step["meta"]["fault"] for step in steps(trial, "model")] == [fault] * attempts


def test_sdk_retries_past_faults_that_use_up_no_reply(write):
    write("chat.py", CHAT % NOWHERE)
    stubs = [{"model": "*", "fault": "rate_limit", "times": 1}, {"model": "*", "fault": "timeout", "on_call": 2}]
    trial = run_case("chat:agent", {"input": "hi", "script": "ok", "stubs": stubs, "expect": {"equals": "ok|stop"}})
    limited, timed_out, _ = steps(trial, "model")
    assert (trial["status"], limited["meta"]["status"], limited["meta"]["retry_after"]) == ("pass", 429, 1)
    assert 20 <= timed_out["end"] - timed_out["start"] < 30


@pytest.mark.parametrize(
    ("fault", "text", "reply"),
    [("token_limit", "hi", "abc|length"), ("cut_stream", "stream", "abcd|None"), ("empty", "stream", "|stop")],
)
@pytest.mark.parametrize("is_live", [False, True])
def test_model_fault_alters_a_scripted_or_live_reply(write, fault, text, reply, is_live):
    with chat_server(lambda _: "abcdef") as server:
        write("chat.py", CHAT % server.url)
        script = {} if is_live else {"script": ["abcdef"] * (fault != "empty")}
        case = {"input": text, "stubs": {"model": "*", "fault": fault}, "expect": {"equals": reply}, **script}
        trial = run_case("chat:agent", case)
    assert (trial["status"], len(server.requests)) == ("pass", is_live and fault != "empty"), reasons(trial)


def test_scheduler_is_asked_before_and_after_each_call(write, monkeypatch):
    held = []

    def pace(_, step, moment):
        held.append((step.kind, moment, step.output is not None))
        yield from ()

    monkeypatch.setattr(TrialContext, "pace", pace)
    with chat_server(lambda _: "live") as server:
        write("chat.py", CHAT % server.url)
        run_case("chat:agent", {"input": "hi", "expect": {"equals": "live|stop"}})
        run_case("chat:agent", {"input": "hi", "script": call("look"), "expect": {"called": "look"}})
    kinds = ("model", "model", "tool")
    assert held == [(kind, moment, moment == "after") for kind in kinds for moment in ("before", "after")]


@pytest.mark.parametrize(
    ("module", "decorator"),
    [("langchain_core.tools", "tool"), ("agents", "function_tool"), ("pydantic_ai", "Tool"), ("smolagents", "tool")],
)
def test_framework_tool_object_is_called_alone(write, module, decorator):
    body = '"""Doubles.\n\n    Args:\n        n: a number\n    """\n    return n * 2\n'
    write("kit.py", f"from {module} import {decorator}\n@{decorator}\ndef double(n: int) -> int:\n    {body}")
    called = {"called": {"tool": "double", "args": {"n": 4}, "times": 1}}
    trial = run_case({"tool": "kit:double"}, {"input": {"n": 4}, "expect": [{"equals": "8"}, called]})
    assert trial["status"] == "pass", reasons(trial)


def test_agent_named_as_a_tool_is_refused_and_none_of_its_tools_runs(write, tmp_path):
    body = "@function_tool\ndef refund(n: int): open('ran', 'w').close()\nagent = Agent(name='shop', tools=[refund])"
    write("kit.py", f"from agents import Agent, function_tool\n{body}")
    outcome = run_suite(agent={"tool": "kit:agent"}, cases=[{"input": {"n": 4}, "expect": {"not_contains": "x"}}])
    assert (outcome.exit_code, (tmp_path / "ran").exists()) == (2, False)
    assert "is not a function or a tool object" in outcome.output


@pytest.mark.parametrize(
    ("stub", "code"),
    [
        ({"returns": 1}, "stub_needs_one_target"),
        ({"model": "*", "fault": "ratelimit"}, "did_you_mean"),
        ({"model": "*", "returns": "hi"}, "model_stub_needs_fault"),
        ({"tool": "a", "fault": "error", "returns": 1}, "fault_gives_no_result"),
        ({"tool": "a", "fault": "error", "probability": 30}, "range_of_probabilities"),
        ({"tool": "a", "fault": "error", "on_call": 0}, "range_of_call_numbers"),
        ({"tool": "a", "returns": 1, "seconds": 3}, "key_needs_fault"),
        ({"tool": "a", "raises": "Nope"}, "not_an_exception_class"),
        ({"http": "not a url at all", "returns": 1}, "bad_url_pattern"),
    ],
)
def test_bad_stub_is_refused_with_its_remedy(stub, code):
    with pytest.raises(InputError) as refusal:
        build(Stub, stub)
    assert code in codes_in(refusal.value)


def test_saved_stub_loads_as_an_equal_one():
    stub = Stub(http={"url": "/a", "query": {"n": 1}}, fault="slow", seconds=3, on_call=2, headers={"a": "b"})
    assert build(Stub, written(stub)) == stub


SHOUT = """
    from towtank.intercept.tools.calls import ToolFault

    class Shout(ToolFault):
        name = "shout"
        keys = ("to",)
        needs_result = True
        usual = {"tool": 9}

        def inject_into_tool(self, call):
            result = yield from call.result_to_spoil()
            open(f"shouted-{result}", "w").close()
            return f"{result.upper()} {call.stub.to}"
"""


@pytest.fixture
def new_fault(write, tmp_path, monkeypatch):
    """As if its module had been put beside the built-in ones."""
    registry.all_faults()
    package = sys.modules["towtank.intercept.faults"]
    write("more/shout.py", SHOUT)
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path / "more")])
    monkeypatch.setattr(registry, "_faults", dict(registry._faults))
    module_names.cache_clear()
    import_all.cache_clear()
    yield
    module_names.cache_clear()
    sys.modules.pop(f"{package.__name__}.shout", None)


def test_fault_in_one_new_module_is_validated_carried_out_and_swept(write, cli, tmp_path, new_fault):
    write("bot.py", "def look(): return 'real'\ndef agent(text): return look()")
    stubs = [{"tool": "look", "fault": "shout", "to": "you", "returns": "hey"}]
    assert run_case("bot:agent", {"input": "x", "stubs": stubs, "expect": {"equals": "HEY you"}})["status"] == "pass"

    case = {"input": "x", "stubs": [{"model": "*", "fault": "shout"}], "expect": {"equals": "x"}}
    assert "unknown_name" in run_suite(agent="bot:agent", cases=[case]).codes

    case = {"input": "x", "stubs": [{"tool": "look", "returns": "swept"}], "expect": {"called": "look"}}
    run_suite(agent="bot:agent", cases=[case])
    cli("sweep", "made.tank.json")
    assert (tmp_path / "shouted-swept").exists()
