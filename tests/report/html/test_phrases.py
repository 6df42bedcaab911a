"""The Chinese for the front end's own phrases."""

import json
import re
from typing import get_args

import pytest

from towtank.analysis.failures import KINDS, STAGES
from towtank.core.trace import Kind, ServedBy
from towtank.core.verdict import STATUSES
from towtank.report.html.assets import FRONTEND, phrases

FOLDERS = sorted(folder.name for folder in FRONTEND.iterdir())


def phrases_used_in(folder):
    source = "".join(file.read_text(encoding="utf-8") for file in (FRONTEND / folder).rglob("*.js"))
    written = {json.loads(text) for text in re.findall(r'\bt\(\s*("(?:[^"\\]|\\.)+")', source)}
    written |= set(re.findall(r"\bt\(\s*'([^']+)'", source))
    return written | {f"{{0}} {noun}" for noun in re.findall(r'\bcount\([^,]+, "([^"]+)"\)', source)}


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_phrase_has_chinese_with_the_same_places(folder):
    chinese, used = phrases(folder), phrases_used_in(folder)
    assert used
    assert used - chinese.keys() == set()
    for english, translated in chinese.items():
        assert set(re.findall(r"\{\d\}", english)) == set(re.findall(r"\{\d\}", translated)), english


def test_every_key_that_python_sends_has_chinese():
    keys = {*KINDS, *STAGES, *STATUSES, *get_args(Kind), *get_args(ServedBy)} - {"live"}
    assert {key.replace("_", " ") for key in keys} - phrases("views").keys() == set()
