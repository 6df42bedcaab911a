"""What a call costs, in each API's words, and that a call whose cost is not known is never free."""

import json
import time
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from support.model_server import listening
from support.suites import reasons, run_case, run_suite
from towtank.core.settings.models import Price
from towtank.engine.costs import cost_of
from towtank.protocols.usage import read_usage

# A token of input costs 1, so a cost can be read off the counts.
PRICES = {"*": {"input": 1e6, "output": 10e6, "cached": 0.1e6}}
AGENT = """
import json, os, threading, urllib.request
import httpx, requests

def post(text, send=httpx.post):
    try:
        body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}
        body |= {"input": "hi"} if "responses" in text else {"contents": []} if "Content" in text else {}
        send(os.environ["PROVIDER"] + text, json=body, timeout=0.2 if "hang" in text else 30)
    except (httpx.HTTPError, OSError):
        pass
    return "ok"

def each(text):
    return [post(path) for path in text.split()][-1]

def with_requests(text):
    return post(text, requests.post)

def with_urllib(text):
    return post(text, lambda url, **given: urllib.request.urlopen(url, json.dumps(given["json"]).encode()))

def on_thread(text):
    thread = threading.Thread(target=post, args=(text,))
    thread.start()
    thread.join()
    return "ok"

def silent(text):
    return "ok"
"""


def chat(usage, content="ok"):
    return {
        "choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}],
        "usage": usage,
    }


def chat_stream(usage):
    return [{"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}, {"choices": [], "usage": usage}]


def message(usage, text="ok"):
    return {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": usage}


PLAIN = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
BESIDE = {**PLAIN, "total_tokens": 160, "completion_tokens_details": {"reasoning_tokens": 50}}
WRITES = {
    "input_tokens": 100,
    "output_tokens": 10,
    "cache_read_input_tokens": 1000,
    "cache_creation_input_tokens": 600,
    "cache_creation": {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 200},
}
WRITES_COST = 100 + 100 + 100 + 400 * 1.25 + 200 * 2
MESSAGE_EVENTS = [
    {"type": "message_start", "message": {"content": [], "usage": WRITES | {"output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "ok"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}},
]
RESPONSE = {
    "output": [],
    "status": "completed",
    "usage": {
        "input_tokens": 500,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 400},
        "output_tokens": 60,
        "output_tokens_details": {"reasoning_tokens": 50},
        "total_tokens": 560,
    },
}
GEMINI = {
    "candidates": [{"content": {"parts": [{"text": "ok"}]}, "finishReason": "STOP"}],
    "usageMetadata": {
        "promptTokenCount": 100,
        "toolUsePromptTokenCount": 30,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 50,
        "totalTokenCount": 190,
    },
}
BEDROCK = {"inputTokens": 100, "outputTokens": 10, "cacheWriteInputTokens": 400, "totalTokens": 510}
PRICED = {
    "reasoning beside the output": ("/chat/completions", chat(BESIDE), 700),
    "the same, streamed": ("/chat/completions", chat_stream(BESIDE), 700),
    "reasoning inside the output": ("/chat/completions", chat(BESIDE | {"completion_tokens": 60}), 700),
    "reasoning in the total alone": ("/chat/completions", chat(PLAIN | {"total_tokens": 160}), 700),
    "reasoning and no total": ("/chat/completions", chat(BESIDE | {"total_tokens": None}), 700),
    "Qwen's cache": (
        "/chat/completions",
        chat(PLAIN | {"prompt_tokens_details": {"cache_creation_input_tokens": 80}}),
        220,
    ),
    "Anthropic's cache": ("/v1/messages", message(WRITES), WRITES_COST),
    "Anthropic's cache, streamed": ("/v1/messages", MESSAGE_EVENTS, WRITES_COST),
    "Anthropic's compaction": (
        "/v1/messages",
        message(WRITES | {"iterations": [{"type": "compaction", "input_tokens": 7, "output_tokens": 1}, WRITES]}),
        WRITES_COST + 17,
    ),
    "Responses": ("/v1/responses", RESPONSE, 1200),
    "Responses, streamed": ("/v1/responses", [{"type": "response.completed", "response": RESPONSE}], 1200),
    "Gemini": ("/v1beta/models/m:generateContent", GEMINI, 730),
    "Gemini, streamed": ("/v1beta/models/m:streamGenerateContent", [GEMINI], 730),
    "embeddings": ("/v1/embeddings", {"usage": {"total_tokens": 100}}, 100),
    "Bedrock's InvokeModel": ("/model/m/invoke", {"usage": BEDROCK}, 700),
    "JSON Lines": ("/api/generate", '{"done": false}\n{"prompt_eval_count": 100, "eval_count": 10}\n', 200),
    "an API of nobody's": ("/llm/ask", {"usage": PLAIN}, 200),
}
UNREAD = ("embeddings", "Bedrock's InvokeModel", "JSON Lines", "an API of nobody's")
UNPRICED = {
    "no usage": ("/chat/completions", chat(None)),
    "zeros": ("/chat/completions", chat(dict.fromkeys(PLAIN, 0))),
    "no count of output": ("/chat/completions", chat({"prompt_tokens": 100})),
    "no reply of this API": ("/chat/completions", "<html>"),
    "a stream that ends early": ("/v1/messages", MESSAGE_EVENTS[:2]),
    "a timeout": ("/hang/chat/completions", chat(PLAIN)),
    "an unread API without counts": ("/llm/ask", {"answer": "ok"}),
}


@pytest.fixture
def provider(write, monkeypatch):
    """Sends `.reply` to every request: JSON, text, or a list of events."""
    state = SimpleNamespace(reply=None, calls=0)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            state.calls += 1
            if "hang" in self.path:
                return time.sleep(0.4)
            text = state.reply if isinstance(state.reply, str) else json.dumps(state.reply)
            if is_stream := isinstance(state.reply, list):
                text = "".join(f"data: {json.dumps(event)}\n\n" for event in state.reply)
            self.send_response(500 if "refuse" in self.path else 200)
            self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            return self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    write("bot.py", AGENT)
    with listening(Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PROVIDER", state.url)
        yield state


def capped(cap, *texts, agent="bot:each", **suite):
    cases = [{"id": f"c{n}", "input": text} for n, text in enumerate(texts)]
    suite = {"prices": PRICES, "expect": [{"equals": "ok"}], "concurrency": 1} | suite
    return run_suite("--max-cost", str(cap), agent=agent, cases=cases, **suite)


@pytest.mark.parametrize("name", PRICED)
def test_budget_and_cap_count_the_whole_cost(provider, name):
    path, provider.reply, cost = PRICED[name]
    trial = run_case("bot:post", {"input": path, "expect": [{"budget": {"cost": cost - 1}}]}, prices=PRICES)
    assert (trial["status"], trial["usage"]["cost"]) == ("fail", cost)
    assert trial["steps"][1]["kind"] == ("http" if name in UNREAD else "model")
    outcome = capped(2 * cost, path, path, path)
    assert provider.calls == 1 + 2
    assert f"with {2 * cost:.4g} spent" in outcome.output


@pytest.mark.parametrize("name", UNPRICED)
def test_call_without_counts_passes_no_budget_or_gate_and_closes_the_cap(provider, name):
    path, provider.reply = UNPRICED[name]
    trial = run_case("bot:post", {"input": path, "expect": [{"budget": {"cost": 1e9}}]}, prices=PRICES)
    assert (trial["status"], trial["usage"].get("cost")) == ("unknown", None)
    outcome = capped(1e9, path, path)
    assert provider.calls == 1 + 1
    assert "the cost cap cannot be kept" in outcome.output
    gated = run_suite(
        agent="bot:post", cases=[{"input": path, "expect": [{"equals": "ok"}]}], prices=PRICES, gate={"cost": 1e9}
    )
    assert gated.exit_code == 1, gated.output


def test_one_unpriced_call_among_priced_ones_leaves_the_total_without_a_cost(provider):
    provider.reply = chat(PLAIN)
    case = {"input": "/chat/completions /hang/llm/ask", "expect": [{"budget": {"cost": 1e9}}]}
    outcome = run_suite(agent="bot:each", cases=[case], prices=PRICES)
    assert list(outcome.statuses.values()) == ["unknown"]
    assert "100 tokens in, 10 out, and 1 call without token counts" in outcome.output


def test_model_that_is_priced_at_zero_needs_no_counts(provider):
    provider.reply = chat(None)
    free = {"*": {"input": 0, "output": 0}}
    assert (
        capped(1, "/chat/completions", "/chat/completions", prices=free, expect=[{"budget": {"cost": 0}}]).exit_code
        == 0
    )


def test_unread_api_without_a_price_is_never_called_under_a_cap(provider):
    outcome = capped(1, "/v1/embeddings", prices={"other": PRICES["*"]})
    assert (provider.calls, "price_unknown" in outcome.codes) == (0, True)


def test_timeout_counts_as_the_dearest_call_so_far(provider):
    provider.reply = chat(PLAIN)
    outcome = capped(600, "/chat/completions", *["/hang/chat/completions"] * 3)
    assert (provider.calls, "with 600 spent" in outcome.output) == (3, True)


def test_refusals_and_token_counting_are_free(provider):
    provider.reply = {"error": {"message": "busy"}}
    assert (
        capped(1, "/refuse/chat/completions /chat/completions /v1/messages/count_tokens", "/refuse/llm").exit_code == 0
    )


@pytest.mark.parametrize("agent", ["bot:post", "bot:with_requests", "bot:with_urllib"])
def test_request_that_found_no_server_is_free(provider, monkeypatch, agent, closed_address):
    monkeypatch.setenv("PROVIDER", f"http://{closed_address}")
    outcome = capped(1, "/chat/completions", "/chat/completions", agent=agent)
    assert outcome.exit_code == 0, outcome.output


def test_call_from_the_agents_own_thread_counts_toward_the_cap(provider):
    provider.reply = chat(PLAIN)
    capped(400, *["/chat/completions"] * 3, agent="bot:on_thread")
    assert provider.calls == 2


VERDICT = '{"reason": "Fine.", "score": 1}'


@pytest.mark.parametrize(
    ("api", "path", "reply", "sent"),
    [
        ("openai", "", chat(BESIDE, VERDICT), 2),
        ("anthropic", "", message(WRITES, VERDICT), 2),
        ("openai", "", "<html>", 1),
        ("openai", "/hang", None, 1),
    ],
)
def test_judges_calls_count_in_the_same_way(provider, api, path, reply, sent):
    provider.reply = reply
    judge = {"model": "j", "api": api, "base_url": provider.url + path, "api_key": ""}
    capped(1300, *"abcd", agent="bot:silent", judge=judge, expect=[{"judge": "It is fine"}])
    assert provider.calls == sent


def test_own_prices_for_cache_writes_replace_the_multiples():
    price = Price(1e6, 0, cached=0, cache_write=3e6, cache_write_1h=5e6)
    assert cost_of("m", read_usage(WRITES), {"m": price}) == 100 + 400 * 3 + 200 * 5


def test_listed_prices_know_cache_writes_and_take_no_audio_model_for_free():
    usage = read_usage(WRITES)
    dollars = (100 * 3 + 10 * 15 + 1000 * 0.3 + 400 * 3.75 + 200 * 6) / 1e6
    assert cost_of("claude-sonnet-4-5", usage, {}) == pytest.approx(dollars)
    assert cost_of("whisper-1", usage, {}) is None


IDS = {"id": "00000000-0000-4000-8000-000000000001", "name": "call"}
START, END = "2025-01-01T00:00:00Z", "2025-01-01T00:00:01Z"


def span(attributes):
    attributes |= {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    listed = [{"key": key, "value": {"stringValue": str(value)}} for key, value in attributes.items()]
    times = {"startTimeUnixNano": "1", "endTimeUnixNano": "2"}
    spans = [{"traceId": "a" * 32, "spanId": "b" * 16, "name": "chat", **times, "attributes": listed}]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def langfuse(details):
    times = {"startTime": START, "endTime": END}
    return [{**IDS, **times, "traceId": "t", "type": "GENERATION", "model": "m", "usageDetails": details}]


def langsmith(usage):
    run = {**IDS, "trace_id": IDS["id"], "run_type": "llm", "start_time": START, "end_time": END, "inputs": {}}
    return [run | {"outputs": {"usage_metadata": usage}}]


GEN_AI = {"gen_ai.usage.input_tokens": 500, "gen_ai.usage.output_tokens": 10}
OPENINFERENCE = {"llm.token_count.prompt": 100, "llm.token_count.completion": 10, "llm.token_count.total": 160}


@pytest.mark.parametrize(
    ("log", "cost"),
    [
        (span(GEN_AI | {"gen_ai.usage.cache_creation.input_tokens": 400}), 700),
        (span(GEN_AI | {"gen_ai.usage.cost": 0}), 600),
        (span({"gen_ai.usage.input_tokens": 500}), None),
        (span(OPENINFERENCE), 700),
        (
            langfuse({"input": 100, "output": 10, "cache_creation_input_tokens": 400, "cache_read_input_tokens": 1000}),
            800,
        ),
        (langfuse({"input": 100, "output": 10, "output_reasoning_tokens": 50, "total": 160}), 700),
        (langfuse({"input": 0, "output": 0, "total": 0}), None),
        (langsmith({"input_tokens": 500, "output_tokens": 10, "input_token_details": {"cache_creation": 400}}), 700),
    ],
)
def test_logged_calls_are_priced_in_the_same_way(write, log, cost):
    write("log.json", json.dumps(log))
    outcome = run_suite(cases=[{"trace": "log.json", "expect": [{"budget": {"cost": 1}}]}], prices=PRICES)
    (trial,) = outcome.json["cases"][0]["trials"]
    assert (trial["status"], trial["usage"].get("cost")) == ("fail" if cost else "unknown", cost), reasons(trial)


def test_run_with_scripted_and_live_cases_shows_the_tokens_of_the_live_ones(provider):
    provider.reply = chat(PLAIN)
    live = {"id": "live", "input": "/chat/completions", "expect": [{"equals": "ok"}]}
    outcome = run_suite(agent="bot:post", cases=[live, live | {"id": "scripted", "script": ["ok"]}])
    assert "100 tokens in, 10 out (scripted cases are not counted)" in outcome.output
