import pytest

from towtank.core.errors import InputError
from towtank.suite.loader import load_without_cases


@pytest.mark.parametrize("cases", ["", "cases: []\n", "cases: gone.csv\n", "cases: [{input: a}]\n"])
def test_cases_are_neither_needed_nor_read(write, cases):
    suite = load_without_cases(write("a.tank.yaml", f"agent: bot:agent\n{cases}expect: [{{contains: a}}]\n"))
    assert (suite.cases, len(suite.expect), suite.agent.key) == ((), 1, "python")


def test_ignored_keys_are_not_read_and_the_others_keep_their_lines(write):
    path = write("a.tank.yaml", "agent: ${NOT_SET_ANYWHERE}\ncases: []\nexpcet: []\n")
    with pytest.raises(InputError, match='Did you mean "expect"') as refusal:
        load_without_cases(path, ignoring=["agent"])
    assert refusal.value.source.line == 3
