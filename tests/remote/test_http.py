from aiohttp import web
from support.suites import reasons, run_case


def test_default_request_carries_the_input_and_one_session_id(serve):
    seen = []

    async def agent(request):
        seen.append(await request.json())
        return web.json_response(
            {"reply": "已发货", "tool_calls": [{"name": "track", "args": {"id": 1}}], "route": "物流"}
        )

    expect = [{"equals": "已发货"}, {"called": {"tool": "track", "args": {"id": 1}}}]
    trial = run_case({"http": {"url": serve(agent)}}, {"turns": ["你好", "到哪了"], "expect": expect})
    assert trial["status"] == "pass", reasons(trial)
    assert seen == [{"input": text, "session_id": seen[0]["session_id"]} for text in ("你好", "到哪了")]
