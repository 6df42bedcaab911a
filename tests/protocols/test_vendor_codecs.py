"""What the codecs of Bedrock, DashScope and Ollama make of traffic that towtank did not write."""

import json
from pathlib import Path

import pytest

from support.cli import codes_in
from support.model_server import model_server
from support.suites import reasons, run_case, steps
from towtank.core.errors import CannotTest
from towtank.protocols.apis import codec_of, offline_variables
from towtank.protocols.codec import BadRequest, ModelReply
from towtank.protocols.http import HttpRequest, HttpResponse, encode_json, json_response

USER = {"role": "user", "content": "hi"}
CONVERSE = "/model/m/converse"
GENERATION = "/api/v1/services/aigc/text-generation/generation"
REQUESTS = {
    "bedrock": (CONVERSE, {"messages": [{"role": "user", "content": [{"text": "hi"}]}]}),
    "dashscope": (GENERATION, {"model": "m", "input": {"messages": [USER]}}),
    "ollama": ("/api/chat", {"model": "m", "messages": [USER], "stream": False}),
}
USE = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "f", "input": {}}}]}
RESULT = {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"json": {"a": 1}}]}}]}
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]}
NOVEL = {"hologram": {"text": "Your refund is on its way."}}


def sent(api, **fields):
    path, body = REQUESTS[api]
    return HttpRequest("POST", f"https://vendor.test{path}", {}, encode_json(body | fields))


def read(request):
    return codec_of(request).read_request(request, {})


def streamed(api, events, **fields):
    codec = codec_of(sent(api, **fields))
    return codec.read_reply(codec.stream_of(events))


def said(message, reason="null"):
    return {"output": {"choices": [{"message": message, "finish_reason": reason}]}}


@pytest.mark.parametrize(
    ("pieces", "parameters", "text"),
    [
        (["ha", "ha", "ha!"], {"incremental_output": True}, "hahaha!"),
        (["ha", "haha", "haha!"], {}, "haha!"),
        (["ha", "haha", ""], {"incremental_output": False}, "haha"),
        (["one ", "two"], {}, "one two"),
    ],
)
def test_dashscope_stream_is_joined_as_it_was_asked_for(pieces, parameters, text):
    for form in (lambda piece: said({"content": [{"text": piece}]}), lambda piece: {"output": {"text": piece}}):
        reply = streamed("dashscope", map(form, pieces), parameters=parameters)
        assert (reply.text, reply.finish, reply.reading.unread) == (text, None, [])


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("bedrock", [{"contentBlockDelta": {"delta": {"text": "a"}}}, {"throttlingException": {"message": "busy"}}]),
        ("dashscope", [said({"content": "a"}), {"code": "Throttling", "message": "busy"}]),
        ("ollama", [{"message": {"content": "a"}, "done": False}, {"error": "busy"}]),
    ],
)
def test_error_inside_a_stream_is_the_replys(api, events):
    reply = streamed(api, events)
    assert (reply.text, reply.error, reply.finish) == ("a", "busy", None)


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("bedrock", {"contentBlockDelta": {"contentBlockIndex": 0, "delta": NOVEL}}),
        ("bedrock", NOVEL),
        ("bedrock", "no frame at all, but a page of text"),
        ("dashscope", said(NOVEL)),
        ("dashscope", said({"content": [NOVEL]})),
        ("dashscope", NOVEL),
        ("ollama", {"message": NOVEL}),
        ("ollama", NOVEL),
        ("ollama", "not JSON"),
    ],
)
def test_unknown_part_of_a_stream_is_unread(api, event):
    assert len(streamed(api, [event]).reading.unread) == 1


def test_unknown_part_of_a_request_is_unread():
    requests = [
        sent("bedrock", messages=[{"role": "user", "content": [NOVEL]}]),
        sent("dashscope", input={"messages": [{"role": "user", "content": [NOVEL]}]}),
        sent("ollama", messages=[USER | NOVEL]),
    ]
    assert [len(read(request).unread) for request in requests] == [1, 1, 1]


def test_bedrock_frame_with_a_wrong_checksum_is_not_believed():
    codec = codec_of(sent("bedrock"))
    whole = codec.stream_of([{"contentBlockDelta": {"delta": {"text": text}}} for text in ("yes", " please")])
    reply = codec.read_reply(HttpResponse(200, whole.headers, [whole.body.replace(b"please", b"thanks")]))
    assert (reply.text, len(reply.reading.unread)) == ("yes", 1)


def test_tool_that_bedrock_ran_is_no_call_for_the_agent():
    use = {"toolUse": {"toolUseId": "s", "name": "nova_grounding", "input": {"q": "a"}, "type": "server_tool_use"}}
    blocks = [use, {"toolResult": {"toolUseId": "s", "content": [{"text": "found"}]}}, {"text": "So."}]
    body = {"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": "end_turn"}
    reply = codec_of(sent("bedrock")).read_reply(json_response(body))
    assert (reply.text, reply.tool_calls, reply.finish, reply.reading.unread) == ("So.", [], "stop", [])
    assert reply.reading.hosted == [
        {"name": "nova_grounding", "args": {"q": "a"}, "id": "s", "result": [{"text": "found"}]}
    ]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (sent("bedrock", messages=[USE], toolConfig={}), "Expected toolResult blocks at messages.1.content"),
        (sent("bedrock", messages=[RESULT], toolConfig={}), "exceeds the number of toolUse blocks"),
        (sent("bedrock", messages=[USE, RESULT]), "The toolConfig field must be defined"),
        (sent("bedrock", messages=[USER]), "does not have the form"),
        (sent("dashscope", input={"messages": [USER, CALL, USER]}), "must be followed by tool messages"),
        (sent("dashscope", input={"messages": [{"role": "tool", "tool_call_id": "c"}]}), "preceeding message"),
    ],
)
def test_malformed_conversation_is_refused(request_, words):
    with pytest.raises(BadRequest, match=words):
        codec_of(request_).validate(read(request_))


@pytest.mark.parametrize(("api", "left"), [("bedrock", [{}]), ("ollama", [])])
def test_arguments_that_are_no_object_are_carried_only_when_the_token_limit_cut_them(api, left):
    request, calls = read(sent(api)), [{"name": "f", "args": '{"a": "12', "id": "c"}]
    cut = request.codec.read_reply(request.codec.write_reply(ModelReply(None, calls, "length"), request))
    assert ([call["args"] for call in cut.tool_calls], cut.finish) == (left, "length")
    with pytest.raises(CannotTest) as refusal:
        request.codec.write_reply(ModelReply(None, calls), request)
    assert "arguments_not_carried" in codes_in(refusal.value)


@pytest.mark.parametrize("api", REQUESTS)
def test_variant_sets_the_model_and_its_parameters(api):
    request = read(codec_of(sent(api)).with_settings(sent(api), "big:1", 0.5, {"seed": 3}))
    assert (request.model, request.params) == ("big:1", {"temperature": 0.5, "seed": 3})


@pytest.mark.parametrize("api", REQUESTS)
def test_variant_leaves_the_original_request_as_it_was(api):
    original = sent(api)
    codec_of(original).with_settings(original, "big:1", 0.5, {"seed": 3})
    assert read(original).body == REQUESTS[api][1]


@pytest.mark.parametrize("body", [{"messages": [USER]}, {"id": "1", "model": "m", "messages": [USER]}, {"q": "hi"}])
def test_web_application_with_ollamas_path_is_no_model(body):
    assert codec_of(HttpRequest("POST", "https://shop.test/api/chat", {}, encode_json(body))) is None


def test_another_process_gets_aws_stand_ins_only_for_what_it_lacks(write):
    bare = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), "config")
    switch = {"AWS_EC2_METADATA_DISABLED": "true"}
    assert {"AWS_ACCESS_KEY_ID", "AWS_REGION"} < offline_variables(bare, is_remote=True).keys()
    assert offline_variables(bare, is_remote=False) == switch
    assert offline_variables(bare | {"AWS_ACCESS_KEY_ID": "a", "AWS_REGION": "b"}, is_remote=True) == switch
    write("config", "[default]")
    assert offline_variables(bare, is_remote=True) == switch


@pytest.mark.parametrize("api", REQUESTS)
def test_recording_that_holds_the_api_as_plain_http_still_replays(api, write):
    path, body = REQUESTS[api]
    with model_server(lambda request: ModelReply("new")) as server:
        url = server.root + path
        write("bot.py", f"import httpx\ndef chat(text):\n    return httpx.post({url!r}, json={body!r}).text")
        run_case("bot:chat", {"input": "hi", "expect": [{"contains": "new"}]}, "--mode", "record")
    [file] = Path().rglob("only*.json")
    stored = json.loads(file.read_text())
    request, outcome = {"method": "POST", "url": url, "json": body}, {"status": 200, "headers": {}, "text": "old"}
    stored["trials"][0]["calls"] = [{"kind": "http", "request": request, "outcome": outcome}]
    file.write_text(json.dumps(stored))
    trial = run_case("bot:chat", {"input": "hi", "expect": [{"equals": "old"}]}, "--mode", "replay")
    assert (trial["status"], len(steps(trial, "http"))) == ("pass", 1), reasons(trial)
    assert "--mode record" in trial["warnings"][0]
