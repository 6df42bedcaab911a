import json

import pytest

WHEN = [{"contains": ["query", "冰箱"]}, {"not_contains": ["query", "don't"]}]


def conversation(text, *tools):
    messages = [{"role": "user", "content": text}]
    for tool in tools:
        messages.append({"role": "assistant", "tool_calls": [{"name": tool, "arguments": {}}]})
        messages.append({"role": "tool", "content": "ok"})
    return {"trace": [*messages, {"role": "assistant", "content": "好的"}]}


@pytest.fixture
def run(cli, write):
    def with_rule(when, then, *cases):
        suite = {"rules": [{"name": "stock", "when": when, "then": then}], "cases": cases}
        return cli("run", write("a.tank.json", json.dumps(suite)))

    return with_rule


def test_all_conditions_must_hold_and_every_tool_is_owed_in_time(run):
    then = [
        {"must_call_tool": "stock"},
        {"must_call_tool": "price"},
        {"within_steps": 2},
        {"must_not_call_tool": "pay"},
    ]
    made = [("price", "stock"), ("stock",), ("greet", "stock", "price")]
    cases = [*(conversation("买冰箱", *tools) for tools in made), conversation("冰箱? don't"), conversation("电视")]
    assert list(run(WHEN, then, *cases).statuses.values()) == ["pass", "fail", "fail", "pass", "pass"]


def test_a_forbidden_tool_goes_with_towtanks_own_trigger(run):
    done = run({"user": "冰箱"}, {"must_not_call_tool": "pay"}, conversation("冰箱", "pay"), conversation("冰箱"))
    assert list(done.statuses.values()) == ["fail", "pass"]


@pytest.mark.parametrize(
    ("when", "then", "code"),
    [
        ([{"contains": ["query", "a", "b"]}], [], "condition_not_pair"),
        ([{"contains": ["qeury", "a"]}], [], "unknown_name"),
        ([*WHEN, {"tool": "a"}], [], "unknown_name"),
        ([*WHEN, {"contains": ["reply", "a"]}], [], "conditions_on_two_steps"),
        (WHEN, [{"must_say": "a"}], "unknown_name"),
        (WHEN, [{"within_steps": 1}, {"within_steps": 2}], "two_windows"),
    ],
)
def test_what_has_no_one_meaning_is_refused(run, when, then, code):
    assert code in run(when, [{"must_call_tool": "stock"}, *then], conversation("a")).codes
