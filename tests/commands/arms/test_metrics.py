import json
import math
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode
from urllib.request import urlopen

import prometheus_client
import pytest
from prometheus_client.parser import text_string_to_metric_families

from towtank.commands.arms.metrics import MOST_LABELS, OTHER, Metrics
from towtank.commands.arms.tally import ArmsTally, Observation
from towtank.core.errors import InputError


class Shop:
    """The candidate is slower, and fails in one category of four."""

    def __init__(self):
        self.tally = ArmsTally(paired=True, by=["category"])
        self.metrics = Metrics(self.tally)

    def serve(self, requests=80):
        for n in range(requests):
            works = bool(n % 4)
            baseline = Observation(
                True, 0.4, (("stock", True),), False, True, {"category": "图书" if works else "生鲜"}
            )
            candidate = Observation(works, 1.2, (("stock", works),), not works)
            self.tally.add(baseline, candidate)
            self.metrics.add(baseline, candidate)
        self.metrics.skip("busy")


def samples(metrics, name):
    families = text_string_to_metric_families(metrics.exposition()[0].decode())
    return [s for family in families for s in family.samples if s.name == f"towtank_shadow_{name}"]


def test_unseen_figure_has_no_series_and_the_verdict_starts_unknown():
    shop = Shop()
    assert math.isnan(samples(shop.metrics, "regressed")[0].value)
    shop.serve()
    assert {(s.labels["side"], s.labels["rating"]): s.value for s in samples(shop.metrics, "feedback_total")} == {
        ("baseline", "good"): 80,
        ("baseline", "bad"): 0,
    }
    assert samples(shop.metrics, "regressed")[0].value == 1
    assert b"towtank" not in prometheus_client.generate_latest()


def test_labels_chosen_by_traffic_are_bounded_and_nothing_is_lost():
    metrics = Metrics(ArmsTally(paired=False, by=["category"]))
    for n in range(500):
        metrics.add(
            None,
            Observation(True, tools=((f"t{n}\ud800", True),), segments={"category": f'"{n}\n', "user": str(n)}),
        )
    for name, label in (("tool_calls_total", "tool"), ("segment_requests_total", "value")):
        found = samples(metrics, name)
        assert len({s.labels[label] for s in found} - {OTHER}) == MOST_LABELS
        assert sum(s.value for s in found) == 500


def test_missing_client_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(InputError, match=r"towtank\[prometheus\]"):
        Shop()


@pytest.fixture
def prometheus(write, tmp_path):
    """Asks a real Prometheus, which scrapes a shop that serves more traffic before each scrape."""
    shop = Shop()

    class Scrape(BaseHTTPRequestHandler):
        def do_GET(self):
            shop.serve()
            body, content_type = shop.metrics.exposition(self.headers["Accept"])
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body)

    server = HTTPServer(("127.0.0.1", 0), Scrape)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    job = {
        "job_name": "shadow",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{server.server_port}"]}],
    }
    config = write("prometheus.yml", json.dumps({"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}", f"--web.listen-address={address}"]

    def ask(path, **query):
        with urlopen(f"http://{address}/api/v1/{path}?{urlencode(query)}", timeout=10) as response:
            return json.load(response)["data"]

    with subprocess.Popen(["prometheus", *options]) as process:
        try:
            deadline = time.monotonic() + 60
            while not has_three_scrapes(ask):
                assert process.poll() is None and time.monotonic() < deadline, "Prometheus did not scrape"
                time.sleep(0.2)
            yield ask
        finally:
            process.terminate()
            server.shutdown()
            server.server_close()


def has_three_scrapes(ask):
    try:
        return bool(ask("query", query="count_over_time(towtank_shadow_regressed[1m]) >= 3")["result"])
    except OSError:
        return False


@pytest.mark.integration
def test_every_query_of_the_dashboard_gives_the_served_figures_in_prometheus(prometheus, cli):
    board, panels = json.loads(cli("shadow", "--dashboard").stdout), {}
    for panel in board["panels"]:
        series = panels[panel["title"]] = {}
        for target in panel["targets"]:
            query = target["expr"].replace("$__rate_interval", "1m").replace("$job", "shadow")
            results = prometheus("query", query=query)["result"]
            assert results, query
            for result in results:
                legend = target["legendFormat"] or "{{field}}={{value}} {{measure}}"
                for label, value in result["metric"].items():
                    legend = legend.replace("{{" + label + "}}", value)
                series[legend] = round(float(result["value"][1]), 3)
    traffic = panels.pop("Traffic")
    assert traffic["baseline"] == traffic["candidate"] > traffic["skipped: busy"] > 0
    assert panels == {
        "Verdict": {"verdict": 1},
        "Segments that got worse": {
            f"category=生鲜 {name}": 1 for name in ("success", "tool_success", "fallback_rate")
        },
        "Success": {"baseline": 1, "candidate": 0.75},
        "Latency": pytest.approx(
            {
                "baseline p50": 0.375,
                "baseline p95": 0.488,
                "baseline p99": 0.498,
                "candidate p50": 1.25,
                "candidate p95": 1.475,
                "candidate p99": 1.495,
            },
            abs=0.002,
        ),
        "Tool success": {"baseline": 1, "candidate": 0.75},
        "Fallback rate": {"baseline": 0, "candidate": 0.25},
        "Good feedback": {"baseline": 1},
        "Success by segment": {
            "category=生鲜 baseline": 1,
            "category=生鲜 candidate": 0,
            "category=图书 baseline": 1,
            "category=图书 candidate": 1,
        },
        "Success by tool": {"stock baseline": 1, "stock candidate": 0.75},
    }
    metric, label = board["templating"]["list"][1]["query"].removeprefix("label_values(").removesuffix(")").split(", ")
    assert prometheus(f"label/{label}/values", **{"match[]": metric}) == ["shadow"]


def test_dashboard_is_printed_without_a_suite_and_queries_the_served_metrics(cli):
    printed = cli("shadow", "--dashboard")
    queries = [target["expr"] for panel in json.loads(printed.stdout)["panels"] for target in panel["targets"]]
    assert (printed.exit_code, printed.stderr) == (0, "")
    assert queries and all("towtank_shadow_" in query for query in queries)


def test_personal_values_of_a_given_field_are_exported_apart_and_hidden():
    metrics = Metrics(ArmsTally(paired=False, by=["contact"]))
    for contact in ("li@corp.cn", "wang@corp.cn", "li@corp.cn"):
        metrics.add(Observation(success=True, segments={"contact": contact}), None)
    text = metrics.exposition()[0].decode()
    assert "corp.cn" not in text
    assert len({line.partition('value="REDACTED-')[2][:8] for line in text.splitlines()} - {""}) == 2
