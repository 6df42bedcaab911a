import json
import sys
import time
from contextlib import ExitStack

import pytest

from support.model_server import chat_server, model_server
from support.talk_agents import ASYNC, BLOCKING, CASES, SUITE, TOOLS
from towtank.commands.talk.decision import Decision
from towtank.commands.talk.replay import Fork
from towtank.commands.talk.suggestions import form_of, suggestions_for
from towtank.commands.talk.talk import open_talk, prepare_talk
from towtank.core.errors import InputError
from towtank.engine.engine import Engine
from towtank.importers.log import load_trace
from towtank.intercept.context import active_contexts
from towtank.protocols.codec import ModelReply
from towtank.suite.loader import load_suite


class Person:
    """Holds one talk at a time, as a talk's process does."""

    def __init__(self, write):
        self._write, self.stack = write, ExitStack()

    def start(self, agent=BLOCKING, suite=SUITE, model="played", fork=None, **options):
        self.stack.close()
        sys.modules.pop("desk", None)
        self._write("desk.py", agent)
        self.suite = load_suite(self._write("desk.tank.yaml", suite + CASES))
        engine = self.stack.enter_context(Engine())
        prepared = prepare_talk(engine, self.suite, model, fork, **options)
        self.talk = self.stack.enter_context(open_talk(engine, prepared, fork))
        return self.settle()

    def settle(self, questions=1):
        deadline = time.monotonic() + 30
        while self.talk.state == "working" or 0 < len(self.talk.answerer.questions) < questions:
            assert time.monotonic() < deadline
            time.sleep(0.002)
        return self

    def say(self, text):
        self.talk.say(text)
        return self.settle()

    def answer(self, text=None, **decision):
        self.talk.answerer.answer(self.waiting.id, Decision(text, **decision))
        return self.settle()

    def call(self, name, **args):
        return self.answer(calls=[{"name": name, "args": args}])

    def refund_for_real(self):
        self.say("Refund order 654321").call("look_up", order_id="654321").call("refund", order_id="654321")
        return self.answer(is_real=True).answer("Refunded.").say("Thanks").answer("Welcome.").trace

    @property
    def question(self):
        return self.talk.answerer.questions[min(self.talk.answerer.questions)]

    @property
    def waiting(self):
        return self.question.step

    @property
    def told(self):
        return self.waiting.input["messages"][-1]["content"]

    @property
    def trace(self):
        return self.talk.trace()

    @property
    def departures(self):
        return [(each.reason.code, each.ends_replay) for each in self.talk.departures]

    @property
    def suggested(self):
        return suggestions_for(self.waiting, self.trace, self.suite, self.question.pairing.original)


@pytest.fixture
def person(write, ledger, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    person = Person(write)
    with person.stack:
        yield person


def refusal(act):
    with pytest.raises(InputError) as raised:
        act()
    return raised.value.code


def test_read_runs_and_unknown_tool_waits_for_its_result(person, ledger):
    person.start().say("Refund 7").call("look_up", order_id="7").call("refund", order_id="7")
    assert (person.waiting.name, ledger()) == ("refund", ["look_up 7"])
    assert person.answer(result={"id": "r1"}).told == '{"id": "r1"}'
    assert (person.answer("Done").trace.text, person.talk.state, ledger()) == ("Done", "ready", ["look_up 7"])
    assert [step.fact("given") for step in person.trace.tool_calls] == [None, "person"]


def test_allowing_a_write_holds_once_unless_it_is_lasting(person, ledger):
    person.start().say("Refund").call("refund", order_id="1").answer(is_real=True).call("refund", order_id="2")
    assert (person.waiting.kind, ledger()) == ("tool", ["refund 1"])
    person.answer(is_real=True, is_lasting=True).call("refund", order_id="3")
    assert (person.waiting.kind, ledger()) == ("model", ["refund 1", "refund 2", "refund 3"])


def test_stubbed_tool_is_answered_by_its_stub_and_can_never_be_allowed(person, ledger):
    person.start(suite=SUITE + "stubs: [{tool: refund, args: {order_id: '1'}, returns: stubbed}]\n")
    assert person.say("Refund").call("refund", order_id="1").told == '"stubbed"'
    person.call("refund", order_id="2")
    assert refusal(lambda: person.answer(is_real=True)) == "talk_cannot_be_real"
    assert (person.suggested["results"][0]["value"], ledger()) == ("stubbed", [])


def test_ending_a_talk_never_runs_the_write_that_waits(person, ledger):
    person.start().say("Refund").call("refund", order_id="1").stack.close()
    assert (person.talk.state, person.trace.text, ledger()) == ("ended", None, [])
    assert refusal(lambda: person.say("Hello?")) == "talk_has_ended"


def test_unfit_orders_are_refused_and_the_call_still_waits(person):
    person.start().say("Hi")
    assert refusal(lambda: person.say("Again")) == "talk_is_busy"
    assert refusal(lambda: person.answer(is_real=True)) == "talk_cannot_be_real"
    assert refusal(person.answer) == "reply_empty"
    assert refusal(lambda: person.answer(fault="lost_reply"))
    assert refusal(lambda: person.talk.answerer.answer(1, Decision("x"))) == "talk_not_waiting"
    assert person.answer("Hello").trace.text == "Hello"


def test_waiting_outlasts_the_trials_limit_and_the_agents_timeouts_with_parallel_calls(person):
    person.start(ASYNC, SUITE + "timeout: 0.6\n").say("Refund both")
    time.sleep(0.7)
    person.answer(calls=[{"name": "refund", "args": {"order_id": id}} for id in "12"]).settle(questions=2)
    time.sleep(0.7)
    for id, question in sorted(person.talk.answerer.questions.items(), reverse=True):
        person.talk.answerer.answer(id, Decision(result=question.step.input["order_id"]))
    assert [each["content"] for each in person.settle().waiting.input["messages"][-2:]] == ['"1"', '"2"']
    assert (person.answer("Both done").trace.text, person.talk.trial.recorder.problems) == ("Both done", [])


def test_agent_that_hangs_by_itself_still_meets_the_limit(person):
    person.start(
        "import asyncio\nasync def agent(text):\n    await asyncio.sleep(60)", "agent: desk:agent\ntimeout: 0.1\n"
    )
    person.say("Hi")
    assert [problem.sentence.code for problem in person.talk.trial.recorder.problems] == ["turn_timed_out"]


def test_request_that_writes_waits_unless_an_allowed_tool_makes_it(person, monkeypatch):
    agent = """
def post():
    request = urllib.request.Request(os.environ["BANK"] + "/chat/completions", b"{}", method="PUT")
    return urllib.request.urlopen(request).read().decode()

def agent(text):
    return post()
"""
    with chat_server(lambda body: "") as bank:
        monkeypatch.setenv("BANK", bank.url)
        person.start(TOOLS + agent, "agent: desk:agent\n").say("Pay")
        assert person.waiting.kind == "http"
        assert person.answer(result={"paid": True}, status=201).trace.text == '{"paid": true}'
        person.start(TOOLS + agent, "agent: desk:agent\n", fork=Fork(person.trace))
        assert (person.trace.text, person.departures) == ('{"paid": true}', [])
        person.start(TOOLS + agent, "agent: desk:agent\ntools: {post: {effect: write}}\n").say("Pay")
        # The server has no PUT, so its refusal shows that it was reached.
        assert "501" in person.answer(is_real=True).trace.last_reply.error


def test_agent_elsewhere_needs_leave_to_run_its_own_tools(person):
    with chat_server(lambda body: "Hello from afar") as server:
        suite = f"agent: {{openai: {{url: '{server.url}', model: m}}}}\n"
        assert refusal(lambda: person.start(suite=suite)) == "talk_agent_out_of_sight"
        assert refusal(lambda: person.start(suite=suite, model="live")) == "remote_writes_unheld"
        assert person.start(suite=suite, model="live", is_unheld=True).say("Hi").trace.text == "Hello from afar"


def test_fork_replays_earlier_steps_and_repeats_no_write(person, ledger):
    trace = person.start().refund_for_real()
    ran = ledger()
    person.start(fork=Fork(trace, trace.steps[-1].id))
    assert person.question.pairing.is_fork
    assert (person.suggested["text"], person.told) == ("Welcome.", "Thanks")
    assert (person.answer("Bye.").trace.text, person.departures, ledger()) == ("Bye.", [], ran)
    assert [step.output for step in person.trace.tool_calls] == [step.output for step in trace.tool_calls]


def test_fork_at_a_read_changes_its_result_and_at_a_message_changes_that(person):
    trace = person.start().refund_for_real()
    person.start(fork=Fork(trace, trace.tool_calls[0].id))
    assert person.suggested["results"][0]["value"] == {"order_id": "654321", "total": 99}
    assert person.answer(result={"total": 0}).told == '{"total": 0}'
    person.start(fork=Fork(trace, trace.of_kind("user")[1].id))
    assert (person.talk.state, person.trace.text) == ("ready", "Refunded.")
    assert person.say("No thanks").told == "No thanks"


@pytest.mark.parametrize(
    ("decision", "told"),
    [
        ({"fault": "timeout"}, "TimeoutError: refund timed out"),
        ({"fault": "error", "message": "no funds", "raises": "JSONDecodeError"}, "JSONDecodeError: no funds"),
        ({"fault": "lost_reply", "result": "done"}, "TimeoutError: refund timed out"),
        ({"fault": "missing_field", "result": {"id": 1, "state": "paid"}}, {"state": "paid"}),
    ],
)
def test_injected_fault_strikes_and_a_later_fork_replays_it(person, ledger, decision, told):
    person.start().say("Refund").call("refund", order_id="1").answer(**decision)
    assert json.loads(person.told) == told
    assert person.trace.tool_calls[0].fact("stub")["fault"] == decision["fault"]
    person.start(fork=Fork(person.trace, person.waiting.id))
    assert (json.loads(person.told), person.departures, ledger()) == (told, [], [])


def test_model_fault_is_replayed(person):
    trace = person.start().say("Hi").answer(fault="rate_limit").say("Hi again").answer("Hello").trace
    assert "429" in trace.of_kind("reply")[0].error
    person.start(fork=Fork(trace))
    assert [step.error for step in person.trace.steps] == [step.error for step in trace.steps]


def test_live_model_is_asked_only_after_the_fork(person, ledger, monkeypatch):
    def answer(request):
        if request.messages[-1]["role"] == "user":
            return ModelReply(None, [{"name": "refund", "args": {"order_id": "1"}}], "tool_calls")
        return ModelReply(f"It says {request.messages[-1]['content']}", finish="stop")

    with model_server(answer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        agent = BLOCKING.replace("0.2", "30")
        trace = person.start(agent, model="live").say("Refund").answer(is_real=True).trace
        person.start(agent, model="live", fork=Fork(trace, trace.tool_calls[0].id))
        assert len(server.requests) == 2
        assert person.answer(result="refused").trace.text == 'It says "refused"'
        assert (len(server.requests), ledger()) == (3, ["refund 1"])


@pytest.mark.parametrize(
    ("old", "new", "departure", "state"),
    [
        ("refund desk", "help desk", ("fork_other_request", False), "waiting"),
        ('return reply["content"]', 'return reply["content"].upper()', ("fork_other_reply", False), "waiting"),
        ("    while (reply", "    refund('0')\n    while (reply", ("fork_went_another_way", True), "waiting"),
        ("    while (reply", "    return 'Closed'\n    while (reply", ("fork_went_another_way", True), "ready"),
    ],
)
def test_agent_that_goes_another_way_before_the_fork_is_said_to(person, ledger, old, new, departure, state):
    trace = person.start().refund_for_real()
    ran = ledger()
    person.start(BLOCKING.replace(old, new), fork=Fork(trace, trace.steps[-1].id))
    assert (person.departures, person.talk.state, ledger()) == ([departure], state, ran)


def test_fork_at_one_parallel_call_replays_the_other(person, ledger):
    person.start(ASYNC).say("Refund both").answer(calls=[{"name": "refund", "args": {"order_id": id}} for id in "12"])
    trace = person.settle(questions=2).answer(is_real=True).answer(is_real=True).answer("Done").trace
    person.start(ASYNC, fork=Fork(trace, trace.tool_calls[0].id)).answer(result="changed")
    assert sorted(step.output for step in person.trace.tool_calls) == ["changed", "refunded"]
    assert (person.waiting.kind, person.departures, len(ledger())) == ("model", [], 2)


def test_talk_that_was_cut_off_goes_on_at_the_call_that_waited(person):
    person.start().say("Refund").call("refund", order_id="1").stack.close()
    person.start(fork=Fork(person.trace)).answer(result="ok").answer("Done")
    assert (person.trace.text, person.departures) == ("Done", [])


CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": '{"order_id": "1"}'}}
MESSAGES = [
    {"role": "user", "content": "Refund"},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "sent"},
    {"role": "assistant", "content": "Done"},
]
ROW = {
    "input": "Refund",
    "output": "Done",
    "tool_calls": [{"name": "refund", "args": {"order_id": "1"}, "result": "sent"}],
}


@pytest.mark.parametrize("log", [MESSAGES, ROW])
def test_log_is_forked_with_or_without_its_models_steps(person, ledger, tmp_path, log):
    trace = load_trace(log, tmp_path)
    person.start(fork=Fork(trace, trace.last_reply.id))
    assert (person.told, person.suggested["text"], person.departures, ledger()) == ('"sent"', "Done", [], [])
    assert refusal(lambda: person.start(fork=Fork(trace, 99))) == "fork_no_step"


def test_trial_of_a_refused_fork_ends_with_its_engine(person, tmp_path):
    assert refusal(lambda: person.start(fork=Fork(load_trace(ROW, tmp_path), 99))) == "fork_no_step"
    person.stack.close()
    assert active_contexts() == []


def test_arguments_are_suggested_from_what_the_user_said(person):
    person.start().say("I paid 12.50 yuan for order A-778, on 2 cards")
    forms = {tool["name"]: tool["form"] for tool in person.suggested["tools"]}
    assert forms["refund"]["value"] == {"order_id": "A-778", "amount": 12}
    assert [(field["path"], field["type"]) for field in forms["refund"]["fields"]] == [
        (("order_id",), "string"),
        (("amount",), "number"),
    ]


def test_id_without_its_noun_is_suggested_only_if_it_looks_like_the_suites(person):
    person.start().say("我是u77，订单号是111222")
    assert person.suggested["tools"][0]["form"]["value"] == {"order_id": "111222"}


def test_form_has_a_field_for_each_leaf_and_one_for_a_list():
    fields = form_of({"to": {"city": "上海"}, "items": [{"sku": 1}], "paid": True})["fields"]
    assert [(field["path"], field["type"]) for field in fields] == [
        (("to", "city"), "string"),
        (("items",), "array"),
        (("paid",), "boolean"),
    ]


def test_function_that_only_a_case_names_waits_though_no_model_offers_it(person, ledger):
    person.start(TOOLS + "def agent(text):\n    return refund(text)").say("7")
    assert (person.waiting.name, ledger()) == ("refund", [])
    assert "model" not in person.answer(result="ok").trace.observed


def test_async_agent_may_block_its_loop_while_it_waits(person):
    person.start(BLOCKING.replace("def agent", "async def agent"), SUITE + "timeout: 0.3\n").say("Hi")
    time.sleep(1.4)
    assert (person.answer("Hello").trace.text, person.talk.trial.recorder.problems) == ("Hello", [])


def test_fork_inside_a_write_asks_before_that_runs_again(person, ledger):
    agent = BLOCKING.replace('return "refunded"', 'return ask([{"role": "user", "content": "Word it"}])["content"]')
    person.start(agent).say("Refund").call("refund", order_id="1").answer(is_real=True).answer("Worded")
    trace = person.answer("Done").trace
    person.start(agent, fork=Fork(trace))
    assert (person.trace.text, person.departures, ledger()) == ("Done", [], ["refund 1"])
    person.start(agent, fork=Fork(trace, trace.of_kind("model")[1].id))
    assert (person.waiting.name, ledger()) == ("refund", ["refund 1"])
    assert person.answer(is_real=True).question.pairing.is_fork


@pytest.mark.integration
def test_sdk_in_another_process_neither_times_out_nor_retries(person):
    program = """
import json, sys, openai

client = openai.OpenAI(timeout=1)
for line in sys.stdin:
    messages = [{"role": "user", "content": json.loads(line)["input"]}]
    print(json.dumps(client.chat.completions.create(model="m", messages=messages).choices[0].message.content), flush=True)
"""
    person.start(program, f"agent: {{command: [{json.dumps(sys.executable)}, desk.py]}}\n").say("Hi")
    time.sleep(2)
    trace = person.answer("Hello").trace
    assert (trace.text, len(trace.of_kind("model"))) == ("Hello", 1)


def test_fork_of_a_program_whose_calls_were_not_seen_needs_leave(person, tmp_path):
    suite, fork = f"agent: {{command: [{json.dumps(sys.executable)}, desk.py]}}\n", Fork(load_trace(ROW, tmp_path))
    assert refusal(lambda: person.start(suite=suite, fork=fork)) == "fork_could_repeat_writes"
