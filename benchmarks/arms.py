"""How often a comparison of arms names a planted regression, and how often it names one that is not there.

Each comparison has 1,000 requests a side, 8 categories, two other fields and 3 tools. Failures start at 5%.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.made_traffic import named, simulate

SEEDS = 100
PLANTED = {
    "nothing (A/A)": ({}, None),
    "failures in one category": ({"failing": 0.35}, ("category", "生鲜", "success", "worse")),
    "latency in one category": ({"slowdown": 1.5}, ("category", "生鲜", "latency", "worse")),
    "failures everywhere": ({"failing": 0.15, "where": None}, None),
}

for title, (planted, expected) in PLANTED.items():
    for paired in (True, False):
        records = [simulate(seed, paired=paired, **planted) for seed in range(SEEDS)]
        print(
            f"{title}, {'paired' if paired else 'unpaired'}, of {SEEDS}:",
            f"regressed {sum(record['verdict'] == 'regressed' for record in records)},",
            f"named first {sum(named(record)[:1] == [expected] for record in records)},",
            f"named another {sum(bool(set(named(record)) - {expected}) for record in records)}",
            flush=True,
        )
