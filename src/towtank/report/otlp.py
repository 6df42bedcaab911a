"""A run as OpenTelemetry spans in the GenAI conventions, in a file or sent to a collector."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from towtank.analysis.statistics import grouped
from towtank.core.errors import InputError
from towtank.core.result import TrialResult
from towtank.core.sentences import msg
from towtank.core.trace import Step, Trace
from towtank.core.values import as_text, is_number
from towtank.core.verdict import Verdict
from towtank.core.words import count
from towtank.files.writing import atomic_write
from towtank.protocols.otlp import JSON, STEP, TURN, Event, OtlpSender, Span, as_json, as_protobuf, resource_spans
from towtank.store import records
from towtank.store.formats import EXPORTED_TURN
from towtank.store.run import Run

_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "cache_write_1h_tokens": "towtank.usage.cache_write_1h_tokens",
    "cost": "gen_ai.usage.cost",
}
_PARAMS = ("temperature", "top_p", "max_tokens", "seed")
_OPERATIONS = {"model": ("chat", "LLM"), "tool": ("execute_tool", "TOOL"), "agent": ("invoke_agent", "AGENT")}
_SPOKEN = ("user", "reply")
_TICK = 1000
"""Nanoseconds. Viewers sort by time, so steps that have none are set this far apart."""
_BATCH_CHARACTERS = 2**19
"""Receivers cap a request at a few MB, and a character may take three bytes."""


def export_otlp(run: Run, target: str) -> str:
    """Returns a line that says what was done."""
    if not any(case.trials for case in run.cases):
        raise InputError(msg("nothing_to_export", "run {run} has no finished trial to export.", run=run.id))
    if target.lower().startswith(("http://", "https://")):
        return _send(run, OtlpSender(target))
    if "://" in target:
        raise InputError(
            msg("otlp_not_http", "--otlp sends over HTTP only. Give an http:// or https:// URL, or a file.")
        )
    suffix = Path(target).suffix.lower()
    with atomic_write(target, sync=False) as stream:
        if suffix in (".pb", ".binpb", ".protobuf"):
            # Protobuf messages in a row read as one.
            stream.writelines(map(as_protobuf, _batches(run)))
        elif suffix in (".jsonl", ".ndjson"):
            stream.writelines(as_json(batch) + b"\n" for batch in _batches(run))
        else:
            stream.write(b'{"resourceSpans":[')
            for position, batch in enumerate(_batches(run)):
                stream.write((b"," if position else b"") + records.dump(resource_spans(batch)))
            stream.write(b"]}\n")
    return str(msg("file_written", "wrote {path}", path=target))


def _send(run: Run, sender: OtlpSender) -> str:
    sent = 0
    for batch in _batches(run):
        try:
            sender.send(batch)
        except InputError as error:
            spans = count(sent, "span")
            progress = msg("spans_already_sent", " {spans} had been sent.", spans=spans) if sent else ""
            raise InputError(error.sentence + progress) from None
        sent += len(batch)
    return str(msg("otlp_sent_to", "sent {spans} to {url}", spans=count(sent, "span"), url=sender.shown))


def _batches(run: Run) -> Iterator[list[Span]]:
    batch: list[Span] = []
    size = 0
    for trial in (trial for case in run.cases for trial in case.trials):
        for span in _trial_spans(run, trial, run.trace_of(trial)):
            own = len(as_text(span.attributes))
            if batch and size + own > _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
            batch.append(span)
            size += own
    yield batch


def _trial_spans(run: Run, trial: TrialResult, trace: Trace) -> Iterator[Span]:
    """Each turn is a trace, and the trial their conversation."""
    conversation = _id(16, run.id, *trial.case.key, trial.number)
    resource = {"service.name": "towtank", "service.version": run.provenance.get("towtank")}
    record = records.trace_record(trace)
    written = {step["id"]: step for step in record.pop("steps")}
    for step in written.values():
        # It says what `input` says, and collectors limit the size of a span.
        step.pop("sent", None)
    began = round((run.started or datetime.now()).timestamp() * 1e3) * 10**6
    times = _times(trace, began)
    turns = grouped((step.turn, step) for step in trace.steps)
    last = max(turns, default=1)
    for number, steps in sorted(turns.items()) or [(last, [])]:
        trace_id, root = _id(16, conversation, number), _id(8, conversation, "turn", number)
        spoken = [written[step.id] for step in steps if step.kind in _SPOKEN]
        asked, reply = next((s for s in steps if s.kind == "user"), None), Trace(steps).last_reply
        facts = {
            **dict.fromkeys(("gen_ai.conversation.id", "session.id", "langsmith.metadata.thread_id"), conversation),
            "openinference.span.kind": "CHAIN",
            **_content("input", asked and asked.input),
            **_content("output", reply and reply.output),
            **_about(run, trial),
            TURN: {"version": EXPORTED_TURN.version, "total": len(trace.steps), **record, "steps": spoken},
        }
        verdicts = [v for v in (*trial.problems, *trial.checks) if (v.turn if v.turn in turns else last) == number]
        failed = number == last and trial.status in ("fail", "error")
        error = (reply and reply.error) or (trial.reason.partition("\n")[0] if failed else None)
        start = min((times[step.id][0] for step in steps), default=began)
        end = max((times[step.id][1] for step in steps), default=began)
        name = trial.case.id + (f" turn {number}" if len(turns) > 1 else "")
        yield Span(trace_id, root, "", name, start, end, facts, tuple(map(_evaluation, verdicts)), error, resource)
        # A tool's parent step is the model's request, which had ended by then. Only tools hold other steps.
        holders = {step.id for step in steps if step.kind == "tool"}
        for step in (step for step in steps if step.kind not in _SPOKEN):
            name, facts = _step_attributes(step)
            facts[STEP] = {key: value for key, value in written[step.id].items() if key not in ("input", "output")}
            parent = _id(8, conversation, step.parent) if step.parent in holders else root
            ids = trace_id, _id(8, conversation, step.id), parent
            yield Span(*ids, name, *times[step.id], facts, error=step.error, resource=resource)


def _id(size: int, *parts: Any) -> str:
    """The same on every export, so that a backend can tell a repeat."""
    return hashlib.sha256(records.dump(parts)).hexdigest()[: size * 2]


def _times(trace: Trace, began: int) -> dict[int, tuple[int, int]]:
    times, start, latest = {}, began, began
    for step in trace.steps:
        start = max(start + _TICK, latest + _TICK if step.start is None else began + round(step.start * 1e9))
        end = max(start + _TICK // 2, 0 if step.end is None else began + round(step.end * 1e9))
        times[step.id], latest = (start, end), max(latest, end)
    return times


def _about(run: Run, trial: TrialResult) -> dict[str, Any]:
    case = trial.case
    facts = {"run": run.id, "suite": case.suite, "case": case.id, "trial": trial.number, "status": trial.status}
    # LangSmith and Langfuse filter only on attributes with their own prefixes.
    prefixes = ("towtank.", "langsmith.metadata.", "langfuse.trace.metadata.")
    own = {f"{prefix}{key}": value for prefix in prefixes for key, value in facts.items()}
    return own | {"towtank.tags": case.tags or None, "towtank.reason": trial.reason or None}


def _evaluation(verdict: Verdict) -> Event:
    score = (verdict.data or {}).get("score")
    facts = {
        "gen_ai.evaluation.name": verdict.check,
        "gen_ai.evaluation.score.label": verdict.status,
        "gen_ai.evaluation.score.value": score if is_number(score) else {"pass": 1.0, "fail": 0.0}.get(verdict.status),
        "gen_ai.evaluation.explanation": verdict.reason,
        "towtank.soft": verdict.soft or None,
    }
    return Event("gen_ai.evaluation.result", facts)


def _step_attributes(step: Step) -> tuple[str, dict[str, Any]]:
    """The span's name and attributes. OpenInference's kind, input and output are added, which more viewers show."""
    operation, kind = _OPERATIONS.get(step.kind, (None, "CHAIN"))
    facts = {
        "gen_ai.operation.name": operation,
        "openinference.span.kind": kind,
        "gen_ai.agent.name": (step.name if step.kind == "agent" else step.agent) or None,
        **_content("input", step.input),
        **_content("output", step.output),
    }
    if step.kind == "model":
        facts |= _of_model(step)
    elif step.kind == "tool":
        facts["gen_ai.tool.name"], facts["gen_ai.tool.call.id"] = step.name, step.fact("call_id")
        facts["gen_ai.tool.call.arguments"] = facts.get("input.value")
        facts["gen_ai.tool.call.result"] = facts.get("output.value")
    elif step.kind == "route":
        facts["towtank.route"] = step.output or step.name
    return f"{operation or step.kind} {step.name}".strip(), facts


def _content(side: str, value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    return {f"{side}.value": as_text(value), f"{side}.mime_type": "text/plain" if isinstance(value, str) else JSON}


def _of_model(step: Step) -> dict[str, Any]:
    usage = step.usage if step.usage and not step.usage.get("estimated") else {}
    facts = {"gen_ai.request.model": step.name} | {key: usage.get(name) for name, key in _USAGE.items()}
    request, answer = step.input, step.output
    if isinstance(request, dict):
        facts["gen_ai.input.messages"] = [_message(message) for message in request.get("messages") or ()]
        facts["gen_ai.tool.definitions"] = [{"type": "function", **tool} for tool in request.get("tools") or ()] or None
        facts |= {f"gen_ai.request.{name}": (request.get("params") or {}).get(name) for name in _PARAMS}
    if isinstance(answer, dict):
        message = _message({**answer, "role": "assistant", "content": answer.get("text")})
        message["finish_reason"] = "tool_call" if answer.get("tool_calls") else "stop"
        facts["gen_ai.output.messages"] = [message]
    return facts


def _message(message: dict[str, Any]) -> dict[str, Any]:
    if message.get("role") == "tool":
        result = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": message.get("content")}
        return {"role": "tool", "parts": [result]}
    texts = (("reasoning", message.get("reasoning")), ("text", message.get("content")))
    calls = [
        {"type": "tool_call", "id": call.get("id"), "name": call.get("name"), "arguments": call.get("args")}
        for call in message.get("tool_calls") or ()
    ]
    return {"role": message.get("role"), "parts": [{"type": kind, "content": t} for kind, t in texts if t] + calls}
