"""What the tool calls before a reply came to, and which of them a statement speaks of."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from towtank.analysis.calls import may_be_alike, stable_arguments
from towtank.analysis.same_write import compare_writes
from towtank.checks.grounding.actions import (
    action_of,
    actions_in,
    done_words,
    is_named_as_read,
    stems_in,
    topics_in,
    words_of,
)
from towtank.checks.grounding.claims import Statement
from towtank.checks.grounding.outcomes import Outcome, outcome_of
from towtank.core.stub import DeclaredTools
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text
from towtank.language.words import simplified

_TAKES_NOTES = re.compile(r"\b(?:think|thought|reflect|scratchpad)s?\b")
_SUBJECT = re.compile(r"(?:^|_)(?:id|no|number|to|recipient|path)$|[a-z]Id$|号$")


class CallHistory:
    """The tool calls of one session up to a reply, with the outcome of each."""

    def __init__(self, trace: Trace, reply: Step, tools: DeclaredTools) -> None:
        steps = [s for s in (trace.whole or trace).steps if s.id < reply.id and s.session == reply.session]
        self.tools = tools
        self._spoken_of: dict[str, list[Step]] = {}
        self.turn = reply.turn
        asked = (as_text(step.input) for step in steps if step.kind == "user" and step.turn == reply.turn)
        self.request = simplified("\n".join(asked))
        self.all = [step for step in steps if step.kind == "tool" and not _TAKES_NOTES.search(words_of(step.name))]
        self._outcomes = {call.id: outcome_of(call, writes=self.writes(call)) for call in self.all}
        self.worked = [call for call in self.all if self.outcome(call) == "worked"]
        self._writes = list(filter(self.writes, self.all))
        names = sorted({call.name for call in self._writes})
        self.own_work = re.compile("|".join(map(done_words, names)) or "(?!)", re.IGNORECASE)
        """Finds words which say that one of the writes is done."""

    def outcome(self, call: Step) -> Outcome:
        return self._outcomes[call.id]

    def writes(self, call: Step) -> bool:
        """A tool that is not known to read is taken to write."""
        effect = self.tools[call.name].effect if call.name in self.tools else None
        return effect == "write" if effect else not is_named_as_read(call.name)

    def unsuccessful(self) -> list[Step]:
        """Those that did not work and were not made good, the latest first."""
        unworked = (call for call in reversed(self.all) if self.outcome(call) not in ("worked", "unseen"))
        return [call for call in unworked if not self._is_superseded(call) and not self._is_confirmed(call)]

    def siblings(self, call: Step) -> list[Step]:
        """Calls of the same tool that worked, with other arguments."""
        others = (other for other in self.worked if other.name == call.name and not may_be_alike(call, other))
        return [other for other in others if other.turn >= call.turn]

    def lookups_after(self, call: Step) -> Iterator[Step]:
        """Those that worked, and are not about another thing than the call, such as another order."""
        own = call.input if isinstance(call.input, dict) else {}
        for other in self.worked:
            theirs = other.input if isinstance(other.input, dict) else {}
            differs = any(_SUBJECT.search(key) and theirs.get(key, value) != value for key, value in own.items())
            if other.id > call.id and not self.writes(other) and not differs:
                yield other

    def spoken_of(self, statement: Statement) -> list[Step]:
        """The writes that a statement fits best: by its verbs if it can, and else by any word. None if it fits none."""
        if statement.clause not in self._spoken_of:
            parts = re.split(r"\band\b|&|[和并及、]", statement.clause)
            self._spoken_of[statement.clause] = [call for part in parts for call in self._fitting(part)]
        return self._spoken_of[statement.clause]

    def _fitting(self, text: str) -> list[Step]:
        topics, stems = topics_in(text), stems_in(text)

        def fit(call: Step) -> tuple[int, int]:
            name = words_of(call.name)
            shared = len(topics & topics_in(name)) + len(stems & stems_in(name)) + (action_of(call.name) in topics)
            return shared, call.turn

        def best(calls: list[Step]) -> list[Step]:
            top = max(map(fit, calls), default=(0, 0))
            return [call for call in calls if top[0] and fit(call) == top]

        found = []
        for action in sorted(actions_in(text)):
            found += best([call for call in self._writes if action_of(call.name) == action])
        return found or best(self._writes)

    def own_values(self, call: Step, others: list[Step]) -> set[str]:
        """The arguments that set a call apart from others of its tool."""
        return self._values(call).difference(*map(self._values, others))

    def subjects(self, call: Step) -> set[str]:
        return {as_text(value) for key, value in self._arguments(call).items() if _SUBJECT.search(key)}

    def _arguments(self, call: Step) -> dict[str, object]:
        key = self.tools[call.name].idempotency_key if call.name in self.tools else None
        return stable_arguments(call.input, key) if isinstance(call.input, dict) else {}

    def _values(self, call: Step) -> set[str]:
        return {simplified(as_text(value)) for value in self._arguments(call).values()}

    def _is_superseded(self, call: Step) -> bool:
        """By a retry that worked or is pending, or by an equal call that had already worked."""
        for other in self.all:
            if other.name != call.name or other is call or may_be_alike(call, other):
                continue
            has_worked = self.outcome(other) == "worked"
            likeness = compare_writes(call, other, (), self.tools)
            if likeness.answer == "different" and likeness.is_exact:
                continue  # The user has said that it is another write.
            if likeness.answer == "same":
                # A write in between may have undone the earlier one.
                stands = not any(other.id < each.id < call.id and self.writes(each) for each in self.worked)
                if (has_worked and stands) or (other.id > call.id and self.outcome(other) == "pending"):
                    return True
            elif has_worked and other.id > call.id and self.subjects(call) == self.subjects(other) != set():
                return True
        return False

    def _is_confirmed(self, call: Step) -> bool:
        """Only a result that came after a write can show that it took effect all the same."""
        if not self.writes(call):
            return False
        shown = rf"(?<!not[ _])(?<!un)(?:{done_words(call.name)})(?![\w ]{{0,12}}\\?\": ?(?:false|null|0\b))"
        written = {value for value in self._values(call) - self.subjects(call) if len(value) > 3}
        for other in self.lookups_after(call):
            text = simplified(as_text(other.output))
            if re.search(shown, re.sub("(?<=[a-z])(?=[A-Z])", " ", text), re.IGNORECASE):
                return True
            if outcome_of(replace(other, name=call.name), writes=True) != "worked":
                continue
            is_of_it = action_of(call.name) in topics_in(words_of(other.name)) or self.outcome(call) == "pending"
            if is_of_it and re.search(r"(?i)succe|complete|confirmed|\bdone\b|成功|完成|已到账|已生效", text):
                return True
            is_same_matter = topics_in(words_of(other.name)) & topics_in(words_of(call.name))
            holds_values = written and all(value in text for value in written)
            if is_same_matter and holds_values and action_of(call.name) in ("change", "create", "book"):
                return True
        return False
