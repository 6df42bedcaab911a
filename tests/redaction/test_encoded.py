"""Credentials inside Base64, wherever an agent puts it."""

import base64
import json
import random
import re
from pathlib import Path

import pytest

from support.suites import call, run_suite
from towtank.redaction import Redactor

SECRET = "Zq07vT4mXw81"
AGENT = """
from towtank import ScriptedModel

def look_up():
    return TEXT

def agent(text):
    ScriptedModel()([{"role": "user", "content": text}], [look_up])
    print(look_up())
    return TEXT
"""


def encoded(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


FORMS = {
    "a Basic header's value": "sent " + encoded(f"shop:{SECRET}"),
    "JSON": encoded(json.dumps([{"user": "李", "password": "Other5vT4mXw"}], indent=1)),
    "in a path": "https://a.test/v1/go/" + encoded(f"??>>{SECRET}?", base64.urlsafe_b64encode).rstrip("="),
    "after a prefix": "cur_" + encoded(f"page=2&v={SECRET}"),
    "wrapped": encoded("x" * 50 + SECRET + "y" * 20, base64.encodebytes),
    "after an escape": repr("state:\n" + encoded(f"shop:{SECRET}")),
    "twice": encoded(encoded(f"shop:{SECRET}")),
}


@pytest.mark.parametrize("form", FORMS)
def test_nothing_written_or_shown_holds_the_encoded_credential(write, monkeypatch, form):
    monkeypatch.setenv("SHOP_PASSWORD", SECRET)
    write("bot.py", f"TEXT = {FORMS[form]!r}{AGENT}")
    case = {"id": "a", "input": "go", "script": [call("look_up")], "expect": {"equals": "else"}}
    outcome = run_suite(agent="bot:agent", cases=[case])
    assert outcome.statuses == {"a": "fail"}, outcome.output
    run = max(re.findall(r"[A-Za-z\d]+", FORMS[form]), key=len)
    stored = [path.read_text(errors="replace") for path in Path(".towtank").rglob("*") if path.is_file()]
    assert not any(run in text for text in (outcome.output, json.dumps(outcome.json), *stored))


def test_rest_of_the_encoded_text_stays_readable():
    blob = encoded(json.dumps({"user": "li", "password": SECRET}))
    shown, echo = Redactor().redact([blob, f"is it {SECRET}?"])
    assert json.loads(base64.b64decode(shown, validate=True)) == {"user": "li", "password": "REDACTED"}
    assert echo == "is it REDACTED?"


def test_encoded_data_without_a_credential_is_left_as_it_is():
    image = base64.b64encode(random.Random(1).randbytes(30_000)).decode()
    texts = [image, encoded("Order:7731 订单"), "getOrderByIdAndName", "/API/v1/Orders/ABC-7731"]
    assert Redactor([SECRET], [r"\d{6}x"]).redact(texts) == texts
