"""Serves a SmolLM2 model on loopback as an OpenAI-compatible endpoint: python server.py MODEL [PORT]"""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from chat import plain_messages, reply_message
from decoding import Answer, Model

LONGEST_ANSWER = 120


def complete(model, request):
    if request.get("stream"):
        raise ValueError("this server does not stream")
    answer = Answer(model, plain_messages(request["messages"], request.get("tools")))
    if form := (request.get("response_format") or {}).get("json_schema"):
        answer.write_json(form["schema"])
        ended = True
    else:
        ended = answer.write_freely(min(request.get("max_tokens") or LONGEST_ANSWER, LONGEST_ANSWER))
    message = reply_message(answer.text)
    finish = "tool_calls" if "tool_calls" in message else "stop" if ended else "length"
    return {
        "id": f"chatcmpl-{time.time_ns()}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model.name,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": answer.prompt_size,
            "completion_tokens": answer.size,
            "total_tokens": len(answer.tokens),
        },
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            return self._send(404, {"error": {"message": "only /v1/chat/completions is served"}})
        try:
            status, document = 200, complete(self.server.model, json.loads(body))
        except (ValueError, LookupError, TypeError) as error:
            status, document = 400, {"error": {"message": f"{type(error).__name__}: {error}"}}
        return self._send(status, document)

    def _send(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def listen(name, port=0):
    """Requests are answered one at a time, since each takes every core."""
    server = HTTPServer(("127.0.0.1", port), Handler)
    server.model = Model(name)
    return server


if __name__ == "__main__":
    server = listen(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 0)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
