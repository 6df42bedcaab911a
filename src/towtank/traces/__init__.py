"""Traces from logs, for checking without running an agent, and from the spans of a live service."""

from typing import TYPE_CHECKING

from towtank.core.lazy import exports

if TYPE_CHECKING:
    from towtank.traces.load import load_trace, read_traces
    from towtank.traces.span_merge import merge_spans
    from towtank.traces.spans import trace_from_spans

__all__ = ["load_trace", "merge_spans", "read_traces", "trace_from_spans"]

_HOMES = {"load_trace": "load", "merge_spans": "span_merge", "read_traces": "load", "trace_from_spans": "spans"}

if not TYPE_CHECKING:
    __getattr__ = exports(__name__, _HOMES)
