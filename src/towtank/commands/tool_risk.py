"""What a repeated or malformed call of a tool can cost, going by the tool's code. What cannot be read may cost much."""

import re
from collections.abc import Iterable

from towtank.commands.calls import has_write_verb
from towtank.intercept.tools.source import changes_nothing, only_sets_values
from towtank.language.words import words_of_name

_MONEY = re.compile(
    r"\b(re)?(pay|charg|fund|bill|invoic|credit|debit|withdraw|deposit|purchas|buy|sell|trade|transfer|wire|remit"
    r"|reimburs|compensat|checkout|top ?up|money|cash|balance)"
    r"|\b(place|create|submit|make|cancel) (\w+ )?order|^(order|book|reserve)\b"
    r"|款|付|费|钱|账|充值|提现|购|下单|订"
)
_HANDOFF = re.compile(r"^(transfer|escalate|hand ?(off|over)) to (\w+ )?(human|agent|operator)s?$|^转人工$")
_IDENTIFIER = re.compile(r"\b(u?u?ids?|no|number|code|key|sku|e?mail|phone|account|user|customer|order)\b|号|单")


def is_placeholder(tool: str) -> bool:
    """Its code only makes up a result. One that is named for money never counts, as that is too much to risk."""
    return changes_nothing(tool) and not _is_named_for_money(tool)


def is_idempotent(tool: str) -> bool:
    """A second call leaves things as the first did. A placeholder does not show that of what will replace it."""
    if _HANDOFF.search(words_of_name(tool)):
        return changes_nothing(tool) or only_sets_values(tool)
    return only_sets_values(tool) and not _is_named_for_money(tool)


def is_named_as_action(tool: str) -> bool:
    return has_write_verb(tool) or _is_named_for_money(tool)


def names_a_record(arguments: Iterable[str]) -> bool:
    """Then a part of the value may name somebody else's."""
    return any(_IDENTIFIER.search(words_of_name(name)) for name in arguments)


def _is_named_for_money(tool: str) -> bool:
    return bool(_MONEY.search(words_of_name(tool)))
