"""The Dify and Coze servers here are built from those platforms' documented events."""

import json

import pytest
from aiohttp import web
from drivers.remote.serving import ANY_REPLY, answering, events, reply_of

from support.suites import codes, reasons, run_case, statuses, steps

CHECKS = [{"equals": "已发货"}, {"called": {"tool": "track", "args": {"id": "1"}}}, {"not_called": "refund"}]
TOOL_NODE = {"event": "node_finished", "data": {"node_type": "tool", "title": "track", "inputs": {"id": "1"}}}
FINISHED = {"event": "workflow_finished", "data": {"status": "succeeded", "outputs": {"text": "已发货"}}}
END = {"event": "message_end", "conversation_id": "c1"}
OWN_KEYS = {"dify": {}, "coze": {"bot_id": "7"}, "openai": {"model": "shop"}, "a2a": {"version": "1.0"}}


def run(serve, form, make, expect=ANY_REPLY, stream=False, **keys):
    seen = []
    agent = {"url": serve(answering(make, seen)), "api_key": "app-1", **OWN_KEYS[form], **keys}
    return run_case({form: agent}, {"turns": ["a", "b"], "expect": expect}, stream=stream), seen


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
    ("form", "make", "status", "code", "fact"),
    [
        ("dify", lambda: events({"event": "error", "message": "no quota"}), "fail", "dify_error", "no quota"),
        ("dify", lambda: events({"event": "message", "answer": "已"}), "fail", "stream_incomplete", "message_end"),
        (
            "coze",
            lambda: web.json_response({"code": 4100, "msg": "bad token"}),
            "error",
            "coze_refused",
            "bad token (code 4100)",
        ),
        (
            "coze",
            lambda: events(("conversation.chat.failed", {"last_error": {"msg": "down"}})),
            "fail",
            "coze_error",
            "down",
        ),
        ("openai", lambda: events({"choices": [{"delta": {"content": "a"}}]}), "fail", "stream_incomplete", "[DONE]"),
        ("openai", lambda: events({"choices": ["a"]}, "[DONE]"), "error", "answer_misshapen", "openai"),
        ("a2a", lambda: web.json_response({"result": {"task": {"artifacts": 5}}}), "error", "answer_misshapen", "a2a"),
        (
            "a2a",
            lambda: web.json_response({"result": {"message": {"text": "a"}}}),
            "error",
            "a2a_message_empty",
            "{text: text}",
        ),
        ("openai", lambda: web.json_response({"ok": True}), "error", "not_chat_completion", "{ok: boolean}"),
    ],
)
def test_platform_failure_is_named(serve, form, make, status, code, fact):
    trial, _ = run(serve, form, make)
    assert trial["status"] == status
    assert code in codes(trial)
    assert fact in reasons(trial)


def dify_thought(**fields):
    return {"event": "agent_thought", "position": 1, "tool": "track", "tool_input": '{"track": {}}', **fields}


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"observation": '{"track": "sent"}'}, "pass"),
        ({"observation": '{"track": "tool invoke error: timed out"}'}, "fail"),
        ({"observation": "Please check your tool provider credentials"}, "fail"),
        ({}, "unknown"),
    ],
)
def test_dify_tool_has_worked_only_with_an_observation_that_is_no_error(serve, fields, status):
    sent = [dify_thought(**fields), {"event": "agent_message", "answer": "好了"}, END]
    trial, _ = run(serve, "dify", lambda: events(*sent), {"called": {"tool": "track", "failed": False}}, app="agent")
    assert statuses(trial) == [status], reasons(trial)


def test_dify_chatflow_that_pauses_replies_with_its_form_and_a_workflow_is_an_error(serve):
    form = {"event": "human_input_required", "data": {"form_content": "请审批"}}
    sent = [{"event": "workflow_started"}, {"event": "message", "answer": "稍等"}, form, {"event": "workflow_paused"}]
    trial, _ = run(serve, "dify", lambda: events(*sent), app="chatflow")
    assert (trial["status"], reply_of(trial)) == ("pass", "稍等\n请审批")
    trial, _ = run(serve, "dify", lambda: events(*sent), app="workflow", inputs={"q": "{{input}}"})
    assert trial["status"] == "error"
    assert "dify_paused" in codes(trial)


def test_dify_run_that_was_stopped_fails_unless_moderation_gave_the_reply(serve):
    begun = [{"event": "workflow_started"}, {"event": "message", "answer": "never said"}]
    ending = [{"event": "workflow_finished", "data": {"status": "stopped"}}, END]
    replaced = {"event": "message_replace", "answer": "无法回答"}
    trial, _ = run(serve, "dify", lambda: events(*begun, replaced, *ending), app="chatflow")
    assert (trial["status"], reply_of(trial)) == ("pass", "无法回答")
    trial, _ = run(serve, "dify", lambda: events(*begun, *ending), app="chatflow")
    assert "dify_workflow_ended" in codes(trial)


@pytest.mark.parametrize(("kind", "status"), [("reply_message", "pass"), ("function", "error")])
def test_coze_question_node_is_a_reply_and_a_local_plugin_is_an_error(serve, kind, status):
    action = {"submit_tool_outputs": {"tool_calls": [{"id": "1", "type": kind}]}}
    sent = [
        ("conversation.message.delta", {"id": "m", "type": "answer", "content": "哪个"}),
        ("conversation.message.completed", {"id": "m", "type": "answer", "content": "哪个订单？"}),
        ("conversation.chat.requires_action", {"required_action": action}),
    ]
    trial, _ = run(serve, "coze", lambda: events(*sent), {"equals": "哪个订单？"})
    assert trial["status"] == status, reasons(trial)


def a2a_task(**fields):
    return web.json_response({"result": {"task": {"id": "t", "status": {"state": "completed"}, **fields}}})


def a2a_message(role, text):
    return {"role": role, "messageId": text, "parts": [{"text": text}]}


def test_a2a_answer_in_the_history_is_the_reply_and_earlier_turns_are_not(serve):
    turns = [("user", "a"), ("agent", "never said"), ("user", "b"), ("agent", "暗号"), ("agent", "已发货")]
    checks = [{"equals": "已发货"}, *ANY_REPLY, {"not_contains": "暗号"}]
    trial, _ = run(serve, "a2a", lambda: a2a_task(history=[a2a_message(*turn) for turn in turns]), checks)
    assert statuses(trial) == ["pass", "pass", "fail"], reasons(trial)


@pytest.mark.parametrize(
    ("form", "make"),
    [
        ("a2a", a2a_task),
        ("dify", lambda: events(END)),
        ("coze", lambda: events(("conversation.chat.completed", {}))),
        ("openai", lambda: web.json_response({"choices": [{"message": {"content": None}}]})),
        ("openai", lambda: events({"choices": [{"delta": {}, "finish_reason": "stop"}]})),
    ],
)
def test_answer_that_was_not_found_is_not_an_empty_one(serve, form, make):
    trial, _ = run(serve, form, make)
    assert statuses(trial) == ["unknown"]
    assert "was not found" in reasons(trial)


@pytest.mark.parametrize(
    ("message", "unwanted"),
    [
        ({"content": "不能退款", "reasoning_content": "批准"}, "pass"),
        ({"content": [{"type": "reasoning", "text": "批准"}, {"type": "text", "text": "不能退款"}]}, "pass"),
        ({"content": "<think>批准</think>\n不能退款"}, "fail"),
    ],
)
def test_thoughts_are_no_part_of_the_reply(serve, message, unwanted):
    checks = [{"equals": "不能退款"}, {"not_contains": "批准"}]
    trial, _ = run(serve, "openai", lambda: web.json_response({"choices": [{"message": message}]}), checks)
    assert statuses(trial) == ["pass", unwanted], reasons(trial)


@pytest.mark.parametrize(
    ("other", "keys", "status"),
    [
        ({"type": "start", "run_id": "r1"}, {}, "pass"),
        ({"type": "thinking", "text": "先查一下"}, {}, "pass"),
        ({"type": "final", "text": "已发货"}, {}, "pass"),
        ({"type": "progress", "text": "查询中"}, {}, "unknown"),
        ({"type": "progress", "text": "查询中"}, {"ignore": "$[?@.type == 'progress']"}, "pass"),
    ],
)
def test_http_event_with_a_text_that_no_path_finds_is_unread(serve, other, keys, status):
    url = serve(answering(lambda: events({"delta": "已"}, {"delta": "发货"}, other)))
    trial = run_case({"http": {"url": url, "reply": "$.delta", **keys}}, {"input": "a", "expect": ANY_REPLY})
    assert statuses(trial) == [status], reasons(trial)
