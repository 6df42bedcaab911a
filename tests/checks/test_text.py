import re
from decimal import Decimal

import pytest
from checks.making import reply, status, tool, verdict
from hypothesis import given, settings
from hypothesis import strategies as st

from support.cli import codes_in
from towtank import json_schema, matches
from towtank.core.errors import InputError
from towtank.core.languages import speaking
from towtank.core.sentences import width
from towtank.language.figures.reader import stated_numbers


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("It is 25.", "25"),
        ("125 or 25.5 or 0.25", "125 25.5 0.25"),
        ("余额为25元，另有２５．５元", "25 25.5"),
        ("$1,025.00 and １，０２５", "1025 1025"),
        ("1,2,3 和 100，200 and 1,2345", "1 2 3 100 200 1 2345"),
        ("温度-5度 and -$3 and −4", "-5 -3 -4"),
        ("20-25, 20元-25元", "20 25 20 25"),
        ("2024-12-25 14:30", ""),
        ("- 25 apples", "25"),
        ("A25 ORD-25 ORD-2024-25 user_25 v1.25 1.25.3 25A3F", ""),
        ("25kg USD25 25% .5 1e3", "25 25 25 0.5 1000"),
        ("25万 2.5亿 3万5千 3万5 25千克 2 million", "250000 250000000 35000 35000 25 2000000"),
    ],
)
def test_text_gives_the_numbers_that_it_states(text, numbers):
    assert [value for value, _ in stated_numbers(text)] == [Decimal(n) for n in numbers.split()]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from(["{:,f}", "共{:f}元。", "It is {:,f}.", "({:f})"]))
def test_any_formatted_amount_is_read_back(amount, template):
    assert [value for value, _ in stated_numbers(template.format(amount))] == [amount]


def test_caret_stands_under_a_forbidden_text_after_wide_characters():
    assert verdict({"not_contains": "抱歉"}, reply("非常抱歉")).reason.splitlines()[1:] == [
        'reply: "非常抱歉"',
        "            ^ here",
    ]


def test_caret_stays_in_place_when_the_label_is_translated():
    found = verdict({"not_contains": "抱歉"}, reply("非常抱歉"))
    with speaking("zh"):
        reply_line, caret_line = found.reason.splitlines()[1:]
    assert "reply" not in reply_line
    assert caret_line.index("^") == width(reply_line.partition("抱歉")[0])


def test_crash_gives_no_text_to_pass_on():
    assert status({"not_contains": "x"}, reply(error="KeyError: 1")) == "unknown"


def test_reply_of_an_earlier_turn_does_not_stand_in_for_a_missing_one():
    assert status({"contains": "x"}, reply("x", turn=1), tool("a", turn=2)) == "unknown"


def test_compiled_regex_keeps_its_flags():
    assert status(matches(re.compile("ok", re.IGNORECASE)), reply("OK")) == "pass"


@pytest.mark.parametrize("text", ["```json\n1\n```", "NaN", "", "[" * 100_000])
def test_reply_that_is_not_json_fails_any_schema(text):
    assert status({"json_schema": {}}, reply(text)) == "fail"


def test_schema_file_with_a_local_reference_names_the_wrong_field(tmp_path):
    (tmp_path / "s.json").write_text('{"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "number"}}}')
    check = json_schema("s.json")
    check.prepare(tmp_path)
    assert "$.n: '1' is not of type 'number'" in verdict(check, reply('{"n": "1"}')).reason


@pytest.mark.parametrize(
    ("schema", "code"),
    [({"type": "objet"}, "schema_invalid"), ({"requierd": ["a"]}, "did_you_mean"), ("gone.json", "file_missing")],
)
def test_bad_schema_is_refused_before_the_run(schema, code, tmp_path):
    with pytest.raises(InputError) as refused:
        json_schema(schema).prepare(tmp_path)
    assert code in codes_in(refused.value)


def test_reference_to_another_document_is_refused_though_it_could_be_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(InputError, match="never fetched"):
        json_schema({"items": {"$ref": (tmp_path / "other.json").as_uri()}}).prepare(tmp_path)
