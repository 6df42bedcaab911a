"""The job that drafts a case from a trace."""

import asyncio
import re
from typing import Any

from towtank.commands.calls import calls_of
from towtank.commands.drafting.case import CaseDraft, finished_part
from towtank.commands.drafting.proposals import Proposal, propose
from towtank.commands.emit import redaction_of_cases, unused_name
from towtank.commands.logs.cases import with_whole_characters
from towtank.commands.warm.child import Channel
from towtank.core.suite import Case
from towtank.core.trace import Trace
from towtank.report.html.data import said, worded
from towtank.store.records import trace_record
from towtank.suite.cases import assign_ids
from towtank.suite.loader import load_suite
from towtank.workbench.editor.edits import find_case, redactor_of
from towtank.workbench.project import Project


def draft_case(channel: Channel, project: Project, file: str, trace: Trace, source: str, is_logged: bool) -> Any:
    """The page's `Drafted`. `source` is the id of the case that the trace began from, if any."""
    suite, trace = load_suite(project.path(file)), finished_part(trace)
    original = find_case(suite, source)
    is_logged = is_logged or bool(original and original.logged_traces)
    draft = CaseDraft(trace, suite, original, is_logged=is_logged)
    proposals = asyncio.run(propose(draft, suite))
    case, checks = with_whole_characters([draft.written(), [proposal.check for proposal in proposals]])
    with redactor_of(suite) as redactor:
        # Together, so that a person's name or number gets the same stand-in in the case and in its checks.
        redact = redaction_of_cases(suite, redactor) if is_logged or _may_be_real(trace) else redactor.redact
        [[case, checks]] = redact([[case, checks]])
        listed = [
            _proposal_data(proposal, check, said(redactor.sentence(proposal.verdict.sentence)))
            for proposal, check in zip(proposals, checks, strict=True)
            if proposal.verdict
        ]
    return {
        "value": {"id": unused_name(_stem(case), {each.id for each in suite.cases})} | case,
        "proposals": listed,
        "steps": trace_record(worded(trace))["steps"],
    }


def _may_be_real(trace: Trace) -> bool:
    """Whether it may hold real people's data. A fork may replay a log."""
    return any(call.served_by in ("live", "replay") or call.fact("given") == "replay" for call in calls_of(trace))


def _proposal_data(proposal: Proposal, check: Any, reason: Any) -> dict[str, Any]:
    facts = {"kind": proposal.kind, "turn": proposal.turn, "about": proposal.about, "ticked": proposal.is_ticked}
    return facts | {"check": check, "reason": reason, "step": proposal.verdict and proposal.verdict.step}


def _stem(case: dict[str, Any]) -> str:
    """The id that the last message alone would give, without the digest that a long one gets."""
    named = Case(input=case["input"] if "input" in case else case["turns"][-1]["say"])
    assign_ids([named])
    return re.sub(r"-[0-9a-f]{8}$", "", named.id)
