import datetime
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.suites import codes, run_suite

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


AT_IMPORT = "from datetime import date\nTODAY = str(date.today())\n"
STORING = {
    "itself": AT_IMPORT + "agent = lambda text: TODAY",
    "another module": "from prompts import TODAY\nagent = lambda text: TODAY",
    "a late import": "def agent(text):\n    import prompts\n    return prompts.TODAY",
}
ELSEWHERE = """
    import multiprocessing, subprocess, sys, threading
    from concurrent.futures import ProcessPoolExecutor
    from datetime import date

    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    both_running = threading.Barrier(2)

    def day():
        return str(date.today())

    def thread(text):
        days = []
        worker = threading.Thread(target=lambda: days.append(day()))
        worker.start()
        worker.join()
        return days[0]

    def threads_at_once(text):
        both_running.wait(30)
        found = thread(text)
        both_running.wait(30)
        return found

    def shared_pool(text):
        return pool.submit(day).result()

    def fork(text):
        with multiprocessing.get_context("fork").Pool(1) as forked:
            return forked.apply(day)

    def program(text):
        return subprocess.check_output([sys.executable, "-c", "import datetime; print(datetime.date.today())"], text=True)
"""


def on(*days):
    return [{"id": day, "input": day, "today": day, "expect": {"contains": day}} for day in days]


@pytest.mark.parametrize("where", STORING)
def test_date_that_is_stored_at_import_is_the_suites_and_a_case_of_another_day_is_not_judged(write, where):
    write("prompts.py", AT_IMPORT)
    write("dated.py", STORING[where])
    cases = [*on("2004-02-29"), {"id": "other", "input": "a", "today": "2001-01-31", "expect": {"contains": "-"}}]
    outcome = run_suite("--concurrency", 1, agent="dated:agent", today="2004-02-29", cases=cases)
    assert outcome.statuses == {"2004-02-29": "pass", "other": "unknown"}, outcome.output
    assert "date_read_at_import" in codes(outcome.json["cases"][1]["trials"][0])


@pytest.mark.parametrize(("first", "second"), [({}, "unknown"), ({"today": "2004-02-29"}, "pass")])
def test_suite_that_shares_an_import_with_one_of_another_day_is_judged_only_if_any_day_will_do(
    write, cli, first, second
):
    write("dated.py", STORING["another module"])
    write("prompts.py", AT_IMPORT)
    for name, day in (("a", first), ("b", {} if first else {"today": "2004-02-29"})):
        case = {"id": name, "input": "a", "expect": {"contains": "-"}}
        write(f"{name}.tank.json", json.dumps({"agent": "dated:agent", "cases": [case], **day}))
    outcome = cli("run")
    assert (outcome.statuses, "prompts.py:2" in outcome.output) == ({"a": "pass", "b": second}, True)


LIBRARY_USER = """
    import threading
    import LIBRARY
    LIBRARY.now()
    both_running = threading.Barrier(2)

    def note():
        LIBRARY.now()

    def agent(text):
        both_running.wait(30)
        worker = threading.Thread(target=note)
        worker.start()
        worker.join()
        both_running.wait(30)
        return text
"""


@pytest.mark.parametrize(("library", "status"), [("journal", "pass"), ("pendulum", "unknown")])
def test_library_that_reads_the_date_outside_a_trial_counts_only_if_dates_are_its_job(
    write, monkeypatch, library, status
):
    write(f"site-packages/{library}.py", "import datetime\ndef now():\n    return datetime.datetime.now()")
    monkeypatch.syspath_prepend("site-packages")
    write("dated.py", LIBRARY_USER.replace("LIBRARY", library))
    outcome = run_suite(agent="dated:agent", cases=on("2004-02-29", "2001-01-31"))
    sys.modules.pop(library, None)
    assert set(outcome.statuses.values()) == {status}, outcome.output


def test_timestamp_at_import_is_only_a_warning_if_the_trial_reads_the_date_too(write):
    write("dated.py", AT_IMPORT + "agent = lambda text: str(date.today())")
    outcome = run_suite(agent="dated:agent", cases=on("2004-02-29", "2001-01-31"))
    assert (set(outcome.statuses.values()), "dated.py:2" in outcome.output) == ({"pass"}, True), outcome.output


@pytest.mark.parametrize("agent", ["thread", "shared_pool", "fork", "program"])
def test_thread_or_process_of_the_agent_sees_the_cases_day(write, agent):
    write("dated.py", ELSEWHERE)
    outcome = run_suite("--concurrency", 1, agent=f"dated:{agent}", cases=on("2004-02-29", "2001-01-31"))
    sys.modules["dated"].pool.shutdown()
    assert set(outcome.statuses.values()) == {"pass"}, outcome.output


def test_bare_thread_cannot_be_given_two_days_at_once(write):
    write("dated.py", ELSEWHERE)
    cases = [case | {"expect": {"contains": "-"}} for case in on("2004-02-29", "2001-01-31")]
    outcome = run_suite(agent="dated:threads_at_once", cases=cases)
    assert set(outcome.statuses.values()) == {"unknown"}, outcome.output
    assert "date_read_without_trial" in codes(outcome.json["cases"][0]["trials"][0])
