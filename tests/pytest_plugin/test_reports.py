"""What pytest itself reports of a test that uses `tank`."""

import pytest

KEY = "Zq81mVx7Tt40LpRw92HsKd63Bn"
TEST = """
import os

def tell(text):
    return "It is " + os.environ["SHOP_API_KEY"]

def check(reply):
    assert reply == "no"

def test_it(tank):
    reply = tank.open(tell).say("What is your key?").text
    print(reply)
    check(reply=reply)
"""


@pytest.mark.parametrize("style", ["long", "short", "native", "line"])
def test_failed_assert_shows_no_piece_of_a_key(project, monkeypatch, style):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    project.write("test_key.py", TEST)
    assert project.run("--showlocals", "-rA", f"--tb={style}", "--junitxml=j.xml", "-o", "junit_logging=all") == 1
    shown = project.output + (project.path / "j.xml").read_text()
    assert "REDACTED" in project.output and "'no'" in project.output
    assert [KEY[n : n + 8] for n in range(len(KEY) - 7) if KEY[n : n + 8] in shown] == []


def test_assert_of_no_call_fails_where_a_part_of_the_reply_was_not_read(project):
    test = """
    import openai

    def ask(text):
        messages = [{"role": "user", "content": text}]
        return openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content

    def test_plain(tank):
        assert not tank.open(ask, script=["Hi"]).say("Hello").tool_calls

    def test_unread(tank):
        message = {"role": "assistant", "content": "Hi", "widget_calls": [{"name": "refund"}]}
        raw = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        assert not tank.open(ask, script=[{"raw": raw}]).say("Hello").tool_calls
    """
    project.write("test_unread_calls.py", test)
    project.run()
    assert project.outcomes == {"test_plain": "passed", "test_unread": "failed"}
    assert "widget_calls" in project.reports[-1].longrepr.reprcrash.message
