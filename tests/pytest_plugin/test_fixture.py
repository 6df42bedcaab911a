import shutil
import textwrap

import pytest

from support import ROOT

HEAD = "import asyncio, os, threading, pytest\nfrom towtank import *\n"


@pytest.fixture
def run(project):
    shutil.copy(ROOT / "examples/shop/shop.py", project.path)

    def run_source(source, *flags):
        project.write("test_it.py", HEAD + textwrap.dedent(source))
        project.run(*flags)
        return project.outcomes

    return run_source


def body(*lines, start="def"):
    return f"{start} test_it(tank):\n" + "".join(f"    {line}\n" for line in lines)


def test_script_and_stub_added_after_open_drive_the_real_sdk_and_are_stored(run, project):
    source = body(
        'agent = tank.open("shop:agent", history=[{"role": "user", "content": "你好"}])',
        'agent.script("好的", {"call": {"tool": "query_logistics", "args": {"order_id": "123456"}}}, "查不到")',
        'agent.stub(tool="query_logistics", fault="timeout")',
        'first = agent.say("订单123456")',
        'turn = agent.say("到哪了")',
        'turn.expect(called("query_logistics", args={"order_id": "123456"}, max=2), {"contains": "查不到"})',
        'first.expect(not_called("query_logistics"))',
        'agent.expect(called("query_logistics"), not_called("refund"))',
        'assert (first.text, len(turn.requests), turn.tool_calls[0].served_by) == ("好的", 2, "fault")',
        'assert first.requests[0]["messages"][1]["content"] == "你好"',
        'assert tank.open(lambda text: text * 2).say("a").text == "aa"',
    )
    assert run(source) == {"test_it": "passed"}, project.output
    assert project.statuses == {"test_it": "pass", "test_it #2": "pass"}
    assert project.json["cases"][0]["trials"][0]["steps"][-1]["output"] == "查不到"


@pytest.mark.parametrize(
    ("line", "message", "status"),
    [
        ('tank.open("bots:echo").say("a").expect(contains("b"))', "FAIL test_it  test_it.py:4", "fail"),
        ('assert tank.open("bots:echo").say("a").text == "b"', "heard a", "fail"),
        ('tank.open("bots:echo").say("crash")', "ValueError: boom\n  at bots.py:", "fail"),
        ('tank.open("bots:echo").say("crash").text', "at bots.py:", "fail"),
        ('tank.open("bots:echo").say("crash").expect(raises(KeyError))', "at bots.py:", "fail"),
        ('tank.open("shop:agent", script=["a", "b"]).say("a")', "the script has 1 reply left", "fail"),
        ('tank.open("bots:crowd", timeout=0.01).say("a")', "did not answer turn 1", "fail"),
        ('tank.open("bots:echo", stubs={"tool": "refund", "fault": "error"}).say("a")', "never fired", "unknown"),
        ('tank.open("bots:echo").stub(tool="nowhere", returns=1)', "cannot find its function", "error"),
    ],
)
def test_problem_fails_the_call_phase_and_is_stored(run, project, line, message, status):
    assert run(body(line)) == {"test_it": "failed"}
    assert message in project.output
    assert "pytest_plugin/" not in project.reports[0].longreprtext
    assert "entries are hidden" not in project.output
    assert project.statuses == {"test_it": status}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('tank.open("bost:echo")', 'there is no module "bost"'),
        ('tank.open("bots:echo", timout=1)', 'Did you mean "timeout"?'),
        ('tank.open("bots:echo").stub(tool="refund", retruns=1)', 'Did you mean "returns"?'),
        ('tank.open("bots:echo").say("a").expect()', "would test nothing"),
        ('tank.open("bots:echo").expect(not_called("refund"))', "nothing to check yet"),
    ],
)
def test_bad_argument_names_the_line_of_the_test(run, project, line, message):
    assert run(body(line)) == {"test_it": "failed"}
    text = project.reports[0].longreprtext
    assert message in text
    assert "InputError: test_it.py:4: " in text
    assert "src/towtank" not in text


def test_raises_excuses_a_crash_and_soft_failure_passes(run):
    source = body(
        'agent = tank.open("bots:echo")',
        'agent.say("crash").expect(raises(ValueError))',
        'agent.say("a").expect(contains("b", soft=True))',
    )
    assert run(source) == {"test_it": "passed"}


def test_stub_returns_the_very_object(run, project):
    source = body(
        'agent, lock = tank.open("bots:refunder"), threading.Lock()',
        'agent.stub(tool="refund", returns=lock)',
        'assert agent.say("1").text == repr(lock)',
    )
    assert run(source) == {"test_it": "passed"}
    assert project.ledger == []


@pytest.mark.parametrize("later", ["pass", 'agent.stub(tool="refund", returns=1); agent.say("x")'])
def test_tool_that_was_named_too_late_is_unknown(run, project, later):
    source = body('agent = tank.open("bots:refunder")', 'agent.say("1")', later, 'agent.expect(not_called("refund"))')
    assert run(source) == {"test_it": "failed"}
    assert "UNKNOWN test_it" in project.output
    assert "tools=['refund']" in project.output


def test_tool_that_was_named_in_time_is_judged(run):
    source = body(
        'agent = tank.open("bots:refunder", tools=["refund"])',
        'agent.say("x").expect(not_called("refund"))',
        'agent.say("1").expect(called("refund", times=1))',
    )
    assert run(source) == {"test_it": "passed"}


def test_key_in_a_dotenv_file_is_not_hidden(run, project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    monkeypatch.delenv("OPENAI_API_KEY")
    project.write(".env", "OPENAI_API_KEY=real")
    project.write("keyed.py", "import os, dotenv\ndotenv.load_dotenv('.env')\nagent = lambda text: os.environ[text]")
    assert run(body('assert tank.open("keyed:agent").say("OPENAI_API_KEY").text == "real"')) == {"test_it": "passed"}


@pytest.mark.parametrize("plugin", ["asyncio", "anyio"])
def test_async_agent_runs_and_closes_on_the_loop_of_its_test(run, project, plugin):
    source = f"""
        import pytest_asyncio
        events = []

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @{"pytest_asyncio" if plugin == "asyncio" else "pytest"}.fixture
        async def future():
            made = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_later(0.02, made.set_result, "ready")
            return made

        @pytest.mark.{plugin}
        async def test_future(tank, future):
            async def agent(text):
                return await future

            async def factory():
                yield agent
                events.append(asyncio.get_running_loop() is future.get_loop())

            turn = await tank.open({{"factory": factory}}).say("a")
            turn.expect(equals("ready"))
            both = [asyncio.create_task(tank.open("bots:crowd").say(text)) for text in "ab"]
            assert [turn.text for turn in await asyncio.gather(*both)] == ["together"] * 2

        def test_closed():
            assert events == [True]

        @pytest.mark.{plugin}
        async def test_left_over(tank):
            await tank.open("bots:echo", script=["a"]).say("a")

        @pytest.mark.{plugin}
        async def test_no_await(tank):
            tank.open("bots:echo").say("a")

        @pytest.mark.{plugin}
        async def test_no_await_then_read(tank):
            tank.open("bots:echo").say("a").expect(contains("a"))
    """
    assert list(run(source).values()) == ["passed", "passed", "failed", "failed", "failed"], project.output
    assert "1 reply left" in project.reports[2].longreprtext
    assert all("never awaited" in report.longreprtext for report in project.reports[3:])
