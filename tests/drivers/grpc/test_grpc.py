import datetime
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.cli import codes_in
from support.suites import codes, reasons, run_case, run_suite, steps
from towtank import InputError
from towtank.core.agent import SessionOptions
from towtank.drivers.grpc.form import Grpc

ECHO = {"input": "在吗", "expect": {"equals": "在吗"}}
AWKWARD = '"引号" \\ {{session_id}} ${HOME}\n012'


def agent(shop, method="Chat", **settings):
    return {"grpc": {"target": shop.target, "method": method, **settings}}


@pytest.mark.parametrize("reflects", [True, False])
def test_unary_answer_gives_reply_calls_and_route(serve, descriptor, reflects):
    settings = {} if reflects else {"descriptor": str(descriptor)}
    called = {"tool": "query_logistics", "args": {"order_id": "007"}, "result": "已发货"}
    cases = [
        {"id": "calls", "input": "物流", "expect": [{"calls": [called]}]},
        {"id": "none", "input": "你好", "expect": {"calls": []}},
        {"id": "wrong", "input": "物流", "expect": {"not_called": "query_logistics"}},
    ]
    outcome = run_suite(agent=agent(serve(reflects), "/shop.v1.Agent/Chat", **settings), cases=cases)
    assert outcome.statuses == {"calls": "pass", "none": "pass", "wrong": "fail"}
    routes = [[step["name"] for step in steps(case["trials"][0], "route")] for case in outcome.json["cases"]]
    assert routes == [["logistics"], [], ["logistics"]]


def test_fifty_concurrent_cases_each_get_their_own_reply_and_session(serve):
    shop, texts = serve(), [AWKWARD, "123", *(f"订单 {number}" for number in range(48))]
    cases = [{"id": f"c{n}", "input": text, "expect": {"equals": text}} for n, text in enumerate(texts)]
    assert run_suite("--concurrency", 50, agent=agent(shop), cases=cases).json["summary"]["pass"] == 50
    assert len({request.session_id for request, _ in shop.seen}) == 50


def test_stream_is_joined_and_keeps_the_route_of_its_first_message(serve):
    expect = [{"equals": "已发货"}, {"calls": ["query_logistics"]}]
    trial = run_case(agent(serve(), "Stream"), {"input": "物流", "expect": expect})
    assert (trial["status"], steps(trial, "route")[0]["name"]) == ("pass", "logistics")


def test_own_shape_carries_the_dialogue_and_the_conversation_id(serve):
    shop = serve()
    request = {"messages": "{{messages}}", "thread": "{{conversation_id}}", "raw": "{{input}}", "topK": 3}
    settings = {"request": request, "reply": "$.data.answer_text", "conversation_id": "$.data.thread"}
    trial = run_case(agent(shop, "Agent.Ask", **settings), {"turns": ["你好", AWKWARD], "expect": {"equals": "3 条"}})
    first, second = (request for request, _ in shop.seen)
    assert (trial["status"], first.thread, second.thread, second.top_k) == ("pass", "", "t-9", 3)
    assert [message.content for message in second.messages] == ["你好", "1 条", AWKWARD]
    assert second.raw.decode() == AWKWARD


async def test_variables_and_the_trials_headers_are_sent_as_metadata(serve):
    shop = serve()
    metadata = {"Authorization": "Bearer ${KEY}", "x-session": "{{session_id}}", "x-city-bin": "上海"}
    driver = Grpc("${WHERE}", "Chat", metadata=metadata).load(Path.cwd())
    driver.start({"KEY": "k1", "WHERE": shop.target})
    session = await driver.open(SessionOptions("s1", headers={"X-Trial": "t1"}))
    await session.say("在吗")
    await session.close()
    wanted = {"authorization": "Bearer k1", "x-session": "s1", "x-trial": "t1", "x-city-bin": "上海".encode()}
    assert wanted.items() <= shop.seen[0][1].items()


@pytest.mark.parametrize(
    ("method", "text", "settings", "cause"),
    [
        ("Chat", "INTERNAL", {}, "INTERNAL: 仓库离线"),
        ("Chat", "UNAVAILABLE", {}, "UNAVAILABLE: 仓库离线"),
        ("Chat", "长" * 4000, {"max_bytes": 10_000}, 'raise "max_bytes"'),
        ("Stream", "cut", {}, "INTERNAL: model went away"),
        ("Stream", "nothing", {}, "without a message"),
        ("Stream", "endless", {"max_messages": 50}, "did not end within 50 messages"),
        ("Stream", "endless", {"max_bytes": 100}, "did not end within 100 bytes"),
        ("Stream", "silent", {}, "0.3"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_failing_agent_fails_with_the_cause_and_its_stream_is_cancelled(serve, method, text, settings, cause):
    shop = serve()
    trial = run_case(
        agent(shop, method, **settings), ECHO | {"input": text}, "--timeout", 0.3 if text == "silent" else 30
    )
    assert trial["status"] == "fail"
    assert cause in reasons(trial)
    assert method == "Chat" or shop.cancelled.wait(10)


@pytest.mark.parametrize("reflects", [True, False])
def test_unreachable_server_is_an_error(descriptor, reflects, closed_address):
    settings = {"target": closed_address, "method": "Chat"}
    trial = run_case({"grpc": settings | ({} if reflects else {"descriptor": str(descriptor)})}, ECHO)
    assert trial["status"] == "error"
    assert "grpc_unreachable" in codes(trial) and settings["target"] in reasons(trial)
    assert "refused" in reasons(trial)


@pytest.mark.parametrize(
    ("settings", "code", "fact"),
    [
        ({"method": "Chatt"}, "grpc_method_unknown", "shop.v1.Agent/Ask, shop.v1.Agent/Chat,"),
        ({"method": None}, "grpc_method_unclear", "shop.v1.Agent/Ask"),
        ({"method": "Talk"}, "grpc_client_streaming", "shop.v1.Agent/Talk"),
        ({"method": "Ask"}, "say_request_field", "messages, thread, raw, top_k."),
        ({"method": "Ask", "request": {"messages": [{"text": "{{input}}"}]}}, "grpc_request_field", "role, content."),
        ({"method": "Ask", "request": {"top_k": "{{input}}"}}, "grpc_request_misfit", "shop.v1.Dialogue"),
        ({"method": "Ask", "request": {"raw": "{{input}}"}}, "grpc_path_misfit", "$.reply"),
        ({"method": "Ask", "request": {"raw": "{{input}}"}, "reply": "$.data.a"}, "grpc_path_misfit", "answer_text"),
        ({"request": {"input": "{{inptu}}"}}, "input_not_sent", "{{input}}"),
        ({"metadata": {"x-city": "上海"}}, "metadata_not_ascii", "x-city"),
        ({"metadata": {"key": "${ABSENT_KEY}"}}, "variable_not_set", "ABSENT_KEY"),
        ({"descriptor": "absent.pb"}, "grpc_file_unreadable", "absent.pb: No such file"),
        ({"descriptor": str(Path(__file__).with_name("shop.proto"))}, "not_descriptor_set", "shop.proto"),
        ({"tls": {"ca": "absent.pem"}}, "check_tls_path", "absent.pem"),
        ({"tls": {"cert": "a.pem"}}, "tls_half_given", '"key"'),
        ({"target": "http://127.0.0.1:1"}, "bad_target", "host:port"),
    ],
)
def test_bad_setting_is_refused_with_its_line_before_any_call(serve, settings, code, fact):
    shop = serve()
    outcome = run_suite(agent=agent(shop, **settings), cases=[ECHO])
    assert (outcome.exit_code, shop.seen) == (2, [])
    assert code in outcome.codes
    assert fact in outcome.output and "made.tank.json:" in outcome.output


def test_server_without_reflection_asks_for_a_descriptor(serve):
    outcome = run_suite(agent=agent(serve(reflects=False)), cases=[ECHO])
    assert outcome.exit_code == 2 and "--descriptor_set_out" in outcome.output


def test_mutual_tls_passes_and_an_untrusted_or_plain_connection_is_an_error(serve, write):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=shop.test"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("shop.test")]), critical=False)
    pem = serialization.Encoding.PEM
    cert = write("cert.pem", builder.sign(key, hashes.SHA256()).public_bytes(pem)).read_bytes()
    secret = write("key.pem", key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    shop = serve(credentials=grpc.ssl_server_credentials([(secret.read_bytes(), cert)], cert, True))
    tls = {"ca": "cert.pem", "cert": "cert.pem", "key": "key.pem", "server_name": "shop.test"}
    assert [run_case(agent(shop, tls=each), ECHO)["status"] for each in (tls, True, False)] == [
        "pass",
        "error",
        "error",
    ]


def test_importing_the_form_loads_no_grpc_and_its_absence_names_the_extra():
    code = "import sys; sys.modules['grpc'] = None; from towtank.drivers.grpc.form import Grpc; Grpc('a:1').load(None)"
    assert (
        "pip install 'towtank[grpc]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_variants_argument_fills_its_placeholder(serve):
    shop = serve()
    settings = {"request": {"raw": "{{input}}", "top_k": "{{k}}"}, "reply": "$.data.thread"}
    case = {"input": "在吗", "expect": {"equals": "t-9"}}
    outcome = run_suite(agent=agent(shop, "Ask", **settings), variants=[{"args": {"k": 5}}], cases=[case])
    assert (outcome.exit_code, shop.seen[0][0].top_k) == (0, 5)


def test_credential_that_the_agent_echoes_is_hidden(serve):
    case = ECHO | {"input": "UNAUTHENTICATED"}
    trial = run_case(agent(serve(), metadata={"authorization": "Bearer sk-abc123456"}), case)
    assert "UNAUTHENTICATED" in reasons(trial) and "abc123456" not in reasons(trial)
    assert trial["status"] == "error"


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        ("Ask", {"request": {"messages": "{{messages}}"}, "reply": "$.data.thread"}),
        ("Stream", {"reply": "$[?@.route == 'logistics'].route"}),
    ],
)
def test_text_in_a_field_that_no_path_finds_is_unread(serve, method, keys):
    shop = serve()
    make = shop.make
    shop.make = lambda name, **fields: make(name, **({"data": {"answer_text": "发货"}} if "data" in fields else fields))
    trial = run_case(agent(shop, method, **keys), {"input": "在吗", "expect": {"not_contains": "发货"}})
    assert trial["status"] == "unknown"
    assert "not read: " in reasons(trial)


def test_history_is_refused_where_the_request_has_no_place_for_it(serve):
    shop = serve()
    trial = run_case(agent(shop), ECHO | {"history": [{"role": "user", "content": "你好"}]})
    assert (trial["status"], shop.seen) == ("error", [])
    assert "no_place_for_history" in codes(trial)


def start(descriptor, target, **settings):
    """With a descriptor, a driver opens no connection as it starts."""
    driver = Grpc(target, method="Chat", descriptor=str(descriptor), **settings).load(Path())
    driver.start({"SHOP_KEY": "Zq81mVx7Tt40LpRw"})
    return driver


@pytest.mark.parametrize("target", ["shop.test:50051", "dns:///shop.test:50051"])
@pytest.mark.parametrize("metadata", [{"Authorization": "Bearer abc12345"}, {"x-tenant": "${SHOP_KEY}"}])
def test_credential_for_another_machine_needs_a_word_on_tls(descriptor, target, metadata):
    with pytest.raises(InputError) as refusal:
        start(descriptor, target, metadata=metadata)
    assert "grpc_credential_in_plaintext" in codes_in(refusal.value)
    assert [start(descriptor, target, metadata=metadata, tls=tls).method.name for tls in (True, False)] == ["Chat"] * 2


@pytest.mark.parametrize(
    ("target", "name"),
    [("shop.test:1", "x-region"), ("localhost:1", "x-api-key"), ("ipv6:[::1]:1", "x-api-key"), ("unix:a", "x-api-key")],
)
def test_plaintext_stays_the_default_on_this_machine_or_without_a_credential(descriptor, target, name):
    assert start(descriptor, target, metadata={name: "abc12345"}).method.name == "Chat"
