"""The check of the HTTP requests that the agent's tools made."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from towtank.checks.base import read_as_written
from towtank.checks.layout import explain, found_at, nearest_label
from towtank.checks.tool_calls.patterns import MIN_ZERO, CountedCall
from towtank.checks.unread import Evidence
from towtank.core.matching.http import HttpPattern, http_match
from towtank.core.matching.patterns import Difference, is_matcher, validate
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.core.shape import BadKey
from towtank.core.suite import Check, CheckContext
from towtank.core.trace import Step, Trace
from towtank.core.values import UNSET, show
from towtank.core.verdict import Verdict
from towtank.redaction.names import REDACTED_IN_HTTP
from towtank.redaction.traces import digest, with_secrets

_MOST_LISTED = 5
_OTHER_CREDENTIAL = "the given credential"
_UNSEEN = msg(
    "http_unseen",
    "HTTP requests are not visible here. They are seen in Python agents and tools, once the case has an http stub. "
    'To watch without answering, add {{http: "*", forward: true}}.',
)


@dataclass
class Requested(Check, HttpPattern):
    """An HTTP request matches, as many times as asked."""

    key: ClassVar[str] = "requested"
    failure_kind = "broken_contract"
    rests_on = Evidence(["http"], scope="steps")

    _: KW_ONLY
    status: Any = UNSET
    times: int | None = None
    min: int | None = None
    max: int | None = None

    def __post_init__(self) -> None:
        read_as_written(self)
        super().__post_init__()
        validate(self.status)
        if self._counted.bounds == (0, None):
            raise BadKey("min", MIN_ZERO)
        with_secrets(self.wanted(), _require_comparable)

    async def evaluate(self, trace: Trace, context: CheckContext) -> Verdict:
        least, most = self._counted.bounds
        compared = [(step, self._differences(step)) for step in trace.of_kind("http")]
        hits = [step for step, found in compared if not found]
        wanted, found = self._describe(), [found_at(step, step.name) for step in hits[:_MOST_LISTED]]
        if len(hits) > 1:
            found.append(msg("requests_in_all", "that is {count} requests in all", count=len(hits)))
        if most is not None and len(hits) > most:
            return Verdict("fail", explain(wanted, *found), hits[most].id)
        doubt = _why_unseen(trace)
        if doubt and (most is not None or len(hits) < least):
            return Verdict("unknown", explain(wanted, doubt))
        if len(hits) >= least:
            return Verdict("pass", lines(wanted, *found), hits[0].id if hits else None)
        misses = [(step, differences) for step, differences in compared if differences]
        if not misses:
            return Verdict("fail", explain(wanted, *(found or [msg("no_request_made", "no request was made")])))
        step, differences = min(misses, key=lambda pair: (not self.has_url(pair[0].input["url"]), len(pair[1])))
        found += [nearest_label(step) + step.name, *(" " * 9 + self._explain(each) for each in differences[:4])]
        return Verdict("fail", explain(wanted, *found), step.id)

    @property
    def _counted(self) -> CountedCall:
        return CountedCall(times=self.times, min=self.min, max=self.max)

    def _differences(self, step: Step) -> list[Difference]:
        def as_in_step(path: str, secret: Any) -> Any:
            if is_matcher(secret):
                return secret
            return REDACTED_IN_HTTP if step.fact("digests", {}).get(path) == digest(secret) else _OTHER_CREDENTIAL

        output = UNSET if self.status is UNSET else {"$subset": {"status": self.status}}
        return http_match(with_secrets(self.wanted(), as_in_step), output).differences(step)

    def _explain(self, difference: Difference) -> Sentence:
        if difference.path == ("input", "url"):
            return msg("url_differs", "url: expected {url}", url=self.describe_url())
        inside = difference._replace(path=difference.path[1:] or ("response",))
        if inside.expected != show(_OTHER_CREDENTIAL):
            return inside.sentence
        if inside.actual is UNSET:
            return msg("credential_not_sent", "{field}: no credential was sent", field=inside.field)
        return msg("credential_differs", "{field}: a different credential was sent", field=inside.field)

    def _describe(self) -> Sentence:
        wanted = with_secrets(self.wanted(), lambda _, secret: secret if is_matcher(secret) else REDACTED_IN_HTTP)
        details: Text = "".join(f" {k} {show(wanted[k], 80)}" for k in ("query", "headers", "body") if k in wanted)
        if self.status is not UNSET:
            details += msg("with_status", " status {status}", status=show(self.status))
        details += self._counted.describe_count()
        return msg("wants_request", "requested {url}", url=self.describe_url()) + details


def _why_unseen(trace: Trace) -> Text:
    if replayed := next((step for step in trace.tool_calls if step.served_by == "replay"), None):
        said = msg("tool_replayed", "{tool} was replayed, so its requests were not made.", tool=replayed.name)
        return said + msg("let_tool_run", " Let it run for real.")
    return "" if "http" in trace.observed else _UNSEEN


def _require_comparable(path: str, secret: Any) -> None:
    if is_matcher(secret) and not secret.keys() <= {"$any", "$absent"}:
        said = msg("credential_matcher", "{path} is a credential, which steps do not keep.", path=path)
        said += msg("give_exact_credential", " Give its exact value, $any or $absent.")
        raise BadKey(path.partition(".")[0], said)
