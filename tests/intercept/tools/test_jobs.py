"""A tool that must not run is not handed to a queue's worker."""

import json
import socket
import sys
import textwrap

import pytest

from support.suites import call, reasons, run_case, run_suite, said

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


WORK = """
def work(name, args):
    return TOOLS[name](**args)
def other(event):
    pass
"""
# No server listens on this socket, so a job that got through would fail the case.
REDIS = "import asyncio, redis\nbroker = redis.Redis(unix_socket_path='absent')"
DRAMATIQ = """
import dramatiq.brokers.stub
broker = dramatiq.brokers.stub.StubBroker()
work, other = (dramatiq.actor(each, broker=broker) for each in (work, other))"""
HUEY = "import huey\nbroker = huey.MemoryHuey()\nwork, other = map(broker.task(), (work, other))"
TASKIQ = """
import asyncio, taskiq
class Broker(taskiq.AsyncBroker):
    async def kick(self, message): pass
    async def listen(self): pass
work, other = map(Broker().task, (work, other))"""


@pytest.mark.parametrize(
    ("queue", "top", "body"),
    [
        ("RQ", REDIS, "import rq; rq.Queue(connection=broker).enqueue(work, name, args)"),
        ("RQ", REDIS, "import rq; rq.Queue(connection=broker).enqueue('bot.work', 'later', {})"),
        ("arq", REDIS, "import arq; asyncio.run(arq.ArqRedis(unix_socket_path='absent').enqueue_job('work', **args))"),
        ("Dramatiq", DRAMATIQ, "work.send(name, args)"),
        ("Dramatiq", DRAMATIQ, "dramatiq.pipeline([other.message(1), work.message()], broker=broker).run()"),
        ("Huey", HUEY, "work(name, args)"),
        ("Huey", HUEY, "broker.enqueue(other.s(1).then(work))"),
        ("taskiq", TASKIQ, "asyncio.run(work.kiq(name, args))"),
    ],
)
def test_job_of_another_known_queue_is_not_sent(queue, top, body, agent):
    trial = run_case(agent(body, WORK + top), CASE, stubs=[STUB])
    assert said(trial, "job_could_run_tool") == {"tool": "refund", "queue": queue, "job": "work"}, reasons(trial)


@pytest.mark.parametrize(
    ("top", "body"),
    [
        (DRAMATIQ, "other.send('turn'); refund(**args)"),
        (TASKIQ, "asyncio.run(other.kiq('turn')); refund(**args)"),
        (HUEY, "broker.immediate = True; assert work(name, args)() == 'stub'"),
    ],
)
def test_other_work_and_a_job_that_runs_in_this_process_go_ahead(top, body, agent):
    trial = run_case(agent(body, WORK + top), CASE, stubs=[STUB])
    assert trial["status"] == "pass", reasons(trial)


HAND_MADE = """
import pickle, socket, types
ours, theirs = socket.socketpair()
# A library's client, whose frames are not the agent's.
client = types.ModuleType("client")
exec(compile("def send(sock, data): sock.sendall(data)", "/site-packages/client.py", "exec"), vars(client))
def send(value, head=b""):
    client.send(ours, head + (value if isinstance(value, bytes) else json.dumps(value).encode()))
"""


@pytest.fixture
def received():
    """Gives what has come to the other end of the agent's socket."""

    def read():
        bot = sys.modules["bot"]
        with bot.ours, bot.theirs:
            bot.ours.shutdown(socket.SHUT_WR)
            return bot.theirs.recv(1000)

    return read


@pytest.mark.parametrize("job", ["{'tool': name, 'args': args}", "pickle.dumps((name, args))", "args"])
def test_call_that_only_a_worker_could_run_is_not_sent_on_any_socket(job, agent, received):
    trial = run_case(agent(f"send({job})", HAND_MADE), CASE, stubs=[STUB])
    assert (said(trial, "call_sent_to_worker")["tool"], received()) == ("refund", b"")


@pytest.mark.parametrize(
    "body",
    [
        "send([name, args]); refund(**args)",
        "send([name, args]); from bot import TOOLS as table; table[name](**args)",
        "send({'role': 'assistant', 'calls': [[name, args]]})",
        "send([name, args], head=b'SELECT ')",
        r"send([name, args], head=b'*3\r\n$3\r\nSET\r\n'); args or refund(**args)",
        "send('a turn'); args or refund(**args)",
    ],
    ids=["audit log", "late import", "history", "look-up", "saved for approval", "other data"],
)
def test_record_of_a_call_is_sent(body, agent, received):
    trial = run_case(agent(body, HAND_MADE), CASE, stubs=[STUB])
    assert (trial["status"], bool(received())) == ("pass", True), reasons(trial)


def test_harness_that_may_run_a_call_itself_but_sends_it_is_unknown_and_then_stopped(agent, received):
    bot = agent("send([name, args]) if name == 'refund' else TOOLS[name](**args)", HAND_MADE)
    cases = [CASE | {"id": "first"}, CASE | {"id": "second"}]
    outcome = run_suite("--concurrency", 1, agent=bot, cases=cases, stubs=[STUB])
    assert (outcome.statuses, received().count(b"refund")) == ({"first": "unknown", "second": "error"}, 1)
