"""Turns cases into trials. It never prints: results go to whoever asked for them."""

from towtank.core.options import Options
from towtank.core.threads import anything_running as has_abandoned_work
from towtank.engine.engine import Engine
from towtank.engine.jobs import Job
from towtank.engine.trial import Trial

__all__ = ["Engine", "Job", "Options", "Trial", "has_abandoned_work"]
