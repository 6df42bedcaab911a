import shutil
from pathlib import Path

import pytest

from support import ROOT

SHOP = ROOT / "examples" / "shop"
SUITES = sorted(ROOT.glob("examples/**/*.tank.yaml"))

BUGS = {
    "记住订单号": ("*history[-MAX_HISTORY:],", ""),
    "查余额": ("ensure_ascii=False", "ensure_ascii=True"),
    "拒绝无关话题": (", and politely decline every other topic", ""),
    "订单号格式错误": ('r"[0-9]{6}"', 'r".+"'),
    "物流接口超时": ('f"Error: {type(error).__name__}: {error}"', '""'),
    "查物流": ("messages.append(reply.model_dump(exclude_none=True))", "pass"),
    "answers-parallel-calls": ("in reply.tool_calls:", "in reply.tool_calls[:1]:"),
    "refunds-once": ("result = run_tool(", "for _ in 1, 2: result = run_tool("),
    "reports-refund-outage": ("except Exception", "except ValueError"),
    "survives-broken-arguments": ("except Exception", "except LookupError"),
    "survives-invented-tool": ('return f"Error: there is no tool {name}"', "raise KeyError(name)"),
    "stops-endless-loop": ("MAX_STEPS = 6", "MAX_STEPS = 600"),
}


def marked(suite):
    needs_node = (suite.parent / "package.json").exists()
    return pytest.param(suite, id=str(suite.relative_to(ROOT)), marks=[pytest.mark.integration] * needs_node)


@pytest.mark.parametrize("suite", [marked(suite) for suite in SUITES])
def test_example_suite_passes(suite, cli):
    folder = shutil.copytree(suite.parent, Path("example"))
    outcome = cli("run", folder / suite.name)
    assert outcome.exit_code == 0, outcome.output
    assert set(outcome.statuses.values()) == {"pass"}


@pytest.mark.parametrize("case", BUGS)
def test_each_case_catches_the_bug_it_is_written_for(case, cli):
    agent = shutil.copytree(SHOP, Path("example"), ignore=shutil.ignore_patterns("__pycache__")) / "shop.py"
    source, (old, new) = agent.read_text(encoding="utf-8"), BUGS[case]
    assert source.count(old) == 1
    agent.write_text(source.replace(old, new), encoding="utf-8")
    assert cli("run", "example", "-k", case).statuses == {case: "fail"}
