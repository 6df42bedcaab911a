"""Runs whole processes in a scratch folder, measures them, and refuses a figure from one that did not pass."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
TOWTANK = Path(sys.executable).with_name("towtank")
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "LOGFIRE_SEND_TO_LOGFIRE": "false"}


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu:.2f} s CPU, {self.megabytes:.0f} MB"


class Series(list):
    """The costs of one measure, one from each round."""

    @property
    def median(self):
        return Cost(*map(statistics.median, zip(*self, strict=True)))

    def over(self, other):
        """The ratio of the times in each round. A shared machine's speed drifts, so only neighbours can be compared."""
        return [ours.seconds / theirs.seconds for ours, theirs in zip(self, other, strict=True)]

    def __str__(self):
        return str(self.median)


class Bench:
    def __init__(self, folder, rounds, released):
        """`released` is the environment that has the last release."""
        self.folder, self.rounds = Path(folder), rounds
        self.released = released.absolute() / "bin" / "towtank"
        # Nothing else is inherited: a proxy, a key or PYTHONDONTWRITEBYTECODE would each change what is measured.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONPATH": str(HERE), **NO_TELEMETRY}

    def run(self, *command, status=0):
        """Returns the cost, and what the process printed. It must exit with `status`."""
        with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
            began = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)), cwd=self.folder, env=self.env, stdout=output, stderr=subprocess.STDOUT
            )
            _, ending, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(ending)
            output.seek(0)
            printed = output.read()
        require(process.returncode == status, f"{process.args} exited with {process.returncode}:\n{printed[-2000:]}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024), printed

    def script(self, name, count, *arguments):
        cost, printed = self.run(sys.executable, HERE / f"{name}.py", count, *arguments)
        require(printed.split()[-1:] == [str(count)], f"{name} did not pass {count} times:\n{printed[-2000:]}")
        return cost

    def scripts_at_once(self, copies, *arguments):
        with ThreadPoolExecutor(copies) as pool:
            seconds, cpu, megabytes = zip(*pool.map(lambda _: self.script(*arguments), range(copies)), strict=True)
        return Cost(max(seconds), sum(cpu), max(megabytes))

    def towtank(self, suite, *options, cases, checks, program=TOWTANK):
        """The store is the evidence: it must hold a trace and that many passed checks for each case."""
        shutil.rmtree(self.folder / ".towtank", ignore_errors=True)
        cost, _ = self.run(program, "run", suite, *options)
        with self.trials_file().open("rb") as lines:
            trials = (record for record in map(json.loads, lines) if record["type"] == "trial")
            passed = sum(
                [check["status"] for check in trial["checks"]] == ["pass"] * checks and bool(trial["trace"]["steps"])
                for trial in trials
            )
        require(passed == cases, f"towtank stored {passed} passed trials of {cases}")
        return cost

    def trials_file(self):
        (path,) = self.folder.glob(".towtank/runs/*/trials.jsonl")
        return path

    def in_turns(self, *measures, rounds=None):
        """A `Series` for each measure. Every other round goes backwards, so that none always comes first."""
        turns = [(measure, Series()) for measure in measures]
        for number in range(rounds or self.rounds):
            for measure, series in reversed(turns) if number % 2 else turns:
                series.append(measure())
        return [series for _, series in turns]

    def write(self, name, *pieces):
        with (self.folder / name).open("w", encoding="utf-8") as stream:
            for piece in pieces:
                stream.writelines(piece)
        return name

    @contextmanager
    def server(self):
        command = [sys.executable, HERE / "server.py"]
        with subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = process.stdout.readline().strip()
                require(url, "the server did not start")
                self.env["OPENAI_BASE_URL"] = f"{url}/v1"
                yield url
            finally:
                process.kill()


def require(condition, problem):
    if not condition:
        sys.exit(f"No figure was taken: {problem}")
