"""The `snapshot` check: state, or a tool's results, against a stored value, a stored shape or a schema."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from towtank.checks.base import asks_nothing, path_fault, read_as_written, refuse_both, wrong_form
from towtank.checks.layout import explain
from towtank.checks.schemas.validation import Contract, load_contract, result_contract
from towtank.checks.snapshots.diff import (
    IGNORED,
    Change,
    Entry,
    Observation,
    StepDiff,
    describe,
    from_snapshot,
    shape_of,
    where_first_seen,
)
from towtank.checks.snapshots.storage import name_part, read_snapshot, write_snapshot
from towtank.checks.unread import calls_unseen, probe_failed
from towtank.core.check_lists import walk
from towtank.core.errors import CannotTest, InputError, unknown_name
from towtank.core.matching.regexes import compile_path
from towtank.core.sentences import Sentence, Text, lines, msg, msg_count
from towtank.core.settings.services import PROBE
from towtank.core.shape import BadKey
from towtank.core.suite import Check, CheckContext, Suite
from towtank.core.trace import Trace
from towtank.core.values import UNSET, parse_json, plain
from towtank.core.verdict import Verdict
from towtank.redaction import Redactor, each_text, environment_secrets
from towtank.redaction.stand_ins import MaskedStandIns, Said
from towtank.redaction.traces import learn_trace
from towtank.runtime.imports import short_path
from towtank.runtime.sub_agents import is_noted, with_whole_states
from towtank.store.packaging import committed_path

_NO_STATE = msg(
    "report_state", "Use a LangGraph or ADK agent, have the agent report its state, or call towtank.note_state."
)
_UPDATE = msg("update_flag", "--update-snapshots (--tank-update-snapshots under pytest)")


@dataclass
class Snapshot(Check):
    """The state after each node, or each result of a tool, is as it was when the snapshot was written."""

    key: ClassVar[str] = "snapshot"
    failure_kind = "wrong_state"
    shorthand: ClassVar[str] = "by"

    by: Literal["value", "shape"] | bool | None = None
    """`value` (the default, also `true`) wants equal values, and each node as often in each turn. `shape` wants the
    same keys, JSON types and nodes, and lists of any length.
    """
    after: tuple[str, ...] = ()
    """Only the state after these nodes. Each must run."""
    tool: str | None = None
    """This tool's results, in place of the state. It must be called."""
    path: str | None = None
    """Only this JSONPath of each value."""
    ignore: tuple[str, ...] = ()
    """JSONPaths within it of values that vary, such as `items[*].id`. The key must still exist."""
    schema: Any = None
    """A JSON Schema, the path of one, or a Pydantic model, which each value must fit. Without `by`, no file is kept."""
    result_of: str | None = None
    """The tool whose declared `result` is the schema."""
    name: str | None = None
    """Tells apart the files of one case's snapshots."""
    _contract: Contract | None = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        schema, self.schema = self.schema, None
        read_as_written(self)
        self.schema = schema
        if self.by is False:
            raise ValueError(asks_nothing(self.key, "value"))
        for one, other in (("after", "tool"), ("schema", "result_of")):
            if getattr(self, one) and getattr(self, other):
                raise refuse_both(self, one, other)
        for path in self.ignore:
            _require_path("ignore", path)
        if self.path is not None:
            _require_path("path", self.path)

    @property
    def stored_by(self) -> str | None:
        if self.by is None and (self.schema is not None or self.result_of):
            return None
        return "shape" if self.by == "shape" else "value"

    def tool_names(self) -> Iterable[str]:
        return [self.tool] if self.tool else []

    def prepare(self, folder: Path) -> None:
        if self._contract is None and self.schema is not None:
            self._contract = load_contract(self.schema, folder, self.source)

    def require_settings(self, suite: Suite) -> None:
        if self._contract is None and self.result_of:
            facts = suite.tools.get(self.result_of)
            if facts is None or facts.result is None:
                said = msg("result_undeclared", 'the suite declares no result for "{tool}".', tool=self.result_of)
                said += msg("declare_result", " Add tools: {{{tool}: {{result: ...}}}}.", tool=self.result_of)
                raise InputError(said, self.source)
            self._contract = result_contract(facts, suite.folder)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        verdict = self._compare(trace, context)
        return verdict.replace(reason="snapshot: " + verdict.sentence)

    def _compare(self, trace: Trace, context: CheckContext) -> Verdict:
        if unseen := self.why_unseen(trace):
            return Verdict("unknown", unseen)
        seen = self.observe(trace)
        if absent := self.absence(trace, seen):
            return Verdict("fail", absent)
        steps = msg_count("step_total", " ({count} step)", " ({count} steps)", count=len(seen))
        if contract := self.contract(context):
            wanted = msg("wants_fit", "{subject} fits {schema}", subject=self._subject(), schema=contract.name)
            if misfits := find_misfits(contract, seen):
                return _failure(wanted, misfits)
            if not self.stored_by:
                return Verdict("pass", wanted + steps)
        file, updating = self.file(trace, context), self.is_updating(context)
        broken = next((step for step in (trace.whole or trace).of_kind("reply") if step.error), None)
        if updating and broken:
            said = msg("snapshot_not_written", "not written, since turn {turn} did not end well", turn=broken.turn)
            return Verdict("unknown", said, broken.id)
        entries, name = self.stored(trace, context), short_path(file)
        if entries is None and updating:
            return self._write(file, seen, context, trace)
        if entries is None:
            return Verdict("unknown", no_snapshot(file))
        wanted = msg(
            "wants_stored", "{what} has the {by} in {file}", what=self._subject(), by=self.stored_by, file=name
        )
        diffs = self.diffs(entries, seen, context, trace)
        if not diffs:
            return Verdict("pass", wanted + steps)
        remedy = msg("update_if_intended", "If this is intended, run with {flag}.", flag=_UPDATE)
        if updating:
            remedy = msg("snapshot_just_written", "This run has just written that file.")
            remedy += msg("ignore_or_name", ' Put what varies under "ignore", or give each check a "name".')
        return _failure(wanted, diffs, remedy)

    def _subject(self) -> Sentence:
        whole = msg("the_state", "the state")
        if self.tool:
            whole = msg("each_result", "each result of {tool}", tool=self.tool)
        return msg("part_of_value", "{path} in {whole}", path=self.path, whole=whole) if self.path else whole

    def why_unseen(self, trace: Trace) -> Text:
        """Why the trace cannot show what this check reads, if it cannot."""
        if self.tool:
            if any(step.name == self.tool and step.fact("unanswered") for step in trace.tool_calls):
                return msg("result_unseen", "the trace holds no result for a call of {tool}", tool=self.tool)
            if not trace.sees_tool(self.tool):
                return calls_unseen(self.tool)
        elif set(self.after) - {PROBE} and not any(map(is_noted, (trace.whole or trace).steps)):
            return lines(msg("node_states_unseen", "the state after each node could not be seen"), _NO_STATE)
        elif not (self.after or _observed_states(trace, ())):
            return lines(msg("no_state_seen", "no state could be seen"), _NO_STATE)
        return ""

    def observe(self, trace: Trace) -> list[Observation]:
        found = _observed_results(trace, self.tool) if self.tool else _observed_states(trace, self.after)
        if self.path:
            found = [each._replace(value=_part_at(self.path, each.value)) for each in found]
            # The nodes before the one that makes this part cannot have it.
            while found and found[0].value is UNSET and not (self.after or self.tool):
                del found[0]
        return found

    def absence(self, trace: Trace, seen: list[Observation]) -> Text:
        """Says what the check names and the trial lacks, if anything."""
        if lacking := [name for name in self.after if all(each.after != name for each in seen)]:
            ran = dict.fromkeys(step.name for step in trace.of_kind("state") if step.name)
            hint = unknown_name(msg("noun_node", "node"), lacking[0], ran) if ran else ""
            return lines(msg("node_never_ran", "there is no state after {node}", node=lacking[0]), hint)
        if not seen and self.tool:
            return msg("tool_never_called", "{tool} was never called", tool=self.tool)
        if not seen:
            return msg("path_never_set", "the state never has {path}", path=self.path)
        for name, step, value in seen:
            if value is UNSET:
                return msg(
                    "path_gone", "{path} is missing after {name} ({at})", path=self.path, name=name, at=step.place
                )
        return ""

    def contract(self, context: CheckContext) -> Contract | None:
        self.prepare(context.suite.folder)
        self.require_settings(context.suite)
        return self._contract

    def diffs(
        self, entries: list[Entry], seen: list[Observation], context: CheckContext, trace: Trace
    ) -> list[StepDiff]:
        """Personal data that the file holds as it is, because a case says it or the file is older, is compared so."""
        by_shape, values = self.stored_by == "shape", [entry["value"] for entry in entries]
        redactor = self._redactor(seen, context, trace)
        found: list[StepDiff] = []
        # A replay has only the stand-ins of what a live run wrote.
        for said in (Said(values), None) if context.options.mode != "live" else (Said(values),):
            stand_ins = _stand_ins(said, trace)
            now = self._redacted(seen, redactor, stand_ins)
            if by_shape:
                then = each_text(values, lambda text: str(redactor.replace(text, stand_ins)))  # noqa: B023
            else:
                then = self._redacted_values(values, redactor, stand_ins)
            stored = [entry | {"value": value} for entry, value in zip(entries, then, strict=True)]
            found = from_snapshot(stored, now, by_shape)
            if not found:
                break
        return found

    def file(self, trace: Trace, context: CheckContext) -> Path:
        """Each check of each case has a file to itself, so no two processes write the same one."""
        origin, when = context.suite.name, f"turn-{context.turn}" if context.turn else ""
        if origin.endswith(".py"):
            # The suite's name is the file that opened the agent, which may be a conftest.py that many tests share.
            origin = os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")[0] or origin
            if not when and trace.last_reply:
                # A test can check the conversation so far again after each turn.
                when = f"to-turn-{trace.last_reply.turn}"
        what = [self.name] if self.name else [self.tool, *self.after, self.path, self.stored_by]
        label = "-".join(filter(None, [when, *what]))
        stem = Path(origin).name.removesuffix(".tank.yaml").replace(".", "-") or "suite"
        folder = committed_path(context.suite.folder, "snapshots", stem)
        return folder / f"{name_part(context.case.id)}.{name_part(label)}.json"

    def is_updating(self, context: CheckContext) -> bool:
        """What must not match is never written."""
        if not context.options.update_snapshots:
            return False
        checks = walk([*(check for check, _ in context.case.own_checks()), *context.suite.expect])
        return not any(self is inner for check in checks if check.key == "not" for inner in walk(check.inner()))

    def stored(self, trace: Trace, context: CheckContext) -> list[Entry] | None:
        """In an update the first trial to finish writes the file, and the others are held to that."""
        file = self.file(trace, context)
        if self.is_updating(context) and file not in context.shared.get("snapshots_written", ()):
            return None
        return read_snapshot(file, self.stored_by or "")

    def _redactor(self, seen: list[Observation], context: CheckContext, trace: Trace) -> Redactor:
        redactor = Redactor(environment_secrets(), context.suite.recording.secrets)
        if of_trial := context.redactor:
            redactor.known, redactor.learned = redactor.known | of_trial.known, of_trial.learned
        learn_trace(trace.whole or trace, redactor)
        redactor.learn([each.value for each in seen])
        return redactor

    def _redacted(self, seen: list[Observation], redactor: Redactor, stand_ins: MaskedStandIns) -> list[Observation]:
        # Masked first, since a path may lead through a key that is hidden.
        values = [_masked(each.value, self.ignore) for each in seen]
        values = self._redacted_values(values, redactor, stand_ins)
        return [each._replace(value=value) for each, value in zip(seen, values, strict=True)]

    def _redacted_values(self, values: list[Any], redactor: Redactor, stand_ins: MaskedStandIns) -> list[Any]:
        # The last name of the path may be all that shows a part to be a credential.
        name = "".join(re.findall(r"[\w-]+", self.path or "")[-1:])
        redacted = redactor.redact([{name: value} for value in values], stand_ins)
        return [part for each in redacted for part in each.values()]

    def _write(self, file: Path, seen: list[Observation], context: CheckContext, trace: Trace) -> Verdict:
        said = Said.by_case(context.suite, context.case)
        if context.suite.recording.keep_personal_data:
            said = Said([each.value for each in seen])
        stand_ins = _stand_ins(said, trace)
        seen = self._redacted(seen, self._redactor(seen, context, trace), stand_ins)
        entries: list[Entry] = []
        # Turns that run at once end in any order.
        for after, step, value in sorted(seen, key=lambda each: each.step.turn):
            entry = {"turn": step.turn, "after": after, "value": shape_of(value) if self.by == "shape" else value}
            if self.by != "shape" or entry not in entries:
                entries.append(entry)
        changed = write_snapshot(file, context.case.id, self.stored_by or "", entries)
        context.shared.setdefault("snapshots_written", set()).add(file)
        name = short_path(file)
        if changed:
            return Verdict("pass", msg("snapshot_written", "wrote {file}", file=name), data={"written": name})
        return Verdict("pass", msg("snapshot_unchanged", "no change to {file}", file=name))


def find_misfits(contract: Contract, seen: list[Observation]) -> list[StepDiff]:
    found = []
    for after, step, value in seen:
        changes = [Change(each.path, each._replace(path=()).sentence) for each in contract.violations(value)]
        found.append(StepDiff(after, step.turn, step, changes))
    return where_first_seen(found)


def no_snapshot(file: Path) -> Sentence:
    missing = msg("snapshot_missing", "there is no {file}", file=short_path(file))
    return lines(missing, msg("write_snapshot", "Write it with {flag}, and commit it.", flag=_UPDATE))


def _stand_ins(said: Said | None, trace: Trace) -> MaskedStandIns:
    """A value may repeat a name that only another step labels."""
    stand_ins = MaskedStandIns(said, numbered=False)
    stand_ins.learn_people([[step.input, step.output] for step in (trace.whole or trace).steps])
    return stand_ins


def _failure(wanted: Sentence, diffs: list[StepDiff], remedy: Text = "") -> Verdict:
    step = diffs[0].step
    return Verdict("fail", explain(wanted, *describe(diffs), remedy), step.id if step else None)


def _observed_states(trace: Trace, names: tuple[str, ...]) -> list[Observation]:
    """With no names: the outermost nodes and the probe, or in a turn that has neither, the reported state."""
    states = with_whole_states(trace).of_kind("state")
    spoken = {(step.turn, step.session) for step in trace.of_kind("reply")}
    # How often a probe is read depends on timing and on other checks, so only a turn's last reading counts.
    probed = [step for step in states if step.name == PROBE and not is_noted(step) and not step.fact("whole_case")]
    settled = {step.turn: step.id for step in probed if (step.turn, step.session) in spoken}
    steps = [step for step in states if is_noted(step) or not step.name or settled.get(step.turn) == step.id]
    if names:
        steps = [step for step in steps if step.name in names]
    else:
        steps = [step for step in steps if not step.fact("within")]
        with_names = {step.turn for step in steps if step.name}
        steps = [step for step in steps if step.name or step.turn not in with_names]
    if failed := next((step for step in steps if step.error), None):
        raise CannotTest(f"{Snapshot.key}: " + probe_failed(failed))
    return [Observation(step.name or "the turn", step, step.output) for step in steps]


def _observed_results(trace: Trace, tool: str) -> list[Observation]:
    """Calls from one model reply have no order, so they are sorted by their arguments."""
    steps = [step for step in trace.tool_calls if step.name == tool]
    first: dict[int, int] = {}
    for step in steps:
        first.setdefault(step.parent or -step.id, step.id)
    steps.sort(key=lambda step: (first[step.parent or -step.id], json.dumps(step.input, sort_keys=True)))
    return [Observation(tool, s, {"$error": s.error} if s.error else parse_json(s.output)) for s in steps]


def _require_path(key: str, path: str) -> None:
    if path.strip() in ("", "$"):
        said = msg("path_is_root", '"{key}" names the whole value.', key=key)
        raise BadKey(key, said + msg("name_a_part", " Name a part of it, such as order.created_at."))
    if why := path_fault(path):
        raise BadKey(
            key, wrong_form(key, "items[*].id", path) + msg("no_json_path", " It is no JSONPath: {why}.", why=why)
        )


def _part_at(path: str, value: Any) -> Any:
    """UNSET if there is none, and a list for a path that can select several."""
    import jsonpath

    query = compile_path(path)
    found = query.findall(value) if isinstance(value, dict | list) else []
    if not found:
        return UNSET
    return found[0] if isinstance(query, jsonpath.JSONPath) and query.singular_query() else found


def _masked(value: Any, paths: Iterable[str]) -> Any:
    """A copy with `IGNORED` at the paths."""
    copy = plain(value)
    for path in paths if isinstance(copy, dict | list) else ():
        for match in list(compile_path(path).finditer(copy)):
            holder: Any = match.parent and match.parent.obj
            if isinstance(holder, dict | list):
                key: Any = match.parts[-1]
                holder[key] = IGNORED
    return copy
