"""The workloads. Each takes the bench and a scale, 1 or less, and yields its rows of the table.

Each figure is of a whole process. The tools take turns, with the same pinned packages and towtank as a wheel. A ratio
is taken within each round, and its row gives the median and the range. vcrpy, the largest W1 and pydantic-evals at a
set concurrency run once. A figure counts only if every case passed.

- W1: an async agent answers at once with text and two tool calls, and each case has three checks. pydantic-evals gets
  its cases as Python objects, and stores and prints nothing. The floor is a bare asyncio loop with the same checks.
- W2: the same cases against a loopback server, so the ideal is 2.0 s. All three use aiohttp.
- W3: different chat calls, replayed with the server gone. The floor is the SDK over a transport in memory. vcrpy
  compares a request with every recorded one, so its time grows with the square of the calls.
- W4: one stubbed tool call and a reply. pydantic-evals has a `FunctionModel`, and the floor is the agent and SDK with
  replies from memory. Dividing one process's floor also divides its imports, and takes two cores to be twice one, so
  the floor is also measured shared among processes.
- Sweep: imports are a tenth of its time on one worker, so two can be at most 1.8 times as fast.
- W5: from the write of a prompt to the printed verdict. Each stored request must hold the new prompt.
- Plugin: most of the cost is pytest listing the package's files. That is more under pip, which lists bytecode too.
- Storage: the agent sends the whole history at each turn, so 2 is linear and 4 quadratic.
"""

import json
import math
import os
import statistics
import sys
import urllib.request
from functools import partial
from importlib import metadata
from typing import NamedTuple

import edits
import shop
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from processes import TOWTANK, require

from towtank.core.suite import DEFAULT_CONCURRENCY

CONCURRENCY = 100
_SWEPT_CASES = 56
"""Each has 18 faults."""


class Row(NamedTuple):
    title: str
    measured: str
    figure: float
    unit: str = ""
    least: float | None = None
    most: float | None = None


def _ratio_row(title, measured, ratios, **target):
    spread = f"{len(ratios)} rounds, {min(ratios):.2f}x to {max(ratios):.2f}x"
    return Row(title, f"{spread}: {measured}", statistics.median(ratios), "x", **target)


def _over_release(title, ours, released):
    measured = f"{ours.median.seconds:.2f} s and {released.median.seconds:.2f} s"
    return _ratio_row(f"{title}: time over the last release", measured, ours.over(released), most=1)


def overhead(bench, scale):
    cases, many = int(10_000 * scale), int(100_000 * scale)
    small, large = _shop_run(bench, cases), _shop_run(bench, many)
    _shop_run(bench, 1)()
    peer, ours, floor = bench.in_turns(
        partial(bench.script, "with_pydantic_evals", cases, 0),
        small,
        partial(bench.script, "with_asyncio", cases, DEFAULT_CONCURRENCY),
        rounds=bench.rounds * 5,
    )
    title = f"W1, {cases:,} cases"
    measured = f"towtank {ours}; pydantic-evals {peer}; asyncio {floor}"
    yield _ratio_row(f"{title}: speed over pydantic-evals", measured, peer.over(ours), least=3.5)
    ours, peer = ours.median, bench.script("with_pydantic_evals", cases, DEFAULT_CONCURRENCY)
    held = f"{title}: the same, with pydantic-evals held to {DEFAULT_CONCURRENCY} at once"
    yield Row(held, f"pydantic-evals {peer}", peer.seconds / ours.seconds, "x")
    yield Row(f"{title}: peak memory", "", ours.megabytes, " MB", most=150)
    cost = large()
    growth = (cost.seconds / many) / (ours.seconds / cases)
    yield Row(f"W1, {many:,} cases: time a case over that at {cases:,}", f"towtank {cost}", growth, "x", most=1.3)
    yield _traces_held(bench, int(2_000 * scale))


def _traces_held(bench, cases):
    """Two runs that differ only in the size of their traces."""
    bench.write("bulky.py", _BULKY_AGENT)
    costs = []
    for size in (1, 100_000):
        bench.env["RESULT_SIZE"] = str(size)
        costs.append(_shop_run(bench, cases, "bulky:agent")())
    stored, more = bench.trials_file().stat().st_size / 2**20, costs[1].megabytes - costs[0].megabytes
    title = f"W1, {cases:,} traces of 100 kB: share held in memory"
    return Row(title, f"{stored:.0f} MB stored, {more:.0f} MB more at the peak", 100 * more / stored, "%", most=25)


_BULKY_AGENT = """import os, shop

async def agent(text):
    answer = await shop.agent(text)
    answer["tool_calls"][0]["result"] = "x" * int(os.environ["RESULT_SIZE"])
    return answer
"""


def one_case(bench, scale):
    run = _shop_run(bench, 1)
    ours, released = bench.in_turns(run, partial(run, program=bench.released), rounds=bench.rounds * 15)
    yield _over_release("A run of one case", ours, released)


def waiting(bench, scale):
    cases = int(1_000 * scale)
    with bench.server() as base:
        url = f"{base}/agent"
        run = _shop_run(bench, cases, f"{{http: {{url: '{url}'}}}}", CONCURRENCY)
        released, ours, floor, peer = bench.in_turns(
            partial(run, program=bench.released),
            run,
            partial(bench.script, "with_asyncio", cases, CONCURRENCY, url),
            partial(bench.script, "with_pydantic_evals", cases, CONCURRENCY, url),
            rounds=bench.rounds * 5,
        )
        measured = f"towtank {ours}; pydantic-evals {peer}; asyncio {floor}"
        yield _ratio_row(f"W2, {cases:,} cases: time over the floor", measured, ours.over(floor), most=1.29)
        yield _over_release(f"W2, {cases:,} cases", ours, released)
        _peak(base)
        cost = _shop_run(bench, cases, f"{{http: {{url: '{url}?delay=3'}}}}", concurrency=cases)()
        yield Row("W2, a 3 s agent: requests open at once", f"towtank {cost}", _peak(base), least=cases)


def replay(bench, scale):
    few, calls = int(100 * scale), int(1_000 * scale)
    with bench.server():
        short, long = _recorded(bench, "few", few), _recorded(bench, "many", calls)
        old = _recorded(bench, "released", calls, program=bench.released)
        bench.script("with_vcrpy", calls, "record")
    # The server is gone, so every answer from here on comes from a recording.
    gaps_of_few, gaps = [], []
    released, ours, _, floor = bench.in_turns(
        old,
        partial(_noting_gap, bench, long, gaps),
        partial(_noting_gap, bench, short, gaps_of_few),
        partial(bench.script, "with_sdk_alone", calls),
        rounds=bench.rounds * 5,
    )
    title, peer = f"W3, {calls:,} calls", bench.script("with_vcrpy", calls, "replay")
    measured = f"towtank {ours}; vcrpy {peer}; the SDK alone {floor}"
    yield Row(f"{title}: speed over vcrpy", measured, peer.seconds / ours.median.seconds, "x", least=25)
    yield _over_release(title, ours, released)
    measured = " and ".join(f"{statistics.median(each) * 1000:.2f} ms" for each in (gaps, gaps_of_few))
    ratios = [gap / gap_of_few for gap, gap_of_few in zip(gaps, gaps_of_few, strict=True)]
    yield _ratio_row(f"W3: time a call at {calls:,} over that at {few:,}", measured, ratios, most=1.3)


def _recorded(bench, name, calls, program=TOWTANK):
    """Records that many calls, and returns the measure that replays them."""
    case = f"{{input: '{calls}', max_steps: {calls}, timeout: 600, expect: {{equals: '{calls}'}}}}"
    suite = bench.write(f"{name}.tank.yaml", f"agent: chat:many_calls\ncases: [{case}]\n")
    run = partial(bench.towtank, suite, cases=1, checks=1, program=program)
    run("--mode", "record")
    return partial(run, "--mode", "replay")


def _noting_gap(bench, run, gaps):
    """Notes the mean time from one call to the next. The first is left out, since the SDK imports during it."""
    cost = run()
    starts = [step["start"] for step in _stored_trial(bench)["trace"]["steps"] if step["kind"] == "model"][1:]
    gaps.append((starts[-1] - starts[0]) / (len(starts) - 1))
    return cost


def framework(bench, scale):
    cases, cores = int(2_000 * scale), len(os.sched_getaffinity(0))
    bench.env["OPENAI_API_KEY"] = "never-sent"
    suite = _scripted_suite(bench, cases)
    bench.towtank(_scripted_suite(bench, 1), cases=1, checks=len(shop.CHECKS))
    peer, divided, ours, floor = bench.in_turns(
        partial(bench.script, "with_function_model", cases, DEFAULT_CONCURRENCY),
        partial(bench.scripts_at_once, cores, "with_framework_alone", cases // cores, DEFAULT_CONCURRENCY),
        partial(bench.towtank, suite, cases=cases, checks=len(shop.CHECKS)),
        partial(bench.script, "with_framework_alone", cases, DEFAULT_CONCURRENCY),
        rounds=bench.rounds + 4,
    )
    title, measured = f"W4, {cases:,} cases", f"towtank {ours}; pydantic-evals {peer}"
    yield _ratio_row(f"{title}: speed over pydantic-evals", measured, peer.over(ours), least=1)
    shared = f"{title}: time over the floor, shared among {cores} processes"
    yield _ratio_row(shared, f"floor {divided}", ours.over(divided), most=1.2)
    ratios = [ratio * cores for ratio in ours.over(floor)]
    yield _ratio_row(f"{title}: time over one process's floor divided by {cores}", f"floor {floor}", ratios, most=1.2)


def sweep(bench, scale):
    bench.env["OPENAI_API_KEY"] = "never-sent"
    suite, wanted = _scripted_suite(bench, math.ceil(_SWEPT_CASES * scale)), int(1_000 * scale)
    outcomes = []

    def swept(workers):
        arguments = "sweep", suite, "--full", "--workers", workers, "--json", "swept.json"
        # The framework's defaults give findings.
        cost, _ = bench.run(TOWTANK, *arguments, status=1)
        found = json.loads((bench.folder / "swept.json").read_text(encoding="utf-8"))
        outcomes.append((found["tried"], found["trials"], [finding["id"] for finding in found["findings"]]))
        require(found["tried"] >= wanted and not found["errors"], f"the sweep tried {found['tried']} faults")
        require(outcomes[-1] == outcomes[0], f"two sweeps disagree: {outcomes[0]} and {outcomes[-1]}")
        return cost

    one, two = bench.in_turns(partial(swept, 1), partial(swept, 2), rounds=bench.rounds + 4)
    title = f"A sweep of {outcomes[0][0]:,} trials: speed on two workers over one"
    yield _ratio_row(title, f"two {two}; one {one}", one.over(two), least=1.7)


def _scripted_suite(bench, cases):
    written = (shop.SCRIPTED_CASE.format(order=order) for order in range(cases))
    return bench.write(f"scripted-{cases}.tank.yaml", "agent: shop_framework:agent\ncases:\n", written)


def edit_to_verdict(bench, scale):
    saves, suite = int(200 * scale), bench.write("edited.tank.yaml", edits.SUITE)
    edits.save_prompt(bench, 0)
    (cold,) = bench.in_turns(partial(bench.towtank, suite, cases=1, checks=2), rounds=bench.rounds + 2)
    with edits.watching(bench, suite) as watcher:
        seconds = [watcher.seconds_to_verdict(number) for number in range(1, 6)]
        early = watcher.megabytes()
        seconds += [watcher.seconds_to_verdict(number) for number in range(6, saves + 1)]
        late = watcher.megabytes()
    warm = statistics.median(seconds)
    measured = f"a save {warm:.2f} s, the slowest {max(seconds):.2f} s; a cold run {cold}"
    speed = cold.median.seconds / warm
    yield Row("W5, from a save to its verdict: speed over a cold run", measured, speed, "x", least=5)
    measured = f"{late:.1f} MB and {early:.1f} MB, in all its processes"
    yield Row(f"W5: memory after {saves} saves over that after 5", measured, late / early, "x", most=1.05)


def start(bench, scale):
    rounds = bench.rounds * 5
    ours, bare = bench.in_turns(
        lambda: bench.run(TOWTANK, "--help")[0], lambda: bench.run(sys.executable, "-c", "pass")[0], rounds=rounds
    )
    ours, bare = ours.median.cpu, bare.median.cpu
    yield Row("`--help`: CPU over a bare interpreter", f"{ours:.3f} s and {bare:.3f} s", ours - bare, " s", most=0.15)


def plugin(bench, scale):
    """`-p no:towtank` would be no baseline: pytest still lists the files of an installed plugin."""
    bench.write("test_unrelated.py", _UNRELATED_TESTS)
    needed = _closure("pytest")
    sites = {True: _site(bench.folder / "with", {*needed, "towtank"}), False: _site(bench.folder / "without", needed)}

    def pytest(has_plugin):
        bench.env["PYTHONPATH"] = str(sites[has_plugin])
        cost, printed = bench.run(sys.executable, "-S", "-m", "pytest", "test_unrelated.py")
        require("100 passed" in printed and ("towtank-" in printed) == has_plugin, f"pytest printed:\n{printed}")
        return cost.cpu

    # The machine's speed drifts by more than the difference, so each run is compared with its neighbour.
    pairs = [(pytest(True), pytest(False)) for _ in range(bench.rounds * 15)]
    added = statistics.median(ours / without - 1 for ours, without in pairs)
    ours, without = map(statistics.median, zip(*pairs, strict=True))
    measured = f"{ours:.3f} s with it and {without:.3f} s without"
    yield Row("The plugin: CPU added to 100 unrelated tests", measured, 100 * added, "%", most=5)


def _site(folder, names):
    """A folder to import from, in which only these packages are installed."""
    folder.mkdir()
    for package in map(metadata.distribution, names):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (folder / top).symlink_to(package.locate_file(top))
    return folder


_UNRELATED_TESTS = """import pytest

@pytest.mark.parametrize("number", range(100))
def test_square(number):
    assert number**2 >= number
"""


def packages(bench, scale):
    yield Row("Packages in the core install, towtank included", "", len(_closure("towtank")), most=30)


def _closure(name):
    found, wanted = set(), [Requirement(name)]
    while wanted:
        needed = wanted.pop()
        found.add(canonicalize_name(needed.name))
        for inner in map(Requirement, metadata.requires(needed.name) or ()):
            if not inner.marker or any(inner.marker.evaluate({"extra": extra}) for extra in ("", *needed.extras)):
                wanted.append(inner)
    return found


def storage(bench, scale):
    sizes = {}
    with bench.server():
        for turns in (int(100 * scale), int(200 * scale)):
            said = [f"Where is order {order}? {'It is a gift and I need it soon. ' * 5}" for order in range(turns)]
            case = {"turns": said, "timeout": 600, "expect": {"contains": f"You asked: {said[-1].strip()}"}}
            suite = bench.write("long.tank.json", json.dumps({"agent": "chat:remembering", "cases": [case]}))
            bench.towtank(suite, cases=1, checks=1)
            models = sum(step["kind"] == "model" for step in _stored_trial(bench)["trace"]["steps"])
            require(models == turns, f"{models} model calls were stored for {turns} turns")
            sizes[turns] = bench.trials_file().stat().st_size
    (half, small), (whole, large) = sizes.items()
    measured = f"{large / 1000:.0f} kB and {small / 1000:.0f} kB"
    yield Row(f"Storage of {whole} turns over that of {half}", measured, large / small, "x", most=2.1)


def _shop_run(bench, cases, agent="shop:agent", concurrency=DEFAULT_CONCURRENCY):
    written = (shop.WRITTEN_CASE.format(order=order) for order in range(cases))
    suite = bench.write(f"shop-{cases}.tank.yaml", f"agent: {agent}\ncases:\n", written)
    return partial(bench.towtank, suite, "--concurrency", concurrency, cases=cases, checks=len(shop.CHECKS))


def _stored_trial(bench):
    records = map(json.loads, bench.trials_file().read_bytes().splitlines())
    return next(record for record in records if record["type"] == "trial")


def _peak(base):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{base}/peak") as response:
        return json.load(response)


WORKLOADS = {
    "w1": overhead,
    "one": one_case,
    "w2": waiting,
    "w3": replay,
    "w4": framework,
    "sweep": sweep,
    "w5": edit_to_verdict,
    "help": start,
    "plugin": plugin,
    "packages": packages,
    "storage": storage,
}
