"""A model step keeps the request's body as it was sent."""

import json

from support.model_server import chat_server
from support.suites import run_suite
from towtank.store.run import load_run

KEY = "sk-proj-" + "a1B2c3D4" * 6
BOT = """
import json, urllib.request
history = []
def agent(text):
    history.append(dict(role="user", content=[dict(type="text", text=text)]))
    body = dict(model="m", messages=history, stream=False)
    with urllib.request.urlopen("{url}/chat/completions", json.dumps(body).encode()) as response:
        return json.load(response)["choices"][0]["message"]["content"]
"""


def talk(write, *turns):
    with chat_server(lambda _: "ok") as server:
        write("bot.py", BOT.format(url=server.url))
        run_suite(agent="bot:agent", cases=[{"turns": [{"say": text} for text in turns], "expect": {"equals": "ok"}}])
    run = load_run()
    steps = run.trace_of(run.cases[0].trials[0]).of_kind("model")
    return server, steps, (run.folder / "trials.jsonl").read_text(encoding="utf-8")


def test_body_is_what_the_server_got_and_its_history_is_stored_once(write):
    server, steps, stored = talk(write, "退款", "b", "c")
    assert [step.sent for step in steps] == [body for _, body in server.requests]
    assert steps[0].input["messages"] == [{"role": "user", "content": "退款"}]
    assert stored.count('{"type":"text","text":"退款"}') == 1


def test_body_is_redacted(write):
    _, [step], stored = talk(write, f"my key is {KEY}")
    assert "my key is" in json.dumps(step.sent)
    assert KEY not in stored
