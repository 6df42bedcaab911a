import csv
import io
import json
from pathlib import Path

import jsonschema
import pytest

from support.cli import codes_in
from towtank.core.errors import Notice
from towtank.files.tables import read_table
from towtank.suite.schema import suite_schema

CLEAN = "id,input,expected_answer_contains\n007,物流到哪了,0\nb,余额还有多少,false\n"
CASES = [
    {"id": "007", "input": "物流到哪了", "expect": [{"contains": ["0"]}]},
    {"id": "b", "input": "余额还有多少", "expect": [{"contains": ["false"]}]},
]
BODY = CLEAN.partition("\n")[2]


def table(**cells):
    text = io.StringIO()
    row = {"input": "hi"} | cells
    csv.writer(text).writerows([row, [cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()]])
    return text.getvalue()


@pytest.mark.filterwarnings("ignore:.*GB18030")
@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le", "utf-32")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n,,\n\n", ",,\n")),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", " , ")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "客服用例, 第二版\n\n" + CLEAN.replace(",", ";"),
        " ID ,Input *,Expected Answer Contains\n" + BODY,
        "用例编号,用户输入（必填）,期望包含\n" + BODY,
        "编号,问题,期望包含\n" + CLEAN,
        "场景,售后\n" + CLEAN,
        CLEAN.replace("007", '="007"'),
        CLEAN.replace("\nb", "\nid,input,expected_answer_contains\nb"),
        ",id,input,expected_answer_contains\n0,007,物流到哪了,0\n1,b,余额还有多少,false\n",
    ],
)
def test_file_as_people_save_it_gives_the_clean_cases(read, content):
    assert read(content) == CASES


@pytest.mark.parametrize("name", ["c.json", "c.jsonl", "c.yaml"])
def test_flat_rows_in_a_document_keep_zero_and_false(read, name):
    rows = [
        {"id": "007", "input": "物流到哪了", "expected_answer_contains": 0, "weight": None},
        {"ID": "b", "input": "余额还有多少", "expected_answer_contains": False, "tags": ""},
    ]
    assert read("\n\n".join(map(json.dumps, rows)) if name == "c.jsonl" else json.dumps(rows), name) == CASES


@pytest.mark.parametrize(
    ("cells", "expect"),
    [
        ({"expected_tools": "a", "expected_params": {"n": "01"}}, [{"called": {"tool": "a", "args": {"n": "01"}}}]),
        ({"expected_tools": ["a", "b"], "expected_params": {"b": {"n": 0}}}, [{"called": "a"}, {"called": {"tool": "b", "args": {"n": 0}}}]),
        ({"expected_tools": ["a", "b"], "expected_params": [{"n": False}, {}]}, [{"called": {"tool": "a", "args": {"n": False}}}, {"called": "b"}]),
        ({"expected_tools": ["a", "a"]}, [{"called": {"tool": "a", "min": 2}}]),
        ({"expected_tools": [], "expected_params": {}}, [{"calls": []}]),
        ({"forbidden_keywords": ["a", "b"], "requirement": "[polite]"}, [{"not_contains": ["a", "b"]}, {"judge": "[polite]"}]),
        ({"expected_answer_contains": "[已发货]"}, [{"contains": ["[已发货]"]}]),
        ({"expected_route": "a", "threshold": "85%", "candidates_top": "2"}, [{"routed": {"to": ["a"], "top": 2, "min_confidence": 0.85}}]),
        ({"expected_route": "a", "threshold": "0"}, [{"routed": {"to": ["a"], "min_confidence": 0}}]),
        ({"expect": {"number": 5}, "expected_tools": "a"}, [{"called": "a"}, {"number": 5}]),
    ],
)  # fmt: skip
def test_columns_become_checks(read, cells, expect):
    assert read(table(**cells))[0]["expect"] == expect


def test_messages_become_history_and_the_turn(read):
    messages = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b"},
        {"role": "user", "content": "c"},
    ]
    (case,) = read(table(input=messages, expected_tools="t"))
    assert (case["history"], case["input"], case["id"]) == (messages[:2], "c", "c")


@pytest.mark.parametrize(
    ("content", "line", "code"),
    [
        (table(expcted_tools="a"), 1, "column_misspelt"),
        (table(期望语气="a"), 1, "column_like_check"),
        ("input,Input\na,b\n", 1, "duplicate_column"),
        (table(expected_tools="a then b"), 2, "cell_not_one_tool"),
        (table(forbidden_keywords="['a', 'b']"), 2, "json_wrong_quote"),
        *(
            (table(forbidden_keywords=cell), 2, "cell_not_one_phrase")
            for cell in ("猜测，可能", "猜测 可能", "猜测/可能", "guess, maybe", "guess/maybe", "“猜测”")
        ),
        *((table(**{name: "a"}), 1, "column_like_check") for name in ("回复中不要提到", "检查点", "reply should say")),
        (table(expected_tools=["a", "b"], expected_params={"n": 1}), 2, "params_ambiguous"),
        (table(expected_answer_contains="1.10101E+17"), 2, "number_rounded"),
        (table(input=["a", "b"]), 2, "input_not_messages"),
        (table(input=[{"role": "assistant", "content": "a"}]), 2, "input_ends_without_user"),
        (table(today="03/04/2025"), 2, "bad_today"),
        (table(weight="1,234"), 2, "wrong_kind"),
        ('input,expected_tools\n"a\nb",t\nwell, then,t\n', 4, "cell_without_header"),
        ('input,expected_tools\na,t\n"b,t\nc,t\n', 3, "csv_open_quote"),
        (b"input,expected_tools\ncaf\x81,t\n", 2, "row_not_text"),
        ("id,input\n1,a\nTotal,\n", 3, "fill_row"),
        ("id,expected_tools\n1,a\n", 2, "name_input_column"),
        ("input,expected_tools\n", 1, "no_cases_written"),
        (table(forbidden_keywords='["a", "b"'), 2, "cell_cut_short"),
        (table(expected_tools="a", expected_params="b"), 2, "params_not_mapping"),
        (table(问题="a"), 2, "column_given_twice"),
    ],
)
def test_ambiguous_file_is_refused_with_row_and_cause(refusal, content, line, code):
    error = refusal(content)
    assert error.source == ("c.csv", line) and code in codes_in(error)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cell", ["I don't know", "1,000元", "24/7", "http://a.test/b", "作为 AI 助手"])
def test_one_forbidden_phrase_is_read_as_it_stands(read, cell):
    assert read(table(forbidden_keywords=cell))[0]["expect"] == [{"not_contains": [cell]}]


def test_filler_in_a_cell_is_no_check_that_could_pass(refusal):
    assert refusal(table(forbidden_keywords="N/A", expected_answer_contains="-")).code == "case_has_no_check"


@pytest.mark.parametrize("cell", ["2,5", "２．５", "２，５"])
def test_weight_is_read_with_a_decimal_comma_or_in_full_width(read, cell):
    assert read(table(weight=cell, expected_tools="t"))[0]["weight"] == 2.5


def test_unread_column_and_doubtful_list_get_notices(read):
    with pytest.warns(Notice) as notices:
        (case,) = read(table(owner="li", expected_answer_contains="退款，赔偿"))
    assert case["expect"] == [{"contains": ["退款，赔偿"]}]
    assert [str(notice.message)[:8] for notice in notices] == ["c.csv:1:", "c.csv:2:"]


@pytest.mark.filterwarnings("error")
def test_columns_and_encoding_read_a_big5_file_and_fit_the_schema(read):
    keys = {"columns": {"問句": "input", "工具": "expected_tools", "期望結果": None}, "encoding": "big5"}
    cases = read("問句,工具,期望結果\n餘額,t,好\n".encode("big5"), **keys)
    assert cases == [{"id": "餘額", "input": "餘額", "expect": [{"called": "t"}]}]
    listed = ["c.csv", {"phrasings": ["a"], "today": "2025-03-15"}]
    jsonschema.validate({"cases": listed, "sheet": "a", "today": "2025-03-15", **keys}, suite_schema())


def test_broken_json_line_is_named_by_number(refusal):
    assert refusal('{"input": "a", "expected_tools": "t"}\n\n{"input": }\n', "c.jsonl").source == ("c.jsonl", 3)


def test_phrasings_share_checks_and_have_ids_from_their_words(read):
    cases = read(table(id="a", phrasings="到哪了\nWhere?\nwhere", expected_tools="t"))
    assert [case["id"][:7] for case in cases] == ["a", "a-到哪了", "a-where", "a-where"]
    assert len({case["id"] for case in cases}) == 4
    assert all(case["expect"] == [{"called": "t"}] for case in cases)
    assert read("- {id: a, input: hi, phrasings: [到哪了, 'Where?', where], expect: {called: t}}", "c.yaml") == cases


def test_broken_rows_are_reported_and_the_rest_kept(tmp_path):
    Path(path := tmp_path / "log.csv").write_bytes(b'input,n\na,1\nb,2,3\n\x81,4\n"open,5\nc,6\n')
    broken = []
    rows = read_table(path, "log.csv", "input".__eq__, on_broken=broken.append)
    assert [(row.source.line, row.cells["n"]) for row in rows] == [(2, "1"), (6, "6")]
    assert [error.source.line for error in broken] == [3, 4, 5]
