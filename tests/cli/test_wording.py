"""All that towtank says goes through the catalogue, and the language changes nothing else."""

import ast
import gettext
import importlib
import json
import re
from pathlib import Path

import pytest

import towtank
from towtank.core import sentences
from towtank.core.errors import AgentFailure, NetworkRefused
from towtank.core.languages import speaking
from towtank.core.sentences import msg, sentence_of, width
from towtank.core.words import count

WIDE = re.compile("[Ａ-ｚ]")
AGENT = """
import json
from openai import OpenAI

def 退款(单号):
    "退一笔款"
    账本.append(单号)
    return "已退"

账本 = []
参数 = {"type": "object", "properties": {"单号": {"type": "string"}}, "required": ["单号"]}
工具 = [{"type": "function", "function": {"name": "退款", "description": "退一笔款", "parameters": 参数}}]
客户端 = OpenAI(api_key="无".encode().hex(), max_retries=0)

def 客服(话):
    消息 = [{"role": "user", "content": 话}]
    for _ in range(3):
        回答 = 客户端.chat.completions.create(model="模型", messages=消息, tools=工具).choices[0].message
        if not 回答.tool_calls:
            return 回答.content
        消息.append(回答.model_dump(exclude_none=True))
        for 调用 in 回答.tool_calls:
            结果 = 退款(**json.loads(调用.function.arguments))
            消息.append({"role": "tool", "tool_call_id": 调用.id, "content": 结果})
    return "请稍后再试"
"""
SUITE = """
agent: 店:客服
tools: {退款: {effect: write}}
stubs: [{tool: 退款, returns: 已退}]
gate: {pass_rate: 0.9, latency: {max: 60}}
cases:
  - id: 退一笔
    tags: [钱]
    input: 退 123456
    script: [{call: {tool: 退款, args: {单号: "123456"}}}, 退好了]
    expect: [{called: {tool: 退款, args: {单号: "ORDER"}}}]
  - {id: 问候, input: 你好, script: [您好], repeat: 2, expect: [{contains: 您好}]}
  - {id: 语气, input: 在吗, script: [在的], expect: [{manual: 语气好吗}]}
  - {id: 没接住, input: 在吗, script: [], stand_in: true, expect: [{not_contains: 错}]}
"""
LOG = [
    {"messages": [{"role": "user", "content": "你好"}, {"role": "assistant", "content": [{"type": "怪", "值": "物"}]}]}
]
COMMANDS = [
    "init 店:客服 --input 你好 --emit 初.tank.yaml",
    "run 对.tank.yaml --json 甲.json",
    "run 错.tank.yaml -v --json 乙.json --markdown 乙.md",
    "report 乙.json -k 退一笔",
    "report --list",
    "review 乙.json",
    "audit 店:客服 --input 你好 --probe args_not_object --probe rate_limit --probe endless_loop --emit 审.tank.yaml",
    "sweep 对.tank.yaml -k 退一笔 --at tool",
    "race 对.tank.yaml -k 问候",
    "load 对.tank.yaml -k 问候 --concurrency 1 --duration 0.05",
    "trace 日志.jsonl",
    "mine 日志.jsonl --emit 挖.tank.yaml",
    "compare 甲.json 丙.json",
]
NOT_PROSE = re.compile(
    r"towtank [^\n`]*|```text|`[^`\n]*`|\w*Error[^\n]*|[\w./-]*[_./:-][\w./-]+|\w+(?=: |\()|{.*}|-k \S+"
)
"""Commands, code, a library's exceptions, paths, ids and keys."""
NAMES = {"called", "contains", "manual", "sweep", "race", "load", "audit", "run", "towtank", "pass", "error"}
"""Of checks, commands and faults, and in pass^k."""


class PseudoCatalogue(gettext.NullTranslations):
    """Gives each template in wide letters, so that any narrow word has not been through it."""

    def pgettext(self, context, message):
        return re.sub(r"{{|{\w+(:[^}]*)?}|[A-Za-z]", lambda found: self.widened(found[0]), message)

    def npgettext(self, context, singular, plural, number):
        return self.pgettext(context, plural)

    def widened(self, text):
        return chr(ord(text) + 0xFEE0) if text.isalpha() else text


@pytest.fixture(autouse=True)
def pseudo_chinese(monkeypatch):
    for module in (sentences, importlib.import_module("towtank.cli.language")):
        monkeypatch.setattr(module, "catalog", {"en": gettext.NullTranslations(), "zh": PseudoCatalogue()}.get)
    sentences._pieces.cache_clear()
    yield
    sentences._pieces.cache_clear()


@pytest.fixture(autouse=True)
def project(write):
    write("店.py", AGENT)
    write("对.tank.yaml", SUITE.replace("ORDER", "123456"))
    write("错.tank.yaml", SUITE.replace("ORDER", "654321"))
    write("日志.jsonl", "".join(json.dumps(line) + "\n" for line in LOG))


def english_in(text):
    return [line for line in text.splitlines() if set(re.findall("[A-Za-z]{3,}", NOT_PROSE.sub("", line))) - NAMES]


def test_no_command_says_english_outside_the_catalogue(cli, write):
    shown = []
    for command in COMMANDS:
        if command.startswith("compare"):
            write("对.tank.yaml", SUITE.replace("ORDER", "123456").replace("script: [您好]", "script: [嗯]"))
            cli("run", "对.tank.yaml", "--json", "丙.json")
        outcome = cli(*command.split(), "--lang", "zh", input="y\n")
        assert outcome.exit_code != 2, outcome.output
        assert WIDE.search(outcome.output)
        shown.append(outcome.output)
    shown.append(Path("乙.md").read_text(encoding="utf-8"))
    for suite in ("初", "审", "挖"):
        shown += re.findall("# (?!yaml).*", Path(f"{suite}.tank.yaml").read_text(encoding="utf-8"))
    assert english_in("\n".join(shown)) == []


def without_shown_text(value):
    if isinstance(value, list):
        return list(map(without_shown_text, value))
    if not isinstance(value, dict):
        return None if isinstance(value, float) else value
    shown = {"reason", "how", "notes", "warnings", "errors", "right", "run", "provenance", "number"}
    return {key: None if key in shown else without_shown_text(item) for key, item in value.items()}


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("run 错.tank.yaml", ["passed", "cases", "summary"]),
        ("sweep 对.tank.yaml -k 退一笔 --at tool", ["passed", "tried", "findings", "trials", "sentences"]),
    ],
)
def test_results_are_the_same_in_both_languages(cli, command, keys):
    records = [cli(*command.split(), "--json", "果.json", "--lang", language).json for language in ("en", "zh")]
    english, chinese = (without_shown_text({key: record[key] for key in keys}) for record in records)
    assert english == chinese
    assert not WIDE.search(json.dumps(chinese, ensure_ascii=False))


@pytest.mark.parametrize("command", ["run 错.tank.yaml", "sweep 对.tank.yaml", "trace 日志.jsonl --check 查.tank.yaml"])
def test_a_stored_run_shows_whole_in_the_other_language(cli, write, command):
    write("查.tank.yaml", "expect: [{contains: 您好}]")
    cli(*command.split(), "--lang", "zh")
    [stored] = [path for path in Path(".towtank").glob("*/2*") if path.is_dir()]
    assert not WIDE.search(cli("report", stored, "-v", "--lang", "en").output)
    assert english_in(cli("report", stored, "-v", "--lang", "zh").output) == []


def test_a_suite_emitted_in_one_language_is_replaced_in_the_other_unless_edited(cli):
    sweep = ["sweep", "对.tank.yaml", "-k", "退一笔", "--at", "tool", "--emit", "果.tank.yaml"]
    assert [cli(*sweep, "--lang", language).exit_code for language in ("zh", "en", "zh")] == [1, 1, 1]
    with open("果.tank.yaml", "a", encoding="utf-8") as file:
        file.write("# mine\n")
    assert "emit_over_edited_file" in cli(*sweep).codes


def test_a_failure_can_be_labelled_as_expected_and_actual(cli, monkeypatch):
    labels = {"expected_line": "期望：{expected}", "actual_lines": "实际：{actual:hang}"}
    monkeypatch.setattr(PseudoCatalogue, "pgettext", lambda _, code, english: labels.get(code, english))
    shown = cli("run", "错.tank.yaml", "-k", "退一笔", "--lang", "zh").output.splitlines()
    at = next(at for at, line in enumerate(shown) if line.startswith("  期望：called"))
    actual, caret = shown[at + 1 : at + 3]
    assert actual.startswith("  实际：")
    assert width(actual[: actual.index('"123456"')]) == caret.index("^")


@pytest.mark.parametrize("kind", [NetworkRefused, AgentFailure])
def test_an_exception_that_an_agent_may_see_is_english(kind):
    error = kind(msg("refusal", "not here"))
    with speaking("zh"):
        assert str(error) == "not here"
        assert WIDE.search(str(sentence_of(error)))


def test_every_counted_noun_has_its_sentence():
    for file in Path(towtank.__file__).parent.rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)) if "core.words import" in source else ():
            match node:
                case ast.Call(ast.Name("count"), [_, ast.Constant(noun)]):
                    assert str(count(1, noun)) == f"1 {noun}"
