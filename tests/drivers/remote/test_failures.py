import asyncio
import json

import pytest
from aiohttp import web
from drivers.remote.serving import ANY_REPLY, answering, events

from support.suites import codes, reasons, run_case, run_suite
from towtank.drivers.remote.templates import fill_url

PAGE = "<!DOCTYPE html><html><title>Sign in</title></html>"
CASE = {"input": "hi", "expect": ANY_REPLY}


def assert_ends(trial, status, code, fact=""):
    assert (trial["status"], code in codes(trial)) == (status, True), trial
    assert fact in reasons(trial)


@pytest.mark.parametrize(
    ("make", "status", "code", "fact"),
    [
        (
            lambda: web.Response(status=500, text="boom"),
            "fail",
            "agent_server_error",
            "HTTP 500 Internal Server Error: boom",
        ),
        (lambda: web.Response(status=502, text=PAGE), "fail", "titled_html_page", "Sign in"),
        (lambda: web.Response(text=PAGE), "error", "page_for_reply", "Sign in"),
        (lambda: web.Response(status=403), "error", "login_refused", "403"),
        (lambda: web.Response(status=404), "error", "check_url", "404"),
        (lambda: web.Response(text="x" * 2000), "fail", "answer_too_large", "1,000"),
        (lambda: web.Response(), "fail", "response_empty", ""),
        (
            lambda: web.Response(text='{"reply": "a', content_type="application/json"),
            "fail",
            "bad_json_body",
            '{"reply": "a',
        ),
        (lambda: web.json_response({"data": {"answer": "a"}}), "error", "reply_key_missing", "{data: {answer: text}}"),
        (lambda: web.json_response({"error": {"message": "no model"}}), "fail", "agent_reported_error", "no model"),
        (lambda: events("a", ("error", "no model")), "fail", "agent_reported_error", "no model"),
    ],
)
def test_bad_answer_is_asked_for_once_and_its_cause_is_named(serve, make, status, code, fact):
    seen = []
    assert_ends(run_case({"http": {"url": serve(answering(make, seen)), "max_bytes": 1000}}, CASE), status, code, fact)
    assert len(seen) == 1


def test_refused_connection_is_an_error(closed_address):
    trial = run_case({"http": f"http://{closed_address}"}, CASE)
    assert_ends(trial, "error", "connection_refused")


@pytest.mark.parametrize(("max_bytes", "cause"), [(50, "did not end within 50 bytes"), (10**6, "stream had not ended")])
def test_endless_stream_ends_at_the_size_limit_or_the_timeout(serve, max_bytes, cause):
    async def agent(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        while True:
            await response.write(b"data: " + b"more" * 20 + b"\n\n")
            await asyncio.sleep(0.01)

    trial = run_case({"http": {"url": serve(agent), "max_bytes": max_bytes}}, CASE, "--timeout", "1")
    assert trial["status"] == "fail"
    assert cause in json.dumps(trial)


def test_turn_whose_connection_breaks_is_not_sent_again(serve):
    asked = []

    async def agent(request):
        asked.append(request.query["q"])
        if asked[-1] == "b":
            request.transport.close()
        return web.Response(text="ok")

    agent = {"url": serve(agent) + "/?q={{input}}", "method": "GET"}
    assert_ends(
        run_case({"http": agent}, {"turns": ["a", "b"], "expect": ANY_REPLY}), "fail", "answer_connection_broke"
    )
    assert asked == ["a", "b"]


def test_redirect_to_another_server_is_not_followed(serve):
    seen = []
    other = serve(answering(web.Response, seen))
    url = serve(answering(lambda: web.Response(status=307, headers={"location": other})))
    assert_ends(run_case({"http": {"url": url, "api_key": "sk-1234"}}, CASE), "error", "agent_redirects", other)
    assert not seen


def test_request_that_cannot_be_sent_is_an_error_and_no_failure_of_the_agent(serve):
    url = serve(answering(lambda: web.Response(status=307, headers={"location": "http://127.0.0.1:port/"})))
    with_both = {"url": url.replace("//", "//me:hush-1234@"), "api_key": "sk-1234"}
    for agent, cause in (({"url": url}, "Invalid URL"), (with_both, "Cannot combine AUTHORIZATION")):
        trial = run_case({"http": agent}, CASE)
        assert_ends(trial, "error", "agent_request_unsendable", cause)
        assert "hush" not in json.dumps(trial)


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("http://me:密码@127.0.0.1:80/查", "http://me:%E5%AF%86%E7%A0%81@127.0.0.1:80/%E6%9F%A5"),
        ("http://me:a%40b@商店.example:80/", "http://me:a%40b@xn--czrs0t.example:80/"),
        ("http://[::1]:80/", "http://[::1]:80/"),
    ],
)
def test_login_in_a_url_does_not_change_its_host(url, sent):
    assert fill_url(url, {}) == sent


def test_history_or_text_that_the_request_cannot_carry_is_an_error(serve):
    agent = {"http": {"url": serve(answering(web.Response)), "headers": {"x-text": "{{input}}"}}}
    history = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    assert_ends(run_case(agent, CASE | {"history": history}), "error", "history_refused")
    assert_ends(run_case(agent, CASE | {"input": "a\nb"}), "error", "bad_header")


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"url": "localhost/chat"}, "url_not_address"),
        ({"url": "http://127.0..1/chat"}, "url_not_address"),
        ({"reply": "$.["}, "bad_path"),
        ({"body": {"q": "{{inptu}}"}}, "input_not_sent"),
        ({"body": '{"q": {{input}}}'}, "body_not_json"),
    ],
)
def test_bad_setting_is_refused_with_its_line(serve, keys, code):
    outcome = run_suite(agent={"http": {"url": serve(answering(web.Response))} | keys}, cases=[{"id": "a", **CASE}])
    assert outcome.exit_code == 2
    assert "made.tank.json:" in outcome.output
    assert code in outcome.codes
