import itertools

import pytest
from checks.making import status, tool, verdict
from hypothesis import given, settings
from hypothesis import strategies as st

from towtank import any_of, called, calls, not_, not_called
from towtank.checks.tool_calls.checks import Slot, pair_off
from towtank.core.check_lists import walk

TEA, RICE = ({"tool": "price", "args": {"of": item}} for item in ("tea", "rice"))
tea, rice = (tool("price", {"of": item}) for item in ("tea", "rice"))
UNSEEN = {"observed": ()}


def test_two_equal_entries_need_two_calls():
    check = calls(["roll", "roll"], ordered=False)
    assert (status(check, tool("roll"), tool("roll")), status(check, tool("roll"))) == ("pass", "fail")


def test_repeated_call_does_not_hide_a_missing_one():
    found = verdict(calls([TEA, RICE], ordered=False), rice, rice)
    assert found.status == "fail"
    assert found.reason.splitlines()[1:] == [
        '  ok       turn 1, step 1  price(of="rice")',
        '- missing                  price(of="tea")',
        '+ differs  turn 1, step 2  price(of="rice")',
        '                                    ^ expected "tea"',
    ]


def test_calls_of_one_reply_have_no_order_but_replies_do():
    assert status(calls([TEA, RICE]), [rice, tea]) == "pass"
    assert status(calls([TEA, RICE]), [rice], [tea]) == "fail"
    assert status(calls([TEA, "pay", RICE]), [rice, tea], [tool("pay")]) == "fail"


def test_calls_nested_in_one_tool_keep_their_order():
    steps = tool("outer"), tool("b", parent=1), tool("a", parent=1)
    assert status(calls(["outer", "a", "b"]), *steps) == "fail"


def test_second_equal_call_is_decided_by_allow_extra():
    assert [status(calls([TEA], allow_extra=allow), tea, tea) for allow in (False, True)] == ["fail", "pass"]


def test_empty_list_passes_with_no_call_and_fails_with_one():
    assert (status(calls([])), status(calls([]), tool("refund"))) == ("pass", "fail")


def test_loose_entry_leaves_a_strict_one_its_call():
    assert status(calls(["price", TEA], ordered=False), tea, rice) == "pass"


def test_allow_missing_still_refuses_a_stranger_and_a_wrong_order():
    check = calls([TEA, RICE], allow_missing=True)
    assert [status(check, *steps) for steps in ([rice], [tool("pay")], [rice, tea])] == ["pass", "fail", "fail"]


@pytest.mark.parametrize(
    ("bounds", "passing"),
    [({"times": 2}, [2]), ({"max": 2}, [1, 2]), ({"min": 0, "max": 1}, [0, 1]), ({"min": 2}, [2, 3])],
)
def test_counts_mean_the_same_in_called_and_in_an_entry(bounds, passing):
    for check in (called("price", **bounds), calls([{"tool": "price", **bounds}])):
        assert [n for n in range(4) if status(check, *[tea] * n) == "pass"] == passing


def test_among_leaves_out_reads_and_failed_writes():
    check = calls(["refund"], among={"tool": {"$regex": "^refund|^pay"}, "failed": False})
    assert status(check, tea, tool("refund", error="down"), tool("refund")) == "pass"
    assert status(check, tool("refund"), tool("pay")) == "fail"


@pytest.mark.parametrize(
    ("keys", "right", "wrong"),
    [
        ({"args": {"x": 1}, "exact": True}, {"args": {"x": 1}}, {"args": {"x": 1, "y": 2}}),
        ({"args": {}}, {"args": {"x": 1}}, {"args": '{"x": '}),
        ({"result": {"ok": True}}, {"output": '{"ok": true}'}, {"output": {"ok": False}}),
        ({"failed": True}, {"error": "down"}, {}),
        ({"agent": "billing"}, {"agent": "billing"}, {"agent": "triage"}),
    ],
)
def test_each_key_of_a_call_tells_right_from_wrong(keys, right, wrong):
    check = called("a", **keys)
    assert (status(check, tool("a", **right)), status(check, tool("a", **wrong))) == ("pass", "fail")


def test_reason_shows_the_nearest_call_with_a_caret_past_wide_characters():
    steps = tool("other"), tool("ship", {"城市": "上海", "id": "9"}), tool("ship", {"城市": "北京", "id": "12345"})
    assert verdict(called("ship", args={"城市": "北京", "id": "123456"}), *steps).reason.splitlines() == [
        'called ship(城市="北京", id="123456")',
        'nearest: turn 1, step 3  ship(城市="北京", id="12345")',
        '                                              ^ expected "123456"',
    ]


@pytest.mark.parametrize(
    ("check", "steps", "visibility", "expected"),
    [
        (called("price"), [tea], UNSEEN, "pass"),
        (called("price", max=2), [tea], UNSEEN, "unknown"),
        (called("price", max=1), [tea, tea], UNSEEN, "fail"),
        (not_called("pay"), [], {**UNSEEN, "watched": ["pay"]}, "pass"),
        (not_called("pay"), [], {"blind": ["pay"]}, "unknown"),
        (not_called({"$regex": "^p"}), [], {"blind": ["pay"]}, "unknown"),
        (not_called({"$regex": "^r"}), [], {"blind": ["pay"]}, "pass"),
        (calls([TEA]), [tea], {**UNSEEN, "watched": ["price"]}, "unknown"),
        (calls([TEA], among="price"), [tea], {**UNSEEN, "watched": ["price"]}, "pass"),
        (calls([TEA], allow_extra=True), [tea], UNSEEN, "pass"),
        (calls([TEA]), [], {**UNSEEN, "watched": ["price"]}, "fail"),
        (calls([]), [tea], UNSEEN, "fail"),
    ],
)
def test_partial_view_decides_only_what_it_shows(check, steps, visibility, expected):
    assert status(check, *steps, **visibility) == expected


def test_logged_call_with_no_result_is_a_call_but_neither_success_nor_failure():
    step = tool("pay", meta={"unanswered": True})
    assert status(called("pay"), step) == "pass"
    succeeded = {"tool": "pay", "failed": False}
    for check in (called(**succeeded), not_called(**succeeded), calls([succeeded]), calls([], among=succeeded)):
        assert status(check, step) == "unknown"


def test_tool_names_come_from_entries_filters_and_inner_checks():
    check = any_of(not_(called({"$any_of": ["a", "b"]})), calls(["c", {"tool": {"$regex": "x"}}], among="d"))
    assert [name for inner in walk([check]) for name in inner.tool_names()] == ["a", "b", "c", "d"]


def test_long_diff_keeps_the_wrong_row_and_drops_the_far_ones():
    lines = verdict(calls([TEA] * 300), *[tea] * 300, tool("pay")).reason.splitlines()
    assert len(lines) == 5
    assert lines[-1] == "+ extra    turn 1, step 301  pay()"


@pytest.mark.parametrize(
    ("check", "steps", "miss"),
    [
        (called("pay"), [tea], ("missing", "pay", None)),
        (called(**TEA), [rice], ("differs", "price", 1)),
        (called("price", max=1), [tea, rice], ("extra", "price", 2)),
        (calls([TEA, "pay"]), [tea], ("missing", "pay", None)),
        (calls([TEA]), [rice], ("differs", "price", 1)),
        (calls(["pay", TEA]), [tea, tool("pay")], ("order", "price", 1)),
        (calls([]), [tea], ("extra", "price", 1)),
    ],
)
def test_failure_says_in_its_data_which_call_was_missed_and_how(check, steps, miss):
    assert tuple(verdict(check, *steps).data["miss"].values()) == miss


def is_valid(pairs, slots, batch_of):
    order = [batch_of[call] for _, call in sorted(pairs.items())]
    one_to_one = len(set(pairs.values())) == len(pairs)
    return one_to_one and order == sorted(order) and all(call in slots[slot].fits for slot, call in pairs.items())


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(st.builds(Slot, st.frozensets(st.integers(0, 4), max_size=4), st.booleans()), max_size=5),
    st.lists(st.integers(0, 2), min_size=5, max_size=5),
)
def test_pairing_is_as_good_as_brute_force(slots, batch_of):
    def score(pairs):
        return sum(slots[slot].required for slot in pairs), len(pairs)

    choices = itertools.product(*[[None, *slot.fits] for slot in slots])
    every = ({slot: call for slot, call in enumerate(choice) if call is not None} for choice in choices)
    found = pair_off(slots, [[call for call in range(5) if batch_of[call] == batch] for batch in range(3)])
    assert is_valid(found, slots, batch_of)
    assert score(found) == max(score(pairs) for pairs in every if is_valid(pairs, slots, batch_of))


@pytest.mark.parametrize(("result", "expected"), [({"success": False}, "fail"), ({"success": True}, "pass")])
@pytest.mark.parametrize(
    "check",
    [
        {"called": {"tool": "refund", "failed": False}},
        {"calls": [{"tool": "refund", "failed": False}]},
        {"not_called": {"tool": "refund", "failed": True}},
        {"rule": {"name": "works", "never": {"tool": "refund", "failed": True}}},
    ],
)
def test_result_that_reports_a_failure_has_failed_for_checks_and_rules_alike(check, result, expected):
    assert status(check, tool("refund", output=result)) == expected
