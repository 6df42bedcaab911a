import pytest

from support.model_server import chat_server
from support.suites import run_case, run_suite, steps

BOT = """
from openai import OpenAI
client = OpenAI(base_url="{url}", api_key="own-key")
def agent(text):
    messages = [dict(role="user", content=text)]
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages, temperature=1).choices[0].message.content
"""
CASE = {"id": "a", "input": "x", "expect": {"contains": "gpt-4o-mini 0"}}


@pytest.fixture
def server(write):
    with chat_server(lambda body: f"{body['model']} {body.get('temperature')}") as running:
        write("bot.py", BOT.format(url=running.url))
        yield running


def test_each_variant_changes_the_request_and_is_reported_beside_the_others(server):
    variants = [{"temperature": 0}, {"temperature": 0.3}, {"model": "qwen-plus", "params": {"temperature": None}}]
    outcome = run_suite(agent="bot:agent", variants=variants, cases=[CASE])
    assert outcome.statuses == {"a[temperature=0]": "pass", "a[temperature=0.3]": "pass", "a[qwen-plus]": "fail"}
    assert "qwen-plus None" in outcome.output
    assert outcome.json["summary"]["variants"]["qwen-plus"]["pass"] == 0
    assert ["a", "pass", "pass", "fail"] in [line.split() for line in outcome.output.splitlines()]
    assert list(run_suite("-k", "a[qwen-plus]", agent="bot:agent", variants=variants, cases=[CASE]).statuses) == [
        "a[qwen-plus]"
    ]


def test_variant_on_another_server_never_sends_it_the_agents_key(server, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "other-key")
    with chat_server(lambda _: "gpt-4o-mini 0") as other:
        variants = [
            {"name": "a", "base_url": other.url},
            {"name": "b", "base_url": other.url, "api_key_env": "OTHER_KEY"},
        ]
        assert run_suite(agent="bot:agent", variants=variants, cases=[CASE]).exit_code == 0
    assert {headers.get("authorization") for headers, _ in other.requests} == {None, "Bearer other-key"}
    assert server.requests == []


def test_variant_arguments_reach_the_factory_and_unknown_ones_are_an_error(write):
    write("made.py", "def make(retries=0): return lambda text: str(retries)")
    variants = [{"args": {"retries": 2}}, {"args": {"tries": 2}}]
    outcome = run_suite(agent={"factory": "made:make"}, variants=variants, cases=[CASE | {"expect": {"equals": "2"}}])
    assert outcome.statuses == {"a[retries=2]": "pass", "a[tries=2]": "error"}


@pytest.mark.parametrize(
    ("prices", "cost"),
    [
        ({"gpt-4o*": {"input": 2, "cached": 1, "output": 8}}, (600 * 2 + 400 * 1 + 100 * 8) / 1e6),
        ({}, (600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6),
        ({"another": {"input": 2, "output": 8}}, None),
    ],
)
def test_cost_comes_from_own_prices_or_else_the_library(server, prices, cost):
    trial = run_case("bot:agent", CASE, prices=prices)
    assert steps(trial, "model")[0]["usage"].get("cost") == trial["usage"].get("cost") == pytest.approx(cost)
