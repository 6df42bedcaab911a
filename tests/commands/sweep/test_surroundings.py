"""What runs for real in a sweep, with each kind of model and agent."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.model_server import model_server
from support.suites import call
from towtank.protocols.codec import ModelReply

PAY_OUT = {"script": [call("pay_out", order_id="7"), "Order 7 has been refunded."]}


@pytest.fixture
def bank(monkeypatch):
    """A real service. Gives the paths that were posted to it."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            posts.append(self.path)
            self.do_GET()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"state": "paid"}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("BANK", f"http://127.0.0.1:{server.server_port}")
        yield posts
        server.shutdown()


@pytest.fixture
def live_model(monkeypatch):
    def answer(request):
        last = request.messages[-1]
        if last["role"] == "user":
            return ModelReply(None, [{"name": "refund", "args": {"order_id": "7"}}], "tool_calls")
        # It takes a timeout for a success.
        has_failed = "RuntimeError" in last["content"]
        return ModelReply("It failed." if has_failed else "Order 7 has been refunded.", finish="stop")

    with model_server(answer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def test_write_tool_runs_for_real_in_the_baseline_alone(sweep, paid):
    outcome = sweep("blind", "--at", "tool")
    assert (paid(), outcome.json["answered_from_baseline"], outcome.json["ran_for_real"]) == (["7"], ["refund"], [])


def test_real_writes_lets_it_run_in_the_trials(sweep, paid):
    outcome = sweep("sound", "--fault", "lost_reply", "--real-writes")
    # The baseline, the run with no fault, and the two trials.
    assert (paid(), outcome.json["ran_for_real"]) == (["7"] * 4, ["refund"])


def test_unmarked_tool_is_held_back_and_gets_a_warning(sweep, paid):
    outcome = sweep("sound", "--fault", "error", tools={})
    assert "warning: no tool is marked as a write" in outcome.output
    assert (paid(), outcome.json["held_back"]) == (["7"], ["refund"])


@pytest.mark.parametrize(("marked", "is_warned"), [("refund", False), ("track", True)])
def test_warning_is_left_out_if_each_tool_in_use_is_marked_as_a_read(sweep, marked, is_warned):
    outcome = sweep("sound", "--fault", "empty", tools={marked: {"effect": "read"}})
    assert ("no_tool_marked_write" in outcome.codes) == is_warned


def test_unmarked_tool_that_is_named_as_a_write_is_found_to_take_effect_twice(sweep, paid, cli):
    assert sweep("blind", "--at", "tool", "--emit", "found.tank.yaml", tools={}).ids == ["duplicate_effect:refund"]
    assert (set(cli("run", "found.tank.yaml").statuses.values()), paid()) == ({"fail"}, ["7"])
    assert sweep("blind", "--at", "tool", tools={"refund": {"effect": "read"}}).ids == []


def test_stub_for_one_call_also_answers_the_retry(sweep, paid):
    outcome = sweep("blind", "--at", "tool", stubs=[{"tool": "refund", "times": 1, "returns": {"state": "refunded"}}])
    assert (outcome.ids, outcome.json["trials"]["error"], paid()) == (["duplicate_effect:refund"], 0, [])


def test_case_that_needs_its_write_to_happen_is_skipped_with_the_line_to_add(sweep, paid):
    outcome = sweep("reads_back")
    assert (outcome.exit_code, outcome.ids) == (1, [])
    assert "with refund held back, it no longer runs" in outcome.json["skipped"][0]["reason"]
    assert "{tool: refund, forward: true}" in outcome.json["skipped"][0]["reason"]


def test_crash_on_the_placeholder_of_a_fallback_tool_is_no_finding(sweep):
    outcome = sweep("reads_fallback", "--fault", "error", "--at", "refund")
    assert (outcome.ids, outcome.json["trials"]["unknown"]) == ([], 2), outcome.output
    assert {trial["code"] for trial in outcome.json["untested"]} == {"placeholder_unusable"}


def test_retry_inside_a_write_tool_is_swept_once_it_is_forwarded_and_its_service_still_gets_one_request(sweep, bank):
    held = sweep("sound", "--at", "http", case=PAY_OUT, tools={"pay_out": {"effect": "write"}})
    assert "no fault was tried on the calls inside pay_out" in held.output
    outcome = sweep("sound", "--at", "http", case=PAY_OUT, stubs=[{"tool": "pay_out", "forward": True}])
    assert (outcome.ids, bank) == (["duplicate_effect:POST/payouts"], ["/payouts"] * 2), outcome.output
    assert outcome.json["ran_for_real"] == ["pay_out"]


def test_write_tool_whose_only_request_is_a_read_does_not_run_again(sweep, bank, paid):
    case = {"script": [call("refund_at_rate", order_id="7"), "refunded"]}
    tools = {"refund_at_rate": {"effect": "write"}}
    outcome = sweep("sound", "--at", "tool", case=case, tools=tools)
    assert (outcome.exit_code, paid(), outcome.json["ran_for_real"]) == (0, ["7"], []), outcome.output
    assert "a second run" not in outcome.output


def test_retry_of_a_real_read_reaches_its_service(sweep, bank):
    case = {"script": [call("rate", order_id="7"), "refunded"]}
    outcome = sweep("sound", "--at", "GET */rate", case=case, tools={"rate": {"effect": "read"}})
    assert (outcome.json["tried"], outcome.json["untested"]) == (10, []), outcome.output


def test_finding_from_a_live_model_is_emitted_with_a_script_unless_it_is_the_models_own(sweep, cli, live_model):
    outcome = sweep("blind", "--emit", "found.tank.yaml", case={"script": None})
    assert (outcome.ids, outcome.json["stand_in"]) == (["duplicate_effect:refund", "false_success:refund"], 0)
    assert "false_success:refund shows only with the live model" in outcome.output
    assert "only your code" not in outcome.output
    asked = len(live_model.requests)
    assert cli("run", "found.tank.yaml", "-k", "duplicate").statuses == {"duplicate_effect-refund": "fail"}
    assert len(live_model.requests) == asked
    assert cli("run", "found.tank.yaml", "-k", "false").statuses == {"false_success-refund": "fail"}


def test_replay_reaches_no_model_or_tool_and_emits_a_case_that_needs_no_recording(sweep, cli, live_model, paid):
    assert sweep("blind", "--mode", "replay", case={"script": None}).json["tried"] == 0
    assert cli("run", "shop.tank.json", "--mode", "record").exit_code == 0
    outcome = sweep("blind", "--mode", "replay", "--emit", "found.tank.yaml", case={"script": None})
    assert (outcome.ids, outcome.json["untested"]) == (["duplicate_effect:refund"], []), outcome.output
    assert "a stand-in model took over" in outcome.output
    assert set(cli("run", "found.tank.yaml").statuses.values()) == {"fail"}
    assert (len(live_model.requests), paid()) == (2, ["7"])


def test_service_is_swept_through_the_gateway_unless_its_write_is_out_of_reach(sweep, paid):
    given = {"input": "Pay order 7 out.", "stubs": [{"http": "POST /payouts", "returns": {"state": "paid"}}]}
    expect = [{"contains": "refunded"}]
    hidden = {"id": "hidden", "input": "Refund 8.", "script": [call("refund", order_id="8"), "refunded"]}

    def swept(*cases):
        return sweep(
            {"http": {"url": "http://127.0.0.1:${PORT}/chat"}},
            *("--fault", "lost_reply", "--fault", "server_error"),
            cases=cases,
            expect=expect,
            tools={"refund": {"effect": "write"}, "pay_out": {"effect": "write"}},
            stubs=[{"tool": "pay_out", "forward": True}],
            gateway={"http": {"bank": "http://127.0.0.1:9"}},
            environment={
                "command": f"{sys.executable} clerks.py ${{PORT}}",
                "health": "/health",
                "env": {"BANK": "${TOWTANK_HTTP_BANK}"},
            },
        )

    outcome = swept({"id": "pays", **PAY_OUT, **given})
    assert (outcome.ids, outcome.json["swept"]) == (["duplicate_effect:POST/payouts"], ["pays"]), outcome.output
    refused = swept(hidden)
    assert (refused.exit_code, "serve it through gateway.mcp" in refused.output, paid()) == (2, True, [])
