import json

import pytest

from support.shadowing import request, write_store


def row(number, **fields):
    calls = [{"name": "reserve", "args": {}, "result": "logged"}]
    return {**request(number), "reply": "有货", "tool_calls": calls, **fields}


@pytest.fixture
def log(write):
    def save(rows, name="log.jsonl"):
        return write(name, "".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in rows))

    return save


@pytest.fixture
def shadow(cli):
    return lambda *args: cli("shadow", *args, "--json", "out.json")


def worse(outcome):
    return {(s["field"], s["value"]) for s in outcome.json["comparison"]["segments"] if s["direction"] == "worse"}


@pytest.mark.parametrize("baseline", [(), ("--baseline", "store:live"), ("--baseline", "log.jsonl")])
def test_regression_in_one_category_is_named_and_nothing_is_written(shadow, write, log, tmp_path, baseline):
    outcome = shadow(write_store(write), log(map(row, range(80))), *baseline)
    assert (outcome.exit_code, worse(outcome)) == (1, {("category", "家电")})
    assert "WORSE in category=家电" in outcome.output
    assert outcome.json["statuses"] == {"pass": 60, "fail": 20, "error": 0, "unknown": 0}
    assert not (tmp_path / "reserved.txt").exists()


def test_sound_candidate_passes_on_logged_results_and_a_broken_line_is_counted(shadow, write, log):
    suite = write_store(write, "live", "rules: []\n").read_text().replace("有货", "有货 logged")
    rows = [row(n, reply="有货 logged") for n in range(20)]
    outcome = shadow(write("store.tank.yaml", suite.replace("rules: []\n", "")), log([*rows[:2], "{oops", *rows[2:]]))
    assert outcome.exit_code == 0, outcome.output
    assert (outcome.json["requests"]["shadowed"], outcome.json["requests"]["unreadable"]) == (20, 1)
    assert "log.jsonl:3" in outcome.output


def test_suite_with_only_an_agent_passes_each_answer_and_fails_a_crash(shadow, write, log):
    write("bot.py", "def agent(text):\n    return str(1 / int(text))\n")
    outcome = shadow(write("bare.tank.yaml", "agent: bot:agent\n"), log([{"input": "1"}, {"input": "0"}]))
    assert outcome.json["statuses"] == {"pass": 1, "fail": 1, "error": 0, "unknown": 0}


def test_failure_that_production_shares_is_no_regression(shadow, write, log):
    rows = [row(n, reply="抱歉") if request(n)["category"] == "家电" else row(n) for n in range(40)]
    outcome = shadow(write_store(write), log(rows))
    assert (outcome.exit_code, outcome.json["statuses"]["fail"]) == (0, 10)


@pytest.mark.parametrize("fields", [{}, {"latency": 1}])
def test_failures_count_where_the_log_does_not_show_success(shadow, write, log, fields):
    outcome = shadow(write_store(write), log(request(n) | fields for n in range(40)))
    assert (outcome.exit_code, outcome.json["objections"][-1]) == (1, "10 requests failed")


def test_too_few_requests_are_no_pass(shadow, write, log):
    outcome = shadow(write_store(write, "live"), log([row(0)]))
    assert (outcome.exit_code, outcome.json["objections"]) == (1, ["too little could be compared"])


def test_rule_applies_to_each_request(shadow, write, log):
    suite = write_store(write, "live", "rules: [{name: no-holds, never: {tool: reserve}}]\n")
    outcome = shadow(suite, log([request(0)]))
    assert outcome.json["statuses"]["fail"] == 1, outcome.output


def test_sample_is_the_same_each_time_and_grows_by_adding(shadow, write, log):
    suite, path = write_store(write), log({"input": f"家电 {n}", "user": n // 2} for n in range(100))
    small, again, large = (
        {failure["input"] for failure in shadow(suite, path, "--sample", share).json["failures"]}
        for share in (0.2, 0.2, 0.6)
    )
    assert small == again < large
    assert 8 <= len(small) <= 36
    assert all(f"家电 {int(text.split()[1]) ^ 1}" in small for text in small)


def test_emitted_failure_is_redacted_fails_again_and_passes_once_mended(shadow, cli, write, log, tmp_path):
    said = "家电 送到 13812345678 会员 VIP-7731"
    history = [{"role": "user", "content": "我是 li@example.com"}, {"role": "assistant", "content": "您好"}]
    rows = [row(0, input=said, history=history)] * 2
    outcome = shadow(write_store(write), log(rows), "--emit", "found.tank.yaml", "--redact", r"VIP-\d+")
    everything = (tmp_path / "found.tank.yaml").read_text() + outcome.output + str(outcome.json)
    assert not [secret for secret in ("13812345678", "li@example.com", "VIP-7731") if secret in everything]
    assert list(cli("run", "found.tank.yaml").statuses.values()) == ["fail"]
    write("found.tank.yaml", (tmp_path / "found.tank.yaml").read_text().replace("store:candidate", "store:live"))
    assert cli("run", "found.tank.yaml").exit_code == 0
    assert not (tmp_path / "reserved.txt").exists()


def test_conversation_is_replayed_turn_by_turn(shadow, write, log):
    talk = [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 2, ["图书", "有货", "家电", "有货"], strict=True)
    ]
    outcome = shadow(write_store(write), log([{"messages": talk}]))
    assert [failure["input"] for failure in outcome.json["failures"]] == ["家电"]


def test_logged_arms_are_compared_without_an_agent(shadow, log):
    rows = [row(n, exp="AB"[n // 100], success=n < 100 or n % 4 != 1) for n in range(200)]
    outcome = shadow(log(rows), "--arm", "exp", "--segment", "category")
    assert (outcome.exit_code, [segment["value"] for segment in outcome.json["segments"]]) == (1, ["家电"])


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ("", "shadow_needs_one_source"),
        ("log.jsonl --port 0", "shadow_needs_one_source"),
        ("nothing.jsonl", "log_missing"),
        ("log.jsonl --sample 5", "bad_sample_share"),
        ("log.jsonl --queue 5", "mirror_flag"),
        ("log.jsonl --arms A B", "arms_need_arm"),
        ("log.jsonl --json log.jsonl", "output_taken"),
        ("log.jsonl --baseline old.jsonl", "shadow_baseline_missing"),
        ("log.jsonl --arm exp", "arm_given_suite"),
        ("log.jsonl --arm exp --sandboxed", "flag_needs_candidate"),
        ("--port 0 --host 0.0.0.0", "mirror_needs_token"),
        ("--port 0 --text $.[", "bad_path"),
    ],
)
def test_bad_usage_exits_2_with_its_cause(cli, write, log, args, code):
    log([row(0)])
    outcome = cli("shadow", write_store(write), *args.split())
    assert outcome.exit_code == 2
    assert code in outcome.codes


@pytest.mark.parametrize("args", ["log.jsonl --sample 0.0000001", "--port 0 --duration 0.05"])
def test_shadow_of_no_request_exits_2(cli, write, log, args):
    log([row(0)])
    outcome = cli("shadow", write_store(write), *args.split(), "--json", "shadow.json")
    assert (outcome.exit_code, outcome.json["objections"]) == (2, ["no request was shadowed"])


@pytest.mark.parametrize(("arms", "status"), [("AB" * 20, 0), ("AB", 1)], ids=["enough", "too few"])
def test_logged_arms_pass_only_with_enough_evidence(cli, log, arms, status):
    log([row(number, exp=arm) for number, arm in enumerate(arms)])
    assert cli("shadow", "log.jsonl", "--arm", "exp").exit_code == status


def test_failure_is_not_excused_by_the_logged_successes_of_other_requests(shadow, write, log):
    rows = [request(n) if request(n)["category"] == "家电" else row(n) for n in range(40)]
    outcome = shadow(write_store(write), log(rows))
    assert (outcome.exit_code, outcome.json["objections"]) == (1, ["10 requests failed"])


@pytest.mark.parametrize(
    "args", ["store.tank.yaml log.jsonl", "store.tank.yaml a.jsonl --baseline log.jsonl", "log.jsonl --arm exp"]
)
def test_broken_line_is_quoted_without_personal_data(shadow, write, log, args):
    write_store(write)
    log([row(0)], "a.jsonl")
    log([row(0, exp="A"), row(1, exp="B"), '"li@corp.cn 13812345678 VIP-7731"'])
    outcome = shadow(*args.split(), "--redact", r"VIP-\d+")
    everything = outcome.output + str(outcome.json)
    assert "log.jsonl:3" in outcome.output
    assert not [secret for secret in ("li@corp.cn", "13812345678", "VIP-7731") if secret in everything]


@pytest.mark.parametrize("secret", ["zhang.san@corp.cn", "6222 0212 3456 7894"])
def test_personal_data_that_a_reason_cuts_short_is_not_shown(shadow, write, log, tmp_path, secret):
    write("bot.py", "def agent(text):\n    return text\n")
    suite = write("echo.tank.yaml", "agent: bot:agent\nexpect: [contains: 有货]\n")
    rows = [{"input": "长" * length + secret + "长" * 40} for length in range(370, 400)]
    outcome = shadow(suite, log(rows), "--emit", "found.tank.yaml")
    assert any("…" in failure["reason"] for failure in outcome.json["failures"])
    assert secret[:9] not in outcome.output + str(outcome.json) + (tmp_path / "found.tank.yaml").read_text()


def test_failure_with_half_of_a_character_is_emitted(shadow, cli, write, log):
    assert shadow(write_store(write), log([{"input": "家电\ud83d"}]), "--emit", "found.tank.yaml").exit_code == 1
    assert list(cli("run", "found.tank.yaml").statuses.values()) == ["fail"]


@pytest.mark.parametrize("args", ["store.tank.yaml log.jsonl ./log.jsonl", "log.jsonl ./log.jsonl --arm exp"])
def test_log_that_is_named_twice_is_refused_since_it_would_double_the_evidence(shadow, write, log, args):
    write_store(write)
    log([row(0, exp="A"), row(1, exp="B")])
    outcome = shadow(*args.split())
    assert (outcome.exit_code, outcome.refusal.code) == (2, "log_named_twice")


@pytest.mark.parametrize("flags", [(), ("--segment", "category")])
def test_segment_that_a_redact_pattern_matches_is_not_shown(shadow, log, flags):
    rows = [row(n, exp="AB"[n // 100], success=n < 100 or n % 4 != 1) for n in range(200)]
    outcome = shadow(log(rows), "--arm", "exp", "--redact", "家.", *flags)
    assert outcome.exit_code == 1 and "家电" not in outcome.output + str(outcome.json)
