"""An environment that is a namespace: its start, its readiness, and what is kept of it."""

import time
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from towtank.core.errors import CannotTest, InputError, notify
from towtank.core.sentences import Sentence, joined, msg, msg_count, sentence_of
from towtank.core.settings.services import is_loopback
from towtank.drivers.environments.kubernetes import manifests, workloads
from towtank.drivers.environments.kubernetes.deaths import Deaths
from towtank.drivers.environments.kubernetes.forwarding import PortForward, Target, targets
from towtank.drivers.environments.kubernetes.kubectl import Kubectl, Object
from towtank.drivers.environments.kubernetes.namespace import Namespace, new_name
from towtank.drivers.environments.logs import Log
from towtank.drivers.environments.probes import Probe
from towtank.drivers.environments.running import RunningEnvironment, did_not_start
from towtank.redaction import environment_secrets

_POLLING_PAUSE = 0.5
_ACCOUNT_TRIES = 10
_LOG_LINES = 10_000
_TAILS_SHOWN = 3


class Kubernetes(RunningEnvironment):
    """An environment that is a new namespace with the suite's manifests in it."""

    def start(self) -> None:
        self._forwards: list[PortForward] = []
        self._telling_logs: list[Log] = []
        """Those that may say why it did not start."""
        self._is_applied = False
        try:
            super().start()
        except CannotTest as error:
            tails = [log.tail() for log in self._telling_logs[:_TAILS_SHOWN]]
            raise CannotTest(joined("", [sentence_of(error), *tails])) from None

    def port_names(self) -> tuple[str, ...]:
        return tuple(self.spec.services)

    def fill_env(self) -> None:
        """A PORT under `env` is the containers' own. The near end of a port-forward is always a free port."""
        self.variables["NAMESPACE"] = new_name()
        self.env = {name: self.fill(value) for name, value in self.spec.env.items()}

    def launch(self) -> None:
        spec, source, name = self.spec, self.spec.source, self.variables["NAMESPACE"]
        kubeconfig = self.file("kubeconfig", spec.kubeconfig) if spec.kubeconfig else None
        kubectl = self._kubectl = Kubectl(self.fill(spec.context or ""), kubeconfig, name, self.redactor)
        kubectl.require_context(source)
        self._deaths = Deaths(kubectl)
        objects = self._read_manifests()
        self._require_reachable_gateway(objects)
        self._targets = targets({key: self.fill(text) for key, text in spec.services.items()}, objects, source)
        objects = manifests.confined(objects, name, kubectl.kinds(), source)
        self.facts |= {"kubernetes": [*spec.kubernetes], "context": kubectl.context, "namespace": name}

        namespace = Namespace(kubectl, self.private)
        self._undo.append(namespace.remove)
        namespace.create([each for each in objects if manifests.is_core(each, "Namespace")])
        inside = [each for each in objects if not manifests.is_core(each, "Namespace")]
        self._apply(manifests.with_variables(inside, {"PYTHONUNBUFFERED": "1"} | self.given | self.env))

    def _read_manifests(self) -> list[Object]:
        variables = self.given | self.env | {"NAMESPACE": self.variables["NAMESPACE"]}
        objects: list[Object] = []
        for written in self.spec.kubernetes:
            path = self.file("kubernetes", written, or_folder=True)
            objects += manifests.read(self._kubectl, path, variables, self.spec.source)
        self.redactor.known |= manifests.secrets_in(objects)
        for plain in manifests.variables_in(objects):
            self.redactor.known |= environment_secrets(plain)
        return objects

    def _require_reachable_gateway(self, objects: list[Object]) -> None:
        """A pod's loopback is its own, unless it is on the network of its node, which may be this machine."""
        host = urlsplit(self.given.get("TOWTANK_URL", "")).hostname
        if not (self.holds_agent and host and is_loopback(host)):
            return
        if not any(pod.get("hostNetwork") for pod in manifests.pods_in(objects)):
            problem = msg(
                "gateway_unreachable_from_pods",
                "scripts, stubs, recordings and spans need the gateway, and pods cannot reach it on loopback. "
                'Under "gateway", give as "host" an address of this machine that they can reach, and a "token". '
                "Or run live cases only.",
            )
            raise InputError(problem, self.spec.source)

    def _apply(self, objects: list[Object]) -> None:
        """On the server's side, which keeps no second copy of a Secret in an annotation."""
        self._is_applied = True
        given = {"apiVersion": "v1", "kind": "List", "items": objects}
        for _ in range(_ACCOUNT_TRIES):
            done = self._kubectl.ask("apply", "--server-side", "--filename=-", given=given)
            # A Pod is refused until its account exists, and a new namespace gets the default one a moment late.
            if "error looking up service account" not in done.stderr:
                break
            time.sleep(_POLLING_PAUSE)
        if done.returncode:
            problem = msg("manifests_refused", "the cluster did not take the manifests:")
            raise CannotTest(problem + self._kubectl.complaint(done.stderr))

    def first_probes(self) -> list[Probe]:
        return [self._not_ready]

    def _not_ready(self, seconds: float) -> Sentence | None:
        """Workloads are read until the forwards answer: a pod with no probe is ready just before it crashes."""
        time.sleep(_POLLING_PAUSE)
        if self._forwards and not self._forwards_down():
            return None
        try:
            found = self._kubectl.get(workloads.KINDS)
        except CannotTest as error:
            return sentence_of(error)
        if unready := workloads.first_unready(found):
            reason = unready.reason.with_texts(self.redactor.message)
            if unready.is_final:
                raise did_not_start(reason)
            return reason
        images = {each["image"]: each.get("imageID") for pod in found for each in workloads.containers_of(pod)}
        self.facts["images"] = [{"image": image, "image_id": id} for image, id in sorted(images.items())]
        if not self._forwards:
            for name, target in self._targets.items():
                self._start_forward(target, int(self.variables[name]))
        return self._forwards_down()

    def _start_forward(self, target: Target, port: int) -> None:
        # Deaths from before it came up are noticed then, so that they are not laid on a later trial.
        forward = PortForward(self._kubectl, target, port, self.new_log("port-forward"), on_up=self._deaths.look)
        self._forwards.append(forward)
        self._undo.append(partial(_close, forward))

    def _forwards_down(self) -> Sentence | None:
        down = next((forward for forward in self._forwards if not forward.is_up), None)
        if down is None:
            return None
        return msg("forward_unanswered", "nothing accepts connections on {target}", target=down.target)

    @property
    def is_reconnecting(self) -> bool:
        """A port-forward is down, and has not yet had as long to come back as the environment had to start."""
        return any(not forward.is_up and forward.seconds_down < self.spec.health.timeout for forward in self._forwards)

    def problem(self, since: float | None = None) -> Sentence | None:
        if since is None:
            return None
        for forward in self._forwards:
            forward.verify()
            if not forward.is_up or any(moment >= since for moment in forward.drops):
                dropped = msg(
                    "forward_dropped",
                    "the port-forward to {target} dropped. Its pod may have ended: see the run's logs.",
                    target=forward.target,
                )
                return dropped + forward.log.tail()
        # A container can be back before its lost reply is seen. The kubelet reports its end before it restarts it.
        try:
            return self._deaths.first_since(since)
        except CannotTest as error:
            return sentence_of(error)

    def stop(self) -> None:
        try:
            if self._is_applied:
                self._is_applied = False
                with suppress(CannotTest, OSError):
                    self._keep_logs()
        finally:
            super().stop()
            self._forwards = []

    def _keep_logs(self) -> None:
        """Whatever the verdicts were, since they are not known here and the logs go with the namespace."""
        kubectl = self._kubectl
        for pod in kubectl.get("pods"):
            for container in workloads.containers_of(pod):
                self._keep_container_logs(pod["metadata"]["name"], container)
        events = kubectl.ask("get", "events", "--sort-by=.metadata.creationTimestamp")
        self._telling_logs.append(self._keep("events", events.stdout))
        self._telling_logs += [forward.log for forward in self._forwards if not forward.is_up]

    def _keep_container_logs(self, pod: str, container: Object) -> None:
        state, name = container.get("state", {}), f"{pod}.{container['name']}"
        words = ["logs", pod, f"--container={container['name']}", f"--tail={_LOG_LINES}"]
        runs = {}
        if container.get("lastState"):
            runs[f"{name}.previous"] = [*words, "--previous"]
        if "waiting" not in state:
            runs[name] = words
        is_well = container.get("ready") or state.get("terminated", {}).get("exitCode") == 0
        for log_name, asked in runs.items():
            done = self._kubectl.ask(*asked)
            log = self._keep(log_name, done.stdout + done.stderr)
        if runs and not is_well:
            self._telling_logs.append(log)

    def _keep(self, name: str, text: str) -> Log:
        log = self.new_log(name)
        log.raw.write_text(text, encoding="utf-8")
        return log


def _close(forward: PortForward) -> None:
    forward.close()
    if forward.drops:
        notice = msg_count(
            "forward_drops",
            "the port-forward to {target} dropped {count} time. If its pod ended, what that held in memory was lost.",
            "the port-forward to {target} dropped {count} times. If its pod ended, what that held in memory was lost.",
            count=len(forward.drops),
            target=forward.target,
        )
        notify(notice)
