"""Puts the page together."""

from html import escape
from pathlib import Path

from towtank.runs.files import atomic_write
from towtank.runs.run import Run


def write_page(run: Run, path: str | Path, baseline: Run | None, language: str | None) -> None:
    rows = "".join(f"<li>{case.status} {escape(case.info.id)}" for case in run.cases)
    with atomic_write(path) as stream:
        stream.write(f'<!doctype html><meta charset="utf-8"><ul>{rows}</ul>'.encode(errors="replace"))
