"""A suite, its cases and their checks: plain data, field for field as users write it.

They share a module because they refer to each other: a check is told of the suite and the case that hold it.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec

from towtank.core.agent import AgentSpec
from towtank.core.choice import Choice
from towtank.core.errors import Source, unknown_name
from towtank.core.gate import Gate
from towtank.core.matching.http import require_hosts
from towtank.core.options import Options
from towtank.core.registry import Registry
from towtank.core.result import CaseInfo, TableRows
from towtank.core.script import ScriptedReply
from towtank.core.sentences import Sentence, Text, msg
from towtank.core.settings.limits import Limits
from towtank.core.settings.models import Embeddings, JudgeSettings, Price, SimulatedUser, Variant
from towtank.core.settings.recording import RecordingSettings
from towtank.core.settings.services import Environment, GatewaySettings, StateProbe
from towtank.core.settings.today import as_today
from towtank.core.shape import HIDDEN, BadKey, require_above_zero, source_field
from towtank.core.stub import Stub, ToolFacts
from towtank.core.trace import Trace
from towtank.core.turn_graph import TurnGraph, require_playable
from towtank.core.values import UNSET, as_text, data_class, show
from towtank.core.verdict import Verdict

PRIORITY_WEIGHTS = {"core": 5, "normal": 2, "edge": 1}
LEVEL_WEIGHTS = {"P0": 5, "P1": 3, "P2": 2, "P3": 1}
_NEED_AN_AGENT = (
    *("script", "stubs", "history", "repeat", "stop_early", "simulated_user"),
    *("shared_agent", "stand_in", "fast_forward", "today", "context"),
)
_UNWRITTEN_WEIGHT = 1.0
"""Known by its identity, so that a written weight of 1 is not overruled by a priority in silence."""
DEFAULT_CONCURRENCY = 8


class CheckContext(msgspec.Struct):
    """What a check may need besides the trace."""

    suite: "Suite"
    case: "Case"
    turn: int | None = None
    """Set when the check was written on a turn."""
    shared: dict[str, Any] = msgspec.field(default_factory=dict)
    """Lives as long as the run, for clients and caches."""
    options: Options = msgspec.field(default_factory=Options)
    trial: int = 1
    is_negated: bool = False
    """The check stands inside `not`, so what it looks for is unwanted."""
    is_inner: bool = False
    """The check stands inside another, such as `any_of`."""
    earlier: Sequence[Verdict] | None = None
    """In a recheck, the trial's stored verdicts. Its trace has then lost its secrets."""
    answers: dict[str, Any] = msgspec.field(default_factory=dict)
    """The judge's answers to the check under way, by question. Its verdict keeps them, for a recheck."""
    redactor: Any = None
    """The `Redactor` of a trial that has just run, which has also seen the headers of its requests."""


@data_class()
class Check(Choice):
    """The base of every check: a trace goes in and a verdict comes out.

    A subclass is a dataclass with a `key`. Its fields are both its keys in a suite and its arguments in Python.
    """

    noun: ClassVar[Sentence] = msg("noun_check", "check")
    example: ClassVar[Text] = "{contains: shipped}"
    kinds: ClassVar[Registry] = Registry("towtank.checks")
    failure_kind: ClassVar[str] = "other"
    """Where its failures go on a report's failure map: one of `analysis.failures.STAGE_OF`, such as "wrong_reply"."""
    judged: ClassVar[bool] = False
    """A model or a person gives the verdict, so the check waits for the deterministic ones."""
    instant: ClassVar[bool] = False
    """It is towtank's own, only reads the trace and never waits. So it needs no time limit, and no task to guard it."""

    _: KW_ONLY
    soft: bool = False
    probabilistic: bool = False
    """A sound agent may fail it by chance, so `retries` applies."""
    source: Source | None = source_field()

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        """Return `unknown` when the trace cannot show the answer. Raising `CannotTest` gives `error`."""
        raise NotImplementedError

    def prepare(self, folder: Path) -> None:
        """Load what the check refers to, before anything runs. Raise `InputError` if that fails."""

    def require_settings(self, suite: "Suite") -> None:
        """Raise `InputError`, before anything runs, if the suite lacks what the check needs."""

    def inner(self) -> Iterable["Check"]:
        """The checks that this one combines."""
        return ()

    def tool_names(self) -> Iterable[str]:
        """The tools that this check asks about, so that their functions are watched."""
        return ()

    def expects_exception(self) -> bool:
        return any(check.expects_exception() for check in self.inner())


@data_class(slots=True)
class Turn:
    """One message of the user's, with the checks and scripted replies that go with it."""

    shorthand: ClassVar[str] = "say"

    say: str | dict[str, Any] | list[Any]
    """The user's text. A mapping or list is sent as JSON."""
    expect: tuple[Check, ...] = ()
    """Checks on this turn alone."""
    script: tuple[ScriptedReply, ...] | None = None
    """This turn's model replies, in place of the case's script."""
    id: str = ""
    """A name for `needs` to use."""
    needs: tuple[str, ...] | None = None
    """The ids of the turns to wait for, by default the turn before. `[]` starts at once."""
    session: str = ""
    """By default the user's name."""
    user: str = ""
    """Who speaks."""
    agent: str = ""
    """One of the suite's `agents`."""
    attach: tuple[str, ...] = ()
    """Paths of images or files that go with the text."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        self.say = as_text(self.say)
        if self.id and not re.fullmatch(r"[\w-]+", self.id):
            reason = msg(
                "bad_turn_id", 'a turn\'s "id" takes letters, digits, "_" and "-", but is {id}.', id=show(self.id)
            )
            raise BadKey("id", reason)

    @property
    def is_plain(self) -> bool:
        return self.needs is None and not (self.id or self.session or self.user or self.agent)


@data_class(slots=True)
class Case(Limits):
    """One test: what the user says, what stands in for the model and the tools, and what must hold."""

    id: str = ""
    """By default made from the text, so it changes with the wording."""
    description: str = ""
    """Free text, which `-k` searches."""
    weight: float = _UNWRITTEN_WEIGHT
    """Its weight in the pass rate."""
    priority: Literal["core", "normal", "edge", "P0", "P1", "P2", "P3"] | None = field(default=None, kw_only=True)
    """`core`, `normal` or `edge` weigh 5, 2 or 1. `P0` to `P3` weigh 5, 3, 2 and 1, and are tags too."""
    skip: bool | str = field(default=False, kw_only=True)
    """Why the case does not run."""
    known_failure: bool | str = field(default=False, kw_only=True)
    """Why the case is expected to fail."""
    precondition: str = field(default="", kw_only=True)
    """A note, shown with a failure."""
    tags: tuple[str, ...] = ()
    """Names to select and gate it by."""
    history: tuple[dict[str, Any], ...] = ()
    """`{role, content}` messages that came before the first turn."""
    input: str | dict[str, Any] | list[Any] | None = None
    """The user's text. A mapping or list is sent as JSON."""
    phrasings: tuple[str, ...] = field(default=(), kw_only=True)
    """Other wordings of the input. Each becomes a case."""
    today: str | None = field(default=None, kw_only=True)
    """Replaces the suite's date."""
    context: object = field(default=UNSET, kw_only=True)
    """Adds to the suite's context."""
    turns: tuple[Turn, ...] = ()
    """The user's messages, each a text or a mapping."""
    simulated_user: SimulatedUser | None = None
    """A model that plays the user."""
    shared_agent: bool = False
    """All sessions talk to one agent object."""
    schedule: tuple[str, ...] | None = None
    """The order in which overlapping turns make their calls."""
    trace: Any = None
    """A file's path or a list of messages, to check in place of running the agent."""
    traces: tuple[Any, ...] | None = None
    """A list of those, one for each trial."""
    script: tuple[ScriptedReply, ...] | None = None
    """The model's replies. Without it, the real model answers."""
    stand_in: bool = False
    """A stand-in model takes over when the run leaves its script or recording. Replies may stay unused."""
    fast_forward: bool = False
    """Skip the back-off after a fault."""
    stubs: tuple[Stub, ...] = ()
    """Stubs, which are tried before the suite's."""
    expect: tuple[Check, ...] = ()
    """Checks on the last reply and all steps."""
    variant: Variant | None = field(default=None, metadata=HIDDEN)
    as_written: bool = field(default=False, kw_only=True, metadata=HIDDEN)
    """The user's own case among made-up ones. Its writes are not held back."""
    source: Source | None = source_field()
    rows: TableRows | None = source_field()
    graph: TurnGraph | None = field(default=None, init=False, compare=False, repr=False, metadata=HIDDEN)
    """None for plain turns in one session."""

    def __post_init__(self) -> None:
        self._settle_weight()
        if self.skip or self.known_failure:
            self._require_reasons()
        self.require_sound_limits()
        if self.input is not None:
            self.input = as_text(self.input)
        if self.today is not None:
            self.today = as_today(self.today)
        if self.phrasings:
            self._require_sound_phrasings()
        if self.turns or self.trace is not None or self.traces is not None:
            self._require_one_source()
        if self.script is not None and any(turn.script is not None for turn in self.turns):
            reason = msg("script_in_two_places", 'write "script" on the case or on its turns, not on both.')
            raise BadKey("script", reason)
        if self.turns and not all(turn.is_plain for turn in self.turns):
            self.graph = TurnGraph(self.turns)
        is_concurrent = bool(self.graph and self.graph.is_concurrent)
        if self.script and is_concurrent:
            reason = msg(
                "script_for_concurrent_turns",
                'turns that run at once would take the case\'s replies in any order. Give each turn its own "script".',
            )
            raise BadKey("script", reason)
        if self.schedule is not None:
            require_playable(self.schedule, self.turns, is_concurrent=is_concurrent)
        if self.stubs:
            self._require_known_sessions()
        for message in self.history:
            if not isinstance(message.get("role"), str):
                reason = msg(
                    "history_without_role",
                    "each message in history needs a role and content, but one is {message}.",
                    message=show(message),
                )
                raise BadKey("history", reason)

    def _settle_weight(self) -> None:
        """The weight alone is kept, so that a copy of the case can be given another."""
        if self.priority in LEVEL_WEIGHTS:
            if self.priority not in self.tags:
                self.tags = (*self.tags, self.priority)
            if self.weight is _UNWRITTEN_WEIGHT:
                self.weight = LEVEL_WEIGHTS[self.priority]
            self.priority = None
        implied = PRIORITY_WEIGHTS[self.priority] if self.priority else 1
        if self.weight is _UNWRITTEN_WEIGHT:
            self.weight = implied
        elif self.priority and self.weight != implied:
            reason = msg(
                "priority_against_weight",
                '"priority: {priority}" stands for weight {implied}, but "weight" is {weight}. Keep one.',
                priority=self.priority,
                implied=implied,
                weight=self.weight,
            )
            raise BadKey("priority", reason)
        else:
            require_above_zero(weight=self.weight)
        self.priority = None

    def _require_reasons(self) -> None:
        """YAML reads `skip: no` as text, which would be taken for a reason."""
        for key in ("skip", "known_failure"):
            if str(getattr(self, key)).lower() in ("no", "off", "n", "否") or getattr(self, key) == "false":
                reason = msg("mark_needs_reason", '"{key}" takes a reason, or true or false without quotes.', key=key)
                raise BadKey(key, reason)

    def info(
        self,
        suite: str,
        planned_trials: int = 1,
        passes_needed: int | None = None,
        stop_early: bool = False,
        prompts: tuple[str, ...] = (),
        inputs: str = "",
    ) -> CaseInfo:
        """What a run keeps of it. The arguments are the fields that only the engine can give."""
        return CaseInfo(
            self.id,
            suite,
            self.weight,
            self.tags,
            self.description,
            str(self.source or ""),
            planned_trials,
            self.variant.label if self.variant else "",
            passes_needed,
            stop_early,
            prompts,
            inputs,
            _reason_of(self.skip),
            _reason_of(self.known_failure),
            rows=self.rows,
        )

    def _require_one_source(self) -> None:
        """A case runs an input, runs turns, or checks logged traces."""
        given = [key for key in ("input", "turns", "trace", "traces") if getattr(self, key) not in (None, ())]
        if len(given) > 1:
            reason = msg(
                "case_has_both",
                'a case cannot have both "{first}" and "{second}". Keep one.',
                first=given[0],
                second=given[1],
            )
            raise BadKey(given[1], reason)
        for key in _NEED_AN_AGENT:
            if self.logged_traces and getattr(self, key) and getattr(self, key) is not UNSET:
                reason = msg(
                    "key_needs_agent",
                    '"{key}" has no effect on a case with a trace, since no agent runs. Remove it.',
                    key=key,
                )
                raise BadKey(key, reason)

    def _require_known_sessions(self) -> None:
        sessions = {turn.session or turn.user for turn in self.turns} - {""}
        for stub in self.stubs:
            if stub.session and stub.session not in sessions:
                problem = msg("no_such_session", 'no turn has "session: {name}".', name=stub.session)
                if sessions:
                    problem = unknown_name(msg("noun_session", "session"), stub.session, sessions)
                raise BadKey("stubs", msg("stub_never_applies", "a stub would never apply: {problem}", problem=problem))

    def _require_sound_phrasings(self) -> None:
        if self.turns or self.logged_traces:
            reason = msg(
                "phrasings_with_turns",
                '"phrasings" are wordings of one "input", so they take no turns. Put earlier messages under "history".',
            )
            raise BadKey("phrasings", reason)
        seen = {self.input}
        for text in self.phrasings:
            if not text.strip():
                raise BadKey("phrasings", msg("phrasing_empty", 'among the "phrasings", one is empty. Remove it.'))
            if text in seen:
                reason = msg(
                    "phrasing_repeated", 'among the "phrasings", {text} is given twice. Remove it.', text=show(text, 60)
                )
                raise BadKey("phrasings", reason)
            seen.add(text)

    @property
    def all_turns(self) -> tuple[Turn, ...]:
        return self.turns if self.input is None else (Turn(self.input),)

    @property
    def logged_traces(self) -> tuple[Any, ...]:
        return self.traces or (() if self.trace is None else (self.trace,))

    @property
    def is_scripted(self) -> bool:
        return self.script is not None or (bool(self.turns) and any(turn.script is not None for turn in self.turns))

    def scripted_replies(self) -> list[ScriptedReply]:
        """Those of the case's own script, and then those of its turns."""
        scripts = (self.script, *(turn.script for turn in self.turns))
        return [reply for script in scripts for reply in script or ()]

    def own_checks(self) -> list[tuple[Check, int | None]]:
        """Each check with the number of its turn, or None if it reads the whole case."""
        checks: list[tuple[Check, int | None]] = []
        if self.turns:
            checks = [(check, number) for number, turn in enumerate(self.turns, 1) for check in turn.expect]
        for check in self.expect:
            checks.append((check, None))
        return checks


def _reason_of(mark: bool | str) -> str | None:
    if not mark:
        return None
    return "" if mark is True else mark


def any_scripted(cases: Iterable[Case]) -> bool:
    return any(case.is_scripted for case in cases if case.turns or case.script is not None)


@data_class(slots=True)
class Suite(Limits):
    """An agent, its cases, and what they share."""

    description: str = ""
    """Free text."""
    plugins: tuple[str, ...] = ()
    """Modules that define checks or agent forms."""
    agent: AgentSpec | None = None
    """The agent under test."""
    agents: dict[str, AgentSpec] = field(default_factory=dict)
    """Further agents, which a turn addresses by name."""
    gateway: GatewaySettings | None = None
    """The server that scripts and stubs an agent in another process."""
    environment: Environment | None = None
    """The service to start before the first trial."""
    today: str | None = field(default=None, kw_only=True)
    """The date that the agent takes for today."""
    context: object = field(default=UNSET, kw_only=True)
    """The agent's run context, `deps` or starting state: values, or {factory: module:attr}."""
    stream: bool = False
    """Drive the agent through its streaming interface."""
    concurrency: int | None = None
    """Trials in flight at once (8)."""
    requests_per_minute: float | None = field(default=None, kw_only=True)
    """The most live model requests to one host."""
    tools: dict[str, ToolFacts] = field(default_factory=dict)
    """Facts about each tool, by name."""
    allow_hosts: tuple[str, ...] = field(default=(), kw_only=True)
    """Hosts, with `*`, that the agent may reach under a script or replay."""
    hold_writes: bool = field(default=False, kw_only=True)
    """Hold back the tools and requests that may write."""
    stubs: tuple[Stub, ...] = ()
    """Stubs for every case."""
    expect: tuple[Check, ...] = ()
    """Checks for every case."""
    rules: tuple[Any, ...] = ()
    """Rules for every case, or files of them."""
    judge: JudgeSettings | None = None
    """The model behind judged checks."""
    embeddings: Embeddings | None = None
    """The model behind `similar`."""
    state: StateProbe | None = None
    """A probe of the agent's memory."""
    gate: Gate | None = None
    """When a run passes. Without a gate, every case must pass."""
    gates: dict[str, Gate] = field(default_factory=dict)
    """Further gates, by name."""
    variants: tuple[Variant, ...] = ()
    """Settings under each of which every case runs."""
    prices: dict[str, Price] = field(default_factory=dict)
    """By model name, in which `*` stands for anything."""
    recording: RecordingSettings = field(default_factory=RecordingSettings)
    """Settings of recording and replay."""
    cases: tuple[Case, ...] = ()
    """The cases, or paths of files of them."""
    folder: Path = field(default_factory=Path.cwd, compare=False, metadata=HIDDEN)
    """Paths and modules resolve from here, then from the working directory. A file's `folder` key sets it."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        self.require_sound_limits()
        require_above_zero(concurrency=self.concurrency, requests_per_minute=self.requests_per_minute)
        require_hosts("allow_hosts", self.allow_hosts)
        if self.today is not None:
            self.today = as_today(self.today)
        if self.rules:
            reason = msg(
                "rules_outside_file", '"rules" is read only from a suite file. In Python, pass rule(...) to expect.'
            )
            raise BadKey("rules", reason)
        if any(not str(name).strip() for name in self.gates):
            raise BadKey("gates", msg("gate_unnamed", 'a gate has an empty name. Name it, or write it under "gate".'))
        labels = [variant.label for variant in self.variants]
        for label in labels:
            if labels.count(label) > 1:
                reason = msg(
                    "variant_repeated", 'two variants are called "{label}". Give each a "name" of its own.', label=label
                )
                raise BadKey("variants", reason)

    def cases_to_run(self) -> list[Case]:
        return [case for case in self.all_cases() if not case.skip]

    def all_cases(self) -> list[Case]:
        """Each case once for each variant, as `id[variant]`. A logged trace cannot vary."""
        if not self.variants:
            return list(self.cases)
        cases = []
        for case in self.cases:
            if case.logged_traces:
                cases.append(case)
            else:
                cases += [replace(case, id=f"{case.id}[{each.label}]", variant=each) for each in self.variants]
        return cases

    @property
    def named_gates(self) -> dict[str, Gate]:
        """`gate` has the empty name."""
        return ({"": self.gate} if self.gate else {}) | {str(name): gate for name, gate in self.gates.items()}

    @property
    def has_factory(self) -> bool:
        return any(spec and spec.key == "factory" for spec in (self.agent, *self.agents.values()))

    @property
    def name(self) -> str:
        return self.source.file if self.source else ""
