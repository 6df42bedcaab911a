import pytest
import yaml

from support.cli import codes_in
from towtank.core.errors import InputError, Notice
from towtank.files import yaml as yaml_reader


@pytest.fixture(params=["CBaseLoader", "BaseLoader"])
def read(request, monkeypatch):
    monkeypatch.setattr(yaml_reader, "Parser", getattr(yaml, request.param))
    return lambda text, *tags: yaml_reader.read_yaml(text, "a.yaml", *tags)


@pytest.mark.parametrize(
    "text", ["012345", "no", "off", "2024-01-02", "12:30", "+8613800138000", "0x1F", "1_000", "1.2.3", "1e999", "１２"]
)
def test_word_that_only_looks_like_another_type_stays_text(read, text):
    assert read(f"a: {text}") == {"a": text}


def test_numbers_flags_and_null_are_read_as_such(read):
    values = read("[0, -7, 110101199003074518123, true, False, null, ~, '5', !!str 5, !!int '5']")
    assert repr(values) == "[0, -7, 110101199003074518123, True, False, None, None, '5', '5', 5]"


def test_fraction_keeps_its_spelling(read):
    assert [(number, number.text) for number in read("[128.50, 1e3]")] == [(128.5, "128.50"), (1000, "1e3")]


def test_keys_are_text_as_written(read):
    assert list(read("{1: a, 1.0: b, true: c, '<<': d}")) == ["1", "1.0", "true", "<<"]


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later(read):
    merged = read("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  <<: [*a, *b]\n  x: 3\n")["c"]
    assert merged == {"x": 3, "y": 1, "z": 2}
    assert merged.lines == [5, 1, 2]


def test_empty_documents_around_the_real_one_are_ignored(read):
    assert read("---\na: 1\n---\n") == {"a": 1}


def test_text_cut_short_by_a_comment_gives_a_notice(read):
    with pytest.warns(Notice, match='a.yaml:2: "#late again" is read as a comment') as notices:
        read("a: 'order #1'  # quoted\nb: 我的 order #late again\nc: 1 # plainly a comment\n")
    assert len(notices) == 1


@pytest.mark.parametrize(
    ("text", "line", "code"),
    [
        ("a: 1\nb: 2\na: 3\n", 3, "duplicate_key"),
        ("a:\n\tb: 1\n", 2, "yaml_tab"),
        ("a: 1\nb: 我的 order #123 is late\n", 2, "yaml_text_cut"),
        ("a:\n  - cancel #W2378156\n", 2, "yaml_text_cut"),
        ("a: #123\n", 1, "yaml_text_cut"),
        ("a:\n  - b: 1\n\t- c: 2\n", 3, "yaml_tab"),
        ("a: 1\nb：2\nc: 3\n", 2, "yaml_wide_colon"),
        ("a：1\n\nb: 2\n", 1, "yaml_wide_colon"),
        ("a:\n  - id：x\n    b: 2\n", 2, "yaml_wide_colon"),
        ("a:\xa01\nb: 2\n", 1, "yaml_wide_space"),
        ("```yaml\na: 1\n```\n", 1, "markdown_fence"),
        ("a: 1\nb:2\nc: 3\n", 2, "yaml_tight_colon"),
        ("a: 1\nb: {{name}}\n", 2, "yaml_template"),
        ("a: 1\nb: {{name}} is late\n", 2, "yaml_template"),
        ("a: 1\nb: note: late\n", 2, "yaml_colon_in_value"),
        ("a: 1\nb: [urgent] late\n", 2, "yaml_text_after_value"),
        ("a: 1\nb: 'open\nc: 2\n", 2, "yaml_open_quote"),
        ("a: 1\nb: [x, y\nc: 2\n", 2, "yaml_open_bracket"),
        ('a: 1\nb: "\\d+"\n', 2, "yaml_escape"),
        ("a: 1\nb: @bot\n", 2, "yaml_reserved_start"),
        ("a: 1\nb: **bold**\n", 2, "yaml_quote_start"),
        ("a:\n    b: 1\n  c: 2\n", 3, "yaml_check_indent"),
        ("a: 1\n<<<<<<< HEAD\nb: 2\n", 2, "merge_conflict"),
        ("a: 中文\nb: \x1b[0m\n", 2, "yaml_control_character"),
        ("a: 1\nb: !include x\n", 2, "yaml_unknown_tag"),
        ("a: !!python/name:len ''\n", 1, "yaml_unknown_tag"),
        ("a: !!int x\n", 1, "yaml_tag_mismatch"),
        ("a: &common 1\nb: *comon\n", 2, "did_you_mean"),
        ("a: &a [*a]\n", 1, "anchor_comes_first"),
        ("a: 1\n<<: 2\n", 2, "yaml_bad_merge"),
        ("a: 1\n---\nb: 2\n", 2, "yaml_second_document"),
        ("[" * 101 + "]" * 101, 1, "nested_too_deep"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", 2, "nested_too_deep"),
    ],
)
def test_slip_is_refused_on_its_line_with_its_cause(read, text, line, code):
    with pytest.raises(InputError) as caught:
        read(text)
    assert code in codes_in(caught.value)
    assert caught.value.source == ("a.yaml", line)


def test_half_of_a_character_is_refused_by_the_parser_or_after_it(read):
    with pytest.raises(InputError) as caught:
        read('a: 1\nb: "\\ud83d"\n')
    assert codes_in(caught.value) & {"half_character", "yaml_escape"} and caught.value.source.line == 2


def test_refusal_names_both_lines_of_a_repeated_key(read):
    with pytest.raises(InputError) as caught:
        read("a: 1\nb: 2\na: 3\n")
    assert (
        str(caught.value) == 'a.yaml:3: the key "a" is written twice, on lines 1 and 3. Keep one, or join their values.'
    )


@pytest.mark.filterwarnings("error")
def test_another_programs_file_has_its_own_tags_and_the_habits_of_yaml_1_1(read):
    text = "a: 0\na: !reset x\nb: !override [1]\nc: [12e34, 1.5e3, 1e+3, 1.0e-07] #tight\n"
    tagged = {"a": ("!reset", "x"), "b": ("!override", [1])}
    assert read(text, lambda *pair: pair) == tagged | {"c": ["12e34", "1.5e3", "1e+3", 1e-7]}


def test_aliases_that_multiply_are_refused(read):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))
    with pytest.raises(InputError) as caught:
        read(f"a0: &a0 [x]\n{levels}")
    assert caught.value.code == "yaml_aliases_expand"


def test_one_block_shared_by_thousands_of_cases_is_accepted(read):
    assert len(read(f"- &a [{'x, ' * 200}]\n" + "- *a\n" * 3000)) == 3001
