"""Finds the recorded call that answers a request, past the text that differs from run to run."""

import difflib
import functools
import hashlib
import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from towtank.analysis.calls import stable_arguments
from towtank.analysis.prose_diff import diff_lines, edits
from towtank.core.matching.regexes import compile_regex
from towtank.core.messages import system_prompt
from towtank.core.sentences import Sentence, lines, msg, msg_count, width
from towtank.core.settings.recording import RecordingSettings
from towtank.core.trace import Step
from towtank.core.values import as_text, clip
from towtank.core.words import word
from towtank.intercept.recording.redaction import CallRedaction
from towtank.intercept.tools.hooks import unwrapped
from towtank.redaction import REDACTED, REDACTED_NUMBER
from towtank.redaction.encoded import encoded_in, with_encoded
from towtank.store.recordings import RecordedCall, canonical

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_YEAR, _DAY = r"(?:19|20)\d\d", r"(?:3[01]|[12]\d|0?[1-9])"
_DATE = (
    rf"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{{0,6}},? )?(?:{_YEAR}[-/](?:1[0-2]|0?[1-9])[-/]{_DAY}"
    rf"|{_YEAR}年\d\d?月\d\d?日|{_MONTH} {_DAY},? {_YEAR}|{_DAY} {_MONTH} {_YEAR})(?: ?(?:星期|周)[一二三四五六日天])?"
)
_TIME = r"(?:2[0-3]|[01]?\d)(?::|%3A)[0-5]\d(?:(?::|%3A)[0-5]\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d| [AP]M)?"
_ID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(?=\d*[a-f])[0-9a-f]{32}|towtank-[0-9a-f]{16}"
RANDOM_ID = rf"(?a)(?<![^\W_])(?:{_ID})(?!\w)"
# Bare numbers are never masked, and neither is a date within a code such as SO-2026-01-02-7.
_DEFAULTS = re.compile(
    rf"(?<![^\W_])(?P<id>{_ID})(?!\w)"
    rf"|(?<![\w-])(?P<time>{_DATE}(?:[T ]?{_TIME})?|{_TIME})(?!\w|-\w)"
    r"|(?<= at )(?P<address>0x[0-9a-fA-F]{6,16})"
    r"|(?:(?<=//127\.0\.0\.1:)|(?<=//localhost:))(?P<port>\d+)",
    re.A,
)
MAX_DIFF_LINES = 12
_LEAD = 40
"""Characters that are shown before the place where a long line differs."""
_REDACTION = re.compile(f"{REDACTED}|{REDACTED_NUMBER}")
_OTHER_MODEL = msg(
    "recorded_with_other_model",
    "The model differs. If a variable names it, first check that it is set here too: CI has no .env.",
)
_MIXED = msg(
    "sessions_mixed",
    "Only one of the two has a user message that this trial never said. If the agent mixes sessions up, record and "
    "replay with --concurrency 1.",
)
_Queue = dict[RecordedCall, None]


class MaskedRequest(NamedTuple):
    """A request as lines of `path: value`, with its volatile text taken out."""

    lines: tuple[str, ...]
    volatile: tuple[tuple[str, str], ...]
    """The kind and text of all that the default masks took out."""


class Miss(NamedTuple):
    """Why no recorded call answers a request."""

    reason: Sentence
    cause: str = ""
    """A digest of the edit, without what surrounds it, so that cases which miss for one change have the same."""


class Masks:
    """Takes out of a request the dates, ids and ports that differ from run to run, and what the suite masks."""

    def __init__(self, settings: RecordingSettings) -> None:
        self._own = [compile_regex(pattern) for pattern in settings.masks]
        self._use_defaults = settings.default_masks
        # Each request repeats the conversation so far.
        self._masked = functools.cache(self._mask)

    def apply(self, entry: RecordedCall) -> MaskedRequest:
        request = entry.request
        if entry.kind == "model":
            messages = _results_in_order(list(map(_without_blank_call, request["messages"])))
            # `store` cannot change a reply, and some frameworks send it only to the vendor's own host.
            params = {name: value for name, value in request.get("params", {}).items() if name != "store"}
            request = request | {"messages": _with_numbered_calls(messages), "params": params}
        elif entry.kind == "tool":
            # Earlier recordings hold such arguments as the tool got them.
            request = request | {"args": unwrapped(request.get("args"))}
        shown, volatile = [f"kind: {entry.kind}" + (f", inside: {entry.inside}" if entry.inside else "")], []
        for path, value in _leaves(request, ""):
            text, taken = self._masked(value if isinstance(value, str) else canonical(value))
            shown.append(f'{path}: "{text}"' if isinstance(value, str) else f"{path}: {text}")
            volatile += taken
        return MaskedRequest(tuple(shown), tuple(volatile))

    def prompt_of(self, entry: RecordedCall) -> str:
        return self._masked(system_prompt(entry.request["messages"]))[0] if entry.kind == "model" else ""

    def volatile_in(self, value: Any) -> set[str]:
        texts = (leaf for _, leaf in _leaves(value, "") if isinstance(leaf, str))
        return {found for text in texts for _, found in self._masked(text)[1]}

    def _mask(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        taken = []

        def take(found: re.Match[str]) -> str:
            taken.append((str(found.lastgroup), found[0]))
            return f"<{found.lastgroup}>"

        for pattern in self._own:
            text = pattern.sub("<masked>", text)
        if self._use_defaults:
            text = _DEFAULTS.sub(take, text)
        return text, taken


def _without_blank_call(message: Any) -> Any:
    """Earlier recordings hold a server's blank `function_call` as a call."""
    if message.get("tool_calls") != [{"name": "", "args": {}}]:
        return message
    return {key: value for key, value in message.items() if key != "tool_calls"}


def _results_in_order(messages: list[Any]) -> list[Any]:
    """Some harnesses send the results of parallel calls in the order in which they finished."""
    ordered: list[Any] = []
    for are_results, run in itertools.groupby(messages, lambda message: message.get("role") == "tool"):
        ordered += sorted(run, key=lambda m: (str(m.get("name")), str(m.get("content"))) if are_results else ())
    return ordered


def _with_numbered_calls(messages: list[Any]) -> list[Any]:
    """A model that is asked again makes up new ids. Only which result answers which call is part of a request."""
    numbers: dict[str, int] = {}

    def numbered(holder: Any, key: str) -> Any:
        if not isinstance(holder, dict) or key not in holder:
            return holder
        return holder | {key: numbers.setdefault(str(holder[key]), len(numbers) + 1)}

    changed = []
    for message in messages:
        if isinstance(message.get("tool_calls"), list):
            message = message | {"tool_calls": [numbered(call, "id") for call in message["tool_calls"]]}
        changed.append(numbered(message, "tool_call_id"))
    return changed


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _leaves(value[key], f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, int(value) if isinstance(value, float) and value.is_integer() else value


class CallMatcher:
    """The recorded calls of one trial, each of which answers once.

    The caller holds the recorder's lock. `steps` is the trial's own list, which grows.
    """

    def __init__(
        self, entries: list[RecordedCall], masks: Masks, steps: Sequence[Step], redaction: CallRedaction
    ) -> None:
        self.used: list[RecordedCall] = []
        self._masks = masks
        self._steps = steps
        self._redaction = redaction
        self._requests = {entry: masks.apply(entry) for entry in entries}
        self._exact: dict[MaskedRequest, _Queue] = defaultdict(dict)
        self._by_lines: dict[tuple[str, ...], _Queue] = defaultdict(dict)
        for entry, masked in self._requests.items():
            self._exact[masked][entry] = self._by_lines[masked.lines][entry] = None
        self._recorded = {text for masked in self._requests.values() for _, text in masked.volatile}
        self._written: set[str] = set()
        """Dates and ids that the case gave the agent."""
        self._given: set[str] = set()
        """Those, and the ones that a model, tool or service gave it."""
        self._read = 0
        self._unfinished: list[int] = []
        self._paired: set[tuple[str, str]] = set()
        self._recorded_as: dict[str, str] = {}

    def take(self, asked: RecordedCall) -> RecordedCall | None:
        masked = self._masks.apply(asked)
        entry = next(self._candidates(asked.kind, masked), None)
        if entry:
            recorded = self._requests[entry]
            del self._exact[recorded][entry], self._by_lines[recorded.lines][entry]
            self.used.append(entry)
            for (kind, then), (_, now) in zip(recorded.volatile, masked.volatile, strict=False):
                self._paired.add((then, now))
                if kind == "id":
                    self._recorded_as[now] = then
            if self._redaction.has_pseudonyms and recorded != masked:
                for then, now in zip(_texts(recorded), _texts(masked), strict=False):
                    if then != now:
                        self._redaction.meet(then, now)
        return entry

    def take_again(self, asked: RecordedCall) -> RecordedCall | None:
        """For a retry that was not recorded: the answer that the same call has had."""
        wanted = self._masks.apply(_without_attempt(asked)).lines
        alike = (entry for entry in reversed(self.used) if entry.kind == asked.kind)
        return next((entry for entry in alike if self._masks.apply(_without_attempt(entry)).lines == wanted), None)

    def explain_miss(self, asked: RecordedCall) -> Miss:
        masked, used = self._masks.apply(asked), set(self.used)
        if times := sum(self._requests[entry] == masked for entry in used):
            reason = msg_count(
                "call_repeated_too_often",
                "it was recorded {count} time, and this is one time more",
                "it was recorded {count} times, and this is one time more",
                count=times,
            )
            return Miss(reason)
        alike = [entry for entry in self._requests if entry.kind == asked.kind]
        if not alike:
            return Miss(msg("no_such_call_recorded", "no {kind} call was recorded", kind=word(asked.kind)))
        nearest = min(alike, key=lambda e: (len(set(masked.lines) ^ set(self._requests[e].lines)), e in used))
        near = self._requests[nearest]
        heading = msg("nearest_recorded_request", "the nearest recorded request (-) and this one (+):")
        if changes := self._prompt_changes(nearest, asked):
            heading = msg("recorded_prompt_changed", "the system prompt as it was recorded (-) and as it is now (+):")
        elif near.lines == masked.lines:
            pairs = zip(near.volatile, masked.volatile, strict=False)
            changes = [line for then, now in pairs if then != now for line in (f"- {then[1]}", f"+ {now[1]}")]
        else:
            changes = list(_changes(near.lines, masked.lines))
        shown = lines(heading, *changes[:MAX_DIFF_LINES])
        left_out = len(changes) - MAX_DIFF_LINES
        if left_out > 0:
            shown = lines(
                shown, msg_count("more_lines", "and {count} more line", "and {count} more lines", count=left_out)
            )
        if asked.kind == "model" and nearest.request.get("model") != asked.request.get("model"):
            shown = lines(shown, _OTHER_MODEL)
        if self._looks_mixed(nearest, asked):
            return Miss(lines(shown, _MIXED))
        return Miss(shown, _cause(near.lines, masked.lines, changes))

    def _prompt_changes(self, recorded: RecordedCall, asked: RecordedCall) -> list[str]:
        """The diff of the system prompt, if nothing else differs."""
        then, now = self._masks.prompt_of(recorded), self._masks.prompt_of(asked)
        if then == now:
            return []
        rest = {self._masks.apply(_without_prompt(entry)).lines for entry in (recorded, asked)}
        return [row for line in diff_lines(then, now) for row in _prompt_rows(line)] if len(rest) == 1 else []

    def _looks_mixed(self, recorded: RecordedCall, asked: RecordedCall) -> bool:
        """An edited input changes a user message, while another session's turn adds one."""
        fewer, more = sorted(map(_user_texts, (recorded, asked)), key=len)
        said = [as_text(step.input) for step in self._steps if step.kind == "user"]
        added = (text for text in more if text not in fewer)
        return len(more) > len(fewer) and any(all(own not in text for own in said) for text in added)

    def _candidates(self, kind: str, masked: MaskedRequest) -> Iterator[RecordedCall]:
        yield from self._exact.get(masked, ())
        self._read_steps()
        for entry in self._by_lines.get(masked.lines, ()):
            if self._differs_by_chance(kind, self._requests[entry], masked):
                yield entry
        # The agent may pass on a redacted result where it once passed on a secret too short to be told from other text.
        for entry in self._requests if self._is_redacted(masked) else self._redacted:
            recorded = self._requests[entry]
            if len(recorded.lines) != len(masked.lines) or entry not in self._by_lines[recorded.lines]:
                continue
            if not all(map(self._fits, recorded.lines, masked.lines)):
                continue
            if len(recorded.volatile) != len(masked.volatile) or self._differs_by_chance(kind, recorded, masked):
                yield entry

    @functools.cached_property
    def _redacted(self) -> list[RecordedCall]:
        """Most replays find each request as it is, and never ask."""
        return [entry for entry, masked in self._requests.items() if self._is_redacted(masked)]

    def _is_redacted(self, masked: MaskedRequest) -> bool:
        text = "\n".join(masked.lines)
        return any(map(_REDACTION.search, [text, *encoded_in(text)])) or self._redaction.has_pseudonym(text)

    def _fits(self, recorded: str, asked: str) -> bool:
        """A secret that was redacted stands for any word, since a replay may have another key or none.

        The stand-in of a name stands for any with its mask, since nothing else shows a word of a prompt to be a name.
        """
        if recorded == asked:
            return True
        for stands_for in (_stands_for, self._redaction.stands_for):
            if stands_for(recorded, asked) or stands_for(asked, recorded):
                return True
        then, now = encoded_in(recorded), encoded_in(asked)
        if not then or len(then) != len(now) or not all(map(self._fits, then, now)):
            return False
        around = [with_encoded(line, lambda _: "") for line in (recorded, asked)]
        return self._fits(*around)

    def _differs_by_chance(self, kind: str, recorded: MaskedRequest, asked: MaskedRequest) -> bool:
        """A date or id that the agent was given is data, unlike one that it took from a clock or made up."""
        for (_, then), (_, now) in zip(recorded.volatile, asked.volatile, strict=False):
            if then == now or (then, now) in self._paired:
                continue
            if now in self._recorded_as or (now in self._written and now not in self._recorded):
                return False
            if kind != "model" and (then in self._given or now in self._given):
                return False
        return True

    def _read_steps(self) -> None:
        waiting, self._unfinished = [*self._unfinished, *range(self._read, len(self._steps))], []
        self._read = len(self._steps)
        for index in waiting:
            step = self._steps[index]
            if step.end is None:
                self._unfinished.append(index)
            elif step.kind == "user" or step.served_by in ("stub", "script", "replay"):
                found = self._masks.volatile_in(step.input if step.kind == "user" else step.output)
                self._given |= found
                if step.served_by != "replay":
                    self._written |= found


def _user_texts(entry: RecordedCall) -> list[str]:
    messages = entry.request.get("messages") if entry.kind == "model" else None
    readable = [message for message in messages if isinstance(message, dict)] if isinstance(messages, list) else []
    return [as_text(message.get("content") or "") for message in readable if message.get("role") == "user"]


def _without_attempt(entry: RecordedCall) -> RecordedCall:
    return RecordedCall(entry.kind, {key: stable_arguments(value) for key, value in entry.request.items()})


def _without_prompt(entry: RecordedCall) -> RecordedCall:
    messages = [message for message in entry.request["messages"] if message.get("role") != "system"]
    return RecordedCall(entry.kind, entry.request | {"messages": messages})


def _cause(recorded: Sequence[str], asked: Sequence[str], shown: list[str]) -> str:
    same = set(recorded) & set(asked)
    gone, come = ([line.partition(": ") for line in side if line not in same] for side in (recorded, asked))
    # A longer conversation moves the same change to another index.
    paths = sorted({re.sub(r"\[\d+\]", "", path) for path, _, _ in gone + come})
    before, after = ("\n".join(value for _, _, value in side) for side in (gone, come))
    edit = edits(diff_lines(before, after)) or shown
    return hashlib.sha256(ascii((paths, edit)).encode()).hexdigest()[:12]


def _prompt_rows(line: dict[str, Any]) -> list[str]:
    """A changed sentence, with carets under its first change."""
    if line["sign"] not in "-+":
        return []
    text = line["text"]
    if not line["marks"]:
        return [f"{line['sign']} {clip(text, 160)}"]
    start, stop = line["marks"][0]
    lead = f"…{text[start - _LEAD : start]}" if start > 2 * _LEAD else text[:start]
    row = f"{line['sign']} {lead}"
    return [row + clip(text[start:], 120), " " * width(row) + "^" * min(width(text[start:stop]), 120)]


def _texts(masked: MaskedRequest) -> list[str]:
    return [*masked.lines, *(text for _, text in masked.volatile)]


def _stands_for(redacted: str, line: str) -> bool:
    parts = _REDACTION.split(redacted)
    if len(parts) == 1 or not line.startswith(parts[0]):
        return False
    return bool(re.fullmatch(r"[^\s\"&]*".join(map(re.escape, parts)), line))


def _changes(recorded: Sequence[str], asked: Sequence[str]) -> Iterator[str]:
    for change, a, b, c, d in difflib.SequenceMatcher(None, recorded, asked).get_opcodes():
        if change == "replace" and b - a == d - c:
            for then, now in zip(recorded[a:b], asked[c:d], strict=True):
                same = sum(itertools.takewhile(bool, map(operator.eq, then, now)))
                yield from (f"- {_around(then, same)}", f"+ {_around(now, same)}")
        elif change != "equal":
            yield from (f"- {_around(line, 0)}" for line in recorded[a:b])
            yield from (f"+ {_around(line, 0)}" for line in asked[c:d])


def _around(line: str, position: int) -> str:
    """A long prompt is cut down to the place where it differs."""
    path = line.partition(": ")[0]
    shown = f"{path}: …{line[position - _LEAD :]}" if position > len(path) + 50 else line
    return clip(shown.replace("\n", "\\n"), 160)
