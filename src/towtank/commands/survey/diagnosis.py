"""Explains why an agent cannot be surveyed, and what the user can do about it."""

import re

from towtank.commands.calls import trace_of
from towtank.commands.survey.routes import Walk
from towtank.core.sentences import Sentence, as_sentence, lines, msg
from towtank.core.trace import Step
from towtank.core.values import show


def why_stuck(walk: Walk) -> Sentence:
    trial, trace = walk.trial, trace_of(walk.trial)
    if trial.status == "error":
        return trial.sentence
    if walk.steps:
        said = walk.replies[-1].describe()
        fails = msg(
            "fails_with_sound_model", "the agent fails even when the model behaves and says {reply}: ", reply=said
        )
        return lines(fails + trial.sentence, *_advice(trace.last_reply, has_asked=True))
    if trace.text is None:
        early = msg("fails_before_model", "the agent fails before it asks its model: ")
        unset = [warning for warning in map(as_sentence, trial.warnings) if warning.code == "set_variable"]
        return lines(early + trial.sentence, *(unset or _advice(trace.last_reply, has_asked=False)))
    return msg(
        "no_model_request_seen",
        "no model request was seen for the input {input}: {result}. "
        "Give --input a text that needs the model. A service must have its base URL set to the gateway.",
        input=show(walk.route.start.input, 80),
        result=msg("it_replied", "it replied {reply}", reply=show(trace.text, 80)),
    )


def _advice(reply: Step | None, *, has_asked: bool) -> list[Sentence]:
    """For the exception that the agent raised, if it suggests any."""
    raised, error = (set(reply.fact("raised", ())), reply.error or "") if reply else (set(), "")
    if "ImportError" in raised:
        return [msg("advice_install", "Install that package where towtank runs.")]
    if not has_asked and re.search("'str' object has no attribute|string indices must be", error):
        return [msg("advice_makes_agent", "It was given the user's text. If it makes the agent, give --factory.")]
    if reply and not reply.fact("place") and re.search(r"missing \d+ required", error):
        return [
            msg("advice_not_a_factory", "If it takes the user's text, it is no factory: leave out --factory."),
            msg(
                "advice_pass_arguments", "Otherwise write a function that calls it with those arguments, and name that."
            ),
        ]
    if re.search(r"(?i)KeyError: '(?-i:[A-Z][A-Z0-9_]+)'|environment variable|api[ _]key", error):
        return [msg("advice_set_variable", "Set the variable that it reads. Under a script, any value will do.")]
    if "ConnectionError" in raised or re.search(r"(?i)connection (refused|error)|could not connect", error):
        return [msg("advice_start_service", "Start the service that it connects to, or stub that in a suite.")]
    if has_asked and raised & {"JSONDecodeError", "ValidationError", "OutputParserException", "KeyError"}:
        return [msg("advice_write_reply", "It may want a form of reply that only its prompt describes. Script one.")]
    if "'NoneType' object" in error or "KeyError" in raised:
        return [msg("advice_give_context", "If it needs a run context, deps or a state, give a suite the key context.")]
    if "TypeError" in raised and "argument" in error:
        return [msg("advice_takes_text", "Name a function that takes the user's text, or give --factory.")]
    return []
