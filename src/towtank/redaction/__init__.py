"""Redaction: all that towtank writes or prints goes through a `Redactor`.

`names` tells a credential by its field, and `credentials` finds one in a text. `personal`, `people` and `logs`
find personal data, for which `stand_ins` and `pseudonyms` make others. These are imported only once they are needed.
"""

from collections.abc import Callable
from typing import Any

from towtank.redaction.names import REDACTED, REDACTED_NUMBER
from towtank.redaction.redactor import Redactor, each_text, environment_secrets

__all__ = ["REDACTED", "REDACTED_NUMBER", "Redact", "Redactor", "each_text", "environment_secrets"]

Redact = Callable[[Any], Any]
"""Returns a redacted copy of a value."""
