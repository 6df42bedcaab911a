"""One question with a system prompt on each vendor's SDK. As a command, it asks those that its arguments name."""

import contextlib
import json
import os
import sys

PROMPT = "你是客服。七天内可退。"
KEY = "key-0f3a9c1d7e5b"


def _messages(text, prompt=PROMPT, role="system"):
    return [*([{"role": role, "content": prompt}] if prompt else []), {"role": "user", "content": text}]


def _openai():
    import openai

    return openai.OpenAI(api_key=KEY, max_retries=0)


def _chat(text, prompt):
    return _openai().chat.completions.create(model="m", messages=_messages(text, prompt)).choices[0].message.content


def chat(text):
    return _chat(text, PROMPT)


def responses(text):
    return _openai().responses.create(model="m", instructions=PROMPT, input=text).output_text


def responses_items(text):
    return _openai().responses.create(model="m", input=_messages(text, role="developer")).output_text


def anthropic(text):
    import anthropic as sdk

    system = [{"type": "text", "text": PROMPT, "cache_control": {"type": "ephemeral"}}]
    client = sdk.Anthropic(api_key=KEY, max_retries=0)
    return client.messages.create(model="m", max_tokens=9, system=system, messages=_messages(text, "")).content[0].text


def gemini(text):
    from google import genai

    with genai.Client(api_key=KEY, vertexai=False) as client:
        return client.models.generate_content(model="m", contents=text, config={"system_instruction": PROMPT}).text


def bedrock(text):
    import boto3

    keys = {"aws_access_key_id": "AKIAMADEUP0123456789", "aws_secret_access_key": "made-up-secret-0123456789"}
    client = boto3.client("bedrock-runtime", "eu-west-1", **keys)
    system = [{"text": PROMPT}, {"cachePoint": {"type": "default"}}]
    reply = client.converse(modelId="m", system=system, messages=[{"role": "user", "content": [{"text": text}]}])
    return reply["output"]["message"]["content"][0]["text"]


def dashscope(text):
    import dashscope as sdk

    sdk.base_http_api_url = os.environ["DASHSCOPE_HTTP_BASE_URL"]
    return sdk.Generation.call(model="qwen-plus", messages=_messages(text), api_key=KEY).output.text


def ollama(text):
    import ollama as sdk

    with sdk.Client() as client:
        return client.chat("qwen3", _messages(text)).message.content


def chained(text):
    first = _openai().responses.create(model="m", input=_messages(text))
    return _openai().responses.create(model="m", input="and?", previous_response_id=first.id).output_text


def stored(text):
    return _openai().responses.create(model="m", prompt={"id": "pmpt_1"}, input=text).output_text


def silent(text):
    return text


def also_unread(text):
    import openai

    with contextlib.suppress(openai.BadRequestError):
        _openai().chat.completions.create(model="m", messages=[{"speaker": "system", "content": PROMPT}])
    return chat(text)


def pipeline(text):
    return "".join(_chat(text, prompt) for prompt in (PROMPT, "你是审核员。", ""))


def summarise(text):
    return _chat(text, "Summarise.")


def with_tool(text):
    return summarise(chat(text))


if __name__ == "__main__":
    for _ in sys.stdin:
        print(json.dumps(" ".join(globals()[name]("hi") for name in sys.argv[1:])), flush=True)
