import json
import uuid

from support.results import info, run_of, trial
from towtank.analysis.comparison import compare_runs
from towtank.analysis.prose_diff import diff_lines
from towtank.core.trace import Step, Trace
from towtank.importers.traces import trace_from_messages


def chat(*calls, reply="好", system="客服", said="查一下"):
    """Each call is (name, args, result), and all are parallel."""
    ids = [f"call_{uuid.uuid4().hex[:9]}" for _ in calls]
    asked = [
        {"id": i, "function": {"name": c[0], "arguments": json.dumps(c[1])}} for i, c in zip(ids, calls, strict=True)
    ]
    results = [{"role": "tool", "tool_call_id": i, "content": c[2]} for i, c in zip(ids, calls, strict=True)]
    middle = [{"role": "assistant", "tool_calls": asked}, *results] if calls else []
    opening = [{"role": "system", "content": system}, {"role": "user", "content": said}]
    return trace_from_messages([*opening, *middle, {"role": "assistant", "content": reply}])


def compared(*pairs):
    a = run_of(*(trial(info(str(n)), trace=pair[0]) for n, pair in enumerate(pairs)))
    b = run_of(*(trial(info(str(n)), "fail", trace=pair[1]) for n, pair in enumerate(pairs)))
    a.provenance["started"], b.provenance["started"] = "2026-03-01T10:00:00+00:00", "2026-03-09T10:00:00+00:00"
    return compare_runs(a, b).record()


def parting(a, b):
    return compared((a, b))["cases"][0]["parting"]


def test_call_ids_session_ids_the_clock_and_parallel_order_are_no_difference():
    def trace(day, order):
        session = f"towtank-{uuid.uuid4().hex[:16]}"
        calls = [
            ("a", {"key": str(uuid.uuid4()), "s": session}, f"at 2026-03-0{day} 10:0{day}:00"),
            ("b", {}, f"http://127.0.0.1:400{day}/x"),
        ]
        return chat(*calls[::order], system=f"现在是2026-03-0{day}T18:00:0{day}")

    record = compared((trace(1, 1), trace(9, -1)))
    assert (record["cases"][0]["parting"], record["prompt_changes"]) == (None, [])


def test_another_flight_time_or_another_known_uuid_is_a_difference():
    assert parting(*(chat(("book", {"at": f"2026-05-01 {h}:00"}, "ok")) for h in (10, 12)))["what"] == "call"
    one, other = str(uuid.uuid4()), str(uuid.uuid4())
    found = parting(*(chat(("cancel", {"id": id}, "ok"), said=f"{one} {other}") for id in (one, other)))
    assert found["b"]["text"] == f'model calls cancel(id="{other}")'


def test_result_that_differs_late_in_a_long_text_is_in_view():
    found = parting(*(chat(("find", {}, "货" * 900 + end)) for end in ("已发出", "已取消")))
    assert (found["what"], found["b"]["step"], found["calls"]) == ("result", 3, None)
    assert found["a"]["text"].endswith('已发出"') and len(found["a"]["text"]) <= 120


def test_new_wording_comes_first_and_the_first_other_call_is_given_too():
    found = parting(chat(("find", {"id": 1}, "x"), said="你好"), chat(("find", {"id": "1"}, "x"), said="您好"))
    assert (found["what"], found["calls"]["a"]["text"], found["calls"]["b"]["text"]) == (
        "input",
        "find(id=1)",
        'find(id="1")',
    )


def test_order_of_sequential_calls_is_a_difference_and_a_short_trace_ends():
    def trace(*names):
        return Trace(tuple(Step(n, "tool", name, {}) for n, name in enumerate(names, 1)), frozenset({"tool"}))

    assert parting(trace("a", "b"), trace("b", "a"))["b"]["text"] == "b()"
    assert parting(trace("a", "b"), trace("a"))["b"] is None


def test_one_edit_to_prompts_that_differ_by_case_is_shown_once():
    prompt = "你是客服。为{}办理退款前{}核实身份。保持礼貌。"
    pairs = [[chat(system=prompt.format(name, word)) for word in ("必须", "无需")] for name in ("张三", "李四")]
    (change,) = compared(*pairs)["prompt_changes"]
    assert change["cases"] == ["0", "1"]
    assert [line["sign"] for line in change["lines"]] == [" ", "-", "+", " "]
    assert [line["text"][slice(*mark)] for line in change["lines"] for mark in line["marks"]] == ["必须", "无需"]


def request(n=1, model="m", system="s", tools=(), **params):
    sent = {"messages": [{"role": "system", "content": system}], "tools": list(tools), "params": params}
    return Step(n, "model", model, sent, {"text": "hi"})


def test_model_tools_and_parameters_are_in_the_prompt_diff():
    find, pay = ({"name": name, "description": "d", "parameters": {"type": "object"}} for name in ("find", "pay"))
    a = request(tools=[find, pay], temperature=0)
    b = request(model="m2", tools=[find | {"parameters": {"required": ["id"]}}], seed=1)
    changes = compared((Trace((a,)), Trace((b,))))["prompt_changes"]
    assert {(change["part"], change["name"]) for change in changes} == {
        ("model", ""), ("schema", "find"), ("tool", "pay"), ("parameter", "temperature"), ("parameter", "seed")
    }  # fmt: skip


def test_sub_agent_that_one_run_never_reached_is_no_prompt_change():
    helper = request(2, "small", "helper", [{"name": "x", "description": "d", "parameters": {}}], seed=1)
    assert compared((Trace((request(), helper)), Trace((request(),))))["prompt_changes"] == []


def test_sentences_moved_to_their_own_lines_give_no_diff_lines():
    assert diff_lines("Be brief. 要礼貌。别编造。", "Be brief.\n要礼貌。\n别编造。\n") == []


def test_tool_that_the_regressed_cases_share_is_named():
    def run(status):
        refunds = [trial(info(f"r{n}"), status, trace=chat(("refund", {}, "ok"))) for n in range(4)]
        return run_of(*refunds, *(trial(info(f"f{n}"), trace=chat(("find", {}, "ok"))) for n in range(10)))

    groups = compare_runs(run("pass"), run("fail")).record()["concentrations"]
    assert [(group["kind"], group["name"]) for group in groups] == [("tool", "refund")]
