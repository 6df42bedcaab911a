"""The run's cost cap, as whatever sends a model request sees it."""

from collections.abc import Sequence
from typing import Any, Protocol

from towtank.core.errors import CannotTest
from towtank.core.sentences import Text

BUDGET = "towtank.budget"
"""The key of a suite's `Account` in `CheckContext.shared`."""


class Account(Protocol):
    """A suite's share in the run's budget."""

    def refusal(self, model: str) -> Text:
        """Why no request may be sent to this model, if so. `--resume` knows the code `stopped_by_cost_cap`."""

    def charge(
        self, model: str, usage: dict[str, Any] | None, advice: Text = "", billed_tools: Sequence[str] = ()
    ) -> None:
        """`advice` says how to get token counts, should they be missing."""

    def charge_lost(self, model: str) -> None:
        """For a request that was sent, and whose reply did not come whole."""


class CapReached(CannotTest):
    """One of towtank's own model calls was not sent."""
