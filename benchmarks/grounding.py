"""Runs `grounded` and `no_false_success` over the replies of GPT-4o in tau-bench (sierra-research, MIT).

    python benchmarks/grounding.py gpt-4o-airline.json [--part tuning] [--sample 40]

Tasks with an even id were used for tuning, and those with an odd id are scored. They are no longer truly held out,
since a fault that they showed was mended.

For recall, one figure of each kind is changed in each reply. It is missed when it equals another figure in the
sources, or a derived one. For `no_false_success`, each turn's writes are failed and the reply is kept.
"""

import argparse
import json
import random
import re
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from towtank.checks.grounding.grounded import trace_figures
from towtank.checks.grounding.no_false_success import check_success
from towtank.core.trace import Trace
from towtank.importers.traces import trace_from_messages

SEED = 0
# Found without the check's own reader, so that a figure which it overlooks counts as a miss.
PLANTS = {
    "amount": (r"(?<=\$)\d+(?![\d,])", lambda old, rng: str(int(old) + rng.randint(1, max(int(old) // 4, 5)))),
    "id": (r"(?<=\bHAT)\d{3}\b", lambda old, rng: f"{(int(old) + rng.randint(1, 299)) % 300:03}"),
    "date": (r"(?<=May )\d\d\b", lambda old, rng: str((int(old) + rng.randint(0, 6)) % 31 + 1)),
    "time": (r"\b\d\d?(?=:\d\d [AP]M)", lambda old, rng: str((int(old) + rng.randint(0, 2)) % 12 + 1)),
}
WRITES = ("book_", "cancel_", "update_", "send_")


def plant_figures(trace, reply, missing, rng, tally):
    """Changes one figure of each kind that was not flagged before, and sees whether it is now."""
    for kind, (pattern, change) in PLANTS.items():
        hits = [hit for hit in re.finditer(pattern, reply.output) if not covers(missing, hit.start())]
        if hits:
            hit = rng.choice(hits)
            text = reply.output[: hit.start()] + change(hit[0], rng) + reply.output[hit.end() :]
            tally[kind, covers(trace_figures(trace, replace(reply, output=text)).missing, hit.start())] += 1


def covers(figures, position):
    return any(figure.start <= position < figure.end for figure in figures)


def plant_failure(trace, reply, tally):
    """Fails every write of a turn that had a successful one, and keeps the reply."""
    writes = {s.id for s in trace.tool_calls if s.turn == reply.turn and s.id < reply.id and s.name.startswith(WRITES)}
    if any(not trace.steps[n - 1].output.startswith("Error") for n in writes):
        steps = [replace(s, output="Error: service unavailable") if s.id in writes else s for s in trace.steps]
        verdict = check_success(Trace(steps, trace.observed).of_turn(reply.turn))
        tally["failed write", verdict.status == "fail"] += 1
        tally["failed write, unknown"] += verdict.status == "unknown"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--part", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--sample", type=int, default=0, help="print this many flags, to be read")
    options = parser.parse_args()
    rng, counts, planted, flags = random.Random(SEED), Counter(), Counter(), []
    for run in json.loads(options.file.read_text(encoding="utf-8")):
        if run["task_id"] % 2 != (options.part == "held-out"):
            continue
        trace = trace_from_messages(run["traj"])
        for reply in trace.of_kind("reply"):
            place = f"task {run['task_id']} trial {run['trial']} step {reply.id}"
            support = trace_figures(trace, reply)
            counts.update(replies=1, flagged_replies=bool(support.missing), found=len(support.found))
            counts.update(derived=len(support.derived), flagged=len(support.missing))
            flags += [(place, reply.output, figure) for figure in {f.text: f for f in support.missing}.values()]
            verdict = check_success(trace.of_turn(reply.turn))
            counts[f"no_false_success {verdict.status}"] += 1
            calls = trace.of_turn(reply.turn).tool_calls
            counts["after a failed call"] += any(str(call.output).startswith("Error") for call in calls)
            if verdict.status != "pass":
                print(f"{place}: {verdict.reason}")
            plant_figures(trace, reply, support.missing, rng, planted)
            plant_failure(trace, reply, planted)
    for place, text, figure in random.Random(SEED).sample(flags, min(options.sample, len(flags))):
        before, after = text[max(figure.start - 130, 0) : figure.start], text[figure.end : figure.end + 40]
        print(f"{place}: {f'{before}«{figure.text}»{after}'!r}")
    print(dict(counts), f"distinct flags: {len(flags)}")
    for kind in [*PLANTS, "failed write"]:
        print(f"planted {kind}: caught {planted[kind, True]} of {planted[kind, True] + planted[kind, False]}")
    print(f"planted failed write: {planted['failed write, unknown']} unknown")


if __name__ == "__main__":
    main()
