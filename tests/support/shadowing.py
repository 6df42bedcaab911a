"""A small store for shadow to run, whose candidate is broken for one product category."""

import json
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from types import SimpleNamespace

CATEGORIES = ("图书", "家电", "服装", "生鲜")

STORE = """
import time
from pathlib import Path

def stock(item):
    return "有货"

def reserve(item):
    Path("reserved.txt").write_text(item)
    return "real"

TOOLS = [stock, reserve]

def live(text, history):
    while text.startswith("wait") and not Path("go").exists():
        Path("waiting").touch()
        time.sleep(0.01)
    return f"{stock(text)} {reserve(text)} {len(history)}"

def candidate(text, history):
    answer = live(text, history)
    return "抱歉，请联系人工" if "家电" in text else answer
"""

SUITE = """
agent: store:{agent}
tools: {{stock: {{effect: read}}, reserve: {{effect: write}}}}
expect: [{{contains: 有货}}]
cases: [{{input: x}}]
"""


def write_store(write, agent="candidate", keys=""):
    write("store.py", STORE)
    return write("store.tank.yaml", SUITE.format(agent=agent) + keys)


def request(number):
    category = CATEGORIES[number % len(CATEGORIES)]
    return {"input": f"{category} {number} 号还有吗", "category": category, "user": f"u{number}"}


def send(url, body=None, headers=None):
    """Gives the status and the text."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers or {}), timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


@contextmanager
def mirror(*args):
    """`towtank shadow` in a process of its own. `.end(signal)` gives its exit status, output and JSON."""
    command = [sys.executable, "-m", "towtank", "shadow", *map(str, args), "--port", "0", "--json", "out.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as process:

        def end(*signals):
            for number in signals:
                process.send_signal(number)
            output = process.communicate(timeout=20)[0]
            with open("out.json", encoding="utf-8") as file:
                return process.returncode, output, json.load(file)

        try:
            line = process.stdout.readline()
            found = re.search(r"http://[\d.:]+", line)
            assert found, line + process.stdout.read()
            yield SimpleNamespace(url=found[0], end=end)
        finally:
            process.kill()


def eventually(probe, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found
