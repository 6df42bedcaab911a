"""What a gate's `sweep`, `race` or `load` gave, as its run keeps it."""

import msgspec
from msgspec import Struct

from towtank.core.sentences import Sentence, as_sentence
from towtank.store.records import Record, read_reason, reason_record
from towtank.store.wording import reworded


class SearchResult(Struct, frozen=True):
    """The outcome of one search of one gate."""

    suite: str
    gate: str
    """Its name; empty for the suite's `gate`."""
    command: str
    passed: bool
    faults: int | None
    """Findings that are not accepted, or variants that missed the load's goal. None where nothing is known."""
    sentence: Sentence
    result: Record | None = None
    """What the command's own `--json` writes. None if it could not run."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.suite, self.gate, self.command

    def record(self) -> Record:
        facts = {name: getattr(self, name) for name in ("suite", "gate", "command", "passed", "faults")}
        return facts | reason_record(self.sentence) | {"result": self.result}


def read_search(record: Record) -> SearchResult:
    suite, gate, command = (msgspec.convert(record[key], str) for key in ("suite", "gate", "command"))
    passed, faults = msgspec.convert(record["passed"], bool), msgspec.convert(record["faults"], int | None)
    result = msgspec.convert(record["result"], Record | None)
    return SearchResult(
        suite, gate, command, passed, faults, as_sentence(read_reason(record)), result and reworded(result)
    )
