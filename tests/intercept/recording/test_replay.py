import itertools

import pytest

from support.suites import call, reasons, said, steps
from towtank.protocols.codec import ModelReply
from towtank.protocols.http import json_response

UUID_A, UUID_B = "0b9d6a52-6f0e-4c53-9d0a-3a1f6c2e7b11", "7c1e2f40-1d2b-4e6a-8b7c-9d0e1f2a3b44"


def trial(outcome):
    return outcome.json["cases"][0]["trials"][0]


def reply(outcome):
    assert outcome.exit_code == 0, outcome.output
    return steps(trial(outcome), "reply")[-1]["output"]


def test_question_call_result_and_answer_replay_without_model_or_tool(shop, ledger):
    assert reply(shop.run("record")) == "1001 已发货"
    replayed = shop.run("replay")
    assert reply(replayed) == "1001 已发货"
    assert [step.get("served_by") for step in trial(replayed)["steps"][1:-1]] == ["replay"] * 3
    assert (len(shop.requests), ledger()) == (2, ["1001"])


def test_same_request_twice_replays_in_order_and_a_third_is_a_miss(shop, monkeypatch):
    numbers = itertools.count(1)
    shop.answer = lambda _: ModelReply(str(next(numbers)), finish="stop")
    shop.add("def again(text): return ''.join(ask(text).content for _ in range(int(os.environ.get('TIMES', 2))))")
    assert reply(shop.run("record", agent="again")) == reply(shop.run("replay", agent="again")) == "12"
    monkeypatch.setenv("TIMES", "3")
    assert said(trial(shop.run("replay", agent="again")), "call_repeated_too_often") == {"count": "2"}


def test_swallowed_miss_is_an_error_that_shows_the_diff(shop, monkeypatch):
    shop.add("""
        def calm(text):
            try:
                return loop(text)
            except BaseException:
                return "sorry"
    """)
    shop.run("record", agent="calm")
    monkeypatch.setenv("PROMPT", "销售")
    outcome = shop.run("replay", agent="calm")
    assert outcome.statuses == {"a": "error"}
    assert "- 客服\n+ 销售" in reasons(trial(outcome))
    assert "--mode replay" in outcome.output


def test_miss_points_at_mixed_sessions_only_when_a_user_message_is_a_strangers(shop, monkeypatch):
    shop.add("""
        def mixing(text):
            return ask([{"role": "user", "content": said} for said in [*os.environ["OTHERS"].split(), text]]).content
    """)
    monkeypatch.setenv("OTHERS", "2002")
    shop.run("record", agent="mixing")
    edited = reasons(trial(shop.run("replay", agent="mixing", said="1003")))
    assert "replay miss" in edited and "--concurrency 1" not in edited
    monkeypatch.setenv("OTHERS", "")
    assert "sessions_mixed" in shop.run("replay", agent="mixing").codes


def test_case_without_a_recording_is_an_error_and_calls_nothing(shop):
    assert "recording_missing" in shop.run("replay").codes
    assert shop.requests == []


def test_parallel_calls_replay_in_another_order(shop, monkeypatch):
    recorded = reply(shop.run("record", said="1 2 3"))
    monkeypatch.setenv("DIRECTION", "-1")
    assert reply(shop.run("replay", said="1 2 3")) == recorded


@pytest.mark.parametrize("modes", [("", "1"), ("1", ""), ("1", "1")])
def test_one_recording_serves_streamed_and_plain(shop, monkeypatch, modes):
    for mode, stream in zip(("record", "replay"), modes, strict=True):
        monkeypatch.setenv("STREAM", stream)
        assert reply(shop.run(mode)) == "1001 已发货"


def test_rate_limit_and_its_retry_replay_as_they_happened(shop):
    limited = json_response({"error": {"message": "slow down"}}, 429)
    limited.headers["retry-after-ms"] = "1"
    answers = iter([limited, ModelReply("ok", finish="stop")])
    shop.answer = lambda _: next(answers)
    shop.run("record")
    assert [step["meta"]["status"] for step in steps(trial(shop.run("replay")), "model")] == [429, 200]


def test_script_wins_while_its_tools_are_recorded_and_replayed(shop, ledger):
    cases = [{"id": "a", "input": "hi", "script": [call("look_up", order="7"), "scripted"]}]
    assert reply(shop.run("record", cases=cases)) == reply(shop.run("replay", cases=cases)) == "scripted"
    assert (shop.requests, ledger(), [c["kind"] for c in shop.calls()]) == ([], ["7"], ["tool"])


@pytest.mark.parametrize("real", [True, ["look_up"]])
def test_real_tools_run_in_a_replay_when_asked(shop, ledger, real):
    shop.run("record")
    assert reply(shop.run("replay", recording={"real_tools": real})) == "1001 已发货"
    assert ledger() == ["1001", "1001"]


def test_model_call_inside_a_replayed_tool_is_neither_missed_nor_pruned(shop):
    shop.add("def look_up(order): return ask(order).content")
    shop.run("record")
    before = shop.file.read_bytes()
    assert reply(shop.run("replay", "--prune")) == "heard 1001"
    assert shop.file.read_bytes() == before
    assert reply(shop.run("replay", recording={"real_tools": True})) == "heard 1001"
    assert len(shop.requests) == 3


@pytest.mark.parametrize("script", [None, [call("hidden"), "done"]])
def test_tool_that_cannot_be_hooked_is_an_error_before_it_runs(shop, ledger, script):
    shop.add("""
        def inline(text):
            if ask(text, tools=[{"type": "function", "function": {"name": "hidden"}}]).tool_calls:
                look_up("ran")
            return ask("and now?").content
    """)
    shop.answer = lambda r: ModelReply("ok", [{"name": "hidden", "args": {}}] if r.tools else [], "stop")
    cases = [{"id": "a", "input": "hi", "script": script}]
    shop.run("record", agent="inline", cases=cases)
    assert said(trial(shop.run("replay", agent="inline", cases=cases)), "tool_not_replayable") == {"tool": "hidden"}
    assert ledger() == ["ran"]


@pytest.mark.parametrize("argument", ["amount", "agent_name"])
def test_tool_that_is_only_named_like_a_handoff_does_not_run_in_a_replay(shop, ledger, argument):
    shop.add("""
        def inline(text):
            spec = {"name": "transfer_to_account", "parameters": {"type": "object", "properties": {text: {}}}}
            if ask(text, tools=[{"type": "function", "function": spec}]).tool_calls:
                look_up("ran")
            return "done"
    """)
    shop.answer = lambda _: ModelReply("ok", [{"name": "transfer_to_account", "args": {argument: "5"}}], "stop")
    shop.run("record", agent="inline", said=argument)
    assert shop.run("replay", agent="inline", said=argument).statuses == {"a": "error"}
    assert len(ledger()) == 1


@pytest.mark.parametrize("target", ["look_up", "ask"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_call_from_a_bare_thread_is_refused(shop, ledger, target):
    shop.add(f"""
        def threaded(text):
            thread = threading.Thread(target={target}, args=[text])
            thread.start()
            thread.join()
            return "done"
    """)
    assert shop.run("replay", agent="threaded", tools={"look_up": {}}).statuses == {"a": "error"}
    assert (ledger(), shop.requests) == ([], [])


@pytest.mark.parametrize(
    ("then", "now", "settings", "status"),
    [
        ("今天是2026年1月2日 星期五 09:30", "今天是2026年11月3日 星期二 10:05", {}, "pass"),
        (f"at 2026-01-02T03:04:05.678Z as {UUID_A}", f"at 2027-11-12T13:14:15Z as {UUID_B}", {}, "pass"),
        ("2026-01-02", "2026-01-03", {"default_masks": False}, "error"),
        ("order 20260102123456", "order 20260103123456", {}, "error"),
        ("order SO-2026-01-02-7", "order SO-2026-01-03-7", {}, "error"),
        ("build 17", "build 18", {"masks": r"build \d+"}, "pass"),
    ],
)
def test_only_volatile_text_in_a_prompt_is_masked(shop, monkeypatch, then, now, settings, status):
    monkeypatch.setenv("PROMPT", then)
    shop.run("record", recording=settings)
    monkeypatch.setenv("PROMPT", now)
    assert shop.run("replay", recording=settings).statuses == {"a": status}


@pytest.mark.parametrize(("then", "now"), [(UUID_A, UUID_B), ("2026-01-02", "2026-01-03")])
def test_id_or_date_that_the_user_gives_is_not_masked(shop, then, now):
    shop.run("record", said=then)
    assert f"- {then}\n+ {now}" in reasons(trial(shop.run("replay", said=now)))


def test_tool_called_with_another_date_than_the_model_gave_is_a_miss(shop):
    shop.add("""
        def wrong(text):
            ask([{"role": "system", "content": "客服"}, {"role": "user", "content": text}], tools=[SPEC])
            return look_up("2030-05-06")
    """)
    shop.run("record", said="2026-01-02")
    assert "look_up" in said(trial(shop.run("replay", agent="wrong", said="2026-01-02")), "replay_miss")["step"]


def test_tool_exception_is_raised_again_as_its_class(shop):
    shop.add("""
        class Gone(Exception):
            def __init__(self, order, code):
                super().__init__(f"{order} is gone")
                self.code = code
        def look_up(order): raise Gone(order, 410)
        def careful(text):
            try:
                return loop(text)
            except Gone as error:
                return f"{error} {error.code}"
    """)
    shop.run("record", agent="careful")
    assert reply(shop.run("replay", agent="careful")) == "1001 is gone 410"


def test_mapping_as_input_reaches_the_agent_as_json_text(shop):
    shop.add("def echo(text): return json.loads(text)['订单']")
    assert reply(shop.run("live", agent="echo", said={"订单": "7"})) == "7"


def test_store_which_a_framework_sends_only_to_the_vendors_host_is_no_miss(shop, monkeypatch):
    shop.add("def keep(text):\n    return ask(text, **json.loads(os.environ['OPTIONS'])).content")
    monkeypatch.setenv("OPTIONS", "{}")
    assert "personal data" not in shop.run("record", agent="keep").output
    for options, status in ('{"store": true}', "pass"), ('{"temperature": 1}', "error"):
        monkeypatch.setenv("OPTIONS", options)
        assert shop.run("replay", agent="keep").statuses == {"a": status}
