"""The gateway with no run to drive it: a trial begins when a request names or mentions a case."""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from towtank.core.agent import Driver
from towtank.core.check_lists import every_check
from towtank.core.errors import CannotTest, unknown_name
from towtank.core.options import Options
from towtank.core.sentences import Sentence, msg
from towtank.core.suite import Case, Suite
from towtank.core.values import as_text
from towtank.core.verdict import Verdict
from towtank.engine.preparation import LoadedSuite, PreparedCase, prepare_cases
from towtank.engine.trial import Trial
from towtank.intercept.loopback.routing import RequestRouter, SessionRoute, mentions
from towtank.intercept.tools.hooks import make_toolbox
from towtank.protocols.codec import ModelRequest
from towtank.protocols.http import HttpRequest
from towtank.runtime.recorder import CallSite

CASE_HEADER = "x-towtank-case"
MAX_OPEN = 256


class _ServedTrial:
    """A trial that a client's requests drive."""

    def __init__(self, prepared: PreparedCase) -> None:
        self.trial = Trial(prepared)
        assert self.trial.link
        self.route = self.trial.link.route
        self.texts = [as_text(turn.say) for turn in prepared.case.all_turns]

    def is_begun_again_by(self, request: ModelRequest) -> bool:
        """A retry after a fault goes on with the trial. A request that was already answered starts a new one."""
        script, recorder = self.trial.context.script, self.trial.recorder
        answered = [s.input["messages"] for s in recorder.steps if s.kind == "model" and s.output and not s.error]
        is_opening = bool(answered) and len(request.messages) <= len(answered[0])
        if script is not None:
            return is_opening and (request.messages == answered[0] or not script.left_over())
        return bool(self.texts) and is_opening and request.messages == answered[0]


class ServingRouter(RequestRouter):
    """The router of `towtank serve`, which begins trials as well as finding them. Use it on the gateway's loop only."""

    def __init__(self, suite: Suite, cases: Sequence[Case], options: Options) -> None:
        super().__init__(staggers_turns=False)
        driver = Driver()
        driver.in_process = False
        self.loaded = LoadedSuite(suite, options, driver, make_toolbox(()), 1)
        all_prepared = prepare_cases(self.loaded, cases, every_check(self.loaded.suite.expect, cases))
        self._cases = {prepared.case.id: prepared for prepared in all_prepared}
        self._served: deque[_ServedTrial] = deque()

    def trial_of(self, route: SessionRoute) -> Trial | None:
        return next((served.trial for served in self._served if served.route is route), None)

    def keep_recording(self, trial: Trial) -> str:
        """After each request, since nothing says when a conversation is over. Returns what went wrong."""
        if self.loaded.options.mode != "record":
            return ""
        return trial.keep_recording(trial.result([Verdict("pass")]))

    def for_model(self, sent: HttpRequest, trial_id: str | None, request: ModelRequest | None) -> SessionRoute | None:
        messages = request.messages if request else []
        prepared = self._named_case(sent, trial_id)
        latest_first = [
            s for s in reversed(self._served) if prepared in (None, s.trial.prepared) and not s.trial.recorder.over
        ]
        calls = [message for message in reversed(messages) if message["role"] != "user"]
        previous = as_text(request.body.get("previous_response_id")) if request else ""
        following = (s for s in latest_first if previous in s.route.issued)
        owning = (s for message in calls for s in latest_first if s.route.owns(message))
        said = [message["content"] for message in messages if message["role"] == "user"]
        served = next(itertools.chain(following, owning), None)
        if served is None:
            prepared = prepared or self._case_saying(said)
            served = next((s for s in latest_first if s.trial.prepared is prepared), None)
            if served is None or (request and served.is_begun_again_by(request)):
                served = self._begin(prepared)
        turn, route = served.trial.at.turn, served.route
        while turn.number < len(served.texts) and self._has_said(said, served.texts[: turn.number + 1]):
            turn.number += 1
        turn.calls, route.calls = 0, []
        return route

    def for_service(self, sent: HttpRequest, trial_id: str | None) -> SessionRoute | None:
        prepared = self._named_case(sent, trial_id)
        asking = self._by_values(sent) if prepared is None else None
        return asking or self._latest(prepared or self._only_case())

    def by_tool_call(self, name: str, args: Any) -> CallSite | None:
        if at := super().by_tool_call(name, args):
            return at
        route = self._latest(self._only_case())
        return route.at if route else None

    def report_unrouted(self, reason: Sentence) -> None:
        """The client is told, and the line is printed. The other conversations go on."""

    def _in_flight(self) -> list[SessionRoute]:
        """Of each case the latest conversation that awaits a tool, since nothing ends the abandoned ones."""
        routes = {s.trial.prepared: s.route for s in self._served if s.route.calls}
        return [route for route in routes.values() if not route.at.recorder.over]

    def _latest(self, prepared: PreparedCase | None) -> SessionRoute | None:
        if prepared is None:
            return None
        served = next(
            (s for s in reversed(self._served) if s.trial.prepared is prepared and not s.trial.recorder.over), None
        )
        route = (served or self._begin(prepared)).route
        route.at.turn.calls = 0
        return route

    def _only_case(self) -> PreparedCase | None:
        return next(iter(self._cases.values())) if len(self._cases) == 1 else None

    def _named_case(self, sent: HttpRequest, trial_id: str | None) -> PreparedCase | None:
        name = unquote(sent.headers.get(CASE_HEADER) or trial_id or "")
        if name and name not in self._cases:
            raise CannotTest(unknown_name(msg("noun_case", "case"), name, self._cases))
        return self._cases.get(name)

    def _case_saying(self, said: list[str]) -> PreparedCase:
        if only := self._only_case():
            return only
        scores = {}
        for prepared in self._cases.values():
            texts = [as_text(turn.say) for turn in prepared.case.all_turns]
            heard = list(itertools.takewhile(lambda text: any(mentions(one, text) for one in said), texts))
            scores[prepared] = sum(map(len, heard))
        best = [prepared for prepared, score in scores.items() if score == max(scores.values()) > 0]
        if len(best) == 1:
            return best[0]
        if best:
            names = ", ".join(prepared.case.id for prepared in best[:5])
            problem = msg("text_fits_several_cases", "the user's text fits the cases {names}. ", names=names)
        else:
            problem = msg("text_fits_no_case", "the user's text fits no case. ")
        remedy = msg("choose_a_case", "Choose one with -k, or with the header {header}.", header=CASE_HEADER)
        raise CannotTest(problem + remedy)

    def _has_said(self, said: list[str], texts: list[str]) -> bool:
        """The last of these turns, which may repeat an earlier one."""
        return sum(mentions(one, texts[-1]) for one in said) >= texts.count(texts[-1])

    def _begin(self, prepared: PreparedCase) -> _ServedTrial:
        served = _ServedTrial(prepared)
        trial = served.trial
        if trial.context.script:
            # Every conversation is the case's first trial, and would get the same call ids.
            trial.context.script.id_suffix = f"_{served.route.id[:12]}"
        trial.at.turn.number = 1
        trial.context.table.has_http |= bool(self.loaded.services.settings.http)
        server = self.loaded.services.server
        if server and server.mcp:
            trial.context.note_listed(list(server.mcp.tool_names))
        self._served.append(served)
        if len(self._served) > MAX_OPEN:
            self._served.popleft().trial.context.abandon()
        return served
