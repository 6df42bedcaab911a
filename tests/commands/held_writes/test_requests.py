"""Which POSTs reach a real service when writes are held back."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.suites import run_case

WRITES = {
    "/sql/query": {"query": "DELETE FROM orders"},
    "/saved/search": {"name": "tea"},
    "/keys/token": {"owner": "li"},
    "/rpc": {"jsonrpc": "2.0", "method": "notifications/send"},
    "/cart/update": {"jsonrpc": "2.0", "params": {"quantity": 2}},
}
READS = {
    "/graphql": {"query": "{ orders { id } }"},
    "/mcp/notice": {"jsonrpc": "2.0", "method": "notifications/initialized"},
    "/mcp/answer": {"jsonrpc": "2.0", "id": 1, "result": {}},
    "/declared/search": {"text": "tea"},
}
AGENT = """
import httpx
def agent(text):
    with httpx.Client(base_url=URL) as client:
        return str([client.post(path, json=body).status_code for path, body in POSTS.items()])
"""


@pytest.fixture
def service():
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            posted.append(self.path)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posted
        server.shutdown()


def test_post_is_sent_only_if_its_protocol_or_the_suite_says_that_it_reads(write, service):
    url, posted = service
    write("poster.py", f"URL, POSTS = {url!r}, {WRITES | READS!r}{AGENT}")
    tools = {"POST /declared/search": {"effect": "read"}}
    trial = run_case("poster:agent", {"input": "go", "expect": {"contains": "200"}}, hold_writes=True, tools=tools)
    assert (trial["status"], posted) == ("pass", list(READS))
