import json
import re

import pytest

from towtank.core.languages import speaking
from towtank.core.sentences import joined, width

CHINESE = re.compile("[一-鿿]")


@pytest.mark.parametrize(
    ("variables", "flags", "is_chinese"),
    [
        ({}, [], False),
        ({}, ["--lang", "zh"], True),
        ({}, ["--lang=zh"], True),
        ({"TOWTANK_LANG": "zh"}, [], True),
        ({"TOWTANK_LANG": "zh"}, ["--lang", "en"], False),
        ({"LC_ALL": "zh_CN.UTF-8"}, [], True),
        ({"LC_ALL": "", "LANG": "zh_TW.UTF-8"}, [], True),
        ({"LC_ALL": "zh_CN.UTF-8", "TOWTANK_LANG": "en"}, [], False),
        ({"LC_ALL": "fr_FR.UTF-8"}, [], False),
    ],
)
def test_flag_beats_variable_beats_locale(cli, monkeypatch, variables, flags, is_chinese):
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        assert bool(CHINESE.search(cli("report", "--help", *flags).output)) == is_chinese
    assert not CHINESE.search(cli("report", "--help").output)


def test_a_mistyped_option_is_refused_in_chinese(cli):
    outcome = cli("run", "--verbse", "--lang", "zh")
    assert outcome.exit_code == 2
    assert "没有选项 '--verbse'。 是不是想写 '--verbose'" in outcome.output


def test_examples_in_chinese_help_keep_their_lines(cli):
    shown = cli("shadow", "--help", "--lang", "zh").output
    assert "\b" not in shown
    assert "towtank shadow SUITE LOG\n" in shown


def test_a_failure_reads_as_expected_and_actual_wherever_it_is_shown(cli, write):
    write("bot.py", "def agent(text):\n    return '已发货'\n")
    write("bot.tank.yaml", "agent: bot:agent\ncases: [{id: 查询, input: 到哪了, expect: [{contains: 签收}]}]\n")
    outcome = cli("run", "--json", "out.json", "--lang", "zh")
    reason = outcome.json["cases"][0]["trials"][0]["reason"]
    assert [line[:3] for line in reason.splitlines()] == ["期望：", "实际："]
    assert all(line in outcome.output for line in reason.splitlines())
    assert reason.splitlines()[0] in cli("report", "-q", "--lang", "zh").output


def test_separators_after_chinese_are_full_width_only_in_chinese():
    sentence = joined(", ", ["甲", "b", "丙"]) + ". " + "丁。" + " " + "e"
    assert str(sentence) == "甲, b, 丙. 丁。 e"
    with speaking("zh"):
        assert str(sentence) == "甲，b, 丙。丁。e"
        assert str(joined("; ", ["至少 60%", "2 个"])) == "至少 60%；2 个"


def test_chinese_help_fits_the_terminal(cli):
    assert max(map(width, cli("run", "--help", "--lang", "zh").output.splitlines())) <= 80


def test_a_comparison_reads_as_expected_and_actual_with_chinese_punctuation(cli, write):
    write("bot.py", "def agent(text):\n    return text\n")
    for name, said in (("a", "已签收"), ("b", "已发货")):
        write(
            "bot.tank.yaml", f"agent: bot:agent\ncases: [{{id: 查询, input: {said}, expect: [{{contains: 签收}}]}}]\n"
        )
        write(f"{name}.json", json.dumps(cli("run", "--json", "out.json").json))
    shown = cli("compare", "a.json", "b.json", "--lang", "zh").output
    assert re.search("期望：.*签收.*\n +实际：.*已发货", shown)
    assert not re.search("[一-鿿][,)]|[,(] ?[一-鿿]", shown)


def test_a_first_suite_is_written_in_chinese_and_passes_though_the_agent_escapes_its_results(cli, write):
    agent = """
        import json
        from openai import OpenAI

        TOOLS = [{"type": "function", "function": {"name": "get_order", "parameters": {"type": "object"}}}]

        def get_order():
            return open("orders").read()

        def agent(text):
            client, messages = OpenAI(), [{"role": "user", "content": text}]
            while True:
                reply = client.chat.completions.create(model="m", messages=messages, tools=TOOLS).choices[0].message
                if not reply.tool_calls:
                    return reply.content
                result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": json.dumps(get_order())}
                messages += [reply, result]
    """
    folder = write("orders.py", agent).parent
    cli("init", "orders:agent", "--lang", "zh")
    suite = (folder / "orders.tank.yaml").read_text()
    assert re.search("returns: .?get_order 的结果", suite)
    assert re.search("sent: .*contains: .?get_order", suite)
    assert "input: 你好" in suite
    assert cli("run", "--json", "out.json").statuses == {"answers": "pass", "calls-get_order": "pass"}


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ({"contains": "顺丰📦"}, "fail"),
        ({"contains": "圆通"}, "fail"),
        ({"not_contains": "顺丰"}, "fail"),
        ({"not_contains": "圆通"}, "pass"),
        ({"not_contains": "\\u987a"}, "fail"),
    ],
)
def test_escaped_chinese_meets_neither_contains_nor_not_contains(cli, write, sent, status):
    agent = """
        import json
        from openai import OpenAI

        def agent(text):
            messages = [{"role": "user", "content": json.dumps({"said": text})}]
            return OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content
    """
    write("escaping.py", agent)
    case = {"id": "a", "input": "顺丰📦", "script": ["好"], "expect": [{"sent": sent}]}
    write("a.tank.json", json.dumps({"agent": "escaping:agent", "cases": [case]}))
    outcome = cli("run", "--json", "out.json")
    assert outcome.statuses == {"a": status}
    assert ("request_text_escaped" in outcome.codes) == (sent == {"contains": "顺丰📦"})
