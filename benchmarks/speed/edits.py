"""W5: the time from saving an agent's prompt to its verdict under `run --watch`, and the memory over many saves."""

import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from processes import HERE, TOWTANK, require

SUITE = """agent: edited:agent
stubs: [{tool: query_logistics, returns: shipped}]
cases:
  - input: Where is order 7?
    script: [{call: {tool: query_logistics, args: {order_id: "7"}}}, Order 7 has shipped.]
    expect: [{contains: shipped}, {called: query_logistics}]
"""


def save_prompt(bench, number):
    """Returns what is new in it. Every version has the same size."""
    mark = f"version {number:04}"
    source = (HERE / "shop_framework.py").read_text(encoding="utf-8")
    bench.write("edited.py", source.replace('PROMPT = "', f'PROMPT = "{mark}. '))
    return mark


class Watcher:
    """A running `towtank run --watch`."""

    def __init__(self, bench, process):
        self._bench, self._process = bench, process

    def await_verdict(self):
        """Returns when it was printed."""
        printed, moment = "", None
        for line in self._process.stdout:
            if line.startswith("Watching"):
                break
            printed += line
            if line.startswith("1 passed"):
                moment = time.perf_counter()
        require(moment, f"a watched run did not pass:\n{printed[-2000:]}")
        return moment

    def seconds_to_verdict(self, number):
        """The stored request is the evidence that the saved prompt was the one tested."""
        began = time.perf_counter()
        mark = save_prompt(self._bench, number)
        seconds = self.await_verdict() - began
        newest = max(self._bench.folder.glob(".towtank/runs/*/trials.jsonl"))
        records = [json.loads(line) for line in newest.read_bytes().splitlines()]
        require(mark in json.dumps(records), f"the run after saving {mark} tested another prompt")
        return seconds

    def megabytes(self):
        """Of the command and all its processes."""
        return sum(map(_resident_pages, _family(self._process.pid))) * 4096 / 2**20


def _family(process):
    children = " ".join(path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children"))
    return [process, *(member for child in children.split() for member in _family(child))]


def _resident_pages(process):
    return int(Path(f"/proc/{process}/statm").read_text().split()[1])


@contextmanager
def watching(bench, suite):
    command = [TOWTANK, "run", suite, "--watch"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=bench.folder, env=bench.env, text=True, **streams) as process:
        try:
            watcher = Watcher(bench, process)
            watcher.await_verdict()
            yield watcher
        finally:
            process.terminate()
            process.communicate()
