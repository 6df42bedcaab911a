"""Saving and loading, over every key of a suite and of a case."""

import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from support.saving import save_suite
from towtank.core.shape import written_fields
from towtank.core.suite import Case, Suite, Turn
from towtank.suite.loader import load_suite

AWKWARD = [
    "012",
    "no",
    "1e3",
    "1.50",
    "null",
    "<<",
    "a #1",
    "a\n",
    " a\n b",
    "a\x85",
    "=1+1",
    "订单",
    "2025-03-15",
    "a.csv",
]
texts = st.sampled_from(AWKWARD) | st.text(min_size=1, max_size=6).filter(lambda text: text.strip() and "$" not in text)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
mappings = st.dictionaries(texts, values, max_size=2)
counts, shares, flags = st.integers(1, 9), st.floats(0.01, 1), st.booleans()
days = st.sampled_from(["2025-03-15", "2025/3/5 9:30", "2024年2月29日", 20250315])
URL = "http://127.0.0.1:1/v1"


def keys(optional=None, **required):
    drawn = {key: value if isinstance(value, st.SearchStrategy) else st.just(value) for key, value in required.items()}
    return st.fixed_dictionaries(drawn, optional=optional)


def some(items):
    return st.lists(items, min_size=1, max_size=2)


call = keys({"args": mappings, "exact": flags, "result": values}, tool="refund")
checks = st.one_of(
    keys({"soft": flags, "probabilistic": flags}, contains=texts | some(texts)),
    keys(called=call),
    keys(calls=keys({"ordered": flags}, tools=st.lists(call, max_size=2))),
    keys(routed=keys({"min_confidence": shares}, to=texts)),
    keys(any_of=some(keys(equals=texts) | keys(**{"not": keys(number=counts)}))),
    keys(judge=texts),
    keys(manual=texts),
    keys(json_schema={"type": "object"}),
)
stubs = some(
    keys({"args": mappings, "times": counts}, tool="refund", returns=values) | keys(model="*", fault="timeout")
)
script = some(texts | keys({"when": keys(tool=texts)}, call=keys({"args": mappings}, tool="refund")))
agents = st.sampled_from(["shop:agent", {"factory": "shop:make"}, {"command": "run it"}, {"http": {"url": "${URL}"}}])
gates = keys({"tool_success": shares, "lower_bound": shares.filter(lambda share: share < 1)}, pass_rate=shares)
LIMITS = {
    **dict.fromkeys(["timeout", "max_steps", "max_context_tokens", "repeat", "retries"], counts),
    "pass_on": st.sampled_from(["all", "any", 1]),
    "stop_early": flags,
}
TURN = {"expect": some(checks), "script": script, "id": st.just("t"), "needs": st.just([])}
TURN |= {"session": st.just("s"), "user": st.just("u"), "agent": st.just("other"), "attach": some(texts)}
ANY_CASE = {"description": texts, "tags": some(texts), "id": st.uuids().map(str)}
ANY_CASE |= {"skip": st.just("not built yet"), "known_failure": st.just(True), "precondition": texts}
LIVE_CASE = LIMITS | dict.fromkeys(["shared_agent", "stand_in", "fast_forward"], flags)
LIVE_CASE |= {"today": days, "stubs": stubs, "history": some(keys(role="user", content=texts))}
LIVE_CASE |= {"simulated_user": keys({"persona": texts, "max_turns": counts}, goal=texts), "context": keys(tier=texts)}
messages = some(keys(role="user", content=texts))
# Keys that rule each other out are in different kinds.
KINDS = [
    {"input": texts | mappings, "script": script, "weight": shares},
    {"phrasings": st.lists(texts, min_size=1, max_size=2, unique=True), "priority": st.just("core")},
    {"turns": st.tuples(keys(TURN, say=texts | mappings), texts)},
    {"turns": [{"say": "a", "session": "a"}, {"say": "b", "session": "b", "needs": []}], "schedule": ["a", "b"]},
    {"trace": messages},
    {"traces": some(messages | st.just("log.json"))},
]
cases = st.one_of(
    keys(ANY_CASE | ({} if {"trace", "traces"} & set(kind) else LIVE_CASE), expect=some(checks), **kind)
    for kind in KINDS
)
SUITE = LIMITS | {
    "description": texts,
    "plugins": st.just(["json"]),
    "gateway": keys({"port": counts, "token": texts, "otlp": flags}, upstreams={"openai": URL}),
    "environment": keys({"env": keys(A=texts)}, command="serve it", health={"http": URL}),
    "today": days,
    "stream": flags,
    "context": keys(tier=texts),
    "hold_writes": flags,
    "allow_hosts": st.just(["*.example.test"]),
    "concurrency": counts,
    "requests_per_minute": counts,
    "tools": keys(refund=keys({"idempotency_key": texts, "at": st.just("shop:refund")}, effect="write")),
    "stubs": stubs,
    "expect": some(checks),
    "rules": st.just([{"name": "r", "when": {"tool": "refund"}, "then": {"reply": "*"}}]),
    "judge": keys({"params": mappings, "votes": st.just(3)}, model=texts, base_url=URL, api_key="${KEY}"),
    "embeddings": keys(model=texts, base_url=URL),
    "state": keys(at="shop:state") | keys(url=URL),
    "gate": gates,
    "gates": st.dictionaries(texts, gates, max_size=2),
    "variants": st.tuples(keys({"args": mappings, "temperature": shares}, name=texts, model="m")),
    "prices": st.dictionaries(texts, keys({"cached": shares}, input=shares, output=counts), max_size=2),
    "recording": keys({"default_masks": flags, "real_tools": flags | some(texts)}, masks=[r"\d+"]),
}
ALWAYS = {"agent": agents, "agents": keys(other=agents), "cases": some(cases)}


def test_every_key_is_drawn():
    assert {*SUITE, *ALWAYS} == set(written_fields(Suite))
    assert {"expect", *ANY_CASE, *LIVE_CASE, *(key for kind in KINDS for key in kind)} == set(written_fields(Case))
    assert {"say", *TURN} == set(written_fields(Turn))


@pytest.mark.filterwarnings("error::towtank.core.errors.Notice")
@pytest.mark.parametrize("name", ["a.tank.yaml", "a.tank.json"])
# Shrinking a suite this large takes minutes.
@settings(
    derandomize=True, max_examples=30, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(keys(SUITE, **ALWAYS) | keys(**SUITE, **ALWAYS))
def test_suite_with_any_keys_survives_saving_and_loading(load, name, written):
    suite = load(json.dumps(written).encode(), "first.tank.json")
    save_suite(suite, name)
    again = load_suite(name)
    assert again == suite
    # Equality takes 1 for true.
    save_suite(suite, "once.json")
    save_suite(again, "twice.json")
    with open("once.json", "rb") as once, open("twice.json", "rb") as twice:
        assert once.read() == twice.read()
