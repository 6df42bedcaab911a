"""Variants side by side."""

import math
from typing import Any

from towtank.core.result import CaseResult
from towtank.report.text import one_line
from towtank.runs import Run
from towtank.runs.percent import percent


def variant_lines(run: Run, variants: dict[str, dict[str, Any]]) -> list[str]:
    """A table of totals, then the cases on which the variants disagree."""
    if not variants:
        return []
    rows = [["variant", "passed", "pass rate", "95% interval", "median time", "tokens", "cost"]]
    rows += [_row(name, figures) for name, figures in variants.items()]
    by_case: dict[tuple[str, str], dict[str, CaseResult]] = {}
    for case in run.cases:
        if case.info.variant:
            by_case.setdefault((case.info.suite, case.info.written_id), {})[case.info.variant] = case
    differing = [
        [base, *(cases[name].status if name in cases else "-" for name in variants)]
        for (_, base), cases in by_case.items()
        if len({case.status for case in cases.values()}) > 1
    ]
    return [*aligned(rows), *(["", *aligned([["case", *variants], *differing[:20]])] if differing else []), ""]


def _row(name: str, figures: dict[str, Any]) -> list[str]:
    usage, seconds = figures["usage"], figures["median_seconds"]
    return [
        name,
        f"{figures['pass']}/{figures['cases']}",
        percent(figures["pass_rate"]),
        interval_text(figures["pass_rate_interval"]),
        "-" if seconds is None else f"{seconds:.2f}s",
        f"{usage.get('input_tokens', 0) + usage.get('output_tokens', 0):,}" if usage else "-",
        f"{usage['cost']:.4f}" if "cost" in usage else "-",
    ]


def interval_text(interval: list[float]) -> str:
    """Rounded outwards."""
    low, high = interval
    return f"{percent(low)} to {math.ceil(high * 1000) / 10:g}%"


def aligned(rows: list[list[str]]) -> list[str]:
    from rich.cells import cell_len

    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip() for row in cells]
