"""Turns a suite's manifests into objects that stay inside the run's namespace, and have its variables."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from towtank.core.errors import InputError, Source, notify
from towtank.core.sentences import Sentence, msg
from towtank.core.settings.services import KUSTOMIZATIONS
from towtank.core.settings.variables import REFERENCE
from towtank.drivers.environments.kubernetes.kubectl import Kubectl, Object, group_of, name_of
from towtank.drivers.environments.kubernetes.namespace import LABEL
from towtank.redaction.names import is_distinctive

_VARIABLES_SECRET = "towtank-variables"
_NUMBERS = ("replicas", "minReplicas", "maxReplicas", "port", "containerPort", "targetPort")
_FREE_FORM = ("data", "stringData", "labels", "annotations", "matchLabels", "selector")
"""Mappings whose keys are the user's own, and whose values are always text."""
_ROUTE_GROUPS = ("gateway.networking.k8s.io", "route.openshift.io")
_PUBLISHING = (
    "externalIPs",
    "externalTrafficPolicy",
    "healthCheckNodePort",
    "allocateLoadBalancerNodePorts",
    "loadBalancerClass",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
)


def read(kubectl: Kubectl, path: Path, variables: Mapping[str, str], source: Source | None) -> list[Object]:
    """kubectl does the reading, with no server, so that a file means what it means to `kubectl apply`."""
    if path.name in KUSTOMIZATIONS:
        path = path.parent
    is_kustomization = any((path / name).is_file() for name in KUSTOMIZATIONS)
    # The option takes a list in the form of CSV.
    quoted = str(path).replace('"', '""')
    option = f"--kustomize={path}" if is_kustomization else f'--filename="{quoted}"'
    # With no namespace, so that each object keeps the one that it names.
    labelling = ["label", "--local", "--namespace=", "--overwrite", f"{LABEL}={kubectl.namespace}"]
    done = kubectl.ask(*labelling, option, "--output=json")
    if done.returncode or not done.stdout.strip():
        problem = msg("manifests_unread", "kubectl could not read manifests from {path}:", path=path)
        raise InputError(problem + kubectl.complaint(done.stderr), source)
    objects = []
    for written in _documents(done.stdout):
        if not (written.get("metadata") or {}).get("name"):
            problem = msg(
                "manifest_name_missing",
                '{path} has a {kind} without a name. Give it one under "metadata".',
                path=path,
                kind=written["kind"],
            )
            raise InputError(problem, source)
        try:
            objects.append(_filled(written, variables))
        except KeyError as error:
            problem = msg(
                "manifest_variable_unknown",
                '{object} uses ${{{name}}}, which is not under "env". Add it there, or write $${{{name}}} to keep it.',
                object=name_of(written),
                name=error.args[0],
            )
            raise InputError(problem, source) from None
    return objects


def _documents(text: str) -> Iterator[Object]:
    while text := text.lstrip():
        found, end = json.JSONDecoder().raw_decode(text)
        yield found
        text = text[end:]


def _filled(value: Any, variables: Mapping[str, str], keys: tuple[str, ...] = ()) -> Any:
    """Values are filled in after parsing, so no variable can change a manifest's structure."""
    if isinstance(value, dict):
        return {key: _filled(item, variables, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables, keys) for item in value]
    if not isinstance(value, str) or "${" not in value:
        return value
    is_script = keys[-1] in ("command", "args") or "\n" in value

    def fill(found: re.Match[str]) -> str:
        name, default = found["name"], found["default"]
        if not name:
            return "${"
        if name in variables:
            return variables[name] or default or ""
        # Scripts and configuration files have variables of their own, for the container to fill in.
        if is_script:
            return found[0]
        if default is None:
            raise KeyError(name)
        return str(default)

    text = REFERENCE.sub(fill, value)
    is_number = keys[-1] in _NUMBERS and not any(key in _FREE_FORM for key in keys)
    return int(text) if is_number and text.isdecimal() else text


def confined(
    objects: list[Object], namespace: str, kinds: Mapping[tuple[str, str], bool], source: Source | None
) -> list[Object]:
    """Those to apply. Refuses all if one would reach outside the namespace."""
    kept = []
    for each in objects:
        if problem := _reach_outside(each, namespace, kinds):
            raise InputError(problem, source)
        if each["kind"] == "Ingress" or group_of(each["apiVersion"]) in _ROUTE_GROUPS:
            left_out = msg(
                "route_left_out", "{object} is left out, since it could draw real traffic.", object=name_of(each)
            )
            notify(left_out, source)
            continue
        if is_core(each, "Service"):
            _unpublish(each.get("spec") or {})
        kept.append(each)
    return kept


def is_core(found: Object, kind: str) -> bool:
    return (found.get("apiVersion"), found["kind"]) == ("v1", kind)


def _reach_outside(found: Object, namespace: str, kinds: Mapping[tuple[str, str], bool]) -> Sentence | None:
    name, version = name_of(found), found.get("apiVersion", "")
    named = found["metadata"].get("name" if is_core(found, "Namespace") else "namespace")
    is_namespaced = kinds.get((group_of(version), found["kind"]))
    if is_namespaced is None:
        return msg(
            "manifest_kind_unknown",
            'the cluster has no kind "{kind}" in "{version}". Mend {object}, or install its definition first.',
            kind=found["kind"],
            version=version,
            object=name,
        )
    if not is_namespaced and not is_core(found, "Namespace"):
        return msg(
            "manifest_cluster_wide",
            "{object} belongs to the whole cluster, and towtank changes nothing outside its own namespace. "
            "Apply it yourself, and leave it out of these manifests.",
            object=name,
        )
    if named and named != namespace:
        return msg(
            "manifest_other_namespace",
            '{object} names the namespace "{namespace}", and towtank changes nothing outside its own. '
            'Take the name out, or write "namespace: ${{NAMESPACE}}" in a kustomization.',
            object=name,
            namespace=named,
        )
    if any(map(_claims_volume, _mappings(found))):
        return msg(
            "manifest_claims_volume",
            "{object} claims an existing volume, which could be erased with the namespace. "
            'Take out its "volumeName" or "selector".',
            object=name,
        )
    return None


def _claims_volume(spec: Object) -> bool:
    return "accessModes" in spec and bool(spec.get("volumeName") or spec.get("selector"))


def _unpublish(spec: Object) -> None:
    """A port-forward needs no public address, and a fixed address or node port would keep two versions apart."""
    if spec.get("type") in ("NodePort", "LoadBalancer"):
        spec["type"] = "ClusterIP"
    fixed = () if spec.get("clusterIP") == "None" else ("clusterIP", "clusterIPs")
    for key in (*_PUBLISHING, *fixed):
        spec.pop(key, None)
    for port in spec.get("ports") or ():
        port.pop("nodePort", None)


def with_variables(objects: list[Object], variables: Mapping[str, str]) -> list[Object]:
    """Every container gets them from one Secret, so no value shows in a pod's description. They win over its own."""
    references = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": _VARIABLES_SECRET, "key": name}}} for name in variables
    ]
    for pod in pods_in(objects):
        for container in (*pod["containers"], *(pod.get("initContainers") or ())):
            own = container.get("env") or []
            if isinstance(own, list):
                container["env"] = references + [entry for entry in own if entry.get("name") not in variables]
    data = {name: _encoded(value) for name, value in variables.items()}
    return [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": _VARIABLES_SECRET}, "data": data}, *objects]


def pods_in(objects: list[Object]) -> list[Object]:
    """The `spec` of each pod and pod template."""
    return [part for part in _mappings(objects) if isinstance(part.get("containers"), list)]


def variables_in(objects: list[Object]) -> Iterator[dict[str, str]]:
    """Each variable that a container or ConfigMap has as plain text."""
    for part in _mappings(objects):
        if isinstance(part.get("name"), str) and isinstance(part.get("value"), str):
            yield {part["name"]: part["value"]}
        elif part.get("kind") == "ConfigMap" and isinstance(part.get("data"), dict):
            yield {name: str(value) for name, value in part["data"].items()}


def secrets_in(objects: list[Object]) -> set[str]:
    """The values of their Secrets, both plain and in Base64."""
    values: set[str] = set()
    for secret in (each for each in objects if is_core(each, "Secret")):
        values.update(map(str, (secret.get("stringData") or {}).values()))
        for encoded in (secret.get("data") or {}).values():
            values.add(str(encoded))
            with suppress(ValueError):
                values.add(base64.b64decode(str(encoded)).decode())
    plain = {value.strip() for value in values if is_distinctive(value.strip())}
    return plain | set(map(_encoded, plain))


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def _mappings(value: Any) -> Iterator[Object]:
    """All of them, at any depth, since each kind of workload keeps its pod in another place."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _mappings(item)
