import itertools
import json
import re

import pytest

from support.committed import committed
from towtank.commands.emit import redaction_of_cases
from towtank.core.suite import Suite
from towtank.protocols.codec import ModelReply
from towtank.redaction import Redactor
from towtank.redaction.checked_texts import ruled_out_in_test
from towtank.redaction.people import People
from towtank.redaction.pseudonyms import masked

MIA = {"name": "Mia McLean", "address": "975 Sunset Drive, Austin", "dob": "1990-04-05"}
WILL = {"name": "Will May", "address": "12 Baker St, Apt 4", "dob": "1988-12-25"}
ZHANG = {"name": "张小明", "address": "上海市浦东新区张江路88号3栋502室", "dob": "1990-04-05"}
PRIVATE = r"Mia|McLean|Sunset|975 |Will May|Baker|小明|u660e|张江|1990-04-05|1988-12-25"
AGENT = """
import base64

def find(order):
    return json.loads(os.environ["CUSTOMER"])

def ship(to, where):
    return "shipped"

def tell(text):
    prompt = os.environ.get("PROMPT", "")
    ask(f"{prompt} {text}")
    customer = find("1")
    ship(os.environ.get("TO") or customer["name"], customer["address"])
    name = customer["name"]
    short = name.split()[0] if " " in name else f"{name[0]}先生"
    ask(f"{prompt} Parcel of {short}: {json.dumps(customer)}")
    return ask(f"Hi {short}! {name}, {customer['address']}, {customer['dob']}").content

def chat(text):
    return ask(json.dumps(find("1"))).content

def own(text, context):
    return ask(f"Is the owner: {find('1')['name'] == context['who']}").content

def sign_in(text):
    return ask("Send " + base64.b64encode(f"user=ann&password={os.environ['WORD']}".encode()).decode()).content
"""
TOOLS = {"find": {"at": "bot:find"}, "ship": {"at": "bot:ship"}}
SNAPSHOT = {"snapshot": {"tool": "find"}}


@pytest.fixture
def run(shop, monkeypatch):
    shop.add(AGENT)
    monkeypatch.setenv("CUSTOMER", json.dumps(MIA))
    return lambda mode, *flags, **suite: shop.run(mode, *flags, agent="tell", tools=TOOLS, **suite)


def reply(outcome):
    assert outcome.exit_code == 0, outcome.output
    return outcome.json["cases"][0]["trials"][0]["steps"][-1]["output"]


@pytest.mark.parametrize(("customer", "stream"), [(MIA, ""), (WILL, "1"), (ZHANG, "1")])
def test_customer_is_hidden_and_the_replay_passes_alike(run, monkeypatch, customer, stream):
    monkeypatch.setenv("CUSTOMER", json.dumps(customer))
    monkeypatch.setenv("STREAM", stream)
    expect = [SNAPSHOT, {"grounded": True}, {"matches": r"Hi (\w+! |张先生)"}]
    recorded = run("record", "--update-snapshots", expect=expect)
    assert re.search(PRIVATE, reply(recorded))
    assert recorded.output.count("read them before you commit") == 1
    assert not re.search(PRIVATE, committed())
    assert not re.search(PRIVATE, reply(run("replay", expect=expect)))
    assert run("live", expect=expect).exit_code == 0


@pytest.mark.parametrize("customer", [MIA, ZHANG])
def test_customer_whom_the_prompt_has_without_a_label_is_hidden_and_put_back(run, monkeypatch, customer):
    monkeypatch.setenv("CUSTOMER", json.dumps(customer))
    monkeypatch.setenv("PROMPT", "You help {name} of {address}, {dob}.".format(**customer))
    live = reply(run("record"))
    assert not re.search(PRIVATE, committed())
    assert reply(run("replay")) == live
    monkeypatch.setenv("PROMPT", "You help Ann Lee of {address}, {dob}.".format(**customer))
    assert "replay_miss" in run("replay").codes


def test_miss_on_derived_text_names_the_mask_that_mends_it(shop, run):
    shop.add(AGENT + "def initials(text):\n    return ask('Signed ' + find('1')['name'][0] + '.').content")
    shop.run("record", agent="initials", tools=TOOLS)
    assert "miss_may_come_from_stand_ins" in shop.run("replay", agent="initials", tools=TOOLS).codes
    assert shop.run("replay", agent="initials", tools=TOOLS, recording={"masks": ["Signed .[.]"]}).exit_code == 0


def test_call_for_another_person_is_a_miss_and_a_real_tool_gets_no_stand_in(run, monkeypatch):
    run("record")
    assert "real_call_with_stand_in" in run("replay", recording={"real_tools": ["ship"]}).codes
    monkeypatch.setenv("TO", "Ann McLean")
    assert "replay_miss" in run("replay").codes


@pytest.mark.parametrize("customer", [MIA, ZHANG])
def test_check_that_names_the_person_needs_a_recording_that_is_as_new(run, monkeypatch, customer):
    monkeypatch.setenv("CUSTOMER", json.dumps(customer))
    run("record")
    for check in "contains", "not_contains":
        assert run("replay", expect={check: customer["name"]}).statuses == {"a": "error"}
    expect = {"contains": [customer["name"][:3], customer["address"][4:10], customer["dob"]]}
    assert run("record", expect=expect).statuses == run("replay", expect=expect).statuses == {"a": "pass"}


@pytest.mark.parametrize(
    ("customer", "check"),
    [
        (MIA, {"not_contains": "Hi Mia"}),
        (MIA, {"not": {"contains": "Sunset Drive"}}),
        (MIA, {"not_contains": "1990-04-05"}),
        (ZHANG, {"not_contains": "小明"}),
        (ZHANG, {"not_contains": "张江路88号"}),
    ],
)
def test_check_against_a_hidden_part_that_is_added_later_is_no_pass(run, monkeypatch, customer, check):
    monkeypatch.setenv("CUSTOMER", json.dumps(customer))
    run("record")
    for outcome in run("replay", expect=check), run("record", "--only-missing", expect=check):
        assert outcome.statuses == {"a": "error"}
        assert "check_newer_than_stand_ins" in outcome.codes
    assert run("record", expect=check).statuses == run("replay", expect=check).statuses == {"a": "fail"}


def test_text_that_only_shares_a_mask_needs_one_new_recording_and_others_none(run):
    words = ["".join(letters) for letters in itertools.product("qxz", repeat=6)]
    hidden = {masked("name", part, 0) for part in ("mia", "mclean", "sunset")}
    alike = next(word for word in words if masked("name", word, 0) == masked("name", "sunset", 0))
    unlike = next(word for word in words if masked("name", word, 0) not in hidden)
    run("record")
    assert run("replay", expect={"not_contains": unlike}).statuses == {"a": "pass"}
    check = {"not_contains": f"a {alike}"}
    assert run("replay", expect=check).statuses == {"a": "error"}
    assert run("record", expect=check).statuses == run("replay", expect=check).statuses == {"a": "pass"}


def test_denials_are_read_from_a_tests_source():
    source = 'assert "Mia" not in reply\nassert "parcel" in reply\nassert street != \'Baker St\''
    assert ruled_out_in_test(source) == ["Mia", "Baker St"]


def test_files_from_before_people_were_hidden_still_match_and_can_be_added_to(shop, run, monkeypatch):
    monkeypatch.setenv("PROMPT", "VIP: 13655501234, customer name: Mia McLean.")
    heard, verdict = shop.answer, json.dumps({"reason": "It greets Mia.", "score": 1})
    shop.answer = lambda request: ModelReply(verdict, finish="stop") if request.model == "j" else heard(request)
    suite = {"judge": {"model": "j", "base_url": "${MODEL_URL}"}, "expect": [SNAPSHOT, {"judge": "It is polite"}]}
    with monkeypatch.context() as before:
        before.setattr(People, "learn", lambda *_: None)
        run("record", "--update-snapshots", **suite)
    assert "Mia McLean" in reply(run("replay", **suite))
    assert reply(run("record", "--only-missing", said="more")) == reply(run("replay", said="more"))
    run("record", "--update-snapshots", **suite)
    assert "Mia McLean" in reply(run("replay", **suite))
    assert not re.search(PRIVATE, committed())


def test_snapshot_sees_another_customer(run, monkeypatch):
    run("live", "--update-snapshots", expect=SNAPSHOT)
    monkeypatch.setenv("CUSTOMER", json.dumps(MIA | {"name": "Ann McLean"}))
    assert run("live", expect=SNAPSHOT).statuses == {"a": "fail"}


def test_credential_inside_base64_stands_for_any(shop, run, monkeypatch):
    monkeypatch.setenv("WORD", "hunter22")
    shop.run("record", agent="sign_in")
    monkeypatch.setenv("WORD", "")
    assert shop.run("replay", agent="sign_in").exit_code == 0
    monkeypatch.setenv("WORD", "&admin=1")
    assert "replay_miss" in shop.run("replay", agent="sign_in").codes


@pytest.mark.parametrize(
    ("customer", "said", "hidden"),
    [
        (MIA, "Your birthday is April 5, and you are at number 975.", "Mia|Sunset"),
        (ZHANG, "您的生日是4月5日，住在88号。", "小明|u660e|张江|502"),
        (ZHANG, "送到502室。", "小明|张江|502|88号|1990-04-05"),
        (MIA, "You are at 975 Sunset Drive, born April 5, 1990.", PRIVATE),
    ],
)
def test_reply_with_part_of_an_address_or_birth_date_stays_grounded(shop, run, monkeypatch, customer, said, hidden):
    monkeypatch.setenv("CUSTOMER", json.dumps(customer))
    shop.answer = lambda request: ModelReply(said, finish="stop")
    suite = {"agent": "chat", "tools": TOOLS, "expect": [SNAPSHOT, {"grounded": True}]}
    assert shop.run("record", "--update-snapshots", **suite).statuses == {"a": "pass"}
    assert shop.run("replay", **suite).statuses == {"a": "pass"}
    assert not re.search(hidden, committed())


def test_emitted_stub_agrees_with_a_script_that_gives_part_of_its_values():
    case = {"turns": [{"script": ["April 5, at number 975"]}], "stubs": [{"returns": {"customer": MIA}}]}
    (emitted,) = redaction_of_cases(Suite(), Redactor())([case])
    customer = emitted["stubs"][0]["returns"]["customer"]
    assert customer["dob"] == MIA["dob"]
    assert re.fullmatch(r"975 Anon\w+ Drive, Austin", customer["address"])


def test_name_that_the_suites_context_says_stays(shop, run):
    suite = {"agent": "own", "tools": TOOLS, "context": {"who": MIA["name"]}}
    assert reply(shop.run("record", **suite)) == reply(shop.run("replay", **suite))
