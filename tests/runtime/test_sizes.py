import dataclasses

import pytest

from towtank.core.errors import OverLimit
from towtank.core.sentences import sentence_of
from towtank.core.values import MAX_DEPTH
from towtank.runtime.sizes import MAX_REPLY_BYTES, MAX_REPLY_VALUES, require_within_limits


@dataclasses.dataclass
class Box:
    held: object


def nested(depth, wrap):
    value = "x"
    for _ in range(depth):
        value = wrap(value)
    return value


def excess_of(value):
    try:
        require_within_limits(value, "the reply")
    except OverLimit as refusal:
        return sentence_of(refusal).values["excess"].code
    return None


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"key": x}, Box])
def test_depth_is_refused_just_past_its_limit(wrap):
    assert excess_of(nested(MAX_DEPTH, wrap)) is None
    assert excess_of(nested(MAX_DEPTH + 1, wrap)) == "value_too_deep"


def test_a_part_counts_in_each_place_that_holds_it():
    assert excess_of([[0] * (MAX_REPLY_VALUES // 100)] * 101) == "too_many_values"
    text = "x" * (MAX_REPLY_BYTES // 100)
    assert excess_of([text] * 100) is None
    assert excess_of([{text: 1}] * 101) == "too_much_text"


def test_a_value_that_holds_itself_is_within_the_limits():
    value = {"items": []}
    value["items"] += [value, value]
    assert excess_of(value) is None
