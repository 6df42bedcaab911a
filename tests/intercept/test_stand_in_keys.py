import os
from pathlib import Path

import pytest

from support.suites import run_case, run_suite, steps

HEAD = "import os, sys\nwith open('imports', 'a') as log: log.write('x')\n"
AGENT = (
    "\ndef agent(text): return ' '.join(sorted(name for name, key in os.environ.items() if 'has-no' in key)) or 'none'"
)
SETTINGS = "from pydantic_settings import BaseSettings\nclass Settings(BaseSettings):\n"
APPS = {
    "switch": ("if os.getenv('AZURE_OPENAI_API_KEY') and not os.getenv('ENDPOINT'): raise ValueError", "none"),
    "switch by variable": ("key = os.getenv('DEEPSEEK_API_KEY')\nvendor = 'deepseek' if key else 'local'", "none"),
    "optional tool": ("options = dict(api_key=os.getenv('SEARCH_API_KEY'))", "none"),
    "client": ("from openai import OpenAI\nassert OpenAI().api_key", "none"),
    "subscript": ("key = os.environ['DEEPSEEK_API_KEY']", "DEEPSEEK_API_KEY"),
    "own name": ("key = os.getenv('ACME_KEY')\nif not key: sys.exit(1)", "ACME_KEY"),
    "helper": ("def need(name):\n if name not in os.environ: raise OSError\nneed('ACME_KEY')", "ACME_KEY"),
    "passed on": ("options = dict(api_key=os.getenv('MOONSHOT_API_KEY', ''))", "MOONSHOT_API_KEY"),
    "one of two": (
        "if not (os.getenv('OPENAI_API_KEY') or os.getenv('ANTHROPIC_API_KEY')): raise OSError",
        "OPENAI_API_KEY",
    ),
    "kept for another module": ("KEY = os.getenv('DASHSCOPE_API_KEY', '')", "DASHSCOPE_API_KEY"),
    "optional settings": (
        SETTINGS + " deepseek_api_key: str | None = None\n openai_api_key: str | None = None\nSettings()",
        "OPENAI_API_KEY",
    ),
    "settings": (SETTINGS + " deepseek_api_key: str\n openai_api_key: str = ''\nSettings()", "DEEPSEEK_API_KEY"),
}


def stand_ins(write, source, agent=AGENT):
    write("app.py", HEAD + source + agent)
    trial = run_case("app:agent", {"input": "x", "script": [], "expect": {"not_contains": "error"}})
    return trial["steps"][-1]["output"], len(Path("imports").read_text())


@pytest.mark.parametrize("app", APPS)
def test_only_a_key_that_is_needed_is_set_and_the_import_runs_once(write, app):
    source, expected = APPS[app]
    assert stand_ins(write, source) == (expected, 1)
    assert not [name for name, value in os.environ.items() if "has-no" in value]


def test_provider_is_not_changed_from_the_one_whose_key_is_set(write, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "real")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "")
    source = "assert not any('has-no' in value for value in dict(os.environ).values())\n"
    assert stand_ins(write, source + APPS["one of two"][0]) == ("none", 1)


def test_import_that_fails_for_want_of_any_key_is_tried_again(write):
    source = "if not [name for name in os.environ if name.endswith('_API_KEY')]: raise ValueError('Set an API key.')"
    assert stand_ins(write, source) == ("OPENAI_API_KEY", 2)


def test_key_that_the_agent_loads_itself_is_not_hidden(write):
    write("own.env", "OPENAI_API_KEY=real")
    source = "from dotenv import load_dotenv\nload_dotenv('own.env')"
    assert stand_ins(write, source, "\nagent = lambda text: os.environ.pop('OPENAI_API_KEY')") == ("real", 1)


def test_key_of_any_name_is_supplied_to_a_running_agent_but_not_to_its_real_tool(write):
    source = """
        import os

        def search():
            return os.environ["ACME_KEY"]

        def agent(text):
            key = os.environ["ACME_KEY"]
            try:
                search()
            except KeyError:
                return key
    """
    write("app.py", source)
    case = {"input": "x", "script": [], "stubs": [{"tool": "search", "forward": True}], "expect": {"matches": "has-no"}}
    trial = run_case("app:agent", case)
    assert (trial["status"], [step["error"] for step in steps(trial, "tool")]) == ("pass", ["KeyError: 'ACME_KEY'"])


@pytest.mark.parametrize(("mapping", "code"), [("os.environ", "set_variable"), ("{}", "mend_and_rerun")])
def test_import_that_lacks_another_variable_says_where_to_set_it(write, mapping, code):
    write("app.py", f"import os\nurl = {mapping}['ACME_URL']")
    assert code in run_suite(agent="app:agent", cases=[{"input": "x", "expect": {"equals": "x"}}]).codes
