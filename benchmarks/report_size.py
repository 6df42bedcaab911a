"""Times the HTML report of a large run: `python benchmarks/report_size.py [TRIALS]`. Needs Chromium.

It exits with 1 if the page is not ready within 1 s, or a filter does not answer within 100 ms.
"""

import contextlib
import random
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.browser import chromium
from support.made_runs import store, trial
from towtank.core.result import CaseInfo
from towtank.core.verdict import Verdict
from towtank.report.html.page import write_html

CHANCE = random.Random(1)
WORDS = ["".join(CHANCE.choices("etaoinshrdlucmfw", k=CHANCE.randint(2, 9))) for _ in range(3000)]
AFTER = """async ([action, ready]) => {
  const began = performance.now();
  new Function(action)();
  do await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  while (!new Function(`return ${ready}`)());
  return action ? performance.now() - began : performance.now();
}"""
SEARCH = "const box = document.querySelector('input'); box.value = '{}'; box.dispatchEvent(new Event('input'))"
ACTIONS = {
    "open": ("", "document.querySelector('.verdict')"),
    "ready to search": ("", "performance.getEntriesByName('ready to search').length"),
    "show the list": ("location.hash = '#trials'", "document.querySelector('.step')"),
    "search for a word": (SEARCH.format(WORDS[7]), "document.querySelector('.total a')"),
    "search that matches all": (SEARCH.format("case-"), "true"),
    "filter": ("document.querySelector('[name=pass]').click()", "true"),
    "open a trial": (
        "document.querySelector('.window').dispatchEvent(new KeyboardEvent('keydown', {key: 'End', bubbles: true}))",
        "location.hash.includes(document.querySelector('h1').innerText)",
    ),
}
LIMITS = {
    "open": 1000,
    "ready to search": 1000,
    "search for a word": 100,
    "search that matches all": 100,
    "filter": 100,
}
"""In milliseconds."""


def prose(words):
    return " ".join(CHANCE.choices(WORDS, k=words))


def trials(total):
    """Three turns, each with two model calls and a tool call, under a long prompt. One trial in ten fails."""
    system, tools = prose(400), [{"name": f"tool_{n}", "description": prose(30)} for n in range(10)]
    for n in range(total):
        messages, steps = [{"role": "system", "content": system}], []
        for turn in (1, 2, 3):
            asked, result, reply, name = prose(12), prose(40), prose(30), CHANCE.choice(tools)["name"]
            first = [*messages, {"role": "user", "content": asked}]
            second = [*first, {"role": "tool", "content": result}]
            messages = [*second, {"role": "assistant", "content": reply}]
            made = [
                {"kind": "user", "input": asked},
                {"kind": "model", "input": {"messages": first, "tools": tools}, "output": {"text": ""}},
                {"kind": "tool", "name": name, "input": {"id": n}, "output": result},
                {"kind": "model", "input": {"messages": second, "tools": tools}, "output": {"text": reply}},
                {"kind": "reply", "output": reply},
            ]
            steps += [step | {"turn": turn} for step in made]
        verdict = Verdict("pass" if n % 10 else "fail", f"not_called {name}", 13, check="not_called")
        yield trial(CaseInfo(f"case-{n}", "a.tank.yaml", tags=(f"tag-{n % 20}",)), steps, [verdict], duration=1.5)


def measure_writing(total):
    run = store(trials(total))
    began = time.process_time()
    write_html(run, "report.html")
    print(f"write: {time.process_time() - began:.1f} s of CPU")
    tracemalloc.start()
    write_html(run, "report.html")
    print(f"peak memory of writing: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()
    print(f"store: {sum(file.stat().st_size for file in run.folder.iterdir()) / 1e6:.0f} MB")
    print(f"report: {Path('report.html').stat().st_size / 1e6:.1f} MB")


def measure_page(file):
    """Returns whether every time is within its limit."""
    times = {name: [] for name in ACTIONS}
    with chromium() as browser:
        for _ in range(5):
            page = browser.new_page(bypass_csp=True)
            page.goto(Path(file).resolve().as_uri(), wait_until="commit")
            for name, action in ACTIONS.items():
                times[name].append(page.evaluate(AFTER, action))
            page.close()
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    for name, median in medians.items():
        print(f"{name}: {median:.0f} ms" + (f" (limit {LIMITS[name]})" if name in LIMITS else ""))
    return all(medians[name] <= limit for name, limit in LIMITS.items())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        measure_writing(int(sys.argv[1]) if sys.argv[1:] else 10_000)
        sys.exit(0 if measure_page("report.html") else 1)
