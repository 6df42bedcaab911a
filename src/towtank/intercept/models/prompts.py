"""A variant's system prompts in one trial: which request gets which, and whether each was ever sent."""

from typing import Any

from towtank.core.errors import CannotTest
from towtank.core.messages import system_prompt
from towtank.core.sentences import Sentence, lines, msg, sentence_of
from towtank.core.settings.models import SystemPrompt
from towtank.protocols.codec import BadRequest, Codec, ModelRequest
from towtank.protocols.http import HttpRequest
from towtank.runtime.recorder import CallSite, Recorder

_NO_REQUEST = msg("prompt_without_request", "towtank saw no request to a model that it could read")
_INSIDE_TOOLS = msg(
    "prompt_only_inside_tools", 'every request came from inside a tool. Choose such a prompt with "containing".'
)
_IF_EXPECTED = msg("prompt_may_be_optional", 'If this case should not reach it, give the prompt "required: false".')


class PromptSwap:
    """Puts a variant's prompts into a trial's requests. A trial in which one was not sent cannot pass."""

    def __init__(self, prompts: tuple[SystemPrompt, ...]) -> None:
        self._prompts = prompts
        self._agents: dict[str, None] = {}
        """Those that asked a model. The name is empty where it cannot be told."""
        self._replaced: dict[str, dict[str, str]] = {}
        """For the label of each prompt that was sent: the texts that it replaced, each with its agent."""
        self._sent: dict[str, str] = {}
        """The texts that went out, each with the label of its prompt."""

    def apply(
        self, at: CallSite, codec: Codec, sent: HttpRequest, request: ModelRequest, memory: dict[str, Any]
    ) -> tuple[HttpRequest, ModelRequest, dict[str, str] | None]:
        """The request to send, the same as it is read, and the fact `prompt` of its step if it has one of these."""
        recorder, old = at.recorder, system_prompt(request.messages)
        with recorder.lock:
            agent = recorder.acting(at, "model")
            self._agents[agent] = None
            if old in self._sent:
                # The server holds it from an earlier request.
                return sent, request, {"label": self._sent[old]}
            prompt = next((each for each in self._prompts if _is_meant(each, at, agent, old)), None)
            if prompt is None:
                return sent, request, None
            text = old.replace(prompt.replaced_text, prompt.text.strip()) if prompt.replacing else prompt.text
            try:
                sent, changed = _with_prompt(codec, sent, text, memory)
            except CannotTest as error:
                reason = _not_sent(prompt, sentence_of(error))
                raise recorder.stop("error", "variant", reason, source=prompt.source) from None
            if request.text_form and not changed.text_form:
                recorder.warn(_tools_lost(prompt))
            self._sent[text] = prompt.label
            replaced = self._replaced.setdefault(prompt.label, {})
            fact = {"label": prompt.label} if old in replaced else {"label": prompt.label, "was": old}
            replaced[old] = agent
            return sent, changed, fact

    def note_unread(self, recorder: Recorder) -> None:
        """For a request that goes out as it is, and may be one that a prompt was meant for."""
        reason = msg("prompt_request_unread", "a model request could not be read, so it kept its own system prompt")
        recorder.report("unknown", "variant", reason, source=self._prompts[0].source)

    def close(self, recorder: Recorder) -> None:
        for prompt in self._prompts:
            replaced = self._replaced.get(prompt.label)
            if replaced is None:
                self._report_unsent(prompt, recorder)
            elif prompt.is_for_all and len(agents := sorted(set(replaced.values()) - {""})) > 1:
                warning = msg(
                    "prompt_replaced_several",
                    '{file} replaced the prompts of several agents ({agents}). Choose one with "agent".',
                    file=prompt.file,
                    agents=", ".join(agents),
                )
                recorder.warn(warning)

    def _report_unsent(self, prompt: SystemPrompt, recorder: Recorder) -> None:
        reason = _not_sent(prompt, self._why_unsent(prompt))
        if not prompt.required:
            recorder.warn(reason)
            return
        if self._agents and not prompt.is_for_all:
            reason = lines(reason, _IF_EXPECTED)
        recorder.report("unknown", "variant", reason, source=prompt.source)

    def _why_unsent(self, prompt: SystemPrompt) -> Sentence:
        named = ", ".join(filter(None, self._agents))
        if not self._agents:
            return _NO_REQUEST
        if prompt.agent and not named:
            return msg(
                "prompt_agents_unseen",
                'towtank cannot tell which agent sent a request. Choose the prompt with "containing".',
            )
        if prompt.agent and prompt.agent not in self._agents:
            return msg(
                "prompt_agent_silent",
                'no agent called "{agent}" asked a model. These did: {agents}',
                agent=prompt.agent,
                agents=named,
            )
        if prompt.containing:
            return msg("prompt_text_absent", 'no system prompt for it contains "{text}"', text=prompt.containing)
        if prompt.replacing:
            return msg("prompt_part_absent", "no system prompt for it holds the text of {file}", file=prompt.replacing)
        if self._sent:
            return msg("prompt_shadowed", "earlier prompts of the variant took every request")
        return _INSIDE_TOOLS


def _is_meant(prompt: SystemPrompt, at: CallSite, agent: str, old: str) -> bool:
    if prompt.agent and prompt.agent not in (agent, _addressed(at)):
        return False
    if prompt.containing or prompt.replacing:
        return prompt.containing in old and prompt.replaced_text in old
    if at.parent is None:
        return True
    # A tool's own question to a model, such as for a summary, does not carry the prompt of the tool's agent.
    return prompt.agent == agent != at.parent.agent and bool(agent)


def _addressed(at: CallSite) -> str:
    """The one of the suite's `agents` that this turn speaks to, which its framework may know by another name."""
    turn = at.turn.session, at.turn.number
    steps = (step for step in at.recorder.steps if (step.session, step.turn) == turn)
    return next((step.name for step in steps if step.fact("addressed")), "")


def _with_prompt(
    codec: Codec, sent: HttpRequest, text: str, memory: dict[str, Any]
) -> tuple[HttpRequest, ModelRequest]:
    """The result is read again, so that no codec can claim a prompt that its request does not carry."""
    try:
        changed = codec.with_system_prompt(sent, text)
        request = codec.read_request(changed, memory)
        if system_prompt(request.messages) == text:
            return changed, request
    except BadRequest:
        pass
    raise CannotTest(msg("prompt_has_no_place", "this request to {api} does not let it be replaced", api=codec.name))


def _not_sent(prompt: SystemPrompt, why: Sentence) -> Sentence:
    return msg("prompt_not_sent", "the prompt in {file} was not sent: {why}", file=prompt.file, why=why)


def _tools_lost(prompt: SystemPrompt) -> Sentence:
    return msg(
        "prompt_offered_tools",
        'the replaced prompt offered the tools in its text, and {file} does not. Keep that part with "replacing".',
        file=prompt.file,
    )
