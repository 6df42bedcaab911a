import json
import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from support import ROOT
from support.model_server import chat_server
from towtank.store.run import load_run

pytestmark = pytest.mark.integration


@pytest.fixture
def starts(write, tmp_path):
    """Writes an agent, and gives the `(text, process, node)` of each time that it was started."""
    log = write("starts.log", "")
    write(
        "busy.py",
        f"""
        import asyncio, json, os

        async def agent(text):
            with open({str(log)!r}, "a") as log:
                log.write(json.dumps([text, os.getpid(), os.environ.get("NODE_NAME")]) + "\\n")
            while text.startswith("wait") and not os.path.exists({str(tmp_path / "go")!r}):
                await asyncio.sleep(0.02)
            if text == "crash":
                os._exit(1)
            if text == "look":
                files = [os.path.join(at, name)[2:] for at, _, names in os.walk(".") for name in names]
                return json.dumps([files, os.environ.get("DRIVER_KEY"), "NODE_KEY" in os.environ])
            await asyncio.sleep(0.2)
            return text
        """,
    )
    return lambda: [tuple(json.loads(line)) for line in log.read_text().splitlines()]


def echo_suite(write, texts, **settings):
    cases = [{"id": text, "input": text, "expect": [{"contains": text}]} for text in texts]
    return write("busy.tank.json", json.dumps({"agent": "busy:agent", **settings, "cases": cases})).name


def latest_folder():
    return max(Path(".towtank/runs").iterdir())


def stored_lines():
    lines = [
        json.loads(line) for file in latest_folder().glob("trials*.jsonl") for line in file.read_bytes().splitlines()
    ]
    return [line for line in lines if line["type"] == "trial"]


def stored_results():
    """All but the times."""
    run = load_run(latest_folder())
    return {
        (case.info, trial.number): (
            trial.status,
            trial.checks,
            trial.problems,
            trial.warnings,
            trial.usage,
            [(s.kind, s.name, s.input, s.output, s.error, s.served_by) for s in run.trace_of(trial).steps],
        )
        for case in run.cases
        for trial in case.trials
    }


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            pytest.fail(process.communicate()[0])
        time.sleep(0.05)


def test_replayed_scripted_and_failing_cases_equal_a_local_run(cluster, cli, write, monkeypatch):
    shop = (ROOT / "examples/shop/shop.py").read_text(encoding="utf-8")
    write(
        "店/recorded.tank.yaml",
        """
        agent: shop:agent
        cases:
          - {id: 问候, input: 你好, expect: [{contains: 您好}]}
          - {id: wrong, input: hello, expect: [{contains: goodbye}]}
        """,
    )
    write(
        "店/scripted.tank.yaml",
        """
        agent: shop:agent
        stubs: [{tool: refund, returns: {status: stubbed}}]
        cases:
          - id: refunds
            input: Refund 654321.
            script: [{call: {tool: refund, args: {order_id: "654321", request_id: r}}}, Done.]
            expect: [{called: refund}, {sent: {request: last, role: tool, contains: stubbed}}]
        """,
    )
    with chat_server(lambda *_: "您好") as server, monkeypatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "anything")
        write("店/shop.py", shop.replace("OpenAI()", f"OpenAI(base_url={server.url!r})"))
        cli("run", "店", "--mode", "record", "--repeat", 4)
    local = cli("run", "店", "--mode", "replay", "--repeat", 4)
    expected = stored_results()

    outcome = cluster.run("店", "--mode", "replay", "--repeat", "4")

    assert outcome.statuses == local.statuses == {"问候": "pass", "wrong": "fail", "refunds": "pass"}, outcome.output
    assert outcome.exit_code == local.exit_code == 1
    assert stored_results() == expected
    assert len(stored_lines()) == 12


def test_killing_a_worker_loses_and_doubles_no_trial(cluster, write, starts):
    texts = [f"wait-{n}" for n in range(12)]
    process = cluster.start(echo_suite(write, texts), "--concurrency", "4")
    wait_until(lambda: len(starts()) >= 4, process)
    time.sleep(0.5)
    in_flight = starts()
    victim = in_flight[0][1]
    os.kill(victim, signal.SIGKILL)
    write("go", "")
    outcome = cluster.finish(process)

    assert Counter(node for _, _, node in in_flight) == {"first": 2, "second": 2}
    assert outcome.exit_code == 0, outcome.output
    assert Counter(line["case"] for line in stored_lines()) == Counter(texts)
    lost = {text for text, pid, _ in in_flight if pid == victim}
    assert Counter(text for text, _, _ in starts()) == Counter([*texts, *lost])
    marks = {info.id: warnings for (info, _), (_, _, _, warnings, *_) in stored_results().items() if warnings}
    assert marks.keys() == lost
    assert all("started 2 times, because its worker died" in str(mark) for (mark,) in marks.values())
    assert "a worker died with 2 trials in flight" in outcome.output


def test_interrupted_run_resumes_with_only_the_rest(cluster, write, starts):
    suite = echo_suite(write, ["early", "wait"], concurrency=1)
    process = cluster.start(suite)
    wait_until(lambda: len(starts()) == 2, process)
    # Ray installs a handler of its own for this signal.
    process.send_signal(signal.SIGTERM)
    stopped = cluster.finish(process)
    write("go", "")

    resumed = cluster.run(suite, "--resume")

    assert (stopped.exit_code, resumed.exit_code) == (130, 0), stopped.output + resumed.output
    assert [text for text, _, _ in starts()] == ["early", "wait", "wait"]
    assert [line["case"] for line in stored_lines()] == ["early", "wait"]


def test_trial_that_always_kills_its_worker_fails_alone(cluster, write, starts):
    others = [f"fine-{n}" for n in range(7)]

    outcome = cluster.run(echo_suite(write, [others[0], "crash", *others[1:]]), "--concurrency", "8")

    assert outcome.statuses == {"crash": "fail"} | dict.fromkeys(others, "pass"), outcome.output
    assert outcome.exit_code == 1
    assert {"trial_lost_workers", "worker_died"} <= outcome.codes
    assert len(stored_lines()) == 8
    times = Counter(text for text, _, _ in starts())
    assert times.pop("crash") == 3
    assert max(times.values()) <= 2


def test_workers_get_the_project_without_secrets_or_environments(cluster, write, starts):
    write(".env", "DRIVER_KEY=only-on-the-driver-1\nNODE_KEY=from-the-file-1\n")
    for name in ("data/.env.local", ".git/config", "my [env]/pyvenv.cfg", "my [env]/lib/a.py", "data/kept.txt"):
        write(name, "x")
    write("look.tank.yaml", "{agent: 'busy:agent', cases: [{id: look, input: look, expect: [{contains: busy}]}]}")
    write(".towtank/old.txt", "x")

    outcome = cluster.run("look.tank.yaml", address="auto")

    assert outcome.exit_code == 0, outcome.output
    run = load_run(latest_folder())
    files, driver_key, has_node_key = json.loads(run.trace_of(run.cases[0].trials[0]).text)
    assert {file for file in files if "__pycache__" not in file} == {
        "busy.py",
        "data/kept.txt",
        "look.tank.yaml",
        "starts.log",
    }
    assert (driver_key, has_node_key) == (None, True)
    assert ".env is not sent to Ray workers, and a node lacks DRIVER_KEY\n" in outcome.output


def test_node_with_another_towtank_is_refused(cluster, write, starts, tmp_path_factory):
    newer = tmp_path_factory.mktemp("site") / "towtank-99.0.dist-info"
    newer.mkdir()
    (newer / "METADATA").write_text("Name: towtank\nVersion: 99.0\n")
    path = os.pathsep.join([str(newer.parent), cluster.environment["PYTHONPATH"]])

    outcome = cluster.run(echo_suite(write, ["one"]), PYTHONPATH=path)

    assert outcome.exit_code == 2, outcome.output
    assert "but this is towtank 99.0" in outcome.output
    assert starts() == []
