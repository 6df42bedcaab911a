import pytest

from support.frameworks import OneTurn
from support.suites import run_case, steps


class TestOpenAILoop(OneTurn):
    module = "shop_openai"


class TestAnthropicToolRunner(OneTurn):
    module = "shop_anthropic"


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize("parameters", ["session_id, message", "user_id, history, message, debug=False"])
def test_text_may_follow_the_ids(cli, write, kind, parameters):
    write("desk.py", f"{kind} chat({parameters}):\n    return 'got ' + message")
    write("a.tank.yaml", "agent: desk:chat\ncases: [{id: a, input: hello, expect: {contains: got hello}}]")
    assert cli("run", "a.tank.yaml").statuses == {"a": "pass"}


@pytest.mark.parametrize("parameters", ["text, thread_id='cli'", "thread_id: str, text", "text, *, thread_id"])
def test_parameter_that_names_the_conversation_keeps_sessions_apart(cli, write, parameters):
    remembers = "SAID.setdefault(thread_id, []).append(text)\n    return ' '.join(SAID[thread_id])"
    write("desk.py", f"SAID = {{}}\ndef chat({parameters}):\n    {remembers}")
    turns = "[{say: a, session: x}, {say: b, session: y, expect: {equals: b}}, {say: c, session: x}]"
    write("a.tank.yaml", f"agent: desk:chat\ncases: [{{id: a, repeat: 2, turns: {turns}, expect: {{equals: a c}}}}]")
    outcome = cli("run", "a.tank.yaml")
    assert outcome.statuses == {"a": "pass"}, outcome.output
    assert "trials_ran_serially" not in outcome.codes


@pytest.mark.parametrize(
    ("parameters", "got"), [("text, thread_id=None", "None"), ("text, thread_id=7", "7"), ("thread_id", "hello")]
)
def test_thread_id_that_is_no_fixed_text_is_not_given_the_session(cli, write, parameters, got):
    write("desk.py", f"def chat({parameters}):\n    return f'<{{thread_id}}>'")
    write("a.tank.yaml", f"agent: desk:chat\ncases: [{{id: a, input: hello, expect: {{equals: <{got}>}}}}]")
    assert cli("run", "a.tank.yaml").statuses == {"a": "pass"}


@pytest.mark.parametrize(
    ("source", "codes"),
    [
        ("def chat(session_id): ...", {"takes_no_text"}),
        ("class chat:\n def ask(self, text): ...", {"agent_is_class", "use_factory"}),
        ("class chat:\n def __call__(self, text): ...", {"agent_is_class", "use_factory"}),
        ("class Desk:\n def ask(self, text): ...\nchat = Desk()", {"agent_kind_unknown", "name_the_method"}),
        ("chat = 5", {"agent_kind_unknown", "name_a_function"}),
    ],
)
def test_object_that_cannot_take_the_text_is_refused_with_a_remedy(cli, write, source, codes):
    write("desk.py", source)
    write("a.tank.yaml", "agent: desk:chat\ncases: [{input: hello, expect: {contains: hello}}]")
    outcome = cli("run", "a.tank.yaml")
    assert outcome.exit_code == 2
    assert codes <= outcome.codes
    assert ("--method ask" in outcome.output) == ("def ask" in source)


@pytest.mark.parametrize("more", ["", "'note': 1"], ids=["flat", "with another key"])
def test_reported_calls_are_the_same_steps_whatever_else_the_answer_holds(write, more):
    calls = [{"name": "find", "args": {"id": 1}, "result": "sent"}, {"name": "pay", "args": {}, "error": "down"}]
    write("desk.py", f"def chat(text):\n    return {{'reply': text, 'tool_calls': {calls}, {more}}}")
    trial = run_case("desk:chat", {"input": "hi", "expect": {"equals": "hi"}})
    seen = [(step["name"], step["input"], step.get("output"), step.get("error")) for step in steps(trial, "tool")]
    assert (trial["status"], seen) == ("pass", [("find", {"id": 1}, "sent", None), ("pay", {}, None, "down")])
