"""Stored runs, their statistics and their gates."""

from towtank.runs.gates import GateResult, check_gates, run_passed
from towtank.runs.intervals import pass_rate_interval
from towtank.runs.reader import load_run
from towtank.runs.run import Run
from towtank.runs.summary import summarize
from towtank.runs.writer import RunWriter

__all__ = ["GateResult", "Run", "RunWriter", "check_gates", "load_run", "pass_rate_interval", "run_passed", "summarize"]
