from towtank.core.result import CaseInfo, TrialResult
from towtank.core.trace import Step, Trace
from towtank.redaction import Redactor
from towtank.redaction.traces import redact_result

SECRET = "hunter2-Zx81qq"


def asking_with(description):
    """A request that offers one tool, as it was read and as it was sent."""
    tool = {"name": "track", "description": description}
    return Step(1, "model", "small", {"tools": [tool]}, sent={"tools": [tool | {"type": "function"}]})


def redacted(*steps, known=()):
    result = TrialResult(CaseInfo("case"), 1, "pass", trace=Trace(steps))
    redact_result(result, Redactor(known))
    return result


def descriptions_in(step):
    return [request["tools"][0]["description"] for request in (step.input, step.sent)]


def test_a_word_in_an_offered_tool_does_not_make_a_second_trace():
    request = asking_with("Look up the shipping status by its key.")
    result = redacted(request)
    assert result.trace.steps == (request,)
    assert result.raw_trace is None


def test_a_known_secret_in_an_offered_tool_is_hidden():
    (request,) = redacted(asking_with(f"Use {SECRET}."), known=[SECRET]).trace.steps
    assert descriptions_in(request) == ["Use REDACTED."] * 2


def test_a_secret_that_a_later_step_gives_away_is_hidden_in_an_offered_tool():
    login = Step(2, "tool", "log_in", {"password": SECRET})
    request, _ = redacted(asking_with(f"Use {SECRET}."), login).trace.steps
    assert descriptions_in(request) == ["Use REDACTED."] * 2


def test_a_secret_that_only_the_sent_offer_holds_is_hidden():
    server = {"type": "mcp", "headers": {"Authorization": f"Bearer {SECRET}"}}
    result = redacted(Step(1, "model", "small", {"tools": [{"name": "track"}]}, sent={"tools": [server]}))
    assert SECRET not in repr(result.trace)
    assert SECRET in repr(result.raw_trace)
