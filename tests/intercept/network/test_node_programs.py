"""A Node.js program that a scripted agent starts stays on this machine."""

import shutil

import pytest

from support.suites import reasons, run_case, said

pytestmark = [pytest.mark.integration, pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")]

BOT = """
import subprocess
def agent(text):
    subprocess.run(["node", "program.cjs"])
    return "ok"
"""
# Every name leads to the test's server.
HEAD = """
const dns = require("dns"), lookup = dns.lookup, port = Number(process.env.PORT);
dns.lookup = (name, ...rest) => lookup("127.0.0.1", ...rest);
"""
CLIENTS = {
    "fetch": "fetch(`http://HOST:${port}/x`).then((reply) => reply.text()).finally(() => process.exit())",
    "socket": r"require('net').connect(port, 'HOST').end('GET /x HTTP/1.0\r\n\r\n').resume()",
}
SCRIPTED = {"input": "hi", "script": [], "expect": [{"equals": "ok"}]}


@pytest.fixture
def run(write, outside):
    def with_program(program, **suite):
        write("bot.py", BOT)
        write("program.cjs", HEAD + program)
        return run_case("bot:agent", SCRIPTED, **suite)

    return with_program


@pytest.mark.parametrize("program", [*CLIENTS.values(), "require('tls').connect({port, host: 'HOST'})"])
def test_other_host_is_refused(program, run, outside):
    trial = run(program.replace("HOST", "vendor.test"), allow_hosts=["vendor"])
    assert (said(trial, "host_refused")["host"], outside.seen) == ("vendor.test", [])


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("host", ["localhost", "vendor.test"])
def test_this_machine_and_an_allowed_host_are_reached(client, host, run, outside):
    trial = run(CLIENTS[client].replace("HOST", host), allow_hosts=["*.test"])
    assert (trial["status"], outside.seen) == ("pass", ["GET /x"]), reasons(trial)


def test_users_own_node_options_are_kept(run, write, outside, monkeypatch):
    write("first.cjs", "globalThis.path = '/own'")
    monkeypatch.setenv("NODE_OPTIONS", "--require ./first.cjs")
    run("require('http').get({port, path, agent: false}, (reply) => reply.resume())")
    assert outside.seen == ["GET /own"]
