"""Kubernetes environments, against a real API server, controllers, scheduler, kubelet and containerd."""

import base64
import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.cli import codes_in
from support.kubernetes import CONTEXT, IMAGE
from towtank.core.errors import CannotTest, InputError, Notice
from towtank.drivers.environments.kubernetes import namespace

pytestmark = pytest.mark.integration

SHOP = f"""
apiVersion: apps/v1
kind: Deployment
metadata: {{name: shop}}
spec:
  replicas: ${{REPLICAS:-1}}
  selector: {{matchLabels: {{app: shop}}}}
  template:
    metadata: {{labels: {{app: shop}}}}
    spec:
      containers:
        - name: agent
          image: ${{IMAGE:-{IMAGE}}}
          env:
            - {{name: VERSION, value: "${{RELEASE:-v1}}"}}
            - {{name: OPENAI_BASE_URL, value: "http://127.0.0.1:9/v1"}}
---
apiVersion: v1
kind: Service
metadata: {{name: shop}}
spec:
  type: NodePort
  selector: {{app: shop}}
  ports: [{{port: 80, targetPort: 8080, nodePort: 30080}}]
"""
PASSWORD = "plum-7-orchard"


def manifest(kind, name, version="v1", namespace=None, **more):
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return f"\n---\n{json.dumps({'apiVersion': version, 'kind': kind, 'metadata': metadata, **more})}\n"


def pod(**container):
    return {"restartPolicy": "Never", "containers": [{"name": "main", "image": IMAGE, **container}]}


def case(text, reply, **more):
    return {"id": text, "input": text, "expect": {"equals": reply}, **more}


def say(running, text, port="PORT"):
    url = f"http://127.0.0.1:{running.variables[port]}"
    with urllib.request.urlopen(url, json.dumps({"input": text}).encode()) as answer:
        return json.load(answer)["reply"]


def in_use(cluster):
    found = cluster.get("namespaces", "--selector=app.kubernetes.io/managed-by=towtank")["items"]
    return {each["metadata"]["name"] for each in found if each["status"]["phase"] == "Active"}


@pytest.fixture
def suite(cluster, write):
    def save(cases, manifests=SHOP, name="shop", **environment):
        write("shop.yaml", manifests)
        content = {
            "environment": {"kubernetes": "shop.yaml", "context": CONTEXT, **environment},
            "agent": {"http": "http://127.0.0.1:${PORT}/chat"},
            "cases": cases,
        }
        return write(f"{name}.tank.yaml", json.dumps(content))

    yield save
    assert in_use(cluster) == set()


@pytest.fixture
def deploy(cluster, write, started):
    def begin(manifests=SHOP, **written):
        write("shop.yaml", manifests)
        return started(**{"kubernetes": "shop.yaml", "context": CONTEXT, **written})

    return begin


def test_run_keeps_logs_and_events_without_secrets(cli, suite, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-4711-abcdef")
    secret = manifest("Secret", "db", data={"word": base64.b64encode(PASSWORD.encode()).decode()})
    shown = [{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "word"}}}]
    printing = pod(command=["/bin/sh", "-c", "echo migrated ${WORD} ${NAMESPACE}"], env=shown)
    job = manifest("Job", "migrate", "batch/v1", spec={"template": {"spec": printing}})
    env = {"RELEASE": "版本: {2}", "SHOWN": "${SHOP_TOKEN}", "DELAY": "2"}
    outcome = cli("run", suite([case("hello", "版本: {2}"), case("again", "other")], SHOP + secret + job, env=env))
    assert outcome.statuses == {"hello": "pass", "again": "fail"}
    (facts,) = outcome.json["provenance"]["environments"].values()
    assert (facts["context"], [each["image"] for each in facts["images"]]) == (CONTEXT, [IMAGE])
    logs = {path.name.split("-")[0]: path.read_text() for path in tmp_path.rglob("*.log")}
    assert "heard hello" in logs["shop"]
    assert logs["migrate"].startswith("migrated") and facts["namespace"] in logs["migrate"]
    assert "Scheduled" in logs["events.log"]
    stored = outcome.output + "".join(path.read_text() for path in tmp_path.glob(".towtank/**/*.*") if path.is_file())
    assert "heard hello" in stored and PASSWORD not in stored and "tok-4711" not in stored


def test_two_versions_stand_side_by_side(cluster, deploy, write):
    route = manifest("Ingress", "shop", "networking.k8s.io/v1", spec={"rules": [{"host": "shop.example.com"}]})
    write("base/shop.yaml", SHOP + route + manifest("Namespace", "shop-prod"))
    write("base/kustomization.yaml", "namespace: shop-prod\nresources: [shop.yaml]")
    write("trial/kustomization.yaml", "namespace: ${NAMESPACE}\nresources: [../base]\ncommonAnnotations: {team: shop}")
    old = deploy(env={"REPLICAS": "2", "API_KEY": PASSWORD})
    with pytest.warns(Notice) as notices:
        new = deploy(kubernetes="trial", env={"RELEASE": "2", "PORT": "9000"}, service={"WEB": "deployment/shop:9000"})
    assert [codes_in(notice.message) for notice in notices] == [{"route_left_out"}]
    assert (say(old, "hello"), say(new, "hello", "WEB"), say(old, "env API_KEY")) == ("v1", "2", PASSWORD)
    names = [running.variables["NAMESPACE"] for running in (old, new)]
    assert in_use(cluster) == set(names)
    assert cluster.get("namespace", names[1])["metadata"]["annotations"]["team"] == "shop"
    assert cluster.get("ingresses", "--all-namespaces")["items"] == []
    pods = cluster.get("pods", "--namespace", names[0])["items"]
    assert len(pods) == 2 and PASSWORD not in json.dumps(pods)
    old.stop()
    assert (in_use(cluster), say(new, "hello", "WEB")) == ({names[1]}, "2")


def test_shadow_has_both_versions_up_at_once(cli, suite, write, tmp_path):
    old, new = (suite([], name=name, env={"RELEASE": name}) for name in ("old", "new"))
    log = write("log.jsonl", json.dumps({"messages": [{"role": "user", "content": "hello"}]}))
    outcome = cli("shadow", new, log, "--baseline", old, "--sandboxed")
    assert outcome.refusal is None
    assert ["heard hello" in path.read_text() for path in tmp_path.rglob("*.agent.log")] == [True, True]


def test_compare_sees_a_new_version_and_does_not_repeat_it_against_itself(cli, suite):
    for version in ("v1", "v2"):
        cli("run", suite([case("hello", "v1")], SHOP.replace("${RELEASE:-v1}", version)), "--json", f"{version}.json")
    compared = cli("compare", "v1.json", "v2.json", "--json", "compared.json")
    assert [(each["id"], each["verdict"]) for each in compared.json["suspects"]] == [("hello", "undecided")]
    assert "sides_not_given" in cli("compare", "v1.json", "v2.json", "--repeat").codes


def test_script_is_refused_unless_pods_can_reach_the_gateway(cli, suite):
    cases = [case("ask the model", "scripted", script=["scripted"])]
    assert "gateway_unreachable_from_pods" in cli("run", suite(cases)).codes
    on_this_machine = SHOP.replace("      containers:", "      hostNetwork: true\n      containers:")
    outcome = cli("run", suite(cases, on_this_machine, env={"PORT": "18093"}, service="deployment/shop:18093"))
    assert outcome.statuses == {"ask the model": "pass"}


def test_pod_that_dies_is_an_error_and_later_cases_wait_for_it(cli, suite, tmp_path):
    outcome = cli("run", suite([case("die", "v1"), case("hello", "v1")]), "--concurrency", 1)
    assert outcome.statuses == {"die": "error", "hello": "pass"}
    # Which of the two tells depends on how soon the container is back.
    assert {"forward_dropped", "environment_ended"} & set(outcome.codes)
    assert "heard die" in next(tmp_path.rglob("*.agent.previous.log")).read_text()


def test_death_is_noticed_after_a_restart_and_not_laid_on_later_trials(cluster, deploy, eventually):
    running, began = deploy(), time.perf_counter()
    logs = ("logs", "deployment/shop", "--namespace", running.variables["NAMESPACE"])
    assert running.problem(began) is None
    with pytest.raises(ConnectionError):
        say(running, "die")
    assert any(eventually(lambda: cluster(*logs, check=False).endswith("listening\n")) for _ in range(3))
    assert "environment_ended" in codes_in(running.problem(began))
    assert running.problem(time.perf_counter()) is None


@pytest.mark.parametrize(
    ("more", "written", "code"),
    [
        (manifest("ConfigMap", "c", namespace="default"), {}, "manifest_other_namespace"),
        (manifest("Namespace", "default"), {}, "manifest_other_namespace"),
        (manifest("List", "", items=[json.loads(manifest("Node", "n")[5:])]), {}, "manifest_cluster_wide"),
        (manifest("Widget", "w", "example.com/v1"), {}, "manifest_kind_unknown"),
        (
            manifest("PersistentVolumeClaim", "p", spec={"accessModes": [], "volumeName": "v"}),
            {},
            "manifest_claims_volume",
        ),
        (manifest("ConfigMap", "c", data={"home": "${HOME}"}), {}, "manifest_variable_unknown"),
        (manifest("Service", "second"), {}, "service_not_named"),
        ("\n---\napiVersion: v1\nkind: ConfigMap\nmetadata:", {}, "manifest_name_missing"),
        ("\n---\nkind: [", {}, "manifests_unread"),
        ("", {"service": "shop:81"}, "noun_service_port"),
        ("", {"service": "shpo"}, "forward_target"),
        ("", {"service": "deployment/shop"}, "service_port_needed"),
        ("", {"kubernetes": "absent"}, "environment_file_missing"),
        ("", {"context": None}, "context_needed"),
        ("", {"context": "trail"}, "kubernetes_context"),
        ("", {"context": "${UNSET_CONTEXT:-}"}, "kubernetes_context"),
        ("", {"context": "no-cluster"}, "context_without_server"),
        ("", {"image": "shop"}, "key_beside_kind"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_bad_input_is_refused_before_anything_is_made(cluster, deploy, more, written, code):
    before = set(cluster("get", "namespaces", "--output=name").split())
    with pytest.raises(InputError) as refusal:
        deploy(SHOP + more, **written)
    assert code in codes_in(refusal.value)
    assert set(cluster("get", "namespaces", "--output=name").split()) <= before


@pytest.mark.parametrize(
    ("more", "written", "code", "said"),
    [
        ("", {"context": "guest"}, "create_namespace", "forbidden"),
        (manifest("ConfigMap", "c", dtaa={}), {}, "manifests_refused", "dtaa"),
        (manifest("Pod", "p", spec=pod(image="absent:1", imagePullPolicy="Never")), {}, "object_unready", "absent:1"),
        (manifest("Pod", "p", spec=pod(env=[{"name": "CRASH", "value": "1"}])), {}, "object_failed", "starting with"),
    ],
    ids=["no rights", "unknown field", "no image", "crash"],
)
def test_failed_start_says_why_and_leaves_nothing(cluster, deploy, more, written, code, said):
    with pytest.raises(CannotTest, match=said) as failure:
        deploy(manifest("Service", "s", spec={"ports": [{"port": 80}]}) + more, **written)
    assert code in codes_in(failure.value)
    assert in_use(cluster) == set()


@contextmanager
def hanging_run(path, cluster, eventually):
    def hangs():
        time.sleep(1)
        names = in_use(cluster)
        return names and "heard hang" in cluster("logs", "deployment/shop", "--namespace", *names, check=False)

    with subprocess.Popen([sys.executable, "-m", "towtank", "run", path]) as towtank:
        try:
            assert any(eventually(hangs) for _ in range(3))
            yield towtank
        finally:
            towtank.kill()


def test_ctrl_c_keeps_the_logs_and_removes_the_namespace(cluster, suite, eventually, tmp_path):
    with hanging_run(suite([case("hang", "")]), cluster, eventually) as towtank:
        towtank.send_signal(signal.SIGINT)
        assert towtank.wait(60) == 130
    assert "heard hang" in next(tmp_path.rglob("*.agent.log")).read_text()


def test_next_run_removes_what_killed_ones_left_and_nothing_else(cluster, suite, deploy, eventually, monkeypatch):
    with hanging_run(suite([case("hang", "")]), cluster, eventually) as towtank:
        (killed,) = in_use(cluster)
        towtank.send_signal(signal.SIGSTOP)
        # Its watcher too, which would otherwise remove the namespace at once.
        for children in Path(f"/proc/{towtank.pid}/task").glob("*/children"):
            for child in children.read_text().split():
                os.kill(int(child), signal.SIGKILL)

    def from_elsewhere(name, marked_as, lease):
        metadata = {"name": name, "labels": {namespace.LABEL: marked_as}}
        metadata["annotations"] = {"towtank/lease-seconds": lease}
        cluster("create", "--filename=-", given={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    from_elsewhere("towtank-silent", "towtank-silent", "1")
    from_elsewhere("towtank-recent", "towtank-recent", "600")
    from_elsewhere("copy", "towtank-silent", "1")
    time.sleep(2)
    monkeypatch.setattr(namespace, "HEARTBEAT_SECONDS", 1)
    with pytest.warns(Notice) as notices:
        running = deploy()
    assert [codes_in(notice.message) for notice in notices] == [{"namespace_swept"}] * 2
    found = {each["metadata"]["name"]: each for each in cluster.get("namespaces", "--show-managed-fields")["items"]}
    active = {name for name, each in found.items() if each["status"]["phase"] == "Active"}
    assert active & {killed, "towtank-silent", "towtank-recent", "copy"} == {"towtank-recent", "copy"}
    own = found[running.variables["NAMESPACE"]]["metadata"]
    assert max(entry["time"] for entry in own["managedFields"]) > own["creationTimestamp"]
    running.stop()
