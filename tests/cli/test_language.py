import re

import pytest

from towtank.core.sentences import width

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


def test_chinese_help_fits_the_terminal(cli):
    assert max(map(width, cli("run", "--help", "--lang", "zh").output.splitlines())) <= 80
