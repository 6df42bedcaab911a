"""Measures grouping against labelled intents, and `towtank mine` on a large log.

python benchmarks/mining.py quality ../shared/data/intents [--model auto] [--size 500] [--show crosswoz]
python benchmarks/mining.py scale ../shared/data/intents 100000 1000000

Grouping's settings were chosen on parts of BANKING77 and CrossWOZ, and on made-up shop logs. DSTC11 was held out, but
average linkage, the English model and its threshold were already known to suit it.
`scale` times all of `mine --emit`, without a model, on distinct lines that have no tool calls.
"""

import argparse
import csv
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from towtank.commands.mine.clustering import SAMPLE_SIZE, Grouping


def labelled(folder):
    """CrossWOZ has no intents, so a turn's label is the set of things that it asks for."""

    def lines(name):
        return map(json.loads, (folder / name).read_text(encoding="utf-8").splitlines())

    with open(folder / "banking77/test.csv", encoding="utf-8", newline="") as stream:
        banking77 = [(row["text"], row["category"]) for row in csv.DictReader(stream)]
    return {
        "banking77": banking77,
        "crosswoz": [
            (row["text"], frozenset(asked.split(".")[1] for asked in row["requests"]))
            for row in lines("crosswoz/user_turns.jsonl")
        ],
        **{
            f"dstc11-{name}": [(row["utterance"], row["intent"]) for row in lines(f"dstc11/{name}.jsonl")]
            for name in ("banking", "finance")
        },
    }


def nmi(first, second):
    def entropy(labels):
        return -sum(count / len(first) * math.log(count / len(first)) for count in Counter(labels).values())

    return 2 - 2 * entropy(zip(first, second, strict=True)) / (entropy(first) + entropy(second))


def quality(data, options):
    for name, rows in data.items():
        if options.show not in (None, name):
            continue
        texts, labels = zip(*rows, strict=True)
        started = time.perf_counter()
        grouping = Grouping(Counter(texts).items(), model=options.model, size=options.size)
        # A text that joins no group counts as a group.
        placed = [text if at is None else at for text, at in zip(texts, grouping.assign_all(texts), strict=True)]
        figures = f"{len(set(labels))} labels, {len(set(placed))} groups, NMI {nmi(placed, labels):.3f}"
        print(f"{name}: {len(texts)} texts, {figures}, {time.perf_counter() - started:.0f} s, {grouping.model}")
        if options.show:
            groups = defaultdict(list)
            for text, group in zip(texts, placed, strict=True):
                groups[group].append(text)
            for group in sorted(groups.values(), key=len, reverse=True)[:15]:
                print(len(group), *random.Random(0).sample(group, min(3, len(group))), sep="\n    ")


def write_log(path, texts, count):
    """Real questions, made distinct by an order number. One in ten holds a phone number."""
    chance = random.Random(0)
    with open(path, "w", encoding="utf-8") as stream:
        for number in range(count):
            phone = f" 138{chance.randrange(10**8):08}" if number % 10 == 0 else ""
            # A word from elsewhere, so that few lines repeat a sampled text and most must be compared.
            text = f"{chance.choice(texts)} {chance.choice(chance.choice(texts).split())[:8]} #{number}{phone}"
            stream.write(json.dumps({"input": text, "output": "Done."}, ensure_ascii=False) + "\n")


def scale(data, options):
    texts = [text for rows in data.values() for text, _ in rows if text.strip()]
    for count in options.lines:
        with tempfile.TemporaryDirectory() as folder:
            write_log(Path(folder, "log.jsonl"), texts, count)
            command = [sys.executable, "-m", "towtank", "mine", "log.jsonl", "--emit", "mined.tank.yaml"]
            started = time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("towtank mine failed")
            peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            spent = f"{time.perf_counter() - started:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU)"
            print(f"{count} lines: {spent}, {peak:.0f} MB at most", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["quality", "scale"])
    parser.add_argument("intents", type=Path)
    parser.add_argument("lines", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--model")
    parser.add_argument("--size", type=int, default=SAMPLE_SIZE)
    parser.add_argument("--show", help="print the largest groups of this data set")
    options = parser.parse_args()
    {"quality": quality, "scale": scale}[options.measure](labelled(options.intents), options)
