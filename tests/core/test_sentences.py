import ast
import gettext
from collections import defaultdict

import msgspec
import pytest

from support import ROOT
from towtank.core import sentences
from towtank.core.errors import CannotTest, InputError, Source
from towtank.core.languages import speaking
from towtank.core.sentences import Sentence, lines, msg, msg_count, read_sentence, sentence_of
from towtank.core.verdict import Verdict
from towtank.redaction.redactor import Redactor


class Chinese(gettext.NullTranslations):
    def pgettext(self, context, message):
        return {"missing": "应包含 {text}", "reply": "回复：{reply:hang}"}.get(context, message)


@pytest.fixture
def in_chinese(monkeypatch):
    monkeypatch.setattr(sentences, "catalog", lambda _: Chinese())
    with speaking("test"):
        yield


def missing():
    return lines(msg("missing", "contains {text}", text="{id}"), msg("reply", "reply: {reply:hang}", reply="no\n^"))


def test_values_fill_the_template_and_braces_in_them_stay_text():
    assert str(missing()) == "contains {id}\nreply: no\n       ^"


def test_a_stored_sentence_is_shown_in_the_language_of_its_reader(in_chinese):
    stored = msgspec.json.decode(msgspec.json.encode(missing()))
    assert Verdict("fail", read_sentence(stored)).reason == "应包含 {id}\n回复：no\n      ^"


def test_added_text_keeps_the_code_and_the_values():
    sentence = "turn 2: " + missing() + "\nmore"
    assert (sentence.code, sentence.find("reply").values) == ("missing", {"reply": "no\n^"})
    assert sentence.find("other") is None


@pytest.mark.parametrize(("count", "expected"), [(0, "0 calls"), (1, "1 call"), (2, "2 calls")])
def test_count_picks_the_form(count, expected):
    assert str(msg_count("calls", "{count} call", "{count} calls", count=count)) == expected


def test_plain_text_has_no_code_and_is_never_read_as_a_template():
    verdict = Verdict("fail", reason="no {such} field")
    assert (verdict.code, verdict.reason) == ("", "no {such} field")
    assert not Verdict("pass").sentence


def test_an_exception_gives_its_sentence_with_the_place():
    assert sentence_of(CannotTest(missing())).code == "missing"
    located = sentence_of(InputError(msg("empty", "no cases"), Source("a.yaml", 3)))
    assert (located.code, str(located)) == ("empty", "a.yaml:3: no cases")
    assert str(sentence_of(KeyError("a"))) == "'a'"


@pytest.mark.parametrize("template", ["{text.__class__}", "{text:>999999999}", "{other}", "{text:d}", "{"])
def test_a_damaged_stored_template_is_refused(template):
    with pytest.raises(ValueError):
        read_sentence({"code": "x", "template": template, "values": {"text": "a"}})


def test_a_secret_is_gone_from_the_values_even_if_only_the_template_names_it():
    secret = "hunter2Xk93bQ1"
    clean = Redactor().sentence(msg("sent", "password={value}", value=secret))
    assert clean.code == "sent"
    assert secret.encode() not in msgspec.json.encode(clean)


def test_equal_sentences_count_once():
    assert len({missing(), missing(), Sentence()}) == 2


def test_a_code_has_one_template_in_all_of_the_source():
    """Translations and stored runs go by the code."""
    templates = defaultdict(set)
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("msg", "msg_count"):
                code, template = node.args[:2]
                if isinstance(code, ast.Constant):
                    templates[code.value].add(ast.literal_eval(template))
    assert len(templates) > 1000
    assert {code: found for code, found in templates.items() if len(found) > 1} == {}
