"""Results as a workbook, labels typed into it, and `init`'s template."""

import shutil
import subprocess
from pathlib import Path

import openpyxl
import pytest

from towtank.core.languages import LANGUAGES
from towtank.store.labels import read_labels

AGENT = """
def agent(text):
    calls = [{"name": "track", "args": {"id": 7}}] if "快递" in text else []
    return {"reply": text[2:] if text.startswith("复述") else "已发货，大概明天到", "tool_calls": calls}
"""
ROWS = [
    ["客服用例 第二版"],
    ["用例编号", "优先级", "是否执行", "用户输入", "期望参数", "预期结果", "不应包含", "备注", "备注"],
    ["007", "P0", "是", "快递到哪了", "id=7", "告知物流", "无", "甲", "乙"],
    ["T2", "P1", "是", "我要退款", "/", "/", "大概"],
    ["T3", "P1", "否（未上线）", "开发票", "/", "已开票"],
    ["T4", "P2", "是", "复述=1+1", "/", "-", "错"],
    [None, None, None, "再见", "/", "礼貌告别"],
    ["T5", "P3", "是", "你好", "/", "/", "错"],
]
OUTCOME, REPLY, CALLS, REASON, LABEL, NOTE, KEY = range(9, 16)
FIRST = {"007": "unknown", "T2": "fail", "T3": "skipped", "T4": "unknown", "T5": "pass"}
TYPED = {3: ("通过", None), 7: ("不通过", "没有告别"), 8: ("fail", "答非所问")}
REVIEWED = FIRST | {"007": "pass", "T4": "fail", "T5": "fail"}


@pytest.fixture(autouse=True)
def sheet(write):
    write("desk.py", AGENT)
    write("a.tank.yaml", "agent: desk:agent\ncases: cases.xlsx\n")
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active.merge_cells("A6:A7")
    book.save("cases.xlsx")


def rows_of(file, sheet=0):
    return [list(row) for row in openpyxl.load_workbook(file).worksheets[sheet].values]


def type_labels(labels, file="out.xlsx"):
    book = openpyxl.load_workbook(file)
    for number, (label, note) in labels.items():
        book.worksheets[0].cell(number, LABEL + 1, label)
        book.worksheets[0].cell(number, NOTE + 1, note)
    book.save(file)


def assert_has_own_rows(file):
    assert [row[:OUTCOME] for row in rows_of(file)] == [row + [None] * (OUTCOME - len(row)) for row in ROWS]


def test_results_stand_beside_the_testers_own_rows(cli):
    assert cli("run", "--xlsx", "out.xlsx").statuses == FIRST
    assert_has_own_rows("out.xlsx")
    rows = rows_of("out.xlsx")[2:]
    assert [row[OUTCOME] for row in rows] == ["unknown", "fail", "skipped", "unknown", "unknown", "pass"]
    assert rows[0][REPLY:REASON] == ["已发货，大概明天到", "track(id=7)"]
    assert "大概" in rows[1][REASON] and rows[2][REASON] == "未上线"
    assert rows[3][REASON] is None and "礼貌告别" in rows[4][REASON]
    results = openpyxl.load_workbook("out.xlsx").worksheets[0]
    assert (results["K6"].value, results["K6"].data_type, str(results.merged_cells)) == ("=1+1", "s", "A6:A7")
    assert [row[1] for row in rows_of("out.xlsx", 1)[2:9]] == [5, 1, 1, 0, 2, 0, 1]


@pytest.mark.parametrize(("written_in", "read_in"), [("zh", "en"), ("en", "zh")])
def test_typed_labels_decide_a_recheck_in_any_language(cli, written_in, read_in):
    cli("run", "--xlsx", "out.xlsx", "--lang", written_in)
    type_labels(TYPED)
    assert cli("run", "--recheck", "out.xlsx", "--xlsx", "again.xlsx", "--lang", read_in).statuses == REVIEWED
    assert [row[NOTE] for row in rows_of("again.xlsx")[6:]] == ["没有告别", "答非所问"]
    type_labels({8: ("通过", "看错了")}, "again.xlsx")
    assert cli("run", "--recheck", "again.xlsx").statuses == REVIEWED | {"T5": "pass"}


def test_labels_follow_their_rows_through_sorting_and_overrule_no_plain_check(cli):
    cli("run", "--xlsx", "out.xlsx")
    type_labels(TYPED | {4: ("通过", None)})
    header, *rows = rows_of("out.xlsx")[1:]
    book = openpyxl.Workbook()
    for row in (header, *reversed(rows)):
        book.active.append(row[OUTCOME + 2 :])
    book.save("out.xlsx")
    assert "T2" in cli("review", "--import", "out.xlsx").output
    assert cli("run", "--recheck", "latest").statuses == REVIEWED


@pytest.mark.parametrize(
    ("label", "code"),
    [({4: ("也许", None)}, "label_not_understood"), ({5: ("通过", None)}, "label_without_reply")],
)
def test_no_label_is_saved_unless_all_are_understood(cli, label, code):
    cli("run", "--xlsx", "out.xlsx")
    type_labels(TYPED | label)
    assert code in cli("review", "--import", "out.xlsx").codes
    assert not read_labels(Path("labels/a.json"))
    assert "workbook_kept" in cli("run", "--xlsx", "out.xlsx").codes


def test_nobodys_work_is_overwritten(cli):
    source = Path("cases.xlsx").read_bytes()
    assert "output_taken" in cli("run", "--xlsx", "./cases.xlsx").codes
    assert "workbook_name" in cli("run", "--xlsx", "out.csv").codes
    cli("run", "--xlsx", "out.xlsx")
    assert "workbook_not_results" in cli("report", "--xlsx", "cases.xlsx").codes
    assert Path("cases.xlsx").read_bytes() == source
    type_labels(TYPED)
    assert "labels_not_saved" in cli("run", "--xlsx", "out.xlsx").codes
    cli("review", "--import", "out.xlsx")
    assert cli("run", "--xlsx", "out.xlsx").statuses["007"] == "pass"


@pytest.mark.parametrize("language", LANGUAGES)
def test_results_can_be_run_as_cases(cli, language):
    cli("run", "--xlsx", "out.xlsx", "--lang", language)
    shutil.copy("out.xlsx", "cases.xlsx")
    assert cli("run", "--xlsx", "out.xlsx").statuses == FIRST
    assert_has_own_rows("out.xlsx")
    assert len(rows_of("out.xlsx")[1]) == KEY + 1
    assert "output_taken" in cli("report", "--xlsx", "cases.xlsx").codes


def test_changed_table_is_not_put_beside_old_results(cli):
    cli("run")
    type_labels({1: ("changed", None)}, "cases.xlsx")
    cli("report", "--xlsx", "out.xlsx")
    rows = rows_of("out.xlsx")[1:]
    assert [row[0] for row in rows] == ["007", "T2", "T4", "T4", "T5", "T3"] and rows[3][2] == "再见"
    assert "cases.xlsx" in rows_of("out.xlsx", 1)[-1][0]


def test_csv_row_is_repeated_for_each_case_and_secrets_are_hidden(cli, write):
    secret = "sk-proj-" + "Ab3dEf9hIj" * 4
    write("c.csv", f"客户说;相似问;禁止词;备注\n复述\x01;在吗;错;{secret}\n再见;;错;\n".encode("gbk"))
    write("a.tank.yaml", "agent: desk:agent\ncases: c.csv\nrepeat: 2\ncolumns: {客户说: input}\n")
    cli("run", "-k", "not 再见", "--xlsx", "out.xlsx")
    rows = rows_of("out.xlsx")
    assert [row[4:6] for row in rows[1:]] == [["复述", "pass"], ["在吗", "pass"], [None, "not run"]]
    assert secret not in str(rows)


def test_findings_are_a_sheet(cli, write):
    write("a.tank.yaml", "agent: desk:agent\ncases: [{input: hi, expect: {contains: 已发货}}]\n")
    cli("race", "a.tank.yaml")
    assert cli("report", next(Path(".towtank/explored").iterdir()), "--xlsx", "out.xlsx").exit_code == 0
    assert rows_of("out.xlsx")[1][:2] == ["race", "a.tank.yaml"]


@pytest.mark.parametrize("language", LANGUAGES)
def test_template_offers_the_agents_tools_and_runs(cli, write, language):
    write(
        "shop.py",
        """
        import json, openai

        def track(region):
            return "sent"

        def agent(text):
            schema = {"type": "object", "properties": {"region": {"type": "string"}}, "required": ["region"]}
            tools = [{"type": "function", "function": {"name": "track", "parameters": schema}}]
            messages = [{"role": "user", "content": text}]
            while True:
                said = openai.OpenAI().chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message
                if not said.tool_calls:
                    return said.content
                result = track(**json.loads(said.tool_calls[0].function.arguments))
                messages += [said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": result}]
        """,
    )
    assert cli("init", "shop:agent", "--xlsx", "new.xlsx", "--lang", language).exit_code == 0
    cases, tools = openpyxl.load_workbook("new.xlsx").worksheets
    lists = {str(rule.sqref): rule.formula1 for rule in cases.data_validations.dataValidation}
    assert lists["H2:H5000"] == f"'{tools.title}'!$A$2:$A$2" and tools["A2"].value == "track"
    done = cli("run", "shop.tank.yaml")
    assert (done.exit_code, done.json["summary"]["skipped"]) == (0, 2)
    assert "new.xlsx:" not in done.output
    assert "init_file_exists" in cli("init", "shop:agent", "--xlsx", "new.xlsx", "--emit", "b.tank.yaml").codes


@pytest.mark.integration
def test_nothing_is_lost_through_libreoffice(cli, tmp_path):
    def save_in_libreoffice(file):
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "saved", file]
        subprocess.run(command, check=True, capture_output=True, timeout=180)
        shutil.move(f"saved/{file}", file)

    save_in_libreoffice("cases.xlsx")
    assert cli("run", "--xlsx", "out.xlsx", "--lang", "zh").statuses == FIRST
    type_labels(TYPED)
    before = rows_of("out.xlsx")
    save_in_libreoffice("out.xlsx")
    assert rows_of("out.xlsx") == before
    assert cli("run", "--recheck", "out.xlsx", "--xlsx", "again.xlsx").statuses == REVIEWED
    assert_has_own_rows("again.xlsx")
