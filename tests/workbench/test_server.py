"""Who the server answers, and which files it touches."""

import socket

import pytest

from support.workbench import Bench, Refused
from towtank.core.errors import InputError
from towtank.workbench.project import Project
from towtank.workbench.server import PARTS

SUITE = "agent: shop:agent\ncases:\n  - {id: greets, input: Hello, expect: {contains: Hi}}\n"


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    top = tmp_path_factory.mktemp("top")
    project = top / "project"
    project.mkdir()
    (top / "outside.tank.yaml").write_text(SUITE)
    (project / "linked.tank.yaml").symlink_to(top / "outside.tank.yaml")
    (project / "shop.tank.yaml").write_text(SUITE)
    (project / "typo.tank.yaml").write_text(SUITE.replace("contains", "contians"))
    (project / "crash.tank.yaml").write_text("plugins: [crash]\n" + SUITE)
    (project / "crash.py").write_text("import os\nos._exit(3)\n")
    started = Bench(cwd=project)
    yield started
    assert started.close() == 130


def status_of(bench, path, body=None, **headers):
    try:
        bench.fetch(path, body, headers)
    except Refused as refusal:
        return refusal.status
    return 200


@pytest.mark.parametrize("token", ["", "0" * 48, "%E4%B8%AD"])
def test_every_route_needs_the_token(bench, token):
    routes = [
        (f"/api/{route.path}", b"{}" if route.method == "POST" else None) for part in PARTS for route in part.routes
    ]
    routes += [("/", None), ("/api/stream", None)]
    assert {status_of(bench, f"{path}?token={token}", body) for path, body in routes} == {403}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "shop.example"},
        {"Host": "localhost.shop.example"},
        {"Origin": "http://shop.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_foreign_host_or_origin_is_refused_despite_the_token(bench, headers):
    paths = [f"/?token={bench.token}", bench.address("page"), bench.address("stream")]
    assert {status_of(bench, path, **headers) for path in paths} == {403}


def test_own_page_is_served_under_a_strict_policy(bench):
    assert bench.origin.startswith("http://127.0.0.1:")
    assert status_of(bench, f"/?token={bench.token}", Origin=bench.origin) == 200
    assert "default-src 'none'" in bench.headers["Content-Security-Policy"]
    assert "unsafe" not in bench.headers["Content-Security-Policy"]
    first = bench.headers["Content-Security-Policy"]
    bench.fetch(f"/?token={bench.token}")
    assert bench.headers["Content-Security-Policy"] != first, "each page has a nonce of its own"
    assert status_of(bench, f"/../workbench/server.py?token={bench.token}") == 404


def test_broken_suites_are_listed_with_their_problem_and_a_link_out_is_not(bench):
    suites = {suite["file"]: suite for suite in bench.until("suites")}
    assert sorted(suites) == ["crash.tank.yaml", "shop.tank.yaml", "typo.tank.yaml"]
    assert suites["shop.tank.yaml"]["cases"] == [{"id": "greets", "line": 3, "tags": [], "input": "Hello"}]
    assert (suites["typo.tank.yaml"]["problem"]["code"], suites["typo.tank.yaml"]["problem"]["line"]) == (
        "unknown_name",
        3,
    )
    assert suites["crash.tank.yaml"]["problem"]["code"] == "job_died"


@pytest.mark.parametrize(
    "name", ["../secret.txt", "{top}/secret.txt", "link.txt", "up/secret.txt", "up/new.txt", "a\0b"]
)
def test_path_that_leads_out_of_the_project_is_refused(name, write, tmp_path, monkeypatch):
    write("secret.txt", "mine")
    monkeypatch.chdir(write("project/inside.txt", "").parent)
    (tmp_path / "project/link.txt").symlink_to(tmp_path / "secret.txt")
    (tmp_path / "project/up").symlink_to(tmp_path)
    assert Project().path("new/suite.yaml") == tmp_path / "project/new/suite.yaml"
    with pytest.raises(InputError) as refusal:
        Project().path(name.format(top=tmp_path))
    assert refusal.value.code == "outside_project"


def test_missing_path_and_taken_port_are_refused(cli):
    assert cli("ui", "--no-open", "nowhere").refusal.code == "no_such_path"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli("ui", "--no-open", "--port", taken.getsockname()[1]).refusal.code == "workbench_port_refused"
