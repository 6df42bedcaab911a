"""Notices the containers of a namespace that have died, even if they were started again at once."""

import threading
import time

from towtank.core.sentences import Sentence
from towtank.drivers.environments.kubernetes import workloads
from towtank.drivers.environments.kubernetes.kubectl import Kubectl


class Deaths:
    """The containers that have died. Each is dated by when it was noticed, since a node's clock is not this one."""

    def __init__(self, kubectl: Kubectl) -> None:
        self._kubectl = kubectl
        self._noticed: dict[str, tuple[float, Sentence]] = {}
        """By the container's id."""
        self._last_look = 0.0
        self._lock = threading.Lock()

    def look(self) -> None:
        """Callers that wait together share one look, since many trials can break at once."""
        asked = time.perf_counter()
        with self._lock:
            if self._last_look > asked:
                return
            began = time.perf_counter()
            for id, ending in workloads.deaths_in(self._kubectl.get("pods")):
                self._noticed.setdefault(id, (time.perf_counter(), ending))
            self._last_look = began

    def first_since(self, since: float) -> Sentence | None:
        """`since` is a `time.perf_counter`."""
        self.look()
        with self._lock:
            return next((ending for moment, ending in self._noticed.values() if moment >= since), None)
