"""Asks each vendor's real SDK for a reply, and gives what it understood in one form."""

import functools
from typing import NamedTuple

import anthropic
import openai
from google import genai

from towtank.core.messages import parse_arguments


class Understood(NamedTuple):
    text: str
    calls: list
    reasoning: str
    is_cut: bool
    tokens: tuple


HELLO = [{"role": "user", "content": "你好"}]


@functools.cache
def openai_client(root):
    return openai.OpenAI(base_url=f"{root}/v1", api_key="k", max_retries=0, _strict_response_validation=True)


@functools.cache
def anthropic_client(root, version="2026-10-21"):
    headers = {"anthropic-version": version}
    return anthropic.Anthropic(
        base_url=root, api_key="k", max_retries=0, default_headers=headers, _strict_response_validation=True
    )


@functools.cache
def gemini_client(root):
    return genai.Client(api_key="k", vertexai=False, http_options={"base_url": root})


def chat(root, stream):
    api = openai_client(root).chat.completions
    if stream:
        with api.stream(model="m", messages=HELLO, stream_options={"include_usage": True}) as events:
            done = events.until_done().current_completion_snapshot
    else:
        done = api.create(model="m", messages=HELLO)
    message = done.choices[0].message
    calls = [(c.id, c.function.name, parse_arguments(c.function.arguments)) for c in message.tool_calls or []]
    tokens = (done.usage.prompt_tokens, done.usage.completion_tokens)
    is_cut = done.choices[0].finish_reason == "length"
    return Understood(message.content or "", calls, getattr(message, "reasoning_content", ""), is_cut, tokens)


def responses(root, stream):
    api = openai_client(root).responses
    if stream:
        with api.stream(model="m", input=HELLO) as events:
            seen = list(events)
        done = seen[-1].response
        assert "".join(e.delta for e in seen if e.type == "response.output_text.delta") == done.output_text
    else:
        done = api.create(model="m", input=HELLO)
    calls = [(i.call_id, i.name, parse_arguments(i.arguments)) for i in done.output if i.type == "function_call"]
    reasoning = "".join(item.summary[0].text for item in done.output if item.type == "reasoning")
    tokens = (done.usage.input_tokens, done.usage.output_tokens)
    is_cut = done.status == "incomplete" and done.incomplete_details.reason == "max_output_tokens"
    return Understood(done.output_text, calls, reasoning, is_cut, tokens)


def messages(root, stream, version="2026-10-21", beta=False):
    client = anthropic_client(root, version)
    api = client.beta.messages if beta else client.messages
    if stream:
        with api.stream(model="m", max_tokens=9, messages=HELLO) as events:
            done = events.get_final_message()
    else:
        done = api.create(model="m", max_tokens=9, messages=HELLO)
    text = "".join(block.text for block in done.content if block.type == "text")
    reasoning = "".join(block.thinking for block in done.content if block.type == "thinking")
    calls = [(block.id, block.name, block.input) for block in done.content if block.type == "tool_use"]
    tokens = (done.usage.input_tokens + done.usage.cache_read_input_tokens, done.usage.output_tokens)
    return Understood(text, calls, reasoning, done.stop_reason == "max_tokens", tokens)


def gemini(root, stream):
    api, asked = gemini_client(root).models, {"model": "m", "contents": "你好"}
    chunks = list(api.generate_content_stream(**asked)) if stream else [api.generate_content(**asked)]
    parts = [part for chunk in chunks for part in chunk.parts or []]
    text, reasoning = ("".join(p.text or "" for p in parts if bool(p.thought) == wanted) for wanted in (False, True))
    calls = [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]
    usage, is_cut = chunks[-1].usage_metadata, chunks[-1].candidates[0].finish_reason == "MAX_TOKENS"
    return Understood(text, calls, reasoning, is_cut, (usage.prompt_token_count, usage.candidates_token_count))


SDKS = {
    "chat": chat,
    "responses": responses,
    "messages": messages,
    "messages-2023": functools.partial(messages, version="2023-06-01"),
    "messages-beta": functools.partial(messages, beta=True),
    "gemini": gemini,
}
