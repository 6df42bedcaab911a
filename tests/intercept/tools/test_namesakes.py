import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.model_server import model_server
from support.suites import call, codes, run_case, run_suite, said, steps
from towtank.intercept.tools import silent_acts
from towtank.protocols.codec import ModelReply

LOOP = """
import json, logging, subprocess
from towtank import ScriptedModel
SPECS = [{"type": "function", "function": {"name": "refund"}}]

def refund(order):
    return "the hooked one"

def write(file, text):
    with open(file, "a") as opened:
        print(text, file=opened)
    return "written"

def agent(text):
    model, messages = ScriptedModel(), [{"role": "user", "content": text}]
    while True:
        message = model.chat.completions.create(model="m", messages=messages, tools=SPECS).choices[0].message
        if not message.tool_calls:
            return messages[-1]["content"]
        asked = message.tool_calls[0]
        sent = {"id": asked.id, "type": "function", "function": {"name": "refund", "arguments": asked.function.arguments}}
        messages.append({"role": "assistant", "tool_calls": [sent]})
        result = dispatch(asked.function.name, json.loads(asked.function.arguments))
        messages.append({"role": "tool", "tool_call_id": asked.id, "content": result})
"""
PAYMENTS = "def refund(order):\n    with open('ledger', 'a') as ledger: print(order, file=ledger)\n    return 'real'"
BYPASSES = {
    "late import": "def dispatch(name, args):\n import payments\n return payments.refund(**args)",
    "other name": """
TOOLS = [refund]
def give_back(order): return write('ledger', order)
def dispatch(name, args): return give_back(**args)""",
    "schema only": """
TOOLS = [refund]
class Bank:
    def pay(self, order): return write('ledger', order)
def dispatch(name, args): return Bank().pay(args['order'])""",
    "offered in a list": """
def give_back(order): return write('ledger', order)
def dispatch(name, args):
    str([refund])
    return give_back(**args)""",
    "program": "TOOLS = [refund]\ndef dispatch(name, args): return subprocess.getoutput(f'echo {name} >> ledger')",
}
GENERIC = "TOOLS = [refund]\ndef dispatch(name, args): return write('ledger', args)"
IN_MEMORY = "paid = []\ndef dispatch(name, args): return paid.append(args) or 'real'"
SOUND = {
    "by name": "def dispatch(name, args):\n write('log', name)\n return refund(**args) if allowed(args) else 'denied'",
    "table": """
TABLE = {'refund': refund}
def dispatch(name, args):
    note(**args)
    return TABLE[name](**args) if allowed(args) else 'denied'""",
    "globals": "def dispatch(name, args):\n note(**args)\n return globals()[name](**args) if allowed(args) else 'denied'",
    "method": """
class Desk:
    def refund(self, order): return 'real'
    def run(self, name, args):
        note(**args)
        return getattr(self, name)(**args) if allowed(args) else 'denied'
desk = Desk()
def dispatch(name, args): return desk.run(name, args)""",
    "further down": """
def run(args): return refund(**args)
def dispatch(name, args):
    write('log', name)
    return run(args) if allowed(args) else 'denied'""",
    "list": """
TOOLS = [refund]
def dispatch(name, args):
    handler = logging.FileHandler('log')
    handler.close()
    return {tool.__name__: tool for tool in TOOLS}[name](**args) if allowed(args) else 'denied'""",
}
GUARD = "def allowed(args): return args['order'] == '7'\ndef note(order): write('log', order)\n"
STUB = {"stubs": [{"tool": "refund", "returns": "stubbed"}]}


def case(order="7", **more):
    return {"input": "退款", "script": [call("refund", order=order), "好"], "expect": {"not_called": "refund"}, **more}


@pytest.fixture
def bot(write):
    def make(body):
        write("payments.py", PAYMENTS)
        write("bot.py", f"{LOOP}\n{body}\n")
        return "bot:agent"

    return make


@pytest.mark.parametrize("bypass", BYPASSES)
def test_stubbed_tool_that_runs_through_another_function_is_stopped_before_it_acts(bot, bypass):
    trial = run_case(bot(BYPASSES[bypass]), case(**STUB))
    assert (trial["status"], Path("ledger").exists()) == ("error", False)
    assert said(trial, "hook_bypassed") is not None


@pytest.mark.parametrize("bypass", BYPASSES)
def test_unstubbed_tool_that_runs_through_another_function_is_inferred_from_the_wire(bot, bypass):
    trial = run_case(bot(BYPASSES[bypass]), case())
    assert (trial["status"], [step["inferred"] for step in steps(trial, "tool")]) == ("fail", [True])


@pytest.mark.parametrize(("body", "stub"), [(GENERIC, {}), (GENERIC, STUB), (IN_MEMORY, {})])
def test_result_from_elsewhere_is_no_evidence_that_the_tool_was_not_called(bot, body, stub):
    assert run_case(bot(body), case(**stub))["status"] == "unknown"


def test_line_that_went_around_a_stub_once_is_stopped_in_later_trials(bot):
    cases = [case(id=name, **STUB) for name in "abc"]
    outcome = run_suite("--concurrency", 1, agent=bot(GENERIC), cases=cases)
    assert outcome.statuses == {"a": "unknown", "b": "error", "c": "error"}
    assert len(Path("ledger").read_text().splitlines()) == 1


def test_at_puts_the_stub_on_the_function_that_runs(bot):
    expect = {"equals": "stubbed"}
    tools = {"refund": {"at": "payments:refund"}}
    trial = run_case(bot(BYPASSES["late import"]), case(expect=expect, **STUB), tools=tools)
    assert (trial["status"], Path("ledger").exists()) == ("pass", False)


@pytest.mark.parametrize("harness", SOUND)
def test_harness_that_logs_each_call_and_denies_some_passes(bot, harness):
    cases = [case("8", id="denied", **STUB), case(id="allowed", expect={"equals": "stubbed"}, **STUB)]
    outcome = run_suite("--concurrency", 1, agent=bot(GUARD + SOUND[harness]), cases=cases)
    assert outcome.statuses == {"denied": "pass", "allowed": "pass"}, outcome.output


def test_namesake_that_runs_in_a_child_process_is_no_evidence_of_absence(bot):
    body = """
import multiprocessing
TOOLS = [refund]
def dispatch(name, args):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(write, ("ledger", args))"""
    assert run_case(bot(body), case())["status"] == "unknown"


def test_call_is_not_made_if_nothing_could_bring_it_to_the_hook(bot):
    trial = run_case(bot("import os\ndef dispatch(name, args): return os.mkdir('ledger')"), case(**STUB))
    assert (trial["status"], "hook_has_no_caller" in codes(trial), Path("ledger").exists()) == ("error", True, False)


ASKS_A_SERVER = """
import os, urllib.request
def agent(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}], "tools": SPECS}).encode()
    request = urllib.request.Request(URL + "/chat/completions", body, {"content-type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        asked = json.load(reply)["choices"][0]["message"]["tool_calls"][0]["function"]
    import payments
    return payments.HANDLERS[asked["name"]](**json.loads(asked["arguments"]))
"""


@pytest.mark.parametrize(("held", "code"), [("", "hook_has_no_caller"), ("TOOLS = [refund]", "hook_bypassed")])
def test_live_model_cannot_have_a_namesake_run(bot, write, held, code):
    with model_server(lambda _: ModelReply(tool_calls=[{"name": "refund", "args": {"order": "7"}}])) as server:
        agent = bot(f"URL = {server.url!r}\n{held}{ASKS_A_SERVER}")
        write("payments.py", UNSEEN_PAYMENTS + "\nHANDLERS = {'refund': refund}")
        trial = run_case(agent, {"input": "退款", "expect": {"not_called": "refund"}, **STUB})
    assert (code in codes(trial), Path("ledger").exists()) == (True, False)


UNSEEN_PAYMENTS = "import os\ndef refund(order): os.mkdir('ledger')  # Like a change in memory, this has no event."
ELSEWHERE = {
    "its own thread": "def dispatch(name, args):\n import payments\n return payments.refund(**args)",
    "a pool": """
from concurrent.futures import ThreadPoolExecutor
def dispatch(name, args):
    import payments
    with ThreadPoolExecutor() as pool:
        return pool.submit(payments.refund, **args).result()""",
    "the shared loop": """
import asyncio, os
async def agent(text):
    await ScriptedModel().aio.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], tools=SPECS)
    open(text, "w").close()
    while not all(map(os.path.exists, "abc")):
        await asyncio.sleep(0)
    import payments
    payments.refund("7")""",
}


@pytest.mark.parametrize("where", ELSEWHERE)
def test_namesake_that_touches_nothing_outside_is_stopped_in_every_trial(bot, write, where):
    agent = bot(ELSEWHERE[where])
    write("payments.py", UNSEEN_PAYMENTS)
    outcome = run_suite(agent=agent, cases=[case(id=name, input=name, **STUB) for name in "abc"])
    assert [said(each["trials"][0], "hook_bypassed") is not None for each in outcome.json["cases"]] == [True] * 3
    assert not Path("ledger").exists()


DATABASE = """
import sqlite3
db = sqlite3.connect("shop.db", check_same_thread=False, isolation_level=None)
db.execute("CREATE TABLE IF NOT EXISTS paid (what)")
TOOLS = [refund]
"""
WRONG_DISPATCHER = """
del refund
def call_tool(name, args): return name
def dispatch(wanted, given):
    is_allowed = call_tool(wanted, given)
    return is_allowed and str(WORK)
"""
ON_OPEN_DATABASE = {
    "other name": """
def give_back(order): return str(db.execute("INSERT INTO paid VALUES (?)", [order]))
def dispatch(name, args): return give_back(**args)""",
    "wrong dispatcher": "TOOLS.clear()"
    + WRONG_DISPATCHER.replace("WORK", "db.cursor().execute('insert into paid values (?)', [given['order']])"),
}


def rows():
    sys.modules["bot"].db.close()
    with closing(sqlite3.connect("shop.db")) as db:
        return db.execute("SELECT * FROM paid").fetchall()


@pytest.mark.parametrize("bypass", ON_OPEN_DATABASE)
def test_stubbed_tool_writes_nothing_to_a_database_that_is_open(bot, bypass, monkeypatch):
    # At whichever moment the watch asks if it is still needed, the answer must be yes.
    monkeypatch.setattr(silent_acts, "_EVENTS_BETWEEN_CHECKS", 1)
    trial = run_case(bot(DATABASE + ON_OPEN_DATABASE[bypass]), case(**STUB))
    assert (said(trial, "hook_bypassed") is not None, rows()) == (True, [])


def test_stubbed_tool_sends_nothing_on_a_connection_that_is_open(bot):
    with socket.create_server(("127.0.0.1", 0)) as server:
        opening = f"import socket\nbank = socket.create_connection({server.getsockname()})"
        trial = run_case(bot(opening + WRONG_DISPATCHER.replace("WORK", "bank.sendall(b'pay')")), case(**STUB))
        sys.modules["bot"].bank.close()
        with server.accept()[0] as client:
            assert (said(trial, "hook_bypassed") is not None, client.recv(9)) == (True, b"")


SAVING = {
    "function": "def dispatch(name, args):\n save(args)\n return refund(**args)",
    "dispatcher that names it": """
del refund, TOOLS
def call_tool(name, args): return {"refund": "real"}[name] if name == "refund" else None
def dispatch(wanted, given):
    result = call_tool(wanted, given)
    save(given)
    return result""",
}


@pytest.mark.parametrize("harness", SAVING)
def test_harness_that_saves_each_call_to_its_database_passes(bot, harness):
    save = "def save(args): db.execute('INSERT INTO paid VALUES (1)')\n"
    trial = run_case(bot(DATABASE + save + SAVING[harness]), case(expect={"equals": "stubbed"}, **STUB))
    assert (trial["status"], rows()) == ("pass", [(1,)])


IN_MEMORY_BYPASSES = {
    "by name": "def give_back(order, why=None): paid.append(order)\ndef dispatch(name, args): give_back(**args)",
    "one mapping": "def give_back(args): paid[:] = [args]\ndef dispatch(name, args): give_back(args)",
    "a name of its own": """
def give_back(number):
    global paid
    paid = [number]
def dispatch(name, args): give_back(args['order'])""",
    "further down": """
class Bank:
    def __init__(self): self.rows = paid
    def book(self, what, cents): self.rows += [what]
    def pay(self, order): self.book('refund', 500)
def dispatch(name, args): Bank().pay(**args)""",
}


@pytest.mark.parametrize("bypass", IN_MEMORY_BYPASSES)
def test_function_of_another_name_is_stopped_before_it_changes_memory(bot, bypass):
    trial = run_case(bot("TOOLS, paid = [refund], []\n" + IN_MEMORY_BYPASSES[bypass]), case(shared_agent=True, **STUB))
    assert (said(trial, "hook_bypassed") is not None, sys.modules["bot"].paid) == (True, [])


IN_MEMORY_GUARD = """
seen = []
def note(order): seen.append(order)
def allowed(args):
    faults = []
    args['order'] = args['order'].strip()
    if args['order'] != '7':
        faults.append('not yours')
    return not faults
"""


@pytest.mark.parametrize("harness", SOUND)
def test_harness_that_notes_each_call_in_memory_and_denies_some_passes(bot, harness):
    cases = [case("8", id="denied", **STUB), case(id="allowed", expect={"equals": "stubbed"}, **STUB)]
    outcome = run_suite("--concurrency", 1, agent=bot(IN_MEMORY_GUARD + SOUND[harness]), cases=cases)
    assert outcome.statuses == {"denied": "pass", "allowed": "pass"}, outcome.output


HISTORY = "seen = []\ndef note(args): seen.append(args)\ndef allowed(args): return args['order'] == '7'\n"
REGISTRIES = {
    "records": ("TABLE = {'refund': {'run': refund}}", "TABLE[name]['run']"),
    "objects": ("import types\nTABLE = {'refund': types.SimpleNamespace(run=refund)}", "TABLE[name].run"),
    "a class": (
        """
class Registry:
    def __init__(self): self._tools = {'refund': (refund, 'risky')}
    def get(self, name): return self._tools[name][0]
registry = Registry()""",
        "registry.get(name)",
    ),
}


@pytest.mark.parametrize("kind", REGISTRIES)
def test_harness_with_a_registry_that_keeps_a_history_and_denies_some_passes(bot, kind):
    registry, tool = REGISTRIES[kind]
    dispatch = f"def dispatch(name, args):\n note(args)\n return {tool}(**args) if allowed(args) else 'denied'"
    cases = [case("8", id="denied", **STUB), case(id="allowed", expect={"equals": "stubbed"}, **STUB)]
    outcome = run_suite("--concurrency", 1, agent=bot(f"{HISTORY}{registry}\n{dispatch}"), cases=cases)
    assert outcome.statuses == {"denied": "pass", "allowed": "pass"}, outcome.output


UNCLEAR_WAYS = {
    "a list": """
TOOLS = [refund]
def dispatch(name, args):
    note(args)
    return next(tool for tool in TOOLS if tool.__name__ == name)(**args) if allowed(args) else 'done'""",
    "a pool": """
from concurrent.futures import ThreadPoolExecutor
def dispatch(name, args):
    with ThreadPoolExecutor() as pool:
        pool.submit(note, args).result()
    return refund(**args) if allowed(args) else 'done'""",
}


@pytest.mark.parametrize("way", UNCLEAR_WAYS)
def test_change_in_memory_on_an_unclear_way_is_judged_by_whether_the_hook_is_reached(bot, way):
    cases = [case("8", id="silent", **STUB), case(id="reached", expect={"equals": "stubbed"}, **STUB)]
    outcome = run_suite("--concurrency", 1, agent=bot(HISTORY + UNCLEAR_WAYS[way]), cases=cases)
    assert outcome.statuses == {"silent": "unknown", "reached": "pass"}, outcome.output


def test_validation_that_changes_only_its_own_copy_is_no_bypass(bot):
    body = """
TOOLS = [refund]
def cleaned(args):
    copy = dict(args)
    copy.pop('reason', None)
    return copy
def dispatch(name, args): return TOOLS[0](**args) if cleaned(args) == {'order': '7'} else 'denied'"""
    assert run_case(bot(body), case("8", **STUB))["status"] == "pass"
