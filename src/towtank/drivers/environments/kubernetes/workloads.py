"""Reads the status of a namespace's workloads: what is not ready yet, what never will be, and what has died."""

from collections.abc import Iterator
from typing import NamedTuple

from towtank.core.sentences import Sentence, msg
from towtank.drivers.environments.kubernetes.kubectl import Object, name_of
from towtank.drivers.process.child import exited

KINDS = "pods,jobs,deployments,statefulsets,daemonsets"
_HOPELESS = ("InvalidImageName", "ErrImageNeverPull")
_MOST_RESTARTS = 3
"""A service may crash a few times while its database starts."""


class Unready(NamedTuple):
    """Why a workload is not ready, and whether waiting is of no use."""

    reason: Sentence
    is_final: bool = False


def first_unready(objects: list[Object]) -> Unready | None:
    """A final one, if there is any. Pods come first in `KINDS`, since they say more than their owners."""
    readers = {"Pod": _pod, "Job": _job}
    found = [unready for each in objects if (unready := readers.get(each["kind"], _replicas)(each))]
    return max(found, key=lambda unready: unready.is_final, default=None)


def containers_of(pod: Object) -> list[Object]:
    """The status of each."""
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def deaths_in(pods: list[Object]) -> Iterator[tuple[str, Sentence]]:
    """The id of each container that was meant to go on and has ended, and how it did."""
    for pod in pods:
        if pod["spec"].get("restartPolicy") != "Always":
            continue
        for container in pod.get("status", {}).get("containerStatuses", ()):
            name = f"{name_of(pod)}/{container['name']}"
            for state in ("lastState", "state"):
                if end := container.get(state, {}).get("terminated"):
                    ending = msg("environment_ended", "{name} {ending}.", name=name, ending=exited(end["exitCode"]))
                    yield end.get("containerID", name), ending


def _pod(pod: Object) -> Unready | None:
    status, owners = pod.get("status", {}), pod["metadata"].get("ownerReferences")
    is_ready = _condition(pod, "Ready").get("status") == "True"
    if is_ready or status.get("phase") == "Succeeded" or "deletionTimestamp" in pod["metadata"]:
        return None
    if status.get("phase") == "Failed":
        # An owner tries again with another pod, and says itself when it gives up.
        return None if owners else Unready(_failed(pod, status.get("message") or "Failed"), is_final=True)
    for container in containers_of(pod):
        waiting = container.get("state", {}).get("waiting", {})
        if container.get("restartCount", 0) >= _MOST_RESTARTS and not container.get("ready"):
            facts = {"object": name_of(pod), "name": container["name"]}
            return Unready(msg("container_crashes", 'in {object}, "{name}" keeps crashing', **facts), is_final=True)
        if waiting.get("message"):
            return Unready(_not_ready(pod, waiting), is_final=waiting.get("reason") in _HOPELESS)
    return Unready(_not_ready(pod, _condition(pod, "Ready") or _condition(pod, "PodScheduled")))


def _job(job: Object) -> Unready | None:
    if _condition(job, "Complete").get("status") == "True" or job["spec"].get("suspend"):
        return None
    failed = _condition(job, "Failed")
    if failed.get("status") == "True":
        return Unready(_failed(job, failed.get("message", "")), is_final=True)
    return Unready(msg("job_unfinished", "{object} has not finished", object=name_of(job)))


def _replicas(workload: Object) -> Unready | None:
    status = workload.get("status", {})
    wanted = workload["spec"].get("replicas", status.get("desiredNumberScheduled", 0))
    ready = status.get("readyReplicas", status.get("numberReady", 0))
    if status.get("observedGeneration") and ready >= wanted:
        return None
    if refused := _condition(workload, "ReplicaFailure"):
        return Unready(_not_ready(workload, refused))
    facts = {"object": name_of(workload), "ready": ready, "wanted": wanted}
    return Unready(msg("replicas_unready", "{object} has {ready} of {wanted} pods ready", **facts))


def _condition(found: Object, kind: str) -> Object:
    return next((each for each in found.get("status", {}).get("conditions") or () if each["type"] == kind), {})


def _not_ready(found: Object, state: Object) -> Sentence:
    cause = ": ".join(filter(None, (state.get("reason"), state.get("message")))) or "Pending"
    return msg("object_unready", "{object} is not ready ({cause})", object=name_of(found), cause=cause)


def _failed(found: Object, cause: str) -> Sentence:
    return msg("object_failed", "{object} failed ({cause})", object=name_of(found), cause=cause)
