import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.results import HOSTILE, info, run_of, stored, trial
from towtank.core.errors import InputError
from towtank.report import write_json, write_junit


def test_json_has_cases_as_written_and_trials_by_number():
    first, second, unrun = info("first", planned_trials=2), info("second"), info("unrun")
    run = stored(trial(second), trial(first, "fail", 2), trial(first), planned=[first, second, unrun])
    write_json(run, "new/out.json")
    cases = json.loads(Path("new/out.json").read_bytes())["cases"]
    assert [(case["id"], case["status"]) for case in cases] == [
        ("first", "fail"),
        ("second", "pass"),
        ("unrun", "unknown"),
    ]
    passed, failed = cases[0]["trials"]
    assert failed["checks"] == [{"check": "contains", "status": "fail", "reason": "contains 已发货"}]
    assert [(s["kind"], s["input"], s["output"]) for s in passed["steps"]] == [
        ("user", "hi", None),
        ("reply", None, "好"),
    ]


def test_failure_while_writing_leaves_the_old_file_and_no_draft(write):
    old = write("out/result.json", "old")
    run = stored(trial(info()))
    (run.folder / "trials.jsonl").unlink()
    with pytest.raises(InputError):
        write_json(run, old)
    assert (old.read_text(), os.listdir("out")) == ("old", ["result.json"])


def test_link_and_pipe_are_written_through_not_replaced():
    os.symlink("real.json", "link.json")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for path in ("link.json", "pipe"):
        write_json(run_of(trial(info())), path)
    assert os.read(reader, 10_000) == Path("real.json").read_bytes()
    os.close(reader)


def test_junit_counts_unknown_and_unrun_cases_as_errors():
    trials = [trial(info(status), status) for status in ("pass", "fail", "error", "unknown")]
    write_junit(run_of(*trials, planned=[info("unrun")]), "out.xml")
    root = ElementTree.parse("out.xml").getroot()
    assert [root[0].get(key) for key in ("tests", "failures", "errors")] == ["5", "1", "3"]
    assert [[child.tag for child in case] for case in root[0]] == [[], ["failure"], ["error"], ["error"], ["error"]]
    assert "towtank run shop.tank.yaml -k fail" in root.find(".//failure").text


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=())))
@example(HOSTILE)
def test_junit_is_well_formed_whatever_the_text(text):
    case = info(text, suite=text)
    write_junit(run_of(trial(case, "fail", reason=text, output=f"x{text}"), gates={text: 1}), "out.xml")
    tags = [element.tag for element in ElementTree.parse("out.xml").iter()]
    assert tags == ["testsuites", "testsuite", "properties", "property", "testcase", "failure", "system-out"]
