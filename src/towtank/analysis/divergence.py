"""How two traces of one case differ: the first step at which they do, and how the model was set up."""

import datetime
import functools
import json
import re
from collections.abc import Iterator
from itertools import groupby, zip_longest
from os.path import commonprefix
from typing import Any, NamedTuple

from towtank.analysis.prose_diff import diff_lines, edits
from towtank.core.sentences import Text, in_english, joined, msg
from towtank.core.trace import Step, Trace
from towtank.core.values import clip, parse_json
from towtank.core.words import word
from towtank.store.records import Record
from towtank.store.run import Run

_IDS = r"towtank-[0-9a-f]{16}|[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
_PORT = r"(?P<loopback>(?:127\.0\.0\.1|localhost):\d+)"
_CLOCK = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_WIDTH = 120
_LEAD = 30
Part = tuple[str, str]


class VolatileMask:
    """Masks session ids, UUIDs, loopback ports and clock readings. One that both traces hold is data, and stays."""

    def __init__(self, runs: tuple[Run, Run], traces: tuple[Trace, Trace]) -> None:
        days = sorted({day for run in runs for day in _days_around(run)})
        times = f"|(?P<time>(?:{'|'.join(days)}){_CLOCK})" if days else ""
        self._pattern = re.compile(f"(?<![0-9a-f])(?:{_IDS}|{_PORT}{times})(?![0-9a-f])", re.IGNORECASE)
        texts = (_json([(step.input, step.output) for step in trace.steps]) for trace in traces)
        a, b = ({match[0] for match in self._pattern.finditer(text)} for text in texts)
        self._in_both = a & b

    def __call__(self, value: Any) -> Any:
        """Also sorts keys and writes 1.0 as 1, so that equal values read alike."""
        if isinstance(value, str):
            return self._pattern.sub(self._replacement, value)
        if isinstance(value, dict):
            return {self(key): self(value[key]) for key in sorted(value)}
        if isinstance(value, list):
            return [self(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _replacement(self, match: re.Match[str]) -> str:
        return match[0] if match[0] in self._in_both else f"<{match.lastgroup or 'id'}>"


def _days_around(run: Run) -> list[str]:
    """The agent's clock may be in any time zone. A time on another day, such as a flight's, is data."""
    return [str(run.started.date() + datetime.timedelta(days)) for days in (-1, 0, 1)] if run.started else []


class _Event(NamedTuple):
    """One thing that a step did, as text that can be compared."""

    what: str
    said: Text
    step: Step

    @property
    def text(self) -> str:
        return in_english(self.said)


def find_divergence(a: Trace, b: Trace, mask: VolatileMask) -> Record | None:
    """`{"what", "a", "b"}`, where a side is None if its trace has ended."""
    # What only one of the runs could see is no difference in the agent.
    kinds = {"user", "reply"} | (_seen(a) & _seen(b))
    for left, right in zip_longest(*(_in_order(trace, kinds, mask) for trace in (a, b))):
        sent = left and right and _request_divergence(left, right, mask)
        if found := sent or _first_difference(_events(left, mask), _events(right, mask)):
            return found
    return None


def find_call_divergence(a: Trace, b: Trace, mask: VolatileMask) -> Record | None:
    """The same for tool calls alone, since a live model words its text anew in every run."""
    if not ("tool" in _seen(a) and "tool" in _seen(b)):
        return None
    for left, right in zip_longest(_batches(a, mask), _batches(b, mask), fillvalue=list[_Event]()):
        # Drop the parallel calls that both made, unless that leaves one side with nothing to show.
        texts = [{event.text for event in side} for side in (left, right)]
        if texts[0] - texts[1] and texts[1] - texts[0]:
            left, right = ([e for e in side if e.text not in texts[0] & texts[1]] for side in (left, right))
        if found := _first_difference(_joined(left), _joined(right)):
            return found
    return None


def _joined(calls: list[_Event]) -> Iterator[_Event]:
    if calls:
        yield calls[0]._replace(said=joined(", ", [call.said for call in calls]))


def _batches(trace: Trace, mask: VolatileMask) -> Iterator[list[_Event]]:
    """The tool calls of each model reply."""
    for _, batch in groupby(_in_order(trace, {"tool"}, mask), lambda step: step.parent or -step.id):
        yield [next(_events(step, mask)) for step in batch]


def _seen(trace: Trace) -> set[str]:
    return {*trace.observed, *(step.kind for step in trace.steps)}


def _in_order(trace: Trace, kinds: set[str], mask: VolatileMask) -> Iterator[Step]:
    """Turn by turn, each step before its children, and the calls of one reply sorted. No order is left to chance."""
    earlier: dict[int, Step] = {}
    children: dict[int | None, list[Step]] = {}
    for step in trace.steps:
        children.setdefault(step.parent if step.parent in earlier else None, []).append(step)
        earlier[step.id] = step
    waiting = sorted(children.get(None, []), key=lambda step: step.turn)[::-1]
    while waiting:
        step = waiting.pop()
        if step.kind in kinds:
            yield step
        below = children.get(step.id, [])
        if step.kind == "model":
            below = sorted(below, key=lambda child: [event.text for event in _events(child, mask)])
        waiting += reversed(below)


def _events(step: Step | None, mask: VolatileMask) -> Iterator[_Event]:
    """What a step did, in the order in which it matters."""
    if step is None:
        return
    error = msg("divergence_fails", "fails: {error}", error=mask(step.error)) if step.error else ""
    if step.kind == "tool":
        yield _Event("call", _call(step.name, step.input, mask), step)
        yield _Event(
            "result",
            f"{step.name} "
            + (error or msg("divergence_returns", "returns {output}", output=_value(step.output, mask))),
            step,
        )
    elif step.kind == "model":
        output = step.output if isinstance(step.output, dict) else {"text": step.output}
        text = msg("model_says", "model says {text}", text=_json(mask(output.get("text") or "")))
        if calls := _calls(output, mask):
            yield _Event("call", msg("model_calls", "model calls {calls}", calls=calls), step)
        yield _Event("model", msg("divergence_model", "model {error}", error=error) if error else text, step)
    elif step.kind == "user":
        yield _Event("input", msg("user_says", "user says {input}", input=_json(mask(step.input))), step)
    elif step.kind == "reply":
        yield _Event(
            "reply",
            msg("divergence_agent", "agent {error}", error=error)
            if error
            else msg("agent_replies", "agent replies {output}", output=_json(mask(step.output))),
            step,
        )
    elif step.kind == "http":
        # Headers differ from run to run. What the response meant shows in the next step.
        yield _Event("http", f"http {mask(step.name)} {error or step.fact('status', '')}".strip(), step)
    else:
        value = error or ("" if step.output is None else _value(step.output, mask))
        yield _Event(step.kind, joined(" ", [word(step.kind), step.shown_name, value]), step)


def _request_divergence(a: Step, b: Step, mask: VolatileMask) -> Record | None:
    """The conversation that the model was sent. The system prompt and tools belong to the prompt diff."""
    if not all(step.kind == "model" and isinstance(step.input, dict) for step in (a, b)):
        return None
    return _first_difference(_messages(a, mask), _messages(b, mask))


def _messages(step: Step, mask: VolatileMask) -> Iterator[_Event]:
    for role, messages in groupby(step.input.get("messages") or (), lambda message: message.get("role")):
        texts = [
            msg(
                "model_sent",
                "model is sent {role}: {message}",
                role=role,
                message=_calls(m, mask) or _json(mask(m.get("content"))),
            )
            for m in messages
        ]
        if role != "system":
            ordered = sorted(texts, key=in_english) if role == "tool" else texts
            yield from (_Event("request", text, step) for text in ordered)
    yield _Event("request", msg("model_sent_nothing_more", "model is sent nothing more"), step)


def _first_difference(a: Iterator[_Event], b: Iterator[_Event]) -> Record | None:
    for left, right in zip_longest(a, b):
        if not (left and right and left.text == right.text):
            same = len(commonprefix([str(left.said), str(right.said)])) if left and right else 0  # noqa: RUF071
            whats = [event.what for event in (right, left) if event]
            return {"what": "call" if "call" in whats else whats[0], "a": _side(left, same), "b": _side(right, same)}
    return None


def _side(event: _Event | None, same: int) -> Record | None:
    """A long text is cut so that the first character that differs stays in view."""
    if event is None:
        return None
    text = str(event.said)
    if same > 2 * _LEAD + 10:
        text = f"{text[:_LEAD]}…{text[same - _LEAD :]}"
    return {"step": event.step.id, "turn": event.step.turn, "text": clip(text, _WIDTH)}


def _calls(holder: Record, mask: VolatileMask) -> str:
    return ", ".join(sorted(_call(call["name"], call.get("args"), mask) for call in holder.get("tool_calls") or ()))


def _call(name: str, args: Any, mask: VolatileMask) -> str:
    if isinstance(args, dict):
        return f"{name}({', '.join(f'{key}={_json(value)}' for key, value in mask(args).items())})"
    return f"{name}({'' if args is None else _json(mask(args))})"


def _value(value: Any, mask: VolatileMask) -> str:
    """A tool's result is a value where it was watched, and JSON text where it was read from the wire."""
    return _json(mask(parse_json(value)))


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


class PromptChanges:
    """Changes of the system prompt, tools, model or parameters. Each is held once, with the cases that share it."""

    def __init__(self) -> None:
        self._by_edit: dict[object, Record] = {}
        self._diff = functools.cache(diff_lines)

    def add(self, case: str, a: Trace, b: Trace, mask: VolatileMask) -> None:
        found: dict[object, Record] = {}
        for part, old, new in _differences(a, b, mask):
            lines = self._diff(old, new)
            change = {"part": part[0], "name": part[1], "a": old, "b": new, "lines": lines}
            found.setdefault((part, edits(lines)), change)
        for edit, first in found.items():
            self._by_edit.setdefault(edit, first | {"cases": []})["cases"].append(case)

    def records(self) -> list[Record]:
        """The most widely shared first."""
        return sorted(self._by_edit.values(), key=lambda change: -len(change["cases"]))


def _differences(a: Trace, b: Trace, mask: VolatileMask) -> Iterator[tuple[Part, str, str]]:
    """A trace that went another way may never reach a sub-agent, so only the first request shows what is absent."""
    sides = [_setups(trace, mask) for trace in (a, b)]
    if not all(sides):
        return
    for part in dict.fromkeys(part for setups in sides for setup in setups for part in setup):
        old, new = (list(dict.fromkeys(setup[part] for setup in setups if part in setup)) for setups in sides)
        if old and new:
            gone, come = [text for text in old if text not in new], [text for text in new if text not in old]
            yield from ((part, before, after) for before, after in zip(gone, come, strict=False))
        elif part[0] != "model" and any(part in setups[0] for setups in sides):
            is_whole_tool = part[0] == "schema" and not all(("tool", part[1]) in setups[0] for setups in sides)
            if not is_whole_tool:
                yield part, "".join(old[:1]), "".join(new[:1])


def _setups(trace: Trace, mask: VolatileMask) -> list[dict[Part, str]]:
    setups = []
    for step in trace.of_kind("model"):
        request = step.input
        if not isinstance(request, dict):
            continue
        messages = request.get("messages") or ()
        system = "\n".join(message.get("content") or "" for message in messages if message.get("role") == "system")
        setup = {("system", ""): mask(system), ("model", ""): step.name}
        for tool in request.get("tools") or ():
            setup["tool", tool["name"]] = mask(tool.get("description")) or "(no description)"
            setup["schema", tool["name"]] = _json(mask(tool.get("parameters")), indent=1)
        setup |= {("parameter", name): _json(mask(value)) for name, value in (request.get("params") or {}).items()}
        setups.append({part: text for part, text in setup.items() if text})
    return setups
