"""Drafts a first suite: the tools, stubs and cases that a survey of the agent suggests, each case tried once."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from towtank.commands.agents import load_without_running, url_may_hold_secret
from towtank.commands.calls import has_read_verb, trace_of
from towtank.commands.explorer import Explorer, SearchOutcome
from towtank.commands.survey.profile import AgentProfile, OfferedTool
from towtank.commands.survey.routes import Walk, is_structured
from towtank.commands.survey.search import INPUT, call_in, sign_of, survey, told_after
from towtank.core.errors import CannotTest, InputError
from towtank.core.languages import language
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.script import ScriptedReply
from towtank.core.sentences import Sentence, Text, lines, msg, sentence_of
from towtank.core.shape import build, written
from towtank.core.stub import Stub, ToolFacts
from towtank.core.suite import Case, Suite
from towtank.core.values import as_text, show
from towtank.drivers.in_process.context import ContextDraft, context_to_write
from towtank.engine.preparation import LoadedSuite
from towtank.intercept.models.stand_in import CHINESE_APOLOGY, ENGLISH_APOLOGY
from towtank.intercept.network import traffic
from towtank.intercept.real_calls import listed
from towtank.language.words import words_of_name

_KEY = re.compile(r"(idempotency|dedupe?|deduplication) (key|id|token)|(client )?request id|client token")
Written = dict[str, Any]
ANY_REPLY = {"matches": r"\S"}
_LOCAL_SERVER = msg(
    "unknown_local_server",
    "the agent talks to a server on this machine and no model request was seen\n"
    "That server may be a model that towtank cannot script. If it is not, give --allow-host localhost.",
)
_ASKS_AGAIN = msg(
    "turn_runs_twice",
    "after a whole answer, the agent asked the model the same thing again, so each turn runs "
    "twice or more. If that is meant, repeat the reply in the case that fails.",
)


@dataclass
class Draft:
    """A suite's parts as they will be written."""

    agent: Any
    allow_hosts: tuple[str, ...] = ()
    tools: dict[str, ToolFacts] = field(default_factory=dict)
    stubs: tuple[Stub, ...] = ()
    hold_writes: bool = False
    context: ContextDraft | None = None
    cases: list[Written] = field(default_factory=list)
    notes: list[Text] = field(default_factory=list)
    lacks_context: bool = False
    """The agent cannot run until the user has written a part of its context."""
    oddities: list[Sentence] = field(default_factory=list)
    """What the agent does that is probably a bug. A case fails for each."""
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Of a call of each tool."""
    workbook: str = ""
    """The path of a table of further cases, from the suite's folder."""


def draft_for_agent(agent: Any, text: str | None, allow_hosts: tuple[str, ...] = ()) -> Draft:
    """`agent` and `allow_hosts` are the values of a suite's keys of those names."""
    draft = Draft(agent, allow_hosts)
    suite = build(Suite, {"agent": agent, "allow_hosts": list(allow_hosts), "hold_writes": True})
    # These trials are no run of the user's, so they are not kept. They take turns, since the agent may mix sessions up.
    outcome, options = SearchOutcome("init", suite), Options(concurrency=1, refuses_local_models=True)
    with tempfile.TemporaryDirectory() as scratch, Explorer(outcome, options, root=Path(scratch)) as explorer:
        try:
            profile = survey(explorer, suite, text)
        except CannotTest as error:
            _without_model(explorer, draft, text or INPUT, sentence_of(error))
        else:
            _with_model(explorer, draft, profile, keep_input=text is not None)
        draft.context = context_to_write(_loaded(explorer).driver)
    if requests := explorer.engine.real_calls.held_requests:
        draft.hold_writes = True
        draft.notes.append(
            msg(
                "init_held_requests",
                "Requests that may write were held back, and get {{}} until you stub them: {requests}.",
                requests=listed(requests),
            )
        )
    if explorer.outcome.interrupted:
        raise KeyboardInterrupt
    return draft


def _loaded(explorer: Explorer) -> LoadedSuite:
    return load_without_running(explorer.engine, explorer.outcome.suite, Case("init", input=INPUT))


def draft_for_service(url: str, text: str | None) -> Draft:
    notes: list[Text] = [
        msg(
            "init_service_not_contacted",
            'The service was not contacted. It is sent {{"input", "session_id"}}; `body` and `reply` adapt that.',
        )
    ]
    address = f"${{AGENT_URL:-{url}}}"
    if url_may_hold_secret(url) or "}" in url:
        address = "${AGENT_URL}"
        notes.append(
            msg(
                "init_url_withheld",
                "The URL may hold a secret, so it was not written here. Set AGENT_URL to it, such as in .env.",
            )
        )
    case = {"id": "answers", "input": text or "Hello", "expect": [ANY_REPLY]}
    return Draft({"http": {"url": address}}, cases=[case], notes=notes)


def _without_model(explorer: Explorer, draft: Draft, text: str, reason: Sentence) -> None:
    case = {"id": "answers", "input": text, "script": [], "expect": [ANY_REPLY]}
    draft.stubs = tuple(Stub(name, returns="ok") for name in sorted(_loaded(explorer).toolbox.hooked))
    draft.arguments = {stub.tool: {} for stub in draft.stubs if stub.tool}
    if reason.find("context_field_missing") or reason.find("context_made_up_refused"):
        draft.cases.append(case | {"script": [{"forever": _talk(None, in_chinese=_is_chinese(text))[1]}]})
        draft.notes += str(reason).splitlines()
        draft.lacks_context = True
        return
    trial = _try(explorer, draft, case)
    if trial.status != "pass":
        if any(problem.check == "network" for problem in trial.problems):
            reason = lines(reason, msg("init_allow_host", "For init, --allow-host HOST stands for allow_hosts."))
        raise _no_suite(reason)
    if trial.trace and traffic.LOCAL_CONTACT in trial.trace.observed:
        raise _no_suite(_LOCAL_SERVER)
    draft.cases.append(case)
    draft.notes.append(
        msg(
            "agent_asked_no_model",
            "The agent asked no model, so no tools were seen. Try --input with a text that needs the model.",
        )
    )


def _with_model(explorer: Explorer, draft: Draft, profile: AgentProfile, *, keep_input: bool) -> None:
    tools = [*profile.tools, *profile.schema_tools, *profile.ending_tools]
    arguments = {tool.name: tool.schema.get("properties") or () for tool in tools}
    draft.stubs = profile.stubs()
    draft.arguments = {name: {} for name in sorted(profile.unusable)} | {tool.name: tool.args for tool in tools}
    draft.tools = {name: guess_facts(name, arguments.get(name, ())) for name in sorted(profile.results)}
    left_out: dict[str, Text] = dict(profile.unusable)
    if not (profile.first.passes_answer_on or is_structured(profile.first.steps[-1].input)):
        got = show(trace_of(profile.first.trial).text, 120)
        draft.notes.append(
            msg(
                "model_answer_not_passed_on",
                "The model's answer did not reach the user, who got {reply}. So any reply passes.",
                reply=got,
            )
        )
    for tool in (None, *tools):
        walk = tool.walk if tool else profile.first
        cases = list(_cases(profile, walk, tool, draft, keep_input))
        if oddity := _warning_about(walk, tool, draft):
            # The case that checks most is kept, although it fails.
            draft.oddities.append(oddity)
            draft.cases.append(cases[0] | {"input": walk.route.start.input})
        elif passing := next((case for case in cases if _try(explorer, draft, case).status == "pass"), None):
            draft.cases.append(passing)
        elif tool:
            left_out[tool.name] = msg(
                "tool_case_not_repeatable", "the agent did not answer the same script twice alike"
            )
        else:
            raise _no_suite(msg("agent_not_repeatable", "the agent did not answer the same script twice alike."))
        if tool and tool.name in profile.results and told_after(walk) and not sign_of(profile.results[tool.name], walk):
            draft.notes.append(
                msg(
                    "tool_result_not_passed_on",
                    "In place of the result of {tool}, the model got {text}.",
                    tool=tool.name,
                    text=show(told_after(walk), 120),
                )
            )
    draft.notes += [
        msg("tool_has_no_case", "{tool} has no case: {why}.", tool=name, why=why) for name, why in left_out.items()
    ]


def _warning_about(walk: Walk, tool: OfferedTool | None, draft: Draft) -> Sentence | None:
    """A turn that runs again is told of once, however many cases show it."""
    runs = [step for step in trace_of(walk.trial).tool_calls if tool and step.name == tool.name]
    asked = [call for reply in walk.replies for call in reply.call if tool and call.tool == tool.name]
    if len(asked) == 1 < len(runs):
        return msg(
            "one_call_ran_repeatedly",
            "the model called {tool} once, and it ran {count} times.",
            tool=runs[0].name,
            count=len(runs),
        )
    return _ASKS_AGAIN if walk.repeats and _ASKS_AGAIN not in draft.oddities else None


def _no_suite(reason: Sentence) -> InputError:
    return InputError(msg("no_suite_written", "no suite was written, because {reason}", reason=reason))


def _cases(
    profile: AgentProfile, walk: Walk, tool: OfferedTool | None, draft: Draft, keep_input: bool
) -> Iterator[Written]:
    """From the one that checks most to the one that the survey has already seen pass."""
    surveyed = str(walk.route.start.input)
    # One Chinese text is enough, since a framework may put a long English prompt around the agent's own words.
    is_chinese = any(map(_is_chinese, [surveyed] if keep_input else profile.own_words))
    is_chinese |= not keep_input and language() == "zh"
    text, reply = _talk(tool, in_chinese=is_chinese)
    name, replies = f"calls-{tool.name}" if tool else "answers", walk.replies[: len(walk.replies) - walk.repeats]
    on_the_way = "好的。" if is_chinese else "Understood."
    script = [_saying(reply if place > walk.last_call else on_the_way, each) for place, each in enumerate(replies)]
    if walk.repeats and _ASKS_AGAIN in draft.oddities:
        # Another case fails for that. This one is to pass before and after it is mended.
        script[-1] = {"forever": script[-1]}
    called: list[Written] = []
    strict: list[Written] = [{"not_called": each} for each in draft.tools if draft.tools[each].effect == "write"]
    if tool and call_in(walk, tool.name):
        called = [{"called": {"tool": tool.name, "times": 1}}]
        strict = [{"called": {"tool": tool.name, "args": tool.args, "times": 1}}]
    if tool and (sign := sign_of(profile.results.get(tool.name), walk)):
        sent = _sent_checks(sign, walk, said=[text, surveyed, tool.args])
        called, strict = [*called, *sent], [*strict, *sent]
    endings = [{"contains": reply}, ANY_REPLY] if walk.passes_answer_on else [ANY_REPLY]
    for checks, ending, said in product((strict, called), endings, [surveyed] if keep_input else [text, surveyed]):
        yield {"id": name, "input": said, "script": script, "expect": [*checks, ending]}
    yield {"id": name, "input": surveyed, "script": written(walk.replies), "expect": [*called[:1], ANY_REPLY]}


def _sent_checks(sign: str, walk: Walk, said: list[Any]) -> list[Written]:
    """That the result which holds `sign` went back to the model. There is none if it would pass without the result."""
    before = walk.steps[walk.last_call].input["messages"]
    last = walk.steps[len(walk.replies) - walk.repeats - 1].input["messages"]
    roles = {message["role"] for message in last if sign in message["content"]}
    sent = {"request": "last" if roles and not walk.repeats else "any", "contains": sign}
    if sign not in as_text([said, [(message["content"], message.get("tool_calls")) for message in before]]):
        return [{"sent": sent}]
    # The result repeats what the request holds anyway, such as an argument.
    is_in_earlier_result = any(message["role"] == "tool" and sign in message["content"] for message in before)
    return [{"sent": sent | {"role": "tool"}}] if "tool" in roles and not is_in_earlier_result else []


def _talk(tool: OfferedTool | None, *, in_chinese: bool) -> tuple[str, str]:
    """What the user says, and what the model answers in the end."""
    if tool is None:
        return ("你好", "您好，请问有什么可以帮您？") if in_chinese else ("Hello", "Hello, how can I help?")
    details = [f"{key} {as_text(value)}" for key, value in tool.args.items()]
    if in_chinese:
        return f"请调用 {tool.name}" + (f"，参数是 {'，'.join(details)}" if details else ""), f"已调用 {tool.name}。"
    return f"Please run {tool.name}" + (f" with {', '.join(details)}" if details else ""), f"I have run {tool.name}."


def _saying(reply: str, answer: ScriptedReply) -> Any:
    """The answer as it is written, with `reply` in place of the stand-in's apology."""
    text = json.dumps(written(answer), ensure_ascii=False)
    for apology in (ENGLISH_APOLOGY, CHINESE_APOLOGY):
        text = text.replace(apology, json.dumps(reply, ensure_ascii=False)[1:-1])
    said = json.loads(text)
    if len(answer.call) == 1:
        said["call"] = said["call"][0]
    return said


def _try(explorer: Explorer, draft: Draft, case: Written) -> TrialResult:
    (trial,) = explorer.run([replace(build(Case, case), stubs=draft.stubs)])
    return trial


def guess_facts(name: str, arguments: Iterable[str]) -> ToolFacts:
    """In doubt a tool writes: a sweep then keeps it from running for real, and looks for repeated calls."""
    if has_read_verb(name):
        return ToolFacts(effect="read")
    return ToolFacts(
        effect="write", idempotency_key=next((a for a in arguments if _KEY.fullmatch(words_of_name(a))), None)
    )


def _is_chinese(text: str) -> bool:
    has_kana = re.search("[\u3040-\u30ff]", text)
    return not has_kana and len(re.findall("[\u4e00-\u9fff]", text)) > len(re.findall("[A-Za-z]+", text))
