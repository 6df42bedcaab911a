"""`towtank import`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from towtank.cli.options import file_option
from towtank.commands.importing import Imported, import_tests
from towtank.commands.outputs import Outputs, require_apart
from towtank.commands.selection import showing_notices
from towtank.core.sentences import Sentence, Text, msg, msg_count
from towtank.redaction import Redactor
from towtank.report.screen import Screen
from towtank.store.records import reason_record, write_record

_MOST_SHOWN = 20


@click.command("import")
@click.argument("file", type=click.Path(readable=False))
@file_option("--emit", "The suite to write.", required=True)
@click.option("--agent", metavar="AGENT_OR_SUITE", help="The suite's agent: module:attribute, a URL or a suite.")
@click.option("--text", metavar="NAME", help="The variable or key of the user's text. Prompts are then not used.")
@file_option("--json", "Write the count, and what was not translated, as JSON.")
def import_(file: str, emit: str, agent: str | None, text: str | None, json: str | None) -> None:
    """Write the tests of promptfoo, DeepEval or pydantic-evals as a suite. No code is run, and nothing is fetched.

    What cannot be translated is named, and keeps its case from passing.

    Exit status: 0 written, also with untranslated parts, 2 bad usage or input.
    """
    require_apart("emit", emit, [file])
    json_path = Outputs(json).checked(file, emit).json
    with showing_notices():
        imported = import_tests(Path(file), Path(emit), agent, text)
    hide = Redactor().message
    untranslated = [(hide(case), reason.with_texts(hide)) for case, reason in imported.untranslated]
    if json_path is not None:
        records = [{"case": case, **reason_record(reason)} for case, reason in untranslated]
        write_record(json_path, {"cases": imported.tests, "untranslated": records})
    screen = Screen(sys.stdout)
    for line in (*_untranslated_lines(untranslated), *_summary(imported, emit, has_agent=agent is not None)):
        screen.write(str(line))


def _untranslated_lines(untranslated: list[tuple[str, Sentence]]) -> Iterator[Text]:
    """A default that every test inherits is named once."""
    cases_of: dict[Sentence, list[str]] = {}
    for case, reason in untranslated:
        cases_of.setdefault(reason, []).append(case)
    for reason, cases in list(cases_of.items())[:_MOST_SHOWN]:
        yield msg_count(
            "untranslated_in",
            "Not translated, in {case}:",
            "Not translated, in {count} cases such as {case}:",
            count=len(cases),
            case=cases[0],
        )
        yield "  " + reason
    if len(cases_of) > _MOST_SHOWN:
        yield msg("untranslated_more", "… and {count} more. --json lists all.", count=len(cases_of) - _MOST_SHOWN)


def _summary(imported: Imported, suite: str, *, has_agent: bool) -> Iterator[Sentence]:
    yield msg_count(
        "tests_imported",
        "Wrote {count} test to {suite}.",
        "Wrote {count} tests to {suite}.",
        count=imported.tests,
        suite=suite,
    )
    if len(imported.cases) > imported.tests:
        yield msg("imported_per_prompt", "Each prompt has its own cases, {count} in all.", count=len(imported.cases))
    if held := {case for case, _ in imported.untranslated}:
        yield msg_count(
            "imported_cannot_pass",
            '{count} case cannot pass until you replace its "untranslated" checks.',
            '{count} cases cannot pass until you replace their "untranslated" checks.',
            count=len(held),
        )
    if imported.lacks_judge:
        yield msg("imported_needs_judge", 'Some checks need a judge. Add "judge: {{model: NAME, base_url: URL}}".')
    if has_agent:
        yield msg("run_imported", "Next: towtank run {suite}", suite=suite)
    else:
        yield msg("name_agent_and_run", 'Next: set "agent" in it, then: towtank run {suite}', suite=suite)
