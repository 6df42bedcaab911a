"""Who answers each call of a talk: the replay of a trace, the suite's stubs, the real thing, or the person."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from msgspec.structs import replace

from towtank.commands.calls import stub_for
from towtank.commands.talk.decision import Decision
from towtank.commands.talk.replay import Pairing, Replay
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.trace import Step
from towtank.intercept.calls import InterceptedCall
from towtank.intercept.context import TrialContext
from towtank.intercept.flow import CallFlow, Wait
from towtank.intercept.http.gateway import HttpCall
from towtank.intercept.models.calls import ModelCall
from towtank.intercept.models.script import Script, id_suffix_for
from towtank.intercept.stubs import StubChoice
from towtank.patching.loop_time import LoopTime


@dataclass(eq=False)
class Question:
    """A call that waits for the person."""

    step: Step
    can_be_real: bool
    pairing: Pairing
    answer: Future[Decision] = field(default_factory=Future)


class CallAnswerer:
    """The source of answers that a talk adds to its trial. `handle` gets each call once its stubs are chosen."""

    def __init__(self, context: TrialContext, loop_time: LoopTime, replay: Replay | None) -> None:
        self._context, self._loop_time, self._replay = context, loop_time, replay
        self._script = context.script or Script(id_suffix_for(context.recorder.seed) if context.is_remote else "")
        self._allowed: set[str] = set()
        """The writes that the person has allowed for good."""
        self.questions: dict[int, Question] = {}
        """By step. The recorder's lock guards it."""

    def handle(self, call: InterceptedCall) -> CallFlow[None]:
        if call.step.fact("steers"):
            return
        pairing = self._pair(call.step)
        if pairing.decision and not pairing.is_fork:
            self._carry_out(pairing.decision, call, given="replay")
        elif pairing.is_fork or self._needs_person(call):
            decision = yield from self._ask(Question(call.step, self._can_be_real(call), pairing))
            self._carry_out(decision, call, given="person")
        elif call.choice.lacks_answer and self._is_allowed(call) and self._can_be_real(call):
            call.choice = StubChoice(call.choice.fault, stub_for(call.step, forward=True))

    def answer(self, step: int, decision: Decision) -> None:
        """From any thread. Raises `InputError` if that call does not wait, or the decision does not fit it."""
        with self._context.recorder.lock:
            question = self.questions.get(step)
            if question is None:
                raise not_waiting(step)
            decision.require_fit(question.step, can_be_real=question.can_be_real)
            del self.questions[step]
        question.answer.set_result(decision)

    def _pair(self, step: Step) -> Pairing:
        if self._replay is None:
            return Pairing()
        shown = replace(step, input=self._context.passthrough.redactor.redact(step.input))
        with self._context.recorder.lock:
            return self._replay.pair(shown)

    def _needs_person(self, call: InterceptedCall) -> bool:
        choice = call.choice
        if choice.fault and not choice.fault.needs_result:
            return False
        if isinstance(call, ModelCall):
            return call.awaits_script()
        if choice.answer and not choice.answer.forward:
            return False
        return not self._can_be_real(call) or not (self._only_reads(call) or self._is_allowed(call))

    def _only_reads(self, call: InterceptedCall) -> bool:
        blocker = self._context.blocker
        if isinstance(call, HttpCall) and blocker:
            return blocker.is_harmless(call.sent, call.at.parent)
        return self._context.policy.reads(call.step.name)

    def _is_allowed(self, call: InterceptedCall) -> bool:
        """A tool that the person lets run makes its own requests too."""
        if isinstance(call, ModelCall):
            return False
        inside = call.at.parent and call.recorder.steps[call.at.parent.id - 1]
        if isinstance(call, HttpCall) and inside and inside.fact("allowed_write"):
            return True
        return call.step.name in self._allowed

    def _can_be_real(self, call: InterceptedCall) -> bool:
        """A stubbed tool never runs, and a stubbed host is never reached."""
        if isinstance(call, ModelCall):
            return self._context.script is None
        if call.choice.answer:
            return call.choice.answer.forward
        if isinstance(call, HttpCall):
            return call.stub_of_host() is None
        return self._context.table.stands_in_for(call.step) is None

    def _ask(self, question: Question) -> CallFlow[Decision]:
        """The wait is not the agent's, so the trial's clock stands, and so do the timeouts of its SDK."""
        recorder = self._context.recorder
        recorder.pause()
        try:
            with self._loop_time.stopped():
                with recorder.lock:
                    self.questions[question.step.id] = question
                yield Wait(recorder, released=question.answer)
        finally:
            with recorder.lock:
                self.questions.pop(question.step.id, None)
            recorder.resume()
        return question.answer.result()

    def _carry_out(self, decision: Decision, call: InterceptedCall, given: str) -> None:
        call.note(given=given, **decision.facts(call.step))
        call.choice = decision.stubs(call.step)
        if isinstance(call, ModelCall):
            if reply := decision.reply():
                call.give_reply(reply, self._script)
        elif decision.is_real and decision.is_lasting:
            self._allowed.add(call.step.name)


def not_waiting(step: int) -> InputError:
    return InputError(msg("talk_not_waiting", "step {step} no longer waits for an answer.", step=step))
