"""promptfoo's prompts. No key of a test holds the user's text: it is a prompt, filled in with the test's variables."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from towtank.core.errors import InputError
from towtank.core.sentences import Sentence, msg, sentence_of
from towtank.core.values import as_text, parse_json, plain
from towtank.files.reading import read_text
from towtank.runtime.imports import short_path
from towtank.suite.foreign.drafts import Untranslatable, listed
from towtank.suite.foreign.promptfoo.references import FILE, content_of, files_at
from towtank.suite.foreign.promptfoo.templates import rendered, spelling

_PATH = re.compile(r"(exec:|[a-z]+://).*|[^\s{}]+\.(txt|md|j2|jsonl?|ya?ml|csv|py|[cm]?[jt]s|sh)(:[\w.]+)?")
"""Older configs leave `file://` off."""
_BETWEEN_PROMPTS = re.compile(r"^---[ \t]*$", re.MULTILINE)


class Prompt(NamedTuple):
    """A template, or why there is none."""

    written: str
    template: Any = None
    """A text, or a list of messages."""
    problem: Sentence | None = None

    def filled(self, variables: dict[str, Any], options: dict[str, Any]) -> Any:
        if self.problem:
            raise Untranslatable(self.problem)
        if not isinstance(self.template, str):
            return rendered(self.template, variables)
        return rendered(spelling(options.get("prefix")) + self.template + spelling(options.get("suffix")), variables)


def prompts_in(written: Any, folder: Path) -> list[Prompt]:
    """Of those that cannot be read only the first is kept, since each would give the same case."""
    entries = list(written) if isinstance(written, dict) else listed(plain(written))  # A mapping gives each a label.
    prompts = [prompt for entry in entries for prompt in _prompts(entry, folder)]
    unread = [prompt for prompt in prompts if prompt.problem]
    return [prompt for prompt in prompts if not prompt.problem] + unread[:1]


def _prompts(entry: Any, folder: Path) -> Iterator[Prompt]:
    if isinstance(entry, dict):
        entry = entry.get("raw") or entry.get("id") or entry
    written = as_text(entry)
    if not _PATH.fullmatch(written):
        yield Prompt(written, _template(entry))
        return
    try:
        for path in files_at(written.removeprefix(FILE), folder):
            yield from (Prompt(written, _template(each)) for each in _templates_in(path))
    except (Untranslatable, InputError) as error:
        yield Prompt(written, problem=sentence_of(error))


def _templates_in(path: Path) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        raise Untranslatable(msg("prompts_in_table", "prompts in a table are not read."))
    try:
        content = content_of(path)
    except InputError:
        if suffix != ".json":
            raise
        # It may be JSON only once its loops are filled in.
        return [read_text(path, short_path(path))]
    if suffix == ".txt":
        return [text.strip() for text in _BETWEEN_PROMPTS.split(content) if text.strip()]
    return [line for line in content.split("\n") if line.strip()] if suffix == ".jsonl" else [content]


def _template(written: Any) -> Any:
    """Messages are filled in one by one, so that a quote in a variable cannot break their JSON."""
    value = parse_json(written)
    return value if isinstance(value, dict | list) else spelling(written)


def as_turn(prompt: Any) -> dict[str, Any]:
    """The keys of a case. Of a list of messages, the last is the turn."""
    messages = parse_json(prompt)
    if not (isinstance(messages, list) and messages and all(isinstance(m, dict) and "role" in m for m in messages)):
        return {"input": spelling(prompt)}
    *history, last = messages
    is_text = all(isinstance(message.get(key), str) for message in messages for key in ("role", "content"))
    if last["role"] != "user" or not is_text:
        raise Untranslatable(msg("prompt_not_a_turn", "its messages are not all text, or the last is not the user's."))
    return {"history": history, "input": last["content"]}
