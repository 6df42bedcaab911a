import dataclasses
import datetime
import decimal
import enum
import json
import sys
import uuid
from typing import NamedTuple

import pydantic
import pytest

from towtank.core.settings.recording import RecordingSettings
from towtank.core.suite import Case, Suite
from towtank.intercept.recording.matching import CallMatcher, Masks
from towtank.intercept.recording.python_values import decode, decode_exception, encode, encode_exception
from towtank.intercept.recording.redaction import CallRedaction
from towtank.redaction import Redactor
from towtank.store.recordings import RecordedCall


class State(enum.StrEnum):
    SENT = "sent"


class Point(NamedTuple):
    x: int


@dataclasses.dataclass(frozen=True, slots=True)
class Parcel:
    state: State
    price: decimal.Decimal


class Order(pydantic.BaseModel):
    placed: datetime.datetime
    parcels: list[Parcel] = []


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False))


@pytest.mark.parametrize(
    "value",
    [
        (1, [2.0, None], {3: {4}}, b"\xff", float("inf"), {"$type": "tuple"}),
        [datetime.date(2026, 1, 2), datetime.timedelta(1.5), uuid.UUID(int=1), Point(1)],
        Order(placed="2026-01-02T03:04:05", parcels=[Parcel(State.SENT, decimal.Decimal("1.10"))]),
    ],
)
def test_result_comes_back_with_its_types(value):
    assert repr(decode(through_json(encode(value)), pytest.fail)) == repr(value)


@pytest.mark.parametrize("name", ["this:Thing", "builtins:dict"])
def test_class_that_is_not_loaded_or_of_another_kind_gives_plain_data(name):
    lost = []
    assert decode({"$type": "dataclass", "class": name, "value": {"a": 1}}, lost.append) == {"a": 1}
    assert (lost, "this" in sys.modules) == ([name], False)


@pytest.mark.parametrize(
    "error", [KeyError("a"), FileNotFoundError(2, "gone", "a.txt"), json.JSONDecodeError("bad", "{", 1)]
)
def test_exception_comes_back_with_its_class_and_text(error):
    again = decode_exception(through_json(encode_exception(error)))
    assert isinstance(again, type(error))
    assert (type(again).__name__, str(again)) == (type(error).__name__, str(error))


@pytest.mark.parametrize("year", [2026, 2027])
def test_lookup_among_a_thousand_calls_looks_at_one_entry(year):
    def entry(number, year):
        return RecordedCall("tool", {"name": "f", "args": {"n": number, "at": f"{year}-01-02"}}, {"returns": number})

    class Counting(dict):
        reads = 0

        def __getitem__(self, key):
            self.reads += 1
            return super().__getitem__(key)

    recorded = [entry(number, 2026) for number in range(1000)]
    redaction = CallRedaction(Redactor(), Suite(), Case(input="Hi"), recorded)
    matcher = CallMatcher(recorded, Masks(RecordingSettings()), [], redaction)
    matcher._requests = Counting(matcher._requests)
    assert [matcher.take(entry(n, year)).outcome["returns"] for n in range(999, -1, -1)] == list(range(999, -1, -1))
    assert matcher._requests.reads <= 2000
