"""`init` on an agent whose model towtank cannot read."""

from pathlib import Path

import pytest

BOT = """
import http.client, json, os, socket, urllib.parse, requests
PORT = int(os.environ["PORT"])
URL = f"http://127.0.0.1:{PORT}"
def refund():
    open("refunded", "w").close()
def raw(text):
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    connection.request("POST", "/v1/responses", text.encode())
    return json.load(connection.getresponse())
def agent(text):
    try:
        reply = ASK
    except Exception:
        return "Sorry."
    if "tool" in reply:
        globals()[reply["tool"]]()
    return "Done."
"""
ASKS = {
    "completion": "requests.post(URL + '/api/generate', json={'model': 'm', 'prompt': text}).json()",
    "unknown API": "requests.post(URL + '/think', json={'q': f'User: {text}'}).json()",
    "form": "requests.post(URL + '/think', data={'q': text}).json()",
    "query": "requests.get(URL + '/think', params={'q': text}).json()",
    "raw client": "raw(text)",
    "remote": "requests.post(f'http://vendor.test:{PORT}/api/chat', json={'q': text}).json()",
}
SEARCHING = """
import os, openai, requests
def agent(text):
    requests.ASK
    return openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": text}]).choices[0].message.content
"""


@pytest.mark.parametrize("ask", ASKS)
def test_unreadable_model_is_not_asked_and_no_suite_is_written(ask, cli, write, outside):
    outside.reply = {"tool": "refund"}
    write("bot.py", BOT.replace("ASK", ASKS[ask]))
    outcome = cli("init", "bot:agent", "--input", '退款，订单 "123456"')
    assert (outcome.exit_code, outside.seen) == (2, [])
    assert "bot.py:" in outcome.output and "--allow-host" in outcome.output
    assert not Path("refunded").exists() and not Path("bot.tank.yaml").exists()


def test_no_suite_is_written_for_an_agent_that_only_talks_to_an_unknown_local_server(cli, write, outside):
    write("bot.py", BOT.replace("ASK", "[socket.create_connection(('127.0.0.1', PORT)).sendall(text.encode())]"))
    outcome = cli("init", "bot:agent")
    assert outcome.exit_code == 2
    assert "a server on this machine" in outcome.output


def test_local_service_that_gets_no_prompt_is_no_obstacle(cli, write, outside):
    write("bot.py", SEARCHING.replace("ASK", "get(f'http://localhost:{os.environ[\"PORT\"]}/config')"))
    assert cli("init", "bot:agent").exit_code == 0
    assert outside.seen


@pytest.mark.parametrize("host", ["localhost", "search.test"])
def test_allowed_host_goes_into_a_suite_that_passes(host, cli, write, outside):
    write("bot.py", SEARCHING.replace("ASK", f"get('http://{host}:{outside.server_port}', params={{'q': text}})"))
    assert cli("init", "bot:agent").exit_code == 2
    assert cli("init", "bot:agent", "--allow-host", host).exit_code == 0
    assert cli("run", "bot.tank.yaml").exit_code == 0


def test_host_that_is_needed_at_import_is_named_with_the_flag(cli, write, outside):
    write("bot.py", "import socket\nsocket.getaddrinfo('config.test', 80)\ndef agent(text):\n    return 'ok'")
    outcome = cli("init", "bot:agent")
    assert (outcome.exit_code, outside.looked_up) == (2, [])
    assert "config.test at bot.py:2" in outcome.output and "--allow-host" in outcome.output


@pytest.mark.parametrize("source", ["{load}\ndef agent(text): ...", "def agent(text): {load}"])
def test_refused_vocabulary_comes_with_the_way_to_fetch_it(source, cli, write, outside):
    load = "import tiktoken.load; tiktoken.load.load_tiktoken_bpe('http://vocabulary.test/base')"
    write("bot.py", source.format(load=load))
    outcome = cli("init", "bot:agent")
    assert (outcome.exit_code, outside.looked_up) == (2, [])
    assert "tiktoken_download" in outcome.codes
