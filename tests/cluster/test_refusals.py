"""All of these are refused before Ray is imported."""

import importlib.util
import sys
from pathlib import Path

import pytest

from support.model_server import chat_server
from towtank.cluster import ray_engine

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")

SUITE = "agent: builtins:str\ncases: [{id: a, input: hi, expect: [{contains: hi}]}]\n"


@pytest.fixture
def refusal(cli, write):
    def run(address, *flags, suite=SUITE, name="a.tank.yaml"):
        write(name, suite)
        outcome = cli("run", "--ray", address, *(flags or [name]))
        assert outcome.exit_code == 2, outcome.output
        assert not Path(".towtank").exists()
        return outcome.refusal.sentence

    return run


@pytest.fixture
def reachable(monkeypatch):
    monkeypatch.setattr(ray_engine, "require_reachable", lambda address: None)
    monkeypatch.setattr(ray_engine, "connected", lambda address: pytest.fail("it went on to connect"))


def test_missing_extra_gives_the_install_command(refusal, closed_address, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert refusal(closed_address).find("install_extra").values == {"extra": "ray"}


def test_address_where_nothing_listens_is_refused(refusal, closed_address):
    assert refusal(closed_address).find("ray_unreachable").values == {"at": closed_address, "why": "Connection refused"}


def test_web_server_is_not_taken_for_a_cluster(refusal):
    with chat_server(str) as server:
        assert refusal(server.url.split("/")[2]).code == "not_ray"


@pytest.mark.parametrize("address", ["", "local", "localhost", "localhost:port", "localhost:70000", ":1"])
def test_malformed_address_is_refused(refusal, address):
    assert refusal(address).find("bad_ray_address").values == {"address": address}


def test_ray_client_url_is_refused(refusal, closed_address):
    assert refusal(f"ray://{closed_address}").code == "ray_address_is_url"


@pytest.mark.parametrize("flags", ["--mode record", "--update-snapshots", "--prune --mode replay", "--max-cost 1"])
def test_flag_that_needs_one_machine_is_refused(refusal, closed_address, flags):
    assert refusal(closed_address, *flags.split()).find("not_with_ray").values["what"].startswith(flags.split()[0])


@pytest.mark.parametrize(
    "key",
    [
        "gateway: {port: 8123}",
        "environment: {compose: compose.yaml}",
        "requests_per_minute: 60",
        "judge: {model: m, requests_per_minute: 60}",
    ],
)
def test_suite_that_needs_one_machine_is_refused(refusal, closed_address, reachable, key):
    assert refusal(closed_address, suite=SUITE + key).code == "not_with_ray"


def test_suite_outside_the_working_directory_is_refused(refusal, closed_address, reachable, write, monkeypatch):
    monkeypatch.chdir(write("inner/file", "").parent)
    assert refusal(closed_address, "../a.tank.yaml").find("outside_ray_project").values["path"] == "../a.tank.yaml"
