"""Redaction: all that towtank writes or prints goes through a `Redactor`.

`names` tells a credential by its field, and `credentials` finds one in a text. `personal` and `logs` find and
replace personal data. The last three modules' patterns are compiled only once a text may hold something.
"""

from collections.abc import Callable
from typing import Any

from towtank.redaction.names import REDACTED, REDACTED_NUMBER
from towtank.redaction.redactor import Redactor, each_text, environment_secrets

__all__ = ["REDACTED", "REDACTED_NUMBER", "Redact", "Redactor", "each_text", "environment_secrets"]

Redact = Callable[[Any], Any]
"""Returns a redacted copy of a value."""
