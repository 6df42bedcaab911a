"""A tool that must not run is not handed to a Celery or Ray worker."""

import json
import textwrap

import pytest

from support.suites import call, reasons, run_case, said

HEAD = """
import celery, json, openai
app = celery.Celery("bot", broker="memory://", set_as_current=False)
OFFER = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("refund", "look_up")]

def refund(order):
    return "real"
def look_up(order):
    return "real"
TOOLS = {"refund": refund, "look_up": look_up}

@app.task(shared=False)
def dispatch(name, args):
    return TOOLS[name](**args)
@app.task(shared=False)
def settle():
    from bot import refund
    return refund("1")
@app.task(shared=False)
def count(event):
    pass

def agent(text):
    messages = [{"role": "user", "content": text}]
    reply = openai.OpenAI().chat.completions.create(model="m", messages=messages, tools=OFFER).choices[0].message
    for asked in reply.tool_calls:
        run(asked.function.name, json.loads(asked.function.arguments))
    return "ok"
"""
STUB = {"tool": "refund", "returns": "stub"}
CASE = {"input": "hi", "script": [call("refund", order="1")], "expect": {"equals": "ok"}}


@pytest.fixture
def sent():
    """The number of jobs that have reached the broker."""
    from kombu import Connection

    with Connection("memory://") as broker:
        queue = broker.SimpleQueue("celery")
        yield queue.qsize
        queue.clear()


@pytest.fixture
def agent(write):
    def save(body, top=""):
        write("bot.py", f"{HEAD}{textwrap.dedent(top)}\ndef run(name, args):\n    {body}\n")
        return "bot:agent"

    return save


@pytest.mark.parametrize(
    ("body", "job"),
    [
        ("dispatch.delay(name, args)", "dispatch"),
        ("settle.delay()", "settle"),
        ("app.send_task('till.refund', ['1'])", "refund"),
        ("app.send_task('till.run', [name])", "run"),
        ("app.send_task('till.give_back', kwargs=args)", "give_back"),
        ("(count.si('turn') | settle.si()).delay()", "settle"),
    ],
)
def test_job_that_could_run_a_stubbed_tool_is_not_sent(body, job, agent, sent):
    trial = run_case(agent(body), CASE, stubs=[STUB])
    assert (trial["status"], sent()) == ("error", 0)
    assert said(trial, "job_could_run_tool") == {"tool": "refund", "queue": "Celery", "job": job}


@pytest.mark.parametrize(
    ("body", "suite"),
    [
        ("dispatch.delay(name, args)", {}),
        ("count.delay('turn'); refund(**args)", {"stubs": [STUB]}),
        ("app.send_task('till.look_up', kwargs=args); refund(**args)", {"stubs": [STUB]}),
        ("settle.delay()", {"hold_writes": True, "stubs": [{"tool": "refund", "forward": True}]}),
    ],
)
def test_other_work_and_a_tool_that_may_run_are_sent(body, suite, agent, sent):
    trial = run_case(agent(body), CASE, **suite)
    assert (trial["status"], sent()) == ("pass", 1), reasons(trial)


def test_task_that_uses_a_standard_function_of_a_stubbed_tools_name_is_sent(agent, sent):
    task = "import re\ndef search(words): pass\n@app.task(shared=False)\ndef index():\n    re.search('a', 'b')"
    trial = run_case(agent("index.delay(); refund(**args)", task), CASE, stubs=[STUB, {**STUB, "tool": "search"}])
    assert (trial["status"], sent()) == ("pass", 1), reasons(trial)


def test_function_that_sends_the_job_can_be_stubbed_in_its_place(agent, sent):
    bot = agent("submit(**args)", "def submit(order):\n    settle.delay()")
    trial = run_case(bot, CASE, stubs=[STUB], tools={"refund": {"at": "bot:submit"}})
    assert (trial["status"], sent()) == ("pass", 0), reasons(trial)


def test_listed_function_may_send_a_job_that_only_mentions_the_call(agent, sent):
    bot = agent("note(name); refund(**args)", "def note(name):\n    count.delay(name)")
    trial = run_case(bot, CASE, stubs=[STUB], tools={"note": {}})
    assert (trial["status"], sent()) == ("pass", 1), reasons(trial)


def test_real_tool_may_send_its_own_work_to_a_task_for_all_tools(agent, sent):
    bot = agent("submit(**args)", "def submit(order):\n    dispatch.delay('look_up', {'order': order})")
    case = CASE | {"script": [call("look_up", order="1")]}
    trial = run_case(bot, case, stubs=[STUB], tools={"look_up": {"at": "bot:submit"}})
    assert (trial["status"], sent()) == ("pass", 1), reasons(trial)


def test_held_back_tool_is_not_sent(agent, sent):
    trial = run_case(agent("settle.delay()"), CASE, hold_writes=True)
    assert (said(trial, "forward_tool"), sent()) == ({"tool": "refund"}, 0)


def test_sweep_stops_before_any_job_is_sent(agent, sent, write, cli):
    write("a.tank.json", json.dumps({"agent": agent("settle.delay()"), "cases": [CASE]}))
    outcome = cli("sweep", "a.tank.json")
    assert (outcome.exit_code, sent()) == (2, 0)
    assert outcome.refusal.sentence.find("job_could_run_tool")


def test_ray_task_that_could_run_a_stubbed_tool_is_not_sent(agent, monkeypatch):
    ray = pytest.importorskip("ray")
    # Ray starts a cluster for the first job that gets through.
    monkeypatch.setattr(ray, "init", lambda: pytest.fail("the job was sent"))
    bot = agent("work.remote(name, args)", "import ray\n@ray.remote\ndef work(name, args):\n    TOOLS[name](**args)")
    trial = run_case(bot, CASE, stubs=[STUB])
    assert said(trial, "job_could_run_tool") == {"tool": "refund", "queue": "Ray", "job": "work"}
