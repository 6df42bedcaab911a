"""Public benchmarks' own verdicts, reproduced through `towtank run`."""

import json

import pytest


@pytest.fixture
def run(cli, write):
    def trials_by_case(cases):
        done = cli("run", write("data.tank.json", json.dumps({"cases": cases})))
        assert done.exit_code == 1, done.output[-2000:]
        assert (done.json["summary"]["error"], done.json["summary"]["unknown"]) == (0, 0)
        return {case["id"]: case["trials"] for case in done.json["cases"]}

    return trials_by_case


def asks(calls):
    listed = [
        {"id": call.get("id", str(n)), "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])}}
        for n, call in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": listed}


def read_lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def test_tau_bench_write_calls_agree_with_the_reward_on_195_of_200(shared, run):
    rows = json.loads(shared("data/tau-bench/gpt-4o-airline.json").read_bytes())
    writes = ("book_", "cancel_", "update_", "send_")
    successful = {"tool": {"$regex": f"^({'|'.join(writes)})"}, "result": {"$not": {"$regex": "^Error"}}}
    cases = []
    for n, row in enumerate(rows):
        actions = [action for action in row["info"]["task"]["actions"] if action["name"].startswith(writes)]
        tools = [{"tool": action["name"], "args": action["kwargs"], "exact": True} for action in actions]
        check = {"calls": {"tools": tools, "ordered": False, "among": successful}}
        cases.append({"id": str(n), "trace": row["traj"], "expect": [check]})
    trials = [trial for (trial,) in map(run(cases).get, map(str, range(len(rows))))]
    agreed = sum((trial["status"] == "pass") == (row["reward"] == 1) for trial, row in zip(trials, rows, strict=True))
    print(f"tau-bench: {agreed} of {len(rows)}")
    assert (agreed, len(rows)) == (195, 200)
    assert sum(step["kind"] == "tool" for trial in trials for step in trial["steps"]) == 1164


def from_tau2(message):
    if message.get("tool_calls"):
        return asks(message["tool_calls"])
    answers = {"tool_call_id": message["id"]} if message["role"] == "tool" else {}
    return {"role": message["role"], "content": message["content"], **answers}


def tau2_check(action):
    compared = action["arguments"] if action.get("compare_args") is None else action["compare_args"]
    return {"called": {"tool": action["name"], "args": {key: action["arguments"][key] for key in compared}}}


def test_called_reproduces_all_148_verdicts_of_tau2_bench(shared, run):
    data = json.loads(shared("data/tau2-bench/toolorchestra_airline_gpt-5_1trial.json").read_bytes())
    cases, theirs = [], {}
    for simulation in data["simulations"]:
        if checks := simulation["reward_info"]["action_checks"]:
            trace = [from_tau2(message) for message in simulation["messages"]]
            cases.append({"id": simulation["id"], "trace": trace, "expect": [tau2_check(c["action"]) for c in checks]})
            theirs[simulation["id"]] = [check["action_match"] for check in checks]
    ours = {id: [c["status"] == "pass" for c in trial["checks"]] for id, (trial,) in run(cases).items()}
    assert ours == theirs
    assert (sum(map(len, ours.values())), sum(map(sum, ours.values()))) == (148, 121)


def allowed(options):
    """BFCL lists an argument's allowed values, with "" where it may be left out."""
    pattern = {"$any_of": [bfcl_value(option) for option in options]} if options else {"$absent": True}
    return {"$optional": pattern} if "" in options else pattern


def bfcl_value(value):
    if isinstance(value, dict):
        return {key: allowed(inner) if isinstance(inner, list) else bfcl_value(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [bfcl_value(item) for item in value]
    return {"$loose": value} if isinstance(value, str) else value


def test_built_in_matchers_reproduce_99_percent_of_bfcl(shared, run):
    answers = [row for file in shared("data/bfcl/possible_answer").iterdir() for row in read_lines(file)]
    truth = {row["id"]: row["ground_truth"] for row in answers}
    rows = read_lines(shared("data/bfcl/verdicts.jsonl"))  # "calls" is null where the output could not be parsed.
    cases = []
    for n, row in enumerate(rows):
        dot = "_" if row["dots_sent_as_underscores"] else "."
        tools = [
            {"tool": name.replace(".", dot), "args": bfcl_value(args), "exact": True}
            for call in ([] if "irrelevance" in row["category"] else truth[row["id"]])
            for name, args in call.items()
        ]
        trace = [{"role": "user", "content": row["id"]}, asks(row["calls"] or [])]
        cases.append({"id": str(n), "trace": trace, "expect": [{"calls": tools}]})
    trials = run(cases)
    agreed = sum((trials[str(n)][0]["status"] == "pass") == row["published_valid"] for n, row in enumerate(rows))
    print(f"BFCL: {agreed} of {len(rows)}")
    assert len(rows) == 2298
    assert agreed >= 0.99 * len(rows)
