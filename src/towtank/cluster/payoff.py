"""How many workers this machine has room for, and whether they would finish a run sooner.

They would if a trial takes 2 ms of CPU, the process is not mostly waiting, and half a second is saved. There is room
for one on each core, within the concurrency, a container's limits and half of the memory.
"""

import contextlib
import math
import os
import sys
import time
from pathlib import Path

SHORTEST_WINDOW = 0.1
CHEAPEST_TRIAL = 0.002
"""In CPU seconds. To send a cheaper one to a worker and back costs about as much as it saves."""
BUSY = 0.6
"""The share of a core above which a process is not mostly waiting."""
LEAST_GAIN = 0.5
FORKING_TIME = 0.3
"""With the first trial, which loads what the agent imports late."""
_SECONDS_A_MODULE = 0.0013
_GROUP = Path("/sys/fs/cgroup")


def spawning_time() -> float:
    """An estimate. A worker that is not forked imports all that this process has."""
    return FORKING_TIME + len(sys.modules) * _SECONDS_A_MODULE


def room_for_workers() -> int:
    """One for each core that may be used, while they fit into half of the memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container sees all of its host's cores and memory, whatever its own limits are.
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, (_GROUP / "cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    if sys.platform == "win32":
        return cores
    import resource

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        memory = min(memory, int((_GROUP / "memory.max").read_text()))
    used = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return min(cores, memory // (2 * used))


class CpuMeter:
    """Measures the trials that run in this process, a window at a time."""

    def __init__(self, least_trials: int) -> None:
        self._least_trials = least_trials
        self._trials, self._began, self._cpu_before = 0, time.monotonic(), time.process_time()

    def count_trial(self) -> float | None:
        """At the end of a window: the CPU seconds of one trial, or 0 if these are not what takes the time."""
        self._trials += 1
        if self._trials <= self._least_trials:
            return None
        seconds = time.monotonic() - self._began
        if seconds < SHORTEST_WINDOW:
            return None
        cpu = time.process_time() - self._cpu_before
        each = cpu / (self._trials - 1)
        self._trials, self._began, self._cpu_before = 1, time.monotonic(), time.process_time()
        return each if cpu >= BUSY * seconds and each >= CHEAPEST_TRIAL else 0.0


def is_worthwhile(cpu_seconds: float, workers: int, starting_time: float) -> bool:
    return cpu_seconds * (1 - 1 / workers) - starting_time >= LEAST_GAIN
