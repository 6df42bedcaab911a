import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest

from support.cli import codes_in
from towtank.core.errors import CannotTest, InputError
from towtank.drivers.environments.running import wait_until_healthy


def test_service_gets_its_variables_and_stop_leaves_only_the_log(started, service, survivors, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "a b; $(c)")
    written = {"command": [*service, "${SECRET}"], "ports": ["ADMIN"], "env": {"LLM": "${TOWTANK_URL}/v1"}}
    running = started({"TOWTANK_URL": "http://127.0.0.1:1"}, **written, health="/health")
    with urlopen(f"http://127.0.0.1:{running.variables['PORT']}") as response:
        seen = json.load(response)
    assert seen.items() >= (running.variables | {"LLM": "http://127.0.0.1:1/v1"}).items()
    assert seen["ADMIN"] != seen["PORT"]
    assert "a b" not in json.dumps(running.facts)
    assert (running.problem(), len(survivors())) == (None, 3)
    running.stop()
    running.stop()
    assert (running.problem(), survivors()) == (None, [])
    assert not Path(seen["DATA_DIR"]).exists()
    assert "服务已启动" in (tmp_path / "logs" / running.facts["logs"][0]).read_text(encoding="utf-8")


def test_parallel_environments_share_no_port_folder_or_log(started, service):
    with ThreadPoolExecutor() as pool:
        three = list(pool.map(lambda _: started(command=service), range(3)))
    own = [value for each in three for value in (*each.variables.values(), *each.facts["logs"])]
    assert len(set(own)) == 9
    three[0].stop()
    assert [each.problem() for each in three[1:]] == [None, None]


def test_death_after_the_start_is_reported_with_the_log(started, eventually, tmp_path):
    script = "while [ ! -e die ]; do sleep 0.02; done; echo out of memory; exit 7"
    running = started(command=["sh", "-c", script], health={"command": "true"})
    (tmp_path / "die").touch()
    assert str(eventually(running.problem)).endswith(
        "exited with status 7.\nThe end of environment.log:\n  out of memory"
    )


def test_early_exit_is_noticed_without_waiting_for_the_time_limit(started, survivors):
    script = "sleep 300 & echo $! > pids; echo no config >&2; exit 3"
    with pytest.raises(CannotTest, match=r"(?s)exited with status 3.*no config"):
        started(command=["sh", "-c", script], health={"timeout": 3600})
    assert survivors() == []


@pytest.fixture
def clock_starts_once_listening(monkeypatch, eventually):
    """On a busy machine, a short time limit would otherwise run out before Python has started."""

    def wait(running, probes):
        def listens():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", int(running.variables["PORT"]))) == 0

        assert eventually(listens)
        wait_until_healthy(running, probes)

    monkeypatch.setattr("towtank.drivers.environments.running.wait_until_healthy", wait)


@pytest.mark.usefixtures("clock_starts_once_listening")
@pytest.mark.parametrize(
    ("health", "cause"),
    [
        ({"http": "/sick"}, "/sick answered 503"),
        ({"tcp": "${UNUSED}"}, "nothing accepts connections on 127.0.0.1"),
        ({"http": "/", "command": ["sh", "-c", "echo no table; exit 1"]}, r"exited with status 1 \(no table\)"),
        ({"http": "/", "command": ["sh", "-c", "echo $$ >> pids; exec sleep 300"]}, "command did not finish"),
    ],
)
def test_service_that_never_gets_healthy_is_removed_with_the_cause_named(started, service, survivors, health, cause):
    with pytest.raises(CannotTest, match=rf"(?s)not healthy after 0\.1 s.*{cause}.*服务已启动"):
        started(command=service, ports=["UNUSED"], health=health | {"timeout": 0.1})
    assert survivors() == []


async def test_health_is_probed_while_an_event_loop_runs(started, service):
    assert started(command=service, health="/health").problem() is None


def test_service_that_ignores_sigterm_is_killed(started, survivors, monkeypatch):
    monkeypatch.setattr("towtank.drivers.environments.running.STOPPING_TIME", 0.1)
    script = "trap '' TERM; env -i sleep 300 & echo $$ $! > pids; wait"
    started(command=["sh", "-c", script], health={"command": "test -s pids"}).stop()
    assert survivors() == []


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({}, 'needs "command", "image", "compose" or "kubernetes"'),
        ({"command": "cd app && npm start"}, "not run by a shell"),
        ({"command": "echo 'open"}, "open quote"),
        ({"command": "echo ${NEVER_SET}"}, "NEVER_SET is not set"),
        ({"command": "true", "pull": "always"}, '"pull" has no meaning beside "command"'),
        ({"command": "true", "ports": [8080]}, "takes names of variables"),
        ({"command": "true", "health": {"timeout": 0}}, "more than 0"),
        ({"image": "a", "registry": {"username": "me", "password": "hunter2"}}, "does not belong in a suite"),
    ],
)
def test_bad_setting_is_refused_with_a_remedy(started, written, message):
    with pytest.raises(InputError, match=message):
        started(**written)


@pytest.mark.parametrize(
    ("written", "code"),
    [
        ({"command": "no-such-program"}, "program_not_on_path"),
        ({"command": "./absent.sh"}, "program_missing"),
        ({"command": "true", "cwd": "absent"}, "cwd_missing"),
        ({"command": "true", "health": "health"}, "bad_http_health"),
        ({"command": "true", "health": "http://127.0.0.1\x01/"}, "bad_http_health"),
        ({"command": "true", "health": {"tcp": 70000}}, "bad_tcp_health"),
        ({"command": "true", "health": {"tcp": "127.0..1:80"}}, "bad_tcp_health"),
        ({"command": "true", "env": {"PORT": ":8080"}}, "port_not_number"),
        ({"image": "https://localhost/a"}, "bad_image"),
        ({"compose": "absent.yaml"}, "environment_file_missing"),
    ],
)
def test_setting_that_cannot_be_used_is_refused_at_the_start(started, written, code):
    with pytest.raises(InputError) as refusal:
        started(**written)
    assert code in codes_in(refusal.value)


@pytest.fixture
def suite(write, service):
    def save(text, **more):
        content = {
            "environment": {"command": service, **more},
            "agent": {"http": {"url": "http://127.0.0.1:${PORT}/chat"}},
            "cases": [{"id": "a", "input": text, "expect": [{"equals": "heard hello"}]}],
        }
        return write("a.tank.json", json.dumps(content))

    return save


@pytest.mark.parametrize(("text", "status"), [("hello", "pass"), ("bye", "fail"), ("hang", "fail")])
def test_run_leaves_no_process_after_a_pass_a_failure_or_a_timeout(cli, suite, survivors, text, status):
    assert cli("run", suite(text), "--timeout", 1 if text == "hang" else 30).statuses == {"a": status}
    assert survivors() == []


@pytest.mark.parametrize(
    ("sent", "is_healthy"),
    [(signal.SIGINT, True), (signal.SIGINT, False), (signal.SIGTERM, True), (signal.SIGKILL, True)],
)
def test_signal_to_towtank_leaves_no_process(suite, survivors, eventually, tmp_path, sent, is_healthy):
    path = suite("hang", health={"http": "/" if is_healthy else "/sick", "timeout": 3600})
    sign = tmp_path / ("hanging" if is_healthy else "pids")
    with subprocess.Popen([sys.executable, "-m", "towtank", "run", path]) as towtank:
        try:
            assert eventually(sign.exists)
            towtank.send_signal(sent)
            status = towtank.wait(30)
        finally:
            towtank.kill()
    if sent != signal.SIGKILL:
        assert (status, survivors()) == (130, [])
    assert eventually(lambda: not survivors())
