"""No test here can send anything: each raises the audit event by hand, or puts a mock where the real call would be."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from support import ROOT
from support.offline import network_guard

OUTSIDE = "192.0.2.1"
LOOK_UP = "import sys\ntry: sys.audit('socket.getaddrinfo', 'api.invalid', 443, 0, 0, 0)\nexcept OSError: pass"


@pytest.mark.parametrize("event", ["socket.connect", "socket.sendto", "socket.sendmsg"])
@pytest.mark.parametrize("host", [OUTSIDE, "2001:db8::1", f"::ffff:{OUTSIDE}", "localhost.invalid"])
def test_sending_outside_is_refused(event, host, blocked_attempts):
    with pytest.raises(network_guard.NetworkBlocked):
        sys.audit(event, Mock(family=socket.AF_INET6), (host, 443))
    assert blocked_attempts() == [f"{event} {host!r}"]


@pytest.mark.parametrize(
    ("event", "subject"),
    [
        ("socket.getaddrinfo", "api.invalid"),
        ("socket.getaddrinfo", b"api.invalid"),
        ("socket.gethostbyname", "api.invalid"),
        ("socket.gethostbyaddr", "127.0.0.2"),
        ("socket.getnameinfo", (OUTSIDE, 443)),
    ],
)
def test_look_up_is_refused(event, subject, blocked_attempts):
    with pytest.raises(network_guard.NetworkBlocked):
        sys.audit(event, subject)
    assert len(blocked_attempts()) == 1


def test_host_name_is_refused_before_the_socket_can_resolve_it(blocked_attempts):
    real = Mock()
    with pytest.raises(network_guard.NetworkBlocked):
        network_guard.guarded("connect", real)(Mock(family=socket.AF_INET), ("api.invalid", 443))
    real.assert_not_called()
    assert blocked_attempts() == ["socket.connect 'api.invalid'"]


@pytest.fixture
def own_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()


def test_loopback_is_allowed(own_server):
    with socket.create_connection(("localhost", own_server[1])) as client:
        assert client.getpeername() == own_server


async def test_real_sync_and_asyncio_calls_meet_the_guard(own_server, monkeypatch, blocked_attempts):
    # The test's own server plays the outside host, so a broken guard would reach nothing else.
    monkeypatch.setattr(network_guard, "is_local", lambda host: False)
    with pytest.raises(network_guard.NetworkBlocked):
        socket.create_connection(own_server)
    with socket.socket() as client, pytest.raises(network_guard.NetworkBlocked):
        client.connect_ex(own_server)
    with pytest.raises(network_guard.NetworkBlocked):
        await asyncio.open_connection(*own_server)
    assert [attempt.split()[0] for attempt in blocked_attempts()] == [
        "socket.getaddrinfo",
        "socket.connect_ex",
        "socket.connect",
    ]


def test_attempt_of_a_python_subprocess_is_seen(blocked_attempts):
    subprocess.run([sys.executable, "-c", LOOK_UP], check=True)
    assert blocked_attempts() == ["socket.getaddrinfo 'api.invalid'"]


def test_swallowed_attempt_fails_its_test_and_keys_and_proxies_are_gone(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "made-up")
    monkeypatch.setenv("https_proxy", "made-up")
    pytester.makepyfile(f"""
        import os
        def test_swallows(): exec({LOOK_UP!r})
        def test_environment(): assert "made-up" not in os.environ.values()
    """)
    result = pytester.runpytest_subprocess("-p", "support.offline")
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines(["*teardown of test_swallows*", "tried to leave loopback: *api.invalid*"])


def test_working_directory_is_the_tests_own(tmp_path):
    assert Path(os.getcwd()) == tmp_path
