"""A prompt that has changed since the recordings were made."""

import shlex
from pathlib import Path

import pytest

from support.suites import codes

OLD, NEW = "你是客服。签收后七天内可退。先道歉。", "你是客服。签收后十天内可退。先道歉。"
CASES = [{"id": f"order-{number}", "input": str(number)} for number in range(4)]
DESKS = """
def desk(text):
    prompt = os.environ["OTHER" if text == "3" else "PROMPT"]
    return ask([{"role": "system", "content": f"用户 {text}：{prompt}"}, {"role": "user", "content": text}]).content

def checked(text):
    messages = [{"role": "system", "content": os.environ["PROMPT"]}, {"role": "user", "content": text}]
    message = ask(messages, tools=[SPEC])
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": look_up(text)}
    return ask([{"role": "system", "content": "审核"}, messages[1], message.model_dump(exclude_none=True), result]).content
"""


@pytest.fixture(autouse=True)
def prompts(shop, monkeypatch):
    shop.add(DESKS)
    monkeypatch.setenv("PROMPT", OLD)
    monkeypatch.setenv("OTHER", "你是销售。可以打折。")


def files(shop):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in shop.folder.glob("*.json")}


def test_each_change_is_shown_once_with_its_cases(shop, monkeypatch):
    shop.run("record", agent="desk", cases=CASES)
    monkeypatch.setenv("PROMPT", NEW.replace("客服", "助手"))
    monkeypatch.setenv("OTHER", "你是销售。不得打折。")
    outcome = shop.run("replay", "--markdown", "r.md", agent="desk", cases=CASES)
    assert set(outcome.statuses.values()) == {"error"}
    assert "recorded_prompt_changed" in codes(outcome.json["cases"][0]["trials"][0])
    for text in (outcome.output, Path("r.md").read_text(encoding="utf-8")):
        assert [text.count(change) for change in ("十天", "助手", "不得打折")] == [1, 1, 1]
        assert "order-0, order-1, order-2\n" in text
    assert shop.run("replay", "-v", agent="desk", cases=CASES).output.count("十天") == 3


def test_edited_inputs_are_not_taken_for_one_cause(shop):
    shop.run("record", cases=[{"id": "a", "input": "1001"}, {"id": "b", "input": "2001"}])
    output = shop.run("replay", cases=[{"id": "a", "input": "1002"}, {"id": "b", "input": "2002"}]).output
    assert "1002" in output and "2002" in output


def test_printed_command_asks_only_for_what_changed_and_leaves_other_files(shop, cli, monkeypatch):
    shop.run("record", agent="desk", cases=CASES)
    before = files(shop)
    monkeypatch.setenv("PROMPT", NEW)
    output = shop.run("replay", agent="desk", cases=CASES).output
    command = output[output.rindex("towtank run") :].partition("\n")[0]
    assert cli(*shlex.split(command)[1:]).exit_code == 0
    assert len(shop.requests) == 4 + 3
    assert [name for name, file in files(shop).items() if file == before[name]] == ["order-3.json"]
    assert shop.run("replay", agent="desk", cases=CASES).exit_code == 0


def test_later_agent_is_not_asked_again_just_because_a_call_has_a_new_id(shop, ledger, monkeypatch):
    shop.run("record", agent="checked")
    monkeypatch.setenv("PROMPT", NEW)
    assert shop.run("record", "--only-missing", agent="checked").exit_code == 0
    assert (len(shop.requests), ledger()) == (2 + 1, ["1001"])
    assert shop.run("replay", agent="checked").exit_code == 0


def test_pytest_shows_the_change_once(shop, write, monkeypatch, capsys):
    write("pytest.ini", "[pytest]\nasyncio_default_fixture_loop_scope = function")
    write("s.tank.yaml", "agent: bot:desk\nexpect: {matches: .}\ncases: [{input: '1'}, {input: '2'}]")
    assert pytest.main(["--tank-mode", "record"]) == 0
    monkeypatch.setenv("PROMPT", NEW)
    assert pytest.main(["--tank-mode", "replay", "-rN"]) == 1
    output = capsys.readouterr().out
    assert (output.count("十天"), "towtank run s.tank.yaml --mode record --only-missing" in output) == (1, True)
