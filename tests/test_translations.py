"""Every message has its Chinese, and the compiled catalogue holds it. `make translations` is the first step to mend."""

import runpy
import string
from pathlib import Path
from types import SimpleNamespace

import pytest

build = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "translations" / "build.py")))


@pytest.fixture(scope="module")
def messages():
    return build.messages()


@pytest.fixture(scope="module")
def chinese():
    return build.translations()


def fields(template):
    return {(name, spec) for _, name, spec, _ in string.Formatter().parse(template) if name}


def test_every_message_is_translated(messages, chinese):
    assert [key for key in messages if not chinese.get(key)] == []


def test_no_translation_outlives_its_message(messages, chinese):
    of_towtank = [key for key in chinese if key[0] is not None]
    assert [key for key in of_towtank if key not in messages] == []


def test_a_translation_has_the_fields_of_its_english(chinese):
    differing = []
    for (code, english, plural), text in chinese.items():
        # Help is no template, and click's own words, which have no code, may leave a field out.
        if text and code != build.HELP:
            given, used = fields(plural or english), fields(text)
            if not (used == given if code else used <= given):
                differing.append((code, text))
    assert differing == []


def test_the_compiled_catalogue_is_up_to_date(chinese):
    assert build.catalogue(chinese).to_binary() == build.COMPILED.read_bytes()
