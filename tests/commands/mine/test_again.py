import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from towtank.commands.mine.appending import with_items, yaml_item
from towtank.files.yaml import read_yaml
from towtank.suite.loader import load_suite

SUITE = Path("mined.tank.yaml")
ROWS = [{"input": "where is my parcel 1"}, {"input": "我的余额是多少"}, {"input": "cancel it all", "rating": 1}]
NEW = {"input": "opening hours please", "tool_calls": [{"name": "hours", "args": {}, "result": "9-5"}]}


def test_same_log_changes_nothing(mined):
    mined(ROWS)
    before = SUITE.read_bytes()
    mined(ROWS)
    assert SUITE.read_bytes() == before


def test_edits_comments_and_line_endings_stay_and_only_the_new_is_added(mined):
    mined(ROWS)
    text = SUITE.read_text("utf-8").replace("input: where is my parcel 1", "input: 包裹呢 😀  # reworded")
    text = text.replace("id: where", "id: mine-where") + "\n# the bar\ngate: {pass_rate: 0.9}\n"
    SUITE.write_bytes(text.replace("\n", "\r\n").encode())
    cases = mined([*ROWS, {"input": "where is my parcel 2"}, NEW])
    assert [case.input for case in cases] == ["包裹呢 😀", "我的余额是多少", "cancel it all", NEW["input"]]
    lines = iter(SUITE.read_bytes().decode().split("\r\n"))
    assert all(line in lines for line in text.split("\n"))
    assert [stub.tool for stub in load_suite(SUITE).stubs] == ["*", "hours"]


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-8-sig"])
def test_suite_keeps_its_encoding_and_each_line_its_ending(mined, encoding):
    written = "agent: your_module:agent\r\nstubs: [{tool: '*', returns: 好}]\n"
    written += "cases:\n- {input: 请帮忙查询快递包裹, expect: [{contains: 已发货}]}\n"
    SUITE.write_bytes(written.encode(encoding))
    assert [case.input for case in mined(ROWS[1:2])] == ["请帮忙查询快递包裹", "我的余额是多少"]
    assert SUITE.read_bytes().startswith(written.encode(encoding))


def test_deleted_cases_stay_deleted_until_the_suite_is_removed(mined):
    mined(ROWS)
    SUITE.write_text("cases: []\n")
    assert [case.input for case in mined([*ROWS, NEW])] == [NEW["input"]]
    SUITE.unlink()
    assert len(mined(ROWS)) == 3


def test_case_that_a_person_wrote_covers_its_paraphrases(mined, write):
    write(SUITE.name, "agent: your_module:agent\ncases:\n- {input: 'Where is my parcel 9?', expect: [{contains: x}]}")
    assert [case.input for case in mined(ROWS[:2])] == ["Where is my parcel 9?", "我的余额是多少"]


def test_guard_comes_after_a_fault_in_a_list_in_brackets(mined, write):
    write(SUITE.name, "agent: your_module:agent\nstubs: [{tool: hours, fault: error}]\n")
    mined([NEW])
    assert [(stub.tool, stub.fault) for stub in load_suite(SUITE).stubs[:2]] == [("hours", "error"), ("hours", None)]


def test_case_whose_tag_only_holds_the_word_complaint_covers_its_paraphrases(mined, write):
    case = "{input: 'Where is my parcel 9?', tags: [complaints-desk], expect: [{contains: x}]}"
    write(SUITE.name, f"agent: your_module:agent\ncases:\n- {case}")
    assert [case.input for case in mined(ROWS[:1])] == ["Where is my parcel 9?"]


def test_json_suite_keeps_its_edits(cli, log):
    cli("mine", log(ROWS), "--emit", path := Path("m.tank.json"))
    suite = json.loads(path.read_text("utf-8"))
    suite["cases"] = [suite["cases"][0] | {"weight": 7}]
    path.write_text(json.dumps(suite))
    cli("mine", log([*ROWS, NEW]), "--emit", path)
    assert [(case.input, case.weight) for case in load_suite(path).cases] == [(ROWS[0]["input"], 7), (NEW["input"], 1)]


@pytest.mark.parametrize("text", ["cases: [", "- a list", "cases: table.csv", "{agent: a, cases: []}"])
def test_file_that_cannot_be_added_to_is_refused_and_left_alone(cli, log, text):
    SUITE.write_text(text)
    assert cli("mine", log(ROWS), "--emit", SUITE).exit_code == 2
    assert SUITE.read_text() == text


LAYOUTS = [
    "cases:\n  - a: 1\n",
    "cases:\n- a: 1\n# next\nz: 1",
    "cases:   # 好 😀\n\n    -   a: |+\n          x\n\nz: [1]\n",
    "---\ncases: &all\n  # - b: 2\n  -\n    a: 1\n...\n",
    "cases: [{a: 1}]  # short\nz: 1\n",
    "cases: [\n  {a: 好},  # one\n  {a: 2},  # two\n]\nz: 1\n",
    "cases: [a: 1  # bare\n]\n",
    "z: &one {a: 1}\ncases: [*one]\n",
    "cases: []  # none\nz: 1\n",
    "cases:\nz: 1\n",
    "z: |\n  cases: no\n",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(LAYOUTS), st.lists(st.text() | st.text(" \n#-:a"), min_size=1, max_size=3))
def test_splicing_adds_the_items_last_and_changes_no_other_value(layout, texts):
    items, before = [{"input": text} for text in texts], read_yaml(layout, "")
    after = read_yaml(with_items(layout, "cases", [yaml_item(item) for item in items]), "")
    assert after.pop("cases") == [*(before.pop("cases", None) or []), *items]
    assert dict(after) == dict(before)


def test_stub_whose_tool_is_no_name_is_refused_by_its_line(cli, log, write):
    suite = write("m.tank.yaml", "agent: your_module:agent\nstubs:\n  - {tool: [a, b], returns: 1}\n")
    outcome = cli("mine", log(ROWS), "--emit", suite)
    assert (outcome.exit_code, "m.tank.yaml:3" in outcome.output) == (2, True), outcome.output
