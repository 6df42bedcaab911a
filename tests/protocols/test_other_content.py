"""What a model's reply holds besides text and calls of the agent's functions."""

import json

import pytest

from support.model_server import model_server
from support.suites import reasons, run_case, statuses, steps
from towtank.intercept.recording.exchanges import as_asked, read_outcome, written_response
from towtank.protocols.apis.openai_chat.codec import ChatCodec
from towtank.protocols.apis.openai_responses.codec import ResponsesCodec
from towtank.protocols.codec import ModelRequest
from towtank.protocols.http import json_response
from towtank.protocols.sse import event, stream_response

AGENTS = """
import json
import os

from anthropic import Anthropic
from google import genai
from openai import OpenAI


def responses(text):
    with OpenAI(api_key="k") as client:
        return client.responses.create(model="m", input=text).output_text


def messages(text):
    with Anthropic(api_key="k") as client:
        return client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": text}]).id


def gemini(text):
    with genai.Client(api_key="k") as client:
        return client.models.generate_content(model="m", contents=text).text


class Refund:
    def call(self, params, **kwargs):
        return "refunded"


def wrapping(text):
    return Refund().call(json.dumps({"order_id": "7"}), messages=[{"role": "user", "content": text}])


def refund(request):
    return "refunded"


def wrapping_otherwise(text):
    return refund(json.dumps({"order_id": "7"}))


class Reply:
    text = "never said"


def opaque(text):
    return Reply()


def whole_conversation(text):
    call = {"name": "track", "args": {}}
    return {"reply": "好", "tool_calls": [call], "messages": [{"tool_calls": [call]}], "sources": ["手册"]}
"""
ARGS = {"order_id": "7"}


@pytest.fixture
def run(write, monkeypatch):
    write("desk.py", AGENTS)

    def against(agent, body, expect):
        with model_server(lambda _: json_response(body)) as server:
            for name, value in server.environment.items():
                monkeypatch.setenv(name, value)
            return run_case(f"desk:{agent}", {"input": "退款", "expect": expect})

    return against


def mcp_call(**outcome):
    item = {"type": "mcp_call", "id": "c", "name": "refund", "arguments": json.dumps(ARGS), "server_label": "s"}
    return {"status": "completed", "output": [item | outcome]}


def mcp_blocks(is_error):
    use = {"type": "mcp_tool_use", "id": "c", "name": "refund", "input": ARGS, "server_name": "s"}
    result = {"type": "mcp_tool_result", "tool_use_id": "c", "is_error": is_error, "content": "x"}
    return {"id": "m", "content": [use, result], "stop_reason": "end_turn"}


@pytest.mark.parametrize(
    ("agent", "body", "failed", "status"),
    [
        ("responses", mcp_call(output="done"), False, "pass"),
        ("responses", mcp_call(error="down"), True, "pass"),
        ("responses", mcp_call(), False, "unknown"),
        ("messages", mcp_blocks(False), False, "pass"),
        ("messages", mcp_blocks(True), True, "pass"),
    ],
)
def test_hosted_mcp_call_is_a_tool_call_with_its_outcome(run, agent, body, failed, status):
    checks = [{"not_called": {"tool": "refund", "args": ARGS}}, {"called": {"tool": "refund", "failed": failed}}]
    trial = run(agent, body, checks)
    assert statuses(trial) == ["fail", status], reasons(trial)


def test_code_that_gemini_ran_is_a_tool_call(run):
    code = {"executableCode": {"language": "PYTHON", "code": "print(2)"}}
    parts = [code, {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2"}}, {"text": "2"}]
    body = {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}
    trial = run("gemini", body, [{"called": {"tool": "code_execution", "result": "2"}}, {"equals": "2"}])
    assert statuses(trial) == ["pass", "pass"], reasons(trial)


def test_shell_call_that_the_client_may_have_run_is_unknown(run):
    body = {"status": "completed", "output": [{"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}}]}
    trial = run("responses", body, [{"not_called": "shell"}, {"not_contains": "ls"}])
    assert statuses(trial) == ["unknown", "pass"]
    assert "shell may have been called" in reasons(trial)


@pytest.mark.parametrize("blank", [{"name": "", "arguments": ""}, {"name": None, "arguments": None}, {}])
def test_blank_function_call_is_no_call_in_a_reply_a_stream_or_a_request(blank):
    message = {"role": "assistant", "content": "好", "function_call": blank}
    whole = json_response({"choices": [{"message": message, "finish_reason": "stop"}]})
    streamed = stream_response([event({"choices": [{"delta": message, "finish_reason": "stop"}]})])
    for reply in map(ChatCodec().read_reply, (whole, streamed)):
        assert (reply.text, reply.tool_calls, reply.finish, reply.reading.unread) == ("好", [], "stop", [])
    assert ChatCodec().read_body({"messages": [message]}).messages == [{"role": "assistant", "content": "好"}]


def test_arguments_that_reach_a_tool_as_one_json_text_are_its_arguments(write):
    write("desk.py", AGENTS)
    case = {"input": "退款", "expect": {"not_called": {"tool": "refund", "args": ARGS}}}
    trial = run_case("desk:wrapping", case, tools={"refund": {"at": "desk:Refund.call"}})
    assert (statuses(trial), steps(trial, "tool")[0]["input"]) == (["fail"], ARGS)


def test_argument_that_stands_only_inside_some_other_json_text_is_unknown(write):
    write("desk.py", AGENTS)
    checks = [{"not_called": {"tool": "refund", "args": args}} for args in (ARGS, {"amount": 1})]
    trial = run_case(
        "desk:wrapping_otherwise", {"input": "a", "expect": checks}, tools={"refund": {"at": "desk:refund"}}
    )
    assert statuses(trial) == ["unknown", "pass"], reasons(trial)


def test_replay_that_streams_a_recorded_reply_does_not_forget_the_vendors_call():
    codec, request = ResponsesCodec(), ModelRequest("m", [], stream=True)
    replayed = as_asked(json_response(mcp_call(output="done")), codec, request)
    kept = read_outcome(written_response(replayed, codec), codec)
    assert ["tool" in each.could_be for each in codec.read_reply(kept).reading.unread] == [True]


def test_object_whose_text_cannot_be_found_is_unread(run):
    trial = run("opaque", {}, {"not_contains": "never said"})
    assert statuses(trial) == ["unknown"]
    assert "an object of class Reply" in reasons(trial)


def test_further_keys_that_hide_nothing_leave_the_checks_decided(run):
    assert statuses(run("whole_conversation", {}, [{"not_called": "refund"}, {"not_contains": "x"}])) == ["pass"] * 2
