import inspect
import sys
import textwrap
from pathlib import Path

import pytest

from support.suites import call, reasons, run_case, run_suite, said, steps

LOOP = """
import asyncio, functools, json, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from openai import OpenAI

client = OpenAI(base_url="https://api.deepseek.com/v1")
SPECS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]

def effect(order):
    Path("ran").write_text(order)
    return "real"

def loop(text, dispatch):
    messages = [{"role": "user", "content": text}]
    while True:
        message = client.chat.completions.create(model="m", messages=messages, tools=SPECS).choices[0].message
        if not message.tool_calls:
            return messages[-1]["content"]
        messages.append(message)
        for asked in message.tool_calls:
            try:
                result = dispatch(json.loads(asked.function.arguments))
            except Exception as error:
                result = f"{type(error).__name__}: {error}"
            messages.append({"role": "tool", "tool_call_id": asked.id, "content": result})
"""
PLAIN = "def refund(order): return effect(order)\n"
SHAPES = {
    "function": (PLAIN, "refund(**args)"),
    "async": ("async def refund(order): return effect(order)", "asyncio.run(refund(**args))"),
    "generator": ("def refund(order): yield effect(order)", "''.join(refund(**args))"),
    "async generator": (
        "async def refund(order): yield effect(order)\nasync def all_of(items): return ''.join([i async for i in items])",
        "asyncio.run(all_of(refund(**args)))",
    ),
    "closure": (
        "def make(do, b=1):\n def inner(order): return do(order) * b\n return inner\nTOOLS = {'refund': make(effect)}",
        "TOOLS['refund'](**args)",
    ),
    "lambda": ("table = {'refund': lambda order: effect(order)}", "table['refund'](**args)"),
    "partial": (
        "def work(do, order): return do(order)\ntable = {'refund': functools.partial(work, effect)}",
        "table['refund'](**args)",
    ),
    "decorated": (
        "def logged(f):\n @functools.wraps(f)\n def w(*a, **k): return f(*a, **k)\n return w\n@logged\n" + PLAIN,
        "refund(**args)",
    ),
    "method with super": (
        "class A:\n def go(self, order): return effect(order)\n"
        "class B(A):\n def refund(self, order, *, note=None): return super().go(order)\nshop = B()",
        "shop.refund(**args)",
    ),
    "class": (
        "class Refund:\n name = 'refund'\n description = 'd'\n def run(self, order): return effect(order)\nall = [Refund()]",
        "all[0].run(**args)",
    ),
    "one mapping": ("def refund(params): return effect(params['order'])", "refund(args)"),
    "keywords": ("def refund(**params): return effect(params['order'])", "refund(**args)"),
    "thread pool": (PLAIN + "pool = ThreadPoolExecutor(2)", "pool.submit(refund, **args).result()"),
}
CASE = {"input": "退款", "script": [call("refund", order="7"), "done"], "expect": {"calls": ["refund"]}}
STUBBED = CASE | {"stubs": [{"tool": "refund", "returns": "stubbed"}]}


def make_agent(write, tools, dispatch):
    write("bot.py", f"{LOOP}\n{textwrap.dedent(tools)}\ndef agent(text): return loop(text, lambda args: {dispatch})\n")
    return "bot:agent"


def reply(trial):
    return steps(trial, "reply")[-1]["output"]


@pytest.mark.parametrize("shape", SHAPES)
def test_stub_answers_in_place_of_the_tool_and_without_it_the_tool_runs(write, shape):
    agent = make_agent(write, *SHAPES[shape])
    stubbed = run_case(agent, STUBBED)
    assert (stubbed["status"], reply(stubbed), Path("ran").exists()) == ("pass", "stubbed", False)
    real = run_case(agent, CASE)
    assert (real["status"], reply(real), Path("ran").read_text()) == ("pass", "real", "7")
    for trial in (stubbed, real):
        (step,) = steps(trial, "tool")
        assert step["input"] == {"order": "7"}
        assert not step.get("inferred")


def test_tool_defined_inside_the_agent_is_stubbed(write):
    write(
        "bot.py",
        f"{LOOP}\ndef agent(text):\n def refund(order): return effect(order + text)\n return loop(text, lambda a: refund(**a))",
    )
    assert reply(run_case("bot:agent", STUBBED)) == "stubbed"
    assert not Path("ran").exists()


def test_tools_of_one_class_are_told_apart_by_their_name(write):
    tools = """
    class Tool:
        description = "d"
        def __init__(self, name): self.name = name
        def run(self, order): return self.name
    first, second = Tool("audit"), Tool("refund")
    """
    assert (
        reply(run_case(make_agent(write, tools, "first.run(**args) + second.run(**args)"), STUBBED)) == "auditstubbed"
    )


def test_hook_keeps_the_signature_and_is_removed_after_the_run(write):
    tools = "def refund(order, /, n=1, *more, flag=True, **rest):\n 'Gives money back.'\n return effect(order)"
    agent = make_agent(write, tools, "str(__import__('inspect').signature(refund)) + refund(args['order'])")
    assert reply(run_case(agent, STUBBED)) == "(order, /, n=1, *more, flag=True, **rest)stubbed"
    assert sys.modules["bot"].refund("8") == "real"
    assert "Gives money back" in inspect.getsource(sys.modules["bot"].refund)


@pytest.mark.parametrize(("fault", "seen"), [("error", "RuntimeError: refund failed"), ("timeout", "TimeoutError")])
def test_fault_is_raised_inside_the_tool(write, fault, seen):
    trial = run_case(make_agent(write, *SHAPES["function"]), CASE | {"stubs": [{"tool": "refund", "fault": fault}]})
    assert seen in reply(trial)
    assert not Path("ran").exists()


def test_fault_that_never_fires_makes_the_case_unknown(write):
    stubs = [{"tool": "refund", "args": {"order": "8"}, "fault": "error"}, *STUBBED["stubs"]]
    assert run_case(make_agent(write, *SHAPES["function"]), CASE | {"stubs": stubs})["status"] == "unknown"


def test_call_that_no_stub_matches_is_refused_unless_forwarded(write):
    agent = make_agent(write, *SHAPES["function"])
    stubs = [{"tool": "refund", "args": {"order": "8"}, "returns": "x"}]
    assert run_case(agent, CASE | {"stubs": stubs})["status"] == "error"
    assert not Path("ran").exists()
    assert reply(run_case(agent, CASE | {"stubs": [*stubs, {"tool": "refund", "forward": True}]})) == "real"


HIDDEN = ("def give_back(order): return effect(order)", "give_back(**args)")


def test_stubbed_tool_with_no_way_in_is_an_error_before_it_can_run(write):
    trial = run_case(make_agent(write, *HIDDEN), STUBBED)
    assert (trial["status"], Path("ran").exists()) == ("error", False)
    assert said(trial, "stubbed_tool_not_found") is not None


def test_at_names_the_function_that_cannot_be_found(write):
    trial = run_case(make_agent(write, *HIDDEN), STUBBED, tools={"refund": {"at": "bot:give_back"}})
    assert (trial["status"], reply(trial)) == ("pass", "stubbed")


def test_unhooked_tool_is_inferred_from_the_wire(write):
    (step,) = steps(run_case(make_agent(write, *HIDDEN), CASE), "tool")
    assert (step["inferred"], step["input"], step["output"]) == (True, {"order": "7"}, "real")


def test_misspelt_stub_is_never_a_pass(write):
    case = {"input": "hi", "script": ["hi"], "stubs": [{"tool": "refnud", "returns": 1}], "expect": {"calls": []}}
    trial = run_case(make_agent(write, *SHAPES["function"]), case)
    assert trial["status"] == "error"
    assert 'Did you mean "refund"?' in reasons(trial)


BARE_THREAD = (
    PLAIN
    + """
def aside(args):
    box = []
    def work():
        try: box.append(refund(**args))
        except Exception as error: box.append(str(error))
    thread = threading.Thread(target=work)
    thread.start(); thread.join()
    return box[0]
""",
    "aside(args)",
)


def test_stubbed_call_from_a_bare_thread_is_refused(write):
    trial = run_case(make_agent(write, *BARE_THREAD), STUBBED)
    assert (trial["status"], Path("ran").exists()) == ("error", False)


def test_unstubbed_call_from_a_bare_thread_cannot_pass_not_called(write):
    assert run_case(make_agent(write, *BARE_THREAD), CASE | {"expect": {"not_called": "refund"}})["status"] == "fail"


def test_thread_of_a_timed_out_trial_cannot_reach_the_tool_after_the_run(write):
    write(
        "bot.py",
        """
        import threading
        go, done, outcome = threading.Event(), threading.Event(), []
        def refund(): outcome.append("ran")
        def agent(text):
            go.wait()
            try: refund()
            except BaseException as error: outcome.append(type(error).__name__)
            done.set()
        """,
    )
    case = {"input": "x", "stubs": [{"tool": "refund", "returns": 1}], "expect": {"called": "refund"}}
    assert run_suite("--timeout", 0.05, agent="bot:agent", cases=[case]).exit_code == 1
    bot = sys.modules["bot"]
    bot.go.set()
    assert bot.done.wait(10)
    assert bot.outcome == ["TrialOver"]


def test_agent_that_shows_no_calls_leaves_not_called_unknown(write):
    write("bot.py", "def agent(text): return 'hi'")
    assert run_case("bot:agent", {"input": "x", "expect": {"not_called": "refund"}})["status"] == "unknown"


@pytest.mark.parametrize("shape", ["generator", "async generator"])
def test_generator_tool_yields_each_item_of_a_stubbed_list(write, shape):
    case = CASE | {"stubs": [{"tool": "refund", "returns": ["已", "退款"]}]}
    assert reply(run_case(make_agent(write, *SHAPES[shape]), case)) == "已退款"


def test_frozen_exception_of_a_tool_reaches_the_agent_as_it_is(write):
    frozen = "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass Declined(Exception): why: str\n"
    write(
        "bank.py",
        frozen + "def pay(): raise Declined('no')\ndef agent(text):\n try: pay()\n except Declined as e: return e.why",
    )
    trial = run_case("bank:agent", {"input": "x", "expect": [{"equals": "no"}, {"called": "pay"}]})
    assert trial["status"] == "pass"


@pytest.mark.parametrize(
    ("again", "second", "status"),
    [
        ("refund(**args)", {"order": "7"}, "fail"),
        ("refund(**args, parts=2)", {"order": "7", "parts": 2}, "unknown"),
        ("refund('8')", {"order": "8", "parts": 1}, "pass"),
    ],
)
def test_retry_by_the_agents_code_has_the_arguments_of_the_call_that_it_repeats(write, again, second, status):
    retrying = f"""
def refund(order, parts=1): return effect(order)
def dispatch(args):
    try:
        return refund(**args)
    except TimeoutError:
        return {again}
def agent(text): return loop(text, dispatch)
"""
    write("retrying.py", LOOP + retrying)
    case = {
        "id": "refunds",
        "input": "refund 7",
        "script": [call("refund", order="7"), "done"],
        "stubs": [{"tool": "refund", "fault": "lost_reply", "times": 1}, {"tool": "refund", "returns": "ok"}],
        "expect": [{"invariants": {"only": ["duplicate_effect"]}}],
    }
    outcome = run_suite(agent="retrying:agent", tools={"refund": {"effect": "write"}}, cases=[case])
    (trial,) = outcome.json["cases"][0]["trials"]
    assert [step["input"] for step in steps(trial, "tool")] == [{"order": "7"}, second]
    assert trial["status"] == status
