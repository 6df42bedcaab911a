import dataclasses
import datetime
import decimal
import enum

import pytest

from towtank.core.values import as_text, data_class, parse_json, plain, show, show_call


@dataclasses.dataclass
class Order:
    placed: datetime.date


class Unprintable:
    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({1: (2, {3})}, {"1": [2, [3]]}),
        (Order(datetime.date(2024, 1, 2)), {"placed": "2024-01-02"}),
        (enum.Enum("State", {"SENT": "sent"}).SENT, "sent"),
        (decimal.Decimal("1.5"), 1.5),
        (float("nan"), "nan"),
        ("好".encode(), "好"),
        (Unprintable(), "<Unprintable>"),
    ],
    ids=range(7),
)
def test_any_object_becomes_json_types(value, expected):
    assert plain(value) == expected


def test_copy_is_out_of_reach_of_later_changes():
    messages = [{"content": "a"}]
    copy = plain(messages)
    messages[0]["content"] = "b"
    assert copy == [{"content": "a"}]


def test_cycle_is_cut_but_a_value_used_twice_is_kept():
    shared = [1]
    value = [shared, shared]
    value.append(value)
    assert plain(value) == [[1], [1], "..."]


def test_malformed_json_comes_back_unchanged():
    assert [parse_json(text) for text in ('{"a": 1}', '{"a":', None)] == [{"a": 1}, '{"a":', None]


def test_chinese_is_shown_unescaped_and_long_values_are_clipped():
    assert as_text({"状态": None}) == '{"状态": null}'
    assert show("x" * 50, 5) == '"xxx…'
    assert show_call("refund", {"id": "1", "n": 2}) == 'refund(id="1", n=2)'


@pytest.mark.parametrize("decorator", [dataclasses.dataclass, data_class])
def test_a_data_class_is_shown_and_compared_as_a_dataclass_is(decorator):
    @decorator(slots=True)
    class Order:
        items: list
        note: str = dataclasses.field(default="", repr=False, compare=False)

    order = Order(["tea"], "urgent")
    assert order == Order(["tea"])
    assert order != Order(["milk"])
    assert order != (["tea"],)
    with pytest.raises(TypeError):
        hash(order)
    order.items.append(order)
    assert repr(order) == f"{Order.__qualname__}(items=['tea', ...])"
