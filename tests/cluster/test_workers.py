"""Workers on this machine, through the command line of a real process."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from support.cli import Outcome
from support.mixed_suite import forget_goes, timeless, write_mixed  # noqa: F401
from support.model_server import model_server
from towtank.protocols.codec import ModelReply
from towtank.protocols.http import HttpResponse
from towtank.store.run import load_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

AGENT = """
    import asyncio, json, os, time, urllib.request
    {at_import}

    def refund(order):
        return "refunded"

    def ask(messages):
        tools = [{{"type": "function", "function": {{"name": "refund", "parameters": {{}}}}}}]
        body = json.dumps({{"model": "m", "messages": messages, "tools": tools}}).encode()
        url = os.environ.get("MODEL_URL", "https://api.openai.com/v1") + "/chat/completions"
        with urllib.request.urlopen(urllib.request.Request(url, body, {{"content-type": "application/json"}})) as reply:
            return json.load(reply)["choices"][0]["message"]

    def chat(text, earlier=()):
        messages = [*earlier, {{"role": "user", "content": text}}]
        while (reply := ask(messages)).get("tool_calls"):
            call = reply["tool_calls"][0]
            result = refund(**json.loads(call["function"]["arguments"]))
            messages += [reply, {{"role": "tool", "tool_call_id": call["id"], "content": result}}]
        return reply["content"]

    def burn():
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass

    async def agent(text):
        with open("starts.log", "a") as log:
            print(text.replace(" ", "_"), os.getpid(), file=log)
        while text.startswith("wait") and not os.path.exists("go"):
            await asyncio.sleep(0.01)
        if text == "crash":
            os._exit(1)
        {in_trial}
        return text
"""
THREAD = "import threading; threading.Thread(target=time.sleep, args=(60,), daemon=True).start()"
ASKS_SYSTEM = "import subprocess; subprocess.run(['true'])"
either_way = pytest.mark.parametrize("at_import", ["", THREAD], ids=["forked", "spawned"])
REFUND = {"script": [{"call": {"tool": "refund", "args": {"order": "1"}}}, "Done."]}
needs_two_cores = pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="one core")


@pytest.fixture
def project(write):
    def make(texts, at_import="", in_trial="", case=(), **settings):
        write("desk.py", AGENT.format(at_import=at_import, in_trial=in_trial))
        cases = [{"id": text, "input": text, "expect": [{"matches": "."}], **dict(case)} for text in texts]
        write("desk.tank.json", json.dumps({"agent": "desk:agent", **settings, "cases": cases}))

    return make


def numbered(count, word="message"):
    return [f"{word}-{number}" for number in range(count)]


def start(*args, **variables):
    command = [sys.executable, "-m", "towtank", *map(str, args), "--json", "out.json"]
    env = os.environ | {"COLUMNS": "300"} | variables
    return subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


def finish(process):
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    outcome = Outcome(process.returncode, output, output, "", Path("out.json").absolute())
    outcome.driver = process.pid
    return outcome


def towtank(*args, **variables):
    Path("starts.log").write_text("")
    return finish(start(*args, **variables))


def starts():
    """The text and the process of each time that the agent was called."""
    lines = Path("starts.log").read_text().splitlines() if Path("starts.log").exists() else []
    return [(line.split()[0], int(line.split()[1])) for line in lines]


def processes():
    return {pid for _, pid in starts()}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def alive_in(session):
    found = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own_session = file.read_text().rpartition(") ")[2].split()[:4]
        except OSError:
            continue
        if int(own_session) == session and state != "Z":
            found.append(file.parent.name)
    return found


def test_repeats_early_stops_retries_variants_and_gates_are_those_of_one_process(write, cli):
    write_mixed(write)

    assert timeless(towtank("run", "--workers", 3).json) == timeless(cli("run").json)


@either_way
def test_seeded_faults_and_loaded_checks_give_the_traces_of_one_process(project, write, cli, at_import):
    write("own.py", "def short(trace):\n    return len(trace.text) < 9\n")
    stubs = [{"tool": "refund", "fault": "error", "probability": 0.5}, {"tool": "refund", "returns": "stubbed"}]
    checks = [{"python": "own:short"}, {"json_schema": {"type": "object"}, "soft": True}]
    project(numbered(6), at_import, "return chat(text)", REFUND, stubs=stubs, expect=checks, repeat=3)

    def stored():
        run = load_run()
        return {
            (case.info, trial.number): (
                trial.status,
                trial.checks,
                run.trace_of(trial).watched_tools,
                [(step.kind, step.input, step.output, step.error) for step in run.trace_of(trial).steps],
            )
            for case in run.cases
            for trial in case.trials
        }

    outcome, shared = towtank("run", "--workers", 2), stored()
    assert len(processes() - {outcome.driver}) == 2, outcome.output
    cli("run")

    assert shared == stored()
    assert len({status for status, *_ in shared.values()}) > 1


@either_way
def test_killed_worker_loses_and_doubles_no_trial_and_the_concurrency_holds(project, write, at_import):
    texts = numbered(30, "wait")
    project(texts, at_import)
    process = start("run", "--workers", 2, "--concurrency", 3)
    wait_until(lambda: len(starts()) >= 3)
    time.sleep(0.2)
    in_flight = starts()
    victim = in_flight[0][1]
    os.kill(victim, signal.SIGKILL)
    write("go", "")
    outcome = finish(process)

    assert sorted(Counter(pid for _, pid in in_flight).values()) == [1, 2]
    assert outcome.exit_code == 0, outcome.output
    lost = {text for text, pid in in_flight if pid == victim}
    assert Counter(text for text, _ in starts()) == Counter([*texts, *lost])
    assert {case.info.id: [bool(t.warnings) for t in case.trials] for case in load_run().cases} == {
        text: [text in lost] for text in texts
    }


def test_trial_that_always_kills_its_worker_fails_alone(project):
    project([*numbered(5), "crash"])

    outcome = towtank("run", "--workers", 2)

    assert outcome.statuses == {"crash": "fail"} | dict.fromkeys(numbered(5), "pass"), outcome.output
    assert {"trial_lost_workers", "worker_died"} <= outcome.codes


@either_way
@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_no_process_is_left_and_the_run_resumes(project, write, at_import, how):
    # A worker that is stuck with the GIL cannot notice anything by itself.
    freeze = "import re; os.path.exists('go') or re.match('(a*)*b', 'a' * 99)" if how == "kill" else ""
    project(numbered(4, "wait" if how == "ctrl-c" else "busy"), at_import, freeze)
    process = start("run", "--workers", 2)
    wait_until(lambda: len(processes()) == 2)
    os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
    outcome = finish(process)

    assert outcome.exit_code == (130 if how == "ctrl-c" else -signal.SIGKILL)
    assert "Traceback" not in outcome.output
    wait_until(lambda: not alive_in(process.pid))
    write("go", "")
    assert towtank("run", "--resume").exit_code == 0


@pytest.mark.parametrize(
    ("changes", "flags"),
    [
        ({}, ["--max-cost", "5"]),
        ({}, ["--mode", "record"]),
        ({}, ["--concurrency", "1"]),
        ({"requests_per_minute": 6000}, []),
        ({"gateway": {}}, []),
        ({"case": {"shared_agent": True}}, []),
        ({"at_import": "calls = 0", "in_trial": "global calls; calls += 1; text += '!' * (calls % 2)"}, []),
        ({"at_import": "import itertools; turns = itertools.cycle('ab')", "in_trial": "text += next(turns)"}, []),
        ({"at_import": "import random; random.seed(1)"}, []),
        ({"at_import": "import socket; server = socket.create_server(('127.0.0.1', 0))"}, []),
    ],
    ids=["cap", "record", "serial", "rate", "gateway", "shared", "counter", "iterator", "seed", "server"],
)
def test_what_workers_would_change_stays_in_one_process(project, cli, changes, flags):
    project(numbered(4), **changes)

    outcome = cli("run", "--workers", 2, *flags)

    assert processes() == {os.getpid()}
    assert (outcome.exit_code, "trials ran in one process" in outcome.output) == (0, True)
    if server := getattr(sys.modules["desk"], "server", None):
        server.close()


def test_memory_in_a_file_is_caught_as_in_one_process(project, write, cli):
    remembers = (
        "earlier = json.loads(Path('memory.json').read_text()); "
        "Path('memory.json').write_text(json.dumps([{'role': 'user', 'content': text}])); return chat(text, earlier)"
    )
    project(numbered(8), "from pathlib import Path", remembers, {"script": ["Hello."]})
    write("memory.json", "[]")

    outcome = cli("run", "--workers", 2)

    assert Counter(outcome.statuses.values()) == {"pass": 1, "error": 7}
    assert processes() == {os.getpid()}


def test_history_in_a_module_is_put_back_in_each_worker(project):
    keeps = "history.append(text); return ' '.join(history)"
    project(numbered(8), "history = []", keeps, {"expect": [{"matches": r"^message-\d$"}]})

    outcome = towtank("run", "--workers", 2)

    assert (outcome.exit_code, len(processes() - {outcome.driver})) == (0, 2), outcome.output


def test_retry_after_holds_every_worker_back(project):
    asked = []

    def answer(*_):
        asked.append(time.monotonic())
        return HttpResponse(429, {"retry-after": "1"}) if len(asked) == 1 else ModelReply("Hello.")

    later = "await asyncio.sleep(0.5 * (text != 'message-0')); await asyncio.to_thread(httpx2.post, URL, json=ASKED)"
    request = "URL, ASKED = os.environ['MODEL_URL'] + '/chat/completions', {'model': 'm', 'messages': [USER]}"
    project(numbered(2), f"import httpx2; USER = dict(role='user', content='Hello'); {request}", later)
    with model_server(answer) as server:
        towtank("run", "--workers", 2, MODEL_URL=server.url)

    assert len(processes()) == 2
    assert asked[1] - asked[0] >= 1


@pytest.mark.parametrize("flags", [["--workers", "0"], ["--workers", "2", "--ray", "auto"]])
def test_bad_number_of_workers_is_refused(project, cli, flags):
    project(numbered(2))

    assert cli("run", *flags).refusal.code in ("flag_not_above_zero", "workers_with_ray")


@pytest.fixture
def eager(write):
    """Runs the command with thresholds that a short test reaches, whatever else the machine is doing."""
    write("eager/sitecustomize.py", "from towtank.cluster import payoff\npayoff.BUSY, payoff.LEAST_GAIN = 0, -9\n")
    path = os.pathsep.join([os.path.abspath("eager"), os.environ.get("PYTHONPATH", "")])
    return lambda *args: towtank(*args, PYTHONPATH=path)


@needs_two_cores
@pytest.mark.parametrize(
    ("changes", "moves"),
    [
        (
            {"in_trial": "burn(); return chat(text)", "case": REFUND, "stubs": [{"tool": "refund", "returns": "x"}]},
            True,
        ),
        ({"in_trial": "burn(); return chat(text)", "case": REFUND}, False),
        ({"at_import": ASKS_SYSTEM, "in_trial": "burn(); return chat(text)", "case": {"script": ["Hello."]}}, True),
        ({"in_trial": "burn(); open('n', 'a+').close()"}, False),
        ({"at_import": "seen = []", "in_trial": "burn(); seen.append(text)"}, False),
    ],
    ids=["stubbed", "real write", "program at import", "shared file", "log in memory"],
)
def test_by_default_busy_trials_move_unless_they_leave_something_behind(project, eager, changes, moves):
    project(numbered(24), concurrency=2, **changes)

    outcome = eager("run")

    assert outcome.exit_code == 0, outcome.output
    assert (processes() != {outcome.driver}) == moves
    assert sorted(text for text, _ in starts()) == sorted(numbered(24))


@needs_two_cores
def test_by_default_what_the_import_writes_is_written_once(project, eager):
    at_import = "from contextlib import suppress\n    with suppress(Exception), open('orders', 'a') as orders: orders.write('new')"
    project(numbered(24), at_import, "burn()", concurrency=2)

    outcome = eager("run")

    assert (outcome.exit_code, Path("orders").read_text(), processes()) == (0, "new", {outcome.driver}), outcome.output


@pytest.mark.parametrize("in_trial", ["await asyncio.sleep(0.03)", ""], ids=["waiting", "quick"])
def test_by_default_trials_that_would_gain_nothing_stay(project, in_trial):
    project(numbered(100), in_trial=in_trial)

    assert {towtank("run").driver} == processes()


@pytest.mark.parametrize("command", ["sweep", "race", "audit"])
def test_search_finds_what_one_process_finds(project, command):
    stubs = [{"tool": "refund", "returns": "stubbed"}]
    talks = "await asyncio.sleep(0); return await asyncio.to_thread(chat, text)"
    project(numbered(2), in_trial=talks, case=REFUND, stubs=stubs, tools={"refund": {"effect": "write"}})

    def found(outcome):
        keys = ("tried", "held_back", "ran_for_real", "errors")
        return [outcome.json[key] for key in keys], [finding["id"] for finding in outcome.json["findings"]]

    flags = {
        "sweep": ["--at", "tool"],
        "race": ["--orders", 12],
        "audit": ["--probe", "null_arg", "--probe", "unknown_tool", "--probe", "tool_raises"],
    }[command]
    shared = towtank(command, "desk.tank.json", "--workers", 2, *flags)
    assert len(processes() - {shared.driver}) == 2, shared.output
    in_workers = found(shared)

    assert in_workers == found(towtank(command, "desk.tank.json", "--workers", 1, *flags))
    assert in_workers[0][0] > 0


@either_way
def test_workers_collect_the_cycles_that_an_agent_leaves(project, at_import):
    project(numbered(12), at_import, in_trial="import gc; assert gc.isenabled()")
    outcome = towtank("run", "desk.tank.json", "--workers", 2)
    assert outcome.exit_code == 0
    assert {process for _, process in starts()} - {outcome.driver}
