"""`run --watch`, as a real process whose files are edited."""

import json
import os
import py_compile
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.cli import Outcome
from support.model_server import chat_server
from towtank.commands.saves import Saves
from towtank.commands.warm.usage import TouchedFiles
from towtank.files.watching import stamp_of


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, Path("log.txt").read_text()
        time.sleep(0.01)
    return found


class Watching:
    def __init__(self, *args, **variables):
        command = [sys.executable, "-m", "towtank", "run", "--watch", "--json", "out.json", *args]
        with open("log.txt", "wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(command, env=os.environ | variables, **streams)
        self.runs = 0

    @property
    def printed(self):
        return Path("log.txt").read_text()

    def next(self):
        """The next run's outcome."""
        self.runs += 1
        until(lambda: self.printed.count("Ctrl-C") >= self.runs)
        return Outcome(0, self.printed, "", "", Path("out.json"))

    def reply(self):
        steps = self.next().json["cases"][0]["trials"][0]["steps"]
        return next(step["output"] for step in steps if step["kind"] == "reply")


@pytest.fixture
def watching():
    started = []

    def start(*args, **variables):
        started.append(Watching(*args, **variables))
        return started[-1]

    yield start
    for each in started:
        each.process.terminate()
        assert each.process.wait(60) == 130, each.printed


def save_unnoticeably(path, text):
    """Same size, same time, and a .pyc file of what was there before."""
    before = os.stat(path)
    if path.endswith(".py"):
        py_compile.compile(path)
    with open(path, "r+") as file:
        file.write(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


ONE_CASE = "agent: bot:agent\ncases: [{id: a, input: hi, expect: {contains: a}}]\n"
LIBRARY = "import os\nMODE = os.environ.get('LIBRARY_MODE', 'plain')\nimported_by = os.getpid()\nregistered = []\n"
BOT = """
import os, pathlib
import editable, library, words
library.registered.append("tool")

def agent(text):
    prompt = pathlib.Path("prompts/main.unusual").read_text()
    state = "warm" if library.imported_by != os.getpid() else "cold"
    return f"{words.WORD} {prompt} {editable.WORD} {library.MODE} {len(library.registered)} {state}"
"""


def test_nothing_stale_is_tested_though_the_library_stays_imported(watching, write, tmp_path_factory):
    site, checkout = tmp_path_factory.mktemp("site-packages"), tmp_path_factory.mktemp("checkout")
    (site / "library.py").write_text(LIBRARY)
    (checkout / "editable.py").write_text("WORD = 'e1'")
    write("s.tank.yaml", ONE_CASE)
    write("bot.py", BOT)
    write("words.py", "WORD = 'w1'")
    write("prompts/main.unusual", "p1")
    watch = watching(PYTHONPATH=os.pathsep.join(map(str, (site, checkout))))
    assert watch.reply() == "w1 p1 e1 plain 1 cold"
    save_unnoticeably("words.py", "WORD = 'w2'")
    assert watch.reply() == "w2 p1 e1 plain 1 warm"
    write("prompts/.new", "p2").replace("prompts/main.unusual")
    assert watch.reply() == "w2 p2 e1 plain 1 warm"
    save_unnoticeably(str(checkout / "editable.py"), "WORD = 'e2'")
    assert watch.reply() == "w2 p2 e2 plain 1 warm"
    write(".env", "LIBRARY_MODE=dotenv")
    assert watch.reply() == "w2 p2 e2 dotenv 1 cold"
    write("words.py", "WORD = 'w3'")
    assert watch.reply() == "w3 p2 e2 dotenv 1 warm"
    write("library.py", LIBRARY + "MODE = 'namesake'")
    assert watch.reply() == "w3 p2 e2 namesake 1 cold"
    os.remove("library.py")
    assert watch.reply() == "w3 p2 e2 dotenv 1 cold"
    write("bot.py", "import os; os.environ['LIBRARY_MODE'] = 'code'" + BOT)
    assert watch.reply() == "w3 p2 e2 code 1 cold"


def test_import_that_was_removed_has_no_effect_any_more(watching, write, tmp_path_factory):
    site = tmp_path_factory.mktemp("site-packages")
    (site / "library.py").write_text(LIBRARY)
    (site / "plugin.py").write_text("import library\nlibrary.MODE = 'patched'")
    agent = "import library, os\nagent = lambda text: f'a {library.MODE} {library.imported_by != os.getpid()}'\n"
    write("s.tank.yaml", ONE_CASE)
    write("bot.py", agent + "import plugin")
    watch = watching(PYTHONPATH=str(site))
    assert watch.reply() == "a patched False"
    write("bot.py", agent + "import json, plugin")
    assert watch.reply() == "a patched True"
    write("bot.py", agent + "import json")
    assert watch.reply() == "a plain False"


def test_it_outlives_broken_code_and_starts_with_the_last_failures(watching, write):
    agent = "def agent(text):\n    open('order.txt', 'a').write(text)\n    return text\n"
    cases = ", ".join(f"{{id: {name}, input: {name}, expect: {{not: {{contains: c}}}}}}" for name in "abc")
    write("s.tank.yaml", f"agent: bot:agent\ncases: [{cases}]\n")
    write("bot.py", agent)
    watch = watching("--concurrency", "1")
    assert watch.next().statuses == {"a": "pass", "b": "pass", "c": "fail"}
    write("bot.py", "def agent(:")
    assert "SyntaxError" in watch.next().output
    assert not Path("out.json").exists()
    write("bot.py", "import os; os._exit(7)")
    assert "7" in watch.next().output.splitlines()[-2]
    write("bot.py", "open('hangs', 'w')\nwhile True: pass")
    until(Path("hangs").exists)
    write("bot.py", "import missing\n" + agent)
    assert "ModuleNotFoundError" in watch.next().output
    write("missing.py", "")
    assert list(watch.next().statuses) == ["a", "b", "c"]
    assert Path("order.txt").read_text() == "abc" + "cab"


SPENDER = """
import json, os, urllib.request

def refund():
    with open("ledger.txt", "a") as file:
        file.write("x")
    return "done"

def agent(text):
    if text == "write":
        return refund()
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    request = urllib.request.Request(os.environ["URL"] + "/chat/completions", body, {"content-type": "application/json"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
SPENDING_SUITE = """
agent: bot:agent
tools: {refund: {at: "bot:refund"}}
judge: {model: m, base_url: "${URL}", api_key: none, cache: none}
cases:
  - {id: writes, input: write, expect: {called: refund}}
  - {id: live, input: hi, expect: {contains: fine}}
  - {id: scripted, input: hi, script: [hello], expect: {contains: hello}}
  - {id: judged, input: hi, script: [hello], expect: {judge: It greets}}
"""


@pytest.mark.parametrize(("flags", "times"), [([], 1), (["--spend", "--real-writes"], 2)])
def test_a_save_spends_and_writes_only_with_consent(watching, write, flags, times):
    write("s.tank.yaml", SPENDING_SUITE)
    write("bot.py", SPENDER)
    with chat_server(lambda _: json.dumps({"reason": "fine", "score": 1})) as server:
        watch = watching(*flags, URL=server.url)
        assert set(watch.next().statuses.values()) == {"pass"}
        write("bot.py", SPENDER + "\n")
        outcome = watch.next()
    assert (len(server.requests), Path("ledger.txt").read_text()) == (2 * times, "x" * times)
    paid = "pass" if flags else "error"
    assert outcome.statuses == {"writes": "pass", "live": paid, "scripted": "pass", "judged": paid}
    assert ("save_does_not_spend" in outcome.codes) == (not flags)


def test_a_save_does_not_run_an_agent_that_could_spend_unseen(watching, write):
    write("bot.py", "open('ran', 'a').write('x'); print('a')")
    write("s.tank.yaml", ONE_CASE.replace("bot:agent", json.dumps({"command": [sys.executable, "bot.py"]})))
    watch = watching()
    watch.next()
    write("prompt.md", "new")
    assert "--spend" in watch.next().output
    assert Path("ran").read_text() == "x"


def test_what_a_run_writes_starts_no_other(write):
    prompt, state, log = (str(write(name, "0")) for name in ("prompt.txt", "state.json", "service.txt"))
    saves = Saves()

    def run_that_changes(*paths):
        files = TouchedFiles({path: stamp_of(path) for path in (prompt, state)}, {state})
        for path in paths:
            Path(path).write_text(Path(path).read_text() + "1")
        return saves.after_run(files)

    assert run_that_changes(state, prompt) == run_that_changes(state, prompt) == {prompt}
    # Another process wrote this one. That shows only when it happens again.
    assert [run_that_changes(log), run_that_changes(log)] == [{log}, set()]


def test_no_run_outlives_a_killed_watcher(write):
    write("s.tank.yaml", ONE_CASE)
    write("bot.py", "import os, time\nos.mkfifo('alive')\nheld = open('alive', 'w')\ntime.sleep(600)")
    watch = Watching()
    until(Path("alive").exists)
    with open("alive") as alive:
        watch.process.send_signal(signal.SIGKILL)
        watch.process.wait()
        assert alive.read() == ""


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--watch", "--resume"], "not_with_watch"),
        (["--watch", "--mode", "record"], "watch_would_record"),
        (["--spend"], "needs_watch"),
    ],
)
def test_options_that_make_no_sense_are_refused(cli, suite, flags, code):
    assert code in cli("run", suite("ok"), *flags).codes


def test_broken_save_removes_neither_a_baseline_nor_a_file_that_was_edited(watching, write, cli):
    write("s.tank.yaml", ONE_CASE)
    write("bot.py", "agent = lambda text: 'a'")
    cli("run", "--json", "out.json")
    watch = watching("--baseline", "out.json", "--markdown", "notes.md", "--junit", "out.xml")
    watch.next()
    write("notes.md", "mine")
    write("s.tank.yaml", "cases: [")
    watch.next()
    assert [Path(name).exists() for name in ("out.json", "notes.md", "out.xml")] == [True, True, False]


def test_file_that_only_a_trial_reads_is_watched_despite_workers(watching, write):
    write("s.tank.yaml", ONE_CASE + "repeat: 4")
    write("bot.py", "import pathlib\nagent = lambda text: pathlib.Path('word.unusual').read_text()")
    write("word.unusual", "a1")
    watch = watching("--workers", "2")
    assert watch.reply() == "a1"
    write("word.unusual", "a22")
    assert watch.reply() == "a22"
