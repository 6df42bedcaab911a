"""The test sheet as Chinese QA teams keep it."""

import csv
import io

import openpyxl
import pytest

from support.cli import codes_in
from towtank.core.errors import Notice

pytestmark = pytest.mark.filterwarnings("error::towtank.core.errors.Notice")
JUDGE = {"judge": {"model": "m", "base_url": "http://127.0.0.1:9/v1"}}
TALK = [
    ["用例编号", "用例标题", "优先级", "用户输入", "期望工具", "期望包含", "备注"],
    ["T1", "退款", "P0", "我要退款", "/", "订单号", ""],
    ["", "", "", "123", "refund", "已退款", "老用例"],
    ["T2", "问候", "P3", "你好", "-", "您好", ""],
]
TALK_CASES = [
    {
        "id": "T1",
        "description": "退款",
        "weight": 5,
        "tags": ["P0"],
        "turns": [
            {"say": "我要退款", "expect": [{"contains": ["订单号"]}]},
            {"say": "123", "expect": [{"called": "refund"}, {"contains": ["已退款"]}]},
        ],
    },
    {"id": "T2", "description": "问候", "tags": ["P3"], "input": "你好", "expect": [{"contains": ["您好"]}]},
]


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def as_workbook(rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    return book


def row(**cells):
    cells = {"用户输入": "你好"} | cells
    return as_csv([cells, cells.values()])


@pytest.mark.parametrize(
    "cell", ["甲、乙", "甲\n乙", "甲、\r\n乙、", "1. 甲；\n2. 乙。", "1、甲 2、乙", "（1）甲\n（2）乙", '["甲", "乙"]']
)
def test_list_is_split_however_it_is_written(read, cell):
    (case,) = read(row(期望包含=cell, 不应包含=cell, 标签=cell))
    assert case["expect"] == [{"contains": ["甲", "乙"]}, {"not_contains": ["甲", "乙"]}]
    assert case["tags"] == ["甲", "乙"]


@pytest.mark.parametrize(("cell", "items"), [("1、2、3", ["1", "2", "3"]), ("1.5元\n2.5元", ["1.5元", "2.5元"])])
def test_numbers_are_not_taken_for_numbering(read, cell, items):
    assert read(row(期望包含=cell))[0]["expect"] == [{"contains": items}]


@pytest.mark.parametrize("nothing", ["无", "/", "-", "——", "／", "N/A"])
def test_nothing_is_an_empty_cell_but_may_be_said(read, nothing):
    columns = ("优先级", "是否执行", "前置条件", "期望参数", "不应包含", "预期结果", "已知问题", "标签", "权重", "轮次")
    (case,) = read(row(用例编号="T1", 用户输入=nothing, 期望包含="好", **dict.fromkeys(columns, nothing)))
    assert case == {"id": "T1", "input": nothing, "expect": [{"contains": ["好"]}]}


@pytest.mark.parametrize(
    ("cells", "expect"),
    [
        ({"期望工具": "a、b，c"}, [{"called": "a"}, {"called": "b"}, {"called": "c"}]),
        ({"期望工具": "不调用"}, [{"calls": []}]),
        ({"不应调用": "a\nb"}, [{"not_called": "a"}, {"not_called": "b"}]),
        ({"不应包含": "甲", "禁止词": "乙"}, [{"not_contains": ["甲", "乙"]}]),
        ({"期望工具": "a、b", "期望参数": "b.region=华东"}, [{"called": "a"}, {"called": {"tool": "b", "args": {"region": "华东"}}}]),
        ({"预期结果": "告知已退款"}, [{"judge": "告知已退款"}]),
        ({"标准答案": "七天"}, [{"judge": {"preset": "answer", "reference": "七天"}}]),
    ],
)  # fmt: skip
def test_expectations_become_checks(read, cells, expect):
    assert read(row(**cells), **JUDGE)[0]["expect"] == expect


@pytest.mark.parametrize(
    ("cell", "args"),
    [
        *(
            (f"region=华东{mark}id=007", {"region": "华东", "id": "007"})
            for mark in ("，", ", ", "；", "\n", "、", " ")
        ),
        ("region ＝ 华东", {"region": "华东"}),
        ("region：华东", {"region": "华东"}),
        ("at=2025-03-01 10:30, note=快, 再快", {"at": "2025-03-01 10:30", "note": "快, 再快"}),
        ('n=5, id="5"', {"n": {"$any_of": ["5", 5]}, "id": "5"}),
    ],
)
def test_arguments_are_written_as_pairs(read, cell, args):
    assert read(row(期望工具="t", 期望参数=cell))[0]["expect"] == [{"called": {"tool": "t", "args": args}}]


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        ({"优先级": "p1"}, {"weight": 3, "tags": ["P1"]}),
        ({"优先级": "Ｐ０（高）", "权重": "9", "所属模块": "售后"}, {"weight": 9, "tags": ["售后", "P0"]}),
        ({"优先级": "中"}, {"weight": 2}),
        ({"是否执行": "Y", "跳过原因": "曾经没上线"}, {}),
        ({"是否执行": "否"}, {"skip": True}),
        ({"是否执行": "否（接口未上线）"}, {"skip": "接口未上线"}),
        ({"是否执行": "×", "跳过原因": "接口未上线"}, {"skip": "接口未上线"}),
        ({"已知问题": "BUG-12"}, {"known_failure": "BUG-12"}),
        ({"已知问题": "否", "实际结果": "对", "测试人": "李", "序号": "1"}, {}),
        ({"前置条件": "用户：在吗\n客服：在"}, {"history": [{"role": "user", "content": "在吗"}, {"role": "assistant", "content": "在"}]}),
    ],
)  # fmt: skip
def test_columns_about_the_case(read, cells, keys):
    (case,) = read(row(期望工具="t", **cells))
    assert case == {"id": "你好", "input": "你好", "expect": [{"called": "t"}], **keys}


def test_words_that_nothing_can_act_on_are_kept_and_told_of_once(read):
    rows = [["用户输入", "前置条件", "预期结果", "期望工具"], *([said, "已登录", "已退款", "无"] for said in "甲乙")]
    with pytest.warns(Notice) as notices:
        cases = read(as_csv(rows))
    assert (cases[1]["precondition"], cases[1]["expect"]) == ("已登录", [{"manual": "已退款"}])
    assert len(notices) == 3


@pytest.mark.parametrize(
    "content",
    [
        as_csv(TALK),
        as_workbook(TALK),
        as_workbook(TALK, "A2:A3", "B2:B3", "C2:C3"),
        as_csv([[*TALK[0], "轮次"], [*TALK[1], "第一轮"], ["T1", *TALK[2][1:], "2"], [*TALK[3], "1"]]),
    ],
)
def test_rows_under_one_id_are_a_conversation(read, content):
    assert read(content) == TALK_CASES


def test_expectation_merged_over_a_conversation_is_of_its_end(read):
    rows = [["id", "input", "预期结果", "不应包含"], ["T1", "甲", "已退款", "大概"], ["", "乙"]]
    (case,) = read(as_workbook(rows, "A2:A3", "C2:C3", "D2:D3"), **JUDGE)
    assert case["expect"] == [{"judge": "已退款"}]
    assert case["turns"] == [{"say": said, "expect": [{"not_contains": ["大概"]}]} for said in "甲乙"]


def test_merged_expectation_means_the_same_when_the_sheet_is_saved_as_csv(read):
    rows = [["用例编号", "用户输入", "期望包含", "不应调用"], ["T1", "甲", "已转人工", "refund"], ["", "乙", "", ""]]
    assert read(as_csv(rows)) == read(as_workbook(rows, "A2:A3", "C2:C3", "D2:D3")) != read(as_workbook(rows))


@pytest.mark.parametrize("later", [",乙,/,", ",乙,,refund"])
def test_expectation_stays_with_its_turn_where_a_later_row_says_what_it_expects(read, later):
    (case,) = read(f"用例编号,用户输入,不应调用,期望工具\nT1,甲,refund,\n{later}\n")
    first, second = case["turns"]
    assert first["expect"] == [{"not_called": "refund"}] and "not_called" not in str(second)


def test_row_without_input_adds_checks_to_the_turn_above(read):
    (case,) = read("用例编号,用户输入,期望工具\nT1,甲,a\n,,b\n")
    assert case["turns"] == [{"say": "甲", "expect": [{"called": "a"}, {"called": "b"}]}]


def test_empty_cell_under_the_suites_own_key_is_still_a_case(read):
    with pytest.warns(Notice):
        assert [case["id"] for case in read("id,input,expected_tools\na,hi,t\n,bye,t\n")] == ["a", "bye"]


def test_skipped_row_may_be_a_draft(read):
    assert read("用例编号,是否执行,用户输入,期望工具\nT1,是,甲,t\nT2,否,,\n")[1] == {"id": "T2", "skip": True}


@pytest.mark.parametrize(
    ("content", "line", "code"),
    [
        (row(是否执行="待定", 期望工具="t"), 2, "cell_not_yes_or_no"),
        (row(轮次="最后", 期望工具="t"), 2, "cell_not_turn"),
        (row(期望工具="t", 期望参数="a=1, a=2"), 2, "params_not_mapping"),
        ("用例编号,用户输入,期望工具\nT1,甲,t\nT1,乙,t\n", 3, "merge_or_number_turns"),
        ("用例编号,轮次,用户输入,期望工具\nT1,1,甲,t\nT1,3,乙,t\n", 3, "turn_out_of_order"),
        ("用例编号,优先级,用户输入,期望工具\nT1,P0,甲,t\n,P1,乙,t\n", 3, "turns_disagree"),
    ],
)
def test_unclear_sheet_is_refused_with_row_and_cause(refusal, content, line, code):
    error = refusal(content)
    assert error.source == ("c.csv", line) and code in codes_in(error)
