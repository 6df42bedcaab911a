"""How often `compare --repeat` fails an unchanged flaky agent, and how often it finds a planted regression.

It calls the command's own tests and runs no agent. Each case has one first trial, and trials are independent.
"A case flipped" is how often a rule that fails on any flip would fail. Repeats count the trials of both sides.
Most misses of a large fall are cases that did not flip in the first runs.
"""

import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.flaky_agents import mixed, simulate

SEEDS = 2000
UNCHANGED = {f"{cases} at {rate:.0%}": [rate] * cases for cases in (3, 30, 300) for rate in (0.5, 0.85, 0.99)}
UNCHANGED |= {f"{cases} from 50% to 99%": mixed(cases) for cases in (30, 300)}
UNCHANGED["30 from 5% to 54%"] = [rate - 0.45 for rate in mixed(30)]
PLANTED = {
    f"{changed} of {cases} from {old:.0%} to {new:.0%}": ([old] * cases, [new] * changed + [old] * (cases - changed))
    for changed, cases, old, new in [
        *[(1, 30, 0.95, 0.0), (1, 300, 0.95, 0.0), (1, 30, 0.95, 0.5), (5, 30, 0.95, 0.5), (1, 30, 0.95, 0.8)],
        *[(30, 30, 0.88, 0.77), (300, 300, 0.88, 0.77), (30, 30, 0.9, 0.6)],
    ]
}

print("| Cases | A case flipped | Failed | Undecided | Mean repeats |")
for title, (before, after) in ({title: (rates, rates) for title, rates in UNCHANGED.items()} | PLANTED).items():
    results = [simulate(seed, before, after) for seed in range(SEEDS)]
    verdicts = [result.verdict for result in results]
    counts = sum(result.flipped > 0 for result in results), verdicts.count("failed"), verdicts.count("undecided")
    shares = " | ".join(f"{count / SEEDS:.1%}" for count in counts)
    print(f"| {title} | {shares} | {statistics.fmean(result.repeats for result in results):,.0f} |", flush=True)
