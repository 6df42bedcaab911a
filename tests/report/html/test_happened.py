"""The line that a list shows for a failure."""

from support.made_runs import trial
from towtank.core.sentences import lines, msg
from towtank.core.verdict import Verdict
from towtank.report.html.happened import what_happened


def test_line_that_ends_in_a_colon_leads_on_to_the_next():
    reason = lines(msg("wants_sent", "sent {keys}", keys="{}"), "request 2:", "no order", "第三次请求：", "没有订单")
    failed = trial("forgets", checks=[Verdict("fail", reason, check="sent")])
    assert what_happened(failed, failed.trace) == "request 2: no order; 第三次请求：没有订单"
