"""Measures a workbook's way from cases to results to a recheck: `python benchmarks/workbooks.py [ROWS]`.

Each row has three checks, and every tenth a merged id. One reply in ten is rejected before the recheck.
It exits with 1 if a command takes 200 MB, or a row of the whole sheet 1.3 times as long as a row of its quarter.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import openpyxl
from openpyxl.worksheet.cell_range import MultiCellRange

HEADER = [
    "用例编号",
    "用例标题",
    "优先级",
    "是否执行",
    "用户输入",
    "期望工具",
    "期望参数",
    "期望包含",
    "不应包含",
    "备注",
]
AGENT = """
def agent(text):
    call = {"name": "track", "args": {"region": "华东"}}
    return {"reply": f"您好，关于“{text}”：包裹已发货，预计明天送达。", "tool_calls": [call]}
"""
MOST_MEGABYTES, MOST_GROWTH = 200, 1.3
STEPS = {"run": ["--xlsx", "results.xlsx"], "recheck": ["--recheck", "results.xlsx", "--xlsx", "rechecked.xlsx"]}
LABEL_COLUMN = len(HEADER) + 5


def write_cases(folder: Path, rows: int) -> None:
    """Every tenth row is the second turn of the case above it, under a merged id."""
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    sheet.append(HEADER)
    for number in range(rows):
        case = [f"TC-{number:05}", f"查询第 {number} 单的物流", f"P{number % 4}", "是"]
        turn = [f"订单 {number} 到哪了？", "track", "region=华东", "已发货、明天", "大概", "回归"]
        sheet.append([None] * len(case) + turn if number % 10 == 9 else case + turn)
    sheet.merged_cells = MultiCellRange([f"A{row}:A{row + 1}" for row in range(10, rows + 1, 10)])
    book.save(folder / "cases.xlsx")
    (folder / "desk.py").write_text(AGENT, encoding="utf-8")
    (folder / "a.tank.yaml").write_text("agent: desk:agent\ncases: cases.xlsx\n")


def reject_some(folder: Path, rows: int) -> None:
    """One row in ten."""
    book = openpyxl.load_workbook(folder / "results.xlsx")
    for row in range(2, rows + 2, 10):
        book.worksheets[0].cell(row, LABEL_COLUMN, "不通过")
    book.save(folder / "results.xlsx")


def in_child(work, *arguments) -> None:
    """A command's peak would otherwise start at the size of this process."""
    child = multiprocessing.Process(target=work, args=arguments)
    child.start()
    child.join()


def measure(folder: Path, options: list[str]) -> tuple[float, float]:
    """CPU seconds, and the peak in MB."""
    command = [sys.executable, "-m", "towtank", "run", "--json", "run.json", *options]
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    usage = os.wait4(child.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def failures(folder: Path) -> int:
    with open(folder / "run.json", encoding="utf-8") as stream:
        return json.loads(stream.readline() + "]}")["summary"]["fail"]


def main(rows: int) -> bool:
    seconds, is_met = {}, True
    for size in (rows // 4, rows):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            in_child(write_cases, folder, size)
            for step, options in STEPS.items():
                if step == "recheck":
                    in_child(reject_some, folder, size)
                seconds[step, size], megabytes = measure(folder, options)
                print(f"{step:8}{size:7,} rows {seconds[step, size]:6.1f} s {megabytes:5.0f} MB")
                is_met &= megabytes < MOST_MEGABYTES
            assert failures(folder) == size // 10, "the recheck did not apply every label"
    return is_met and all(seconds[step, rows] < 4 * MOST_GROWTH * seconds[step, rows // 4] for step in STEPS)


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
