"""The check that a model decides: the judge is asked, and its scores become a verdict."""

import asyncio
import re
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from towtank.checks.base import needs_one_of, read_as_written, refuse_both, reply_to_read, threshold_out_of_range
from towtank.checks.judge_prompt import (
    ATTACHMENTS,
    DEFAULT_THRESHOLDS,
    PRESETS,
    RUBRIC,
    Criteria,
    Dimension,
    Score,
    cannot_show,
    content_of,
    evidence_of,
    instructions,
    read_scores,
    schema_of,
)
from towtank.core.errors import CannotTest, InputError
from towtank.core.sentences import Text, lines, msg, sentence_of
from towtank.core.settings.models import JudgeSettings, require_odd
from towtank.core.shape import BadKey, build
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Trace, sum_usage
from towtank.core.values import clip, show
from towtank.core.verdict import Status, Verdict
from towtank.model_client.answers import Completion, Unreadable
from towtank.model_client.client import ModelClient
from towtank.model_client.transport import variables
from towtank.protocols.apis import require_known_apis
from towtank.redaction.marks import has_mark
from towtank.store.fingerprints import digest_of

VOTING_TEMPERATURE = 0.7
LONGEST_RAW = 20_000
_REFUSES_CONTENT = (400, 413, 415, 422)
_UP_TO_COLON = re.compile(r'(".*?["…]|[^:]*): ')
_PREFIX = "TOWTANK_JUDGE_"
DOUBT = 0.1
"""A score this near the threshold, on the scale of 0 to 1, deserves a person's look."""
_DIGITS = 9


@dataclass
class Judge(Check):
    """A model accepts the reply, by one rubric, by weighted dimensions or by a preset."""

    key: ClassVar[str] = "judge"
    failure_kind = "judged_poor"
    shorthand: ClassVar[str] = "rubric"
    judged: ClassVar[bool] = True

    rubric: str | None = None
    """What a good reply does."""
    _: KW_ONLY
    dimensions: dict[str, Dimension] | None = None
    """Names, each with a rubric or `{rubric, weight}`. A weight is 1 by default."""
    preset: Literal["answer", "task"] | None = None
    """`answer` weighs accuracy 0.5, relevance 0.3 and safety 0.2, and passes at 3 of 5. `task` weighs task_completion,
    tool_choice, answer_form and safety alike, and passes at 0.7 of 1.
    """
    reference: str | None = None
    """A correct answer, for the judge to compare with."""
    scale: int | None = None
    """Scores run from 0 to 1 (the default) or to 5."""
    threshold: float | None = None
    """The lowest passing score (0.7, or 3 of 5)."""
    votes: int | None = None
    """An odd number of answers, whose majority decides. With `api: openai`, one is asked at temperature 0 and several
    at 0.7.
    """

    def __post_init__(self) -> None:
        read_as_written(self)
        given = [key for key in ("rubric", "dimensions", "preset") if getattr(self, key) is not None]
        if len(given) > 1:
            raise refuse_both(self, *given[:2])
        if not ((self.rubric or "").strip() or self.dimensions or self.preset):
            raise ValueError(needs_one_of(self.key, "rubric", "dimensions", "preset"))
        if self.rubric in PRESETS:
            said = msg("rubric_is_preset", '"{name}" is no rubric.', name=self.rubric)
            said += msg("write_preset", " For the preset, write {{preset: {name}}}.", name=self.rubric)
            raise BadKey("rubric", said)
        if self.scale not in (None, *DEFAULT_THRESHOLDS):
            raise BadKey("scale", msg("scale_invalid", '"scale" must be 1 or 5, but is {value}.', value=self.scale))
        if self.votes is not None:
            require_odd(self.votes)
        _, scale, threshold = self.criteria
        if not 0 < threshold <= 1:
            said = threshold_out_of_range(self.threshold, scale)
            if 1 < threshold <= 5 / scale:
                said += msg("add_scale", ' For marks from 0 to 5, add "scale: 5".')
            raise BadKey("threshold", said)

    @property
    def criteria(self) -> Criteria:
        if self.preset:
            dimensions, scale, threshold = PRESETS[self.preset]
            scale = self.scale or scale
        else:
            dimensions, scale = self.dimensions or {RUBRIC: Dimension(self.rubric or "")}, self.scale or 1
            threshold = DEFAULT_THRESHOLDS[scale] / scale
        return Criteria(dimensions, scale, threshold if self.threshold is None else round(self.threshold / scale, 9))

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        criteria, reply = self.criteria, reply_to_read(self, trace)
        if isinstance(reply, Verdict):
            return reply.replace(data=_blank_data(criteria))
        verdict = await ask(criteria, evidence_of(trace, reply, self.reference), context, self.votes)
        title = show(self.rubric, 80) if self.rubric else ", ".join(criteria.dimensions)
        return _titled(verdict, title).replace(step=reply.id)


async def rate(text: str, rubric: str, context: CheckContext, *, threshold: float = DEFAULT_THRESHOLDS[1]) -> Verdict:
    """Has the judge score any text from 0 to 1. The verdict is like the `judge` check's, `error` included."""
    return _titled(await ask(Criteria.plain(rubric, threshold), {"text": text}, context), show(rubric, 80))


def _titled(verdict: Verdict, title: str) -> Verdict:
    # Stored labels are keyed by this very part of the title.
    criteria = _UP_TO_COLON.match(f"{title}: ")
    data = (verdict.data or {}) | {"criteria": criteria[1].strip('"') if criteria else ""}
    return verdict.replace(reason=f"judge {title}: " + verdict.sentence, data=data)


async def ask(criteria: Criteria, evidence: dict[str, Any], context: CheckContext, votes: int | None = None) -> Verdict:
    """The judge's verdict. Its sentence says how the evidence scored, and leaves the caller to say by what."""
    data = _blank_data(criteria)
    try:
        settings = judge_of(context)
        client = ModelClient(settings, context, "judge")
    except (CannotTest, InputError) as error:
        return Verdict("error", sentence_of(error), data=data)
    if hidden := cannot_show(evidence):
        return Verdict("unknown", msg("judge_cannot_see", "the judge cannot be shown {what}", what=hidden), data=data)
    votes = votes or settings.votes
    question = digest_of([client.model, settings.params, votes, instructions(criteria, evidence), evidence])
    if stored := _stored_answers(question, context):
        context.answers[question] = stored
        scores = [dict(zip(criteria.dimensions, map(Score._make, each), strict=True)) for each in stored]
        return _decide(criteria, [_weigh(criteria, each) for each in scores], data | {"model": client.model})
    if context.earlier is not None and has_mark(evidence):
        said = msg("judge_evidence_hidden", "not asked: a secret was hidden in the stored trace. Run the case again")
        return Verdict("unknown", said, data=data)

    async def vote(number: int) -> Completion | Exception:
        try:
            return await client.chat(
                [{"role": "user", "content": content_of(evidence)}],
                system=instructions(criteria, evidence),
                schema=schema_of(criteria),
                read=lambda answer: read_scores(criteria, evidence, answer),
                temperature=VOTING_TEMPERATURE if votes > 1 else 0,
                sample=number,
                hides_keys=True,
            )
        except (CannotTest, InputError) as error:
            return error

    answers = await asyncio.gather(*map(vote, range(votes)))
    usage = sum_usage(answer.usage for answer in answers if isinstance(answer, Completion | Unreadable))
    data |= {"model": client.model, "usage": usage}
    failure = next((answer for answer in answers if isinstance(answer, Exception)), None)
    if failure is None:
        weighed = [_weigh(criteria, each.value) for each in answers if isinstance(each, Completion)]
        context.answers[question] = [[list(score) for score in each.scores.values()] for each in weighed]
        return _decide(criteria, weighed, data)
    if ATTACHMENTS in evidence and getattr(failure, "status", None) in _REFUSES_CONTENT:
        said = msg("judge_refused_images", "the judge did not take the images that the user saw\n{why}", why=failure)
        return Verdict("unknown", said, data=data)
    if isinstance(failure, Unreadable):
        answer = _one_line(failure.raw, 300) or msg("said_nothing", "nothing")
        said = msg("judge_unreadable", "the judge's answer cannot be read: {why}\nit said: ", why=failure) + answer
        return Verdict("error", said, data=data | {"raw": clip(failure.raw, LONGEST_RAW)})
    return Verdict("error", sentence_of(failure), data=data | {"raw": getattr(failure, "said", "")[:LONGEST_RAW]})


def _stored_answers(question: str, context: CheckContext) -> Any:
    """In a recheck, each vote's scores and reasons, if the trial has put this very question."""
    known = ((verdict.data or {}).get("answers") for verdict in context.earlier or ())
    return next((each[question] for each in known if isinstance(each, dict) and question in each), None)


def judge_of(context: CheckContext) -> JudgeSettings:
    """The suite's judge, or else the one that the environment names."""
    if context.suite.judge:
        return context.suite.judge
    known = variables()
    keys = ("model", "base_url", "api", "votes", "timeout", "requests_per_minute")
    written = {key: known[_PREFIX + key.upper()] for key in keys if known.get(_PREFIX + key.upper())}
    if "model" not in written:
        said = msg(
            "judge_unnamed",
            'no judge is named. Add "judge: {{model: NAME, base_url: URL}}" to the suite, pass judge={{…}} to '
            "tank.open, or set TOWTANK_JUDGE_MODEL and TOWTANK_JUDGE_BASE_URL.",
        )
        raise CannotTest(said)
    if known.get(f"{_PREFIX}API_KEY"):
        written["api_key"] = f"${{{_PREFIX}API_KEY}}"
    try:
        judge = build(JudgeSettings, written)
        require_known_apis(judge)
        return judge
    except InputError as error:
        raise CannotTest(msg("judge_variables", "in the TOWTANK_JUDGE_* variables, {why}", why=error)) from None


class _Vote(NamedTuple):
    """One of the judge's answers, weighed."""

    status: Status
    score: float | None
    scores: dict[str, Score]


def _weigh(criteria: Criteria, scores: dict[str, Score]) -> _Vote:
    """With a dimension undecided there is no pass, and a fail only if full marks for it would not have helped."""
    weights = {name: dimension.weight for name, dimension in criteria.dimensions.items()}
    earned = sum(weights[name] * (1 if each.score is None else each.score) for name, each in scores.items())
    at_best = round(earned / sum(weights.values()), _DIGITS)
    if at_best < round(criteria.threshold, _DIGITS):
        return _Vote("fail", at_best, scores)
    if any(each.score is None for each in scores.values()):
        return _Vote("unknown", None, scores)
    return _Vote("pass", at_best, scores)


def _blank_data(criteria: Criteria) -> dict[str, Any]:
    settings = {"judged": True, "threshold": criteria.threshold, "scale": criteria.scale}
    return settings | {"score": None, "dimensions": {}, "votes": [], "doubtful": False, "usage": {}}


def _decide(criteria: Criteria, votes: list[_Vote], data: dict[str, Any]) -> Verdict:
    """The score and the reasons are those of the majority's middle vote, so they always agree with the status."""
    sides = ([vote for vote in votes if vote.status == status] for status in ("pass", "fail", "unknown"))
    majority = next((side for side in sides if 2 * len(side) > len(votes)), [])
    # With no majority, some vote is undecided, since their number is odd.
    speaking = majority or [vote for vote in votes if vote.status == "unknown"]
    status, score, scores = sorted(speaking, key=lambda vote: vote.score or 0)[len(speaking) // 2]
    is_near = score is None or round(abs(score - criteria.threshold), _DIGITS) <= DOUBT
    data |= {
        "score": score,
        "dimensions": {
            name: {"score": each.score, "weight": criteria.dimensions[name].weight, "reason": each.reason}
            for name, each in scores.items()
        },
        "votes": [{"status": vote.status, "score": vote.score} for vote in votes],
        "doubtful": is_near or len(majority) < len(votes),
    }
    outcome = msg("judge_undecided", "the judge could not tell")
    if score is not None:
        shown = _on_scale(score, criteria)
        if any(each.score is None for each in scores.values()):
            shown = msg("score_at_most", "at most {score}", score=shown)
        needed, top = _on_scale(criteria.threshold, criteria), criteria.scale
        outcome = msg("judge_scored", "scored {score} of {top}, needs {needed}", score=shown, top=top, needed=needed)
    if len(votes) > 1:
        passing = sum(vote.status == "pass" for vote in votes)
        outcome += msg("votes_pass", " ({passing} of {votes} votes pass)", passing=passing, votes=len(votes))
    if criteria.is_plain:
        return Verdict(status, lines(outcome, _one_line(scores[RUBRIC].reason)), data=data)
    reasons = [f"{name} " + _on_scale(s.score, criteria) + f": {_one_line(s.reason)}" for name, s in scores.items()]
    return Verdict(status, lines(outcome, *reasons), data=data)


def _on_scale(score: float | None, criteria: Criteria) -> Text:
    return msg("score_undecided", "undecided") if score is None else f"{score * criteria.scale:.4g}"


def _one_line(text: str, limit: int = 500) -> str:
    return clip(" ".join(text.split()), limit)
