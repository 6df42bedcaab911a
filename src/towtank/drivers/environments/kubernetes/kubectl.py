"""Calls to `kubectl`, each of which names the suite's context."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from towtank.core.errors import CannotTest, InputError, Source, unknown_name
from towtank.core.sentences import Sentence, msg
from towtank.drivers.process.child import call, last_lines
from towtank.redaction import Redactor

Object = dict[str, Any]
"""A Kubernetes object, or a part of one, as JSON."""
_REQUEST_TIME = "--request-timeout=20s"


class Kubectl:
    """`kubectl` for one context and one namespace."""

    def __init__(self, context: str, kubeconfig: Path | None, namespace: str, redactor: Redactor) -> None:
        self.context, self.namespace, self.redactor = context, namespace, redactor
        # Kept as they are now, since an agent may change either. A kuberc file could change a command's defaults.
        self.cwd, self.env = Path.cwd(), os.environ | {"KUBERC": "off"}
        self._program = ["kubectl", f"--kubeconfig={kubeconfig}"] if kubeconfig else ["kubectl"]

    def require_context(self, source: Source | None) -> None:
        """Given an empty context, kubectl takes the current one. Given one without a server, it tries localhost."""
        if not shutil.which("kubectl"):
            problem = msg(
                "no_container_engine",
                "the environment needs {name}, which is not on the PATH. Install it.",
                name="kubectl",
            )
            raise CannotTest(problem)
        done = call([*self._program, "config", "view", "--output=json"], self.cwd, self.env)
        config = json.loads(self.output(msg("read_kubeconfig", "read its configuration"), done))
        contexts = {each["name"]: each["context"] for each in config.get("contexts") or ()}
        servers = {each["name"]: each["cluster"].get("server") for each in config.get("clusters") or ()}
        if not contexts:
            problem = msg("no_contexts", 'kubectl knows no context. Set KUBECONFIG, or name a file under "kubeconfig".')
            raise InputError(problem, source)
        if not self.context or self.context not in contexts:
            # No nearest name is offered, since that of production may differ by a few letters.
            problem = unknown_name(msg("kubernetes_context", "Kubernetes context"), self.context, ())
            choices = msg("choose_from", "Choose from: {names}.", names=", ".join(sorted(contexts)))
            raise InputError(problem + " " + choices, source)
        if not servers.get(contexts[self.context].get("cluster")):
            problem = msg(
                "context_without_server", 'the context "{name}" has no server. Mend the kubeconfig.', name=self.context
            )
            raise InputError(problem, source)

    def words(self, *words: str) -> list[str]:
        return [*self._program, f"--context={self.context}", f"--namespace={self.namespace}", *words]

    def ask(self, *words: str, given: Object | None = None) -> subprocess.CompletedProcess[str]:
        """`given` goes to its standard input, since it may hold secrets."""
        text = json.dumps(given) if given else ""
        return call(self.words(_REQUEST_TIME, *words), self.cwd, self.env, given=text)

    def require(self, purpose: Sentence, *words: str, given: Object | None = None) -> str:
        return self.output(purpose, self.ask(*words, given=given))

    def output(self, purpose: Sentence, done: subprocess.CompletedProcess[str]) -> str:
        if done.returncode:
            problem = msg("engine_failed", "{engine} could not {purpose}:", engine="kubectl", purpose=purpose)
            raise CannotTest(problem + self.complaint(done.stderr))
        return done.stdout

    def complaint(self, errors: str) -> str:
        """Without the lines of its own log, which say the same once for each try."""
        kept = [line for line in errors.splitlines() if "memcache.go" not in line]
        return last_lines(self.redactor.message("\n".join(kept)))

    def get(self, kinds: str, *options: str) -> list[Object]:
        purpose = msg("list_objects", "list {kinds}", kinds=kinds)
        return list(json.loads(self.require(purpose, "get", kinds, *options, "--output=json"))["items"])

    def kinds(self) -> dict[tuple[str, str], bool]:
        """For each API group and kind that the cluster has, whether it lives in a namespace."""
        done = self.ask("api-resources", "--no-headers")
        # One broken extension makes it fail, though it lists all the others.
        listing = done.stdout or self.output(
            msg("reach_context", 'reach the context "{name}"', name=self.context), done
        )
        rows = (line.split()[-3:] for line in listing.splitlines())
        return {(group_of(version), kind): namespaced == "true" for version, namespaced, kind in rows}


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def name_of(found: Object) -> str:
    """As kubectl writes it, such as deployment/shop."""
    return f"{found['kind'].lower()}/{found['metadata'].get('name', '')}"
