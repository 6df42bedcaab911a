import gzip
import http.server
import json
import threading
import zlib
from pathlib import Path

import brotli
import pytest
import zstandard

BODY = '{"status": "已发货", "api_key": "sk-live-0123456789abcdefghijklmn"}'.encode()
PACKED = {
    "gzip": ("gzip", gzip.compress(BODY)),
    "capitals": ("GZIP", gzip.compress(BODY)),
    "members": ("gzip", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
    "deflate": ("deflate", zlib.compress(BODY)),
    "bare": ("deflate", zlib.compress(BODY, wbits=-15)),
    "br": ("br", brotli.compress(BODY)),
    "zstd": ("zstd", zstandard.compress(BODY)),
    "gbk": ("identity", BODY.decode().encode("gbk")),
}
UNKNOWN = {"unknown": ("reversed", BODY[::-1])}
STREAMED = [("已", None), ("发货", "stop")]
AGENT = """
import gzip, json, urllib.request, zlib
import aiohttp, brotli, httpx, requests, zstandard

def unpacked(body, kind):
    if kind in ("deflate", "bare"):
        return zlib.decompress(body, -15 if kind == "bare" else 15)
    if kind in ("br", "zstd"):
        return (brotli if kind == "br" else zstandard).decompress(body)
    if kind == "gbk":
        return body.decode("gbk")
    return body[::-1] if kind == "unknown" else gzip.decompress(body)

async def agent(text):
    client, url = text.split()
    if client == "openai":
        import openai
        model = openai.OpenAI(base_url=url, api_key="k")
        events = model.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}], stream=True)
        return "".join(event.choices[0].delta.content for event in events)
    if client == "urllib":
        with urllib.request.urlopen(url) as response:
            assert response.headers["content-encoding"]
            body = response.read()
    elif client == "requests_raw":
        body = requests.get(url, stream=True).raw.read()
    elif client == "httpx_raw":
        with httpx.stream("GET", url, verify=False) as response:
            body = b"".join(response.iter_raw())
    elif client.startswith("aiohttp"):
        async with aiohttp.ClientSession(auto_decompress=client == "aiohttp") as session, session.get(url) as response:
            body = await response.read()
    else:
        body = (requests.get(url) if client == "requests" else httpx.get(url, verify=False)).content
    if client == "urllib" or client.endswith("_raw"):
        body = unpacked(body, url.rpartition("/")[2])
    return json.loads(body)["status"]
"""


class Service(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        encoding, body = (PACKED | UNKNOWN)[self.path[1:]]
        self.send_response(200)
        self.send_header("content-type", "application/json; charset=" + ("GBK" if self.path == "/gbk" else "utf-8"))
        self.send_header("content-encoding", encoding)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        choices = [{"index": 0, "delta": {"content": word}, "finish_reason": end} for word, end in STREAMED]
        events = [*(json.dumps({"choices": [choice]}) for choice in choices), "[DONE]"]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-encoding", "gzip")
        self.end_headers()
        self.wfile.write(gzip.compress("".join(f"data: {event}\n\n" for event in events).encode()))

    def log_message(self, *_):
        pass


@pytest.fixture
def record(cli, write):
    def record(calls, exit_code=0):
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}"
            cases = [{"id": f"{client}-{kind}", "input": f"{client} {url}/{kind}"} for client, kind in calls]
            write("parcels.py", AGENT)
            write("a.tank.json", json.dumps({"agent": "parcels:agent", "expect": {"equals": "已发货"}, "cases": cases}))
            outcome = cli("run", "a.tank.json", "--mode", "record")
            server.shutdown()
        assert outcome.exit_code == exit_code, outcome.output
        return outcome

    return record


def test_each_client_gets_each_encoding_in_replay_as_it_did_live(cli, record):
    raw = [(client, kind) for client in ("urllib", "requests_raw", "httpx_raw", "aiohttp_raw") for kind in PACKED]
    kinds = ("gzip", "deflate", "bare", "br")
    record([("openai", "v1"), *raw, *((client, kind) for client in ("requests", "httpx", "aiohttp") for kind in kinds)])
    outcome = cli("run", "a.tank.json", "--mode", "replay")
    assert outcome.exit_code == 0, outcome.output


def test_packed_body_is_written_as_redacted_text(record):
    record([("urllib", kind) for kind in PACKED])
    texts = [file.read_text("utf-8") for file in Path("recordings").rglob("*.json")]
    assert ["已发货" in text and "sk-live" not in text for text in texts] == [True] * len(PACKED)


def test_body_that_cannot_be_unpacked_is_an_error_and_is_not_recorded(record):
    outcome = record([("urllib", "unknown")], exit_code=1)
    assert outcome.statuses == {"urllib-unknown": "error"} and "response_not_redactable" in outcome.codes
    assert not list(Path().rglob("recordings/**/*.json"))
