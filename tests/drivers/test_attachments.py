import base64
import json
import sys
from pathlib import Path

import pytest

from support.suites import PIXEL, codes, reasons, run_case, run_suite, steps

FUNCTIONS = """
from pathlib import Path
def takes(text, attachments): return [Path(path).name for path in attachments if Path(path).is_file()]
def optional(text, images=()): return takes(text, images)
def bare(files): return files
"""
PROGRAM = "import json, sys\nfor line in sys.stdin: print(json.dumps(json.loads(line)['attachments'][0]), flush=True)"
AGNO = "from agno.agent import Agent\nfrom agno.models.openai import OpenAIChat\nagent = Agent(model=OpenAIChat())"
ANY = {"matches": "."}


@pytest.fixture(autouse=True)
def files(write):
    write("bot.py", FUNCTIONS)
    Path("box.png").write_bytes(base64.b64decode(PIXEL))
    Path("bill.pdf").write_bytes(b"%PDF-1.4")


def attaching(*paths, **more):
    return {"turns": [{"say": "Look", "attach": list(paths)}], "expect": ANY, **more}


def test_function_gets_the_paths_in_that_turn_alone_and_the_step_lists_them():
    case = attaching("box.png", "bill.pdf")
    trial = run_case("bot:takes", case | {"turns": [*case["turns"], "And now?"]})
    assert [step["output"] for step in steps(trial, "reply")] == [["box.png", "bill.pdf"], []]
    image, file = steps(trial, "user")[0]["meta"]["media"]
    assert (image["url"], file) == (f"data:image/png;base64,{PIXEL}", {"type": "file", "name": "bill.pdf"})


@pytest.mark.parametrize(
    ("agent", "path"), [("bot:bare", "box.png"), ("bot:optional", "bill.pdf"), ({"tool": "bot:bare"}, "box.png")]
)
def test_agent_with_no_place_for_the_file_is_an_error(agent, path):
    trial = run_case(agent, attaching(path))
    assert (trial["status"], "attachment_refused" in codes(trial)) == ("error", True)


def test_missing_file_is_refused_before_anything_runs():
    outcome = run_suite(agent="bot:takes", cases=[attaching("lost.png")])
    assert (outcome.exit_code, "file_missing" in outcome.codes) == (2, True)


def test_cases_that_differ_only_in_their_files_get_ids_of_their_own():
    assert run_suite(agent="bot:takes", cases=[attaching("box.png"), attaching("bill.pdf")]).exit_code == 0


def test_command_gets_the_paths(write):
    write("program.py", PROGRAM)
    trial = run_case({"command": f"{sys.executable} program.py"}, attaching("box.png"))
    assert Path(steps(trial, "reply")[0]["output"]).samefile("box.png")


@pytest.mark.parametrize(
    ("name", "takes_files"),
    [
        *((name, True) for name in ("langchain", "langgraph", "openai_agents", "pydantic_ai", "adk", "agno")),
        *((name, False) for name in ("autogen", "smolagents")),
    ],
)
def test_frameworks_send_them_on_to_the_model_or_say_that_they_cannot(shared, write, name, takes_files):
    reply = {"call": {"tool": "final_answer", "args": {"answer": "Seen"}}} if name == "smolagents" else "Seen"
    cases = [attaching(path, script=[reply]) for path in ("box.png", "bill.pdf")]
    write("plain.py", AGNO)
    module = "plain" if name == "agno" else shared(f"agents/shop_{name}.py")
    outcome = run_suite(agent=f"{module}:agent", cases=cases)
    image, file = (case["trials"][0] for case in outcome.json["cases"])
    assert image["status"] == "pass", reasons(image)
    assert "iVBORw0KGgo" in json.dumps(steps(image, "model")[0]["input"])
    assert file["status"] == ("pass" if takes_files else "error"), reasons(file)
    assert not takes_files or "JVBERi0xLjQ" in json.dumps(steps(file, "model")[0]["input"])


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("package", "module"),
    [
        ("llama_index.core", "llamaindex"),
        ("strands", "strands"),
        ("agent_framework", "ms_agent_framework"),
        ("haystack", "haystack"),
    ],
)
def test_further_frameworks_send_an_image_on_to_the_model(shared, monkeypatch, package, module):
    monkeypatch.setenv("HAYSTACK_TELEMETRY_ENABLED", "False")
    pytest.importorskip(package)
    trial = run_case(f"{shared(f'agents/more/shop_{module}.py')}:agent", attaching("box.png", script=["Seen"]))
    assert trial["status"] == "pass", reasons(trial)
    assert "iVBORw0KGgo" in json.dumps(steps(trial, "model")[0]["input"])
