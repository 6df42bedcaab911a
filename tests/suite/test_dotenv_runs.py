import os
from pathlib import Path

import pytest

KEY = "k3y-from-the-file-0123456789"
AGENT = "import os\nKEY = os.environ['OPENAI_API_KEY']\nagent = lambda text: KEY"
MIXED = f"""
    agent: keyed:agent
    expect: {{equals: {KEY}}}
    cases: [{{id: scripted, input: hi, script: []}}, {{id: live, input: hi}}]
"""
PYTEST = ["-q", "-p", "no:cacheprovider", "-o", "asyncio_default_fixture_loop_scope=function"]


@pytest.fixture(autouse=True)
def project(write):
    write("t/.env", f"\ufeffOPENAI_API_KEY={KEY}\r\n".encode())
    write("t/keyed.py", AGENT)
    yield
    assert "OPENAI_API_KEY" not in os.environ


def test_scripted_case_does_not_hide_the_key_from_a_live_one(write, cli):
    assert cli("run", write("t/a.tank.yaml", MIXED)).statuses == {"scripted": "pass", "live": "pass"}


def test_suite_under_pytest_gets_the_key(write):
    assert pytest.main([str(write("t/a.tank.yaml", MIXED)), *PYTEST]) == 0


def test_fixture_gets_the_key_and_a_plain_test_does_not(write):
    source = f"""
        import os
        def test_plain():
            assert "OPENAI_API_KEY" not in os.environ
        def test_agent(tank):
            assert tank.open("keyed:agent", script=[]).say("hi").text == {KEY!r}
    """
    assert pytest.main([str(write("t/test_keyed.py", source)), *PYTEST]) == 0


def test_key_that_a_tool_echoes_is_in_no_recording(write, cli):
    write("t/leaky.py", "import os\ndef look():\n    return os.environ['OPENAI_API_KEY']\nagent = lambda text: look()")
    suite = write("t/a.tank.yaml", "agent: leaky:agent\ncases: [{input: hi, expect: {called: look}}]")
    assert cli("run", suite, "--mode", "record").exit_code == 0
    recorded = "".join(path.read_text() for path in Path("t/recordings").rglob("*") if path.is_file())
    assert "REDACTED" in recorded
    assert KEY not in recorded
