"""Writes an agent's first suite, and says what to do next."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from towtank.commands.init.draft import Draft, draft_for_agent, draft_for_service
from towtank.commands.init.files import SCHEMA_FILE, Say, ignore_store, require_free, write_file, write_schema
from towtank.commands.init.rendering import suite_lines
from towtank.commands.init.template import write_template
from towtank.core.errors import InputError, Source
from towtank.core.sentences import Text, msg
from towtank.core.words import COMMA, aside, connected, count
from towtank.files.workbooks import require_workbook_name
from towtank.runtime.imports import short_path

_ENDINGS = (".tank.yaml", ".tank.yml")
_OTHER_NAME = msg(
    "init_other_name", "Give --emit another name; or, to add only a job or the schema, leave the agent out."
)


def write_first_suite(
    agent: str,
    *,
    factory: bool,
    method: str | None,
    text: str | None,
    hosts: Sequence[str],
    emit: str | None,
    say: Say,
    progress: AbstractContextManager[None] | None = None,
    xlsx: str | None = None,
) -> list[Text]:
    """`agent` is module:attribute or a URL. `progress` is entered while the agent is tried. Returns what to do next."""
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
        draft = draft_for_service(agent, text)
    else:
        maker = {"target": agent, "method": method} if method else agent
        say(
            msg(
                "init_holds_writes",
                "note: tools, and requests that may write, are held back. The rest of your code runs for real",
            )
        )
        with progress or nullcontext():
            draft = draft_for_agent({"factory": maker} if factory else agent, text, tuple(hosts))
    os.chdir(here)
    if workbook:
        write_template(workbook, draft.arguments)
        draft.workbook = Path(os.path.relpath(workbook, path.parent)).as_posix()
        say(
            str(msg("wrote_template", "wrote {file} (for testers; the suite runs its rows)", file=short_path(workbook)))
        )
    stubbed = sum(stub.answers for stub in draft.stubs)
    contents = connected(COMMA, [count(len(draft.cases), "case"), count(stubbed, "stubbed tool")])
    suite = "".join(f"{line}\n" for line in suite_lines(draft, name, SCHEMA_FILE))
    say(f"{write_file(path, suite)}{aside(contents)}")
    if not os.path.lexists(path.with_name(SCHEMA_FILE)):
        write_schema(path.parent, say)
    ignore_store(here / ".gitignore", say)
    for note in draft.notes:
        say(msg("note_line", "note: {note}", note=note))
    for oddity in draft.oddities:
        say(msg("init_oddity", "odd: {oddity}", oddity=oddity))
    return _next_steps(draft, shlex.quote(name), is_service=is_service)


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
        "run": msg("next_run_needs_service", "once the service is up")
        if is_service
        else msg("next_run_passes", "passes as it is, with no API key")
    }
    if draft.oddities:
        uses["run"] = msg("next_run_fails_on_oddity", "fails until what is odd is mended")
    if draft.lacks_context:
        uses["run"] = msg("next_run_needs_context", "once you have filled in its `context`")
    if draft.tools:
        uses["audit"] = msg("next_audit", "plays a misbehaving model")
        uses["sweep"] = msg("next_sweep", "tries each fault at each step")
        uses["race"] = msg("next_race", "runs the cases at once, in every order")
    steps: list[Text] = [f"towtank {command} {name}".ljust(len(name) + 16) + f" {use}" for command, use in uses.items()]
    if writes := [tool for tool, facts in draft.tools.items() if facts.effect == "write"]:
        steps.append(
            msg(
                "next_confirm_writes",
                "Under `tools`, confirm the guess that these change something: {tools}.",
                tools=", ".join(writes),
            )
        )
    return steps
