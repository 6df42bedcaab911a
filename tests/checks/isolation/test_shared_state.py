"""A case's verdict does not depend on the other cases."""

import json
import os
import subprocess
import sys
import textwrap
import threading

import pytest

from support.agent_shapes import BEYOND_REACH, CACHING, PRELUDE, SHARING, SOUND
from support.model_server import chat_server

NUMBERS = [str(1000 + number) for number in range(4)]


def case(number, **more):
    """It passes only if its request holds its own order and no other, and it gets its own reply."""
    others = [{"not": {"sent": {"contains": other}}} for other in NUMBERS if other != number]
    expect = [{"sent": {"contains": number}}, {"contains": f"Found {number}"}, *others]
    return {"id": number, "input": f"Where is order {number}?", "script": [f"Found {number}"], "expect": expect} | more


@pytest.fixture
def suite(write):
    def make(body, cases=None, **keys):
        write("bot.py", PRELUDE + textwrap.dedent(body))
        cases = cases or [case(number) for number in NUMBERS]
        return write("bot.tank.yaml", json.dumps({"agent": "bot:agent", "cases": cases} | keys))

    return make


@pytest.mark.parametrize("shape", SHARING)
def test_each_trial_meets_a_sharing_agent_as_it_started(cli, suite, shape):
    result = cli("run", suite(SHARING[shape]), "--repeat", 2)
    assert result.exit_code == 0, result.output
    assert "trials ran one at a time" in result.output


def test_suites_of_one_sharing_agent_get_one_note(cli, suite, write):
    first = suite(next(iter(SHARING.values())))
    result = cli("run", first, write("other.tank.yaml", first.read_text()))
    assert result.output.count("trials ran one at a time") == 1


def test_the_note_comes_again_only_for_other_state(cli, write):
    cases = [{"id": text, "input": text, "expect": {"equals": text}} for text in ("a", "b")]
    noted = []
    for module in ("first", "first", "second"):
        write(f"{module}.py", "said = []\ndef agent(text):\n    said.append(text)\n    return ''.join(said)")
        result = cli("run", write("a.tank.yaml", json.dumps({"agent": f"{module}:agent", "cases": cases})))
        assert result.exit_code == 0, result.output
        noted.append("trials ran one at a time" in result.output)
    assert noted == [True, False, True]


@pytest.mark.parametrize("shape", [*SOUND, *CACHING])
def test_a_sound_agent_has_all_its_cases_in_flight_at_once(cli, suite, shape, monkeypatch):
    barrier = threading.Barrier(len(NUMBERS))
    monkeypatch.setattr(threading, "meet", lambda: barrier.wait(3), raising=False)
    meeting = "\nclient._client.event_hooks['request'].append(lambda _: threading.meet())\n"
    result = cli("run", suite(textwrap.dedent((SOUND | CACHING)[shape]) + meeting))
    assert result.exit_code == 0, result.output
    assert not barrier.broken


@pytest.mark.parametrize("shape", CACHING)
def test_a_cache_answers_neither_a_repeat_nor_another_case_with_the_same_input(cli, suite, shape):
    other = case("1000", id="other", script=["Lost"], expect={"contains": "Lost"})
    result = cli("run", suite(CACHING[shape], [case("1000"), case("1001"), other]), "--repeat", 2)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("shape", BEYOND_REACH)
def test_state_that_cannot_be_put_back_is_an_error_and_no_verdict(cli, suite, shape, concurrency):
    result = cli("run", suite(BEYOND_REACH[shape]), "--concurrency", concurrency)
    # The first to get there may have met nobody.
    assert sorted(result.statuses.values()) in (["error"] * 3 + ["pass"], ["error"] * 4), result.output
    said = " ".join(result.output.split())
    assert '{factory: "bot:make_agent"}' in said
    assert ("in bot.memory.messages" in said) == (shape == "library's object")


def test_a_repeat_that_meets_its_own_message_is_an_error(cli, suite):
    result = cli("run", suite(BEYOND_REACH["database"], [case("1000")]), "--repeat", 2, "--concurrency", 1)
    assert result.statuses == {"1000": "error"}
    assert "another trial of this case" in result.output


@pytest.mark.parametrize("order", [1, -1])
def test_a_prompts_example_that_equals_a_case_is_not_taken_for_it(cli, suite, write, order):
    write("examples.json", json.dumps([{"role": "user", "content": "Where is order 1000?"}]))
    body = """
        def agent(text):
            with open("examples.json") as file:
                return ask([*json.load(file), user(text)])
    """
    cases = [case(number, expect={"contains": "Found"}) for number in NUMBERS[::order]]
    result = cli("run", suite(body, cases), "--repeat", 2)
    assert result.exit_code == 0, result.output


def test_a_case_does_not_pass_on_anothers_message(cli, suite):
    cases = [case("1000"), case("1001", expect={"sent": {"contains": "1000"}})]
    result = cli("run", suite(SHARING["method"], cases), "--concurrency", 1)
    assert result.statuses == {"1000": "pass", "1001": "fail"}
    assert '{factory: {target: "bot:Bot", method: chat}}' in " ".join(result.output.split())


def test_the_turns_of_one_trial_still_share_the_agent(cli, suite):
    turns = [{"say": "order 1000"}, {"say": "and?", "expect": {"sent": {"contains": "1000"}}}]
    result = cli("run", suite(SHARING["method"], [{"id": "two", "turns": turns, "script": ["a", "b"]}, case("1001")]))
    assert result.exit_code == 0, result.output


def test_cases_with_shared_agent_see_each_other_and_no_other_case_sees_them(cli, suite):
    later = case("1002", shared_agent=True, expect=[{"sent": {"contains": "1000"}}, case("1000")["expect"][2]])
    cases = [case("1000", shared_agent=True), case("1001"), later, case("1003")]
    result = cli("run", suite(SHARING["module list"], cases), "--concurrency", 1)
    assert result.exit_code == 0, result.output


def test_a_factory_whose_class_keeps_the_messages_is_isolated(cli, suite):
    agent = {"factory": {"target": "bot:Bot", "method": "chat"}}
    assert cli("run", suite(SHARING["class attribute"], agent=agent)).exit_code == 0


def test_logs_and_clients_stay_when_the_conversation_is_put_back(cli, suite):
    body = """
        HISTORY, LOG, MADE, _client = [], [], [], None
        def connect():
            global _client
            if _client is None:
                MADE.append(1)
                _client = client.with_options(timeout=9)
            return _client
        def agent(text):
            HISTORY.append(user(text))
            LOG.append(text)
            return connect().chat.completions.create(model="m", messages=HISTORY).choices[0].message.content
    """
    assert cli("run", suite(body)).exit_code == 0
    bot = sys.modules["bot"]
    assert (bot.HISTORY, len(bot.LOG), bot.MADE) == ([], 4, [1])


def test_what_a_frameworks_tool_changed_is_put_back(cli, suite):
    body = """
        from langchain.agents import create_agent
        from langchain_core.tools import tool
        from langchain_openai import ChatOpenAI
        ORDERS = {"1000": {"status": "open"}}
        @tool
        def cancel(order_id: str) -> str:
            '''Cancels an order.'''
            before, ORDERS[order_id]["status"] = ORDERS[order_id]["status"], "cancelled"
            return f"it was {before}"
        agent = create_agent(ChatOpenAI(model="m"), [cancel])
    """
    script = [{"call": {"tool": "cancel", "args": {"order_id": "1000"}}}, "Done"]
    cases = [case(number, script=script, expect={"not": {"sent": {"contains": "was cancelled"}}}) for number in NUMBERS]
    result = cli("run", suite(body, cases))
    assert result.exit_code == 0, result.output


def test_a_counter_that_decides_starts_anew_for_each_case(cli, suite):
    body = """
        turns = 0
        def agent(text):
            global turns
            turns += 1
            return "A colleague takes over." if turns > 2 else ask([user(text)])
    """
    assert cli("run", suite(body)).exit_code == 0


def test_a_recording_holds_no_other_cases_message_and_replays_in_any_order(cli, suite, monkeypatch):
    cases = [case(number, expect=case(number)["expect"][2:]) for number in NUMBERS]
    for each in cases:
        del each["script"]
    with chat_server(lambda body: f"{len(body['messages'])} messages") as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        for mode in ("live", "record"):
            result = cli("run", suite(SHARING["method"], cases, expect={"equals": "2 messages"}), "--mode", mode)
            assert result.exit_code == 0, result.output
    result = cli("run", suite(SHARING["method"], cases[::-1], expect={"equals": "2 messages"}), "--mode", "replay")
    assert result.exit_code == 0, result.output


TESTS = """
    import pytest
    from towtank import sent
    import bot, filed

    @pytest.mark.parametrize("number", ["1000", "1001"])
    @pytest.mark.parametrize("module", [bot, filed], ids=["list", "file"])
    def test_order(tank, module, number):
        agent = tank.open(module.agent, script=["Found"])
        agent.say(f"Where is order {number}?").expect(sent(not_contains="1001" if number == "1000" else "1000"))
        assert module is filed or len(bot.HISTORY) == 1
"""


def test_pytest_isolates_suites_and_tests_or_says_why_not(suite, write):
    suite(SHARING["module list"])
    write("filed.py", PRELUDE + textwrap.dedent(BEYOND_REACH["file"]))
    write("test_bot.py", TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENAI_API_KEY": "none"})
    assert "1 failed, 7 passed" in done.stdout, done.stdout
    assert "FAILED test_bot.py::test_order[file-1001]" in done.stdout
    assert "which another case, test_order[file-1000], said" in done.stdout
