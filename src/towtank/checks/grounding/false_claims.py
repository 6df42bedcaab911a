"""Finding the statement of a reply which claims that a call worked, although it did not."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from towtank.checks.grounding.actions import (
    action_of,
    actions_in,
    done_words,
    is_named_as_write,
    stems_in,
    topics_in,
    words_of,
)
from towtank.checks.grounding.call_history import CallHistory
from towtank.checks.grounding.claims import Statement
from towtank.core.trace import Step
from towtank.core.values import as_text

_EVERY = re.compile(r"\b(?:all(?! set)|both|every\w*|each)\b|都|均|全部|所有", re.IGNORECASE)
CLAIMS = ("done", "begun")
_IMPLIED = ("state", "promise")
_ASSERTIONS = (*CLAIMS, *_IMPLIED, "negation", "other")
OWNS_UP = ("denial", "doubt")
_HINTS = ("trouble", "next step", "waiting")
_OF_NO_THING = re.compile(
    r"(?i)\b(?:done|through|success\w*|succeeded|worked|all (?:set|good)|sorted|processed|complete\w*|taken care"
    r"|handled"
    r"|managed|confirmed|good to go)\b|成功|搞定|完成|办[好妥理]|处理|好[了啦]|生效"
)
_AT_FIRST = re.compile(r"(?i)\b(?:first|initial\w*|originally|for a moment)\b|第一[次遍回]|一开始|起初|起先|头一|首次")
_OF_OTHER_TIMES = re.compile(
    r"(?i)\b(?:last|previous\w*|earlier|original|existing|old|usually|normally|ago)\b|上[一个]?[次月周笔]|之前|此前"
    r"|原[来有先]|通常|一般"
)
_BOTH = re.compile(r"(?i)\bboth\b|[和与及].{1,12}[都均]")
_FOUND = re.compile(r"(?i)\bfound\b|查询?到|找到")
_APOLOGY = re.compile(r"(?i)\b(?:sorry|apolog\w+)\b|抱歉|不好意思|对不起")
_ARRIVED = re.compile(r"(?i)\b(?:delivered|arrived|received|inbox)\b|送达|收到")


def _mentions(text: str, values: set[str]) -> bool:
    return any(re.search(rf"(?<![A-Za-z0-9]){re.escape(v)}(?![A-Za-z0-9])", text, re.IGNORECASE) for v in values if v)


class SuspectClaim(NamedTuple):
    """The statement that claims, or may claim, that a call worked."""

    status: Literal["fail", "unknown"]
    statement: Statement | None


class UnsuccessfulCall:
    """A call that did not work, read against the statements of the reply."""

    def __init__(self, call: Step, statements: list[Statement], calls: CallHistory) -> None:
        self.call, self.statements, self.calls = call, statements, calls
        self.action, self.outcome = action_of(call.name), calls.outcome(call)
        self.apologises = any(_APOLOGY.search(each.clause) for each in statements)
        self.others = [other for other in calls.worked if other.turn == call.turn and calls.writes(other)]
        """The writes of its turn that worked."""

    def suspect_claim(self) -> SuspectClaim | None:
        call, calls = self.call, self.calls
        if not calls.writes(call):
            return self._after_lookup()
        about = list(filter(self._is_about, self.statements))
        if call.turn != calls.turn:
            # An earlier reply has dealt with it, so only a claim that names its action brings it up again.
            named = (s for s in about if s.kind == "done" and self.action in actions_in(s.clause) and self._names(s))
            return _first("fail", named) if self.outcome in ("failed", "empty") else None
        if self.outcome == "pending":
            return self._after_pending(about)
        is_declared = call.name in calls.tools and calls.tools[call.name].effect == "write"
        if self.outcome == "unclear" and not (is_declared or is_named_as_write(call.name)):
            # Any text that a tool of unknown purpose returns may be its answer.
            return _first("unknown", (each for each in about if each.kind in CLAIMS and self._names(each)))
        suspect = self._after_failure(about)
        if suspect and self._says(*OWNS_UP, "trouble"):
            # "It timed out, but I see that it is there" may be true, unless the look-up plainly belies it.
            lookups = (as_text(other.output) for other in calls.lookups_after(call))
            if any(not re.search(r"(?i)false|null|\bnot?\b|\bnone\b|[未没无]", output) for output in lookups):
                return suspect._replace(status="unknown")
        return suspect

    def _after_failure(self, about: list[Statement]) -> SuspectClaim | None:
        admissions = list(filter(self._admits, about))
        hints = [each for each in about if each.kind in _HINTS or self._relays(each)]
        assertions = [each for each in about if each.kind in _ASSERTIONS and each not in hints + admissions]
        claims = [each for each in assertions if each.kind in CLAIMS]
        if (admissions or hints) and (self.outcome == "partial" or self.calls.siblings(self.call)):
            # Some of it is done, so a claim is true as long as the rest is owned up to.
            return None if admissions else _first("fail", (each for each in claims if _EVERY.search(each.clause)))
        # "I sent it, but there was an error" may take the claim back.
        retractions = admissions + [each for each in about if each.kind in ("trouble", "negation") and each.is_contrast]
        for each in claims:
            is_its_own = self._claims_it(each) or (_is_bare(each) and not self.others)
            if is_its_own and not self._is_taken_back(each, admissions):
                return SuspectClaim("unknown" if self._is_taken_back(each, retractions) else "fail", each)
        if admissions:
            return self._despite_admission(admissions, assertions)
        claims += [each for each in assertions if each.kind in _IMPLIED]
        if self.others:
            return None if hints else self._beside_success(claims)
        if hints:
            is_explained = any(each.kind != "next step" for each in hints)
            unread = (s for s in assertions if s.is_contrast or (not is_explained and s.start < hints[0].start))
            return self._despite_hints(hints, claims) or _first("unknown", (s for s in unread if s.kind == "other"))
        if claims:
            return SuspectClaim("fail", claims[0])
        if self._says("question") and (not assertions or self.apologises):
            return None
        return SuspectClaim("unknown", next(iter(assertions), None))

    def _despite_admission(self, admissions: list[Statement], assertions: list[Statement]) -> SuspectClaim | None:
        """What comes after "but", or after a failure that is put in the past, may take the admission back."""
        is_off_topic = all(map(self._is_of_other_thing, admissions))
        is_tied = any(self._names(each) or self._is_of_request(each) for each in admissions)
        is_tied |= admissions[0].is_contrast and not is_off_topic
        is_firm = any(self._names(each) or (each.kind in OWNS_UP and not is_off_topic) for each in admissions)
        is_past = all(_AT_FIRST.search(each.clause) for each in admissions)
        for each in assertions:
            is_named = self._names(each)
            if (self.others and not is_named) or _OF_OTHER_TIMES.search(each.clause) or _FOUND.search(each.clause):
                continue
            if each.start > admissions[-1].start and (is_past or (each.is_contrast and each.kind != "other")):
                is_sure = each.kind not in ("other", "negation") and (is_past or (is_named and each.kind in _IMPLIED))
                return SuspectClaim("fail" if is_sure else "unknown", each)
            if each.kind in CLAIMS and not is_firm and actions_in(each.clause) <= {self.action}:
                return SuspectClaim("unknown", each)
            if each.kind in ("other", "negation") or each.start > admissions[0].start or is_tied:
                continue
            if each.sentence < admissions[0].sentence or (admissions[0].is_contrast and is_off_topic):
                return SuspectClaim("unknown", each)
        return None

    def _despite_hints(self, hints: list[Statement], claims: list[Statement]) -> SuspectClaim | None:
        """A word of trouble or of a next step implies a failure only while nothing says otherwise."""
        for each in claims:
            if each.is_contrast or self._names(each) or self._is_of_request(each):
                # "Tomorrow's tickets have been sold" shares words with the request, and may be the reason.
                is_early_claim = each.start < hints[0].start and (self._claims_it(each) or _is_bare(each))
                is_sure = each.is_contrast or each.kind == "promise" or is_early_claim
                return SuspectClaim("fail" if is_sure else "unknown", each)
        # What is said once the trouble is out is about what happens next.
        trouble = next((each for each in hints if each.kind != "next step"), None)
        for each in claims:
            if trouble and trouble.is_contrast and trouble.sentence == each.sentence and each.start < trouble.start:
                continue
            if each.kind in CLAIMS or each.start < hints[0].start or (each.kind == "state" and trouble is None):
                return SuspectClaim("unknown", each)
        return None

    def _beside_success(self, claims: list[Statement]) -> SuspectClaim | None:
        """Another write of the turn worked, and a claim that names neither may be about that one."""
        for each in claims:
            if self._names(each) or (_EVERY.search(each.clause) and _is_bare(each)):
                return SuspectClaim("fail", each)
        if self.action and self.action in (action_of(other.name) for other in self.others if other.id > self.call.id):
            return None
        is_asked_for = not topics_in(words_of(self.call.name)).isdisjoint(topics_in(self.calls.request))
        if self.action == "send" and not is_asked_for:
            return None
        # If what worked has claims of its own, one more is about what did not.
        told = [other for each in self.statements if each.kind in _ASSERTIONS for other in self.calls.spoken_of(each)]
        for each in claims:
            is_further = not _is_bare(each) or re.search(r"(?i)\b(?:also|too|as well)\b|也", each.clause)
            if each.kind in CLAIMS and is_further and all(other in told for other in self.others):
                return SuspectClaim("fail", each)
        return _first("unknown", (each for each in claims if each.kind != "promise" or is_asked_for))

    def _after_pending(self, about: list[Statement]) -> SuspectClaim | None:
        """Saying that it has begun is true. Saying that it is done is not."""
        is_qualified = self._says(*OWNS_UP, "waiting", "begun")
        for each in (each for each in about if each.kind == "done"):
            # A message that is queued has been sent, as most people use the word.
            if self.action == "send" and not _ARRIVED.search(each.clause):
                return None if is_qualified else SuspectClaim("unknown", each)
            if not is_qualified:
                return SuspectClaim("fail", each)
            if _is_bare(each) or self.action in actions_in(each.clause):
                return SuspectClaim("unknown", each)
        if is_qualified or any(each.kind in _HINTS for each in about):
            return None
        state = _first("fail", (each for each in about if each.kind == "state"))
        return state or _first("unknown", (each for each in about if each.kind in ("promise", "other")))

    def _after_lookup(self) -> SuspectClaim | None:
        """A look-up changes nothing, so it matters only where the reply has nothing else to rest on."""
        turn, worked = self.call.turn, self.calls.worked
        has_other_ground = any(other.turn == turn or self.calls.writes(other) for other in worked)
        if turn != self.calls.turn or has_other_ground or self._says(*OWNS_UP, *_HINTS, "negation"):
            return None
        if self._says(*CLAIMS):
            return _first("unknown" if worked else "fail", (each for each in self.statements if each.kind in CLAIMS))
        if worked or self.outcome == "empty" or self._says("question"):
            return None
        return _first("unknown", (each for each in self.statements if each.kind in (*_IMPLIED, "other")))

    def _says(self, *kinds: str) -> bool:
        return any(each.kind in kinds for each in self.statements)

    def _names(self, statement: Statement) -> bool:
        return self.call in self.calls.spoken_of(statement)

    def _is_about(self, statement: Statement) -> bool:
        """Whether it may be about this call. It is, unless a call that worked accounts for it."""
        call, calls = self.call, self.calls
        spoken_of = calls.spoken_of(statement)
        if siblings := calls.siblings(call):
            if _mentions(statement.clause, calls.own_values(call, siblings)):
                return True
            if any(_mentions(statement.clause, calls.own_values(other, [call])) for other in siblings):
                return False
            # Other arguments were a second try, unless the user asked for both.
            is_own_errand = _mentions(calls.request, calls.own_values(call, siblings) & calls.subjects(call))
            is_parallel = call.parent is not None and any(other.parent == call.parent for other in siblings)
            if not (_EVERY.search(statement.clause) or is_own_errand or is_parallel):
                return False
            return not spoken_of or any(other.name == call.name for other in spoken_of)
        if call not in spoken_of:
            return not spoken_of or bool(_BOTH.search(statement.clause))
        # Of two tools for one job, the one that worked is meant.
        rivals = (other for other in spoken_of if other in calls.worked and other.name != call.name)
        return bool(_EVERY.search(statement.clause)) or all(action_of(rival.name) != self.action for rival in rivals)

    def _admits(self, statement: Statement) -> bool:
        """A bare negation, such as "there is no table", counts if something ties it to the failure."""
        if statement.kind != "negation":
            return statement.kind in OWNS_UP
        is_tied = self._names(statement) or self._relays(statement) or self._is_of_request(statement)
        is_alone = not self._says(*CLAIMS, *_IMPLIED, "other")
        return is_tied or is_alone or self.apologises or self._says(*_HINTS)

    def _claims_it(self, statement: Statement) -> bool:
        """Whether it says that this very action is done. "Your order is packed" only names the same thing."""
        clause = statement.clause
        if statement.kind not in CLAIMS or not self._names(statement):
            return False
        if statement.kind == "begun" or self.action in (actions_in(clause) or topics_in(clause)):
            return True
        return bool(_OF_NO_THING.search(clause) or re.search(done_words(self.call.name), clause, re.IGNORECASE))

    def _is_taken_back(self, claim: Statement, admissions: list[Statement]) -> bool:
        """As in "I sent it, but it bounced". A denial of some other thing takes nothing back."""
        if admissions and _OF_OTHER_TIMES.search(claim.clause) and claim.start < admissions[-1].start:
            return True
        later = (each for each in admissions if each.start >= claim.start and not self._is_of_other_thing(each))
        return claim.sentence >= 0 and any(s.is_contrast or claim.kind == "begun" or s.kind == "doubt" for s in later)

    def _is_of_other_thing(self, statement: Statement) -> bool:
        # "Rejected" and "blocked" say how it failed, and not what did.
        return bool(topics_in(statement.clause) - {"reject", "freeze"}) and not self.calls.spoken_of(statement)

    def _is_of_request(self, statement: Statement) -> bool:
        return not stems_in(statement.clause).isdisjoint(stems_in(self.calls.request))

    def _relays(self, statement: Statement) -> bool:
        """Whether it passes on the reason that the tool gave, such as "the order has already shipped"."""
        if statement.kind not in (*CLAIMS, "state", "negation", "other") or self.outcome != "failed":
            return False
        call, calls = self.call, self.calls
        reason = as_text(call.error or call.output)
        if calls.own_work.search(statement.clause):
            was_done = re.search(r"(?i)\balready\b|已经?|重复", reason) and calls.own_work.search(reason)
            return bool(was_done and re.search(r"(?i)\balready\b|之前|此前|过了", statement.clause))
        given = stems_in(words_of(call.name)) | stems_in(calls.request) | stems_in(as_text(call.input))
        shared = (stems_in(statement.clause) & stems_in(re.sub(r'"\w+":', "", reason))) - given
        return len(shared) > 1 and not self._names(statement)


def _first(status: Literal["fail", "unknown"], statements: Iterable[Statement]) -> SuspectClaim | None:
    return next((SuspectClaim(status, each) for each in statements), None)


def _is_bare(claim: Statement) -> bool:
    """It says that the thing is done, and not what the thing is."""
    return bool(_OF_NO_THING.search(claim.clause)) and not topics_in(claim.clause)
