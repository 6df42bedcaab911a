"""Times the report and the workbench on a large run: `python benchmarks/report_size.py [TRIALS]`. Needs Chromium.

Each trial has 15 steps of random words. Browser times are medians of five, up to the next frame. Use an idle machine.
It exits with 1 if a page is not ready within 1 s, or a filter does not answer within 100 ms.
"""

import contextlib
import json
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
from support.workbench import Bench
from towtank.core.result import CaseInfo
from towtank.core.verdict import Verdict
from towtank.report.html.page import write_html

SUITE = "a.tank.yaml"
CHANCE = random.Random(1)
WORDS = ["".join(CHANCE.choices("etaoinshrdlucmfw", k=CHANCE.randint(2, 9))) for _ in range(3000)]
AFTER = """async ([action, ready]) => {
  const began = performance.now();
  new Function(action)();
  do {
    if (performance.now() - began > 20000) throw new Error(`never true: ${ready}`);
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  } while (!new Function(`return ${ready}`)());
  return action ? performance.now() - began : performance.now();
}"""
SEARCH = "const box = document.querySelector('input'); box.value = '{}'; box.dispatchEvent(new Event('input'))"
IN_REPORT = {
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
IN_WORKBENCH = {
    "open": ("", "document.querySelector('.row .mark.pass') && document.querySelector('.run-outcome')"),
    "search for a word": (SEARCH.format(WORDS[7]), "document.querySelector('.row').ariaSetSize < 1000"),
    "search that matches all": (SEARCH.format("case-"), "true"),
    "filter": ("document.querySelectorAll('.filters button')[1].click()", "!document.querySelector('.row .pass')"),
    "open a trial": ("document.querySelectorAll('.row')[1].click()", "document.querySelector('.step')"),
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
        info = CaseInfo(f"case-{n}", SUITE, tags=(f"tag-{n % 20}",))
        yield trial(info, steps, [verdict], duration=CHANCE.uniform(0.5, 3))


def write_suite(run):
    """The workbench lists the cases of a suite. It does not load the agent for that."""
    cases = [{"id": case.info.id, "tags": case.info.tags, "input": prose(12)} for case in run.cases]
    suite = {"agent": "shop:agent", "expect": [{"not_called": "refund"}], "cases": cases}
    Path(SUITE).write_text(json.dumps(suite, indent=1), "utf-8")


def measure_writing(run):
    began = time.process_time()
    write_html(run, "report.html")
    print(f"write: {time.process_time() - began:.1f} s of CPU")
    tracemalloc.start()
    write_html(run, "report.html")
    print(f"peak memory of writing: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()
    print(f"store: {sum(file.stat().st_size for file in run.folder.iterdir()) / 1e6:.0f} MB")
    print(f"report: {Path('report.html').stat().st_size / 1e6:.1f} MB")


def measure_workbench(browser):
    began = time.perf_counter()
    bench = Bench()
    try:
        bench.until("suites")
        bench.until("history")
        print(f"workbench, from the command until the suite and the run are read: {time.perf_counter() - began:.1f} s")
        return measure_page(browser, "workbench", bench.url, IN_WORKBENCH)
    finally:
        bench.close()


def measure_page(browser, title, address, actions):
    """Returns whether every time is within its limit."""
    times = {name: [] for name in actions}
    for _ in range(5):
        page = browser.new_page(bypass_csp=True)
        page.goto(address, wait_until="commit")
        for name, action in actions.items():
            times[name].append(page.evaluate(AFTER, action))
        page.close()
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    for name, median in medians.items():
        print(f"{title}, {name}: {median:.0f} ms" + (f" (limit {LIMITS[name]})" if name in LIMITS else ""))
    return all(median <= LIMITS[name] for name, median in medians.items() if name in LIMITS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run = store(trials(int(sys.argv[1]) if sys.argv[1:] else 10_000))
        measure_writing(run)
        write_suite(run)
        with chromium() as browser:
            is_report_fast = measure_page(browser, "report", Path("report.html").resolve().as_uri(), IN_REPORT)
            is_workbench_fast = measure_workbench(browser)
        sys.exit(0 if is_report_fast and is_workbench_fast else 1)
