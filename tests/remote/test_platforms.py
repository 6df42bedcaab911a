"""The Dify and Coze servers here are built from those platforms' documented events."""

import json

import pytest
from aiohttp import web
from remote.serving import ANY_REPLY, answering, events, reply_of

from support.suites import reasons, run_case, steps

CHECKS = [{"equals": "已发货"}, {"called": {"tool": "track", "args": {"id": "1"}}}, {"not_called": "refund"}]
TOOL_NODE = {"event": "node_finished", "data": {"node_type": "tool", "title": "track", "inputs": {"id": "1"}}}
FINISHED = {"event": "workflow_finished", "data": {"status": "succeeded", "outputs": {"text": "已发货"}}}
END = {"event": "message_end", "conversation_id": "c1"}
OWN_KEYS = {"dify": {}, "coze": {"bot_id": "7"}, "openai": {"model": "shop"}, "a2a": {"version": "1.0"}}


def run(serve, form, make, expect=ANY_REPLY, stream=False, **keys):
    seen = []
    agent = {"url": serve(answering(make, seen)), "api_key": "app-1", **OWN_KEYS[form], **keys}
    return run_case({form: agent}, {"turns": ["a", "b"], "expect": expect}, stream=stream), seen


def statuses(trial):
    return [check["status"] for check in trial["checks"]]


def test_dify_agent_shows_each_thought_once_and_keeps_its_conversation(serve):
    thought = {"event": "agent_thought", "position": 1, "tool": "track", "tool_input": '{"track": {"id": "1"}}'}
    pieces = [{"event": "agent_message", "answer": piece} for piece in ("已", "发货")]
    sent = [thought, thought | {"observation": '{"track": "sent"}'}, *pieces, {"event": "message", "answer": "已发货"}]
    trial, seen = run(serve, "dify", lambda: events(*sent, END), CHECKS, app="agent")
    assert statuses(trial) == ["pass"] * 3, reasons(trial)
    assert [step["output"] for step in steps(trial, "tool")] == ["sent", "sent"]
    assert [(body["query"], body["conversation_id"]) for _, body in seen] == [("a", ""), ("b", "c1")]
    assert (seen[0][0].path, seen[0][0].headers["authorization"]) == ("/chat-messages", "Bearer app-1")


@pytest.mark.parametrize(("app", "path"), [("chatflow", "/chat-messages"), ("workflow", "/workflows/run")])
def test_dify_flow_shows_tool_nodes_without_claiming_to_show_all(serve, app, path):
    sent = [{"event": "workflow_started"}, TOOL_NODE, {"event": "message", "answer": "已发货"}, END, FINISHED]
    trial, seen = run(serve, "dify", lambda: events(*sent), CHECKS, app=app, inputs={"q": "{{input}}"})
    assert statuses(trial) == ["pass", "pass", "unknown"], reasons(trial)
    assert (seen[0][0].path, seen[0][1]["inputs"]) == (path, {"q": "a"})


@pytest.mark.parametrize(("reports_all", "status"), [(False, "unknown"), (True, "pass")])
def test_coze_gives_answers_and_calls_and_keeps_its_conversation(serve, reports_all, status):
    asked = json.dumps({"name": "shop-track", "api_name": "track", "arguments": {"id": "1"}})
    said = {"function_call": asked, "tool_response": "sent", "answer": "已发货", "follow_up": "还有吗"}
    sent = [("conversation.message.completed", {"type": kind, "content": text}) for kind, text in said.items()]
    sent += [("conversation.chat.completed", {"conversation_id": "c1"}), ("done", '"[DONE]"')]
    trial, seen = run(serve, "coze", lambda: events(*sent), CHECKS, reports_all_tools=reports_all)
    assert statuses(trial) == ["pass", "pass", status], reasons(trial)
    assert [request.path_qs for request, _ in seen] == ["/v3/chat", "/v3/chat?conversation_id=c1"]
    assert [message["content"] for message in seen[1][1]["additional_messages"]] == ["b"]


def coze_call(asked):
    message = {"type": "function_call", "content": json.dumps(asked)}
    return [("conversation.message.completed", message), ("conversation.chat.completed", {})]


@pytest.mark.parametrize(
    ("form", "keys", "sent"),
    [
        ("dify", {"app": "agent"}, [{"event": "agent_thought", "position": 1, "tool": "track"}, END]),
        ("dify", {"app": "chatflow"}, [TOOL_NODE | {"data": {"node_type": "tool", "title": "track"}}, END, FINISHED]),
        ("coze", {"reports_all_tools": True}, coze_call({"api_name": "track"})),
    ],
)
def test_call_that_shows_only_its_name_leaves_its_arguments_unknown(serve, form, keys, sent):
    checks = [{"called": "track"}, {"called": {"tool": "track", "exact": True}}]
    trial, _ = run(serve, form, lambda: events(*sent), checks, **keys)
    assert statuses(trial) == ["pass", "unknown"], reasons(trial)


@pytest.mark.parametrize("stream", [False, True])
def test_openai_endpoint_gets_the_whole_conversation(serve, stream):
    chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in ("已", "发货")]
    whole = {"choices": [{"message": {"content": "已发货"}, "finish_reason": "stop"}]}
    trial, seen = run(
        serve, "openai", lambda: events(*chunks, "[DONE]") if stream else web.json_response(whole), stream=stream
    )
    request, body = seen[1]
    assert reply_of(trial) == "已发货"
    assert (request.path, body["model"], body["stream"]) == ("/chat/completions", "shop", stream)
    assert [message["content"] for message in body["messages"]] == ["a", "已发货", "b"]


@pytest.mark.parametrize(
    ("form", "make", "status", "cause"),
    [
        ("dify", lambda: events({"event": "error", "message": "no quota"}), "fail", "no quota"),
        ("dify", lambda: events({"event": "message", "answer": "已"}), "fail", "without message_end"),
        ("coze", lambda: web.json_response({"code": 4100, "msg": "bad token"}), "error", "bad token (code 4100)"),
        ("coze", lambda: events(("conversation.chat.failed", {"last_error": {"msg": "down"}})), "fail", "error: down"),
        ("openai", lambda: events({"choices": [{"delta": {"content": "a"}}]}), "fail", "reply is incomplete"),
        ("openai", lambda: events({"choices": ["a"]}, "[DONE]"), "error", "does not have the form"),
        ("a2a", lambda: web.json_response({"result": {"task": {"artifacts": 5}}}), "error", "does not have the form"),
        ("a2a", lambda: web.json_response({"result": {"message": {"text": "a"}}}), "error", "message has no parts"),
        ("openai", lambda: web.json_response({"ok": True}), "error", "not a chat completion"),
    ],
)
def test_platform_failure_is_named(serve, form, make, status, cause):
    trial, _ = run(serve, form, make)
    assert trial["status"] == status
    assert cause in json.dumps(trial)
