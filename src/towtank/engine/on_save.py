"""A run that a saved file has started. Unless the user opted in, it spends nothing and really writes nothing."""

from collections.abc import Sequence
from typing import Any

from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.sentences import Text, msg
from towtank.core.suite import Case, Suite
from towtank.engine.preparation import LoadedSuite
from towtank.intercept.real_calls import RealCallLog


class ClosedAccount:
    """An account that refuses every request to a real model, so that there is never anything to charge."""

    def refusal(self, model: str) -> Text:
        return msg(
            "save_does_not_spend",
            "a save does not ask a live model. Script it, replay a recording, or add --spend to --watch",
        )

    def charge(
        self, model: str, usage: dict[str, Any] | None, advice: Text = "", billed_tools: Sequence[str] = ()
    ) -> None:
        raise AssertionError("a refused request was sent")

    def charge_lost(self, model: str) -> None:
        raise AssertionError("a refused request was sent")


def require_model_in_sight(loaded: LoadedSuite, cases: Sequence[Case]) -> None:
    """Raises `InputError` for an agent whose requests to a live model could not be refused."""
    options = loaded.options
    is_seen = loaded.driver.in_process or options.mode == "replay" or loaded.services.settings.upstreams
    if options.refuses_live_models and not (is_seen or all(case.is_scripted or case.logged_traces for case in cases)):
        raise out_of_sight(loaded.suite)


def out_of_sight(suite: Suite) -> InputError:
    reason = msg(
        "save_cannot_restrain",
        "this agent runs in another process, where towtank cannot see what it spends or writes, so a save "
        "does not run it. Script its model, or add --spend and --real-writes to --watch.",
    )
    return InputError(reason, suite.agent.source if suite.agent else suite.source)


def advice(options: Options, log: RealCallLog) -> list[str]:
    if not (options.holds_writes and (log.held or log.held_requests)):
        return []
    note = msg(
        "save_holds_writes",
        'a save does not repeat what may write. Stub it, give a tool "effect: read", or add --real-writes to --watch',
    )
    return [str(note)]
