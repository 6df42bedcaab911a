"""The commonest trial: one input to an agent in this process. It needs no lanes of sessions and no link to a stage."""

from towtank.core.agent import Opening
from towtank.core.values import as_text
from towtank.engine.conversation import Conversation, new_session_id
from towtank.engine.jobs import Job
from towtank.engine.trial_base import CLOSING_TIME, TrialBase


def is_question(job: Job) -> bool:
    case, rig = job.case, job.rig
    if case.history or case.simulated_user or case.shared_agent or rig.probe:
        return False
    return case.input is not None and rig.stage.is_bare


class Question(TrialBase):
    async def ask(self) -> None:
        case, suite = self.job.case, self.job.suite
        opening = Opening(
            new_session_id(),
            (),
            suite.stream,
            case.max_context_tokens or suite.max_context_tokens,
            self.stand.watch,
            case.variant.args if case.variant else {},
            user_id=new_session_id(),
        )
        conversation = Conversation(self.job.rig.driver, opening, self.at, has_one_turn=True)
        try:
            await self._take_turn(conversation, as_text(case.input), 1)
        finally:
            ran_to_end = not self.recorder.over
            try:
                if not conversation.has_ended:
                    await conversation.close(CLOSING_TIME)
            finally:
                self._end(ran_to_end=ran_to_end)
