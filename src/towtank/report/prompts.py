"""Changes of a prompt as plain text: those that variants make, and those that a replay has met."""

from collections.abc import Iterator

from towtank.analysis.replay_misses import shared_misses
from towtank.core.sentences import Sentence, msg, msg_count
from towtank.report.explanation import record_command
from towtank.report.text import one_line
from towtank.store.records import Record
from towtank.store.run import Run

_WIDTH = 112
_MOST_LINES = 20
_MOST_CASES = 20
_MOST_CAUSES = 10


def prompt_lines(variants: dict[str, Record], *, verbose: bool = False) -> Iterator[str]:
    """The diff of each prompt in the summary's `variants`, with an empty line below it."""
    for variant, figures in variants.items():
        for prompt in figures.get("prompts", ()):
            yield one_line(str(_heading(variant, prompt)))
            lines = prompt.get("lines", [])
            shown = lines if verbose else lines[:_MOST_LINES]
            yield from (row for line in shown for row in diff_rows(line))
            if hidden := len(lines) - len(shown):
                more = msg_count(
                    "more_prompt_lines",
                    "({count} more line, which -v shows)",
                    "({count} more lines, which -v shows)",
                    count=hidden,
                )
                yield f"  {more}"
            yield ""


def miss_lines(run: Run, *, verbose: bool = False) -> Iterator[str]:
    """The cases that miss for one cause, which has been shown for only one of them, and how to record them all."""
    misses = shared_misses(run)
    shared = [miss.cases for miss in misses if len(miss.cases) > 1]
    for cases in shared if verbose else shared[:_MOST_CAUSES]:
        ids = [case.id for case in (cases if verbose else cases[:_MOST_CASES])]
        line = msg("cases_share_miss", "{count} cases miss for one cause: {ids}", count=len(cases), ids=", ".join(ids))
        if hidden := len(cases) - len(ids):
            line += " " + msg("and_more", "and {count} more", count=hidden)
        yield one_line(str(line))
    if misses:
        command = record_command(run, (case for miss in misses for case in miss.cases))
        yield one_line(str(msg("record_what_changed", "record only what changed: {command}", command=command)))
        yield ""


def _heading(variant: str, prompt: Record) -> Sentence:
    names = {"variant": variant, "prompt": prompt["label"]}
    if "lines" not in prompt:
        return msg("variant_prompt_unsent", "{variant}: {prompt} was never sent to a model", **names)
    if not prompt["lines"]:
        return msg("variant_prompt_same", "{variant}: {prompt} says the same as the agent's own prompt", **names)
    if prompt["agent"]:
        return msg(
            "variant_prompt_of_agent",
            "{variant}: the system prompt of {agent} (-) and the variant's (+)",
            variant=variant,
            agent=prompt["agent"],
        )
    return msg("variant_prompt", "{variant}: the agent's own system prompt (-) and the variant's (+)", variant=variant)


def diff_rows(line: Record) -> Iterator[str]:
    """One line of a diff, wrapped here and measured in cells, so that the carets stay under wide characters."""
    from rich.cells import cell_len

    marked = {at for start, stop in line["marks"] for at in range(start, stop)}
    rows = [["", ""]]
    for at, character in enumerate(line["text"]):
        shown = one_line(character.replace("\t", " "))
        if len(rows[-1][1]) + cell_len(shown) > _WIDTH:
            rows.append(["", ""])
        rows[-1][0] += shown
        rows[-1][1] += ("^" if at in marked else " ") * cell_len(shown)
    for text, carets in rows:
        yield f"  {line['sign']} {text}".rstrip()
        if carets.strip():
            yield f"    {carets}".rstrip()
