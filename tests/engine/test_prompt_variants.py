"""A variant's system prompt, through each vendor's SDK and a framework of several agents."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from support.model_server import model_server
from support.suites import codes, reasons, run_case, run_suite, said, steps
from towtank.core.messages import system_prompt
from towtank.protocols.codec import ModelReply

OWN, NEW = "你是客服。七天内可退。", "你是客服。十天内可退。\n"
APIS = ("chat", "responses", "responses_items", "anthropic", "gemini", "bedrock", "dashscope", "ollama")
CASE = {"id": "a", "input": "hi", "expect": {"matches": "."}}
VARIANTS = [{"name": "new", "system_prompt": "new.txt"}]


@pytest.fixture
def live(write, tmp_path, monkeypatch):
    """A vendor that answers with the system prompt that it got."""
    boto3, dashscope, _ = map(pytest.importorskip, ("boto3", "dashscope", "ollama"))
    shutil.copy(Path(__file__).with_name("prompted_agents.py"), "bot.py")
    write("new.txt", NEW)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    monkeypatch.setattr(dashscope, "base_http_api_url", dashscope.base_http_api_url)
    with model_server(lambda request: ModelReply(system_prompt(request.messages) or "none", finish="stop")) as server:
        variables = server.environment | {
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": server.root,
            "DASHSCOPE_HTTP_BASE_URL": f"{server.root}/api/v1",
            "OLLAMA_HOST": server.root,
            "OPENAI_API_KEY": "key-0f3a9c1d7e5b",
            **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(tmp_path / "none")),
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield server


def sent_prompts(trial):
    return [system_prompt(step["input"]["messages"]) for step in steps(trial, "model")]


def bodies(server):
    return [json.dumps(json.loads(sent.body), ensure_ascii=False) for sent in server.sent]


@pytest.mark.parametrize("api", APIS)
def test_prompt_is_replaced_when_recorded_replayed_and_scripted(live, api):
    case = {"input": "hi", "expect": {"contains": "十天"}}
    for mode in ("record", "replay"):
        trial = run_case(f"bot:{api}", case, "--mode", mode, variants=VARIANTS)
        assert (trial["status"], sent_prompts(trial)) == ("pass", [NEW]), reasons(trial)
    [body] = bodies(live)
    assert "十天" in body and "七天" not in body
    assert sent_prompts(run_case(f"bot:{api}", case | {"script": ["十天"]}, variants=VARIANTS)) == [NEW]


def test_prompt_is_replaced_on_every_api_through_the_gateway(live, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret-0123456789")
    upstreams = dict.fromkeys(("anthropic", "gemini", "bedrock", "ollama"), live.root)
    upstreams |= {"openai": live.url, "dashscope": f"{live.root}/api/v1"}
    agent = {"command": [sys.executable, "bot.py", *APIS]}
    trial = run_case(agent, CASE, variants=VARIANTS, gateway={"upstreams": upstreams}, timeout=120)
    assert (trial["status"], sent_prompts(trial)) == ("pass", [NEW] * len(APIS)), reasons(trial)
    assert all("十天" in body and "七天" not in body for body in bodies(live))


def test_bedrock_request_is_signed_again_with_a_secret_that_only_the_client_has(live):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    run_case("bot:bedrock", CASE, variants=VARIANTS)
    [sent] = live.sent
    names = sent.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    request = AWSRequest("POST", sent.url, {name: sent.headers[name] for name in names}, sent.body)
    request.context["timestamp"] = sent.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("any", "made-up-secret-0123456789"), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert sent.headers["authorization"].endswith(signature)


@pytest.mark.parametrize(("api", "mark"), [("anthropic", "cache_control"), ("bedrock", "cachePoint")])
def test_new_prompt_is_cached_as_the_old_one_was(live, api, mark):
    run_case(f"bot:{api}", CASE, variants=VARIANTS)
    assert mark in bodies(live)[0]


def test_prompt_that_the_server_holds_from_an_earlier_request_is_not_sent_twice(live):
    trial = run_case("bot:chained", CASE, variants=VARIANTS)
    assert (trial["status"], sent_prompts(trial)) == ("pass", [NEW, NEW]), reasons(trial)


def test_summary_and_reports_show_the_diff_beside_the_figures(live):
    case = CASE | {"expect": {"contains": "七天"}}
    outcome = run_suite("--markdown", "r.md", agent="bot:chat", cases=[case], variants=[{"name": "own"}, *VARIANTS])
    assert outcome.statuses == {"a[own]": "pass", "a[new]": "fail"}
    [prompt] = outcome.json["summary"]["variants"]["new"]["prompts"]
    changed = [(line["sign"], line["text"], line["marks"]) for line in prompt["lines"] if line["marks"]]
    assert changed == [("-", "七天内可退。", [[0, 1]]), ("+", "十天内可退。", [[0, 1]])]
    for text in (outcome.output, Path("r.md").read_text(encoding="utf-8")):
        assert "  - 七天内可退。\n    ^^\n  + 十天内可退。" in text


@pytest.mark.parametrize(
    ("agent", "choice", "status", "code"),
    [
        ("silent", {}, "unknown", "prompt_without_request"),
        ("chat", {"agent": "billing"}, "unknown", "prompt_agents_unseen"),
        ("chat", {"containing": "销售"}, "unknown", "prompt_text_absent"),
        ("chat", {"replacing": "new.txt"}, "unknown", "prompt_part_absent"),
        ("stored", {}, "error", "prompt_held_by_server"),
        ("also_unread", {}, "unknown", "prompt_request_unread"),
    ],
)
def test_prompt_that_was_not_sent_is_no_pass(live, agent, choice, status, code):
    trial = run_case(f"bot:{agent}", CASE, variants=[{"system_prompt": {"file": "new.txt", **choice}}])
    assert (trial["status"], code in codes(trial)) == (status, True), reasons(trial)


def test_text_chooses_a_prompt_and_a_file_chooses_a_part(live, write):
    write("old.txt", "七天内可退。\n")
    write("part.txt", "概不退换。\n")
    prompts = [{"file": "part.txt", "replacing": "old.txt"}, {"file": "new.txt", "containing": "审核"}]
    trial = run_case("bot:pipeline", CASE, variants=[{"system_prompt": prompts}])
    assert (trial["status"], sent_prompts(trial)) == ("pass", ["你是客服。概不退换。", NEW, ""])


def test_tools_own_question_keeps_its_prompt(live):
    trial = run_case("bot:with_tool", CASE, variants=VARIANTS, tools={"summarise": {"at": "bot:summarise"}})
    assert sent_prompts(trial) == [NEW, "Summarise."]


def test_one_of_the_suites_agents_is_named(live):
    case = {"turns": [{"say": "hi", "agent": "a"}, {"say": "hi", "agent": "b"}], "expect": {"matches": "."}}
    variants = [{"system_prompt": {"file": "new.txt", "agent": "b"}}]
    trial = run_case("bot:chat", case, variants=variants, agents={"a": "bot:chat", "b": "bot:chat"})
    assert sent_prompts(trial) == [OWN, NEW]


def test_agent_of_a_framework_is_named(shared, write):
    pytest.importorskip("agents")
    shutil.copy(shared("agents/shop_handoff.py"), "shop.py")
    write("new.txt", NEW)
    case = {"input": "hi", "script": [{"call": "transfer_to_billing"}, "ok"], "expect": {"equals": "ok"}}

    def run(**choice):
        return run_case("shop:agent", case, variants=[{"system_prompt": {"file": "new.txt", **choice}}])

    assert [prompt == NEW for prompt in sent_prompts(run(agent="billing"))] == [False, True]
    misspelt, optional, both = run(agent="biling"), run(agent="sales", required=False), run()
    assert (misspelt["status"], said(misspelt, "prompt_agent_silent")["agents"]) == ("unknown", "triage, billing")
    assert (optional["status"], len(optional["warnings"])) == ("pass", 1)
    assert (sent_prompts(both), len(both["warnings"])) == ([NEW, NEW], 1)


@pytest.mark.parametrize(
    ("written", "code"),
    [("none.txt", "file_missing"), ("empty.txt", "prompt_file_empty"), (["a.txt", "b.txt"], "prompt_hides_others")],
)
def test_prompt_that_cannot_be_used_is_refused(write, written, code):
    write("empty.txt", " \n")
    outcome = run_suite(agent="bot:chat", cases=[CASE], variants=[{"system_prompt": written}])
    assert (outcome.exit_code, code in outcome.codes) == (2, True), outcome.output
