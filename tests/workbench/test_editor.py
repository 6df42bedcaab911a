import json
from pathlib import Path

import pytest

from support.workbench import Refused
from towtank.suite.editing import append_case

FILE = "till.tank.yaml"
AGENT = '''
import json, os, urllib.request

def charge(order_id):
    with open("charged.txt", "a") as file:
        file.write(order_id)
    return {"status": "paid"}

TOOLS = {"charge": charge}

def agent(text, history):
    """It retries a write that timed out, which is the bug."""
    messages = [*history, {"role": "user", "content": text}]
    while True:
        tools = [{"type": "function", "function": {"name": "charge", "parameters": {"type": "object"}}}]
        body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
        request = urllib.request.Request("https://model.invalid/v1/chat/completions", body)
        reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        if not reply.get("tool_calls"):
            return reply["content"]
        messages.append(reply)
        for call in reply["tool_calls"]:
            run = lambda: TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            try:
                result = run()
            except TimeoutError:
                result = run()
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
'''
SUITE = """\
# The till.
agent: till:agent
tools: {charge: {effect: write}}
cases:
  - id: twice  # A lost reply.
    turns: [Hello, Pay order A7]
    script: [Hi, {call: {tool: charge, args: {order_id: A7}}}, Paid.]
    stubs:
      - {tool: charge, fault: lost_reply, on_call: 1}
      - {tool: charge, returns: {status: paid}}
    expect:
      - contains: Paid
  - more.yaml
  - rows.csv
"""


@pytest.fixture
def till(write):
    write("till.py", AGENT)
    write(FILE, SUITE)
    write("more.yaml", "- {id: other, input: Hi, script: [Hi], expect: {contains: Hi}}\n")
    write("rows.csv", 'id,input,script,expected_answer_contains\nrow,Hi,"[""Hi""]",Hi\n')


def refusal(ask, route, **body):
    with pytest.raises(Refused) as raised:
        ask(route, **body)
    return raised.value.code


def save_with(drafted, id, proposals):
    case = json.loads(json.dumps(drafted["value"])) | {"id": id}
    for proposal in proposals:
        owner = case if proposal["turn"] is None else case["turns"][proposal["turn"]]
        owner.setdefault("expect", []).append(proposal["check"])
    append_case(Path(FILE), case)


def test_drafted_cases_pass_or_fail_as_their_proposals_say(till, cli, workbench, write):
    cli("run", FILE)
    [run] = Path(".towtank/runs").iterdir()
    bench = workbench()
    drafted = bench.get("cases/draft", run=run.name, suite=FILE, case="twice", trial=1)
    kinds = {kind: [each for each in drafted["proposals"] if each["kind"] == kind] for kind in ("keep", "suspect")}
    once = {"called": {"tool": "charge", "args": {"order_id": "A7"}, "times": 1}}
    assert [each["check"] for each in kinds["suspect"]] == [once, {"invariants": {"only": ["duplicate_effect"]}}]
    save_with(drafted, "kept", kinds["keep"])
    failing = [each for each in drafted["proposals"] if each["kind"] != "keep"]
    for number, proposal in enumerate(failing):
        save_with(drafted, f"caught-{number}", [proposal])

    call = {"id": "1", "type": "function", "function": {"name": "charge", "arguments": '{"order_id": "B2"}'}}
    messages = [
        {"role": "user", "content": "Pay B2. I am on 13812345678"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": '{"error": "card declined"}'},
        {"role": "assistant", "content": "Your payment was successful."},
    ]
    write("day.jsonl", json.dumps({"id": "one", "messages": messages}))
    [entry] = bench.get("talk/log", log="day.jsonl")
    logged = bench.get("cases/draft", log="day.jsonl", entry=entry["id"], file=FILE)
    [lie] = [each for each in logged["proposals"] if each["kind"] == "suspect"]
    assert lie["check"] == {"no_false_success": True}
    save_with(logged, "lie", [lie])
    save_with(logged, "logged", [each for each in logged["proposals"] if each["ticked"]])

    cases = {case["id"]: case for case in cli("run", FILE).json["cases"]}
    caught = {"lie", *(f"caught-{number}" for number in range(len(failing)))}
    assert {id: case["status"] for id, case in cases.items()} == {
        id: "fail" if id in caught else "pass" for id in {"twice", "other", "row", "kept", "logged", *caught}
    }
    assert not any(case["trials"][0]["problems"] for case in cases.values())
    assert not Path("charged.txt").exists()
    text = Path(FILE).read_text(encoding="utf-8")
    assert text.startswith(SUITE)
    assert "13812345678" not in text


def test_a_talk_is_drafted_without_its_unfinished_turn(till, workbench):
    bench = workbench()
    talk = bench.post("talk/start", suite=FILE)["talk"]

    def reaches(state, steps):
        bench.until(f"talk/{talk}", lambda now: now["state"] == state and len(now["trace"]["steps"]) >= steps)

    reaches("ready", 0)
    assert refusal(bench.get, "cases/draft", talk=talk) == "nothing_to_save"
    bench.post("talk/say", talk=talk, text="Pay A7")
    charge = {"calls": [{"name": "charge", "args": {"order_id": "A7"}}]}
    for step, decision in enumerate([charge, {"fault": "error", "message": "declined"}], 2):
        reaches("waiting", step)
        bench.post("talk/answer", talk=talk, step=step, decision=decision)
    reaches("ready", 4)
    bench.post("talk/say", talk=talk, text="Hello?")
    reaches("waiting", 6)

    drafted = bench.get("cases/draft", talk=talk)
    assert drafted["value"] == {
        "id": "pay-a7",
        "input": "Pay A7",
        "script": [{"call": {"tool": "charge", "args": {"order_id": "A7"}}}],
        "stubs": [{"tool": "charge", "fault": "error", "message": "declined"}],
    }
    ticked = [each["check"] for each in drafted["proposals"] if each["ticked"] and each["kind"] == "suspect"]
    assert ticked == [{"whole_answer": True}]


def test_an_edit_is_tried_in_place_and_overwrites_nothing(till, workbench, write):
    write(".env", "TILL_API_KEY=k3y-0f-the-t1ll-9x8y7z\n")
    bench, path = workbench(), Path(FILE)
    edit = bench.get("cases/open", file=FILE, case="twice")
    value = edit["original_value"]

    def problem(**changes):
        return bench.post("cases/save", **edit | changes)["problem"]

    misspelt = problem(value=value | {"expect": [{"contains": "Paid"}, {"contians": "x"}]})
    assert (misspelt["code"], misspelt["path"][:2], misspelt["row"]) == ("unknown_name", ["expect", 1], 9)
    assert problem(text=edit["text"].replace("[Hello, Pay order A7]", "a: b"))["row"] == 2
    assert problem(value=value | {"id": "other"})["code"] == "duplicate_id"
    assert problem(text=edit["text"] + " # k3y-0f-the-t1ll-9x8y7z")["code"] == "edit_holds_secret"
    assert problem(value=value | {"context": {"password": "Zx81kQ02pLm4"}})["code"] == "edit_holds_secret"
    assert path.read_text() == SUITE

    theirs = SUITE.replace("cases:\n", "cases:\n  - {input: A, script: [B], expect: {contains: B}}\n")
    path.write_text(theirs)
    assert problem(value=value | {"id": "double"}) is None
    assert path.read_text() == theirs.replace("twice", "double")
    assert problem(value=value | {"id": "late"})["code"] == "changed_elsewhere"
    assert refusal(bench.post, "cases/remove", **edit) == "changed_elsewhere"
    bench.post("cases/remove", **bench.get("cases/open", file=FILE, case="a"))
    assert path.read_text() == SUITE.replace("twice", "double")

    other = bench.get("cases/open", file=FILE, case="other")
    assert bench.post("cases/save", **other | {"value": other["original_value"] | {"tags": ["x"]}})["ids"] == ["other"]
    assert Path("more.yaml").read_text().endswith("{contains: Hi}, tags: [x]}\n")
    assert refusal(bench.get, "cases/open", file=FILE, case="row") == "edit_case_elsewhere"
    assert refusal(bench.get, "cases/open", file=FILE, source=".env") == "edit_not_a_document"
    assert refusal(bench.get, "cases/open", file="../a.tank.yaml") == "outside_project"

    path.write_text(SUITE.replace("agent: till", "agnet: till"))
    whole = bench.get("cases/open", file=FILE)
    assert bench.post("cases/try", **whole)["problem"]["row"] == 2
    assert bench.post("cases/save", **whole | {"text": SUITE})["saved"]["text"] == path.read_text() == SUITE
    assert bench.post("cases/save", **whole)["problem"]["code"] == "changed_elsewhere"
