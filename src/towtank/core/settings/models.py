"""A suite's settings about models: those that towtank itself calls, their prices, and variants."""

import re
from dataclasses import KW_ONLY, asdict, field, replace
from typing import Any, ClassVar, Literal

from towtank.core.errors import InputError, Source
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import msg
from towtank.core.shape import (
    HIDDEN,
    BadKey,
    require_above_zero,
    require_not_negative,
    require_within,
    source_field,
    written,
)
from towtank.core.values import as_text, data_class

STAND_IN = "towtank-has-no-"
"""Begins the dummy key that a scripted agent is given in place of one that is not set."""
MOST_VOTES = 15
_SECRET = lazy_pattern(r"(KEY|TOKEN|SECRET|PASSWORD)[}:]", re.I)


@data_class(slots=True)
class Endpoint:
    """A model that towtank itself calls. `${NAME}` is filled in as a request is sent, so a replay needs no key."""

    checked_later: ClassVar[str] = "api"

    model: str
    """The model's name."""
    base_url: str | None = None
    """By default `OPENAI_BASE_URL` or `ANTHROPIC_BASE_URL`, else the vendor's."""
    _: KW_ONLY
    api: str = "openai"
    """The API that it speaks. The other is `anthropic`."""
    api_key: str | None = field(default=None, repr=False)
    """Write `${NAME}`, or "" for none. By default `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """Further headers."""
    params: dict[str, Any] = field(default_factory=dict)
    """Further fields for each request's body. A null removes a field."""
    timeout: float | None = None
    """Seconds for one attempt. By default all attempts share the trial's `timeout`."""
    retries: int = 2
    """Further attempts after a timeout, a broken connection, 408, 409, 429 or 5xx. `Retry-After` is honoured."""
    requests_per_minute: float | None = None
    """For all trials of one process. Waiting is not timed."""
    cache: Literal["run", "disk", "none"] = "run"
    """How long an answer is reused: `run`, `disk` (in `.towtank/cache`) or `none`."""
    key_source: Source | None = source_field()
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if not self.model.strip():
            reason = msg(
                "endpoint_model_empty", '"model" is empty. Write the name that the endpoint knows the model by.'
            )
            raise BadKey("model", reason)
        if self.base_url and "${" not in self.base_url and not self.base_url.startswith(("http://", "https://")):
            raise BadKey("base_url", msg("endpoint_url_not_http", '"base_url" must begin with http:// or https://.'))
        require_above_zero(timeout=self.timeout, requests_per_minute=self.requests_per_minute)
        require_within("retries", self.retries, 0, 10)


@data_class(slots=True, kw_only=True)
class JudgeSettings(Endpoint):
    """The model that gives the verdicts of judged checks."""

    votes: int = 1
    """How often each question is put. The majority decides."""

    def __post_init__(self) -> None:
        Endpoint.__post_init__(self)
        require_odd(self.votes)


def require_odd(votes: int) -> None:
    if not 1 <= votes <= MOST_VOTES or votes % 2 == 0:
        reason = msg(
            "votes_not_odd",
            '"votes" must be an odd number from 1 to {most}, but is {votes}.',
            most=MOST_VOTES,
            votes=votes,
        )
        raise BadKey("votes", reason)


@data_class(slots=True)
class Embeddings(Endpoint):
    """The model that `similar` compares meanings with."""

    _: KW_ONLY
    local: bool = False
    """`model` is a sentence-transformers model or its folder, and runs in this process."""

    def __post_init__(self) -> None:
        Endpoint.__post_init__(self)
        if self.api != "openai":
            reason = msg(
                "api_without_embeddings",
                "the {api} API has no embeddings. Name an OpenAI-compatible endpoint.",
                api=self.api,
            )
            raise BadKey("api", reason)
        for key in ("base_url", "api_key", "headers", "params", "timeout", "requests_per_minute"):
            if self.local and getattr(self, key):
                reason = msg(
                    "key_beside_local", '"{key}" has no effect on a local model. Remove it, or remove "local".', key=key
                )
                raise BadKey(key, reason)


@data_class(slots=True)
class SimulatedUser:
    """A user that a model plays."""

    shorthand: ClassVar[str] = "goal"

    goal: str
    """What they want and know."""
    persona: str = ""
    """Who they are, and how they write."""
    max_turns: int = 8
    """The most messages that they send, apart from written turns."""
    must_reach_goal: bool = True
    """Giving up or running out of turns fails the case. Set false for a goal that the agent should refuse."""
    model: str | Endpoint | None = None
    """By default the suite's `judge`. Give another model's name at that endpoint, or an endpoint."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if not self.goal.strip():
            reason = msg("goal_empty", '"goal" is empty. Write what the user wants, with the facts that they know.')
            raise BadKey("goal", reason)
        require_above_zero(max_turns=self.max_turns)
        if isinstance(self.model, str) and not self.model.strip():
            reason = msg("user_model_empty", '"model" is empty. Name a model, or remove the key to use the judge\'s.')
            raise BadKey("model", reason)

    def endpoint(self, judge: Endpoint | None) -> Endpoint:
        if isinstance(self.model, Endpoint):
            return self.model
        if judge is None:
            reason = msg(
                "user_without_endpoint",
                'the simulated user has no endpoint for its model. Give it "model: {{model: NAME, base_url: '
                'URL}}", or give the suite a "judge".',
            )
            raise InputError(reason, self.source)
        return replace(judge, model=self.model) if self.model else judge


@data_class(slots=True)
class Price:
    """What a million of a model's tokens cost, in any one currency."""

    input: float
    """For input tokens."""
    output: float
    """For output tokens, reasoning included."""
    cached: float | None = None
    """For cache reads, by default as `input`."""
    cache_write: float | None = None
    """For cache writes, by default 1.25 times `input`."""
    cache_write_1h: float | None = None
    """For Anthropic's one-hour cache writes, by default twice `input`."""
    hosted_call: float | None = None
    """For one call of a provider's tool, such as web search."""

    def __post_init__(self) -> None:
        require_not_negative(**asdict(self))

    @property
    def is_free(self) -> bool:
        return not any(asdict(self).values())


@data_class(slots=True)
class SystemPrompt:
    """A file whose text a variant sends as the system prompt, and whose prompt it replaces."""

    shorthand: ClassVar[str] = "file"

    file: str
    """The new prompt, sent as it is written."""
    agent: str = ""
    """Only the prompt of the agent with this name."""
    containing: str = ""
    """Only a prompt that holds this text."""
    replacing: str = ""
    """A file with the part of the prompt to replace."""
    required: bool = True
    """A trial in which the prompt was not sent is `unknown`. With false it has a warning."""
    text: str = field(default="", repr=False, metadata=HIDDEN)
    """That of `file`, once the suite is loaded."""
    replaced_text: str = field(default="", repr=False, metadata=HIDDEN)
    """That of `replacing`."""
    source: Source | None = source_field()

    @property
    def is_for_all(self) -> bool:
        return not (self.agent or self.containing or self.replacing)

    @property
    def label(self) -> str:
        return f"{self.agent}={self.file}" if self.agent else self.file


@data_class(slots=True)
class Variant:
    """One of several settings under which a whole suite runs."""

    name: str = ""
    """By default it is made from the settings."""
    model: str | None = None
    """Replaces the model of every request."""
    temperature: float | None = None
    """Replaces the temperature likewise."""
    params: dict[str, Any] = field(default_factory=dict)
    """Further fields of the request's body. `null` removes one."""
    base_url: str | None = None
    """Another server of the same API. The agent's key is not sent there."""
    api_key_env: str | None = None
    """The variable that holds that server's key."""
    args: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the agent's factory or function."""
    system_prompt: tuple[SystemPrompt, ...] = ()
    """Each request gets the first of these that is meant for it."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        if self.api_key_env and not self.base_url:
            reason = msg("key_without_base_url", '"api_key_env" needs the "base_url" that the key is for.')
            raise BadKey("api_key_env", reason)
        if self.base_url and not self.base_url.startswith(("http://", "https://")):
            reason = msg(
                "variant_url_not_http",
                '"base_url" must start with http:// or https://, but is "{url}".',
                url=self.base_url,
            )
            raise BadKey("base_url", reason)
        if any(prompt.is_for_all for prompt in self.system_prompt[:-1]):
            reason = msg(
                "prompt_hides_others",
                'a prompt without "agent", "containing" or "replacing" takes every request, so it must come last.',
            )
            raise BadKey("system_prompt", reason)

    @property
    def label(self) -> str:
        settings = {"temperature": self.temperature, **self.params, **self.args}
        named = [f"{key}={_shown(value)}" for key, value in settings.items() if value is not None]
        prompts = [prompt.label for prompt in self.system_prompt]
        return str(self.name) or ",".join(filter(None, [self.model, *prompts, *named])) or "as-written"

    @property
    def changes_requests(self) -> bool:
        return self.changes_settings or bool(self.system_prompt)

    @property
    def changes_settings(self) -> bool:
        return bool(self.model or self.params or self.base_url) or self.temperature is not None


def _shown(value: Any) -> str:
    """A label ends up in case ids and reports, where a key must not."""
    spelling = as_text(written(value))
    return spelling if _SECRET.search(spelling) else as_text(value)
