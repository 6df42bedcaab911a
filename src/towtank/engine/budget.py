"""The cap on what live model calls may cost: the agents', and towtank's own."""

import threading
from dataclasses import dataclass
from typing import Any

from towtank.core.cost_cap import BUDGET, STOPPED
from towtank.core.price import Price
from towtank.core.trace import Step, Trace
from towtank.engine.costs import with_costs

__all__ = ["BUDGET", "Account", "Budget"]

_SAMPLE = {"input_tokens": 1, "output_tokens": 1}
"""Its cost shows whether a model has a price, and whether it is free."""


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

    def refusal(self, model: str) -> str:
        if self._cost(model, _SAMPLE) is None:
            self.budget.lose_count(f'the model "{model}" has no known price. Add it to the suite\'s "prices"')
        return f"{STOPPED}: {self.budget.closed_because}" if self.budget.closed_because else ""

    def charge(self, model: str, usage: dict[str, Any] | None, advice: str = "") -> None:
        if (cost := self._cost(model, usage)) is not None:
            self.budget.spend(cost)
        elif self._cost(model, _SAMPLE) != 0:
            problem = f'the model "{model}" did not say how many tokens it used'
            self.budget.lose_count(f"{problem}. {advice}" if advice else problem)

    def _cost(self, model: str, usage: dict[str, Any] | None) -> float | None:
        (priced,) = with_costs(Trace((Step(1, "model", model, usage=usage),), frozenset()), self.prices).steps
        return (priced.usage or {}).get("cost")
