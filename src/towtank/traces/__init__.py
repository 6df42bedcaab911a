"""Traces from logs, for checking without running an agent."""

from towtank.traces.load import load_trace, read_traces

__all__ = ["load_trace", "read_traces"]
