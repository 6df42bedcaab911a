"""Nothing is scripted or stubbed. In a replay, the recording answers for the model and for the tools."""

from towtank import called, number


def test_lost_order_is_refunded(tank):
    turn = tank.open("helpdesk.loop:agent").say("Order 1001 never came. Please refund it.")
    turn.expect(called("refund", args={"order_id": "1001"}, times=1), number(59.9))
