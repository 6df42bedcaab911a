"""The files of an environment that count as the agent's code."""

import json

from towtank.store.agent_version import agent_version
from towtank.suite.loader import load_suite

OVERLAY = """
resources: [../base, "https://example.invalid/remote"]
patches: [{path: replicas.yaml}, {patch: "- {op: remove, path: /tmp}"}]
configMapGenerator: [{name: prompts, files: [system=提示.txt]}]
secretGenerator: [{name: db, files: [password]}]
"""


def code_of(write, **environment):
    cases = [{"input": "hi", "expect": {"contains": "hello"}}]
    suite = {"environment": environment, "agent": {"http": "http://127.0.0.1:9"}, "cases": cases}
    return set(agent_version([load_suite(write("s.tank.yaml", json.dumps(suite)))])["code"])


def test_kustomization_is_followed_to_its_bases_but_not_to_its_secrets(write):
    used = {"base/shop.yaml", "trial/replicas.yaml", "trial/提示.txt"}
    for name in (*used, "trial/password", "base/unused.yaml"):
        write(name, "text")
    write("trial/kustomization.yaml", OVERLAY)
    write("base/Kustomization", "resources: [shop.yaml, ../trial]")
    found = code_of(write, kubernetes="trial", context="c")
    assert found == used | {"trial/kustomization.yaml", "base/Kustomization"}


def test_folder_gives_its_own_manifests_and_bad_files_are_left_to_kubectl(write):
    for name in ("k8s/a.yml", "k8s/b.json", "k8s/README.md", "k8s/old/c.yaml", "broken/kustomization.yml"):
        write(name, "kind: [")
    found = code_of(write, kubernetes=["k8s", "broken", "absent", "${FOLDER}"], context="c")
    assert found == {"k8s/a.yml", "k8s/b.json", "broken/kustomization.yml"}


def test_compose_file_counts(write):
    write("compose.yaml", "services: {}")
    assert code_of(write, compose="compose.yaml") == {"compose.yaml"}
