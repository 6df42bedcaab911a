import csv
import datetime
import io
import sys
import zipfile
from types import SimpleNamespace

import openpyxl
import pytest

from towtank.analysis.review import read_pairs
from towtank.core.errors import Notice
from towtank.report.review import COLUMNS, write_labels

HEADER = ["input", "expected_answer_contains"]


def book(*rows):
    made = openpyxl.Workbook()
    for row in rows:
        made.active.append(row)
    return made


@pytest.mark.parametrize(
    ("value", "shape", "text"),
    [
        (12345, "000000", "012345"),
        (1012345678, "000-00000000", "010-12345678"),
        (13800138000, "General", "13800138000"),
        (0, "General", "0"),
        (False, "General", "false"),
        (0.1 + 0.2, "General", "0.3"),
        (128.5, "0.00_ ", "128.50"),
        (0.855, "0.0", "0.855"),
        (0.8, "0%", "80%"),
        ("110101199003074518", "@", "110101199003074518"),
        (datetime.date(2025, 3, 4), "mm-dd-yy", "2025-03-04"),
        (datetime.date(2025, 3, 4), 'm"月"d"日"', "3月4日"),
        (datetime.time(9, 30), "h:mm", "09:30"),
    ],
)
def test_cell_is_read_as_it_is_shown(read, value, shape, text):
    made = book(HEADER, ["hi", value])
    made.active["B2"].number_format = shape
    assert read(made)[0]["expect"] == [{"contains": [text]}]


@pytest.mark.parametrize(
    ("value", "code"),
    [(110101199003074000, "cell_rounded"), ("=1+1", "cell_not_computed"), ("#N/A", "cell_holds_error")],
)
def test_lost_value_is_refused_by_cell_unless_its_column_is_left_out(read, refusal, value, code):
    error = refusal(book(["title"], HEADER, ["hi", value]))
    assert (error.code, error.source, error.sentence.values["cell"]) == (code, ("c.xlsx", 3), "B3")
    assert len(read(book([*HEADER, "x"], ["hi", "a", value]), columns={"x": None})) == 1


def test_formula_gives_its_stored_result(read):
    book([*HEADER, "tags"], ["hi", "=1+1", '=""']).save(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile("c.xlsx", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"<v />", b"<v/>").replace(b"<v></v>", b"<v/>")
            new.writestr(name, content.replace(b"1+1</f><v/>", b"1+1</f><v>2</v>").replace(b'"C2"', b'"C2" t="str"'))
    assert read(None, "c.xlsx") == [{"id": "hi", "input": "hi", "expect": [{"contains": ["2"]}]}]


def test_merged_expectation_serves_each_row_and_a_hidden_row_is_kept(read):
    made = book(["用例"], HEADER, ["a", "x"], ["b"])
    made.active.merge_cells("A1:B1")
    made.active.merge_cells("B3:B4")
    made.active.row_dimensions[4].hidden = True
    with pytest.warns(Notice, match="c.xlsx:4: hidden rows"):
        assert [(case["input"], case["expect"]) for case in read(made)] == [(n, [{"contains": ["x"]}]) for n in "ab"]


def test_each_sheet_of_cases_is_read_unless_one_is_named(read, refusal):
    made = book(["How to fill this in"])
    for name in ("物流", "退款", "old"):
        made.create_sheet(name).append(HEADER)
        made[name].append([name, "x"])
    made["old"].sheet_state = "hidden"
    with pytest.warns(Notice, match="is not read"):
        assert [case["input"] for case in read(made)] == ["物流", "退款"]
        made["退款"]["B2"] = "#REF!"
        assert refusal(made).source == ("c.xlsx[退款]", 2)
    assert [case["input"] for case in read(made, sheet="old")] == ["old"]
    assert refusal(made, sheet="olds").sentence.find("did_you_mean").values == {"name": "old"}


def test_missing_extra_and_damaged_workbook_are_refused(refusal, monkeypatch):
    assert refusal(b"PK\x03\x04 cut short", "c.xlsx").code == "workbook_broken"
    assert refusal(b"\xd0\xcf", "c.xlsx").code == "workbook_old_or_locked"
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert refusal(None, "c.xlsx").sentence.values["extra"] == "xlsx"


@pytest.mark.parametrize("name", ["l.csv", "l.tsv", "l.xlsx"])
def test_written_cell_that_starts_with_equals_stays_text(tmp_path, name):
    label = SimpleNamespace(**dict.fromkeys(COLUMNS, "=1+1") | {"human": True, "judge": False, "note": "=a\x00\x1b"})
    write_labels([("=suite", label)], path := str(tmp_path / name))
    if name == "l.xlsx":
        cells = [cell for cell in openpyxl.load_workbook(path).active[2] if isinstance(cell.value, str)]
        assert [(cell.value[0], cell.data_type) for cell in cells] == [("=", "s")] * 10
    else:
        with open(path, encoding="utf-8-sig", newline="") as file:
            row = list(csv.reader(file, delimiter="," if name == "l.csv" else "\t"))[1]
        assert [cell[:2] for cell in row if "=" in cell] == ["'="] * 10
    assert read_pairs(path) == ([(True, False)], 0, False)
