"""The cap on what the agents' live model calls may cost."""

import threading
from dataclasses import dataclass

from towtank.core.price import Price
from towtank.core.trace import Step, Trace
from towtank.engine.costs import with_costs

BUDGET = "towtank.budget"
"""Its key in `Rig.shared`."""


class Budget:
    def __init__(self, cap: float) -> None:
        self.cap = cap
        self.spent = 0.0
        self.closed_because = ""
        """Once set, no trial starts and no live model call is sent."""
        self._lock = threading.Lock()

    def spend(self, cost: float) -> None:
        with self._lock:
            self.spent += cost
            if round(self.spent, 12) >= self.cap:
                self.closed_because = f"the cost cap of {self.cap:g} was reached, with {self.spent:.4g} spent"

    def lose_count(self, why: str) -> None:
        self.closed_because = self.closed_because or f"the cost cap cannot be kept, since {why}"


@dataclass(slots=True)
class Account:
    """A suite's way to the run's budget, at its own prices."""

    budget: Budget
    prices: dict[str, Price]

    def refusal(self, call: Step) -> str:
        """Why this call must not be sent, if so."""
        if self._cost(call._replace(usage={"input_tokens": 1, "output_tokens": 1})) is None:
            self.budget.lose_count(f'the model "{call.name}" has no known price. Add it to the suite\'s "prices"')
        return self.budget.closed_because

    def charge(self, call: Step) -> None:
        if (cost := self._cost(call)) is not None:
            self.budget.spend(cost)
        else:
            advice = 'A stream may need stream_options={"include_usage": true}'
            self.budget.lose_count(f'the model "{call.name}" did not say how many tokens it used. {advice}')

    def _cost(self, call: Step) -> float | None:
        (priced,) = with_costs(Trace((call,), frozenset()), self.prices).steps
        return (priced.usage or {}).get("cost")
