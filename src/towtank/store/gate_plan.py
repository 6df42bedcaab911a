"""A suite's gates as a run keeps them: with every outside fact that they need, so that their results never change."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, NamedTuple

import msgspec
from msgspec import field

from towtank.core.gate import SEARCH_GOALS, Gate, Latency
from towtank.core.shape import written_fields
from towtank.core.values import Frozen, plain
from towtank.store.migration import migrate_suite
from towtank.store.records import Record


class BaselineCase(NamedTuple):
    """How a case did in a baseline."""

    passed: bool
    numerator: int
    denominator: Annotated[int, msgspec.Meta(ge=1)]

    @property
    def share(self) -> Fraction:
        """Of its trials that passed."""
        return Fraction(self.numerator, self.denominator)


class Baseline(Frozen, frozen=True):
    """What a `no_regression` gate compares with."""

    run: str
    """Its id."""
    cases: dict[str, BaselineCase]
    """Those of the gate's cases that passed or failed there. An error or an unknown is no evidence."""


class PlannedGate(Frozen, frozen=True):
    """A gate, with what was known of its cases when the run began."""

    name: str
    """Empty for the suite's `gate`."""
    gate: Gate
    written_cases: int | None = None
    """How many cases of the suite it is over, selected or not."""
    unused_tags: dict[str, str | None] = field(default_factory=dict)
    """Its tags that no case has, each with the nearest that one does."""
    baseline: Baseline | None = None


class GatePlan(Frozen, frozen=True):
    """The gates of one suite, which may have none."""

    gates: tuple[PlannedGate, ...] = ()
    reviewed: frozenset[str] = frozenset()
    """The keys of the labels that the suite had when the run began."""


def suites_record(plans: Mapping[str, GatePlan]) -> list[Record]:
    records = []
    for name, plan in plans.items():
        gates = [plain(planned) | {"gate": _gate_record(planned.gate)} for planned in plan.gates]
        reviewed = {"reviewed": sorted(plan.reviewed)} if plan.reviewed else {}
        records.append({"name": name, "gates": gates, **reviewed})
    return records


def read_suites(records: list[Record]) -> dict[str, GatePlan]:
    return {
        record["name"]: GatePlan(tuple(map(_read_planned, record["gates"])), frozenset(record.get("reviewed", ())))
        for record in map(migrate_suite, records)
    }


def _gate_record(gate: Gate) -> Record:
    values = {key: getattr(gate, key) for key in written_fields(Gate)}
    given = {key: value for key, value in values.items() if not (value is None or value is False or value == ())}
    given |= {command: plain(given[command]) for command in gate.searches}
    return given | {"latency": gate.latency.limits} if gate.latency else given


def _read_planned(record: Record) -> PlannedGate:
    """Unlike other unknown keys, an unknown condition is not skipped: the gate would be met without it."""
    given = record["gate"]
    latency = Latency(**given["latency"]) if "latency" in given else None
    goals = {key: msgspec.convert(given[key], bool | kind) for key, kind in SEARCH_GOALS.items() if key in given}
    gate = Gate(**given | goals | {"tags": tuple(given.get("tags", ())), "latency": latency})
    baseline = msgspec.convert(record.get("baseline"), Baseline | None)
    return PlannedGate(record["name"], gate, record.get("written_cases"), record.get("unused_tags", {}), baseline)
