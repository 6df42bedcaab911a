"""A run's namespace: creating it, marking it as in use, and removing it and those that killed runs left."""

import json
import secrets
import shutil
import threading
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from towtank.core.errors import CannotTest, notify
from towtank.core.sentences import msg
from towtank.drivers.environments.kubernetes.kubectl import Kubectl, Object
from towtank.drivers.process.child import Cleanup

LABEL = "towtank/namespace"
"""Holds the namespace's own name, so that a copy of its labels marks no other as towtank's."""
_HEARTBEAT, _LEASE = "towtank/heartbeat", "towtank/lease-seconds"
HEARTBEAT_SECONDS = 30.0
LEASE_SECONDS = 600


def new_name() -> str:
    return f"towtank-{secrets.token_hex(6)}"


class Namespace:
    """The run's own namespace. A locked file shows this machine that it is in use, and a heartbeat shows the others."""

    def __init__(self, kubectl: Kubectl, private: Path) -> None:
        self._kubectl, self._private, self._name = kubectl, private, kubectl.namespace
        self._ended = threading.Event()
        self._lock = (private / f"{self._name}.lock").open("w")
        _try_lock(self._lock.fileno())
        # Before it exists, since a kill may come between its making and the answer.
        self._removal = Cleanup(args=kubectl.words(*_deletion(self._name)), cwd=str(kubectl.cwd), env=kubectl.env)

    def create(self, written: list[Object]) -> None:
        """It takes the labels and annotations of the Namespace objects in `written`."""
        labels: dict[str, str] = {}
        annotations: dict[str, str] = {}
        for each in written:
            labels |= each["metadata"].get("labels") or {}
            annotations |= each["metadata"].get("annotations") or {}
        labels |= {"app.kubernetes.io/managed-by": "towtank", LABEL: self._name}
        metadata = {"name": self._name, "labels": labels, "annotations": annotations | {_LEASE: str(LEASE_SECONDS)}}
        given = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        done = self._kubectl.ask("create", "--filename=-", "--validate=false", "--output=json", given=given)
        if "(Forbidden)" in done.stderr:
            self._removal.dismiss()
        made = json.loads(self._kubectl.output(msg("create_namespace", "create a namespace"), done))
        threading.Thread(target=self._beat, name="towtank-heartbeat", daemon=True).start()
        self._remove_abandoned(now=datetime.fromisoformat(made["metadata"]["creationTimestamp"]))

    def remove(self) -> str | None:
        """Gives the reason if it failed."""
        self._ended.set()
        failure = self._removal.run()
        self._lock.close()
        return failure and self._kubectl.redactor.message(failure)

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            with suppress(CannotTest):
                beat = f"{_HEARTBEAT}={secrets.token_hex(4)}"
                self._kubectl.ask("annotate", "--overwrite", "namespace", self._name, beat)

    def _remove_abandoned(self, now: datetime) -> None:
        """Another's leftovers never fail this run. One that cannot be removed now is tried again by the next."""
        with suppress(CannotTest):
            for found in self._kubectl.get("namespaces", f"--selector={LABEL}", "--show-managed-fields"):
                metadata = found["metadata"]
                name = metadata["name"]
                if metadata["labels"][LABEL] != name or name == self._name or "deletionTimestamp" in metadata:
                    continue
                lock = next(self._private.parent.glob(f"towtank-*/{name}.lock"), None)
                is_abandoned = _is_unlocked(lock) if lock else _has_expired(metadata, now)
                if is_abandoned and self._kubectl.ask(*_deletion(name)).returncode == 0:
                    notify(msg("namespace_swept", "removed the namespace {name}, which a killed run left.", name=name))
                    if lock:
                        shutil.rmtree(lock.parent, ignore_errors=True)


def _deletion(name: str) -> list[str]:
    """It needs both the name and the label. The cluster finishes the work, which takes as long as the pods' grace."""
    selection = [f"--field-selector=metadata.name={name}", f"--selector={LABEL}={name}"]
    return ["delete", "namespaces", *selection, "--wait=false", "--request-timeout=20s"]


def _try_lock(descriptor: int) -> bool:
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _is_unlocked(lock: Path) -> bool:
    with suppress(OSError), lock.open() as file:
        return _try_lock(file.fileno())
    return False


def _has_expired(metadata: Object, now: datetime) -> bool:
    """Every time here is the API server's, which stamps each change, so the machines' clocks need not agree."""
    lease = (metadata.get("annotations") or {}).get(_LEASE, "")
    changes = [entry["time"] for entry in metadata.get("managedFields") or () if entry.get("time")]
    if not (lease.isdecimal() and changes):
        return False
    return (now - max(map(datetime.fromisoformat, changes))).total_seconds() > int(lease)
