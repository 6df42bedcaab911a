import codecs
import json

import pytest

from towtank import InputError
from towtank.files.editing import TextFile
from towtank.suite.editing import CaseList, append_case

SUITE = """\
# 店铺 😀
agent: shop:agent   # the agent
cases:
  # The first.
  - id: one  # its name
    input: '你好'
    stubs: &common
      - {tool: refund, returns: 1.50}
    # Why it matters.
    expect:
      - contains: a   # first
      - contains: b

  - {id: two, input: Hi, stubs: *common, expect: {contains: "x"}}

  - id: three
    input: |
      Two
      lines
    expect:
    - contains: c
# The end.
timeout: 5
"""
NEW = {"id": "new", "input": "退款", "expect": [{"called": {"tool": "refund", "args": {"id": "007"}}}]}
NEW_TEXT = "  - id: new\n    input: 退款\n    expect:\n      - called: {tool: refund, args: {id: '007'}}\n"
WITH_NEW = SUITE.replace("# The end", f"\n{NEW_TEXT}# The end")


def changed(index, **keys):
    cases = CaseList(SUITE, "a.tank.yaml")
    case = {key: value for key, value in (cases.cases[index] | keys).items() if value is not None}
    return cases.with_value(index, case).text


@pytest.mark.parametrize(
    ("index", "keys", "old", "new"),
    [
        (0, {"id": "123"}, "id: one ", 'id: "123" '),
        (0, {"id": None}, "id: one  # its name\n    ", ""),
        (0, {"tags": ["a"]}, "contains: b\n", "contains: b\n    tags: [a]\n"),
        (0, {"expect": [{"contains": "a"}]}, "      - contains: b\n", ""),
        (0, {"expect": [{"contains": "z"}, {"contains": "b"}]}, "contains: a ", "contains: z "),
        (0, {"input": "a\nb"}, "'你好'", "|-\n      a\n      b"),
        (1, {"input": "Hi, you"}, "input: Hi,", "input: 'Hi, you',"),
        (1, {"stubs": []}, "*common", "[]"),
        (2, {"input": "One"}, "|\n      Two\n      lines", "One"),
        (2, {"expect": [{"contains": "c"}, {"number": 1}]}, "contains: c\n", "contains: c\n    - number: 1\n"),
    ],
)
def test_a_change_touches_only_its_own_characters(index, keys, old, new):
    assert changed(index, **keys) == SUITE.replace(old, new)


def test_comments_outlive_a_move_and_a_change_of_form():
    first, second = "      - contains: a   # first\n", "      - contains: b\n"
    assert changed(0, expect=[{"contains": "b"}, {"contains": "a"}]) == SUITE.replace(first + second, second + first)
    cases = CaseList("- input: a\n  expect:  # One.\n    contains: '#' # Two.\n", "a.yaml")
    edited = cases.with_value(0, {"input": "a", "expect": [{"contains": "#"}]})
    assert edited.text == "- input: a\n  # One.\n  # Two.\n  expect:\n    - contains: '#'\n"


def test_changing_an_anchor_that_another_case_uses_is_refused():
    with pytest.raises(InputError) as refused:
        changed(0, stubs=[{"tool": "refund", "returns": 2}])
    assert refused.value.code == "edit_reaches_further"


def test_a_merged_key_is_overridden_in_the_case():
    text = "cases:\n  - &base {input: a, timeout: 1}\n  - <<: *base\n    id: b\n"
    edited = CaseList(text, "a.yaml").with_value(1, {"id": "b", "input": "c", "timeout": 1})
    assert edited.text == text + "    input: c\n"


def test_removing_a_case_keeps_the_comments_around_it():
    text = "cases:\n  - input: a\n  # Note.\n  - input: b\n  - input: c\n"
    assert CaseList(text, "a.yaml").without(1).text == text.replace("  - input: b\n", "")
    assert CaseList(text, "a.yaml").without(0).cases == [{"input": "b"}, {"input": "c"}]


def test_a_case_is_edited_as_text_and_an_error_has_its_line():
    cases = CaseList(SUITE, "a.tank.yaml")
    text = cases.text_of(0)
    assert text.startswith("id: one  # its name\ninput: '你好'\n")
    assert cases.with_text(0, text + "\n# More.\ntags: x\n").text == SUITE.replace(
        "contains: b\n", "contains: b\n    # More.\n    tags: x\n"
    )
    with pytest.raises(InputError) as refused:
        cases.with_text(0, text.replace("'你好'", "a: b"))
    assert refused.value.source.line == 6
    assert cases.path_at(0, 12) == ["expect", 1, "contains"]


@pytest.mark.parametrize(
    ("mark", "encoding", "ending"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\r"),
        (b"", "gb18030", "\r\n"),
    ],
)
def test_adding_keeps_encoding_line_endings_and_mode(tmp_path, mark, encoding, ending):
    path = tmp_path / "a.tank.yaml"
    path.write_bytes(mark + SUITE.replace("\n", ending).encode(encoding))
    path.chmod(0o640)
    append_case(path, NEW)
    assert path.read_bytes() == mark + WITH_NEW.replace("\n", ending).encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [path]


def test_mixed_line_endings_stay_as_they_are(tmp_path):
    path = tmp_path / "a.tank.yaml"
    path.write_bytes(SUITE.replace("\n", "\r\n", 3).encode())
    append_case(path, NEW)
    stored = TextFile.read(path, path.name)
    stored.save(stored.text.replace("shop:", "till:"))
    assert path.read_bytes() == WITH_NEW.replace("shop:", "till:").replace("\n", "\r\n", 3).encode()


@pytest.mark.parametrize(
    ("text", "before"),
    [
        ("agent: a:b", []),
        ("cases:\nagent: a:b\n", []),
        ("cases: []  # None yet.\n", []),
        ("cases: table.csv\n", ["table.csv"]),
        ("cases: [{input: a}]\n", [{"input": "a"}]),
        ("---\ncases:\n- input: a\n...\n", [{"input": "a"}]),
        ("- input: a", [{"input": "a"}]),
    ],
)
def test_adding_to_every_form_of_cases(text, before):
    edited = CaseList(text, "a.yaml").with_added(NEW)
    assert edited.cases == [*before, NEW]
    assert edited.text.count("#") == text.count("#")


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_keeps_its_layout(indent):
    suite = {"agent": "a:b", "cases": [{"input": "a"}]}
    edited = CaseList(json.dumps(suite | {"description": "😀"}, indent=indent), "a.tank.json").with_added({"id": ["b"]})
    suite["cases"].append({"id": ["b"]})
    assert edited.text == json.dumps(suite | {"description": "😀"}, indent=indent)


def test_a_file_that_changed_or_cannot_hold_the_text_is_left_alone(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_bytes("input: un café crème, déjà payé\n".encode("cp1252"))
    stored = TextFile.read(path, "a.yaml", "cp1252")
    with pytest.raises(InputError) as refused:
        stored.save("input: 你好\n")
    assert refused.value.code == "edit_not_encodable"
    path.write_text("theirs")
    with pytest.raises(InputError) as refused:
        stored.save("mine")
    assert (refused.value.code, path.read_text()) == ("changed_elsewhere", "theirs")
