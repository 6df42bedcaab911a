"""Drafts a first suite from a survey of the agent, and writes it with the editor's schema and a line in .gitignore."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from towtank.commands.agents import load_without_running, url_may_hold_secret
from towtank.commands.calls import is_named_as_read, trace_of, words_of_name
from towtank.commands.emit import inline_yaml
from towtank.commands.explorer import Explorer, SearchOutcome
from towtank.commands.init.template import CASES_SHEET, write_template
from towtank.commands.survey.profile import AgentProfile, OfferedTool
from towtank.commands.survey.routes import Walk, is_structured
from towtank.commands.survey.search import INPUT, call_in, sign_of, survey, told_after
from towtank.core.errors import CannotTest, InputError, Source
from towtank.core.languages import language
from towtank.core.options import Options
from towtank.core.result import TrialResult
from towtank.core.script import ScriptedReply
from towtank.core.sentences import Sentence, Text, lines, msg, sentence_of
from towtank.core.shape import build, written
from towtank.core.stub import Stub, ToolFacts
from towtank.core.suite import Case, Suite
from towtank.core.values import as_text, show
from towtank.core.words import COMMA, aside, connected, count
from towtank.drivers.in_process.context import ContextDraft, context_to_write
from towtank.engine.preparation import LoadedSuite
from towtank.files.syntax import WORDS
from towtank.files.workbooks import require_workbook_name
from towtank.files.writing import atomic_write, explaining_failure, require_writable
from towtank.intercept.models.stand_in import CHINESE_APOLOGY, ENGLISH_APOLOGY
from towtank.intercept.network import traffic
from towtank.intercept.real_calls import listed
from towtank.report.text import one_line
from towtank.runtime.imports import short_path
from towtank.suite.schema import MARK, suite_schema

SCHEMA_FILE = "towtank.schema.json"
_ENDINGS = (".tank.yaml", ".tank.yml")
_OTHER_NAME = msg(
    "init_other_name", "Give --emit another name; or, to add only a job or the schema, leave the agent out."
)

Say = Callable[[Text], None]
"""Takes a line for the user, such as the name of a file that was written."""
_KEY = re.compile(r"(idempotency|dedupe?|deduplication) (key|id|token)|(client )?request id|client token")
Written = dict[str, Any]
ANY_REPLY = {"matches": r"\S"}
_LOCAL_SERVER = msg(
    "unknown_local_server",
    "the agent talks to a server on this machine and no model request was seen\n"
    "That server may be a model that towtank cannot script. If it is not, give --allow-host localhost.",
)
_ASKS_AGAIN = msg(
    "after_whole_answer_agent",
    "after a whole answer, the agent asked the model the same thing again, so each turn runs "
    "twice or more. If that is meant, repeat the reply in the case that fails.",
)
_BARE = re.compile(r"[^\W\d][\w./-]*(?:[ :][\w./-]+)*")
_OLD_YAML_FLAGS = ("yes", "no", "on", "off", "y", "n")
_WHY = {
    "called": msg("tool_ran_once_these", "the tool ran once, with these arguments"),
    "sent": msg("result_went_back_model", "its result went back to the model"),
    "contains": msg("model_answer_reached_user", "the model's answer reached the user"),
    "matches": msg("there_reply_replace_what", "there is a reply; replace this with what it must say"),
}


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


def write_first_suite(
    agent: str,
    *,
    factory: bool,
    method: str | None,
    text: str | None,
    hosts: Sequence[str],
    emit: str | None,
    say: Say,
    xlsx: str | None = None,
) -> list[Text]:
    """`agent` is module:attribute or a URL. Returns what to do next."""
    is_service = "://" in agent
    here, path = Path.cwd(), _suite_path(agent, emit)
    name = short_path(path)
    workbook = None if xlsx is None else Path(xlsx).absolute()
    if workbook:
        require_workbook_name(workbook)
        require_free(workbook, msg("init_other_workbook", "Give --xlsx another name."))
    if is_service and factory:
        raise InputError(msg("factory_with_url", "--factory goes with module:attribute. Leave it out for a URL."))
    if is_service:
        draft = _draft_for_service(agent, text)
    else:
        maker = {"target": agent, "method": method} if method else agent
        say(
            msg(
                "note_tools_requests_may",
                "note: tools, and requests that may write, are held back. The rest of your code runs for real",
            )
        )
        draft = _learn({"factory": maker} if factory else agent, text, tuple(hosts))
    os.chdir(here)
    if workbook:
        write_template(workbook, draft.arguments)
        draft.workbook = Path(os.path.relpath(workbook, path.parent)).as_posix()
        say(
            str(msg("wrote_template", "wrote {file} (for testers; the suite runs its rows)", file=short_path(workbook)))
        )
    stubbed = sum(stub.answers for stub in draft.stubs)
    contents = connected(COMMA, [count(len(draft.cases), "case"), count(stubbed, "stubbed tool")])
    suite = "".join(f"{line}\n" for line in _suite_lines(draft, name, SCHEMA_FILE))
    say(f"{write_file(path, suite)}{aside(contents)}")
    if not os.path.lexists(path.with_name(SCHEMA_FILE)):
        write_schema(path.parent, say)
    _ignore_store(here / ".gitignore", say)
    for note in draft.notes:
        say(msg("mining_note", "note: {note}", note=note))
    for oddity in draft.oddities:
        say(msg("init_odd", "odd: {oddity}", oddity=oddity))
    return _next_steps(draft, shlex.quote(name), is_service=is_service)


def write_schema(folder: Path, say: Say) -> None:
    path = folder / SCHEMA_FILE
    with explaining_failure(path):
        if os.path.lexists(path) and MARK.encode() not in path.read_bytes():
            problem = msg("schema_file_not_ours", "towtank did not write this file. Move it away.")
            raise InputError(problem, Source(short_path(path)))
    text = json.dumps(suite_schema(), ensure_ascii=False, indent=1) + "\n"
    say(msg("completion_checks_editors", "{path} (completion and checks in editors)", path=write_file(path, text)))


def require_free(path: Path, remedy: Sentence) -> None:
    if os.path.lexists(path):
        problem = msg("init_file_exists", "this file exists, and init overwrites nothing. {remedy}", remedy=remedy)
        raise InputError(problem, Source(short_path(path)))
    if path.parent.exists():
        require_writable(path)


def write_file(path: Path, text: str) -> Sentence:
    """Returns the line that tells the user."""
    with atomic_write(path) as stream:
        stream.write(text.encode())
    return msg("reports_wrote", "wrote {path}", path=short_path(path))


def _suite_path(agent: str, emit: str | None) -> Path:
    """Absolute, since an agent may change directory as it is imported."""
    stem = "" if "://" in agent else re.split(r"[./\\]", agent.rsplit(":", 1)[0].removesuffix(".py"))[-1]
    path = Path(emit or f"{stem or 'agent'}.tank.yaml").absolute()
    if not path.name.lower().endswith(_ENDINGS):
        problem = msg("init_needs_yaml_name", "init writes YAML with comments. End the name with .tank.yaml.")
        raise InputError(problem, Source(short_path(path)))
    if agent.lower().endswith(_ENDINGS):
        problem = msg("init_given_suite", "this is a suite already. Name an agent as module:attribute.")
        raise InputError(problem, Source(agent))
    require_free(path, _OTHER_NAME)
    return path


def _next_steps(draft: Draft, name: str, *, is_service: bool) -> list[Text]:
    uses = {
        "run": msg("once_service_up", "once the service is up")
        if is_service
        else msg("passes_no_api_key", "passes as it is, with no API key")
    }
    if draft.oddities:
        uses["run"] = msg("fails_until_what_odd", "fails until what is odd is mended")
    if draft.lacks_context:
        uses["run"] = msg("once_you_filled_context", "once you have filled in its `context`")
    if draft.tools:
        uses["audit"] = msg("plays_misbehaving_model", "plays a misbehaving model")
        uses["sweep"] = msg("tries_each_fault_each", "tries each fault at each step")
        uses["race"] = msg("runs_cases_once_every", "runs the cases at once, in every order")
    steps: list[Text] = [f"towtank {command} {name}".ljust(len(name) + 16) + f" {use}" for command, use in uses.items()]
    if writes := [tool for tool, facts in draft.tools.items() if facts.effect == "write"]:
        steps.append(
            msg(
                "under_tools_confirm_guess",
                "Under `tools`, confirm the guess that these change something: {writes}.",
                writes=", ".join(writes),
            )
        )
    return steps


def _ignore_store(path: Path, say: Say) -> None:
    with explaining_failure(path):
        old = path.read_bytes() if path.exists() else b""
        if any(line.strip(b" /*") == b".towtank" for line in old.splitlines()):
            return
        ending = b"\r\n" if b"\r\n" in old else b"\n"
        with open(path, "ab") as stream:
            stream.write((ending if old and not old.endswith(b"\n") else b"") + b".towtank/" + ending)
    say(msg("ignored_store", "added .towtank/ to .gitignore"))


def _learn(agent: Any, text: str | None, allow_hosts: tuple[str, ...] = ()) -> Draft:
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
                "requests_may_write_held",
                "Requests that may write were held back, and get {{}} until you stub them: {requests}.",
                requests=listed(requests),
            )
        )
    if explorer.outcome.interrupted:
        raise KeyboardInterrupt
    return draft


def _loaded(explorer: Explorer) -> LoadedSuite:
    return load_without_running(explorer.engine, explorer.outcome.suite, Case("init", input=INPUT))


def _draft_for_service(url: str, text: str | None) -> Draft:
    notes: list[Text] = [
        msg(
            "service_not_contacted_sent",
            'The service was not contacted. It is sent {{"input", "session_id"}}; `body` and `reply` adapt that.',
        )
    ]
    address = f"${{AGENT_URL:-{url}}}"
    if url_may_hold_secret(url) or "}" in url:
        address = "${AGENT_URL}"
        notes.append(
            msg(
                "the_url_may_hold_a_secret",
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
                "model_answer_did_not",
                "The model's answer did not reach the user, who got {got}. So any reply passes.",
                got=got,
            )
        )
    for tool in (None, *tools):
        walk = tool.walk if tool else profile.first
        cases = list(_cases(profile, walk, tool, draft, keep_input))
        if oddity := _oddity(walk, tool, draft):
            # The case that checks most is kept, although it fails.
            draft.oddities.append(oddity)
            draft.cases.append(cases[0] | {"input": walk.route.start.input})
        elif passing := next((case for case in cases if _try(explorer, draft, case).status == "pass"), None):
            draft.cases.append(passing)
        elif tool:
            left_out[tool.name] = msg("agent_did_not_answer", "the agent did not answer the same script twice alike")
        else:
            raise _no_suite(msg("agent_not_repeatable", "the agent did not answer the same script twice alike."))
        if tool and tool.name in profile.results and told_after(walk) and not sign_of(profile.results[tool.name], walk):
            draft.notes.append(
                msg(
                    "place_result_model_got",
                    "In place of the result of {name}, the model got {walk}.",
                    name=tool.name,
                    walk=show(told_after(walk), 120),
                )
            )
    draft.notes += [
        msg("has_no_case", "{name} has no case: {why}.", name=name, why=why) for name, why in left_out.items()
    ]


def _oddity(walk: Walk, tool: OfferedTool | None, draft: Draft) -> Sentence | None:
    """A turn that runs again is told of once, however many cases show it."""
    runs = [step for step in trace_of(walk.trial).tool_calls if tool and step.name == tool.name]
    asked = [call for reply in walk.replies for call in reply.call if tool and call.tool == tool.name]
    if len(asked) == 1 < len(runs):
        return msg(
            "model_called_once_ran",
            "the model called {name} once, and it ran {count} times.",
            name=runs[0].name,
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
        is_in_last = any(sign in message["content"] for message in walk.steps[len(replies) - 1].input["messages"])
        sent = {"sent": {"request": "last" if is_in_last and not walk.repeats else "any", "contains": sign}}
        called, strict = [*called, sent], [*strict, sent]
    endings = [{"contains": reply}, ANY_REPLY] if walk.passes_answer_on else [ANY_REPLY]
    for checks, ending, said in product((strict, called), endings, [surveyed] if keep_input else [text, surveyed]):
        yield {"id": name, "input": said, "script": script, "expect": [*checks, ending]}
    yield {"id": name, "input": surveyed, "script": written(walk.replies), "expect": [*called[:1], ANY_REPLY]}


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
    if is_named_as_read(name):
        return ToolFacts(effect="read")
    return ToolFacts(
        effect="write", idempotency_key=next((a for a in arguments if _KEY.fullmatch(words_of_name(a))), None)
    )


def _is_chinese(text: str) -> bool:
    has_kana = re.search("[\u3040-\u30ff]", text)
    return not has_kana and len(re.findall("[\u4e00-\u9fff]", text)) > len(re.findall("[A-Za-z]+", text))


def _suite_lines(draft: Draft, name: str, schema: str) -> Iterator[Text]:
    is_scripted = any(case.get("script") for case in draft.cases)
    yield f"# yaml-language-server: $schema={schema}"
    yield "# " + msg("run_towtank_run", "Run it with: towtank run {name}", name=shlex.quote(one_line(name)))
    yield from (
        f"# {one_line(note)}"
        for note in (*draft.notes, *(msg("init_odd_each", "Odd: {each}", each=each) for each in draft.oddities))
    )
    yield from ("", f"agent: {_flow(draft.agent)}")
    if draft.allow_hosts:
        yield f"allow_hosts: {_flow(list(draft.allow_hosts))}"
    if draft.hold_writes:
        yield "hold_writes: true  # " + msg(
            "without_requests_tools_no", "without this, requests and tools that have no stub are real"
        )
    if draft.context:
        yield from _context_lines(draft.context)
    if draft.tools:
        yield from (
            "",
            "# "
            + msg(
                "guessed_from_names_sweep",
                "Guessed from the names. `sweep` and `race` report a write that takes effect twice.",
            ),
            "# "
            + msg(
                "they_let_tool_effect",
                "They let a tool with `effect: read` run for real once it has no stub, so check those too.",
            ),
            "tools:",
        )
        for tool, facts in draft.tools.items():
            ask = (
                "  # " + msg("confirm_if_changes_nothing", "CONFIRM: if it changes nothing, write effect: read")
                if facts.effect == "write"
                else ""
            )
            yield f"  {_flow(tool)}: {_flow(written(facts))}{ask}"
    if draft.stubs:
        yield from (
            "",
            "# "
            + msg(
                "stubbed_tool_never_runs",
                "A stubbed tool never runs for real. Replace each result with a realistic one.",
            ),
            "# " + msg("change_sent_too", "Where a case below expects that result under `sent`, change it there too."),
            "stubs:",
        )
        for stub in draft.stubs:
            why = (
                "  # " + msg("only_schema_your_own", "only a schema: your own code reads the call, for real")
                if stub.forward
                else ""
            )
            yield f"  - {_flow(written(stub))}{why}"
    if draft.workbook:
        yield from ("", msg("init_sheet", "sheet: {cases_sheet}", cases_sheet=_flow(str(CASES_SHEET))))
    yield ""
    if is_scripted:
        yield "# " + msg(
            "script_what_model_replies",
            "`script` is what the model replies, in order, so these cases test your code and need no API key.",
        )
        yield "# " + msg(
            "test_model_too_copy",
            "To test the model too, copy a case, write what a user would say, and leave its script out.",
        )
    yield "cases:"
    unexplained = dict(_WHY)
    for number, case in enumerate(draft.cases):
        if number:
            yield ""
        yield from (f"  - id: {_flow(case['id'])}", f"    input: {_flow(case['input'])}")
        if "script" in case:
            yield "    script:" if case["script"] else "    script: []"
            yield from (f"      - {_entry(reply)}" for reply in case["script"])
        yield "    expect:"
        for check in case["expect"]:
            ((key, value),) = check.items()
            why = unexplained.pop(key, "") if key != "called" or isinstance(value, dict) else ""
            yield f"      - {_entry(check)}" + (f"  # {why}" if why else "")
    if draft.workbook:
        yield from ("", f"  - {_flow(draft.workbook)}")


def _context_lines(context: ContextDraft) -> Iterator[Text]:
    yield from (
        "",
        "# "
        + msg(
            "what_agent_takes_beside",
            "What the agent takes beside the user's text. Values are made up: write ones that it knows.",
        ),
    )
    if context.values != {}:
        yield f"context: {_flow(context.values)}"
    for path, kind in context.missing.items():
        setting: Any = "VALUE" if kind in ("str", "Any") else {"factory": "module:function"}
        for key in reversed(path.split(".") if path else ()):
            setting = {key: setting}
        yield (
            "# "
            + msg("fill_if_agent_uses", "FILL IN, if the agent uses this {kind}:", kind=one_line(kind))
            + f"  context: {_flow(setting)}"
        )


def _entry(value: Any) -> str:
    return _flow(value)[1:-1] if isinstance(value, dict) and len(value) == 1 else _flow(value)


def _flow(value: Any) -> str:
    """YAML on one line, quoted only where it has to be."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() not in (*WORDS, *_OLD_YAML_FLAGS):
        return value
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return inline_yaml(value)
