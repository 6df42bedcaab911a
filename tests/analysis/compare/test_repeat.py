import itertools
import os
import shlex
import subprocess
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from support.model_server import chat_server, listening
from towtank.store.run import stored_runs

AGENT = """
import json, os, urllib.request

def agent(text):
    messages = [{"role": "system", "content": "careful"}, {"role": "user", "content": text}]
    body = json.dumps({"model": "m", "messages": messages}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
"""
SUITE = "agent: asker:agent\nexpect: {contains: right}\ncases: [{id: steady, input: a}, {id: 退款 x, input: b}]\n"


@pytest.fixture
def model(write, monkeypatch):
    """Errs on its second answer to "b", and on every one for a careless prompt or a small model."""
    asked = Counter()

    def answer(body):
        system, user = (message["content"] for message in body["messages"])
        asked[user] += 1
        is_wrong = user == "b" and (asked[user] == 2 or system == "careless" or body["model"] == "small")
        return "wrong" if is_wrong else "right"

    write("asker.py", AGENT)
    write("s.tank.yaml", SUITE)
    with chat_server(answer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield asked


def follow(cli, offered):
    *preparations, command = map(shlex.split, offered.json["commands"])
    for words in preparations:
        subprocess.run(words, check=True, capture_output=True)
    return cli(*command[1:], "--json", "c.json")


def rows(outcome):
    return [(s["id"], s["verdict"], s["a_passes"], s["b_passes"], s["trials"]) for s in outcome.json["suspects"]]


def test_flip_by_chance_is_undecided_until_its_repeats_clear_it(cli, model):
    cli("run", "--json", "a.json")
    assert "towtank compare a.json" in cli("run", "--baseline", "a.json").output
    first = cli("compare", "a.json", "latest", "--json", "c.json")
    assert (first.exit_code, first.json["passed"], rows(first)) == (3, False, [("退款 x", "undecided", 0, 0, 0)])
    assert cli("compare", "a.json", "latest", "--repeat", "--max-trials", "4").exit_code == 3
    second = follow(cli, first)
    assert (second.exit_code, rows(second)) == (0, [("退款 x", "flaky", 14, 14, 14)])
    assert cli("compare", "a.json", "latest", "--repeat").exit_code == 0
    assert (model, len(stored_runs())) == ({"a": 2, "b": 30}, 2)


def test_edit_is_repeated_against_a_checkout_and_never_against_itself(cli, model, write, monkeypatch):
    # As an editable install leaves it.
    Path("src").mkdir()
    Path("asker.py").rename("src/asker.py")
    monkeypatch.syspath_prepend(Path("src").absolute())
    monkeypatch.setenv("PYTHONPATH", str(Path("src").absolute()), prepend=os.pathsep)
    for words in ("init", "add src s.tank.yaml", "-c user.name=a -c user.email=a@b.test commit -m a"):
        subprocess.run(["git", *words.split()], check=True, capture_output=True)
    cli("run", "--json", "a.json")
    write("src/asker.py", AGENT.replace("careful", "careless"))
    cli("run", "--json", "b.json")
    assert "sides_not_given" in cli("compare", "a.json", "b.json", "--repeat").codes
    found = follow(cli, cli("compare", "a.json", "b.json", "--json", "c.json"))
    assert (found.exit_code, rows(found)) == (1, [("退款 x", "regressed", 10, 0, 10)])


def test_edit_outside_git_is_repeated_only_with_the_code_that_a_had(cli, model, write):
    model["b"] = 2
    cli("run", "--json", "a.json")
    write("asker.py", AGENT + "\nasks = agent\nagent = lambda text: asks(text) if text == 'a' else 'wrong'")
    subprocess.run([sys.executable, "-m", "towtank", "run", "--json", "b.json"], capture_output=True, check=False)
    compare = ("compare", "a.json", "b.json", "--json", "c.json")
    assert "sides_not_given" in cli(*compare, "--repeat").codes
    assert "side_ran_other_code" in cli(*compare, "--repeat", "--a-dir", ".").codes
    assert rows(cli(*compare)) == [("退款 x", "undecided", 0, 0, 0)]
    write("old/asker.py", AGENT)
    write("old/s.tank.yaml", SUITE)
    assert rows(cli(*compare, "--repeat", "--a-dir", "old")) == [("退款 x", "regressed", 10, 0, 10)]


def test_variable_that_the_agent_names_must_be_given_for_its_side(cli, model, write, monkeypatch):
    write("asker.py", AGENT.replace('["content"]', '["content"][: int(os.environ.get("LONGEST", 9))]'))
    model["b"] = 2
    cli("run", "--json", "a.json")
    monkeypatch.setenv("LONGEST", "3")
    cli("run", "--json", "b.json")
    compare = ("compare", "a.json", "b.json", "--json", "c.json")
    assert "sides_not_given" in cli(*compare, "--repeat").codes
    monkeypatch.setenv("LONGEST", "7")
    offered = cli(*compare)
    assert offered.json["commands"][0].endswith("--a-env LONGEST= --b-env LONGEST=VALUE_OF_B")
    assert "sides_not_given" in follow(cli, offered).codes
    found = cli(*compare, "--repeat", "--a-env", "LONGEST=", "--b-env", "LONGEST=3")
    assert (found.exit_code, {row[3] for row in rows(found)}) == (1, {0})


def test_variants_are_repeated_in_full_despite_stopping_early(cli, model, write):
    write("s.tank.yaml", SUITE + "stop_early: true\nvariants: [{name: old, model: m}, {name: new, model: small}]")
    model["b"] = 2
    cli("run")
    found = follow(cli, cli("compare", "latest", "--variants", "old", "new", "--json", "c.json"))
    assert (found.exit_code, rows(found)) == (1, [("退款 x", "regressed", 10, 0, 10)])


def test_each_side_keeps_its_address_and_a_broken_baseline_is_not_counted(cli, model, monkeypatch):
    model["b"] = 2
    cli("run", "--json", "a.json")
    with chat_server(lambda body: "right" if body["messages"][1]["content"] == "a" else "wrong") as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        cli("run", "--json", "b.json")
        broken = cli("compare", "a.json", "b.json", "--repeat", "--a-env", "OPENAI_BASE_URL=")
        assert "baseline_is_broken" in broken.codes
        found = follow(cli, cli("compare", "a.json", "b.json", "--json", "c.json"))
    assert (found.exit_code, rows(found)) == (1, [("退款 x", "regressed", 10, 0, 10)])


def test_scripted_flip_is_a_regression_at_once(cli, model, write):
    for name, reply in (("a", "right"), ("b", "wrong")):
        write("s.tank.yaml", SUITE.replace("input: a", f"input: a, script: [{reply}]"))
        cli("run", "-k", "steady", "--json", f"{name}.json")
    found = cli("compare", "a.json", "b.json", "--repeat", "--json", "c.json")
    assert (found.exit_code, found.json["suspects"], found.json["commands"]) == (1, [], [])


def test_flip_without_a_model_fails_and_still_offers_repeats(cli, write):
    write("plain.py", "agent = lambda text: text")
    for name, text in (("a", "right"), ("b", "wrong")):
        suite = f"agent: plain:agent\ncases: [{{id: c, input: {text}, expect: {{contains: right}}}}]"
        cli("run", write(f"{name}.tank.yaml", suite), "--json", f"{name}.json")
    found = cli("compare", "a.json", "b.json", "--json", "c.json")
    assert (found.exit_code, found.json["commands"]) == (1, ["towtank compare a.json b.json --repeat"])


def test_flip_of_a_service_whose_model_is_unseen_is_undecided(cli, write):
    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            is_right = b"right" in self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"reply": "right"}' if is_right else b'{"reply": "wrong"}')

    with listening(Echo) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        for name, text in (("a", "right"), ("b", "wrong")):
            suite = f"agent: {{http: '{address}'}}\ncases: [{{id: c, input: {text}, expect: {{contains: right}}}}]"
            cli("run", write(f"{name}.tank.yaml", suite), "--json", f"{name}.json")
    assert cli("compare", "a.json", "b.json").exit_code == 3


@pytest.mark.parametrize("is_worse", [True, False])
def test_service_that_was_deployed_anew_is_not_cleared_by_agreeing_with_itself(cli, write, monkeypatch, is_worse):
    replies = {"/live": itertools.repeat("right"), "/old": itertools.repeat("right")}

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"reply": "%s"}' % next(replies[self.path]).encode())

    write("s.tank.yaml", "agent: {http: '${URL}'}\nconcurrency: 1\ncases: [{input: a, expect: {contains: right}}]")
    compare = ("compare", "a.json", "b.json", "--json", "c.json", "--repeat")
    with listening(Service) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("URL", f"{address}/live")
        cli("run", "--json", "a.json")
        later = ["wrong"] * 9 + ["right"] if is_worse else ["right"]
        replies["/live"] = itertools.chain(["wrong"], itertools.cycle(later))
        cli("run", "--json", "b.json")
        found = cli(*compare)
        assert (found.exit_code, "repeats_reach_one_service" in found.codes) == ((3, True) if is_worse else (0, False))
        if is_worse:
            assert rows(cli(*compare, "--a-env", f"URL={address}/old")) == [("a", "regressed", 10, 1, 10)]


def test_address_that_may_hold_a_credential_is_not_stored(cli, model, monkeypatch):
    for number, address in enumerate(["http://u:pw@127.0.0.1", "http://127.0.0.1?k=pw", "http://127.0.0.1/T0a9Xk"]):
        monkeypatch.setenv(f"N{number}_BASE_URL", address)
    stored = cli("run").json["provenance"]["addresses"]
    assert "OPENAI_BASE_URL" in stored and not any(name.startswith("N") for name in stored)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--repeat --only-significant", "repeat_or_significant"),
        ("--a-dir .", "flag_needs_repeat"),
        ("--repeat --a-env X", "side_variable_malformed"),
    ],
)
def test_bad_flags_are_refused(cli, flags, code):
    assert code in cli("compare", "a", "b", *flags.split()).codes
    assert not Path(".towtank").exists()
