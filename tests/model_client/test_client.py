import asyncio
import json
from types import SimpleNamespace

import pytest
from checks.judged.serving import BAD, GOOD, checks_of, judged, logged, refusal

from support.suites import run_suite
from towtank.core.errors import CannotTest
from towtank.core.sentences import sentence_of
from towtank.core.settings.models import Endpoint
from towtank.core.suite import Case, CheckContext, Suite
from towtank.model_client import pacing
from towtank.model_client.client import ModelClient
from towtank.model_client.pacing import retry_after, time_limit
from towtank.model_client.transport import Transport
from towtank.protocols.http import json_response

KEY = "key-0123456789abcdef"


@pytest.fixture
def waits(monkeypatch):
    """Stops the limiter's clock, and lists its waits in place of sleeping."""
    waited = []

    async def pause(seconds):
        waited.append(seconds)

    monkeypatch.setattr(pacing, "pause", pause)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: 0.0))
    return waited


def same_request(server, header):
    ours, theirs = server.requests
    assert (ours.path, ours.headers[header], json.loads(ours.body)) == (
        theirs.path,
        theirs.headers[header],
        json.loads(theirs.body),
    )


def test_request_is_the_one_that_the_openai_sdk_sends(serve, monkeypatch):
    from openai import OpenAI
    from openai.lib._pydantic import _ensure_strict_json_schema
    from openai.types.shared import ResponseFormatJSONSchema

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server = serve(GOOD)
    assert judged(server)["status"] == "pass"
    with OpenAI(base_url=server.judge["base_url"]) as sdk:
        sdk.chat.completions.create(**server.bodies[0])
    same_request(server, "authorization")
    wanted = ResponseFormatJSONSchema.model_validate(server.bodies[0]["response_format"]).json_schema.schema_
    copy = json.loads(json.dumps(wanted))
    assert _ensure_strict_json_schema(copy, path=(), root=copy) == wanted


def test_request_is_the_one_that_the_anthropic_sdk_sends(serve, monkeypatch):
    from anthropic import Anthropic, transform_schema
    from anthropic.types import Message

    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    usage = {"input_tokens": 5, "cache_read_input_tokens": 2, "output_tokens": 3}
    text = {"type": "text", "text": json.dumps(BAD)}
    message = Message(id="m", type="message", role="assistant", model="j", content=[text], usage=usage)
    server = serve(json_response(message.model_dump()))
    check = judged(server, api="anthropic", base_url=server.root)
    assert check["status"] == "fail"
    assert check["data"]["usage"] == {"input_tokens": 7, "output_tokens": 3, "cached_tokens": 2}
    with Anthropic(base_url=server.root) as sdk:
        sdk.messages.create(**server.bodies[0])
    same_request(server, "authorization")
    assert server.requests[0].headers["x-api-key"] == KEY
    same_request(server, "anthropic-version")
    schema = server.bodies[0]["output_config"]["format"]["schema"]
    assert transform_schema(schema) == schema


def test_anthropic_server_without_structured_output_is_given_a_tool(serve):
    call = {"type": "tool_use", "id": "t", "name": "answer", "input": GOOD}
    server = serve(refusal(400), json_response({"content": [{"type": "text", "text": "FAIL"}, call]}))
    assert judged(server, api="anthropic")["status"] == "pass"
    assert (server.requests[1].path, server.bodies[1]["tool_choice"]["name"]) == ("/v1/messages", "answer")


def test_refused_features_are_dropped_one_by_one_and_not_offered_again(serve):
    def plain_only(body):
        unsupported = next((key for key in ("temperature", "response_format") if key in body), None)
        return refusal(400, f"{unsupported} is not supported") if unsupported else GOOD

    server = serve(plain_only)
    assert run_suite(judge=server.judge, concurrency=1, cases=[logged(n, id=n) for n in "ab"]).exit_code == 0
    formats = [body.get("response_format", {}).get("type") for body in server.bodies]
    assert formats == ["json_schema", "json_schema", "json_object", None, None]


@pytest.mark.parametrize(("status", "requests"), [(429, 3), (503, 3), (400, 3), (401, 1), (404, 1), (307, 1)])
def test_attempts_are_bounded_and_the_key_is_not_shown(serve, monkeypatch, status, requests):
    monkeypatch.setenv("MINE", KEY)
    server = serve(refusal(status, f"bad {KEY}", location="/elsewhere"))
    check = judged(server, api_key="${MINE}")
    assert (check["status"], len(server.requests)) == ("error", requests)
    assert f"HTTP {status}" in check["reason"]
    assert KEY not in json.dumps(check)


def test_retry_after_is_honoured_unless_it_is_too_long(serve, waits):
    assert judged(serve(refusal(429, retry_after="7"), GOOD))["status"] == "pass"
    assert "wait of 3600 s" in judged(serve(refusal(429, retry_after="3600"), GOOD))["reason"]
    assert waits == [7]


@pytest.mark.parametrize(
    ("value", "seconds"), [("1.5", 1.5), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None), ("nan", None)]
)
def test_retry_after_is_a_number_or_a_date(value, seconds):
    assert retry_after({"retry-after": value}) == seconds


def test_rate_limit_spaces_the_requests_of_all_trials(serve, waits):
    endpoint = serve(GOOD).judge | {"requests_per_minute": 30}
    assert run_suite(judge=endpoint, cases=[logged(n, id=n) for n in "abcd"]).exit_code == 0
    assert waits == [2, 4, 6]


async def test_waiting_for_a_turn_does_not_use_up_the_time_limit():
    async with time_limit(0.01):
        pacing.allow(30)
        await pacing.pause(0.03)
    with pytest.raises(TimeoutError):
        async with time_limit(0.01):
            await asyncio.sleep(0.03)


@pytest.mark.parametrize(("cache", "requests"), [("none", 6), ("run", 2), ("disk", 1)])
def test_cache_lasts_as_long_as_it_says(serve, cache, requests):
    server = serve(GOOD)
    for _ in range(2):
        assert run_suite(judge=server.judge | {"cache": cache}, cases=[logged(id=n) for n in "abc"]).exit_code == 0
    assert len(server.requests) == requests


def test_unreadable_answer_is_not_cached(serve):
    endpoint = serve("hm", GOOD).judge | {"cache": "disk"}
    outcome = run_suite(judge=endpoint, concurrency=1, cases=[logged(id=n) for n in "ab"])
    assert [check["status"] for check in checks_of(outcome)] == ["error", "pass"]


def test_vendor_is_not_called_without_a_key():
    with pytest.raises(CannotTest) as caught:
        Transport(Endpoint("m", api="anthropic"), {}, "judge", None)
    assert sentence_of(caught.value).find("set_api_key").values == {"name": "ANTHROPIC_API_KEY"}


async def test_raw_post_adds_the_model_and_params(serve):
    server = serve(json_response({"data": [1]}))
    client = ModelClient(Endpoint(**server.judge, params={"dimensions": 8}), CheckContext(Suite(), Case()), "embedder")
    assert (await client.post("/embeddings", {"input": ["a"]}, read=lambda got: got["data"])).value == [1]
    assert server.requests[0].path == "/v1/embeddings"
    assert server.bodies == [{"model": "j", "input": ["a"], "dimensions": 8}]


def in_choice(**fields):
    return {"choices": [{"message": {"content": json.dumps(GOOD)}, **fields}]}


@pytest.mark.parametrize(
    "first",
    [
        {"error": {"code": 429, "message": "busy"}},
        {"error": {"code": "503", "message": "busy"}},
        {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}},
        in_choice(finish_reason="error", error={"code": 502, "message": "busy"}),
    ],
)
def test_error_sent_with_status_200_is_retried_and_its_cause_is_kept(serve, first):
    assert judged(serve(json_response(first), BAD))["status"] == "fail"
    server = serve(json_response(first))
    check = judged(server)
    assert (check["status"], len(server.requests)) == ("error", 3)
    assert "busy" in check["reason"]


def test_lasting_error_sent_with_status_200_is_not_retried(serve):
    server = serve(json_response({"error": {"code": 402, "message": "no credit"}}), GOOD)
    assert (judged(server)["status"], len(server.requests)) == ("error", 1)


def test_blank_error_beside_an_answer_is_no_error(serve):
    assert judged(serve(json_response(in_choice() | {"error": {"code": 0, "message": ""}})))["status"] == "pass"
