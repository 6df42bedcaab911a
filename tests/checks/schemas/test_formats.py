import json

import pytest
from checks.making import reply, status


def fits(format, value):
    return status({"json_schema": {"properties": {"a": {"format": format}}}}, reply(json.dumps({"a": value})))


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("email", ["li.lei+x@qq.com"], ["ask li @ work", "li@", "li..lei@qq.com"]),
        ("date", ["2024-02-29"], ["2023-02-29", "next Tuesday"]),
        ("date-time", ["2024-05-20T19:30:00+08:00", "2024-05-20T19:30:00.5"], ["2024-05-20", "2024-05-20T25:00:00Z"]),
        ("time", ["00:00:00", "19:30:00Z"], ["7 pm"]),
        ("duration", ["PT1H50M", "P1Y2M", "P2W"], ["P", "P1DT", "2 hours"]),
        ("uri", ["https://shop.test/a?b=%20#c", "mailto:li@qq.com"], ["shop.test/a", "https://shop.test/a b"]),
        ("uri-reference", ["../a"], ["a b"]),
        ("hostname", ["shop.test"], ["-shop.test", "a_b"]),
        ("uuid", ["2eb8aa08-aa98-11ea-b4aa-73b441d16380"], ["2eb8aa08"]),
        ("ipv4", ["127.0.0.1"], ["127.0.0.256"]),
        ("ipv6", ["::1"], ["127.0.0.1"]),
    ],
)
def test_text_must_have_its_format(format, good, bad):
    assert [fits(format, value) for value in [*good, 5, *bad]] == ["pass"] * (len(good) + 1) + ["fail"] * len(bad)


def test_format_of_a_schemas_own_is_a_note():
    assert fits("order-number", "anything") == "pass"
