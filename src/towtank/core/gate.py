"""The conditions that some of a run's cases must meet."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from towtank.core.errors import InputError, Source
from towtank.core.sentences import msg
from towtank.core.shape import BadKey, build, require_above_zero, require_not_negative, source_field
from towtank.core.stub import Stub
from towtank.core.values import data_class


@data_class(slots=True)
class Latency:
    """The most seconds from a user's message to its reply."""

    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        if not self.limits:
            reason = msg("latency_without_limit", '"latency" sets no limit. Add one in seconds, such as {{p95: 3}}.')
            raise ValueError(reason)
        require_above_zero(**self.limits)

    @property
    def limits(self) -> dict[str, float]:
        return {key: limit for key, limit in asdict(self).items() if limit is not None}


@data_class(slots=True, kw_only=True)
class _CleanSearch:
    """A search that must end without a new finding."""

    accept: tuple[str, ...] = ()
    """The ids of known findings, which do not fail it."""
    accept_file: str | None = None
    """A file of such ids, one on a line."""
    seed: int = 0
    full: bool = True
    """A large search is not cut short, unlike the command's."""


@data_class(slots=True, kw_only=True)
class SweepGoal(_CleanSearch):
    """A clean `sweep`, with that command's options."""

    faults: tuple[str, ...] = ()
    at: tuple[str, ...] = ()
    invariants: tuple[str, ...] = ()
    answer_within: float | None = None
    max_pairs: int = 0
    """How many pairs of faults to try as well."""

    def __post_init__(self) -> None:
        require_above_zero(answer_within=self.answer_within)
        require_not_negative(max_pairs=self.max_pairs)


@data_class(slots=True, kw_only=True)
class RaceGoal(_CleanSearch):
    """A clean `race`, with that command's options."""

    only: tuple[Literal["sessions", "messages", "resend"], ...] = ()
    switches: int = 2
    orders: int = 60

    def __post_init__(self) -> None:
        require_not_negative(switches=self.switches)
        if self.orders < 4:
            raise BadKey("orders", msg("too_few_orders", '"orders" must be 4 or more, but is {n}.', n=self.orders))


@data_class(slots=True, kw_only=True)
class LoadGoal:
    """A load that the agent must bear, with the options of `load`."""

    concurrency: int | None = None
    rate: float | None = None
    duration: float = 10
    faults: tuple[dict[str, Any], ...] = ()
    """Stubs, each with a `fault`."""
    min_success: float | None = None
    """Without it, the gate's `pass_rate`, or else 1."""
    max_p95: float | None = None

    def __post_init__(self) -> None:
        require_above_zero(concurrency=self.concurrency, rate=self.rate, duration=self.duration, max_p95=self.max_p95)
        _require_share("min_success", self.min_success)
        try:
            stubs = self.stubs(None)
        except InputError as error:
            raise BadKey("faults", error.sentence) from None
        if not all(stub.fault for stub in stubs):
            reason = msg("gate_stub_lacks_fault", 'each of "faults" needs a "fault". Put other stubs under "stubs".')
            raise BadKey("faults", reason)

    def stubs(self, folder: Path | None) -> tuple[Stub, ...]:
        """The faults stay as written until now, since a stored run keeps its gates."""
        return tuple(replace(build(Stub, fault, None, "faults"), folder=folder) for fault in self.faults)


SearchGoal = SweepGoal | RaceGoal | LoadGoal
SEARCH_GOALS: dict[str, type[SearchGoal]] = {"sweep": SweepGoal, "race": RaceGoal, "load": LoadGoal}


@data_class(slots=True)
class Gate:
    """Conditions over some of a run's cases, all of which must be met. Without any, every case must pass."""

    pass_rate: float | None = None
    """The least weighted share of cases that must pass."""
    tags: tuple[str, ...] = ()
    """The gate is over the cases that have any of these; without tags, over all."""
    lower_bound: float | None = None
    """The least that the lower end of the pass rate's 95% interval may be. 0.95 takes 73 cases that all pass."""
    unreviewed_low_scores: int | None = None
    """The most replies that a judge turned down and nobody has labelled."""
    latency: Latency | None = None
    """The most seconds from a message to its reply, under `p50`, `p90`, `p95`, `p99` and `max`."""
    tool_success: float | None = None
    """The least share of tool calls that end without an error."""
    fallback_rate: float | None = None
    """The greatest share of trials that answer after giving up a failed call."""
    cost: float | None = None
    """The most that the agent's model calls may cost in all."""
    no_regression: bool | Literal["significant"] = False
    """No case that passed in the baseline may fail; with `significant`, only a drop beyond chance counts."""
    baseline: str | None = None
    """The run for `no_regression`. One given on the command line takes its place."""
    sweep: bool | SweepGoal = False
    """A `sweep` of its cases has no new finding."""
    race: bool | RaceGoal = False
    """A `race` of its cases has no new finding."""
    load: bool | LoadGoal = False
    """The agent bears a `load` of its cases."""
    source: Source | None = source_field()

    def __post_init__(self) -> None:
        for key in ("pass_rate", "lower_bound", "tool_success", "fallback_rate"):
            _require_share(key, getattr(self, key))
        if self.lower_bound == 1:
            reason = msg("lower_bound_of_one", 'no number of cases gives a "lower_bound" of 1. Write "pass_rate: 1".')
            raise BadKey("lower_bound", reason)
        require_not_negative(unreviewed_low_scores=self.unreviewed_low_scores, cost=self.cost)
        if self.baseline is not None and not self.no_regression:
            raise BadKey("baseline", msg("baseline_alone", '"baseline" does nothing alone. Add "no_regression: true".'))
        if self.baseline == "":
            reason = msg("baseline_empty", '"baseline" is empty. Give the path of a run, or leave the key out.')
            raise BadKey("baseline", reason)
        others = self.latency, self.unreviewed_low_scores, self.tool_success, self.fallback_rate, self.cost
        if not (self.limits_failures or self.no_regression or self.searches) and all(other is None for other in others):
            self.pass_rate = 1

    @property
    def limits_failures(self) -> bool:
        """Whether it says how many of its cases may fail."""
        return self.pass_rate is not None or self.lower_bound is not None

    @property
    def searches(self) -> dict[str, SearchGoal]:
        """By the command that runs each."""
        written = {command: getattr(self, command) for command in SEARCH_GOALS}
        return {command: SEARCH_GOALS[command]() if goal is True else goal for command, goal in written.items() if goal}

    def is_over(self, tags: tuple[str, ...]) -> bool:
        return not self.tags or any(tag in self.tags for tag in tags)


def _require_share(key: str, share: float | None) -> None:
    if share is not None and not 0 <= share <= 1:
        reason = msg("bad_share", '"{key}" is a share from 0 to 1, such as 0.95, but is {share}.', key=key, share=share)
        raise BadKey(key, reason)
