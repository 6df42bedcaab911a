"""The nginx configurations of examples/nginx, with a real nginx and a real Prometheus."""

import json
import re
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest

from support import ROOT
from support.shadowing import eventually, mirror, request, send, write_store

pytestmark = pytest.mark.integration


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def program(name, *args, port):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    assert path, f"{name} is missing. .ci/install-programs installs it"
    log = Path(f"{name}.log")
    with log.open("w") as output, subprocess.Popen([path, *args], stdout=output, stderr=output) as process:

        def listens():
            assert process.poll() is None, log.read_text()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def nginx(name, ports):
    """Only the ports differ from the example."""
    block, port = (ROOT / "examples/nginx" / name).read_text(encoding="utf-8"), free_port()
    block = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda found: str({8080: port, **ports}[int(found[0])]), block)
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
    Path("nginx.conf").write_text(f"{main} http {{ access_log off; {folders}\n{block} }}")
    return program("nginx", "-p", str(Path.cwd()), "-c", "nginx.conf", "-e", "stderr", port=port)


@contextmanager
def live_service(name):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{name}{self.headers.get('X-Arm', '')}".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def prometheus(target):
    job = {
        "job_name": "shadow",
        "authorization": {"credentials": "change-me"},
        "static_configs": [{"targets": [target]}],
    }
    Path("prometheus.yml").write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}))
    port = free_port()
    return program("prometheus", "--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{port}", port=port)


def query(url, expression):
    status, text = send(f"{url}/api/v1/query?{urlencode({'query': expression})}")
    return json.loads(text)["data"]["result"] if status == 200 else []


def test_regression_in_one_category_of_mirrored_traffic_is_named_by_prometheus_and_the_report(write):
    flags = ("--baseline", "store:live", "--segment", "category", "--token", "change-me")
    with (
        mirror(write_store(write), *flags) as shadow,
        prometheus(shadow.url.removeprefix("http://")) as scraper,
        live_service("live") as live,
        nginx("mirror.conf", {8000: live, 8910: shadow.url.rpartition(":")[2]}) as front,
    ):
        assert {send(f"{front}/v1/chat", request(n)) for n in range(120)} == {(200, "live")}
        eventually(lambda: query(scraper, 'sum(towtank_shadow_requests_total{side="candidate"}) == 120'))
        named = [series["metric"] for series in query(scraper, "towtank_shadow_segment_regressed == 1")]
        status, output, record = shadow.end(signal.SIGINT)
        assert send(f"{front}/v1/chat", request(0)) == (200, "live")
    assert [(labels["field"], labels["value"], labels["measure"]) for labels in named] == [
        ("category", "家电", "success")
    ]
    assert (status, record["statuses"]["fail"]) == (1, 30)
    assert "WORSE in category=家电" in output
    assert not Path("reserved.txt").exists()


def test_split_sends_about_one_user_in_twenty_to_arm_b_and_keeps_them_there():
    with live_service("a") as a, live_service("b") as b, nginx("split.conf", {8000: a, 8001: b}) as front:
        arms = [send(front, b"{}", {"X-User-Id": f"u{n}"})[1] for n in range(600)]
        in_b = [n for n, arm in enumerate(arms) if arm == "bB"]
        assert {send(front, b"{}", {"X-User-Id": f"u{n}"})[1] for n in in_b} == {"bB"}
    assert set(arms) == {"aA", "bB"}
    assert 15 <= len(in_b) <= 45
