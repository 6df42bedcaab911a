"""Searching through the server, and what accepting and saving leave for the command line."""

from pathlib import Path

from towtank.suite.loader import load_suite
from towtank.workbench.search.acceptance import acceptance_of

TILL = """
    def charge(order): raise ConnectionError
    def refund(order): raise ConnectionError
    def agent(text):
        for _ in range(2):
            try:
                return (charge if text == "pay" else refund)("1")
            except TimeoutError:
                continue
            except Exception:
                break
        return "Sorry, that failed."
"""
SUITE = """
    agent: till:agent
    tools: {charge: {effect: write}, refund: {effect: write}}
    stubs: [{tool: charge, returns: Paid}, {tool: refund, returns: Refunded}]
    cases:
      - {id: pays, input: pay, expect: {called: charge}}
      - {id: refunds, input: refund, expect: {called: refund}}
"""


def test_own_agent_gets_a_suite_and_findings_are_saved_and_accepted_for_the_command_line(workbench, write, cli):
    write("app/till.py", TILL)
    bench = workbench("app")
    assert bench.get("start/agents") == ["till:agent"]
    bench.post("start/agent", agent="till:agent")
    assert [suite["file"] for suite in bench.until("suites")] == ["app/till.tank.yaml"]

    write("app/till.tank.yaml", SUITE)
    bench.post("search/start", command="sweep", file="app/till.tank.yaml")
    id = bench.until("search", lambda search: search["state"] == "done")["id"]
    ids = ["duplicate_effect:charge", "duplicate_effect:refund"]
    assert set(ids) <= set(bench.get("search/one", search=id)["savable"])

    # This one would not hold the made-up cases' writes back.
    write("app/till-sweep.tank.yaml", SUITE)
    saved = [bench.post("search/save", search=id, finding=each) for each in (*ids, ids[0])]
    assert saved[0] == saved[2]
    assert {each["file"] for each in saved} == {"app/till-sweep-2.tank.yaml"}
    assert list(cli("run", saved[0]["file"]).statuses.values()) == ["fail", "fail"]

    again = "sweep", "app/till.tank.yaml", "--accept-file", "app/till-sweep-accepted.txt"
    write(again[-1], "# Known.\n")
    for finding in bench.get("search/one", search=id)["findings"]:
        bench.post("search/accept", search=id, finding=finding["id"])
    assert [each["open"] for each in bench.get("search/list") if each["id"] == id] == [0]
    assert cli(*again).exit_code == 0
    for finding in bench.get("search/one", search=id)["findings"]:
        bench.post("search/accept", search=id, finding=finding["id"], accepted=False)
    assert Path(again[-1]).read_text() == "# Known.\n"

    write("app/till.py", TILL.replace("range(2)", "range(1)"))
    bench.post("run/start", files=[saved[0]["file"]])
    assert bench.until("history", lambda runs: len(runs) == 2 and runs[0]["complete"])[0]["counts"] == {"pass": 2}


def test_accepting_goes_to_the_file_of_the_suites_gate(write):
    suite = load_suite(write("app/till.tank.yaml", SUITE + "    gate: {sweep: {accept_file: known.txt, accept: [a]}}"))
    acceptance_of(suite, "sweep").add(["b"])
    assert Path("app/known.txt").read_text() == "b\n"
    assert list(acceptance_of(suite, "sweep").accepted()) == ["a", "b"]
    assert acceptance_of(suite, "race").accepted() == {}
