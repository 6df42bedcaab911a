import importlib.util
import json
import re
import subprocess
import sys

import pytest

from support import ROOT

SPEC = importlib.util.spec_from_file_location("generate", ROOT / "docs/generate.py")
generate = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(generate)

TEXTS = {page.name: page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/*.md"))}


@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if "<!-- generated" in text])
def test_page_says_what_the_definitions_say(name):
    assert TEXTS[name].count("<!-- generated") == len(generate.REGION.findall(TEXTS[name]))
    assert TEXTS[name] == generate.filled(TEXTS[name]), "The page is stale. Run `make reference`."


def test_stale_regions_are_replaced_and_the_text_around_them_stays(monkeypatch):
    monkeypatch.setattr("towtank.files.limits.MAX_ROW_BYTES", 3 * 2**20)
    page = "A <!-- generated limit files.limits:MAX_ROW_BYTES -->old<!-- end --> B"
    assert generate.filled(page) == page.replace("old", "3 MiB")

    keys = generate.filled("<!-- generated keys core.script:When -->old<!-- end -->")
    assert re.findall(r"^- `(\w+)`: \S", keys, re.MULTILINE) == ["prompt", "tool", "schema", "model"]


def keys_in(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {})
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from keys_in(part)


def test_every_key_of_a_suite_is_in_the_manual():
    # In a process of its own, without the checks that other tests have defined.
    program = "import json, towtank.suite.schema as s; print(json.dumps(s.suite_schema()))"
    schema = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", "\n".join(TEXTS.values()), re.DOTALL))
    named = set(re.findall(r"\w+", code.lower()))
    assert {key for key in keys_in(schema) if key not in named} == set()
