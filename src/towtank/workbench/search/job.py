"""One search, in its own process, as its command would run it."""

import time
from functools import partial
from typing import Any, Literal

import msgspec

from towtank.commands.audit.command import Audit, suite_to_audit
from towtank.commands.explorer import Search
from towtank.commands.race.command import RaceSearch, RaceSettings
from towtank.commands.selection import Selection, showing_notices
from towtank.commands.sweep.command import Sweep
from towtank.commands.sweep.faults import DEFAULT_MAX_PAIRS, SweepSettings
from towtank.commands.warm.child import Channel
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.sentences import Text, lines, msg
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase
from towtank.workbench.api import shown
from towtank.workbench.search.acceptance import Acceptance
from towtank.workbench.search.found_cases import keep_cases

_INTERVAL = 0.1


class SearchRequest(msgspec.Struct, frozen=True):
    """A search's command, with those of its options that the page offers."""

    command: Literal["audit", "sweep", "race"]
    file: str
    keyword: str = ""
    mode: Literal["live", "replay"] = "live"
    full: bool = False
    pairs: bool = False
    real_writes: bool = False


def run_search(channel: Channel, order: SearchRequest, acceptance: Acceptance) -> str:
    """Sends its progress, and returns the id under which it is stored."""
    search = _make_search(order)
    search.make_engine = partial(_WarmEngine, channel)
    outcome, trials, told_at = search.outcome, 0, 0.0
    notes: list[object] = []
    outcome.accepted = acceptance.accepted()
    outcome.is_partial |= bool(order.keyword)

    def tell(case: str = "") -> None:
        nonlocal told_at
        told_at = time.monotonic()
        channel.send({"trials": trials, "found": len(outcome.findings), "trying": shown(case), "notes": notes})

    def on_trial(trial: TrialResult) -> None:
        nonlocal trials
        trials += 1
        if time.monotonic() - told_at >= _INTERVAL:
            tell(trial.case.id)

    def on_note(note: Text) -> None:
        notes.append(shown(note))
        tell()

    with showing_notices():
        search.run(on_trial, on_note)
    if outcome.folder is None:
        raise InputError(lines(*outcome.errors) or msg("gate_nothing_tried", "nothing was tried"))
    keep_cases(search, outcome.folder)
    return outcome.folder.name


class _WarmEngine(Engine):
    """Says when the agent is imported, since a job may then have to start over in a cold process."""

    def __init__(self, channel: Channel, options: Options) -> None:
        super().__init__(options)
        self._channel = channel

    def prepare(self, *args: Any, **named: Any) -> list[PreparedCase]:
        prepared = super().prepare(*args, **named)
        self._channel.loaded()
        return prepared


def _make_search(order: SearchRequest) -> Search:
    if order.command == "audit":
        return Audit(suite_to_audit(order.file), Options())
    suite, cases = Selection(order.keyword or None).of_suite(order.file)
    options = Options(mode=order.mode, real_writes=order.real_writes)
    if order.command == "race":
        return RaceSearch(suite, cases, RaceSettings(full=order.full), options)
    settings = SweepSettings(max_pairs=DEFAULT_MAX_PAIRS if order.pairs else 0, full=order.full)
    return Sweep(suite, cases, settings, options)
