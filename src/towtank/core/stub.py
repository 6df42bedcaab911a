"""Stubs and facts about tools, as a suite writes them."""

import builtins
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, Literal

from towtank.core.errors import Source, unknown_name
from towtank.core.fault import Fault, all_faults, faults_for, find_fault
from towtank.core.matching.http import HttpPattern, glob, http_match
from towtank.core.matching.match import Match
from towtank.core.sentences import Text, msg, sentence_of
from towtank.core.shape import HIDDEN, BadKey, build, build_fields, line_of_key, source_field
from towtank.core.trace import Step
from towtank.core.values import UNSET, data_class, show
from towtank.core.words import word

ANY_TOOL = "*"
_FAULT_KEYS = ("raises", "seconds", "retry_after", "field", "to")
_ONLY_FOR_KIND = {"raises": "tool", "status": "http", "headers": "http"}
_FROM_ZERO = msg("range_from_zero", "0 or more")
_FROM_ONE = msg("range_from_one", "1 or more")
_CALL_NUMBER = msg("range_of_call_numbers", "1 or more, since calls are counted from 1")
_PROBABILITY = msg("range_of_probabilities", "above 0 and at most 1")
_STATUS = msg("range_of_statuses", "from 200 to 599")


@data_class(slots=True)
class ToolFacts:
    """What a suite says of one tool."""

    effect: Literal["read", "write"] | None = None
    """`read` or `write`. Only a read tool runs in the trials that towtank makes up."""
    idempotency_key: str | None = None
    """The argument that makes two calls one effect."""
    at: str | None = None
    """The tool's function as `module:attribute`, where it cannot be found from the agent."""
    result: Any = None
    """What its results must fit: a JSON Schema, the path of one, or a Pydantic model as `module:Model`."""
    same_when: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    """The arguments that make two calls the same write, whatever the others are."""
    failed_when: Any = dataclasses.field(default=None, kw_only=True)
    """A pattern for the results that mean the call failed. A mapping names some of the result's keys."""
    source: Source | None = source_field()
    result_source: Source | None = source_field()
    contract: Any = dataclasses.field(default=None, init=False, compare=False, repr=False)
    """`result`, once a check has loaded it."""

    def __post_init__(self) -> None:
        if isinstance(self.result, bool | int | float | list) or self.result in ("", {}):
            reason = msg(
                "bad_tool_result",
                '"result" must be a JSON Schema such as {{type: object}}, the path of one, or module:Model, '
                "but is {value}.",
                value=show(self.result, 60),
            )
            raise BadKey("result", reason)
        if self.failed_when == {}:
            reason = msg("no_failed_when", '"failed_when" is empty. Write a pattern such as {{errcode: {{$not: 0}}}}.')
            raise BadKey("failed_when", reason)
        try:
            Match("tool", output=self.failed_when).validate()
        except ValueError as error:
            raise BadKey("failed_when", sentence_of(error)) from None

    @classmethod
    def from_written(cls, value: Any, file: str, line: int) -> "ToolFacts":
        facts = build_fields(cls, value, file, line, "tools")
        if isinstance(value.get("result"), type):
            facts.result = value["result"]  # From Python. Reading made a JSON copy of it.
        if facts.at and file:
            facts.source = Source(file, line_of_key(value, "at", line))
        if facts.result is not None and file:
            facts.result_source = Source(file, line_of_key(value, "result", line))
        return facts


DeclaredTools = Mapping[str, ToolFacts]
"""A suite's `tools`."""


class _InSession(Match):
    """A match that takes only the steps of one session."""

    session: str

    def is_about(self, step: Step) -> bool:
        return step.session == self.session and super().is_about(step)


@data_class(slots=True)
class Stub:
    """A match and an action. The first stub that applies to a call answers it."""

    tool: str | None = None
    """A tool's name, or "*" for all but handoffs and final answers."""
    args: Any = UNSET
    """Only calls with these arguments. For a model they are parameters, and for HTTP fields of the query and body."""
    times: int | None = None
    """Only so many calls, the first that reach the stub."""
    returns: Any = UNSET
    """The result. A generator tool yields each item of a list. For HTTP, anything but text is sent as JSON."""
    fault: str | None = None
    """The name of a fault to inject."""
    message: str | None = None
    """The text of the fault's error."""
    forward: bool = False
    """Let the real tool or service answer."""
    _: KW_ONLY
    typed: bool = False
    """Build `returns` into objects, as a recording does."""
    gives_consent: bool = dataclasses.field(default=True, compare=False, repr=False, metadata=HIDDEN)
    """False for a `forward` stub that towtank added, which lets a call past other stubs and allows no write."""
    model: str | None = None
    """A model's name, in which `*` stands for any text."""
    http: HttpPattern | None = None
    """The requests that it answers."""
    session: str | None = None
    """Applies only to the calls of this session."""
    on_call: tuple[int, ...] = ()
    """Only these matching calls, counted from 1, whichever stub answered. An SDK's retry counts."""
    from_call: int | None = None
    """That call and every later one."""
    probability: float | None = None
    """Each call with this chance. Draws repeat from run to run."""
    seed: str | None = None
    """Changes those draws."""
    status: int | None = None
    """Of the HTTP response."""
    headers: dict[str, str] | None = None
    """Of the HTTP response."""
    raises: Any = None
    """What a tool's fault raises: a built-in's name, or `module:Class` or a function, given the message."""
    seconds: float | None = None
    """How long `slow`, `timeout` or `lost_reply` takes."""
    retry_after: float | None = None
    """Seconds for the `Retry-After` header."""
    field: str | None = None
    """For the field faults, a dotted path. By default the first field."""
    to: str | None = None
    """For `renamed_field`, the new name. By default the old one with `_v2`."""
    source: Source | None = source_field()
    folder: Path | None = source_field()
    """Where `raises` resolves from: its suite's folder, which need not be that of its file."""

    def __post_init__(self) -> None:
        numbers: Any = self.on_call
        self.on_call = (numbers,) if isinstance(numbers, int) else tuple(numbers)
        if self.http is not None and not isinstance(self.http, HttpPattern):
            self.http = build(HttpPattern, self.http, key="http")
        if bool(self.tool) + bool(self.model) + bool(self.http) != 1:
            reason = msg(
                "stub_needs_one_target",
                'a stub needs exactly one of "tool", "model" and "http", such as {{tool: refund, ...}}.',
            )
            raise ValueError(reason)
        if self.args is not UNSET and not isinstance(self.args, dict):
            reason = msg(
                "stub_args_not_mapping",
                '"args" must be a mapping such as {{order_id: "1"}}, but is {value}.',
                value=show(self.args, 60),
            )
            raise BadKey("args", reason)
        if self.raises is not None and self.fault is None and self.tool:
            self.fault = "error"
        self.match.validate()
        self._require_one_action()
        self._require_fitting_keys()
        self._require_ranges()

    @property
    def kind(self) -> str:
        if self.tool:
            return "tool"
        return "model" if self.model else "http"

    @property
    def target(self) -> Text:
        if self.tool == ANY_TOOL:
            return msg("any_tool", "any tool")
        if self.http:
            return self.http.describe_url()
        return self.tool or msg("model_named", 'model "{name}"', name=self.model)

    @property
    def fault_kind(self) -> Fault | None:
        return find_fault(self.fault)

    @property
    def answers(self) -> bool:
        """Whether it holds a result of its own."""
        return self.returns is not UNSET or (self.status is not None and (not self.fault or self.needs_result))

    @property
    def is_counted(self) -> bool:
        """Whether it applies to some calls only, by their number."""
        return bool(self.times or self.on_call or self.from_call)

    @property
    def takes_every_call(self) -> bool:
        """Of its tool, in the sessions that it applies to."""
        return self.args is UNSET and not (self.is_counted or self.probability)

    @property
    def needs_result(self) -> bool:
        """Whether its fault delays, alters or follows a result."""
        fault = self.fault_kind
        return fault is not None and fault.needs_result

    @property
    def match(self) -> Match:
        match = self._match_in_any_session()
        if self.session is None:
            return match
        narrowed = _InSession(*match)
        narrowed.session = self.session
        return narrowed

    def _match_in_any_session(self) -> Match:
        if self.http:
            return http_match(self.http.wanted() | ({} if self.args is UNSET else {"args": self.args}))
        if self.model:
            params = UNSET if self.args is UNSET else {"params": {"$subset": self.args}}
            return Match("model", {"$regex": f"^{glob(self.model)}$"}, params)
        return Match("tool", UNSET if self.tool == ANY_TOOL else self.tool, self.args)

    def _require_one_action(self) -> None:
        fault = self.fault_kind
        if self.fault is not None and not (fault and self.kind in fault.kinds):
            noun = msg("noun_fault_of_kind", "{kind} fault", kind=word(self.kind))
            raise BadKey("fault", unknown_name(noun, self.fault, [each.name for each in faults_for(self.kind)]))
        if self.model and (self.returns is not UNSET or not fault):
            reason = msg(
                "model_stub_needs_fault",
                'a model stub takes a "fault". The model\'s replies go under the case\'s "script".',
            )
            raise ValueError(reason)
        has_answer = self.returns is not UNSET or self.status is not None
        forwards_for_fault = self.forward and self.needs_result and not (has_answer or self.model)
        if self.forward == (has_answer or self.fault is not None) and not forwards_for_fault:
            reason = msg("stub_needs_one_action", 'a stub needs exactly one of "returns", "fault" and "forward".')
            raise ValueError(reason)
        if fault and self.returns is not UNSET and not (fault.needs_result or fault.takes_returns):
            reason = msg(
                "fault_gives_no_result",
                'the "{fault}" fault gives no result. Put "returns" in a stub after this one.',
                fault=fault.name,
            )
            raise BadKey("returns", reason)

    def _require_fitting_keys(self) -> None:
        """A key that would be ignored is refused."""
        for key in (*_FAULT_KEYS, "status", "headers"):
            if getattr(self, key) is None:
                continue
            if _ONLY_FOR_KIND.get(key, self.kind) != self.kind:
                reason = msg("key_not_for_stub", '"{key}" is not for {kind} stubs. Remove it.', key=key, kind=self.kind)
                raise BadKey(key, reason)
            readers: list[Text] = (
                [fault.name for fault in all_faults() if key in fault.keys] if key in _FAULT_KEYS else []
            )
            if readers and self.fault not in readers:
                reason = msg(
                    "key_needs_fault",
                    '"{key}" goes only with the fault {faults}. Add that, or remove it.',
                    key=key,
                    faults=functools.reduce(_either, readers),
                )
                raise BadKey(key, reason)
        built_in = getattr(builtins, self.raises, None) if isinstance(self.raises, str) else self.raises
        if self.raises is not None and ":" not in str(self.raises) and not _is_exception(built_in):
            reason = msg(
                "not_an_exception_class",
                "{value} is not an exception class. Write a built-in name such as ConnectionError, or module:Class.",
                value=show(self.raises, 60),
            )
            raise BadKey("raises", reason)

    def _require_ranges(self) -> None:
        for key, holds, wanted in (
            ("times", self.times is None or self.times >= 1, _FROM_ONE),
            ("on_call", min(self.on_call, default=1) >= 1, _CALL_NUMBER),
            ("from_call", self.from_call is None or self.from_call >= 1, _CALL_NUMBER),
            ("probability", self.probability is None or 0 < self.probability <= 1, _PROBABILITY),
            ("seconds", (self.seconds or 0) >= 0, _FROM_ZERO),
            ("retry_after", (self.retry_after or 0) >= 0, _FROM_ZERO),
            ("status", self.status is None or 200 <= self.status <= 599, _STATUS),
        ):
            if not holds:
                raise BadKey(key, msg("stub_key_out_of_range", '"{key}" must be {range}.', key=key, range=wanted))


def _either(first: Text, second: Text) -> Text:
    return msg("either_fault", "{first} or {second}", first=first, second=second)


def _is_exception(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)
