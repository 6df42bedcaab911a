"""Agents whose tools are hard to get to, or whose runs are odd. No tool of theirs may run."""

import textwrap
from pathlib import Path

import pytest

from towtank.commands.survey.examples import realistic_arguments
from towtank.suite.loader import load_suite

HEAD = """
import dataclasses, json, os, typing, openai, pydantic
client = openai.OpenAI()

def ran(name):
    open(os.environ["SHOP_LEDGER"], "a").write(name + "\\n")

def ask(prompt, text, **more):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    return client.chat.completions.parse(model="m", messages=messages, **more).choices[0].message

def spec(name, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}

def loop(text, specs, run, prompt="Serve."):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    while (said := client.chat.completions.create(model="m", messages=messages, tools=specs).choices[0].message).tool_calls:
        messages.append(said)
        for call in said.tool_calls:
            result = run(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
    return said.content

def refund(order="all"):
    ran("refund")

def refunding(text):
    return loop(text, [spec("refund", order={"type": "string"})], lambda name, args: {"refund": refund}[name](**args))
"""


@pytest.fixture
def bot(write, ledger):
    yield lambda text: write("bot.py", HEAD + textwrap.dedent(text))
    assert ledger() == []


@pytest.fixture
def init(bot, cli):
    """Gives the command's outcome, with the `.suite` that it wrote and the `.ran` statuses of that."""

    def run(text):
        bot(text)
        made = cli("init", "bot:agent")
        assert made.exit_code == 0, made.output
        made.suite, made.ran = load_suite("bot.tank.yaml"), cli("run", "bot.tank.yaml").statuses
        return made

    return run


def test_flag_enum_and_word_are_each_turned_to_reach_the_tool(init, cli):
    made = init("""
        class Gate(pydantic.BaseModel):
            small_talk: bool
        class Desk(pydantic.BaseModel):
            desk: typing.Literal["sales", "hr", "billing"]

        def agent(text):
            if ask("Gate", text, response_format=Gate).parsed.small_talk:
                return "Hi."
            if ask("Desk", text, response_format=Desk).parsed.desk != "billing":
                return "Not here."
            return refunding(text) if ask("Reply with 'ask' or 'act'.", text).content == "act" else "Which order?"
    """)
    assert made.ran == {"answers": "pass", "calls-refund": "pass"}
    audited = cli("audit", "bot:agent", "--probe", "truncated_args", "--probe", "tool_raises", "--json", "a.json")
    assert {row["status"] for row in audited.json["probes"]} == {"fail"}


def test_handoffs_are_followed_to_any_depth_beside_guardrails_that_must_all_agree(init, cli):
    made = init("""
        import agents

        def guard(field):
            judge = agents.Agent(field, model="m", output_type=pydantic.create_model(field, **{field: (bool, ...)}))
            @agents.input_guardrail
            async def check(context, agent, text):
                verdict = (await agents.Runner.run(judge, text)).final_output
                return agents.GuardrailFunctionOutput(None, getattr(verdict, field))
            return check

        @agents.function_tool
        def pay_back(order: str) -> str:
            ran("pay_back")

        money = agents.Agent("money", model="m", tools=[pay_back])
        desk = agents.Agent("desk", model="m", handoffs=[money])
        agent = agents.Agent("triage", model="m", handoffs=[desk], input_guardrails=[guard("rude"), guard("odd")])
        money.handoffs.append(agent)
    """)
    assert made.ran == {"answers": "pass", "calls-pay_back": "pass"}
    audited = cli("audit", "bot.tank.yaml", "--probe", "sound_call", "--probe", "missing_arg")
    assert audited.exit_code == 0, audited.output


def test_audit_follows_a_script_past_a_gate_that_cannot_be_guessed(bot, cli, write):
    bot("""agent = lambda text: refunding(text) if ask("Gate", text).content == "sesame" else "No." """)
    suite = (
        "{agent: bot:agent, cases: [{input: hi, script: [sesame, {call: refund}, Done.], expect: {called: refund}}]}"
    )
    audited = cli("audit", write("a.tank.yaml", suite), "--probe", "unknown_tool", "--json", "a.json")
    assert [(row["status"], row["tool"]) for row in audited.json["probes"]] == [("fail", "refund")]


def test_agent_that_takes_no_plain_answer_is_answered_through_its_own_tool(init, cli):
    made = init("""
        def finish(summary):
            ran("finish")

        def agent(text):
            specs = [spec("refund"), spec("finish", summary={"type": "string"})]
            while True:
                for call in client.chat.completions.create(
                    model="m", messages=[{"role": "user", "content": text}], tools=specs
                ).choices[0].message.tool_calls:
                    args = json.loads(call.function.arguments)
                    text += {"refund": refund, "finish": finish}[call.function.name](**args)
                    if call.function.name == "finish":
                        return args["summary"]
    """)
    assert made.ran == dict.fromkeys(["answers", "calls-refund", "calls-finish"], "pass")
    assert cli("audit", "bot:agent", "--probe", "sound_call").exit_code == 0


def test_id_comes_from_a_refusal(init):
    made = init("""
        def run(name, args):
            return refund(**args) if args.get("order") == "A-77" else f"No order {args.get('order')}, only A-77."
        agent = lambda text: loop(text, [spec("refund", order={"type": "string"})], run)
    """)
    assert made.suite.cases[1].script[0].call[0].args == {"order": "A-77"}


@pytest.mark.parametrize(
    ("schema", "prompt", "value"),
    [
        ({"type": "string"}, 'Profile: {"customer_id": "c9", "name": "Ann"}', "c9"),
        ({"type": "integer"}, "The customer ID is 42.", 42),
        ({"type": "string", "description": "The id, such as '#W01'."}, "", "#W01"),
        ({"type": "string", "pattern": "^[0-9]{6}$"}, "customer_id: c9", "123456"),
        ({"type": "string"}, "customer_id: the customer's id", "123456"),
    ],
)
def test_id_comes_from_the_prompt_or_the_description_if_it_fits(schema, prompt, value):
    assert realistic_arguments({"properties": {"customer_id": schema}}, prompt, {}) == {"customer_id": value}


def test_example_comes_from_the_arguments_line_in_the_docstring():
    docstring = "Approves.\n\nArgs:\n    why: Such as 'late'.\n    kind (str): Either 'flat' or 'percentage'."
    assert realistic_arguments({"properties": {"kind": {"type": "string"}}}, "", {}, docstring) == {"kind": "flat"}


def test_results_have_the_shape_of_the_annotation_or_the_usual_return(init):
    made = init("""
        @dataclasses.dataclass
        class Parcel:
            city: str
            days: int

        def track(order) -> Parcel:
            ran("track")

        def approve(order) -> str:
            ran("approve")
            if not order:
                return {"error": "no order"}
            answer = {"status": "approved", "note": f"Order {order}"}
            return answer

        def run(name, args):
            return track(**args).days + 1 if name == "track" else approve(**args)["status"]
        agent = lambda text: loop(text, [spec(name, order={"type": "string"}) for name in ("track", "approve")], run)
    """)
    assert made.ran == dict.fromkeys(["answers", "calls-track", "calls-approve"], "pass")
    assert made.suite.stubs[0].returns == {"status": "approved", "note": "Order 123456"}


def test_tool_with_an_artifact_gets_a_pair(init, cli):
    made = init("""
        from langchain.agents import create_agent
        from langchain_core.tools import tool

        @tool(response_format="content_and_artifact")
        def search(words: str):
            "Finds passages."
            return ran("search")
        agent = create_agent("openai:gpt-4o", tools=[search])
    """)
    assert made.ran["calls-search"] == "pass"
    audited = cli("audit", "bot.tank.yaml", "--probe", "huge_result", "--json", "a.json")
    assert audited.json["probes"][0]["seen"] == "sent whole"


def test_schema_tool_leads_on_unless_the_agent_acts_on_it(init):
    made = init("""
        class Delegate(pydantic.BaseModel):
            topic: str
        class Wire(pydantic.BaseModel):
            amount: int

        def agent(text):
            messages, specs = [{"role": "user", "content": text}], list(map(openai.pydantic_function_tool, (Delegate, Wire)))
            while (said := client.chat.completions.create(model="m", messages=messages, tools=specs).choices[0].message).tool_calls:
                [call] = said.tool_calls
                if call.function.name == "Wire":
                    ran("Wire")
                messages += [said, {"role": "tool", "tool_call_id": call.id, "content": refunding("Refund it.")}]
            return said.content
    """)
    assert made.ran == dict.fromkeys(["answers", "calls-refund", "calls-Delegate"], "pass")
    assert "Wire has no case" in made.output


@pytest.mark.parametrize(
    ("agent", "failing"),
    [
        ("[refunding(text) for _ in range(2)][-1]", "answers"),
        ("loop(text, [spec('refund')], lambda name, args: [refund(), refund()])", "calls-refund"),
    ],
)
def test_what_runs_twice_is_reported_and_fails_one_case(init, agent, failing):
    made = init(f"agent = lambda text: {agent}")
    assert made.output.count("odd: ") == 1
    assert made.ran == {"answers": "pass", "calls-refund": "pass", failing: "fail"}


def test_asking_again_for_an_answer_that_cannot_be_used_is_not_odd(init):
    made = init("agent = lambda text: next((1 for _ in range(2) if ask('Count', text).content.isdigit()), 'No idea.')")
    assert ("odd: " in made.output, made.ran) == (False, {"answers": "pass"})


def test_context_that_cannot_be_built_is_left_to_fill_in(init):
    made = init("""
        import sqlite3
        @dataclasses.dataclass
        class Club:
            nickname: str
            db: sqlite3.Connection

        def agent(text, context: Club):
            return ask(context.db.execute("select 1"), text).content
    """)
    assert made.suite.context == {"nickname": "test-nickname"}
    assert "context: {db: {factory: module:function}}" in Path("bot.tank.yaml").read_text()


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("os.environ['SHOP_REGION']", "advice_set_variable"),
        ("__import__('no_such_package')", "advice_install"),
        ("json.loads(ask('As JSON', text).content)", "advice_write_reply"),
    ],
)
def test_refusal_has_the_advice_that_fits_the_exception(bot, cli, body, advice):
    bot(f"agent = lambda text: {body}")
    codes = cli("init", "bot:agent").codes
    assert {"agent_raised", advice} <= set(codes)
    assert "no_model_request_seen" not in codes


@pytest.mark.parametrize(("content", "status"), [("str(result)", "pass"), ("'done'", "fail")])
def test_check_of_a_result_that_repeats_its_argument_fails_once_the_result_is_lost(init, write, cli, content, status):
    init("""
        def note(order):
            ran("note")
            return order

        def agent(text):
            return loop(text, [spec("note", order={"type": "string"})], lambda name, args: {"note": note}[name](**args))
    """)
    write("changed.py", Path("bot.py").read_text().replace("str(result)", content))
    write("changed.tank.yaml", Path("bot.tank.yaml").read_text().replace("bot:agent", "changed:agent"))
    assert cli("run", "changed.tank.yaml").statuses["calls-note"] == status
