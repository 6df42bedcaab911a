"""Runs towtank beside its peers and its last release, and prints a Markdown table. Exits 1 if a target is missed."""

import argparse
import os
import platform
import resource
import socket
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from processes import Bench, require
from workloads import WORKLOADS

PEERS = ("pydantic-evals", "vcrpy", "openai", "pytest")


def is_met(row):
    return (row.least is None or row.figure >= row.least) and (row.most is None or row.figure <= row.most)


def line(row, *, judged):
    target = ""
    if judged and (row.least or row.most):
        bound = f"at least {row.least:,}" if row.least else f"at most {row.most:,}"
        target = f"{bound}{row.unit}: {'met' if is_met(row) else '**missed**'}"
    figure = f"{row.figure:,.0f}" if abs(row.figure) >= 100 else f"{row.figure:.3g}"
    return f"| {row.title} | {figure}{row.unit} | {target} | {row.measured} |"


def table(options, missed):
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PEERS)
    machine = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores under a load of {os.getloadavg()[0]:.1f}"
    yield f"{machine}, Python {platform.python_version()}, {versions}.\n"
    yield "| Measure | Result | Target | Taken from |\n| --- | --- | --- | --- |"
    for name in options.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(folder, 1 if options.quick else options.rounds, options.released)
            for row in WORKLOADS[name](bench, 0.1 if options.quick else 1):
                missed += [] if options.quick or is_met(row) else [row]
                yield line(row, judged=not options.quick)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument(
        "--released", type=Path, required=True, metavar="ENV", help="where the last release is installed"
    )
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, once, and no target is judged")
    parser.add_argument("--rounds", type=int, default=3, help="the fewest runs to take a median of (default: 3)")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the table here")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}. Choose from {', '.join(WORKLOADS)}.")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    interfaces = [name for _, name in socket.if_nameindex()]
    require(interfaces == ["lo"], "peers may upload telemetry, so they run with loopback only. Use `make bench`.")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    lines, missed = [], []
    for each in table(options, missed):
        print(each, flush=True)
        lines.append(each)
    if options.markdown:
        options.markdown.write_text("\n".join(lines) + "\n", encoding="utf-8")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
