"""Environments in Docker or Podman: one container, or a Compose project."""

import base64
import json
import os
import secrets
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from towtank.core.errors import CannotTest, InputError
from towtank.core.sentences import Sentence, Text, lines, msg
from towtank.core.settings.services import Registry
from towtank.drivers.environments.running import STOPPING_TIME, RunningEnvironment, Watched, as_written
from towtank.drivers.process.child import ChildProcess, Cleanup, call, exited, last_lines
from towtank.files.reading import read_text
from towtank.files.yaml import read_yaml
from towtank.redaction.names import REDACTED_IN_HTTP

FETCHING_TIME = 1800.0
"""For a pull or a build."""
_DOCKER_HUB = "https://index.docker.io/v1/"
_PROGRAMS = {
    "docker": (["docker", "compose"], ["docker-compose"]),
    "podman": (["podman", "compose"], ["podman-compose"], ["docker-compose"]),
}


class _InContainers(RunningEnvironment):
    """An environment in containers. The engine's command line is used, so its contexts, logins and mirrors apply."""

    def find_engine(self) -> None:
        """Takes the first of Docker and Podman that is installed and answers."""
        spec = self.spec
        self.name = f"towtank-{secrets.token_hex(6)}"
        wanted = [spec.engine] if spec.engine else ["docker", "podman"]
        installed = [name for name in wanted if shutil.which(name)]
        if not installed:
            needed = spec.engine or msg("docker_or_podman", "docker or podman")
            problem = msg(
                "no_container_engine",
                "the environment needs {name}, which is not on the PATH. Install it.",
                name=needed,
            )
            raise CannotTest(problem)
        problem = msg("engine_not_answering", "no container engine answers. Start one.")
        # Docker's client is often installed where no engine runs.
        for name in installed:
            done = call([name, "ps", "--quiet"], self.folder)
            if done.returncode == 0:
                self.engine = self.facts["engine"] = name
                return
            problem += msg("engine_says", "\n{engine} says:{lines}", engine=name, lines=last_lines(done.stderr))
        raise CannotTest(problem)

    def ask(self, *words: str, **how: Any) -> subprocess.CompletedProcess[str]:
        return call([self.engine, *words], self.folder, **how)

    def require(self, purpose: Sentence, *words: str, env: Mapping[str, str] | None = None) -> str:
        done = self.ask(*words, env=env)
        if done.returncode:
            problem = msg("engine_failed", "{engine} could not {purpose}:", engine=self.engine, purpose=purpose)
            raise CannotTest(problem + last_lines(done.stderr or done.stdout))
        return done.stdout.strip()

    def inspect(self, kind: str, name: str) -> dict[str, Any]:
        """Empty if there is no such thing."""
        done = self.ask(kind, "inspect", name)
        try:
            return dict(json.loads(done.stdout)[0]) if done.returncode == 0 else {}
        except (ValueError, LookupError, TypeError):
            problem = msg(
                "bad_inspect", "{engine}'s account of {name} could not be read:", engine=self.engine, name=name
            )
            raise CannotTest(problem + last_lines(done.stdout)) from None

    def unhealthy(self, container: str) -> Sentence | None:
        """Why the container's own check does not pass."""
        if self.engine == "podman":
            # Podman leaves the schedule to systemd, which many machines lack.
            self.ask("healthcheck", "run", container)
        state = self.inspect("container", container).get("State", {})
        health = state.get("Health") or state.get("Healthcheck") or {}
        if health.get("Status") == "healthy":
            return None
        said = " ".join((health.get("Log") or [{}])[-1].get("Output", "").split())[:200]
        status = health.get("Status") or msg("no_health_status", "nothing")
        return msg("container_health_status", 'its own health check says "{status}"', status=status) + (
            f" ({said})" if said else ""
        )


def _has_health_check(container: dict[str, Any]) -> bool:
    check = container.get("Config", {}).get("Healthcheck") or {}
    return bool(check.get("Test")) and check["Test"][0] != "NONE"


def image_facts(name: str, image: dict[str, Any]) -> dict[str, Any]:
    """An image that was built here and never pushed has an id, and under Docker no digest."""
    repository = name.partition("@")[0]
    if ":" in repository.rpartition("/")[2]:
        repository = repository.rpartition(":")[0]
    known = [entry.partition("@") for entry in image.get("RepoDigests") or ()]
    digests = [digest for where, _, digest in known if f"/{where}".endswith(f"/{repository}")]
    own = image.get("Digest")
    digest = name.partition("@")[2] or (digests[0] if digests and own not in digests else own)
    facts: dict[str, Any] = {"digest": digest, "image_id": "sha256:" + str(image.get("Id", "")).removeprefix("sha256:")}
    # One image has a digest for each form that it was stored in, such as before and after a push.
    others = sorted(set(digests) - {digest})
    return facts | {"other_digests": others} if others else facts


class Container(_InContainers):
    """An environment that is one container."""

    def launch(self) -> None:
        spec = self.spec
        name = self.fill(spec.image or "")
        if not name or name.startswith("-") or "://" in name:
            message = msg(
                "bad_image",
                '"image" must be a name like harbor.example.com/shop/agent:1.4, but is "{name}".',
                name=name,
            )
            raise InputError(message, spec.source)
        options, command = self.words(spec.options), self.words(spec.command)
        self.find_engine()
        image = image_facts(name, self._image(name))
        self.facts |= {"image": name, **image, "container": self.name}
        if spec.command:
            self.facts["command"] = as_written(spec.command)

        data = self.private / "data"
        passing, env = self._passing_variables()
        own = ["--name", self.name, "--label", "towtank=1", "--volume", f"{data}:{self.variables['DATA_DIR']}:z"]
        if not any(option.partition("=")[0] in ("--network", "--net", "--pod") for option in options):
            own += ["--network", "host"]
        removal = self._cleanup("rm", "--force", "--volumes")
        self._undo.append(lambda: self._if_still_there(removal.run()))
        # By id, so that what runs is what was recorded, even if the tag moves meanwhile.
        creation = ["create", *passing, *options, *own, image["image_id"], *command]
        self.require(msg("create_container", "create the container"), *creation, env=env)
        if _has_health_check(self.inspect("container", self.name)):
            self.own_checks[self.name] = lambda _: self.unhealthy(self.name)
        self.require_own_health_if_asked()
        attach = [self.engine, "start", "--attach", self.name]
        self.watch(msg("the_container", "the container"), "environment", attach, self.name)
        stopping = self._cleanup("stop", "-t", str(STOPPING_TIME))
        self._undo.append(lambda: stopping.run() and None)

    def _cleanup(self, *words: str) -> Cleanup:
        """The reaper may have been started under other settings, so these go with it."""
        return Cleanup(args=[self.engine, *words, self.name], env=dict(os.environ), cwd="/")

    def _image(self, name: str) -> dict[str, Any]:
        image = None if self.spec.pull == "always" else self.inspect("image", name)
        if not image and self.spec.pull != "never":
            self._pull(name)
            image = self.inspect("image", name)
        if not image:
            problem = msg("no_image", "{engine} does not have the image {name}.", engine=self.engine, name=name)
            raise CannotTest(problem + msg("build_image", ' Build it, or change "pull".'))
        return image

    def _passing_variables(self) -> tuple[list[str], dict[str, str]]:
        """No value is on the command line. A file cannot hold one of several lines, so the engine inherits those."""
        variables = {"PYTHONUNBUFFERED": "1"} | self.variables | self.env
        inherited = {name: value for name, value in variables.items() if "\n" in value or "\r" in value}
        file = self.private / "variables"
        entries = (f"{name}={value}\n" for name, value in variables.items() if name not in inherited)
        file.write_text("".join(entries), encoding="utf-8")
        return ["--env-file", str(file), *(f"--env={name}" for name in inherited)], inherited

    def _if_still_there(self, failure: str | None) -> str | None:
        """Removing a container that was never made fails too."""
        with suppress(CannotTest):
            done = self.ask("ps", "--all", "--quiet", f"--filter=name={self.name}") if failure else None
            if done and done.returncode == 0 and not done.stdout.strip():
                return None
        return failure

    def _pull(self, image: str) -> None:
        """Credentials go through a private file, never a command line, and no login is changed."""
        registry, is_podman = self.spec.registry or Registry(), self.engine == "podman"
        options, env = ["--quiet"], {}
        with tempfile.TemporaryDirectory(dir=self.private) as name:
            folder = Path(name)
            if registry.username is not None and registry.password is not None:
                login = base64.b64encode(f"{self.fill(registry.username)}:{self.fill(registry.password)}".encode())
                config: dict[str, object] = {"auths": {_host_of(image): {"auth": login.decode()}}}
                if is_podman:
                    options += ["--authfile", str(folder / "config.json")]
                else:
                    config |= _docker_context(folder)
                    env["DOCKER_CONFIG"] = name
                (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
            if is_podman and registry.insecure:
                options.append("--tls-verify=false")
            if is_podman and registry.ca:
                shutil.copyfile(self.file("ca", registry.ca), folder / "ca.crt")
                options += ["--cert-dir", name]
            done = self.ask("pull", *options, image, env=env, seconds=FETCHING_TIME)
        if done.returncode:
            problem = msg("pull_failed", "{engine} could not pull {image}:", engine=self.engine, image=image)
            advice = _advice(self.engine, _host_of(image), done.stderr.lower())
            raise CannotTest(lines(problem + last_lines(done.stderr), advice))


def _host_of(image: str) -> str:
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return first if is_host and first not in ("docker.io", "index.docker.io") else _DOCKER_HUB


def _docker_context(folder: Path) -> dict[str, object]:
    """Docker keeps which engine to use in the same folder as its logins."""
    own = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker").absolute()
    for name in ("contexts", "ca.pem", "cert.pem", "key.pem"):
        if (own / name).exists():
            (folder / name).symlink_to(own / name)
    with suppress(OSError, ValueError, KeyError):
        return {"currentContext": json.loads((own / "config.json").read_bytes())["currentContext"]}
    return {}


def _advice(engine: str, host: str, errors: str) -> Text:
    if any(sign in errors for sign in ("x509", "http response to https")):
        if engine == "podman":
            return msg(
                "podman_trust",
                'Under "registry", give "ca" for a private authority, or "insecure: true" for plain HTTP.',
            )
        return msg(
            "docker_trust",
            "Docker's engine decides whom to trust: put the authority in /etc/docker/certs.d/{host}/ca.crt, "
            'or list the registry under "insecure-registries" in daemon.json.',
            host=host,
        )
    if any(sign in errors for sign in ("unauthorized", "authentication required", "denied", "no basic auth")):
        login = f"{engine} login {host}"
        return msg("registry_login", 'Run `{login}`, or check "username" and "password" under "registry".', login=login)
    return ""


class Compose(_InContainers):
    """An environment that is a Compose project. A process copies each service's log, and ends when the service does.

    A service reaches the gateway only with `network_mode: host`, which podman-compose 1.0.3 lacks.
    """

    def launch(self) -> None:
        self._death: Sentence | None = None
        self._looking = threading.Lock()
        files = [self.file("compose", written) for written in self.spec.compose]
        files.append(self._overrides(files))
        options = self.words(self.spec.options)
        self.find_engine()
        cwd, env = files[0].parent, self.variables | self.env
        compose = [*self._program(), "-p", self.name, *(word for file in files for word in ("-f", str(file)))]
        self.facts |= {"compose": [*self.spec.compose], "project": self.name, "services": []}

        down = [*compose, "down", "--volumes", "--timeout", str(STOPPING_TIME)]
        self.afterwards(args=down, cwd=str(cwd), env=os.environ | env)
        done = call([*compose, "up", "--detach", *options], cwd, env, FETCHING_TIME)
        said = self._hidden(done.stdout + done.stderr)
        self.new_log("compose").raw.write_text(said, encoding="utf-8")
        label = f"--filter=label=com.docker.compose.project={self.name}"
        listed = self.require(msg("list_containers", "list the containers"), "ps", "--all", "--quiet", label)
        services = {container: self._follow(container) for container in listed.split()}
        followers = [service.child for service in self.watched.values()]
        self._undo.append(lambda: _finish_logs(compose, cwd, env, followers))
        if done.returncode or not services:
            for container, name in services.items():
                # What a service printed before it failed is the cause, and its follower may not have copied it yet.
                printed = self.ask("logs", "--tail", "5", container)
                said += "".join(f"\n{name}: {line}" for line in (printed.stdout + printed.stderr).splitlines())
            raise CannotTest(msg("compose_failed", "Compose could not start the environment:") + last_lines(said))
        self.require_own_health_if_asked()

    def problem(self, since: float | None = None) -> Sentence | None:
        with self._looking:
            for container, service in list(self.watched.items()):
                if service.child.ending():
                    self._note_end(container, service)
            return self._death

    def _note_end(self, container: str, service: Watched) -> None:
        state = self.inspect("container", container).get("State", {})
        if state.get("Running"):
            return
        self.watched.pop(container, None)
        self.own_checks.pop(container, None)
        if not state or state.get("Status") in ("created", "configured"):
            facts = {"name": service.name, "log": self.facts["logs"][0]}
            self._death = msg("service_not_running", "{name} is not running. See {log}.", **facts)
        # One that ends well was a task, such as a migration, unless it was the last.
        elif state.get("ExitCode") or not self.watched:
            self._death = self._death or service.ended(exited(state.get("ExitCode")))

    def stop(self) -> None:
        super().stop()
        self._death = None

    def _program(self) -> list[str]:
        choices = _PROGRAMS[self.engine]
        for words in choices:
            # Without being told where Podman listens, docker-compose would start the project on Docker.
            if self.engine == "podman" and words == ["docker-compose"] and "DOCKER_HOST" not in os.environ:
                continue
            if shutil.which(words[0]) and call([*words, "version"], self.folder).returncode == 0:
                return words
        names = {"one": " ".join(choices[0]), "other": " ".join(choices[1])}
        problem = msg("no_compose", "the environment needs `{one}` or `{other}`, and neither works here.", **names)
        raise CannotTest(problem + msg("install_compose", " Install one."))

    def _overrides(self, files: list[Path]) -> Path:
        """Points every service at the gateway. PORT and DATA_DIR suit only one, so the project's file places those."""
        passed = {name: f"${{{name}}}" for name in (*self.given, *self.env)}
        services = {name: {"environment": passed} for file in files for name in _services(file)}
        path = self.private / "towtank.compose.yaml"
        path.write_text(json.dumps({"services": services}), encoding="utf-8")
        return path

    def _follow(self, container: str) -> str:
        """Gives the name of its service."""
        found = self.inspect("container", container)
        config = found.get("Config", {})
        name: str = (config.get("Labels") or {}).get("com.docker.compose.service", container)
        facts = image_facts(config.get("Image", ""), self.inspect("image", found.get("Image", "")))
        self.facts["services"].append({"service": name, "image": config.get("Image"), **facts})
        service = msg("compose_service", 'the service "{name}"', name=name)
        self.watch(service, name, [self.engine, "logs", "--follow", container], container)
        if _has_health_check(found):
            self.own_checks[container] = lambda _: self._unhealthy_service(container, service)
        return name

    def _unhealthy_service(self, container: str, service: Sentence) -> Sentence | None:
        cause = self.unhealthy(container)
        return cause and msg("service_unhealthy", "in {service}, {cause}", service=service, cause=cause)

    def _hidden(self, text: str) -> str:
        """podman-compose prints its commands, with every variable's value in them."""
        for name, value in (self.given | self.env).items():
            for before, written in ((f"{name}=", value), (f'"{name}": "', json.dumps(value)[1:-1])) if value else ():
                text = text.replace(before + written, before + REDACTED_IN_HTTP)
        return text


def _finish_logs(compose: list[str], cwd: Path, env: dict[str, str], followers: list[ChildProcess]) -> None:
    """`down` deletes the logs with the containers, so the followers get to the end of them first."""
    with suppress(CannotTest):
        call([*compose, "stop", "--timeout", str(STOPPING_TIME)], cwd, env)
    deadline = time.monotonic() + STOPPING_TIME
    while not all(follower.ending() for follower in followers) and time.monotonic() < deadline:
        time.sleep(0.02)


def _services(file: Path) -> list[str]:
    """Compose has tags of its own, of which `!reset` removes a service."""
    removed = object()
    root = read_yaml(read_text(file, str(file)), str(file), lambda tag, value: removed if tag == "!reset" else value)
    services = root.get("services") if isinstance(root, dict) else None
    return [name for name, body in services.items() if body is not removed] if isinstance(services, dict) else []
