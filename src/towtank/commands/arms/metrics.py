"""Prometheus metrics of a comparison, in a registry of their own."""

from collections import defaultdict
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from towtank.commands.arms.comparison import comparison_record
from towtank.commands.arms.tally import TOOL, ArmsTally, Observation
from towtank.core.errors import missing_extra
from towtank.core.sentences import msg
from towtank.report.text import printable

if TYPE_CHECKING:
    from prometheus_client import Counter

MOST_LABELS = 50
"""Values of one label. Traffic chooses them, and each would be a series that Prometheus has to keep."""
OTHER = "(other)"
_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5, 10, 15, 20, 30, 45, 60, 120, 300)


class Metrics:
    """The counters and gauges of a tally. Give it what the tally is given, and lock `exposition` against that."""

    def __init__(self, tally: ArmsTally) -> None:
        try:
            import prometheus_client as client
        except ImportError:
            raise missing_extra(msg("serving_metrics", "Serving metrics"), "prometheus") from None
        self._tally = tally
        self._labels: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        self.registry = client.CollectorRegistry()
        common: dict[str, Any] = {"namespace": "towtank_shadow", "registry": self.registry}

        def counter(name: str, text: str, *labels: str) -> "Counter":
            return client.Counter(name, text, labels, **common)

        def gauge(name: str, text: str, *labels: str) -> client.Gauge:
            return client.Gauge(name, text, labels, **common)

        self._requests = counter("requests", "Requests whose outcome is known.", "side", "outcome")
        self._by_segment = counter("segment_requests", "Requests by segment.", "side", "field", "value", "outcome")
        self._tools = counter("tool_calls", "Tool calls.", "side", "tool", "outcome")
        self._fallbacks = counter("fallbacks", "Requests, by whether a failed call was given up.", "side", "fell_back")
        self._feedback = counter("feedback", "Rated requests.", "side", "rating")
        self._skipped = counter("skipped", "Requests that were not sent to the candidate.", "reason")
        self._latency = client.Histogram("latency_seconds", "Time to answer.", ["side"], buckets=_BUCKETS, **common)
        self._regressed = gauge("regressed", "1 if the verdict so far is regressed, NaN if it is unknown.")
        self._named = gauge("segment_regressed", "1 for a segment named as worse.", "field", "value", "measure")

    def add(self, baseline: Observation | None, candidate: Observation | None) -> None:
        sides = {"baseline": baseline or Observation(), "candidate": candidate or Observation()}
        segments = {**sides["candidate"].segments, **sides["baseline"].segments}
        for side, seen in sides.items():
            self._add(side, seen, segments)

    def skip(self, reason: str) -> None:
        """`reason` is one of a few fixed words, such as `dropped`."""
        self._skipped.labels(reason).inc()

    def exposition(self, accept: str = "") -> tuple[bytes, str]:
        """The body and the Content-Type that answer a scrape with this Accept header."""
        from prometheus_client.exposition import choose_encoder

        record = comparison_record(self._tally)
        self._regressed.set(float("nan") if record["verdict"] == "unknown" else record["verdict"] == "regressed")
        self._named.clear()
        for segment in [entry for entry in record["segments"] if entry["direction"] == "worse"][:MOST_LABELS]:
            self._named.labels(printable(segment["field"]), printable(segment["value"]), segment["measure"]).set(1)
        encode, content_type = choose_encoder(accept)
        return encode(self.registry), content_type

    def _add(self, side: str, seen: Observation, segments: dict[str, str]) -> None:
        _count(self._requests, [side], seen.success)
        _count(self._fallbacks, [side], seen.fallback, ("true", "false"))
        _count(self._feedback, [side], seen.feedback, ("good", "bad"))
        if seen.latency is not None:
            self._latency.labels(side).observe(seen.latency)
        for tool, worked in seen.tools:
            _count(self._tools, [side, self._bounded(tool, TOOL)], worked)
        # Only given fields become labels: one that was found may hold user ids.
        for field in self._tally.by:
            if field in segments:
                value = self._bounded(self._tally.label(field, segments[field]), "field", field)
                _count(self._by_segment, [side, field, value], seen.success)

    def _bounded(self, value: str, *label: str) -> str:
        known = self._labels[label]
        if len(known) < MOST_LABELS:
            known.add(value)
        return printable(value) if value in known else OTHER


def _count(
    counter: "Counter", labels: list[str], is_first: bool | None, outcomes: tuple[str, str] = ("success", "failure")
) -> None:
    """Both series appear together, so that a share of 0 differs from one that was never seen."""
    if is_first is not None:
        counter.labels(*labels, outcomes[0]).inc(is_first)
        counter.labels(*labels, outcomes[1]).inc(not is_first)


def dashboard() -> str:
    """The Grafana dashboard for these metrics, as JSON to import."""
    return files(__package__).joinpath("dashboard.json").read_text(encoding="utf-8")
