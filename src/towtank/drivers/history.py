"""The earlier messages of a session, as towtank passes them to an agent that keeps none."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from towtank.core.agent import SessionOptions
from towtank.core.errors import CannotTest
from towtank.core.messages import estimate_tokens, split_content
from towtank.core.sentences import Sentence, msg, msg_count
from towtank.core.values import as_text, plain
from towtank.runtime.recorder import call_site

T = TypeVar("T")


class History:
    """A session's messages, for an agent that is given them with each turn."""

    def __init__(self, options: SessionOptions) -> None:
        self._messages = list(options.history)
        self._limit = options.max_context_tokens

    def before(self, text: str) -> list[dict[str, Any]]:
        """A copy, since agents append to what they are given."""
        kept = trimmed(self._messages, text, self._limit, lambda m: (m["role"], split_content(m.get("content"))[0]))
        return [plain(message) for message in kept]

    def add(self, content: Any, reply: Any) -> None:
        answer = "" if reply is None else as_text(reply)
        self._messages += [{"role": "user", "content": content}, {"role": "assistant", "content": answer}]


def history_refused(why: Sentence) -> CannotTest:
    return CannotTest(msg("history_refused", "the case has a history, but {why}", why=why))


def preset_texts(options: SessionOptions, system_refused_by: str = "") -> list[tuple[str, str]]:
    """The case's history as roles and texts. Name the framework if its history has no place for a system message."""
    for message in options.history:
        if message["role"] not in ("system", "user", "assistant") or message.get("tool_calls"):
            problem = msg("history_text_only", "this agent's history can be preset with text only.")
            raise CannotTest(problem + msg("play_calls_as_turns", " Play its tool calls as turns."))
        if message["role"] == "system" and system_refused_by:
            problem = msg("system_in_history", "{name} has no system messages in a history.", name=system_refused_by)
            raise CannotTest(problem + msg("remove_system_message", " Take it out of the case's."))
    return [(message["role"], as_text(message.get("content") or "")) for message in options.history]


def trimmed(messages: Sequence[T], text: str, limit: int | None, read: Callable[[T], tuple[str, str]]) -> list[T]:
    """Drops the oldest whole turns until the rest and the new text fit. System messages stay.

    `read` gives a message's role and text.
    """
    if limit is None:
        return list(messages)
    described = [read(message) for message in messages]
    excess = estimate_tokens(text) + sum(estimate_tokens(content) for _, content in described) - limit
    kept = []
    dropping = excess > 0
    for message, (role, content) in zip(messages, described, strict=True):
        # Stopping only at a user's message never parts a tool call from its result.
        dropping = dropping and not (excess <= 0 and role == "user")
        if dropping and role != "system":
            excess -= estimate_tokens(content)
        else:
            kept.append(message)
    at = call_site.get()
    if at and len(kept) < len(messages):
        dropped = msg_count("message_count", "{count} message", "{count} messages", count=len(messages) - len(kept))
        facts = {"turn": at.turn.number, "messages": dropped, "most": limit}
        warning = msg(
            "history_trimmed", "turn {turn}: the oldest {messages} did not fit max_context_tokens ({most})", **facts
        )
        at.recorder.warn(warning)
    return kept
