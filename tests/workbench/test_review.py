from pathlib import Path

import pytest

from support.workbench import Refused

FILE = "echo.tank.yaml"
SUITE = """\
agent: echo:agent
gate: {pass_rate: 1}
cases:
  - {id: first, input: Hello, expect: {manual: Is it polite}}
  - {id: second, input: Bye, expect: {manual: Is it polite}}
"""


def test_labels_are_those_of_the_terminal_can_be_undone_and_move_the_gate(cli, write, workbench):
    write("echo.py", "def agent(text):\n    return text\n")
    write(FILE, SUITE)
    bench = workbench()
    assert bench.get("review/queue")["items"] == []
    cli("run", FILE)
    queue = bench.get("review/queue")
    first, second = ({"run": queue["run"], "suite": FILE, "key": item["key"]} for item in queue["items"])
    assert ([gate["met"] for gate in queue["gates"]], queue["is_stale"]) == ([False], False)
    assert [step["kind"] for step in bench.get("review/steps", **second)] == ["user", "reply"]

    cli("review", input="y\nq\n")
    with pytest.raises(Refused) as refused:
        bench.post("review/answer", **first, human=False)
    assert refused.value.code == "changed_elsewhere"

    labels = Path("labels/echo.json")
    before = labels.read_bytes()
    rejected = bench.post("review/answer", **second, human=False, note="太冷淡")
    assert "太冷淡" in labels.read_text(encoding="utf-8")
    bench.post("review/answer", **second, human=True, seen=rejected)
    assert bench.post("review/undo")["label"] == rejected
    assert bench.post("review/undo")["label"] is None
    assert labels.read_bytes() == before

    bench.post("review/answer", **second, human=True)
    assert bench.get("review/queue")["is_stale"]
    applied = bench.post("review/apply", run=queue["run"])
    assert [gate["met"] for gate in applied["gates"]] == [True]
    assert not bench.get("review/queue", run=applied["run"])["is_stale"]
    assert cli("run", FILE).json["summary"]["pass"] == 2
