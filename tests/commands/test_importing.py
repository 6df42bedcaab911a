"""Other tools' tests, through `towtank import` and as `cases`, held to what those tools would decide."""

import json

import pytest
import yaml

ECHO = """
    import json

    def agent(text):
        if text.startswith("CALLS "):
            return {"reply": "done", "tool_calls": json.loads(text[6:])}
        return {"reply": text, "tool_calls": []}
"""


@pytest.fixture
def imported(cli, write):
    """Imports a file for an agent that repeats its input, and gives the report and the suite's cases."""

    def run(name, content, *flags):
        write("echo.py", ECHO)
        write(name, content if isinstance(content, str | bytes) else json.dumps(content))
        done = cli("import", name, "--emit", "out.tank.yaml", "--agent", "echo:agent", "--json", "out.json", *flags)
        assert done.exit_code == 0, done.output
        with open("out.tank.yaml", encoding="utf-8") as suite:
            return done.json, yaml.safe_load(suite)["cases"]

    return run


def statuses(cli, suite="out.tank.yaml"):
    return list(cli("run", suite).statuses.values())


def calls(*made):
    """The input that makes the agent report these calls. A call is a name, or a name, arguments and perhaps an error."""
    listed = [(call, {}) if isinstance(call, str) else call for call in made]
    return "CALLS " + json.dumps([dict(zip(("name", "args", "error"), call, strict=False)) for call in listed])


ASSERTIONS = [
    ("equals", 2, "2", "2 "),
    ("equals", {"a": 1}, '{"a":1}', '{"a":1,"b":2}'),
    ("not-equals", {"a": 1}, '{"a":2}', "no JSON"),
    ("contains", "Tea", "Tea!", "tea"),
    ("not-icontains", "Tea", "rice", "TEA"),
    ("contains-any", 'a1, "b,2"', "b,2", "b"),
    ("not-contains-any", ["x", "y"], "z", "y"),
    ("icontains-all", ["x", "y"], "Y X", "x"),
    ("not-contains-all", ["x", "y"], "x", "xy"),
    ("starts-with", "a.b", "a.bc", "axb a.b"),
    ("regex", r"^(?<n>\d+)-\k<n>$", "12-12", "12-12\n"),
    ("regex", r"^\d[\w]$", "1a", "１a"),
    ("not-regex", r"\bid\b", "idea", "订单id号"),
    ("is-json", None, "[1]", "```json\n[1]\n```"),
    ("not-is-json", None, "text", "1"),
    ("is-json", "required: [a]", '{"a":1}', "{}"),
    ("trajectory:tool-used", ["a", "b"], calls("b", "a"), calls("a")),
    ("not-trajectory:tool-used", ["find", "pay"], calls("greet"), calls("pay")),
    ("trajectory:tool-used", {"pattern": "find_*", "max": 1}, calls("find_a"), calls("find_a", "find_b")),
    ("trajectory:tool-sequence", {"steps": ["a", "b"]}, calls("a", "c", "b"), calls("b", "a")),
    ("trajectory:tool-sequence", {"steps": ["a"], "mode": "exact"}, calls("a"), calls("a", "b")),
    ("trajectory:step-count", {"type": "tool", "max": 1}, calls("a"), calls("a", "b")),
    (
        "not-trajectory:tool-args-match",
        {"name": "pay", "args": {"to": {"id": 1}}},
        calls(("pay", {"to": {"id": 2}})),
        calls(("pay", {"to": {"id": 1, "more": 2}})),
    ),
    (
        "trajectory:tool-args-match",
        {"name": "a", "arguments": {"q": {"$any": True}}, "mode": "exact"},
        calls(("a", {"q": {"$any": True}})),
        calls(("a", {"q": 1})),
    ),
]


def test_each_assertion_passes_and_fails_as_in_promptfoo(cli, imported):
    tests = [
        {"vars": {"q": reply}, "assert": [{"type": kind, "value": value}]}
        for kind, value, *replies in ASSERTIONS
        for reply in replies
    ]
    report, _ = imported("config.json", {"prompts": "{{q}}", "tests": tests})
    assert report == {"cases": len(tests), "untranslated": []}
    assert statuses(cli) == ["pass", "fail"] * len(ASSERTIONS)


def test_graded_assertions_and_limits_keep_their_values(imported):
    assertions = [
        {"type": "latency", "threshold": 1500},
        {"type": "cost", "threshold": "0.1"},
        {"type": "llm-rubric", "value": "Names {{q}}", "threshold": 0.9},
        {"type": "factuality", "value": "Paris"},
        {"type": "similar", "value": "Paris", "weight": 0},
    ]
    _, [case] = imported("config.json", {"tests": [{"vars": {"q": "x"}, "assert": assertions}]})
    seconds, cost, rubric, facts, similar = case["expect"]
    assert (seconds, cost) == ({"budget": {"seconds": 1.5}}, {"budget": {"cost": 0.1}})
    assert rubric == {"judge": {"rubric": "Names x", "threshold": 0.9}}
    assert (facts["judge"]["reference"], similar["similar"]["threshold"], similar["soft"]) == ("Paris", 0.75, True)


def test_what_is_not_translated_is_named_and_never_passes_and_nothing_runs(cli, imported, write, monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVATE", "not-for-the-suite")
    write("code.py", "open('ran', 'w')")
    holds = {"type": "contains", "value": "x"}
    assertions = [
        {"type": "python", "value": "file://code.py"},
        {"type": "contains", "value": "file://code.py"},
        {"type": "contains", "value": "file://absent.txt"},
        {"type": "contains", "value": ""},
        {"type": "contains-json"},
        {"type": "regex", "value": r"\p{L}"},
        {"type": "is-json", "value": {"format": "json-pointer"}},
        {"type": "not-contains", "value": "{{ env.PRIVATE }}"},
        {"type": "not-contains", "value": "{{ q.upper() }}"},
        {"type": "not-contains", "value": "{{ q.__class__ }}"},
        {"type": "not-contains", "value": "{{ misspelt }}"},
        {"type": "assert-set", "threshold": 0.5, "assert": [holds]},
        {"$ref": "#/assertionTemplates/absent"},
        holds | {"transform": "output.trim()"},
    ]
    tests = [{"assert": [holds, assertion]} for assertion in assertions]
    tests += [{"assert": [holds], "threshold": 0.5}, {"assert": [holds], "options": {"storeOutputAs": "a"}}]
    tests += [{"assert": [holds], "vars": {"other": "{{ env.PRIVATE }}"}}, "file://code.py:make", "https://a.invalid/t"]
    report, cases = imported("config.json", {"prompts": "{{q}}", "defaultTest": {"vars": {"q": "x"}}, "tests": tests})
    assert [each["case"] for each in report["untranslated"]] == [case["id"] for case in cases]
    assert statuses(cli) == ["unknown"] * len(tests) == ["unknown"] * report["cases"]
    assert "not-for-the-suite" not in str(cases)
    assert not (tmp_path / "ran").exists()


def test_a_config_is_spread_over_its_scenarios_lists_files_and_prompts(imported, write):
    write("prompts.txt", "Say {{word}} in {{tongue}}\n---\n{{word | upper}}\n")
    write("more.csv", "word,__expected\nrice,rice\n")
    write("words/one.txt", "salt\n")
    write("more.yaml", "- {vars: {word: 'file://words/*.txt'}, options: {disableDefaultAsserts: true}}")
    config = """
        prompts: [prompts.txt]
        assertionTemplates: {named: {type: icontains, value: "{{word}}"}}
        defaultTest: {vars: {tongue: Dutch}, assert: [{$ref: "#/assertionTemplates/named"}]}
        tests: [{vars: {word: [tea, milk]}}, "file://more.csv", more.yaml]
        scenarios: [{config: [{vars: {tongue: Thai}}, {vars: {tongue: Lao}}], tests: [{vars: {word: egg}}]}]
    """
    report, cases = imported("config.yaml", config)
    assert (report, len(cases), cases[1]["input"]) == ({"cases": 6, "untranslated": []}, 12, "TEA")
    said = ["tea in Dutch", "milk in Dutch", "rice in Dutch", "salt in Dutch", "egg in Thai", "egg in Lao"]
    assert [case["input"] for case in cases[::2]] == [f"Say {text}" for text in said]
    assert [[next(iter(check)) for check in case["expect"]] for case in cases[4:8:2]] == [
        ["contains", "equals"],
        ["manual"],
    ]


def test_a_prompt_of_messages_gives_history_and_a_function_needs_text(imported):
    tests = [{"vars": {"q": 'a "b"', "who": "Bo"}}]
    chat = json.dumps([{"role": "system", "content": "Help {{who}}"}, {"role": "user", "content": "{{q}}"}])
    _, [case] = imported("config.json", {"prompts": [chat], "tests": tests})
    assert (case["history"], case["input"]) == ([{"role": "system", "content": "Help Bo"}], 'a "b"')
    config = {"prompts": ["p.py:one", "p.py:two"], "tests": tests}
    assert len(imported("config.json", config)[0]["untranslated"]) == 1
    report, [case] = imported("config.json", config, "--text", "q")
    assert (report["untranslated"], case["input"]) == ([], 'a "b"')


def test_a_test_file_finds_its_variables_beside_it_and_a_template_loops_over_a_mapping(imported, write):
    write("sets/tests.yaml", "- vars: prices.yaml")
    write("sets/prices.yaml", "prices: {tea: 2, items: 1.0}")
    prompt = "{% for name, price in prices %}{{loop.index}} {{name}}={{price}};{% endfor %} {{prices.items}}"
    _, [case] = imported("config.json", {"prompts": prompt, "tests": "sets/*tests.yaml"})
    assert case["input"] == "1 tea=2;2 items=1; 1"


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "gbk"), ("\t", "utf-16")])
def test_a_sheet_gives_the_same_imported_and_in_place(cli, imported, write, separator, encoding):
    rows = [
        "body|__expected1|__expected2|__providerOutput|__metadata:topic",
        "订单已经发货了|contains: 发货|not-icontains:sorry||物流",
        "Note: closed|Note: closed|||",
        "你好|starts-with:您好||您好，请讲|",
        "退款|equals:已退款|||",
        "ok|fn:output.length > 1|||",
    ]
    _, cases = imported("tests.csv", "\r\n".join(rows).replace("|", separator).encode(encoding))
    write("direct.tank.yaml", "{agent: 'echo:agent', cases: tests.csv}")
    assert cases[0]["tags"] == ["topic:物流"]
    assert statuses(cli) == statuses(cli, "direct.tank.yaml") == ["pass", "pass", "pass", "fail", "unknown"]


def test_columns_choose_a_sheets_input_and_keep_a_table_ones_own(cli, write):
    write("echo.py", ECHO)
    write("tests.csv", "tongue,body,__expected\nThai,tea,tea\n")
    write("own.csv", "input,expected_output\ngreen tea,tea\n")
    write("mixed.csv", "input,forbidden_keywords,__expected\ntea,tea,tea\n")
    write("a.tank.yaml", "{agent: 'echo:agent', cases: tests.csv, columns: {body: input}}")
    write("b.tank.yaml", "{agent: 'echo:agent', cases: own.csv, columns: {expected_output: expected_answer_contains}}")
    write("c.tank.yaml", "{agent: 'echo:agent', cases: mixed.csv}")
    assert statuses(cli, "a.tank.yaml") == statuses(cli, "b.tank.yaml") == ["pass"]
    assert cli("run", "c.tank.yaml").exit_code != 0


def test_goldens_expect_their_tools_and_never_an_earlier_run(cli, imported, write):
    find = {"name": "find", "inputParameters": {"id": "1"}}
    goldens = [
        {"input": "tea", "expected_output": "tea", "actual_output": "rice", "name": "same", "context": None},
        {"input": calls("other", ("find", {"id": "1"})), "expectedTools": [find], "name": "same"},
        {"input": calls(("find", {"id": "2"})), "expected_tools": [find], "tools_called": [find]},
        {"input": calls("a"), "expected_tools": "a;a"},
        {"input": calls("a"), "expected_tools": []},
        {"input": "tea", "expected_output": "tea", "expected_mood": "glad"},
    ]
    _, cases = imported("goldens.json", goldens)
    write("direct.tank.yaml", "{agent: 'echo:agent', cases: goldens.json}")
    assert [case["id"] for case in cases[:2]] == ["same", "same-2"]
    assert statuses(cli) == statuses(cli, "direct.tank.yaml") == ["pass", "pass", "fail", "fail", "fail", "unknown"]


def test_a_golden_in_place_waits_for_review_where_the_suite_has_no_judge(cli, write):
    write("echo.py", ECHO)
    write("goldens.csv", "input,expected_output,expected_tools,name\ntea,Green tea,,one\n")
    assert cli("run", write("a.tank.yaml", "{agent: 'echo:agent', cases: goldens.csv}")).statuses == {"one": "unknown"}


def test_a_conversational_golden_gets_a_simulated_user(imported):
    turns = json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Refunded"}])
    golden = {"scenario": "Return a pan", "expected_outcome": "A refund", "persona": {"characteristics": "Curt"}}
    _, [case] = imported("goldens.jsonl", golden | {"turns": turns, "context": ["30 days"]})
    assert (case["simulated_user"], case["turns"]) == ({"goal": "Return a pan", "persona": "Curt"}, ["Hi"])
    assert case["expect"][0]["judge"]["reference"] == "30 days"


ONE, TWO = ("a", {"n": 1}), ("a", {"n": 2})
FIRST = {"tool_name": "a", "expected_arguments": {"n": 1}}
EVALUATORS = [
    ({"Equals": {"value": {"a": 1}}}, '{"a": 1}', '{"a": 2}'),
    ({"Contains": {"value": "TEA", "case_sensitive": False}}, "tea", "rice"),
    ({"Contains": {"value": {"a": 1}}}, '{"a": 1, "b": 2}', '{"b": {"a": 1}}'),
    ({"Contains": 1}, "[1, 2]", "[12]"),
    ({"MaxToolCalls": 1}, calls("a"), calls("a", "b")),
    ({"MaxToolCalls": {"max_calls": 1, "include_failed": False}}, calls("a", ("b", {}, "down")), calls("a", "b")),
    ({"ToolCorrectness": ["a", "b"]}, calls("b", ("c", {}, "down"), "a"), calls("a", ("b", {}, "down"))),
    ({"TrajectoryMatch": ["a", "b"]}, calls("a", "b"), calls("a", "c", "b")),
    ({"ArgumentCorrectness": FIRST}, calls(ONE, TWO), calls(TWO, ONE)),
    ({"ArgumentCorrectness": FIRST | {"occurrence": "last"}}, calls(TWO, TWO, ONE), calls(ONE, TWO)),
    ({"ArgumentCorrectness": FIRST | {"occurrence": 1}}, calls(TWO, ONE), calls(ONE, TWO, ONE)),
]


def test_each_evaluator_passes_and_fails_as_in_pydantic_evals(cli, imported):
    cases = [{"inputs": reply, "evaluators": [evaluator]} for evaluator, *replies in EVALUATORS for reply in replies]
    cases += [{"inputs": "a", "expected_output": "b"}, {"inputs": "a", "evaluators": [{"IsInstance": "str"}]}]
    report, _ = imported("dataset.json", {"cases": cases, "evaluators": ["EqualsExpected", {"MaxDuration": "PT1M"}]})
    assert len(report["untranslated"]) == 1
    assert statuses(cli) == ["pass", "fail"] * len(EVALUATORS) + ["fail", "unknown"]


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("config.js", "module.exports = {}", "import_file_kind"),
        ("rows.json", '[{"a": 1}]', "import_tool_unknown"),
        ("rows.json", "[]", "import_no_tests"),
        ("config.yaml", "tests: absent.csv", "no_such_file"),
        ("config.yaml", "tests: [7]", "import_not_mapping"),
        ("loop.yaml", "{a: {$ref: '#/a'}, tests: [{assert: [{$ref: '#/a'}]}]}", "ref_endless"),
    ],
)
def test_a_file_whose_tests_cannot_be_told_is_refused(cli, write, tmp_path, name, content, code):
    assert code in cli("import", write(name, content), "--emit", "out.tank.yaml").codes
    assert not (tmp_path / "out.tank.yaml").exists()


def test_an_edited_suite_is_not_replaced(cli, write):
    suite, tests = write("out.tank.yaml", "cases: []"), write("tests.csv", "q,__expected\na,b\n")
    assert "emit_over_edited_file" in cli("import", tests, "--emit", suite).codes
