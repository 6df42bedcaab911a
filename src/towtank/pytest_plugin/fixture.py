"""The `tank` fixture: a test's conversations, which end within its call phase."""

import asyncio
import functools
import inspect
import re
from collections.abc import Generator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import pytest
from msgspec import structs

from towtank.checks.agent_state import State
from towtank.checks.unread import why_unread
from towtank.core.check_lists import every_check, walk
from towtank.core.errors import InputError, Source, describe_exception, unknown_name
from towtank.core.script import ScriptedReply
from towtank.core.sentences import msg, sentence_of
from towtank.core.shape import build
from towtank.core.suite import Case, Check, Suite
from towtank.core.trace import Step, Trace
from towtank.core.turn_graph import claim_session
from towtank.core.values import clip
from towtank.core.verdict import Verdict
from towtank.drivers.attachments import read_attachments
from towtank.engine.engine import Engine
from towtank.engine.preparation import PreparedCase, prepare_checks
from towtank.engine.trial import Trial
from towtank.patching import streams
from towtank.pytest_plugin import flags
from towtank.pytest_plugin.arguments import caller, read_stub, read_suite, refusing_plainly
from towtank.pytest_plugin.loops import HomeLoop, MustAwait
from towtank.pytest_plugin.reports import redact_report
from towtank.pytest_plugin.session import run_of
from towtank.redaction import Redactor
from towtank.report.explanation import explain
from towtank.report.text import inert

__tracebackhide__ = True
_NO_CHECK = msg("expect_is_empty", 'expect() has no check, so it would test nothing. Add one, such as contains("…").')
_NOTHING_SAID = msg("expect_before_say", "there is nothing to check yet. Call say() before expect().")
_WITHIN_BLOCKS = msg(
    "within_in_async_test",
    '"within" would block this test\'s event loop, and the agent with it. Make the test a plain def.',
)
_FAILURE = pytest.StashKey[str]()
"""Why a stored trial of this test did not pass. It outlives the fixture, for plugins that run a test again."""
_REDACTORS = pytest.StashKey[list[Redactor]]()
"""Those of the test's conversations, which know the credentials that each met."""


class Turn:
    """What the user said once, and all that followed."""

    def __init__(self, agent: "Agent", number: int) -> None:
        self._agent = agent
        self._number = number

    @property
    def trace(self) -> Trace:
        return self._agent.trace.of_turn(self._number)

    @property
    def text(self) -> str:
        """The reply. Reading it fails the test if the agent raised instead."""
        text = self.trace.text
        if text is None:
            self._agent._require([])
            raise AssertionError(
                str(
                    msg(
                        "turn_raised_without_reply",
                        "turn {number} has no reply, since the agent raised",
                        number=self._number,
                    )
                )
            )
        return text

    @property
    def tool_calls(self) -> list[Step]:
        """Reading them fails the test if something unread may be a further call."""
        if unread := why_unread(self.trace, "tool"):
            reason = msg("turn_calls_unread", "this turn's calls may not all be known:\n{unread}", unread=unread)
            raise AssertionError(str(reason))
        return self.trace.tool_calls

    @property
    def requests(self) -> list[dict[str, Any]]:
        return self.trace.requests

    def expect(self, *checks: Check | dict[str, Any]) -> None:
        """Fails the test unless every check passes on this turn."""
        self._agent._expect(checks, self._number)

    def __repr__(self) -> str:
        return f"<turn {self._number}: {self.trace.text!r}>"


class Agent:
    """A conversation with the agent, which `tank.open` gives."""

    def __init__(self, engine: Engine, prepared: PreparedCase) -> None:
        self._engine = engine
        self._trial = Trial(prepared)
        # The conversations of one test, "name" and "name #2", may well be meant to meet.
        self._trial.watch_for_carry_over(re.sub(r" #\d+$", "", prepared.info.id))
        self._trial.sessions.watch = self._watch_made
        self._watched_in_turn: list[set[str]] = []
        """A suite's checks name their tools in advance. A test's name them later, when calls may have gone unseen."""
        self._home = HomeLoop(engine)
        self._verdicts: list[Verdict] = []
        self._awaitables: list[MustAwait[Turn]] = []
        self._is_speaking = False
        self._is_closed = False

    @property
    def trace(self) -> Trace:
        """The whole conversation so far."""
        return self._trial.trace()

    @refusing_plainly
    def stub(self, **keys: Any) -> None:
        """Takes a suite's keys for a stub. `returns` may be any object."""
        self._trial.context.add_stub(read_stub(keys, caller()))

    @refusing_plainly
    def script(self, *replies: str | dict[str, Any]) -> None:
        """Adds replies for the model to give. From here on, no request reaches a real model."""
        self._trial.context.use_script().add(build(tuple[ScriptedReply, ...], replies, caller(), "script"))
        self._engine.environment.apply()

    @refusing_plainly
    def say(self, text: str, *, session: str = "", user: str = "", agent: str = "", attach: Any = ()) -> Any:
        """Gives the `Turn`. In an async test, await it. The keywords are those of a suite's turn."""
        source = caller()
        text = build(str, text, source, "say")
        given = {"session": session, "user": user, "agent": agent}
        where: dict[str, Any] = {key: build(str, name, source, key) for key, name in given.items()}
        paths = [str(path) for path in (attach if isinstance(attach, list | tuple) else [attach])]
        where["attached"] = read_attachments(paths, self._trial.prepared.suite.folder, source)
        agents = self._trial.prepared.suite.agents
        if agent and agent not in agents:
            remedy = msg("name_agent_in_open", " Name it in tank.open(..., agents=...).")
            raise InputError(unknown_name(msg("noun_agent", "agent"), agent, agents) + remedy, source)
        if conflict := claim_session(self._trial.sessions.users, where["session"], where["user"]):
            raise InputError(conflict, source)
        if asyncio._get_running_loop():
            self._awaitables.append(MustAwait(lambda: self._say_awaited(text, where, source), source))
            return self._awaitables[-1]
        self._begin_turn(source)
        return self._end_turn(self._home.block_on(self._speak(text, where)))

    def expect(self, *checks: Check | dict[str, Any]) -> None:
        """Fails the test unless every check passes on the last reply and all of the steps so far."""
        self._expect(checks, None)

    async def _say_awaited(self, text: str, where: dict[str, Any], source: Source) -> Turn:
        self._begin_turn(source)
        streams.capture()
        return self._end_turn(await self._home.wait_for(self._speak(text, where)))

    async def _speak(self, text: str, where: dict[str, Any]) -> Step:
        self._watched_in_turn.append(self._watched())
        try:
            return await self._trial.say(text, **where)
        except BaseException:
            reason = msg("turn_cancelled", "turn {turn} was cancelled by the test", turn=self._trial.turns)
            self._trial.recorder.stop("unknown", "cancelled", reason)
            raise
        finally:
            self._is_speaking = False

    def _begin_turn(self, source: Source) -> None:
        if self._is_closed:
            problem = msg("conversation_ended", "this conversation ended with its test. Open another.")
        elif self._is_speaking:
            problem = msg("turn_not_over", "the last turn is not over. Await it first, or open a second conversation.")
        elif not self._home.is_reachable:
            problem = msg("loop_changed", "this conversation began on another event loop. Keep all its turns on one.")
        else:
            self._require([])
            self._is_speaking = True
            return
        raise InputError(problem, source)

    def _end_turn(self, reply: Step) -> Turn:
        # A crash is left for later, since a `raises` check may follow.
        if self._trial.recorder.over:
            self._require([])
        return Turn(self, reply.turn)

    @refusing_plainly
    def _expect(self, written: tuple[Any, ...], turn: int | None) -> None:
        source = caller()
        if turn is None:
            self._require_awaited()
        if not written:
            raise InputError(_NO_CHECK, source)
        if not self._trial.turns:
            raise InputError(_NOTHING_SAID, source)
        checks = build(tuple[Check, ...], written, source, "expect")
        if asyncio._get_running_loop() and any(isinstance(check, State) and check.within for check in walk(checks)):
            raise InputError(_WITHIN_BLOCKS, source)
        blind = self._admit(checks, turn)
        remedy = msg(
            "tools_not_watched", "\nnot watched from the start: pass tools={tools} to tank.open", tools=sorted(blind)
        )
        verdicts = self._engine.start(self._trial.check(checks, turn, blind)).result()
        for verdict in verdicts:
            verdict.source = str(source)
            if blind and verdict.status == "unknown":
                verdict.sentence += remedy
        self._verdicts += verdicts
        self._require(verdicts)

    def _admit(self, checks: tuple[Check, ...], turn: int | None) -> frozenset[str]:
        """Loads what the checks need, and watches their tools from here on. Returns those that may have run unseen."""
        names = prepare_checks(every_check(checks, ()), self._trial.prepared.suite)
        self._trial.context.watch_tools(names)
        self._trial.prepared.case.expect += checks
        turns = self._watched_in_turn if turn is None else [self._watched_in_turn[turn - 1]]
        return frozenset(name for name in names & self._watched() if any(name not in watched for watched in turns))

    def _watch_made(self, made: object) -> None:
        """What a factory makes is hooked after the turn has begun, but before the agent runs."""
        self._trial.context.watch(made)
        self._watched_in_turn[-1] |= self._watched()

    def _watched(self) -> set[str]:
        self._trial.context.settle_evidence()
        return set(self._trial.recorder.watched_tools)

    def _require_awaited(self) -> None:
        for awaitable in self._awaitables:
            awaitable.require_started()

    def _require(self, verdicts: list[Verdict]) -> None:
        if objection := self._objection(verdicts):
            raise AssertionError(objection)

    def _objection(self, verdicts: list[Verdict]) -> str:
        """Why these verdicts, or the trial itself, fail the test. Earlier checks count only for what they excuse."""
        result = self._trial.result([*verdicts, *(verdict for verdict in self._verdicts if verdict.excuses)])
        result.output = ""
        return explain(result) if result.objections else ""

    async def _close(self, *, ran_to_end: bool) -> None:
        self._is_closed = True
        self._trial.ran_to_end = ran_to_end
        await self._trial.close()


class Tank:
    """The value of the `tank` fixture. It opens a test's conversations, and stores each as a trial."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._engine = Engine(replace(flags.engine_options(item.config), repeat=None))
        self._engine.budget = run_of(item.config).budget()
        self._cleanup = ExitStack()
        self._agents: list[Agent] = []
        self._kept = ExitStack()
        """Puts back what the test's conversations left in their agents."""
        self._opened = 0
        self._earlier_failure = item.stash.get(_FAILURE, "")

    def __enter__(self) -> "Tank":
        plugins = self._item.config.pluginmanager
        if not plugins.has_plugin("towtank-fixture"):
            plugins.register(_CallPhase(), "towtank-fixture")
        self._item.stash[_TANK] = self
        self._cleanup.enter_context(self._engine)
        return self

    def __exit__(self, *_: object) -> None:
        del self._item.stash[_TANK]
        with self._cleanup:
            self._finish(Verdict("unknown", msg("test_not_run", "the test did not run")), "teardown")

    @refusing_plainly
    def open(self, agent: Any, *, script: Any = None, history: Any = (), **settings: Any) -> Agent:
        """Starts a conversation with what a suite's `agent` would name, or with the object itself.

        `settings` are a suite's keys, such as `stream`, `tools`, `stubs`, `judge`, `timeout` and `max_steps`.
        """
        source = caller()
        if self._engine.stopped_because:
            _fail(str(msg("test_stopped_before_start", "not run: {why}", why=self._engine.stopped_because)))
        suite = read_suite(agent, settings, self._item.path.parent, source)
        case = build(Case, {"script": script, "history": history}, source)
        path, root = self._item.path, self._item.config.invocation_params.dir
        file = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
        name = self._item.nodeid.partition("::")[2]
        case.id = f"{name} #{self._opened + 1}" if self._opened else name
        prepared = self._prepare(suite, case)
        self._opened += 1
        prepared.info = structs.replace(prepared.info, suite=file)
        # The recording goes by the test's own file, also where a helper elsewhere opens the agent.
        prepared.attach_recording()
        prepared.loaded.services.open(run_of(self._item.config).open_writer() if suite.environment else None)
        self._kept.callback(prepared.loaded.isolation.save())
        self._agents.append(Agent(self._engine, prepared))
        self._item.stash.setdefault(_REDACTORS, []).append(self._agents[-1]._trial.context.passthrough.redactor)
        return self._agents[-1]

    def _prepare(self, suite: Suite, case: Case) -> PreparedCase:
        """A script may follow, so the agent is imported as for one, with stand-ins for the keys that are not set."""
        if not case.is_scripted and any((base / ".env").is_file() for base in (suite.folder, *suite.folder.parents)):
            # load_dotenv() keeps a variable that is set, so a stand-in would hide the real key.
            with suppress(InputError):
                return self._engine.prepare(suite, [case])[0]
        prepared = self._engine.prepare(suite, [replace(case, script=())], may_be_live=not case.is_scripted)[0]
        prepared.case = case
        return prepared

    async def _close_on_this_loop(self, *, ran_to_end: bool) -> None:
        for agent in self._agents:
            if agent._home.is_reachable:
                await agent._home.wait_for(agent._close(ran_to_end=ran_to_end))

    def _finish(self, of_test: Verdict, phase: str = "call") -> list[str]:
        """Ends and stores the conversations. Returns what they hold against the test."""
        agents, self._agents = self._agents, []
        objections = []
        for agent in agents:
            if not agent._is_closed:
                agent._home.block_on(agent._close(ran_to_end=of_test.status == "pass"))
            verdict = of_test.replace(check="test")
            try:
                agent._require_awaited()
                objections.append(agent._objection([]))
            except InputError as error:
                objections.append(str(error))
                verdict = Verdict("error", sentence_of(error), check="test")
            result = agent._trial.result([*agent._verdicts, verdict])
            if unwritten := agent._trial.keep_recording(result):
                objections.append(unwritten)
            run_of(self._item.config).open_writer().add(result)
            self._item.add_report_section(phase, "stdout", inert(result.output))
            if result.status == "pass" and (result.soft_failures or result.warnings):
                self._item.add_report_section(phase, "towtank", explain(result))
        # Before any fixture ends, since what a fixture set in the agent was saved too.
        self._kept.close()
        objections = [objection for objection in objections if objection]
        if agents and (objections or of_test.status != "pass"):
            self._item.stash.setdefault(_FAILURE, objections[0] if objections else of_test.reason)
        return objections


_TANK = pytest.StashKey[Tank]()


class _CallPhase:
    """A plugin that ends conversations in the test's call phase. In the fixture, a failure would be an error."""

    # Innermost, so that other plugins get the report without its credentials.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if redactors := item.stash.get(_REDACTORS, None):
            redact_report(report, redactors)
            if report.when == "teardown":
                del item.stash[_REDACTORS]
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        tank = item.stash.get(_TANK, None)
        if tank is None:
            return (yield)
        try:
            with pytest.MonkeyPatch.context() as patch:
                if isinstance(item, pytest.Function) and inspect.iscoroutinefunction(item.obj):
                    patch.setattr(item, "obj", _closing(item.obj, tank))
                outcome = yield
        except BaseException as error:
            stopped = isinstance(error, pytest.skip.Exception | KeyboardInterrupt)
            reason = msg("test_raised", "the test ended with {error}", error=clip(describe_exception(error), 400))
            objections = tank._finish(Verdict("unknown" if stopped else "fail", reason))
            # A crash may be why one of the test's own assertions failed.
            unsaid = [text for text in objections if text.partition("\n")[2] not in str(error)]
            item.add_report_section("call", "towtank", "\n\n".join(unsaid))
            raise
        if objections := tank._finish(Verdict("pass", msg("test_passed", "the test's own assertions held"))):
            _fail("\n\n".join(objections))
        if tank._earlier_failure:
            _fail(
                str(
                    msg(
                        "test_passed_on_rerun",
                        "this test passed only on a rerun, and its stored failure stands. At first:\n{earlier_failure}",
                        earlier_failure=tank._earlier_failure,
                    )
                )
            )
        return outcome


def _fail(text: str) -> None:
    # pytest adds a remark of its own when every frame is hidden.
    __tracebackhide__ = False
    pytest.fail(text, pytrace=False)


def _closing(test: Any, tank: Tank) -> Any:
    """A session must close on the test's loop, and that loop may be gone once the test returns."""

    @functools.wraps(test)
    async def test_and_close(*args: Any, **kwargs: Any) -> Any:
        ran_to_end = False
        try:
            returned = await test(*args, **kwargs)
            ran_to_end = True
            return returned
        finally:
            await tank._close_on_this_loop(ran_to_end=ran_to_end)

    return test_and_close
