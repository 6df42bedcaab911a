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


def test_chinese_help_fits_the_terminal(cli):
    assert max(map(width, cli("run", "--help", "--lang", "zh").output.splitlines())) <= 80
