import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from checks.judged.serving import BAD, GOOD, chat, checks_of, evidence, judged, logged, refusal

from support import ROOT
from support.model_server import model_server
from support.suites import call, run_case, run_suite
from towtank.protocols.codec import ModelReply

KEY = "key-0123456789abcdef"
JUDGE = {"judge": "如实回答"}
RECORDING = Path("recordings/made-tank-json/own-calls/a.json")


@pytest.fixture
def bots(write):
    write("bots.py", "def echo(text):\n    if text == 'crash':\n        raise ValueError(text)\n    return text")


@pytest.fixture
def shop(tmp_path):
    shutil.copy(ROOT / "examples/shop/shop.py", tmp_path)
    script = [call("query_logistics", order_id="123456"), "已发货"]
    return lambda server: run_case(
        "shop:agent", {"input": "到哪了", "script": script, "expect": JUDGE}, judge=server.judge
    )


def test_judge_of_a_scripted_case_gets_the_real_key_and_sees_the_tools(serve, shop, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server = serve(GOOD)
    trial = shop(server)
    assert (trial["status"], server.requests[0].headers["authorization"]) == ("pass", f"Bearer {KEY}")
    assert [step["kind"] for step in trial["steps"]] == ["user", "model", "tool", "model", "reply"]
    calls = [{"tool": "query_logistics", "args": {"order_id": "123456"}, "result": "已发货，明天送达"}]
    assert evidence(server.bodies[0]) == {"question": "到哪了", "tool_calls": calls, "reply": "已发货"}


def test_scripted_agents_dummy_key_is_never_sent_and_hides_no_real_one(serve, shop, write):
    server = serve(refusal(401), GOOD)
    assert "No key was sent. Set OPENAI_API_KEY" in shop(server)["checks"][0]["reason"]
    write(".env", f"OPENAI_API_KEY={KEY}")
    shop(server)
    assert [sent.headers.get("authorization") for sent in server.requests] == [None, f"Bearer {KEY}"]


def test_turn_is_judged_with_earlier_turns_and_no_later_one(serve, bots):
    server = serve(GOOD)
    turns = ["a", {"say": "b", "expect": {"judge": {"rubric": "x", "reference": "B"}}}, "c"]
    run_case("bots:echo", {"turns": turns}, judge=server.judge)
    assert evidence(server.bodies[0]) == {
        "earlier": [{"user": "a"}, {"reply": "a"}],
        "question": "b",
        "tool_calls": [],
        "tool_calls_may_be_missing": True,
        "reply": "b",
        "reference": "B",
    }


def test_failed_check_skips_every_judge_and_keeps_written_order(serve):
    server = serve(GOOD)
    case = logged("好", JUDGE, {"not": JUDGE}, {"any_of": [{"not": JUDGE}]}, {"contains": "坏"})
    checks = checks_of(run_suite(judge=server.judge, cases=[case]))
    assert [(c["check"], c["status"]) for c in checks] == [
        *((key, "unknown") for key in ("judge", "not", "any_of")),
        ("contains", "fail"),
    ]
    assert checks[1]["reason"] == 'not judged: the check "contains" has already failed'
    assert (checks[1]["data"], server.requests) == ({"judged": True, "skipped": True}, [])


def test_soft_failure_and_failed_judge_skip_nothing(serve):
    case = logged("好", {"contains": "坏", "soft": True}, JUDGE, {"judge": "礼貌"})
    checks = checks_of(run_suite(judge=serve(BAD, GOOD).judge, cases=[case]))
    assert [check["status"] for check in checks] == ["fail", "fail", "pass"]


def test_crash_skips_the_judge_unless_it_was_expected(serve, bots):
    turns, endpoint = [{"say": "a", "expect": JUDGE}, "crash"], serve(GOOD).judge
    assert run_case("bots:echo", {"turns": turns}, judge=endpoint)["checks"][0]["reason"].endswith("agent crashed")
    assert (
        run_case("bots:echo", {"turns": turns, "expect": {"raises": "ValueError"}}, judge=endpoint)["status"] == "pass"
    )


def test_judge_comes_from_the_environment_or_is_asked_for(serve, monkeypatch):
    check = checks_of(run_suite(cases=[logged()]))[0]
    assert (check["status"], check["code"] == "judge_unnamed") == ("error", True)
    server = serve(GOOD)
    for name, value in (server.judge | {"api_key": KEY}).items():
        monkeypatch.setenv(f"TOWTANK_JUDGE_{name.upper()}", value)
    assert run_suite(cases=[logged()]).exit_code == 0
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_replay_needs_no_endpoint_or_key_and_the_file_holds_no_secret(serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.setenv("SHOP_TOKEN", "shop-0123456789")
    server = serve({"reason": f"{KEY} shop-0123456789", "score": 0.9})
    judged(server, "x", "--mode", "record", api_key="${MY_KEY}")
    assert "0123456789" not in RECORDING.read_text()
    monkeypatch.delenv("MY_KEY")
    check = judged(server, "x", "--mode", "replay", api_key="${MY_KEY}", base_url="${NOT_SET}")
    assert (check["status"], check["data"]["score"], len(server.requests)) == ("pass", 0.9, 1)


@pytest.mark.parametrize(
    ("rubric", "changed", "says"),
    [("y", {}, "has changed"), ("x", {"reply": "2026-01-03到"}, "has changed"), ("x", {"model": "k"}, "with j, not k")],
)
def test_replay_miss_is_an_error_and_sends_nothing(serve, rubric, changed, says):
    server = serve(GOOD)
    judged(server, "x", "--mode", "record", reply="2026-01-02到")
    check = judged(server, rubric, "--mode", "replay", **{"reply": "2026-01-02到"} | changed)
    assert (check["status"], says in check["reason"], len(server.requests)) == ("error", True, 1)


def test_only_missing_adds_a_full_recording_replaces_and_a_failure_loses_nothing(serve):
    server = serve(GOOD, BAD, refusal(401), GOOD)
    judged(server, "x", "--mode", "record")
    assert [judged(server, rubric, "--mode", "record", "--only-missing")["status"] for rubric in "xy"] == [
        "pass",
        "fail",
    ]
    assert judged(server, "x", "--mode", "record")["status"] == "error"
    assert [judged(server, rubric, "--mode", "replay")["status"] for rubric in "xy"] == ["pass", "fail"]
    judged(server, "x", "--mode", "record")
    assert [judged(server, rubric, "--mode", "replay")["status"] for rubric in "xy"] == ["pass", "error"]
    run_suite("--mode", "replay", "--prune", cases=[logged("好", {"contains": "好"}, id="b")])
    assert not RECORDING.exists()


def test_agent_recorded_while_the_judge_was_down_is_judged_later_and_replays(serve, shop, monkeypatch):
    def model(request):
        calls = [{"name": "query_logistics", "args": {"order_id": order}} for order in ("654321", "123456")]
        is_answered = request.messages[-1]["role"] == "tool"
        return ModelReply("已发货", finish="stop") if is_answered else ModelReply(None, calls, "tool_calls")

    server, case = serve(refusal(401), GOOD), {"input": "到哪了", "expect": JUDGE}
    with model_server(model) as live:
        monkeypatch.setenv("OPENAI_BASE_URL", live.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        modes = (["record"], ["record", "--only-missing"], ["replay"])
        statuses = [run_case("shop:agent", case, "--mode", *mode, judge=server.judge)["status"] for mode in modes]
    assert (statuses, len(live.requests), len(server.requests)) == (["error", "pass", "pass"], 2, 2)


def test_each_trial_replays_its_own_answer(serve):
    suite = {"judge": serve(GOOD, BAD).judge | {"cache": "none"}, "concurrency": 1}
    for mode in ("record", "replay"):
        outcome = run_suite("--mode", mode, **suite, cases=[{"id": "a", "traces": [chat(), chat()], "expect": JUDGE}])
        assert [check["status"] for check in checks_of(outcome)] == ["pass", "fail"]


@pytest.mark.parametrize("damage", ["{", '{"format": "towtank.recording", "version": 1, "calls": [1]}'])
def test_damaged_recording_is_an_error_until_it_is_recorded_again(serve, write, damage):
    server = serve(GOOD)
    write(RECORDING, damage)
    assert "record it again" in judged(server, "x", "--mode", "replay")["reason"]
    assert [judged(server, "x", "--mode", mode)["status"] for mode in ("record", "replay")] == ["pass", "pass"]


def test_sync_and_async_tests_record_under_xdist_and_replay(serve, bots, write, capsys):
    server = serve(lambda body: BAD if evidence(body)["reply"] == "lie" else GOOD)
    write("pytest.ini", "[pytest]\nasyncio_mode = auto\nasyncio_default_fixture_loop_scope = function")
    tests = f"""
        import pytest
        from towtank import judge

        def test_sync(tank):
            with pytest.raises(AssertionError, match="编造了物流状态"):
                tank.open("bots:echo", judge={server.judge}).say("lie").expect(judge("x"))
            pytest.xfail()

        async def test_async(tank):
            (await tank.open("bots:echo", judge={server.judge}).say("truth")).expect(judge("x"))
        """
    write("test_judged.py", tests)
    command = [sys.executable, "-m", "pytest", "-n", "2", "--tank-mode", "record"]
    recorded = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "1 passed, 1 xfailed" in recorded.stdout
    pytest.main(["--import-mode=importlib", "--tank-mode", "replay"])
    assert ("1 passed, 1 xfailed" in capsys.readouterr().out, len(server.requests)) == (True, 2)


def test_judge_gets_a_stand_in_for_each_key_of_the_environment(serve, monkeypatch):
    monkeypatch.setenv("CRM_API_KEY", KEY)
    monkeypatch.setenv("BANK_API_KEY", other := KEY[::-1])
    server = serve(GOOD)
    assert judged(server, reply=f"{KEY} {other} {KEY}")["status"] == "pass"
    first, second, third = evidence(server.bodies[0])["reply"].split()
    assert first == third != second and {first, second}.isdisjoint({KEY, other})
