"""Traces from logs, for checking without running an agent, and from the spans of a live service."""

from towtank.traces.load import load_trace, read_traces
from towtank.traces.spans import merge_spans, trace_from_spans

__all__ = ["load_trace", "merge_spans", "read_traces", "trace_from_spans"]
