"""Writes a suite from Python data, runs it through the command line and gives its trials."""

import json
from pathlib import Path

from support.cli import _stored_codes, run_cli
from towtank.core.sentences import read_sentence

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
"""A PNG of one pixel, in Base64."""


def run_suite(*flags, **suite):
    Path("made.tank.json").write_text(json.dumps(suite, ensure_ascii=False, indent=1), encoding="utf-8")
    return run_cli("run", "made.tank.json", *flags, json_file=Path("made-result.json").absolute())


def run_case(agent, case, *flags, **suite):
    """The one trial of one case, as its JSON."""
    outcome = run_suite(*flags, agent=agent, cases=[{"id": "only", **case}], **suite)
    assert outcome.exit_code in (0, 1), outcome.output
    return outcome.json["cases"][0]["trials"][0]


def steps(trial, kind):
    return [step for step in trial["steps"] if step["kind"] == kind]


def statuses(trial):
    return [check["status"] for check in trial["checks"]]


def reasons(trial):
    return "\n".join(verdict["reason"] for verdict in [*trial.get("problems", []), *trial["checks"]])


def said(trial, code):
    """The values, as text, of the first sentence with this code among a trial's verdicts. None if there is none."""
    for verdict in [*trial.get("problems", []), *trial["checks"]]:
        if "sentence" in verdict and (found := read_sentence(verdict["sentence"]).find(code)):
            return {name: str(value) for name, value in found.values.items()}
    return None


def codes(trial):
    """The code of every sentence in a trial's problems and checks."""
    return set(_stored_codes([trial.get("problems", []), trial["checks"]]))


def call(tool, **args):
    return {"call": {"tool": tool, "args": args}}


def own_order_cases(number, final=lambda text: text):
    """Cases that each pass only with their own script and stub. `final` makes the script's last reply from a text."""
    return [
        {
            "id": f"order-{n}",
            "input": f"订单 {1000 + n} 到哪了",
            "script": [call("query_logistics", order_id=str(1000 + n)), final(f"包裹在第{n}站。")],
            "stubs": [{"tool": "query_logistics", "returns": f"stop <{n}>"}],
            "expect": [
                {"equals": f"包裹在第{n}站。"},
                {"calls": [{"tool": "query_logistics", "args": {"order_id": str(1000 + n)}, "result": f"stop <{n}>"}]},
                {"sent": {"contains": [f"stop <{n}>", f"订单 {1000 + n} "], "request": "last"}},
                {"sent": {"not_contains": [f"订单 {1000 + other} " for other in range(number) if other != n]}},
            ],
        }
        for n in range(number)
    ]
