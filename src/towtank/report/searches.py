"""The `sweep`, `race` and `load` of a run's gates, shown as their own commands show them."""

import io

from towtank.core.sentences import Sentence, msg
from towtank.report.findings import show_findings
from towtank.report.load import show_load
from towtank.report.screen import Screen
from towtank.store.searches import SearchResult


def search_title(search: SearchResult) -> Sentence:
    names = {"command": search.command, "suite": search.suite}
    if search.gate:
        return msg("search_for_named_gate", '{command} for the gate "{gate}" of {suite}', gate=search.gate, **names)
    return msg("search_for_gate", "{command} for the gate of {suite}", **names)


def show_search(screen: Screen, search: SearchResult, verbose: bool = False) -> None:
    if search.result is None:
        screen.write(str(search.sentence), "bold magenta")
    elif search.command == "load":
        show_load(screen, search.result)
    else:
        show_findings(screen, search.result, verbose)


def search_text(search: SearchResult) -> str:
    """Redacted and inert, for a file."""
    stream = io.StringIO()
    show_search(Screen(stream, is_plain=True), search)
    return stream.getvalue().strip("\n")
