"""Follows a teaching page as its reader would: saves its files, makes its edits, and runs its commands in a shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

import openpyxl

from support.pages import fence_of, parse

TYPED_INTO = re.compile(r"<!-- typed into (\S+) -->")
# What differs from run to run: a run's id, and seconds.
VARYING = re.compile(r"\d{8}-\d{6}-\d+-[0-9a-f]+|\d+\.\d+ ?(?:s\b|秒)")


def follow(page, model_url):
    """Raises `AssertionError` where the page and the product part. Gives the number of commands that ran."""
    tokens, output, commands, exported = parse(page), "", 0, {}
    for index, token in enumerate(tokens):
        if token.type == "html_block" and (typed := TYPED_INTO.match(token.content)):
            type_into(typed[1], table_at(tokens[index:]))
        if token.type != "fence":
            continue
        fence = fence_of(token)
        place = f"{page.name}:{fence.line}"
        if fence.language == "sh" and not fence.is_only_parsed:
            for command in fence.commands:
                exported.update(re.findall(r"^export (\w+)=(\w+)$", command))
                output = run(command, int(fence.options.get("exit", 0)), place, exported)
                commands += 1
        elif fence.language == "diff":
            edit(Path(fence.title), fence.text, place)
        elif fence.title:
            text = re.sub(r"(?m)^(OPENAI_BASE_URL=).*", rf"\g<1>{model_url}", fence.text)
            Path(fence.title).parent.mkdir(parents=True, exist_ok=True)
            Path(fence.title).write_text(text, encoding="utf-8")
        elif fence.language == "text":
            check_shown(fence.text, output, place)
    return commands


def run(command, status, place, exported):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        shell=True,
        env={**os.environ, **exported, "PATH": path, "COLUMNS": "200"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert done.returncode == status, f"{place}: `{command}` exited with {done.returncode}:\n{done.stdout}"
    return done.stdout


def check_shown(shown, output, place):
    """A page may leave lines out, but shows the rest whole and in order."""
    printed = iter(steady_lines(output))
    for line in steady_lines(shown):
        assert line in printed, f"{place}: the command did not print {line!r}:\n{output}"


def steady_lines(text):
    return [" ".join(VARYING.sub("_", line).split()) for line in text.splitlines() if line.strip()]


def edit(file, diff, place):
    lines = diff.splitlines(keepends=True)
    before = "".join(line[1:] for line in lines if line[0] != "+")
    after = "".join(line[1:] for line in lines if line[0] != "-")
    text = file.read_text(encoding="utf-8")
    assert text.count(before) == 1, f"{place}: the edit does not fit {file}:\n{text}"
    file.write_text(text.replace(before, after), encoding="utf-8")


def table_at(tokens):
    """The first table's rows, each a mapping from its headers."""
    rows = []
    for token in tokens:
        if token.type == "table_close":
            break
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and rows:
            rows[-1].append(token.content)
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def type_into(file, rows):
    """Each row goes to the sheet's row with the same first cell, or else below the last."""
    workbook = openpyxl.load_workbook(file)
    sheet = workbook.worksheets[0]
    columns = {cell.value: cell.column for cell in sheet[1]}
    for row in rows:
        header, name = next(iter(row.items()))
        names = [sheet.cell(number, columns[header]).value for number in range(1, sheet.max_row + 1)]
        last_used = max(cell.row for cells in sheet.iter_rows() for cell in cells if cell.value is not None)
        number = names.index(name) + 1 if name in names else last_used + 1
        for header, value in row.items():
            sheet.cell(number, columns[header]).value = value or None
    workbook.save(file)
