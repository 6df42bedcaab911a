"""The addresses that agents in other processes are pointed at."""

import json
import subprocess
import sys
from urllib.request import Request, urlopen

SUITE = """
agent: {http: {url: "http://agent.invalid"}}
gateway: {token: secret, http: {post: "http://post.invalid"}}
cases:
  - id: a
    input: hello
    script: [{forever: scripted}]
    stubs: [{http: "http://post.invalid/parcel", returns: stubbed}]
    expect: [{contains: scripted}]
"""
MESSAGES = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hello"}]}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "hello"}]}]}
ROUTES = [
    ("/k/secret/v1/chat/completions", {}, MESSAGES, "scripted"),
    ("/k/secret/v1/responses", {}, {"model": "m", "input": "hello"}, "scripted"),
    ("/k/secret/v1/messages", {"anthropic-version": "2023-06-01"}, MESSAGES, "scripted"),
    ("/k/secret/v1beta/models/m:generateContent", {}, CONTENTS, "scripted"),
    ("/k/secret/v1beta/models/m:streamGenerateContent?alt=sse", {}, CONTENTS, "data:"),
    ("/k/secret/t/a/http/post/parcel", {}, {}, "stubbed"),
    ("/http/post/parcel", {"x-towtank-token": "secret", "x-towtank-case": "a"}, {}, "stubbed"),
]


def test_every_route_answers(write):
    command = [sys.executable, "-m", "towtank", "serve", write("s.tank.yaml", SUITE)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            root = server.stdout.readline().strip().removeprefix("export TOWTANK_URL=").removesuffix("/k/secret")
            for path, headers, body, expected in ROUTES:
                sent = Request(root + path, json.dumps(body).encode(), {"content-type": "application/json", **headers})
                with urlopen(sent, timeout=20) as response:
                    assert expected in response.read().decode(), path
        finally:
            server.kill()
