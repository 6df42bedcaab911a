"""The built-in checks. Importing this package registers them; each is exported under its key in a suite."""

from towtank.checks.behaviour import *  # noqa: F403
from towtank.checks.call_count import Called as called
from towtank.checks.call_count import NotCalled as not_called
from towtank.checks.call_list import Calls as calls
from towtank.checks.combine import AnyOf as any_of
from towtank.checks.combine import Not as not_
from towtank.checks.exception import Raises as raises
from towtank.checks.function import Python as python
from towtank.checks.grounding import *  # noqa: F403
from towtank.checks.http_count import Requested as requested
from towtank.checks.human import *  # noqa: F403
from towtank.checks.judged import *  # noqa: F403
from towtank.checks.requests import Sent as sent
from towtank.checks.routing import *  # noqa: F403
from towtank.checks.schema import JsonSchema as json_schema
from towtank.checks.similarity import *  # noqa: F403
from towtank.checks.snapshots import *  # noqa: F403
from towtank.checks.spending import Budget as budget
from towtank.checks.teams import *  # noqa: F403
from towtank.checks.text import Contains as contains
from towtank.checks.text import Equals as equals
from towtank.checks.text import Matches as matches
from towtank.checks.text import NotContains as not_contains
from towtank.checks.text import Number as number

__all__ = [
    "any_of",
    "budget",
    "called",
    "calls",
    "contains",
    "equals",
    "json_schema",
    "matches",
    "not_",
    "not_called",
    "not_contains",
    "number",
    "python",
    "raises",
    "requested",
    "sent",
]
