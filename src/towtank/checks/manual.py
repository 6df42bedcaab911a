"""The check that a person decides."""

from dataclasses import dataclass
from typing import ClassVar

from towtank.checks.base import read_as_written, status_of
from towtank.checks.layout import explain
from towtank.checks.unread import THE_ANSWER
from towtank.core.sentences import msg
from towtank.core.shape import BadKey
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Trace
from towtank.core.values import show
from towtank.core.verdict import Verdict
from towtank.redaction.marks import has_mark
from towtank.store.labels import label_key, labels_file, read_labels


@dataclass
class Manual(Check):
    """A person has accepted this very reply in `towtank review`. Until then it is `unknown`."""

    key: ClassVar[str] = "manual"
    failure_kind = "judged_poor"
    shorthand: ClassVar[str] = "question"
    judged: ClassVar[bool] = True
    rests_on = THE_ANSWER

    question: str
    """To be answered with yes for a pass."""

    def __post_init__(self) -> None:
        read_as_written(self)
        if not self.question.strip():
            said = msg("question_empty", '"manual" needs a question for the reviewer, such as "Is the tone polite?".')
            raise BadKey("question", said)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        wanted, reply = msg("wants_review", "manual {question}", question=show(self.question)), trace.last_reply
        if reply is None or trace.text is None or any(step.turn > reply.turn for step in trace.steps):
            return Verdict("unknown", explain(wanted, msg("no_reply_to_review", "there is no reply to review")))
        path = labels_file(context.suite.folder, context.suite.name)
        slot = f"labels {path}"
        if slot not in context.shared:
            context.shared[slot] = read_labels(path)
        # The key travels with the verdict, since a stored reply has lost its secrets and would give another.
        key = label_key(context.case.id, [self.key, self.question], trace)
        if context.earlier and has_mark([[step.input for step in trace.of_kind("user")], trace.text]):
            then = (each.data or {} for each in context.earlier if each.turn == context.turn)
            key = next((data["label"] for data in then if data.get("question") == self.question), key)
        data = {"question": self.question, "label": key, "file": path.name}
        label = context.shared[slot].get(key)
        if label is None:
            said = msg("not_reviewed", "this reply is not reviewed yet. Run: towtank review")
            return Verdict("unknown", explain(wanted, said), reply.id, data)
        said = msg("review_rejected", "rejected in review")
        if label.human:
            said = msg("review_accepted", "accepted in review")
        note = f": {label.note}" if label.note else ""
        return Verdict(status_of(label.human), explain(wanted, said + note), reply.id, data)
