import datetime
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

AGENT = """
    import asyncio, time
    from concurrent.futures import ThreadPoolExecutor
    from datetime import UTC, date, datetime
    from email.utils import formatdate
    from time import strftime

    stored_at_import = datetime.now

    def days():
        assert type(datetime.now()) is datetime and formatdate().split()[3] not in ("2001", "2004")
        return [
            str(date.today()), str(datetime.now().date()), str(datetime.today().date()), strftime("%Y-%m-%d"),
            str(datetime.now(tz=UTC).astimezone().date()), time.strftime("%Y-%m-%d", time.localtime(time.time())),
            str(date.fromtimestamp(time.time_ns() // 10**9)), str(stored_at_import().date()),
        ]

    def plain(text):
        time.sleep(0.05)
        with ThreadPoolExecutor() as pool:
            return " ".join({*days(), *pool.submit(days).result()})

    async def waiting(text):
        await asyncio.sleep(0.05)
        return " ".join(set(days()))
"""


@pytest.mark.parametrize("agent", ["plain", "waiting"])
def test_trials_that_run_at_once_each_see_their_own_day(write, cli, agent):
    write("dated.py", AGENT)
    cases = [
        {"input": "a", "today": "2004年2月29日", "expect": {"equals": "2004-02-29"}},
        {"input": "b", "today": "2001/1/31 09:30", "fast_forward": True, "expect": {"equals": "2001-01-31"}},
        {"input": "c", "expect": {"not_contains": ["2001", "2004"]}},
    ]
    suite = write("a.tank.json", json.dumps({"agent": f"dated:{agent}", "repeat": 2, "cases": cases}))
    result = cli("run", suite)
    assert result.statuses == dict.fromkeys("abc", "pass"), result.output
    assert datetime.date.today().year > 2004 and time.localtime().tm_year > 2004


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"reply": body.get("date", "none")}).encode())


def test_service_is_told_the_day_and_one_that_cannot_be_is_an_error(write, cli):
    def run(agent):
        suite = {"agent": agent, "today": "2025-03-15", "cases": {"input": "a", "expect": {"equals": "2025-03-15"}}}
        return cli("run", write("a.tank.json", json.dumps(suite)))

    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        told = run({"http": {"url": url, "body": {"q": "{{input}}", "date": "{{today}}"}}})
        untold = run({"http": {"url": url}})
        server.shutdown()
    assert told.statuses == {"a": "pass"}, told.output
    assert untold.statuses == {"a": "error"} and "{{today}}" in untold.output
    assert "no place for the day" in untold.output and "variant's" not in untold.output
    command = run({"command": "cat"})
    assert command.statuses == {"a": "error"} and "cannot reach a command agent" in command.output
